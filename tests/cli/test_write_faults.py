"""A full disk, a kill in the middle of a write, and destinations that cannot be written."""

import os
import resource
import shutil
import signal
import subprocess

import pytest

# Each writes more than ROOM bytes to the last word.
ROOM = 512
WRITERS = {
    "build": "build m.pb --device=cpu --tune=none -o out.plan",
    "export": "export m.plan -o out.onnx",
    "save": "run m.plan images --device=cpu --save out.npz",
    "report": "inspect m.plan --report out.html",
}
writers = pytest.mark.parametrize("words", [line.split() for line in WRITERS.values()], ids=WRITERS)


@pytest.fixture
def sources(kiln, demo):
    """The model is a frozen graph, since the limit on a file's size would also stop the helper that reads HDF5."""
    shutil.copy(kiln.root / "tests/plans/format1-fp32.plan", kiln.folder / "m.plan")
    shutil.copytree(demo / "images", kiln.folder / "images")
    kiln("export", "m.plan", "-o", "m.pb")


def run_with_room(kiln, words, room, past_it):
    """The write that passes `room` bytes fails if the signal is ignored, and else kills the process."""

    def limit():
        signal.signal(signal.SIGXFSZ, past_it)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    command = [kiln.program, *words]
    return subprocess.run(command, cwd=kiln.folder, preexec_fn=limit, capture_output=True, text=True, check=False)


def has_unnamed_files(folder):
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        return False
    return os.path.isdir("/proc/self/fd")


@writers
@pytest.mark.parametrize("killed", [False, True], ids=["full", "killed"])
def test_a_write_that_stops_leaves_the_old_file_and_nothing_else(kiln, sources, words, killed):
    kiln(*words)
    target = kiln.folder / words[-1]
    whole = target.stat().st_size
    target.write_text("the old file")
    before = sorted(os.listdir(kiln.folder))
    for room in (0, ROOM, whole - 1):
        done = run_with_room(kiln, words, room, signal.SIG_DFL if killed else signal.SIG_IGN)
        assert done.returncode == (-signal.SIGXFSZ if killed else 1)
        assert killed or f"{words[-1]}: cannot write it: " in done.stderr
        assert target.read_text() == "the old file"
        if not killed or has_unnamed_files(kiln.folder):
            assert sorted(os.listdir(kiln.folder)) == before


@pytest.mark.parametrize("words", [*WRITERS.values(), "run m.plan images --save-images out"], ids=[*WRITERS, "images"])
def test_an_unwritable_destination_is_found_before_the_model_is_read(kiln, words):
    *command, name = words.split()
    (kiln.folder / "file").touch()
    places = {"nowhere/": "create its folder first", "file/": "Not a directory", "/proc/": "", "x" * 300: "too long"}
    for place, cause in places.items():
        message = kiln.fails(*command, place + name)
        assert f"{place}{name}: cannot write it: " in message and cause in message


@pytest.mark.parametrize("words", ["inspect m.plan", "inspect m.plan --json", "run m.plan images", "--help"])
def test_a_full_standard_output_is_a_failure(kiln, sources, words):
    with open("/dev/full", "w") as full:
        command = [kiln.program, *words.split()]
        done = subprocess.run(command, cwd=kiln.folder, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert done.returncode == 1
    assert "cannot write to standard output: No space left" in done.stderr


@writers
def test_a_replaced_file_keeps_its_permissions_and_the_links_to_it(kiln, sources, words):
    real, link = kiln.folder / ("r" * 255), kiln.folder / words[-1]
    real.touch(0o600)
    link.symlink_to(real)
    kiln(*words)
    assert link.is_symlink() and real.stat().st_size > ROOM and real.stat().st_mode & 0o777 == 0o600


def test_a_missing_file_is_named_with_its_mend(kiln, sources):
    for words in ("inspect none", "run none images", "run m.plan none", "build m.pb --labels none -o out.plan"):
        assert "none: cannot open it: No such file or directory; check the path" in kiln.fails(*words.split())

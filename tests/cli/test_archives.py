"""Models inside the archives that they are downloaded in."""

import functools
import gzip
import io
import lzma
import os
import signal
import subprocess
import tarfile
import time
import zipfile

import numpy as np
import pytest

RUN = ("--preprocess=tf", "--device=cpu")


@pytest.fixture
def temporary(kiln, monkeypatch):
    """The folder that archives are unpacked in, which every test must leave empty."""
    folder = kiln.folder / "temporary"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    yield folder
    assert list(folder.iterdir()) == []


def pack(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:" + path.suffix[1:].removeprefix("tar")) as archive:
        for name, content in files.items():
            entry = content if isinstance(content, tarfile.TarInfo) else tarfile.TarInfo()
            entry.name, entry.size = name, 0 if entry is content else len(content)
            archive.addfile(entry, None if entry is content else io.BytesIO(content))
    return path


def demo(kiln):
    return (kiln.root / "demo/fashion.h5").read_bytes()


def files_of(folder):
    return {f"top/{path.relative_to(folder)}": path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def scores(kiln, model):
    kiln("run", model, kiln.root / "demo/images/bag.png", *RUN, "--save", "scores.npz")
    with np.load(kiln.folder / "scores.npz") as saved:
        return next(iter(saved.values()))


@pytest.mark.parametrize("name", ["m.zip", "m.tar", "m.tar.gz", "m.tar.xz"])
def test_the_model_is_found_among_other_files(kiln, temporary, name):
    files = {"modèle/README.md": b"# A model", "modèle/config.json": b"{}", "modèle/m.h5": demo(kiln)}
    files["__MACOSX/modèle/._m.h5"] = demo(kiln)
    got = scores(kiln, pack(kiln.folder / name, files))
    np.testing.assert_array_equal(got, scores(kiln, kiln.root / "demo/fashion.h5"))


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress])
def test_a_lone_compressed_model(kiln, temporary, compress):
    (kiln.folder / "download").write_bytes(compress(demo(kiln)))
    np.testing.assert_array_equal(scores(kiln, "download"), scores(kiln, kiln.root / "demo/fashion.h5"))


@pytest.mark.parametrize(
    ("folder", "flags"),
    [
        ("tf_import/fixtures/saved_model_2", ["--shape=steps=Nx4x3"]),
        ("tf_import/fixtures/checkpoint", ["--set=keep_prob=1"]),
        ("tfjs_import/fixtures/layers", []),
    ],
)
def test_a_model_of_several_files(kiln, temporary, folder, flags):
    folder = kiln.root / "tests" / folder
    want = kiln.json("inspect", folder, "--json", *flags)
    for name in ("m.zip", "m.tar.gz"):
        got = kiln.json("inspect", pack(kiln.folder / name, files_of(folder)), "--json", *flags)
        assert [got[key] for key in ("inputs", "outputs", "parameters")] == [
            want[key] for key in ("inputs", "outputs", "parameters")
        ]


def test_the_labels_beside_the_model_are_used(kiln, temporary):
    files = {"keras_model.h5": demo(kiln), "labels.txt": (kiln.root / "demo/labels.txt").read_bytes()}
    bag = kiln.root / "demo/images/bag.png"
    assert "bag" in kiln("run", pack(kiln.folder / "m.zip", files), bag, *RUN).stdout.lower().replace("bag.png", "")
    (kiln.folder / "mine.txt").write_text("\n".join(f"mine{letter}" for letter in "abcdefghij"))
    assert "minei" in kiln("run", "m.zip", bag, *RUN, "--labels=mine.txt").stdout


def test_no_model_or_several_are_listed(kiln, temporary):
    message = kiln.fails("inspect", pack(kiln.folder / "m.zip", {"a/m.h5": demo(kiln), "b/m.h5": demo(kiln)}))
    assert "2 models" in message
    assert "a/m.h5\n  b/m.h5" in message
    message = kiln.fails("inspect", pack(kiln.folder / "m.zip", {"a.txt": b"a", "b.txt": b"b"}))
    assert "no model" in message
    assert "b.txt" in message


def test_a_failure_names_the_file_as_the_archive_does(kiln, temporary):
    files = files_of(kiln.root / "tests/tfjs_import/fixtures/layers")
    del files["top/weights.bin"]
    message = kiln.fails("inspect", pack(kiln.folder / "m.tar.gz", {**files, "README": b""}))
    assert "m.tar.gz: top/model.json: weights weights.bin: it is not there" in message
    assert str(temporary) not in message


def test_nothing_is_written_outside(kiln, temporary):
    assert "outside" in kiln.fails("inspect", pack(kiln.folder / "m.tar", {"../../escaped.h5": demo(kiln)}))
    link = tarfile.TarInfo()
    link.type, link.linkname = tarfile.SYMTYPE, str(kiln.folder)
    kiln("inspect", pack(kiln.folder / "m.tar", {"link": link, "link/escaped.h5": demo(kiln)}))
    kiln("inspect", pack(kiln.folder / "m.tar", {str(kiln.folder / "escaped.h5"): demo(kiln)}))
    assert not (kiln.folder / "escaped.h5").exists()


@pytest.mark.parametrize("name", ["m.zip", "m.tar.gz"])
def test_the_limit_on_what_it_unpacks_to(kiln, temporary, name):
    files = {f"zeros{i}": bytes(9 << 20) for i in range(8)}
    assert "limit of 64 MiB" in kiln.fails("inspect", pack(kiln.folder / name, {"m.h5": demo(kiln), **files}))


def test_the_limit_on_names(kiln, temporary):
    files = {"a/" * 100 + str(i): b"" for i in range(1000)}
    assert "limit of 100000 names" in kiln.fails("inspect", pack(kiln.folder / "m.tar", files))


def test_a_changed_weight_is_found_by_the_checksum(kiln, temporary):
    plain = pack(kiln.folder / "m.tar", {"m.h5": demo(kiln)}).read_bytes()
    with zipfile.ZipFile(kiln.folder / "m.zip", "w") as archive:
        archive.writestr("m.h5", demo(kiln))
    for content in (gzip.compress(plain, compresslevel=0), (kiln.folder / "m.zip").read_bytes()):
        changed = bytearray(content)
        changed[len(changed) // 2] ^= 1
        (kiln.folder / "changed").write_bytes(changed)
        assert "damaged" in kiln.fails("inspect", "changed")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_nothing_behind(kiln, temporary, number):
    files = {f"{i % 50}/{i}": b"" for i in range(8000)}
    archive = pack(kiln.folder / "m.tar", {**files, "m.h5": demo(kiln)})
    command = [kiln.program, "build", archive, "-o", kiln.folder / "m.plan"]
    heed = functools.partial(signal.signal, number, signal.SIG_DFL)  # a shell's background jobs ignore SIGINT
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, preexec_fn=heed) as process:
        while not os.listdir(temporary) and process.poll() is None:
            time.sleep(0.001)
        process.send_signal(number)
    assert process.returncode != 0


def test_a_plan_is_not_saved_over_its_archive(kiln, temporary):
    content = pack(kiln.folder / "m.zip", {"m.h5": demo(kiln)}).read_bytes()
    kiln.fails("build", "m.zip", "-o", "m.zip", "--device=cpu", status=(1, 2))
    assert (kiln.folder / "m.zip").read_bytes() == content

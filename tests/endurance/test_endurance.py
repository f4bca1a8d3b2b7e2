"""Many threads on one engine under ThreadSanitizer, long use, and every model of the out-of-memory test."""

import json
import os
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.release


def build(folder, target):
    subprocess.run(["cmake", "--build", folder, "--target", target], check=True)
    return folder / target


def test_eight_threads_get_the_results_of_one(kiln):
    folder = kiln.build / "threads"
    settings = ["-DKILN_BUILDER=OFF", "-DKILN_SANITIZE=thread"]
    settings += ["-DCMAKE_C_COMPILER_LAUNCHER=ccache"] if shutil.which("ccache") else []
    subprocess.run(["cmake", "-S", kiln.root, "-B", folder, "-GNinja", *settings], check=True)
    plans = sorted((kiln.root / "tests/plans").glob("*.plan"))
    done = subprocess.run([build(folder, "endurance_threads"), *plans], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("same: ") > len(plans) > 0 and "ThreadSanitizer" not in done.stderr


@pytest.mark.parametrize(("name", "runs"), [("fp32", 1_000_000), ("int8", 100_000), ("layers", 100_000)])
def test_runs_and_opens_leave_the_process_flat(kiln, name, runs):
    command = [
        build(kiln.build, "endurance_repeats"),
        kiln.root / f"tests/plans/format1-{name}.plan",
        str(runs),
        "1000",
    ]
    # The allocator would count the freed blocks that it keeps at hand as in use.
    environment = {**os.environ, "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    lines = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout.splitlines()
    print(*lines, sep="\n")
    before_opens, after_opens, before_runs, after_runs = map(json.loads, lines)
    assert before_runs["threads"] == before_opens["threads"] + 1
    # A leak takes at least 32 bytes each time. A thread touches its scratch memory when it first gets a share of work.
    slack = {"descriptors": 0, "threads": 0, "mappings": 0, "heap": 4096, "resident": 512 << 10}
    for before, after in ((before_opens, after_opens), (before_runs, after_runs)):
        assert all(after[figure] - before[figure] <= slack[figure] for figure in slack)


def test_any_allocation_may_fail(kiln):
    subprocess.run([build(kiln.build, "test_out_of_memory"), "all"], check=True)

"""The command line on the stand-in for a GPU: plans that cross between devices, and machines that lack something."""

import ctypes.util
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda_support import NO_NVRTC, UNTUNED, Pair, posing_as, run_python


@pytest.fixture
def pair(kiln):
    return Pair(kiln)


def test_plans_cross_between_the_cpu_and_the_gpu(kiln, pair):
    gpu = posing_as(kiln, "ampere")
    pair.build("cpu.plan", "cpu", gpu)
    pair.build("gpu.plan", "cuda", gpu)
    assert UNTUNED in pair.check("cpu.plan", "cuda", gpu)
    assert UNTUNED in pair.check("gpu.plan", "cpu", gpu)
    assert UNTUNED in pair.check("gpu.plan", "cuda", posing_as(kiln, "nano"))
    assert "using cpu" in pair.check("cpu.plan", "auto", gpu)
    assert "using cuda:0 (stand-in" in pair.check("gpu.plan", "auto", gpu)


@pytest.mark.parametrize("pose", ["ampere", "nano"])
def test_a_plan_needs_only_the_driver_on_its_own_kind_of_gpu(kiln, pair, pose):
    pair.build("gpu.plan", "cuda", posing_as(kiln, pose))
    assert UNTUNED not in pair.check("gpu.plan", "cuda", posing_as(kiln, pose, **NO_NVRTC))


def test_without_nvrtc_a_named_gpu_fails_and_auto_takes_the_cpu(kiln, pair):
    pair.build("gpu.plan", "cuda", posing_as(kiln, "nano"))
    other = posing_as(kiln, "ampere", **NO_NVRTC)
    assert "NVRTC" in kiln.fails("run", "gpu.plan", *pair.feeds, "--device=cuda", env=other)
    notices = pair.check("gpu.plan", "auto", other)
    assert "NVRTC" in notices and "using cpu" in notices


def test_an_old_driver_is_named_and_auto_takes_the_cpu(kiln, pair):
    old = posing_as(kiln, "ancient")
    assert "needs 10.2 or later" in kiln.fails("run", pair.model, *pair.feeds, "--device=cuda", env=old)
    notices = pair.check(pair.model, "auto", old)
    assert "using cpu" in notices and "the GPU cannot be used" in notices and "needs 10.2 or later" in notices


@pytest.mark.parametrize("absence", [{"KILN_CUDA_DRIVER": "/nowhere/libcuda.so"}, {"STANDIN_HIDDEN": "1"}])
def test_auto_does_not_complain_on_a_machine_without_a_gpu(kiln, pair, absence):
    notices = pair.check(pair.model, "auto", posing_as(kiln, "ampere", **absence))
    assert "using cpu" in notices and "GPU" not in notices


FORKING = """
import ctypes, logging, os, sys
import kilnrt
logging.basicConfig(level=logging.INFO)
{parent}
if os.fork() == 0:
    print("child on", kilnrt.build(sys.argv[1], tune="none").device, flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.parametrize(
    "parent", ['kilnrt.build(sys.argv[1], tune="none")', 'ctypes.CDLL(os.environ["KILN_CUDA_DRIVER"]).cuInit(0)']
)
def test_auto_says_why_a_forked_child_gets_the_cpu(kiln, pair, parent):
    printed = run_python(kiln, FORKING.format(parent=parent), pair.model, env=posing_as(kiln, "ampere"))
    assert "child on cpu" in printed and "forked after its parent had started CUDA" in printed


def test_a_turing_without_tensor_cores_gets_the_plain_kernels(kiln):
    flags = ["--precision=fp16", "--tune=none", "--profile", "--seconds=0.01", "--device=cuda"]
    report = kiln("bench", kiln.root / "demo/fashion.h5", *flags, env=posing_as(kiln, "gtx1650")).stdout
    assert "(sm_75, SIMT)" in report and "mma" not in report and "tile" not in report


def test_a_build_that_runs_out_of_memory_leaves_the_old_plan(kiln, pair):
    (kiln.folder / "old.plan").write_text("precious")
    full = posing_as(kiln, "ampere", STANDIN_FAILING_ALLOCATION="3")
    message = kiln.fails("build", pair.model, "--device=cuda", "--tune=none", "-o", "old.plan", env=full)
    assert "the GPU has no room" in message
    assert [(path.name, path.read_text()) for path in kiln.folder.glob("old.plan*")] == [("old.plan", "precious")]


def test_builds_share_the_default_cache_at_once(kiln, pair):
    cached = posing_as(kiln, "ampere", KILN_CACHE="")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda index: pair.build(f"{index}.plan", "cuda", cached), range(3)))
    entries = list((kiln.folder / "cache/kiln").iterdir())
    assert entries and all(len(entry.name) == 16 for entry in entries)
    pair.build("3.plan", "cuda", cached | {"STANDIN_CACHE": "/dev/null/where-nothing-can-be-compiled"})
    assert len({(kiln.folder / f"{index}.plan").read_bytes() for index in range(4)}) == 1
    pair.check("3.plan", "cuda", cached)


def test_the_cache_keeps_the_code_of_each_nvrtc_apart(kiln, pair):
    """One machine's driver is downgraded from CUDA 12.4 to 11.4, which refuses what NVRTC 12.4 made."""
    for pose in ("ampere", "orin"):
        pair.build(f"{pose}.plan", "cuda", posing_as(kiln, pose, KILN_CACHE=""))
    notices = pair.check("ampere.plan", "cuda", posing_as(kiln, "orin", KILN_CACHE=""))
    assert "they need a driver for CUDA 12.0 or later, and this one is for 11.4" in notices and UNTUNED in notices


def test_a_plain_libnvrtc_must_suit_the_driver_too(kiln, pair):
    if any(ctypes.util.find_library("nvrtc") == f"libnvrtc.so.{old}" for old in ("10.2", "11.2")):
        pytest.skip("this machine has an NVRTC that does suit")
    (kiln.folder / "lib").mkdir()
    (kiln.folder / "lib/libnvrtc.so").symlink_to(kiln.build / "libstandin-ampere.so")
    env = posing_as(kiln, "orin", KILN_CUDA_NVRTC="", CUDA_HOME=str(kiln.folder))
    message = kiln.fails("build", pair.model, "--device=cuda", "-o", "pair.plan", env=env)
    assert "NVRTC 12.4 makes code that a driver for CUDA 11.4 cannot load" in message
    assert "Install NVRTC 11.4" in message


def test_opening_a_plan_prints_no_kernel(kiln, pair):
    pair.build("gpu.plan", "cuda", posing_as(kiln, "ampere", KILN_CUDA_DUMP="built"))
    pair.check("gpu.plan", "cuda", posing_as(kiln, "ampere", KILN_CUDA_DUMP="opened"))
    assert (kiln.folder / "built").exists() and not (kiln.folder / "opened").exists()


@pytest.mark.parametrize(("pose", "architecture"), [("ampere", "sm_87"), ("nano", "sm_53")])
def test_the_demo_gives_the_answers_of_keras_in_fp16(kiln, pose, architecture):
    demo = kiln.root / "demo"
    flags = ["--preprocess=tf", "--precision=fp16", "--save=out.npz"]
    notices = kiln("run", demo / "fashion.h5", demo / "images", *flags, env=posing_as(kiln, pose)).stderr
    assert "using cuda:0 (stand-in" in notices and architecture in notices
    kiln.assert_close(np.load(kiln.folder / "out.npz")["garment"], np.load(demo / "expected.npz")["garment"], 1e-2)


def test_a_benchmark_says_that_it_is_of_the_stand_in(kiln, pair):
    report = kiln("bench", pair.model, "--device=cuda", "--tune=none", "--seconds=0.01", env=posing_as(kiln, "ampere"))
    assert "stand-in" in report.stdout

"""The command line on the stand-in for a GPU: plans that cross between devices, and machines that lack something."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

NO_NVRTC = {"KILN_CUDA_NVRTC": "/nowhere/libnvrtc.so"}
UNTUNED = "runs untuned"


def posing_as(kiln, pose, **more):
    library = str(kiln.build / f"libstandin-{pose}.so")
    return {"KILN_CUDA_DRIVER": library, "KILN_CUDA_NVRTC": library, "KILN_CACHE": "off", **more}


class Pair:
    """A model with two inputs and two outputs, and Keras's results for it."""

    def __init__(self, kiln):
        self.kiln = kiln
        self.model = kiln.root / "tests/cli/fixtures/pair.h5"
        self.arrays = dict(np.load(self.model.with_suffix(".npz")))
        for name in ("left", "right"):
            np.save(kiln.folder / f"{name}.npy", self.arrays[name])
        self.feeds = ["--feed=left=left.npy", "--feed=right=right.npy"]

    def build(self, plan, device, env):
        self.kiln("build", self.model, f"--device={device}", "--tune=none", "--batch=1,3", "-o", plan, env=env)

    def check(self, plan, device, env):
        """Runs the plan, checks its results, and returns the notices."""
        notices = self.kiln("run", plan, *self.feeds, f"--device={device}", "--save=out.npz", env=env).stderr
        for name in ("wide", "narrow"):
            self.kiln.assert_close(np.load(self.kiln.folder / "out.npz")[name], self.arrays[name])
        return notices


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
    assert "using cpu" in pair.check(pair.model, "auto", old)


def test_a_build_that_runs_out_of_memory_leaves_the_old_plan(kiln, pair):
    (kiln.folder / "old.plan").write_text("precious")
    full = posing_as(kiln, "ampere", STANDIN_FAILING_ALLOCATION="2")
    message = kiln.fails("build", pair.model, "--device=cuda", "--tune=none", "-o", "old.plan", env=full)
    assert "the GPU has no room" in message
    assert [(path.name, path.read_text()) for path in kiln.folder.glob("old.plan*")] == [("old.plan", "precious")]


def test_builds_share_the_default_cache_at_once_and_then_need_no_nvrtc(kiln, pair):
    cached = posing_as(kiln, "ampere", KILN_CACHE="")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda index: pair.build(f"{index}.plan", "cuda", cached), range(3)))
    entries = list((kiln.folder / "cache/kiln").iterdir())
    assert entries and all(len(entry.name) == 16 for entry in entries)
    pair.build("3.plan", "cuda", cached | NO_NVRTC)
    assert len({(kiln.folder / f"{index}.plan").read_bytes() for index in range(4)}) == 1
    pair.check("3.plan", "cuda", cached)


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

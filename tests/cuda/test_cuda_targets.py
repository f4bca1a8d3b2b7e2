"""`--target`: plans that are built with no GPU, and opened on a stand-in that has no NVRTC."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from cuda_support import NO_DRIVER, NO_NVRTC, UNTUNED, Pair, posing_as, run_python

SELF_TESTED = "its kernels pass their self-test here"


def build_for(kiln, target, compiler, model, *flags, **more):
    env = posing_as(kiln, compiler, **NO_DRIVER, **more)
    return kiln("build", model, f"--target={target}", *flags, "-o", "target.plan", env=env).stderr


@pytest.mark.parametrize(
    ("target", "compiler", "pose"),
    [
        ("nano", "nano", "nano"),
        ("xavier", "xavier", "xavier"),
        ("orin", "orin", "orin"),  # which has half the multiprocessors that the target counts on
        ("orin", "orin", "ampere"),  # after an upgrade of JetPack
        ("orin:12.2", "ampere", "ampere"),
    ],
)
def test_the_demo_gives_the_answers_of_keras_on_each_jetson(kiln, target, compiler, pose):
    demo = kiln.root / "demo"
    built = build_for(kiln, target, compiler, demo / "fashion.h5", "--preprocess=tf", "--precision=fp16")
    assert f"fp16 for {target}" in built
    notices = kiln(
        "run", "target.plan", demo / "images", "--save=out.npz", env=posing_as(kiln, pose, **NO_NVRTC)
    ).stderr
    assert "using cuda:0 (stand-in" in notices and SELF_TESTED in notices and UNTUNED not in notices
    kiln.assert_close(np.load(kiln.folder / "out.npz")["garment"], np.load(demo / "expected.npz")["garment"], 1e-2)


def test_a_plan_for_a_target_takes_any_free_size_with_no_compiler(kiln):
    model = kiln.root / "tests/cli/fixtures/identity.h5"
    build_for(kiln, "nano", "nano", model, "--shape=NxHxWx3", "--layer=same=tf.square(x[:, ::2, 1:])")
    for shape in [(1, 1, 2, 3), (2, 37, 20, 3)]:
        x = np.float32(np.random.default_rng(0).normal(size=shape))
        got = kiln.predict("target.plan", x, "--device=cuda", env=posing_as(kiln, "nano", **NO_NVRTC))
        kiln.assert_close(got["same"], np.square(x[:, ::2, 1:]))


def test_a_plan_for_a_target_still_runs_elsewhere(kiln):
    pair = Pair(kiln)
    build_for(kiln, "nano", "nano", pair.model, "--batch=1,3")
    settings = kiln("inspect", "target.plan").stdout
    assert re.search(r"^target +nano$", settings, re.M) and re.search(r"^tune +none$", settings, re.M)
    pair.check("target.plan", "cpu", NO_DRIVER)
    assert "they are for an sm_53" in pair.check("target.plan", "cuda", posing_as(kiln, "orin"))


def test_opening_tries_the_kernels_of_a_batch_size_that_the_run_does_not_use(kiln):
    """The stand-in's code is the path of a library, so kernels can be replaced after the build."""
    pair, code = Pair(kiln), kiln.folder / "code"
    build_for(kiln, "orin", "orin", pair.model, "--batch=3", STANDIN_CACHE=str(code))
    for_three = set(code.glob("*.cu"))
    build_for(kiln, "orin", "orin", pair.model, "--batch=3,50", STANDIN_CACHE=str(code))
    pair.check("target.plan", "cuda", posing_as(kiln, "orin", **NO_NVRTC))
    for source in set(code.glob("*.cu")) - for_three:
        idle = 'extern "C" { void step() {} void *machine; unsigned facts[] = {0, 1024}; }'
        subprocess.run(["c++", "-shared", "-fPIC", "-xc++", "-", "-o", source.with_suffix("")], input=idle, text=True)
    message = kiln.fails("run", "target.plan", *pair.feeds, "--device=cuda", env=posing_as(kiln, "orin", **NO_NVRTC))
    assert "target.plan: " in message and "it ended without calling wait_for_inputs" in message


@pytest.mark.parametrize(
    ("target", "compiler", "advice"),
    [
        ("nano", "orin", "NVRTC 11.4 makes code that a driver for CUDA 10.2 cannot load. Install NVRTC 10.2"),
        ("xavier", "orin", "Install NVRTC 10.2"),
        ("sm_53", "ampere", "Install NVRTC 10.2"),
        ("orin", "ampere", "NVRTC 12.4 makes code that a driver for CUDA 11.4 cannot load. Install NVRTC 11.4"),
        ("sm_89:12.2", "ampere", "Install NVRTC 12.2"),  # it does not know sm_89, and PTX must be no newer
    ],
)
def test_an_nvrtc_whose_code_the_target_cannot_load_is_refused_before_the_model_is_read(kiln, target, compiler, advice):
    (kiln.folder / "unread.h5").write_text("not a model")
    env = posing_as(kiln, compiler, **NO_DRIVER)
    assert advice in kiln.fails("build", "unread.h5", f"--target={target}", "-o", "target.plan", env=env)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--target=jetson"], "the targets are nano, xavier, orin, sm_53"),
        (["--target=sm_35"], "the targets are"),
        (["--target=orin:"], "a version of CUDA, as in orin:12.2"),
        (["--target=orin:12.2.1"], "a version of CUDA"),
        (["--target=orin:10.2"], "needs CUDA 11.4 or later"),
        (["--target=nano:12.2"], "the last CUDA for that GPU is 10.2"),
        (["--target=orin", "--device=cpu"], "leave out --device cpu"),
    ],
)
def test_a_misspelt_target_is_named(kiln, flags, cause):
    assert cause in kiln.fails("build", kiln.root / "demo/fashion.h5", *flags, "-o", "target.plan", status=2)


def test_a_plan_for_sm_90_launches_what_a_build_on_the_gpu_would(kiln):
    """The tracing driver poses as an H100 and prints all that it is given. It runs nothing, so self-tests fail."""
    traced = str(kiln.build / "libtrace-driver.so")
    env = {"KILN_CUDA_DRIVER": traced, "KILN_CUDA_NVRTC": traced, "KILN_CACHE": "off", "KILN_CUDA_SHUFFLE": "1,wgmma"}
    build = ["build", kiln.root / "demo/fashion.h5", "--precision=fp16", "--tune=none", "-o", "target.plan"]
    on_the_gpu = kiln(*build, "--device=cuda", env=env, status=1)
    assert kiln(*build, "--target=sm_90", env=env | NO_DRIVER).stdout == ""
    opened = kiln("bench", "target.plan", "--device=cuda", env=env | NO_NVRTC, status=1)
    assert "self-test" in opened.stderr
    assert "(map " in opened.stdout and opened.stdout == on_the_gpu.stdout


def test_python_builds_for_two_targets_in_one_process(kiln):
    script = """
import os, sys, kilnrt
for target in ("nano", "orin"):
    os.environ["KILN_CUDA_NVRTC"] = f"{sys.argv[2]}/libstandin-{target}.so"
    engine = kilnrt.build(sys.argv[1], target=target)
    engine.save(f"{engine.device}.plan")
try:
    engine.context()
except kilnrt.DeviceError as error:
    print(error)
"""
    pair = Pair(kiln)
    printed = run_python(kiln, script, pair.model, kiln.build, env={**NO_DRIVER, "KILN_CACHE": "off"})
    assert "built for the target orin and is on no device" in printed
    for pose in ("nano", "orin"):
        assert SELF_TESTED in pair.check(f"{pose}.plan", "cuda", posing_as(kiln, pose, **NO_NVRTC))


@pytest.mark.parametrize("folder", ["nvidia/cuda_nvrtc/lib", "nvidia/cu13/lib"])
def test_a_wheel_of_nvrtc_is_found_on_pythons_path(kiln, folder):
    (kiln.folder / "site" / folder).mkdir(parents=True)
    (kiln.folder / "site" / folder / "libnvrtc.so.10.2").symlink_to(kiln.build / "libstandin-nano.so")
    script = """
import sys
sys.path.append(sys.argv[2])
import kilnrt
kilnrt.build(sys.argv[1], target="nano").save("target.plan")
"""
    pair = Pair(kiln)
    run_python(
        kiln, script, pair.model, kiln.folder / "site", env={**NO_DRIVER, "KILN_CUDA_NVRTC": "", "KILN_CACHE": "off"}
    )
    pair.check("target.plan", "cuda", posing_as(kiln, "nano", **NO_NVRTC))


def test_the_command_of_a_wheel_finds_the_nvrtc_beside_it(kiln):
    site, pair = kiln.folder / "site", Pair(kiln)
    for folder in ("kilnrt/lib", "nvidia/cuda_nvrtc/lib"):
        (site / folder).mkdir(parents=True)
    shutil.copy(kiln.build / "libkiln.so.0", site / "kilnrt/lib")
    (site / "nvidia/cuda_nvrtc/lib/libnvrtc.so.10.2").symlink_to(kiln.build / "libstandin-nano.so")
    env = {**NO_DRIVER, "KILN_CUDA_NVRTC": "", "LD_LIBRARY_PATH": str(site / "kilnrt/lib")}
    kiln("build", pair.model, "--target=nano", "-o", "target.plan", env=env)
    pair.check("target.plan", "cuda", posing_as(kiln, "nano", **NO_NVRTC))

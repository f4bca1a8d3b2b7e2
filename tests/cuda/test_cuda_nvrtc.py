"""The real NVRTCs, for GPUs that need not be there: every kind of kernel compiles, and the right NVRTC is chosen."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from cuda_support import NO_DRIVER, compiling_with, fetch, pip_into, real_nvrtc

KERNELS = Path(__file__).resolve().parents[2] / "src/backends/cuda/kernels"
NANO_REGISTERS = 32768


def compile_gallery(kiln, target, examples, env):
    """Returns the code, the threads and the tactic of each kernel."""
    done = subprocess.run(
        [kiln.build / "cuda_gallery", target, str(examples), kiln.folder],
        env={**os.environ, "KILN_CUDA_DUMP": str(kiln.folder), **env},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    lines = [line.split(maxsplit=2) for line in done.stdout.splitlines()]
    assert len(lines) > 15
    return [((kiln.folder / f"{key}.code").read_bytes(), int(threads), tactic) for key, threads, tactic in lines]


def headers_reached(files):
    reached, unread = set(), list(files)
    while unread:
        names = set(re.findall(r'#include "(.+)"', unread.pop().read_text())) - reached
        reached |= names
        unread += [KERNELS / name for name in names]
    return reached


@pytest.mark.parametrize(
    "examples", [pytest.param(1, marks=pytest.mark.frameworks), pytest.param(6, marks=pytest.mark.release)]
)
@pytest.mark.parametrize("architecture", [75, 80, 87, 90, 120])
def test_kernels_compile_to_machine_code(kiln, architecture, examples):
    for code, _, tactic in compile_gallery(kiln, f"sm_{architecture}:13", examples, compiling_with(kiln, "13")):
        assert code.startswith(b"\x7fELF"), tactic
    if architecture == 90:  # which has every tier, so a file that it misses is one that the gallery never tries
        assert headers_reached(kiln.folder.glob("*.cu")) == {path.name for path in KERNELS.glob("*.cuh")}


@pytest.mark.release
def test_the_lowest_tier_compiles_with_cuda_10_and_assembles_for_a_jetson_nano(kiln):
    tools = kiln.build / "cuda-12-nvcc"
    ptxas = fetch(tools, "nvidia/cuda_nvcc/bin/ptxas", pip_into(tools, "nvidia-cuda-nvcc-cu12"))
    for code, threads, tactic in compile_gallery(kiln, "nano", 6, compiling_with(kiln, "10.2")):
        ptx = code.rstrip(b"\0").decode()
        assert "release 10.2" in ptx and ".target sm_53" in ptx
        (kiln.folder / "kernel.ptx").write_text(ptx)
        done = subprocess.run(
            [ptxas, "-arch=sm_53", "-v", "kernel.ptx"], cwd=kiln.folder, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{tactic}: {done.stderr}"
        registers = int(re.search(r"Used (\d+) registers", done.stdout + done.stderr)[1])
        assert -(-registers // 8) * 8 * threads <= NANO_REGISTERS, tactic


@pytest.mark.release
@pytest.mark.parametrize(
    ("target", "version", "start"),
    [
        ("xavier", "10.2", b"//"),
        ("xavier:11.4", "11.5", b"\x7fELF"),
        ("orin", "11.5", b"\x7fELF"),
        ("orin:12.2", "12.9", b"\x7fELF"),
        ("sm_61", "12.9", b"\x7fELF"),
    ],
)
def test_kernels_compile_for_older_gpus_and_drivers(kiln, target, version, start):
    for code, _, tactic in compile_gallery(kiln, target, 1, compiling_with(kiln, version)):
        assert code.startswith(start), tactic


@pytest.mark.release
@pytest.mark.parametrize(("version", "has_clusters"), [("12.0", False), ("12.9", True)])
def test_hopper_splits_k_across_a_cluster_only_with_an_nvrtc_that_has_st_async(kiln, version, has_clusters):
    tactics = [tactic for *_, tactic in compile_gallery(kiln, "sm_90", 4, compiling_with(kiln, version))]
    assert any(tactic.startswith("wgmma") for tactic in tactics)
    assert any("__cluster_dims__" in source.read_text() for source in kiln.folder.glob("*.cu")) == has_clusters


@pytest.mark.release
def test_an_nvrtc_that_is_older_than_the_gpu_gives_ptx_without_dependent_launch(kiln):
    for code, _, tactic in compile_gallery(kiln, "sm_120:13", 1, compiling_with(kiln, "11.7")):
        assert b".target sm_87" in code and b"griddepcontrol" not in code, tactic


def build(kiln, target, env, **options):
    model = kiln.root / "tests/cli/fixtures/pair.h5"
    return kiln("build", model, f"--target={target}", "-o", "pair.plan", env=env, **options).stderr


@pytest.mark.release
@pytest.mark.parametrize(
    ("target", "installed", "chosen"),
    [
        ("sm_61:13", ["13", "12.9"], "12.9"),
        ("sm_70:13", ["13", "12.9"], "12.9"),
        ("sm_75:13", ["13", "12.9"], "13.0"),
        ("sm_75:12.4", ["13", "12.9"], "12.9"),
        ("sm_90:12.4", ["12.0", "12.9"], "12.9"),
        ("sm_90", ["13", "12.9", "11.7"], "12.9"),
        ("orin", ["13", "12.9", "11.7"], "11.7"),
    ],
)
def test_among_pips_wheels_the_nvrtc_is_chosen_for_the_gpu_and_the_driver(kiln, target, installed, chosen):
    sites = ":".join(str(real_nvrtc(kiln, version).parent.parent.parent.parent) for version in installed)
    assert f"with NVRTC {chosen};" in build(kiln, target, {"KILN_CUDA_NVRTC": "", "PYTHONPATH": sites, **NO_DRIVER})


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("target", "advice"),
    [
        ("sm_61:13", "NVRTC 13.0 cannot compile for sm_61. Install NVRTC 12.9"),
        ("orin:12.2", "NVRTC 13.0 makes code that a driver for CUDA 12.2 cannot load. Install NVRTC 12.2"),
    ],
)
def test_the_nvrtc_to_install_is_named(kiln, target, advice):
    assert advice in build(kiln, target, compiling_with(kiln, "13"), status=1)


@pytest.mark.release
def test_nvrtc_10_says_what_it_needs_of_the_loader(kiln):
    env = compiling_with(kiln, "10.2")
    assert f"{env['LD_LIBRARY_PATH']} first in LD_LIBRARY_PATH" in build(
        kiln, "nano", env | {"LD_LIBRARY_PATH": ""}, status=1
    )
    assert "needs a driver for CUDA 10.2 or later" in build(kiln, "nano", env)


@pytest.mark.release
def test_the_cache_gives_each_nvrtc_its_own_code(kiln):
    for version in ("13", "12.9", "12.0"):
        build(kiln, "sm_80", compiling_with(kiln, version) | {"KILN_CACHE": "off"})
        afresh = (kiln.folder / "pair.plan").read_bytes()
        build(kiln, "sm_80", compiling_with(kiln, version) | {"KILN_CACHE": "shared"})
        assert (kiln.folder / "pair.plan").read_bytes() == afresh, version

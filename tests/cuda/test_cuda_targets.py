"""Compiles every kind of kernel with the real NVRTC, for GPUs that need not be there."""

import ctypes.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

KERNELS = Path(__file__).resolve().parents[2] / "src/backends/cuda/kernels"
NANO_REGISTERS = 32768


def compile_gallery(kiln, architecture, examples, env):
    """Returns the code, the threads and the tactic of each kernel."""
    done = subprocess.run(
        [kiln.build / "cuda_gallery", str(architecture), str(examples), kiln.folder],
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


@pytest.fixture
def nvrtc():
    """The settings for NVIDIA's Python package if it is installed, and else for the machine's own NVRTC."""
    for library in Path(sysconfig.get_path("purelib")).glob("nvidia/cu*/lib/libnvrtc.so.1[3-9]"):
        return {"KILN_CUDA_NVRTC": str(library)}
    if not ctypes.util.find_library("nvrtc"):
        pytest.skip("no NVRTC; pip install nvidia-cuda-nvrtc")
    return {"KILN_CUDA_NVRTC": ""}


@pytest.mark.parametrize(
    "examples", [pytest.param(1, marks=pytest.mark.frameworks), pytest.param(6, marks=pytest.mark.release)]
)
@pytest.mark.parametrize("architecture", [75, 80, 87, 90, 120])
def test_kernels_compile_to_machine_code(kiln, nvrtc, architecture, examples):
    for code, _, tactic in compile_gallery(kiln, architecture, examples, nvrtc):
        assert code.startswith(b"\x7fELF"), tactic
    if architecture == 90:  # which has every tier, so a file that it misses is one that the gallery never tries
        assert headers_reached(kiln.folder.glob("*.cu")) == {path.name for path in KERNELS.glob("*.cuh")}


def fetch(folder, pattern, command):
    """Finds a file of an older toolkit, which is downloaded into the build folder the first time."""
    if not list(folder.glob(pattern)):
        if not shutil.which(command[0]):
            pytest.skip(f"{command[0]} is needed to download {pattern}")
        subprocess.run(command, check=True)
    return next(folder.glob(pattern))


@pytest.mark.release
def test_the_lowest_tier_compiles_with_cuda_10_and_assembles_for_a_jetson_nano(kiln):
    old, tools = kiln.build / "cuda-10.2", kiln.build / "cuda-12-nvcc"
    conda = ["micromamba", "create", "-yq", "-p", old, "-c", "conda-forge", "--no-deps", "cudatoolkit=10.2"]
    pip = [sys.executable, "-m", "pip", "install", "-q", "--target", tools, "nvidia-cuda-nvcc-cu12"]
    library = fetch(old, "lib/libnvrtc.so.10.2", conda)
    ptxas = fetch(tools, "nvidia/cuda_nvcc/bin/ptxas", pip)

    env = {"KILN_CUDA_NVRTC": str(library), "LD_LIBRARY_PATH": str(library.parent)}
    for code, threads, tactic in compile_gallery(kiln, 53, 6, env):
        ptx = code.rstrip(b"\0").decode()
        assert "release 10.2" in ptx and ".target sm_53" in ptx
        (kiln.folder / "kernel.ptx").write_text(ptx)
        done = subprocess.run(
            [ptxas, "-arch=sm_53", "-v", "kernel.ptx"], cwd=kiln.folder, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{tactic}: {done.stderr}"
        registers = int(re.search(r"Used (\d+) registers", done.stdout + done.stderr)[1])
        assert -(-registers // 8) * 8 * threads <= NANO_REGISTERS, tactic

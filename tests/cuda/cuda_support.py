"""The stand-in's poses, and the real NVRTCs, for the tests of this folder."""

import ctypes.util
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

NO_NVRTC = {"KILN_CUDA_NVRTC": "/nowhere/libnvrtc.so"}
NO_DRIVER = {"KILN_CUDA_DRIVER": "/nowhere/libcuda.so"}
UNTUNED = "runs untuned"


def posing_as(kiln, pose, **more):
    library = str(kiln.build / f"libstandin-{pose}.so")
    return {"KILN_CUDA_DRIVER": library, "KILN_CUDA_NVRTC": library, "KILN_CACHE": "off", **more}


def fetch(folder, pattern, command):
    """Finds a file of another toolkit, which is downloaded into the build folder the first time."""
    if not list(folder.glob(pattern)):
        if not shutil.which(command[0]):
            pytest.skip(f"{command[0]} is needed to download {pattern}")
        subprocess.run(command, check=True)
    return next(folder.glob(pattern))


def pip_into(folder, requirement):
    return [sys.executable, "-m", "pip", "install", "-q", "--target", folder, requirement]


def real_nvrtc(kiln, version):
    """The path of that NVRTC. Version 13 is the installed one, and the others are downloaded."""
    if version == "13":
        for library in Path(sysconfig.get_path("purelib")).glob("nvidia/cu13/lib/libnvrtc.so.13"):
            return library
        return Path(ctypes.util.find_library("nvrtc") or pytest.skip("no NVRTC; pip install nvidia-cuda-nvrtc"))
    folder = kiln.build / f"cuda-{version}"
    if version in ("10.2", "11.5"):  # which have no wheels
        conda = ["micromamba", "create", "-yq", "-p", folder, "-c", "conda-forge", "--no-deps"]
        return fetch(folder, "lib/libnvrtc.so", [*conda, f"cudatoolkit={version}"])
    wheel = f"nvidia-cuda-nvrtc-cu{version[:2]}=={version}.*"
    return fetch(folder, "nvidia/cuda_nvrtc/lib/libnvrtc.so.*", pip_into(folder, wheel))


def compiling_with(kiln, version):
    """The settings for a machine that has that NVRTC and no driver."""
    library = real_nvrtc(kiln, version)
    loader = {"LD_LIBRARY_PATH": str(library.parent)} if version == "10.2" else {}
    return {"KILN_CUDA_NVRTC": str(library), **NO_DRIVER, **loader}


def run_python(kiln, script, *words, env):
    """Runs a script with the checkout's kilnrt, and gives what it printed on both streams."""
    if "KILN_SANITIZE:STRING=\n" not in (kiln.build / "CMakeCache.txt").read_text():
        pytest.skip("Python cannot load a library that was built with sanitizers")
    own = {"KILN_LIBRARY_PATH": str(kiln.build), "PYTHONPATH": str(kiln.root / "python")}
    command = [sys.executable, "-c", script, *words]
    done = subprocess.run(command, cwd=kiln.folder, env=os.environ | own | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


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

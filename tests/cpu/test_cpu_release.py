"""The CPU sweep at length, and on the instruction sets that this machine may lack."""

import platform
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.release

ARM = ("-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64", "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc")


def build_sweep(kiln, name, *settings):
    folder = kiln.build / f"sweep-{name}"
    configure = ["cmake", "-S", kiln.root, "-B", folder, "-GNinja", "-DKILN_BUILDER=OFF", "-DKILN_WERROR=ON", *settings]
    subprocess.run(configure, check=True)
    subprocess.run(["cmake", "--build", folder, "--target", "cpu_sweep"], check=True)
    return folder / "cpu_sweep"


def kernel_sets_passing(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "graphs passed" in done.stdout
    return [line.split()[1] for line in done.stdout.splitlines() if line.startswith("kernels:")]


def test_many_seeds_on_this_processor(kiln):
    subprocess.run(["cmake", "--build", kiln.build, "--target", "cpu_sweep"], check=True)
    assert "portable" in kernel_sets_passing(kiln.build / "cpu_sweep", "1000")


@pytest.mark.parametrize(
    ("core", "sets"), [("cortex-a57", ["neon", "portable"]), ("cortex-a76", ["neondot", "neon", "portable"])]
)
def test_arm_under_qemu(kiln, core, sets):
    if not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")):
        pytest.skip("needs gcc-aarch64-linux-gnu and qemu-user")
    sweep = build_sweep(kiln, "aarch64", *ARM)
    assert kernel_sets_passing("qemu-aarch64", "-cpu", core, "-L", "/usr/aarch64-linux-gnu", sweep, "40") == sets


def test_avx512_through_simde(kiln):
    if platform.machine() != "x86_64" or not Path("/usr/include/simde").exists():
        pytest.skip("needs x86-64 and libsimde-dev")
    assert "avx512" in kernel_sets_passing(build_sweep(kiln, "simde", "-DKILN_SIMDE=ON"), "60")

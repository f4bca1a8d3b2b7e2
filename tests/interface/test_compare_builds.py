"""tools/compare-builds tells equal builds from builds that compile differently."""

import subprocess
import sys

import pytest


def compare(kiln, new, *words):
    tool = kiln.root / "tools/compare-builds"
    return subprocess.run([sys.executable, tool, kiln.build, new, *words], capture_output=True, text=True)


def test_a_build_is_the_same_as_itself(kiln):
    done = compare(kiln, kiln.build, kiln.root / "demo/fashion.h5", "--precisions=fp16", "--seeds=1")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith("0 of ")


@pytest.mark.parametrize(("target", "setting"), [("cpu", "KILN_CPU_ISA=portable"), ("wgmma", "KILN_CUDA_SHUFFLE=1")])
def test_other_kernels_are_reported(kiln, target, setting):
    other = kiln.folder / "other"
    other.mkdir()
    (other / "libtrace-driver.so").symlink_to(kiln.build / "libtrace-driver.so")
    (other / "trace").write_text(f'#!/bin/sh\n{setting} exec "{kiln.build}/trace" "$@"\n')
    (other / "trace").chmod(0o755)
    kiln("build", kiln.root / "demo/fashion.h5", "--device=cpu", "--tune=none", "-o", "fashion.plan")
    done = compare(kiln, other, kiln.folder / "fashion.plan", f"--targets={target}", "--batches=1")
    assert done.returncode == 1, done.stderr
    assert done.stdout.startswith(f"fashion (plan), {target}, batch 1: ")

"""Runs each libFuzzer target under AddressSanitizer and UBSan, for KILN_FUZZ_SECONDS.

A target's seeds come from the function of its name in one of the seeds_*.py beside this file, which is given the `kiln`
fixture and yields byte strings. What a run learns stays in build/fuzz/corpus/, and an input that went wrong is left in
build/fuzz/findings/: once the fault is mended, move it to findings/ here, under a name that says what it is.
"""

import importlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.release

HERE = Path(__file__).parent
TARGETS = sorted(source.stem.removeprefix("fuzz_") for source in HERE.glob("fuzz_*.c"))
SECONDS = int(os.environ.get("KILN_FUZZ_SECONDS", "15"))


def seeds_of(target, kiln):
    modules = (importlib.import_module(source.stem) for source in HERE.glob("seeds_*.py"))
    (make,) = (getattr(module, target) for module in modules if target in module.__all__)
    return list(make(kiln))


def build_target(kiln, folder, target):
    settings = ["-DCMAKE_C_COMPILER=clang", "-DKILN_TESTS=ON", "-DKILN_FUZZ=ON"]
    settings += ["-DCMAKE_C_COMPILER_LAUNCHER=ccache"] if shutil.which("ccache") else []
    subprocess.run(["cmake", "-S", kiln.root, "-B", folder, "-GNinja", *settings], check=True)
    subprocess.run(["cmake", "--build", folder, "--target", f"fuzz_{target}"], check=True)
    return folder / f"fuzz_{target}"


@pytest.mark.parametrize("target", TARGETS)
def test_fuzzing_finds_nothing(kiln, target):
    if not shutil.which("clang"):
        pytest.skip("needs clang and its sanitizer runtimes")
    folder = kiln.build / "fuzz"
    program = build_target(kiln, folder, target)
    corpus, findings = folder / "corpus" / target, folder / "findings" / target
    corpus.mkdir(parents=True, exist_ok=True)
    findings.mkdir(parents=True, exist_ok=True)
    seeds = seeds_of(target, kiln)
    assert seeds
    for index, seed in enumerate(seeds):
        (corpus / f"seed{index}").write_bytes(seed)

    flags = [f"-max_total_time={SECONDS}", "-timeout=25", "-rss_limit_mb=2560", f"-artifact_prefix={findings}/"]
    flags += [f"-dict={words}" for words in HERE.glob(f"{target}.dict")]
    environment = {**os.environ, "ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=512"}
    command = [program, corpus, *HERE.glob(f"findings/{target}"), *flags, "-malloc_limit_mb=100000"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment, check=False)
    print(done.stderr[-6000:])
    assert done.returncode == 0

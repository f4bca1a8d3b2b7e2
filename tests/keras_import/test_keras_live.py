"""Models that the installed Keras 2 and Keras 3 make afresh. Keras runs in a process of its own."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
from keras_families import FAMILIES
from keras_generator import SWEEP
from keras_size_generator import SWEEP as SIZE_SWEEP

pytestmark = [
    pytest.mark.frameworks,
    pytest.mark.skipif(not importlib.util.find_spec("tf_keras"), reason="needs TensorFlow, Keras and tf_keras"),
]


def run(script, *words):
    done = subprocess.run(
        [sys.executable, Path(__file__).parent / script, *map(str, words)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    return done.stdout


@pytest.mark.parametrize("count", [SWEEP, pytest.param(1000, marks=pytest.mark.release)])
def test_random_models(kiln, count):
    assert f"{count} models agree" in run("keras_generator.py", "--kiln", kiln.program, "--count", count)


@pytest.mark.parametrize("count", [SIZE_SWEEP, pytest.param(500, marks=pytest.mark.release)])
def test_random_models_with_free_sizes(kiln, count):
    printed = run("keras_size_generator.py", "--kiln", kiln.program, "--count", count)
    assert f"{count} models agree" in printed
    assert printed.count("asks for fixed sizes") < count / 10


@pytest.mark.release
@pytest.mark.parametrize("version", [2, 3])
def test_applications(kiln, version):
    assert run("keras_families.py", kiln.program, version).count("agrees") >= len(FAMILIES)

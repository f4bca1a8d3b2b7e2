"""Models and pictures for the command line's tests."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def fixtures():
    return Path(__file__).parent / "fixtures"


@pytest.fixture
def demo(kiln):
    return kiln.root / "demo"


@pytest.fixture
def demo_plan(kiln, demo):
    kiln(
        "build", demo / "fashion.h5", "--preprocess=tf", "--labels", demo / "labels.txt", "--tune=none", "-o", "f.plan"
    )
    return "f.plan"


@pytest.fixture
def noise():
    """Random pixels: the hardest case for a resize, since no error is smoothed away."""
    random = np.random.default_rng(1)
    return lambda *shape: random.integers(0, 256, shape, np.uint8)


@pytest.fixture
def preprocess(kiln, fixtures):
    """What a network with this height, width and channels receives for each picture: a file's name, or pixels."""

    def run(pictures, shape, *flags):
        files = list(pictures)
        for index, picture in enumerate(pictures):
            if isinstance(picture, np.ndarray):
                files[index] = f"picture{index}.png"
                Image.fromarray(picture).save(kiln.folder / files[index], compress_level=0)
        scaling = [] if any(flag.startswith(("--preprocess", "--scale")) for flag in flags) else ["--preprocess=raw"]
        size = "--shape=Nx" + "x".join(map(str, shape))
        kiln("run", fixtures / "identity.h5", *files, size, "--save=seen.npz", *scaling, *flags)
        return np.load(kiln.folder / "seen.npz")["same"]

    return run

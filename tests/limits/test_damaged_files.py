"""Truncated and byte-flipped data files and plans."""

import shutil

import numpy as np
import pytest
from damage import assert_survives_damage, counts
from PIL import Image


def run_demo(kiln, *data):
    return ["run", kiln.root / "tests/plans/format1-fp32.plan", "--device=cpu", "--threads=1", *data]


@counts
@pytest.mark.parametrize("name", ["int8", "layers"])
def test_every_damaged_plan_is_refused(kiln, name, count):
    shutil.copy(kiln.root / f"tests/plans/format1-{name}.plan", kiln.folder / "m.plan")
    data = "demo/images/bag.png" if name == "int8" else "tests/plans/format1-layers-inputs.npz"
    assert_survives_damage(kiln, "m.plan", ["run", "m.plan", kiln.root / data, "--device=cpu"], count, refused=True)


@counts
@pytest.mark.parametrize(("file", "save"), [("x.npy", np.save), ("x.npz", np.savez), ("x.npz", np.savez_compressed)])
def test_damaged_arrays(kiln, file, save, count):
    save(kiln.folder / file, np.linspace(-1, 1, 784, dtype=np.float32).reshape(1, 28, 28, 1))
    assert assert_survives_damage(kiln, file, run_demo(kiln, file), count)


@counts
@pytest.mark.parametrize("file", ["x.jpg", "x.png", "x.bmp", "x.ppm"])
def test_damaged_images(kiln, file, count):
    exif = Image.Exif()
    exif[0x112] = 6
    Image.open(kiln.root / "demo/images/bag.png").convert("RGB").save(kiln.folder / file, exif=exif)
    assert assert_survives_damage(kiln, file, run_demo(kiln, file), count)

"""Truncated and byte-flipped copies of each of TensorFlow's containers, and of UFF."""

import shutil

import numpy as np
import pytest
from damage import assert_survives_damage, counts
from tf_checks import FIXTURES
from uff_files import many_operations

BUILD = ("--device", "cpu", "--tune", "none", "-o", "model.plan")
KEEP, STEPS = ("--set", "keep_prob=1"), ("--shape", "steps=Nx4x3")


@counts
@pytest.mark.parametrize(
    ("file", "flags"),
    [
        ("frozen.pb", KEEP),
        ("frozen.pbtxt", KEEP),
        ("saved_model_2/saved_model.pb", STEPS),
        ("checkpoint/model.ckpt-7.meta", KEEP),
        ("checkpoint/model.ckpt-7.index", KEEP),
        ("checkpoint/model.ckpt-7.data-00000-of-00002", KEEP),
    ],
    ids=lambda value: value.rpartition("/")[2] if isinstance(value, str) else "",
)
def test_damaged_tensorflow(kiln, file, flags, count):
    model = file.partition("/")[0]
    (shutil.copy if model == file else shutil.copytree)(FIXTURES / model, kiln.folder / model)
    # Every byte of this shard is a weight, which a checksum covers.
    assert assert_survives_damage(kiln, file, ["build", model, *flags, *BUILD], count, refused=".data" in file) > 0


@counts
def test_damaged_uff(kiln, count):
    uff, wanted = many_operations(np.ones((3, 6, 6, 2), np.float32))
    model = uff.save(kiln, *wanted)
    assert assert_survives_damage(kiln, model, ["build", model, *BUILD], count) > 0

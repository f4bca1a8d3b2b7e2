"""Truncated and byte-flipped data files and plans."""

import numpy as np
from damage import assert_survives_damage, counts


@counts
def test_damaged_arrays(kiln, count):
    np.save(kiln.folder / "input.npy", np.zeros((1, 28, 28, 1), np.float32))
    assert assert_survives_damage(kiln, "input.npy", ["run", kiln.root / "demo/fashion.h5", "input.npy"], count)

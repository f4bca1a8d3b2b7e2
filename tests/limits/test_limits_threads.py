"""Memory follows the work at hand, and not the number of threads."""

import numpy as np
from tf_wire import node, placeholder


def test_one_large_sample_on_many_threads(kiln):
    """Its temporaries take 128 MiB, so a copy for each thread would be over the cap."""
    text = placeholder("x", -1, 2048, 8192) + node("a", "Softmax", "x") + node("b", "Softmax", "a")
    (kiln.folder / "m.pbtxt").write_text(text + node("y", "Softmax", "b") + node("z", "Add", "a", "y"))
    x = np.zeros((1, 2048, 8192), np.float32)
    flags = ["--device=cpu", "--threads=64", "--tune=none"]
    (z,) = kiln.predict("m.pbtxt", x, *flags, memory=3 << 30, env={"MALLOC_ARENA_MAX": "2"}).values()
    assert np.allclose(z, 2 / 8192)

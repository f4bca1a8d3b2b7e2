"""An FP16 plan gives up FP16 accumulators before it gives up any layer, and a Jetson Nano then does without them."""

import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "tf_import"))
from tf_wire import constant, node, placeholder  # noqa: E402

WIDTH, ROWS = 64, 160


def test_accumulators_go_before_layers(kiln):
    stand_in = kiln.build / "libstandin-nano.so"
    if not stand_in.exists():
        pytest.skip("the stand-in driver is not built")
    # FP16 holds these inputs and weights exactly, so all the error is that of the sums.
    random = np.random.default_rng(0)
    x, kernel = (np.float16(random.uniform(-1, 1, shape)).astype(float) for shape in [(ROWS, WIDTH), (WIDTH, WIDTH)])
    text = placeholder("x", ROWS, WIDTH) + constant("kernel", kernel.ravel().tolist(), WIDTH, WIDTH, dtype="DT_FLOAT")
    (kiln.folder / "m.pbtxt").write_text(text + node("size", "Abs", "x") + node("y", "MatMul", "size", "kernel"))
    np.save(kiln.folder / "x.npy", np.float32(x))
    env = {"KILN_CUDA_DRIVER": str(stand_in), "KILN_CUDA_NVRTC": str(stand_in), "KILN_CACHE": "off"}

    def error_on_a_nano(tolerance):
        flags = ["--precision=fp16", "--calibrate=x.npy", f"--tolerance={tolerance}", "--device=cpu", "--tune=none"]
        kiln("build", "m.pbtxt", *flags, "-o", "m.plan")
        assert kiln.json("inspect", "m.plan", "--json")["plan"]["guard"]["reduced_share"] == 1
        (y,) = kiln.predict("m.plan", np.float32(x), "--device=cuda", env=env).values()
        return np.linalg.norm(y - abs(x) @ kernel) / np.linalg.norm(abs(x) @ kernel)

    assert 1e-4 < error_on_a_nano(1e-2) < 1e-2
    assert error_on_a_nano(1e-4) < 1e-6

"""What needs no TensorFlow: MediaPipe's own results, and the manual's list of ops."""

import re
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent


def test_mediapipes_geometric_ops(kiln):
    with np.load(HERE / "fixtures/warps.npz") as saved:
        [got] = kiln.predict(HERE / "fixtures/warps.tflite", saved["x"], "--device=cpu").values()
        np.testing.assert_allclose(got, saved["y"], atol=2e-5)


def test_the_manual_lists_exactly_the_ops_and_the_tests_have_them_all(kiln):
    sources = "".join(path.read_text() for path in (kiln.root / "src/import/tflite").glob("*.c"))
    rows = re.findall(
        r'^ {2,4}\{"(\w+)", \d', "".join(re.findall(r"^const LiteOp \w+\[\].*?^};", sources, re.M | re.S)), re.M
    )
    table = (kiln.root / "docs/tflite.md").read_text().partition("| Family | Ops |")[2].partition("\n\n")[0]
    assert len(rows) > 150
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(rows)
    words = set(re.findall(r"\w+", "".join(path.read_text() for path in HERE.glob("*.py"))))
    assert set(rows) - words == set()

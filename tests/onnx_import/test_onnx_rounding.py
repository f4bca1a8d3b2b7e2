"""A Cast to a 16-bit real rounds wherever that shows, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_models import model, run_in_onnx_runtime

pytestmark = pytest.mark.frameworks


def hard_values():
    """Every float16, the ties between neighbours and the floats beside those, and values over the whole range."""
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = np.append((halves[1:] + halves[:-1]) / 2, np.float32(65520))
    spread = 10 ** np.random.default_rng(0).uniform(-30, 38.5, 5000)
    x = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), spread, [np.inf, np.nan]])
    return np.concatenate([x, -x]).astype(np.float32)


@pytest.mark.parametrize("to", [10, 16], ids=["float16", "bfloat16"])
def test_a_cast_and_back_rounds(kiln, to):
    x = hard_values()
    nodes = f"h = Cast<to={to}>(x) moved = Identity(h) y = Cast<to=1>(moved) k = Cast<to={to}>(c) y2 = Cast<to=1>(k)"
    path = model(17, nodes, x=f"float[{x.size}]", c=x[::97]).save(kiln.folder / "model.onnx")
    got = kiln.predict(path, x, "--device=cpu").values()
    for result, wanted in zip(got, run_in_onnx_runtime(path, {"x": x}), strict=True):
        np.testing.assert_array_equal(result.ravel(), wanted)


def test_a_comparison_sees_the_rounding(kiln):
    x = np.float32([1, 1.0001, 1.01, 0.9999])
    case = model(17, "h = Cast<to=10>(x) y = Equal(h, one)", x="float[4]", one=np.float16([1]))
    [got] = kiln.predict(case.save(kiln.folder / "model.onnx"), x, "--device=cpu").values()
    assert got.ravel().tolist() == (x.astype(np.float16) == 1).tolist()


def test_a_cast_before_arithmetic_adds_no_ops(kiln):
    case = model(17, "h = Cast<to=10>(x) p = MatMul(h, w) y = Cast<to=1>(p)", x="float[N,4]", w=np.ones((4, 3), "f2"))
    (kiln.folder / "graphs").mkdir()
    kiln("build", case.save(kiln.folder / "model.onnx"), "--device=cpu", "-o", "p", env={"KILN_DUMP_GRAPHS": "graphs"})
    graphs = "".join(path.read_text() for path in (kiln.folder / "graphs").iterdir())
    assert "matmul" in graphs
    assert "round" not in graphs

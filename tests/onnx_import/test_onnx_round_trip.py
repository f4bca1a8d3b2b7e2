"""What Kiln exports comes back in: with the same results, and for the zoo as the same optimised graph.

KILN_ZOO names a folder that bench/zoo.py has filled. What is missing is made.
"""

import numpy as np
import pytest
from test_tensorflow_zoo import NAMES, optimised_graph, zoo_model


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("name", ["ops", "checks"])
def test_old_plans_come_back(kiln, name, opset):
    plans = kiln.root / "tests/plans"
    kiln("export", plans / f"format1-{name}.plan", f"--opset={opset}", "-o", "model.onnx")
    outputs = kiln.predict("model.onnx", dict(np.load(plans / f"format1-{name}-inputs.npz")), "--device=cpu")
    wanted = np.load(plans / f"format1-{name}.npz")
    assert set(outputs) == set(wanted)
    for output, want in wanted.items():
        np.testing.assert_allclose(outputs[output], want, rtol=1e-4, atol=1e-5, err_msg=output)


@pytest.mark.release
@pytest.mark.parametrize("name", NAMES)
def test_the_zoo_comes_back_as_the_same_graph(kiln, name):
    source = zoo_model(kiln, name)
    kiln("export", source, "-o", "model.onnx")
    assert optimised_graph(kiln, source) == optimised_graph(kiln, kiln.folder / "model.onnx")
    outputs = kiln.predict("model.plan", np.load(source.with_suffix(".in.npy")))
    for got, file in zip(outputs.values(), sorted(source.parent.glob(f"{name}.out*.npy")), strict=True):
        kiln.assert_close(got, np.load(file))

"""Every op through every format: the library's cases, as formulas, against what TensorFlow and Keras gave for them."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from runtimes import FORMATS, export_and_run

pytestmark = pytest.mark.frameworks
RESULTS = json.loads((Path(__file__).parents[1] / "python/library_results.json").read_text())
ARRAYS = {name: np.reshape(values, shape).astype(kind) for name, _, (kind, shape, values) in RESULTS["inputs"]}
FEEDS = {name: ARRAYS[name] for name, batched, _ in RESULTS["inputs"] if batched}

# ONNX has only hard suppression of boxes, and a frozen graph has no loops and no sizes that depend on the data.
NOT_IN_ONNX = r"soft_nms_sigma|suppression_overlaps"
NOT_FROZEN = r"suppression|boolean_mask|ops\.nonzero|unique|tf\.range\(i|while_loop|fori_loop"


def write_model(path, result_count):
    """A Keras file with one custom layer, which has all the inputs and gives all the outputs."""
    h5py = pytest.importorskip("h5py")
    layers = [
        {
            "class_name": "InputLayer",
            "name": n,
            "config": {"batch_input_shape": [None, *a.shape[1:]], "dtype": a.dtype.name},
        }
        for n, a in FEEDS.items()
    ]
    inputs = [[name, 0, 0] for name in FEEDS]
    layers.append({"class_name": "Cases", "name": "cases", "config": {"name": "cases"}, "inbound_nodes": [inputs]})
    config = {"layers": layers, "input_layers": inputs, "output_layers": [["cases", 0, n] for n in range(result_count)]}
    with h5py.File(path, "w") as file:
        file.attrs.update(model_config=json.dumps({"class_name": "Model", "config": config}), keras_version="3.0.0")
        file.create_group("model_weights").attrs["layer_names"] = [b"cases"]
        file.create_group("model_weights/cases").attrs["weight_names"] = []


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("free_batch", [True, False])
def test_every_op_gives_what_the_libraries_give(kiln, form, free_batch):
    cases = [
        (expressions[0], arrays)
        for expressions, apart, arrays in RESULTS["cases"]
        if (apart and not re.search(r"map|max\(x\)", expressions[0])) == free_batch
        and not re.search(NOT_FROZEN if form == "frozen" else NOT_IN_ONNX, expressions[0])
        and re.search(r"\b[xypfijum]\b", expressions[0])
    ]
    wanted = [(expression, np.reshape(values, shape)) for expression, arrays in cases for _, shape, values in arrays]
    assert len(wanted) > 30
    write_model(kiln.folder / "cases.h5", len(wanted))
    constants = "".join(f"{n} = tf.constant({a.tolist()}); " for n, a in ARRAYS.items() if n not in FEEDS)
    formula = f"{constants}{', '.join(FEEDS)} = x; [{', '.join(expression for expression, _ in cases)}]"
    shapes = [f"--shape={n}={'x'.join(map(str, a.shape))}" for n, a in FEEDS.items() if not free_batch]

    got = export_and_run(kiln, "cases.h5", FEEDS, form, f"--layer=cases={formula}", *shapes)
    wrong = []
    for result, (expression, array) in zip(got.values(), wanted, strict=True):
        try:
            kiln.assert_close(result, array)
        except AssertionError:
            wrong.append(expression)
    assert not wrong

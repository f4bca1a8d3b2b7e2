"""The library's cases as real Keras records them: one layer for each op, with its arguments in Keras's own spelling."""

import json
import re
import warnings
from pathlib import Path

import library_cases
import numpy as np
import pytest

RESULTS = json.loads(Path(__file__).with_name("library_results.json").read_text())
WANTED = {expression: arrays for expressions, _, arrays in RESULTS["cases"] for expression in expressions}
ARRAYS = library_cases.inputs([0, 1])


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, list | tuple) else [value]


def recorded_outputs(keras, inputs, expressions):
    """The symbolic results of the expressions that this Keras can record, save and load, with what they should be."""
    names = {**library_cases.libraries(), **ARRAYS, **inputs}
    for expression in expressions:
        try:
            results = zip(leaves(eval(expression, names)), WANTED[expression], strict=True)
            outputs = [(output, wanted) for output, wanted in results if hasattr(output, "_keras_history")]
            model = keras.Model(inputs, [output for output, _ in outputs])
            keras.models.model_from_json(model.to_json())
        except Exception:
            continue
        yield from ((expression, output, wanted) for output, wanted in outputs)


@pytest.mark.frameworks
@pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.release)])
@pytest.mark.parametrize(
    "package, others, file",
    [("tf_keras", r"\b(ops|np|activations|layers|applications)\.", "ops.h5"), ("keras", r"\b(tf|K|np)\.", "ops.keras")],
    ids=["tf_keras", "keras"],
)
def test_recorded_ops_give_what_the_libraries_give(kiln, package, others, file, stride):
    keras = pytest.importorskip(package)
    warnings.simplefilter("ignore")
    inputs = {n: keras.Input(ARRAYS[n].shape[1:], dtype=ARRAYS[n].dtype.name, name=n) for n in library_cases.BATCHED}
    expressions = [e for e in WANTED if not re.search(others, e) and "lambda" not in e][::stride]
    cases = list(recorded_outputs(keras, inputs, expressions))
    assert len(cases) > 300 // stride
    outputs = [keras.layers.Identity(name=f"out{n}")(output) for n, (_, output, _) in enumerate(cases)]
    keras.Model(inputs, outputs).save(kiln.folder / file)

    got = kiln.predict(file, {name: ARRAYS[name] for name in inputs}, "--device=cpu")
    wrong = []
    for n, (expression, _, (_, shape, values)) in enumerate(cases):
        try:
            kiln.assert_close(got[f"out{n}"], np.reshape(values, shape))
        except AssertionError:
            wrong.append(expression)
    assert not wrong

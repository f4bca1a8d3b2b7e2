"""Writes library_results.json: what the real libraries make of library_cases.txt, and their functions' parameters."""

import inspect
import json
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import library_cases
import numpy as np
import tensorflow as tf


def leaves(value):
    if isinstance(value, (list, tuple, Iterator, tf.TensorShape)):
        return [leaf for item in value for leaf in leaves(item)]
    if isinstance(value, tf.Tensor):
        return [np.asarray(value, np.float32 if value.dtype == tf.float16 else None)]
    # Python's numbers and NumPy's arrays have 32 bits in Kiln, unless they are asked for more.
    array = np.asarray(value)
    return [array.astype({"float64": "float32", "int64": "int32"}.get(array.dtype.name, array.dtype))]


def describe(array):
    values = [float(f"{v:.7g}") if array.dtype.kind == "f" else int(v) for v in array.ravel()]
    return [array.dtype.name, array.shape, values]


def evaluate(expression, libraries, samples):
    variables = {name: tf.constant(array) for name, array in library_cases.inputs(samples).items()}
    return leaves(eval(expression, {**libraries, **variables}))


def keeps_samples_apart(of_two, of_three):
    """Whether each result is either one row for each sample, or the same whatever the batch."""
    return all(
        two.shape[1:] == three.shape[1:]
        and (two.shape == three.shape or 3 * len(two) == 2 * len(three))
        and np.allclose(two, three[-len(two) :] if two.ndim else three, atol=1e-5)
        for two, three in zip(of_two, of_three)
    )


def parameters(function):
    """Those that go by position, each with its name, if it has one, and its default, if that is plain."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [
        [None if p.kind == p.POSITIONAL_ONLY else p.name, p.default if type(p.default) in (bool, int, float) else None]
        for p in found
        if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]


def main():
    warnings.simplefilter("ignore")
    libraries = library_cases.libraries()
    results, signatures = {}, {}
    for expression in library_cases.expressions():
        of_two = evaluate(expression, libraries, [0, 1])
        apart = all(keeps_samples_apart(of_two, evaluate(expression, libraries, [n, 0, 1])) for n in (1, 2))
        results.setdefault(json.dumps([apart, [describe(array) for array in of_two]]), []).append(expression)
        for name in re.findall(r"\b((?:tf|K|ops|activations|layers|np)\.[\w.]+)\(", expression):
            signatures[name] = parameters(eval(name, libraries))

    def lines(items):
        return "[\n" + ",\n".join(json.dumps(item, separators=(",", ":")) for item in items) + "]"

    inputs = lines(
        [name, name in library_cases.BATCHED, describe(a)] for name, a in library_cases.inputs([0, 1]).items()
    )
    cases = lines([expressions, *json.loads(result)] for result, expressions in results.items())
    known = lines(item for item in sorted(signatures.items()) if item[1])
    text = f'{{"inputs":{inputs},\n"signatures":{known},\n"cases":{cases}}}\n'
    Path(__file__).with_name("library_results.json").write_text(text)


if __name__ == "__main__":
    main()

"""Runs the node tests of the `onnx` package in one process, and prints each outcome as JSON.

    node_tests.py [--device DEVICE] [PATTERN]

It takes those that use only standard ops that are not random, on tensors of bools, integers and IEEE reals.
"""

import argparse
import json
import re
import sys
import tempfile
import warnings
from pathlib import Path

import kilnrt
import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

PLAIN_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13}
RANDOM_OPS = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}

# The inputs of each op that decide a shape or an axis. The tests feed them, and here they are pinned.
SETTINGS = {
    **dict.fromkeys(["ConstantOfShape", "BlackmanWindow", "HammingWindow", "HannWindow"], [0]),
    **dict.fromkeys(["AffineGrid", "CenterCropPad", "CumProd", "CumSum", "Expand", "OneHot", "Reshape"], [1]),
    **dict.fromkeys(["Split", "Squeeze", "Tile", "TopK", "Unsqueeze", "Upsample"], [1]),
    **dict.fromkeys(["Col2Im", "DFT", "Dropout"], [1, 2]),
    **dict.fromkeys(["Pad", "STFT"], [1, 3]),
    "MaxUnpool": [2],
    "MelWeightMatrix": [0, 1],
    "Range": [0, 1, 2],
    "Resize": [2, 3],
    "Slice": [1, 2, 3, 4],
}


def nodes_of(graph):
    for node in graph.node:
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)
        yield node


def is_plain(graph):
    return all(port.type.tensor_type.elem_type in PLAIN_TYPES for port in [*graph.input, *graph.output]) and all(
        node.domain in ("", "ai.onnx") and node.op_type not in RANDOM_OPS for node in nodes_of(graph)
    )


def settings_of(graph):
    """The tensors whose values reach a setting."""
    names = set()
    for node in reversed(list(nodes_of(graph))):
        for attribute in node.attribute:
            names.update(inner.name for inner, outer in zip(attribute.g.output, node.output) if outer in names)
        places = [1] if node.op_type.startswith("Reduce") else SETTINGS.get(node.op_type, [])
        names.update(node.input[place] for place in places if place < len(node.input))
        if names.intersection(filter(None, node.output)) and node.op_type not in ("Shape", "Size"):
            names.update(node.input[:1] if node.op_type == "CastLike" else node.input)
    return names


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def difference(case, got, want):
    """Why a result is wrong, or None. The tolerances are the test's own, and Kiln gives float16 as float32."""
    if got.shape != want.shape:
        return f"the shape is {got.shape}, not {want.shape}"
    if (got.dtype.kind == "f") != (want.dtype.kind == "f"):
        return f"the type is {got.dtype}, not {want.dtype}"
    if want.dtype.kind != "f":
        return None if np.array_equal(got, want) else f"got {got.ravel()[:8]}, not {want.ravel()[:8]}"
    got = got.astype(want.dtype)
    wrong = ~np.isclose(got.astype(float), want.astype(float), case.rtol, case.atol, equal_nan=True)
    return f"{wrong.sum()} of {wrong.size} differ: got {got[wrong][:4]}, not {want[wrong][:4]}" if wrong.any() else None


def corrected_outputs(case, feeds):
    """For the tests whose stored values are not those of their graphs, the right ones; for any other, None.

    An expanded log-softmax takes the logarithm of a sum that has rounded to 1, and so gives 0 in the package's own
    evaluator. The inverse transforms store the rounding errors of a float32 FFT where the true values are 0.
    """
    if re.fullmatch(r"test_logsoftmax_small_log_probability_float(32|64)_.*_expanded(_ver18)?", case.name):
        return ReferenceEvaluator(case.model).run(None, feeds)
    if re.fullmatch(r"test_dft_inverse(_opset19)?", case.name):
        signal = np.fft.ifft(feeds["x"].astype(np.float64).view(np.complex128), axis=1)
        return [np.concatenate([signal.real, signal.imag], -1).astype(np.float32)]
    return None


def outcome_of(case, path, device):
    graph = case.model.graph
    path.write_bytes(case.model.SerializeToString())
    for inputs, outputs in case.data_sets:
        feeds = {port.name: as_array(value) for port, value in zip(graph.input, inputs)}
        corrected = corrected_outputs(case, feeds)
        pinned = {name: feeds.pop(name) for name in settings_of(graph).intersection(feeds) if feeds[name].size}
        try:
            engine = kilnrt.build(path, device=device, tune="none", threads=1, set=pinned)
        except kilnrt.KilnError as error:
            is_named = any(f"({node.op_type})" in str(error) for node in nodes_of(graph))
            is_refusal = isinstance(error, kilnrt.UnsupportedError) and is_named
            return "refused" if is_refusal else "failed", str(error).replace(str(path), "")
        try:
            results = engine.predict(feeds)
        except kilnrt.KilnError as error:
            return "failed", str(error)
        for port, got, want in zip(
            graph.output, results if isinstance(results, list) else [results], corrected or outputs
        ):
            fault = difference(case, got, as_array(want))
            if fault:
                return "wrong", f"{port.name}: {fault}"
    return "corrected" if corrected else "passed", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    cases = [case for case in collect_testcases(None) if is_plain(case.model.graph)]
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            if re.search(arguments.pattern, case.name):
                outcome, detail = outcome_of(case, Path(folder) / "model.onnx", arguments.device)
                print(json.dumps({"name": case.name, "outcome": outcome, "detail": detail}), flush=True)


if __name__ == "__main__":
    sys.exit(main())

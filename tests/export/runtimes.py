"""Runs exported files in the programs that they are for."""

import numpy as np
import pytest


def run_onnx(path, feeds, optimise=True):
    """The outputs by name, once the checker has accepted the file."""
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    onnx.checker.check_model(path, full_check=True)
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if not optimise:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = runtime.InferenceSession(path, options)
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds)))


def run_frozen(path, feeds, listing):
    """The same for a frozen graph, whose nodes are as `kiln export` listed them."""
    tf = pytest.importorskip("tensorflow").compat.v1
    names = [line.split()[1] for line in listing.splitlines() if line.startswith("output")]
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(tf.GraphDef.FromString(path.read_bytes()), name="")
        return dict(zip(names, session.run([f"{n}:0" for n in names], {f"{n}:0": x for n, x in feeds.items()})))


FORMATS = ["opset 13", "opset 11", "frozen"]


def export_and_run(kiln, model, feeds, form, *flags):
    feeds = {name: np.asarray(array) for name, array in feeds.items()}
    if form == "frozen":
        return run_frozen(kiln.folder / "out.pb", feeds, kiln("export", model, "-o", "out.pb", *flags).stdout)
    kiln("export", model, "-o", "out.onnx", f"--opset={form.split()[1]}", *flags)
    return run_onnx(kiln.folder / "out.onnx", feeds)

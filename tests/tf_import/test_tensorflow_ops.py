"""Every op against TensorFlow's saved results."""

import re

import numpy as np
import pytest
from tf_checks import FIXTURES, check_cases
from tf_wire import constant, node, placeholder

FAMILIES = sorted((FIXTURES / "ops").glob("*.pb"))


@pytest.mark.parametrize("path", FAMILIES, ids=lambda path: path.stem)
def test_family(kiln, path):
    check_cases(kiln, path)


def test_idioms_leave_the_batch_free(kiln):
    path = FIXTURES / "ops/free_batch.pb"
    assert "fixed" not in kiln("build", path, "--device", "cpu", "--batch", "2", "-o", "model.plan").stderr
    check_cases(kiln, path, "model.plan")  # three samples


@pytest.mark.parametrize("op", ["MaxPool3D", "AvgPool3D", "Conv3D"])
def test_same_padding_is_never_negative(kiln, op):
    """As TensorFlow documents it and computes it with oneDNN. Without, it starts such a window one element in."""
    x = np.arange(120, dtype="float32").reshape(1, 4, 5, 6, 1)
    window = {"strides": "list { i: [1, 2, 1, 3, 1] }", "padding": 's: "SAME"'}
    if op == "Conv3D":
        layer = constant("one", 1, 1, 1, 1, 1, 1, dtype="DT_FLOAT") + node("y", op, "x", "one", **window)
    else:
        layer = node("y", op, "x", ksize="list { i: [1, 1, 1, 1, 1] }", **window)
    (kiln.folder / "model.pbtxt").write_text(placeholder("x", *x.shape) + layer)
    assert np.array_equal(kiln.predict("model.pbtxt", x)["y"], x[:, ::2, :, ::3])


@pytest.mark.parametrize("k", [1, 100, 5000])
def test_top_k_is_a_stable_sort_with_nan_last(kiln, k):
    x = np.random.default_rng(0).integers(0, 900, (2, 5000)).astype("float32")
    x[1, ::7] = np.nan
    graph = (
        placeholder("x", *x.shape) + constant("k", k) + node("top", "TopKV2", "x", "k") + node("y", "Identity", "top:1")
    )
    (kiln.folder / "model.pbtxt").write_text(graph)
    assert np.array_equal(kiln.predict("model.pbtxt", x, "--outputs=y")["y"], np.argsort(-x, kind="stable")[:, :k])


def test_every_listed_op_has_a_case(kiln):
    listed = set(
        re.findall(r"`(\w+)`", (kiln.root / "docs/tensorflow.md").read_text().split("## Ops")[1].split("\n## ")[0])
    )
    content = b"".join(file.read_bytes() for file in FIXTURES.rglob("*") if file.suffix in (".pb", ".meta", ".pbtxt"))
    unused = {
        op
        for op in listed
        if b"\x12%c%s" % (len(op), op.encode()) not in content and f'op: "{op}"'.encode() not in content
    }
    assert len(listed) > 300
    # These have their cases in test_tensorflow_tables.py, against the installed TensorFlow.
    unused -= {f"{kind}FFT{rank}D" for kind in ("", "I", "R", "IR") for rank in (2, 3)}
    unused -= {"LookupTableFindV2", "StringToHashBucketFast", "UnravelIndex"}
    # The first two are TensorFlow.js's own, which TensorFlow cannot run, so tests/tfjs_import has their cases. Each
    # of the rest is another name for a row that has a case.
    assert unused == {
        "FusedDepthwiseConv2dNative",
        "Prelu",
        "HostConst",
        "LookupTableFind",
        "PlaceholderV2",
        "RefEnter",
        "RefExit",
        "RefIdentity",
        "RefMerge",
        "RefNextIteration",
        "RefSwitch",
    }

"""What the ONNX parsers of older TensorRTs misread is never written, and what they refuse is named."""

import numpy as np
import pytest
from runtimes import run_onnx
from tf_wire import constant, node, placeholder

X = np.float32([[[[-7], [-0.5]], [[2.25], [9]]]])
INTEGERS = X.astype("int32")
REALS, WHOLE = placeholder("x", 1, 2, 2, 1), placeholder("x", 1, 2, 2, 1, dtype="DT_INT32")
BORDER = [(0, 0), (1, 1), (0, 2), (0, 0)]
PADS = constant("pads", np.ravel(BORDER).tolist(), 4, 2)


def real(name, value):
    return constant(name, value, dtype="DT_FLOAT")


def export(kiln, graph, *flags):
    (kiln.folder / "m.pbtxt").write_text(graph)
    return kiln("export", "m.pbtxt", *flags, "-o", "out.onnx").stderr


@pytest.mark.frameworks
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize(
    ("middle", "want"),
    [
        (node("b", "Relu6", "a"), np.clip(-X, 0, 6)),
        (real("low", -1.5) + real("high", 3) + node("b", "ClipByValue", "a", "low", "high"), np.clip(-X, -1.5, 3)),
        (real("high", 3) + node("b", "Minimum", "a", "high"), np.minimum(-X, 3)),
        (PADS + real("fill", -2.5) + node("b", "PadV2", "a", "pads", "fill"), np.pad(-X, BORDER, constant_values=-2.5)),
    ],
    ids=["relu6", "clip", "minimum", "pad"],
)
def test_fp16_gives_clip_and_pad_no_float16_parameters(kiln, opset, middle, want):
    onnx = pytest.importorskip("onnx")
    graph = REALS + node("a", "Neg", "x") + middle + node("y", "Atan", "b")
    export(kiln, graph, "--precision=fp16", f"--opset={opset}")
    written = onnx.load(kiln.folder / "out.onnx").graph
    fp16 = {tensor.name for tensor in written.initializer if tensor.data_type == onnx.TensorProto.FLOAT16}
    assert not [op.name for op in written.node if op.op_type in ("Clip", "Pad") and fp16.intersection(op.input)]
    kiln.assert_close(run_onnx(kiln.folder / "out.onnx", {"x": X})["y"], np.arctan(want), 1e-3)


@pytest.mark.frameworks
def test_integers_are_padded_with_no_value_to_misread(kiln):
    export(kiln, WHOLE + PADS + constant("fill", -3) + node("y", "PadV2", "x", "pads", "fill"))
    written = pytest.importorskip("onnx").load(kiln.folder / "out.onnx").graph
    assert [len(op.input) for op in written.node if op.op_type == "Pad"] == [2]
    got = run_onnx(kiln.folder / "out.onnx", {"x": INTEGERS})["y"]
    assert np.array_equal(got, np.pad(INTEGERS, BORDER, constant_values=-3))


BYTES = placeholder("x", 1, 4, dtype="DT_UINT8") + node("y", "Cast", "x", DstT="type: DT_FLOAT")
BOOLS = placeholder("x", 4, dtype="DT_BOOL") + placeholder("z", 4, dtype="DT_BOOL")


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        (BYTES, "8.5 or newer: uint8 inputs or outputs (8.5)"),
        (WHOLE + constant("k", 3) + node("y", "FloorMod", "x", "k"), "8.5 or newer: Mod (8.5)"),
        (BOOLS + node("y", "NotEqual", "x", "z"), "8.4 or newer: Xor (8.4)"),
        (WHOLE + constant("axis", 1) + node("y", "ArgMax", "x", "axis"), "8.6 or newer: TopK, ArgMax or ArgMin"),
        (
            REALS
            + constant("pads", [0, 0, 1, 1, 1, 1, 0, 0], 4, 2)
            + node("y", "MirrorPad", "x", "pads", mode='s: "REFLECT"'),
            "8.2 or newer: Pad",
        ),
    ],
    ids=["uint8", "mod", "xor", "argmax", "reflect"],
)
def test_the_summary_names_the_tensorrt_that_is_needed(kiln, graph, words):
    assert f"needs TensorRT {words}" in export(kiln, graph, "--opset=11")


def test_a_plain_network_needs_only_what_its_opset_does(kiln):
    graph = REALS + PADS + node("a", "Pad", "x", "pads") + node("y", "Relu6", "a")
    assert "needs TensorRT" not in export(kiln, graph, "--opset=11")
    assert "needs TensorRT 8.0 or newer: opset 13 (8.0)\n" in export(kiln, graph)

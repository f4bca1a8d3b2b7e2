"""ONNX files that are damaged, or built to take endless time or memory."""

import pytest
from damage import assert_survives_damage, counts
from onnx_models import model, onnx, reals
from onnx_op_cases import control_flow, quantised_weights, recurrences, resizes, windows

pytestmark = pytest.mark.frameworks

BUILD = ("build", "model.onnx", "--device", "cpu", "--tune", "none", "-o", "model.plan")
HEADER = '<domain: "own", opset_import: ["": 13, "own": 1]>'


def refusal(kiln, proto):
    (kiln.folder / "model.onnx").write_bytes(proto.SerializeToString())
    return kiln.fails(*BUILD, memory=1 << 31)


@counts
@pytest.mark.parametrize("family", [control_flow, quantised_weights, recurrences, resizes, windows])
def test_damaged_onnx(kiln, family, count):
    next(family()).save(kiln.folder / "model.onnx")
    assert assert_survives_damage(kiln, "model.onnx", BUILD, count) > 0


def test_a_function_that_calls_itself(kiln):
    case = model(13, "y = own.F(x)", [f"{HEADER} F(a) => (r) {{ r = own.F(a) }}"], x="float[1]")
    assert "nest deeper than the limit of 64" in refusal(kiln, case.proto())


def test_functions_that_double_at_each_level(kiln):
    levels = [f"{HEADER} F{n}(a) => (r) {{ b = own.F{n + 1}(a)\n r = own.F{n + 1}(b) }}" for n in range(50)]
    case = model(13, "y = own.F0(x)", [*levels, f"{HEADER} F50(a) => (r) {{ r = Identity(a) }}"], x="float[1]")
    assert "limit of 4000000 steps" in refusal(kiln, case.proto())


def test_a_shape_that_the_data_does_not_fill(kiln):
    proto = model(13, "y = Add(x, w)", x="float[1]", w=reals(2)).proto()
    proto.graph.initializer[0].dims[0] = 2**31 - 1
    assert "it has 8 bytes of data" in refusal(kiln, proto)
    proto.graph.initializer[0].dims.append(2**40)
    assert "limit of 2147483647 elements" in refusal(kiln, proto)


def test_too_many_items(kiln):
    proto = model(13, "y = Sum(x)", x="float[1]").proto()
    proto.graph.node[0].input.extend([""] * 4_000_000)
    assert "over the limit of 4000000" in refusal(kiln, proto)


def test_external_data_that_is_named_over_and_over(kiln):
    names = [f"w{index}" for index in range(200)]
    proto = model(13, f"y = Sum(x, {', '.join(names)})", x="float[1]").proto()
    (kiln.folder / "data").write_bytes(bytes(1 << 20))
    place = {"data_location": onnx.TensorProto.EXTERNAL, "external_data": [{"key": "location", "value": "data"}]}
    proto.graph.initializer.extend(onnx.TensorProto(name=name, dims=[1 << 18], data_type=1, **place) for name in names)
    assert "repeat its bytes are over the limit of 128 MiB" in refusal(kiln, proto)

"""What surrounds the ops: how files keep their weights, sizes and functions, cuts, pictures, and refusals."""

import os
import re

import numpy as np
import pytest
from kilnrt_support import import_kilnrt
from onnx_models import Input, model, onnx, reals, run_in_onnx_runtime
from PIL import Image

pytestmark = pytest.mark.frameworks
kilnrt = import_kilnrt()

QUICKLY = {"device": "cpu", "tune": "none", "threads": 1}
DENSE = model(13, "m = MatMul(x, w)\n a = Add(m, b)\n y = Relu(a)", x="float[N,40]", w=reals(40, 30), b=reals(30))
X = DENSE.feeds()


def build(proto, folder, **options):
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    return kilnrt.build(folder / "model.onnx", **QUICKLY, **options)


def assert_as_dense(engine, tolerance=1e-5):
    np.testing.assert_allclose(engine.predict(X), run_in_onnx_runtime(DENSE.proto(), X)[0], atol=tolerance)


# ---- Weights


def test_weights_in_every_place(tmp_path):
    proto = DENSE.proto()
    graph, (w, b) = proto.graph, map(onnx.numpy_helper.to_array, proto.graph.initializer)
    graph.initializer[0].CopyFrom(onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, w.shape, w.ravel()))
    graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, w.shape))
    del graph.initializer[1]
    graph.node.append(onnx.helper.make_node("Constant", [], ["b"], value_floats=b))  # after the node that reads it
    engine = build(proto, tmp_path)
    assert [port.name for port in engine.inputs] == ["x"]
    assert_as_dense(engine)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_weights(tmp_path, indices):
    proto = model(13, "y = Add(x, w)", x="float[2,3]").proto()
    parts = onnx.numpy_helper.from_array(np.float32([7, 9]), "w"), onnx.numpy_helper.from_array(np.int64(indices))
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 3]))
    assert build(proto, tmp_path).predict(np.zeros((2, 3), np.float32)).tolist() == [[0, 7, 0], [0, 0, 9]]


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("kind", [onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16])
def test_sixteen_bit_files_are_computed_in_fp32(tmp_path, kind, raw):
    proto, dtype = DENSE.proto(), onnx.helper.tensor_dtype_to_np_dtype(kind)
    proto.graph.input[0].type.tensor_type.elem_type = kind
    w, b = (onnx.numpy_helper.to_array(tensor).astype(dtype) for tensor in proto.graph.initializer)
    for tensor, values in zip(proto.graph.initializer, (w, b)):
        tensor.CopyFrom(
            onnx.helper.make_tensor(tensor.name, kind, values.shape, values.tobytes() if raw else values, raw)
        )
    want = np.maximum(X["x"] @ w.astype(np.float32) + b.astype(np.float32), 0)
    np.testing.assert_allclose(build(proto, tmp_path).predict(X), want, atol=1e-5)


def save_with_external_data(folder, location="weights.bin"):
    """The data is always in weights.bin, whatever the model says."""
    folder.mkdir(exist_ok=True)
    onnx.save(
        DENSE.proto(), folder / "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0
    )
    proto = onnx.load(folder / "model.onnx", load_external_data=False)
    for tensor in proto.graph.initializer:
        tensor.external_data[0].value = str(location)
    (folder / "model.onnx").write_bytes(proto.SerializeToString())
    return folder / "model.onnx"


def test_external_data(tmp_path, monkeypatch):
    assert_as_dense(kilnrt.build(save_with_external_data(tmp_path / "plain"), **QUICKLY))
    monkeypatch.chdir(tmp_path / "plain")
    assert_as_dense(kilnrt.build("model.onnx", **QUICKLY))
    # A download cache holds every file as a link into one folder.
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "weights.bin"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "plain" / name)
    assert_as_dense(kilnrt.build(tmp_path / "snapshot/model.onnx", **QUICKLY))


@pytest.mark.parametrize("location", ["../other/weights.bin", "{}/other/weights.bin", "link.bin", "door/weights.bin"])
def test_external_data_must_lie_in_the_models_folder(tmp_path, location):
    save_with_external_data(tmp_path / "other")
    path = save_with_external_data(tmp_path / "own", location.format(tmp_path))
    (tmp_path / "own/link.bin").symlink_to(tmp_path / "other/weights.bin")
    (tmp_path / "own/door").symlink_to(tmp_path / "other")
    with pytest.raises(kilnrt.FormatError, match="outside the model's folder"):
        kilnrt.build(path, **QUICKLY)


def test_external_data_that_is_short_or_missing(kiln):
    path = save_with_external_data(kiln.folder)
    assert "would replace" in kiln.fails("build", path, "--device=cpu", "-o", "weights.bin")
    os.truncate(kiln.folder / "weights.bin", 4850)
    assert re.search("initializer b: .*weights.bin: it is cut short", kiln.fails("inspect", path))
    (kiln.folder / "weights.bin").unlink()
    assert "weights.bin" in kiln.fails("inspect", path)


# ---- Functions and sizes


def test_functions_nest_and_take_attributes(tmp_path):
    header = '<domain: "own", opset_import: ["": 13, "own": 1]>'
    inner = (
        f"{header} Leak<slope: float = 0.5>(a, low) => (r) {{ l = LeakyRelu<alpha: float = @slope>(a)\n "
        "r = Clip(l, low) }}"
    )
    outer = f"{header} Twice<given>(a) => (r, s) {{ s = own.Leak(a)\n r = own.Leak<slope: float = @given>(s) }}"
    case = model(13, "y, y2 = own.Twice<given=0.1>(x)\n y3 = own.Leak(x, z)", [inner, outer], x="float[N,40]", z=-0.2)
    x = X["x"]
    want = [np.where(x < 0, 0.05 * x, x), np.where(x < 0, 0.5 * x, x), np.where(x < 0, np.maximum(0.5 * x, -0.2), x)]
    np.testing.assert_allclose(build(case.proto(), tmp_path).predict(X), want, rtol=1e-6)


def test_free_sizes_have_the_files_names(tmp_path):
    proto = model(13, "y = Add(x, m)\n y2 = Neg(z)", x="float[N,L,2]", m="float[N,L,1]", z="float[N,1,H,W]").proto()
    for port in proto.graph.input[:2]:
        port.type.tensor_type.shape.dim[1].dim_param = "sequence_length"
    for dim in proto.graph.input[2].type.tensor_type.shape.dim[2:]:
        dim.dim_param = "?"
    names = build(proto, tmp_path).size_names
    assert names["x"][:2] == names["m"][:2] == names["y"][:2] == ("N", "sequence_length")
    assert names["z"] == ("N", None, "H", "W")


def test_a_first_axis_that_is_time_stays_free(tmp_path):
    engine = build(model(14, "y = CumSum(x, a)", x="float[frames,2]", a=0).proto(), tmp_path)
    assert engine.size_names["x"] == ("frames", None)
    for frames in (1, 7):
        np.testing.assert_allclose(engine.predict(reals(frames, 2)), reals(frames, 2).cumsum(0), rtol=1e-5)


def branch(condition, yes, no):
    return (
        f"y = If<then_branch = t () => (float[] a) {{ {yes} }}, "
        f"else_branch = e () => (float[] b) {{ {no} }}>({condition})"
    )


def test_the_squeeze_of_a_free_size_holds_it_to_one(tmp_path):
    nodes = (
        f"s = Shape(x)\n n = Gather(s, one)\n c = Equal(n, one)\n {branch('c', 'a = Squeeze(x, one)', 'b = Neg(x)')}"
    )
    engine = build(model(13, nodes, x="float[N,L,2]", one=[1]).proto(), tmp_path)
    assert engine.predict(reals(3, 1, 2)).tolist() == reals(3, 1, 2)[:, 0].tolist()
    with pytest.raises(kilnrt.ShapeError, match="L must be 1"):
        engine.predict(reals(3, 2, 2))


def test_a_branch_that_does_not_fit_fails_only_the_runs_that_take_it(tmp_path):
    case = model(13, branch("c", "a = Neg(x)", "b = MatMul(x, w)"), x="float[1,4]", c=Input("bool"), w=reals(8, 4))
    engine = build(case.proto(), tmp_path)
    assert engine.predict([reals(1, 4), np.array(True)]).tolist() == (-reals(1, 4)).tolist()
    with pytest.raises(kilnrt.ArgumentError, match="y got an input that fails"):
        engine.predict([reals(1, 4), np.array(False)])


def test_branches_may_need_large_sizes(tmp_path):
    nodes = branch("c", "a = Conv(x, w)", "b = Conv<dilations=[2]>(x, w)")
    case = model(13, nodes, x="float[N,1,L]", c=Input("bool"), w=reals(1, 1, 100))
    engine = build(case.proto(), tmp_path)
    for length, condition in [(120, True), (230, False)]:
        feeds = {"x": reals(2, 1, length), "c": np.array(condition)}
        np.testing.assert_allclose(engine.predict(feeds), run_in_onnx_runtime(case.proto(), feeds)[0], atol=1e-5)


def test_an_index_out_of_range_fails_the_run(tmp_path):
    engine = build(model(13, "y = Gather(w, i)", i="int64[N]", w=reals(5, 2)).proto(), tmp_path)
    assert engine.predict(np.int64([-5, 4])).tolist() == reals(5, 2)[[0, 4]].tolist()
    for index in (-6, 5):
        with pytest.raises(kilnrt.ArgumentError, match="index out of range"):
            engine.predict(np.int64([index]))


# ---- Pictures


def test_pictures_are_resized_as_by_pillow_and_stay_planar(kiln):
    case = model(13, "y = Conv(x, w)", x="float[N,3,8,6]", w=reals(2, 3, 3, 3))
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8))
    picture.save(kiln.folder / "picture.png")
    kiln(
        "run", case.save(kiln.folder / "model.onnx"), "picture.png", "--preprocess=unit", "--device=cpu", "--save=y.npz"
    )
    x = np.float32(picture.resize((6, 8), Image.Resampling.BILINEAR)).transpose(2, 0, 1)[None] / 255
    kiln.assert_close(np.load(kiln.folder / "y.npz")["y"], run_in_onnx_runtime(case.proto(), {"x": x})[0])


# ---- Refusals and cuts

MIDDLE = "m = MatMul(d, w)\n a = Relu(m)"


@pytest.mark.parametrize(
    ("nodes", "kinds", "cut"),
    [
        (f"d = Abs(x)\n {MIDDLE}\n e = Det(a)\n y = own.Encode(e)", ["Det", "own.Encode"], "--outputs a"),
        (f"d = own.Decode(x)\n {MIDDLE}\n y = Abs(a)", ["own.Decode"], "--inputs d"),
        (f"d = own.Decode(x)\n {MIDDLE}\n y = own.Encode(a)", ["own.Decode", "own.Encode"], "--inputs d --outputs a"),
    ],
)
def test_unsupported_ops_are_listed_with_a_cut_that_does(kiln, nodes, kinds, cut):
    path = model(13, nodes, x="float[N,40]", w=reals(40, 30)).save(kiln.folder / "model.onnx")
    message = kiln.fails("build", path, "-o", "model.plan")
    assert re.findall(r"\(([\w.]+)\): Kiln does not have", message) == kinds
    assert message.endswith(f"cut the graph with {cut}\n")
    (got,) = kiln.predict(path, np.abs(X["x"]), *cut.split(), "--device=cpu").values()
    kiln.assert_close(got, np.maximum(np.abs(X["x"]) @ reals(40, 30), 0))


def test_a_cut_finds_its_own_type_and_shape(tmp_path):
    case = model(13, "i = ArgMax<axis=2>(x)\n y = Gather(w, i)", x="float[N,3,5]", w=reals(5, 2))
    (port,) = build(case.proto(), tmp_path, inputs=["i"]).inputs
    assert (port.shape, port.dtype) == ((None, 3, 1), np.int32)
    with pytest.raises(kilnrt.ArgumentError, match="no tensor is named j; there are"):
        build(case.proto(), tmp_path, outputs=["j"])


def test_what_no_output_needs_may_be_unsupported(tmp_path):
    nodes = f"unused = own.Log(x)\n u = own.Odd(x)\n {branch('c', 'a = Neg(x)', 'b = Abs(u)')}"
    assert build(model(13, nodes, x="float[N,40]", c=True).proto(), tmp_path).predict(X).tolist() == (-X["x"]).tolist()


@pytest.mark.parametrize(
    ("opset", "nodes", "words"),
    [
        (30, "y = Abs(x)", "its opset is 30"),
        (6, "y = Add<broadcast=1, axis=0>(x, x)", r"\(Add\): Kiln reads this op from opset 7"),
        (13, "y = Abs<fancy=1>(x)", "its attribute fancy is not supported"),
        (13, "y = Softmax<axis=1.0>(x)", "its attribute axis is missing, or of the wrong type"),
        (13, "y = Cast<to=8>(x)", "no tensors of type string"),
        (19, "y = Cast<to=17>(x)", "float8e4m3fn only for weights"),
        (13, "y = Abs(z)", "the tensor z is read, but nothing makes it"),
        (13, "y = Abs(z)\n z = Abs(y)", "depends on itself"),
        (13, "y = Abs(x)\n y = Neg(x)", "two tensors are named y"),
        (13, "y = SequenceConstruct(x)", "output y is a sequence"),
        (13, "y = MatMul(x, x)", r"node y \(MatMul\): these shapes cannot be multiplied"),
    ],
)
def test_refusals_name_their_cause(tmp_path, opset, nodes, words):
    with pytest.raises(kilnrt.KilnError, match=words):
        build(model(opset, nodes, x="float[1,40]").proto(), tmp_path)

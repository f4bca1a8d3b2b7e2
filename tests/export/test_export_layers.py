"""Whole Keras models through every format: recurrence, unusual windows, layout and precision."""

import numpy as np
import pytest
from runtimes import FORMATS, export_and_run, run_onnx

pytestmark = pytest.mark.frameworks
RANDOM = np.random.default_rng(3)


def saved(folder, name, shape, make_outputs, batch_size=None):
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(1)
    x = keras.Input(shape, batch_size, name="x")
    model = keras.Model(x, keras.tree.flatten(make_outputs(keras.layers, x)))
    for weight in model.weights:
        if weight.ndim == 1:
            weight.assign(RANDOM.uniform(0.1, 0.6, weight.shape))
    model.save(folder / name)
    return model, folder / name


def ops_of(path):
    return [node.op_type for node in pytest.importorskip("onnx").load(path).graph.node]


def recurrences(layers, x):
    states = [layers.Dense(3)(x[:, 0]) for _ in range(2)]
    masked = layers.Masking()(x)
    return [
        layers.LSTM(3, return_sequences=True, return_state=True)(x, initial_state=states),
        layers.LSTM(3, activation="relu", recurrent_activation="hard_sigmoid", go_backwards=True)(x),
        layers.Bidirectional(layers.GRU(3, return_sequences=True))(x),
        layers.GRU(3, reset_after=False)(x, initial_state=states[0]),
        layers.SimpleRNN(3)(x),
        layers.SimpleRNN(3, activation="elu")(x),
        layers.LSTM(3, return_state=True, go_backwards=True)(masked),
        layers.GRU(3)(masked),
        layers.GRU(3, reset_after=False)(masked),
    ]


def windows(layers, x):
    return [
        layers.Conv2D(4, 3, groups=2, padding="same", strides=2)(x),
        layers.Conv2D(3, (2, 3), dilation_rate=2)(layers.ZeroPadding2D(((2, 0), (1, 3)))(x)),
        layers.DepthwiseConv2D(3, dilation_rate=2, depth_multiplier=2, padding="same")(x),
        layers.DepthwiseConv2D(3, strides=2)(layers.ZeroPadding2D(2)(x)),
        layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(layers.ReLU()(x))),
        layers.AveragePooling2D(3, 2, "same")(x),
        layers.Conv2DTranspose(2, 3, 2, "same")(x),
        layers.PReLU(alpha_initializer="ones", shared_axes=[1, 2])(layers.UpSampling2D(3)(x)),
        layers.LayerNormalization()(layers.Dense(5)(layers.Conv2D(4, 3)(x))),
    ]


def residual_network(layers, x):
    x = layers.Conv2D(16, 3, activation="relu")(x)
    for block in range(2):
        y = layers.BatchNormalization()(layers.Conv2D(16, 3, padding="same")(x))
        y = layers.DepthwiseConv2D(3, padding="same")(layers.ReLU(6)(y))
        x = layers.ReLU()(layers.Add()([x, layers.Conv2D(16, 1, name=f"last{block}")(y)]))
    x = layers.Conv2D(24, 3, activation="swish")(layers.MaxPooling2D()(x))
    return layers.Dense(40, name="scores")(layers.GlobalAveragePooling2D()(x))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="module", params=[(recurrences, (5, 4)), (windows, (7, 8, 4))], ids=["recurrences", "windows"])
def sampler(request, folder):
    make, shape = request.param
    model, path = saved(folder, f"{make.__name__}.keras", shape, make)
    x = RANDOM.normal(size=(3, *shape)).astype(np.float32)
    x[1, 1] = x[2, 3:] = 0
    return path, x, model(x)


@pytest.fixture(scope="module")
def network(folder):
    model, path = saved(folder, "network.keras", (12, 12, 3), residual_network)
    x = RANDOM.uniform(-1, 1, (20, 12, 12, 3)).astype(np.float32)
    np.save(folder / "data.npy", x)
    return path, x, np.reshape(model(x), (20, 40)), folder / "data.npy"


@pytest.mark.parametrize("form", FORMATS)
def test_layers_match_keras(kiln, sampler, form):
    path, x, wanted = sampler
    for got, array in zip(export_and_run(kiln, path, {"x": x}, form).values(), wanted, strict=True):
        kiln.assert_close(got, array)
    if form != "frozen" and "recurrences" in path.name:
        assert [ops_of(kiln.folder / "out.onnx").count(op) for op in ("LSTM", "GRU", "RNN")] == [2, 3, 1]


@pytest.mark.parametrize("form", FORMATS)
def test_state_is_an_input_and_an_output(kiln, folder, form):
    model, path = saved(
        folder, "stateful.keras", (2, 4), lambda layers, x: layers.LSTM(3, stateful=True, name="memory")(x), 2
    )
    state = [np.zeros((2, 3), np.float32)] * 2
    for _ in range(2):
        x = RANDOM.normal(size=(2, 2, 4)).astype(np.float32)
        feeds = {"x": x, "memory/state_0": state[0], "memory/state_1": state[1]}
        got, *state = export_and_run(kiln, path, feeds, form).values()
        kiln.assert_close(got, np.reshape(model(x), (2, 3)))


@pytest.mark.parametrize("declared, written", [("uint16", "int32"), ("int64", "int64"), ("uint8", "uint8")])
def test_integer_inputs_have_a_type_that_tensorrt_takes(kiln, declared, written):
    keras = pytest.importorskip("keras")
    x = keras.Input((3,), dtype=declared, name="x")
    model = keras.Model(x, keras.layers.Embedding(5, 2, name="rows")(x))
    model.save(kiln.folder / "model.keras")
    got = export_and_run(kiln, "model.keras", {"x": np.array([[4, 0, 2]], written)}, "opset 13")["rows"]
    table = model.get_weights()[0]
    kiln.assert_close(got, [table[[4, 0, 2]]])
    with pytest.raises(Exception, match="out of data bounds"):
        export_and_run(kiln, "model.keras", {"x": np.array([[4, 0, 5]], written)}, "opset 13")


def test_channels_stay_first_and_ports_keep_their_names(kiln, network):
    path, x, wanted, _ = network
    kiln.assert_close(export_and_run(kiln, path, {"x": x}, "opset 13")["scores"], wanted)
    assert ops_of(kiln.folder / "out.onnx").count("Transpose") == 1
    graph = pytest.importorskip("onnx").load(kiln.folder / "out.onnx").graph
    assert {port.type.tensor_type.shape.dim[0].dim_param for port in [*graph.input, *graph.output]} == {"batch"}

    got = export_and_run(kiln, path, {"x": x.transpose(0, 3, 1, 2)}, "opset 11", "--input-layout=nchw")
    kiln.assert_close(got["scores"], wanted)
    assert "Transpose" not in ops_of(kiln.folder / "out.onnx")


def test_fp16_is_in_the_types_but_for_the_layers_kept(kiln, network):
    onnx = pytest.importorskip("onnx")
    path, x, wanted, _ = network
    got = export_and_run(kiln, path, {"x": x}, "opset 13", "--precision=fp16", "--keep-float=last1")["scores"]
    assert got.dtype == np.float32
    kiln.assert_close(got, wanted, 2e-3)
    graph = onnx.load(kiln.folder / "out.onnx").graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    kernels = {node.name: types[node.input[1]] for node in graph.node if node.op_type == "Conv"}
    assert kernels.pop("last1/Conv") == onnx.TensorProto.FLOAT
    assert set(kernels.values()) == {onnx.TensorProto.FLOAT16}


@pytest.fixture
def int8_plan(kiln, network):
    flags = ["--precision=int8", f"--calibrate={network[3]}", "--symmetric", "--tolerance=0.5", "--keep-float=scores"]
    kiln("build", network[0], *flags, "--device=cpu", "--tune=none", "-o", "int8.plan")
    return "int8.plan"


def test_int8_agrees_with_the_engine(kiln, network, int8_plan):
    _, x, exact, _ = network
    kiln("export", int8_plan, "-o", "out.onnx")
    engine = kiln.predict(int8_plan, x)["scores"]
    got = run_onnx(kiln.folder / "out.onnx", {"x": x}, optimise=False)["scores"]
    assert np.linalg.norm(got - engine) < 0.2 * np.linalg.norm(exact - engine)
    kiln.assert_close(run_onnx(kiln.folder / "out.onnx", {"x": x})["scores"], engine, 1e-2)


def test_int8_keeps_the_rules_of_tensorrt(kiln, network, int8_plan):
    onnx = pytest.importorskip("onnx")
    kiln("export", int8_plan, "-o", "out.onnx")
    graph = onnx.load(kiln.folder / "out.onnx").graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    makers = {node.output[0]: node for node in graph.node}

    def nodes(op):
        found = [node for node in graph.node if node.op_type == op]
        assert found
        return found

    for node in nodes("DequantizeLinear"):
        first, zero_points = makers[node.input[0]], constants[node.input[2]]
        assert first.op_type == "QuantizeLinear" and first.input[1:] == node.input[1:], "they come in pairs"
        assert zero_points.dtype == np.int8 and not zero_points.any(), "signed, with zero points that are zero"
        assert first.input[0] in constants or zero_points.ndim == 0, "one scale for an activation"
    for node in nodes("Conv"):
        source, kernel = makers[node.input[0]], makers[node.input[1]]
        assert source.op_type == kernel.op_type == "DequantizeLinear", "pairs lie next to their product"
        filters = len(constants[makers[kernel.input[0]].input[0]])
        assert constants[kernel.input[1]].shape == (filters,) and kernel.attribute[0].i == 0, "a scale for each filter"
        assert constants[node.input[2]].dtype == np.float32, "the bias is float"
    for node in nodes("Add"):
        assert sorted(makers[name].op_type for name in node.input) == ["Conv", "DequantizeLinear"], "the residual too"
    assert constants[nodes("Gemm")[0].input[1]].dtype == np.float32, "a layer that is kept has no pair"
    assert {port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]} == {onnx.TensorProto.FLOAT}


def test_the_calibration_cache_has_the_scales_of_the_pairs(kiln, int8_plan):
    onnx = pytest.importorskip("onnx")
    kiln("export", int8_plan, "-o", "pairs.onnx")
    kiln("export", int8_plan, "-o", "plain.onnx", "--opset=11", "--calibration-cache=scales.txt")
    header, *lines = (kiln.folder / "scales.txt").read_text().splitlines()
    cache = {name: np.frombuffer(bytes.fromhex(bits), ">f4")[0] for name, bits in (line.split(": ") for line in lines)}
    assert header == "TRT-8205-EntropyCalibration2"
    plain, pairs = (onnx.load(kiln.folder / name).graph for name in ("plain.onnx", "pairs.onnx"))
    assert "QuantizeLinear" not in ops_of(kiln.folder / "plain.onnx")
    assert {node.input[0] for node in plain.node if node.op_type == "Conv"} <= set(cache)
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in pairs.initializer}
    quantised = [node for node in pairs.node if node.op_type == "QuantizeLinear" and node.input[0] not in constants]
    assert {node.input[0]: constants[node.input[1]] for node in quantised} == cache

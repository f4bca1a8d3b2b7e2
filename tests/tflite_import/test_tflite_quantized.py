"""Files whose weights or activations are stored in fewer bits, against LiteRT's reference kernels."""

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.frameworks
tf = pytest.importorskip("tensorflow")

from tflite_files import Builder, LiteRT, assert_like_litert, convert, filled, normal, ops_in, save  # noqa: E402

RANDOM = np.random.default_rng(0)
PICTURES = np.float32(RANDOM.uniform(-1, 1, (4, 12, 12, 3)))
SPEC = tf.TensorSpec((None, 12, 12, 3))
SMALLER = {"optimizations": [tf.lite.Optimize.DEFAULT]}


def network(x):
    y = tf.nn.relu6(tf.nn.conv2d(x, normal(3, 3, 3, 16) / 3, 2, "SAME") + normal(16))
    z = tf.nn.depthwise_conv2d(tf.pad(y, [[0, 0], [1, 1], [1, 1], [0, 0]]), normal(3, 3, 16, 1) / 3, [1] * 4, "VALID")
    z = tf.concat([tf.nn.relu(y + z), tf.nn.max_pool2d(tf.sigmoid(z), 3, 1, "SAME")], 3)
    z = tf.nn.conv2d(z, normal(3, 3, 32, 8) / 16, 1, "SAME")
    return z, tf.reduce_mean(z, (1, 2)) @ normal(8, 5)


def fully_quantized(ports=None, ops=tf.lite.OpsSet.TFLITE_BUILTINS_INT8):
    types = {"inference_input_type": ports, "inference_output_type": ports} if ports else {}
    return convert(network, SPEC, **SMALLER, representative_dataset=lambda: [[PICTURES]], supported_ops=[ops], **types)


@pytest.fixture(scope="module")
def int8_model():
    return fully_quantized(tf.int8)


def as_input(content, values):
    port = LiteRT(content).interpreter.get_input_details()[0]
    (scale, zero), limits = port["quantization"], np.iinfo(port["dtype"])
    return np.clip(np.rint(values / scale) + zero, limits.min, limits.max).astype(port["dtype"])


def assert_on_integer_kernels(kiln, model):
    [result] = kiln.json("bench", model, "--device=cpu", "--profile", "--json", "--seconds=0.01")
    layers = [step for step in result["steps"] if step["kernel"] not in ("map", "reduce", "pool") and step["flops"] > 0]
    assert result["precision"] == "int8"
    assert layers
    assert {step["precision"] for step in layers} == {"int8"}


def test_int8_runs_on_the_integer_kernels_with_no_data(kiln, int8_model):
    kiln("build", save(kiln, int8_model), "-o", "m.plan", "--device=cpu")
    assert_on_integer_kernels(kiln, "m.plan")
    x = as_input(int8_model, PICTURES)
    got = assert_like_litert(kiln, int8_model, x, model="m.plan", steps=2)
    for precision in ("int8", "fp16"):
        again = assert_like_litert(kiln, int8_model, x, flags=[f"--precision={precision}"], steps=2)
        np.testing.assert_equal(again, got)
    kiln("verify", "m.tflite", "--device=cpu")


def test_pictures_are_quantised_with_the_inputs_scale(kiln, int8_model):
    pixels = RANDOM.integers(0, 256, (12, 12, 3), np.uint8)
    Image.fromarray(pixels).save(kiln.folder / "x.png")
    want = kiln.predict(save(kiln, int8_model), as_input(int8_model, pixels[None] / 127.5 - 1), "--device=cpu")
    kiln("run", "m.tflite", "x.png", "--preprocess=tf", "--device=cpu", "--save=got.npz")
    np.testing.assert_equal(dict(np.load(kiln.folder / "got.npz")), want)
    assert "--preprocess" in kiln.fails("run", "m.tflite", "x.png", "--device=cpu")
    assert "quantised for values from -1" in kiln.fails("run", "m.tflite", "x.png", "--preprocess=raw", "--device=cpu")


def test_the_export_computes_the_same(kiln, int8_model):
    runtime = pytest.importorskip("onnxruntime")
    kiln("export", save(kiln, int8_model), "-o", "m.onnx")
    x, session = as_input(int8_model, PICTURES), runtime.InferenceSession(kiln.folder / "m.onnx")
    for got, want in zip(session.run(None, {"serving_default_in0:0": np.int32(x)}), LiteRT(int8_model)(x), strict=True):
        np.testing.assert_allclose(got, want, atol=2)


def test_float_ports_and_16_bit_activations(kiln):
    ops = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
    assert_like_litert(kiln, fully_quantized(ops=ops), PICTURES, atol=2e-3)


def test_float16_and_dynamic_range(kiln):
    content = convert(network, SPEC, **SMALLER, supported_types=[tf.float16])
    assert "DEQUANTIZE" in ops_in(content)
    assert_like_litert(kiln, content, PICTURES)
    # LiteRT rounds these layers' inputs to 8 bits as it runs, which Kiln does not.
    content = convert(network, SPEC, **SMALLER)
    got = kiln.predict(save(kiln, content), PICTURES, "--device=cpu")
    for own, want in zip(got.values(), LiteRT(content)(PICTURES), strict=True):
        kiln.assert_close(own, want, 1e-2)


@pytest.mark.parametrize("weight_zero", [128, 90, 200])
def test_uint8_whose_weights_have_a_zero_point(kiln, weight_zero):
    x = RANDOM.integers(0, 256, (1, 6, 6, 16), np.uint8)
    b = Builder()
    y, results, window = b.input(x, scale=0.02, zero=100), [], {"strideW": 1, "strideH": 1}
    for name, kind, shape, scale, options in (
        ("CONV_2D", "Conv2D", (16, 3, 3, 16), 0.5, window),
        ("DEPTHWISE_CONV_2D", "DepthwiseConv2D", (1, 3, 3, 16), 0.1, {**window, "depthMultiplier": 1}),
        ("FULLY_CONNECTED", "FullyConnected", (16, 576), 2.0, {}),
    ):
        kernel = b.constant(RANDOM.integers(1, 256, shape, np.uint8), scale=0.01, zero=weight_zero)
        bias = b.constant(RANDOM.integers(-9000, 9000, 16, np.int32), scale=0.02 * 0.01)
        results.append(b.op(name, [y, kernel, bias], [b.tensor((), "uint8", scale, 120)], kind, **options))
    got = assert_like_litert(kiln, b.finish(*results), x, steps=1)
    assert all(len(np.unique(result)) > 4 for result in got.values())
    assert_on_integer_kernels(kiln, "m.tflite")


def test_moves_and_casts_take_no_notice_of_scales(kiln):
    x = np.arange(-128, 128, dtype=np.int8).reshape(4, 64)
    b = Builder()
    y = b.input(x, scale=0.5, zero=-3)
    moved = b.op("RESHAPE", [y, b.constant(np.int32([-1]))], [b.tensor((), "int8", 0.25, 7)])
    requantised = b.op("QUANTIZE", [y], [b.tensor((), "uint8", 0.5, 125)])
    results = [moved, requantised, b.op("DEQUANTIZE", [moved]), b.op("CAST", [requantised])]
    assert_like_litert(kiln, b.finish(*results), x)


def test_int4_weights(kiln):
    x, kernel = RANDOM.integers(-128, 128, (2, 8), np.int8), RANDOM.integers(-7, 8, 4 * 8, np.int8)
    b = Builder()
    nibbles = b.buffer(np.uint8(kernel[::2] & 15 | kernel[1::2] << 4).tobytes())
    inputs = [b.input(x, scale=0.1), b.tensor((4, 8), "int4", 0.2, buffer=nibbles), -1]
    y = b.op("FULLY_CONNECTED", inputs, [b.tensor((), "int8", 0.4, 3)], "FullyConnected")
    assert_like_litert(kiln, b.finish(y), x, steps=1)


def test_sparse_weights(kiln):
    def function(x):
        scattered = normal(3, 3, 3, 16) * (RANDOM.uniform(size=(3, 3, 3, 16)) < 0.2)
        in_blocks = normal(16, 24) * np.repeat(RANDOM.uniform(size=(4, 24)) < 0.2, 4, 0)
        return tf.reduce_mean(tf.nn.conv2d(x, scattered, 1, "SAME"), (1, 2)) @ in_blocks

    content = convert(function, PICTURES, optimizations=[tf.lite.Optimize.EXPERIMENTAL_SPARSITY])
    assert "DENSIFY" in ops_in(content)
    assert_like_litert(kiln, content, PICTURES)


def test_a_sparse_index_outside_the_tensor_is_refused(kiln):
    def rows(indices):
        segments, indices = filled("Uint8Vector", values=[0, 1, 2]), filled("Uint8Vector", values=indices)
        fields = {"arraySegmentsType": 3, "arraySegments": segments, "arrayIndicesType": 3, "arrayIndices": indices}
        levels = [filled("DimensionMetadata", denseSize=2), filled("DimensionMetadata", format=1, **fields)]
        sparsity = filled("SparsityParameters", traversalOrder=[0, 1], dimMetadata=levels)
        b = Builder()
        x, weights = b.input(normal(2, 3)), b.tensor((2, 3), buffer=b.buffer(normal(2).tobytes()), sparsity=sparsity)
        return b.finish(b.op("ADD", [x, b.op("DENSIFY", [weights], [b.tensor((2, 3))])], None, "Add"))

    assert_like_litert(kiln, rows([2, 0]), normal(2, 3))
    assert "sparse form is damaged" in kiln.fails("inspect", save(kiln, rows([2, 3])))

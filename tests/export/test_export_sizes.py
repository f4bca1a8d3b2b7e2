"""Models with free sizes: each is exported once, and ONNX Runtime gives Keras's answers at several sizes."""

import numpy as np
import pytest
from runtimes import run_onnx
from test_export_layers import saved

pytestmark = pytest.mark.frameworks
RANDOM = np.random.default_rng(4)


def windows(layers, x):
    return [
        layers.Conv2D(4, 3, padding="same", strides=2)(x),
        layers.DepthwiseConv2D(3, strides=2)(layers.ZeroPadding2D(2)(x)),
        layers.MaxPooling2D(3, 2, "same")(x),
        layers.AveragePooling2D(3, 2, "same")(x),
        layers.Conv2DTranspose(2, 3, 2, "same")(x),
        layers.UpSampling2D(3)(x),
        layers.UpSampling2D(2, interpolation="bilinear")(x),
        layers.Resizing(7, 5)(x),
        layers.Resizing(7, 5, "nearest")(x),
        layers.Cropping2D(((1, 2), (0, 1)))(x),
        layers.GlobalAveragePooling2D()(x),
        layers.Reshape((-1, 2))(layers.Conv2D(2, 3)(x)),
        x[:, ::-1, 1::2],
    ]


def sequences(layers, x):
    return [
        layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True),
        layers.LSTM(3, return_sequences=True, return_state=True)(x),
        layers.Bidirectional(layers.GRU(3))(x),
        layers.Conv1D(2, 3, 2, "same")(x),
        layers.Softmax(1)(x),
        x[:, -1],
    ]


@pytest.mark.parametrize(
    ("make_outputs", "shape", "sizes"),
    [(windows, "NxHxWx4", [(1, 8, 8), (2, 13, 6), (1, 5, 21)]), (sequences, "NxLx4", [(1, 1), (2, 6), (3, 11)])],
)
def test_one_file_takes_every_size(kiln, make_outputs, shape, sizes):
    model, path = saved(kiln.folder, "model.keras", [None] * (len(sizes[0]) - 1) + [4], make_outputs)
    for opset in (11, 13):
        kiln("export", path, "--shape", shape, "-o", f"{opset}.onnx", "--opset", opset)
    for size in sizes:
        x = RANDOM.normal(size=(*size, 4)).astype(np.float32)
        wanted = model(x)
        for opset in (11, 13):
            for got, want in zip(run_onnx(kiln.folder / f"{opset}.onnx", {"x": x}).values(), wanted, strict=True):
                kiln.assert_close(got, want)


def test_arithmetic_on_sizes_is_in_the_file(kiln):
    tf = pytest.importorskip("tensorflow")

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 2], name="x")])
    def model(x):
        height, width = tf.shape(x)[1], tf.shape(x)[2]
        scaled = tf.cast(0.7 * tf.cast(height, tf.float32), tf.int32), tf.maximum(width // 2, 3)
        rounded = tf.cast(tf.round(tf.cast(width, tf.float64) / 4), tf.int32)
        return {
            "bilinear": tf.image.resize(x, scaled),
            "nearest": tf.image.resize(x, scaled, "nearest"),
            "aligned": tf.compat.v1.image.resize_nearest_neighbor(x, scaled, align_corners=True),
            "padded": tf.pad(x, [[0, 0], [0, -height % 4], [rounded, 0], [0, 0]]),
            "mirrored": tf.pad(x, [[0, 0], [1, 2], [0, 0], [0, 0]], "SYMMETRIC"),
            "middle": x[:, height // 3 :, : tf.minimum(width, 5)],
            "ramp": x * tf.cast(tf.range(width), tf.float32)[:, None] / tf.cast(height * width, tf.float32),
            "peak": tf.argmax(tf.reshape(x, [-1, height * width, 2]), 1),
        }

    tf.saved_model.save(tf.Module(), str(kiln.folder / "model"), {"serving_default": model})
    for opset in (11, 13):
        kiln("export", "model", "--shape=NxHxWx2", "-o", "out.onnx", "--opset", opset)
        for size in [(1, 10, 4), (2, 7, 10), (1, 20, 15)]:
            x = RANDOM.normal(size=(*size, 2)).astype(np.float32)
            got = run_onnx(kiln.folder / "out.onnx", {"x": x})
            for name, want in model(x).items():
                print(opset, size, name)
                kiln.assert_close(got[name], want)


def test_sizes_have_names_and_a_profile(kiln):
    _, path = saved(kiln.folder, "model.keras", (None, None, 3), lambda layers, x: layers.Conv2D(2, 3)(x))
    flags = ("--shape=NxHxWx3", "--sizes=H=48,W=64", "--sizes=H=96,W=32", "--batch=4")
    command = kiln("export", path, *flags, "-o", "out.onnx").stdout
    assert "--minShapes=x:1x48x32x3 --optShapes=x:4x48x64x3 --maxShapes=x:4x96x64x3" in command
    graph = pytest.importorskip("onnx").load(kiln.folder / "out.onnx").graph
    names = [[dim.dim_param for dim in port.type.tensor_type.shape.dim] for port in (*graph.input, *graph.output)]
    assert names == [["batch", "H", "W", ""], ["batch", "H - 2", "W - 2", ""]]
    assert "fixed sizes only" in kiln.fails("export", path, *flags, "-o", "out.pb")
    assert not (kiln.folder / "out.pb").exists()


def test_a_bicubic_resize_needs_its_sizes(kiln):
    _, path = saved(kiln.folder, "model.keras", (None, None, 3), lambda layers, x: layers.Resizing(4, 4, "bicubic")(x))
    assert "fix the sizes with --shape" in kiln.fails("export", path, "--shape=NxHxWx3", "-o", "out.onnx")


def test_a_masked_recurrence_needs_its_length(kiln):
    _, path = saved(kiln.folder, "model.keras", (None, 3), lambda layers, x: layers.GRU(2)(layers.Masking()(x)))
    assert "its length must be fixed" in kiln.fails("export", path, "--shape=NxLx3", "-o", "out.onnx")


def test_without_sizes_the_profile_is_wide_and_the_rules_are_stated(kiln):
    def skip(layers, x):
        return layers.Add()([x, layers.UpSampling2D((4, 1))(layers.MaxPool2D((4, 1))(x))])

    _, path = saved(kiln.folder, "model.keras", (None, None, 3), skip)
    done = kiln("export", path, "-o", "out.onnx")
    assert "--minShapes=x:1x4x1x3 --optShapes=x:1x224x224x3 --maxShapes=x:1x896x896x3" in done.stdout
    rules = pytest.importorskip("onnx").load(kiln.folder / "out.onnx").doc_string
    assert rules == "H must be a multiple of 4, such as 4" and rules in done.stderr

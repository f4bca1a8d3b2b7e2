"""Attention as Keras, TensorFlow and PyTorch's exporter spell it becomes one op, and gives the framework's results."""

import re

import numpy as np
import pytest
from tf_checks import freeze

pytestmark = pytest.mark.frameworks
RANDOM = np.random.default_rng(0)
HEADS, SIZE, LENGTH = 4, 3, 6
WIDTH = HEADS * SIZE
# No padding, padding at the end, padding at the start, and nothing but padding.
KEPT = np.array([[1] * 6, [1, 1, 1, 1, 0, 0], [0, 0, 1, 1, 1, 1], [0] * 6], bool)


def reals(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def check(kiln, model, inputs, want, holds):
    """`holds` is a pattern for the op's line in the last graph that the passes make."""
    dumps = kiln.folder / f"{model}-graphs"
    kiln("build", model, "--device=cpu", "--tune=none", "-o", "model.plan", env={"KILN_DUMP_GRAPHS": str(dumps)})
    graph = max(dumps.iterdir()).read_text()
    (line,) = re.findall(r"= attention\(.*", graph)
    assert re.search(holds, line), graph
    assert "= softmax(" not in graph and "= transpose(" not in graph, graph
    for device in ("cpu", "reference"):
        (got,) = kiln.predict("model.plan", inputs, "--device", device).values()
        np.testing.assert_allclose(got, want, atol=2e-5)
    kiln("export", "model.plan", "-o", f"{model}.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(kiln.folder / f"{model}.onnx")
    feeds = {port.name: inputs[port.name] if isinstance(inputs, dict) else inputs for port in session.get_inputs()}
    np.testing.assert_allclose(session.run(None, feeds)[0], want, atol=2e-5)


def project(tf, x, width=WIDTH):
    return tf.matmul(
        x, np.random.default_rng(len(x.graph.get_operations())).normal(size=(WIDTH, width)).astype("f") / 3
    )


def split(tf, x, heads=HEADS):
    return tf.transpose(tf.reshape(x, (-1, tf.shape(x)[1], heads, SIZE)), (0, 2, 1, 3))


def merge(tf, y):
    return tf.reshape(tf.transpose(y, (0, 2, 1, 3)), (-1, tf.shape(y)[2], WIDTH))


def attend(tf, x, modify, clear=lambda weights: weights):
    q, k, v = (split(tf, project(tf, x)) for _ in range(3))
    return merge(tf, clear(tf.nn.softmax(modify(tf.matmul(q, k, transpose_b=True) / SIZE**0.5))) @ v)


def additive_padding(tf, x, kept):
    return attend(tf, x, lambda scores: scores + (1 - tf.cast(kept, "float32"))[:, None, None] * -1e9)


def filled_with_infinity(tf, x, kept):
    return attend(tf, x, lambda scores: tf.where(~kept[:, None, None], -np.inf, scores))


def safe_softmax(tf, x, kept):
    bias = tf.where(kept, 0.0, -np.inf)[:, None, None]
    return attend(tf, x, lambda scores: bias + scores, lambda weights: tf.where(tf.math.is_nan(weights), 0.0, weights))


def empty_rows_zeroed(tf, x, kept):
    bias, some = tf.where(kept, 0.0, -np.inf)[:, None, None], tf.reduce_any(kept, 1)[:, None, None, None]
    return attend(tf, x, lambda scores: scores + bias, lambda weights: tf.where(some, weights, 0.0))


def causal_bias(tf, x, kept):
    return attend(tf, x, lambda scores: scores + np.triu(np.full((LENGTH, LENGTH), -np.inf, "f"), 1))


def causal_then_padding(tf, x, kept):
    seen = np.tri(LENGTH, dtype=bool)
    return attend(tf, x, lambda s: tf.where(seen, s, -1e4) - 1e4 * tf.cast(~kept, "float32")[:, None, None])


def causal_from_ranges(tf, x, kept):
    places = tf.range(tf.shape(x)[1])
    return attend(tf, x, lambda s: tf.where((places[:, None] >= places) & kept[:, None, None], s, -1e9))


def fused_projection(tf, x, kept):
    qkv = tf.transpose(tf.reshape(project(tf, x, 3 * WIDTH), (-1, LENGTH, 3, HEADS, SIZE)), (2, 0, 3, 1, 4))
    return merge(tf, tf.nn.softmax((qkv[0] * 0.7) @ (tf.transpose(qkv[1], (0, 1, 3, 2)) * 0.7)) @ qkv[2])


def heads_as_samples(tf, x, kept):
    q, k, v = (tf.reshape(split(tf, project(tf, x)), (-1, LENGTH, SIZE)) for _ in range(3))
    y = tf.nn.softmax(tf.matmul(q, k, transpose_b=True)) @ v
    return merge(tf, tf.reshape(y, (-1, HEADS, LENGTH, SIZE)))


def repeated_heads(tf, x, kept):
    def repeated(y):
        return tf.reshape(tf.tile(split(tf, y, 2)[:, :, None], (1, 1, 2, 1, 1)), (-1, HEADS, LENGTH, SIZE))

    q, k, v = split(tf, project(tf, x)), repeated(project(tf, x, 2 * SIZE)), repeated(project(tf, x, 2 * SIZE))
    return merge(tf, tf.nn.softmax(tf.matmul(q, k, transpose_b=True)) @ v)


def shifted_windows(tf, x, kept):
    by_head, by_window = (
        np.random.default_rng(1).normal(size=shape).astype("f") for shape in [(HEADS, 3, 3), (2, 1, 3, 3)]
    )

    def modify(scores):
        return tf.reshape(tf.reshape(scores + by_head, (-1, 2, HEADS, 3, 3)) + by_window, (-1, HEADS, 3, 3))

    return tf.reshape(attend(tf, tf.reshape(x, (-1, 3, WIDTH)), modify), (-1, LENGTH, WIDTH))


def values_first(tf, x, kept):
    q, k, v = (split(tf, project(tf, x)) for _ in range(3))
    weights = tf.nn.softmax(tf.where(kept[:, None, :, None], tf.matmul(k, q, transpose_b=True), -1e9), axis=2)
    return merge(tf, tf.linalg.matrix_transpose(tf.matmul(v, weights, transpose_a=True)))


@pytest.mark.parametrize(
    ("spelling", "length", "holds"),
    [
        (additive_padding, None, "heads=4"),
        (filled_with_infinity, LENGTH, "masked_score=-inf zeroes_empty_rows=0"),
        (safe_softmax, LENGTH, "zeroes_empty_rows=1"),
        (empty_rows_zeroed, None, " heads=4"),
        (causal_bias, LENGTH, "causal=1"),
        (causal_then_padding, LENGTH, "causal=0"),
        (causal_from_ranges, None, "causal=1"),
        (fused_projection, LENGTH, "scale=0.49"),
        (heads_as_samples, LENGTH, " heads=4"),
        (repeated_heads, LENGTH, "key_heads=2"),
        (shifted_windows, LENGTH, "Nx2x3x12"),
        (values_first, LENGTH, " heads=4"),
    ],
)
def test_spelled_out(kiln, spelling, length, holds):
    tf = pytest.importorskip("tensorflow")
    specs = [tf.TensorSpec((None, length, WIDTH), name="x"), tf.TensorSpec((None, length), "bool", name="kept")]
    function = tf.function(lambda x, kept: spelling(tf, x, kept), input_signature=specs)
    tf.saved_model.save(tf.Module(), str(kiln.folder / "saved"), function)
    inputs = {"x": reals(len(KEPT), LENGTH, WIDTH), "kept": KEPT}
    check(kiln, "saved", inputs, function(**inputs), holds=holds)


def multi_head(keras, x):
    return keras.layers.MultiHeadAttention(HEADS, SIZE, value_dim=5)(x, x, use_causal_mask=True)


def with_dropout(keras, x):
    return keras.layers.MultiHeadAttention(HEADS, SIZE, dropout=0.1)(x, x)


def grouped(keras, x):
    return keras.layers.GroupQueryAttention(SIZE, HEADS, 2)(x, x)


def luong(keras, x):
    return keras.layers.Attention(use_scale=True)([keras.layers.Dense(WIDTH)(x), x])


@pytest.mark.parametrize(
    ("package", "layer", "length", "holds"),
    [
        ("keras", multi_head, None, " heads=4"),
        ("keras", with_dropout, LENGTH, " heads=4"),
        ("keras", grouped, LENGTH, "key_heads=2"),
        ("keras", luong, LENGTH, " heads=1"),
        ("tf_keras", multi_head, LENGTH, " heads=4"),
    ],
)
def test_keras_layers(kiln, package, layer, length, holds):
    tf, keras = pytest.importorskip("tensorflow"), pytest.importorskip(package)
    tokens = keras.Input((length,), dtype="int32")
    model = keras.Model(tokens, layer(keras, keras.layers.Embedding(9, WIDTH, mask_zero=True)(tokens)))
    model.set_weights([reals(*weight.shape) / 2 if weight.ndim else weight for weight in model.get_weights()])
    model.save(kiln.folder / "model.keras")
    freeze(tf, lambda x: model(x, training=False), tf.TensorSpec((None, length), "int32"), kiln.folder / "frozen.pb")
    x = (RANDOM.integers(1, 9, KEPT.shape) * KEPT).astype("int32")
    for file in ("model.keras", "frozen.pb"):
        check(kiln, file, x, model(x), holds=holds)

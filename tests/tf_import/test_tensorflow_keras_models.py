"""Keras networks with loops, masks and branches, as TensorFlow 2 saves and freezes them."""

import numpy as np
import pytest
from tf_checks import freeze

RANDOM = np.random.default_rng(0)
TOKENS = np.float32([[3, 1, 4, 0, 0], [2, 2, 5, 1, 3], [1, 0, 0, 0, 0]])


def text_model(keras):
    layers = keras.layers
    tokens = keras.Input((5,))
    x = layers.Bidirectional(layers.LSTM(3, return_sequences=True))(layers.Embedding(6, 4, mask_zero=True)(tokens))
    x = layers.LayerNormalization()(layers.MultiHeadAttention(2, 2, dropout=0.1)(x, x))
    return keras.Model(tokens, layers.Dense(2, "gelu")(layers.GRU(3, go_backwards=True)(x))), TOKENS


def image_model(keras):
    layers = keras.layers
    image = keras.Input((8, 8, 3))
    x = layers.SeparableConv2D(4, 3, padding="same", dilation_rate=2, activation="swish")(image)
    x = layers.Conv2DTranspose(4, 3, 2, "same")(layers.SpatialDropout2D(0.5)(layers.GroupNormalization(2)(x)))
    x = layers.TimeDistributed(layers.Conv1D(2, 2, padding="causal"))(layers.UpSampling2D(interpolation="bilinear")(x))
    return keras.Model(image, layers.GlobalMaxPooling2D()(x)), RANDOM.normal(size=(3, 8, 8, 3)).astype(np.float32)


@pytest.mark.release
@pytest.mark.parametrize("package", ["keras", "tf_keras"])
@pytest.mark.parametrize("make", [text_model, image_model])
def test_exported_and_frozen_with_a_free_batch(kiln, package, make):
    tf = pytest.importorskip("tensorflow")
    model, x = make(pytest.importorskip(package))
    want = model(x, training=False)
    model.export(str(kiln.folder / "saved"))
    freeze(tf, lambda x: model(x, training=False), tf.TensorSpec(model.input_shape), kiln.folder / "frozen.pb")
    for file in ("saved", "frozen.pb"):
        assert "batch is fixed" not in kiln("build", file, "--device", "cpu", "-o", "model.plan").stderr
        (got,) = kiln.predict("model.plan", x).values()
        kiln.assert_close(got, want)


@pytest.mark.frameworks
def test_lowered_branches_that_hold_only_constants(kiln):
    tf = pytest.importorskip("tensorflow")

    def choose(x):
        inner = tf.function(lambda: tf.cond(x[1] > 0, lambda: tf.constant(2.0), lambda: tf.constant(3.0)))
        return x * tf.cond(x[0] > 0, inner, lambda: tf.constant(5.0))

    freeze(tf, choose, tf.TensorSpec([2]), kiln.folder / "frozen.pb")
    assert b"Switch" in (kiln.folder / "frozen.pb").read_bytes()
    for x in np.float32([[1, 1], [1, -1], [-1, 1]]):
        (got,) = kiln.predict("frozen.pb", {"x": x}).values()
        kiln.assert_close(got, choose(tf.constant(x)))

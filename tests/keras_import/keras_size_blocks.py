"""Blocks, as in keras_blocks.py, whose meaning depends on sizes that are free."""

from typing import Any

import keras_blocks
import keras_sequence_blocks
from keras_blocks import rank_of, spatial

tf: Any = None  # a saved function names its modules as globals; Keras is set up before this is imported

# Keras itself needs fixed sizes for these, or they choose their own.
FIXED = {"locally_connected", "nested", "free_sizes"}
BLOCKS = {
    name: (function, tuple(rank for rank in ranks if rank > 2), versions)
    for name, (function, ranks, versions) in keras_blocks.BLOCKS.items()
    if max(ranks) > 2 and name not in FIXED
}
BLOCKS["convolutional_lstm"] = (keras_sequence_blocks.convolutional_lstm, (4, 5), (2,))  # Keras 3 needs fixed frames


def block(*ranks):
    def register(function):
        BLOCKS[function.__name__] = (function, ranks, (2, 3))
        return function

    return register


def function_layer(m, function, like):
    """A Lambda whose result has the declared shape of `like`."""
    global tf
    import tensorflow as tf

    return m.layers.Lambda(function, output_shape=like.shape[1:])


@block(3, 4)
def encoder_and_decoder(m, x):
    """Its skip connection suits only even sizes."""
    low = spatial(m, "Conv{}D", x)(3, 3, padding="same")(spatial(m, "MaxPooling{}D", x)()(x))
    up = m.pick(spatial(m, "UpSampling{}D", x)(), spatial(m, "Conv{}DTranspose", x)(2, 2, 2))
    return m.layers.Concatenate()([up(low), x])


@block(4)
def resize_back(m, x):
    low = m.layers.Conv2D(x.shape[-1], 3, m.number(2, 3), m.pick("valid", "same"))(x)
    function = m.pick(
        lambda pair: tf.image.resize(pair[0], tf.shape(pair[1])[1:3]),
        lambda pair: tf.image.resize(pair[0], tf.shape(pair[1])[1:3], "nearest"),
        lambda pair: tf.image.resize(pair[0], tf.shape(pair[1])[1:3], "bicubic"),
    )
    return m.layers.Add()([function_layer(m, function, x)([low, x]), x])


@block(4)
def pixel_shuffle(m, x):
    wide = m.layers.Conv2D(4 * x.shape[-1], 3, padding="same")(x)
    return function_layer(m, lambda y: tf.nn.depth_to_space(y, 2), x)(wide)


@block(3, 4)
def slices(m, x):
    function = m.pick(
        lambda y: y[:, 1:] - y[:, :-1],
        lambda y: y[:, ::-2],
        lambda y: y[:, -3:],
        lambda y: y[:, tf.shape(y)[1] // 2 :],
        lambda y: tf.roll(y, 2, 1),
    )
    return function_layer(m, function, x)(x)


@block(3, 4)
def pad_to_a_multiple(m, x):
    rest = [[0, 0]] * (rank_of(x) - 2)
    return function_layer(m, lambda y: tf.pad(y, [[0, 0], [0, -tf.shape(y)[1] % 4], *rest]), x)(x)


@block(3)
def positions(m, x):
    count = function_layer(m, lambda y: tf.zeros_like(y[..., :1]) + tf.range(tf.shape(y)[1], dtype=y.dtype)[:, None], x)
    return m.layers.Add()([x, m.layers.Embedding(64, x.shape[-1])(count(x)[..., 0])])


@block(3)
def sum_over_length(m, x):
    return function_layer(m, lambda y: tf.cumsum(y, 1) / tf.sqrt(tf.cast(tf.shape(y)[1], y.dtype)), x)(x)

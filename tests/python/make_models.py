"""Writes the small models of test_function_layers.py, each with its input and what real Keras gives for it."""

import functools
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from keras import ops
from tf_keras import backend as K

FOLDER = Path(__file__).with_name("models")
X = np.random.default_rng(1).uniform(0, 1, (3, 4, 3)).astype(np.float32)
X[1, 2:] = 0  # masked steps


def shifted(mean, factor):
    return lambda x, sign=-1, axes=(1,): (x - mean) * sign * factor / len(axes)


def shared_lambdas(layers, x):
    first, second = layers.Lambda(lambda x: [x[:, :2], x[:, 2:] ** 2], name="halves")(x)
    return [
        layers.Lambda(shifted(np.float32([0.1, 0.2, 0.3]), np.float32(2)), name="closure")(x),
        layers.Lambda(lambda x, a, b: x * a + b[1], arguments={"a": np.float32([1, 2, 3]), "b": (4, 5)})(x),
        layers.Lambda(lambda pair: pair[0] - pair[1], name="difference")([first, second]),
        layers.Lambda(lambda x, training=True: x * 0 if training else x + 1, name="training")(x),
    ]


def masked_mean(x, mask=None):
    kept = K.expand_dims(K.cast(mask, K.floatx()))
    return K.sum(x * kept, axis=1) / K.sum(kept, axis=1)


def dispatched(target):
    """A function of the library inside one wrapper, whose closure is saved as the function's name."""

    @functools.wraps(target)
    def wrapper(*args, **kwargs):
        return target(*args, **kwargs)

    return wrapper


def keras_2_lambdas(file):
    layers = tf_keras.layers
    x = tf_keras.Input(X.shape[1:], name="x")
    masked = layers.Masking()(x)
    remasked = layers.Lambda(lambda x: x[:, ::-1] + 1, mask=lambda _, mask: mask[:, ::-1])(masked)
    return tf_keras.Model(
        x,
        [
            *shared_lambdas(layers, x),
            layers.Lambda(masked_mean, name="masked_mean")(masked),
            layers.GlobalAveragePooling1D(name="remasked")(remasked),
            *([layers.Lambda(dispatched(K.softmax), name="wrapped_function")(x)] if file.endswith(".h5") else []),
            layers.Lambda(tf_keras.applications.resnet50.preprocess_input, name="library_function")(x),
            layers.TimeDistributed(layers.Lambda(lambda x: K.l2_normalize(x, -1)), name="inside")(x),
            2 - tf.reshape(x[:, 1 : tf.shape(x)[1], None, 0], [tf.shape(x)[0], -1]),
        ],
    )


def keras_3_lambdas(_):
    layers = keras.layers
    x = keras.Input(X.shape[1:], name="x")
    return keras.Model(
        x,
        [
            *shared_lambdas(layers, x),
            layers.Lambda(ops.softmax, name="named_function")(x),
            layers.Lambda(tf.abs, name="named_tensorflow_function")(x),
            layers.Lambda(lambda x: ops.reshape(x, (ops.shape(x)[0], -1)), name="flat")(x),
            2 - ops.mean(ops.split(x, 2, 1)[1][:, 1:, None, ..., 0] + np.float32([[1, 2]]), (1,)),
            keras.activations.relu(x - 0.5, negative_slope=0.1),
        ],
    )


class Attention(keras.layers.Layer):
    def __init__(self, temperature, **options):
        super().__init__(**options)
        self.temperature = temperature

    def build(self, shape):
        self.kernel = self.add_weight((shape[-1], 1), "normal")
        self.bias = self.add_weight((shape[-2], 1), "normal")

    def call(self, x):
        return ops.sum(x * ops.softmax(ops.tanh(x @ self.kernel + self.bias) / self.temperature, 1), 1)


def double(x):
    return x * 2


SCALE = 3


def needs_formulas(_):
    x = keras.Input(X.shape[1:], name="x")
    inner = keras.Sequential([keras.layers.Lambda(lambda x: x * SCALE, name="scale")], name="inner")
    y = keras.layers.Lambda(double, name="double")(x) + inner(x)
    outputs = [Attention(0.1, name="attention")(y), keras.layers.Dense(2, name="dense")(y)]
    return keras.Model(x, [*outputs, ops.fft((y, y))[0]])


def main():
    keras.utils.set_random_seed(1)
    FOLDER.mkdir(exist_ok=True)
    np.save(FOLDER / "x.npy", X)
    for make, files in [
        (keras_2_lambdas, ["keras_2.h5", "keras_2.keras"]),
        (keras_3_lambdas, ["keras_3.h5", "keras_3.keras"]),
        (needs_formulas, ["formulas.keras"]),
    ]:
        for file in files:
            model = make(file)
            np.savez(FOLDER / f"{file}.npz", *model(X, training=False))
            model.save(FOLDER / file)


if __name__ == "__main__":
    main()

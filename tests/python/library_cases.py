"""Reads library_cases.txt, and gives its expressions their variables and the real libraries."""

import itertools
import re
from pathlib import Path

import numpy as np

BATCHED = "xypfijum"


def expressions():
    for line in Path(__file__).with_suffix(".txt").read_text().splitlines():
        if line and not line.startswith("#"):
            # Python's own < and > have spaces round them.
            parts = re.split(r"<(?![ =<])((?:->|[^<>])*)>", line)
            choices = [[p] if n % 2 == 0 else p.split(";" if ";" in p else ",") for n, p in enumerate(parts)]
            yield from map("".join, itertools.product(*choices))


def inputs(samples):
    """The expressions' variables, with a batch of the listed samples out of three."""
    random = np.random.default_rng(5)

    def reals(low, high, *shape):
        return random.uniform(low, high, shape).round(3).astype(np.float32)

    arrays = {
        "x": reals(-2, 2, 3, 3, 4),
        "y": reals(-2, 2, 3, 3, 4),
        "p": reals(0.1, 0.9, 3, 3, 4),
        "f": np.floor(reals(-1, 2, 3, 3, 4)),
        "i": random.integers(0, 4, (3, 3), np.int32),
        "j": random.integers(0, 4, (3, 3), np.int32),
        "u": random.integers(0, 256, (3, 4), np.uint8),
        "m": reals(0, 1, 3, 4, 5, 3),
        "v": reals(-1, 1, 4),
        "w": reals(-1, 1, 4, 2),
        "k": reals(-1, 1, 2, 2, 3, 2),
    }
    return {name: array[samples] if name in BATCHED else array for name, array in arrays.items()}


class Modules:
    """Looks an attribute up in several modules, since the library has TensorFlow 1's names beside TensorFlow 2's."""

    def __init__(self, *modules, **attributes):
        self.modules = modules
        self.__dict__.update(attributes)

    def __getattr__(self, name):
        for module in self.modules:
            if hasattr(module, name):
                return getattr(module, name)
        raise AttributeError(name)


def libraries():
    """The real libraries, under the names that the expressions use."""
    import functools
    import math

    import keras
    import tensorflow as tf
    import tf_keras

    old = tf.compat.v1
    return {
        "tf": Modules(tf, tf.math, tf.linalg, old, image=Modules(tf.image, old.image)),
        "K": tf_keras.backend,
        "ops": keras.ops,
        "activations": keras.activations,
        "layers": keras.layers,
        "applications": keras.applications,
        "np": np,
        "math": math,
        "functools": functools,
        "reduce": functools.reduce,
        "xrange": range,
    }

"""Write the six benchmark models as Keras files: zoo.py OUT_DIR [NAME...].

Needs Keras 3 on any backend. Weights are seeded. Each batch norm takes its statistics from
a forward pass: with the default statistics the activations of a deep random network vanish,
every output is uniform, and no comparison of outputs can fail.
Beside NAME.h5 it writes NAME.in.npy (two samples) and NAME.out<i>.npy.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

# On a GPU every backend would compute convolutions in TF32, which is too coarse for expected values.
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import keras
from keras import layers as L

Tensor = Any  # a symbolic tensor of whichever backend Keras uses


def mini_xception() -> keras.Model:
    def norm(x: Tensor) -> Tensor:
        return L.BatchNormalization()(x)

    def relu(x: Tensor) -> Tensor:
        return L.Activation("relu")(x)

    image = x = keras.Input((64, 64, 1))
    for _ in range(2):
        x = relu(norm(L.Conv2D(8, 3, use_bias=False)(x)))
    for width in (16, 32, 64, 128):
        skip = norm(L.Conv2D(width, 1, strides=2, padding="same", use_bias=False)(x))
        x = relu(norm(L.SeparableConv2D(width, 3, padding="same", use_bias=False)(x)))
        x = norm(L.SeparableConv2D(width, 3, padding="same", use_bias=False)(x))
        x = L.Add()([L.MaxPooling2D(3, 2, "same")(x), skip])
    x = L.GlobalAveragePooling2D()(L.Conv2D(7, 3, padding="same")(x))
    return keras.Model(image, L.Activation("softmax")(x))


def dronet() -> keras.Model:
    def norm_relu(x: Tensor) -> Tensor:
        return L.Activation("relu")(L.BatchNormalization()(x))

    image = keras.Input((200, 200, 1))
    x = L.MaxPooling2D(3, 2)(L.Conv2D(32, 5, strides=2, padding="same")(image))
    for width in (32, 64, 128):
        y = L.Conv2D(width, 3, strides=2, padding="same")(norm_relu(x))
        y = L.Conv2D(width, 3, padding="same")(norm_relu(y))
        x = L.Add()([L.Conv2D(width, 1, strides=2, padding="same")(x), y])
    x = L.Activation("relu")(L.Flatten()(x))
    return keras.Model(image, [L.Dense(1)(x), L.Activation("sigmoid")(L.Dense(1)(x))])


def detector() -> keras.Model:
    """A light pyramid with the ports of a YOLOv8 at 640 pixels: three heads, joined into 8,400 rows of 144."""
    image = x = keras.Input((640, 640, 3))
    heads = []
    for width in (16, 32, 64, 128, 256):
        for stride in (2, 1):
            x = L.Activation("silu")(L.BatchNormalization()(L.Conv2D(width, 3, stride, "same", use_bias=False)(x)))
        if width >= 64:
            heads.append(L.Reshape((-1, 144))(L.Conv2D(144, 1)(x)))
    return keras.Model(image, L.Concatenate(1)(heads))


def upscaler() -> keras.Model:
    """Super-resolution by sub-pixel convolution, from 360p to 1080p."""
    image = keras.Input((360, 640, 3))
    x = L.Conv2D(32, 3, padding="same", activation="relu")(L.Conv2D(32, 5, padding="same", activation="relu")(image))
    x = L.Reshape((360, 640, 3, 9))(L.Conv2D(27, 3, padding="same")(x))
    return keras.Model(image, L.Reshape((1080, 1920, 3))(L.Permute((1, 3, 2, 4))(x)))


def segmenter() -> keras.Model:
    """It gives the probabilities of 21 classes for every pixel."""
    image = x = keras.Input((512, 512, 3))
    for width in (32, 64, 128):
        x = L.Conv2D(width, 3, 2, "same", activation="relu")(x)
    return keras.Model(image, L.Softmax()(L.UpSampling2D(8, interpolation="bilinear")(L.Conv2D(21, 1)(x))))


def dense() -> keras.Model:
    row = keras.Input((32,))
    return keras.Model(row, L.Dense(10)(L.Dense(64, activation="relu")(L.Dense(64, activation="relu")(row))))


MODELS: dict[str, Callable[[], keras.Model]] = {
    "mini_xception": mini_xception,
    "dronet": dronet,
    "mobilenet": lambda: keras.applications.MobileNet(weights=None),
    "mobilenet_v2": lambda: keras.applications.MobileNetV2(weights=None),
    "resnet50": lambda: keras.applications.ResNet50(weights=None),
    "inception_resnet_v2": lambda: keras.applications.InceptionResNetV2(weights=None),
}
# These are written only when named.
OTHER_MODELS: dict[str, Callable[[], keras.Model]] = {
    "efficientnet_b0": lambda: keras.applications.EfficientNetB0(weights=None),
    "xception": lambda: keras.applications.Xception(weights=None),
    "detector": detector,
    "upscaler": upscaler,
    "segmenter": segmenter,
    "dense": dense,
}
ALL_MODELS = MODELS | OTHER_MODELS


def build(name: str) -> tuple[keras.Model, np.ndarray]:
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    model = ALL_MODELS[name]()
    for layer in model.layers:
        if isinstance(layer, L.BatchNormalization):
            layer.momentum = 0.0
            # A positive shift keeps most units active, so rounding errors grow as slowly as in a trained network.
            layer.beta.assign(rng.uniform(0.5, 1.5, layer.beta.shape).astype("float32"))
    samples = rng.uniform(-1, 1, (4, *model.input_shape[1:])).astype("float32")
    model(samples, training=True)
    return model, samples[:2]


def main() -> None:
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(ALL_MODELS):
        sys.exit(f"{__doc__}The models are {', '.join(ALL_MODELS)}.")
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or MODELS:
        model, samples = build(name)
        model.save(out / f"{name}.h5")
        np.save(out / f"{name}.in.npy", samples)
        for i, y in enumerate(keras.tree.flatten(model(samples, training=False))):
            np.save(out / f"{name}.out{i}.npy", keras.ops.convert_to_numpy(y))
        print(name, model.count_params(), "parameters", flush=True)


if __name__ == "__main__":
    main()

"""Write the benchmark models of the kinds that zoo.py leaves out as Keras files: wide.py OUT_DIR [NAME...].

Needs Keras 3 on any backend. Weights are seeded, and batch norms get their statistics as in zoo.py.
Beside NAME.keras it writes NAME.in.npy (one sample) and NAME.out0.npy.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

# On a GPU every backend would compute in TF32, which is too coarse for expected values.
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import keras
from keras import layers as L

Tensor = Any  # a symbolic tensor of whichever backend Keras uses


def encoder(x: Tensor, depth: int, heads: int, pre_norm: bool, mask: Tensor = None) -> Tensor:
    width = x.shape[-1]

    def attend(y: Tensor) -> Tensor:
        return L.MultiHeadAttention(heads, width // heads)(y, y, attention_mask=mask)

    def feed_forward(y: Tensor) -> Tensor:
        return L.Dense(width)(L.Dense(4 * width, activation="gelu")(y))

    for _ in range(depth):
        for part in (attend, feed_forward):
            norm = L.LayerNormalization(epsilon=1e-5)
            x = x + part(norm(x)) if pre_norm else norm(x + part(x))
    return x


def vit(size: int = 224, width: int = 768, depth: int = 12, heads: int = 12) -> keras.Model:
    image = keras.Input((size, size, 3))
    x = L.Reshape((-1, width))(L.Conv2D(width, 16, 16)(image))
    x = encoder(L.ZeroPadding1D((1, 0))(x), depth, heads, pre_norm=True)  # the extra row stands for the class token
    return keras.Model(image, L.Dense(1000)(L.LayerNormalization()(x)[:, 0]))


def bert(length: int = 128, width: int = 768, depth: int = 12, heads: int = 12) -> keras.Model:
    ids = keras.Input((length,), dtype="int32")
    mask = keras.ops.expand_dims(keras.ops.not_equal(ids, 0), 1)
    x = encoder(L.LayerNormalization()(L.Embedding(30522, width)(ids)), depth, heads, False, mask)
    return keras.Model(ids, L.Dense(width, activation="tanh")(x[:, 0]))


def whisper_encoder(width: int = 384, depth: int = 4, heads: int = 6) -> keras.Model:
    mel = keras.Input((3000, 80))
    x = L.Conv1D(width, 3, padding="same", activation="gelu")(mel)
    x = L.Conv1D(width, 3, 2, padding="same", activation="gelu")(x)
    return keras.Model(mel, L.LayerNormalization()(encoder(x, depth, heads, pre_norm=True)))


def yolo(size: int = 640, base: int = 16) -> keras.Model:
    """The body and heads of a YOLOv8n, up to its raw predictions."""

    def conv(x: Tensor, filters: int, kernel: int = 1, stride: int = 1) -> Tensor:
        x = L.Conv2D(filters, kernel, stride, padding="same", use_bias=False)(x)
        return L.Activation("silu")(L.BatchNormalization()(x))

    def c2f(x: Tensor, filters: int, count: int, shortcut: bool) -> Tensor:
        x, half = conv(x, filters), filters // 2
        parts = [x[..., :half], x[..., half:]]
        for _ in range(count):
            y = conv(conv(parts[-1], half, 3), half, 3)
            parts.append(parts[-1] + y if shortcut else y)
        return conv(L.Concatenate()(parts), filters)

    image = keras.Input((size, size, 3))
    x, levels = conv(image, base, 3, 2), []
    for factor, count in ((2, 1), (4, 2), (8, 2), (16, 1)):
        x = c2f(conv(x, base * factor, 3, 2), base * factor, count, True)
        levels.append(x)
    pools = [conv(x, base * 8)]
    for _ in range(3):
        pools.append(L.MaxPooling2D(5, 1, "same")(pools[-1]))
    p5 = conv(L.Concatenate()(pools), base * 16)
    p4 = c2f(L.Concatenate()([L.UpSampling2D()(p5), levels[2]]), base * 8, 1, False)
    p3 = c2f(L.Concatenate()([L.UpSampling2D()(p4), levels[1]]), base * 4, 1, False)
    p4 = c2f(L.Concatenate()([conv(p3, base * 4, 3, 2), p4]), base * 8, 1, False)
    p5 = c2f(L.Concatenate()([conv(p4, base * 8, 3, 2), p5]), base * 16, 1, False)
    heads = [L.Concatenate()([L.Conv2D(n, 1)(conv(conv(p, n, 3), n, 3)) for n in (64, 80)]) for p in (p3, p4, p5)]
    return keras.Model(image, L.Concatenate(1)([L.Reshape((-1, 144))(head) for head in heads]))


def unet(size: int = 512, base: int = 32) -> keras.Model:
    def block(x: Tensor, filters: int) -> Tensor:
        for _ in range(2):
            x = L.ReLU()(L.BatchNormalization()(L.Conv2D(filters, 3, padding="same", use_bias=False)(x)))
        return x

    image = x = keras.Input((size, size, 3))
    skips = []
    for level in range(4):
        skips.append(block(x, base << level))
        x = L.MaxPooling2D()(skips[-1])
    x = block(x, base << 4)
    for level in reversed(range(4)):
        x = block(L.Concatenate()([L.Conv2DTranspose(base << level, 2, 2)(x), skips[level]]), base << level)
    return keras.Model(image, L.Conv2D(2, 1)(x))


def style(size: int = 512) -> keras.Model:
    """Fast style transfer: reflected borders, instance norms and 9x9 windows."""

    def conv(x: Tensor, filters: int, kernel: int, stride: int = 1) -> Tensor:
        edge = (kernel // 2, kernel // 2)
        return L.Conv2D(filters, kernel, stride)(keras.ops.pad(x, ((0, 0), edge, edge, (0, 0)), "reflect"))

    def normed(x: Tensor, filters: int, kernel: int, stride: int = 1) -> Tensor:
        return L.GroupNormalization(-1)(conv(x, filters, kernel, stride))

    image = x = keras.Input((size, size, 3))
    for filters, kernel, stride in ((32, 9, 1), (64, 3, 2), (128, 3, 2)):
        x = L.ReLU()(normed(x, filters, kernel, stride))
    for _ in range(5):
        x = x + normed(L.ReLU()(normed(x, 128, 3)), 128, 3)
    for filters in (64, 32):
        x = L.ReLU()(normed(L.UpSampling2D()(x), filters, 3))
    return keras.Model(image, conv(x, 3, 9))


def bilstm(steps: int = 200, units: int = 256) -> keras.Model:
    sequence = x = keras.Input((steps, 80))
    for _ in range(2):
        x = L.Bidirectional(L.LSTM(units, return_sequences=True, recurrent_initializer="glorot_uniform"))(x)
    return keras.Model(sequence, L.Dense(32)(x))


MODELS: dict[str, Callable[[], keras.Model]] = {
    "vit_b16": vit,
    "bert_base": bert,
    "whisper_tiny_encoder": whisper_encoder,
    "convnext_tiny": lambda: keras.applications.ConvNeXtTiny(weights=None, include_preprocessing=False),
    "efficientnet_b0": lambda: keras.applications.EfficientNetB0(weights=None),
    "mobilenet_v3_large": lambda: keras.applications.MobileNetV3Large(
        (224, 224, 3), weights=None, include_preprocessing=False
    ),
    "densenet121": lambda: keras.applications.DenseNet121(weights=None),
    "yolov8n": yolo,
    "unet_512": unet,
    "style_512": style,
    "bilstm": bilstm,
}
# The larger batch of each is 64, except for whisper_tiny_encoder and yolov8n (16), and unet_512 and style_512 (8).


def samples_for(model: keras.Model, count: int) -> np.ndarray:
    rng, shape = np.random.default_rng(0), (count, *model.input_shape[1:])
    if "int" not in model.inputs[0].dtype:
        return rng.uniform(-1, 1, shape).astype("float32")
    return (rng.integers(1, 30000, shape) * (np.arange(shape[1]) < shape[1] - 9)).astype("int32")


def write(out: Path, name: str) -> None:
    keras.utils.set_random_seed(0)
    model, rng = MODELS[name](), np.random.default_rng(0)
    samples = samples_for(model, 2)
    norms = [layer for layer in model.layers if isinstance(layer, L.BatchNormalization)]
    for layer in norms:  # statistics from a forward pass, as in zoo.py, so that activations do not vanish
        layer.momentum = 0.0
        layer.beta.assign(rng.uniform(0.5, 1.5, layer.beta.shape).astype("float32"))
    for layer in model.layers:
        if type(layer).__name__ == "LayerScale":  # it starts at 1e-6, which would hide each block
            layer.gamma.assign(np.full(layer.gamma.shape, 0.3, "float32"))
    if norms:
        model(samples, training=True)
    model.save(out / f"{name}.keras")
    np.save(out / f"{name}.in.npy", samples[:1])
    np.save(out / f"{name}.out0.npy", keras.ops.convert_to_numpy(model(samples[:1], training=False)))
    print(name, model.count_params(), "parameters", flush=True)


def main() -> None:
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(MODELS):
        sys.exit(f"{__doc__}The models are {', '.join(MODELS)}.")
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or MODELS:
        write(out, name)


if __name__ == "__main__":
    main()

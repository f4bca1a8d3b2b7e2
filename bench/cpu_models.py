"""Writes a 2-layer LSTM and a small U-Net beside the models of zoo.py, in the same form: cpu_models.py ZOO_DIR."""

import sys
from pathlib import Path

import keras
import numpy as np
from keras import layers


def lstm() -> keras.Model:
    sequence = keras.Input((100, 64))
    x = layers.LSTM(128)(layers.LSTM(128, return_sequences=True)(sequence))
    return keras.Model(sequence, layers.Dense(10)(x))


def unet() -> keras.Model:
    def twice(x: keras.KerasTensor, width: int) -> keras.KerasTensor:
        for _ in range(2):
            x = layers.Conv2D(width, 3, padding="same", activation="relu", kernel_initializer="he_normal")(x)
        return x

    image = x = keras.Input((128, 128, 3))
    skips = []
    for width in (16, 32, 64):
        skips.append(twice(x, width))
        x = layers.MaxPooling2D()(skips[-1])
    x = twice(x, 128)
    for skip in reversed(skips):
        width = skip.shape[-1]
        x = twice(layers.Concatenate()([layers.Conv2DTranspose(width, 2, strides=2)(x), skip]), width)
    return keras.Model(image, layers.Conv2D(1, 1, activation="sigmoid")(x))


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for make in (lstm, unet):
        keras.utils.set_random_seed(0)
        model, name = make(), make.__name__
        samples = np.random.default_rng(0).uniform(-1, 1, (2, *model.input_shape[1:])).astype("float32")
        model.save(folder / f"{name}.h5")
        np.save(folder / f"{name}.in.npy", samples)
        np.save(folder / f"{name}.out0.npy", keras.ops.convert_to_numpy(model(samples)))


if __name__ == "__main__":
    main()

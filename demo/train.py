"""Train the demo's mini-Xception on Fashion-MNIST, and write it here with its labels and sample images.

Needs Keras 3, Pillow, and the data set's four .gz files (Debian's dataset-fashion-mnist installs them).
"""

import argparse
import gzip
from pathlib import Path

import keras
import numpy as np
from keras import layers
from numpy.typing import NDArray
from PIL import Image

HERE = Path(__file__).parent
CLASSES = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle-boot"]
BATCH = 64


def read_split(folder: Path, split: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    def read(name: str, header: int) -> NDArray[np.uint8]:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    images = read(f"{split}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28, 1)
    return images, read(f"{split}-labels-idx1-ubyte.gz", 8)


def scaled(images: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Kiln's preset `tf`."""
    return (images / 127.5 - 1).astype(np.float32)


def mini_xception() -> keras.Model:
    def normalised(layer: layers.Layer, x: keras.KerasTensor) -> keras.KerasTensor:
        return layers.BatchNormalization(momentum=0.9)(layer(x))

    image = x = keras.Input((28, 28, 1), name="image")
    for _ in range(2):
        x = layers.Activation("relu")(normalised(layers.Conv2D(8, 3, use_bias=False), x))
    for width in (16, 32, 64):
        shortcut = normalised(layers.Conv2D(width, 1, strides=2, padding="same", use_bias=False), x)
        x = layers.Activation("relu")(normalised(layers.SeparableConv2D(width, 3, padding="same", use_bias=False), x))
        x = normalised(layers.SeparableConv2D(width, 3, padding="same", use_bias=False), x)
        x = layers.Add()([layers.MaxPooling2D(3, 2, "same")(x), shortcut])
    x = layers.GlobalAveragePooling2D()(layers.Conv2D(len(CLASSES), 3, padding="same")(x))
    return keras.Model(image, layers.Activation("softmax", name="garment")(x), name="mini_xception")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    images, labels = read_split(options.data, "train")
    test_images, test_labels = read_split(options.data, "t10k")

    keras.utils.set_random_seed(0)
    model = mini_xception()
    rate = keras.optimizers.schedules.CosineDecay(5e-3, options.epochs * len(images) // BATCH)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(scaled(images), labels, BATCH, options.epochs, verbose=2)
    print("test accuracy:", model.evaluate(scaled(test_images), test_labels, 500, verbose=0)[1])

    model.save(HERE / "fashion.h5", include_optimizer=False)
    (HERE / "labels.txt").write_text("".join(f"{name}\n" for name in CLASSES))
    # The first test image of each class, whatever the model makes of it, and Keras's answers for the tests.
    names = sorted(CLASSES)
    samples = np.stack([test_images[test_labels == CLASSES.index(name)][0] for name in names])
    (HERE / "images").mkdir(exist_ok=True)
    for name, sample in zip(names, samples):
        Image.fromarray(sample[..., 0]).save(HERE / "images" / f"{name}.png", optimize=True)
    np.savez(HERE / "expected.npz", garment=model.predict(scaled(samples), verbose=0))


if __name__ == "__main__":
    main()

"""Top-1 accuracy on Fashion-MNIST's 10,000 test images in FP32, FP16 and INT8, for three small networks.

One is the demo's. The others, of MobileNetV2's kind and with squeeze-and-excite and swish, are trained into FOLDER
once, which needs Keras 3. The data set's files are those of Debian's dataset-fashion-mnist.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
from keras import layers

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT / "demo"))

from train import read_split, scaled  # noqa: E402

CALIBRATION_SAMPLES = 640
BATCH = 64


def inverted_residuals(excited: bool) -> keras.Model:
    def normalised(layer: layers.Layer, x: keras.KerasTensor) -> keras.KerasTensor:
        return layers.BatchNormalization(momentum=0.9)(layer(x))

    def activated(layer: layers.Layer, x: keras.KerasTensor) -> keras.KerasTensor:
        return (layers.Activation("swish") if excited else layers.ReLU(6.0))(normalised(layer, x))

    image = keras.Input((28, 28, 1), name="image")
    x = activated(layers.Conv2D(12, 3, strides=2, padding="same", use_bias=False), image)
    for width, stride in ((12, 1), (16, 2), (16, 1), (32, 2), (32, 1)):
        wide = 3 * x.shape[-1]
        y = activated(layers.Conv2D(wide, 1, use_bias=False), x)
        y = activated(layers.DepthwiseConv2D(3, strides=stride, padding="same", use_bias=False), y)
        if excited:
            gate = layers.Conv2D(wide // 12, 1, activation="swish")(layers.GlobalAveragePooling2D(keepdims=True)(y))
            y = layers.Multiply()([y, layers.Conv2D(wide, 1, activation="sigmoid")(gate)])
        y = normalised(layers.Conv2D(width, 1, use_bias=False), y)
        x = layers.Add()([x, y]) if stride == 1 else y
    x = layers.GlobalAveragePooling2D()(activated(layers.Conv2D(128, 1, use_bias=False), x))
    return keras.Model(image, layers.Dense(10, activation="softmax", name="garment")(x))


def trained(path: Path, excited: bool, data: Path) -> Path:
    if not path.exists():
        images, labels = read_split(data, "train")
        keras.utils.set_random_seed(0)
        model = inverted_residuals(excited)
        rate = keras.optimizers.schedules.CosineDecay(5e-3, 2 * len(images) // BATCH)
        model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
        model.fit(scaled(images), labels, BATCH, epochs=2, verbose=0)
        model.save(path, include_optimizer=False)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--kiln", default=ROOT / "build" / "kiln")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    options = parser.parse_args()
    folder = options.folder
    folder.mkdir(parents=True, exist_ok=True)

    def kiln(*words: object) -> str:
        return subprocess.run([options.kiln, *map(str, words)], check=True, stdout=subprocess.PIPE, text=True).stdout

    images, labels = read_split(options.data, "t10k")
    np.save(folder / "test.npy", scaled(images))
    np.save(folder / "train.npy", scaled(read_split(options.data, "train")[0][:CALIBRATION_SAMPLES]))
    models = {
        "mini-Xception": ROOT / "demo" / "fashion.h5",
        "inverted residuals": trained(folder / "inverted.h5", False, options.data),
        "squeeze-and-excite, swish": trained(folder / "excited.h5", True, options.data),
    }
    print("| Network | FP32 | FP16 | INT8 | Multiply-adds in INT8 |\n| --- | --- | --- | --- | --- |")
    for name, model in models.items():
        plan, results, cells = folder / "model.plan", folder / "results.npz", [name]
        for precision in ("fp32", "fp16", "int8"):
            # A CPU would only store FP16, so there the reference does its roundings.
            device = "reference" if (options.device, precision) == ("cpu", "fp16") else options.device
            flags = ("--quiet", "--threads", 1, "--device", device)
            data = ("--calibrate", folder / "train.npy") if precision != "fp32" else ()
            kiln("build", model, "-o", plan, "--precision", precision, *data, *flags)
            kiln("run", plan, folder / "test.npy", "--save", results, *flags)
            cells.append(f"{np.mean(np.load(results)['garment'].argmax(1) == labels):.2%}")
        share = json.loads(kiln("inspect", plan, "--json"))["plan"]["guard"]["reduced_share"]
        print("|", " | ".join([*cells, f"{share:.1%}"]), "|", flush=True)


if __name__ == "__main__":
    main()

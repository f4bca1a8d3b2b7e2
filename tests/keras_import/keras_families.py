"""One model of each family in keras.applications, saved by Keras 2 and by Keras 3, and run by Kiln.

Each is also built without its top and with free sizes, and run at two of them.

keras_families.py KILN VERSION [FAMILY...]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from keras_generator import Case, fault_of, load_keras

# The smallest member of each family, and a small size that it accepts.
FAMILIES = {
    "ConvNeXtTiny": 64,
    "DenseNet121": 64,
    "EfficientNetB0": 64,
    "EfficientNetV2B0": 64,
    "InceptionResNetV2": 107,
    "InceptionV3": 107,
    "MobileNet": 64,
    "MobileNetV2": 64,
    "MobileNetV3Small": 64,
    "NASNetMobile": 64,
    "ResNet50": 64,
    "ResNet50V2": 64,
    "VGG16": 32,
    "Xception": 96,
}
FAMILIES_2 = {"RegNetY002": 64, "ResNetRS50": 64}


def prepare(keras, name, size, free=False):
    """As bench/zoo.py does: with the default statistics every output would be uniform, and could not differ."""
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    shape = (None, None, 3) if free else (size, size, 3)
    model = getattr(keras.applications, name)(weights=None, input_shape=shape, include_top=not free)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.beta.assign(rng.uniform(0.5, 1.5, layer.beta.shape).astype("float32"))
        elif type(layer).__name__ == "LayerScale":  # it starts at 1e-6, which would hide its whole block
            layer.gamma.assign(rng.uniform(0.1, 0.5, layer.gamma.shape).astype("float32"))
        elif name == "VGG16" and layer.weights:  # nothing normalises here, so keep the signal from fading
            layer.kernel.assign(layer.kernel * 1.6)
    scales_itself = name.startswith(("ConvNeXt", "EfficientNet", "MobileNetV3", "RegNet", "ResNetRS"))
    samples = rng.uniform(*((0, 255) if scales_itself else (-1, 1)), (8, size, size, 3)).astype("float32")
    model(samples, training=True)
    return model, samples[:2]


def check(keras, program, name):
    """Why Kiln disagrees with Keras, or None."""
    model, samples = prepare(keras, name, {**FAMILIES, **FAMILIES_2}[name])
    expected = np.asarray(model(samples, training=False))
    if np.linalg.norm(expected[0] - expected[1]) < 1e-3 * np.linalg.norm(expected):
        return "the output hardly depends on the input, so the comparison would show nothing"
    with tempfile.TemporaryDirectory() as scratch:
        for suffix in ("keras", "h5"):
            path = Path(scratch) / f"model.{suffix}"
            model.save(path)
            fault = fault_of(Case(name, [path], {model.layers[0].name: samples}, [expected]), program, Path(scratch))
            if fault:
                return f"{suffix}: {fault}"
    return None


def check_free_sizes(keras, program, name):
    size = {**FAMILIES, **FAMILIES_2}[name]
    model, samples = prepare(keras, name, size + 32, free=True)
    with tempfile.TemporaryDirectory() as scratch:
        path, plan = Path(scratch) / "model.keras", Path(scratch) / "model.kiln"
        model.save(path)
        built = subprocess.run([program, "build", path, "--shape=NxHxWx3", "-o", plan], capture_output=True, text=True)
        if built.returncode:
            return f"free sizes: {built.stderr.strip()}"
        for images in (samples[:, :size], samples[:1, 3:, 10:]):
            case = Case(name, [plan], {model.layers[0].name: images}, [np.asarray(model(images, training=False))])
            fault = fault_of(case, program, Path(scratch))
            if fault:
                return f"free sizes, at {images.shape}: {fault}"
    return None


def main(program, version, *names):
    keras, failures = load_keras(int(version)), 0
    for name in names or {**FAMILIES, **(FAMILIES_2 if version == "2" else {})}:
        fault = check(keras, program, name)
        if not fault and name != "NASNetMobile":  # which Keras itself cannot run with free sizes
            fault = check_free_sizes(keras, program, name)
        keras.backend.clear_session()
        failures += fault is not None
        print(f"Keras {version} {name}: {fault or 'agrees'}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""Which models take pictures with no preset, because their leading ops show that they are for levels up to 255."""

import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.frameworks
IMAGENET = np.float32([123.68, 116.779, 103.939])


def split_and_centred(layers, x):
    return layers.Concatenate()([x[..., c : c + 1] - IMAGENET[c] for c in (2, 1, 0)])


SHOWN = {
    "unit": lambda layers, x: layers.Rescaling(1 / 255)(x),
    "tf in three steps": lambda layers, x: (x / 255 - 0.5) * 2,
    "inverted": lambda layers, x: 1 - x / 255,
    "resized first": lambda layers, x: layers.Rescaling(1 / 127.5, -1)(layers.Resizing(4, 4)(x)),
    "standardised": lambda layers, x: layers.Normalization(mean=IMAGENET, variance=[58.4**2, 57.1**2, 57.4**2])(x),
    "unit, then flat": lambda layers, x: layers.Normalization(mean=0.1, variance=0.05**2)(x / 255),
    "caffe": split_and_centred,
    "a bypass": lambda layers, x: x - layers.Conv2D(3, 1)(x / 255),
}
UNCLEAR = {
    "times 255, then tf": lambda layers, x: layers.Rescaling(1 / 127.5, -1)(x * 255),
    "times 255, then caffe": lambda layers, x: split_and_centred(layers, x * 255),
    "tf undone, then redone": lambda layers, x: (x + 1) * 127.5 / 255,
    "there and back": lambda layers, x: x / 255 * 255,
    "twice": lambda layers, x: x / 255 / 255,
    "per cent": lambda layers, x: x / 100,
    "twelve bits": lambda layers, x: x / 4095,
    "branches that disagree": lambda layers, x: layers.Conv2D(3, 1)(x) + x / 255,
}


@pytest.fixture
def saved(kiln):
    """Saves a model that starts with these ops as m.keras, and gives it."""
    keras = pytest.importorskip("keras")

    def save(leading, dtype="float32"):
        keras.utils.set_random_seed(0)
        image = keras.Input((6, 8, 3), dtype=dtype)
        model = keras.Model(image, keras.layers.Conv2D(2, 3, name="out")(leading(keras.layers, image)))
        model.save(kiln.folder / "m.keras")
        return model

    return save


@pytest.fixture
def picture(kiln, noise):
    pixels = noise(6, 8, 3)
    Image.fromarray(pixels).save(kiln.folder / "a.png")
    return pixels[None]


def result(kiln, *words):
    kiln("run", "m.keras", *words, "--save=out.npz")
    return np.load(kiln.folder / "out.npz")["out"]


@pytest.mark.parametrize("case", SHOWN)
def test_needs_no_preset(kiln, saved, picture, case):
    want = saved(SHOWN[case])(np.float32(picture))
    kiln.assert_close(result(kiln, "a.png"), want)


@pytest.mark.parametrize("case", UNCLEAR)
def test_asks(kiln, saved, picture, case):
    saved(UNCLEAR[case])
    assert "--preprocess" in kiln.fails("run", "m.keras", "a.png")


def test_raw_is_the_stored_levels_for_a_model_that_divides_by_4095(kiln, saved, noise):
    levels = noise(6, 8).astype(np.uint16) * 16 + 7
    Image.fromarray(levels).save(kiln.folder / "deep.png")
    want = saved(UNCLEAR["twelve bits"])(np.float32(np.dstack([levels] * 3)[None]))
    kiln.assert_close(result(kiln, "deep.png", "--preprocess=raw"), want)


def test_an_input_of_bytes_takes_whole_levels_and_no_scaling(kiln, saved, picture):
    model = saved(lambda layers, x: layers.Rescaling(1 / 255)(x), "uint8")
    kiln.assert_close(result(kiln, "a.png"), model(picture))
    kiln.assert_close(kiln.predict("m.keras", picture, "--colour=bgr")["out"], model(picture))
    Image.new("RGB", (13, 11), (255, 100, 7)).save(kiln.folder / "flat.png")
    kiln.assert_close(result(kiln, "flat.png"), model(np.full_like(picture, (255, 100, 7))))
    assert "uint8" in kiln.fails("run", "m.keras", "a.png", "--preprocess=tf")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_asks_if_the_weights_are_for_pixels_that_were_scaled_already(kiln, saved, picture, precision):
    def makes_up_for_scaling_twice(layers, x):
        x = layers.Conv2D(8, 3, padding="same")(x / 255)
        return layers.ReLU()(layers.BatchNormalization(epsilon=1e-6, moving_variance_initializer="zeros")(x))

    model = saved(makes_up_for_scaling_twice)
    assert "--preprocess" in kiln.fails("run", "m.keras", "a.png", "--precision", precision)
    got = result(kiln, "a.png", "--preprocess=unit", "--precision", precision)
    kiln.assert_close(got, model(np.float32(picture) / 255), 1e-2)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_int8_is_not_calibrated_on_fractions_and_then_fed_levels(kiln, saved, picture, noise, dtype):
    model = saved(SHOWN["unit"], dtype)
    pixels = noise(20, 6, 8, 3)
    np.save(kiln.folder / "fractions.npy", np.float32(pixels / 255))
    np.save(kiln.folder / "levels.npy", np.float32(pixels))
    assert "--preprocess" in kiln.fails("run", "m.keras", "a.png", "--precision=int8", "--calibrate=fractions.npy")
    kiln.assert_close(result(kiln, "a.png", "--precision=int8", "--calibrate=levels.npy"), model(picture), 5e-2)

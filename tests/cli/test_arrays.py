"""Arrays for an image input: which are pixels, which are the input's own values, and which are refused."""

import numpy as np
import pytest
from PIL import Image

IMAGENET_BGR = [103.939, 116.779, 123.68]
# Keras's preprocess_input, which test_presets_are_those_of_keras holds the presets to.
PRESETS = {
    "raw": lambda x: x * 1.0,
    "unit": lambda x: x / 255,
    "tf": lambda x: x / 127.5 - 1,
    "torch": lambda x: (x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
    "caffe": lambda x: x[..., ::-1] - IMAGENET_BGR,
}


@pytest.fixture
def seen(kiln, fixtures):
    """What a network receives for an array."""
    return lambda array, *flags: kiln.predict(fixtures / "identity.h5", array, *flags)["same"]


@pytest.fixture
def refusal(kiln, fixtures):
    def run(array, *flags):
        np.save(kiln.folder / "x.npy", array)
        return kiln.fails("run", fixtures / "identity.h5", "x.npy", *flags)

    return run


@pytest.fixture
def garments(demo):
    """The demo's pictures as one array of bytes."""
    return np.stack([np.asarray(Image.open(file)) for file in sorted(demo.glob("images/*.png"))])[..., None]


@pytest.mark.parametrize("preset", PRESETS)
def test_bytes_are_pixels(seen, noise, preset):
    pixels = noise(3, 5, 7, 3)
    want = PRESETS[preset](pixels)
    np.testing.assert_allclose(seen(pixels, f"--preprocess={preset}"), want, atol=2e-5)
    planar = seen(pixels.transpose(0, 3, 1, 2), f"--preprocess={preset}")
    np.testing.assert_allclose(planar, want.transpose(0, 3, 1, 2), atol=2e-5)


@pytest.mark.parametrize("colour", ["bgr", "grey"])
def test_bytes_get_the_colours_that_a_picture_does(seen, preprocess, noise, colour):
    pixels, flags = noise(5, 7, 3), ["--preprocess=torch", f"--colour={colour}"]
    np.testing.assert_allclose(seen(pixels[None], *flags), preprocess([pixels], pixels.shape, *flags), atol=1e-6)


def test_uint16_is_pixels_where_the_scale_is_for_stored_levels(seen):
    levels = np.arange(0, 4096, 64, np.uint16).reshape(1, 8, 8, 1)
    np.testing.assert_allclose(seen(levels, "--scale=1/4095"), levels / 4095, atol=1e-6)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64"])
def test_other_integers_could_be_either(seen, refusal, noise, dtype):
    numbers = (noise(1, 5, 7, 3) // 2).astype(dtype)
    message = refusal(numbers, "--preprocess=tf")
    assert all(word in message for word in ["x.npy", dtype, "uint8", "float32"])
    np.testing.assert_array_equal(seen(numbers, "--preprocess=raw"), numbers)


def test_with_no_preprocessing_bytes_are_cast_as_keras_casts_them(seen, refusal, noise):
    pixels = noise(2, 5, 7, 3)
    np.testing.assert_array_equal(seen(pixels), pixels)
    assert "--preprocess" in refusal(pixels, "--colour=bgr")


def test_verify_and_calibration_scale_bytes(kiln, demo, garments):
    model = [demo / "fashion.h5", "--preprocess=tf", "--tune=none"]
    want = kiln.predict(model[0], np.float32(garments / 127.5 - 1))
    np.savez(kiln.folder / "want.npz", **want)
    np.save(kiln.folder / "bytes.npy", garments)
    kiln("verify", *model, "bytes.npy", "--expect=want.npz")

    kiln("build", *model, "--precision=int8", "--calibrate=bytes.npy", "--tolerance=0.1", "-o", "int8.plan")
    kiln("run", "int8.plan", demo / "images", "--save=got.npz")
    kiln.assert_close(np.load(kiln.folder / "got.npz")["garment"], want["garment"], 0.1)

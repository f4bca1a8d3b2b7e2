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


def test_with_no_preprocessing_bytes_are_cast_as_keras_casts_them(kiln, fixtures, seen, refusal, noise):
    pixels = noise(2, 5, 7, 3)
    np.testing.assert_array_equal(seen(pixels), pixels)
    assert "--preprocess" in refusal(pixels, "--colour=bgr")
    assert "fed as they are" in kiln("run", fixtures / "identity.h5", "x.npy").stderr
    assert "fed as they are" not in kiln("run", fixtures / "identity.h5", "x.npy", "--preprocess=tf").stderr


def test_verify_and_calibration_scale_bytes(kiln, demo, garments):
    model = [demo / "fashion.h5", "--preprocess=tf", "--tune=none"]
    want = kiln.predict(model[0], np.float32(garments / 127.5 - 1))
    np.savez(kiln.folder / "want.npz", **want)
    np.save(kiln.folder / "bytes.npy", garments)
    kiln("verify", *model, "bytes.npy", "--expect=want.npz")

    kiln("build", *model, "--precision=int8", "--calibrate=bytes.npy", "--tolerance=0.1", "-o", "int8.plan")
    kiln("run", "int8.plan", demo / "images", "--save=got.npz")
    kiln.assert_close(np.load(kiln.folder / "got.npz")["garment"], want["garment"], 0.1)


# Data in the unit range could be a bright picture under tf or torch, and data for tf a dull one under torch.
UNCERTAIN = {("unit", "tf"), ("unit", "torch"), ("tf", "torch")}


@pytest.mark.parametrize("preset", PRESETS)
def test_floats_for_another_preset_are_refused(seen, refusal, noise, preset):
    pixels = noise(2, 48, 48, 3)
    for made_for, scale in PRESETS.items():
        values = np.float32(scale(pixels))
        if made_for == preset or (made_for, preset) in UNCERTAIN:
            np.testing.assert_array_equal(seen(values, f"--preprocess={preset}"), values)
        else:
            message = refusal(values, f"--preprocess={preset}")
            assert all(word in message for word in ["x.npy", "range", "uint8"]), made_for


def test_sound_floats_that_leave_the_range_are_fed(seen, noise):
    random = np.random.default_rng(0)
    pixels, grain = noise(2, 16, 16, 3), random.normal(size=(2, 16, 16, 3))
    holes = np.where(grain > 2, np.nan, np.where(grain < -2, np.inf, pixels / 255))
    cases = [
        (pixels / 255 + grain / 2, "--preprocess=unit"),
        (pixels / 255 * 1.5, "--preprocess=unit"),
        (holes, "--preprocess=unit"),
        (grain, "--preprocess=tf"),
        (pixels + 30 * grain, "--preprocess=raw"),
        (pixels > 200, "--preprocess=raw"),
        (pixels * 0, "--preprocess=caffe"),
        (pixels / 255, "--scale=1/4095"),
        (grain, "--mean=2048", "--std=1024"),
        (pixels * 200.0, "--scale=1"),
    ]
    for values, *flags in cases:
        np.testing.assert_array_equal(seen(np.float32(values), *flags), np.float32(values), err_msg=str(flags))


def test_a_scaling_that_was_only_read_from_the_model_refuses_nothing(kiln, fixtures, noise):
    values = np.float32(noise(1, 6, 8, 3)) * 100
    np.testing.assert_allclose(kiln.predict(fixtures / "rescaling.h5", values)["scaled"], values / 255, rtol=1e-6)


def test_plans_verify_and_calibration_refuse_unscaled_floats(kiln, demo, demo_plan, garments):
    np.save(kiln.folder / "x.npy", np.float32(garments))
    int8 = [demo / "fashion.h5", "--preprocess=tf", "--precision=int8", "--calibrate=x.npy", "-o", "int8.plan"]
    for words in (["run", demo_plan, "x.npy"], ["verify", demo_plan, "x.npy"], ["build", *int8]):
        assert "0 to 255, but the preprocessing's range is -1 to 1" in kiln.fails(*words)

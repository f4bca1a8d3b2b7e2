"""Preprocessing against the libraries that it follows."""

import numpy as np
import pytest
from PIL import Image, ImageOps
from PIL import __version__ as pillow_version

# Enlarging, shrinking, one of each, whole factors, the same size, and a single pixel.
HEIGHT, WIDTH = 30, 45
SIZES = [
    (7, 11),
    (29, 44),
    (31, 46),
    (97, 203),
    (20, 130),
    (111, 17),
    (60, 90),
    (61, 60),
    (90, 135),
    (15, 15),
    (30, 45),
    (1, 1),
]
PILLOW = {"pillow-nearest": Image.NEAREST, "pillow-bilinear": Image.BILINEAR, "pillow-bicubic": Image.BICUBIC}


def differences(preprocess, noise, mode, channels, resize):
    pictures = [noise(*size, 3) if channels == 3 else noise(*size) for size in SIZES]
    got = preprocess(pictures, (HEIGHT, WIDTH, channels), f"--resize={mode}")
    return np.abs(got - np.stack([np.asarray(resize(picture)).reshape(got.shape[1:]) for picture in pictures]))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("mode", PILLOW)
def test_pillow(preprocess, noise, mode, channels):
    def resize(picture):
        image = Image.fromarray(picture)
        if int(pillow_version.split(".")[0]) < 13 and picture.shape[:2] in [(111, 17), (61, 60)]:
            image = image.resize((image.width, HEIGHT), PILLOW[mode])  # the order that later versions choose for these
        return image.resize((WIDTH, HEIGHT), PILLOW[mode])

    off = differences(preprocess, noise, mode, channels, resize)
    assert off.max() <= (0 if mode == "pillow-nearest" else 1)
    assert off.mean() < 0.02


@pytest.mark.frameworks
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("mode", ["linear", "area"])
def test_opencv(preprocess, noise, mode, channels):
    cv2 = pytest.importorskip("cv2")
    method = {"linear": cv2.INTER_LINEAR, "area": cv2.INTER_AREA}[mode]
    resize = lambda picture: cv2.resize(picture, (WIDTH, HEIGHT), interpolation=method)
    assert differences(preprocess, noise, f"opencv-{mode}", channels, resize).max() <= 1


@pytest.mark.frameworks
@pytest.mark.parametrize("channels", [1, 3])
def test_tensorflow(preprocess, noise, channels):
    tf = pytest.importorskip("tensorflow")
    resize = lambda picture: tf.image.resize(np.atleast_3d(picture), (HEIGHT, WIDTH))
    assert differences(preprocess, noise, "tf-bilinear", channels, resize).max() <= 0.01


@pytest.mark.frameworks
def test_the_default_is_what_keras_loads_from_a_folder(kiln, preprocess, noise):
    keras = pytest.importorskip("keras")
    got = preprocess([noise(97, 203, 3)], (HEIGHT, WIDTH, 3))
    (want,) = keras.utils.image_dataset_from_directory(kiln.folder, labels=None, image_size=(HEIGHT, WIDTH))
    np.testing.assert_allclose(got, want, atol=0.01)


def test_a_build_names_the_whole_preprocessing_and_the_plan_keeps_it(kiln, fixtures):
    flags = ["--shape=Nx4x4x3", "--preprocess=caffe", "--fit=letterbox:114", "--tune=none"]
    steps = "colour bgr, fit letterbox:114, resize tf-bilinear, scale 1, mean 103.939,116.779,123.68 (-123.7 to 151.1)"
    assert steps in kiln("build", fixtures / "identity.h5", *flags, "-o", "m.plan").stderr
    assert steps in kiln("inspect", "m.plan").stdout
    kiln("verify", "m.plan", "--resize=tf-bilinear")
    assert "built with --resize tf-bilinear" in kiln.fails("verify", "m.plan", "--resize=pillow-bilinear", status=2)


@pytest.mark.frameworks
@pytest.mark.parametrize("preset", ["tf", "torch", "caffe"])
def test_presets_are_those_of_keras(preprocess, noise, preset):
    keras = pytest.importorskip("keras")
    picture = noise(5, 6, 3)
    want = keras.applications.imagenet_utils.preprocess_input(picture[None].astype("f4"), mode=preset)
    np.testing.assert_allclose(preprocess([picture], picture.shape, f"--preprocess={preset}"), want, atol=2e-5)


@pytest.mark.frameworks
def test_centre_crop_is_smart_resize(preprocess, noise):
    tf = pytest.importorskip("tensorflow")
    pictures = [noise(*size, 3) for size in SIZES[:-1]]
    got = preprocess(pictures, (HEIGHT, WIDTH, 3), "--fit=centre-crop", "--resize=tf-bilinear")
    want = [tf.keras.preprocessing.image.smart_resize(picture.astype("f4"), (HEIGHT, WIDTH)) for picture in pictures]
    np.testing.assert_allclose(got, np.stack(want), atol=0.01)


@pytest.mark.parametrize(
    ("fit", "size", "rows", "columns"),
    [
        ("centre-crop", (10, 41), slice(0, 10), slice(10, 30)),
        ("centre-crop", (25, 20), slice(7, 17), slice(0, 20)),
        ("bottom-crop", (25, 20), slice(15, 25), slice(0, 20)),
        ("bottom-crop", (10, 41), slice(0, 10), slice(10, 30)),
    ],
)
def test_crops(preprocess, noise, fit, size, rows, columns):
    picture = noise(*size, 3)
    np.testing.assert_array_equal(preprocess([picture], (10, 20, 3), f"--fit={fit}")[0], picture[rows, columns])


@pytest.mark.parametrize(("fit", "level"), [("letterbox", 0), ("letterbox:114", 114)])
def test_letterbox(preprocess, noise, fit, level):
    pictures = [noise(45, 80, 3), noise(70, 31, 3), noise(5, 10, 3)]
    want = [ImageOps.pad(Image.fromarray(p), (32, 32), Image.BILINEAR, (level,) * 3) for p in pictures]
    got = preprocess(pictures, (32, 32, 3), f"--fit={fit}", "--preprocess=unit", "--resize=pillow-bilinear")
    np.testing.assert_allclose(got * 255, np.stack(want), atol=1.001)


def test_scale_mean_and_std_apply_to_the_channels_of_the_input(preprocess, noise):
    picture = noise(4, 5, 3)
    got = preprocess([picture], picture.shape, "--scale=1/255", "--mean=0.1,0.2,0.3", "--std=2", "--colour=bgr")
    np.testing.assert_allclose(got[0], (picture[..., ::-1] / 255 - [0.1, 0.2, 0.3]) / 2, atol=1e-6)


def test_grey_comes_before_the_resize_as_in_load_img(preprocess, noise):
    picture = noise(40, 53, 3)
    want = np.asarray(Image.fromarray(picture).convert("L").resize((9, 7), Image.NEAREST))[..., None]
    np.testing.assert_array_equal(preprocess([picture], (7, 9, 1), "--resize=pillow-nearest")[0], want)
    thrice = preprocess([picture], (7, 9, 3), "--resize=pillow-nearest", "--colour=grey")[0]
    np.testing.assert_array_equal(thrice, want.repeat(3, axis=2))


def test_planar_input(kiln, fixtures, noise):
    picture = noise(6, 8, 3)
    Image.fromarray(picture).save(kiln.folder / "a.png")
    kiln("run", fixtures / "rescaling.h5", "a.png", "--input-layout=nchw", "--preprocess=raw", "--save=out.npz")
    np.testing.assert_allclose(np.load(kiln.folder / "out.npz")["scaled"][0], picture / 255, atol=1e-6)


def test_a_model_that_scales_its_own_input_needs_no_preset(kiln, fixtures, noise):
    picture = noise(6, 8, 3)
    Image.fromarray(picture).save(kiln.folder / "a.png")
    kiln("run", fixtures / "rescaling.h5", "a.png", "--save=out.npz")
    np.testing.assert_allclose(np.load(kiln.folder / "out.npz")["scaled"][0], picture / 255, atol=1e-6)


def test_any_other_model_lists_the_presets(kiln, demo):
    message = kiln.fails("run", demo / "fashion.h5", demo / "images")
    assert all(word in message for word in ["fashion.h5", "--preprocess", "tf", "caffe", "torch", "unit", "raw"])


def test_colour_means_do_not_suit_a_grey_input(kiln, demo):
    assert "grey" in kiln.fails("run", demo / "fashion.h5", demo / "images", "--preprocess=caffe")

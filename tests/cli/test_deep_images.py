"""Pictures of more than 8 bits."""

import numpy as np
import pytest
from PIL import Image, ImageOps

HEIGHT, WIDTH = 12, 17
SIZES = [(7, 11), (12, 17), (40, 61), (9, 50)]


@pytest.fixture
def levels():
    random = np.random.default_rng(3)
    return lambda *shape: random.integers(0, 4096, shape, np.uint16)


def write_pnm(path, levels, white):
    kind = 5 if levels.ndim == 2 else 6
    path.write_bytes(f"P{kind} {levels.shape[1]} {levels.shape[0]} {white}\n".encode() + levels.astype(">u2").tobytes())
    return path


@pytest.mark.parametrize(
    ("flags", "scaled"),
    [
        (["--scale=1/4095"], lambda x, white: x / 4095),
        (["--scale=1"], lambda x, white: x),
        (["--scale=1", "--mean=100", "--std=50"], lambda x, white: (x - 100.0) / 50),
        (["--preprocess=unit"], lambda x, white: x / white),
        (["--scale=1/255"], lambda x, white: x / white),
        (["--preprocess=tf"], lambda x, white: x / white * 2 - 1),
        (["--preprocess=raw", "--mean=100"], lambda x, white: x / white * 255 - 100),
    ],
)
def test_what_the_scaling_is_given(kiln, preprocess, levels, flags, scaled):
    x = levels(HEIGHT, WIDTH)
    got = preprocess([x, write_pnm(kiln.folder / "a.pgm", x, 4095)], (HEIGHT, WIDTH, 1), *flags)[..., 0]
    np.testing.assert_allclose(got, [scaled(x, 65535), scaled(x, 4095)], rtol=1e-5, atol=1e-5)
    assert len(np.unique(got[0])) == len(np.unique(x))


def test_numbers_that_could_be_for_either_depth_are_refused(kiln, fixtures, levels):
    Image.fromarray(levels(HEIGHT, WIDTH)).save(kiln.folder / "a.png")
    message = kiln.fails("run", fixtures / "identity.h5", "a.png", "--mean=100", "--std=50")
    assert all(word in message for word in ["a.png", "8 bits", "--scale 1", "--preprocess raw"])


def test_colours_fit_and_layout(kiln, preprocess, levels):
    x = levels(HEIGHT, WIDTH, 3)
    file = write_pnm(kiln.folder / "a.ppm", x, 4095)
    np.testing.assert_array_equal(preprocess([file], x.shape, "--scale=1", "--colour=bgr")[0], x[..., ::-1])
    np.testing.assert_array_equal(preprocess([file], (3, HEIGHT, WIDTH), "--scale=1")[0], x.transpose(2, 0, 1))
    np.testing.assert_array_equal(preprocess([file], (HEIGHT, 7, 3), "--scale=1", "--fit=centre-crop")[0], x[:, 5:12])
    boxed = preprocess([file], (HEIGHT + 4, WIDTH, 3), "--scale=1", "--fit=letterbox:9")[0]
    np.testing.assert_array_equal(boxed, np.pad(x, [(2, 2), (0, 0), (0, 0)], constant_values=9))
    grey = preprocess([file], (HEIGHT, WIDTH, 1), "--scale=1")[0, ..., 0]
    np.testing.assert_allclose(grey, x @ [0.299, 0.587, 0.114], atol=0.55)


def test_exif_orientation(kiln, preprocess, levels):
    exif = Image.Exif()
    exif[0x112] = 6
    Image.fromarray(levels(WIDTH, HEIGHT)).save(kiln.folder / "a.png", exif=exif)
    want = ImageOps.exif_transpose(Image.open(kiln.folder / "a.png"))
    np.testing.assert_array_equal(preprocess(["a.png"], (HEIGHT, WIDTH, 1), "--scale=1")[0, ..., 0], want)


def largest_difference(preprocess, levels, mode, resize):
    pictures = [levels(*size) for size in SIZES]
    got = preprocess(pictures, (HEIGHT, WIDTH, 1), "--scale=1", f"--resize={mode}")[..., 0]
    return np.abs(got - np.stack([np.reshape(resize(picture), (HEIGHT, WIDTH)) for picture in pictures])).max()


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_pillow(preprocess, levels, mode):
    resize = lambda picture: np.asarray(Image.fromarray(picture).resize((WIDTH, HEIGHT), getattr(Image, mode.upper())))
    assert largest_difference(preprocess, levels, f"pillow-{mode}", resize) <= 1


@pytest.mark.frameworks
def test_tensorflow_and_opencv(preprocess, levels):
    tf, cv2 = pytest.importorskip("tensorflow"), pytest.importorskip("cv2")
    resize = lambda picture: tf.image.resize(picture[..., None], (HEIGHT, WIDTH))
    assert largest_difference(preprocess, levels, "tf-bilinear", resize) <= 0.05
    for mode, method in [("linear", cv2.INTER_LINEAR), ("area", cv2.INTER_AREA)]:
        resize = lambda picture, method=method: cv2.resize(picture, (WIDTH, HEIGHT), interpolation=method)
        assert largest_difference(preprocess, levels, f"opencv-{mode}", resize) <= 1

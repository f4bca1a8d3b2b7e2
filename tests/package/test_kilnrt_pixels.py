"""One picture gives one answer from Python, whether it comes as a path, a Pillow image or an array."""

import io

import numpy as np
import pytest
from kilnrt_support import DEMO, EXPECTED, ROOT, import_kilnrt, pictures
from PIL import Image, ImageOps

kilnrt = import_kilnrt()
RANDOM = np.random.default_rng(0)


def echo(channels, **options):
    """An engine that hands back what the preprocessing made of a picture, at 6x9."""
    model = ROOT / "tests/cli/fixtures/identity.h5"
    return kilnrt.build(model, shape=(None, 6, 9, channels), tune="none", **options)


def test_bytes_are_pixels_in_predict_and_calibration(kiln):
    pixels, options = pictures()[..., None], {"preprocess": "tf", "tune": "none"}
    engine = kilnrt.build(DEMO / "fashion.h5", **options)
    kiln.assert_close(engine.predict(pixels), EXPECTED)
    with pytest.raises(kilnrt.ShapeError, match="uint8"):
        engine.predict(pixels.astype(np.int64))
    int8 = kilnrt.build(DEMO / "fashion.h5", precision="int8", calibrate=iter([pixels]), tolerance=0.1, **options)
    kiln.assert_close(int8.predict_images(pictures()), EXPECTED, 0.1)


@pytest.mark.parametrize("kind", ["jpg", "png"])
def test_a_pillow_image_is_turned_upright_once(tmp_path, kind):
    engine, path = echo(3, preprocess="raw"), tmp_path / f"a.{kind}"
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        Image.fromarray(RANDOM.integers(0, 256, (6, 9, 3) if orientation < 5 else (9, 6, 3), np.uint8)).save(
            path, exif=exif
        )
        upright = ImageOps.exif_transpose(Image.open(path))
        got = engine.predict_images([path, Image.open(path), Image.open(path).convert("RGBA"), upright])
        np.testing.assert_allclose(got, [np.asarray(upright)] * 4, atol=1)
        np.testing.assert_array_equal(engine.predict_frame(Image.open(path))[0], upright)


@pytest.mark.parametrize(("options", "white"), [({"scale": "1/4095"}, 4095), ({"preprocess": "unit"}, 65535)])
def test_deep_pictures_keep_their_levels(tmp_path, options, white):
    engine, levels = echo(1, **options), RANDOM.integers(0, 4096, (6, 9), np.uint16)
    forms = [levels, levels.astype(">u2"), np.dstack([levels] * 4), np.asfortranarray(levels), Image.fromarray(levels)]
    for name in "a.png", "a.pgm":
        Image.fromarray(levels).save(tmp_path / name)
        forms += [tmp_path / name, Image.open(tmp_path / name), Image.open(io.BytesIO((tmp_path / name).read_bytes()))]
    np.testing.assert_allclose(engine.predict_images(forms)[..., 0], [levels / white] * len(forms), rtol=1e-6)
    boxed = engine.predict_frame(np.pad(levels, 2)[1:], [(2, 1, 9, 6)])
    np.testing.assert_allclose(boxed[0, ..., 0], levels / white, rtol=1e-6)


def test_a_pillow_image_that_is_not_yet_read_keeps_what_pillow_would_cut(tmp_path):
    levels = RANDOM.integers(0, 4096, (6, 9, 3), np.uint16)
    (tmp_path / "a.ppm").write_bytes(b"P6 9 6 4095\n" + levels.astype(">u2").tobytes())
    engine, image = echo(3, scale="1"), Image.open(tmp_path / "a.ppm")
    np.testing.assert_array_equal(engine.predict_images(image)[0], levels)
    image.paste((1, 2, 3), (0, 0, 9, 6))
    np.testing.assert_array_equal(engine.predict_images(image)[0], np.full_like(levels, (1, 2, 3)))


def test_a_deep_frame_in_bgr():
    levels = RANDOM.integers(0, 65536, (6, 9, 3), np.uint16)
    np.testing.assert_array_equal(echo(3, scale="1").predict_frame(levels, pixels="bgr")[0], levels[..., ::-1])

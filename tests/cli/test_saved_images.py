"""--save-images: what the pictures show, and which files they may replace."""

import numpy as np
import pytest
from PIL import Image

PASCAL = np.uint8([[0, 0, 0], [128, 0, 0], [0, 128, 0], [128, 128, 0], [0, 0, 128]])


@pytest.fixture
def picture(kiln, noise):
    """The pixels of in/a.png."""
    pixels = noise(5, 5, 3)
    (kiln.folder / "in").mkdir()
    Image.fromarray(pixels).save(kiln.folder / "in/a.png")
    return pixels


@pytest.fixture
def copy(kiln, fixtures):
    """Runs a model that hands back its pictures."""
    model = [fixtures / "identity.h5", "--shape=Nx5x5x3", "--preprocess=unit"]
    return lambda *words, **options: kiln("run", *model, *words, **options)


def saved(kiln, folder="out"):
    return {file.name: np.asarray(Image.open(file)) for file in sorted((kiln.folder / folder).glob("0*.png"))}


def test_levels_follow_the_range(kiln, fixtures, picture):
    words = ["run", fixtures / "identity.h5", "in/a.png", "--preprocess=tf", "--save-images=out"]
    assert "--image-range" in kiln.fails(*words)
    kiln(*words, "--image-range=-1,1")
    np.testing.assert_array_equal(saved(kiln)["000000-a-same.png"], picture)


def test_a_little_overshoot_is_clipped(kiln, fixtures):
    np.save(kiln.folder / "mask.npy", np.float32([0, 0.5, 1, 1.1]).reshape(1, 2, 2, 1))
    assert "clip" in kiln("run", fixtures / "identity.h5", "mask.npy", "--save-images=out").stderr
    np.testing.assert_array_equal(saved(kiln)["000000-mask-same.png"], [[0, 128], [255, 255]])


def test_a_bgr_network_gives_bgr_pictures(kiln, copy, picture):
    copy("in", "--colour=bgr", "--save-images=out")
    np.testing.assert_array_equal(saved(kiln)["000000-a-same.png"], picture)


def test_a_layout_that_nothing_shows_is_refused(kiln, fixtures):
    np.save(kiln.folder / "scores.npy", np.zeros((1, 5, 5, 5), "f4"))
    assert "first or last" in kiln.fails("run", fixtures / "identity.h5", "scores.npy", "--save-images=out")


@pytest.mark.frameworks
def test_the_ops_tell_the_layout_and_the_plan_keeps_it(kiln, picture):
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(1)
    layers, image = keras.layers, keras.Input((5, 5, 3))
    scores = layers.Conv2D(5, 1, name="mask-1")(image)
    planar = lambda x, name: layers.Permute((3, 1, 2), name=name)(x)
    model = keras.Model(image, [scores, planar(scores, "mask_1"), planar(image, "copy")])
    model.save(kiln.folder / "m.keras")
    kiln("build", "m.keras", "--preprocess=unit", "--tune=none", "-o", "m.plan")
    kiln("run", "m.plan", "in", "--save-images=out")

    classes = PASCAL[np.argmax(model(picture[None] / 255)[0][0], -1)]
    want = {"000000-a-copy.png": picture, "000000-a-mask_1-2.png": classes, "000000-a-mask_1.png": classes}
    np.testing.assert_equal(saved(kiln), want)


@pytest.mark.frameworks
def test_the_ops_tell_the_layout_of_the_input(kiln, noise):
    keras = pytest.importorskip("keras")
    pixels = noise(4, 3, 3)
    Image.fromarray(pixels).save(kiln.folder / "a.png")

    def save(shape, order):
        image = keras.Input(shape)
        result = keras.layers.UpSampling2D(name="out")(keras.layers.Permute(order)(image))
        keras.Model(image, result).save(kiln.folder / "m.keras")

    for shape in (3, 4, 3), (3, None, None):
        save(shape, (2, 3, 1))
        kiln("run", "m.keras", "a.png", "--preprocess=raw", "--save=out.npz")
        np.testing.assert_array_equal(np.load(kiln.folder / "out.npz")["out"][0, ::2, ::2], pixels)
    save((3, 4, 8), (1, 2, 3))
    assert "8 channels" in kiln.fails("run", "m.keras", "a.png", "--preprocess=raw")


@pytest.mark.parametrize("folder", ["in", "in/shown", "./in/../in/"])
def test_its_own_pictures_are_not_read_again(kiln, copy, picture, folder):
    for _ in range(3):
        assert len(copy("in", f"--save-images={folder}", "--json").stdout.split('"file"')) == 2
    assert list(saved(kiln, folder)) == ["000000-a-same.png"]
    own = f"{folder}/000000-a-same.png"
    assert "another folder" in copy(own, f"--save-images={folder}", status=1).stderr
    copy(own, "--save-images=out")
    np.testing.assert_equal(saved(kiln), {"000000-000000-a-same-same.png": picture})


def test_only_a_picture_from_the_same_source_is_replaced(kiln, copy, picture):
    Image.fromarray(255 - picture).save(kiln.folder / "a.png")
    copy("in/a.png", "--save-images=out")
    assert "000000-a-same.png" in copy("a.png", "--save-images=out", status=1).stderr
    np.testing.assert_equal(saved(kiln), {"000000-a-same.png": picture})

    Image.fromarray(picture // 2).save(kiln.folder / "in/a.png")
    copy(kiln.folder / "in", "--save-images=out")
    np.testing.assert_equal(saved(kiln), {"000000-a-same.png": picture // 2})

    Image.fromarray(picture).save(kiln.folder / "out/000000-a-same.png")
    copy("in", "--save-images=out", status=1)
    np.testing.assert_equal(saved(kiln), {"000000-a-same.png": picture})

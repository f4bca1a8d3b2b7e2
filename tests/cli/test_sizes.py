"""`kiln run` on pictures and arrays of mixed sizes. The network gives back its input, so NumPy knows the results."""

import numpy as np
import pytest
from PIL import Image

SIZES = [(5, 9), (5, 9), (12, 7), (3, 3), (1, 20)]
FLAGS = ("--shape=NxHxWx3", "--preprocess=raw")


@pytest.fixture
def photos(kiln, noise):
    (kiln.folder / "photos").mkdir()
    pixels = [noise(*size, 3) for size in SIZES]
    for index, picture in enumerate(pixels):
        Image.fromarray(picture).save(kiln.folder / f"photos/{index}.png")
    return pixels


def assert_saved(kiln, want):
    """The first two have one size, and so share an array."""
    saved = np.load(kiln.folder / "out.npz")
    assert list(saved) == ["same", "same@2", "same@3", "same@4"]
    for got, expected in zip([sample for array in saved.values() for sample in array], want, strict=True):
        np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("through_plan", [False, True])
def test_each_picture_of_a_folder_runs_at_its_own_size(kiln, fixtures, photos, through_plan):
    source = (fixtures / "identity.h5", *FLAGS)
    if through_plan:
        kiln("build", *source, "-o", "any.plan")
    kiln("run", *(["any.plan"] if through_plan else source), "photos", "--save=out.npz")
    assert_saved(kiln, photos)


def test_padding_goes_right_and_below_up_to_a_multiple(kiln, fixtures, photos):
    kiln("build", fixtures / "identity.h5", *FLAGS, "--fit=pad:4", "-o", "any.plan")
    kiln("run", "any.plan", "photos", "--save=out.npz")
    assert_saved(kiln, [np.pad(x, [(0, -x.shape[0] % 4), (0, -x.shape[1] % 4), (0, 0)]) for x in photos])


@pytest.mark.parametrize("flag", ["--fit=centre-crop", "--fit=letterbox", "--resize=pillow-nearest"])
def test_a_fit_that_would_do_nothing_is_refused(kiln, fixtures, flag):
    assert "would do nothing" in kiln.fails("build", fixtures / "identity.h5", *FLAGS, flag, "-o", "any.plan")


def test_free_channels_cannot_take_pictures(kiln, fixtures):
    assert "NxHxWxC" in kiln.fails("build", fixtures / "identity.h5", "--preprocess=raw", "-o", "any.plan")


def test_padding_never_crops(kiln, fixtures, photos):
    flags = ("--shape=Nx8x8x3", "--preprocess=raw", "--fit=pad:4")
    assert "cannot be padded" in kiln("run", fixtures / "identity.h5", *flags, "photos/0.png", status=1).stderr


def test_a_picture_that_breaks_a_rule_is_reported_and_the_others_are_kept(kiln, fixtures, photos):
    flags = ("--shape=NxSxSx3", "--preprocess=raw", "--save=out.npz")
    errors = kiln("run", fixtures / "identity.h5", *flags, "photos", status=1).stderr
    assert "2.png" in errors and "4 of 5 images" in errors
    np.testing.assert_array_equal(np.load(kiln.folder / "out.npz")["same"], [photos[3]])


def test_arrays_of_mixed_sizes_leave_the_sizes_free(kiln, fixtures, photos):
    for index, picture in enumerate(photos):
        np.save(kiln.folder / f"{index}.npy", picture[None].astype(np.float32))
    kiln("run", fixtures / "identity.h5", *(f"{index}.npy" for index in range(len(photos))), "--save=out.npz")
    assert_saved(kiln, photos)

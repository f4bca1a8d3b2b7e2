"""Truncated and byte-flipped Keras files."""

import shutil
import zipfile
from pathlib import Path

import pytest
from damage import assert_survives_damage, counts

TESTS = Path(__file__).parent.parent
FIXTURES = TESTS / "keras_import" / "fixtures"
BUILD = ["build", "--device=cpu", "--tune=none", "-o", "model.plan"]


@counts
@pytest.mark.parametrize(
    "path",
    [
        FIXTURES / "keras_1_theano.h5",
        FIXTURES / "listed_keras_2.h5",
        FIXTURES / "listed_keras_3.h5",
        FIXTURES / "plain_repacked.h5",
        FIXTURES / "masks_keras_3.16.0.keras",
        TESTS / "python" / "models" / "keras_2.h5",
    ],
    ids=lambda path: path.name,
)
def test_damaged_models(kiln, path, count):
    shutil.copy(path, kiln.folder)
    assert assert_survives_damage(kiln, path.name, [*BUILD, path.name], count)


@counts
@pytest.mark.parametrize("half", [0, 1], ids=["architecture", "weights"])
@pytest.mark.parametrize(
    "names",
    [("separate_keras_3.json", "separate_keras_3.weights.h5"), ("keras_2.2.4.yaml", "keras_2.2.4.weights.hdf5")],
    ids=["json", "yaml"],
)
def test_damaged_halves_of_models(kiln, names, half, count):
    for name in names:
        shutil.copy(FIXTURES / name, kiln.folder)
    assert assert_survives_damage(kiln, names[half], [*BUILD, names[0], "--weights", names[1]], count)


@counts
@pytest.mark.parametrize("entry", ["config.json", "model.weights.h5"])
def test_damage_that_no_checksum_of_an_archive_hides(kiln, entry, count):
    zipfile.ZipFile(FIXTURES / "masks_keras_3.16.0.keras").extractall(kiln.folder / "model")
    assert assert_survives_damage(kiln, f"model/{entry}", [*BUILD, "model"], count)

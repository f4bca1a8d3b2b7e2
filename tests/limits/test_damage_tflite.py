"""Truncated and byte-flipped copies of TFLite files, TensorFlow.js models and archives."""

import shutil

import pytest
from damage import assert_survives_damage, counts

BUILD = ("--device", "cpu", "--tune", "none", "-o", "model.plan")


@counts
@pytest.mark.parametrize("name", ["detection", "flow", "int8", "lstm", "metadata", "sparse", "warps"])
def test_damaged_tflite(kiln, name, count):
    shutil.copy(kiln.root / f"tests/tflite_import/fixtures/{name}.tflite", kiln.folder / "m.tflite")
    assert assert_survives_damage(kiln, "m.tflite", ["build", "m.tflite", *BUILD], count) > 0


@counts
@pytest.mark.parametrize("file", ["model.json", "weights.bin"])
def test_damaged_tfjs(kiln, file, count):
    shutil.copytree(kiln.root / "tests/tfjs_import/fixtures/layers", kiln.folder / "m")
    assert assert_survives_damage(kiln, f"m/{file}", ["build", "m", *BUILD], count) > 0


@counts
@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_damaged_archives(kiln, monkeypatch, kind, count):
    (kiln.folder / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(kiln.folder / "temporary"))
    archive = shutil.make_archive(kiln.folder / "m", kind, kiln.root / "tests/tfjs_import/fixtures/layers")
    assert assert_survives_damage(kiln, archive, ["build", archive, *BUILD], count) > 0
    assert list((kiln.folder / "temporary").iterdir()) == []

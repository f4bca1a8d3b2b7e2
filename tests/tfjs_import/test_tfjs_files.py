"""Layers models in TensorFlow.js's own layout, against Keras's results, and the ways of storing their weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

FIXTURES = Path(__file__).parent / "fixtures"


def expected(name):
    saved = json.loads((FIXTURES / name / "expected.json").read_text())
    return np.float32(saved["x"]), np.float32(saved["y"])


def run(kiln, model, name="layers"):
    [y] = kiln.predict(model, expected(name)[0], "--device=cpu").values()
    return y


def read(name):
    """The document, and its weights by name."""
    document = json.loads((FIXTURES / name / "model.json").read_text())
    values, weights = np.fromfile(FIXTURES / name / "weights.bin", np.float32), {}
    for entry in document["weightsManifest"][0]["weights"]:
        own, values = np.split(values, [np.prod(entry["shape"])])
        weights[entry["name"]] = own.reshape(entry["shape"])
    return document, weights


def write(kiln, document, entries, content, shard_bytes=1 << 22):
    paths = []
    for start in range(0, len(content), shard_bytes):
        paths.append(f"group1-shard{len(paths) + 1}.bin")
        (kiln.folder / paths[-1]).write_bytes(content[start : start + shard_bytes])
    document = {**document, "weightsManifest": [{"paths": paths, "weights": entries}]}
    (kiln.folder / "model.json").write_text(json.dumps(document))
    return "model.json"


def write_plain(kiln, document, weights, **options):
    entries = [{"name": name, "shape": array.shape, "dtype": "float32"} for name, array in weights.items()]
    return write(kiln, document, entries, b"".join(array.tobytes() for array in weights.values()), **options)


@pytest.mark.parametrize("name", ["layers", "sequences"])
def test_the_file_or_its_folder(kiln, name):
    for path in (FIXTURES / name, FIXTURES / name / "model.json"):
        kiln.assert_close(run(kiln, path, name), expected(name)[1], 1e-5)


@pytest.mark.parametrize("name", ["layers", "sequences"])
@pytest.mark.parametrize("reverse", [False, True])
def test_weights_in_any_order_and_in_shards_that_split_a_number(kiln, name, reverse):
    document, weights = read(name)
    model = write_plain(kiln, document, dict(sorted(weights.items(), reverse=reverse)), shard_bytes=333)
    kiln.assert_close(run(kiln, model, name), expected(name)[1], 1e-5)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float16"])
def test_quantised_weights_are_those_that_they_stand_for(kiln, dtype):
    document, weights = read("layers")
    entries, content, restored = [], b"", {}
    for name, array in weights.items():
        quantization, stored = {"dtype": dtype}, array.astype(np.float16)
        restored[name] = np.float32(stored)
        if dtype != "float16":
            least, scale = float(array.min()), float(np.ptp(array)) / np.iinfo(dtype).max
            quantization, stored = {**quantization, "min": least, "scale": scale}, np.rint((array - least) / scale)
            restored[name] = np.float32(np.float64(stored) * scale + least)
        entries.append({"name": name, "shape": array.shape, "dtype": "float32", "quantization": quantization})
        content += stored.astype(dtype).tobytes()
    got = run(kiln, write(kiln, document, entries, content))
    np.testing.assert_array_equal(got, run(kiln, write_plain(kiln, document, restored)))
    kiln.assert_close(got, expected("layers")[1], 0.05)


def test_teachable_machines_labels(kiln):
    shutil.copytree(FIXTURES / "layers", kiln.folder / "m")
    np.save(kiln.folder / "x.npy", expected("layers")[0][:1])
    labels = ["Class 1", "thumbs up", "café"]
    (kiln.folder / "m/metadata.json").write_text(json.dumps({"tmVersion": "2.4.7", "labels": labels}))
    kiln("build", "m/model.json", "-o", "m.plan", "--device=cpu")
    assert all(label in kiln("run", "m.plan", "x.npy").stdout for label in labels)
    (kiln.folder / "m/metadata.json").write_text(json.dumps({"labels": labels[:2]}))
    assert "2 labels are left out" in kiln("run", "m", "x.npy", "--device=cpu").stderr


def test_weights_that_are_not_the_manifests_are_refused(kiln):
    document, weights = read("layers")
    shard = kiln.folder / "group1-shard1.bin"
    write_plain(kiln, document, weights)
    content = shard.read_bytes()
    for changed, words in ((content[:-4], "shorter than"), (content + bytes(4), "longer than")):
        shard.write_bytes(changed)
        assert words in kiln.fails("inspect", "model.json")
    shard.unlink()
    assert "group1-shard1.bin: it is not there" in kiln.fails("inspect", "model.json")
    stray = {**weights, "other/kernel": np.float32([1])}
    assert "other/kernel belongs to no layer" in kiln.fails("inspect", write_plain(kiln, document, stray))
    del weights["Conv1/kernel"]
    assert "another number of arrays" in kiln.fails("build", write_plain(kiln, document, weights), "-o", "m.plan")


def test_shards_are_read_once_and_only_from_the_models_folder(kiln):
    shutil.copytree(FIXTURES / "layers", kiln.folder / "m")
    shutil.copy(FIXTURES / "layers/weights.bin", kiln.folder)
    (kiln.folder / "m/link.bin").symlink_to(kiln.folder / "weights.bin")
    document = read("layers")[0]
    for paths, words in (
        (["../weights.bin"], "outside the model's folder"),
        ([str(kiln.folder / "weights.bin")], "outside the model's folder"),
        (["link.bin"], "outside the model's folder"),
        (["weights.bin", "./weights.bin"], "lists it twice"),
    ):
        document["weightsManifest"][0]["paths"] = paths
        (kiln.folder / "m/model.json").write_text(json.dumps(document))
        assert words in kiln.fails("inspect", "m")

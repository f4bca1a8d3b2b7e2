"""Files that real Keras wrote, against the outputs that it gave."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

FIXTURES = Path(__file__).parent / "fixtures"
CUSTOM = FIXTURES / "custom.h5"
NAMES = sorted(path.stem for path in FIXTURES.glob("*.npz") if path.stem != "custom_parts")


def words_for(name):
    [model] = [path for suffix in ("h5", "keras", "json", "yaml") if (path := FIXTURES / f"{name}.{suffix}").exists()]
    return [model, *(word for weights in FIXTURES.glob(f"{name}.weights.*") for word in ("--weights", weights))]


def check(kiln, name, model, *flags):
    with np.load(FIXTURES / f"{name}.npz") as arrays:
        inputs, outputs = ([arrays[key] for key in sorted(arrays) if side in key] for side in ("input", "output"))
    ports = kiln.json("inspect", model, *flags, "--json")["inputs"]
    assert len(ports) == len(inputs)
    got = kiln.predict(model, {port["name"]: x for port, x in zip(ports, inputs)}, *flags, "--device=cpu")
    assert len(got) == len(outputs)
    for (output, y), want in zip(got.items(), outputs):
        print(output)  # pytest shows it after a failure
        kiln.assert_close(y, want)


def test_the_fixtures_are_found():
    assert len(NAMES) > 15


@pytest.mark.parametrize("name", NAMES)
def test_matches_keras(kiln, name):
    check(kiln, name, *words_for(name))


@pytest.mark.parametrize("name", ["layers_keras_2", "layers_keras_3"])
def test_matches_keras_through_a_plan(kiln, name):
    kiln("build", *words_for(name), "--device=cpu", "--tune=none", "-o", "model.plan")
    check(kiln, name, "model.plan")


def test_split_lists_and_compressed_or_big_endian_arrays(kiln):
    check(kiln, "plain", FIXTURES / "plain_repacked.h5")


def test_the_kind_is_told_from_the_content(kiln):
    check(kiln, "plain", shutil.copy(FIXTURES / "plain.h5", kiln.folder / "model.keras"))
    check(kiln, "float64", shutil.copy(FIXTURES / "float64.keras", kiln.folder / "model"))


def test_an_unzipped_archive(kiln):
    zipfile.ZipFile(FIXTURES / "float64.keras").extractall(kiln.folder / "model")
    check(kiln, "float64", kiln.folder / "model")


def test_an_asset_is_not_taken_for_the_architecture(kiln):
    with zipfile.ZipFile(FIXTURES / "float64.keras") as source, zipfile.ZipFile(kiln.folder / "m.keras", "w") as copy:
        copy.writestr("assets/config.json", "{}")
        for name in source.namelist():
            copy.writestr(name, source.read(name))
    check(kiln, "float64", "m.keras")


@pytest.mark.parametrize("name", ["calls_keras_2.19.0", "paths_keras_2.13.1", "paths_keras_2.14.0"])
def test_the_parts_of_an_archive_of_keras_2_tell_their_age(kiln, name):
    zipfile.ZipFile(FIXTURES / f"{name}.keras").extractall(kiln.folder)
    check(kiln, name, "config.json", "--weights=model.weights.h5")


def test_a_flag_of_any_kind_means_what_it_does_in_python(kiln):
    text = (FIXTURES / "keras_2.2.4.yaml").read_text()
    assert "return_sequences: true" in text
    (kiln.folder / "model.yaml").write_text(text.replace("return_sequences: true", "return_sequences: 'false'"))
    check(kiln, "keras_2.2.4", "model.yaml", "--weights", FIXTURES / "keras_2.2.4.weights.hdf5")


def test_layers_of_one_name_do_not_take_the_same_weights(kiln):
    text = json.loads((FIXTURES / "keras_1_branches.json").read_text())
    first, second = re.findall(r'"dense_\d+"', text)[:2]
    assert first != second
    (kiln.folder / "renamed.json").write_text(text.replace(second, first))
    check(kiln, "keras_1_branches", "renamed.json", "--weights", FIXTURES / "keras_1_branches.weights.hdf5")


def test_weights_go_by_position_when_the_names_differ(kiln):
    text = json.loads((FIXTURES / "keras_1_branches.json").read_text())
    (kiln.folder / "renamed.json").write_text(text.replace('"dense_', '"other_'))
    check(kiln, "keras_1_branches", "renamed.json", "--weights", FIXTURES / "keras_1_branches.weights.hdf5")


@pytest.mark.parametrize("name", ["listed_keras_2", "listed_keras_3"])
def test_the_weights_of_nested_models_go_by_position_too(kiln, name):
    data = (FIXTURES / f"{name}.h5").read_bytes()
    renamed = data.replace(b'"dense_', b'"other_')  # only the architecture has names in quotes
    assert renamed != data
    (kiln.folder / "renamed.h5").write_bytes(renamed)
    check(kiln, name, "renamed.h5")


def test_a_formula_defines_an_unknown_activation(kiln):
    (kiln.folder / "custom.h5").write_bytes((FIXTURES / "plain.h5").read_bytes().replace(b'"tanh"', b'"mine"'))
    check(kiln, "plain", "custom.h5", "--layer=mine=2 * tf.sigmoid(2 * x) - 1")


def test_what_the_file_cannot_settle_is_refused(kiln):
    model = json.loads((FIXTURES / "separate_keras_3.json").read_text())
    model.update(class_name="Mine", keras_version="3.16.0")
    dense = next(layer for layer in model["config"]["layers"] if layer["class_name"] == "Dense")
    dense.update(class_name="Dropout", config={"name": dense["name"], "trainable": True})
    dense["inbound_nodes"][0]["kwargs"]["training"] = True
    (kiln.folder / "mine.json").write_text(json.dumps(model))
    flags = ["--weights", FIXTURES / "separate_keras_3.weights.h5", "--outputs", dense["name"]]
    assert "--layer 'Mine=Functional'" in kiln.fails("build", "mine.json", *flags, "-o", "m.plan")
    flags += ["--layer=Mine=Functional", "--device=cpu", "-o", "m.plan"]
    assert "training=True, so its dropout or noise is live" in kiln.fails("build", "mine.json", *flags)
    kiln("build", "mine.json", *flags, f"--layer={dense['name']}=x")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--signature=serve"], "--signature chooses within a SavedModel"),
        (["--tags=serve"], "--tags chooses within a SavedModel"),
        (["--layer=Dense=x", "--layer=Dense=2 * x"], "two formulas"),
        (["--layer=Dense=Functional"], "is for a model"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(kiln, flags, words):
    assert words in kiln.fails("build", FIXTURES / "plain.h5", *flags, "-o", "m.plan", status=(1, 2))


def test_ports_have_the_names_that_keras_gives(kiln):
    report = kiln.json("inspect", FIXTURES / "cudnn.h5", "--json")
    assert [port["name"] for port in report["inputs"] + report["outputs"]] == ["cu_dnngru_input", "bidirectional"]
    assert report["format"] == "Keras 2.19.0 HDF5"


@pytest.mark.parametrize("name", ["conv", "base/conv"])
def test_an_output_inside_a_nested_model_with_free_sizes(kiln, name):
    parts = np.load(FIXTURES / "custom_parts.npz")
    kiln.assert_close(kiln.predict(CUSTOM, parts["image"], "--outputs", name)[name], parts["conv"])


def test_a_cut_after_unknown_layers_and_the_calls_of_a_shared_layer(kiln):
    parts = np.load(FIXTURES / "custom_parts.npz")
    got = kiln.predict(CUSTOM, {"shuffle": parts["features"]}, "--inputs=shuffle", "--outputs=twice@1,twice@0")
    assert list(got) == ["twice@1", "twice@0"]
    kiln.assert_close(got["twice@0"], parts["once"])
    kiln.assert_close(got["twice@1"], parts["twice"])


def test_the_shape_at_a_cut_is_inferred(kiln):
    layers = kiln.json("inspect", FIXTURES / "cudnn.h5", "--json")["layers"]
    [port] = kiln.json("inspect", FIXTURES / "cudnn.h5", "--inputs", layers[1]["name"], "--json")["inputs"]
    assert port["shape"][1:] == [4, 2]


@pytest.mark.parametrize("name", ["masks_keras_3.3.3", "masks_keras_3.16.0"])
def test_an_architecture_takes_the_version_of_its_weights(kiln, name):
    zipfile.ZipFile(FIXTURES / f"{name}.keras").extractall(kiln.folder)
    check(kiln, name, "config.json", "--weights", FIXTURES / f"{name}.keras")


def test_an_activation_that_its_keras_did_not_have_is_the_users_own(kiln):
    architecture, *weights = words_for("keras_2.2.4")
    (kiln.folder / "own.yaml").write_text(architecture.read_text().replace("activation: linear", "activation: gelu", 1))
    message = kiln.fails("inspect", "own.yaml", *weights)
    assert "gelu" in message and "--layer" in message
    check(kiln, "keras_2.2.4", "own.yaml", *weights, "--layer=gelu=x")

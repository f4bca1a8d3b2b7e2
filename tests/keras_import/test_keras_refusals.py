"""What Kiln says about Keras files that it cannot run."""

import json
import random
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parent / "fixtures"
CUSTOM = FIXTURES / "custom.h5"
SEPARATE = FIXTURES / "separate_keras_3.json"
WEIGHTS = FIXTURES / "separate_keras_3.weights.h5"


def refusal(kiln, model, *flags, **options):
    message = kiln.fails("build", model, *flags, "--device=cpu", "-o", "model.plan", **options)
    assert Path(model).name in message
    assert not (kiln.folder / "model.plan").exists()
    return message


def refusal_after(kiln, change):
    """Calls `change` with the first Dense of an architecture."""
    model = json.loads(SEPARATE.read_text())
    change(next(layer for layer in model["config"]["layers"] if layer["class_name"] == "Dense"))
    (kiln.folder / "changed.json").write_text(json.dumps(model))
    return refusal(kiln, "changed.json", "--weights", WEIGHTS)


def test_a_layer_that_would_truncate_its_input(kiln):
    assert "dtype is not real" in refusal_after(kiln, lambda layer: layer["config"].update(dtype="int32"))


def test_batch_statistics_under_a_mask(kiln):
    zipfile.ZipFile(FIXTURES / "calls_keras_3.16.0.keras").extractall(kiln.folder)
    model = json.loads((kiln.folder / "config.json").read_text())
    calls = {layer["class_name"]: layer["inbound_nodes"] for layer in model["config"]["layers"]}
    calls["BatchNormalization"][0]["kwargs"]["mask"] = calls["GlobalAveragePooling1D"][0]["args"][1]
    (kiln.folder / "config.json").write_text(json.dumps(model))
    assert "training=True and a mask" in kiln.fails("inspect", ".")


@pytest.mark.parametrize("flags", [[], ["--shape=Nx5x4x2"]])
def test_every_problem_is_reported_at_once_with_the_ways_out(kiln, flags):
    message = refusal(kiln, CUSTOM, *flags)
    for words in (
        "base/inner",
        "shuffle",
        "(Shuffle)",
        "squared",
        "unknown activation",
        "--layer",
        "--outputs",
        "SavedModel",
    ):
        assert words in message


def test_a_custom_class_with_the_name_of_a_layer_is_not_taken_for_it(kiln):
    message = refusal(kiln, CUSTOM, "--inputs=shuffle", "--shape=Nx3", "--outputs=attention")
    assert "attention (Attention)" in message and "another class" in message


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"activation": "wobble"}, 'unknown activation "wobble"'),
        ({"gain": 2}, "unknown option gain"),
        ({"units": "many"}, "where an integer belongs"),
        ({"units": 77}, "units=77"),
        ({"dtype": "int4_from_float32"}, "quantised"),
    ],
)
def test_options_that_cannot_be_honoured(kiln, options, words):
    message = refusal_after(kiln, lambda layer: layer["config"].update(options))
    assert words in message and "dense" in message


def test_a_custom_class_whose_weights_would_fit_the_layer_of_its_name(kiln):
    def change(layer):
        layer.update({"class_name": "LayerNormalization", "config": {"name": layer["name"], "trainable": True}})

    assert "lacks the option axis" in refusal_after(kiln, change)


def test_an_unknown_argument(kiln):
    assert "unknown argument gain" in refusal_after(
        kiln, lambda layer: layer["inbound_nodes"][0]["kwargs"].update(gain=2)
    )


def test_a_mask_that_is_a_constant(kiln):
    assert "mask is a constant" in refusal_after(
        kiln, lambda layer: layer["inbound_nodes"][0]["kwargs"].update(mask=[True])
    )


def test_a_choice_that_is_not_a_word(kiln):
    (kiln.folder / "m.yaml").write_text(
        (FIXTURES / "keras_2.2.4.yaml").read_text().replace("padding: valid", "padding: 1")
    )
    assert "unknown padding 1" in refusal(kiln, "m.yaml", "--weights", FIXTURES / "keras_2.2.4.weights.hdf5")


def test_a_class_from_another_module(kiln):
    assert "does not know" in refusal_after(kiln, lambda layer: layer.update(module="my_layers"))


def test_damaged_wiring(kiln):
    def read_from(name, call):
        def change(layer):
            layer["inbound_nodes"][0]["args"][0]["config"]["keras_history"] = [name or layer["name"], 0, call]

        return refusal_after(kiln, change)

    assert "depends on itself" in read_from(None, 0)
    assert "nowhere, which the model lacks" in read_from("nowhere", 0)
    assert "has no result 3" in read_from("in0", 3)


def test_names_that_do_not_pick_one_tensor(kiln):
    assert "base/conv" in refusal(kiln, CUSTOM, "--outputs=cnov")
    assert "twice@0" in refusal(kiln, CUSTOM, "--outputs=twice")
    assert "add it to --inputs" in refusal(kiln, FIXTURES / "masks_keras_3.16.0.keras", "--inputs=in0")


def test_one_half_of_a_model(kiln):
    for weights in (WEIGHTS, FIXTURES / "keras_2.2.4.weights.hdf5"):
        assert "weights but no architecture" in refusal(kiln, weights)
    assert "--weights" in refusal(kiln, SEPARATE)
    assert "missing.h5" in refusal(kiln, SEPARATE, "--weights=missing.h5")
    assert "holds no weights" in refusal(kiln, SEPARATE, "--weights", SEPARATE)


def test_weights_whose_order_cannot_be_known(kiln):
    """The architecture does not say that an inner model was frozen, and now its names do not help either."""
    (kiln.folder / "renamed.yaml").write_text((FIXTURES / "keras_2.2.4.yaml").read_text().replace("dense_", "other_"))
    assert "frozen" in refusal(kiln, "renamed.yaml", "--weights", FIXTURES / "keras_2.2.4.weights.hdf5")


def test_weights_of_another_model(kiln):
    assert "one model" in refusal(kiln, FIXTURES / "keras_2.2.4.yaml", "--weights", FIXTURES / "plain.h5")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
        ("\n<!DOCTYPE html>\n<html></html>", "HTML"),
        ('{"class_name": "Net", "config": {"name": "net"}}', "SavedModel"),
        ('{"classes": 3}', "not the architecture"),
        ('{"class_name": "Sequential", "config": [', "cut short"),
        ("class_name: Sequential\nconfig: [a, {b", "line"),
    ],
)
def test_other_files_are_named_for_what_they_are(kiln, text, words):
    (kiln.folder / "model.h5").write_text(text)
    assert words in refusal(kiln, "model.h5")


@pytest.mark.parametrize("name", ["plain.h5", "float64.keras"])
def test_a_truncated_file(kiln, name):
    data = (FIXTURES / name).read_bytes()
    (kiln.folder / name).write_bytes(data[: len(data) // 2])
    assert "cut short" in refusal(kiln, name)


def test_a_changed_byte_in_an_archive(kiln):
    with zipfile.ZipFile(FIXTURES / "float64.keras") as source, zipfile.ZipFile(kiln.folder / "m.keras", "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name))
    data = (kiln.folder / "m.keras").read_bytes()
    (kiln.folder / "m.keras").write_bytes(data.replace(b"tanh", b"relu"))
    assert "CRC" in refusal(kiln, "m.keras")


def test_the_helper_is_missing_or_dies(kiln):
    plain = FIXTURES / "plain.h5"
    assert "cannot start" in refusal(kiln, plain, env={"KILN_HDF5_HELPER": str(kiln.folder / "absent")})
    assert "too damaged" in refusal(kiln, plain, env={"KILN_HDF5_HELPER": shutil.which("false")})


def test_the_helper_is_found_in_an_installed_tree(kiln):
    libraries = kiln.folder / "lib"
    (libraries / "kiln").mkdir(parents=True)
    for library in kiln.build.glob("libkiln*.so.0"):
        shutil.copy(library, libraries)
    kiln.program = shutil.copy(kiln.program, kiln.folder)
    env = {"LD_LIBRARY_PATH": str(libraries)}
    assert "KILN_HDF5_HELPER" in refusal(kiln, FIXTURES / "plain.h5", env=env)
    shutil.copy(kiln.build / "kiln-hdf5", libraries / "kiln")
    kiln("inspect", FIXTURES / "plain.h5", env=env)


def test_any_value_in_any_option_gives_a_result_or_a_message(kiln):
    """The seeds put junk into random places of an architecture that has every layer."""
    junk = [None, 0, -1, 7, 2**31 - 1, 2**62, 0.5, True, "same", [], [0], [-1, -1], [[1]], [9] * 9, {}]
    zipfile.ZipFile(FIXTURES / "layers_keras_2.keras").extractall(kiln.folder / "model")
    file = kiln.folder / "model" / "config.json"
    original = file.read_text()
    for seed in range(40):
        rng, model = random.Random(seed), json.loads(original)
        options = rng.choice(model["config"]["layers"])["config"]
        for key in rng.sample(sorted(options), 2):
            options[key] = rng.choice(junk)
        file.write_text(json.dumps(model))
        done = subprocess.run([kiln.program, "inspect", file.parent], capture_output=True, timeout=60)
        assert done.returncode == 0 or (done.returncode == 1 and b"kiln: error" in done.stderr), (seed, done.stderr)

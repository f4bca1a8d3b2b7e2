"""Lambda layers and --layer formulas, in the models of make_models.py."""

from pathlib import Path

import numpy as np
import pytest

MODELS = Path(__file__).with_name("models")
X = np.load(MODELS / "x.npy")
FORMULAS = [
    "--layer=double=x * 2",
    "--layer=inner/scale=x * 3",
    "--layer=Attention=a = softmax(tanh(x @ w[0] + w[1]) / config['temperature'], axis=1); K.sum(x * a, 1)",
]


def keras_outputs(model):
    with np.load(f"{model}.npz") as outputs:
        return list(outputs.values())


@pytest.mark.parametrize("file", ["keras_2.h5", "keras_2.keras", "keras_3.h5", "keras_3.keras"])
def test_lambdas_match_keras_and_keep_the_batch_free(kiln, file):
    kiln("build", MODELS / file, "--device=cpu", "--tune=none", "-o", "model.plan")
    for got, wanted in zip(kiln.predict("model.plan", X).values(), keras_outputs(MODELS / file), strict=True):
        kiln.assert_close(got, wanted)


def test_what_the_file_does_not_hold_is_reported_at_once(kiln):
    message = kiln.fails("build", MODELS / "formulas.keras", "-o", "model.plan")
    for words in ["function double", "global name SCALE", "attention", "keras.ops.fft", "--layer"]:
        assert words in message


@pytest.mark.parametrize("more", [[], ["--layer=Lambda=x * 0"], ["--layer=inner=lambda y: 3 * y"]])
def test_formulas_stand_for_layers(kiln, more):
    got = kiln.predict(MODELS / "formulas.keras", X, *FORMULAS, *more, "--outputs=attention,dense", "--device=cpu")
    attention, dense, _ = keras_outputs(MODELS / "formulas.keras")
    kiln.assert_close(got["attention"], attention)
    kiln.assert_close(got["dense"], dense)


@pytest.mark.parametrize(
    "choice, words",
    [
        ("doubel=x", ["doubel", "double"]),
        ("x * 2", ["NAME=FORMULA"]),
        ("double=x * (2", ["layer double", "x * (2", "expected )"]),
        ("double=K.sum(x, axes=1)", ["layer double", "K.sum", "axes"]),
    ],
)
def test_a_mistake_in_a_formula_is_named(kiln, choice, words):
    message = kiln.fails("build", MODELS / "formulas.keras", "--outputs=double", "--layer", choice, "-o", "model.plan")
    assert all(word in message for word in words), message

"""FP16 on inputs that its accuracy check never saw and on values that it cannot hold, in engines and in exports."""

import numpy as np
import pytest

pytestmark = pytest.mark.frameworks
RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=(20, 8)).astype("float32")
WITH_A_BLANK = np.concatenate([NOISE[:2], 0 * NOISE[:1]])
PLACES = 0.03 * NOISE + np.float32([40.75, -73.98] * 4)
INCOMES = 1e5 * np.abs(NOISE)


def model_of(name):
    """The model, data to build it with, and data to run it on."""
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    L, ops = keras.layers, keras.ops
    positive = keras.initializers.RandomUniform(0, 1)
    function, seen, fresh = {
        "unit length": (lambda x: L.UnitNormalization()(L.Dense(8, use_bias=False)(x)), NOISE, WITH_A_BLANK),
        "masked mean": (lambda x: x / ops.maximum(ops.sum(ops.abs(x), -1, True), 1e-9), NOISE, WITH_A_BLANK),
        "log of power": (
            lambda x: ops.log(L.Dense(8, kernel_initializer=positive)(x * x) + 1e-10),
            NOISE,
            WITH_A_BLANK,
        ),
        "masked scores": (lambda x: ops.softmax(x + ops.cast(x == 0, "float32") * -1e9), NOISE, WITH_A_BLANK),
        "masked softmax": (lambda x: L.Softmax()(x, mask=x != 0), NOISE, WITH_A_BLANK),
        "coordinates": (L.Normalization(mean=PLACES.mean(0), variance=PLACES.var(0)), PLACES, PLACES),
        "incomes": (ops.log1p, INCOMES, INCOMES),
    }[name]
    x = keras.Input((8,), name="x")
    return keras.Model(x, L.Dense(4)(function(x))), seen, fresh


@pytest.mark.parametrize(
    "name", ["unit length", "masked mean", "log of power", "masked scores", "masked softmax", "coordinates", "incomes"]
)
def test_fp16_matches_keras(kiln, name):
    """Both the reference device and ONNX's own evaluator compute in real FP16."""
    evaluator = pytest.importorskip("onnx.reference").ReferenceEvaluator
    model, seen, fresh = model_of(name)
    model.save(kiln.folder / "m.keras")
    np.save(kiln.folder / "seen.npy", seen)
    want, flags = model(fresh), ["--precision=fp16", "--calibrate=seen.npy"]
    [got] = kiln.predict("m.keras", fresh, "--device=reference", *flags).values()
    kiln.assert_close(got, want, 1e-2)
    kiln("export", "m.keras", *flags, "-o", "m.onnx")
    kiln.assert_close(evaluator(str(kiln.folder / "m.onnx")).run(None, {"x": fresh})[0], want, 1e-2)


def test_a_table_before_a_normalisation_is_still_fp16(kiln):
    keras = pytest.importorskip("keras")
    layers = [keras.Input((4,), dtype="int32"), keras.layers.Embedding(2000, 64), keras.layers.UnitNormalization()]
    keras.Sequential(layers).save(kiln.folder / "m.keras")
    kiln("build", "m.keras", "--precision=fp16", "--device=cpu", "-o", "m.plan")
    assert kiln.json("inspect", "m.plan", "--json")["weight_bytes"] < 2000 * 64 * 2.1

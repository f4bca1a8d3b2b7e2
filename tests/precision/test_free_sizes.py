"""Building, checking and timing plans with free sizes. Every expected value is Keras's."""

import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "package"))
from kilnrt_support import import_kilnrt  # noqa: E402

pytestmark = pytest.mark.frameworks
RANDOM = np.random.default_rng(5)
IMAGES = ("--shape=NxHxWx3", "--device=cpu", "--tune=none")
SEQUENCES = ("--shape=NxLx4", "--device=cpu", "--tune=none")


def saved(folder, shape, make_output):
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(1)
    x = keras.Input(shape, name="x")
    model = keras.Model(x, keras.layers.Identity(name="y")(make_output(keras, keras.layers, x)))
    for weight in model.weights:
        if weight.ndim == 1:
            weight.assign(RANDOM.uniform(0.1, 0.6, weight.shape))
    model.save(folder / "model.keras")
    return model, folder / "model.keras"


def uniform(*shape):
    return RANDOM.uniform(0, 1, shape).astype(np.float32)


def u_net(_, layers, x):
    wide = layers.ReLU()(layers.BatchNormalization(name="norm")(layers.Conv2D(8, 3)(layers.ZeroPadding2D()(x))))
    narrow = layers.Conv2D(8, 3, padding="same", activation="relu")(layers.MaxPooling2D(4)(wide))
    return layers.Conv2D(2, 1)(layers.Concatenate()([wide, layers.UpSampling2D(4)(narrow)]))


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("u_net"), (None, None, 3), u_net)


def test_the_plan_shows_its_sizes_and_is_timed_at_them(kiln, network):
    kiln("build", network[1], *IMAGES, "--sizes=W=12,H=8", "--sizes=H=16,W=24", "-o", "u.plan")
    summary = kiln.json("inspect", "u.plan", "--json")
    assert summary["inputs"][0]["size_names"] == ["N", "H", "W", None]
    assert [value for flag, value in summary["plan"]["settings"] if flag == "sizes"] == ["H=8,W=12", "H=16,W=24"]
    assert summary["sizes"] == "H=8,W=12"
    assert summary["flops"] == 2 * (8 * 12 * (27 * 8 + 16 * 2) + 2 * 3 * 72 * 8)
    assert not {"pad", "multiply"} & {layer["kind"] for layer in summary["layers"]}
    assert "NxHxWx3" in kiln("inspect", network[1], "--shape=NxHxWx3").stdout

    bench = ("bench", "u.plan", "--seconds=0.01", "--json", "--profile")
    assert [row["sizes"] for row in kiln.json(*bench)] == ["H=8,W=12", "H=16,W=24"]
    [row] = kiln.json(*bench, "--sizes=H=20,W=4")
    assert row["sizes"] == "H=20,W=4" and row["error"] < 1e-5


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ("H=8", "W has no value"),
        ("H=8,W=8,L=2", "L is not one of the free sizes"),
        ("H=8,H=8", "H is given twice"),
        ("H=0,W=8", "H needs a whole number"),
        ("H=8,W", "W needs a whole number"),
        ("N=2,H=8,W=8", "--batch"),
        ("H=8,W=10", "W must be a multiple of 4"),
    ],
)
def test_bad_sizes_are_refused(kiln, network, sizes, message):
    assert message in kiln.fails("build", network[1], *IMAGES, "--sizes", sizes, "-o", "u.plan", status=(1, 2))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 1e-2), ("int8", 1e-1)])
def test_pictures_of_mixed_sizes_calibrate_and_verify(kiln, network, precision, tolerance):
    model, path = network
    (kiln.folder / "data").mkdir()
    for index, size in enumerate([(16, 24), (30, 9), (8, 8), (21, 40), (16, 24), (12, 33)]):
        Image.fromarray(RANDOM.integers(0, 256, (*size, 3), np.uint8)).save(kiln.folder / f"data/{index}.png")
    flags = (*IMAGES, "--preprocess=unit", "--calibrate=data", "--precision", precision, "-o", "u.plan")
    assert "1.png: H is 30" in kiln.fails("build", path, *flags)
    kiln("build", path, *flags, "--fit=pad:4")
    assert kiln.json("inspect", "u.plan", "--json")["plan"]["guard"]["reduced_share"] > 0.5
    result = kiln.json("verify", "u.plan", "data", "--json")
    assert result["passed"] and result["samples"] == 6 and result["layers"]
    x = uniform(2, 44, 12, 3)
    kiln.assert_close(kiln.predict("u.plan", x)["y"], model(x), tolerance)


def test_arrays_of_mixed_lengths_calibrate_and_verify(kiln):
    model, path = saved(kiln.folder, (None, 4), lambda _, layers, x: layers.Dense(16)(layers.Conv1D(16, 3)(x)))
    (kiln.folder / "data").mkdir()
    for length in (5, 17, 40):
        np.save(kiln.folder / f"data/{length}.npy", uniform(4, length, 4))
    kiln("build", path, *SEQUENCES, "--precision=int8", "--calibrate=data", "-o", "s.plan")
    assert kiln.json("verify", "s.plan", "data", "--json")["samples"] == 12
    x = uniform(3, 70, 4)
    np.save(kiln.folder / "x.npy", x)
    np.save(kiln.folder / "y.npy", model(x))
    assert kiln.json("verify", "s.plan", "x.npy", "--expect=y.npy", "--json")["outputs"][0]["expect_error"] < 0.1
    np.save(kiln.folder / "data/2.npy", uniform(4, 2, 4))
    assert "L must be at least 3" in kiln.fails("verify", "s.plan", "data")


def test_python_takes_sizes_and_batches_of_mixed_lengths(kiln):
    kilnrt = import_kilnrt()
    model, path = saved(kiln.folder, (None, 4), lambda _, layers, x: layers.Conv1D(16, 3)(x))
    batches = (uniform(3, length, 4) for length in (6, 30, 11))
    options = {"shape": "NxLx4", "device": "cpu", "tune": "none", "sizes": [{"L": 9}, "L=20"]}
    engine = kilnrt.build(path, precision="int8", calibrate=batches, **options)
    assert kilnrt.inspect(engine)["plan"]["guard"]["samples"] == 9
    assert kilnrt.inspect(engine)["sizes"] == "L=9"
    assert kilnrt.bench(engine, sizes={"L": 33}, seconds=0.01)["sizes"] == "L=33"
    x = uniform(2, 50, 4)
    kiln.assert_close(engine.predict(x), model(x), 0.1)


def test_a_sum_over_a_free_axis_stays_in_fp32(kiln):
    def normalised_sum(keras, layers, x):
        total = keras.ops.sum(layers.Dense(8, "softplus")(x), 1)
        return layers.Dense(8, name="head")(total / keras.ops.sum(total, 1, keepdims=True))

    model, path = saved(kiln.folder, (None, 4), normalised_sum)
    kiln("build", path, *SEQUENCES, "--precision=fp16", "-o", "s.plan")
    kept = kiln.json("inspect", "s.plan", "--json")["plan"]["guard"]["kept"]
    assert any("sum" in layer for layer in kept) and "head" not in kept
    x = uniform(1, 150_000, 4)
    kiln.assert_close(kiln.predict("s.plan", x, "--device=reference")["y"], model(x), 1e-2)


def test_attention_goes_to_fp16(kiln):
    model, path = saved(kiln.folder, (None, 4), lambda _, layers, x: layers.MultiHeadAttention(2, 8)(x, x))
    kiln("build", path, *SEQUENCES, "--precision=fp16", "-o", "s.plan")
    assert kiln.json("inspect", "s.plan", "--json")["plan"]["guard"]["kept"] == []
    x = uniform(1, 300, 4)
    kiln.assert_close(kiln.predict("s.plan", x, "--device=reference")["y"], model(x), 1e-2)


def test_attention_over_all_pixels_is_checked_on_smaller_images(kiln):
    model, path = saved(kiln.folder, (None, None, 3), lambda _, layers, x: layers.MultiHeadAttention(2, 2)(x, x))
    kiln("build", path, *IMAGES, "--precision=fp16", "-o", "s.plan")
    x = uniform(1, 5, 6, 3)
    kiln.assert_close(kiln.predict("s.plan", x)["y"], model(x), 1e-2)


def test_a_reversal_is_no_whole_slice(kiln):
    model, path = saved(kiln.folder, (None, 4), lambda _, layers, x: layers.Dense(2)(x[:, ::-1]))
    kiln("build", path, *SEQUENCES, "-o", "s.plan")
    x = uniform(2, 5, 4)
    kiln.assert_close(kiln.predict("s.plan", x)["y"], model(x))


def test_a_stride_does_not_hide_a_rule(kiln):
    """An odd height cannot be added to its upsampled half, though every second row of each would match."""

    def strided_sum(_, layers, x):
        coarse = layers.UpSampling2D()(layers.AveragePooling2D(2, padding="same")(x))
        return layers.Conv2D(2, 1, 2)(layers.Add()([x, coarse]))

    model, path = saved(kiln.folder, (None, None, 3), strided_sum)
    kiln("build", path, *IMAGES, "-o", "s.plan")
    x = uniform(1, 6, 10, 3)
    kiln.assert_close(kiln.predict("s.plan", x)["y"], model(x))
    np.save(kiln.folder / "odd.npy", uniform(1, 7, 10, 3))
    assert "multiple of 2" in kiln.fails("run", "s.plan", "odd.npy")

"""Inputs that INT8 was not calibrated for, or that vanish in FP16, get the FP32 result or an error."""

import numpy as np
import pytest
from cuda_support import posing_as

pytestmark = pytest.mark.frameworks
RANDOM = np.random.default_rng(0)
DEVICES = ["cpu", "reference", "cuda"]


def convolutions(keras):
    """INT8 equalises the ReLU6's channels, whose sizes differ."""
    L = keras.layers
    layers = [L.Conv2D(8, 3, padding="same"), L.ReLU(6), L.DepthwiseConv2D(3), L.Conv2D(8, 1, activation="tanh")]
    model = keras.Sequential([keras.Input((8, 8, 3)), *layers, L.Flatten(), L.Dense(4)])
    layers[0].kernel.assign(layers[0].kernel * np.geomspace(0.1, 1, 8).astype("float32"))
    return model


def dense(keras, bias="zeros"):
    layers = [
        keras.layers.Dense(size, activation, bias_initializer=bias) for size, activation in [(32, "tanh"), (4, None)]
    ]
    return keras.Sequential([keras.Input((40,)), *layers])


def saved(kiln, make, **options):
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    model = make(keras, **options)
    model.save(kiln.folder / "m.keras")
    return model, RANDOM.uniform(-1, 1, (50, *model.input_shape[1:])).astype("float32")


@pytest.mark.parametrize(
    ("make", "device", "first_in_fp32"),
    [(convolutions, device, False) for device in DEVICES] + [(dense, "cuda", False), (convolutions, "cuda", True)],
)
def test_int8_is_right_or_refuses_outside_its_range(kiln, make, device, first_in_fp32):
    model, seen = saved(kiln, make)
    np.save(kiln.folder / "seen.npy", seen)
    gpu, on = posing_as(kiln, "ampere"), f"--device={device}"
    kept = [f"--keep-float={model.layers[0].name}"] if first_in_fp32 else []
    flags = ["--precision=int8", "--calibrate=seen.npy", "--tolerance=1", "--tune=none", *kept]
    kiln("build", "m.keras", *flags, on, "-o", "m.plan", env=gpu)
    x = np.repeat(seen[:1], 6, 0)
    first = x.reshape(6, -1)[:, 0]
    first[:4] = 1.1, 1.9, np.nan, -12
    x[4] *= 3
    x[5] *= 10
    [got] = kiln.predict("m.plan", x, on, env=gpu).values()
    want = np.asarray(model(x))
    if not first_in_fp32:
        # The fallback repeats a whole batch, so the two samples that are only clipped need a call of their own.
        [clipped] = kiln.predict("m.plan", x[:2], on, env=gpu).values()
        np.testing.assert_array_equal(clipped[0], clipped[1])
    assert np.isnan(want[2]).all() and np.isnan(got[2]).all()
    for sample in (3, 4, 5):
        kiln.assert_close(got[sample], want[sample], 0.05)
    for missing in (-9999, np.inf):
        first[3] = missing
        np.save(kiln.folder / "x.npy", x)
        assert "far beyond the data that int8 was calibrated on" in kiln.fails("run", "m.plan", "x.npy", on, env=gpu)


@pytest.mark.parametrize(("make", "device"), [(dense, "reference"), (dense, "cuda"), (convolutions, "cuda")])
def test_fp16_gives_the_right_result_for_tiny_inputs(kiln, make, device):
    model, x = saved(kiln, make)
    scales = np.float32([1, 1e-4, 1e-7, 1e-9]).reshape(-1, *[1] * (x.ndim - 1))
    x = x[:4] * scales
    flags = ["--precision=fp16", f"--device={device}", "--batch=2"]
    [got] = kiln.predict("m.keras", x, *flags, env=posing_as(kiln, "ampere")).values()
    for own, wanted, scale in zip(got, np.asarray(model(x)), scales.flat):
        kiln.assert_close(own / scale, wanted / scale, 1e-2)


@pytest.mark.parametrize("bias", ["zeros", "ones"])
def test_fp16_checks_for_tiny_inputs_only_where_no_bias_drowns_them(kiln, bias):
    saved(kiln, dense, bias=bias)
    kiln("build", "m.keras", "--precision=fp16", "--device=cpu", "-o", "m.plan")
    assert (b"least_peak" in (kiln.folder / "m.plan").read_bytes()) == (bias == "zeros")


@pytest.mark.parametrize(("device", "in_weights"), [(device, False) for device in DEVICES] + [("cpu", True)])
def test_int8_holds_each_column_of_a_table_to_its_own_range(kiln, device, in_weights):
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    L, units = keras.layers, np.float32([1, 0.01, 1e4, 3])
    seen = (RANDOM.normal(size=(200, 4)) * units + [0, 0.5, 5e4, 20]).astype("float32")
    first = L.BatchNormalization() if in_weights else L.Normalization(mean=seen.mean(0), variance=seen.var(0))
    model = keras.Sequential([keras.Input((4,)), first, L.Dense(32, "relu"), L.Dense(32, "relu"), L.Dense(3)])
    if in_weights:
        first.set_weights([np.ones(4), np.zeros(4), seen.mean(0), seen.var(0)])
    model.save(kiln.folder / "m.keras")
    np.save(kiln.folder / "seen.npy", seen)
    gpu, on = posing_as(kiln, "ampere"), f"--device={device}"
    kiln("build", "m.keras", "--precision=int8", "--calibrate=seen.npy", "--tune=none", on, "-o", "m.plan", env=gpu)
    x = seen[:2].copy()
    x[1, 1] = 1.6 if in_weights else 0.8
    [got] = kiln.predict("m.plan", x, on, env=gpu).values()
    kiln.assert_close(got[1], model(x)[1], 0.05)
    x[1, 1] = 50
    np.save(kiln.folder / "x.npy", x)
    assert "far beyond the data" in kiln.fails("run", "m.plan", "x.npy", on, env=gpu)


@pytest.mark.parametrize(("device", "dtype"), [("cpu", "int32"), ("cuda", "int32"), ("cuda", "uint8")])
def test_int8_holds_integers_to_their_range_too(kiln, device, dtype):
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((3,), dtype=dtype), keras.layers.Dense(32, "relu"), keras.layers.Dense(3)])
    model.save(kiln.folder / "m.keras")
    np.save(kiln.folder / "seen.npy", RANDOM.integers(0, 20, (100, 3), dtype))
    x, flags = np.array([[5, 100, 3]], dtype), ("--precision=int8", "--calibrate=seen.npy", f"--device={device}")
    [got] = kiln.predict("m.keras", x, *flags, env=posing_as(kiln, "ampere")).values()
    kiln.assert_close(got, model(x), 0.05)


@pytest.mark.parametrize(("precision", "scale", "tolerance"), [("int8", 5, 0.05), ("fp16", 1e-8, 1e-2)])
def test_the_limits_hold_at_a_free_size(kiln, precision, scale, tolerance):
    keras = pytest.importorskip("keras")
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv1D(8, 3, activation="relu"), keras.layers.Conv1D(4, 3)]
    model = keras.Sequential([keras.Input((None, 3)), *layers])
    model.save(kiln.folder / "m.keras")
    np.save(kiln.folder / "seen.npy", RANDOM.uniform(-1, 1, (50, 9, 3)).astype("float32"))
    gpu, flags = posing_as(kiln, "ampere"), (f"--precision={precision}", "--calibrate=seen.npy", "--tune=none")
    kiln("build", "m.keras", *flags, "--device=cuda", "-o", "m.plan", env=gpu)
    x = (scale * RANDOM.uniform(-1, 1, (2, 23, 3))).astype("float32")
    [got] = kiln.predict("m.plan", x, "--device=cuda", env=gpu).values()
    kiln.assert_close(got / scale, model(x) / scale, tolerance)

"""Integers of every width, float64, and the edges of keras.ops, against the installed Keras."""

import numpy as np
import pytest

pytestmark = pytest.mark.frameworks
NAN, INF = np.nan, np.inf


@pytest.fixture
def keras():
    return pytest.importorskip("keras")


def check(keras, kiln, function, x, tolerance=0.0):
    """`function` gives the model's outputs as a list. Returns Kiln's results and Keras's."""
    model_input = keras.Input(x.shape[1:], dtype=x.dtype.name)
    model = keras.Model(model_input, function(model_input))
    model.save(kiln.folder / "model.keras")
    got = list(kiln.predict("model.keras", x, "--device=cpu").values())
    wanted = [np.asarray(y) for y in keras.tree.flatten(model(x))]  # predict would round float64 to float32 first
    assert len(got) == len(wanted)
    for number, (a, b) in enumerate(zip(got, wanted)):
        if b.dtype.kind == "f":
            np.testing.assert_allclose(a, b, tolerance, err_msg=f"output {number}")
        else:
            assert a.tolist() == b.tolist(), f"output {number}"
    return got, wanted


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "uint32", "int64"])
def test_integers_wrap_round(keras, kiln, dtype):
    layers, ops = keras.layers, keras.ops

    def outputs(x):
        reverse = ops.flip(x, 1)
        merged = [layer()([x, reverse]) for layer in (layers.Add, layers.Subtract, layers.Multiply)]
        in_lambdas = [
            layers.Lambda(function, output_shape=(4,))(x)
            for function in (lambda t: t * 3 + 100, lambda t: t * [1, 2, 3, 4], lambda t: t * np.array([5, 6, 7, 8]))
        ]
        by_ops = [ops.cumsum(x, 1), ops.sum(x, 1), ops.square(x), x * 77 // 5, x % 7, ops.maximum(x, 3), ops.sort(x)]
        casts = [ops.cast(x, "uint16"), ops.cast(x, "int64") * 2**33, ops.saturate_cast(x, "int8")]
        return merged + in_lambdas + by_ops + (casts if dtype != "uint32" else casts[:2])

    limits = np.iinfo(dtype)
    got, wanted = check(keras, kiln, outputs, np.array([[limits.max, limits.max - 55, limits.min + 1, 3]], dtype))
    assert [a.dtype for a in got[:4]] == [b.dtype for b in wanted[:4]]


def test_layers_that_only_pick_integers_keep_their_digits(keras, kiln):
    layers = keras.layers

    def outputs(x):
        sequence, image = layers.Reshape((4, 1))(x), layers.Reshape((2, 2, 1))(x)
        on_sequences = [layers.UpSampling1D(2), layers.ZeroPadding1D(1), layers.GlobalMaxPooling1D()]
        others = [layers.UpSampling2D()(image), layers.ReLU()(x), layers.Activation("relu")(x)]
        return [layer(sequence) for layer in on_sequences] + others

    check(keras, kiln, outputs, np.int64([[2**53 + 1, -(2**62) + 3, 5, 3000000001]]))


def test_float64_activations_keep_the_digits_of_their_constants(keras, kiln):
    def outputs(x):
        return [keras.layers.Activation(name, dtype="float64")(x) for name in ("selu", "hard_sigmoid")]

    check(keras, kiln, outputs, np.float64([[0.25, -1.3, 2.1]]), 1e-13)


def test_float64_layers_keep_their_digits(keras, kiln):
    layers, ops = keras.layers, keras.ops

    def outputs(x):
        centred = layers.Normalization(mean=1.7e9 + 1, variance=4.0, axis=None, dtype="float64")(x)
        norm = layers.BatchNormalization(dtype="float64")
        normed = norm(x)
        norm.set_weights([np.full(3, value) for value in (1.1, 0.3, 1.7e9 + 0.1, 0.7)])
        return [
            centred,
            normed,
            x[:, 1:] - x[:, :-1],
            (x - 1.7e9) * 0.1,
            layers.Rescaling(0.1, -1.7e8, dtype="float64")(x),
            layers.Lambda(lambda t: t % 0.7 * [0.1, 0.2, 0.3], dtype="float64")(x),
            ops.softmax(x),
            layers.Lambda(lambda t: t - 1.7e9)(x),  # a float32 layer, which rounds its input
        ]

    check(keras, kiln, outputs, 1.7e9 + np.float64([[0.25, 1.5, 30]]), 1e-6)


def test_numpy_computes_its_arrays_in_64_bits(keras, kiln):
    def outputs(x):
        functions = [
            lambda t: t + np.arange(3) / 10,
            lambda t: t * np.sqrt(np.array([2, 3, 5]) * 0.1),
            lambda t: t - np.array([1, 2, 3]) * 2**30 * 5,
        ]
        return [keras.layers.Lambda(function, output_shape=(3,), dtype="float64")(x) for function in functions]

    check(keras, kiln, outputs, np.float64([[0.25, -1.3, 2.1]]), 1e-15)


def test_products_of_a_float64_model_are_fp32_and_its_ports_with_them(keras, kiln):
    def outputs(x):
        return keras.layers.Dense(2, dtype="float64")(keras.layers.Dense(5, "relu", dtype="float64")(x))

    keras.utils.set_random_seed(0)
    [got], _ = check(keras, kiln, outputs, np.float64([[0.1, 0.2, 0.3]]), 1e-5)
    assert got.dtype == np.float32


def test_token_ids_and_classes_stay_int32(keras, kiln):
    def outputs(ids):
        return keras.ops.argmax(keras.layers.Embedding(10, 4, mask_zero=True)(ids), -1)

    check(keras, kiln, outputs, np.int64([[3, 9, 0]]))
    model = kiln.json("inspect", "model.keras", "--json")
    assert [port["type"] for port in model["inputs"] + model["outputs"]] == ["int32", "int32"]


def test_the_edges_of_ops(keras, kiln):
    ops = keras.ops

    def outputs(x):
        return [ops.floor_divide(x, 0.1), ops.logaddexp(x, x), ops.hypot(x, ops.flip(x, 1)), ops.median(x, 1)]

    rows = [[1, 0.7, -0.3], [1e25, 0, 2e25], [INF, -INF, NAN], [1, NAN, 3], [INF, -INF, 0.25], [INF, 0.25, INF]]
    check(keras, kiln, outputs, np.float32(rows), 1e-6)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 1e-2), ("int8", 5e-2)])
def test_a_lower_precision_leaves_float64_and_integers_alone(keras, kiln, precision, tolerance):
    keras.utils.set_random_seed(0)
    times = keras.Input((16,), dtype="float64")
    ticks = keras.ops.cast(keras.ops.cast(times * 1000, "int64") % 1000, "int8")
    features = keras.ops.cast(times - 1.7e9, "float32") + keras.ops.cast(ticks, "float32") / 128
    scores = keras.layers.Dense(16, dtype="float64")(keras.layers.Dense(32, "relu")(features))
    model = keras.Model(times, [scores * 0.1, ticks + ticks])
    model.save(kiln.folder / "model.keras")
    x = 1.7e9 + np.random.default_rng(0).uniform(0, 1, (64, 16))
    np.save(kiln.folder / "x.npy", x)
    flags = ("--precision", precision, "--tolerance", tolerance, "--calibrate=x.npy", "--device=cpu")
    kiln("build", "model.keras", "-o", "model.plan", *flags)
    for device in ("cpu", "reference"):
        got, wanted = list(kiln.predict("model.plan", x, "--device", device).values()), model(x)
        kiln.assert_close(got[0], wanted[0], tolerance)
        np.testing.assert_array_equal(got[1], wanted[1])

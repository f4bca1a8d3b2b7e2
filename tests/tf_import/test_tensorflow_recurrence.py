"""The loops of Keras's recurrent layers become the recurrent op, at fixed and free lengths."""

import numpy as np
import pytest
from tf_checks import freeze

RANDOM = np.random.default_rng(0)


def plain_layers(layers, x):
    rate = 0.5 if "tf_keras" in layers.__name__ else 0  # Keras 3's dropout updates a seed, and then cannot be frozen
    return [
        layers.LSTM(4, return_sequences=True, return_state=True)(x),
        layers.GRU(2, go_backwards=True, return_sequences=True, recurrent_activation="hard_sigmoid")(x),
        layers.GRU(3, reset_after=False, recurrent_dropout=rate, dropout=rate)(x),
        layers.SimpleRNN(1, "relu")(x),
        layers.LSTM(2, None, use_bias=False, recurrent_dropout=rate)(x),
    ]


def masked_layers(layers, x):
    first = layers.Dense(3)(layers.GlobalMaxPooling1D()(x))
    x = layers.Masking()(x)
    mask = {} if "tf_keras" in layers.__name__ else {"mask": x._keras_mask}
    return [
        layers.Bidirectional(layers.LSTM(3, return_sequences=True, return_state=True))(x),
        layers.GRU(3, return_sequences=True, go_backwards=True)(x, initial_state=first, **mask),
        layers.RNN([layers.SimpleRNNCell(2), layers.GRUCell(3)])(x),
    ]


def sequences(length):
    x = RANDOM.normal(size=(3, length, 3)).astype(np.float32)
    x[0, :2] = x[1, -2:] = x[2, 1::3] = 0
    return x


def flat_function(tf, model):
    for weight in model.trainable_weights:
        weight.assign(RANDOM.normal(0, 0.5, weight.shape).astype(np.float32))
    return tf.function(lambda x: {f"y{i:02}": y for i, y in enumerate(tf.nest.flatten(model(x, training=False)))})


def check(kiln, model, function, x):
    got, want = kiln.predict(model, x, "--device", "cpu"), function(x)
    for name, result in zip(sorted(want), sorted(got, key=lambda name: (len(name), name)), strict=True):
        kiln.assert_close(got[result], want[name])


@pytest.mark.frameworks
@pytest.mark.parametrize("package", ["keras", "tf_keras"])
@pytest.mark.parametrize("make", [plain_layers, masked_layers])
def test_one_plan_takes_every_length(kiln, package, make):
    """A free length cannot be unrolled, so the build shows that each loop was recognised."""
    tf, keras = pytest.importorskip("tensorflow"), pytest.importorskip(package)
    x = keras.Input((None, 3))
    model, spec = keras.Model(x, tf.nest.flatten(make(keras.layers, x))), tf.TensorSpec([None, None, 3])
    function = flat_function(tf, model).get_concrete_function(spec)
    module = tf.Module()
    module.kept = list(function.variables)
    tf.saved_model.save(module, str(kiln.folder / "saved"), function)
    freeze(tf, function, spec, kiln.folder / "frozen.pb")
    for file in ("saved", "frozen.pb"):
        built = kiln("build", file, "--shape", "NxLx3", "--device", "cpu", "--tune", "none", "-o", "model.plan")
        assert "batch is fixed" not in built.stderr
        for length in (1, 7):
            check(kiln, "model.plan", function, sequences(length))
    check(kiln, "saved", function, sequences(5))


@pytest.mark.frameworks
def test_a_fixed_length_is_not_unrolled_either(kiln):
    tf, keras = pytest.importorskip("tensorflow"), pytest.importorskip("keras")
    model = keras.Sequential([keras.Input((12000, 3)), keras.layers.GRU(2)])  # more turns than can be unrolled
    function = flat_function(tf, model)
    freeze(tf, function, tf.TensorSpec(model.input_shape), kiln.folder / "frozen.pb")
    check(kiln, "frozen.pb", function, sequences(12000))


@pytest.mark.frameworks
def test_a_cell_written_by_hand_with_one_kernel(kiln):
    tf = pytest.importorskip("tensorflow")
    kernel = np.float32(RANDOM.normal(size=(5, 8)))

    def step(state, x):
        i, g, f, o = tf.split(tf.concat([x, state[0]], 1) @ kernel, 4, 1)
        c = state[1] * tf.sigmoid(f + 1) + tf.sigmoid(i) * tf.tanh(g)
        return tf.tanh(c) * tf.sigmoid(o), c

    def function(x):
        return {"y": tf.scan(step, tf.transpose(x, [1, 0, 2]), (x[:, 0, :2], x[:, 0, 1:]))[0][-1]}

    freeze(tf, function, tf.TensorSpec([None, None, 3]), kiln.folder / "frozen.pb")
    kiln("build", "frozen.pb", "--device", "cpu", "--tune", "none", "-o", "model.plan")
    check(kiln, "model.plan", function, sequences(6))


@pytest.mark.frameworks
@pytest.mark.parametrize("flaw", ["gate", "counter", "table"])
def test_loops_that_are_nearly_cells_are_unrolled_or_run_as_loops(kiln, flaw):
    tf = pytest.importorskip("tensorflow")
    kernel, recurrent = np.float32(RANDOM.normal(size=(2, 3, 3)))

    def function(x):
        def step(t, rows, h):
            h = tf.tanh(tf.gather(rows, t) @ kernel + h @ recurrent)
            return (
                t + (2 if flaw == "counter" else 1),
                rows * 0.5 if flaw == "table" else rows,
                h * h if flaw == "gate" else h,
            )

        start = 0, tf.transpose(x, [1, 0, 2]), tf.zeros_like(x[:, 0])
        return {"y": tf.while_loop(lambda t, *_: t < tf.shape(x)[1], step, start)[2]}

    freeze(tf, function, tf.TensorSpec([None, None, 3]), kiln.folder / "frozen.pb")
    check(kiln, "frozen.pb", function, sequences(5))
    kiln("build", "frozen.pb", "--shape", "NxLx3", "--device", "cpu", "-o", "model.plan")
    for length in (1, 6):
        check(kiln, "model.plan", function, sequences(length))

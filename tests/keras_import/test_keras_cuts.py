"""Names and layouts at the ends of a model, against the installed Keras."""

import numpy as np
import pytest

pytestmark = pytest.mark.frameworks
RANDOM = np.random.default_rng(0)


@pytest.fixture
def keras():
    return pytest.importorskip("keras")


def noise(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def only_output(kiln, model, x, *flags):
    model.save(kiln.folder / "m.keras")
    [y] = kiln.predict("m.keras", x, "--device=cpu", *flags).values()
    return y


def test_a_port_does_not_hide_a_layer(kiln, keras):
    start, x = keras.Input((4, 3)), noise(2, 4, 3)
    steps, *states = keras.layers.LSTM(5, return_sequences=True, return_state=True, name="lstm")(start)
    last = keras.layers.LSTM(5, name="lstm_1")(steps)
    model = keras.Model(start, [keras.layers.Dense(2)(last), *states])
    for spelling, tensor in (("lstm_1:0", last), ("lstm:2", states[1])):
        kiln.assert_close(only_output(kiln, model, x, "--outputs", spelling), keras.Model(start, tensor)(x))
        assert spelling in kiln.fails("build", "m.keras", "--outputs=lstm_1", "-o", "m.plan")


def test_an_input_and_an_output_of_one_name(kiln, keras):
    start, x = keras.Input((3,), name="image"), noise(2, 3)
    model = keras.Model({"image": start}, {"image": keras.layers.Dense(3)(start)})
    kiln.assert_close(only_output(kiln, model, x, "--inputs=image", "--outputs=image"), model({"image": x})["image"])


def test_calls_keep_their_numbers_whichever_runs_first(kiln, keras):
    start, x, shared = keras.Input((4, 2)), noise(2, 4, 2), keras.layers.Dense(2, name="shared")
    first, second = shared(keras.layers.ReLU()(start)), shared(start)
    model = keras.Model(start, [keras.layers.ReLU()(first), keras.layers.MultiHeadAttention(1, 2)(second, second)])
    for number, tensor in enumerate((first, second)):
        kiln.assert_close(only_output(kiln, model, x, f"--outputs=shared@{number}"), keras.Model(start, tensor)(x))


def test_planar_data_at_a_cut_of_unknown_shape(kiln, keras):
    layers = [keras.layers.Conv2D(8, 3, name="conv"), keras.layers.GlobalAveragePooling2D()]
    model, x = keras.Sequential([keras.Input((None, None, 3)), *layers]), noise(1, 8, 8, 8)
    got = only_output(kiln, model, x.transpose(0, 3, 1, 2), "--inputs=conv", "--input-layout=nchw")
    kiln.assert_close(got, layers[1](x))


def test_a_model_that_is_planar_already(kiln, keras):
    pool = keras.layers.GlobalAveragePooling2D(data_format="channels_first")
    model, x = keras.Sequential([keras.Input((8, 8, 8)), pool]), noise(1, 8, 8, 8)
    kiln.assert_close(only_output(kiln, model, x, "--input-layout=nchw"), model(x))


@pytest.mark.parametrize("shape", [(3, 3, 3), (3, None, None), (None, None, None)])
def test_the_ops_tell_whether_an_input_is_planar(kiln, keras, shape):
    x, layers = noise(2, 3, *(size or 5 + axis for axis, size in enumerate(shape[1:]))), keras.layers
    turn, pool = layers.Permute((2, 3, 1)), layers.MaxPooling2D(2, strides=1)
    for model in (
        keras.Sequential([keras.Input(shape), layers.ReLU(), turn, pool]),
        keras.Sequential([keras.Input((*shape[1:], shape[0])), layers.ReLU(), pool]),
    ):
        kiln.assert_close(only_output(kiln, model, x, "--input-layout=nchw"), pool(turn(np.maximum(x, 0))))


def test_a_layout_that_cannot_be_told_or_met_is_refused(kiln, keras):
    for shape, flags, words in [
        ((8, 8, 8), [], "do not show which axis holds its channels"),
        ((None, None, 3), ["--shape=Nx5x6x3"], "must be planar, as in Nx3x5x6"),
        ((12,), [], "for inputs with four axes"),
    ]:
        keras.Sequential([keras.Input(shape), keras.layers.ReLU()]).save(kiln.folder / "m.keras")
        assert words in kiln.fails("build", "m.keras", "--input-layout=nchw", *flags, "-o", "m.plan")


def test_a_tensors_name_finds_its_layer(kiln, keras):
    start, x = keras.Input((3,)), noise(2, 3)
    hidden = keras.layers.Dense(4, "sigmoid", name="hidden")(start)
    model = keras.Model(start, keras.layers.Dense(2)(hidden))
    for name in ("hidden/Sigmoid", "hidden/Sigmoid:0"):
        kiln.assert_close(only_output(kiln, model, x, "--outputs", name), keras.Model(start, hidden)(x))
    assert "after any activation, is hidden" in kiln.fails("build", "m.keras", "--outputs=hidden/BiasAdd", "-o", "p")


def test_a_shape_may_leave_out_the_batch(kiln, keras):
    start, x = keras.Input((None, None, 3)), noise(2, 5, 6, 3)
    model = keras.Model(start, keras.layers.Conv2D(2, 3)(start))
    kiln.assert_close(only_output(kiln, model, x, "--shape=5x6x3"), model(x))
    assert "but --shape says Nx5x6x4" in kiln.fails("build", "m.keras", "--shape=5x6x4", "-o", "p")

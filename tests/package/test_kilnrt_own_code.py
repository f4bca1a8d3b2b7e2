"""Live Keras models with code of their own give what their `predict` gives, or are refused.

KERAS_BACKEND chooses the backend of Keras 3. On any but TensorFlow's, Kiln follows the code in another way.
"""

import os

import numpy as np
import pytest
from kilnrt_support import import_kilnrt

kilnrt = import_kilnrt()
pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
QUICK = {"device": "cpu", "tune": "none"}
X = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)


@pytest.fixture(params=["keras", "tf_keras", "keras by its own ops"])
def keras(request, monkeypatch):
    """The last takes the way of the other backends, so that it is tested where only TensorFlow is installed."""
    backend = os.environ.get("KERAS_BACKEND", "tensorflow")
    pytest.importorskip(backend)
    if request.param != "keras" and backend != "tensorflow":
        pytest.skip("this case is for TensorFlow's backend")
    if request.param == "keras by its own ops":
        monkeypatch.setattr(kilnrt._keras, "_runs_on_tensorflow", lambda model: False)
    return pytest.importorskip(request.param.split()[0])


def assert_follows(kiln, model, x=X, **options):
    engine = kilnrt.build(model, **QUICK, **options)
    got, want = engine.predict(x), model.predict(x, verbose=0)
    assert type(got) is type(want)
    for key in want if isinstance(want, dict) else range(len(want)):
        kiln.assert_close(got[key], want[key])
    return engine


def test_a_functional_model_with_its_own_call(kiln, keras):
    class Net(keras.Model):
        def call(self, x, training=None, mask=None):
            return keras.activations.softmax(super().call(x)) * (2.0 if training else 3.0)

    x = keras.Input((4,), name="x")
    net = Net(x, keras.layers.Dense(2)(x))
    config = net.to_json()
    assert assert_follows(kiln, net).inputs[0].name == "x"
    assert net.to_json() == config
    assert_follows(kiln, keras.Sequential([keras.Input((4,)), net]))


def test_a_predict_step_of_its_own(kiln, keras):
    class Net(keras.Sequential):
        def predict_step(self, *state_and_data):
            result = super().predict_step(*state_and_data)
            y, *rest = result if isinstance(result, tuple) else [result]  # JAX's also returns the state
            named = {"twice": y * 2.0, "more": y + 1.0}
            return (named, *rest) if rest else named

    assert_follows(kiln, Net([keras.Input((4,)), keras.layers.Dense(2)]))


def test_no_layer_is_traced_in_training_mode(kiln, keras):
    class Block(keras.layers.Layer):
        def build(self, shape):
            self.norm = keras.layers.BatchNormalization()
            self.norm.build(shape)

        def call(self, x, training=True):
            return self.norm(x, training=training)

    assert_follows(kiln, keras.Sequential([keras.Input((4,)), Block()]))


def test_a_preprocessor(kiln, keras):
    class Task(keras.Sequential):
        def preprocess_samples(self, x):
            return x / 255.0

        def predict(self, x, **options):
            return super().predict(self.preprocess_samples(x), **options)

    Task.predict.__module__ = "keras_hub.pipeline"
    assert_follows(kiln, Task([keras.Input((4,)), keras.layers.Dense(2)]))


def test_a_lambda_with_a_named_function(kiln, keras):
    def double(x):
        return x * 2.0

    assert_follows(kiln, keras.Sequential([keras.Input((4,)), keras.layers.Lambda(double)]))


def test_state_carries_over_as_it_does_in_keras(kiln, keras):
    class Net(keras.Model):
        def call(self, x, training=None, mask=None):
            return super().call(x) * 2.0

    if keras.backend.backend() == "jax":
        pytest.skip("on JAX, the predict of Keras 3.16 forgets the state of any model")
    x, steps = keras.Input(batch_shape=(5, 2, 2)), X.reshape(5, 2, 2)
    model = Net(x, keras.layers.GRU(2, stateful=True)(x))
    kiln.assert_close(assert_follows(kiln, model, steps).predict(steps), model.predict(steps, verbose=0))


def test_a_class_with_the_name_of_a_layer(kiln, keras):
    class Dense(keras.layers.Dense):
        def call(self, x):
            return x * 2.0

    assert_follows(kiln, keras.Sequential([keras.Input((4,)), Dense(4)]))


@pytest.mark.parametrize("keras", ["keras", "tf_keras"], indirect=True)
def test_a_function_with_the_name_of_an_activation(kiln, keras):
    def relu(x):
        return x * x

    if keras.backend.backend() != "tensorflow":
        pytest.skip("only TensorFlow's backend can trace an activation")
    assert_follows(kiln, keras.Sequential([keras.Input((4,)), keras.layers.Dense(4, relu)]))


def test_a_subclass_that_only_trains_differently_keeps_its_layers_names(kiln, keras):
    class Net(keras.Model):
        def train_step(self, data):
            return {}

    x, first = keras.Input((4,)), keras.layers.Dense(3, name="first")
    engine = kilnrt.build(Net(x, keras.layers.Dense(2)(first(x))), outputs="first", **QUICK)
    kiln.assert_close(engine.predict(X), X @ first.get_weights()[0])


@pytest.mark.parametrize("keras", ["keras"], indirect=True)
def test_the_global_image_format_is_known(kiln, keras):
    keras.config.set_image_data_format("channels_first")
    try:
        model = keras.Sequential([keras.Input((3, 3, 3)), keras.layers.Rescaling([1.0, 2.0, 3.0])])
        assert_follows(kiln, model, np.ones((1, 3, 3, 3), np.float32))
    finally:
        keras.config.set_image_data_format("channels_last")


def test_what_cannot_be_followed_is_refused(keras):
    class Arrays(keras.Sequential):
        def predict(self, x, **options):
            return super().predict(x, **options).argmax(1)

    with pytest.raises(kilnrt.UnsupportedError, match="move that code into predict_step"):
        kilnrt.build(Arrays([keras.Input((4,)), keras.layers.Dense(2)]), **QUICK)
    x = keras.Input((4,))
    with pytest.raises(kilnrt.UnsupportedError, match="dropout or noise is live"):
        kilnrt.build(keras.Model(x, keras.layers.Dropout(0.5)(x, training=True)), **QUICK)


@pytest.mark.parametrize("keras", ["keras", "keras by its own ops"], indirect=True)
def test_random_numbers_are_not_recorded_as_constants(keras):
    class Noisy(keras.Sequential):
        def call(self, x, training=None, mask=None):
            return super().call(x) + keras.random.normal((4,), seed=self.seeds)

    model = Noisy([keras.Input((4,)), keras.layers.Dense(4)])
    model.seeds = keras.random.SeedGenerator(1)
    with pytest.raises(kilnrt.UnsupportedError):
        kilnrt.build(model, **QUICK)

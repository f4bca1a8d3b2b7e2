"""SavedModels with no signature, against the installed TensorFlow."""

import numpy as np
import pytest

pytestmark = pytest.mark.frameworks
X = np.float32([[3, -1, 0.5], [1, 2, -2]])


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow")


def save(tf, kiln, module):
    tf.saved_model.save(module, str(kiln.folder / "saved"), signatures={})


def test_the_call_for_inference_runs(tf, kiln):
    class Model(tf.Module):
        def __init__(self):
            # The variables have one name, and one of them is reached by two paths.
            self.parts = {"a/b.c": [tf.Variable(X.T, name="w")], "z": tf.Variable([1.0, 2.0], name="w")}
            self.tied, self.gain = self.parts["z"], tf.constant([3.0, 4.0])

        @tf.function
        def __call__(self, x, extras, training=False):
            y = (x @ self.parts["a/b.c"][0] + self.tied) * self.gain + extras["b"] - 2 * extras["a"]
            return {"second": -y, "first": tf.nn.dropout(y, 0.5) if training else y}

    model, spec = Model(), tf.TensorSpec((None, 2))
    for training in (True, False):
        model.__call__.get_concrete_function(tf.TensorSpec((None, 3)), {"b": spec, "a": spec}, training)
    save(tf, kiln, model)
    extras = {"a": X[:, :2], "b": X[:, 1:]}
    got, wanted = kiln.predict("saved", {"x": X, **extras}, "--device=cpu"), model(X, extras)
    assert list(got) == ["first", "second"]
    for name, y in got.items():
        kiln.assert_close(y, wanted[name])


def test_a_keras_model(tf, kiln):
    keras = pytest.importorskip("tf_keras")
    x = keras.Input((3,))
    y = keras.layers.BatchNormalization()(keras.layers.Dropout(0.5)(keras.layers.Dense(4)(x)))
    model = keras.Model(x, [y * float(index) for index in range(1, 12)])
    save(tf, kiln, model)
    for got, wanted in zip(kiln.predict("saved", X, "--device=cpu").values(), model(X), strict=True):
        kiln.assert_close(got, wanted)


def test_traces_that_differ_are_not_chosen_between(tf, kiln):
    module = tf.Module()
    module.__call__ = tf.function(lambda x, doubles: x * 2 if doubles else x)
    calls = [module.__call__.get_concrete_function(tf.TensorSpec((None, 3)), doubles) for doubles in (False, True)]
    save(tf, kiln, module)
    assert "choose one with the `signatures` argument" in kiln.fails("build", "saved", "-o", "plan")
    tf.saved_model.save(module, str(kiln.folder / "saved"), signatures=calls[1])
    kiln.assert_close(*kiln.predict("saved", X, "--device=cpu").values(), X * 2)


def test_live_augmentation_is_not_blamed_on_the_input(tf, kiln):
    module = tf.Module()
    module.__call__ = tf.function(lambda x: x * tf.random.uniform(()), input_signature=[tf.TensorSpec((None, 3))])
    save(tf, kiln, module)
    message = kiln.fails("build", "saved", "-o", "plan")
    assert "augmentation" in message
    assert "turn it off with --set" not in message

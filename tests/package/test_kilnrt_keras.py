"""Live Keras models, in a process that has TensorFlow and h5py loaded."""

import pickle

import numpy as np
import pytest
from kilnrt_support import DEMO, EXPECTED, IMAGES, import_kilnrt, snippets

kilnrt = import_kilnrt()
pytestmark = pytest.mark.frameworks
QUICK = {"device": "cpu", "tune": "none"}
A, B = np.random.default_rng(0).normal(size=(2, 5, 4)).astype(np.float32)


@pytest.fixture(params=["keras", "tf_keras"])
def keras(request):
    pytest.importorskip("tensorflow")
    return pytest.importorskip(request.param)


def assert_same(kiln, got, want):
    if isinstance(want, np.ndarray):
        kiln.assert_close(got, want)
        return
    assert (type(got), len(got)) == (type(want), len(want))
    for key in want if isinstance(want, dict) else range(len(want)):
        assert_same(kiln, got[key], want[key])


@pytest.mark.parametrize("nest", [lambda y, z: y, lambda y, z: [z, y], lambda y, z: {"zed": y, "aye": z}])
def test_results_have_the_structure_that_keras_gives(kiln, keras, nest):
    a, b = keras.Input((4,), name="a"), keras.Input((4,), name="b")
    joined = keras.layers.Concatenate()([a, b])
    model = keras.Model([a, b], nest(keras.layers.Dense(2)(joined), keras.layers.Dense(3, "tanh")(joined)))
    engine, want = kilnrt.build(model, **QUICK), model.predict_on_batch([A, B])
    assert_same(kiln, engine.predict([A, B]), want)
    assert_same(kiln, pickle.loads(pickle.dumps(engine)).predict({"b": B, "a": A}), want)


def test_a_model_with_code_of_its_own_is_traced(kiln, keras):
    import tensorflow as tf

    class Custom(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(3)

        def call(self, x):
            return tf.cumsum(self.dense(x), 1)

    model = Custom()
    want = model.predict_on_batch(A)
    kiln.assert_close(kilnrt.build(model, **QUICK).predict(A), want)


def test_a_traced_model_keeps_the_order_of_its_inputs_and_outputs(kiln, keras):
    class Double(keras.layers.Layer):
        def call(self, x):
            return x + x

    class Many(keras.Model):
        def call(self, parts):
            return [part * float(place) for place, part in enumerate(parts)]

    z, a = keras.Input((4,), name="Z-2"), keras.Input((4,), name="A")
    named = keras.Model([z, a], [Double(name="output_1")(z), Double(name="output_2")(a)])
    for model, x in ((named, [A, B]), (Many(), [A + place for place in range(12)])):
        want = list(model.predict_on_batch(x))
        engine = kilnrt.build(model, **QUICK)
        assert_same(kiln, engine.predict(x), want)
        assert_same(kiln, kilnrt.load(engine.to_bytes()).predict(x), want)


def test_compare_and_the_libraries_that_tensorflow_also_has(kiln, tmp_path):
    pytest.importorskip("tensorflow")
    from keras import models
    from kilnrt_support import samples
    from PIL import Image

    rows = kilnrt.compare(models.load_model(DEMO / "fashion.h5", compile=False), samples(), seconds=0.01, **QUICK)
    assert [row.name for row in rows] == ["keras", "kiln fp32", "kiln fp16", "kiln int8"]
    assert rows[1].error < 1e-5 < rows[2].error < rows[3].error < 0.1
    assert len(str(rows).splitlines()) == 5
    with pytest.raises(kilnrt.ArgumentError, match="unscaled"):
        kilnrt.compare(models.load_model(DEMO / "fashion.h5", compile=False), samples().astype("u1"), preprocess="tf")
    Image.open(IMAGES[1]).save(tmp_path / "one.jpg", quality=100)
    engine = kilnrt.build(DEMO / "fashion.h5", preprocess="tf", **QUICK)
    kiln.assert_close(engine.predict_images([IMAGES[0], tmp_path / "one.jpg"]), EXPECTED[:2], 2e-2)


def test_the_manual_runs(tmp_path, monkeypatch, capsys):
    pytest.importorskip("tensorflow")
    (tmp_path / "demo").symlink_to(DEMO)
    monkeypatch.chdir(tmp_path)
    exec("\n".join(snippets("docs/python.md", "python")), {})
    assert "kiln int8" in capsys.readouterr().out

"""Which tensors become the inputs and outputs, and in which order, in files that TensorFlow has just written."""

import numpy as np
import pytest

pytestmark = pytest.mark.frameworks
X = np.random.default_rng(0).normal(size=(2, 4)).astype(np.float32)


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow")


def test_a_saved_model_keeps_the_order_of_its_function(kiln, tf):
    module = tf.Module()
    module.serve = tf.function(
        lambda user, item: [user - item * float(place) for place in range(12)],
        input_signature=[tf.TensorSpec((None, 4))] * 2,
    )
    tf.saved_model.save(module, str(kiln.folder / "once"), signatures=module.serve)
    loaded = tf.saved_model.load(str(kiln.folder / "once"))
    tf.saved_model.save(loaded, str(kiln.folder / "twice"), signatures=loaded.signatures)
    for folder, flags in (("once", []), ("once", ["--outputs=output_3"]), ("twice", [])):
        assert [port["name"] for port in kiln.json("inspect", folder, *flags, "--json")["inputs"]] == ["user", "item"]
    got = kiln.predict("once", {"user": X, "item": X * X})
    kiln.assert_close(list(got.values()), module.serve(X, X * X))


@pytest.mark.parametrize("saver", ["keras", "tensorflow"])
def test_the_saved_model_of_keras_2_keeps_the_order_of_its_lists(kiln, tf, saver):
    keras = pytest.importorskip("tf_keras")
    user, item = keras.Input((4,), name="user"), keras.Input((4,), name="item")
    shared = keras.layers.Dense(2, name="zed")
    aye = keras.layers.Dense(2, name="aye", activity_regularizer="l2")(item)
    handed_on = keras.layers.Activation("linear", name="em")(aye * 2)
    model = keras.Model([user, item], [shared(user), handed_on, aye, shared(item), tf.exp(aye)])
    (keras.models.save_model if saver == "keras" else tf.saved_model.save)(model, str(kiln.folder / "model"))
    assert [port["name"] for port in kiln.json("inspect", "model", "--json")["inputs"]] == ["user", "item"]
    got = kiln.predict("model", {"user": X, "item": X * X})
    kiln.assert_close(list(got.values()), model.predict_on_batch([X, X * X]))


def test_keras_3_through_saved_model_save(kiln, tf):
    """Its checkpoint holds copies of the variables, whose names here are all alike."""
    keras = pytest.importorskip("keras")
    inputs = [keras.Input((4,)) for _ in range(12)]
    towers = [keras.Sequential([keras.layers.Dense(2, name="same")])(x) for x in inputs]
    model = keras.Model(inputs, keras.layers.BatchNormalization()(keras.layers.Concatenate()(towers)))
    model.set_weights([np.random.default_rng(i).uniform(0.5, 2, w.shape) for i, w in enumerate(model.get_weights())])
    tf.saved_model.save(model, str(kiln.folder / "model"))
    names = [port["name"] for port in kiln.json("inspect", "model", "--json")["inputs"]]
    arrays = [X + place for place in range(12)]
    (got,) = kiln.predict("model", dict(zip(names, arrays))).values()
    kiln.assert_close(got, model(arrays))


def checkpoint(kiln, tf, finish):
    """Saves a network that trains. `finish` takes its logits and the labels, and gives the loss."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x, labels = v1.placeholder(tf.float32, (None, 4), "x"), v1.placeholder(tf.float32, (None, 4), "labels")
        logits = tf.matmul(x, v1.Variable(np.eye(4, dtype=np.float32) * 2), name="logits")
        v1.train.GradientDescentOptimizer(0.1).minimize(finish(logits, labels))
        session.run(v1.global_variables_initializer())
        return v1.train.Saver().save(session, str(kiln.folder / "model"))


@pytest.mark.parametrize("watch", ["histogram", "mean", "beside an unread node"])
def test_a_prediction_that_only_a_summary_reads_is_a_candidate(kiln, tf, watch):
    def finish(logits, labels):
        result, summary = tf.tanh(logits, name="result"), tf.compat.v1.summary
        summary.scalar("seen", tf.reduce_mean(result)) if watch == "mean" else summary.histogram("seen", result)
        if watch == "beside an unread node":
            tf.abs(logits)
        return tf.nn.softmax_cross_entropy_with_logits(labels, logits)

    message = kiln.fails("build", checkpoint(kiln, tf, finish), "-o", "model.plan")
    assert "name yours with --outputs" in message and "result (Tanh, Nx4)" in message


def test_a_loss_written_by_hand_is_not_taken_for_the_prediction(kiln, tf):
    def finish(logits, labels):
        return -tf.reduce_sum(labels * tf.math.log(tf.nn.softmax(logits, name="y") + 1e-9))

    assert "come first:\n  y (Softmax, Nx4)" in kiln.fails("build", checkpoint(kiln, tf, finish), "-o", "model.plan")


def test_summaries_of_other_things_leave_the_choice_certain(kiln, tf):
    def finish(logits, labels):
        loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(labels, logits))
        tf.compat.v1.summary.histogram("logits", logits)
        tf.compat.v1.summary.scalar("loss", loss)
        return loss

    got = kiln.predict(checkpoint(kiln, tf, finish), X)
    assert list(got) == ["logits"]
    kiln.assert_close(got["logits"], X * 2)


def test_a_constant_inside_a_tensorflow_1_loop_can_be_pinned(kiln, tf):
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x = v1.placeholder(tf.float32, (None, 4), "x")
            ends = v1.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * tf.constant(2.0, name="rate")), (0, x))
            tf.identity(ends[1], "y")
    finally:
        v1.enable_control_flow_v2()
    (kiln.folder / "loop.pb").write_bytes(graph.as_graph_def().SerializeToString())
    kiln.assert_close(kiln.predict("loop.pb", X, "--outputs=y", "--set=while/rate=3")["y"], X * 9)

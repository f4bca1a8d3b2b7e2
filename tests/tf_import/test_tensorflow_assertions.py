"""A run fails just where TensorFlow's does for an assertion, a negative padding or a size that is divided by zero."""

import numpy as np
import pytest

pytestmark = pytest.mark.frameworks
X = np.float32(np.arange(12).reshape(2, 6) / 12)
FAULTS = ("assertion", "a NaN or an infinity", "not suit")


def after(tf, check, y):
    with tf.control_dependencies([check]):
        return tf.identity(y)


def in_branch(tf, x):
    def checked():
        return after(tf, tf.debugging.assert_non_negative(x), x + 1)

    return tf.cond(tf.shape(x)[1] > 5, checked, lambda: x * 2)


def in_loop(tf, x):
    def turn(step, y):
        return step + 1, after(tf, tf.debugging.assert_less(y, 5.0), y * 2)

    return tf.while_loop(lambda step, y: step < 3, turn, (0, x))[1]


def length(tf, x):
    return tf.shape(x)[1]


CASES = {
    "elements": lambda tf, x: after(tf, tf.debugging.assert_non_negative(x), tf.nn.softmax(tf.tanh(x))),
    "extreme": lambda tf, x: after(
        tf, tf.Assert((tf.reduce_max(x) <= 2) & tf.less(-3.0, tf.reduce_min(x)), [x]), x > 0.5
    ),
    "numerics": lambda tf, x: tf.tanh(tf.debugging.check_numerics(tf.math.log(x + 1), "log")),
    "unread numerics": lambda tf, x: after(tf, tf.debugging.check_numerics(x, "x"), tf.zeros_like(x)),
    "branch": in_branch,
    "loop": in_loop,
    "even length": lambda tf, x: after(tf, tf.debugging.assert_equal(length(tf, x) % 2, 0), x),
    "any batch": lambda tf, x: after(tf, tf.debugging.assert_positive(tf.shape(x)), x),
    "range": lambda tf, x: x * tf.cast(tf.reduce_sum(tf.range(4, length(tf, x))), tf.float32),
    "ensure_shape": lambda tf, x: tf.ensure_shape(x, [None, 6]),
    "padding": lambda tf, x: tf.pad(x, [[0, 0], [0, 5 - length(tf, x)]]),
    "divisor": lambda tf, x: x * tf.cast(20 // (length(tf, x) - 3), tf.float32),
}
OLD_CONTROL_FLOW = ["elements", "branch", "loop"]
IN_LAMBDAS = {
    "numerics": "tf.tanh(tf.debugging.check_numerics(tf.math.log(x + 1), 'log'))",
    "ensure_shape": "tf.ensure_shape(x, [None, 6])",
    "padding": "tf.pad(x, [[0, 0], [0, 5 - x.shape[1]]])",
    "divisor": "x * (20 // (x.shape[1] - 3))",
}


@pytest.fixture
def tf():
    tf = pytest.importorskip("tensorflow")
    yield tf
    tf.compat.v1.enable_control_flow_v2()


def compare(tf, kiln, model, function, *flags):
    """The plan's batch and length stay free."""
    kiln("build", model, *flags, "--device=cpu", "-o", "m.plan")
    samples = [X, X[:1, :3], X[:, :4] - 1, X[:, :5]]
    samples += [np.where(np.equal(X, X[1, 2]), np.float32(value), X) for value in (-0.5, -4, 3, np.inf)]
    for x in samples:
        try:
            want = function(x)
        except tf.errors.OpError:
            np.save(kiln.folder / "x.npy", x)
            message = kiln.fails("run", "m.plan", "x.npy")
            assert any(fault in message for fault in FAULTS), message
        else:
            [got] = kiln.predict("m.plan", x).values()
            np.testing.assert_allclose(got, want, atol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_a_saved_model(tf, kiln, case):
    function = tf.function(lambda x: CASES[case](tf, x), input_signature=[tf.TensorSpec([None, None])], autograph=False)
    tf.saved_model.save(tf.Module(), str(kiln.folder / "model"), {"serving_default": function})
    compare(tf, kiln, "model", function)


@pytest.mark.parametrize("case", OLD_CONTROL_FLOW)
def test_a_graph_of_tensorflow_1(tf, kiln, case):
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        tf.identity(CASES[case](tf, v1.placeholder("float32", (None, None), "x")), "y")
    (kiln.folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    with v1.Session(graph=graph) as session:
        compare(tf, kiln, "graph.pb", lambda x: session.run("y:0", {"x:0": x}), "--outputs=y")


@pytest.mark.parametrize("case", IN_LAMBDAS)
def test_a_formula(tf, kiln, case):
    keras = pytest.importorskip("keras")
    keras.Sequential([keras.Input((None,)), keras.layers.Identity(name="f")]).save(kiln.folder / "m.keras")
    compare(tf, kiln, "m.keras", lambda x: CASES[case](tf, tf.constant(x)), f"--layer=f={IN_LAMBDAS[case]}")


def test_an_assertion_on_sizes_is_a_rule_and_no_kernel(tf, kiln):
    function = tf.function(lambda x: CASES["even length"](tf, x), input_signature=[tf.TensorSpec([None, None])])
    tf.saved_model.save(tf.Module(), str(kiln.folder / "model"), {"serving_default": function})
    kiln("build", "model", "--device=cpu", "-o", "m.plan")
    assert b"gather" not in (kiln.folder / "m.plan").read_bytes()
    np.save(kiln.folder / "x.npy", X[:, :5])
    assert "L must be a multiple of 2" in kiln.fails("run", "m.plan", "x.npy")
    assert "assertion" in kiln.fails("build", "model", "--shape=Nx5", "-o", "odd.plan")


def test_a_max_pool_of_one_pixel_passes_over_nan(tf, kiln):
    x = np.float32([np.nan, -np.inf, 1, np.inf]).reshape(1, 2, 2, 1)
    function = tf.function(lambda x: tf.nn.max_pool2d(x, 1, 1, "VALID"), input_signature=[tf.TensorSpec(x.shape)])
    tf.saved_model.save(tf.Module(), str(kiln.folder / "model"), {"serving_default": function})
    [got] = kiln.predict("model", x, "--device=cpu").values()
    np.testing.assert_array_equal(got, function(x))

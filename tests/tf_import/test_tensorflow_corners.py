"""Loops, state and values at the edges of what TensorFlow allows, against the installed TensorFlow."""

import numpy as np
import pytest

pytestmark = pytest.mark.frameworks
X = np.float32([[3, -1, 0.5], [1, 2, -2]])


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow")


def save(tf, kiln, function, x, variable=None):
    module = tf.Module()
    module.variable = variable
    module.call = tf.function(function, input_signature=[tf.TensorSpec(x.shape, x.dtype, "x")])
    tf.saved_model.save(module, str(kiln.folder / "saved"), signatures=module.call)
    return module.call


def assert_agrees(tf, kiln, function, *inputs):
    call = save(tf, kiln, function, inputs[0])
    for x in inputs:
        [got] = kiln.predict("saved", x, "--device=cpu").values()
        np.testing.assert_array_equal(got, call(x))


@pytest.mark.parametrize("form", ["breaks", "bound_first", "three_terms", "negated"])
def test_loops_with_a_bound_and_a_condition_on_data(tf, kiln, form):
    def breaks(x):
        for _ in tf.range(5):
            x = x / 2
            if tf.reduce_max(x) < 0.5:
                break
        return x

    def bound_first(x):
        turn = tf.constant(0)
        while turn < 5 and tf.reduce_max(x) > 0.5:
            x, turn = x / 2, turn + 1
        return x

    def halving(goes_on):
        return lambda x: tf.while_loop(goes_on, lambda turn, y: (turn + 1, y / 2), (0, x))[1]

    three_terms = halving(lambda turn, y: (turn < 5) & (tf.reduce_max(y) > 0.5) & (tf.reduce_min(y) < 0))
    negated = halving(lambda turn, y: ~((turn >= 5) | (tf.reduce_max(y) < 0.5)))
    assert_agrees(tf, kiln, locals()[form], X / 8, X, X * 100)


def test_a_least_number_of_turns_is_no_bound(tf, kiln):
    def halves(x):
        turn = tf.constant(0)
        while turn < 2 or tf.reduce_max(x) > 0.5:
            x, turn = x / 2, turn + 1
        return x

    save(tf, kiln, halves, X)
    for x in (X / 100, X * 100):
        np.testing.assert_array_equal(*kiln.predict("saved", x).values(), halves(tf.constant(x)))


def test_narrow_state_wraps_round(tf, kiln):
    variable = tf.Variable(np.uint8([254]))
    call = save(tf, kiln, lambda x: x * tf.cast(variable.assign_add(np.uint8([4])), "float32"), X, variable)
    [got] = kiln.predict("saved", X, "--device=cpu").values()
    np.testing.assert_array_equal(got, call(X))


@pytest.mark.parametrize(
    ("saved", "update"), [(-np.inf, "maximum"), (1e9, "minimum"), (0.0, "add"), (20_000_000, "add")]
)
def test_state_goes_on_exactly_from_its_saved_value(tf, kiln, saved, update):
    variable = tf.Variable([[saved]])
    runs = (np.float32([0.0123, 0.25, 2]) if isinstance(saved, float) else np.int32([1, 1, 1])).reshape(3, 1, 1)
    call = save(tf, kiln, lambda x: variable.assign(getattr(tf, update)(variable, x)) + 0, runs[0], variable)
    for number, x in enumerate(runs):
        np.save(kiln.folder / f"{number}.npy", x)
    kiln("run", "saved", "0.npy", "1.npy", "2.npy", "--device=cpu", "--save=got.npz")
    [got] = np.load(kiln.folder / "got.npz").values()
    np.testing.assert_array_equal(got, np.concatenate([call(x) for x in runs]))


def test_a_tensorflow_1_choice_of_constants_with_a_free_batch(tf, kiln):
    tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph, tf.compat.v1.Session() as runner:
            x = tf.compat.v1.placeholder("float32", (None, 3), "x")
            y = x * tf.cond(tf.reduce_sum(x) > 0, lambda: 2.0, lambda: 3.0)
            cases = [(values, runner.run(y, {x: values})) for values in (X, -X)]
    finally:
        tf.compat.v1.enable_control_flow_v2()
    (kiln.folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    for values, want in cases:
        [got] = kiln.predict("graph.pb", values, "--device=cpu").values()
        np.testing.assert_array_equal(got, want)


def test_extreme_operands(tf, kiln):
    ends, gaps = np.int32([[2**31 - 1, -(2**31), 77]]), np.float32([[1, np.nan, 0], [0, 2, np.inf], [0, 2, 1]])
    assert_agrees(tf, kiln, lambda x: tf.bitwise.right_shift(x, [31, 31, 2]), ends)
    assert_agrees(tf, kiln, lambda x: tf.raw_ops.Bucketize(input=x, boundaries=[0.0, 1.0, 3.0]), gaps)
    assert_agrees(tf, kiln, lambda x: tf.math.in_top_k([1, 1, 1], x, 2), gaps)


def test_a_cast_stays_within_its_type(tf, kiln):
    """TensorFlow's own result is undefined there, so this takes that of saturate_cast."""
    x = np.float32([[-300, -3.5, 300]])
    save(tf, kiln, lambda x: tf.cast(x, tf.int8), x)
    [got] = kiln.predict("saved", x, "--device=cpu").values()
    np.testing.assert_array_equal(got, tf.saturate_cast(x, tf.int8))

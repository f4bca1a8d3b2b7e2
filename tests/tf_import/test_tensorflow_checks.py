"""An index out of range, or an integer division by zero, fails just the runs that it fails in TensorFlow."""

import numpy as np
import pytest

pytestmark = pytest.mark.frameworks
X = np.float32([[1, 2, 3], [4, 5, 6], [7, 8, 9]])


def read_from_list(tf, x, i):
    return tf.TensorArray(tf.float32, 3).unstack(x).read(i)


def sum_until(tf, x, i):
    """Turn 3 lies outside x, and happens only if i is above 3."""

    def turn(step, total):
        return step + 1, total + tf.gather(x, step) + tf.gather(x, step + i * 0)

    return tf.while_loop(lambda step, total: step < i, turn, (0, x[0]), maximum_iterations=6)[1]


def nested(tf, x, i):
    def inner():
        return tf.cond(i < 3, lambda: tf.gather(x, i), lambda: tf.gather_nd(x, [i - 4]))

    return tf.cond(i >= 0, inner, lambda: x[0])


CASES = {
    "gather": lambda tf, x, i: tf.gather(x, [0, i], axis=1),
    "gather by row": lambda tf, x, i: tf.gather(x, [[0], [i], [1]], batch_dims=1),
    "gather_nd": lambda tf, x, i: tf.gather_nd(x, [[0, i]]),
    "subscript": lambda tf, x, i: x[:, i],
    "slice": lambda tf, x, i: tf.slice(x, [0, i], [1, 2]),
    "scatter": lambda tf, x, i: tf.scatter_nd([[0, i]], x[0, :1], (3, 3)),
    "update": lambda tf, x, i: tf.tensor_scatter_nd_update(x, [[i]], -x[:1]),
    "segments": lambda tf, x, i: tf.math.unsorted_segment_sum(x, [0, i, 1], 3),
    "reverse": lambda tf, x, i: tf.reverse_sequence(x, [1, i, 2], 1, 0),
    "list": read_from_list,
    "divide": lambda tf, x, i: tf.cast(x, tf.int64) * 2**40 // tf.cast(i, tf.int64),
    "modulo": lambda tf, x, i: tf.cast(x, tf.int32) % i,
    "divide if not zero": lambda tf, x, i: tf.cond(tf.equal(i, 0), lambda: i, lambda: 7 // i),
    "label": lambda tf, x, i: tf.round(100 * tf.nn.sparse_softmax_cross_entropy_with_logits([0, i, 1], x)),
    "power": lambda tf, x, i: tf.cast(x, tf.int32) ** i,
    "histogram": lambda tf, x, i: tf.histogram_fixed_width(tf.sqrt(x - tf.cast(i, tf.float32)), [0.0, 4.0], 3),
    "branches": nested,
    "cases": lambda tf, x, i: tf.switch_case(i, [lambda: x[i + 2], lambda: x[i - 4], lambda: tf.gather(x, i - 2)]),
    "loop": sum_until,
}
OLD_CONTROL_FLOW = ["divide if not zero", "branches", "loop"]


@pytest.fixture
def tf():
    tf = pytest.importorskip("tensorflow")
    yield tf
    tf.compat.v1.enable_control_flow_v2()


@pytest.mark.parametrize(("case", "old"), [(c, False) for c in CASES] + [(c, True) for c in OLD_CONTROL_FLOW])
def test_a_run_fails_where_tensorflow_raises(tf, kiln, case, old):
    v1 = tf.compat.v1
    if old:
        v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        tf.identity(CASES[case](tf, v1.placeholder("float32", X.shape, "x"), v1.placeholder("int32", (), "i")), "y")
    (kiln.folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    kiln("build", "graph.pb", "--outputs=y", "--device=cpu", "-o", "m.plan")
    reads_x = any(port["name"] == "x" for port in kiln.json("inspect", "m.plan", "--json")["inputs"])
    with v1.Session(graph=graph) as session:
        for i in np.arange(-4, 8, dtype=np.int32):
            feeds = {"i": i, "x": X} if reads_x else {"i": i}
            try:
                want = session.run("y:0", {"x:0": X, "i:0": i})
            except tf.errors.OpError:
                np.savez(kiln.folder / "feeds.npz", **feeds)
                message = kiln.fails("run", "m.plan", "feeds.npz")
                assert any(fault in message for fault in ("out of range", "division by zero", "negative power", "NaN"))
            else:
                np.testing.assert_array_equal(kiln.predict("m.plan", feeds)["y"], want)

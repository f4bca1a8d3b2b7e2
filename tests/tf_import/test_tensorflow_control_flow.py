"""Loops and branches that run as such, each through one plan at several sizes, against TensorFlow itself."""

import numpy as np
import pytest
from tf_checks import is_close

pytestmark = pytest.mark.frameworks
RANDOM = np.random.default_rng(0)
WEIGHTS = np.float32(RANDOM.normal(size=(4, 4)))
# The input is [batch, length, 4]. The last has no positive element.
INPUTS = [np.float32(RANDOM.normal(size=shape)) for shape in [(1, 3, 4), (3, 6, 4), (2, 1, 4)]]
INPUTS.append(-np.abs(INPUTS[1][:2]))


def scan_over_time(tf, x):
    steps = tf.transpose(x, [1, 0, 2])
    return [tf.transpose(tf.scan(lambda h, row: tf.sin(h @ WEIGHTS) + row, steps, tf.zeros_like(x[:, 0])), [1, 0, 2])]


def map_over_batch(tf, x):
    def best_rows(rows):
        kept = tf.sort(tf.boolean_mask(rows[:, 0], rows[:, 1] > 0))[:2]
        return tf.pad(kept, [[0, 2 - tf.size(kept)]]), tf.size(kept)

    return tf.map_fn(best_rows, x, fn_output_signature=(tf.float32, tf.int32))


def nested_maps(tf, x):
    return [tf.map_fn(lambda rows: tf.map_fn(lambda row: row - tf.reduce_max(rows), rows), x)]


def until_large(tf, x):
    return tf.while_loop(lambda y, i: tf.reduce_sum(y * y) < 1e3, lambda y, i: (1.5 * y, i + 1), (x, 0))


def growing_variable(tf, x):
    def turn(i, found):
        return i + 1, tf.concat([found, tf.boolean_mask(x[0, i], x[0, i] > 0)], 0)

    shapes = (tf.TensorShape([]), tf.TensorShape([None]))
    return [tf.while_loop(lambda i, _: i < tf.shape(x)[1], turn, (0, tf.zeros([0])), shapes)[1]]


def ragged_array(tf, x):
    def turn(i, array):
        return i + 1, array.write(i, tf.boolean_mask(x[i], x[i, :, 0] > 0))

    first = tf.TensorArray(tf.float32, tf.shape(x)[0], infer_shape=False, element_shape=[None, 4])
    return [tf.while_loop(lambda i, _: i < tf.shape(x)[0], turn, (0, first))[1].concat()]


def array_written_at_times(tf, x):
    """It grows only in some turns, at a position that the data gives."""

    def turn(i, used, array):
        used, array = tf.cond(x[0, i, 0] > 0, lambda: (used + 1, array.write(used, x[0, i])), lambda: (used, array))
        return i + 1, used, array

    first = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[4])
    return [tf.while_loop(lambda i, *_: i < tf.shape(x)[1], turn, (0, 0, first))[2].stack()]


def array_read_back(tf, x):
    def turn(i, array):
        return i + 1, array.write(i, array.read(i - 1) * 0.5 + x[0, i])

    first = tf.TensorArray(tf.float32, tf.shape(x)[1], clear_after_read=False).write(0, x[0, 0])
    return [tf.while_loop(lambda i, _: i < tf.shape(x)[1], turn, (1, first))[1].stack()]


def branch_on_sizes(tf, x):
    length = tf.shape(x)[1]
    return [tf.cond(length % 2 > 0, lambda: x, lambda: tf.reduce_max(tf.reshape(x, [-1, length // 2, 2, 4]), 2))]


def branches_on_one_condition(tf, x):
    """The second branch reads the first one's result."""
    is_high = x[0, 0, 0] > 0
    y = tf.cond(is_high, lambda: x[:, :1], lambda: tf.concat([x, x], 1))
    return [tf.cond(is_high, lambda: tf.tile(y, [1, 3, 1]), lambda: y[:, 1:])]


def cases(tf, x):
    return [tf.switch_case(tf.shape(x)[0] - 1, [lambda: x[:, :, :1], lambda: x[:1], lambda: tf.concat([x, x], 2)])]


def detector(tf, x):
    """The post-processing of the Object Detection API: each picture's classes are suppressed, merged and padded."""

    def pad_or_clip(rows):
        count = tf.shape(rows)[0]
        return tf.cond(count > 3, lambda: rows[:3], lambda: tf.concat([rows, tf.zeros([3 - count, 5])], 0))

    def one_picture(rows):
        boxes, found = tf.concat([rows[:, :2], rows[:, :2] + 2], 1), []
        for scores in tf.unstack(rows[:, 1:], 3, 1):
            places = tf.reshape(tf.where(scores > 0), [-1])
            own, scores = tf.gather(boxes, places), tf.gather(scores, places)
            kept = tf.image.non_max_suppression(own, scores, tf.minimum(2, tf.size(scores)), 0.3)
            found.append(tf.gather(tf.concat([own, scores[:, None]], 1), kept))
        found = tf.concat(found, 0)
        found = tf.gather(found, tf.nn.top_k(found[:, 4], tf.shape(found)[0]).indices)
        return pad_or_clip(found), tf.minimum(tf.shape(found)[0], 3)

    return tf.map_fn(one_picture, x, fn_output_signature=(tf.float32, tf.int32))


MODELS = [
    scan_over_time,
    map_over_batch,
    nested_maps,
    until_large,
    growing_variable,
    ragged_array,
    array_written_at_times,
    array_read_back,
    branch_on_sizes,
    branches_on_one_condition,
    cases,
    detector,
]


@pytest.fixture
def tf():
    tf = pytest.importorskip("tensorflow")
    yield tf
    tf.compat.v1.enable_control_flow_v2()


def save(tf, kiln, model, old=False):
    """Gives the flag that names the outputs, and a session."""
    if old:
        tf.compat.v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        results = model(tf, tf.compat.v1.placeholder("float32", (None, None, 4), "x"))
        names = [tf.identity(result, f"y{i}").op.name for i, result in enumerate(results)]
    (kiln.folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    session = tf.compat.v1.Session(graph=graph)
    return "--outputs=" + ",".join(names), lambda x: session.run({name: name + ":0" for name in names}, {"x:0": x})


def assert_same(got, want):
    for name in want:
        assert is_close(np.asarray(got[name]), np.asarray(want[name])), f"{name}: {got[name]} for {want[name]}"


@pytest.mark.parametrize("old", [False, True], ids=["functions", "frames"])
@pytest.mark.parametrize("model", MODELS)
def test_one_plan_takes_every_batch_and_length(tf, kiln, model, old):
    outputs, run = save(tf, kiln, model, old)
    kiln("build", "graph.pb", outputs, "--device=cpu", "--tune=none", "-o", "m.plan")
    for x in INPUTS:
        assert_same(kiln.predict("m.plan", {"x": x}), run(x))
    if old:
        return
    runtime = pytest.importorskip("onnxruntime")
    kiln("export", "m.plan", "-o", "m.onnx")
    session = runtime.InferenceSession(str(kiln.folder / "m.onnx"))
    for x in INPUTS:
        assert_same(dict(zip([port.name for port in session.get_outputs()], session.run(None, {"x": x}))), run(x))


def test_a_large_branch_becomes_a_selection_in_a_frozen_graph(tf, kiln):
    wide = np.float32(RANDOM.normal(size=(4, 2**17)) / 100)

    def model(tf, x):
        return [tf.cond(x[0, 0, 0] > 0, lambda: tf.reduce_max(x @ wide, 2), lambda: x[:, :, 1])]

    outputs, run = save(tf, kiln, model)
    assert "argument" in kiln("inspect", "graph.pb", outputs, "--shape=3x6x4").stdout
    kiln("export", "graph.pb", outputs, "--shape=3x6x4", "-o", "out.pb")
    for x in (INPUTS[1], -INPUTS[1]):
        assert_same(kiln.predict("out.pb", {"x": x}), run(x))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 5e-3), ("int8", 5e-2)])
def test_reduced_precision_reaches_into_a_loop(tf, kiln, precision, tolerance):
    first, second = np.float32(RANDOM.normal(size=(4, 64))), np.float32(RANDOM.normal(size=(64, 8)))
    outputs, run = save(tf, kiln, lambda tf, x: [tf.map_fn(lambda rows: tf.nn.relu(rows @ first) @ second, x)])
    data = np.float32(RANDOM.normal(size=(20, 2, 6, 4)))
    np.save(kiln.folder / "data.npy", data)
    kiln("build", "graph.pb", outputs, "--device=cpu", "--precision", precision, "--calibrate=data.npy", "-o", "m.plan")
    got, want = kiln.predict("m.plan", {"x": data[0]})["y0"], run(data[0])["y0"]
    assert 1e-5 < np.linalg.norm(got - want) / np.linalg.norm(want) < tolerance


@pytest.mark.parametrize("old", [False, True], ids=["functions", "frames"])
def test_an_assertion_in_a_loop_fails_the_run(tf, kiln, old):
    def checked(rows):
        with tf.control_dependencies([tf.debugging.assert_less(rows, 50.0)]):
            return rows + 1

    outputs, run = save(tf, kiln, lambda tf, x: [tf.map_fn(checked, x)], old)
    kiln("build", "graph.pb", outputs, "--device=cpu", "-o", "m.plan")
    x = INPUTS[1].copy()
    assert_same(kiln.predict("m.plan", {"x": x}), run(x))
    x[1, 2, 3] = 60
    np.save(kiln.folder / "x.npy", x)
    assert "assertion" in kiln.fails("run", "m.plan", "x.npy")


def test_a_loop_that_never_ends_on_generated_inputs_still_builds(tf, kiln):
    def halve(tf, x):
        return [tf.while_loop(lambda y: tf.reduce_max(y) > -1, lambda y: [y - tf.nn.relu(y - 2) * 2], [x])[0]]

    outputs, run = save(tf, kiln, halve)
    kiln("build", "graph.pb", outputs, "--device=cpu", "-o", "m.plan")
    x = np.full((1, 2, 4), 7, np.float32)
    assert_same(kiln.predict("m.plan", {"x": x}), run(x))

"""Recurrent ops and variables, over several runs, against LiteRT."""

import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.frameworks
tf = pytest.importorskip("tensorflow")

sys.path.insert(0, str(Path(__file__).parents[1] / "package"))
from kilnrt_support import import_kilnrt  # noqa: E402
from tflite_files import (  # noqa: E402
    BUILTIN,
    Builder,
    LiteRT,
    assert_like_litert,
    convert,
    normal,
    ops_in,
    save,
    schema,
)

kilnrt = import_kilnrt()
BATCH, STEPS, FEATURES, UNITS, TANH = 2, 5, 3, 4, 4
RUNS = 3


def build(kiln, content, **options):
    return kilnrt.build(kiln.folder / save(kiln, content), device="cpu", tune="none", **options)


def assert_runs_like_litert(kiln, content, shape, atol=1e-5):
    litert, engine = LiteRT(content, BUILTIN), build(kiln, content)
    for x in normal(RUNS, *shape):
        got = engine.predict(x)
        for own, want in zip(got if isinstance(got, list) else [got], litert(x), strict=True):
            np.testing.assert_allclose(own, want, atol=atol, rtol=1e-4)


class Cells(Builder):
    def weights(self, *shape):
        return self.constant(normal(*shape, seed=len(self.graph.tensors)))

    def state(self, size):
        return self.tensor((BATCH, size), isVariable=True)

    def lstm(self, outputs=UNITS, coupled=False, peepholes=False):
        """Its weights, in the order of the ops' inputs."""

        def gates(*shape, count=4):
            return [-1 if coupled and not gate else self.weights(*shape) for gate in range(count)]

        projection = [self.weights(outputs, UNITS), self.weights(outputs)] if outputs != UNITS else [-1, -1]
        kernels = gates(UNITS, FEATURES) + gates(UNITS, outputs)
        return kernels + (gates(UNITS, count=3) if peepholes else [-1] * 3) + gates(UNITS) + projection

    def simple(self):
        return [self.weights(UNITS, FEATURES), self.weights(UNITS, UNITS), self.weights(UNITS), self.state(UNITS)]


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ({}, {}),
        ({}, {"cellClip": 0.5, "timeMajor": True}),
        ({"coupled": True, "peepholes": True}, {}),
        ({"outputs": 2, "peepholes": True}, {"projClip": 0.8}),
    ],
)
def test_lstm_sequences(kiln, cell, options):
    b, shape = Cells(), (STEPS, BATCH, FEATURES) if options.get("timeMajor") else (BATCH, STEPS, FEATURES)
    inputs = [b.input(normal(*shape)), *b.lstm(**cell), b.state(cell.get("outputs", UNITS)), b.state(UNITS)]
    name, kind = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"
    y = b.op(name, inputs, None, kind, fusedActivationFunction=TANH, **options)
    assert_runs_like_litert(kiln, b.finish(y), shape)


def test_single_steps(kiln):
    b = Cells()
    x = b.input(normal(BATCH, FEATURES))
    inputs = [x, *b.lstm(), b.state(UNITS), b.state(UNITS), *(b.weights(UNITS) for _ in range(4))]
    normalised = b.op("LSTM", inputs, None, "LSTM", fusedActivationFunction=TANH)
    simple = b.op("RNN", [x, *b.simple()], None, "RNN", fusedActivationFunction=1)
    inputs = [x, b.weights(2 * UNITS, FEATURES), b.weights(2 * UNITS, 3), b.weights(UNITS), b.state(2 * UNITS * 3)]
    svdf = b.op("SVDF", inputs, None, "SVDF", rank=2, fusedActivationFunction=1)
    assert_runs_like_litert(kiln, b.finish(normalised, simple, svdf), (BATCH, FEATURES))


def both_directions(shape, time_major, merges):
    b = Cells()
    x, options = b.input(normal(*shape)), {"fusedActivationFunction": TANH, "timeMajor": time_major}
    lstm, simple = ([b.tensor() for _ in range(2)][: 2 - merges] for _ in range(2))  # so the weights' seeds stay
    inputs = [x, *b.lstm(), *b.lstm(), *(b.state(UNITS) for _ in range(4)), *[-1] * 9]
    b.op("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, lstm, "BidirectionalSequenceLSTM", mergeOutputs=merges, **options)
    inputs = [x, *b.simple(), *b.simple(), -1, -1, -1]
    b.op("BIDIRECTIONAL_SEQUENCE_RNN", inputs, simple, "BidirectionalSequenceRNN", mergeOutputs=merges, **options)
    forward = b.op("UNIDIRECTIONAL_SEQUENCE_RNN", [x, *b.simple()], None, "SequenceRNN", **options)
    return b.finish(*lstm, *simple, forward)


@pytest.mark.parametrize("time_major", [False, True])
def test_both_directions(kiln, time_major):
    """LiteRT's LSTM is wrong after the first sample of a batch-major batch if it merges its outputs: it then disagrees
    with its own separate outputs. So those, side by side, are the expected values of the merged ones."""
    shape = (STEPS, BATCH, FEATURES) if time_major else (BATCH, STEPS, FEATURES)
    separate = both_directions(shape, time_major, merges=False)
    assert_runs_like_litert(kiln, separate, shape)
    litert, engine = LiteRT(separate, BUILTIN), build(kiln, both_directions(shape, time_major, merges=True))
    for x in normal(RUNS, *shape):
        outputs = litert(x)
        for own, first in zip(engine.predict(x), (0, 2, 4), strict=True):
            np.testing.assert_allclose(own, np.concatenate(outputs[first : first + 2], -1), atol=1e-5, rtol=1e-4)


def test_a_pinned_state_starts_every_run_afresh(kiln):
    b, x = Cells(), normal(RUNS * BATCH, FEATURES)
    content = b.finish(b.op("RNN", [b.input(x[:BATCH]), *b.simple()], None, "RNN", fusedActivationFunction=TANH))
    assert "--set 't4=0'" in kiln("build", save(kiln, content), "-o", "m.plan", "--device=cpu").stderr
    engine = build(kiln, content, set={"t4": 0})
    for batch in np.split(x, RUNS):
        kiln.assert_close(engine.predict(batch), LiteRT(content)(batch)[0], 1e-5)


def test_keras_layers_as_the_converter_writes_them(kiln):
    keras = pytest.importorskip("tf_keras")
    keras.utils.set_random_seed(0)
    layers = [keras.layers.LSTM(UNITS, return_sequences=True), keras.layers.GRU(UNITS, return_sequences=True)]
    x = normal(1, STEPS, FEATURES)
    model = keras.Sequential([keras.Input(batch_shape=x.shape), *layers])
    content = convert(model, x)
    assert {"UNIDIRECTIONAL_SEQUENCE_LSTM", "WHILE"} <= ops_in(content)
    assert_like_litert(kiln, content, x, resolver=BUILTIN)
    # The converter merges the GRU's initial zeros with the LSTM's state, so only pinned states give Keras's result.
    tensors = schema.ModelT.InitFromPackedBuf(content).subgraphs[0].tensors
    pinned = build(kiln, content, set={tensor.name.decode(): 0 for tensor in tensors if tensor.isVariable})
    for _ in range(RUNS):
        kiln.assert_close(pinned.predict(x), model(x).numpy(), 1e-5)

    data = normal(RUNS, *x.shape)
    model = keras.Sequential([keras.Input(batch_shape=x.shape), layers[0]])
    content = convert(
        model, x, optimizations=[tf.lite.Optimize.DEFAULT], representative_dataset=lambda: ([batch] for batch in data)
    )
    tensors = LiteRT(content, BUILTIN).interpreter.get_tensor_details()
    step = max(tensor["quantization"][0] for tensor in tensors if tensor["shape"].tolist() == [1, STEPS, UNITS])
    assert_runs_like_litert(kiln, content, x.shape, atol=2.5 * step)


def test_resource_variables(kiln):
    class Streaming(tf.Module):
        def __init__(self):
            self.window, self.total = tf.Variable(normal(1, 4)), tf.Variable([[0.0]])

        def __call__(self, x):
            self.window.assign(tf.concat([self.window[:, 2:], x], 1))
            return self.window * 2, self.total.assign_add(tf.reduce_sum(self.window, keepdims=True)) + 0.5

    content = convert(Streaming(), normal(1, 2))
    assert {"ASSIGN_VARIABLE", "CALL_ONCE", "READ_VARIABLE", "VAR_HANDLE"} <= ops_in(content)
    assert_runs_like_litert(kiln, content, (1, 2))

"""Models in the form that tensorflowjs_converter writes, against Keras and TensorFlow."""

import json

import numpy as np
import pytest

pytestmark = pytest.mark.frameworks
RANDOM = np.random.default_rng(0)


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow")


def write(kiln, topology, weights, **more):
    entries = [{"name": name, "shape": array.shape, "dtype": array.dtype.name} for name, array in weights.items()]
    (kiln.folder / "group1-shard1of1.bin").write_bytes(b"".join(array.tobytes() for array in weights.values()))
    manifest = [{"paths": ["group1-shard1of1.bin"], "weights": entries}]
    (kiln.folder / "model.json").write_text(
        json.dumps({"modelTopology": topology, "weightsManifest": manifest, **more})
    )
    return "model.json"


def take_weights(graph_def):
    """The topology and the weights. The converter has no int64."""
    import tensorflow as tf
    from google.protobuf.json_format import MessageToDict

    weights = {}
    for node in graph_def.node:
        if node.op == "Const":
            tensor = node.attr["value"].tensor
            array = tf.make_ndarray(tensor)
            weights[node.name] = array.astype(np.int32) if array.dtype == np.int64 else array
            for field in ("tensor_content", "float_val", "int_val", "int64_val", "bool_val"):
                tensor.ClearField(field)
    return MessageToDict(graph_def), weights


def test_a_layers_model_with_its_weights_in_alphabetical_order(kiln):
    keras = pytest.importorskip("tf_keras")
    x = keras.Input((5, 4))
    y = keras.layers.Bidirectional(keras.layers.GRU(2, return_sequences=True))(x)
    y = keras.layers.MultiHeadAttention(2, 2)(y, y)
    y = keras.layers.BatchNormalization(name="block/bn")(keras.layers.Dense(4, name="block/dense")(y))
    model = keras.Model(x, keras.Sequential([keras.layers.LSTM(3), keras.layers.Dense(2)])(y))
    model.set_weights([np.float32(RANDOM.uniform(0.1, 1, w.shape)) * RANDOM.choice([1, 0.5]) for w in model.weights])
    weights = dict(sorted((w.name.removesuffix(":0"), w.numpy()) for w in model.weights))
    topology = {"keras_version": "2.19.0", "backend": "tensorflow", "model_config": json.loads(model.to_json())}
    data = np.float32(RANDOM.normal(size=(3, 5, 4)))
    [got] = kiln.predict(write(kiln, topology, weights), data, "--device=cpu").values()
    kiln.assert_close(got, model(data), 1e-5)


def test_a_graph_model_with_a_loop_and_two_outputs(tf, kiln):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    kernel = tf.Variable(np.float32(RANDOM.normal(size=(4, 4))))

    def function(x):
        _, y = tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.tanh(y @ kernel + 0.5)), (0, x))
        return y, tf.argmax(y, 1) + 1

    concrete = tf.function(function).get_concrete_function(tf.TensorSpec((None, 4)))
    graph_def = convert_variables_to_constants_v2(concrete, lower_control_flow=False).graph.as_graph_def()
    topology, weights = take_weights(graph_def)
    signature = {"outputs": {"b": {"name": "Identity_1:0"}, "a": {"name": "Identity:0"}}}
    x = np.float32(RANDOM.normal(size=(3, 4)))
    got = kiln.predict(write(kiln, topology, weights, signature=signature), x, "--device=cpu")
    assert list(got) == ["Identity", "Identity_1"]
    for own, want in zip(got.values(), function(x), strict=True):
        kiln.assert_close(own, want, 1e-5)
    lost = next(name for name, array in weights.items() if array.shape == (4, 4))
    del weights[lost]
    assert f"{lost} is not among its weights" in kiln.fails("inspect", write(kiln, topology, weights))


def test_the_converters_own_ops(tf, kiln):
    x, kernel, depthwise = (np.float32(RANDOM.normal(size=s)) for s in ((2, 5, 5, 3), (3, 3, 3, 4), (3, 3, 4, 1)))
    bias, slopes = np.float32(RANDOM.normal(size=4)), np.float32(RANDOM.normal(size=(1, 1, 4)))
    with tf.Graph().as_default() as graph:
        tf.compat.v1.placeholder(tf.float32, (None, 5, 5, 3), "x")
        for name, value in {"kernel": kernel, "depthwise": depthwise, "bias": bias, "slopes": slopes}.items():
            tf.constant(value, name=name)
    graph_def = graph.as_graph_def()
    for name, op, inputs, fused in (
        ("a", "_FusedConv2D", ["x", "kernel", "bias", "slopes"], [b"BiasAdd", b"Prelu"]),
        ("b", "FusedDepthwiseConv2dNative", ["a", "depthwise"], [b"NoOp", b"Elu"]),
    ):
        node = graph_def.node.add(name=name, op=op, input=inputs)
        node.attr["fused_ops"].list.s.extend(fused)
        node.attr["strides"].list.i.extend([1] * 4)
        node.attr["padding"].s = b"SAME"
    graph_def.node.add(name="y", op="Prelu", input=["b", "slopes"])

    def prelu(y):
        return np.where(y < 0, y * slopes, y)

    want = prelu(tf.nn.conv2d(x, kernel, 1, "SAME") + bias)
    want = prelu(tf.nn.elu(tf.nn.depthwise_conv2d(want, depthwise, [1] * 4, "SAME")))
    kiln.assert_close(kiln.predict(write(kiln, *take_weights(graph_def)), x, "--device=cpu")["y"], want, 1e-5)

"""Small models in each of TensorFlow's containers. Each function writes its files and returns the arrays to keep."""

import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras as keras
from google.protobuf import text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tf_cases import v1

RANDOM = np.random.default_rng(6)
IMAGES = RANDOM.uniform(-1, 1, (3, 6, 6, 2)).astype(np.float32)
SEQUENCES = RANDOM.uniform(-1, 1, (2, 4, 3)).astype(np.float32)


def variable(name, *shape, **options):
    return v1.get_variable(name, shape, initializer=v1.random_uniform_initializer(0.1, 1, seed=len(name)), **options)


def classifier(x, keep, **options):
    """The kernel is partitioned, and the bias has a device, and so a shard, of its own."""
    y = tf.nn.relu(tf.nn.conv2d(x, variable("conv", 3, 3, 2, 4, **options), 2, "SAME") - 1, name="features")
    y = tf.nn.dropout(tf.reshape(y, [-1, 36]), 1 - keep)
    kernel = variable("kernel", 36, 70, partitioner=v1.fixed_size_partitioner(3, axis=1), **options)
    with tf.device("/cpu:1"):
        bias = variable("bias", 70, **options)
    return tf.add(y @ tf.convert_to_tensor(kernel), bias, name="logits")


def session():
    opened = v1.Session(config=v1.ConfigProto(device_count={"CPU": 2}))
    opened.run(v1.global_variables_initializer())
    return opened


def training_checkpoint(folder):
    with tf.Graph().as_default() as graph:
        x, keep = v1.placeholder(tf.float32, [None, 6, 6, 2], "image"), v1.placeholder(tf.float32, name="keep_prob")
        labels = v1.placeholder(tf.int64, [None], "labels")
        logits = classifier(x, keep, use_resource=False)
        scores = tf.nn.softmax(logits, name="scores")
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits), name="loss")
        tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), labels), tf.float32), name="accuracy")
        v1.summary.scalar("summary", loss)
        v1.train.GradientDescentOptimizer(0.1).minimize(loss)
        saver = v1.train.Saver(sharded=True, save_relative_paths=True)
        with session() as opened:
            (folder / "checkpoint").mkdir()
            saver.save(opened, str(folder / "checkpoint/model.ckpt"), global_step=7)
            want = opened.run({"scores": scores, "features": "features:0"}, {x: IMAGES, keep: 1})
            want.update(opened.run({"conv": "conv:0", "kernel": "kernel:0", "bias": "bias:0"}))
            frozen = v1.graph_util.convert_variables_to_constants(opened, graph.as_graph_def(), ["scores"])
            old_saver = v1.train.Saver(v1.global_variables()[:1], write_version=1)
            old_saver.save(opened, str(folder / "old.ckpt"), write_meta_graph=False, write_state=False)
        unfrozen = v1.graph_util.extract_sub_graph(graph.as_graph_def(), ["scores", "save/restore_all"])
        (folder / "unfrozen.pb").write_bytes(unfrozen.SerializeToString())
        (folder / "frozen.pb").write_bytes(frozen.SerializeToString())
        (folder / "frozen.pbtxt").write_text(text_format.MessageToString(frozen))
        tf.sigmoid(logits, name="attributes")
        v1.train.export_meta_graph(str(folder / "ambiguous.meta"), saver_def=saver.as_saver_def())
    return want


def saved_model_1(folder):
    """A text SavedModel with two graphs, several signatures, and a saver that renames its variable."""
    builder = v1.saved_model.Builder(str(folder / "saved_model_1"))
    with tf.Graph().as_default():
        x, table = v1.placeholder(tf.int32, [None], "ids"), variable("table", 5, 2)
        count = v1.get_variable("count", initializer=2.0, use_resource=False)
        unread = v1.get_variable("unread", initializer=0.0, use_resource=False)
        rows = (
            tf.gather(table, x) * count
            + tf.gather_nd(table, [[1]])
            + tf.cast(tf.raw_ops.VariableShape(input=table.handle), tf.float32)
        )
        ready = tf.logical_and(v1.is_variable_initialized(table), v1.is_variable_initialized(count))
        rows = tf.cond(ready, lambda: rows, lambda: -rows) + v1.assign(unread, 2.0)
        total = tf.reduce_sum(rows, 1)
        predict = v1.saved_model.predict_signature_def
        signatures = {
            "rows": predict({"id": x}, {"rows": rows, "text": tf.as_string(x)}),
            "totals": predict({"id": x}, {"total": total}),
        }
        saver = v1.train.Saver({"renamed": table, "count": count})
        with session() as opened:
            builder.add_meta_graph_and_variables(opened, ["serve"], signatures, saver=saver)
            want = opened.run({"rows": rows, "total": total}, {x: [4, 0, 2]})
        builder.add_meta_graph(["serve", "gpu"], {"serving_default": signatures["totals"]}, saver=saver)
    binary = Path(builder.save().decode())
    binary.with_suffix(".pbtxt").write_text(text_format.MessageToString(SavedModel.FromString(binary.read_bytes())))
    binary.unlink()
    return want


def export(module, path, function, spec):
    tf.saved_model.save(module, str(path), signatures=tf.function(function).get_concrete_function(spec))
    (path / "fingerprint.pb").unlink()
    shutil.rmtree(path / "assets")


def bare(model):
    """Only the variables are tracked, which leaves out the many functions that Keras would save for training."""
    module = tf.Module()
    module.kept = [v for layer in model.layers for v in layer.weights + (list(layer.states) if layer.stateful else [])]
    return module


def saved_model_2(folder):
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((None, 3)),
            layers.Conv1D(3, 2, name="conv"),
            layers.BatchNormalization(),
            layers.Dropout(0.5),
            layers.GRU(2),
            layers.Dense(2, name="head"),
        ],
        name="net",
    )
    model.set_weights([RANDOM.uniform(0.1, 1, w.shape) for w in model.get_weights()])
    export(bare(model), folder / "saved_model_2", lambda steps: {"value": model(steps)}, tf.TensorSpec([None, None, 3]))
    features = keras.Model(model.input, model.layers[0].output)
    return {"value": model(SEQUENCES).numpy(), "convolved": features(SEQUENCES).numpy()}


def stateful(folder):
    module = tf.Module()
    module.memory, module.calls, module.left = (
        tf.Variable(np.ones((2, 3), np.float32)),
        tf.Variable(0),
        tf.Variable(5.0),
    )

    def step(x):
        before = module.memory + 0
        module.memory.assign(tf.tanh(before + x))
        module.calls.assign_add(1)
        module.left.assign_sub(0.5)
        return {"y": before + module.memory * tf.cast(module.calls, tf.float32) + module.left}

    export(module, folder / "stateful", step, tf.TensorSpec([2, 3]))
    np.save(folder / "stateful_runs.npy", np.stack([(x, step(x)["y"]) for x in SEQUENCES.swapaxes(0, 1)]))
    return {}


MODELS = [training_checkpoint, saved_model_1, saved_model_2, stateful]

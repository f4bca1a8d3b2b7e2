"""Make the plans that every later version must open, with the answers of TensorFlow and Keras beside them.

A plan that is there is never made again. When the format grows, add a plan that holds what is new.
"""

import shutil
import subprocess
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from picture_flags import PICTURE_FLAGS
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
random = np.random.default_rng(0)


def reals(*shape, low=-2.0, high=2.0):
    return random.uniform(low, high, shape).astype(np.float32)


def build(name, model, *flags):
    """Returns whether the plan is new."""
    plan = HERE / f"format1-{name}.plan"
    if plan.exists():
        return False
    subprocess.run([ROOT / "build/kiln", "build", model, "--device=cpu", "--tune=none", *flags, "-o", plan], check=True)
    return True


def functions(x, share, whole, byte, flag):
    """`share` lies between 0 and 1."""
    y = share + 0.5
    signed = "negative abs sign floor ceil round exp expm1 sin cos atan sinh cosh tanh asinh erf erfc sigmoid softplus"
    results = {name: getattr(tf.math, name)(3 * x) for name in signed.split()}
    for name in ["sqrt", "rsqrt", "log", "log1p", "tan", "asin", "acos", "atanh", "lgamma"]:
        results[name] = getattr(tf.math, name)(share)
    for name in [
        "add",
        "subtract",
        "multiply",
        "divide",
        "floordiv",
        "floormod",
        "atan2",
        "minimum",
        "maximum",
        "less",
    ]:
        results[name] = getattr(tf.math, name)(x, y)
    for name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
        results[name] = getattr(tf.bitwise, name)(whole, 6)
    for name in ("equal", "not_equal", "less_equal"):
        results[name] = getattr(tf.math, name)(whole, 3)
    return results | {
        "acosh": tf.acosh(share + 1),
        "power": tf.pow(y, x),
        "truncate": tf.raw_ops.TruncateDiv(x=3 * x, y=y),
        "remainder": tf.raw_ops.TruncateMod(x=whole, y=4),
        "clamp": tf.clip_by_value(x, -0.5, 1),
        "leaky_relu": tf.nn.leaky_relu(x, 0.3),
        "selu": tf.nn.selu(x),
        "gelu_tanh": tf.nn.gelu(x, approximate=True),
        "select": tf.where(flag, x, y),
        "from_bytes": tf.cast(byte, tf.float32),
        "to_bytes": tf.cast(share * 255, tf.uint8),
    }


def ops(x, ids):
    results = {name: getattr(tf, f"reduce_{name}")(x, (1, 2)) for name in ("sum", "mean", "prod", "min", "max")}
    for mode in ("constant", "reflect", "symmetric"):
        results[mode] = tf.pad(x[..., 1], ((0, 0), (2, 0), (1, 2)), mode, constant_values=1.5)
    for name, flags in {"legacy": {}, "half": {"half_pixel_centers": True}, "aligned": {"align_corners": True}}.items():
        results[f"linear_{name}"] = tf.raw_ops.ResizeBilinear(images=x, size=(3, 4), **flags)
        results[f"nearest_{name}"] = tf.raw_ops.ResizeNearestNeighbor(images=x, size=(3, 4), **flags)
    return results | {
        "reshape": tf.reshape(x, (2, 5, 12)),
        "broadcast": tf.broadcast_to(x[:, :1, :1], (2, 2, 3, 2)),
        "transpose": tf.transpose(x, (0, 3, 1, 2)),
        "slice": x[:, 4:0:-2, 1::2],
        "concat": tf.concat([x[:, :1], x[:, 3:]], 1),
        "gather": tf.gather(x, ids, axis=2, batch_dims=1),
        "replace": tf.tensor_scatter_nd_update(x[0, :, 0], ids[0, :, None], x[1, :2, 1]),
        "scatter": tf.tensor_scatter_nd_add(x[0, :, 0], ids[1, :, None], x[1, :2, 1]),
        "arg_min": tf.argmin(x, 1),
        "arg_max": tf.argmax(x, 2),
        "sums": tf.cumsum(x[:, 0], 1, exclusive=True, reverse=True),
        "products": tf.math.cumprod(x[:, 0], 1),
        "top_k": tf.math.top_k(x[..., 0], 2).indices,
        "strided": tf.nn.bias_add(tf.nn.conv2d(x, reals(3, 2, 2, 3), (2, 3), "SAME"), reals(3)),
        "dilated": tf.nn.conv2d(x, reals(2, 2, 2, 1), 1, ((0, 0), (1, 0), (2, 1), (0, 0)), dilations=(2, 3)),
        "depthwise": tf.nn.depthwise_conv2d(x, reals(3, 3, 2, 2), (1, 1, 1, 1), "VALID"),
        "matmul": tf.matmul(x[..., 0], x[..., 1], transpose_b=True),
        "max_pool": tf.nn.max_pool2d(x, (3, 2), (2, 1), "SAME"),
        "mean_pool": tf.nn.avg_pool2d(x, 3, 2, "SAME"),
        "softmax": tf.nn.softmax(x[:, 0]),
        "log_softmax": tf.nn.log_softmax(x[:, 0]),
    }


def types(hashes, times):
    integers = ("int8", "int16", "uint16", "uint32", "uint64")
    results = {name: tf.cast(tf.cast(hashes * 1000003, name) * 77 % 100, "int32") for name in integers}
    return results | {"elapsed": times[1:] - times[:-1]}


def checks(ids):
    return {"rows": tf.gather(reals(5, 3), ids)}


def attention(q, k, v, kept):
    """Two heads share their keys. The first query of the second sample sees none, and so gives zeros."""
    seen = kept[:, None, None] & np.tri(3, dtype=bool)
    q, k, v = (tf.transpose(tf.broadcast_to(x, (2, 3, 2, 4)), (0, 2, 1, 3)) for x in (q, k, v))
    weights = tf.nn.softmax(tf.where(seen, tf.matmul(q, k, transpose_b=True) / 2, -1e9))
    return {"attended": tf.where(seen, weights, 0.0) @ v}


def norms(x):
    grouped = tf.reshape(x, (2, 3, 5, 2, 2))
    mean, variance = tf.nn.moments(grouped, (1, 2, 4), keepdims=True)
    rms = x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 0.01)
    return {"groups": (grouped - mean) * tf.math.rsqrt(variance + 0.01), "rms": rms}


def counts(boxes, scores):
    best = tf.reduce_max(scores, 1)
    kept = tf.boolean_mask(boxes, best > 0.5)
    return {
        "hard": tf.image.non_max_suppression(kept, tf.boolean_mask(best, best > 0.5), 5, 0.1),
        "soft": tf.image.non_max_suppression_with_scores(boxes, best, 5, soft_nms_sigma=0.5)[1],
        "overlaps": tf.image.non_max_suppression_overlaps(scores @ tf.transpose(scores), best, 5),
        "combined": tf.image.combined_non_max_suppression(boxes[None, :, None], scores[None], 3, 4, 0.1)[0],
    }


def add_graph(function, inputs, folder):
    def named(**arguments):
        return [tf.identity(value, f"out_{name}") for name, value in function(**arguments).items()]

    specs = {name: tf.TensorSpec(value.shape, value.dtype, name) for name, value in inputs.items()}
    traced = tf.function(named).get_concrete_function(**specs)
    names = [node.name for node in traced.graph.as_graph_def().node if node.name.startswith("out_")]
    model = folder / "model.pb"
    model.write_bytes(convert_variables_to_constants_v2(traced).graph.as_graph_def().SerializeToString())
    if build(function.__name__, model, "--outputs", ",".join(names)):
        np.savez(HERE / f"format1-{function.__name__}-inputs.npz", **inputs)
        np.savez_compressed(HERE / f"format1-{function.__name__}.npz", **dict(zip(names, traced(**inputs))))


class Edge(layers.Layer):
    def call(self, x):
        return keras.ops.concatenate([x[:, :1], x[:, :1], x, x[:, -1:]], 1)


def add_layers(folder):
    """The model has state, so the answers are those of two runs on the same inputs."""
    x = keras.Input((4, 3), batch_size=2, name="x")
    last = [layers.Activation(name, name=name) for name in ("hard_sigmoid", "swish", "hard_swish", "gelu")]
    last += [layers.PReLU(name="prelu"), layers.LayerNormalization(name="normalize"), Edge(name="edge")]
    last += [
        layers.SimpleRNN(2, activation="elu", go_backwards=True, name="simple"),
        layers.LSTM(2, recurrent_activation="hard_sigmoid", stateful=True, name="lstm"),
        layers.GRU(2, reset_after=False, return_sequences=True, name="gru"),
    ]
    outputs = [layer(x) for layer in last] + [layers.GRU(2, name="masked")(layers.Masking()(x))]
    model = keras.Model(x, outputs)
    model.set_weights([reals(*weight.shape, low=-1, high=1) for weight in model.get_weights()])
    model.save(folder / "model.keras")
    if build("layers", folder / "model.keras", "--layer=edge=pad(x, [(0, 0), (2, 1), (0, 0)], 'edge')"):
        inputs = reals(2, 4, 3, low=-4, high=4)
        inputs[0, 2] = 0
        runs = zip(model.output_names, model(inputs), model(inputs))
        np.savez(HERE / "format1-layers-inputs.npz", x=inputs)
        np.savez_compressed(HERE / "format1-layers.npz", **{name: np.concatenate(both) for name, *both in runs})


def add_sizes(folder):
    """Free sizes in padding, in a slice and as data. The answers are at other sizes than any in the plan."""
    x = keras.Input((None, None, 3), name="x")
    rows = layers.Lambda(
        lambda x: x + keras.ops.arange(x.shape[1], dtype="float32")[:, None, None] / x.shape[1], (None, None, 3)
    )(x)
    model = keras.Model(x, layers.Identity(name="y")(layers.Conv2D(2, 3, 2, "same")(rows)[:, :, -2:]))
    model.save(folder / "sizes.keras")
    flags = ("--shape=NxHxWx3", "--sizes=H=8,W=6", "--preprocess=unit", "--fit=pad:2")
    if build("sizes", folder / "sizes.keras", *flags):
        inputs = reals(2, 7, 10, 3, low=0, high=1)
        np.savez(HERE / "format1-sizes-inputs.npz", x=inputs)
        np.savez_compressed(HERE / "format1-sizes.npz", y=model(inputs))


def add_taps(folder):
    """Resizes from free sizes, by every filter."""

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 1], name="x")])
    def taps(x):
        methods = ("bilinear", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic")
        results = {method: tf.image.resize(x, (3, 4), method, antialias=True) for method in methods}
        scale = tf.constant([3.0, 4.0]) / tf.cast(tf.shape(x)[1:3], tf.float32)
        results["box"] = tf.raw_ops.ScaleAndTranslate(
            images=x, size=(3, 4), scale=scale, translation=(0.0, 0.0), kernel_type="box"
        )
        results["nearest"] = tf.image.resize(tf.cast(100 * x, tf.int32), (3, 4), "nearest")
        results["legacy"] = tf.compat.v1.image.resize_bicubic(x, (3, 4))
        results["aligned"] = tf.compat.v1.image.resize_bicubic(x, (3, 4), align_corners=True)
        return results

    tf.saved_model.save(tf.Module(), str(folder / "taps"), {"serving_default": taps})
    if build("taps", folder / "taps", "--shape=NxHxWx1"):
        inputs = reals(2, 7, 10, 1)
        np.savez(HERE / "format1-taps-inputs.npz", x=inputs)
        np.savez_compressed(HERE / "format1-taps.npz", **taps(inputs))


def add_flow(folder):
    """A loop over a free size, a loop that the data ends, and a branch whose sides have different sizes."""

    @tf.function(input_signature=[tf.TensorSpec([1, None], name="x")])
    def flow(x):
        rows = tf.scan(lambda last, item: tf.sin(last * item) + item, tf.transpose(x), tf.ones(1))
        halved, turns = tf.while_loop(lambda y, _: tf.reduce_max(y) > 0.01, lambda y, n: (y / 2, n + 1), (x, 0))
        chosen = tf.cond(tf.reduce_max(x) > 0, lambda: tf.concat([x, -x], 1), lambda: x)
        return {"rows": tf.transpose(rows), "halved": halved, "turns": turns[None], "chosen": chosen}

    tf.saved_model.save(tf.Module(), str(folder / "flow"), {"serving_default": flow})
    if build("flow", folder / "flow", "--shape=1xL"):
        inputs = reals(1, 7)
        np.savez(HERE / "format1-flow-inputs.npz", x=inputs)
        np.savez_compressed(HERE / "format1-flow.npz", **flow(inputs))


def add_input_limits(folder):
    """With no bias, so that FP16 needs its check for tiny inputs."""
    model = keras.Sequential([keras.Input((8,), name="x"), layers.Dense(8, "tanh"), layers.Dense(2, name="y")])
    model.save(folder / "limits.keras")
    np.save(folder / "seen.npy", reals(50, 8))
    flags = ("--calibrate", folder / "seen.npy")
    if build("int8-limits", folder / "limits.keras", "--precision=int8", *flags):
        build("fp16-limits", folder / "limits.keras", "--precision=fp16", *flags)
        x = reals(8)
        inputs = {"int8": 4 * x[None], "fp16": 1e-8 * x[None]}
        np.savez(HERE / "format1-limits-inputs.npz", **inputs)
        np.savez(HERE / "format1-limits.npz", **{name: model(value) for name, value in inputs.items()})


def main():
    demo = ROOT / "demo"
    for precision in ("fp32", "fp16", "int8"):
        flags = ("--preprocess=tf", "--labels", demo / "labels.txt", "--calibrate", demo / "images")
        if build(precision, demo / "fashion.h5", "--precision", precision, *flags):
            shutil.copy(demo / "expected.npz", HERE / "format1-garments.npz")
    for name, flags in PICTURE_FLAGS.items():
        build(name, ROOT / "tests/cli/fixtures/identity.h5", *flags.split())
    with tempfile.TemporaryDirectory() as folder:
        whole = np.array([-7, -1, 0, 3, 5, 14], np.int32)
        inputs = {"x": reals(6), "share": reals(6, low=0.1, high=0.9), "whole": whole}
        add_graph(functions, inputs | {"byte": whole.astype(np.uint8), "flag": whole % 2 == 0}, Path(folder))
        add_graph(ops, {"x": reals(2, 5, 6, 2), "ids": np.array([[4, 1], [2, 2]], np.int32)}, Path(folder))
        add_layers(Path(folder))
        wide = {"hashes": np.int64([2**62 + 1, -77, 3000000001]), "times": 1.7e9 + np.float64([0, 0.25, 30])}
        add_graph(types, wide, Path(folder))
        add_graph(checks, {"ids": np.int32([4, 0, 2])}, Path(folder))
        add_sizes(Path(folder))
        add_taps(Path(folder))
        add_flow(Path(folder))
        add_input_limits(Path(folder))
        inputs = {"q": reals(2, 3, 2, 4), "k": reals(2, 3, 1, 4), "v": reals(2, 3, 1, 4)}
        add_graph(attention, inputs | {"kept": np.array([[1, 1, 0], [0, 1, 1]], bool)}, Path(folder))
        add_graph(norms, {"x": reals(2, 3, 5, 4)}, Path(folder))
        add_graph(counts, {"boxes": reals(9, 4, low=0, high=1), "scores": reals(9, 2, low=0, high=1)}, Path(folder))


if __name__ == "__main__":
    main()

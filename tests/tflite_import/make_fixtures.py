"""Writes the small files that the tests without TensorFlow damage, fuzz and run."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from flatbuffers import flexbuffers
from test_tflite_files import with_metadata
from tflite_files import Builder, convert, normal

FIXTURES = Path(__file__).parent / "fixtures"


def warps():
    """MediaPipe's geometric ops, and a pool with padding, on a matrix that is taken for a feature map."""
    b = Builder()

    def reshape(x, *shape):
        return b.op("RESHAPE", [x, b.constant(np.int32(shape))], [b.tensor(shape)])

    def custom(name, inputs, shape, **options):
        return b.op(name, inputs, [b.tensor(shape)], custom=flexbuffers.Dumps(options), version=2)

    x = b.input(np.zeros((1, 8, 27, 1), np.float32))
    image = reshape(x, 1, 8, 9, 3)
    landmarks = b.op("ADD", [reshape(x, 1, 72, 3), b.constant(np.float32([4, 3, 0]))], [b.tensor((1, 72, 3))], "Add")
    options = flexbuffers.Builder()
    with options.Map():
        options.TypedVectorFromElements("subset_idxs", [3, 9, 20, 41, 55, 70])
        sizes = {"output_width": 5, "output_height": 4, "left_rotation_idx": 3, "right_rotation_idx": 20}
        for key, value in {**sizes, "scale_x": 2.5, "scale_y": 3.0, "target_rotation_radians": 0.4}.items():
            options.Key(key)
            options.Add(value)
    transform = b.op(
        "Landmarks2TransformMatrix", [landmarks], [b.tensor((1, 4, 4))], custom=options.Finish(), version=2
    )
    pooled = [b.tensor((1, 4, 5, 3)), b.tensor((1, 4, 5, 3))]
    b.op("MaxPoolingWithArgmax2D", [image], pooled, custom=np.int32([1, 2, 2, 3, 2, 0, 0, 0, 0, 0]).tobytes())
    results = [
        transform,
        custom("TransformLandmarks", [landmarks, transform], (1, 72, 3)),
        custom("TransformTensorBilinear", [image, transform], (1, 4, 5, 3), output_height=4, output_width=5),
        *pooled,
    ]
    flat = [reshape(y, 1, int(np.prod(b.graph.tensors[y].shape))) for y in results]
    size = sum(b.graph.tensors[y].shape[1] for y in flat)
    return b.finish(b.op("CONCATENATION", flat, [b.tensor((1, size))], "Concatenation", axis=1))


def layers(x):
    y = tf.nn.relu(tf.nn.conv2d(x, normal(3, 3, 2, 4) * (normal(3, 3, 2, 4, seed=1) > 0.8), 2, "SAME") + normal(4))
    y = tf.nn.avg_pool2d(y + tf.nn.depthwise_conv2d(y, normal(2, 2, 4, 1), [1] * 4, "SAME"), 2, 1, "VALID")
    return tf.nn.softmax(tf.reshape(y, (-1, 16)) @ normal(16, 3))


class Flow(tf.Module):
    def __init__(self):
        self.total = tf.Variable([1.0, 2.0])

    def __call__(self, x):
        y = tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, tf.tanh(y)[::-1]), (0, x))[1]
        return self.total.assign_add(tf.cond(y[0] > 0, lambda: tf.exp(y), lambda: tf.math.erf(y))) * 2


def detection():
    b = Builder()
    options = {"max_detections": 3, "max_classes_per_detection": 1, "num_classes": 2, "nms_score_threshold": 0.1}
    options |= {"nms_iou_threshold": 0.5, "y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    inputs = [b.input(normal(1, 6, 4)), b.input(normal(1, 6, 3)), b.constant(np.abs(normal(6, 4)))]
    outputs = [b.tensor() for _ in range(4)]
    b.op("TFLite_Detection_PostProcess", inputs, outputs, custom=flexbuffers.Dumps(options))
    return b.finish(*outputs)


def lstm():
    b = Builder()
    shapes = [(2, 3)] * 4 + [(2, 2)] * 4 + [(2,)] * 7
    inputs = [b.input(normal(1, 4, 3)), *(b.constant(normal(*shape)) for shape in shapes), -1, -1]
    inputs += [b.tensor((1, 2), isVariable=True) for _ in range(2)]
    return b.finish(b.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, None, "UnidirectionalSequenceLSTM", cellClip=10))


if __name__ == "__main__":
    pictures, lite = normal(1, 6, 6, 2), tf.lite
    int8 = {"representative_dataset": lambda: [[pictures]], "inference_input_type": tf.int8}
    files = {
        "int8": convert(layers, tf.TensorSpec((None, 6, 6, 2)), optimizations=[lite.Optimize.DEFAULT], **int8),
        "sparse": convert(layers, pictures, optimizations=[lite.Optimize.EXPERIMENTAL_SPARSITY]),
        "flow": convert(Flow(), normal(2), supported_ops=[lite.OpsSet.TFLITE_BUILTINS, lite.OpsSet.SELECT_TF_OPS]),
        "metadata": with_metadata([1, 2, 3], [2], "red\ngreen\nblue\n"),
        "detection": detection(),
        "lstm": lstm(),
        "warps": warps(),
    }
    for name, content in files.items():
        (FIXTURES / f"{name}.tflite").write_bytes(content)

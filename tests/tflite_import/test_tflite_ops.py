"""Every float op, in files from the converter where it writes them, against LiteRT's reference kernels."""

import struct

import numpy as np
import pytest

pytestmark = pytest.mark.frameworks
tf = pytest.importorskip("tensorflow")

from flatbuffers import flexbuffers  # noqa: E402
from tflite_files import BUILTIN, Builder, LiteRT, assert_like_litert, convert, filled, normal, ops_in, save, schema  # noqa: E402

X, Y, IMAGE = normal(2, 3, 4), normal(2, 3, 4, seed=1), normal(2, 7, 6, 4)
INDICES = np.int32([[2, 0], [1, 1]])


def check(kiln, function, inputs, ops, **options):
    content = convert(function, *inputs)
    assert set(ops.split()) - ops_in(content) == set()
    assert_like_litert(kiln, content, *inputs, **options)


def test_element_wise(kiln):
    def function(x, y, i):
        positive = tf.abs(x) + 0.5
        unary = (tf.math.ceil, tf.cos, tf.nn.elu, tf.exp, tf.floor, tf.sigmoid, tf.negative, tf.nn.relu, tf.nn.relu6)
        unary += (tf.round, tf.sign, tf.sin, tf.square, tf.tanh, tf.nn.gelu, tf.nn.leaky_relu, tf.nn.softmax)
        binary = (tf.atan2, tf.divide, tf.equal, tf.greater, tf.greater_equal, tf.less, tf.less_equal, tf.maximum)
        binary += (tf.minimum, tf.not_equal, tf.math.squared_difference, tf.math.floordiv, tf.math.floormod)
        results = [f(4 * x) for f in unary] + [f(x, y) for f in binary]
        results += [f(positive) for f in (tf.math.log, tf.sqrt, tf.math.rsqrt)] + [tf.pow(positive, y)]
        results += [tf.nn.relu(x - y), tf.nn.relu6(x * y * 9), tf.add_n([x, y, positive]), tf.nn.gelu(y, True)]
        results += [tf.clip_by_value(y, -1, 1), tf.minimum(tf.nn.relu(y), 1), y * tf.nn.relu6(y + 3) * (1 / 6)]
        results += [(x > 0) & (y > 0), (x > 0) | ~(y > 1), tf.where(x > y, x, y), tf.where(x[0] > 0, x, 0.0)]
        results += [tf.cast(x * 9, tf.int32), tf.cast(i, tf.float32), tf.bitwise.bitwise_xor(i, 3), i // 2, i % -2]
        results += [tf.bitwise.right_shift(i * 9, i), tf.raw_ops.Bucketize(input=x, boundaries=[-1, 0, 0.5])]
        return [*results, tf.nn.log_softmax(x), tf.math.l2_normalize(x, -1)]

    ops = """ABS ADD ADD_N ATAN2 BITWISE_XOR BUCKETIZE CAST CEIL COS DIV ELU EQUAL EXP FLOOR FLOOR_DIV FLOOR_MOD GELU
    GREATER GREATER_EQUAL HARD_SWISH L2_NORMALIZATION LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_OR
    LOGISTIC LOG_SOFTMAX MAXIMUM MINIMUM MUL NEG NOT_EQUAL POW RELU RELU6 RELU_N1_TO_1 RIGHT_SHIFT ROUND
    RSQRT SELECT SELECT_V2 SIGN SIN SOFTMAX SQRT SQUARE SQUARED_DIFFERENCE SUB TANH"""
    check(kiln, function, (X, Y, INDICES), ops, resolver=BUILTIN)


def test_along_axes(kiln):
    def function(x, y):
        reductions = (tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.reduce_prod, tf.reduce_sum)
        results = [f(x, axes, len(axes) > 1) for f in reductions for axes in ([-1], [0, 2])]
        results += [tf.reduce_all(x > -1, 1), tf.reduce_any(x > 1, 2), tf.argmax(x, 1), tf.argmin(x, -1, tf.int32)]
        results += [tf.cumsum(x, 1, True), tf.cumsum(x, 2, reverse=True), *tf.math.top_k(x, 2)]
        results += [tf.matmul(x, y, adjoint_b=True), tf.matmul(x, y, adjoint_a=True)]
        spectrum = tf.signal.rfft2d(x, [4, 8])
        results += [tf.math.real(spectrum), tf.math.imag(spectrum), tf.abs(tf.signal.rfft(y, [4]))]
        return [*results, tf.nn.lrn(x[None], 1, 2, 0.5, 0.75)]

    ops = """ARG_MAX ARG_MIN BATCH_MATMUL COMPLEX_ABS CUMSUM IMAG LOCAL_RESPONSE_NORMALIZATION MEAN REAL REDUCE_ALL
    REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD RFFT2D SUM TOPK_V2"""
    check(kiln, function, (X, Y), ops, resolver=BUILTIN)


def test_data_movement(kiln):
    from tensorflow.compiler.tf2xla.python.xla import dynamic_update_slice

    def function(x, image, i):
        pads, ids = [[0, 0], [1, 2], [2, 0]], i[0] // 2
        results = [tf.pad(x, pads), tf.pad(x, pads, constant_values=3), tf.pad(x, pads, "REFLECT")]
        results += [tf.pad(x, pads, "SYMMETRIC"), tf.tile(x, [1, 2, 3]), tf.transpose(x, [2, 0, 1]), tf.reverse(x, [1])]
        results += [*tf.split(x, 2, 2), *tf.split(x, [1, -1], 1), *tf.unstack(x, axis=1), tf.stack([x, -x], 2)]
        results += [
            tf.nn.relu(tf.concat([x, -x], -2)),
            x[:, ::-2, 1],
            x[..., None, 1:],
            tf.slice(x, [0, 1, 1], [-1, 2, 2]),
        ]
        results += [tf.gather(x, i, axis=2), tf.gather(x, i, axis=2, batch_dims=1), tf.gather_nd(x, i % 2)]
        results += [
            tf.one_hot(i, 3, 2.0, -1.0, 1),
            tf.reverse_sequence(x, i[0] + 1, 2),
            tf.scatter_nd(i, x[:, 0], [3, 2, 4]),
        ]
        results += [tf.linalg.diag(x), tf.linalg.set_diag(x, x[:, :, 0]), tf.math.segment_sum(x, [0, 1])]
        results += [getattr(tf.math, f"unsorted_segment_{f}")(x, ids, 2) for f in ("sum", "prod", "min", "max")]
        results += [dynamic_update_slice(x, x[:1, :2, :3] * 9, tf.stack([i[1, 0], i[0, 0], i[0, 1]]))]
        results += [dynamic_update_slice(x, x[:, :1] * 9, [0, 1, 0])]
        blocks = tf.space_to_batch(image, [2, 3], [[1, 0], [0, 0]])
        results += [blocks, tf.batch_to_space(blocks * 2, [3, 2], [[0, 1], [1, 0]]), tf.nn.depth_to_space(image, 2)]
        results += [tf.nn.space_to_depth(image[:, 1:], 2)]
        for resize in (tf.raw_ops.ResizeBilinear, tf.raw_ops.ResizeNearestNeighbor):
            for corners in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
                results.append(resize(images=image, size=[10, 5], **corners))
        return results

    ops = """BATCH_TO_SPACE_ND CONCATENATION DEPTH_TO_SPACE DYNAMIC_UPDATE_SLICE GATHER GATHER_ND MATRIX_DIAG
    MATRIX_SET_DIAG MIRROR_PAD ONE_HOT PACK PAD PADV2 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE
    REVERSE_V2 SCATTER_ND SEGMENT_SUM SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V STRIDED_SLICE TILE TRANSPOSE
    UNPACK UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM"""
    check(kiln, function, (X, IMAGE, INDICES), ops, resolver=BUILTIN)


def test_layers(kiln):
    def function(x):
        volume, bias = tf.reshape(x, (1, 7, 3, 4, 4)), normal(6)
        results = [tf.nn.relu6(tf.nn.conv2d(x, normal(3, 2, 4, 6), (2, 1), "SAME") + bias)]
        results += [tf.nn.conv2d(x, normal(2, 3, 2, 6), 1, "VALID", dilations=(3, 2))]
        results += [tf.nn.depthwise_conv2d(x, normal(3, 2, 4, 2), [1] * 4, "SAME", dilations=(1, 2))]
        results += [tf.nn.relu(tf.nn.conv2d_transpose(x, normal(3, 2, 6, 4), (2, 14, 17, 6), (2, 3)) + bias)]
        results += [tf.nn.conv2d_transpose(x, normal(3, 3, 6, 4), (2, 16, 13, 6), 2, "VALID")]
        results += [tf.nn.conv3d(volume, normal(3, 2, 1, 4, 6), (1, 3, 1, 2, 1), "SAME") + bias]
        results += [tf.nn.conv3d_transpose(volume, normal(2, 3, 2, 6, 4), (1, 14, 3, 12, 6), (2, 1, 3))]
        results += [
            tf.nn.avg_pool2d(x, (3, 2), (1, 2), "SAME"),
            tf.nn.relu(tf.nn.max_pool2d(x, (2, 3), (2, 1), "VALID")),
        ]
        results += [tf.nn.relu(x) + -np.abs(normal(1, 1, 4)) * tf.nn.relu(-x)]
        return [*results, tf.tensordot(x, normal(4, 6), 1) + bias, tf.reshape(x, (2, -1)) @ normal(168, 3)]

    ops = "AVERAGE_POOL_2D CONV_2D CONV_3D CONV_3D_TRANSPOSE DEPTHWISE_CONV_2D FULLY_CONNECTED MAX_POOL_2D PRELU"
    check(kiln, function, (IMAGE,), ops + " TRANSPOSE_CONV", resolver=BUILTIN)


def test_what_the_converter_seldom_writes(kiln):
    b = Builder()
    x, image, ids = b.input(X), b.input(IMAGE), b.input(INDICES[0])
    window = {"strideW": 1, "strideH": 2, "filterWidth": 3, "filterHeight": 2}
    sparse = [ids, b.constant(np.int32([4])), b.constant(np.float32([5, 6])), b.constant(np.array(np.float32(-1)))]
    slices = [x, *(b.constant(np.int32(values)) for values in ([1, 1, 0], [1, 2, 3], [1, 1, 2]))]
    results = [
        b.op("L2_POOL_2D", [image], None, "Pool2D", **window),
        b.op("RESHAPE", [x], None, "Reshape", newShape=[4, -1]),
        b.op("SOFTMAX", [x], None, "Softmax", beta=0.5),
        b.op("FULLY_CONNECTED", [x, b.constant(normal(5, 6)), -1], None, "FullyConnected", fusedActivationFunction=2),
        b.op("EMBEDDING_LOOKUP", [ids, b.constant(normal(3, 5))]),
        b.op("FAKE_QUANT", [x], None, "FakeQuant", min=-1.1, max=2, numBits=6),
        b.op("SPARSE_TO_DENSE", sparse, None, "SparseToDense"),
        b.op("SQUEEZE", [b.op("EXPAND_DIMS", [x, b.constant(np.int32([1]))])], None, "Squeeze", squeezeDims=[1]),
        b.op("STRIDED_SLICE", slices, None, "StridedSlice", offset=True),
        b.op("RANK", [x], [b.tensor((), "int32")]),
        b.op("ZEROS_LIKE", [x]),
        b.op("RELU_0_TO_1", [x]),
        b.op("BROADCAST_TO", [x, b.constant(np.int32([2, 2, 3, 4]))], version=2),
        b.op("LOGICAL_NOT", [b.op("CAST", [ids], [b.tensor((), "bool")])], [b.tensor((), "bool")]),
    ]
    assert_like_litert(kiln, b.finish(*results, results[1]), X, IMAGE, INDICES[0], resolver=BUILTIN)


def test_one_plan_at_every_size(kiln):
    def function(x):
        y = tf.nn.relu(tf.nn.conv2d(x, normal(3, 3, 4, 2), 2, "SAME"))
        y, shape = tf.image.resize(y, tf.shape(x)[1:3]), tf.shape(x)
        ramp = tf.cast(tf.range(shape[2]), tf.float32)[:, None] + tf.fill(shape[1:], 2.0)
        return tf.reshape(y, (shape[0], -1)), x + tf.broadcast_to(
            ramp, tf.broadcast_dynamic_shape(shape[1:], [1, 1, 4])
        )

    content = convert(function, tf.TensorSpec((None, None, None, 4)))
    assert {"BROADCAST_ARGS", "FILL", "RANGE", "SHAPE"} <= ops_in(content)
    kiln("build", save(kiln, content), "-o", "m.plan", "--device=cpu", "--tune=none")
    for x in (IMAGE, normal(1, 4, 9, 4)):
        assert_like_litert(kiln, content, x, model="m.plan", resolver=BUILTIN)


def test_sizes_that_depend_on_the_data(kiln):
    def function(boxes, scores):
        hard = tf.raw_ops.NonMaxSuppressionV4(
            boxes=boxes,
            scores=scores,
            max_output_size=9,
            iou_threshold=0.2,
            score_threshold=0,
            pad_to_max_output_size=True,
        )
        soft = tf.image.non_max_suppression_with_scores(boxes, scores, 9, 1.0, 0.1, 0.3)
        return [*hard, *soft, tf.where(scores > 0), *tf.unique(tf.round(scores))]

    corners = np.abs(normal(12, 2))
    ops = "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 UNIQUE WHERE"
    check(kiln, function, (np.hstack([corners, corners + 1]), normal(12)), ops, resolver=BUILTIN)


@pytest.mark.parametrize("sign", [1, -1])
def test_branches_and_loops(kiln, sign):
    def function(x):
        chosen = tf.cond(x[0, 0, 0] > 0, lambda: tf.exp(x), lambda: x @ normal(4, 4))
        counted = tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.tanh(y @ normal(4, 4))), (0, x))[1]
        return chosen, counted, tf.while_loop(lambda y: tf.reduce_max(y) < 50, lambda y: (y * 2 + x,), (x,))[0]

    check(kiln, function, (X * sign,), "IF WHILE")


def test_tensorflows_own_ops(kiln):
    def function(x):
        return tf.math.erf(x), tf.math.cumprod(x, 1, exclusive=True)

    content = convert(function, X, supported_ops=[tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS])
    assert ops_in(content) == {"FlexErf", "FlexCumprod"}
    got = kiln.predict(save(kiln, content), X, "--device=cpu")
    for name, want in zip(sorted(got), function(X), strict=True):
        kiln.assert_close(got[name], want, 1e-6)


@pytest.mark.parametrize(("regular", "threshold"), [(False, 0.2), (True, 0.2), (False, 0.95), (True, 0.95)])
def test_detection_post_process(kiln, regular, threshold):
    encodings, scores = normal(1, 40, 6), np.float32(np.random.default_rng(0).uniform(size=(1, 40, 4)))
    options = {"max_detections": 8, "max_classes_per_detection": 1, "num_classes": 3, "use_regular_nms": regular}
    options |= {"nms_score_threshold": threshold, "nms_iou_threshold": 0.3, "detections_per_class": 3}
    options |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    b = Builder()
    inputs = [b.input(encodings), b.input(scores), b.constant(np.abs(normal(40, 4)) / 2 + 0.5)]
    outputs = [b.tensor() for _ in range(4)]
    b.op("TFLite_Detection_PostProcess", inputs, outputs, custom=flexbuffers.Dumps(options))
    want = LiteRT(b.finish(*outputs))(encodings, scores)
    count = int(want[3][0])
    assert 1 < count <= 8
    got = list(kiln.predict(save(kiln, b.finish(*outputs)), {"t0": encodings, "t1": scores}, "--device=cpu").values())
    assert got[3] == want[3]
    for own, wanted in zip(got[:3], want, strict=False):  # LiteRT's fast way leaves the other rows unwritten
        np.testing.assert_allclose(own[:, :count], wanted[:, :count], atol=1e-5)
        assert own.shape == wanted.shape
        assert not own[:, count:].any()


def test_mediapipes_layers(kiln):
    """LiteRT's reference kernels lack them, so TensorFlow's ops of the same meaning stand in."""
    x = normal(1, 4, 6, 4)
    window = struct.pack("10i", 1, 2, 2, 2, 2, 0, 0, 0, 0, 0)
    b = Builder()
    pooled, positions, unpooled = b.tensor((1, 2, 3, 4)), b.tensor((1, 2, 3, 4)), b.tensor(x.shape)
    b.op("MaxPoolingWithArgmax2D", [b.input(x)], [pooled, positions], custom=window)
    b.op("MaxUnpooling2D", [pooled, positions], [unpooled], custom=window)
    results = []
    for size, padding, shape in ((2, 1, (8, 12)), (4, 1, (8, 12)), (3, 2, (9, 13))):
        inputs = [unpooled, b.constant(normal(3, size, size, 4)), b.constant(normal(3))]
        options = struct.pack("3i", padding, 2, 2)
        results.append(b.op("Convolution2DTransposeBias", inputs, [b.tensor((1, *shape, 3))], custom=options))
    got = kiln.predict(save(kiln, b.finish(unpooled, *results)), x, "--device=cpu")
    windows = x.reshape(1, 2, 2, 3, 2, 4)
    peaks = np.where(windows == windows.max((2, 4), keepdims=True), windows, 0).reshape(x.shape)
    np.testing.assert_array_equal(got.pop(f"t{unpooled}"), peaks)
    for own, (size, padding) in zip(got.values(), ((2, "SAME"), (4, "SAME"), (3, "VALID")), strict=True):
        want = tf.nn.conv2d_transpose(peaks, normal(3, size, size, 4).transpose(1, 2, 0, 3), own.shape, 2, padding)
        kiln.assert_close(own, want + normal(3), 1e-6)


def test_mediapipes_resampler(kiln):
    keras = pytest.importorskip("keras")
    x, warp, b = normal(1, 5, 6, 1), normal(1, 5, 6, 2) * 3 + 2, Builder()
    [got] = kiln.predict(
        save(kiln, b.finish(b.op("Resampler", [b.input(x), b.constant(warp)]))), x, "--device=cpu"
    ).values()
    kiln.assert_close(
        got[0, ..., 0], keras.ops.image.map_coordinates(x[0, ..., 0], [warp[0, ..., 1], warp[0, ..., 0]], 1), 1e-6
    )


def test_a_composite_is_its_decomposition(kiln):
    b, inner = Builder(), Builder()
    inner.model = b.model
    inner.graph.outputs = [inner.op("EXP", [inner.input(X)])]
    b.model.subgraphs.append(inner.graph)
    y = b.op("STABLEHLO_COMPOSITE", [b.input(X)])
    b.graph.operators[0].builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
    b.graph.operators[0].builtinOptions2 = filled(
        "StableHLOCompositeOptions", name="own.exp", decompositionSubgraphIndex=1
    )
    assert_like_litert(kiln, b.finish(y), X, resolver=BUILTIN)

"""At least one case for every op, by family. make_fixtures.py saves them."""

import numpy as np
import tensorflow as tf
from tf_cases import v1
from tf_flow_families import control_flow, old_tensor_arrays, tensor_lists
from tf_layer_families import cudnn, fused, images, normalization, signals, windows

raw = tf.raw_ops
f32 = np.float32


def arithmetic(c):
    x, y, positive, unit = c.real(2, 5), c.real(5), c.real(2, 5, low=1.1, high=6), c.real(2, 5, low=-0.9, high=0.9)
    functions = "Neg Abs Sign Floor Ceil Exp Expm1 Sin Cos Tan Atan Sinh Cosh Tanh Asinh Erf Erfc Sigmoid Softplus "
    functions += "Softsign Square Reciprocal Inv Relu Elu Selu Lgamma Digamma Snapshot StopGradient PreventGradient "
    functions += "GuaranteeConst DeepCopy ZerosLike OnesLike"
    for op in functions.split():
        c.raw(op, x)
    for op in ["Sqrt", "Rsqrt", "Log", "Log1p", "Acosh", "Digamma"]:
        c.raw(op, positive)
    for op in ["Asin", "Acos", "Atanh"]:
        c.raw(op, unit)
    edges = c.feed(f32([-2.5, -1.5, -0.5, 0, 0.5, 1.5, 7, np.inf, -np.inf, np.nan]))
    for op in ["Round", "Rint", "IsNan", "IsInf", "IsFinite"]:
        c.raw(op, edges)
    c.raw("Relu6", x * 5)
    c.raw("LeakyRelu", x)
    c.raw("LeakyRelu", x, alpha=1.5)
    c.raw("CheckNumerics", x, message="")
    c.raw("CheckNumericsV2", x, message="")
    c.raw("EnsureShape", x, shape=[2, 5])
    c.raw("Print", x, [x], first_n=0)
    c.raw("IdentityN", [x, y])
    c.raw("Bucketize", x, boundaries=[-1.0, 0.0, 0.5])
    shared = "Add AddV2 Sub Mul Div FloorDiv Mod TruncateMod TruncateDiv FloorMod Minimum Maximum SquaredDifference "
    shared += "Less LessEqual Greater GreaterEqual Equal NotEqual"
    i, j = c.integers(4, 6), c.feed(np.int32([3, -2, 5, -7, 1, 4]))
    for op in shared.split():
        c.raw(op, x, y)
        c.raw(op, i, j)
    for op in ["BitwiseAnd", "BitwiseOr", "BitwiseXor"]:
        c.raw(op, i, j)
    for op in ["LeftShift", "RightShift", "Pow"]:
        c.raw(op, i, tf.abs(j))
    for op in ["Neg", "Abs", "Sign", "Square", "Invert", "Relu"]:
        c.raw(op, i)
    c.raw("RealDiv", x, y)
    c.raw("Atan2", x, y)
    c.raw("Pow", positive, y)
    c.raw("Zeta", positive, positive[::-1])
    c.raw("Polygamma", f32([0, 1, 2, 3, 4]), positive)
    c.raw("ApproximateEqual", x, tf.round(x), tolerance=0.2)
    c.raw("NotEqual", i, c.integers(5), incompatible_shape_error=False)
    zeros = c.feed(f32([0, 2, 0, 3, 1]))
    for op in ["DivNoNan", "MulNoNan"]:
        c.raw(op, x, zeros)
    for op in ["Xdivy", "Xlogy", "Xlog1py"]:
        c.raw(op, zeros, zeros * positive)
    for op in ["LogicalAnd", "LogicalOr", "Equal", "NotEqual"]:
        c.raw(op, x > 0, y > 0)
    c.raw("LogicalNot", x > 0)
    c.raw("AddN", [x, x * y, unit])
    c.add(raw.AccumulateNV2(inputs=[x, unit], shape=[2, 5]), x + unit)
    c.raw("Select", c.feed([True, False]), x, unit)
    c.raw("Select", x > 0, x, unit)
    c.raw("SelectV2", y > 0, x, 3.0)
    c.raw("ClipByValue", x, -1.0, 0.5)
    c.raw("ClipByValue", x, unit - 1, unit)
    c.raw("BiasAdd", x, y)
    c.raw("BiasAddV1", x, y)
    c.raw("BiasAdd", c.real(2, 5, 3, 2), y, data_format="NCHW")
    wide, small = c.integers(12, low=-70000, high=70000), c.integers(12, low=0, high=256, dtype=np.uint8)
    for dtype in (tf.int8, tf.uint8, tf.int16, tf.uint16, tf.int64, tf.bool, tf.float32, tf.float64):
        c.add(tf.cast(wide, dtype))
    c.add([tf.cast(x * 3, tf.int32), tf.cast(zeros, tf.bool), tf.cast(x > 0, tf.float32), tf.cast(small, tf.int8)])
    c.add([small + small[::-1], small * small, tf.cast(small, tf.float32) / 255])
    for value in (np.float16([1.5, -2]), np.float64([1.25, 3]), np.int64([7, -7]), np.uint32([3, 4]), [True, False]):
        c.add(tf.cast(tf.constant(value), tf.float32) + y[:2])
    c.add(tf.cast(tf.constant([1.5, -3], tf.bfloat16), tf.float32) + y[:2])
    c.add(v1.constant([1.0, 2.0], shape=[5]) * y)  # the last value repeats


def quantization(c):
    x, low, high = c.real(3, 8, 4), f32([-1, -0.3, 0.2, -2]), f32([1, 1.7, 1.5, -0.5])
    for bits, narrow in ((8, False), (4, True)):
        options = {"num_bits": bits, "narrow_range": narrow}
        c.raw("FakeQuantWithMinMaxArgs", x, min=-0.7, max=1.3, **options)
        c.raw("FakeQuantWithMinMaxVars", x, c.feed(f32(0.3)), 1.9, **options)
        c.raw("FakeQuantWithMinMaxVarsPerChannel", x, low, high, **options)
        c.raw("QuantizeAndDequantizeV2", x, -1.0, 1.5, range_given=True, round_mode="HALF_UP", **options)
        c.raw("QuantizeAndDequantizeV2", x, 0.0, 0.0, **options)
        c.raw("QuantizeAndDequantizeV3", x, 0.0, 1.5, bits, signed_input=False)
        c.raw("QuantizeAndDequantizeV2", x, low, high, axis=2, **options)
        c.raw("QuantizeAndDequantizeV4", x, -2.0, 0.5, range_given=True, **options)
    c.raw("FakeQuantWithMinMaxArgs", x * 4)
    c.raw("FakeQuantWithMinMaxVars", x, 0.0, 0.0)
    c.raw("QuantizeAndDequantize", x, range_given=True, input_min=-1.0, input_max=0.5)
    for dtype, values in ((tf.quint8, [0, 7, 130, 255]), (tf.qint8, [-128, -3, 40, 127]), (tf.qint16, [-9, 0, 1, 900])):
        for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED"):
            stored = tf.constant(np.array([(value,) for value in values], dtype.as_numpy_dtype), dtype)
            c.add(raw.Dequantize(input=stored, min_range=-1.3, max_range=2.1, mode=mode) * x)


def shapes(c):
    x, y, vector = c.real(2, 3, 4), c.real(1, 3, 1), c.real(6)
    for op in ["Shape", "Size", "Rank"]:
        c.raw(op, x)
    c.raw("ShapeN", [x, vector], out_type=tf.int64)
    c.raw("Reshape", x, [4, -1])
    c.raw("ExpandDims", x, -2)
    c.raw("Squeeze", y)
    c.raw("Squeeze", y, axis=[-1])
    c.raw("Fill", [2, 3], vector[0])
    c.raw("BroadcastTo", y, [2, 2, 3, 4])
    c.raw("BroadcastArgs", [2, 1, 4], [3, 1])
    c.raw("Empty", [2, 2], dtype=tf.float32, init=True)
    c.raw("Range", 9, -2, -3)
    c.raw("Range", 0.0, 1.0, 0.1)
    c.raw("LinSpace", vector[0], 3.0, 5)
    c.raw("InvertPermutation", c.feed(np.int32([2, 0, 3, 1])))
    c.raw("DataFormatDimMap", c.feed(np.int32([0, 1, 2, 3, -1, -3])))
    c.raw("DataFormatDimMap", [1, 4], src_format="NDHWC", dst_format="NCDHW")
    c.raw("DataFormatVecPermute", c.integers(4))
    c.raw("DataFormatVecPermute", c.integers(4, 2), src_format="NCHW", dst_format="NHWC")
    c.raw("DataFormatVecPermute", c.integers(2), src_format="NHWC", dst_format="WHNC")
    c.raw("Where", [[True, False], [True, True]])
    c.add(tf.boolean_mask(x, [True, False, True], axis=1))
    c.raw("Unique", [3, 1, 3, 2, 1])
    c.raw("ListDiff", [3, 1, 3, 2, 5], [1, 5])
    c.raw("Transpose", x, [2, 0, 1])
    c.raw("ConjugateTranspose", x, [1, 0, 2])
    c.raw("Concat", 1, [x, x[:, :1]])
    c.raw("ConcatV2", [x, x[..., :0], x[..., 1:]], -1)
    c.add(tf.parallel_stack([vector, -vector]))
    c.raw("Pack", [x, -x], axis=-2)
    c.raw("Unpack", x, num=3, axis=1)
    c.raw("Split", -1, x, num_split=2)
    c.raw("SplitV", vector, [1, -1, 2], 0, num_split=3)
    c.raw("Tile", x, [2, 1, 3])
    amounts = [[0, 1], [2, 1], [0, 3]]
    c.raw("Pad", x, amounts)
    c.raw("PadV2", x, amounts, 7.0)
    c.raw("PadV2", x, amounts, vector[1])
    for mode in ("REFLECT", "SYMMETRIC"):
        c.raw("MirrorPad", x, amounts, mode=mode)
    c.raw("Reverse", x, [True, False, True])
    c.raw("ReverseV2", x, [-1, 1])
    c.raw("ReverseSequence", x, c.feed(np.int32([2, 3])), seq_dim=1)
    c.raw("ReverseSequence", x, np.int64([0, 1, 2, 2]), seq_dim=0, batch_dim=2)
    c.raw("Roll", x, [1, -5, 2], [1, 2, 1])
    c.raw("Roll", x, c.feed(np.int32(-1)), -1)
    c.add([x + tf.reduce_sum(x[:, :0], 1, keepdims=True), x[:0], tf.reduce_prod(x[..., :0], -1)])


def indexing(c):
    x, rows, place = c.real(4, 3, 5), c.feed(np.int32([[3, 0], [1, 3]])), c.feed(np.int32(-2))
    c.add([x[1], x[..., ::-2], x[None, 1:, ..., None, -1], x[-9:9, 2:0:-1], x[:, place], x[..., place, 1:3]])
    c.raw("TensorStridedSliceUpdate", x, [1, 0], [4, 3], [2, 2], c.real(2, 2, 5))
    c.raw("Slice", x, [1, 0, 2], [2, -1, 2])
    c.raw("Slice", x, tf.stack([0, -place - 1, 1]), [-1, 2, 3])
    c.raw("Gather", x, rows)
    c.raw("GatherV2", x, rows, -1)
    c.raw("GatherV2", x, c.integers(4, 2, low=0, high=5), 2, batch_dims=1)
    c.add(tf.gather(x, c.integers(4, 3, 2, low=0, high=5), batch_dims=-1))
    points = c.feed(np.int64([[0, 2], [3, 1], [0, 2]]))
    c.raw("GatherNd", x, points)
    c.raw("OneHot", rows - 1, 3, 2.0, -1.0, axis=1)
    c.raw("OneHot", place + 3, 3, 5, 0)
    updates = c.real(3, 5)
    c.raw("ScatterNd", points, updates, np.int64([4, 3, 5]))
    c.raw("ScatterNdNonAliasingAdd", x, points, updates)
    for how in ["Update", "Add", "Sub", "Min", "Max"]:
        c.raw(f"TensorScatter{how}", x, points, updates)
    for how in ["Update", "Add", "Sub"]:
        c.raw(f"Inplace{how}", c.real(4, 3, 5) * 2, [2, 0], c.real(2, 3, 5))
    c.raw("SparseToDense", points[:2], np.int64([4, 3]), updates[0, :2], 9.0)
    c.raw("SparseToDense", rows[1], [5], 1.0, 0.0)
    for how in ["Sum", "Prod", "Min", "Max"]:
        c.raw(f"UnsortedSegment{how}", x, c.feed(np.int32([2, 0, -1, 2])), 4)
        c.raw(f"Segment{how}", x, [0, 0, 2, 3])
        ids = c.feed(np.int32([0, 0, 2, 3]))
        unsorted = getattr(raw, f"UnsortedSegment{how}")(data=x, segment_ids=ids, num_segments=5)
        c.add(getattr(raw, f"Segment{how}V2")(data=x, segment_ids=ids, num_segments=5), unsorted)
    c.raw("SegmentMean", x, [0, 0, 0, 2])
    for how in ["Sum", "Mean", "SqrtN"]:
        c.raw(f"SparseSegment{how}", x, [3, 1, 1], [0, 0, 2])
        c.raw(f"SparseSegment{how}WithNumSegments", x, [3, 1, 1], c.feed(np.int32([0, 0, 2])), 4)
    counted = c.integers(9, low=0, high=6)
    c.raw("Bincount", counted, 5, f32([]))
    c.raw("Bincount", counted, 6, c.real(9))
    c.raw("DenseBincount", counted, 4, f32([]), binary_output=True)
    c.raw("DenseToDenseSetOperation", counted[None], [[1, 7, 4]], set_operation="a-b")
    c.raw("HistogramFixedWidth", x, [-1.0, 1.5], 4)
    c.raw("DynamicPartition", x, [1, 0, 1, 1], num_partitions=3)
    for op in ("DynamicStitch", "ParallelDynamicStitch"):
        c.raw(op, [tf.constant([2, 0]), tf.constant(1)], [x[:2], x[3]])
    c.add(v1.nn.embedding_lookup([c.real(3, 2), c.real(2, 2)], [4, 1, 0], max_norm=1.0))


def reductions(c):
    x, i, scores, labels = c.real(3, 4, 5), c.integers(3, 4, 5), c.real(4, 6), c.feed(np.int32([5, 0, 2, 2]))
    for op in ["Sum", "Mean", "Prod", "Min", "Max", "EuclideanNorm"]:
        c.raw(op, x, [0, -1], keep_dims=True)
        c.raw(op, i, 1)
    c.raw("Max", x, np.int32([]))
    c.raw("Mean", i, [0, 2])
    c.raw("All", x > -1.5, [1])
    c.raw("Any", x > 1.5, [0, 1], keep_dims=True)
    c.raw("ArgMax", i, -2)
    c.raw("ArgMin", x, 0, output_type=tf.int32)
    c.raw("L2Loss", x)
    c.raw("Cumsum", i, 1, exclusive=True)
    c.raw("Cumprod", x, -1, reverse=True)
    c.raw("TopKV2", i, 3)
    c.add(raw.TopK(input=x, k=2), raw.TopKV2(input=x, k=2))
    c.raw("NthElement", x, 1)
    c.raw("NthElement", x, 1, reverse=True)
    c.raw("InTopK", scores, labels, k=3)
    c.raw("InTopKV2", tf.round(scores), labels + 1, 2)
    for op in ("LowerBound", "UpperBound"):
        c.raw(op, tf.sort(i[0]), i[1])
    c.raw("Softmax", x)
    c.raw("LogSoftmax", scores)
    c.raw("SoftmaxCrossEntropyWithLogits", scores, tf.nn.softmax(c.real(4, 6)))
    c.raw("SparseSoftmaxCrossEntropyWithLogits", scores, labels)
    c.add([*tf.nn.moments(x, [0, 1]), tf.reduce_logsumexp(x, 1), tf.norm(x, axis=1), tf.math.count_nonzero(i, 0)])
    for dtype in (np.uint8, np.int8):
        narrow = c.integers(2, 4, low=60, high=120, dtype=dtype)
        c.add([tf.reduce_sum(narrow, 1), tf.reduce_prod(narrow, 0), tf.cumsum(narrow, 1), tf.math.cumprod(narrow, 0)])
        c.add(tf.reduce_mean(narrow, 1))


def matrices(c):
    a, b, wide = c.real(2, 3, 4), c.real(2, 4, 3), c.real(2, 3, 5)
    c.raw("MatMul", a[0], b[0], transpose_a=True, transpose_b=True)
    c.raw("MatMul", c.integers(2, 3), c.integers(3, 2))
    c.raw("SparseMatMul", a[0], a[1], transpose_b=True, a_is_sparse=True)
    c.raw("BatchMatMul", a, b)
    c.raw("BatchMatMulV2", a[:, None], a, adj_y=True)
    c.raw("BatchMatMulV3", a, a[0], Tout=tf.float32, adj_x=True)
    for equation, operands in (("bij,bjk->bki", [a, b]), ("...j,jk->...k", [a, b[0]]), ("bii->b", [a[..., :3]])):
        c.raw("Einsum", operands, equation=equation)
    c.raw("Cross", b, b[::-1])
    c.raw("MatrixBandPart", wide, 1, -1)
    c.raw("MatrixBandPart", wide, -1, 0)
    c.raw("MatrixDiag", a)
    c.raw("MatrixDiagPart", wide)
    c.raw("MatrixSetDiag", wide, a[..., 0])
    c.raw("MatrixDiagV2", a, [-1, 1], -1, -1, 7.0)
    c.raw("MatrixDiagV3", a[0], 2, -1, -1, 0.0)
    c.raw("MatrixDiagPartV2", wide, [-2, 3], 7.0)
    c.raw("MatrixSetDiagV2", wide, b, [0, 3])
    for align in ("LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT"):
        c.raw("MatrixDiagV3", b, [-1, 2], 3, 4, 7.0, align=align)
        c.raw("MatrixDiagPartV3", wide, [-2, 3], 7.0, align=align)
        c.raw("MatrixSetDiagV3", wide, c.real(2, 5, 3), [-1, 3], align=align)
    c.raw("Diag", a[0])
    c.raw("DiagPart", c.real(2, 3, 2, 3))


def free_batch(c):
    """Idioms under which the batch must stay free."""
    x, sequence, sound = c.real(3, 7, 6, 2), c.real(3, 9, 2), c.real(3, 40)
    batch = tf.shape(x)[0]
    c.add(
        [tf.reshape(x, [batch, -1]), tf.reshape(x, tf.concat([tf.shape(x)[:2], [tf.reduce_prod(tf.shape(x)[2:])]], 0))]
    )
    c.add(tf.reshape(tf.reshape(x, [batch * 7, 12]) @ c.weights(12, 2), [-1, 7, 2]))
    c.add([tf.tile(c.weights(1, 2), [batch, 1]) + sequence[:, 0], tf.zeros([batch, 2]) + sequence[:, -1]])
    c.add([tf.slice(x, [0, 1, 0, 0], [batch, 2, -1, 1]), tf.squeeze(x[:, :1, :1]), tf.tensordot(x, c.weights(2, 3), 1)])
    c.add(tf.nn.atrous_conv2d(x, c.weights(3, 3, 2, 2), 2, "SAME"))
    c.add(v1.nn.convolution(x, c.weights(2, 2, 2, 2), "VALID", dilation_rate=[3, 2]))
    c.add(tf.nn.depthwise_conv2d(x, c.weights(3, 2, 2, 2), [1] * 4, "SAME", dilations=[2, 3]))
    c.add(v1.nn.convolution(sequence, c.weights(3, 2, 4), "SAME", dilation_rate=[4]))
    c.add(tf.nn.conv2d_transpose(x, c.weights(3, 3, 1, 2), [batch, 14, 12, 1], 2))
    c.add(tf.image.resize(x, tf.shape(x)[1:3] * 2))
    rate = v1.placeholder_with_default(0.0, [])
    c.add([tf.nn.dropout(x, rate), x / (1 - rate) * tf.floor(1 - rate + tf.random.uniform(tf.shape(x)))])
    c.add(tf.nn.experimental.stateless_dropout(x, rate, seed=[1, 2]))
    phase = v1.placeholder_with_default(False, [], name="keras_learning_phase")
    c.add(tf.cond(phase, lambda: tf.nn.dropout(x, 0.5), lambda: x))
    c.add(tf.transpose(tf.scan(lambda h, step: h * 0.5 + step, tf.transpose(sequence, [1, 0, 2])), [1, 0, 2]))
    c.add(tf.reverse_sequence(sequence, c.feed(np.int32([9, 1, 4])), 1))
    c.add(tf.abs(tf.signal.stft(sound, 12, 6)))
    c.add([*tf.math.top_k(sound, 2), tf.one_hot(tf.argmax(sequence, 1), 9)])


def selection(c):
    corners = c.real(12, 2, low=0, high=1)
    boxes, scores, ids = tf.concat([corners, corners + 0.5], 1), c.real(12), c.integers(12, low=0, high=4)
    c.raw("NonMaxSuppression", boxes, scores, 5, iou_threshold=0.3)
    c.raw("NonMaxSuppressionV2", boxes, scores, 20, 0.3)
    c.raw("NonMaxSuppressionV3", boxes, scores, 5, 0.3, 0.0)
    c.raw("NonMaxSuppressionV4", boxes, scores, 9, 0.3, 0.0, pad_to_max_output_size=True)
    c.raw("NonMaxSuppressionV5", boxes, scores, 9, 0.3, 0.25, 0.5)
    c.raw("NonMaxSuppressionWithOverlaps", c.real(12, 12), scores, 5, 1.0, -1.0)
    c.raw("CombinedNonMaxSuppression", boxes[None, :, None], c.real(1, 12, 3), 3, 7, 0.3, 0.5)
    c.raw("CTCGreedyDecoder", c.real(9, 2, 3), [9, 6], merge_repeated=True)
    c.raw("UniqueWithCounts", ids)
    c.raw("UniqueV2", ids, [0])
    c.raw("UniqueWithCountsV2", ids, [0])
    c.add([tf.where(boxes > 1), *tf.math.top_k(scores, ids[0] + 1), tf.boolean_mask(boxes, scores > 9)])


# Each is (name, function, whether control flow is of the second kind).
FAMILIES = [
    *((f.__name__, f, True) for f in (arithmetic, quantization, shapes, indexing, reductions, matrices, windows)),
    *(
        (f.__name__, f, True)
        for f in (normalization, fused, images, signals, cudnn, tensor_lists, old_tensor_arrays, free_batch)
    ),
    ("selection", selection, True),
    ("control_flow_1", control_flow, False),
    ("control_flow_2", control_flow, True),
]

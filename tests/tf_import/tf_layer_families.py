"""Cases for the ops that networks' layers are made of: windows, norms, images, signals and recurrences."""

import numpy as np
import tensorflow as tf
from tf_cases import channels_first, planar, v1

raw = tf.raw_ops
f32 = np.float32


def windows(c):
    x, volume, kernel = c.real(2, 6, 5, 4), c.real(1, 4, 5, 3, 2), c.weights(3, 2, 4, 2)
    same = {"strides": [1, 2, 2, 1], "padding": "SAME"}
    first = {"strides": planar(same["strides"]), "padding": "SAME", "data_format": "NCHW"}
    for op in ("Conv2D", "DepthwiseConv2dNative"):
        y = c.raw(op, x, kernel, **same)
        c.add(getattr(raw, op)(input=channels_first(x), filter=kernel, **first), channels_first(y))
        c.raw(op, x, kernel, strides=[1] * 4, padding="EXPLICIT", explicit_paddings=[0, 0, 2, 0, 1, 1, 0, 0])
        back = c.raw(f"{op}BackpropInput", [2, 6, 5, 4], kernel, y, **same)
        turned = getattr(raw, f"{op}BackpropInput")
        c.add(
            turned(input_sizes=[2, 4, 6, 5], filter=kernel, out_backprop=channels_first(y), **first),
            channels_first(back),
        )
    y = raw.Conv2D(input=x, filter=kernel, **same)
    back = c.raw("Conv2DBackpropInput", [6, 5], kernel, y, **same)
    c.add(raw.Conv2DBackpropInputV2(input=x, filter=kernel, out_backprop=y, **same), back)
    c.raw("Conv2D", x, kernel, strides=[1] * 4, padding="VALID", dilations=[1, 2, 3, 1])
    grouped = c.weights(2, 2, 2, 6)
    halves = [(x[..., 2 * g : 2 * g + 2], grouped[..., 3 * g : 3 * g + 3]) for g in (0, 1)]
    parts = [raw.Conv2D(input=half, filter=own, **same) for half, own in halves]
    c.add(raw.Conv2D(input=x, filter=grouped, **same), tf.concat(parts, -1))
    backs = [
        raw.Conv2DBackpropInput(input_sizes=[2, 6, 5, 2], filter=own, out_backprop=part, **same)
        for (_, own), part in zip(halves, parts)
    ]
    c.add(
        raw.Conv2DBackpropInput(input_sizes=[2, 6, 5, 4], filter=grouped, out_backprop=tf.concat(parts, -1), **same),
        tf.concat(backs, -1),
    )
    c.add(raw.Conv(input=x[None], filter=kernel, batch_dims=2, **same), y[None])
    amounts, square = [[0, 0], [1, 1], [1, 1], [0, 0]], c.weights(3, 3, 4, 2)
    plain = {"strides": [1] * 4, "padding": "VALID"}  # and one sample: TensorFlow 2.19 mixes up several
    c.raw("FusedPadConv2D", x[:1], amounts, square, mode="REFLECT", **plain)
    c.raw(
        "FusedResizeAndPadConv2D", x[:1], [8, 7], amounts, square, mode="SYMMETRIC", resize_align_corners=True, **plain
    )
    cube, deep = c.weights(2, 3, 2, 2, 3), {"strides": [1, 2, 1, 2, 1], "padding": "SAME"}
    y = c.raw("Conv3D", volume, cube, **deep)
    c.raw("Conv3DBackpropInputV2", [1, 4, 5, 3, 2], cube, y, **deep)
    c.raw("Conv3DBackpropInput", volume, cube, y, **deep)
    for op in ("MaxPool", "AvgPool"):
        y = c.raw(op, x, ksize=[1, 3, 2, 1], **same)
        pool = tf.nn.max_pool2d if op == "MaxPool" else tf.nn.avg_pool2d
        c.add(pool(channels_first(x), [1, 1, 3, 2], **first), channels_first(y))
        c.raw(f"{op}3D", volume, ksize=[1, 2, 3, 2, 1], **deep)
    c.raw(
        "MaxPool",
        x,
        ksize=[1, 3, 3, 1],
        strides=[1] * 4,
        padding="EXPLICIT",
        explicit_paddings=[0, 0, 1, 2, 0, 1, 0, 0],
    )
    c.raw("MaxPool", x, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID")
    c.raw("MaxPoolV2", x, [1, 2, 2, 1], [1, 2, 1, 1], padding="VALID")
    for whole in (False, True):
        c.raw("MaxPoolWithArgmax", x, ksize=[1, 3, 2, 1], include_batch_in_index=whole, **same)
    c.raw("Dilation2D", x, c.weights(2, 3, 4), rates=[1, 2, 1, 1], **same)
    c.raw("ExtractImagePatches", x, ksizes=[1, 2, 3, 1], rates=[1, 2, 1, 1], **same)
    c.raw("ExtractVolumePatches", volume, ksizes=[1, 2, 2, 2, 1], **deep)
    y = c.raw("DepthToSpace", x, block_size=2)
    c.add(raw.DepthToSpace(input=channels_first(x), block_size=2, data_format="NCHW"), channels_first(y))
    c.raw("SpaceToDepth", x[:, :, :4], block_size=2)
    y = c.raw("SpaceToBatch", x, [[1, 1], [0, 1]], block_size=2)
    c.raw("BatchToSpace", y, [[0, 2], [1, 0]], block_size=2)
    y = c.raw("SpaceToBatchND", volume, [2, 3, 1], [[0, 0], [1, 0], [1, 1]])
    c.raw("BatchToSpaceND", y, [3, 2], [[1, 0], [0, 1]])
    c.add(tf.nn.pool(x, [2, 2], "MAX", dilations=[2, 2]))
    blocked = tf.nn.conv2d(tf.space_to_batch(x, [2, 2], [[0, 0], [0, 1]]), kernel, 1, "SAME")  # not quite a dilation
    c.add(tf.batch_to_space(blocked, [2, 2], [[0, 0], [0, 1]]))


def normalization(c):
    x, (scale, offset, mean), variance = c.real(2, 3, 2, 4), c.weights(3, 4), c.weights(4, low=0.1)
    for op in ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"):
        y = c.raw(op, x, scale, offset, mean, variance, is_training=False, results=3)
        c.raw(op, x + 50, scale, offset, f32([]), f32([]), epsilon=0.01, results=3)
    c.raw("FusedBatchNormV3", x, scale, offset, mean, variance, exponential_avg_factor=0.25, results=3)
    parameters = {"scale": scale, "offset": offset, "mean": mean, "variance": variance, "is_training": False}
    c.add(raw.FusedBatchNormV3(x=channels_first(x), data_format="NCHW", **parameters).y, channels_first(y.y))
    c.add(raw.FusedBatchNormV3(x=x[None], data_format="NDHWC", **parameters).y)
    for scaled in (False, True):
        old = raw.BatchNormWithGlobalNormalization(
            t=x, m=mean, v=variance, beta=offset, gamma=scale, variance_epsilon=0.01, scale_after_normalization=scaled
        )
        c.add(old, tf.nn.batch_normalization(x, mean, variance, offset, scale if scaled else None, 0.01))
    c.raw("LRN", x)
    c.raw("LRN", x, depth_radius=1, bias=2.0, alpha=0.3, beta=0.75)


def fused(c):
    """What Grappler's remapper leaves. TensorFlow does not offer these ops to Python, so they are made by name."""
    x, kernel, vectors = c.real(2, 4, 4, 3), tf.constant(c.weights(2, 2, 3, 3)), tf.unstack(c.weights(4, 3, low=0.1))
    window = {"strides": v1.AttrValue(list={"i": [1] * 4}), "padding": v1.AttrValue(s=b"SAME")}

    def op(name, operands, steps, **attributes):
        attributes["T"] = v1.AttrValue(type=1)
        attributes["num_args"] = v1.AttrValue(i=len(operands) - 2)
        attributes["fused_ops"] = v1.AttrValue(list={"s": steps.encode().split()})
        if name == "_FusedConv2D":
            attributes["TArgs"] = v1.AttrValue(list={"type": [1] * (len(operands) - 2)})
            attributes["num_host_args"] = v1.AttrValue(i=0)
        return c.graph.create_op(name, operands, [tf.float32], name=name[1:], attrs=attributes).outputs[0]

    bias, y = vectors[0], tf.nn.conv2d(x, kernel, 1, "SAME")
    c.add(op("_FusedConv2D", [x, kernel, bias], "BiasAdd LeakyRelu", leakyrelu_alpha=v1.AttrValue(f=0.3), **window))
    c.add(op("_FusedConv2D", [x, kernel, *vectors], "FusedBatchNorm Relu6", epsilon=v1.AttrValue(f=0.1), **window))
    c.add(op("_FusedConv2D", [x, kernel, bias, x], "BiasAdd Add Relu", **window), tf.nn.relu(y + bias + x))
    y = tf.nn.depthwise_conv2d(x, kernel[..., :1], [1] * 4, "SAME")
    c.add(op("_FusedDepthwiseConv2dNative", [x, kernel[..., :1], bias], "BiasAdd Elu", **window), tf.nn.elu(y + bias))
    c.add(op("_FusedMatMul", [x[0, 0], kernel[0, 0], bias], "BiasAdd Relu", transpose_b=v1.AttrValue(b=True)))
    y = tf.nn.gelu(x[0, 0] @ kernel[0, 0] + bias, approximate=True)
    c.add(op("_FusedMatMul", [x[0, 0], kernel[0, 0], bias], "BiasAdd GeluApproximate"), y)


def images(c):
    x, rgb = c.real(2, 5, 4, 2), c.real(2, 3, 4, 3, low=0, high=1)
    for op in ("ResizeNearestNeighbor", "ResizeBilinear", "ResizeBicubic"):
        for corners in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
            c.raw(op, x, [3, 7], **corners)
    c.raw("ResizeArea", x, [3, 7])
    c.raw("ResizeArea", x, [2, 3], align_corners=True)
    c.raw("ResizeArea", x[:, :1], [3, 3], align_corners=True)
    c.add(tf.image.resize(c.real(1, 2, 6, 1), [4, 13], "gaussian"))  # a pixel falls on the kernel's radius
    c.raw("ResizeBilinear", c.integers(1, 2, 2, 1, low=0, high=255, dtype=np.uint8), [3, 3])
    for method in ("lanczos3", "lanczos5", "gaussian", "mitchellcubic", "bilinear", "bicubic"):
        c.add(tf.image.resize(x, [3, 7], method, antialias=True))
    c.add(tf.image.resize(x, [3, 7], "lanczos3"))
    boxes = c.feed(f32([[0.1, 0.2, 0.8, 0.7], [0.9, -0.2, 0.15, 1.3], [0, 0, 1, 1]]))
    for method in ("bilinear", "nearest"):
        c.raw("CropAndResize", x, boxes, [1, 0, 1], [3, 4], method=method, extrapolation_value=9.0)
    c.raw("CropAndResize", x, boxes, [1, 0, 1], [1, 2])
    c.raw("AdjustContrastv2", rgb, 1.7)
    c.raw("AdjustHue", rgb - 0.5, -0.3)
    c.raw("AdjustSaturation", rgb, 1.6)
    c.raw("RGBToHSV", tf.round(rgb * 3) / 3)
    c.raw("HSVToRGB", rgb)


def signals(c):
    x, y = c.real(2, 12), c.real(2, 12)
    z = tf.complex(x, y)
    c.add([tf.abs(z), tf.math.angle(z), tf.math.imag(tf.math.conj(z) * z[::-1]), tf.cast(z, tf.float32)])
    for spectrum in (
        tf.signal.fft(z),
        tf.signal.ifft(tf.cast(x, tf.complex64)),
        *(tf.signal.rfft(x, [n]) for n in (9, 16)),
    ):
        c.add([tf.math.real(spectrum), tf.math.imag(spectrum)])
    c.add([tf.signal.irfft(z[:, :7], [12]), tf.signal.irfft(z, [9])])
    sound = c.real(400, 2)
    c.raw("AudioSpectrogram", sound, window_size=24, stride=100)
    power = raw.AudioSpectrogram(input=sound, window_size=200, stride=90, magnitude_squared=True)
    c.raw("Mfcc", power, 16000)
    c.raw("Mfcc", power, 8000, upper_frequency_limit=3000.0, filterbank_channel_count=10, dct_coefficient_count=6)
    steps, state = c.real(3, 2, 4), c.real(2, 3)
    lstm = (state, -state, c.weights(7, 12) * 3, *c.weights(3, 3), c.weights(12))
    c.raw("LSTMBlockCell", steps[0], *lstm)
    c.raw("BlockLSTM", np.int64(3), steps, *lstm, forget_bias=0.5, cell_clip=0.7, use_peephole=True)
    c.raw("BlockLSTMV2", np.int64(3), steps, *lstm)
    c.add(
        raw.BlockLSTM(
            seq_len_max=c.feed(np.int64(2)),
            x=steps,
            **dict(zip(["cs_prev", "h_prev", "w", "wci", "wcf", "wco", "b"], lstm)),
        ).h
    )
    c.raw("GRUBlockCell", steps[0], state, c.weights(7, 6), c.weights(7, 3), c.weights(6), c.weights(3))


def cudnn(c):
    """These ops need a GPU. But Keras packs their weights in the graph, and has plain layers that are to match them."""
    from tf_keras.src.layers.rnn import gru, lstm

    def with_op(version, results):
        """The same node as an older op, which has no lengths."""
        node = results[2].op.inputs[0].op
        return getattr(tf.raw_ops, version)(
            **dict(zip(("input", "input_h", "input_c", "params"), node.inputs)), rnn_mode=node.get_attr("rnn_mode")
        )

    mask = tf.sequence_mask(c.feed(np.int32([5, 2, 4])), 5)
    for fast, plain, gates, bias in (
        (lstm.gpu_lstm, lstm.standard_lstm, 4, [16]),
        (gru.gpu_gru, gru.standard_gru, 3, [2, 12]),
    ):
        states = [c.real(3, 4) for _ in range(gates - 2)]
        weights = [tf.constant(c.weights(*shape)) for shape in ([2, 4 * gates], [4, 4 * gates], bias)]
        for x, kept, time_major in (
            (c.real(3, 5, 2), None, False),
            (c.real(3, 5, 2), mask, False),
            (c.real(5, 3, 2), None, True),
        ):
            arguments = (x, *states, *weights, kept, time_major, False, None)
            got, want = fast(*arguments, True), plain(*arguments, True, True)
            c.add(got[1:-1], want[1:-1])
        for version in ("CudnnRNN", "CudnnRNNV2"):
            older = with_op(version, got)
            c.add([older[0], *(state[0] for state in older[1 : gates - 1])], want[1:-1])

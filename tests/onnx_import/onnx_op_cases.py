"""What the node tests leave out: the older forms of ops, free sizes, and ONNX Runtime's own ops."""

import itertools

import numpy as np
from onnx_models import Input, integers, model, onnx, reals

IMAGE, SEQUENCE, VOLUME = "float[N,4,H,W]", "float[N,L,8]", "float[N,2,D,H,W]"
BYTES = Input("uint8[N,4,H,W]", 0, 256)


def old_forms():
    yield model(7, "y = Slice<starts=[1,-3], ends=[9223372036854775807,-1], axes=[1,3]>(x)", x=IMAGE)
    yield model(7, "y, y2 = Split<axis=1, split=[1,3]>(x)", x=IMAGE)
    yield model(7, "y = Pad<pads=[0,0,1,-2,0,1,0,3], value=2.5>(x)", x=IMAGE)
    yield model(7, "y = Clip<min=-0.25>(x)\n y2 = Clip<max=0.5>(x)", x=IMAGE)
    yield model(7, "u = Unsqueeze<axes=[1,4]>(x)\n y = Squeeze<axes=[1]>(u)", x=SEQUENCE)
    yield model(7, "y, y2 = TopK<k=3, axis=1>(x)", x=IMAGE)
    yield model(7, "y = ReduceSum<axes=[1,3], keepdims=0>(x)\n y2 = ReduceLogSumExp<axes=[2]>(x)", x=IMAGE)
    yield model(7, "y, mask = Dropout<ratio=0.5>(x)", x=IMAGE)
    yield model(7, "y = Upsample<scales=[1.0,1.0,2.0,1.5]>(x)", x=IMAGE)
    yield model(9, 'y = Upsample<mode="linear">(x, s)', x=IMAGE, s=[1, 1, 2, 2.5])
    yield model(10, "y = Resize(x, s)", x=IMAGE, s=[1, 1, 0.6, 2.0])
    yield model(10, 'y = Resize<mode="linear">(x, s)', x=IMAGE, s=[1, 1, 0.5, 3.0])
    for op, opset in itertools.product(["Softmax", "LogSoftmax", "Hardmax"], [11, 13]):
        yield model(opset, f"y = {op}(x)\n y2 = {op}<axis=2>(x)", x=IMAGE)
    planes = {name: reals(4, 3, low=0.5, high=1 + index) for index, name in enumerate("sbmv")}
    yield model(7, "y = BatchNormalization<spatial=0>(x, s, b, m, v)", x="float[N,4,3]", **planes)
    yield model(18, "y = GroupNormalization<num_groups=2>(x, s, b)", x=IMAGE, s=reals(2), b=[1.0, 2.0])
    yield model(9, "y = Scatter<axis=1>(x, i, u)", x="float[2,4]", i=[[3, 0], [1, 2]], u="float[2,2]")
    yield model(7, "y = ImageScaler<scale=0.5, bias=[1.0,2.0,3.0,4.0]>(x)", x=IMAGE)


def shapes():
    yield model(
        13,
        "s = Shape(x)\n n = Slice(s, a, b)\n t = Concat<axis=0>(n, m)\n y = Reshape(x, t)",
        x=IMAGE,
        a=[0],
        b=[2],
        m=[-1],
    )
    yield model(
        13, "y = Reshape(x, s)\n y2 = Flatten<axis=2>(x)\n y3 = Tile(x, t)", x=IMAGE, s=[0, 2, 0, -1], t=[1, 2, 1, 3]
    )
    yield model(
        15,
        "s = Shape<end=1>(x)\n t = Concat<axis=0>(s, o)\n e = Expand(c, t)\n y = Concat<axis=1>(e, x)",
        x=SEQUENCE,
        c=reals(1, 1, 8),
        o=[1, 1],
    )
    yield model(
        14,
        "s = Shape(x)\n n = Gather(s, one)\n r = Range(zero, n, two)\n y = Gather<axis=1>(x, r)",
        x=SEQUENCE,
        zero=0,
        one=1,
        two=2,
    )
    yield model(14, "y = Trilu(x, k)\n y2 = Gather<axis=2>(x, k)", x=IMAGE, k=-1)
    yield model(13, "y = Slice(x, a, b, c, d)", x=IMAGE, a=[-1, 5], b=[-(2**63), 0], c=[3, 2], d=[-1, -2])
    yield model(18, "y, y2 = Split<axis=2, num_outputs=2>(x)", x=IMAGE)
    yield model(18, "y = CenterCropPad<axes=[2,3]>(x, s)", x=IMAGE, s=[10, 10])
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield model(19, f'y = Pad<mode="{mode}">(x, p, "", a)', x=IMAGE, p=[2, 0, 3, 4], a=[2, 3])
    for mode in ("DCR", "CRD"):
        yield model(13, f'y = DepthToSpace<blocksize=2, mode="{mode}">(x)', x="float[N,8,H,W]")
    yield model(13, "y = GatherElements<axis=2>(x, i)", x=SEQUENCE, i=Input("int64[N,L,3]", -8, 8))
    yield model(13, "y = GatherND<batch_dims=1>(x, i)", x=SEQUENCE, i=Input("int64[N,R,2]", -5, 5))
    yield model(
        16,
        'y = ScatterElements<axis=1, reduction="add">(x, i, u)',
        x=SEQUENCE,
        i=Input("int64[N,2,8]", -5, 5),
        u="float[N,2,8]",
    )
    yield model(13, "y = ReverseSequence<batch_axis=0, time_axis=1>(x, n)", x=SEQUENCE, n=Input("int64[N]", 1, 6))
    yield model(
        13,
        "s = SplitToSequence<axis=1, keepdims=0>(x)\n t = SequenceErase(s, i)\n a = SequenceAt(s, i)\n "
        "u = SequenceInsert(t, a)\n y = ConcatFromSequence<axis=-1, new_axis=1>(u)",
        x=IMAGE,
        i=1,
    )
    yield model(
        17,
        "s = SequenceConstruct(x, x)\n "
        "t = SequenceMap<body = g (float[] a) => (float[] b) { b = Neg(a) }>(s)\n y = ConcatFromSequence<axis=1>(t)",
        x=IMAGE,
    )


def windows():
    paddings = ['auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"', 'auto_pad="VALID"', "pads=[1,0,2,1]"]
    for padding in paddings:
        yield model(
            11, f"y = Conv<{padding}, strides=[2,3], group=2>(x, w, b)", x=IMAGE, w=reals(6, 2, 4, 3), b=reals(6)
        )
        yield model(
            11,
            f"y = ConvTranspose<{padding}, strides=[2,3], group=2>(x, w, b)",
            x=IMAGE,
            w=reals(4, 3, 3, 4),
            b=reals(6),
        )
    for padding, ceil in [*zip(paddings, [0] * 4), ("pads=[1,0,2,1]", 1), ("pads=[0,0,0,0]", 1)]:
        window = f"{padding}, kernel_shape=[3,2], strides=[2,2], ceil_mode={ceil}"
        yield model(19, f"y, y2 = MaxPool<{window}>(x)\n y3 = LpPool<{window}, p=3>(x)", x="float[2,4,H,W]")
        yield model(19, f"y = AveragePool<{window}>(x)\n y2 = AveragePool<{window}, count_include_pad=1>(x)", x=IMAGE)
    yield model(11, "y = Conv<dilations=[2], pads=[2,0]>(x, w)", x="float[N,4,L]", w=reals(3, 4, 2))
    yield model(11, "y = Conv<pads=[1,1,1,1,1,1]>(x, w)", x=VOLUME, w=reals(3, 2, 3, 2, 3))
    yield model(
        11,
        "y = ConvTranspose<group=4, strides=[2], dilations=[3], output_padding=[1]>(x, w)",
        x="float[N,4,L]",
        w=reals(4, 1, 3),
    )
    yield model(11, "y = ConvTranspose<group=2, strides=[2,2,1]>(x, w)", x=VOLUME, w=reals(2, 2, 2, 3, 2))
    yield model(12, "y = MaxPool<kernel_shape=[2,2], dilations=[2,1]>(x)", x=BYTES)
    yield model(
        11,
        "p, i = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)\n s = Shape(x)\n "
        "y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(p, i, s)",
        x="float[2,4,8,6]",
    )
    yield model(
        19,
        "y = DeformConv<group=2, offset_group=2, pads=[1,1,1,1]>(x, w, o, b, m)",
        x=IMAGE,
        w=reals(6, 2, 3, 3),
        o=Input("float[N,36,H,W]", -2, 2),
        b=reals(6),
        m="float[N,18,H,W]",
    )


def resizes():
    transforms = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners", "half_pixel_symmetric"]
    modes = [f'nearest_mode="{way}"' for way in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")]
    for transform, mode in itertools.product(transforms, [*modes, 'mode="linear"', 'mode="cubic"']):
        how = f'coordinate_transformation_mode="{transform}", {mode}'
        nodes = (
            f'y = Resize<{how}>(x, "", s)\n y2 = Resize<{how}>(x, "", t)\n y3 = Resize<{how}, axes=[2,3]>(x, "", "", z)'
        )
        yield model(19, nodes, x=IMAGE, s=[1, 1, 2, 3.0], t=[1, 1, 0.75, 1.7], z=[5, 20])
    for mode in ("linear", "cubic"):
        yield model(19, f'y = Resize<mode="{mode}", antialias=1, axes=[2,3]>(x, "", "", z)', x=IMAGE, z=[4, 5])
    yield model(
        19,
        'y = Resize<mode="linear", axes=[2,3], keep_aspect_ratio_policy="not_larger">(x, "", "", z)',
        x=IMAGE,
        z=[6, 6],
    )
    yield model(13, 'y = Resize<mode="linear">(x, "", s)', x=VOLUME, s=[1, 1, 2, 2, 0.5])
    yield model(13, 'y = Resize<mode="linear">(x, "", s)', x="float[N,H,W,3]", s=[1, 2, 2, 1.0])
    yield model(13, 'y = Resize(x, "", s)', x=BYTES, s=[1, 1, 2, 2.0])


def sampling():
    grid = Input("float[N,R,3,2]", -1.6, 1.6)
    for mode, padding, aligned in itertools.product(
        ["bilinear", "nearest", "bicubic"], ["zeros", "border", "reflection"], [0, 1]
    ):
        yield model(
            16,
            f'y = GridSample<mode="{mode}", padding_mode="{padding}", align_corners={aligned}>(x, g)',
            x=IMAGE,
            g=grid,
        )
    yield model(20, "s = Shape(x)\n g = AffineGrid(t, s)\n y = GridSample(x, g)", x=IMAGE, t="float[N,2,3]")
    regions = {
        "x": IMAGE,
        "a": Input("float[R,2]", -6, 12),
        "e": Input("float[R,2]", 0, 24),
        "i": Input("int64[R]", 0, 2),
    }
    for opset, how in itertools.product(
        [10, 16], ["sampling_ratio=2", "sampling_ratio=0", 'sampling_ratio=1, mode="max"']
    ):
        align = f"y = RoiAlign<output_height=3, output_width=2, spatial_scale=0.75, {how}>(x, r, i)"
        yield model(opset, f"b = Add(a, e)\n r = Concat<axis=1>(a, b)\n {align}", **regions)


def recurrences():
    def layer(op, gates, how, directions=1, steps="L", extra="", **more):
        weights = {
            "w": reals(directions, 3 * gates, 4),
            "r": reals(directions, 3 * gates, 3),
            "b": reals(directions, 6 * gates),
        }
        results = "y, y2, y3" if op == "LSTM" else "y, y2"
        return model(
            14, f"{results} = {op}<hidden_size=3, {how}>(x, w, r, b{extra})", x=f"float[{steps},N,4]", **weights, **more
        )

    lengths = Input("int32[N]", 1, 6)
    for op, gates in [("RNN", 1), ("GRU", 3), ("LSTM", 4)]:
        yield layer(op, gates, 'direction="bidirectional"', 2, extra=", n, h", n=lengths, h="float[2,N,3]")
        yield layer(op, gates, 'direction="reverse"')
        yield layer(op, gates, "clip=0.4", steps=5, extra=", n", n=lengths)
    yield layer(
        "GRU",
        3,
        'linear_before_reset=1, activations=["HardSigmoid", "LeakyRelu"], activation_alpha=[0.3,0.1], '
        "activation_beta=[0.4]",
    )
    yield layer("LSTM", 4, 'activations=["Sigmoid", "Softsign", "Relu"]', steps=4)
    yield layer(
        "LSTM", 4, "input_forget=1", steps=4, extra=', "", h, c, p', h="float[1,N,3]", c="float[1,N,3]", p=reals(1, 9)
    )


def transformers():
    heads = dict.fromkeys("qkv", "float[N,2,L,4]")
    past = {"pk": "float[N,2,P,4]", "pv": "float[N,2,P,4]"}
    yield model(23, "y = Attention<is_causal=1>(q, k, v)", **heads)
    yield model(23, "y, y2, y3 = Attention(q, k, v, m, pk, pv)", **heads, m="float[N,1,L,T]", **past)
    yield model(23, "y = Attention<q_num_heads=4, kv_num_heads=2, softcap=2.0>(q, k, k)", q=SEQUENCE, k="float[N,R,4]")
    caches = {"c": reals(16, 2), "s": reals(16, 2, low=0)}
    positions = Input("int64[N,L]", 0, 16)
    yield model(23, "y = RotaryEmbedding<interleaved=1>(q, c, s, p)", q=heads["q"], p=positions, **caches)
    yield model(13, "y = com.microsoft.RotaryEmbedding(x, p, c, s)", x=SEQUENCE, p=positions, **caches)
    yield model(13, "y = com.microsoft.RotaryEmbedding<interleaved=1>(x, p, c, s)", x=SEQUENCE, p=[3], **caches)

    projection = {"x": SEQUENCE, "w": reals(8, 24), "b": reals(24)}
    for mask in (Input("int32[N]", 1, 6), Input("int32[N,L]", 0, 2), Input("int32[N,L,L]", 0, 2)):
        yield model(
            13, "y = com.microsoft.Attention<num_heads=2, mask_filter_value=-30.0>(x, w, b, m)", **projection, m=mask
        )
    yield model(
        13,
        'y, y2 = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b, "", p)',
        **projection,
        p="float[2,N,2,P,4]",
    )
    yield model(
        13,
        'y = com.microsoft.Attention<num_heads=2, qkv_hidden_sizes=[6,6,12], scale=0.3>(x, w, b, "", "", a)',
        **projection,
        a="float[1,2,L,L]",
    )
    parts = {"q": SEQUENCE, "k": SEQUENCE, "v": SEQUENCE, "b": reals(24)}
    yield model(
        13, "y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v, b, m)", **parts, m=Input("int32[N]", 1, 6)
    )
    yield model(
        13,
        'y, y2, y3 = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v, b, "", "", pk, pv)',
        **parts,
        **past,
    )
    # The lengths are computed from the mask, as the builders of language models write it.
    lengths = (
        "t = Shape(m)\n n = Gather(t, one)\n total = Cast<to=6>(n)\n all = ReduceSum<keepdims=0>(m, axes)\n "
        "l = Sub(all, one)\n last = Cast<to=6>(l)"
    )
    grouped = {
        "q": "float[1,L,32]",
        "k": "float[1,L,16]",
        "v": "float[1,L,16]",
        "pk": "float[1,1,P,16]",
        "pv": "float[1,1,P,16]",
        "m": Input("int64[1,T]", 1, 2),
        "one": 1,
        "axes": [1],
    }
    for how, more in [("", ""), (", local_window_size=3, softcap=2.0", ""), (", do_rotary=1", ", c, s")]:
        attend = (
            f"y, y2, y3 = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1{how}>(q, k, v, pk, pv, "
            f"last, total{more})"
        )
        yield model(13, f"{lengths}\n {attend}", **grouped, c=reals(16, 8), s=reals(16, 8, low=0))


def fused():
    conv = {"x": IMAGE, "w": reals(4, 4, 1, 1), "b": reals(4)}
    for activation, parameters in [("Relu", ""), ("LeakyRelu", "0.2"), ("Clip", "0.0,0.5"), ("HardSigmoid", "0.3,0.4")]:
        how = f'activation="{activation}"' + (f", activation_params=[{parameters}]" if parameters else "")
        yield model(13, f"y = com.microsoft.FusedConv<{how}>(x, w, b, x)", **conv)
    yield model(
        13,
        'y = com.microsoft.FusedGemm<activation="LeakyRelu", activation_alpha=0.1, transB=1>(x, w, b)',
        x="float[N,8]",
        w=reals(3, 8),
        b=reals(3),
    )
    yield model(13, "y = com.microsoft.FusedMatMul<alpha=0.5, transB=1>(x, x)", x=SEQUENCE)
    yield model(13, "y = com.microsoft.FusedMatMul<transBatchA=1, transBatchB=1, transB=1>(x, x)", x="float[3,2,8]")
    vectors = {"x": SEQUENCE, "z": SEQUENCE, "s": reals(8), "b": reals(8, low=0), "c": reals(8, high=0)}
    yield model(
        13,
        "y = com.microsoft.Gelu(x)\n y2 = com.microsoft.BiasGelu(x, b)\n "
        "y3 = com.microsoft.FastGelu(x, b)\n y4 = com.microsoft.QuickGelu(x)",
        **vectors,
    )
    yield model(13, 'y, "", "", y2 = com.microsoft.SkipLayerNormalization(x, z, s, b, c)', **vectors)
    yield model(
        13, 'y, "", "", y2 = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=0.1>(x, z, s, c)', **vectors
    )
    yield model(13, "y = SimplifiedLayerNormalization(x, s)", **vectors)
    tables = {"w": reals(10, 8), "p": reals(9, 8), "t": reals(2, 8), "s": reals(8), "b": reals(8, low=0)}
    tokens = {"i": Input("int32[N,L]", 0, 10), "g": Input("int32[N,L]", 0, 2), "m": Input("int32[N,L]", 1, 2)}
    yield model(13, "y, y2, y3 = com.microsoft.EmbedLayerNormalization(i, g, w, p, t, s, b, m)", **tokens, **tables)


def quantised():
    """Their results may differ by one step where a sum rounds differently."""
    scales = {"s": 0.02, "z": np.uint8(120), "t": 0.05, "u": np.uint8(100)}
    both = {"x": BYTES, "v": BYTES, **scales}
    yield model(
        13,
        "y = QLinearConv<pads=[1,1,1,1]>(x, s, z, w, ws, wz, t, u, b)",
        **both,
        w=integers(6, 4, 3, 3),
        ws=reals(6, low=0.002, high=0.01),
        wz=np.zeros(6, np.int8),
        b=integers(6, dtype=np.int32) * 50,
    )
    matrix = {"w": integers(8, 5), "ws": reals(5, low=0.002, high=0.01), "wz": np.zeros(5, np.int8)}
    yield model(13, "y = QLinearMatMul(x, s, z, w, ws, wz, t, u)", x=Input("uint8[N,L,8]", 0, 256), **matrix, **scales)
    yield model(
        13,
        "y = com.microsoft.QGemm<alpha=0.5>(x, s, z, w, ws, wz, b, t, u)\n "
        "y2 = com.microsoft.QGemm(x, s, z, w, ws, wz, b)",
        x=Input("uint8[N,8]", 0, 256),
        b=integers(5, dtype=np.int32) * 50,
        **matrix,
        **scales,
    )
    for op in ("Add", "Mul"):
        yield model(13, f"y = com.microsoft.QLinear{op}(x, s, z, v, t, u, t, z)", **both)
    for op in ("Sigmoid", "LeakyRelu<alpha=0.3>", "GlobalAveragePool", "AveragePool<kernel_shape=[2,3]>"):
        yield model(13, f"y = com.microsoft.QLinear{op}(x, s, z, t, u)", **both)
    yield model(
        13, "y = com.microsoft.QLinearSoftmax<axis=1, opset=13>(x, s, z, p, o)", **both, p=1 / 256, o=np.uint8(0)
    )
    yield model(13, "y = com.microsoft.QLinearConcat<axis=1>(t, z, x, s, z, v, t, u)", **both)
    yield model(13, "c = Less(x, v)\n y = com.microsoft.QLinearWhere(c, x, s, z, v, t, u, t, z)", **both)


def quantised_weights():
    matrix = {
        "x": SEQUENCE,
        "w": integers(8, 5),
        "ws": reals(5, low=0.002, high=0.01),
        "wz": np.zeros(5, np.int8),
        "b": reals(5),
    }
    dynamic = "q, s, z = DynamicQuantizeLinear(x)"
    yield model(13, f"{dynamic}\n y = MatMulInteger(q, w, z, wz)\n r = Cast<to=1>(y)\n y2 = Mul(r, s)", **matrix)
    yield model(
        13,
        f"{dynamic}\n y = ConvInteger<pads=[1,1,1,1]>(q, w, z, wz)",
        x=IMAGE,
        w=integers(6, 4, 3, 3, dtype=np.uint8),
        wz=np.uint8(30),
    )
    yield model(13, f"{dynamic}\n y = com.microsoft.MatMulIntegerToFloat(q, w, s, ws, z, wz, b)", **matrix)
    yield model(13, "y = com.microsoft.DynamicQuantizeMatMul(x, w, ws, wz, b)", **matrix)
    yield model(
        13,
        f'{dynamic}\n y = com.microsoft.QAttention<num_heads=2>(q, w, b, s, ws, "", z)',
        x=SEQUENCE,
        w=integers(8, 24),
        b=reals(24),
        ws=0.01,
    )
    for bits in (4, 8):
        packed = {
            "w": integers(5, 3, 2 * bits, dtype=np.uint8) * 3,
            "s": reals(15),
            "z": integers(5, (3 * bits + 7) // 8, dtype=np.uint8),
        }
        product = f"com.microsoft.MatMulNBits<K=40, N=5, bits={bits}, block_size=16>"
        yield model(13, f"y = {product}(x, w, s)\n y2 = {product}(x, w, s, z)", x="float[N,L,40]", **packed)
    table = {"i": Input("int64[N,L]", 0, 6), "s": reals(6, 2)}
    gather = "y = com.microsoft.GatherBlockQuantized<block_size=16>(w, i, s)"
    nibbles = onnx.helper.make_tensor("w", onnx.TensorProto.INT4, (6, 32), (integers(6, 32) // 8).ravel().tolist())
    yield model(21, gather, w=integers(6, 16, dtype=np.uint8) * 3, **table)
    yield model(21, gather, w=nibbles, **table)
    yield model(21, "d = DequantizeLinear<axis=1, block_size=16>(w, s)\n y = Gather(d, i)", w=nibbles, **table)
    for kind in ("FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"):
        codes = onnx.helper.make_tensor("w", getattr(onnx.TensorProto, kind), [256], bytes(range(256)), raw=True)
        yield model(21, "d = DequantizeLinear(w, s)\n y = Mul(d, x)", x="float[N,256]", w=codes, s=0.5)


def selections():
    yield model(13, "m = Greater(x, z)\n y = NonZero(m)\n t = Transpose(y)\n y2 = GatherND(x, t)", x=SEQUENCE, z=0.5)
    yield model(13, "y = Compress<axis=1>(x, m)", x=SEQUENCE, m=Input("bool[L]", 0, 2))
    yield model(13, "y, y2, y3, y4 = Unique<axis=0>(x)", x=Input("int64[W,2]", 0, 2))
    boxes = {"b": Input("float[N,W,4]", 0, 1), "s": "float[N,2,W]", "iou": [0.3], "least": [-0.5]}
    yield model(13, "y = NonMaxSuppression(b, s, most, iou, least)", most=[2**63 - 1], **boxes)
    yield model(13, "y = NonMaxSuppression<center_point_box=1>(b, s, most, iou)", most=Input("int64[1]", 1, 4), **boxes)
    given = {"x": SEQUENCE, "k": Input("int64[1]", 1, 5), "one": [1], "rest": [-1]}
    yield model(
        13, "y, y2 = TopK(x, k)\n y3 = Slice(x, one, k, one)\n n = Neg(k)\n y4 = Slice(x, n, rest, rest)", **given
    )
    yield model(13, "s = Concat<axis=0>(k, one, one)\n y = Tile(x, s)\n y2 = ConstantOfShape(s)", **given)
    yield model(
        13, "n = Neg(one)\n p = Concat<axis=0>(zeros, k, zeros, zeros, n, k)\n y = Pad(x, p)", zeros=[0], **given
    )
    yield model(
        13,
        's = Concat<axis=0>(two, z)\n y = Resize<mode="linear">(x, "", "", s)',
        x="float[1,2,H,W]",
        two=[1, 2],
        z=Input("int64[2]", 2, 20),
    )


def control_flow():
    def branch(yes, no, results="y"):
        return (
            f"{results} = If<then_branch = t () => (float[] a) {{ {yes} }}, "
            f"else_branch = e () => (float[] b) {{ {no} }}>(c)"
        )

    def loop(operands, variables, body, results):
        return f"Loop<body = g (int64 i, bool go, {variables}) => (bool on, {results}) {{ {body} }}>({operands})"

    flag = Input("bool", 0, 2)
    yield model(13, branch("a = Relu(x)", "b = MatMul(x, w)"), x=SEQUENCE, c=flag, w=reals(8, 3))
    is_long = "s = Shape(x)\n n = Gather(s, one)\n c = Greater(n, six)"
    yield model(
        13,
        f"{is_long}\n {branch('a = Slice(x, z, f, o)', 'b = Neg(x)')}",
        x=SEQUENCE,
        one=1,
        six=6,
        z=[0],
        f=[7],
        o=[1],
    )
    step = "on = Identity(go)\n m = MatMul(h, w)\n next = Tanh(m)\n row = Cast<to=1>(i)"
    for trips in (0, 3, 40, Input("int64", 1, 6)):
        repeated = loop('n, "", x', "float[] h", step, "float[] next, float row")
        yield model(13, f"y, y2 = {repeated}", x=SEQUENCE, w=reals(8, 8), n=trips)
    until = "next = Mul(h, two)\n top = ReduceMax<keepdims=0>(next)\n on = Less(top, end)"
    yield model(
        13, "y = " + loop('"", yes, x', "float[] h", until, "float[] next"), x=SEQUENCE, yes=True, two=2.0, end=100.0
    )
    grow = "on = Identity(go)\n next = Concat<axis=1>(h, x)"
    yield model(
        13, "y = " + loop("n, yes, x", "float[] h", grow, "float[] next"), x=SEQUENCE, yes=True, n=Input("int64", 1, 4)
    )
    append = "on = Identity(go)\n r = Gather<axis=1>(x, i)\n next = SequenceInsert(list, r)"
    listed = loop("n, yes, none", "seq(float[]) list", append, "seq(float[]) next")
    for join in ("axis=1", "axis=-1, new_axis=1"):
        nodes = (
            f"s = Shape(x)\n n = Gather(s, one)\n none = SequenceEmpty()\n all = {listed}\n "
            f"y = ConcatFromSequence<{join}>(all)"
        )
        yield model(13, nodes, x=SEQUENCE, yes=True, one=1)
    body = "body = g (float[] h, float[] v) => (float[] next, float[] row) { next = Add(h, v)\n row = Sin(next) }"
    how = "num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1]"
    yield model(16, f"y, y2 = Scan<{how}, {body}>(first, x)", first="float[N,8]", x=SEQUENCE)
    yield model(
        8,
        f'y, y2 = Scan<num_scan_inputs=1, directions=[1], {body}>("", first, x)',
        first="float[2,8]",
        x="float[2,3,8]",
    )


def signals():
    yield model(17, "w = HannWindow(n)\n y = STFT(x, step, w)", x="float[N,W,1]", n=4, step=2)
    yield model(17, "y = DFT<axis=2, onesided=1>(x, n)", x="float[N,L,6,1]", n=8)
    yield model(12, 'y = Einsum<equation="bld,bmd->blm">(x, x)', x=SEQUENCE)
    yield model(14, "y = CumSum<reverse=1>(x, a)\n y2 = ArgMax<axis=1, select_last_index=1>(x)", x=SEQUENCE, a=1)
    yield model(
        13,
        "y = InstanceNormalization(x, s, s)\n y2 = LRN<size=3>(x)\n y3 = LpNormalization<axis=1>(x)",
        x=IMAGE,
        s=reals(4),
    )


FAMILIES = [
    old_forms,
    shapes,
    windows,
    resizes,
    sampling,
    recurrences,
    transformers,
    fused,
    quantised,
    quantised_weights,
    selections,
    control_flow,
    signals,
]

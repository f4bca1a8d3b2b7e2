"""Random uses of each Keras layer and option, for Keras 2 and Keras 3. keras_sequence_blocks.py has more.

A block takes a Maker and a tensor of one of its ranks, and returns a tensor or a list of them.
"""

import numpy as np

BLOCKS = {}
SPATIAL = (3, 4, 5)
ANY = (2, 3, 4, 5)

ACTIVATIONS = ["linear", "relu", "elu", "selu", "gelu", "swish", "sigmoid", "hard_sigmoid", "tanh", "softplus"]
ACTIVATIONS += ["softsign", "softmax", "mish"]
ACTIVATIONS_3 = ["relu6", "leaky_relu", "celu", "silu", "hard_silu", "sparse_sigmoid", "hard_tanh", "log_softmax"]
ACTIVATIONS_3 += ["sparsemax", "log_sigmoid", "squareplus", "sparse_plus", "tanh_shrink", "soft_shrink", "hard_shrink"]
AUGMENTATIONS = {
    "RandomFlip": [],
    "RandomRotation": [0.2],
    "RandomTranslation": [0.2, 0.2],
    "RandomZoom": [0.2],
    "RandomContrast": [0.2],
    "RandomBrightness": [0.2],
}
AUGMENTATIONS_2 = {"RandomHeight": [0.2], "RandomWidth": [0.2]}
AUGMENTATIONS_3 = {
    **{name: [0.3] for name in ("RandomHue", "RandomSaturation", "RandomSharpness", "RandomShear", "RandomGrayscale")},
    **{name: [] for name in ("RandomInvert", "RandomColorJitter", "RandomErasing", "RandomGaussianBlur", "MixUp")},
    **{name: [] for name in ("RandomPerspective", "RandomElasticTransform", "RandAugment", "AugMix", "CutMix")},
    "RandomPosterization": [3],
    "RandomColorDegeneration": [0.3],
}


def block(*ranks, versions=(2, 3)):
    def register(function):
        BLOCKS[function.__name__] = (function, ranks, versions)
        return function

    return register


def rank_of(x):
    return len(x.shape)


def spatial(m, name, x):
    """The layer class for x's number of spatial axes; `name` has {} for that number."""
    return getattr(m.layers, name.format(rank_of(x) - 2))


def sizes(m, x, low, high):
    return tuple(m.number(low, high) for _ in range(rank_of(x) - 2))


def layout(m):
    return m.pick("channels_last", "channels_last", "channels_first")


def activation_of(m):
    return m.pick("linear", "relu", m.pick(*ACTIVATIONS, *(ACTIVATIONS_3 if m.version == 3 else [])))


def some_axes(m, x):
    axes = [axis for axis in range(1, rank_of(x)) if m.chance()]
    return axes if len(axes) > 1 else m.pick(-1, *axes)


# ---- Activations and dense layers


@block(*ANY)
def activation(m, x):
    names = ACTIVATIONS + (ACTIVATIONS_3 if m.version == 3 else [])
    return [m.layers.Activation(m.pick(*names))(x) for _ in range(3)]


@block(2)
def every_activation(m, x):
    x = m.layers.Dense(6)(x)
    names = [*ACTIVATIONS, "exponential", *([*ACTIVATIONS_3, "glu"] if m.version == 3 else [])]
    return [m.layers.Activation(name)(x) for name in names]


@block(*ANY)
def rectifier(m, x):
    shared = [axis for axis in range(1, rank_of(x)) if m.chance()]
    layers = [
        m.layers.ReLU(m.pick(None, 0.7, 6.0), m.pick(0.0, 0.1), m.pick(0.0, 0.3)),
        m.layers.LeakyReLU(m.pick(0.3, 0.05)),
        m.layers.ELU(m.pick(1.0, 0.4)),
        m.layers.PReLU(shared_axes=shared or None),
        m.layers.Softmax(some_axes(m, x)),
    ]
    if m.version == 2:
        layers.append(m.layers.ThresholdedReLU(0.4))
    return [layer(x) for layer in m.shuffled(layers)]


@block(*ANY)
def dense(m, x):
    chosen = m.pick(activation_of(m), activation_of(m), m.layers.LeakyReLU(0.1))
    return m.layers.Dense(m.number(1, 6), chosen, use_bias=m.chance())(x)


@block(3)
def einsum_dense(m, x):
    equation, shape, bias = m.pick(
        ("abc,cd->abd", (None, 4), "d"),
        ("abc,cde->abde", (None, 2, 3), "de"),
        ("abc,cde->abde", (None, 2, 3), "d"),
        ("...x,xy->...y", 3, "y"),
        ("abc,bd->adc", (3, x.shape[2]), "d"),
        ("abc,bcd->ad", 5, "d"),
    )
    return m.layers.EinsumDense(equation, shape, activation_of(m), m.pick(bias, None))(x)


@block(3)
def embedding(m, x):
    tokens = m.input((x.shape[1],), m.pick("int32", "int64", "float32", "uint8"), tokens=7)
    return m.layers.Concatenate()([x, m.layers.Embedding(7, 3)(tokens)])


# ---- Windows


def window_options(m, x, even_strides=False):
    strided = m.chance()
    strides = (m.number(1, 3),) * (rank_of(x) - 2) if even_strides else sizes(m, x, 1, 3)
    size, dilation, padding = sizes(m, x, 1, 3), 1 if strided else sizes(m, x, 1, 2), m.pick("valid", "same")
    if rank_of(x) == 5 and padding == "same":  # for longer strides, TensorFlow's own 3-D kernels disagree
        strides = tuple(min(stride, length + 1) for stride, length in zip(strides, size))
    return {
        "kernel_size": size,
        "strides": strides if strided else 1,
        "dilation_rate": dilation,
        "padding": padding,
        "data_format": layout(m),
        "activation": activation_of(m),
        "use_bias": m.chance(),
    }


@block(*SPATIAL)
def convolution(m, x):
    return spatial(m, "Conv{}D", x)(m.number(1, 5), **window_options(m, x))(x)


@block(3)
def causal_convolution(m, x):
    options = {**window_options(m, x), "padding": "causal", "data_format": "channels_last"}
    return m.layers.Conv1D(m.number(1, 5), **options)(x)


@block(*SPATIAL)
def grouped_convolution(m, x):
    groups = m.number(2, 3)
    options = {**window_options(m, x), "data_format": "channels_last", "groups": groups}
    x = m.layers.Dense(groups * m.number(1, 2))(x)
    return spatial(m, "Conv{}D", x)(groups * m.number(1, 2), **options)(x)


@block(3, 4)
def depthwise_convolution(m, x):
    return spatial(m, "DepthwiseConv{}D", x)(depth_multiplier=m.number(1, 2), **window_options(m, x, True))(x)


@block(3, 4)
def separable_convolution(m, x):
    return spatial(m, "SeparableConv{}D", x)(3, depth_multiplier=m.number(1, 2), **window_options(m, x, True))(x)


@block(*SPATIAL)
def transposed_convolution(m, x):
    options = window_options(m, x)
    if options["strides"] != 1 and m.chance():
        options["output_padding"] = tuple(m.number(0, stride - 1) for stride in options["strides"])
    return spatial(m, "Conv{}DTranspose", x)(m.number(1, 3), **options)(x)


@block(3, 4, versions=(2,))
def locally_connected(m, x):
    options = {**window_options(m, x), "padding": "valid"}
    del options["dilation_rate"]
    return spatial(m, "LocallyConnected{}D", x)(2, **options)(x)


@block(*SPATIAL)
def pooling(m, x):
    kind = spatial(m, m.pick("MaxPooling{}D", "AveragePooling{}D"), x)
    size, strides, padding = sizes(m, x, 1, 3), sizes(m, x, 1, 3), m.pick("valid", "same")
    if rank_of(x) == 5 and padding == "same":  # TensorFlow's own 3-D kernels disagree when the stride skips elements
        strides = tuple(map(min, size, strides))
    return kind(size, m.pick(None, strides), padding, layout(m))(x)


@block(*SPATIAL)
def global_pooling(m, x):
    kind = spatial(m, m.pick("GlobalMaxPooling{}D", "GlobalAveragePooling{}D"), x)
    return kind(data_format=layout(m), keepdims=m.chance())(x)


@block(*SPATIAL)
def margins(m, x):
    pairs = tuple(zip(sizes(m, x, 0, 2), sizes(m, x, 0, 1)))
    amount = m.pick(1, pairs[0]) if rank_of(x) == 3 else m.pick(1, pairs, sizes(m, x, 0, 1))
    options = {} if rank_of(x) == 3 else {"data_format": layout(m)}
    return spatial(m, m.pick("ZeroPadding{}D", "Cropping{}D"), x)(amount, **options)(x)


def interpolation(m):
    names = ["nearest", "bilinear", "bicubic", "lanczos3", "lanczos5"]
    return m.pick("bilinear", m.pick(*names, *(["area", "gaussian", "mitchellcubic"] if m.version == 2 else [])))


@block(*SPATIAL, 4)
def upsampling(m, x):
    if rank_of(x) == 3:
        return m.layers.UpSampling1D(m.number(1, 3))(x)
    options = {"interpolation": interpolation(m)} if rank_of(x) == 4 else {}
    return spatial(m, "UpSampling{}D", x)(sizes(m, x, 1, 3), layout(m), **options)(x)


@block(4)
def resizing(m, x):
    fit = m.pick({}, {"crop_to_aspect_ratio": True})
    if m.version == 3:
        fit = {**m.pick(fit, {"pad_to_aspect_ratio": True, "fill_value": 0.5}), "antialias": m.chance()}
        fit["data_format"] = layout(m)
    return m.layers.Resizing(*sizes(m, x, 2, 9), interpolation(m), **fit)(x)


@block(4)
def crop(m, x):
    kind = m.pick("CenterCrop", "RandomCrop") if m.version == 2 else "CenterCrop"
    options = {"data_format": layout(m)} if m.version == 3 else {}
    return getattr(m.layers, kind)(*sizes(m, x, 2, 7), **options)(x)


# ---- Normalisation


@block(*ANY)
def batch_normalization(m, x):
    axis = some_axes(m, x) if m.version == 2 else m.number(1, rank_of(x) - 1)
    options = {"renorm": True} if m.version == 2 and m.chance(0.2) else {}
    return m.layers.BatchNormalization(axis, epsilon=m.pick(1e-3, 0.1), **m.affine(), **options)(x)


@block(*ANY)
def layer_normalization(m, x):
    options = {"rms_scaling": m.chance(0.3)} if m.version == 3 else {}
    return m.layers.LayerNormalization(some_axes(m, x), m.pick(1e-3, 0.1), **m.affine(), **options)(x)


@block(*ANY)
def group_normalization(m, x):
    axis = m.pick(-1, 1)
    x = m.layers.Dense(6)(x)
    groups = m.pick(-1, *(count for count in (1, 2, 3) if x.shape[axis] % count == 0))
    return m.layers.GroupNormalization(groups, axis, m.pick(1e-2, 0.1), **m.affine())(x)


@block(*ANY)
def unit_normalization(m, x):
    return m.layers.UnitNormalization(some_axes(m, x))(x)


@block(*ANY, versions=(3,))
def rms_normalization(m, x):
    return m.layers.RMSNormalization(epsilon=m.pick(1e-6, 0.1))(x)


@block(2, 4)
def spectral_normalization(m, x):
    return m.layers.SpectralNormalization(m.layers.Dense(3) if rank_of(x) == 2 else m.layers.Conv2D(3, 1))(x)


@block(*ANY)
def scaling(m, x):
    values = [m.rng.uniform(0.5, 2) for _ in range(x.shape[-1])]
    layers = [
        m.layers.Rescaling(m.pick(0.5, values), m.pick(0.0, -1.0)),
        m.layers.Normalization(m.pick(None, some_axes(m, x)), invert=m.chance()),
        m.layers.Normalization(mean=m.pick(0.3, values), variance=values[::-1] if m.chance() else 2.0),
    ]
    return [layer(x) for layer in m.shuffled(layers)]


# ---- Merging and reshaping

MERGES = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")


@block(*ANY)
def merge(m, x):
    name = m.pick(*MERGES)
    shapes = [x.shape[1:], x.shape[-1:], (*x.shape[1:-1], 1)]
    others = [m.input(m.pick(*shapes)) for _ in range(1 if name == "Subtract" else m.number(1, 2))]
    return getattr(m.layers, name)()(m.shuffled([x, *others]))


@block(*ANY)
def concatenate(m, x):
    axis = m.number(1, rank_of(x) - 1)
    other = m.input([2 if i == axis else x.shape[i] for i in range(1, rank_of(x))])
    return m.layers.Concatenate(m.pick(axis, axis - rank_of(x)))([x, other, x])


@block(2, 3, 4)
def dot(m, x):
    axis = m.number(1, rank_of(x) - 1)
    shape = m.pick((x.shape[axis],), (x.shape[axis], 2), (3, x.shape[axis]))
    return m.layers.Dot((axis, m.pick(-1, 2) if shape[0] == 3 and len(shape) > 1 else 1), m.chance())(
        [x, m.input(shape)]
    )


@block(*ANY)
def reshape(m, x):
    layers = [
        m.layers.Reshape(m.pick((-1,), (-1, x.shape[1]), (x.shape[-1], 1, -1))),
        m.layers.Flatten(layout(m)),
        m.layers.Permute(m.shuffled(range(1, rank_of(x)))),
    ]
    if rank_of(x) == 2:
        layers.append(m.layers.RepeatVector(3))
    return [layer(x) for layer in m.shuffled(layers)]


@block(*ANY)
def noise(m, x):
    names = ["Dropout", "GaussianDropout", "GaussianNoise", "AlphaDropout", "ActivityRegularization"]
    if rank_of(x) > 2:
        names.append(f"SpatialDropout{rank_of(x) - 2}D")
    return m.layers.Identity()(getattr(m.layers, m.pick(*names))(0.3)(x))


@block(4)
def augmentation(m, x):
    choices = {**AUGMENTATIONS, **(AUGMENTATIONS_3 if m.version == 3 else AUGMENTATIONS_2)}
    x = m.layers.Dense(3)(x)
    for name in m.shuffled(choices)[:4]:
        x = getattr(m.layers, name)(*choices[name])(x)
    return x


def is_small(x):
    return None not in tuple(x.shape[1:]) and 0 < np.prod(x.shape[1:]) <= 1500

"""Blocks, as in keras_blocks.py, for sequences, masks, attention and the structure of models."""

from keras_blocks import MERGES, block, layout, rank_of, spatial

# ---- Sequences


def masked(m, x):
    """A sequence as long as x, with a mask that has gaps at the start, in the middle and at the end."""
    if m.chance():
        return m.layers.Embedding(4, x.shape[2], mask_zero=True)(m.input(x.shape[1:2], "int32", tokens=4))
    value = m.pick(0.0, -1.0)
    return m.layers.Masking(value)(m.input(x.shape[1:], gaps=value))


def perhaps_masked(m, x):
    return masked(m, x) if m.chance() else x


def cell_options(m, name):
    options = {"units": m.number(2, 4), "activation": m.pick("tanh", "tanh", "relu", "softsign")}
    if name != "SimpleRNN":
        options["recurrent_activation"] = m.pick("sigmoid", "hard_sigmoid")
    if name == "GRU":
        options["reset_after"] = m.chance()
    return {**options, "use_bias": m.chance(0.8)}


def recurrent_layer(m, **fixed):
    name = m.pick("SimpleRNN", "GRU", "LSTM")
    flags = ("return_sequences", "return_state", "go_backwards", "unroll", "zero_output_for_mask")
    return getattr(m.layers, name)(**{**cell_options(m, name), **{flag: m.chance() for flag in flags}, **fixed})


def initial_states(m, *layers):
    counts = [2 if isinstance(layer, m.layers.LSTM) else 1 for layer in layers]
    states = [m.input((layer.units,)) for layer, count in zip(layers, counts) for _ in range(count)]
    return {"initial_state": states} if m.chance() else {}


@block(3)
def recurrent(m, x):
    layer = recurrent_layer(m)
    return layer(perhaps_masked(m, x), **initial_states(m, layer))


@block(3)
def stacked_recurrent(m, x):
    x = recurrent_layer(m, return_sequences=True, return_state=False)(masked(m, x))
    return recurrent_layer(m)(m.layers.Dropout(0.2)(m.layers.Dense(3)(x)))


@block(3)
def cells(m, x):
    names = [m.pick("SimpleRNN", "GRU", "LSTM") for _ in range(m.number(1, 3))]
    stack = [getattr(m.layers, name + "Cell")(**cell_options(m, name)) for name in names]
    layer = m.layers.RNN(stack if len(stack) > 1 else stack[0], m.chance(), m.chance(), m.chance())
    return layer(perhaps_masked(m, x))


@block(2)
def lone_cell(m, x):
    name = m.pick("SimpleRNN", "GRU", "LSTM")
    cell = getattr(m.layers, name + "Cell")(**cell_options(m, name))
    return cell(x, [m.input((cell.units,)) for _ in range(2 if name == "LSTM" else 1)])[0]


@block(3)
def stateful(m, x):
    """The first run of a stateful layer. tests/unit/test_keras.c checks the later ones."""
    layer = recurrent_layer(m, stateful=True, return_state=False)
    return m.pick(layer, m.layers.Bidirectional(recurrent_layer(m, stateful=True, go_backwards=False)))(
        m.input(x.shape[1:], fixed_batch=True)
    )


@block(3)
def bidirectional(m, x):
    layer = recurrent_layer(m, go_backwards=m.version == 2 and m.chance(0.2))
    mode, other = m.pick("concat", "sum", "mul", "ave", None), None
    if mode in ("concat", None) and m.chance():
        same = {"return_sequences": layer.return_sequences, "return_state": layer.return_state}
        other = recurrent_layer(m, go_backwards=not layer.go_backwards, **same)
    states = {} if other else initial_states(m, layer, layer)
    y = m.layers.Bidirectional(layer, mode, backward_layer=other)(perhaps_masked(m, x), **states)
    is_sequence = layer.return_sequences and mode and not layer.return_state
    return [y, m.layers.GRU(2)(y)] if is_sequence else y


@block(4, 5)
def convolutional_lstm(m, x):
    kind = getattr(m.layers, f"ConvLSTM{rank_of(x) - 3}D")
    flags = {flag: m.chance() for flag in ("return_sequences", "return_state", "go_backwards", "use_bias")}
    return kind(2, m.number(1, 3), m.number(1, 2), m.pick("valid", "same"), layout(m), **flags)(x)


@block(3, 4, 5)
def time_distributed(m, x):
    inner = {
        3: lambda: m.layers.Dense(3, "tanh"),
        4: lambda: m.pick(m.layers.GRU(2), m.layers.Conv1D(2, 2, padding="same")),
        5: lambda: m.layers.Conv2D(2, 2, padding="same"),
    }[rank_of(x)]()
    if m.chance():
        inner = m.keras.Sequential([m.keras.Input(x.shape[2:]), m.layers.BatchNormalization(), inner])
    y = m.layers.TimeDistributed(inner)(perhaps_masked(m, x) if rank_of(x) == 3 else x)
    return [y, m.layers.SimpleRNN(2)(y)] if rank_of(y) == 3 else y


@block(3)
def masked_merge(m, x):
    name = m.pick(*MERGES, "Concatenate", "Concatenate")
    layer = m.layers.Concatenate(m.pick(1, -1)) if name == "Concatenate" else getattr(m.layers, name)()
    y = layer(m.shuffled([masked(m, x), perhaps_masked(m, x)]))
    return [y, m.layers.SimpleRNN(2)(y)]


@block(3)
def masked_pooling(m, x):
    between = m.pick(
        m.layers.LayerNormalization(),
        m.layers.BatchNormalization(),
        m.layers.Activation("tanh"),
        m.layers.ReLU(),
        m.layers.Conv1D(2, 1),
        m.layers.SpatialDropout1D(0.1),
        m.layers.UnitNormalization(),
    )
    return m.layers.GlobalAveragePooling1D()(between(masked(m, x)))


def as_float(m, x):
    import tensorflow as tf

    return (m.keras.ops if m.version == 3 else tf).cast(x, "float32")


@block(3)
def masks_kept_or_lost(m, x):
    """Keras keeps a mask on the tensor itself, so it survives whatever hands its input back."""
    L, x, same = m.layers, masked(m, x), {"output_shape": x.shape[1:]}
    between = [
        L.Identity(),
        L.Rescaling(2.0),
        L.Normalization(mean=1.0, variance=4.0),
        L.SpectralNormalization(L.Dense(2)),
        L.Lambda(lambda y: y, **same),
        L.Lambda(lambda y: y * 1, **same),
        lambda y: L.Lambda(lambda pair: pair[1], **same)([m.input(y.shape[1:]), y]),
        lambda y: as_float(m, y),
        L.RandomBrightness(0.1),
    ]
    return [L.GlobalAveragePooling1D()(layer(x)) for layer in between]


@block(3)
def attention(m, x):
    layer = m.pick(m.layers.Attention(m.chance(), m.pick("dot", "concat")), m.layers.AdditiveAttention(m.chance()))
    value = m.input((m.number(2, 5), x.shape[2]))
    inputs = [perhaps_masked(m, x), perhaps_masked(m, value), m.input(value.shape[1:])][: m.number(2, 3)]
    return layer(inputs, use_causal_mask=m.chance(), return_attention_scores=m.chance())


def call_heads(m, layer, x):
    value = m.pick(x, m.input((m.number(2, 5), 3)))
    options = {"use_causal_mask": m.chance(), "return_attention_scores": m.chance(0.3)}
    if m.chance(0.3):
        options["attention_mask"] = m.input((x.shape[1], value.shape[1]), "bool", tokens=2)
    if m.chance(0.3):
        options["key"] = m.input((value.shape[1], 2))
    y = layer(perhaps_masked(m, x), perhaps_masked(m, value), **options)
    return y if options["return_attention_scores"] else [y, m.layers.GlobalAveragePooling1D()(y)]


def head_options(m):
    newer = m.pick({}, {}, {"use_gate": True}, {"sliding_window": 2}) if m.version == 3 else {}
    return {"use_bias": m.chance(0.7), "dropout": m.pick(0.0, 0.1), **newer}


@block(3)
def multi_head_attention(m, x):
    shape = m.pick(None, None, 4)
    layer = m.layers.MultiHeadAttention(m.number(1, 3), 3, m.pick(None, 2), output_shape=shape, **head_options(m))
    return call_heads(m, layer, x)


def tangle(m, tensors, count, nests):
    """Adds layers that read any of the tensors so far, and mostly the latest."""
    L, width = m.layers, tensors[0].shape[-1]
    shared = L.MultiHeadAttention(1, 2)

    def nested(a, b):
        starts = [m.keras.Input(a.shape[1:]), m.keras.Input(b.shape[1:])]
        last = tangle(m, [L.MultiHeadAttention(1, 2)(*starts), *starts], 2, False)
        return m.keras.Model(starts, L.Add()([last[0], last[-1]]))([a, b])

    steps = [
        lambda a, b: L.MultiHeadAttention(1, 2)(a, b),
        lambda a, b: L.MultiHeadAttention(1, 2)(a, a),
        lambda a, b: L.Add()([a, L.MultiHeadAttention(1, 2)(a, b)]),
        lambda a, b: shared(a, b),
        lambda a, b: L.Add()([a, b]),
        lambda a, b: L.LayerNormalization()(a),
        lambda a, b: L.Dense(width)(a),
        lambda a, b: L.Dropout(0.1)(a),
        lambda a, b: L.Attention()([a, b]),
        lambda a, b: m.pick(L.Reshape(a.shape[1:]), L.Rescaling(1.0), L.Activation("linear"), L.Identity())(a),
        lambda a, b: as_float(m, a),
        *[nested] * nests,
    ]
    for _ in range(count):
        tensors.append(m.pick(*steps)(m.pick(*tensors[-2:], m.pick(*tensors)), m.pick(*tensors)))
    return tensors


@block(3)
def masked_transformers(m, x):
    """From Keras 3.8 on, MultiHeadAttention erases its inputs' masks, so the order of the layers counts."""
    tensors = tangle(m, [masked(m, x), masked(m, x)], m.number(3, 8), True)
    return [m.layers.GlobalAveragePooling1D()(y) for y in m.shuffled([tensors[-1], *m.rng.sample(tensors[:-1], 3)])]


@block(4)
def attention_over_axes(m, x):
    axes, shape = m.pick(None, (1,), (2,), (1, 2)), m.pick(None, (2, 2))
    layer = m.layers.MultiHeadAttention(2, 3, attention_axes=axes, output_shape=shape)
    return layer(x, x, return_attention_scores=m.chance())


@block(3, versions=(3,))
def grouped_query_attention(m, x):
    return call_heads(m, m.layers.GroupQueryAttention(3, 4, m.pick(1, 2, 4), **head_options(m)), x)


# ---- Structure


def chain(m, width):
    return [m.layers.Dense(width), m.layers.BatchNormalization(), m.layers.Dense(width), m.layers.PReLU()]


@block(2, 3)
def shared(m, x):
    layer = m.layers.Dense(x.shape[-1], "tanh")
    return m.layers.Add()([layer(layer(x)), layer(m.input(x.shape[1:]))])


def nested_model(m, shape, depth):
    """Every Dense has one shape, so that weights in the wrong order would still fit."""
    layers = m.shuffled(chain(m, shape[-1]))
    if depth:
        layers.insert(m.number(0, len(layers)), nested_model(m, shape, depth - 1))
    if m.chance():
        model = m.keras.Sequential([m.keras.Input(shape), *layers] if m.chance() else layers)
    else:
        y = start = m.keras.Input(shape)
        for layer in layers:
            y = layer(y)
        model = m.keras.Model(start, y)
    m.freeze_later(m.pick(None, model, *layers))
    return model


@block(2, 3)
def nested(m, x):
    model = nested_model(m, x.shape[1:], m.number(0, 2))
    return model(model(x)) if m.chance() else model(x)


@block(2)
def nested_with_several_ports(m, x):
    a, b = m.keras.Input(x.shape[1:]), m.keras.Input((2,))
    first, second = m.layers.Dense(2)(a), m.layers.Dense(2)(b)
    both = m.layers.Subtract()([first, second])
    if m.chance():
        return m.keras.Model([a, b], [both, second])([x, m.input((2,))])
    results = m.keras.Model({"z": a, "y": b}, {"q": both, "p": second})({"y": m.input((2,)), "z": x})
    return [results["q"], results["p"]]


@block(2)
def shared_between_models(m, x):
    layer = m.layers.Dense(x.shape[1])
    models = [m.keras.Sequential([m.keras.Input(x.shape[1:]), layer, m.layers.Dense(x.shape[1])]) for _ in range(2)]
    return layer(models[1](models[0](x)))


@block(3, 4)
def free_sizes(m, x):
    x = spatial(m, "Conv{}D", x)(3, 2, m.number(1, 2), "same")(m.input(x.shape[1:], free=True))
    return spatial(m, "GlobalMaxPooling{}D", x)()(spatial(m, "UpSampling{}D", x)()(x))


@block(3)
def mask_into_model(m, x):
    start = m.keras.Input(x.shape[1:])
    model = m.keras.Model(start, m.layers.GRU(3, return_sequences=True)(m.layers.Dense(2)(start)))
    return m.layers.LSTM(2)(model(masked(m, x)))


@block(3)
def given_masks(m, x):
    """Masks that a call names, by keyword or by position."""
    L, mask, start = m.layers, m.input(x.shape[1:2], "bool", tokens=2), m.keras.Input(x.shape[1:])
    own = L.Dense(x.shape[-1])(x)  # Keras leaves a model's mask on its input, where other layers would find it
    return [
        m.keras.Model(start, L.GRU(3)(start))(own, mask=mask),
        L.GlobalAveragePooling1D()(x, mask),
        L.Attention()([x, x], [mask, mask]),
        L.SimpleRNN(2)(x, None, mask) if m.version == 3 else L.SimpleRNN(2)(x, mask=mask),
    ]

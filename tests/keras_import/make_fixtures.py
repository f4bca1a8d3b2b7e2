"""Writes the fixtures with real Keras: each is a model, and an .npz of inputs and of the outputs that Keras gave.

    make_fixtures.py            everything, under tf_keras 2.19 and Keras 3.16.0
    make_fixtures.py masks      a fixture whose meaning varies within Keras 3; run under 3.3, 3.15 and 3.16.0
    make_fixtures.py calls      another; run under 3.15 and 3.16.0
    make_fixtures.py erasures   another; run under 3.7, 3.15 and 3.16.0
    make_fixtures.py paths      the fixture whose weights have other paths in Keras 2.12, 2.13 and 2.14; run under those

make_old_fixtures.py writes the others.
"""

import shutil
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
from keras_blocks import BLOCKS
from keras_generator import Maker, flatten, save_whole

FIXTURES = Path(__file__).parent / "fixtures"
NEED_DATA = ("stateful", "free_sizes")  # blocks whose models cannot be built from the file alone for any batch


def deflate(path):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)


def record(name, model, inputs, outputs, suffix):
    arrays = {f"input{i:03}": x for i, x in enumerate(inputs)}
    arrays.update({f"output{i:03}": np.asarray(y) for i, y in enumerate(flatten(outputs))})
    np.savez_compressed(FIXTURES / f"{name}.npz", **arrays)
    path = FIXTURES / f"{name}{suffix}"
    if suffix == ".json":
        path.write_text(model.to_json())
        model.save_weights(FIXTURES / f"{name}.weights.h5")
    else:
        save_whole(model, 2 if hasattr(model, "_is_graph_network") else 3, path)
    if suffix == ".keras":
        deflate(path)
    return path


def record_made(name, m, outputs, suffix):
    model = m.finish(flatten(outputs))
    inputs = [m.data[key] for key in (sorted(m.data) if isinstance(model.input, dict) else m.data)]
    return record(name, model, inputs, m.predict(model), suffix)


def works(version, name, seed):
    """Whether Keras can run this draw of a block."""
    try:
        m = Maker(version, seed)
        return all(y.size and np.isfinite(y).all() for y in m.predict(m.finish(m.apply(name))))
    except Exception:
        return False


def sampler(version, names, suffix, title):
    """One draw of each block, side by side."""
    seeds = [next(f"{name} {i}" for i in range(30) if works(version, name, f"{name} {i}")) for name in names]
    m, outputs = Maker(version, 0), []
    for name, seed in zip(names, seeds):
        m.rng = Maker(version, seed).rng
        outputs += m.apply(name)
    record_made(f"{title}_keras_{version}", m, outputs, suffix)


def samplers():
    ordered_by_position = [
        "batch_normalization",
        "bidirectional",
        "multi_head_attention",
        "nested",
        "shared_between_models",
        "cells",
    ]
    for version in (2, 3):
        sampler(
            version,
            [name for name, (*_, versions) in BLOCKS.items() if version in versions and name not in NEED_DATA],
            ".keras",
            "layers",
        )
        sampler(version, ordered_by_position, ".h5", "listed")
    sampler(3, ["dense", "nested_with_several_ports"], ".json", "separate")


def masks():
    m = Maker(3, 0)
    L = m.layers
    a, b = (L.Masking()(m.input((6, 2), gaps=0)) for _ in range(2))
    stacked = L.GRU(2)(L.LSTM(2, return_sequences=True)(a))
    merged = [L.GlobalAveragePooling1D()(L.Multiply()([a, b])), L.SimpleRNN(2)(L.Concatenate()([a, b]))]
    record_made(f"masks_keras_{m.keras.__version__}", m, [stacked, *merged], ".keras")


def calls(version=3):
    """What a call can say besides its inputs, and the activations whose meaning depends on the version."""
    m = Maker(version, 0)
    L, x = m.layers, m.input((4, 2))

    def nested(**options):
        start = m.keras.Input((4, 2))
        return m.keras.Model(start, L.BatchNormalization()(start, **options))

    outputs = [
        *m.apply("given_masks", x),
        L.BatchNormalization()(x, training=True),
        nested()(x, training=True),
        nested(training=False)(x, training=True),
        L.Lambda(lambda y, training=None: y * 2 if training else y, output_shape=(4, 2))(x, training=True),
        L.Activation("hard_sigmoid")(x),
    ]
    if version == 2:
        outputs.append(L.TimeDistributed(L.BatchNormalization())(x, training=True))
    elif m.keras.__version__ >= "3.16":  # before, it was saved as the activation of that name
        outputs.append(L.Dense(8, m.keras.ops.gelu)(x))
    record_made(f"calls_keras_{m.keras.__version__}", m, outputs, ".keras")


def erasures():
    """Layers that read a masked tensor before and after a MultiHeadAttention does."""
    m = Maker(3, 0)
    L = m.layers
    a, b, c, d, e = (L.Masking()(m.input((5, 2), gaps=0)) for _ in range(5))

    def attend(query, value, **options):
        return L.MultiHeadAttention(1, 2)(query, value, **options)

    ends = [
        L.Add()([a, attend(a, a)]),
        attend(attend(b, c), c),
        attend(L.Dropout(0.1)(d), d),
        L.Dense(2)(L.Dense(2)(L.Dense(2)(d))),
        attend(L.Dense(2)(d), d),
        attend(*[L.Reshape((5, 2))(e)] * 2),
        L.Dense(2)(e),
        attend(m.input((5, 2)), m.input((5, 2)), query_mask=m.input((5,), "bool", tokens=2)),
    ]
    record_made(f"erasures_keras_{m.keras.__version__}", m, [L.GlobalAveragePooling1D()(y) for y in ends], ".keras")


def corners(version):
    """Values at the edges of what layers and functions take, and masks that are kept or lost."""
    import tensorflow as tf

    m = Maker(version, 0)
    L, ops = m.layers, m.keras.ops if version == 3 else tf

    def given(*values, dtype="float32"):
        x = m.input(np.shape(values), dtype)
        m.data[x.name][:] = values
        return x

    outputs = [
        *m.apply("masks_kept_or_lost"),
        L.Attention()([given([-200], [-200]), given([200], [300])], use_causal_mask=True),
        L.Softmax()(given(1, 2, 3, 4), mask=given(1, 0.7, 0.3, 0)),
        L.UnitNormalization()(given(3e-8, 4e-8)),
        L.Dot(1, normalize=True)([given(3e-8, 4e-8), given(3, 4)]),
        ops.cast(given(-1, 300, 7, dtype="int32"), "uint8"),
        (ops.clip if version == 3 else tf.clip_by_value)(given(-2, 0, 2), 1, -1),
    ]
    if version == 2:
        outputs.append(L.BatchNormalization(virtual_batch_size=1)(m.input((2, 3))))
    else:
        outputs += [
            L.Embedding(8, 2)(given(-1, -8, 7, dtype="int32")),
            L.RMSNormalization(axis=1)(m.input((2, 2))),
            L.UpSampling2D(interpolation="bilinear")(given([[0], [3]], dtype="uint8")),
            ops.celu(given(1, -1), -0.5),
        ]
    record_made(f"corners_keras_{version}", m, outputs, ".keras" if version == 3 else ".h5")


def paths():
    m = Maker(2, 0)
    L, x = m.layers, m.input((4, 2))
    shared = L.Dense(2)
    inner = [
        m.keras.Sequential([m.keras.Input((4, 2)), *layers]) for layers in ([L.ReLU()], [shared], [shared, L.Dense(2)])
    ]
    norms = [L.LayerNormalization(center=False, scale=False), L.LayerNormalization(), L.LayerNormalization()]
    sequences = [L.TimeDistributed(L.Dense(2)), L.Bidirectional(L.GRU(1, return_sequences=True))]
    for layer in [shared, *inner, L.Dense(2, "tanh"), *sequences, L.Dense(4), *norms]:
        x = layer(x)
    outputs = [L.MultiHeadAttention(1, 2)(x, x), L.RNN([L.LSTMCell(2), L.LSTMCell(2)])(x)]
    record_made(f"paths_keras_{m.keras.__version__}", m, outputs, ".keras")


def precisions():
    """The outputs are those of the same weights in float32, which is how Kiln computes."""
    for version, policy, suffix in (
        (2, "float16", ".h5"),
        (2, "mixed_float16", ".h5"),
        (3, "float64", ".keras"),
        (3, "bfloat16", ".keras"),
    ):
        m = Maker(version, 0)
        saved, plain = (
            m.keras.Sequential([m.keras.Input((4,)), m.layers.Dense(3, "tanh", dtype=dtype)])
            for dtype in (policy, "float32")
        )
        saved.set_weights([m.numbers.normal(size=w.shape).astype(w.dtype) for w in saved.get_weights()])
        plain.set_weights([w.astype("float32") for w in saved.get_weights()])
        x = m.numbers.normal(size=(2, 4)).astype("float32")
        record(policy, saved, [x], plain(x), suffix)


def cudnn():
    """These layers run only on a GPU, so the outputs are those of the plain layers that Keras converts them to."""
    from tf_keras.src.layers.rnn import cudnn_gru, cudnn_lstm

    m = Maker(2, 0)
    L, x = m.layers, m.numbers.normal(size=(2, 4, 3)).astype("float32")
    models = []
    for gru, lstm in ((cudnn_gru.CuDNNGRU, cudnn_lstm.CuDNNLSTM), (L.GRU, L.LSTM)):
        models.append(m.keras.Sequential([gru(2, return_sequences=True, input_shape=(4, 3)), L.Bidirectional(lstm(4))]))
    m.randomise(models[0])
    models[0].save(FIXTURES / "cudnn.h5")
    models[1].load_weights(FIXTURES / "cudnn.h5")
    record("cudnn", models[0], [x], models[1](x), ".h5")


def stateful():
    """The arrays have a leading axis for three runs in a row."""
    m = Maker(2, 0)
    L = m.layers
    layers = [L.LSTM(3, stateful=True, return_sequences=True), L.Bidirectional(L.GRU(2, stateful=True))]
    model = m.keras.Sequential([m.keras.Input((4, 2), batch_size=2), *layers])
    m.randomise(model)
    runs = m.numbers.normal(size=(3, 2, 4, 2)).astype("float32")
    np.save(FIXTURES / "stateful_inputs.npy", runs)
    np.save(FIXTURES / "stateful_outputs.npy", np.stack([model(x) for x in runs]))
    model.save(FIXTURES / "stateful.h5")


def keras_2_only():
    from tf_keras.src.engine.base_layer import TensorFlowOpLayer

    m = Maker(2, 0)
    L, x = m.layers, m.input((4, 2))
    attributes = {"T": {"type": "DT_FLOAT"}}
    split = {"name": "s", "op": "Split", "input": ["a", "x"], "attr": {**attributes, "num_split": {"i": "2"}}}
    halves = TensorFlowOpLayer(split, "split", {0: np.int32(1)})(x)
    scaled = TensorFlowOpLayer(
        {"name": "d", "op": "RealDiv", "input": ["x", "y"], "attr": attributes}, "scale", {1: np.float32([2, 4])}
    )
    record_made("tensorflow_ops", m, [scaled(halves[1]), halves[0]], ".h5")

    m = Maker(2, 1)
    x = m.input((4, 2))
    turned = L.LSTM(3, time_major=True, return_sequences=True)(x)
    record_made("whole_batch", m, [turned, L.BatchNormalization()(x, training=True)], ".h5")


def cuts():
    """A model with free sizes, a nested model and a layer that Kiln cannot know."""
    m = Maker(2, 0)
    L = m.layers

    class Attention(L.Layer):
        def build(self, shape):
            self.gain = self.add_weight("gain", shape[-1:])

        def call(self, x):
            return x * self.gain

    class Shuffle(Attention):
        pass

    image = m.keras.Input((None, None, 2), name="image")
    base = m.keras.Sequential([L.Conv2D(3, 2, name="conv"), L.ReLU(name="relu"), Shuffle(name="inner")], name="base")
    pooled = L.GlobalMaxPooling2D(name="pool")(base(image))
    twice = L.Dense(3, name="twice")
    once = twice(Shuffle(name="shuffle")(pooled))
    last = L.Dense(2, lambda x: x * x, name="squared")(Attention(name="attention")(twice(once)))
    model = m.keras.Model(image, last)
    m.randomise(model)
    x, features = m.numbers.normal(size=(2, 5, 4, 2)).astype("float32"), m.numbers.normal(size=(2, 3)).astype("float32")
    model.save(FIXTURES / "custom.h5")
    np.savez(
        FIXTURES / "custom_parts.npz",
        image=x,
        conv=base.layers[0](x),
        features=features,
        once=twice(features),
        twice=twice(twice(features)),
    )


def storage():
    """One small model, stored in the other ways that HDF5 and Keras allow."""
    m = Maker(2, 0)
    x = m.input((3,))
    plain = record_made("plain", m, m.layers.Dense(3)(m.layers.Dense(3, "tanh")(x)), ".h5")

    file = h5py.File(shutil.copy(plain, FIXTURES / "plain_repacked.h5"), "r+")
    group = file["model_weights"]
    layer = group[group.attrs["layer_names"][1]]
    kernel, bias = layer.attrs["weight_names"]
    names = group.attrs["layer_names"]
    del group.attrs["layer_names"]
    group.attrs["layer_names0"], group.attrs["layer_names1"] = np.array(names[:2], "S"), np.array(names[2:], "S")
    for name, options in ((kernel, {"compression": "gzip", "shuffle": True}), (bias, {"dtype": ">f8"})):
        values = layer[name][()]
        del layer[name]
        layer.create_dataset(name, data=values, **options)
    file.close()


if __name__ == "__main__":
    FIXTURES.mkdir(exist_ok=True)
    if len(sys.argv) > 1:
        {"masks": masks, "calls": calls, "erasures": erasures, "paths": paths}[sys.argv[1]]()
    else:
        for make in (precisions, cudnn, stateful, keras_2_only, lambda: calls(2), cuts, storage, samplers):
            make()
        for version in (2, 3):
            corners(version)

"""Categorical features, adaptive pooling, quantize("int8") and layers inside a custom one, against Keras."""

import numpy as np
import pytest

pytestmark = pytest.mark.frameworks
RANDOM = np.random.default_rng(0)


@pytest.fixture
def keras():
    return pytest.importorskip("keras")


def check(keras, kiln, function, x, *flags, prepare=lambda model: None):
    model_input = keras.Input(x.shape[1:], dtype=x.dtype.name)
    model = keras.Model(model_input, function(model_input))
    prepare(model)
    model.save(kiln.folder / "model.keras")
    got, wanted = kiln.predict("model.keras", x, "--device=cpu", *flags), model(x)
    for (name, a), b in zip(got.items(), wanted if isinstance(wanted, list) else [wanted], strict=True):
        assert (a.shape, a.dtype.kind) == (b.shape, b.numpy().dtype.kind), name
        if a.dtype.kind == "f":
            np.testing.assert_allclose(a, b, 1e-5, 1e-6, err_msg=name)
        else:
            np.testing.assert_array_equal(a, b, name)


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_categorical_features(kiln, package):
    keras = pytest.importorskip(package)
    layers, tokens = keras.layers, [12, 36, 2**40, -5]
    adapted = layers.IntegerLookup(mask_token=0, num_oov_indices=2)
    adapted.adapt(np.int64([7, 7, 12, 36, 36, 36]))

    def outputs(x):
        indices = layers.IntegerLookup(vocabulary=tokens)(x)
        results = [adapted(x), layers.IntegerLookup(vocabulary=tokens, invert=True, mask_token=9)(indices)]
        for mode in ("int", "one_hot", "multi_hot", "count"):
            y = x[:, :1] if mode == "one_hot" else x
            results += [
                layers.IntegerLookup(vocabulary=tokens, output_mode=mode, mask_token=0, num_oov_indices=3)(y),
                layers.Discretization([-1.0, 7.0, 12.5], output_mode=mode)(y),
                layers.Hashing(11, mask_value=7, output_mode=mode)(y),
            ]
            if mode != "int":
                results.append(layers.CategoryEncoding(5, mode)(indices[:, :1] if mode == "one_hot" else indices))
        return results

    check(keras, kiln, outputs, np.int64([[12, 0, 7, 12], [2**40, -5, -7, 36], [0, -1, 13, 1]]))


def test_a_token_outside_a_closed_vocabulary_fails_the_run(keras, kiln):
    check(keras, kiln, keras.layers.IntegerLookup(vocabulary=[4, 2], num_oov_indices=0), np.int64([[2, 4]]))
    np.save(kiln.folder / "unknown.npy", np.int64([[2, 3]]))
    assert "assertion" in kiln.fails("run", "model.keras", "unknown.npy", "--device=cpu")


def test_the_cut_that_is_offered_after_a_string_lookup_works(keras, kiln):
    words = keras.Input((2,), dtype="string")
    lookup = keras.layers.StringLookup(vocabulary=["a", "b"], name="ids")
    model = keras.Model(words, keras.layers.Embedding(3, 4)(lookup(words)))
    model.save(kiln.folder / "model.keras")
    assert "--inputs ids" in kiln.fails("inspect", "model.keras")
    [got] = kiln.predict("model.keras", np.int64([[2, 0]]), "--device=cpu", "--inputs", "ids").values()
    np.testing.assert_array_equal(got, model(keras.ops.convert_to_tensor([["b", "c"]])))


@pytest.mark.parametrize(("shape", "sizes"), [((7, 3), 3), ((8, 11, 2), (4, 4)), ((5, 4, 7, 2), (2, 1, 5))])
def test_adaptive_pooling(keras, kiln, shape, sizes):
    kinds = [getattr(keras.layers, f"Adaptive{kind}Pooling{len(shape) - 1}D") for kind in ("Max", "Average")]
    check(keras, kiln, lambda x: [kind(sizes)(x) for kind in kinds], RANDOM.normal(size=(2, *shape)).astype("f4"))


@pytest.mark.parametrize("weights_only", [False, True])
def test_quantize_int8(keras, kiln, weights_only):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    stack = [
        layers.Embedding(9, 8),
        layers.Dense(6, "relu", bias_initializer="normal"),
        layers.Dense(3, use_bias=False),
    ]
    config = keras.quantizers.Int8QuantizationConfig(activation_quantizer=None) if weights_only else None

    def quantize(model):
        model.quantize("int8", config=config)

    check(keras, kiln, lambda x: stack[2](stack[1](stack[0](x))), np.int32([[0, 8, 3], [5, 1, 2]]), prepare=quantize)


def test_a_formula_gets_the_weights_of_inner_layers(keras, kiln):
    class Chain(keras.layers.Layer):
        def build(self, shape):
            self.gain = self.add_weight((4,), "normal")
            self.steps = [keras.layers.Dense(4, use_bias=False) for _ in range(11)]
            for step in self.steps:
                step.build(shape)

        def call(self, x):
            for step in self.steps:
                x = step(x)
            return x * self.gain

    formula = "Chain=(x" + "".join(f" @ w[{index}]" for index in range(1, 12)) + ") * w[0]"
    check(keras, kiln, Chain(), RANDOM.normal(size=(2, 4)).astype("f4"), "--layer", formula)


def test_sharded_weights(keras, kiln):
    layers = [keras.layers.Dense(16, bias_initializer="normal") for _ in range(4)]
    model, x = keras.Sequential([keras.Input((16,)), *layers]), RANDOM.normal(size=(2, 16)).astype("f4")
    (kiln.folder / "model.json").write_text(model.to_json())
    model.save_weights(kiln.folder / "m.weights.json", max_shard_size=1050 / 2**30)  # a kernel, without its bias
    shards = sorted(kiln.folder.glob("m_*.weights.h5"))
    assert len(shards) > len(layers)
    kiln.assert_close(*kiln.predict("model.json", x, "--weights=m.weights.json", "--device=cpu").values(), model(x))
    shards[-1].unlink()
    assert f"{shards[-1].name}: it is not there" in kiln.fails("inspect", "model.json", "--weights=m.weights.json")


def test_weights_in_a_tensorflow_checkpoint(kiln):
    keras, tf = pytest.importorskip("tf_keras"), pytest.importorskip("tensorflow")
    layers, x = keras.layers, RANDOM.normal(size=(2, 5, 4)).astype("f4")
    shared, model_input = layers.Dense(4), keras.Input(x.shape[1:])
    inner = keras.Sequential([layers.SeparableConv1D(4, 1), layers.Dropout(0.5), layers.BatchNormalization(), shared])
    y = layers.PReLU()(shared(inner(layers.Normalization()(model_input))))
    y = layers.Bidirectional(layers.LSTM(2, return_sequences=True))(layers.MultiHeadAttention(2, 3)(y, y))
    y = layers.RNN([layers.GRUCell(3), layers.GRUCell(3)])(layers.TimeDistributed(layers.Dense(3))(y))
    model = keras.Model(model_input, layers.LayerNormalization()(y))
    weights = [RANDOM.uniform(-1, 1, weight.shape) for weight in model.weights]
    model.set_weights([abs(value) if "variance" in w.name else value for w, value in zip(model.weights, weights)])
    (kiln.folder / "model.json").write_text(model.to_json())
    model.save_weights(str(kiln.folder / "weights"))
    tf.train.Checkpoint(step=tf.Variable(1), net=model).save(str(kiln.folder / "training" / "ckpt"))
    for path in ("weights", "weights.index", "training"):
        got = kiln.predict("model.json", x, f"--weights={path}", "--device=cpu")
        kiln.assert_close(*got.values(), model(x))

    (kiln.folder / "other.json").write_text(keras.Model(model_input, layers.Dense(4)(model_input)).to_json())
    assert "more layers" in kiln.fails("build", "other.json", "--weights=weights", "-o", "plan")

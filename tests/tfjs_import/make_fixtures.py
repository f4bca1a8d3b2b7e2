"""Writes two layers models as TensorFlow.js lays them out, each with an input and what Keras 2 makes of it."""

import json
from pathlib import Path

import numpy as np
import tf_keras as keras
from tf_keras import layers

RANDOM = np.random.default_rng(0)


def pictures():
    """Nested as Teachable Machine nests its models: a functional base, and a head."""
    x = keras.Input((12, 12, 3))
    y = layers.Conv2D(4, 3, 2, use_bias=False, name="Conv1")(layers.ZeroPadding2D(((0, 1), (0, 1)))(x))
    y = layers.ReLU(6)(layers.BatchNormalization(name="bn_Conv1")(y))
    z = layers.BatchNormalization(trainable=False)(layers.DepthwiseConv2D(3, padding="same")(y))
    y = layers.SeparableConv2D(5, 3, activation="hard_sigmoid")(layers.Add()([y, z]))
    base = keras.Sequential([keras.Model(x, y), layers.GlobalAveragePooling2D()])
    head = [layers.Dense(6, "tanh", input_shape=(5,)), layers.Dense(3, "softmax", use_bias=False)]
    return keras.Sequential([base, keras.Sequential(head)])


def sequences():
    return keras.Sequential(
        [
            layers.Conv1D(4, 2, activation="elu", input_shape=(7, 3)),
            layers.Bidirectional(layers.LSTM(3, return_sequences=True)),
            layers.LayerNormalization(),
            layers.TimeDistributed(layers.Dense(4, "tanh")),
            layers.GRU(3, reset_after=False),
        ]
    )


def as_tensorflow_js(value):
    """Its architectures have none of the keys that Keras has added since 2.2."""
    newer = ("module", "registered_name", "build_config", "ragged", "groups", "keepdims", "time_major")
    if isinstance(value, dict):
        return {key: as_tensorflow_js(item) for key, item in value.items() if key not in newer}
    return [as_tensorflow_js(item) for item in value] if isinstance(value, list) else value


def save(name, model):
    folder = Path(__file__).parent / "fixtures" / name
    folder.mkdir(parents=True, exist_ok=True)
    model.set_weights([RANDOM.uniform(0.5 if "variance" in w.name else -1, 1, w.shape) for w in model.weights])
    x = RANDOM.integers(-8, 8, (2, *model.input_shape[1:])) / 8
    (folder / "expected.json").write_text(json.dumps({"x": x.tolist(), "y": model(x).numpy().tolist()}))
    weights = model.trainable_weights + model.non_trainable_weights
    entries = [{"name": w.name.removesuffix(":0"), "shape": w.shape.as_list(), "dtype": "float32"} for w in weights]
    topology = as_tensorflow_js(json.loads(model.to_json()))
    topology.update(keras_version="tfjs-layers 1.3.1", backend="tensor_flow.js")
    manifest = [{"paths": ["weights.bin"], "weights": entries}]
    (folder / "model.json").write_text(json.dumps({"modelTopology": topology, "weightsManifest": manifest}))
    (folder / "weights.bin").write_bytes(b"".join(w.numpy().tobytes() for w in weights))


if __name__ == "__main__":
    save("layers", pictures())
    save("sequences", sequences())

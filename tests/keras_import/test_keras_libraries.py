"""Models of tensorflow-model-optimization and QKeras, against those libraries.

They need Keras 2 as `tf.keras`, which is chosen before TensorFlow is imported, so this file makes the models in a
process of its own.
"""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.release
X = np.random.default_rng(0).normal(size=(4, 8, 8, 3)).astype(np.float32)
MODELS = ["pruned", "pruned_nested", "annotated", "quantised", "quantised_reloaded", "quantised_chain", "qkeras"]


def network(keras):
    layers, x = keras.layers, keras.Input(X.shape[1:])
    y = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same")(x)))
    y = layers.Add()([y, layers.Activation("relu")(layers.DepthwiseConv2D(3, padding="same")(y))])
    y = layers.Conv2DTranspose(3, 2, activation="tanh")(layers.SeparableConv2D(4, 3, activation="relu")(y))
    y = layers.Dense(6, "swish")(layers.Flatten()(layers.MaxPooling2D()(y)))
    return keras.Model(x, layers.Dense(3, "softmax")(y))


def trained(model, *callbacks):
    model.compile("adam", "mse")
    model.fit(X, np.eye(4, 3), batch_size=1, epochs=2, verbose=0, callbacks=list(callbacks))
    return model


def qkeras_network(keras, qkeras):
    x = keras.Input(X.shape[1:])
    kernels = ["quantized_bits(4,0,1)", "quantized_bits(5,1,alpha='auto')", "quantized_bits(4,alpha=1)", "binary"]
    kernels += ["binary(alpha=1)", "ternary", "ternary(alpha=0.5,threshold=0.1)", qkeras.quantized_bits(3, 1)]
    options = {"bias_quantizer": "quantized_bits(4)", "bias_initializer": "normal"}
    results = [qkeras.QConv2D(4, 3, kernel_quantizer=kernel, **options)(x) for kernel in kernels]
    results.append(qkeras.QDense(5, kernel_quantizer="ternary()", activation=qkeras.quantized_relu(3, 1))(x))
    results.append(qkeras.QDepthwiseConv2D(3, depthwise_quantizer="quantized_bits(4,0,1)", **options)(x))
    activations = ["quantized_relu(4, 1)", "quantized_relu(5,1,negative_slope=0.25)", "quantized_tanh(4)", "binary"]
    activations += ["quantized_sigmoid(3)", "quantized_bits(4,1,1)", "quantized_bits(1)", "ternary"]
    activations += [qkeras.quantized_tanh(5, use_real_tanh=True), qkeras.quantized_bits(3, keep_negative=False)]
    return keras.Model(x, results + [qkeras.QActivation(activation)(x) for activation in activations])


def make_models(folder):
    import qkeras
    import tensorflow_model_optimization as tfmot
    import tf_keras as keras

    def save(name, model):
        model.save(folder / f"{name}.h5", include_optimizer=False)
        results = model(X)
        np.savez(folder / f"{name}.npz", *(results if isinstance(results, list) else [results]))

    keras.utils.set_random_seed(0)
    sparsity, quantization = tfmot.sparsity.keras, tfmot.quantization.keras
    pruned = sparsity.prune_low_magnitude(network(keras), sparsity.ConstantSparsity(0.5, 0, frequency=1))
    pruned.compile("adam", "mse")
    # Without the callback's last step, the saved weights are not masked.
    steps = sparsity.UpdatePruningStep()
    steps.on_epoch_end = lambda *_: None
    save("pruned", trained(pruned, steps))
    save("pruned_nested", keras.Sequential([keras.Input(X.shape[1:]), pruned]))
    save("annotated", quantization.quantize_annotate_model(network(keras)))
    save("quantised", trained(quantization.quantize_model(network(keras))))
    with quantization.quantize_scope():
        save("quantised_reloaded", keras.models.load_model(folder / "quantised.h5"))
    chain = keras.Sequential([keras.layers.Conv2D(2, 3, input_shape=X.shape[1:]), keras.layers.Flatten()])
    chain.add(keras.layers.Dense(3))
    save("quantised_chain", trained(quantization.quantize_model(chain)))
    pruned.save(folder / "pruned.keras")
    save("qkeras", qkeras_network(keras, qkeras))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not find_spec("qkeras") or not find_spec("tensorflow_model_optimization"):
        pytest.skip("QKeras or tensorflow-model-optimization is not installed")
    made = tmp_path_factory.mktemp("libraries")
    subprocess.run([sys.executable, __file__, made], check=True, env={**os.environ, "TF_USE_LEGACY_KERAS": "1"})
    return made


@pytest.mark.parametrize("name", MODELS)
def test_it_matches_the_library(kiln, folder, name):
    got = kiln.predict(folder / f"{name}.h5", X, "--device=cpu")
    with np.load(folder / f"{name}.npz") as wanted:
        for (output, a), b in zip(got.items(), wanted.values(), strict=True):
            np.testing.assert_allclose(a, b, 1e-4, 1e-5, err_msg=output)


def test_a_wrapper_in_a_keras_file_is_refused(kiln, folder):
    assert "save the model as an .h5 file" in kiln.fails("inspect", folder / "pruned.keras")


if __name__ == "__main__":
    make_models(Path(sys.argv[1]))

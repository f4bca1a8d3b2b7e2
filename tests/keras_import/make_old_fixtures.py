"""Writes the fixtures that need an old Keras. Run it under Python 3.6, once with each of

KERAS_BACKEND=theano      keras==1.2.2 theano==1.0.5      make_old_fixtures.py keras
KERAS_BACKEND=tensorflow  keras==1.2.2 tensorflow==1.14   make_old_fixtures.py keras
KERAS_BACKEND=tensorflow  keras==2.2.4 tensorflow==1.14   make_old_fixtures.py keras
tensorflow==1.15                                          make_old_fixtures.py tf.keras
"""

import json
import sys
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).parent / "fixtures"
numbers = np.random.RandomState(0)


def record(name, model, suffix=".h5"):
    """Gives the model random weights, and saves it with its inputs and outputs."""
    weights = [numbers.normal(0, 0.5, w.shape) for w in model.get_weights()]
    # A variance has to be positive, and here only batch normalisation has vectors of 5.
    model.set_weights([np.abs(w) + 0.5 if w.shape == (5,) else w for w in weights])
    shapes = model.input_shape if isinstance(model.input_shape, list) else [model.input_shape]
    inputs = [numbers.normal(size=(2,) + shape[1:]).astype("float32") for shape in shapes]
    for x in inputs:
        if x.ndim == 3:
            x[0, :2] = x[1, 3:] = 0  # steps for a Masking layer to find
    outputs = model.predict(inputs)
    outputs = outputs if isinstance(outputs, list) else [outputs]
    arrays = {f"output{i:03}": y for i, y in enumerate(outputs)}
    arrays.update({f"input{i:03}": x for i, x in enumerate(inputs)})
    np.savez_compressed(str(FIXTURES / (name + ".npz")), **arrays)
    if suffix == ".h5":
        model.save(str(FIXTURES / (name + suffix)))
    else:
        text = model.to_yaml() if suffix == ".yaml" else json.dumps(model.to_json())  # encoded twice, as people do
        (FIXTURES / (name + suffix)).write_text(text)
        model.save_weights(str(FIXTURES / (name + ".weights.hdf5")))


def keras_1_layers(keras, theano):
    L = keras.layers
    last, first = L.Input((6, 7, 2)), L.Input((2, 6, 7))
    sequence, vector = L.Input((5, 3)), L.Input((5,))
    masked = L.Masking()(sequence)
    pair = [L.Dense(3)(vector), L.Dense(3, bias=False, activation="hard_sigmoid")(vector)]
    outputs = [
        L.Convolution2D(3, 2, 3, border_mode="same", subsample=(2, 2), dim_ordering="tf")(last),
        L.Convolution2D(2, 2, 4, border_mode="same", dim_ordering="th")(first),
        L.AtrousConvolution2D(2, 2, 2, atrous_rate=(2, 2), dim_ordering="tf")(last),
        L.Deconvolution2D(3, 3, 2, (2, 13, 14, 3), subsample=(2, 2), dim_ordering="tf")(last),
        L.Deconvolution2D(3, 3, 3, (2, 3, 11, 13), subsample=(2, 2), border_mode="same", dim_ordering="th")(first),
        L.MaxPooling2D((3, 3), (2, 2), "same", dim_ordering="th")(first),
        L.AveragePooling2D((2, 2), (1, 1), "same", dim_ordering="tf")(last),
        L.ZeroPadding2D((1, 0, 2, 3), dim_ordering="tf")(last),
        L.Flatten()(L.UpSampling2D((1, 2), dim_ordering="tf")(last)),
        L.Convolution1D(2, 2, border_mode="same", subsample_length=2)(sequence),
        L.MaxPooling1D(2, 1)(L.UpSampling1D(2)(sequence)),
        L.LSTM(2, return_sequences=True)(masked),
        L.LSTM(2, consume_less="gpu", go_backwards=True)(sequence),
        L.Bidirectional(L.GRU(2, return_sequences=True), merge_mode="sum")(masked),
        L.SimpleRNN(2)(masked),
        L.BatchNormalization()(vector),
        L.Highway(activation="tanh")(vector),
        L.MaxoutDense(2, 3)(vector),
        L.PReLU()(L.LeakyReLU(0.1)(pair[0])),
    ]
    outputs += [L.merge(pair, mode) for mode in ("sum", "mul", "ave", "max", "concat", "dot", "cos")]
    if theano:
        outputs.append(L.Convolution2D(2, 3, 2, border_mode="full", dim_ordering="th")(first))
    else:
        outputs.append(L.SeparableConvolution2D(3, 2, 2, depth_multiplier=2, dim_ordering="tf")(last))
    return keras.models.Model([last, first, sequence, vector], outputs)


def keras_1_branches(keras):
    L, Sequential = keras.layers, keras.models.Sequential
    keras.backend.set_image_dim_ordering("th")  # of these layers, only the convolution saves it
    left = Sequential(
        [L.ZeroPadding2D((1, 0), input_shape=(2, 3, 4)), L.Convolution2D(2, 2, 2), L.UpSampling2D(), L.Flatten()]
    )
    right = Sequential([L.Dense(3, input_dim=4), L.Activation("tanh"), L.Dense(3)])
    return Sequential([L.Merge([left, right], mode="concat"), L.Dense(2)])


def keras_2_layers(keras):
    """What changed its meaning between releases, and a frozen model within a model, whose flag the file lacks."""
    L = keras.layers
    image, sequence = L.Input((3, 4, 2)), L.Input((5, 3))
    inner = keras.models.Sequential([L.Dense(5, input_shape=(5,)), L.BatchNormalization(), L.Dense(5)])
    middle = keras.models.Sequential([inner, L.Dense(5), L.BatchNormalization()])
    inner.trainable = False
    outputs = [
        L.UpSampling2D((2, 3), interpolation="bilinear")(L.Conv2D(2, 1)(image)),
        L.ReLU(0.5)(image),
        L.Bidirectional(L.GRU(2, return_sequences=True))(L.Masking()(sequence)),
        middle(L.Dense(5)(L.LSTM(2)(sequence))),
    ]
    return keras.models.Model([image, sequence], outputs)


def main(package):
    if package == "tf.keras":
        import tensorflow as tf

        record("tensorflow_" + tf.__version__[:4], keras_2_layers(tf.keras))
        return
    import keras

    if keras.__version__.startswith("2"):
        record("keras_" + keras.__version__, keras_2_layers(keras), ".yaml")
    elif keras.backend.backend() == "theano":
        record("keras_1_theano", keras_1_layers(keras, True))
        record("keras_1_branches", keras_1_branches(keras), ".json")
    else:
        record("keras_1_tensorflow", keras_1_layers(keras, False), ".yaml")


if __name__ == "__main__":
    main(sys.argv[1])

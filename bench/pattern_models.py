"""The patterns and small networks that patterns.py times. Each is a function of one tensor, with random weights."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from keras import layers, ops

Function = Callable[[Any], Any]


class Pattern(NamedTuple):
    shape: tuple[int, ...]  # of one sample
    function: Function
    dtype: str = "float32"
    is_keras: bool = True  # otherwise it is made of TensorFlow's ops


def conv(filters: int, size: Any = 3, activation: str | None = None, **options: Any) -> Any:
    return layers.Conv2D(filters, size, padding="same", activation=activation, **options)


def deconv(filters: int, size: int, stride: int, activation: str | None = None) -> Any:
    return layers.Conv2DTranspose(filters, size, stride, "same", activation=activation)


def chain(*functions: Function) -> Function:
    def apply(x: Any) -> Any:
        for function in functions:
            x = function(x)
        return x

    return apply


def rotary_embedding(x: Any) -> Any:
    angles = np.outer(np.arange(128), 1e4 ** (-np.arange(32) / 32)).astype("float32")[None, :, None]
    x = layers.Reshape((128, 4, 64))(layers.Dense(256)(x))
    u, v = x[..., ::2], x[..., 1::2]
    return ops.stack([u * np.cos(angles) - v * np.sin(angles), u * np.sin(angles) + v * np.cos(angles)], -1)


def channel_shuffle(x: Any) -> Any:
    for _ in range(4):
        branch = chain(conv(58, 1, "relu"), layers.DepthwiseConv2D(3, padding="same"), conv(58, 1, "relu"))
        x = layers.Concatenate()([x[..., :58], branch(x[..., 58:])])
        x = chain(layers.Reshape((28, 28, 2, 58)), layers.Permute((1, 2, 4, 3)), layers.Reshape((28, 28, 116)))(x)
    return x


def spatial_attention(x: Any) -> Any:
    x = conv(64, 1)(x)
    summary = layers.Concatenate()([ops.mean(x, -1, keepdims=True), ops.max(x, -1, keepdims=True)])
    return x * conv(1, 7, "sigmoid")(summary)


def gelu_with_pow(x: Any) -> Any:
    x = layers.Dense(1024)(x)
    return layers.Dense(256)(0.5 * x * (1 + ops.tanh(0.7978845608 * (x + 0.044715 * ops.power(x, 3)))))


def positional_encoding(x: Any) -> Any:
    x = layers.Concatenate()([wave(x * 2.0**octave) for octave in range(10) for wave in (ops.sin, ops.cos)])
    return chain(layers.Dense(64, "relu"), layers.Dense(64, "relu"), layers.Dense(4))(x)


def resnext(x: Any) -> Any:
    x = layers.MaxPooling2D(3, 2, "same")(conv(64, 7, "relu", strides=2)(x))
    for width, stride in ((128, 1), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)):
        y = chain(conv(width, 1, "relu"), conv(width, 3, "relu", groups=32, strides=stride), conv(2 * width, 1))(x)
        x = layers.ReLU()(y + (x if x.shape == y.shape else conv(2 * width, 1, strides=stride)(x)))
    return layers.GlobalAveragePooling2D()(x)


def regnet(x: Any) -> Any:
    x = conv(32, 3, "relu", strides=2)(x)
    for width, blocks in ((24, 1), (56, 1), (152, 4), (368, 7)):
        for block in range(blocks):
            grouped = conv(width, 3, "relu", groups=width // 8, strides=1 if block else 2)
            y = chain(conv(width, 1, "relu"), grouped, conv(width, 1))(x)
            x = layers.ReLU()(y + (x if block else conv(width, 1, strides=2)(x)))
    return layers.GlobalAveragePooling2D()(x)


def diffusion_blocks(x: Any) -> Any:
    x = conv(64)(x)
    for _ in range(3):
        y = x
        for _ in range(2):
            y = chain(layers.GroupNormalization(8), layers.Activation("silu"), conv(64))(y)
        x = x + y
    return conv(3)(x)


def gpt(x: Any) -> Any:
    for _ in range(2):
        y = layers.LayerNormalization()(x)
        x = x + layers.MultiHeadAttention(4, 32)(y, y, use_causal_mask=True)
        x = x + chain(layers.LayerNormalization(), layers.Dense(512, "gelu"), layers.Dense(128))(x)
    return x


def lenet(x: Any) -> Any:
    for filters in (6, 16):
        x = layers.AveragePooling2D(2)(layers.Conv2D(filters, 5, activation="tanh")(x))
    return chain(layers.Flatten(), layers.Dense(120, "tanh"), layers.Dense(10))(x)


def eegnet(x: Any) -> Any:
    x = layers.DepthwiseConv2D((64, 1), depth_multiplier=2, activation="elu")(conv(8, (1, 64))(x))
    x = layers.SeparableConv2D(16, (1, 16), padding="same", activation="elu")(layers.AveragePooling2D((1, 4))(x))
    return layers.Dense(4)(layers.Flatten()(x))


def vae_decoder(x: Any) -> Any:
    x = layers.Reshape((7, 7, 64))(layers.Dense(7 * 7 * 64, "relu")(x))
    return chain(deconv(64, 3, 2, "relu"), deconv(32, 3, 2, "relu"), deconv(1, 3, 1, "sigmoid"))(x)


def dcgan(x: Any) -> Any:
    x = layers.Reshape((8, 8, 256))(layers.Dense(8 * 8 * 256)(x))
    return chain(deconv(128, 5, 2, "relu"), deconv(64, 5, 2, "relu"), deconv(3, 5, 2, "tanh"))(x)


def embedding_bag(x: Any) -> Any:
    return chain(layers.Embedding(8000, 64, mask_zero=True), layers.GlobalAveragePooling1D(), layers.Dense(1))(x)


PATTERNS = {
    "seg_argmax": Pattern((256, 256, 16), lambda x: ops.argmax(conv(21, 1)(x), -1)),
    "seg_softmax2": Pattern((256, 256, 16), conv(2, 1, "softmax")),
    "seg_softmax21": Pattern((256, 256, 16), conv(21, 1, "softmax")),
    "seg_threshold": Pattern((256, 256, 16), lambda x: ops.cast(conv(1, 1, "sigmoid")(x) > 0.5, "float32")),
    "uint8_input": Pattern((224, 224, 3), lambda x: conv(16, strides=2)(ops.cast(x, "float32") / 255.0), "uint8"),
    "uint8_output": Pattern((256, 256, 16), lambda x: ops.cast(ops.clip(conv(3)(x) * 255.0, 0, 255), "uint8")),
    "conv_to_3_9x9": Pattern((128, 128, 32), conv(3, 9)),
    "conv_to_1_3x3": Pattern((256, 256, 32), conv(1)),
    "conv_to_3_3x3": Pattern((128, 128, 64), conv(3)),
    "conv_8_to_8": Pattern((256, 256, 8), chain(conv(8, 3, "relu"), conv(8, 3, "relu"), conv(8))),
    "conv_4_to_4": Pattern((256, 256, 4), chain(conv(4, 3, "relu"), conv(4))),
    "grouped_32x4": Pattern((56, 56, 128), conv(128, groups=32)),
    "grouped_8w": Pattern((28, 28, 256), conv(256, groups=32)),
    "depth_multiplier": Pattern((112, 112, 16), layers.DepthwiseConv2D(3, padding="same", depth_multiplier=4)),
    "depthwise_3ch": Pattern((256, 256, 3), layers.DepthwiseConv2D(5, padding="same")),
    "deconv_4x4_s2": Pattern((32, 32, 128), chain(deconv(64, 4, 2, "relu"), deconv(3, 4, 2))),
    "deconv_3x3_s2": Pattern((32, 32, 128), chain(deconv(64, 3, 2, "relu"), deconv(32, 3, 2))),
    "deconv_2x2": Pattern((32, 32, 128), chain(*(deconv(filters, 2, 2, "relu") for filters in (64, 32, 16)))),
    "deconv_1d": Pattern((256, 128), chain(*(layers.Conv1DTranspose(filters, 16, 8, "same") for filters in (64, 32)))),
    "deconv_3d": Pattern((8, 16, 16, 64), layers.Conv3DTranspose(32, 3, 2, "same")),
    "resize_rgb": Pattern((480, 640, 3), layers.Resizing(224, 224)),
    "upsample_1ch": Pattern((128, 128, 1), layers.UpSampling2D(4, interpolation="bilinear")),
    "upsample_3ch_nearest": Pattern((256, 256, 3), layers.UpSampling2D(2)),
    "pool_1ch": Pattern((512, 512, 1), layers.MaxPooling2D(3, 1, "same")),
    "pool_13": Pattern((20, 20, 256), layers.MaxPooling2D(13, 1, "same")),
    "instance_norm": Pattern((112, 112, 32), layers.GroupNormalization(32)),
    "group_norm": Pattern((64, 64, 128), layers.GroupNormalization(32)),
    "layer_norm_16": Pattern((128, 128, 16), layers.LayerNormalization()),
    "to_nchw": Pattern((224, 224, 3), layers.Permute((3, 1, 2))),
    "channel_shuffle": Pattern((28, 28, 116), channel_shuffle),
    "spatial_attention": Pattern((56, 56, 64), spatial_attention),
    "gelu_with_pow": Pattern((128, 256), gelu_with_pow),
    "sin_cos": Pattern((4096, 3), positional_encoding),
    "where": Pattern((112, 112, 16), chain(conv(32), lambda x: ops.where(x > 0, x, 0.1 * x))),
    "causal_attention": Pattern((512, 256), lambda x: layers.MultiHeadAttention(4, 64)(x, x, use_causal_mask=True)),
    "rope": Pattern((128, 256), rotary_embedding),
    "top_k": Pattern((64,), lambda x: ops.top_k(layers.Dense(30000)(x), 100)[0]),
    "one_hot": Pattern((512,), lambda x: layers.Dense(32)(ops.one_hot(x, 256)), "int32"),
    "cumsum": Pattern((512, 256), lambda x: ops.cumsum(x, 1)),
    "embedding_bag": Pattern((500,), embedding_bag, "int32"),
    "conv_lstm": Pattern((8, 32, 32, 8), layers.ConvLSTM2D(32, 3, padding="same")),
    "mish_softplus": Pattern((112, 112, 16), chain(conv(32, 1, "mish"), conv(32, 1, "softplus"))),
    "big_dense": Pattern((4096,), chain(layers.Dense(2048, "relu"), layers.Dense(1000))),
    "small_lstm": Pattern((500, 4), layers.LSTM(16)),
    "n_resnext": Pattern((224, 224, 3), resnext),
    "n_regnet_x002": Pattern((224, 224, 3), regnet),
    "n_diffusion_blocks": Pattern((64, 64, 3), diffusion_blocks),
    "n_gpt_1024": Pattern((1024, 128), gpt),
    "n_vae_decoder": Pattern((16,), vae_decoder),
    "n_dcgan": Pattern((100,), dcgan),
    "n_srcnn": Pattern((128, 128, 1), chain(conv(64, 9, "relu"), conv(32, 1, "relu"), conv(1, 5))),
    "n_lenet": Pattern((32, 32, 1), lenet),
    "n_eegnet": Pattern((64, 512, 1), eegnet),
    "tf_stft": Pattern((16000,), lambda x: tf.abs(tf.signal.stft(x, 400, 160, 512)), is_keras=False),
    "tf_frame": Pattern((16000,), lambda x: tf.signal.frame(x, 400, 160) * 2.0, is_keras=False),
    "lrn": Pattern((55, 55, 96), tf.nn.local_response_normalization, is_keras=False),
    "depth_to_space": Pattern((180, 320, 12), lambda x: tf.nn.depth_to_space(x, 2), is_keras=False),
    "space_to_depth": Pattern((320, 320, 3), lambda x: tf.nn.space_to_depth(x, 2), is_keras=False),
    "bgr_flip": Pattern((224, 224, 3), lambda x: x[..., ::-1] - [103.9, 116.8, 123.7], is_keras=False),
    "seg_argmax_tf": Pattern((256, 256, 21), lambda x: tf.argmax(x, -1, output_type=tf.int32), is_keras=False),
}

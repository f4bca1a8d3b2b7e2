"""Ops that compute with their operands' sizes, in one plan at several sizes, against TensorFlow itself."""

import numpy as np
import pytest
from tf_checks import freeze, is_close

RANDOM = np.random.default_rng(0)
KERNEL = np.float32(RANDOM.normal(size=(3, 3, 2, 2)))


def shapes(tf, x):
    n, h, w, _ = tf.unstack(tf.shape(x))
    return [
        tf.reshape(x, [n, h * w, 2]),
        x / tf.cast(tf.size(x[:, :, :, :1]) // n, tf.float32),
        x + tf.range(w, dtype=tf.float32)[:, None] + tf.cast(tf.range(3 * h, 0, -3), tf.float32)[:, None, None],
        x * tf.fill([h, w, 1], 2.0) + tf.eye(w)[:, :1] + tf.one_hot(2, w)[:, None],
        tf.tile(x[:, :1], [1, w, 2, 1]),
        tf.broadcast_to(x[:, :1], tf.broadcast_dynamic_shape(tf.shape(x[:, :1]), [h, 1, 1])),
        tf.cond(h > 0, lambda: x, lambda: x[:, 1:]),
        tf.cond(h > w, lambda: x + 1, lambda: x * 2),
    ]


def movement(tf, x):
    _, h, w, _ = tf.unstack(tf.shape(x))
    return [
        x[:, h // 3 : -1, ::-2],
        tf.slice(x, [0, h // 2, 1, 0], [-1, -1, w // 2, -1]),
        tf.pad(x, [[0, 0], [0, -h % 8], [w // 4, 1], [0, 0]]),
        tf.pad(x, [[0, 0], [h // 2, 0], [0, 1], [0, 0]], "REFLECT"),
        tf.split(tf.concat([x, 2 * x, 3 * x], 1), 3, 1)[1],
        *tf.split(x, [w // 3, -1, 1], 2),
        tf.roll(x, [2, -w // 2], [1, 2]),
        tf.linalg.band_part(x[..., 0], -1, 0),
        tf.image.resize_with_crop_or_pad(x, 6, 7),
    ]


def windows(tf, x):
    size, strided = tf.shape(x)[1:3], tf.nn.conv2d(x, KERNEL, 2, "SAME")
    return [
        tf.nn.conv2d_transpose(strided, KERNEL, tf.shape(x), 2, "SAME"),
        tf.compat.v1.nn.convolution(x, KERNEL, "SAME", dilation_rate=[2, 3]),
        *tf.nn.max_pool_with_argmax(x, 2, 2, "SAME"),
        tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 1, 1], [1] * 4, "SAME"),
        tf.image.resize(strided, size),
        tf.image.resize(x, size * 3 // 2, "nearest"),
    ]


def blocks(tf, x):
    amounts, crops = tf.required_space_to_batch_paddings(tf.shape(x)[1:3], [2, 3])
    return [tf.batch_to_space(tf.cumsum(tf.space_to_batch(x, [2, 3], amounts)), [2, 3], crops)]


@pytest.mark.frameworks
@pytest.mark.parametrize(("family", "batch"), [(shapes, "N"), (movement, "2"), (windows, "N"), (blocks, "2")])
def test_one_plan_at_several_sizes(kiln, family, batch):
    tf = pytest.importorskip("tensorflow")
    function = tf.function(lambda x: family(tf, x)).get_concrete_function(tf.TensorSpec([None, None, None, 2]))
    freeze(tf, function, tf.TensorSpec([None, None, None, 2]), kiln.folder / "model.pb")
    kiln("build", "model.pb", "--shape", f"{batch}xHxWx2", "--device", "cpu", "--tune", "none", "-o", "model.plan")
    for height, width in ((4, 9), (11, 6), (8, 8)):
        x = RANDOM.normal(size=(2, height, width, 2)).astype(np.float32)
        got = kiln.predict("model.plan", x)
        names = sorted(got, key=lambda name: (len(name), name))
        assert [name for name, y in zip(names, function(x), strict=True) if not is_close(got[name], y.numpy())] == []


@pytest.mark.frameworks
def test_what_needs_a_fixed_size_says_so(kiln):
    tf = pytest.importorskip("tensorflow")
    for function in (
        tf.squeeze,
        lambda x: tf.linalg.diag_part(x[..., 0]),
        lambda x: tf.cond(tf.shape(x)[1] > 5, lambda: x[:, :5], lambda: x),
        lambda x: tf.image.crop_and_resize(x, [[0, 0, 1, 1.0]], [0], [2, 2]),
    ):
        freeze(tf, function, tf.TensorSpec([1, None, None, 2]), kiln.folder / "model.pb")
        refusal = kiln("build", "model.pb", "--shape", "1xHxWx2", "--device", "cpu", "-o", "model.plan", status=1)
        assert "needs a fixed size" in refusal.stderr

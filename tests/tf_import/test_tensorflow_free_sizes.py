"""Ops that compute with their operands' sizes, in one plan at several sizes, against TensorFlow itself."""

import os

import numpy as np
import pytest
from tf_checks import freeze, is_close

SEED = int(os.environ.get("KILN_TEST_SEED", "1"))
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


def random_step(tf, random, x):
    """Each step takes any image of at least one pixel, and gives another."""

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def amount():
        return pick(0, 1, 2, height // 2, width % 3, -height % 4, tf.minimum(width, 3))

    height, width = tf.unstack(tf.shape(x)[1:3])
    window, strides = random.integers(1, 4, (2, 2)).tolist()
    kernel = np.float32(random.normal(0, 0.5, [*window, 2, 2]))
    size = [
        height * pick(1, 2, 3) // pick(1, 2) + 1,
        tf.cast(tf.cast(width, tf.float32) * pick(0.7, 1.3), tf.int32) + 1,
    ]
    grown = [tf.shape(x)[0], height * strides[0], width * strides[1] - pick(0, strides[1] - 1), 2]
    return pick(
        lambda: tf.nn.conv2d(x, kernel, strides, "SAME"),
        lambda: tf.compat.v1.nn.convolution(x, kernel, "SAME", dilation_rate=strides),
        lambda: tf.nn.conv2d_transpose(x, kernel, grown, strides, "SAME"),
        lambda: pick(tf.nn.max_pool, tf.nn.avg_pool)(x, window, strides, "SAME"),
        lambda: tf.image.resize(x, size, pick("nearest", "bilinear")),
        lambda: tf.pad(x, [[0, 0], [amount(), amount()], [amount(), amount()], [0, 0]]),
        lambda: x[:, height // pick(2, 3) :: pick(1, 2, -1), -(width // 2 + 1) :: pick(1, 3, -2)],
        lambda: tf.roll(x, amount(), pick(1, 2)),
        lambda: tf.transpose(x, [0, 2, 1, 3]),
        lambda: x - tf.reduce_mean(x, pick([1], [2], [1, 2]), keepdims=True) / 2,
    )()


def random_chains(tf, x):
    print(f"KILN_TEST_SEED={SEED}")
    random, results = np.random.default_rng(SEED), []
    for _ in range(15):
        y = x
        for _ in range(3):
            y = tf.ensure_shape(random_step(tf, random, y), [None, None, None, 2])
        results.append(y)
    return results


@pytest.mark.frameworks
@pytest.mark.parametrize("family", [shapes, movement, windows, blocks, random_chains])
def test_one_plan_at_several_sizes(kiln, family):
    tf = pytest.importorskip("tensorflow")
    spec = tf.TensorSpec([2 if family is blocks else None, None, None, 2])
    function = tf.function(lambda x: family(tf, x)).get_concrete_function(spec)
    freeze(tf, function, spec, kiln.folder / "model.pb")
    kiln("build", "model.pb", "--batch", "2", "--device", "cpu", "--tune", "none", "-o", "model.plan")
    for height, width in ((4, 9), (11, 6), (8, 8)):
        x = RANDOM.normal(size=(2, height, width, 2)).astype(np.float32)
        got = kiln.predict("model.plan", x)
        names = sorted(got, key=lambda name: (len(name), name))
        assert [name for name, y in zip(names, function(x), strict=True) if not is_close(got[name], y.numpy())] == []


@pytest.mark.frameworks
def test_what_needs_a_fixed_size_says_so(kiln):
    tf = pytest.importorskip("tensorflow")
    for function in (tf.squeeze, lambda x: tf.linalg.diag_part(x[..., 0])):
        freeze(tf, function, tf.TensorSpec([1, None, None, 2]), kiln.folder / "model.pb")
        refusal = kiln("build", "model.pb", "--shape", "1xHxWx2", "--device", "cpu", "-o", "model.plan", status=1)
        assert "needs a fixed size" in refusal.stderr

"""Sizes that depend on the data stay on the GPU, through a plan and with no compiler."""

import numpy as np
import pytest
from cuda_support import NO_NVRTC, posing_as

pytestmark = pytest.mark.frameworks
RANDOM = np.random.default_rng(0)
FIRST, SECOND = np.float32(RANDOM.normal(size=(8, 32))), np.float32(RANDOM.normal(size=(32, 4)) / 1000)


def build(kiln, function, *flags, rows=None):
    """The function takes TensorFlow and a matrix of 8 columns. Gives it as a function of an array."""
    tf = pytest.importorskip("tensorflow")
    model = tf.function(lambda x: {"y": function(tf, x)}, input_signature=[tf.TensorSpec([1, rows, 8], name="x")])
    tf.saved_model.save(tf.Module(), str(kiln.folder / "saved"), {"serving_default": model})
    kiln("build", "saved", "--device=cuda", "--tune=none", *flags, "-o", "m.plan", env=posing_as(kiln, "ampere"))
    return lambda x: model(x)["y"].numpy()


def run(kiln, x, **more):
    return kiln.predict("m.plan", x, "--device=cuda", env=posing_as(kiln, "ampere", **more))["y"]


def error_for(kiln, x):
    np.save(kiln.folder / "x.npy", x)
    return kiln.fails("run", "m.plan", "x.npy", "--device=cuda", env=posing_as(kiln, "ampere") | NO_NVRTC)


def with_positive(rows, *counts):
    """Column i has counts[i] positive values."""
    x = np.float32(RANDOM.uniform(1, 2, (1, rows, 8)))
    for column, count in enumerate(counts):
        x[0, RANDOM.permutation(rows)[count:], column] *= -1
    return x


def second_stage(tf, x):
    return tf.nn.relu(tf.boolean_mask(x[0], x[0, :, 0] > 0) @ FIRST) @ SECOND


def test_layers_run_on_the_rows_that_a_mask_keeps(kiln):
    model = build(kiln, second_stage, "--shape=1xLx8", "--sizes=L=24")
    for rows, kept in [(1, 1), (24, 0), (24, 7), (131, 131), (131, 66)]:
        x = with_positive(rows, kept)
        kiln.assert_close(run(kiln, x, **NO_NVRTC), model(x))
    flags = ("--device=cuda", "--seconds=0.001", "--profile")
    assert "bind_count" in kiln("bench", "m.plan", *flags, env=posing_as(kiln, "ampere")).stdout


def test_an_overflow_after_a_count_falls_back_to_fp32(kiln):
    np.save(kiln.folder / "data.npy", with_positive(24, 12))
    model = build(kiln, second_stage, "--shape=1xLx8", "--precision=fp16", "--calibrate=data.npy")
    for x in (with_positive(9, 4), with_positive(9, 4) * 2e4):
        kiln.assert_close(run(kiln, x), model(x), 4e-3)


def test_counts_that_break_a_rule_or_an_index_are_errors(kiln):
    def third_sum(tf, x):
        first, second = (tf.boolean_mask(x[0], x[0, :, column] > 0) for column in (0, 1))
        return tf.gather(tf.concat([first, second], 1), tf.cast(x[0, :1, 2], tf.int32) + 1)

    model = build(kiln, third_sum, rows=10)
    x = with_positive(10, 5, 5)
    kiln.assert_close(run(kiln, x, **NO_NVRTC), model(x))
    assert "the sizes that the data gives do not suit" in error_for(kiln, with_positive(10, 5, 4))
    assert "index out of range; the axis that it indexes has 2 entries" in error_for(kiln, with_positive(10, 2, 2))

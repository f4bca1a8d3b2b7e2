"""Random attributes for the ops that have many, against TensorFlow itself."""

import os
import re

import numpy as np
import pytest
from tf_checks import check_cases

SEED = int(os.environ.get("KILN_TEST_SEED", "1"))
ROUNDS = 60


def pick(c, *choices):
    return choices[c.random.integers(len(choices))]


def between(c, low, high, count):
    return c.random.integers(low, high + 1, count).tolist()


def convolutions(c, tf):
    axes, padding = pick(c, 1, 2, 2, 3), pick(c, "SAME", "VALID")
    sizes, steps, is_dilated = between(c, 1, 3, axes), between(c, 1, 3, axes), pick(c, False, True)
    x, kernel = c.real(2, *between(c, 7, 9, axes), 3), c.weights(*sizes, 3, 2)
    if is_dilated:
        c.add(tf.compat.v1.nn.convolution(x, kernel, padding, dilation_rate=steps))
        return
    y = tf.nn.convolution(x, kernel, steps, padding)
    c.add([y, tf.nn.conv_transpose(y, kernel, x.shape.as_list(), steps, padding)])
    if axes == 2:
        c.add(tf.nn.separable_conv2d(x, kernel, c.weights(1, 1, 6, 2), [1, steps[0], steps[0], 1], padding))


def pools(c, tf):
    axes, padding = pick(c, 1, 2, 2, 3), pick(c, "SAME", "VALID")
    sizes, steps = between(c, 1, 4, axes), between(c, 1, 3, axes)
    if axes == 3 and padding == "SAME":  # for longer steps, TensorFlow's answer depends on the processor
        steps = [min(step, size + 1) for step, size in zip(steps, sizes, strict=True)]
    x = c.real(2, *between(c, 4, 7, axes), 2)
    c.add([tf.nn.max_pool(x, sizes, steps, padding), tf.nn.avg_pool(x, sizes, steps, padding)])
    if axes == 2:
        c.add(tf.nn.max_pool_with_argmax(x, sizes, steps, padding))
        c.add(tf.image.extract_patches(x, [1, *sizes, 1], [1, *steps, 1], [1] * 4, padding))


def slices(c, tf):
    def bound():
        return pick(c, None, *range(-6, 7))

    parts = [pick(c, pick(c, -3, -1, 0, 2), slice(bound(), bound(), pick(c, None, 1, 2, -1, -3))) for _ in range(3)]
    parts = parts[: pick(c, 1, 2, 3)]
    for extra in pick(c, [], [None], [...], [None, ..., None]):
        parts.insert(c.random.integers(len(parts) + 1), extra)
    c.add(c.real(4, 3, 5)[tuple(parts)])


def resizes(c, tf):
    x, size = c.real(1, *between(c, 1, 9, 2), 2), between(c, 1, 14, 2)
    corners = pick(c, {}, {"align_corners": True}, {"half_pixel_centers": True})
    for op in ("ResizeNearestNeighbor", "ResizeBilinear", "ResizeBicubic"):
        c.raw(op, x, size, **corners)
    c.raw("ResizeArea", x, size, align_corners="align_corners" in corners)
    c.add(tf.image.resize(x, size, pick(c, "bilinear", "bicubic", "lanczos3", "gaussian"), antialias=True))


def axes_and_blocks(c, tf):
    x = c.real(*between(c, 1, 4, pick(c, 1, 2, 3, 5)))
    rank = x.shape.rank
    axes = [axis - pick(c, 0, rank) for axis in range(rank) if pick(c, False, True)]
    c.raw(pick(c, "Sum", "Mean", "Prod", "Min", "Max"), x, np.int32(axes), keep_dims=pick(c, False, True))
    c.raw(pick(c, "Cumsum", "Cumprod"), x, pick(c, 0, -1), exclusive=pick(c, False, True), reverse=pick(c, False, True))
    amounts = [between(c, 0, size - 1, 2) for size in x.shape]
    c.add([tf.pad(x, amounts, pick(c, "CONSTANT", "REFLECT", "SYMMETRIC")), tf.argmax(x, pick(c, *range(-rank, rank)))])
    if rank > 2:
        blocks = between(c, 1, 3, 2)
        amounts, crops = tf.required_space_to_batch_paddings(x.shape[1:3], blocks)
        blocked = tf.space_to_batch(x, blocks, amounts)
        c.add([blocked, tf.batch_to_space(tf.cumsum(blocked), blocks, crops)])


@pytest.mark.frameworks
@pytest.mark.parametrize("family", [convolutions, pools, slices, resizes, axes_and_blocks])
def test_random_attributes(kiln, family):
    tf = pytest.importorskip("tensorflow")
    from tf_cases import Cases

    print(f"KILN_TEST_SEED={SEED}")
    cases = Cases(SEED)
    with cases.graph.as_default():
        for _ in range(ROUNDS):
            family(cases, tf)
    cases.save(kiln.folder / "cases")
    check_cases(kiln, kiln.folder / "cases")


@pytest.mark.frameworks
def test_the_known_attributes_are_those_of_the_registry(kiln):
    pytest.importorskip("tensorflow")
    from tensorflow.python.framework import op_def_registry

    folder = kiln.root / "src/import/tensorflow"
    rows = (kiln.root / "docs/tensorflow.md").read_text().split("## Ops")[1].splitlines()
    # TensorFlow's registry does not have the ops that only TensorFlow.js writes.
    listed = [op for row in rows if not row.startswith("| TensorFlow.js's own") for op in re.findall(r"`(\w+)`", row)]
    attributes = [attribute for op in listed for attribute in op_def_registry.get(op).attr]
    wanted = {
        attribute.name for attribute in attributes if "type" not in attribute.type and attribute.name[0].islower()
    }
    known = (folder / "attributes.c").read_text().split("known_attributes[] =")[1].split(";")[0]
    assert set(re.findall(r"\w+", known)) == wanted

"""Results whose size depends on the data, against TensorFlow itself."""

import numpy as np
import pytest
import tf_detection as detection
from tf_checks import is_close

pytestmark = pytest.mark.frameworks
BOXES, CLASSES = 40, 3
RANDOM = np.random.default_rng(0)
KERNEL, HEAD = np.float32(RANDOM.normal(size=(3, 3, 2, 2))), np.float32(RANDOM.normal(size=(4, 3)))


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def scene(seed, level, boxes=BOXES, classes=CLASSES):
    """Some boxes are flipped or empty. All scores differ, and a `level` of -1 or 1 puts none or all above a half."""
    random = np.random.default_rng(seed)
    corners = random.integers(-2, 14, (boxes, 2))
    scores = (random.permutation(boxes * classes).reshape(boxes, classes) + 0.5) / (boxes * classes)
    return {
        "boxes": np.float32(np.hstack([corners, corners + random.integers(-1, 9, (boxes, 2))]) / 16),
        "scores": np.float32(scores * (1 - abs(level) / 2) + (level > 0) * level / 2),
    }


def suppression(tf, boxes, scores):
    raw, column, tied = tf.raw_ops, scores[:, 0], tf.round(scores[:, 1] * 4)
    given = {"boxes": boxes, "scores": column, "max_output_size": 12}
    limits = {"iou_threshold": 0.25, "score_threshold": 0.5}
    some = tf.cast(column[0] * 8, tf.int32)
    return [
        raw.NonMaxSuppression(**given, iou_threshold=0.2),
        raw.NonMaxSuppressionV2(**given, iou_threshold=column[1]),
        raw.NonMaxSuppressionV3(**given, **limits),
        *raw.NonMaxSuppressionV4(**given, **limits),
        *raw.NonMaxSuppressionV4(**given | {"max_output_size": 50}, **limits, pad_to_max_output_size=True),
        *raw.NonMaxSuppressionV5(**given, **limits, soft_nms_sigma=0.0, pad_to_max_output_size=True),
        *raw.NonMaxSuppressionV4(**given | {"max_output_size": some}, **limits, pad_to_max_output_size=True),
        tf.image.non_max_suppression(boxes, tied, 100, 0.5),
        tf.image.non_max_suppression(boxes, column, some),
        tf.image.non_max_suppression(boxes, column, 0),
        *tf.image.combined_non_max_suppression(boxes[None, :, None], scores[None], 5, 20, 0.25, 0.5),
        *tf.image.combined_non_max_suppression(
            tf.stack([boxes, boxes * 2, boxes[::-1]], 1)[None], scores[None], 3, 12, 0.25, 0.5, True, False
        ),
    ]


def soft_suppression(tf, boxes, scores):
    column = scores[:, 0]
    return [
        *tf.image.non_max_suppression_with_scores(boxes, column, 30, 0.1, 0.5, 0.25),
        *tf.image.non_max_suppression_with_scores(boxes, column - 0.6, 40, soft_nms_sigma=0.5),
        tf.image.non_max_suppression_overlaps(tf.matmul(boxes, boxes[::-1], transpose_b=True), column, 9, 1.0, 0.5),
    ]


def masks(tf, boxes, scores):
    mask = scores[:, 0] > 0.5
    kept, others = tf.boolean_mask(boxes, mask), tf.boolean_mask(scores, scores[:, 0] > 0.5)
    return [
        tf.where(scores > 0.5),
        tf.boolean_mask(scores, scores > 0.5),
        tf.boolean_mask(tf.transpose(boxes), mask, axis=1),
        kept * others[:, :1] + tf.cast(tf.range(tf.shape(kept)[0]), tf.float32)[:, None],
        tf.reduce_sum(kept, 0),
        tf.nn.softmax(tf.matmul(kept, HEAD)),
        tf.matmul(kept, others, transpose_a=True),
        tf.cumsum(tf.concat([kept, boxes[:2], kept], 0))[1:-1:2],
        tf.gather_nd(scores, tf.where(scores > 0.75)),
        tf.shape(kept),
        *tf.dynamic_partition(boxes, tf.cast(scores[:, 1] * 3, tf.int32), 3),
    ]


def computed_sizes(tf, boxes, scores):
    count = tf.reduce_sum(tf.cast(scores[:, 0] > 0.5, tf.int32))
    signed = tf.cast(scores[0, 0] * 20, tf.int32) - 10
    return [
        *tf.math.top_k(scores[:, 1], count),
        boxes[:count],
        boxes[signed:],
        boxes[signed:count:3],
        boxes[count:signed:-2],
        tf.slice(boxes, [count // 2, 1], [count // 3, 2]),
        tf.slice(boxes, [count, 0], [-1, -1]),
        tf.range(signed, 12, 2),
        tf.range(0.0, scores[0, 0], 0.125),
        tf.fill([count, 2], scores[0, 0]),
        tf.pad(boxes, [[count, 1], [0, tf.abs(signed)]]),
        tf.tile(boxes[:2], [count, 1]),
        tf.reshape(boxes[:count], [count * 2, 2]),
        *tf.split(boxes, [count, -1]),
        detection.pad_or_clip(tf, boxes[:count], 15),
    ]


def sets(tf, boxes, scores):
    ids = tf.cast(scores[:, 0] * 9, tf.int32)
    ordered = tf.sort(ids)
    logits = tf.reshape(tf.tile(scores, [2, 1]), [-1, 2, CLASSES]) - [0.0, 0.0, 0.1]
    lengths = tf.shape(logits)[0] - [0, 3]
    (merged,), cost = tf.nn.ctc_greedy_decoder(logits, lengths)
    (repeated,), _ = tf.nn.ctc_greedy_decoder(logits, lengths, False, 0)
    return [
        *tf.unique_with_counts(ids),
        *tf.unique(boxes[:, 0], tf.int64),
        *tf.unique(tf.boolean_mask(ids, ids > 4)),
        *tf.raw_ops.ListDiff(x=ids, y=ids[:5]),
        tf.math.segment_sum(boxes, ordered),
        tf.dynamic_stitch(
            tf.dynamic_partition(tf.range(tf.size(ids)), ids % 2, 2), tf.dynamic_partition(-boxes, ids % 2, 2)
        ),
        merged.indices,
        tf.sparse.to_dense(merged, -1),
        cost,
        repeated.values,
    ]


def set_operations(tf, boxes, scores):
    """Mask R-CNN intersects the rows that pass two tests."""
    first, second = tf.where(scores[:, 0] > 0.5)[None, :, 0], tf.where(scores[:, 1] > 0.25)[None, :, 0]
    a, b = tf.cast(boxes * 8, tf.int32), tf.cast(scores * 6, tf.int32)
    results = [
        tf.sets.intersection(first, second),
        tf.sets.intersection(a, b),
        tf.sets.union(a, b),
        tf.sets.difference(a, b),
        tf.sets.difference(a[None], b[None], aminusb=False),
    ]
    kept = tf.boolean_mask(b, scores[:, 0] > 0.5)
    return [
        *(part for result in results for part in (result.indices, tf.sparse.to_dense(result, -9))),
        tf.math.bincount(kept[:, 1], minlength=2),
        tf.math.bincount(kept[:, 1], tf.cast(kept[:, 2], tf.float32)),
        tf.math.bincount(b, scores, maxlength=4, axis=-1),
        tf.math.bincount(kept, minlength=1, axis=-1, binary_output=True),
    ]


def broadcasts(tf, boxes, scores):
    """Of counts that turn out to be 1."""
    kept = tf.boolean_mask(boxes, scores[:, 0] > 0.5)
    best = tf.boolean_mask(boxes, tf.equal(scores[:, 1], tf.reduce_max(scores[:, 1])))
    return [
        kept - best,
        best - kept,
        kept - kept[:1],
        best * boxes,
        best[:, None] + kept[:, None] * best[None],
        tf.where(best > 0.5, kept, best),
        tf.reduce_mean(tf.concat([best - kept, boxes], 0), 0),
        tf.broadcast_to(best, tf.shape(kept)),
    ]


def second_stage(tf, boxes, scores):
    """As in Faster R-CNN, the proposals are the batch of another network."""
    proposals = tf.gather(boxes, tf.image.non_max_suppression(boxes, scores[:, 0], 8, 0.5, 0.5))
    images = tf.reshape(tf.concat([boxes, scores, scores[:, :1]], 1), [2, -1, 2, 2])
    owners = tf.range(tf.shape(proposals)[0]) % 2
    crops = tf.image.crop_and_resize(images, proposals, owners, [5, 3], extrapolation_value=-1)
    features = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(crops, KERNEL, 1, "SAME")), 2, 2, "VALID")
    return [
        crops,
        tf.image.crop_and_resize(images, proposals, owners, [1, 2], "nearest"),
        tf.nn.softmax(tf.matmul(tf.reduce_mean(features, [1, 2]), HEAD[:2])),
    ]


def save(tf, kiln, model, shapes):
    """Gives TensorFlow's own function, whose results are named y00, y01 and so on."""
    function = tf.function(lambda boxes, scores: {f"y{i:02}": y for i, y in enumerate(model(tf, boxes, scores))})
    specs = [tf.TensorSpec(shape, name=name) for name, shape in zip(("boxes", "scores"), shapes)]
    concrete = function.get_concrete_function(*specs)
    tf.saved_model.save(tf.Module(), str(kiln.folder / "model"), concrete)
    return concrete


def assert_matches(got, function, feeds):
    want = {name: y.numpy() for name, y in function(**feeds).items()}
    wrong = [name for name in sorted(want) if not is_close(got[name], want[name])]
    assert not wrong, f"wrong: {wrong}; the first is\n{got[wrong[0]]}\nand not\n{want[wrong[0]]}"


FAMILIES = [suppression, soft_suppression, masks, computed_sizes, sets, set_operations, broadcasts, second_stage]
STYLES = [detection.masked_classes, detection.padded_classes]


@pytest.mark.parametrize("boxes", [pytest.param(BOXES, marks=pytest.mark.release), None])
@pytest.mark.parametrize("model", FAMILIES + STYLES)
def test_one_plan_gives_tensorflows_results_for_some_candidates_none_and_all(tf, kiln, model, boxes):
    function = save(tf, kiln, model, [(boxes, 4), (boxes, CLASSES)])
    shapes = [] if boxes else ["--shape=boxes=Lx4", f"--shape=scores=Lx{CLASSES}"]
    kiln("build", "model", "--device=cpu", "--tune=none", *shapes, "-o", "model.plan")
    for seed, level in enumerate([0, -1, 1]):
        feeds = scene(seed, level, boxes or 24 + 8 * seed)
        for device in ("cpu", "reference"):
            assert_matches(kiln.predict("model.plan", feeds, "--device", device), function, feeds)


@pytest.mark.parametrize("pad", [detection.pad_or_clip, detection.pad_or_clip_by_branch])
@pytest.mark.parametrize("style", STYLES)
def test_the_object_detection_api_maps_over_its_batch(tf, kiln, style, pad):
    function = save(
        tf,
        kiln,
        lambda tf, *fields: detection.batched(tf, style, pad, *fields),
        [(None, BOXES, 4), (None, BOXES, CLASSES)],
    )
    scenes = [scene(seed, level) for seed, level in enumerate([0, -1, 1])]
    feeds = {name: np.stack([one[name] for one in scenes]) for name in scenes[0]}
    assert_matches(kiln.predict("model", feeds, "--device=cpu"), function, feeds)


def test_counts_that_differ_and_are_not_1_fail_the_run(tf, kiln):
    def model(tf, boxes, scores):
        return [tf.boolean_mask(boxes, scores[:, 0] > 0.5) - tf.boolean_mask(boxes, scores[:, 0] > 0.75)]

    save(tf, kiln, model, [(BOXES, 4), (BOXES, CLASSES)])
    np.savez(kiln.folder / "scene.npz", **scene(0, 0))
    assert "sizes that the data gives" in kiln.fails("run", "model", "scene.npz", "--device=cpu")


def test_suppression_refuses_to_select_an_infinite_box(tf, kiln):
    def model(tf, boxes, scores):
        return [tf.image.non_max_suppression(boxes, scores[:, 0], BOXES, 0.5, 0.5)]

    save(tf, kiln, model, [(BOXES, 4), (BOXES, CLASSES)])
    arrays = scene(0, 0)
    order = np.argsort(arrays["scores"][:, 0])
    arrays["boxes"][order[:2]] = 0, 0, np.inf, np.inf  # which are no candidates
    np.savez(kiln.folder / "scene.npz", **arrays)
    kiln("run", "model", "scene.npz", "--device=cpu", "--save", "kept.npz")
    np.testing.assert_array_equal(np.load(kiln.folder / "kept.npz")["y00"], model(tf, **arrays)[0])
    arrays["boxes"][order[-2:]] = 0, 0, np.inf, np.inf
    np.savez(kiln.folder / "scene.npz", **arrays)
    assert "a NaN or an infinity" in kiln.fails("run", "model", "scene.npz", "--device=cpu")


def test_an_int64_result_may_fit_int32_only_at_fixed_sizes(tf, kiln):
    def model(tf, boxes, scores):
        return [tf.argmax(scores, 0) * tf.shape(boxes, tf.int64)[0] + tf.argmax(boxes[:, :CLASSES], 0)]

    function = save(tf, kiln, model, [(None, 4), (None, CLASSES)])
    kiln("build", "model", "--device=cpu", "--shape=boxes=Lx4", f"--shape=scores=Lx{CLASSES}", "-o", "model.plan")
    assert_matches(kiln.predict("model.plan", scene(0, 0)), function, scene(0, 0))


@pytest.mark.release
def test_ninety_classes_have_their_own_counts(tf, kiln):
    function = save(tf, kiln, detection.masked_classes, [(BOXES, 4), (BOXES, 90)])
    feeds = scene(0, 0, classes=90)
    assert_matches(kiln.predict("model", feeds, "--device=cpu"), function, feeds)


@pytest.mark.parametrize("opset", [pytest.param(11, marks=pytest.mark.release), 13])
@pytest.mark.parametrize("model", [suppression, masks, computed_sizes, broadcasts, second_stage, *STYLES])
def test_onnx_runtime_gives_tensorflows_results_from_an_export(tf, kiln, model, opset):
    import onnxruntime

    function = save(tf, kiln, model, [(BOXES, 4), (BOXES, CLASSES)])
    kiln("export", "model", "--opset", opset, "-o", "model.onnx")
    session = onnxruntime.InferenceSession(kiln.folder / "model.onnx")
    for seed, level in enumerate([0, -1, 1]):
        feeds = scene(seed, level)
        assert_matches(dict(zip([y.name for y in session.get_outputs()], session.run(None, feeds))), function, feeds)

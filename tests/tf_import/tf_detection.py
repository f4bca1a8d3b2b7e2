"""Detectors' post-processing, written in the styles that TensorFlow's Object Detection API has had over the years."""


def pad_or_clip(tf, x, length):
    """A slice whose size is -1 unless there are too many rows, and then padding."""
    rest = [-1] * (x.shape.rank - 1)
    clipped = tf.slice(x, [0] * x.shape.rank, [tf.where(tf.shape(x)[0] - length > 0, length, -1), *rest])
    return tf.pad(clipped, [[0, length - tf.shape(clipped)[0]], *[[0, 0] for _ in rest]])


def pad_or_clip_by_branch(tf, x, length):
    rows = tf.shape(x)[0]
    return tf.cond(
        rows > length,
        lambda: tf.gather(x, tf.range(length)),
        lambda: tf.concat([x, tf.zeros(tf.concat([[length - rows], tf.shape(x)[1:]], 0), x.dtype)], 0),
    )


def rows_where(tf, mask, *fields):
    indices = tf.cast(tf.reshape(tf.where(mask), [-1]), tf.int32)
    return [tf.gather(field, indices) for field in fields]


def clip_to_window(tf, boxes, *fields):
    boxes = tf.maximum(tf.minimum(boxes, 1.0), 0.0)
    top, left, bottom, right = tf.split(boxes, 4, 1)
    return rows_where(tf, tf.squeeze((bottom - top) * (right - left), [1]) > 0, boxes, *fields)


def sort_by_score(tf, boxes, scores, classes):
    count = tf.shape(boxes)[0]
    with tf.control_dependencies([tf.Assert(tf.equal(count, tf.size(scores)), ["Incorrect field size"])]):
        _, order = tf.nn.top_k(scores, count, sorted=True)
    return [tf.gather(field, order) for field in (boxes, scores, classes)]


def first_rows(tf, count, *fields):
    return [tf.gather(field, tf.range(count)) for field in fields]


def masked_classes(tf, boxes, scores, per_class=6, total=10):
    """Of one image, as TensorFlow 1's frozen graphs have it: three counts for each class."""
    parts = []
    for index, column in enumerate(tf.unstack(scores, axis=1)):
        own, column = clip_to_window(tf, *rows_where(tf, column > 0.5, boxes, column))
        kept = tf.image.non_max_suppression(own, column, tf.minimum(per_class, tf.shape(own)[0]), 0.4)
        column = tf.gather(column, kept)
        parts.append((tf.gather(own, kept), column, tf.zeros_like(column) + index))
    fields = sort_by_score(tf, *(tf.concat(field, 0) for field in zip(*parts)))
    return first_rows(tf, tf.minimum(total, tf.shape(fields[0])[0]), *fields)


def padded_classes(tf, boxes, scores, per_class=6, total=10):
    """As TensorFlow 2's SavedModels have it: each class is padded again, with a score of -1."""
    parts, valid = [], 0
    for index in range(scores.shape[1]):
        column = tf.reshape(tf.slice(scores, [0, index], tf.stack([tf.shape(scores)[0], 1])), [-1])
        room = tf.minimum(per_class, tf.shape(boxes)[0])
        kept, column = tf.image.non_max_suppression_with_scores(boxes, column, room, 0.4, 0.5, 0.0)
        count = tf.shape(kept)[0]
        kept = tf.concat([kept, tf.zeros(room - count, tf.int32)], 0)
        column = tf.concat([column, tf.zeros(room - count)], 0)
        column = tf.where(tf.range(room) < count, column, -tf.ones(room))
        valid += count
        parts.append((tf.gather(boxes, kept), column, tf.zeros_like(column) + index))
    boxes, scores, classes = clip_to_window(tf, *sort_by_score(tf, *(tf.concat(field, 0) for field in zip(*parts))))
    valid = tf.reduce_sum(tf.cast(scores >= 0, tf.int32))
    fields = sort_by_score(tf, boxes, scores, classes)
    room = tf.minimum(total, tf.shape(boxes)[0])
    return first_rows(tf, tf.where(room > valid, valid, room), *first_rows(tf, room, *fields))


def batched(tf, classes, pad, boxes, scores, total=10):
    """Each image's detections, padded to `total`, and their number."""

    def one_image(pair):
        fields = classes(tf, *pair, total=total)
        return [*(pad(tf, field, total) for field in fields), tf.shape(fields[0])[0]]

    types = [tf.float32] * 3 + [tf.int32]
    return tf.map_fn(one_image, (boxes, scores), fn_output_signature=types)

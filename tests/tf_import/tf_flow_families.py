"""Cases for TensorFlow's branches, loops and lists."""

import numpy as np
import tensorflow as tf

raw = tf.raw_ops
f32 = np.float32


def control_flow(c):
    """The same code gives Switch and Merge, or If and While, by TensorFlow's setting."""
    x, steps, kernel = c.real(2, 3), c.real(4, 2, 3), c.weights(3, 3)
    yes, no, lengths = c.feed(True), c.feed(False), c.feed(np.int32([3, 1]))
    c.add(tf.cond(tf.shape(x)[1] > tf.size(lengths), lambda: x * 2, lambda: x + tf.random.normal([3])))
    for outer, inner in ((yes, no), (no, yes), (yes, yes)):
        nested = lambda inner=inner: tf.cond(inner, lambda: x + 1, lambda: tf.zeros([2, 3]))  # noqa: E731
        c.add(tf.cond(outer, nested, lambda: -x))
    c.add(tf.cond(tf.reduce_sum(x) > 0, lambda: 1, lambda: 2))
    c.add(tf.case([(no, lambda: x), (yes, lambda: x * x)], default=lambda: -x))
    for index in (
        (c.feed(np.int32(1)), c.feed(np.int32(7)), tf.rank(x) - 2) if tf.compat.v1.control_flow_v2_enabled() else ()
    ):
        c.add(tf.switch_case(index, [lambda: x, lambda: x * 3, lambda: x - 1]))
    with tf.control_dependencies([tf.debugging.assert_less(x, 9.0)]):
        c.add(x + 1)
    inner_loop = lambda i, h: tf.while_loop(lambda j, _: j < i, lambda j, g: (j + 1, tf.tanh(g @ kernel)), (0, h))[1]  # noqa: E731
    c.add(tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, inner_loop(i, h) + x), (0, x)))
    c.add(tf.while_loop(lambda i, _: i < 0, lambda i, h: (i + 1, h * 2), (0, x))[1])
    c.add(
        tf.while_loop(
            lambda i, _: i < 4, lambda i, h: (i + 1, tf.cond(i % 2 > 0, lambda: h + 1, lambda: h * x)), (0, x)
        )[1]
    )
    c.add(tf.while_loop(lambda h: tf.reduce_max(tf.abs(h)) < 9, lambda h: [h * 2], [x], maximum_iterations=8))
    c.add(
        [tf.scan(lambda h, step: tf.tanh(h @ kernel + step), steps, x, reverse=True), tf.map_fn(tf.nn.softmax, steps)]
    )

    def step(t, h, written):
        h = tf.where((t < lengths)[:, None], tf.tanh(h @ kernel + steps[t]), h)
        return t + 1, h, written.write(t, h)

    start = (0, x, tf.TensorArray(tf.float32, 4, element_shape=[2, 3]))
    _, last, written = tf.while_loop(lambda t, *_: t < tf.reduce_max(lengths), step, start, maximum_iterations=4)
    c.add([last, written.stack()])
    array = (
        tf.TensorArray(tf.float32, 0, dynamic_size=True, clear_after_read=False).scatter([1, 0], steps[:2]).write(2, x)
    )
    c.add([array.read(1), array.read(lengths[1]), array.gather([2, 0]), array.concat(), array.size()])
    c.add(tf.TensorArray(tf.float32, 2, infer_shape=False).split(steps, [1, 3]).read(1))


def tensor_lists(c):
    x, steps = c.real(2, 3), c.real(4, 2, 3)
    kind, shape = {"element_dtype": tf.float32}, [2, 3]
    stack = lambda handle: raw.TensorListStack(input_handle=handle, element_shape=shape, **kind)  # noqa: E731
    pushed = raw.EmptyTensorList(element_shape=shape, max_num_elements=-1, **kind)
    for item in (x, -x, x * x):
        pushed = raw.TensorListPushBack(input_handle=pushed, tensor=item)
    popped, last = raw.TensorListPopBack(input_handle=pushed, element_shape=shape, **kind)
    c.add([last, stack(raw.TensorListResize(input_handle=popped, size=4))])
    c.raw("TensorListElementShape", pushed, shape_type=tf.int32)
    c.raw("TensorListConcat", pushed, element_shape=shape, **kind)
    c.add(stack(raw.TensorListScatter(tensor=steps, indices=[3, 0, 1, 2], element_shape=shape)))
    c.add(stack(raw.TensorListScatterV2(tensor=steps[:1], indices=[1], element_shape=shape, num_elements=3)))

    @tf.function
    def called(a):
        return tf.function(lambda b: b + 1)(a), a * 2

    c.add(called(x))
    c.add(tf.cond(c.feed(True), lambda: tf.raw_ops.Print(input=x, data=[x], first_n=0), lambda: -x))
    c.add(tf.switch_case(tf.size(x) - 5, [lambda: x + tf.random.normal([3]), lambda: -x]))
    c.add(tf.switch_case(c.feed(np.int32(0)), [lambda: tf.raw_ops.Print(input=x, data=[x], first_n=0), lambda: -x]))
    c.add(x * tf.floor(1 + raw.StatelessRandomUniform(shape=[3], seed=[1, 2])))
    c.add(
        tf.while_loop(
            lambda i, _: i < 2, lambda i, h: (i + 1, tf.raw_ops.Print(input=h * h, data=[h], first_n=0)), (0, x)
        )[1]
    )


def old_tensor_arrays(c):
    x, steps, zero = c.real(2, 3), c.real(4, 2, 3), tf.constant(0.0)
    for version in ("", "V2"):

        def op(name, version=version, **arguments):
            return getattr(raw, f"TensorArray{name}{version}")(**arguments)

        def new(size):
            return op("", size=size, dtype=tf.float32, clear_after_read=False)

        array = new(3)
        flow = op("Scatter", handle=array, indices=[2, 0], value=steps[:2], flow_in=zero)
        read = {"handle": array, "flow_in": op("Write", handle=array, index=1, value=x, flow_in=flow)}
        c.add([op("Read", index=2, dtype=tf.float32, **read), op("Gather", indices=[1, 0], dtype=tf.float32, **read)])
        c.add([op("Size", **read), *op("Concat", dtype=tf.float32, **read)])
        array = new(2)
        flow = op("Split", handle=array, value=steps, lengths=[3, 1], flow_in=zero)
        c.add(op("Read", handle=array, index=0, flow_in=flow, dtype=tf.float32))
    array = raw.TensorArray(size=4, dtype=tf.float32)
    flow = raw.TensorArrayUnpack(handle=array, value=steps, flow_in=zero)
    c.raw("TensorArrayPack", array, flow, dtype=tf.float32)

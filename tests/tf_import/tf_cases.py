"""Builds many small TensorFlow 1 graphs side by side in one GraphDef, and has TensorFlow compute their results."""

import inspect

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1


class Cases:
    """Use inside `with cases.graph.as_default()`. With `free_batch`, every input's first axis is left free."""

    def __init__(self, seed=0, free_batch=False):
        self.graph = tf.Graph()
        self.random = np.random.default_rng(seed)
        self.free_batch = free_batch
        self.feeds, self.references = {}, {}
        # TensorFlow refuses to build a retired op unless the graph is of a version that still had it.
        with self.graph.as_default():
            tf.import_graph_def(v1.GraphDef(versions={"producer": 6}))

    def feed(self, array):
        array = np.asarray(array)
        shape = [None, *array.shape[1:]] if self.free_batch else array.shape
        placeholder = v1.placeholder(array.dtype, shape, name=f"in{len(self.feeds)}")
        self.feeds[placeholder.op.name] = array
        return placeholder

    def weights(self, *shape, low=-1.0, high=1.0):
        return self.random.uniform(low, high, shape).astype(np.float32)

    def real(self, *shape, low=-2.0, high=2.0):
        return self.feed(self.weights(*shape, low=low, high=high))

    def integers(self, *shape, low=-9, high=10, dtype=np.int32):
        return self.feed(self.random.integers(low, high, shape).astype(dtype))

    def add(self, result, reference=None):
        """`reference` is for what TensorFlow cannot run on a CPU: the same thing, spelled in a way that it can."""
        if isinstance(result, (list, tuple)):
            for index, part in enumerate(result):
                self.add(part, reference and reference[index])
            return
        name = f"{result.op.type.lstrip('_')}.{len(self.references)}"
        output = tf.identity(result, name=name)
        self.references[name] = output if reference is None else reference

    def raw(self, op, *operands, results=None, **attributes):
        """Adds tf.raw_ops.OP, with its operands in order."""
        function = getattr(tf.raw_ops, op)
        result = function(**dict(zip(inspect.signature(function).parameters, operands)), **attributes)
        self.add(result if results is None else list(result[:results]))
        return result

    def save(self, path):
        """Writes PATH.pb, and PATH.npz with the inputs as in/NAME and TensorFlow's results as out/NAME."""
        config = v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
        config.graph_options.place_pruned_graph = True
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        with v1.Session(graph=self.graph, config=config) as session:
            results = session.run(self.references, {f"{name}:0": array for name, array in self.feeds.items()})
        graph_def = v1.graph_util.extract_sub_graph(self.graph.as_graph_def(), list(self.references))
        used = {node.name for node in graph_def.node}
        path.with_suffix(".pb").write_bytes(graph_def.SerializeToString(deterministic=True))
        arrays = {f"in/{name}": array for name, array in self.feeds.items() if name in used}
        np.savez_compressed(path.with_suffix(".npz"), **arrays, **{f"out/{k}": v for k, v in results.items()})


def channels_first(x):
    rank = x.shape.rank
    return tf.transpose(x, [0, rank - 1, *range(1, rank - 1)])


def planar(values):
    """A list with an entry for each axis, from channels last to channels first."""
    return [values[0], values[-1], *values[1:-1]]

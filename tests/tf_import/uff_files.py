"""Writes UFF files field by field."""

import numpy as np
from tf_wire import field

STEP = 2**31 - 1  # with the 2 before it, all the spatial axes
ORDERS = {
    "N+C": [0, 2, STEP, 1],
    "NC+": [0, 1, 2, STEP],
    "+CK": [2, STEP, 1, 0],
    "KC+": [0, 1, 2, STEP],
    "+KC": [2, STEP, 0, 1],
    "NC": [0, 1],
    "KC": [0, 1],
    "CK": [1, 0],
}


def integers(values):
    return b"".join(field(1, value) for value in values)


class Encoded(bytes):
    """A field's value as it is to be in the file."""


class Uff:
    def __init__(self):
        self.nodes, self.data = [], b""

    def refer(self, value):
        key = f"data{len(self.data)}"
        self.data += field(5, field(1, key) + field(2, value))
        return field(100, key)

    def encode(self, name, value):
        if isinstance(value, Encoded):
            return value
        if name == "inputs_orders":
            entries = (field(1, field(1, field(1, -1) + field(2, integers(ORDERS[order])))) for order in value)
            return self.refer(field(104, b"".join(entries)))
        if isinstance(value, list):
            return field(8, integers(value))
        if isinstance(value, bytes):
            return self.refer(field(9, value))
        return field(101 if name == "dtype" else {str: 1, float: 3, bool: 5, int: 7}[type(value)], value)

    def add(self, operation, *inputs, name=None, **fields):
        inputs = [self.constant(value) if isinstance(value, np.ndarray) else value for value in inputs]
        name = name or f"{operation}{len(self.nodes)}"
        entries = b"".join(field(4, field(1, key) + field(2, self.encode(key, value))) for key, value in fields.items())
        self.nodes.append(
            field(1, name) + b"".join(field(2, source) for source in inputs) + field(3, operation) + entries
        )
        return name

    def constant(self, array):
        dtype = {"f": 0x20000, "i": 0x10000}[array.dtype.kind] + 8 * array.itemsize
        return self.add("Const", dtype=dtype, shape=list(array.shape), values=array.tobytes())

    def input(self, *shape):
        return self.add("Input", name="x", dtype=0x20020, shape=list(shape))

    def content(self, *outputs):
        nodes = self.nodes[::-1]
        nodes += [field(1, f"mark{i}") + field(2, name) + field(3, "MarkOutput") for i, name in enumerate(outputs)]
        graph = field(1, "main") + b"".join(field(2, node) for node in nodes)
        header = field(1, 1) + field(2, 1) + field(3, field(1, "tensorflow_extension"))
        return header + field(4, graph) + self.data

    def save(self, kiln, *outputs):
        (kiln.folder / "model.uff").write_bytes(self.content(*outputs))
        return "model.uff"


def many_operations(a):
    """A graph on Nx6x6x2 images, and what NumPy makes of the images `a` for each of its nodes."""
    uff, pair = Uff(), np.float32([2, 3])
    x, image, blocks = uff.input(-1, 6, 6, 2), ["N+C"], a.reshape(3, 3, 2, 3, 2, 2)
    padded, halves = np.pad(a, [(0, 0), (1, 1), (2, 2), (0, 0)]), {"kernel": [2, 2], "strides": [2, 2]}
    bounds = [np.int32(values) for values in ([0, 1, 2], [0, 5, 3], [1, 2, 1])]
    spread = np.tile(np.eye(2, dtype=np.float32), (2, 2, 1, 1))
    wanted = {
        uff.add("Pool", x, func="max", inputs_orders=image, **halves): blocks.max((2, 4)),
        uff.add("Pool", x, func="avg", padding=[1, 2], kernel=[8, 10], strides=[1, 1]): padded.mean(
            (1, 2), keepdims=True
        ),
        uff.add("Conv", x, pair.reshape(1, 1, 2, 1), number_groups=2, strides=[1, 1], dilation=[1, 1]): a * pair,
        uff.add("ConvTranspose", x, spread, np.int32([1, 12, 12, 2]), strides=[2, 2]): a.repeat(2, 1).repeat(2, 2),
        uff.add("ConvTranspose", x, np.int32([1, 12, 12, 2]), -spread, strides=[2, 2]): -a.repeat(2, 1).repeat(2, 2),
        uff.add("BatchNorm", x, pair, -pair, pair, pair, epsilon=0.5): (a - pair) / np.sqrt(pair + 0.5) * pair - pair,
        uff.add("Binary", pair, x, func="div"): pair / a,
        uff.add("Binary", x, pair / 9, func="max"): np.maximum(a, pair / 9),
        uff.add("Unary", uff.add("Identity", x), func="exp"): np.exp(a),
        uff.add("LeakyRelu", x, alpha=0.3): np.maximum(a, 0.3 * a),
        uff.add("Reduce", x, func="max", axes=[1, 2]): a.max((1, 2)),
        uff.add("Reduce", x, func="sum", axes=[3], keepdims=True): a.sum(3, keepdims=True),
        uff.add("ArgMax", x, axis=1): a.argmax(1),
        uff.add("Reshape", x, np.int32([-1, 8, 9])): a.reshape(3, 8, 9),
        uff.add("Reshape", uff.add("Flatten", x), uff.add("Shape", x)): a,
        uff.add("Squeeze", uff.add("ExpandDims", uff.add("Stack", x, x, axis=2), axis=1), axes=[1]): np.stack(
            [a, a], 2
        ),
        uff.add("Concat", x, x, axis=-1): np.concatenate([a, a], -1),
        uff.add("Padding", x, np.int32([[0, 0], [1, 1], [2, 2], [0, 0]])): padded,
        uff.add("GatherV2", x, np.int32([4, 1]), axis=2): a[:, :, [4, 1]],
        uff.add("StridedSlice", x, *bounds, begin_mask=1, end_mask=1, shrink_axis_mask=4): a[:, 1:5:2, 2],
        uff.add("_BatchMatMulV2", x, x, adj_y=True): a @ a.swapaxes(2, 3),
        uff.add("_DepthToSpace", uff.add("Concat", x, x, axis=3), block_size_u_int=2): np.repeat(
            a.reshape(3, 6, 12, 1), 2, 1
        ),
    }
    return uff, wanted

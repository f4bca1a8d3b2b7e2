"""Makes small ONNX models from the text syntax, and runs them in ONNX Runtime."""

import re
from dataclasses import dataclass, field

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
runtime = pytest.importorskip("onnxruntime")

# Two values for each free size. The first ones divide by little, and the second ones by a lot. P is the length
# of a cache, and T is P + L.
SIZES = [
    {"N": 2, "H": 9, "W": 7, "D": 5, "L": 5, "P": 3, "T": 8, "R": 3},
    {"N": 3, "H": 12, "W": 16, "D": 6, "L": 8, "P": 0, "T": 8, "R": 4},
]


def reals(*shape, low=-1.0, high=1.0):
    return np.random.default_rng(shape).uniform(low, high, shape).astype(np.float32)


def integers(*shape, dtype=np.int8):
    bounds = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(max(bounds.min, -64), min(bounds.max, 64), shape).astype(dtype)


@dataclass
class Input:
    """An input such as "float[N,3]", whose values lie from `low` to below `high`."""

    declared: str
    low: float = -1
    high: float = 1

    def value_info(self, name):
        return onnx.parser.parse_graph(f"g ({self.declared} {name}) => () {{}}").input[0]

    def make(self, sizes, random):
        shape = [sizes[size] if size in sizes else int(size) for size in re.findall(r"\w+", self.declared)[1:]]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(self.value_info("x").type.tensor_type.elem_type)
        if dtype.kind == "f":
            return np.asarray(random.uniform(self.low, self.high, shape), dtype)
        return np.asarray(random.integers(self.low, self.high, shape), dtype)


def constant(name, value):
    if isinstance(value, onnx.TensorProto):
        value.name = name
        return value
    array = np.asarray(value)
    is_plain_real = array.dtype == np.float64 and not isinstance(value, (np.ndarray, np.generic))
    return onnx.numpy_helper.from_array(array.astype(np.float32) if is_plain_real else array, name)


@dataclass
class Model:
    """Nodes in the text syntax, whose results named y, y2 and so on are the outputs.

    Each of `tensors` is an input if it is a string or an Input, and otherwise an initializer.
    """

    opset: int
    nodes: str
    tensors: dict
    functions: list = field(default_factory=list)

    @property
    def inputs(self):
        given = {name: Input(value) if isinstance(value, str) else value for name, value in self.tensors.items()}
        return {name: value for name, value in given.items() if isinstance(value, Input)}

    def proto(self):
        nodes = onnx.parser.parse_graph(f"g () => () {{ {self.nodes} }}").node
        outputs = sorted(name for node in nodes for name in node.output if re.fullmatch(r"y\d?", name))
        graph = onnx.helper.make_graph(
            nodes,
            "g",
            [value.value_info(name) for name, value in self.inputs.items()],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [constant(name, value) for name, value in self.tensors.items() if name not in self.inputs],
        )
        opsets = [onnx.helper.make_opsetid(*pair) for pair in [("", self.opset), ("com.microsoft", 1), ("own", 1)]]
        functions = [onnx.parser.parse_function(text) for text in self.functions]
        return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)

    def save(self, path):
        onnx.save(self.proto(), path)
        return path

    def feeds(self, sizes=SIZES[0], seed=0):
        random = np.random.default_rng(seed)
        return {name: value.make(sizes, random) for name, value in self.inputs.items()}


def model(opset, nodes, functions=(), **tensors):
    return Model(opset, nodes, tensors, list(functions))


def run_in_onnx_runtime(source, feeds):
    """The outputs in order, from a path or a ModelProto, with no optimisation."""
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    content = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    return runtime.InferenceSession(content, options).run(None, feeds)

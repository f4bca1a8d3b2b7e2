"""Writes a benchmark model as its best ONNX graph: channels first, batch norms folded, padding inside convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from network import forward, read
from onnx import helper, numpy_helper


class Value:
    """A tensor of the graph, with the padding that the next window is to apply."""

    def __init__(self, ops: Ops, name: str, pads: Sequence[int] = (0, 0, 0, 0)) -> None:
        self.ops, self.name, self.pads = ops, name, pads

    def __add__(self, other: object) -> Value:
        return self.ops.node("Add", self, other)

    def __mul__(self, other: object) -> Value:
        return self.ops.node("Mul", self, other)

    def __matmul__(self, other: object) -> Value:
        return self.ops.node("MatMul", self, other)

    def mean(self, axes: Sequence[int], keepdims: bool) -> Value:
        pooled = self.ops.node("GlobalAveragePool", self)
        return pooled if keepdims else self.ops.node("Flatten", pooled)


class Ops:
    spatial = (2, 3)

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def name_of(self, x: object) -> str:
        if isinstance(x, Value):
            return x.name
        is_axes = isinstance(x, list)
        array = np.array(x, "int64" if is_axes else "float32")
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, kind: str, *inputs: object, result: int = 0, **attributes: Any) -> Value:
        name = f"v{len(self.nodes)}"
        names = [self.name_of(x) for x in inputs if x is not None]
        self.nodes.append(helper.make_node(kind, names, [""] * result + [name], **attributes))
        return Value(self, name)

    def window(self, x: Value, strides: Sequence[int], padding: str) -> dict[str, Any]:
        return {"strides": strides, **({"auto_pad": "SAME_UPPER"} if padding == "same" else {"pads": x.pads})}

    def pad(self, x: Value, pads: Sequence[Sequence[int]]) -> Value:
        return Value(self, x.name, (pads[0][0], pads[1][0], pads[0][1], pads[1][1]))

    def conv(self, x: Value, kernel: Any, bias: Any, strides: Sequence[int], padding: str, depthwise: bool) -> Value:
        kernel = kernel.transpose((2, 3, 0, 1) if depthwise else (3, 2, 0, 1))
        groups = len(kernel) if depthwise else 1
        return self.node("Conv", x, kernel, bias, group=groups, **self.window(x, strides, padding))

    def conv_transpose(self, x: Value, kernel: Any, bias: Any, strides: Sequence[int]) -> Value:
        return self.node("ConvTranspose", x, kernel.transpose(3, 2, 0, 1), bias, strides=strides)

    def pool(self, x: Value, window: Sequence[int], strides: Sequence[int], padding: str, is_max: bool) -> Value:
        kind = "MaxPool" if is_max else "AveragePool"
        return self.node(kind, x, kernel_shape=window, **self.window(x, strides, padding))

    def lstm(self, x: Value, kernel: Any, recurrent: Any, bias: Any, sequences: bool) -> Value:
        """Takes and gives sequences with time first, as ONNX's LSTM does."""

        def reorder(weights: Any) -> Any:
            input_gate, forget, candidate, output = np.split(weights.T, 4)
            return np.concatenate([input_gate, output, forget, candidate])[None]

        biases = np.concatenate([reorder(bias), np.zeros((1, len(bias)))], axis=1)
        y = self.node(
            "LSTM",
            x,
            reorder(kernel),
            reorder(recurrent),
            biases,
            result=int(not sequences),
            hidden_size=len(recurrent),
        )
        return self.node("Squeeze", y, [1 if sequences else 0])

    def affine(self, x: Value, scale: Any, bias: Any) -> Value:
        return x * scale[:, None, None] + bias[:, None, None]

    def concat(self, xs: list[Value]) -> Value:
        return self.node("Concat", *xs, axis=1)

    def flatten(self, x: Value) -> Value:
        return self.node("Flatten", self.node("Transpose", x, perm=(0, 2, 3, 1)))

    def activate(self, x: Value, name: str) -> Value:
        return self.node("Clip", x, 0, 6) if name == "relu6" else self.node(name.title(), x)


def as_input(sample: np.ndarray) -> np.ndarray:
    """An image with its channels first, or a sequence with its time first."""
    return np.ascontiguousarray(sample.transpose((0, 3, 1, 2) if sample.ndim == 4 else (1, 0, 2)))


def write(model: Path, shape: Sequence[int], path: Path) -> None:
    ops, real = Ops(), onnx.TensorProto.FLOAT
    outputs = forward(ops, *read(str(model)), Value(ops, "image"))
    graph = helper.make_graph(
        ops.nodes,
        model.stem,
        [helper.make_tensor_value_info("image", real, shape)],
        [helper.make_tensor_value_info(y.name, real, None) for y in outputs],
        ops.constants,
    )
    onnx.save(helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)]), path)

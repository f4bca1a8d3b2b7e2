"""Reads a model of zoo.py with h5py alone, and replays its layers through any peer's operations."""

import json
from typing import Any

import h5py
import numpy as np

NAMES = ("mini_xception", "dronet", "mobilenet", "mobilenet_v2", "resnet50", "inception_resnet_v2")

# A layer's Keras configuration, with its class as "kind", its weights as "w" and the layers that it reads as "src".
Step = dict[str, Any]


def calibration_for(sample: np.ndarray) -> np.ndarray:
    """More inputs like those of zoo.py, for INT8."""
    return np.random.default_rng(2).uniform(-1, 1, (6, *sample.shape[1:])).astype("float32")


def sources(node: object) -> list[str]:
    if isinstance(node, dict):
        if "keras_history" in node:
            return [node["keras_history"][0]]
        node = list(node.values())
    return [name for item in node for name in sources(item)] if isinstance(node, list) else []


def fold_batch_norms(steps: list[Step]) -> None:
    """Turns each batch norm into a scale and a bias, inside the convolution before it where that has no other use."""
    by_name = {step["name"]: step for step in steps}
    for step in steps:
        if step["kind"] != "BatchNormalization":
            continue
        norm, conv = step["w"], by_name[step["src"][0]]
        scale = norm.get("gamma", 1) / np.sqrt(norm["moving_variance"] + step["epsilon"])
        bias = norm["beta"] - norm["moving_mean"] * scale
        step["w"] = {"scale": scale, "bias": bias}
        if "Conv2D" in conv["kind"] and sum(conv["name"] in other["src"] for other in steps) == 1:
            key = "pointwise_kernel" if "pointwise_kernel" in conv["w"] else "kernel"
            conv["w"][key] = conv["w"][key] * (scale[:, None] if conv["kind"] == "DepthwiseConv2D" else scale)
            conv["w"]["bias"] = conv["w"].get("bias", 0) * scale + bias
            step["kind"], step["w"] = "Dropout", {}


def read(path: str) -> tuple[list[Step], list[str]]:
    """The layers in order, with batch norms folded, and the names of the outputs."""
    with h5py.File(path) as file:
        config = json.loads(file.attrs["model_config"])["config"]
        steps = []
        for layer in config["layers"]:
            group = file["model_weights"].get(layer["name"])
            names = [] if group is None else group.attrs["weight_names"]
            weights = {name.rsplit("/", 1)[-1]: group[name][()] for name in names}
            steps.append(
                dict(layer["config"], kind=layer["class_name"], w=weights, src=sources(layer["inbound_nodes"]))
            )
    fold_batch_norms(steps)
    outputs = config["output_layers"]
    return steps, [output[0] for output in (outputs if isinstance(outputs[0], list) else [outputs])]


def apply_layer(ops: Any, step: Step, inputs: list[Any]) -> Any:
    """One layer, without its activation."""
    kind, w, x = step["kind"], step["w"], inputs[0]
    if kind in ("Conv2D", "DepthwiseConv2D"):
        return ops.conv(x, w["kernel"], w.get("bias"), step["strides"], step["padding"], kind != "Conv2D")
    if kind == "SeparableConv2D":
        x = ops.conv(x, w["depthwise_kernel"], None, step["strides"], step["padding"], True)
        return ops.conv(x, w["pointwise_kernel"], w.get("bias"), (1, 1), "valid", False)
    if kind == "Conv2DTranspose":
        return ops.conv_transpose(x, w["kernel"], w.get("bias"), step["strides"])
    if kind == "BatchNormalization":
        return ops.affine(x, w["scale"], w["bias"])
    if kind in ("MaxPooling2D", "AveragePooling2D"):
        return ops.pool(x, step["pool_size"], step["strides"], step["padding"], kind == "MaxPooling2D")
    if kind == "GlobalAveragePooling2D":
        return x.mean(ops.spatial, keepdims=step["keepdims"])
    if kind == "ZeroPadding2D":
        return ops.pad(x, step["padding"])
    if kind == "Add":
        return x + inputs[1]
    if kind == "CustomScaleLayer":
        return x + inputs[1] * step["scale"]
    if kind == "Concatenate":
        return ops.concat(inputs)
    if kind in ("Flatten", "Reshape"):
        return ops.flatten(x)
    if kind == "Dense":
        return x @ w["kernel"] + w["bias"]
    if kind == "LSTM":
        return ops.lstm(x, w["kernel"], w["recurrent_kernel"], w["bias"], step["return_sequences"])
    if kind in ("InputLayer", "Dropout", "Activation", "ReLU"):
        return x
    raise NotImplementedError(kind)


def activation_of(step: Step) -> str:
    if step["kind"] == "ReLU":
        return "relu6" if step["max_value"] else "relu"
    return "linear" if step["kind"] == "LSTM" else str(step.get("activation", "linear"))


def forward(ops: Any, steps: list[Step], outputs: list[str], image: Any) -> list[Any]:
    values: dict[str, Any] = {}
    for step in steps:
        x = apply_layer(ops, step, [values[name] for name in step["src"]] or [image])
        activation = activation_of(step)
        values[step["name"]] = x if activation == "linear" else ops.activate(x, activation)
    return [values[name] for name in outputs]

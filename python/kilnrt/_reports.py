"""The C reports as dictionaries. Each equals what the command's --json prints, and a test holds them together."""

import math
from typing import Any, Dict, List, Optional

from ._structs import PRECISIONS, TYPES
from ._tensors import sizes_of

Report = Dict[str, Any]


def _text(value: Optional[bytes]) -> Optional[str]:
    return None if value is None else value.decode(errors="replace")


def _texts(values: Any, count: int) -> List[Optional[str]]:
    return [_text(value) for value in values[:count]]


def _number(value: float) -> Optional[float]:
    return value if math.isfinite(value) else None


def _measure(value: float) -> Optional[float]:
    """C has a negative number for what was not measured."""
    return None if value < 0 else _number(value)


def _port(port: Any) -> Report:
    return {
        "name": _text(port.name),
        "type": TYPES[port.type],
        "shape": list(sizes_of(port.shape)),
        "size_names": [_text(name) for name in port.size_names[: port.shape.rank]],
        "labels": _texts(port.labels, port.label_count),
    }


def _layer(layer: Any) -> Report:
    return {
        "name": _text(layer.name),
        "kind": _text(layer.kind),
        "shape": list(sizes_of(layer.shape)) if layer.has_shape else None,
        "parameters": layer.parameters,
        "flops": layer.flops,
        "problem": _text(layer.problem),
    }


def _accuracy_check(check: Any) -> Report:
    return {
        "samples": check.samples,
        "generated": bool(check.generated),
        "error": _number(check.error),
        "top1_agreement": _measure(check.top1_agreement),
        "spread_error": _measure(check.spread_error),
        "logit_error": _measure(check.logit_error),
        "held_out_samples": None if check.held_out_samples < 0 else check.held_out_samples,
        "reduced_share": check.reduced_share,
        "kept": _texts(check.kept, check.kept_count),
    }


def _plan(summary: Any) -> Report:
    return {
        "precision": PRECISIONS[summary.precision],
        "built_for": _text(summary.built_for),
        "settings": [[_text(row.flag), _text(row.value)] for row in summary.settings[: summary.setting_count]],
        "guard": _accuracy_check(summary.guard) if summary.guard.samples else None,
    }


def of_summary(summary: Any) -> Report:
    return {
        "format": _text(summary.format),
        "problem": _text(summary.problem),
        "inputs": [_port(port) for port in summary.inputs[: summary.input_count]],
        "outputs": [_port(port) for port in summary.outputs[: summary.output_count]],
        "states": summary.state_count,
        **{key: None if summary.problem else getattr(summary, key) for key in ("parameters", "flops", "weight_bytes")},
        "sizes": _text(summary.sizes),
        "plan": _plan(summary) if summary.is_plan else None,
        "layers": [_layer(layer) for layer in summary.layers[: summary.layer_count]],
    }


def _output_error(output: Any) -> Report:
    return {
        "name": _text(output.name),
        "passed": bool(output.passed),
        "error": _number(output.error),
        "largest_difference": _number(output.largest_difference),
        "top1_agreement": _measure(output.top1_agreement),
        "expect_error": _measure(output.expect_error),
    }


def of_verification(result: Any) -> Report:
    layers = result.layers[: result.layer_count]
    return {
        "passed": bool(result.passed),
        "tolerance": result.tolerance,
        "device": _text(result.device),
        "precision": PRECISIONS[result.precision],
        "baseline": _text(result.baseline),
        "build_error": _measure(result.build_error),
        "samples": result.samples,
        "generated": bool(result.generated),
        "accuracy": _measure(result.accuracy),
        "baseline_accuracy": _measure(result.baseline_accuracy),
        "layer_samples": result.layer_samples,
        "first_wrong_layer": None if result.first_wrong_layer < 0 else _text(layers[result.first_wrong_layer].name),
        "outputs": [_output_error(output) for output in result.outputs[: result.output_count]],
        "layers": [{"name": _text(row.name), "type": TYPES[row.type], "error": _number(row.error)} for row in layers],
    }


def _step(step: Any) -> Report:
    return {
        "kernel": _text(step.tactic),
        "precision": PRECISIONS[step.precision],
        "ms": step.milliseconds,
        "flops": step.flops,
        "bytes": step.bytes,
        "layers": _texts(step.layers, step.layer_count),
    }


def of_timing(result: Any, rate: float) -> Report:
    return {
        "device": _text(result.device),
        "description": _text(result.description),
        "precision": PRECISIONS[result.precision],
        "arithmetic": PRECISIONS[result.arithmetic],
        "batch": result.batch,
        "sizes": _text(result.sizes),
        "threads": result.threads,
        "compute_ms": result.compute_ms,
        "latency_ms": {key: getattr(result.latency_ms, key) for key in ("median", "p90", "p99")},
        "rate": rate or None,
        "samples_per_second": _number(result.samples_per_second),
        "samples": result.samples,
        "host_samples_per_second": _number(result.host_samples_per_second),
        "error": _measure(result.error),
        "generated_calibration": bool(result.generated_calibration),
        "weight_bytes": result.weight_bytes,
        "steps": [_step(step) for step in result.steps[: result.step_count]],
    }

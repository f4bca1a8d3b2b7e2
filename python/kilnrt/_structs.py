"""The structs of the C headers, field for field. A test compares their layouts."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
    sizeof,
)
from typing import Any, List, Tuple

MAX_RANK = 8
TYPES = (
    "float32",
    "float16",
    "float64",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "bool",
)
PRECISIONS = ("fp32", "fp16", "int8")
PRODUCTS = ("text", ".plan", ".npz", ".onnx", ".pb", ".png")
PIXELS = ("grey", "rgb", "bgr", "rgba", "nv12")
HOST, DEVICE = 0, 1

Strings = POINTER(c_char_p)
Integers = POINTER(c_int32)
Log = CFUNCTYPE(None, c_void_p, c_int, c_char_p)
Progress = CFUNCTYPE(None, c_void_p, c_char_p, c_int64, c_int64)
Cancelled = CFUNCTYPE(c_int, c_void_p)


def _each(kind: Any, names: str) -> List[Tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Sized(Structure):
    """A struct that starts with its own size."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(sizeof(self), **fields)


# ---- kiln.h


class Shape(Structure):
    _fields_ = [("rank", c_int32), ("dims", c_int64 * MAX_RANK)]


class Buffer(Structure):
    _fields_ = [("data", c_void_p), ("bytes", c_size_t), *_each(c_int, "type place"), ("shape", Shape)]


class Callbacks(Sized):
    _fields_ = [
        ("struct_size", c_size_t),
        ("user", c_void_p),
        ("log", Log),
        ("progress", Progress),
        ("cancelled", Cancelled),
    ]


class OpenOptions(Sized):
    _fields_ = [
        ("struct_size", c_size_t),
        ("device", c_char_p),
        ("threads", c_int32),
        ("callbacks", POINTER(Callbacks)),
    ]


class TensorInfo(Structure):
    _fields_ = [
        ("name", c_char_p),
        ("type", c_int),
        ("shape", Shape),
        ("label_count", c_int32),
        ("labels", Strings),
        ("batched", c_int32),
        ("size_names", c_char_p * MAX_RANK),
        ("data_dependent_axes", c_uint64),
    ]


class Frame(Sized):
    _fields_ = [
        ("struct_size", c_size_t),
        ("data", c_void_p),
        *_each(c_int32, "width height"),
        ("stride", c_size_t),
        *_each(c_int, "pixels place"),
        ("chroma", c_void_p),
        ("max_level", c_int64),
    ]


# ---- build.h


class BuildOptions(Sized):
    _fields_ = [
        ("struct_size", c_size_t),
        *_each(c_char_p, "weights signature"),
        *_each(Strings, "tags inputs outputs shapes sample_shapes constants layers"),
        ("input_layout", c_int),
        ("device", c_char_p),
        ("threads", c_int32),
        ("precision", c_int),
        ("batches", Integers),
        ("tune", c_int),
        ("workspace", c_uint64),
        ("tolerance", c_double),
        *_each(c_char_p, "preprocess scale mean std colour fit resize labels"),
        ("callbacks", POINTER(Callbacks)),
        ("calibrate", c_char_p),
        ("calibration_data", POINTER(Buffer)),
        ("calibration_data_count", c_int32),
        ("calibration", c_int),
        ("keep_float", Strings),
        *_each(c_int32, "symmetric generate_calibration"),
        ("output_labels", Strings),
        ("target", c_char_p),
        ("sizes", Strings),
    ]


# ---- unstable/inspect.h


class LayerInfo(Structure):
    _fields_ = [
        *_each(c_char_p, "name kind"),
        ("has_shape", c_int),
        ("shape", Shape),
        ("parameters", c_int64),
        ("flops", c_double),
        ("problem", c_char_p),
        ("size_names", c_char_p * MAX_RANK),
    ]


class Setting(Structure):
    _fields_ = _each(c_char_p, "flag value")


class AccuracyCheck(Structure):
    _fields_ = [
        ("samples", c_int64),
        *_each(c_int, "generated own_ranges"),
        *_each(c_double, "error top1_agreement reduced_share"),
        ("kept_count", c_int32),
        ("kept", Strings),
        ("held_out_samples", c_int64),
        *_each(c_double, "spread_error logit_error"),
    ]


class Summary(Structure):
    _fields_ = [
        *_each(c_char_p, "format problem"),
        *_each(c_int32, "input_count output_count"),
        *_each(POINTER(TensorInfo), "inputs outputs"),
        *_each(c_int32, "state_count layer_count"),
        ("layers", POINTER(LayerInfo)),
        ("node_count", c_int32),
        *_each(c_void_p, "nodes input_nodes output_nodes"),
        ("parameters", c_int64),
        ("flops", c_double),
        ("weight_bytes", c_uint64),
        *_each(c_int, "is_plan precision"),
        ("built_for", c_char_p),
        ("setting_count", c_int32),
        ("settings", POINTER(Setting)),
        ("guard", AccuracyCheck),
        ("preprocessing", c_char_p),
        ("is_bgr", c_int),
        ("output_channels", c_void_p),
        ("sizes", c_char_p),
    ]


# ---- unstable/bench.h


class BenchOptions(Sized):
    _fields_ = [
        ("struct_size", c_size_t),
        ("batch", c_int32),
        *_each(c_double, "seconds rate"),
        ("profile", c_int),
        ("callbacks", POINTER(Callbacks)),
        ("sizes", c_char_p),
        ("samples", c_int32),
    ]


class StepInfo(Structure):
    _fields_ = [
        ("tactic", c_char_p),
        ("layer_count", c_int32),
        ("layers", Strings),
        ("node_count", c_int32),
        ("nodes", c_void_p),
        ("precision", c_int),
        *_each(c_double, "milliseconds flops bytes"),
    ]


class _Latency(Structure):
    _fields_ = _each(c_double, "median p90 p99")


class BenchResult(Structure):
    _fields_ = [
        *_each(c_char_p, "device description"),
        *_each(c_int, "precision arithmetic"),
        *_each(c_int32, "batch threads"),
        ("compute_ms", c_double),
        ("latency_ms", _Latency),
        *_each(c_double, "samples_per_second error"),
        ("generated_calibration", c_int),
        ("weight_bytes", c_uint64),
        ("step_count", c_int32),
        ("steps", POINTER(StepInfo)),
        ("sizes", c_char_p),
        ("samples", c_int32),
        ("host_samples_per_second", c_double),
    ]


# ---- unstable/verify.h


class VerifyOptions(Sized):
    _fields_ = [("struct_size", c_size_t), ("data", c_char_p), ("feeds", Strings), ("expect", c_char_p)]


class OutputError(Structure):
    _fields_ = [
        ("name", c_char_p),
        *_each(c_double, "error largest_difference top1_agreement expect_error"),
        ("passed", c_int),
    ]


class LayerError(Structure):
    _fields_ = [("name", c_char_p), ("node", c_int32), ("type", c_int), ("error", c_double)]


class Verification(Structure):
    _fields_ = [
        ("passed", c_int),
        ("tolerance", c_double),
        ("device", c_char_p),
        ("precision", c_int),
        ("baseline", c_char_p),
        ("samples", c_int64),
        ("generated", c_int),
        ("output_count", c_int32),
        ("outputs", POINTER(OutputError)),
        ("layer_samples", c_int64),
        ("layer_count", c_int32),
        ("layers", POINTER(LayerError)),
        ("first_wrong_layer", c_int32),
        *_each(c_double, "accuracy baseline_accuracy build_error"),
    ]


# ---- unstable/export.h


class ExportOptions(Sized):
    _fields_ = [("struct_size", c_size_t), ("format", c_int), ("opset", c_int32), ("calibration_cache", c_char_p)]

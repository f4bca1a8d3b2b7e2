"""Kiln and its peers on the CPU, each as a function that Python calls with no arguments to run one sample.

A model's converted files are written beside it, once.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

BUILD = Path(__file__).resolve().parent.parent / os.environ.get("KILN_BUILD", "build")

Call = Callable[[], list[np.ndarray]]


class OpenOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("device", ctypes.c_char_p),
        ("threads", ctypes.c_int32),
        ("callbacks", ctypes.c_void_p),
    )


class Buffer(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
        ("type", ctypes.c_int),
        ("place", ctypes.c_int),
        ("rank", ctypes.c_int32),
        ("dims", ctypes.c_int64 * 8),
    )


def buffer_of(array: np.ndarray) -> Buffer:
    return Buffer(array.ctypes.data, array.nbytes, 0, 0, array.ndim, array.shape)


def build_plan(model: Path, plan: Path, *flags: object) -> None:
    command = [BUILD / "kiln", "build", model, "-o", plan, "--device", "cpu", *flags]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)


def kiln(model: Path, sample: np.ndarray, threads: int, *flags: object) -> Call:
    """A plan built with the default tuning, run through the C API."""
    library = ctypes.CDLL(str(BUILD / "libkiln.so"))
    library.kiln_error_message.restype = ctypes.c_char_p
    engine, context = ctypes.c_void_p(), ctypes.c_void_p()

    def check(status: int) -> None:
        if status:
            raise RuntimeError(library.kiln_error_message().decode())

    with tempfile.TemporaryDirectory() as folder:
        plan = Path(folder) / "model.plan"
        build_plan(model, plan, "--threads", threads, *flags)
        options = OpenOptions(ctypes.sizeof(OpenOptions), b"cpu", threads)
        check(library.kiln_engine_open(bytes(plan), ctypes.byref(options), ctypes.byref(engine)))
    check(library.kiln_context_create(engine, ctypes.byref(context)))
    count = library.kiln_engine_output_count(engine)
    library.kiln_engine_close(engine)

    inputs, found = (Buffer * 1)(buffer_of(sample)), (Buffer * count)()
    check(library.kiln_context_run(context, inputs, 1, found, count))
    results = [np.empty(buffer.dims[: buffer.rank], "float32") for buffer in found]
    outputs = (Buffer * count)(*map(buffer_of, results))

    def call(keep: np.ndarray = sample) -> list[np.ndarray]:
        check(library.kiln_context_run(context, inputs, 1, outputs, count))
        return results

    weakref.finalize(call, library.kiln_context_close, context)
    return call


def onnx_file(model: Path, sample: np.ndarray) -> tuple[Path, np.ndarray]:
    """The file, and the sample as it takes it."""
    import cpu_onnx

    path, sample = model.with_suffix(".onnx"), cpu_onnx.as_input(sample)
    if not path.exists():
        cpu_onnx.write(model, sample.shape, path)
    return path, sample


def onnxruntime_session(path: Path, sample: np.ndarray, threads: int) -> Call:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"image": sample})


def onnxruntime(model: Path, sample: np.ndarray, threads: int) -> Call:
    return onnxruntime_session(*onnx_file(model, sample), threads)


def openvino(model: Path, sample: np.ndarray, threads: int) -> Call:
    # Without its telemetry package, importing OpenVINO sends no usage report.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino as ov

    path, sample = onnx_file(model, sample)
    config = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = ov.Core().compile_model(path, "CPU", config).create_infer_request()
    request.set_input_tensor(ov.Tensor(sample, shared_memory=True))

    def call(keep: np.ndarray = sample) -> list[np.ndarray]:
        request.infer(share_outputs=True)
        return [tensor.data for tensor in request.output_tensors]

    return call


def frozen_function(model: Path, sample: np.ndarray) -> Any:
    """The model as a TensorFlow function of constants."""
    import tensorflow as tf

    path = model.with_suffix(".frozen.pb")
    if not path.exists():
        import keras
        from keras.src.applications.inception_resnet_v2 import CustomScaleLayer
        from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

        network = keras.saving.load_model(model, {"CustomScaleLayer": CustomScaleLayer}, compile=False)
        traced = tf.function(lambda image: tf.nest.flatten(network(image, training=False)))
        frozen = convert_variables_to_constants_v2(traced.get_concrete_function(tf.TensorSpec(sample.shape)))
        path.write_bytes(frozen.graph.as_graph_def().SerializeToString())
    graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    outputs = [f"{node.name}:0" for node in graph.node if node.name.startswith("Identity")]
    return tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), []).prune("image:0", outputs)


def litert_converter(model: Path, sample: np.ndarray) -> Any:
    import tensorflow as tf

    return tf.lite.TFLiteConverter.from_concrete_functions([frozen_function(model, sample)])


def litert_interpreter(path: Path, sample: np.ndarray, threads: int) -> Call:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]["index"]
    sinks = [details["index"] for details in interpreter.get_output_details()]

    def call() -> list[np.ndarray]:
        interpreter.set_tensor(source, sample)
        interpreter.invoke()
        return [interpreter.get_tensor(sink) for sink in sinks]

    return call


def litert(model: Path, sample: np.ndarray, threads: int) -> Call:
    path = model.with_suffix(".tflite")
    if not path.exists():
        path.write_bytes(litert_converter(model, sample).convert())
    return litert_interpreter(path, sample, threads)


def tensorflow(model: Path, sample: np.ndarray, threads: int) -> Call:
    """TensorFlow fixes its thread count when it starts, so a process can time only one."""
    import tensorflow as tf

    function, x = frozen_function(model, sample), tf.constant(sample)
    return lambda: [y.numpy() for y in function(x)]


ENGINES: dict[str, Callable[[Path, np.ndarray, int], Call]] = {
    "kiln": kiln,
    "onnxruntime": onnxruntime,
    "openvino": openvino,
    "litert": litert,
    "tensorflow": tensorflow,
}

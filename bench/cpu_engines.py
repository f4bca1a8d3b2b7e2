"""Kiln and its peers on the CPU, each as a function that Python calls with no arguments to run one sample.

A model's converted files are written beside it, once.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import checkout
import numpy as np

# It gives the outputs in the model's order.
Call = Callable[[], list[np.ndarray]]


def kiln(model: Path, sample: np.ndarray, threads: int, *flags: object) -> Call:
    """A plan built with the default tuning, run through kilnrt."""
    with tempfile.TemporaryDirectory() as folder:
        plan = Path(folder) / "model.plan"
        checkout.kiln("build", model, "-o", plan, "--device", "cpu", "--threads", threads, *flags)
        engine = checkout.import_kilnrt().load(plan, device="cpu", threads=threads)
    return (lambda: engine.predict(sample)) if len(engine.outputs) > 1 else (lambda: [engine.predict(sample)])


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
    feeds = {session.get_inputs()[0].name: sample}
    return lambda: session.run(None, feeds)


def onnxruntime(model: Path, sample: np.ndarray, threads: int) -> Call:
    return onnxruntime_session(*onnx_file(model, sample), threads)


def openvino_request(path: Path, sample: np.ndarray, threads: int) -> Call:
    # Without its telemetry package, importing OpenVINO sends no usage report.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino as ov

    config = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = ov.Core().compile_model(path, "CPU", config).create_infer_request()
    request.set_input_tensor(ov.Tensor(sample, shared_memory=True))

    def call(keep: np.ndarray = sample) -> list[np.ndarray]:
        request.infer(share_outputs=True)
        return [tensor.data for tensor in request.output_tensors]

    return call


def openvino(model: Path, sample: np.ndarray, threads: int) -> Call:
    return openvino_request(*onnx_file(model, sample), threads)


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
    outputs = [f"{name}:0" for name in sorted(node.name for node in graph.node) if name.startswith("Identity")]
    return tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), []).prune("image:0", outputs)


def litert_converter(model: Path, sample: np.ndarray) -> Any:
    import tensorflow as tf

    return tf.lite.TFLiteConverter.from_concrete_functions([frozen_function(model, sample)])


def litert_interpreter(path: Path, sample: np.ndarray, threads: int) -> Call:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    interpreter.allocate_tensors()
    source = interpreter.get_input_details()[0]["index"]
    # The converter may reorder the outputs, but keeps their names: Identity, Identity_1 and so on.
    sinks = [details["index"] for details in sorted(interpreter.get_output_details(), key=lambda sink: sink["name"])]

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

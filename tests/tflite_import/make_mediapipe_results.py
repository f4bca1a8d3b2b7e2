"""Writes fixtures/warps.npz with MediaPipe's own kernels, which cannot share a process with TensorFlow.

It needs the package mediapipe==0.10.9, though not its dependencies.
"""

import importlib.util
from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).parent / "fixtures"
GRAPH = """
input_stream: "matrix" output_stream: "floats"
node { calculator: "TensorConverterCalculator" input_stream: "MATRIX:matrix" output_stream: "TENSORS:inputs"
       options { [mediapipe.TensorConverterCalculatorOptions.ext] { row_major_matrix: true } } }
node { calculator: "TfLiteCustomOpResolverCalculator" output_side_packet: "OP_RESOLVER:resolver" }
node { calculator: "InferenceCalculator" input_stream: "TENSORS:inputs" output_stream: "TENSORS:outputs"
       input_side_packet: "OP_RESOLVER:resolver"
       options { [mediapipe.InferenceCalculatorOptions.ext] { model_path: "%s" delegate { tflite {} } } } }
node { calculator: "TensorsToFloatsCalculator" input_stream: "TENSORS:outputs" output_stream: "FLOATS:floats" }
"""


def run_mediapipe(path, matrix):
    package = Path(importlib.util.find_spec("mediapipe").origin).parent
    spec = importlib.util.spec_from_file_location("_framework_bindings", *package.glob("python/_framework_bindings*"))
    bindings = importlib.util.module_from_spec(spec)
    graph, results = bindings.calculator_graph.CalculatorGraph(graph_config=GRAPH % path), []
    graph.observe_output_stream(
        "floats", lambda _, packet: results.append(bindings._packet_getter.get_float_list(packet))
    )
    graph.start_run()
    graph.add_packet_to_input_stream("matrix", bindings._packet_creator.create_matrix(matrix), timestamp=0)
    graph.close()
    return np.float32(results[0])


if __name__ == "__main__":
    x = np.float32(np.random.default_rng(0).normal(size=(8, 27)))
    np.savez(FIXTURES / "warps.npz", x=x[None, ..., None], y=run_mediapipe(FIXTURES / "warps.tflite", x)[None])

"""The time of non-maximum suppression over 8,400 boxes and 80 classes, as YOLOv8 gives them.

    suppression.py --device cpu
    suppression.py --device cuda --profile

Kiln runs TensorFlow's combined suppression, which also merges the classes and gathers the best 100 boxes. On the CPU
it is timed from array to array, in turns with ONNX Runtime's NonMaxSuppression, which does neither, and the two must
select the same boxes. On a GPU it is timed by `kiln bench`, with its inputs in device memory.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from checkout import import_kilnrt, kiln
from measure import median_milliseconds

BOXES, MOST, IOU = 8400, 100, 0.45
# Classes and candidates. Scores are uniform from 0 to 1, so the threshold sets the number of candidates.
SCENES = [(80, 0), (80, 300), (1, 300), (80, 10000), (80, 80 * BOXES)]
OUTPUTS = "nms,nms:1,nms:2,nms:3"


def graph_text(classes: int, threshold: float) -> str:
    def node(name: str, op: str, dtype: str, attribute: str) -> str:
        return f'node {{ name: "{name}" op: "{op}" attr {{ key: "dtype" value {{ type: {dtype} }} }} {attribute} }}\n'

    def placeholder(name: str, *sizes: int) -> str:
        dims = " ".join(f"dim {{ size: {size} }}" for size in sizes)
        return node(name, "Placeholder", "DT_FLOAT", f'attr {{ key: "shape" value {{ shape {{ {dims} }} }} }}')

    def constant(name: str, value: float) -> str:
        dtype, field = ("DT_INT32", "int_val") if isinstance(value, int) else ("DT_FLOAT", "float_val")
        tensor = f"tensor {{ dtype: {dtype} tensor_shape {{ }} {field}: {value} }}"
        return node(name, "Const", dtype, f'attr {{ key: "value" value {{ {tensor} }} }}')

    inputs = " ".join(f'input: "{name}"' for name in ("boxes", "scores", "most", "most", "iou", "threshold"))
    return (
        placeholder("boxes", -1, BOXES, 1, 4)
        + placeholder("scores", -1, BOXES, classes)
        + constant("most", MOST)
        + constant("iou", IOU)
        + constant("threshold", threshold)
        + f'node {{ name: "nms" op: "CombinedNonMaxSuppression" {inputs} }}\n'
    )


def onnx_runtime_session(threshold: float, threads: int) -> Any:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    settings = {"most": np.int64(MOST), "iou": np.float32(IOU), "threshold": np.float32(threshold)}
    graph = helper.make_graph(
        [helper.make_node("NonMaxSuppression", ["boxes", "scores", *settings], ["selected"])],
        "suppression",
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("boxes", "scores")],
        [helper.make_tensor_value_info("selected", TensorProto.INT64, None)],
        [numpy_helper.from_array(np.array([value]), name) for name, value in settings.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def time_on_cpu(model: Path, classes: int, threshold: float, threads: int) -> str:
    random = np.random.default_rng(0)
    boxes, scores = random.random((1, BOXES, 1, 4), np.float32), random.random((1, BOXES, classes), np.float32)
    engine = import_kilnrt().build(model, device="cpu", threads=threads, outputs=OUTPUTS.split(","))
    feeds = {"boxes": boxes[:, :, 0], "scores": np.ascontiguousarray(scores.transpose(0, 2, 1))}
    calls = {
        "Kiln": partial(engine, [boxes, scores]),
        "ONNX Runtime": partial(onnx_runtime_session(threshold, threads).run, None, feeds),
    }
    _, got, _, count = calls["Kiln"]()
    want = np.sort(feeds["scores"][tuple(calls["ONNX Runtime"]()[0].T)])[::-1][:MOST]
    if not np.array_equal(got[0, : count[0]], want):
        raise SystemExit("Kiln and ONNX Runtime select different boxes")
    times = median_milliseconds(calls, rounds=5, seconds=0.1)
    listed = ", ".join(f"{name} {1e3 * taken:.0f} µs" for name, taken in times.items())
    return f"{listed}, ratio {times['Kiln'] / times['ONNX Runtime']:.2f}"


def time_on_gpu(model: Path, profile: bool) -> str:
    flags = ["--device=cuda", "--tune=none", "--seconds=0.2", "--json", *["--profile"] * profile]
    (row,) = json.loads(kiln("bench", model, "--outputs", OUTPUTS, *flags))
    steps = "".join(f"\n  {1e3 * step['ms']:6.1f} µs  {step['kernel']}" for step in row.get("steps", []))
    return f"Kiln {1e3 * row['compute_ms']:.1f} µs{steps}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--profile", action="store_true", help="on a GPU, also time each kernel")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "suppression.pbtxt"
        for classes, candidates in SCENES:
            threshold = 1 - candidates / (classes * BOXES)
            model.write_text(graph_text(classes, threshold))
            if options.device == "cpu":
                result = time_on_cpu(model, classes, threshold, options.threads)
            else:
                result = time_on_gpu(model, options.profile)
            print(f"{classes} classes, about {candidates} candidates: {result}", flush=True)


if __name__ == "__main__":
    main()

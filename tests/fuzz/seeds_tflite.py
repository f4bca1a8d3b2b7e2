"""Seeds for the targets that read TFLite files and archives."""

import json
import shutil
from pathlib import Path

import numpy as np

__all__ = ["archive", "tflite"]


def tflite(kiln):
    return (path.read_bytes() for path in sorted((kiln.root / "tests/tflite_import/fixtures").glob("*.tflite")))


def write_graph_model(folder):
    shape = {"dim": [{"size": "2"}, {"size": "3"}]}
    nodes = [
        {"name": "x", "op": "Placeholder", "attr": {"dtype": {"type": "DT_FLOAT"}, "shape": {"shape": shape}}},
        {"name": "w", "op": "Const", "attr": {"value": {"tensor": {"dtype": "DT_FLOAT", "tensorShape": shape}}}},
        {"name": "y", "op": "Prelu", "input": ["x", "w"]},
    ]
    weight = {
        "name": "w",
        "shape": [2, 3],
        "dtype": "float32",
        "quantization": {"dtype": "uint8", "min": -1, "scale": 0.1},
    }
    model = {"modelTopology": {"node": nodes}, "weightsManifest": [{"paths": ["w.bin"], "weights": [weight]}]}
    folder.mkdir()
    (folder / "model.json").write_text(json.dumps({**model, "signature": {"outputs": {"y": {"name": "y:0"}}}}))
    (folder / "metadata.json").write_text(json.dumps({"labels": ["a", "b", "c"]}))
    np.arange(6, dtype=np.uint8).tofile(folder / "w.bin")
    return folder


def archive(kiln):
    graph = write_graph_model(kiln.folder / "graph")
    packed = [("tar", folder) for folder in (kiln.root / "tests/tfjs_import/fixtures").iterdir()]
    for kind, folder in packed + [(kind, graph) for kind in ("tar", "zip", "gztar", "xztar")]:
        yield Path(shutil.make_archive(kiln.folder / "seed", kind, folder)).read_bytes()

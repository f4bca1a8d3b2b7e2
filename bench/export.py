"""Times Kiln's ONNX exports in ONNX Runtime against graphs laid out by hand, on one thread at batch 1.

The two take turns call by call, and a figure is the median processor time of a call, so other work matters little.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort
from cpu import print_row
from cpu_engines import BUILD, onnx_file
from network import NAMES


def milliseconds(files: list[Path], sample: np.ndarray, seconds: float) -> list[float]:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = [ort.InferenceSession(file, options, providers=["CPUExecutionProvider"]) for file in files]
    times: list[list[float]] = [[] for _ in files]
    while len(times[0]) < 30 or sum(times[0]) < seconds:
        for session, taken in zip(sessions, times):
            feeds = {session.get_inputs()[0].name: sample}
            start = time.thread_time()
            session.run(None, feeds)
            taken.append(time.thread_time() - start)
    return [statistics.median(taken) * 1e3 for taken in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="the folder that zoo.py wrote")
    parser.add_argument("--models", nargs="+", default=NAMES)
    parser.add_argument("--seconds", type=float, default=1)
    arguments = parser.parse_args()
    print_row("Model", "Exported, ms", "By hand, ms", "Ratio")
    print_row(*["---"] * 4)
    for name in arguments.models:
        model = arguments.zoo / f"{name}.h5"
        by_hand, sample = onnx_file(model, np.load(arguments.zoo / f"{name}.in.npy")[:1])
        with tempfile.TemporaryDirectory() as folder:
            exported = Path(folder) / "model.onnx"
            command = [BUILD / "kiln", "export", model, "--input-layout=nchw", "--quiet", "-o", exported]
            subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
            ours, theirs = milliseconds([exported, by_hand], sample, arguments.seconds)
        print_row(name, f"{ours:.3g}", f"{theirs:.3g}", f"{ours / theirs:.2f}")


if __name__ == "__main__":
    main()

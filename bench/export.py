"""Times Kiln's ONNX exports in ONNX Runtime against graphs laid out by hand, on one thread at batch 1.

The two take short turns, and a figure is the median processor time of a call, so other work matters little.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from checkout import kiln
from cpu import TOLERANCE, error_of
from cpu_engines import onnx_file, onnxruntime_session
from measure import median_milliseconds
from network import NAMES
from table import print_row

ROUNDS = 30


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
            kiln("export", model, "--input-layout=nchw", "-o", exported)
            calls = {str(file): onnxruntime_session(file, sample, 1) for file in (exported, by_hand)}
        if max(error_of(call, model) for call in calls.values()) > TOLERANCE:
            sys.exit(f"{name}: a graph's error is above {TOLERANCE}, so its time means nothing")
        turn = arguments.seconds / ROUNDS
        ours, theirs = median_milliseconds(calls, ROUNDS, turn, clock=time.thread_time).values()
        print_row(name, f"{ours:.3g}", f"{theirs:.3g}", f"{ours / theirs:.2f}")


if __name__ == "__main__":
    main()

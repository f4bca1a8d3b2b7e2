"""Times ONNX files in Kiln and in ONNX Runtime on the CPU, at batch 1, and prints a Markdown table.

Any other free size is 128. The error is the worst output's relative distance from ONNX Runtime's, and one above 1e-4
fails the run. export_pytorch.py writes files to try.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from checkout import import_kilnrt
from measure import median_milliseconds, worst_error
from table import print_row

PAUSE_SECONDS = 0.06  # so that the last engine's threads have stopped spinning
TOLERANCE = 1e-4


def make_feeds(session: Any, batch: int, length: int) -> dict[str, np.ndarray]:
    """Normal reals, token ids, and masks that hide the end of every sequence but the first."""
    random = np.random.default_rng(0)
    feeds: dict[str, np.ndarray] = {}
    for port in session.get_inputs():
        shape = [size if isinstance(size, int) else length if axis else batch for axis, size in enumerate(port.shape)]
        if "float" in port.type:
            feeds[port.name] = random.standard_normal(shape, np.float32)
        elif "mask" in port.name:
            feeds[port.name] = (np.arange(shape[1]) < shape[1] - 3 * np.arange(batch)[:, None]).astype(np.int64)
        else:
            feeds[port.name] = random.integers(1000, 20000, shape)
    return feeds


def compare(path: Path, threads: int, rounds: int) -> bool:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options)
    feeds = make_feeds(session, 1, 128)
    engine = import_kilnrt().build(path, device="cpu", threads=threads, shape={k: x.shape for k, x in feeds.items()})
    results = engine.predict(feeds)
    error = worst_error(results if isinstance(results, list) else [results], session.run(None, feeds))
    calls = {"ours": lambda: engine.predict(feeds), "theirs": lambda: session.run(None, feeds)}
    ours, theirs = median_milliseconds(calls, rounds, 0.5, PAUSE_SECONDS).values()
    print_row(path, f"{ours:.3g}", f"{theirs:.3g}", f"{theirs / ours:.2f}", f"{error:.0e}")
    return error <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    print_row("File", "Kiln, ms", "ONNX Runtime, ms", "ONNX Runtime ÷ Kiln", "Error")
    print_row(*["---"] * 5)
    failures = [path for path in arguments.files if not compare(path, arguments.threads, arguments.rounds)]
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

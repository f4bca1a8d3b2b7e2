"""Times Kiln against its peers on the CPU, at batch 1, and prints a Markdown table.

The engines take turns, so that a change in the machine's speed falls on all alike. A figure is the median milliseconds
of one call from Python. An error is the worst output's relative distance from Keras's, and one above 1e-4, in
any engine, fails the run.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
from cpu_engines import ENGINES, Call
from measure import expected_outputs, median_milliseconds, worst_error
from network import NAMES
from table import print_row

PAUSE_SECONDS = 0.06  # so that the last engine's threads have stopped spinning
TOLERANCE = 1e-4


def error_of(call: Call, model: Path) -> float:
    """Of the worst output, on the model's first sample."""
    return worst_error(call(), [expected[:1] for expected in expected_outputs(model)])


def print_table(arguments: argparse.Namespace, threads: int) -> bool:
    """Tells whether every engine was within the tolerance."""
    os.environ.update(TF_NUM_INTRAOP_THREADS=str(threads), TF_NUM_INTEROP_THREADS="1", TF_CPP_MIN_LOG_LEVEL="3")
    ours, *peers = arguments.engines
    print(f"\n{threads} thread{'s' * (threads > 1)}, milliseconds:\n")
    print_row("Model", *arguments.engines, "Best peer ÷ Kiln", "Kiln's error", "Worst peer's error")
    print_row(*["---"] * (len(peers) + 5))
    ratios = []
    all_errors: list[float] = []
    for name in arguments.models:
        model = arguments.zoo / f"{name}.h5"
        sample = np.load(model.with_suffix(".in.npy"))[:1]
        calls = {engine: ENGINES[engine](model, sample, threads) for engine in arguments.engines}
        errors = {engine: error_of(call, model) for engine, call in calls.items()}
        all_errors += errors.values()
        times = median_milliseconds(calls, arguments.rounds, arguments.seconds, PAUSE_SECONDS)
        ratios.append(min(times[peer] for peer in peers) / times[ours])
        worst = max(errors[peer] for peer in peers)
        print_row(
            name, *(f"{ms:.3g}" for ms in times.values()), f"{ratios[-1]:.2f}", f"{errors[ours]:.0e}", f"{worst:.0e}"
        )
    print_row("geometric mean", *[""] * len(arguments.engines), f"{statistics.geometric_mean(ratios):.2f}", "", "")
    return max(all_errors) <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="the folder that zoo.py wrote")
    parser.add_argument("--models", nargs="+", default=NAMES)
    parser.add_argument("--peers", nargs="+", choices=list(ENGINES)[1:], default=list(ENGINES)[1:])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5, help="turns for each engine")
    parser.add_argument("--seconds", type=float, default=0.15, help="the length of a turn")
    arguments = parser.parse_args()
    arguments.engines = ["kiln", *arguments.peers]
    if len(arguments.threads) == 1:
        if not print_table(arguments, arguments.threads[0]):
            sys.exit(f"an engine's error is above {TOLERANCE}, so its time means nothing")
        return
    for threads in arguments.threads:
        subprocess.run([sys.executable, *sys.argv, "--threads", str(threads)], check=True)


if __name__ == "__main__":
    main()

"""Times Kiln against its peers on the CPU, at batch 1, and prints a Markdown table.

The engines take turns, so that a change in the machine's speed falls on all alike. A figure is the median milliseconds
of one call from Python. An error is the relative distance of the first output from Keras's.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from cpu_engines import ENGINES, Call
from network import NAMES
from table import print_row

PAUSE_SECONDS = 0.06  # so that the last engine's threads have stopped spinning


def take_turn(call: Call, seconds: float) -> list[float]:
    time.sleep(PAUSE_SECONDS)
    warm = time.perf_counter() + seconds / 5
    while time.perf_counter() < warm:
        call()
    times: list[float] = []
    while sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def milliseconds(calls: dict[str, Call], rounds: int, seconds: float) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            times[name] += take_turn(call, seconds)
    return {name: statistics.median(values) * 1e3 for name, values in times.items()}


def error_of(call: Call, expected: np.ndarray) -> float:
    """Peers order and lay out their outputs as they like, so the nearest one of the right size counts."""
    distances = [np.linalg.norm(y.ravel() - expected.ravel()) for y in call() if y.size == expected.size]
    return float(min(distances) / np.linalg.norm(expected))


def print_table(arguments: argparse.Namespace, threads: int) -> None:
    os.environ.update(TF_NUM_INTRAOP_THREADS=str(threads), TF_NUM_INTEROP_THREADS="1", TF_CPP_MIN_LOG_LEVEL="3")
    ours, *peers = arguments.engines
    print(f"\n{threads} thread{'s' * (threads > 1)}, milliseconds:\n")
    print_row("Model", *arguments.engines, "Best peer ÷ Kiln", "Kiln's error", "Worst peer's error")
    print_row(*["---"] * (len(peers) + 5))
    ratios = []
    for name in arguments.models:
        sample, expected = (np.load(arguments.zoo / f"{name}.{part}.npy")[:1] for part in ("in", "out0"))
        calls = {engine: ENGINES[engine](arguments.zoo / f"{name}.h5", sample, threads) for engine in arguments.engines}
        errors = {engine: error_of(call, expected) for engine, call in calls.items()}
        times = milliseconds(calls, arguments.rounds, arguments.seconds)
        ratios.append(min(times[peer] for peer in peers) / times[ours])
        worst = max(errors[peer] for peer in peers)
        print_row(
            name, *(f"{ms:.3g}" for ms in times.values()), f"{ratios[-1]:.2f}", f"{errors[ours]:.0e}", f"{worst:.0e}"
        )
    print_row("geometric mean", *[""] * len(arguments.engines), f"{statistics.geometric_mean(ratios):.2f}", "", "")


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
        print_table(arguments, arguments.threads[0])
        return
    for threads in arguments.threads:
        subprocess.run([sys.executable, *sys.argv, "--threads", str(threads)], check=True)


if __name__ == "__main__":
    main()

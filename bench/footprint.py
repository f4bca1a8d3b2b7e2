"""Measures whole processes on the CPU, and prints Markdown tables: start-up against Keras, and a plan's peak memory.

Peak memory is the resident set, from GNU time (Debian's package `time`).
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from checkout import BUILD, kiln
from network import NAMES
from table import print_row

# The quickest way to a first prediction: no compilation, and no predict() loop.
KERAS = "import sys, {0} as k, numpy; print(k.models.load_model(sys.argv[1], compile=False)(numpy.load(sys.argv[2])))"


def measure(folder: Path, *command: object) -> tuple[float, float]:
    """Seconds, and the megabytes of the largest process."""
    report = folder / "time.txt"
    start = time.perf_counter()
    subprocess.run(["time", "-f", "%M", "-o", report, *map(str, command)], check=True, capture_output=True)
    return time.perf_counter() - start, int(report.read_text()) * 1024 / 1e6


def median_of(repeats: int, folder: Path, *command: object) -> tuple[float, float]:
    seconds, megabytes = zip(*(measure(folder, *command) for _ in range(repeats)), strict=True)
    return statistics.median(seconds), statistics.median(megabytes)


def one_sample(folder: Path, samples: Path) -> Path:
    np.save(folder / "sample.npy", np.load(samples)[:1])
    return folder / "sample.npy"


def print_start_up(folder: Path, model: Path, samples: Path, keras: str) -> None:
    sample = one_sample(folder, samples)
    ours = median_of(15, folder, BUILD / "kiln", "run", model, sample, "--device", "cpu")
    theirs = median_of(3, folder, sys.executable, "-c", KERAS.format(keras), model, sample)
    print(f"\nFrom {model.name} to a first prediction:\n")
    print_row("", "Kiln", keras, "Ratio")
    print_row(*["---"] * 4)
    print_row("seconds", f"{ours[0]:.3f}", f"{theirs[0]:.2f}", f"1/{theirs[0] / ours[0]:.0f}")
    print_row("peak MB", f"{ours[1]:.1f}", f"{theirs[1]:.0f}", f"1/{theirs[1] / ours[1]:.0f}")


def print_memory(folder: Path, zoo: Path) -> None:
    print("\nPeak MB of `kiln run PLAN`. The bound leaves out the activations, which would raise it:\n")
    print_row("Model", "FP32 weights", "Peak", "3 x weights + 10")
    print_row(*["---"] * 4)
    for name in NAMES:
        model, plan = zoo / f"{name}.h5", folder / "model.plan"
        kiln("build", model, "-o", plan, "--device", "cpu")
        weights = json.loads(kiln("inspect", model, "--json"))["parameters"] * 4 / 1e6
        _, peak = measure(folder, BUILD / "kiln", "run", plan, one_sample(folder, zoo / f"{name}.in.npy"))
        print_row(name, f"{weights:.1f}", f"{peak:.1f}", f"{3 * weights + 10:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="the folder that zoo.py wrote")
    parser.add_argument("--model", type=Path, help="the mini-Xception to start from; the default is the zoo's")
    parser.add_argument("--keras", choices=["keras", "tf_keras"], default="keras", help="old files need tf_keras")
    arguments = parser.parse_args()
    model = arguments.model or arguments.zoo / "mini_xception.h5"
    with tempfile.TemporaryDirectory() as folder:
        print_start_up(Path(folder), model, arguments.zoo / "mini_xception.in.npy", arguments.keras)
        print_memory(Path(folder), arguments.zoo)


if __name__ == "__main__":
    main()

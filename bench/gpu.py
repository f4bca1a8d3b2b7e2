"""Times Kiln beside its peers on the GPU, and prints Markdown tables. It makes the zoo first if that is missing.

A time is milliseconds for a batch whose data is on the GPU, launched back to back. An error is the largest relative
distance of an output from Keras's, at any batch size, and one above the tolerance, in Kiln or a peer, fails the run.
INT8 keeps every layer in INT8 whatever the error, since the zoo's random weights say nothing of accuracy.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gpu_engines import BATCHES, PEERS
from measure import expected_outputs, worst_error
from network import NAMES, calibration_for
from table import print_row

FOLDER = Path(__file__).parent
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "int8": 1}
# The peers round their logits and their softmax too. This is to catch one that computes another network.
PEER_TOLERANCE = 5e-2


@dataclass
class Result:
    ms: dict[int, float]
    error: float
    latency_ms: float = 0  # at batch 1, from host to host
    build_seconds: float = 0
    reduced_share: float = 0  # of the multiply-adds


def output_of(*words: object) -> str:
    return subprocess.run([str(word) for word in words], check=True, stdout=subprocess.PIPE, text=True).stdout


def plan_error(kiln: Path, plan: Path, model: Path, batches: list[int]) -> float:
    """Runs enough copies of the samples for every batch size to get its turn."""
    samples = np.load(model.with_suffix(".in.npy"))
    picks = np.arange(sum(batches)) % len(samples)
    np.save(plan.with_suffix(".npy"), samples[picks])
    output_of(kiln, "run", plan, plan.with_suffix(".npy"), "--save", plan.with_suffix(".npz"), "--quiet")
    got, want = list(np.load(plan.with_suffix(".npz")).values()), [y[picks] for y in expected_outputs(model)]
    parts = (slice(0, -1), slice(-1, None)) if len(picks) > 1 else (slice(None),)
    return max(worst_error([y[part] for y in got], [y[part] for y in want]) for part in parts)


def time_kiln(arguments: argparse.Namespace, model: Path) -> Result:
    kiln, batches = arguments.kiln, ",".join(map(str, arguments.batches))
    flags = ["--device", "cuda", "--precision", arguments.precision, "--batch", batches, "--tune", arguments.tune]
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.precision == "int8":
            np.save(f"{scratch}/data.npy", calibration_for(np.load(model.with_suffix(".in.npy"))))
            flags += ["--calibrate", f"{scratch}/data.npy", "--tolerance", TOLERANCES["int8"]]
        plan, start = Path(scratch) / "model.plan", time.perf_counter()
        output_of(kiln, "build", model, *flags, "--quiet", "-o", plan)
        seconds = time.perf_counter() - start
        profile = ["--profile"] * bool(arguments.profiles)
        printed = output_of(kiln, "bench", plan, "--batch", batches, "--seconds", 0.4, "--json", "--quiet", *profile)
        if arguments.profiles:
            (arguments.profiles / f"{model.stem}.{arguments.precision}.json").write_text(printed)
        rows = json.loads(printed)
        check = json.loads(output_of(kiln, "inspect", plan, "--json"))["plan"]["guard"]
        error = plan_error(kiln, plan, model, arguments.batches)
        times = {row["batch"]: row["compute_ms"] for row in rows}
        return Result(times, error, rows[0]["latency_ms"]["median"], seconds, check["reduced_share"] if check else 0)


def time_peer(peer: str, model: Path) -> Result:
    rows = json.loads(output_of(sys.executable, FOLDER / "gpu_engines.py", model, peer).splitlines()[-1])
    return Result({int(batch): row["ms"] for batch, row in rows.items()}, max(row["error"] for row in rows.values()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="the folder for zoo.py's models")
    parser.add_argument("--kiln", type=Path, default=FOLDER.parent / "build" / "kiln")
    parser.add_argument("--models", nargs="+", default=NAMES)
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, default=["cudnn", "inductor", "xla"], help="always in FP16"
    )
    parser.add_argument("--precision", choices=list(TOLERANCES), default="fp16")
    parser.add_argument("--tune", choices=["none", "quick", "full"], default="full")
    parser.add_argument("--batches", nargs="+", type=int, default=list(BATCHES), help="others need an empty --peers")
    parser.add_argument("--profiles", type=Path, help="a folder for each engine's JSON, with the time of each step")
    arguments = parser.parse_args()
    if arguments.peers and not set(arguments.batches) <= set(BATCHES):
        parser.error(f"the peers are timed at {BATCHES}")
    models = [arguments.zoo / f"{name}.h5" for name in arguments.models]
    if missing := [model.stem for model in models if not model.exists()]:
        output_of(sys.executable, FOLDER / "zoo.py", arguments.zoo, *missing)

    speedup = ["Best peer ÷ Kiln"] * bool(arguments.peers)
    peers_error = ["Worst peer's error"] * bool(arguments.peers)
    headings = [
        "Model",
        "Batch",
        "Kiln",
        *arguments.peers,
        *speedup,
        "Error",
        *peers_error,
        "Reduced",
        "Host to host",
        "Build, s",
    ]
    print_row(*headings)
    print_row(*["---"] * len(headings))
    passed = True
    for model in models:
        ours, peers = time_kiln(arguments, model), [time_peer(peer, model) for peer in arguments.peers]
        passed &= ours.error <= TOLERANCES[arguments.precision] and all(peer.error <= PEER_TOLERANCE for peer in peers)
        for batch in arguments.batches:
            times = [f"{result.ms[batch]:.3g}" for result in (ours, *peers)]
            ratio = [f"{min(peer.ms[batch] for peer in peers) / ours.ms[batch]:.1f}"] if peers else []
            once = [
                f"{ours.error:.1e}",
                *([f"{max(peer.error for peer in peers):.1e}"] if peers else []),
                f"{ours.reduced_share:.0%}",
                f"{ours.latency_ms:.3g}",
                f"{ours.build_seconds:.0f}",
            ]
            print_row(model.stem, batch, *times, *ratio, *(once if batch == arguments.batches[0] else [""] * len(once)))
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())

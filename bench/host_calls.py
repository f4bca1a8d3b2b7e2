"""Times whole calls on the GPU as a user makes them, from pageable NumPy arrays to NumPy arrays, in FP16.

It makes the models and the pictures that the folder lacks, builds the plans side by side, and prints a Markdown table
of milliseconds, with the kernels' own in brackets. With --before, another checkout builds the same plans and makes the
same calls, in turns with this one. A result that is not Keras's fails the run.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from folder import fill_folder, seconds_of
from measure import expected_outputs, median_milliseconds, worst_error
from network import NAMES
from table import print_row

HERE = Path(__file__).resolve().parent
TOLERANCE = 2e-2
PICTURE_SIZE, JPEG_QUALITY = (500, 375), 75


@dataclass(frozen=True)
class Plan:
    model: str
    batches: str  # empty for the default
    tunes: bool = False  # only where the kernels decide the time

    @property
    def sizes(self) -> list[int]:
        return [int(size) for size in self.batches.split(",")]

    def path(self, folder: Path, checkout: Path) -> Path:
        return folder / checkout.name / f"{self.model}-{self.batches or 'default'}.plan"


@dataclass(frozen=True)
class Work:
    plan: Plan
    samples: int
    form: str = "FP32"

    def __str__(self) -> str:
        return f"{self.plan.model}, {self.samples} {self.form}" + ("" if self.plan.batches else ", default plan")


MOBILENET, RESNET = Plan("mobilenet_v2", "1,64", tunes=True), Plan("resnet50", "1,64", tunes=True)
DETECTOR, UPSCALER, SEGMENTER = Plan("detector", "1,16"), Plan("upscaler", "1,8"), Plan("segmenter", "1,8")
LATENCY_PLANS = {name: Plan(name, "1") for name in NAMES} | {"mobilenet_v2": MOBILENET, "resnet50": RESNET}
WORKS = [
    *(Work(MOBILENET, 64, form) for form in ("FP32", "FP32, pinned", "FP64", "uint8", "pictures", "pictures, 500×375")),
    Work(MOBILENET, 2048),
    Work(RESNET, 64),
    *(Work(plan, n, "FP32, out=") for plan in (DETECTOR, UPSCALER, SEGMENTER) for n in plan.sizes),
    Work(UPSCALER, 8),
    Work(LATENCY_PLANS["mini_xception"], 1, "PyTorch, the host's time"),
    *(Work(plan, 1) for plan in LATENCY_PLANS.values()),
    *(Work(Plan("mobilenet_v2", batches, tunes=bool(batches)), 256) for batches in ("", "256")),
    *(Work(Plan("dense", batches, tunes=bool(batches)), 4096) for batches in ("", "4096")),
]


# ---- In a process of its own for each checkout


def host_milliseconds(call: Callable[[], object], torch: Any) -> float:
    """Of short bursts that start on an idle GPU, so that no call waits for room in its queue."""
    bursts = []
    for _ in range(50):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(20):
            result = call()  # noqa: F841, since a caller holds one result while the next is made
        bursts.append((time.perf_counter() - start) / 20)
    return float(np.median(bursts)) * 1e3


def prepare_call(engine: Any, work: Work, x: np.ndarray, want: list[np.ndarray]) -> Callable[[], Any]:
    """Where it changes the data, it changes `want` to what the engine makes of the same data as plain floats."""
    levels = np.rint((x[:64] + 1) * 127.5).astype(np.uint8)
    if work.form in ("uint8", "pictures"):
        want[:] = [engine.predict(levels / np.float32(127.5) - 1)]
        return functools.partial(engine.predict if work.form == "uint8" else engine.predict_images, levels)
    if work.form == "pictures, 500×375":
        pictures = [np.resize(picture, (*PICTURE_SIZE[::-1], 3)) for picture in levels]
        want[:] = [np.concatenate([engine.predict_frame(picture) for picture in pictures])]
        return functools.partial(engine.predict_images, pictures)
    if work.form == "FP32, out=":
        return functools.partial(engine.predict, x, out=np.zeros_like(want[0]))
    if work.form == "FP32, pinned" or work.form.startswith("PyTorch"):
        import torch

        tensor = torch.from_numpy(x)
        return functools.partial(
            engine.predict, tensor.pin_memory().numpy() if "pinned" in work.form else tensor.cuda()
        )
    return functools.partial(engine.predict, x.astype(np.float64) if work.form == "FP64" else x)


def time_work(engine: Any, work: Work, folder: Path, seconds: float) -> dict[str, float]:
    model = folder / f"{work.plan.model}.h5"
    samples = np.load(model.with_suffix(".in.npy"))
    picks = np.arange(work.samples) % len(samples)
    want = [y[picks] for y in expected_outputs(model)]
    call = prepare_call(engine, work, samples[picks], want)
    got = call()
    if work.form.startswith("PyTorch"):
        return {"ms": host_milliseconds(call, sys.modules["torch"]), "error": worst_error([got.cpu().numpy()], want)}
    ends = [0, -1]  # comparing all of a large result would take longer than timing it
    error = worst_error([y[ends] for y in (got if isinstance(got, list) else [got])], [y[ends] for y in want])
    result = {"ms": median_milliseconds({"": call}, 1, seconds)[""], "error": error}
    if work.form == "FP32" and work.samples <= 64:
        result["kernels"] = sys.modules["kilnrt"].bench(engine, batch=work.samples, seconds=seconds)["compute_ms"]
    return result


def serve(folder: Path, checkout: Path, seconds: float) -> None:
    """Answers each number of a work on standard input with a line of JSON."""
    os.environ["KILN_LIBRARY_PATH"] = str(checkout / "build")
    sys.path.insert(0, str(checkout / "python"))
    import kilnrt

    load = functools.cache(lambda plan: kilnrt.load(plan.path(folder, checkout), device="cuda"))
    for line in sys.stdin:
        work = WORKS[int(line)]
        print(json.dumps(time_work(load(work.plan), work, folder, seconds)), flush=True)


# ---- In the first process


def run(*words: object) -> float:
    return seconds_of([str(word) for word in words])


def build(plan: Plan, folder: Path, checkout: Path, tune: str) -> None:
    if plan.path(folder, checkout).exists():
        return
    flags = ["--device", "cuda", "--precision", "fp16", "--tune", tune if plan.tunes else "none", "--quiet"]
    flags += ["--batch", plan.batches] * bool(plan.batches) + ["--preprocess", "tf"] * (plan == MOBILENET)
    plan.path(folder, checkout).parent.mkdir(exist_ok=True)
    run(checkout / "build/kiln", "build", folder / f"{plan.model}.h5", *flags, "-o", plan.path(folder, checkout))


def prepare_model(model: str, plans: list[Plan], folder: Path, checkouts: list[Path], tune: str) -> None:
    if not (folder / f"{model}.out0.npy").exists():
        run("env", "OMP_NUM_THREADS=2", sys.executable, HERE / "zoo.py", folder, model)
    builds = [(plan, checkout) for plan in plans if plan.model == model for checkout in checkouts]
    with ThreadPoolExecutor(len(builds)) as pool:
        list(pool.map(lambda pair: build(pair[0], folder, pair[1], tune), builds))


def ask(server: "subprocess.Popen[str]", work: Work) -> Any:
    assert server.stdin and server.stdout
    print(WORKS.index(work), file=server.stdin, flush=True)
    return json.loads(server.stdout.readline())


def describe(result: dict[str, float]) -> str:
    return f"{result['ms']:.3g}" + (f" ({result['kernels']:.3g})" if "kernels" in result else "")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the models, the plans and the pictures")
    parser.add_argument("--before", type=Path, help="another checkout, with its build folder")
    parser.add_argument("--models", nargs="+", help="time only these")
    parser.add_argument("--tune", choices=["none", "quick"], default="none", help="where the kernels decide the time")
    parser.add_argument("--seconds", type=float, default=0.1, help="for each timing")
    parser.add_argument("--pictures", type=int, default=20_000, help="how many JPEGs `kiln run` gets")
    parser.add_argument("--serve", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    folder = arguments.folder
    if arguments.serve:
        serve(folder, arguments.serve, arguments.seconds)
        return 0
    checkouts = [HERE.parent] + ([arguments.before.resolve()] if arguments.before else [])
    works = [work for work in WORKS if not arguments.models or work.plan.model in arguments.models]
    plans = list(dict.fromkeys(work.plan for work in works))
    folder.mkdir(parents=True, exist_ok=True)
    pictures = folder / f"{arguments.pictures}-pictures"
    runs_pictures = MOBILENET in plans and arguments.pictures
    with ThreadPoolExecutor(len(plans) + 1) as pool:
        models = dict.fromkeys(plan.model for plan in plans)
        tasks = [pool.submit(prepare_model, model, plans, folder, checkouts, arguments.tune) for model in models]
        if runs_pictures and not pictures.exists():
            fill_folder(pictures, arguments.pictures, PICTURE_SIZE, JPEG_QUALITY)
        for task in tasks:
            task.result()

    print_row("Work", "Now, ms", *["Before, ms"] * bool(arguments.before), "Error")
    print_row(*["---"] * (len(checkouts) + 2))
    command = [sys.executable, __file__, str(folder), "--seconds", str(arguments.seconds), "--serve"]
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or the comparisons would leave threads spinning on every core
    servers = [subprocess.Popen([*command, str(each)], stdin=-1, stdout=-1, text=True) for each in checkouts]
    passed = True
    for work in works:
        results = [ask(server, work) for server in servers]
        passed &= results[0]["error"] <= TOLERANCE
        print_row(work, *map(describe, results), f"{results[0]['error']:.1e}")
    for server in servers:
        server.communicate()

    if runs_pictures:
        times = [
            run(each / "build/kiln", "run", MOBILENET.path(folder, each), pictures, "--top=1") for each in checkouts
        ]
        print_row(f"mobilenet_v2, `kiln run` on {arguments.pictures} JPEGs", *(f"{1e3 * s:.0f}" for s in times), "")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())

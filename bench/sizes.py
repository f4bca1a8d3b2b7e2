"""What dynamic shapes cost, against plans that are fixed at each size.

    sizes.py unet.keras NxHxWx3 H=320,W=320 H=640,W=640 --step 16

For each size it prints the time of a fixed plan, the times of a plan with free sizes that is untuned and of one that
is tuned for the sizes, both as ratios to it, and what the first run at that size costs more than later ones. It then
follows the process's memory through many different sizes. The model must have one input.

On a GPU the times are the device's, and the cost of a first run is the caller's. To show that a new size needs no
compiler, save the plans with `--plans DIR --only plans`, and measure them with KILN_CUDA_NVRTC set to no file.
"""

import argparse
import itertools
import math
import os
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from checkout import import_kilnrt
from measure import median_milliseconds, worst_error

Sizes = dict[str, int]
TOLERANCES = {"fp32": 1e-3, "fp16": 2e-2}  # between two plans of one model, which may use different kernels


def parse_sizes(text: str) -> Sizes:
    return {name: int(value) for name, value in (pair.split("=") for pair in text.split(","))}


def dims_at(shape: str, sizes: Sizes, samples: int = 1) -> list[int]:
    return [{"N": samples, **sizes}[word] if word.isalpha() else int(word) for word in shape.split("x")]


def data_for(engine: Any, dims: list[int]) -> np.ndarray:
    dtype, random = engine.inputs[0].dtype, np.random.default_rng(0)
    return (random.uniform(-1, 1, dims) if dtype.kind == "f" else random.integers(1, 100, dims)).astype(dtype)


def milliseconds(call: Callable[[], object], clock: Callable[[], float]) -> float:
    start = clock()
    call()
    return 1e3 * (clock() - start)


def as_list(results: Any) -> list[np.ndarray]:
    return results if isinstance(results, list) else [results]


def fixed_shape(shape: str, text: str) -> str:
    return "x".join(["N", *map(str, dims_at(shape, parse_sizes(text))[1:])])


def engine_for(options: argparse.Namespace, shape: str, sizes: list[str] | None = None) -> Any:
    kilnrt, where = import_kilnrt(), {"device": options.device, "threads": options.threads}
    build = partial(kilnrt.build, options.model, shape=shape, sizes=sizes, precision=options.precision, **where)
    if not options.plans:
        return build(tune=options.tune)
    plan = options.plans / "-".join([Path(options.model).stem, options.precision, options.tune, shape, *(sizes or [])])
    if not plan.exists():
        build(tune=options.tune).save(plan)
    return kilnrt.load(plan, **where)


def save_plans(options: argparse.Namespace) -> None:
    """Builds that time nothing run side by side."""
    fixed = [(fixed_shape(options.shape, text),) for text in options.sizes]
    wanted = [(options.shape,), (options.shape, options.sizes), *fixed]
    with ThreadPoolExecutor(len(wanted) if options.tune == "none" else 1) as pool:
        list(pool.map(lambda arguments: engine_for(options, *arguments), wanted))


def device_milliseconds(engines: dict[str, Any], sizes: Sizes, options: argparse.Namespace) -> dict[str, float]:
    bench = partial(import_kilnrt().bench, seconds=options.seconds)
    rounds = [
        [bench(engine, sizes=None if name == "fixed" else sizes)["compute_ms"] for name, engine in engines.items()]
        for _ in range(options.rounds)
    ]
    return dict(zip(engines, np.median(rounds, axis=0), strict=True))


def compare_times(options: argparse.Namespace) -> None:
    """A run on no samples pays for a new size and for nothing else, so it shows that cost free of the run's noise."""
    clock = time.process_time if options.cpu_time else time.perf_counter
    untuned, tuned = engine_for(options, options.shape), engine_for(options, options.shape, options.sizes)
    all_sizes = [parse_sizes(text) for text in options.sizes]
    # The context's memory grows first, at a size that is not timed.
    beyond = {name: max(sizes[name] for sizes in all_sizes) + options.step for name in all_sizes[0]}
    untuned(data_for(untuned, dims_at(options.shape, beyond)))
    print(f"{'sizes':<18}{'fixed ms':>10}{'untuned':>9}{'tuned':>8}{'new size ms':>13}{'first run, more ms':>20}")
    for text, sizes in zip(options.sizes, all_sizes, strict=True):
        x = data_for(untuned, dims_at(options.shape, sizes))
        fixed = engine_for(options, fixed_shape(options.shape, text))
        setup = milliseconds(partial(untuned, x[:0]), clock)
        first = setup + milliseconds(partial(untuned, x), clock)
        engines = {"fixed": fixed, "untuned": untuned, "tuned": tuned}
        error = max(worst_error(as_list(engine(x)), as_list(fixed(x))) for engine in (untuned, tuned))
        if not error <= TOLERANCES[options.precision]:
            raise SystemExit(f"at {text} the plans differ by {error:.2g}")
        calls = {name: partial(engine, x) for name, engine in engines.items()}
        ms = median_milliseconds(calls, options.rounds, options.seconds, clock=clock)
        more = first - ms["untuned"]
        if options.device != "cpu":
            ms = device_milliseconds(engines, sizes, options)
        ratios = f"{ms['untuned'] / ms['fixed']:>9.2f}{ms['tuned'] / ms['fixed']:>8.2f}"
        print(f"{text:<18}{ms['fixed']:>10.3f}{ratios}{setup:>13.1f}{more:>20.1f}", flush=True)


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def device_megabytes() -> float:
    """Of all processes, on the first GPU."""
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query).split()[0]) * 2**20 / 1e6


def follow_memory(engine: Any, options: argparse.Namespace) -> None:
    """The largest size comes first, so any later growth is not the working memory's."""
    names = list(parse_sizes(options.sizes[0]))
    side = math.ceil(options.count ** (1 / len(names)))
    steps = itertools.product(range(side * options.step, 0, -options.step), repeat=len(names))
    for done, values in enumerate(itertools.islice(steps, options.count), 1):
        samples = int((done - 1) % options.run_every == 0)
        engine(data_for(engine, dims_at(options.shape, dict(zip(names, values, strict=True)), samples)))
        if done in (1, options.count // 10, options.count // 2, options.count):
            on_device = "" if options.device == "cpu" else f", {device_megabytes():.0f} MB on the GPU"
            print(f"after {done} sizes: {resident_megabytes():.0f} MB resident{on_device}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("shape", help="with letters for the free sizes, and N first")
    parser.add_argument("sizes", nargs="+")
    parser.add_argument("--step", type=int, default=1, help="of which the model needs its sizes to be multiples")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=list(TOLERANCES), default="fp32")
    parser.add_argument("--tune", default="quick")
    parser.add_argument("--plans", type=Path, help="a folder in which to keep the plans between runs")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cpu-time", action="store_true", help="count processor time, for a busy machine")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="of each turn")
    parser.add_argument("--count", type=int, default=1000, help="of different sizes for the memory")
    parser.add_argument("--run-every", type=int, default=1, help="of those; the others get a batch of no samples")
    parser.add_argument("--only", choices=["plans", "times", "memory"])
    options = parser.parse_args()
    if options.only == "plans":
        save_plans(options)
    if options.only in (None, "memory"):
        follow_memory(engine_for(options, options.shape), options)
    if options.only in (None, "times"):
        compare_times(options)


if __name__ == "__main__":
    main()

"""What dynamic shapes cost, against plans that are fixed at each size.

    sizes.py unet.keras NxHxWx3 H=320,W=320 H=640,W=640 --step 16

For each size it prints the time of a fixed plan, the times of a plan with free sizes that is untuned and of one that
is tuned for the sizes, both as ratios to it, and what the first run at that size costs more than later ones. It then
follows the process's memory through many different sizes. The model must have one input.
"""

import argparse
import itertools
import math
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from checkout import import_kilnrt
from measure import median_milliseconds, worst_error

Sizes = dict[str, int]
TOLERANCE = 1e-3  # between two plans of one model, which may use different kernels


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


def compare_times(build: Callable[..., Any], options: argparse.Namespace) -> None:
    """A run on no samples pays for a new size and for nothing else, so it shows that cost free of the run's noise."""
    clock = time.process_time if options.cpu_time else time.perf_counter
    untuned, tuned = build(shape=options.shape), build(shape=options.shape, sizes=options.sizes)
    all_sizes = [parse_sizes(text) for text in options.sizes]
    # The context's memory grows first, at a size that is not timed.
    beyond = {name: max(sizes[name] for sizes in all_sizes) + options.step for name in all_sizes[0]}
    untuned(data_for(untuned, dims_at(options.shape, beyond)))
    print(f"{'sizes':<18}{'fixed ms':>10}{'untuned':>9}{'tuned':>8}{'new size ms':>13}{'first run, more ms':>20}")
    for text, sizes in zip(options.sizes, all_sizes, strict=True):
        x = data_for(untuned, dims_at(options.shape, sizes))
        fixed = build(shape="x".join(["N", *map(str, x.shape[1:])]))
        setup = milliseconds(partial(untuned, x[:0]), clock)
        first = setup + milliseconds(partial(untuned, x), clock)
        engines = {"fixed": fixed, "untuned": untuned, "tuned": tuned}
        error = max(worst_error(as_list(engine(x)), as_list(fixed(x))) for engine in (untuned, tuned))
        if not error <= TOLERANCE:
            raise SystemExit(f"at {text} the plans differ by {error:.2g}")
        calls = {name: partial(engine, x) for name, engine in engines.items()}
        ms = median_milliseconds(calls, options.rounds, options.seconds, clock=clock)
        ratios = f"{ms['untuned'] / ms['fixed']:>9.2f}{ms['tuned'] / ms['fixed']:>8.2f}"
        print(f"{text:<18}{ms['fixed']:>10.1f}{ratios}{setup:>13.1f}{first - ms['untuned']:>20.1f}", flush=True)


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def follow_memory(engine: Any, options: argparse.Namespace) -> None:
    """The largest size comes first, so any later growth is not the working memory's."""
    names = list(parse_sizes(options.sizes[0]))
    side = math.ceil(options.count ** (1 / len(names)))
    steps = itertools.product(range(side * options.step, 0, -options.step), repeat=len(names))
    for done, values in enumerate(itertools.islice(steps, options.count), 1):
        samples = int((done - 1) % options.run_every == 0)
        engine(data_for(engine, dims_at(options.shape, dict(zip(names, values, strict=True)), samples)))
        if done in (1, options.count // 10, options.count // 2, options.count):
            print(f"after {done} sizes: {resident_megabytes():.0f} MB resident", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("shape", help="with letters for the free sizes, and N first")
    parser.add_argument("sizes", nargs="+")
    parser.add_argument("--step", type=int, default=1, help="of which the model needs its sizes to be multiples")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--cpu-time", action="store_true", help="count processor time, for a busy machine")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="of each turn")
    parser.add_argument("--count", type=int, default=1000, help="of different sizes for the memory")
    parser.add_argument("--run-every", type=int, default=1, help="of those; the others get a batch of no samples")
    parser.add_argument("--only", choices=["times", "memory"])
    options = parser.parse_args()
    build = partial(import_kilnrt().build, options.model, device=options.device, threads=options.threads)
    if options.only != "times":
        follow_memory(build(shape=options.shape), options)
    if options.only != "memory":
        compare_times(build, options)


if __name__ == "__main__":
    main()

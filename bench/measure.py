"""The one measure of error and the one timing loop, for Kiln and its peers alike."""

import itertools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np


def expected_outputs(model: Path) -> list[np.ndarray]:
    """What Keras gave for a zoo model's samples, for every output."""
    paths = (model.with_suffix(f".out{index}.npy") for index in itertools.count())
    return [np.load(path) for path in itertools.takewhile(Path.exists, paths)]


def worst_error(got: Sequence[np.ndarray], want: Sequence[np.ndarray]) -> float:
    """The greatest ‖got − want‖ / ‖want‖ of any output. It is infinite for a NaN, so that no comparison passes it."""
    errors = [
        np.linalg.norm(np.ravel(y).astype("float64") - np.ravel(expected)) / np.linalg.norm(expected)
        for y, expected in zip(got, want, strict=True)
    ]
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))


def median_milliseconds(
    calls: Mapping[str, Callable[[], object]],
    rounds: int,
    seconds: float,
    pause: float = 0,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """The median time of each call. They take turns, so that a change in the machine's speed falls on all alike.

    A turn sleeps for `pause`, warms up for a fifth of `seconds`, and then times at least one call, for `seconds`.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _, (name, call) in itertools.product(range(rounds), calls.items()):
        time.sleep(pause)
        warm = clock() + seconds / 5
        while clock() < warm:
            call()
        end = clock() + seconds
        while True:
            start = clock()
            call()
            stop = clock()
            times[name].append(stop - start)
            if stop >= end:
                break
    return {name: statistics.median(taken) * 1e3 for name, taken in times.items()}

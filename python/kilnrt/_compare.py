"""The user's own Keras beside Kiln, on the user's own data."""

import statistics
import time
from typing import Any, Callable, List, NamedTuple, Optional, Sequence

import numpy as np

from ._build import build
from ._errors import AccuracyError, ArgumentError, UnsupportedError
from ._structs import PRECISIONS
from ._tensors import flatten


class Timing(NamedTuple):
    """One row of a comparison. A precision that cannot be built has only its `problem`."""

    name: str
    milliseconds: Optional[float] = None
    speedup: Optional[float] = None
    error: Optional[float] = None  # of the worst output, relative to Keras's
    problem: Optional[str] = None


class Comparison(List[Timing]):
    """Prints as a table."""

    def __repr__(self) -> str:
        lines = [f"{'':12}{'ms per call':>12}{'speed-up':>10}{'error':>10}"]
        for row in self:
            figures = row.problem or f"{row.milliseconds:12.3f}{row.speedup:9.1f}x{row.error:10.1e}"
            lines.append(f"{row.name:12}{figures}")
        return "\n".join(lines)


def _milliseconds(call: Callable[[Any], Any], x: Any, seconds: float) -> float:
    times: List[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call(x)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def _error(got: Any, want: Any) -> float:
    pairs = [(np.asarray(a, np.float64), np.asarray(b, np.float64)) for a, b in zip(flatten(got), flatten(want))]
    return float(np.max([np.linalg.norm(a - b) / max(float(np.linalg.norm(b)), 1e-30) for a, b in pairs]))


def compare(
    model: Any, x: Any, *, precisions: Sequence[str] = PRECISIONS, seconds: float = 1, **options: Any
) -> Comparison:
    """Times a live Keras model on the batch `x`, and then an engine of each precision, from host memory to host memory.

    Keras runs through predict_on_batch, its quickest call. INT8 is calibrated on `x` unless `calibrate` is given.
    """
    if not hasattr(model, "predict_on_batch"):
        raise TypeError("compare needs a live Keras model; for a file, use bench and verify")
    changes_pixels = any(options.get(name) is not None for name in ("scale", "mean", "std", "colour"))
    changes_pixels |= options.get("preprocess") not in (None, "raw")
    if changes_pixels and np.asarray(flatten(x)[0]).dtype.kind == "u":
        raise ArgumentError("Keras would get these pixels unscaled, and Kiln scaled; give them as prepared floats")
    want = model.predict_on_batch(x)
    baseline = _milliseconds(model.predict_on_batch, x, seconds)
    rows = Comparison([Timing("keras", baseline, 1.0, 0.0)])
    options = {"batch": len(flatten(x)[0]), **options}
    if len(flatten(x)) == 1 and "shape" not in options:
        options["shape"] = (None, *np.shape(flatten(x)[0])[1:])
    for precision in precisions:
        try:
            engine = build(model, precision=precision, **{"calibrate": x if precision == "int8" else None, **options})
        except (AccuracyError, UnsupportedError) as error:
            if precision == "fp32":
                raise
            rows.append(Timing(f"kiln {precision}", problem=str(error)))
            continue
        worst = _error(engine.predict(x), want)
        milliseconds = _milliseconds(engine.predict, x, seconds)
        rows.append(Timing(f"kiln {precision}", milliseconds, baseline / milliseconds, worst))
    return rows

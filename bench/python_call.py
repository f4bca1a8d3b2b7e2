"""What a call from Python adds to the C call: python_call.py MODEL [DEVICE]

Takes turns timing Engine.predict and kiln_bench's own single calls, on one sample, and prints the medians.
"""

import statistics
import sys

import numpy as np
from checkout import import_kilnrt
from measure import median_milliseconds

ROUNDS, SECONDS = 9, 0.05


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    kilnrt = import_kilnrt()
    engine = kilnrt.build(sys.argv[1], device=sys.argv[2] if len(sys.argv) > 2 else None, threads=1)
    arrays = [np.ones([size or 1 for size in port.shape], port.dtype) for port in engine.inputs]
    x = arrays[0] if len(arrays) == 1 else arrays
    from_c, from_python = [], []
    for _ in range(ROUNDS):
        from_c.append(1e3 * kilnrt.bench(engine, seconds=SECONDS)["latency_ms"]["median"])
        turn = median_milliseconds({"predict": lambda: engine.predict(x)}, rounds=1, seconds=SECONDS)
        from_python.append(1e3 * turn["predict"])
    c, python = statistics.median(from_c), statistics.median(from_python)
    print(f"{engine.device}: C {c:.1f} us, Python {python:.1f} us, added {python - c:.1f} us")


if __name__ == "__main__":
    main()

"""What a call from Python adds to the C call: python_call.py MODEL [DEVICE]

Takes turns timing Engine.predict and kiln_bench's own single calls, on one sample, and prints the medians.
"""

import statistics
import sys
import time

import kilnrt
import numpy as np

ROUNDS, CALLS = 9, 500


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    engine = kilnrt.build(sys.argv[1], device=sys.argv[2] if len(sys.argv) > 2 else None, threads=1)
    arrays = [np.ones([size or 1 for size in port.shape], port.dtype) for port in engine.inputs]
    x = arrays[0] if len(arrays) == 1 else arrays
    from_c, from_python = [], []
    for _ in range(ROUNDS):
        from_c.append(1e3 * kilnrt.bench(engine, seconds=0.05)["latency_ms"]["median"])
        times = []
        for _ in range(CALLS):
            start = time.perf_counter()
            engine.predict(x)
            times.append(time.perf_counter() - start)
        from_python.append(1e6 * statistics.median(times))
    c, python = statistics.median(from_c), statistics.median(from_python)
    print(f"{engine.device}: C {c:.1f} us, Python {python:.1f} us, added {python - c:.1f} us")


if __name__ == "__main__":
    main()

"""Times INT8 on the CPU at batch 1: Kiln against ONNX Runtime, LiteRT and its own FP32. Prints a Markdown table.

Every engine is calibrated on the same generated samples, with a scale for each filter, and takes and gives floats.
Kiln is given a tolerance of 1, so that no layer falls back to FP32. An error is that of the worst output, with random
weights, and one above that tolerance, in any engine, fails the run.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import cpu_engines
import numpy as np
from cpu import PAUSE_SECONDS, error_of
from cpu_engines import Call
from measure import median_milliseconds
from network import NAMES, calibration_for
from table import print_row

TOLERANCE = 1


def kiln(model: Path, sample: np.ndarray, threads: int) -> Call:
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder) / "calibration.npy"
        np.save(data, calibration_for(sample))
        return cpu_engines.kiln(
            model, sample, threads, "--precision", "int8", "--calibrate", data, "--tolerance", TOLERANCE
        )


def onnxruntime(model: Path, sample: np.ndarray, threads: int) -> Call:
    """Unsigned inputs and signed weights, which is its fastest form on x86."""
    import cpu_onnx
    from onnxruntime import quantization
    from onnxruntime.quantization.shape_inference import quant_pre_process

    source, planar = cpu_engines.onnx_file(model, sample)
    path = model.with_suffix(".int8.onnx")
    feeds = iter({"image": cpu_onnx.as_input(x[None])} for x in calibration_for(sample))

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Any:
            return next(feeds, None)

    if not path.exists():
        with tempfile.TemporaryDirectory() as folder:
            prepared = Path(folder) / "prepared.onnx"
            quant_pre_process(source, prepared, skip_symbolic_shape=True)
            kinds = quantization.QuantType
            quantization.quantize_static(
                prepared, path, Reader(), per_channel=True, activation_type=kinds.QUInt8, weight_type=kinds.QInt8
            )
    return cpu_engines.onnxruntime_session(path, planar, threads)


def litert(model: Path, sample: np.ndarray, threads: int) -> Call:
    path = model.with_suffix(".int8.tflite")
    if not path.exists():
        import tensorflow as tf

        converter = cpu_engines.litert_converter(model, sample)
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([x[None]] for x in calibration_for(sample))
        path.write_bytes(converter.convert())
    return cpu_engines.litert_interpreter(path, sample, threads)


ENGINES = {"kiln": kiln, "onnxruntime": onnxruntime, "litert": litert, "kiln fp32": cpu_engines.kiln}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="the folder that zoo.py wrote")
    parser.add_argument("--models", nargs="+", default=NAMES)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=4, help="turns for each engine")
    parser.add_argument("--seconds", type=float, default=0.12, help="the length of a turn")
    arguments = parser.parse_args()
    print_row("Model", *ENGINES, "Best peer ÷ Kiln", "Errors of the first three")
    print_row(*["---"] * (len(ENGINES) + 3))
    ratios = []
    all_errors: list[float] = []
    for name in arguments.models:
        model = arguments.zoo / f"{name}.h5"
        sample = np.load(model.with_suffix(".in.npy"))[:1]
        calls = {key: make(model, sample, arguments.threads) for key, make in ENGINES.items()}
        all_errors += [error_of(call, model) for call in list(calls.values())[:3]]
        errors = ", ".join(f"{error:.0e}" for error in all_errors[-3:])
        times = median_milliseconds(calls, arguments.rounds, arguments.seconds, PAUSE_SECONDS)
        ratios.append(min(times["onnxruntime"], times["litert"]) / times["kiln"])
        print_row(name, *(f"{ms:.3g}" for ms in times.values()), f"{ratios[-1]:.2f}", errors)
    print_row("geometric mean", *[""] * len(ENGINES), f"{statistics.geometric_mean(ratios):.2f}", "")
    if max(all_errors) > TOLERANCE:
        sys.exit(f"an engine's error is above {TOLERANCE}, so its time means nothing")


if __name__ == "__main__":
    main()

"""The INT8 error of a trained classifier in Kiln, and in ONNX Runtime's quantize_static on the same data.

The data is random crops of a folder's photographs, scaled from -1 to 1: one half calibrates, and the other is compared
with FP32. ONNX Runtime gets the best of its calibration methods, with and without a scale for each filter.
"""

import argparse
import contextlib
import itertools
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from checkout import kiln
from measure import worst_error
from onnxruntime import quantization
from onnxruntime.quantization.shape_inference import quant_pre_process
from PIL import Image
from table import print_row

SAMPLES = 200


def crops(folder: Path, side: int) -> np.ndarray:
    generator, photographs = (
        np.random.default_rng(0),
        [Image.open(path).convert("RGB") for path in sorted(folder.iterdir())],
    )
    result = []
    for photograph in itertools.islice(itertools.cycle(photographs), 2 * SAMPLES):
        size = int(min(photograph.size) * generator.uniform(0.5, 1))
        x, y = (int(generator.integers(0, whole - size + 1)) for whole in photograph.size)
        result.append(np.asarray(photograph.crop((x, y, x + size, y + size)).resize((side, side))))
    return (np.array(result) / 127.5 - 1).astype("float32")


def run_onnx(path: Path, name: str, data: np.ndarray) -> np.ndarray:
    session = onnxruntime.InferenceSession(path)
    return np.concatenate([session.run(None, {name: sample[None]})[0] for sample in data])


def quantised(source: Path, name: str, data: np.ndarray, method: Any, per_channel: bool) -> Path:
    feeds = iter({name: sample[None]} for sample in data)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Any:
            return next(feeds, None)

    target = source.with_name("int8.onnx")
    quantization.quantize_static(source, target, Reader(), per_channel=per_channel, calibrate_method=method)
    return target


def score(got: np.ndarray, want: np.ndarray) -> tuple[float, float]:
    """The error, and the top-1 agreement."""
    return worst_error([got], [want]), float(np.mean(got.argmax(1) == want.argmax(1)))


def measure(model: Path, photographs: Path, folder: Path) -> list[str]:
    (port,) = json.loads(kiln("inspect", model, "--json"))["inputs"]
    calibration, test = np.split(crops(photographs, port["shape"][1]), 2)
    np.save(folder / "calibration.npy", calibration)
    np.save(folder / "test.npy", test)
    kiln("export", model, "-o", folder / "exported.onnx")
    quant_pre_process(folder / "exported.onnx", folder / "fp32.onnx", skip_symbolic_shape=True)
    want = run_onnx(folder / "fp32.onnx", port["name"], test)

    methods = [getattr(quantization.CalibrationMethod, name) for name in ("MinMax", "Percentile", "Entropy")]
    files = (
        quantised(folder / "fp32.onnx", port["name"], calibration, *way)
        for way in itertools.product(methods, (True, False))
    )
    cells = ["{:.3f}, {:.1%}".format(*min(score(run_onnx(file, port["name"], test), want) for file in files))]
    for flags in (["--tolerance", "10"], []):
        plan = folder / "int8.plan"
        kiln("build", model, "--precision", "int8", "--calibrate", folder / "calibration.npy", *flags, "-o", plan)
        kiln("run", plan, folder / "test.npy", "--save", folder / "got.npz")
        (got,) = np.load(folder / "got.npz").values()
        share = json.loads(kiln("inspect", plan, "--json"))["plan"]["guard"]["reduced_share"]
        cells.append("{:.3f}, {:.1%}; {:.0%} in INT8".format(*score(got, want), share))
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    arguments = parser.parse_args()
    print_row("Network", "ONNX Runtime", "Kiln, `--tolerance 10`", "Kiln, default tolerance")
    print_row(*["---"] * 4)
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):  # ONNX Runtime prints
            cells = measure(model, arguments.photographs, Path(folder))
        print_row(model.stem, *cells)


if __name__ == "__main__":
    main()

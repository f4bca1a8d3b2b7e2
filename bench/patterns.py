"""Times one pattern at a time on the CPU beside ONNX Runtime and OpenVINO, and prints a table, worst ratios first.

A figure is the median milliseconds of one call from Python, in FP32. ONNX Runtime runs what tf2onnx makes of
TensorFlow's frozen graph. OpenVINO runs both that and the frozen graph itself, and its figure is the better. A peer
that cannot load a pattern, or whose result is not TensorFlow's, has no figure for it. Such a result of Kiln's fails the
run. A pattern's files are written once, and kept in the folder.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import cpu_engines
import numpy as np
from cpu_engines import Call
from measure import median_milliseconds, worst_error
from table import print_row

PAUSE_SECONDS = 0.06  # so that the last engine's threads have stopped spinning
TOLERANCE = 1e-3  # a threshold or a cast may round the other way in a few elements
PEERS = ("onnxruntime", "openvino")


def without_xla(model: Any) -> None:
    """Keras wraps a grouped convolution in a call of XLA, which no converter reads."""
    for layer in model.layers:
        if getattr(layer, "groups", 1) > 1 and hasattr(layer, "convolution_op"):
            import tensorflow as tf

            layer.convolution_op = lambda x, kernel, strides=layer.strides: tf.nn.conv2d(x, kernel, strides, "SAME")


def write_pattern(stem: Path, pattern: Any) -> None:
    import keras
    import tensorflow as tf
    import tf2onnx
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    random, shape, function = np.random.default_rng(0), (1, *pattern.shape), pattern.function
    x = (random.uniform(-1, 1, shape) if pattern.dtype == "float32" else random.integers(0, 256, shape)).astype(
        pattern.dtype
    )
    if pattern.is_keras:
        port = keras.Input(pattern.shape, dtype=pattern.dtype)
        function = keras.Model(port, function(port))
        function.save(stem.with_suffix(".keras"))
    y = np.asarray(function(tf.constant(x)))
    if pattern.is_keras:
        without_xla(function)
    traced, specification = tf.function(lambda x: function(x)), tf.TensorSpec(shape, pattern.dtype, "x")
    frozen = convert_variables_to_constants_v2(traced.get_concrete_function(specification))
    stem.with_suffix(".pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    try:
        tf2onnx.convert.from_function(traced, [specification], opset=18, output_path=str(stem.with_suffix(".onnx")))
    except Exception as error:
        print(f"{stem.name}: tf2onnx cannot convert it: {error}", file=sys.stderr)
    np.savez(stem.with_suffix(".npz"), x=x, y=y)


def write_patterns(folder: Path, names: list[str] | None) -> list[str]:
    """Gives the names, which by default are all."""
    if names and all((folder / f"{name}.npz").exists() for name in names):
        return names
    from pattern_models import PATTERNS

    folder.mkdir(parents=True, exist_ok=True)
    for name in names or PATTERNS:
        if not (folder / f"{name}.npz").exists():
            write_pattern(folder / name, PATTERNS[name])
    return names or list(PATTERNS)


def open_engines(stem: Path, threads: int) -> dict[str, Call]:
    """A peer's key is its name, and then the kind of file that it runs."""
    with np.load(stem.with_suffix(".npz")) as arrays:
        x, y = arrays["x"], arrays["y"].astype("float64")
    model = stem.with_suffix(".keras" if stem.with_suffix(".keras").exists() else ".pb")
    calls = {"kiln": cpu_engines.kiln(model, x, threads)}
    if worst_error(calls["kiln"](), [y]) > TOLERANCE:
        sys.exit(f"{stem.name}: Kiln's error is above {TOLERANCE}, so its time means nothing")
    for peer, opener, suffix in (
        ("onnxruntime", cpu_engines.onnxruntime_session, ".onnx"),
        ("openvino", cpu_engines.openvino_request, ".onnx"),
        ("openvino", cpu_engines.openvino_request, ".pb"),
    ):
        try:
            call = opener(stem.with_suffix(suffix), x, threads)
            if worst_error(call(), [y]) > TOLERANCE:
                raise ValueError("its result is not TensorFlow's")
            calls[peer + suffix] = call
        except Exception as error:
            print(f"{stem.name}{suffix}: {peer} is left out: {' '.join(str(error).split())[:200]}", file=sys.stderr)
    return calls


def time_pattern(stem: Path, arguments: argparse.Namespace) -> dict[str, float]:
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    pause = PAUSE_SECONDS if arguments.threads > 1 else 0
    calls, best = open_engines(stem, arguments.threads), dict[str, float]()
    for key, milliseconds in median_milliseconds(calls, arguments.rounds, arguments.seconds, pause, clock).items():
        engine = key.split(".")[0]
        best[engine] = min(milliseconds, best.get(engine, milliseconds))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the patterns' files are kept")
    parser.add_argument("--patterns", nargs="+", help="names from pattern_models.py (default: all)")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3, help="turns for each engine")
    parser.add_argument("--seconds", type=float, default=0.04, help="the length of a turn")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time: for one thread on a busy machine")
    arguments = parser.parse_args()
    names = write_patterns(arguments.folder, arguments.patterns)
    times = {name: time_pattern(arguments.folder / name, arguments) for name in names}
    ratios = {
        name: min(row[peer] for peer in PEERS if peer in row) / row["kiln"]
        for name, row in times.items()
        if len(row) > 1
    }
    print_row("Pattern", "kiln", *PEERS, "Best peer ÷ Kiln")
    print_row(*["---"] * (len(PEERS) + 3))
    for name in sorted(times, key=lambda name: ratios.get(name, np.inf)):
        cells = (f"{times[name][engine]:.3g}" if engine in times[name] else "none" for engine in ("kiln", *PEERS))
        print_row(name, *cells, f"{ratios[name]:.2f}" if name in ratios else "")
    print_row("geometric mean", *[""] * (len(PEERS) + 1), f"{statistics.geometric_mean(ratios.values()):.2f}")


if __name__ == "__main__":
    main()

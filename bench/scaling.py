"""Builds networks with 10 times the layers of others, and prints how much longer that takes and how much more memory.

The time is the processor's, and the median of builds with `--tune none`. A machine's speed drifts, so the two sizes
take turns, at least three times and for 20 s. Peak memory is from GNU time.
"""

import argparse
import resource
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from checkout import BUILD
from table import print_row

SIDE, CHANNELS = 6, 4
generator = np.random.default_rng(0)


def node(name: str, op: str, *inputs: str, **attributes: str) -> str:
    """A node of a GraphDef, as text."""
    parts = [f'input: "{source}"' for source in inputs]
    parts += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items()]
    return f'node {{ name: "{name}" op: "{op}" {" ".join(parts)} }}\n'


def dims(*sizes: int) -> str:
    return " ".join(f"dim {{ size: {size} }}" for size in sizes)


def constant(name: str, low: float, high: float, *shape: int) -> str:
    values = ", ".join(f"{value:.3f}" for value in generator.uniform(low, high, shape).ravel())
    tensor = f"dtype: DT_FLOAT tensor_shape {{ {dims(*shape)} }} float_val: [{values}]"
    return node(name, "Const", value=f"tensor {{ {tensor} }}")


def block(name: str, source: str) -> str:
    """A convolution, a scale, a shift and a ReLU."""
    window = {"strides": "list { i: [1, 1, 1, 1] }", "padding": 's: "SAME"'}
    return (
        constant(f"{name}/kernel", -0.2, 0.2, 3, 3, CHANNELS, CHANNELS)
        + constant(f"{name}/gamma", 0.5, 1, CHANNELS)
        + constant(f"{name}/beta", 0.1, 1, CHANNELS)
        + node(f"{name}/conv", "Conv2D", source, f"{name}/kernel", **window)
        + node(f"{name}/scale", "Mul", f"{name}/conv", f"{name}/gamma")
        + node(f"{name}/shift", "BiasAdd", f"{name}/scale", f"{name}/beta")
        + node(name, "Relu", f"{name}/shift")
    )


def chain(count: int) -> Iterator[str]:
    for i in range(1, count + 1):
        yield block(f"x{i}", f"x{i - 1}")


def residual(count: int) -> Iterator[str]:
    yield constant("damping", 0.4, 0.5, CHANNELS)
    for i in range(1, count + 1):
        yield block(f"y{i}", f"x{i - 1}") + node(f"sum{i}", "AddV2", f"x{i - 1}", f"y{i}")
        yield node(f"x{i}", "Mul", f"sum{i}", "damping")


def wide(count: int) -> Iterator[str]:
    yield from (block(f"y{i}", "x0") for i in range(count))
    yield node("axis", "Const", value="tensor { dtype: DT_INT32 tensor_shape {} int_val: 3 }")
    yield node("joined", "ConcatV2", *(f"y{i}" for i in range(count)), "axis")


def children_seconds() -> float:
    """GNU time cuts its figures to hundredths, which is much of a small build."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def build(model: Path, flags: list[str]) -> tuple[float, float]:
    """Seconds and megabytes."""
    command = ["time", "-f", "%M", "-o", "time.txt", BUILD / "kiln", "build", model, "-qo", "model.plan", *flags]
    before = children_seconds()
    subprocess.run(list(map(str, command)), cwd=model.parent, check=True)
    return children_seconds() - before, int((model.parent / "time.txt").read_text()) * 1024 / 1e6


def take_turns(models: list[Path], flags: list[str]) -> np.ndarray:
    """The median seconds and megabytes of each model."""
    turns: list[list[tuple[float, float]]] = []
    while len(turns) < 3 or sum(turn[-1][0] for turn in turns) < 20:
        turns.append([build(model, flags) for model in models])
    return np.asarray(np.median(turns, axis=0))


def write_model(folder: Path, make: Callable[[int], Iterator[str]], count: int) -> Path:
    path, shape = folder / f"{count}.pbtxt", f"shape {{ {dims(-1, SIDE, SIDE, CHANNELS)} }}"
    path.write_text(node("x0", "Placeholder", shape=shape) + "".join(make(count)))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, default=1000, help="in the smaller network")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    print_row("Network", "Precision", "Seconds", "With 10× the layers", "Ratio", "MB", "With 10× the layers", "Ratio")
    print_row(*["---"] * 8)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        np.save(folder / "data.npy", generator.uniform(-1, 1, (5, SIDE, SIDE, CHANNELS)).astype("float32"))
        for make in (chain, residual, wide):
            models = [write_model(folder, make, arguments.blocks * times) for times in (1, 10)]
            for precision in ("fp32", "fp16", "int8"):
                flags = ["--tune=none", f"--device={arguments.device}", f"--precision={precision}"]
                flags += ["--calibrate=data.npy"] * (precision != "fp32")
                small, large = take_turns(models, flags)
                pairs = [(f"{a:.3g}", f"{b:.3g}", f"{b / a:.1f}") for a, b in zip(small, large, strict=True)]
                print_row(make.__name__, precision, *pairs[0], *pairs[1])


if __name__ == "__main__":
    main()

"""The GPU peers, in FP16, each as one graph launch with its batch norms folded.

cudnn     PyTorch on cuDNN: channels last, autotuned
inductor  the same network through torch.compile
autotune  inductor with max-autotune, and 1x1 convolutions as Triton products (minutes to compile)
xla       the same network through jax.jit, as one command buffer

As a script it times one peer on one model, so that each framework has a process and the GPU to itself.
"""

import argparse
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from measure import expected_outputs, median_milliseconds, worst_error
from network import Step, forward, read

PEERS = ("cudnn", "inductor", "autotune", "xla")
BATCHES = (1, 64)

# The first starts a run and returns its outputs; the second waits for them and returns them on the host.
Runner = tuple[Callable[[], Any], Callable[[Any], list[np.ndarray]]]


class TorchOps:
    spatial = (2, 3)

    def __init__(self) -> None:
        import torch

        self.torch, self.functional = torch, torch.nn.functional

    def pad(self, x: Any, pads: Any, value: float = 0.0) -> Any:
        return self.functional.pad(x, (*pads[1], *pads[0]), value=value)

    def padded(self, x: Any, window: Any, strides: Any, padding: str, value: float = 0.0) -> tuple[Any, Any]:
        """The input, and the padding that the op itself can do."""
        if padding != "same":
            return x, 0
        totals = [max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in zip(x.shape[2:], window, strides, strict=True)]
        if all(total % 2 == 0 for total in totals):
            return x, [total // 2 for total in totals]
        return self.pad(x, [(total // 2, total - total // 2) for total in totals], value), 0

    def conv(self, x: Any, kernel: Any, bias: Any, strides: Any, padding: str, depthwise: bool) -> Any:
        x, pad = self.padded(x, kernel.shape[2:], strides, padding)
        return self.functional.conv2d(x, kernel, bias, strides, pad, groups=x.shape[1] if depthwise else 1)

    def pool(self, x: Any, window: Any, strides: Any, padding: str, is_max: bool) -> Any:
        x, pad = self.padded(x, window, strides, padding, -6e4)
        if is_max:
            return self.functional.max_pool2d(x, window, strides, pad)
        return self.functional.avg_pool2d(x, window, strides, pad, count_include_pad=False)

    def affine(self, x: Any, scale: Any, bias: Any) -> Any:
        return self.torch.addcmul(bias[:, None, None], x, scale[:, None, None])

    def concat(self, xs: list[Any]) -> Any:
        return self.torch.cat(xs, 1)

    def flatten(self, x: Any) -> Any:
        return x.permute(0, 2, 3, 1).flatten(1)

    def activate(self, x: Any, name: str) -> Any:
        return x.softmax(-1) if name == "softmax" else getattr(self.functional, name)(x)

    def upload(self, step: Step, key: str, value: np.ndarray) -> Any:
        tensor = self.torch.tensor(value, dtype=self.torch.half, device="cuda")
        if tensor.ndim != 4:
            return tensor
        depthwise = key == "depthwise_kernel" or step["kind"] == "DepthwiseConv2D"
        return tensor.permute((2, 3, 0, 1) if depthwise else (3, 2, 0, 1)).contiguous(
            memory_format=self.torch.channels_last
        )


def torch_runner(steps: list[Step], outputs: list[str], image: np.ndarray, peer: str) -> Runner:
    ops = TorchOps()
    torch = ops.torch
    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    steps = [dict(step, w={key: ops.upload(step, key, value) for key, value in step["w"].items()}) for step in steps]
    x = torch.tensor(image, dtype=torch.half, device="cuda").permute(0, 3, 1, 2)

    def network(x: Any) -> list[Any]:
        return forward(ops, steps, outputs, x)

    autotune = {"max_autotune": True, "conv_1x1_as_mm": True, "max_autotune_conv_backends": "ATEN"}
    options = autotune if peer == "autotune" else {}
    call = network if peer == "cudnn" else torch.compile(network, dynamic=False, fullgraph=True, options=options)
    for _ in range(3):
        call(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ys = call(x)

    def launch(keep_alive: object = (x, steps)) -> Any:
        graph.replay()
        return ys

    return launch, lambda ys: [y.float().cpu().numpy() for y in ys]


class JaxOps:
    spatial = (1, 2)

    def __init__(self) -> None:
        # Without these flags XLA launches each convolution from the host, and batch 1 takes twice as long.
        os.environ["XLA_FLAGS"] = (
            "--xla_gpu_graph_min_graph_size=1 "
            "--xla_gpu_enable_command_buffer=FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONVOLUTION"
        )
        import jax

        self.jax = jax

    def pad(self, x: Any, pads: Any) -> Any:
        return self.jax.numpy.pad(x, ((0, 0), *pads, (0, 0)))

    def conv(self, x: Any, kernel: Any, bias: Any, strides: Any, padding: str, depthwise: bool) -> Any:
        y = self.jax.lax.conv_general_dilated(
            x,
            kernel.swapaxes(2, 3) if depthwise else kernel,
            strides,
            padding.upper(),
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=x.shape[3] if depthwise else 1,
        )
        return y if bias is None else y + bias

    def pool(self, x: Any, window: Any, strides: Any, padding: str, is_max: bool) -> Any:
        lax = self.jax.lax

        def reduce(values: Any, start: float, combine: Any) -> Any:
            return lax.reduce_window(values, start, combine, (1, *window, 1), (1, *strides, 1), padding.upper())

        if is_max:
            return reduce(x, -np.inf, lax.max)
        return reduce(x, 0.0, lax.add) / reduce(self.jax.numpy.ones_like(x[:1, ..., :1]), 0.0, lax.add)

    def affine(self, x: Any, scale: Any, bias: Any) -> Any:
        return x * scale + bias

    def concat(self, xs: list[Any]) -> Any:
        return self.jax.numpy.concatenate(xs, -1)

    def flatten(self, x: Any) -> Any:
        return x.reshape(len(x), -1)

    def activate(self, x: Any, name: str) -> Any:
        return getattr(self.jax.nn, name)(x)


def xla_runner(steps: list[Step], outputs: list[str], image: np.ndarray) -> Runner:
    ops = JaxOps()
    steps = [dict(step, w={key: value.astype("float16") for key, value in step["w"].items()}) for step in steps]
    x = ops.jax.numpy.asarray(image, "float16")
    network = ops.jax.jit(lambda x: forward(ops, steps, outputs, x)).lower(x).compile()
    return lambda: network(x), lambda ys: [np.asarray(y, "float32") for y in ys]


def milliseconds(runner: Runner, count: int, rounds: int) -> float:
    """Of one launch, among `count` that are launched back to back."""
    launch, fetch = runner

    def series() -> None:
        for _ in range(count):
            ys = launch()
        fetch(ys)

    return median_milliseconds({"series": series}, rounds, seconds=0)["series"] / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path, help="a .h5 file that zoo.py wrote")
    parser.add_argument("peer", choices=PEERS)
    arguments = parser.parse_args()
    steps, outputs = read(str(arguments.model))
    sample = np.load(arguments.model.with_suffix(".in.npy"))[0]
    expected = [y[0] for y in expected_outputs(arguments.model)]
    runners = {}
    for batch in BATCHES:
        image = np.random.default_rng(1).uniform(-1, 1, (batch, *sample.shape)).astype("float32")
        image[0] = sample
        is_xla = arguments.peer == "xla"
        runners[batch] = (
            xla_runner(steps, outputs, image) if is_xla else torch_runner(steps, outputs, image, arguments.peer)
        )
    rows = {}
    for batch, (launch, fetch) in runners.items():
        error = worst_error([y[0] for y in fetch(launch())], expected)
        count = max(10, int(60 / milliseconds((launch, fetch), 20, rounds=1)))
        rows[batch] = {"ms": milliseconds((launch, fetch), count, rounds=7), "error": error}
    print(json.dumps(rows))


if __name__ == "__main__":
    main()

"""Time PyTorch's scaled_dot_product_attention on the shapes of attention.cu, in the same way: 20 calls in a CUDA graph.

Q, K and V are views of one fused projection. A backend that refuses a problem is reported as such.
"""

import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

CALLS, RUNS, REST_SECONDS = 20, 7, 0.05
BACKENDS = {
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}
# The batch, the tokens, the heads, the head size and the mask.
PROBLEMS = {
    "vit_b16 x1": (1, 197, 12, 64, None),
    "vit_b16 x64": (64, 197, 12, 64, None),
    "bert_base x1": (1, 128, 12, 64, "padding"),
    "bert_base x64": (64, 128, 12, 64, "padding"),
    "whisper x1": (1, 1500, 6, 64, None),
    "whisper x16": (16, 1500, 6, 64, None),
    "causal 1024 x8": (8, 1024, 12, 64, "causal"),
    "size 32, 1024 x8": (8, 1024, 12, 32, None),
    "size 128, 1024 x8": (8, 1024, 8, 128, None),
}


def microseconds(work: Callable[[], object]) -> float:
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS):
            work()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(RUNS + 1)]
    time.sleep(REST_SECONDS)
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return float(statistics.median(events[i].elapsed_time(events[i + 1]) for i in range(RUNS))) * 1000 / CALLS


def main() -> None:
    warnings.simplefilter("ignore")
    for name, (batch, tokens, heads, size, mask) in PROBLEMS.items():
        projection = torch.empty(batch, tokens, 3, heads, size, dtype=torch.half, device="cuda").uniform_(-2.5, 2.5)
        q, k, v = projection.permute(2, 0, 3, 1, 4)
        bias = None
        if mask == "padding":
            bias = torch.zeros(batch, 1, 1, tokens, dtype=torch.half, device="cuda")
            bias[..., -9:] = -torch.inf
        attend = partial(torch.nn.functional.scaled_dot_product_attention, q, k, v, bias, is_causal=mask == "causal")
        for label, backend in BACKENDS.items():
            with sdpa_kernel(backend):
                try:
                    print(f"{name:20}{label:10}{microseconds(attend):8.2f} us", flush=True)
                except RuntimeError as error:
                    print(f"{name:20}{label:10} refused: {error}", flush=True)


if __name__ == "__main__":
    main()

"""Arrays in GPU memory, through the CUDA Array Interface. No framework is imported: the array's own is at hand."""

import sys
import threading
from typing import Any, Hashable, Optional, Sequence, Tuple

import numpy as np

from ._errors import ArgumentError
from ._structs import DEVICE, Buffer
from ._tensors import describe

_LEGACY_STREAM, _PER_THREAD_STREAM = 1, 2


def _framework(value: Any) -> str:
    """Of the array's class or a base, so that subclasses count."""
    packages = {kind.__module__.partition(".")[0].replace("jaxlib", "jax") for kind in type(value).__mro__}
    return next((name for name in ("torch", "cupy", "jax") if name in packages), "")


def is_on_gpu(value: Any) -> bool:
    if isinstance(value, (np.ndarray, list, tuple)):
        return False
    framework = _framework(value)
    if framework == "torch":
        return bool(value.is_cuda)
    if framework == "jax":
        return all(device.platform in ("gpu", "cuda") for device in value.devices())
    return hasattr(value, "__cuda_array_interface__")


def _is_dense(shape: Sequence[int], strides: Sequence[int], step: int) -> bool:
    for size, stride in zip(reversed(shape), reversed(strides)):
        if size > 1 and stride != step:
            return False
        step *= size
    return True


class DeviceArray:
    """What Kiln needs to know of one. `stream` is where its contents are ready, or None if they are ready now."""

    def __init__(self, value: Any, device: str) -> None:
        self.value = value
        self.framework = _framework(value)
        interface = (value.detach() if self.framework == "torch" else value).__cuda_array_interface__
        self.dtype = np.dtype(interface["typestr"])
        self.shape: Tuple[int, ...] = tuple(interface["shape"])
        self.strides: Optional[Tuple[int, ...]] = interface.get("strides")
        self.address, self.is_read_only = interface["data"]
        self.stream: Optional[int] = interface.get("stream")
        index = None
        if self.framework == "torch":
            index = value.device.index
            self.stream = sys.modules["torch"].cuda.current_stream(index).cuda_stream or _LEGACY_STREAM
        elif self.framework == "cupy":
            index = value.device.id
        elif self.framework == "jax":
            index = next(iter(value.block_until_ready().devices())).local_hardware_id
        if index is not None and device != f"cuda:{index}":
            raise ArgumentError(f"an array is on cuda:{index}, but the engine runs on {device}")

    def buffer(self) -> Buffer:
        if self.strides and not _is_dense(self.shape, self.strides, self.dtype.itemsize):
            raise ArgumentError("an array on the GPU must be contiguous, in row-major order")
        return describe(self.dtype, self.shape, DEVICE, self.address)

    def new_like(self, shape: Tuple[int, ...], dtype: Any) -> Any:
        """An array for a result: of the same framework and device, or on the host if the framework is unknown."""
        if self.framework == "torch":
            return self.value.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype.name))
        if self.framework == "cupy":
            with self.value.device:
                return sys.modules["cupy"].empty(shape, dtype)
        if self.framework == "jax":
            # Its arrays never change once they are seen, and nobody has seen this one yet.
            return sys.modules["jax"].numpy.zeros(shape, dtype, device=next(iter(self.value.devices())))
        return np.empty(shape, dtype)


def common_stream(arrays: Sequence[DeviceArray]) -> Optional[int]:
    streams = {array.stream for array in arrays if array.stream}
    if len(streams) > 1:
        raise ArgumentError("the arrays belong to different CUDA streams; make one stream current for all of them")
    return streams.pop() if streams else None


def stream_key(stream: Optional[int]) -> Hashable:
    """Equal for two calls only if the second's work is sure to come after the first's."""
    return (stream, threading.get_ident()) if stream == _PER_THREAD_STREAM else stream

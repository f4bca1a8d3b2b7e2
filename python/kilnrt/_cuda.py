"""Arrays in GPU memory, through DLPack or the CUDA Array Interface. No framework is imported: an array brings it."""

import functools
import sys
from typing import Any, Callable, Dict, List, Optional, Sequence, Tuple

import numpy as np

from . import _dlpack
from ._errors import ArgumentError, ShapeError
from ._structs import DEVICE, TYPES, Buffer
from ._tensors import describe, host_array

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2


@functools.lru_cache(maxsize=256)
def _framework(kind: Any) -> str:
    """Of the class or a base, so that subclasses count."""
    packages = {base.__module__.partition(".")[0].replace("jaxlib", "jax") for base in kind.__mro__}
    return next((name for name in ("torch", "cupy", "jax", "tensorflow") if name in packages), "")


def is_on_gpu(value: Any) -> bool:
    framework = _framework(value.__class__)
    if framework == "torch":
        return bool(value.is_cuda)
    # TensorFlow names no stream, and converts its tensors for NumPy wherever they lie.
    if framework == "tensorflow" or isinstance(value, (np.ndarray, list, tuple)):
        return False
    if framework == "jax":
        return all(device.platform in ("gpu", "cuda") for device in value.devices())
    if hasattr(value, "__cuda_array_interface__"):
        return True
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in (_dlpack.CUDA, _dlpack.CUDA_MANAGED)


def _is_dense(shape: Sequence[int], strides: Sequence[int], step: int) -> bool:
    for size, stride in zip(reversed(shape), reversed(strides)):
        if size > 1 and stride != step:
            return 0 in shape
        step *= size
    return True


def _check_device(index: int, device: str) -> None:
    if device != f"cuda:{index}":
        raise ArgumentError(f"an array is on cuda:{index}, but the engine runs on {device}")


class DeviceArray:
    """What Kiln needs to know of one."""

    value: Any
    dtype: Any
    shape: Tuple[int, ...]
    address: int
    strides: Optional[Tuple[int, ...]] = None  # in bytes
    # Where its owner orders all work on it. With None its contents are ready now, and a call must wait for its end.
    stream: Optional[int] = None
    is_read_only = False

    def check_dense(self) -> None:
        if self.strides and not _is_dense(self.shape, self.strides, self.dtype.itemsize):
            raise ArgumentError("an array on the GPU must be contiguous, in row-major order")

    def buffer(self) -> Buffer:
        return describe(self.dtype, self.shape, DEVICE, self.address)

    def new_like(self, engine: Any, shape: Tuple[int, ...], dtype: Any) -> Any:
        """An array for a result: of the same kind and device, or on the host if there is no way to make that kind."""
        importer = _dlpack.importer_for(self.value)
        return _DlpackResult(engine, shape, dtype, importer) if importer else np.empty(shape, dtype)

    def result(self) -> Any:
        """What the caller gets, after the call."""
        return self.value


class _Result(DeviceArray):
    def __init__(self, value: Any, dtype: Any, shape: Tuple[int, ...], address: int, stream: Optional[int]) -> None:
        self.value, self.dtype, self.shape, self.address, self.stream = value, dtype, shape, address, stream


class _DlpackResult(_Result):
    def __init__(self, engine: Any, shape: Tuple[int, ...], dtype: Any, importer: Callable[[Any], Any]) -> None:
        exported = _dlpack.Exported(engine, describe(dtype, shape, DEVICE))
        super().__init__(exported, dtype, shape, exported.address, None)
        self._importer = importer

    def result(self) -> Any:
        return self._importer(self.value)


class _Torch:
    """What is looked up in PyTorch once."""

    def __init__(self) -> None:
        torch: Any = sys.modules["torch"]
        self.own_types = {np.dtype(name): getattr(torch, name) for name in TYPES if hasattr(torch, name)}
        self.dtypes: Dict[Any, Any] = {own: dtype for dtype, own in self.own_types.items()}
        # The public way makes a Stream object, which takes as long as all the rest of a call.
        self.current_stream = getattr(
            torch._C, "_cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
        )


_torch = functools.lru_cache(maxsize=None)(_Torch)


class _TorchArray(DeviceArray):
    """It asks the tensor itself, which is several times faster than either protocol."""

    def __init__(self, value: Any, device: str) -> None:
        torch, index = _torch(), value.get_device()
        _check_device(index, device)
        self.value, self.shape, self.address = value, tuple(value.shape), value.data_ptr()
        self.dtype = torch.dtypes.get(value.dtype)
        if self.dtype is None:
            raise ShapeError(f"Kiln takes NumPy's real numbers, integers and bools, and this array is of {value.dtype}")
        if not value.is_contiguous():
            self.strides = tuple(step * self.dtype.itemsize for step in value.stride())
        self.stream = torch.current_stream(index) or LEGACY_STREAM

    def new_like(self, engine: Any, shape: Tuple[int, ...], dtype: Any) -> Any:
        value = self.value.new_empty(shape, dtype=_torch().own_types[dtype])
        return _Result(value, dtype, shape, value.data_ptr(), self.stream)


class _InterfaceArray(DeviceArray):
    def __init__(self, value: Any) -> None:
        interface = value.__cuda_array_interface__
        if interface.get("mask") is not None:
            raise ArgumentError("an array on the GPU has a mask; fill in its masked elements, and pass it without")
        self.value, self.dtype, self.shape = value, np.dtype(interface["typestr"]), tuple(interface["shape"])
        self.strides, self.stream = interface.get("strides"), interface.get("stream")
        self.address, self.is_read_only = interface["data"]
        if self.stream == 0:
            raise ArgumentError(
                "an array on the GPU names stream 0, which the CUDA Array Interface forbids; the default stream is 1, "
                "or 2 for each thread's own"
            )


class _CupyArray(_InterfaceArray):
    def __init__(self, value: Any, device: str) -> None:
        _check_device(value.device.id, device)
        super().__init__(value)

    def new_like(self, engine: Any, shape: Tuple[int, ...], dtype: Any) -> Any:
        with self.value.device:
            value = sys.modules["cupy"].empty(shape, dtype)
        return _Result(value, dtype, shape, value.data.ptr, self.stream)


class _DlpackArray(DeviceArray):
    """Its owner orders its own work before the stream that it is told, but knows nothing of what follows there."""

    def __init__(self, value: Any, device: str, stream: int) -> None:
        _check_device(value.__dlpack_device__()[1], device)
        self._borrowed = borrowed = _dlpack.Borrowed(value, stream)
        self.value, self.dtype, self.shape, self.strides = value, borrowed.dtype, borrowed.shape, borrowed.strides
        self.address = borrowed.address
        self.is_read_only = borrowed.is_read_only or _framework(value.__class__) == "jax"


def adopt(values: Sequence[Any], device: str, on_host: Any = host_array) -> Tuple[List[Any], Optional[int]]:
    """Each value as a DeviceArray or else through `on_host`, and the stream in whose order all are ready."""
    arrays: List[Any] = []
    stream, needs_dlpack = None, False
    for value in values:
        framework = _framework(value.__class__)
        if not is_on_gpu(value):
            arrays.append(on_host(value))
            continue
        if framework == "torch":
            array: DeviceArray = _TorchArray(value, device)
        elif framework == "cupy":
            array = _CupyArray(value, device)
        elif framework != "jax" and hasattr(value, "__cuda_array_interface__"):
            array = _InterfaceArray(value)
        else:
            arrays.append(None)
            needs_dlpack = True
            continue
        if stream and array.stream not in (None, stream):
            raise ArgumentError("the arrays belong to different CUDA streams; make one stream current for all of them")
        stream = stream or array.stream
        arrays.append(array)
    if not needs_dlpack:
        return arrays, stream
    stream = stream or LEGACY_STREAM
    return [_DlpackArray(value, device, stream) if a is None else a for a, value in zip(arrays, values)], stream

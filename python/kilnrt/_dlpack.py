"""DLPack: reading another framework's tensor in place, and handing it one of Kiln's."""

import ctypes
import sys
from ctypes import POINTER, Structure, c_char_p, c_int, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any, Callable, Optional, Tuple

import numpy as np

from ._errors import ArgumentError, ShapeError
from ._library import check, runtime
from ._structs import Buffer

CUDA, CUDA_MANAGED = 2, 13
_KINDS = {0: "i", 1: "u", 2: "f", 6: "b"}
_NAME, _VERSIONED_NAME = b"dltensor", b"dltensor_versioned"
_READ_ONLY, _IS_COPIED = 1, 2


class _Tensor(Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_index", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    ]


class _Managed(Structure):
    _fields_ = [("tensor", _Tensor), ("manager", c_void_p), ("deleter", ctypes.CFUNCTYPE(None, c_void_p))]


class _Versioned(Structure):
    _fields_ = [
        ("version", ctypes.c_uint32 * 2),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    ]


# These have prototypes of their own, since other packages set the types of `pythonapi`'s attributes as they please.
_is_valid = ctypes.PYFUNCTYPE(c_int, ctypes.py_object, c_char_p)(("PyCapsule_IsValid", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))


class Borrowed:
    """An array's memory, which is ready in the order of `stream` and stays valid for as long as this object lives."""

    def __init__(self, value: Any, stream: int) -> None:
        try:
            self._capsule = value.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:  # from before DLPack 1.0
            self._capsule = value.__dlpack__(stream=stream)
        if _is_valid(self._capsule, _VERSIONED_NAME):
            versioned = _Versioned.from_address(_pointer(self._capsule, _VERSIONED_NAME))
            if versioned.version[0] != 1:
                raise ArgumentError(f"an array is of DLPack {versioned.version[0]}, and Kiln reads up to 1")
            tensor, self.is_read_only = versioned.tensor, bool(versioned.flags & (_READ_ONLY | _IS_COPIED))
        elif _is_valid(self._capsule, _NAME):
            tensor, self.is_read_only = _Tensor.from_address(_pointer(self._capsule, _NAME)), False
        else:
            raise ArgumentError("an array's __dlpack__ gave something that is no unused DLPack capsule")
        if tensor.code not in _KINDS or tensor.lanes != 1 or tensor.bits not in (8, 16, 32, 64):
            raise ShapeError(
                f"Kiln takes real numbers, integers and bools, and this array has DLPack's type {tensor.code} "
                f"of {tensor.lanes}x{tensor.bits} bits"
            )
        self.dtype = np.dtype(f"{_KINDS[tensor.code]}{tensor.bits // 8}")
        self.address = (tensor.data or 0) + tensor.byte_offset
        self.shape = tuple(tensor.shape[: tensor.rank]) if tensor.rank else ()
        steps = tensor.strides[: tensor.rank] if tensor.strides else None
        self.strides = tuple(step * self.dtype.itemsize for step in steps) if steps else None


class Exported:
    """New memory on an engine's GPU. It is to be filled, and complete, before a framework's `from_dlpack` takes it."""

    _capsule: Any = None

    def __init__(self, engine: Any, like: Buffer) -> None:
        address = c_void_p()
        check(runtime.kiln_internal_create_dlpack(engine, ctypes.byref(like), ctypes.byref(address)))
        self._managed = _Managed.from_address(address.value or 0)
        self._capsule = _capsule(address, _NAME, None)
        self._device = (CUDA, self._managed.tensor.device_index)
        self.address: int = self._managed.tensor.data

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> Tuple[int, int]:
        return self._device

    def __del__(self) -> None:
        # Whoever takes the tensor renames the capsule, and calls the deleter in their own time.
        if self._capsule is not None and _is_valid(self._capsule, _NAME):
            self._managed.deleter(ctypes.addressof(self._managed))


def importer_for(value: Any) -> Optional[Callable[[Exported], Any]]:
    """What makes arrays of this one's kind: the `from_dlpack` of its array namespace, or else of its package."""
    if not hasattr(value, "__dlpack__"):
        return None
    if hasattr(value, "__array_namespace__"):
        return getattr(value.__array_namespace__(), "from_dlpack", None)
    return getattr(sys.modules.get(type(value).__module__.partition(".")[0]), "from_dlpack", None)

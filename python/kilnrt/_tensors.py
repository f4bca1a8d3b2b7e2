"""An engine's inputs and outputs, and arrays in host memory as C buffers."""

import ctypes
from typing import Any, Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

import numpy as np

from ._errors import ArgumentError, ShapeError
from ._structs import HOST, MAX_RANK, TYPES, Buffer, Shape, TensorInfo

DTYPES = tuple(np.dtype(name) for name in TYPES)
_TYPE_OF: Dict[Any, int] = {dtype: index for index, dtype in enumerate(DTYPES)}


class Port(NamedTuple):
    """An input or output. A free batch, and any other free size, is None in its shape."""

    name: str
    dtype: Any
    shape: Tuple[Optional[int], ...]
    labels: Tuple[str, ...]


def sizes_of(shape: Shape) -> Tuple[Any, ...]:
    return tuple(size if size >= 0 else None for size in shape.dims[: shape.rank])


def port_of(info: TensorInfo) -> Port:
    labels = tuple(label.decode(errors="replace") for label in info.labels[: info.label_count]) if info.labels else ()
    return Port(info.name.decode(errors="replace"), DTYPES[info.type], sizes_of(info.shape), labels)


def size_names_of(info: TensorInfo) -> Tuple[Optional[str], ...]:
    return tuple(name.decode(errors="replace") if name else None for name in info.size_names[: info.shape.rank])


def in_order(values: Any, ports: Sequence[Port], side: str = "input") -> List[Any]:
    """One value for each port, from a lone value, a list or a dictionary."""
    if isinstance(values, Mapping):
        names = [port.name for port in ports]
        if set(values) != set(names):
            raise ArgumentError(
                f"the {side}s are named {', '.join(names)}, but the keys are {', '.join(map(str, values))}"
            )
        return [values[name] for name in names]
    is_list = isinstance(values, (list, tuple))
    if len(ports) == 1:
        # A list around one whole array is a list of one. Any other list is the data itself.
        is_wrapped = is_list and len(values) == 1 and getattr(values[0], "ndim", None) == len(ports[0].shape)
        return list(values) if is_wrapped else [values]
    if not is_list or len(values) != len(ports):
        raise ArgumentError(f"there are {len(ports)} {side}s; give a list of as many, or a dictionary")
    return list(values)


def host_array(value: Any) -> np.ndarray:
    """Dense and in the machine's byte order; a copy only if it has to be."""
    only_dlpack = type(value) is not np.ndarray and hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
    array = np.asarray(np.from_dlpack(value) if only_dlpack else value, order="C")
    return array if array.dtype.isnative and array.flags.aligned else array.astype(array.dtype.newbyteorder("="))


def address_of(array: np.ndarray) -> int:
    """The buffer protocol is three times faster than `array.ctypes`, but takes only dense and writable arrays."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError, BufferError):
        return array.ctypes.data


def describe(dtype: Any, shape: Sequence[int], place: int = HOST, data: Optional[int] = None) -> Buffer:
    if dtype not in _TYPE_OF:
        raise ShapeError(f"Kiln takes real numbers, integers and bools, and this array is of {dtype}")
    if len(shape) > MAX_RANK:
        raise ShapeError(f"an array has {len(shape)} axes, over the limit of {MAX_RANK}")
    size = dtype.itemsize
    for length in shape:
        size *= length
    return Buffer(data, size, _TYPE_OF[dtype], place, Shape(len(shape), tuple(shape)))


def buffer_of(array: np.ndarray) -> Buffer:
    return describe(array.dtype, array.shape, HOST, address_of(array))


def buffer_array(buffers: Sequence[Buffer]) -> Any:
    return (Buffer * len(buffers))(*buffers)


def copy_of(buffer: Buffer) -> np.ndarray:
    array = np.empty(sizes_of(buffer.shape), DTYPES[buffer.type])
    ctypes.memmove(array.ctypes.data, buffer.data, array.nbytes)
    return array


def nest(structure: Any, values: Sequence[Any]) -> Any:
    """`structure`, with each number in it replaced by that one of `values`."""
    if isinstance(structure, int):
        return values[structure]
    if isinstance(structure, dict):
        return {key: nest(part, values) for key, part in structure.items()}
    return type(structure)(nest(part, values) for part in structure)


def flatten(nested: Any) -> List[Any]:
    """In Keras's order, which sorts a dictionary's keys."""
    if isinstance(nested, Mapping):
        nested = [nested[key] for key in sorted(nested)]
    return [leaf for part in nested for leaf in flatten(part)] if isinstance(nested, (list, tuple)) else [nested]

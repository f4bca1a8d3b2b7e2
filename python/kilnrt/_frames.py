"""Pictures as C frames: from arrays of pixels, and from image files."""

import contextlib
import ctypes
from typing import Any, Iterator, Optional, Sequence, Tuple

import numpy as np

from ._cuda import DeviceArray
from ._errors import ArgumentError, ShapeError
from ._library import builder, check, encode, is_path
from ._structs import DEVICE, HOST, PIXELS, Frame

_CHANNELS = {"grey": 1, "rgb": 3, "bgr": 3, "rgba": 4, "nv12": 1}


def _frame(dtype: Any, shape: Sequence[int], pixels: Optional[str]) -> Frame:
    channels = shape[2] if len(shape) == 3 else 1
    pixels = pixels or {1: "grey", 4: "rgba"}.get(channels, "rgb")
    if pixels not in PIXELS:
        raise ArgumentError(f"pixels may be {', '.join(PIXELS)}, and not {pixels!r}")
    if dtype != np.uint8 or len(shape) not in (2, 3) or channels != _CHANNELS[pixels]:
        raise ShapeError(
            f"{pixels} pixels are uint8, height x width x {_CHANNELS[pixels]}; these are {dtype}, {tuple(shape)}"
        )
    if pixels == "nv12" and shape[0] % 3:
        raise ShapeError(f"an NV12 frame has 3 rows for every 2 of the picture, and this has {shape[0]}")
    height = shape[0] * 2 // 3 if pixels == "nv12" else shape[0]
    return Frame(width=shape[1], height=height, pixels=PIXELS.index(pixels))


def _has_dense_rows(shape: Sequence[int], strides: Sequence[int]) -> bool:
    channels = shape[2] if len(shape) == 3 else 1
    return strides[1] == channels and (channels == 1 or strides[2] == 1) and strides[0] >= shape[1] * channels


def is_one_picture(value: Any) -> bool:
    """As against a collection of them. Iterating over a colour picture would give a narrow grey one for each row."""
    shape: Sequence[int] = getattr(value, "shape", ())
    return is_path(value) or hasattr(value, "convert") or len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))


def _pixels_of(picture: Any) -> np.ndarray:
    """Pillow's own conversion would clip levels of more than 8 bits. 16 bits become 8, as they do from a file."""
    mode = getattr(picture, "mode", "RGB")
    if mode.startswith("I;16"):
        return (np.asarray(picture) >> 8).astype(np.uint8)
    return np.asarray(picture if mode in ("L", "RGB", "RGBA", "I", "F") else picture.convert("RGB"))


def host_frame(picture: Any, pixels: Optional[str]) -> Tuple[Frame, np.ndarray]:
    """The frame, and the array that it points into. A window of a larger picture is not copied."""
    array = _pixels_of(picture)
    frame = _frame(array.dtype, array.shape, pixels)
    if not _has_dense_rows(array.shape, array.strides):
        array = array.copy(order="C")
    frame.data, frame.stride, frame.place = array.ctypes.data, array.strides[0], HOST
    return frame, array


def device_frame(array: DeviceArray, pixels: Optional[str]) -> Frame:
    frame = _frame(array.dtype, array.shape, pixels)
    if array.strides and not _has_dense_rows(array.shape, array.strides):
        raise ArgumentError("the rows of a frame on the GPU must be contiguous")
    frame.data, frame.stride, frame.place = array.address, array.strides[0] if array.strides else 0, DEVICE
    return frame


@contextlib.contextmanager
def opened(image: Any, pixels: Optional[str]) -> Iterator[Frame]:
    """A file or an array as a frame in host memory."""
    if not is_path(image):
        frame, _alive = host_frame(image, pixels)
        yield frame
        return
    frame = Frame()
    check(builder().kiln_image_read(encode(image), ctypes.byref(frame)))
    try:
        yield frame
    finally:
        builder().kiln_image_free(ctypes.byref(frame))


def box_array(boxes: Any) -> np.ndarray:
    array = np.asarray(boxes)
    if array.size and (array.ndim != 2 or array.shape[1] != 4 or array.dtype.kind not in "iu"):
        raise ShapeError("boxes are rows of four integers: x, y, width and height")
    return np.ascontiguousarray(np.clip(array.astype(np.int64), -(2**31), 2**31 - 1), np.int32).reshape(-1, 4)

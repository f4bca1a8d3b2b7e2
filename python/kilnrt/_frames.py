"""Pictures as C frames: from arrays of pixels, and from image files."""

import contextlib
import ctypes
import os
from typing import Any, Dict, Iterator, Optional, Sequence, Tuple

import numpy as np

from ._cuda import DeviceArray, adopt, is_on_gpu
from ._errors import ArgumentError, ShapeError
from ._library import builder, check, encode, is_path
from ._structs import DEVICE, HOST, PIXELS, Frame
from ._tensors import address_of

_CHANNELS = {"grey": 1, "rgb": 3, "bgr": 3, "rgba": 4, "nv12": 1}
_MOST_DECODED_BYTES = 256 << 20
_ORIENTATION_TAG = 0x112
# For each EXIF orientation, whether the picture is read from its bottom, from its right, and with its axes swapped.
_TURNS = {2: (0, 1, 0), 3: (1, 1, 0), 4: (1, 0, 0), 5: (0, 0, 1), 6: (1, 0, 1), 7: (1, 1, 1), 8: (0, 1, 1)}


def _frame(dtype: Any, shape: Sequence[int], pixels: Optional[str]) -> Frame:
    channels = shape[2] if len(shape) == 3 else 1
    pixels = pixels or {1: "grey", 4: "rgba"}.get(channels, "rgb")
    if pixels not in PIXELS:
        raise ArgumentError(f"pixels may be {', '.join(PIXELS)}, and not {pixels!r}")
    if dtype not in (np.uint8, np.uint16) or len(shape) not in (2, 3) or channels != _CHANNELS[pixels]:
        raise ShapeError(
            f"{pixels} pixels are uint8 or uint16, height x width x {_CHANNELS[pixels]}; "
            f"these are {dtype}, {tuple(shape)}"
        )
    if pixels == "nv12" and shape[0] % 3:
        raise ShapeError(f"an NV12 frame has 3 rows for every 2 of the picture, and this has {shape[0]}")
    height = shape[0] * 2 // 3 if pixels == "nv12" else shape[0]
    max_level = 0 if dtype == np.uint8 else 0xFFFF
    return Frame(width=shape[1], height=height, pixels=PIXELS.index(pixels), max_level=max_level)


def _has_dense_rows(shape: Sequence[int], strides: Sequence[int], size: int) -> bool:
    channels = shape[2] if len(shape) == 3 else 1
    step = channels * size
    return strides[1] == step and (channels == 1 or strides[2] == size) and strides[0] >= shape[1] * step


def is_one_picture(value: Any) -> bool:
    """As against a collection of them. Iterating over a colour picture would give a narrow grey one for each row."""
    shape: Sequence[int] = getattr(value, "shape", ())
    return is_path(value) or hasattr(value, "convert") or len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))


def _orientation(image: Any) -> Any:
    """From the EXIF block alone, as for a file. Pillow's own `getexif` also heeds XMP."""
    exif = type(image.getexif())()
    exif.load(image.info.get("exif", b""))
    return exif.get(_ORIENTATION_TAG)


def _pillow_pixels(image: Any) -> np.ndarray:
    """Upright, and of the image's own depth: Pillow's conversion to RGB would clip levels above 255."""
    is_plain = image.mode in ("L", "RGB", "RGBA", "I", "F") or image.mode.startswith("I;16")
    array = np.asarray(image if is_plain else image.convert("RGB"))
    # Pillow holds a deep PGM file, and in older versions a 16-bit PNG, in 32 bits.
    if image.mode == "I" and image.format in ("PPM", "PNG"):
        array = array.astype(np.uint16)
    from_bottom, from_right, swapped = _TURNS.get(_orientation(image), (0, 0, 0))
    array = array[:: -1 if from_bottom else 1, :: -1 if from_right else 1]
    return array.swapaxes(0, 1) if swapped else array


def _pixels_of(picture: Any) -> np.ndarray:
    array = _pillow_pixels(picture) if hasattr(picture, "getexif") else np.asarray(picture)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def host_frame(picture: Any, pixels: Optional[str]) -> Tuple[Frame, np.ndarray]:
    """The frame, and the array that it points into. A window of a larger picture is not copied."""
    array = _pixels_of(picture)
    frame = _frame(array.dtype, array.shape, pixels)
    if not _has_dense_rows(array.shape, array.strides, array.dtype.itemsize):
        array = array.copy(order="C")
    frame.data, frame.stride, frame.place = array.ctypes.data, array.strides[0], HOST
    return frame, array


def device_frame(array: DeviceArray, pixels: Optional[str]) -> Frame:
    frame = _frame(array.dtype, array.shape, pixels)
    if array.strides and not _has_dense_rows(array.shape, array.strides, array.dtype.itemsize):
        raise ArgumentError("the rows of a frame on the GPU must be contiguous")
    frame.data, frame.stride, frame.place = array.address, array.strides[0] if array.strides else 0, DEVICE
    return frame


def _unread_file(image: Any) -> Any:
    """The file behind a Pillow image whose pixels are yet to be read, if Pillow might change their depth; else None."""
    if getattr(image, "format", None) not in ("PNG", "PPM") or not image.tile or image.tell():
        return None
    try:
        is_same = os.path.samestat(os.stat(image.filename), os.fstat(image.fp.fileno()))
    except (OSError, AttributeError):
        return None
    return image.filename if is_same else None


@contextlib.contextmanager
def opened(image: Any, pixels: Optional[str]) -> Iterator[Frame]:
    """A file, a Pillow image or an array as a frame in host memory."""
    if pixels is None:
        image = _unread_file(image) or image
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


def are_arrays(images: Any) -> bool:
    """Whether they need no decoding, and so no more memory."""
    return type(images) is np.ndarray or all(type(image) is np.ndarray or is_on_gpu(image) for image in images)


class Gathered(contextlib.ExitStack):
    """Pictures as an array of C frames, which is valid until it is closed.

    It takes pictures from the start of `images` until those that it has had to decode fill `room` bytes.
    """

    def __init__(self, images: Any, pixels: Optional[str], device: str, room: int = _MOST_DECODED_BYTES) -> None:
        super().__init__()
        self.stream: Optional[int] = None
        self._pixels, self._frames = pixels, bytearray()
        self._alive: Any = images
        try:
            if not (are_arrays(images) and self._add_plain_arrays(images)):
                self._add_any(images, device, room)
        except BaseException:
            self.close()
            raise
        self.count = len(self._frames) // ctypes.sizeof(Frame)
        self.address = ctypes.byref(Frame.from_buffer(self._frames))

    def _template(self, image: np.ndarray) -> bytes:
        """The frame, or nothing if the pixels have to be copied."""
        frame, array = host_frame(image, self._pixels)
        return bytes(frame) if array is image else b""

    def _add_plain_arrays(self, images: Any) -> bool:
        """Those with one layout differ only in their addresses, and making a Frame takes longer than a GPU's run."""
        addresses: Any
        if type(images) is np.ndarray and images.dtype != object:
            parts = [self._template(images[0])] * len(images)
            addresses = address_of(images) + images.strides[0] * np.arange(len(images), dtype=np.int64)
        elif len(images) > 1 and all(type(image) is np.ndarray for image in images):
            templates: Dict[Any, bytes] = {}
            parts = []
            for image in images:
                layout = (image.shape, image.strides, image.dtype)
                parts.append(templates.get(layout) or templates.setdefault(layout, self._template(image)))
            addresses = list(map(address_of, images))
        else:
            return False
        if not all(parts):
            return False
        self._frames = bytearray().join(parts)
        np.ndarray(len(parts), np.uintp, self._frames, Frame.data.offset, (ctypes.sizeof(Frame),))[:] = addresses
        return True

    def _add_any(self, images: Any, device: str, room: int) -> None:
        self._alive, self.stream = adopt(images, device, on_host=lambda image: image)
        for image in self._alive:
            if isinstance(image, DeviceArray):
                self._frames += bytes(device_frame(image, self._pixels))
                continue
            frame = self.enter_context(opened(image, self._pixels))
            self._frames += bytes(frame)
            room -= 0 if type(image) is np.ndarray else frame.height * (frame.stride or 4 * frame.width)
            if room <= 0:
                break


def gather(images: Any, pixels: Optional[str], device: str) -> Iterator[Gathered]:
    """All the pictures, in as few parts as the memory for decoded ones allows. Close each before taking the next."""
    while len(images):
        frames = Gathered(images, pixels, device)
        images = images[frames.count :]
        yield frames


def box_array(boxes: Any) -> np.ndarray:
    array = np.asarray(boxes)
    if array.size and (array.ndim != 2 or array.shape[1] != 4 or array.dtype.kind not in "iu"):
        raise ShapeError("boxes are rows of four integers: x, y, width and height")
    return np.ascontiguousarray(np.clip(array.astype(np.int64), -(2**31), 2**31 - 1), np.int32).reshape(-1, 4)

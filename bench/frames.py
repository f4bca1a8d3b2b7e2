"""Time a 720p BGR frame to 224x224 planar floats, in Kiln and in cv2.dnn.blobFromImage, taking turns on one thread."""

import argparse
import ctypes
import importlib
from collections.abc import Callable

import cv2
import numpy as np
from checkout import ROOT, import_kilnrt
from measure import median_milliseconds
from numpy.typing import NDArray

IDENTITY = ROOT / "tests/cli/fixtures/identity.h5"
MODES = ["opencv-linear", "tf-bilinear", "pillow-nearest", "opencv-area", "pillow-bilinear", "pillow-bicubic"]


def kiln_call(mode: str, pixels: NDArray[np.uint8]) -> Callable[[], NDArray[np.float32]]:
    """kilnrt has no call that only preprocesses, so this goes to the library through the package's own bindings."""
    options = {"shape": "Nx3x224x224", "input_layout": "nchw", "preprocess": "tf", "resize": mode}
    engine = import_kilnrt().build(IDENTITY, device="cpu", **options)
    library, frames = (importlib.import_module(f"kilnrt.{name}") for name in ("_library", "_frames"))
    preprocessor = library.Handle(library.runtime.kiln_preprocessor_close)
    library.check(library.runtime.kiln_preprocessor_create(engine._handle.pointer, preprocessor.place))
    blob = np.empty((1, 3, 224, 224), np.float32)
    frame, array = frames.host_frame(pixels, "bgr")
    arguments = (ctypes.byref(frame), None, 1, ctypes.c_void_p(blob.ctypes.data))

    def call(keep_alive: object = (engine, array)) -> NDArray[np.float32]:
        library.check(library.runtime.kiln_preprocessor_run(preprocessor.pointer, *arguments))
        return blob

    return call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--opencv-threads", type=int, default=1)
    options = parser.parse_args()
    cv2.setNumThreads(options.opencv_threads)
    pixels = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)

    calls = {"blobFromImage": lambda: cv2.dnn.blobFromImage(pixels, 1 / 127.5, (224, 224), (127.5,) * 3, swapRB=True)}
    calls |= {mode: kiln_call(mode, pixels) for mode in MODES}
    levels = np.abs(calls["opencv-linear"]() - calls["blobFromImage"]()).max() * 127.5
    assert levels <= 1.001, f"opencv-linear is {levels} grey levels from blobFromImage"

    times = median_milliseconds(calls, rounds=20, seconds=0.01)
    print(f"OpenCV {cv2.__version__}; opencv-linear is the resize that blobFromImage does")
    for name, median in times.items():
        print(f"{name:16} {median:6.3f} ms  {times['blobFromImage'] / median:5.2f}x")


if __name__ == "__main__":
    main()

"""Time a 720p BGR frame to 224x224 planar floats, in Kiln and in cv2.dnn.blobFromImage, taking turns on one thread."""

import argparse
import ctypes
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

IDENTITY = Path(__file__).parent.parent / "tests/cli/fixtures/identity.h5"
MODES = ["opencv-linear", "tf-bilinear", "pillow-nearest", "opencv-area", "pillow-bilinear", "pillow-bicubic"]
KILN_BGR = 2


class Frame(ctypes.Structure):
    _fields_ = [
        ("struct_size", ctypes.c_size_t),
        ("data", ctypes.c_void_p),
        ("width", ctypes.c_int32),
        ("height", ctypes.c_int32),
        ("stride", ctypes.c_size_t),
        ("pixels", ctypes.c_int),
        ("place", ctypes.c_int),
        ("chroma", ctypes.c_void_p),
    ]


def kiln_call(build: Path, mode: str, pixels: NDArray[np.uint8]) -> Callable[[], NDArray[np.float32]]:
    library = ctypes.CDLL(str(build.resolve() / "libkiln.so"))
    engine, preprocessor = ctypes.c_void_p(), ctypes.c_void_p()
    with tempfile.NamedTemporaryFile() as plan:
        flags = ["--shape=Nx3x224x224", "--preprocess=tf", f"--resize={mode}", "--device=cpu", "--quiet"]
        subprocess.run([build / "kiln", "build", IDENTITY, *flags, "-o", plan.name], check=True)
        assert library.kiln_engine_open(plan.name.encode(), None, ctypes.byref(engine)) == 0
    assert library.kiln_preprocessor_create(engine, ctypes.byref(preprocessor)) == 0
    frame = Frame(ctypes.sizeof(Frame), pixels.ctypes.data, pixels.shape[1], pixels.shape[0], 0, KILN_BGR)
    blob = np.empty((1, 3, 224, 224), np.float32)
    arguments = (preprocessor, ctypes.byref(frame), None, 1, ctypes.c_void_p(blob.ctypes.data))

    def call() -> NDArray[np.float32]:
        assert library.kiln_preprocessor_run(*arguments) == 0
        return blob

    return call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--opencv-threads", type=int, default=1)
    options = parser.parse_args()
    cv2.setNumThreads(options.opencv_threads)
    pixels = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)

    calls = {"blobFromImage": lambda: cv2.dnn.blobFromImage(pixels, 1 / 127.5, (224, 224), (127.5,) * 3, swapRB=True)}
    calls |= {mode: kiln_call(options.build, mode, pixels) for mode in MODES}
    levels = np.abs(calls["opencv-linear"]() - calls["blobFromImage"]()).max() * 127.5
    assert levels <= 1.001, f"opencv-linear is {levels} grey levels from blobFromImage"

    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(20):
        for name, call in calls.items():
            for _ in range(20):
                start = time.perf_counter()
                call()
                seconds[name].append(time.perf_counter() - start)
    peer = statistics.median(seconds["blobFromImage"])
    print(f"OpenCV {cv2.__version__}; opencv-linear is the resize that blobFromImage does")
    for name, times in seconds.items():
        median = statistics.median(times)
        print(f"{name:16} {median * 1e3:6.3f} ms  {peer / median:5.2f}x")


if __name__ == "__main__":
    main()

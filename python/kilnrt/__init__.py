"""Kiln from Python: build a trained model into an engine, and run it on NumPy or CUDA arrays.

The package is a thin layer over the C libraries. It needs only NumPy, and runs on Python 3.6 and later.
"""

from ._build import build
from ._compare import Comparison, Timing, compare
from ._engine import Context, Engine, load
from ._errors import (
    AccuracyError,
    ArgumentError,
    DeviceError,
    FileError,
    FormatError,
    KilnError,
    LimitError,
    OutOfMemoryError,
    ShapeError,
    UnsupportedError,
)
from ._library import version
from ._tensors import Port
from ._tools import bench, export, inspect, verify

__version__ = version()
__all__ = [
    "AccuracyError",
    "ArgumentError",
    "Comparison",
    "Context",
    "DeviceError",
    "Engine",
    "FileError",
    "FormatError",
    "KilnError",
    "LimitError",
    "OutOfMemoryError",
    "Port",
    "ShapeError",
    "Timing",
    "UnsupportedError",
    "bench",
    "build",
    "compare",
    "export",
    "inspect",
    "load",
    "verify",
]

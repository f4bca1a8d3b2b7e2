"""Finds and loads the two C libraries, and turns their statuses into exceptions.

ctypes releases the GIL around every call. Arguments have no declared types, since converting them would cost more
than the rest of a call: pass ctypes objects, or plain numbers where C takes an int.
"""

import ctypes
import functools
import os
import sys
from typing import Any, Optional

from ._errors import BY_STATUS, KilnError, UnsupportedError
from ._structs import Buffer, TensorInfo


def _folder() -> str:
    """A wheel has the libraries in lib/ here. `cmake --install` makes that a link to the installed ones."""
    return os.environ.get("KILN_LIBRARY_PATH") or os.path.join(os.path.dirname(__file__), "lib")


def _load_runtime() -> Any:
    try:
        library = ctypes.CDLL(os.path.join(_folder(), "libkiln.so.0"))
    except OSError as error:
        mend = "Install kilnrt with pip or `cmake --install`, or set KILN_LIBRARY_PATH to Kiln's build folder"
        raise ImportError(f"{error}. {mend}.") from None
    for function in (library.kiln_version, library.kiln_error_message, library.kiln_engine_device):
        function.restype = ctypes.c_char_p
    library.kiln_engine_input.restype = library.kiln_engine_output.restype = ctypes.POINTER(TensorInfo)
    library.kiln_preprocessor_input.restype = Buffer
    library.kiln_internal_set_python_path(os.fsencode(":".join(map(str, sys.path))))
    return library


runtime = _load_runtime()


@functools.lru_cache(maxsize=None)
def builder() -> Any:
    """libkiln-build is loaded when first needed, so that running plans works without it."""
    path = os.path.join(_folder(), "libkiln-build.so.0")
    if not os.path.exists(path):
        raise UnsupportedError("this is a runtime-only Kiln, which loads plans and runs them on arrays and frames")
    return ctypes.CDLL(path)


def version() -> str:
    return str(runtime.kiln_version().decode())


def check(status: int) -> None:
    if status:
        raise BY_STATUS.get(status, KilnError)(runtime.kiln_error_message().decode(errors="replace"))


def encode(text: Any) -> Optional[bytes]:
    """A string or a path, for C."""
    return None if text is None else os.fsencode(text)


def is_path(value: Any) -> bool:
    return isinstance(value, (str, bytes, os.PathLike))


class Handle:
    """Owns a pointer that a C function fills in, and closes it when the last reference goes."""

    def __init__(self, close: Any) -> None:
        self.pointer = ctypes.c_void_p()
        self.place = ctypes.byref(self.pointer)
        self._close = close

    def __del__(self) -> None:
        self._close(self.pointer)

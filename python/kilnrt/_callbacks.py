"""Connects a long C call to Python: its messages to `logging`, its progress to a function, and Ctrl-C to its end."""

import ctypes
import logging
import signal
import threading
from typing import Any, Callable, Optional

from . import _structs

ProgressFunction = Callable[[str, int, int], None]

_logger = logging.getLogger("kilnrt")
_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING)


class Watch:
    """Wraps a C call that takes `pointer` as its kiln_callbacks.

    An exception cannot pass through C. So one from a callback or from the SIGINT handler cancels the call, and is
    raised when that has returned.
    """

    def __init__(self, progress: Optional[ProgressFunction] = None) -> None:
        self._raised: Optional[BaseException] = None
        self._handler: Any = None
        callbacks = _structs.Callbacks(log=_structs.Log(self._log), cancelled=_structs.Cancelled(self._cancelled))
        if progress:
            callbacks.progress = _structs.Progress(
                lambda _, stage, done, total: self._call(progress, stage.decode(), done, total)
            )
        self.pointer = ctypes.pointer(callbacks)

    def _call(self, function: Any, *arguments: Any) -> None:
        try:
            function(*arguments)
        except BaseException as raised:
            self._raised = self._raised or raised

    def _log(self, _: Any, level: int, message: bytes) -> None:
        self._call(_logger.log, _LEVELS[min(level, len(_LEVELS) - 1)], "%s", message.decode(errors="replace"))

    def _cancelled(self, _: Any) -> bool:
        return self._raised is not None

    def __enter__(self) -> "Watch":
        handler = signal.getsignal(signal.SIGINT)
        if callable(handler) and threading.current_thread() is threading.main_thread():
            self._handler = handler
            signal.signal(signal.SIGINT, lambda number, frame: self._call(handler, number, frame))
        return self

    def __exit__(self, *_: Any) -> None:
        if self._handler:
            signal.signal(signal.SIGINT, self._handler)
        if self._raised:
            raise self._raised from None

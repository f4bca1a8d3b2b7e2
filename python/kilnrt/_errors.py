"""One exception for each kiln_status. Where Python has a fitting one of its own, that is a base too."""


class KilnError(Exception):
    """Any failure of Kiln's."""


class ArgumentError(KilnError, ValueError):
    """An option or argument makes no sense."""


class FileError(KilnError, OSError):
    """A file cannot be read or written."""


class FormatError(KilnError):
    """A file is damaged, or of another kind."""


class UnsupportedError(KilnError, NotImplementedError):
    """The model or plan is sound, but this version cannot run it."""


class ShapeError(KilnError, ValueError):
    """A shape or type does not fit, or a size is missing."""


class LimitError(KilnError):
    """One of the documented limits is exceeded."""


class OutOfMemoryError(KilnError, MemoryError):
    """Host or device memory ran out."""


class DeviceError(KilnError):
    """The device is missing or failed."""


class AccuracyError(KilnError):
    """A check of the results failed."""


BY_STATUS = {
    1: ArgumentError,
    2: FileError,
    3: FormatError,
    4: UnsupportedError,
    5: ShapeError,
    6: LimitError,
    7: OutOfMemoryError,
    8: DeviceError,
    9: AccuracyError,
}

"""Keyword arguments as kiln_build_options. They are named after the command line's flags."""

import ctypes
import json
import os
import tempfile
import zipfile
from typing import Any, Callable, Dict, Iterable, List, Mapping, Tuple

import numpy as np

from ._errors import ArgumentError
from ._library import encode, is_path
from ._structs import PRECISIONS, BuildOptions
from ._tensors import buffer_array, buffer_of, host_array


class Scratch:
    """A folder for what C takes only as a file. It is made when first needed."""

    def __init__(self) -> None:
        self._folder: Any = None

    def path(self, name: str) -> str:
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="kilnrt-")
        return os.path.join(self._folder.name, name)

    def __enter__(self) -> "Scratch":
        return self

    def __exit__(self, *_: Any) -> None:
        if self._folder:
            self._folder.cleanup()


def save_arrays(scratch: Scratch, name: str, arrays: Mapping[str, Any]) -> str:
    path = scratch.path(f"{name}.npz")
    with zipfile.ZipFile(path, "w") as archive:  # np.savez takes names as keywords, and has some of its own
        for key, value in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as file:
                np.save(file, host_array(value))
    return path


def string_array(values: Any) -> Any:
    encoded = [encode(value) for value in ([values] if isinstance(values, str) else values)]
    return (ctypes.c_char_p * (len(encoded) + 1))(*encoded)


def _numbers(value: Any) -> str:
    return value if isinstance(value, str) else ",".join(str(number).lower() for number in np.ravel(value).tolist())


def _shape(value: Any) -> str:
    return value if isinstance(value, str) else "x".join("?" if size is None else str(size) for size in value)


def _assignments(spell: Callable[[Any], str]) -> Callable[[Any], Any]:
    def convert(values: Any) -> Any:
        is_named = isinstance(values, Mapping)
        return string_array([f"{name}={spell(value)}" for name, value in values.items()] if is_named else spell(values))

    return convert


def _choice(*choices: str) -> Callable[[Any], int]:
    def convert(value: Any) -> int:
        if value not in choices:
            raise ValueError(f"it may be {', '.join(choices)}")
        return choices.index(value)

    return convert


def _integer(least: int, most: int) -> Callable[[Any], int]:
    def convert(value: Any) -> int:
        if int(value) != value or not least <= value <= most:
            raise ValueError(f"it must be a whole number from {least} to {most}")
        return int(value)

    return convert


def _batches(values: Any) -> Any:
    sizes = [_integer(1, 2**31 - 1)(size) for size in np.ravel(values).tolist()]
    return (ctypes.c_int32 * (len(sizes) + 1))(*sizes)


def spell_sizes(sizes: Any) -> str:
    return sizes if isinstance(sizes, str) else ",".join(f"{name}={size}" for name, size in dict(sizes).items())


def _sizes(values: Any) -> Any:
    return string_array([spell_sizes(sizes) for sizes in ([values] if isinstance(values, (str, Mapping)) else values)])


# Each keyword's field, and how its value gets there.
_OPTIONS: Dict[str, Tuple[str, Callable[[Any], Any]]] = {
    **{name: (name, encode) for name in ("weights", "signature", "device", "preprocess", "colour", "fit", "resize")},
    **{name: (name, string_array) for name in ("tags", "inputs", "outputs", "keep_float")},
    **{name: (name, lambda value: encode(_numbers(value))) for name in ("scale", "mean", "std")},
    "target": ("target", encode),
    "shape": ("shapes", _assignments(_shape)),
    "set": ("constants", _assignments(_numbers)),
    "layer": ("layers", _assignments(str)),
    "input_layout": ("input_layout", _choice("model", "nchw")),
    "threads": ("threads", _integer(0, 2**31 - 1)),
    "precision": ("precision", _choice(*PRECISIONS)),
    "batch": ("batches", _batches),
    "sizes": ("sizes", _sizes),
    "tune": ("tune", _choice("quick", "none", "full")),
    "workspace": ("workspace", _integer(0, 2**64 - 1)),
    "tolerance": ("tolerance", float),
    "calibration": ("calibration", _choice("least-error", "min-max", "percentile", "entropy")),
    "symmetric": ("symmetric", bool),
}


NAMES = sorted([*_OPTIONS, "calibrate", "labels"])


def _joined(batches: Iterable[Any]) -> List[Any]:
    """Batches joined along their first axes, one for each set of sizes that they have.

    Each is copied at once, in case its memory is reused.
    """
    groups: Dict[Any, Dict[Any, Any]] = {}
    is_named = False
    for batch in batches:
        is_named = isinstance(batch, Mapping)
        pairs = batch.items() if is_named else enumerate(batch if isinstance(batch, (list, tuple)) else [batch])
        parts = {key: np.array(part) for key, part in pairs}
        columns = groups.setdefault(frozenset((key, part.shape[1:]) for key, part in parts.items()), {})
        for key, part in parts.items():
            columns.setdefault(key, []).append(part)
    if not groups:
        raise ArgumentError("calibrate: the iterator is empty")
    joined = [{key: np.concatenate(parts) for key, parts in columns.items()} for columns in groups.values()]
    return joined if is_named else [list(columns.values()) for columns in joined]


def _save_mixed_sizes(groups: List[Any], scratch: Scratch) -> str:
    """A folder with a file for each."""
    os.mkdir(scratch.path("calibration"))
    for index, group in enumerate(groups):
        if not isinstance(group, Mapping) and len(group) > 1:
            raise ArgumentError("calibrate: batches of mixed sizes for several inputs must be dictionaries, by name")
        save_arrays(scratch, f"calibration/{index:06}", group if isinstance(group, Mapping) else {"input": group[0]})
    return scratch.path("calibration")


def _set_calibration(options: BuildOptions, data: Any, scratch: Scratch) -> None:
    if not is_path(data) and not isinstance(data, (Mapping, list, tuple)):
        groups = [[data]] if hasattr(data, "shape") else _joined(data)
        data = groups[0] if len(groups) == 1 else _save_mixed_sizes(groups, scratch)
    if is_path(data):
        options.calibrate = encode(data)
        return
    if isinstance(data, Mapping):
        options.calibrate = encode(save_arrays(scratch, "calibration", data))
        return
    options.arrays = [host_array(part) for part in data]  # the buffers only borrow them
    options.calibration_data = buffer_array([buffer_of(array) for array in options.arrays])
    options.calibration_data_count = len(data)


def _labels_file(labels: Any, name: str, scratch: Scratch) -> str:
    """Names are written as JSON, since lines of text would be searched for numbers and blanks."""
    if is_path(labels):
        return os.fsdecode(labels)
    if isinstance(labels, Mapping):
        content: Any = {str(key): np.asarray(value).tolist() for key, value in labels.items()}
    else:
        content = [str(label) for label in labels]
    path = scratch.path(f"{name}.json")
    with open(path, "w", encoding="utf-8") as file:
        json.dump(content, file, ensure_ascii=False)
    return path


def _label_files(labels: Any, scratch: Scratch) -> List[str]:
    """A dictionary is by output unless it pairs names with class numbers, in which one side is a number."""
    if not isinstance(labels, Mapping) or any(
        isinstance(part, (int, np.integer)) or (isinstance(part, str) and part.isdigit())
        for pair in labels.items()
        for part in pair
    ):
        return [_labels_file(labels, "labels", scratch)]
    return [
        f"{output}={_labels_file(names, f'labels-{index}', scratch)}"
        for index, (output, names) in enumerate(labels.items())
    ]


def build_options(keywords: Mapping[str, Any], scratch: Scratch) -> BuildOptions:
    options = BuildOptions()
    for name, value in keywords.items():
        if name not in NAMES:
            raise TypeError(f"there is no option {name!r}; there are {', '.join(NAMES)}")
        if value is None:
            continue
        if name == "calibrate":
            _set_calibration(options, value, scratch)
        elif name == "labels":
            options.output_labels = string_array(_label_files(value, scratch))
        else:
            field, convert = _OPTIONS[name]
            try:
                setattr(options, field, convert(value))
            except (TypeError, ValueError) as error:
                raise ArgumentError(f"{name}={value!r}: {error}") from None
    return options

"""Live Keras models, which reach the C library as files. Keras is never imported here."""

import contextlib
import io
import sys
import warnings
from typing import Any, Callable, Mapping, Optional, Sequence, TypeVar

from ._errors import UnsupportedError
from ._library import is_path
from ._options import Scratch
from ._tensors import flatten

Result = TypeVar("Result")


def _is_keras_3(model: Any) -> bool:
    is_keras = any(kind.__module__.startswith("keras.") for kind in type(model).__mro__)
    return is_keras and not sys.modules["keras"].__version__.startswith("2")


def _save(model: Any, scratch: Scratch) -> str:
    if _is_keras_3(model):
        path = scratch.path("model.keras")
        model.save(path)
    else:
        path = scratch.path("model.h5")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*HDF5")  # the advice to choose another format is not for the user
            model.save(path, include_optimizer=False)
    return path


def _trace(model: Any, scratch: Scratch) -> str:
    path = scratch.path("saved_model")
    with contextlib.redirect_stdout(io.StringIO()):
        model.export(path)
    return path


def with_file(model: Any, scratch: Scratch, use: Callable[[Any], Result]) -> Result:
    """Calls `use` with the model's path. A live model with code of its own is traced into TensorFlow ops."""
    if is_path(model):
        return use(model)
    if not hasattr(model, "save") or not hasattr(model, "layers"):
        raise TypeError(f"a model is a path or a Keras model, and this is of type {type(model).__name__}")
    try:
        return use(_save(model, scratch))
    except NotImplementedError as error:  # Keras cannot save it, or Kiln cannot read its layers
        first = error
    try:
        path = _trace(model, scratch)
    except Exception as error:
        raise UnsupportedError(f"{first}\nIt could not be traced into TensorFlow ops either.") from error
    return use(path)


def output_structure(model: Any, names: Sequence[str]) -> Optional[Any]:
    """The nesting of the model's results, with each one's place among the engine's outputs; None if it is plain."""
    try:
        nested = model.output
    except (AttributeError, ValueError):  # a path, or a model that is not a graph of layers
        is_named = not is_path(model) and not all(name.startswith("output_") for name in names)
        return {name: index for index, name in enumerate(names)} if is_named and len(names) > 1 else None
    if len(flatten(nested)) != len(names):
        return None
    unused = list(range(len(names)))

    def place(part: Any, key: Any = None) -> Any:
        if isinstance(part, Mapping):
            places = {name: place(part[name], name) for name in sorted(part)}
            return {name: places[name] for name in part}
        if isinstance(part, (list, tuple)):
            return (list if isinstance(part, list) else tuple)(place(item) for item in part)
        layer = part._keras_history[0].name
        index = next((i for wanted in (key, layer) for i in unused if names[i] == wanted), unused[0])
        unused.remove(index)
        return index

    return place(nested)

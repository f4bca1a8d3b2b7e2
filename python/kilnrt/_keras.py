"""Live Keras models, which reach the C library as files. Keras is never imported here."""

import contextlib
import ctypes
import io
import re
import sys
import warnings
from typing import Any, Callable, List, Mapping, Optional, Sequence, TypeVar

from ._errors import UnsupportedError
from ._library import Handle, builder, check, encode, is_path
from ._options import Scratch, string_array
from ._structs import BuildOptions, Summary
from ._tensors import flatten, port_of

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


def _by_number(names: Sequence[str]) -> List[str]:
    """output_2 comes before output_10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits.group().zfill(9), name))


def _inputs_in_order(model: Any, names: Sequence[str]) -> List[str]:
    def plain(name: str) -> str:  # TensorFlow respells names
        return re.sub(r"[\W_]", "", name.partition(":")[0])

    own = [plain(tensor.name) for tensor in getattr(model, "inputs", None) or []]
    if len(names) < 2 or not own or all(name.startswith("args_") for name in names):
        return _by_number(names)
    if len(set(own)) < len(own) or not all(plain(name) in own for name in names):
        raise UnsupportedError(f"the traced model's inputs are {', '.join(names)}; give their order with inputs=[...]")
    return sorted(names, key=lambda name: own.index(plain(name)))


def _are_numbered(names: Sequence[str]) -> bool:
    return all(re.fullmatch(r"output_\d+", name) for name in names)


def _keep_order(model: Any, path: str, options: BuildOptions) -> None:
    """A signature has its keys in alphabetical order. Naming the ports gives them the model's, in the plan too."""
    handle = Handle(builder().kiln_summary_free)
    options.callbacks = None
    check(builder().kiln_inspect(encode(path), ctypes.byref(options), handle.place))
    summary = ctypes.cast(handle.pointer, ctypes.POINTER(Summary)).contents
    inputs = [port_of(summary.inputs[index]).name for index in range(summary.input_count)]
    outputs = [port_of(summary.outputs[index]).name for index in range(summary.output_count)]
    own_inputs = inputs if options.inputs else _inputs_in_order(model, inputs)
    own_outputs = outputs if options.outputs or not _are_numbered(outputs) else _by_number(outputs)
    if (own_inputs, own_outputs) != (inputs, outputs):
        options.inputs, options.outputs = string_array(own_inputs), string_array(own_outputs)


def with_file(model: Any, options: BuildOptions, scratch: Scratch, use: Callable[[Any], Result]) -> Result:
    """Calls `use` with the model's path. A live model with code of its own is traced, which may change `options`."""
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
    _keep_order(model, path, options)
    return use(path)


def output_structure(model: Any, names: Sequence[str]) -> Optional[Any]:
    """The nesting of the model's results, with each one's place among the engine's outputs; None if it is plain."""
    try:
        nested = model.output
    except (AttributeError, ValueError):  # a path, or a model that is not a graph of layers
        is_named = not is_path(model) and not _are_numbered(names)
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
        layer = None if _are_numbered(names) else part._keras_history[0].name  # a trace counts, whatever the names
        index = next((i for wanted in (key, layer) for i in unused if names[i] == wanted), unused[0])
        unused.remove(index)
        return index

    return place(nested)

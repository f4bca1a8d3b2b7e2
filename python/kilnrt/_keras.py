"""Live Keras models, which reach the C library as files. Keras is never imported here."""

import json
import re
import warnings
import zipfile
from typing import Any, Callable, List, Mapping, Optional, Sequence, Tuple, TypeVar

from ._errors import UnsupportedError
from ._library import is_path
from ._options import Scratch
from ._own_code import has_own_predict, has_preprocessor, hidden_code, is_keras_3, is_own, keras_of
from ._structs import BuildOptions
from ._tensors import flatten
from ._tracing import trace_keras, trace_tensorflow

Result = TypeVar("Result")

_LONGEST_CAUSE = 2000  # characters; Keras's messages may print whole arrays


def _save(model: Any, scratch: Scratch) -> str:
    if is_keras_3(model):
        path = scratch.path("model.keras")
        model.save(path)
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(
                "keras.json", json.dumps({"image_data_format": keras_of(model).config.image_data_format()})
            )
    else:
        path = scratch.path("model.h5")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*HDF5")  # the advice to choose another format is not for the user
            model.save(path, include_optimizer=False)
    return path


def _without_subclass(model: Any) -> Any:
    """A subclass that changes only how a functional model trains would be refused in a file, which cannot show that."""
    functional = next(
        (kind for kind in type(model).__mro__ if kind.__name__ == "Functional" and not is_own(kind)), None
    )
    return functional(model.input, model.output, name=model.name) if functional and is_own(type(model)) else model


def _names_with_formulas(options: BuildOptions) -> List[str]:
    names: List[str] = []
    while options.layers and options.layers[len(names)]:
        names.append(options.layers[len(names)].decode().partition("=")[0].rpartition("/")[2])
    return names


def _results_of(model: Any) -> Any:
    try:
        return model.output
    except (AttributeError, ValueError):  # a Sequential may not know, and then has one result
        return None


def _runs_on_tensorflow(model: Any) -> bool:
    return bool(keras_of(model).backend.backend() == "tensorflow")


def _trace(model: Any, options: BuildOptions, scratch: Scratch) -> Tuple[str, Any]:
    """The file, and the symbolic results."""
    if options.weights:
        raise ValueError("weights= does not apply to a trace; load them into the model")
    formulas = _names_with_formulas(options)
    if _runs_on_tensorflow(model):
        if formulas:
            raise ValueError("layer= does not apply to a trace; leave it out")
        path = scratch.path("saved_model")
        return path, trace_tensorflow(model, path, any_size=has_preprocessor(model) and bool(options.shapes))
    with trace_keras(model, formulas) as rebuilt:
        remaining = hidden_code(rebuilt, formulas)
        if remaining:
            raise ValueError(remaining)
        return _save(rebuilt, scratch), rebuilt.output


def _refusal(model: Any, *causes: str) -> UnsupportedError:
    lines = list(causes)
    if not _runs_on_tensorflow(model):
        lines.append("Kiln can follow more on Keras's TensorFlow backend: set KERAS_BACKEND=tensorflow")
    if has_preprocessor(model):
        lines.append("To do without the preprocessor, set model.preprocessor = None")
    return UnsupportedError("\n".join(lines))


def follow(model: Any, options: BuildOptions, scratch: Scratch, use: Callable[[Any], Result]) -> Tuple[Result, Any]:
    """Calls `use` with the path of a file that computes what the model's `predict` does.

    Returns its result, and a live model's symbolic results, nested as `predict` gives them.
    """
    if is_path(model):
        return use(model), None
    if not hasattr(model, "save") or not hasattr(model, "layers"):
        raise TypeError(f"a model is a path or a Keras model, and this is of type {type(model).__name__}")
    if has_own_predict(model):
        raise UnsupportedError(
            "the model has a predict of its own, which works on arrays, so Kiln cannot follow it; move that code into "
            "predict_step, or build from keras.Model(model.input, model.output) and apply it to the engine's results"
        )
    reason = hidden_code(model, _names_with_formulas(options), is_cut=bool(options.inputs or options.outputs))
    if not reason:
        try:
            return use(_save(_without_subclass(model), scratch)), _results_of(model)
        except NotImplementedError as error:  # Keras cannot save it, or Kiln cannot read its layers
            reason = str(error)
    try:
        path, results = _trace(model, options, scratch)
    except Exception as error:
        raise _refusal(model, reason, f"It could not be traced: {str(error).strip()[:_LONGEST_CAUSE]}") from error
    try:
        return use(path), results
    except UnsupportedError as error:
        raise _refusal(model, reason, f"Its trace cannot run either: {error}") from None


def with_file(model: Any, options: BuildOptions, scratch: Scratch, use: Callable[[Any], Result]) -> Result:
    return follow(model, options, scratch, use)[0]


def output_structure(nested: Any, names: Sequence[str]) -> Optional[Any]:
    """The nesting of a model's results, with each one's place among the engine's outputs; None if it is unknown."""
    if nested is None or len(flatten(nested)) != len(names):
        return None
    are_numbered = all(re.fullmatch(r"output_\d+", name) for name in names)
    unused = list(range(len(names)))

    def place(part: Any, key: Any = None) -> Any:
        if isinstance(part, Mapping):
            places = {name: place(part[name], name) for name in sorted(part)}
            return {name: places[name] for name in part}
        if isinstance(part, (list, tuple)):
            return (list if isinstance(part, list) else tuple)(place(item) for item in part)
        history = None if are_numbered else getattr(part, "_keras_history", None)
        layer = history[0].name if history else None
        index = next((i for wanted in (key, layer) for i in unused if names[i] == wanted), unused[0])
        unused.remove(index)
        return index

    return place(nested)

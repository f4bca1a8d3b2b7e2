"""Finds what a live Keras model does in `predict` that a file of it would not show."""

import sys
import types
from typing import Any, Collection, Iterator, List, Optional

_LIBRARIES = ("keras", "tf_keras", "tensorflow", "numpy", "math", "functools")
_DEFAULT_EPSILON = 1e-7


def _is_from_library(module: Optional[str]) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def is_own(thing: Any) -> bool:
    """Whether a function, a method or a class comes from outside Keras and the libraries that Kiln knows."""
    return not _is_from_library(getattr(thing, "__module__", None))


def keras_of(model: Any) -> Any:
    """The Keras that the model belongs to; several may be loaded."""
    package = next(kind for kind in type(model).__mro__ if not is_own(kind)).__module__.partition(".")[0]
    return sys.modules[package].keras if package == "tensorflow" else sys.modules[package]


def is_keras_3(model: Any) -> bool:
    keras = keras_of(model)
    return keras.__name__ == "keras" and not keras.__version__.startswith("2")


def has_own_call(layer: Any) -> bool:
    return is_own(layer.call) or is_own(layer.__call__)


def has_preprocessor(model: Any) -> bool:
    """KerasHub's models put each batch through this method before they predict."""
    return hasattr(model, "preprocess_samples")


def has_own_predict(model: Any) -> bool:
    is_for_preprocessor = has_preprocessor(model) and model.predict.__module__.startswith(("keras_hub.", "keras_nlp."))
    loop = getattr(model, "make_predict_function", None)
    return (is_own(model.predict) and not is_for_preprocessor) or (loop is not None and is_own(loop))


def parts(layer: Any) -> List[Any]:
    if hasattr(layer, "_flatten_layers"):
        return list(layer._flatten_layers(include_self=False, recursive=False))
    return list(getattr(layer, "layers", []))


def has_formula(layer: Any, formulas: Collection[str]) -> bool:
    return layer.name in formulas or type(layer).__name__ in formulas


def _own_functions(layer: Any, formulas: Collection[str]) -> Iterator[str]:
    """Most releases save an activation by its name alone, and none saves the modules that a Lambda uses."""
    for option in ("activation", "recurrent_activation"):
        function = getattr(layer, option, None)
        name = getattr(function, "__name__", repr(function))
        if callable(function) and not hasattr(function, "get_config") and is_own(function) and name not in formulas:
            yield f"layer {layer.name} has the function {name} as its {option}"
    function = getattr(layer, "function", None)
    if isinstance(function, types.FunctionType) and is_own(function):
        for name in function.__code__.co_names:
            module = function.__globals__.get(name)
            if isinstance(module, types.ModuleType) and not _is_from_library(module.__name__):
                yield f"layer {layer.name} uses the module {module.__name__}"


def _global_settings(layer: Any) -> Iterator[str]:
    backend, kind = keras_of(layer).backend, type(layer).__name__
    if kind in ("Lambda", "Normalization") and backend.epsilon() != _DEFAULT_EPSILON:
        yield f"layer {layer.name} may read Keras's epsilon, which has been changed"
    if kind == "Lambda" and backend.image_data_format() == "channels_first" and not is_keras_3(layer):
        yield f"layer {layer.name} may read Keras's image_data_format, which has been changed"


def _file_shows_class(layer: Any, is_cut: bool) -> bool:
    """Whether the C library will see that the layer's class is foreign, and refuse it unless it lies outside the cut.

    Keras 2 saves no modules, so there only a name that Keras does not have can show it.
    """
    keras, name = keras_of(layer), type(layer).__name__
    has_new_name = not hasattr(keras.layers, name) and name not in ("Model", "Functional", "Sequential")
    return is_keras_3(layer) or (is_cut and has_new_name)


def _hidden_in_layers(owner: Any, formulas: Collection[str], is_cut: bool) -> Iterator[str]:
    for layer in parts(owner):
        if has_formula(layer, formulas):
            continue
        if is_own(type(layer)):
            if not _file_shows_class(layer, is_cut):
                yield f"layer {layer.name} is of the class {type(layer).__name__}, which is not Keras's own"
            continue
        if has_own_call(layer):
            yield f"layer {layer.name} has a call of its own"
        yield from _own_functions(layer, formulas)
        yield from _global_settings(layer)
        yield from _hidden_in_layers(layer, formulas, is_cut)


def hidden_code(model: Any, formulas: Collection[str] = (), is_cut: bool = False) -> Optional[str]:
    """Why the model's file might be read as something other than the model, or None.

    `formulas` has the names of the layers, classes and functions that the user has defined for Kiln.
    """
    if has_preprocessor(model):
        return "the model preprocesses its samples"
    if has_own_call(model):
        return "the model has a call of its own"
    if is_own(getattr(model, "predict_step", model.call)):
        return "the model has a predict_step of its own"
    return next(_hidden_in_layers(model, formulas, is_cut), None)

"""Records what a live model's `predict` does to a batch: as TensorFlow's ops, or on other backends as Keras's own."""

import contextlib
import functools
import sys
from typing import Any, Callable, Collection, Iterator, List, Mapping, Optional, Sequence

import numpy as np

from ._own_code import has_formula, has_own_call, has_preprocessor, is_keras_3, is_own, keras_of, parts

# Makes a stand-in for one input from its shape, its type and its name, which may be None.
MakeInput = Callable[[Sequence[Optional[int]], Any, Optional[str]], Any]

_PROBE_SAMPLES, _PROBE_FREE_SIZE, _PROBE_TOLERANCE = 2, 32, 1e-4


def _is_shape(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and all(size is None or isinstance(size, int) for size in value)


def _map_inputs(part: Any, function: Callable[[Any, Optional[str]], Any], key: Optional[str] = None) -> Any:
    if isinstance(part, Mapping):
        return {name: _map_inputs(value, function, name) for name, value in part.items()}
    if isinstance(part, (list, tuple)) and not _is_shape(part):
        return (tuple if isinstance(part, tuple) else list)(_map_inputs(item, function) for item in part)
    return function(part, key)


def _declared_inputs(model: Any) -> Any:
    """Tensors, specs or shapes, nested as the model takes them. A subclassed model knows them from its first call."""
    if getattr(model, "inputs", None):
        with contextlib.suppress(AttributeError, ValueError):
            return model.input
        return model.inputs[0]
    if is_keras_3(model):
        config = model.get_build_config() or {}
        declared = config.get("input_shape") or next(iter(config.get("shapes_dict", {}).values()), None)
    else:
        declared = (model.save_spec() or [[None]])[0][0]
    if declared is None:
        raise ValueError("the model has no inputs yet; call it once first")
    return declared


def _is_stateful(layer: Any) -> bool:
    return bool(getattr(layer, "stateful", False)) or any(map(_is_stateful, parts(layer)))


def _stand_ins(model: Any, make: MakeInput, any_size: bool = False) -> Any:
    keeps_batch = _is_stateful(model)

    def stand_in(declared: Any, key: Optional[str]) -> Any:
        if _is_shape(declared):
            return make(
                [declared[0] if keeps_batch else None, *declared[1:]], getattr(model, "input_dtype", "float32"), key
            )
        shape = list(declared.shape)
        if any_size and len(shape) == 4:
            shape[1:3] = None, None
        name = key or (declared.name and declared.name.partition(":")[0])
        return make(shape if keeps_batch else [None, *shape[1:]], declared.dtype, name)

    return _map_inputs(_declared_inputs(model), stand_in)


def _predict_batch(model: Any, x: Any) -> Any:
    keras = keras_of(model)
    if has_preprocessor(model):
        x = model.preprocess_samples(x)
    data = (x,) if isinstance(x, (list, tuple)) else x  # a bare tuple would be read as inputs, labels and weights
    if keras.backend.backend() != "jax":
        return model.predict_step(data)
    state = [
        [variable.value for variable in kind] for kind in (model.trainable_variables, model.non_trainable_variables)
    ]
    return model.predict_step(state, data)[0]


def trace_tensorflow(model: Any, path: str, any_size: bool) -> Any:
    """Writes a SavedModel, and returns the symbolic results, nested as the model gives them.

    With `any_size` it takes images of any size, as a preprocessor that resizes them does.
    """
    tf = sys.modules["tensorflow"]
    results = []

    def serve(*args: Any) -> Any:
        results.append(_predict_batch(model, args[0]))
        flat = tf.nest.flatten(results[-1])
        is_named = isinstance(results[-1], Mapping) and not any(map(tf.nest.is_nested, results[-1].values()))
        return dict(results[-1]) if is_named else flat

    inputs = _stand_ins(model, tf.TensorSpec, any_size)
    function = tf.function(serve, input_signature=[inputs]).get_concrete_function()
    module = tf.Module()
    module.kept = list(function.variables)
    tf.saved_model.save(module, path, signatures=function)
    return results[-1]


def _has_own_code(layer: Any) -> bool:
    return is_own(type(layer)) or has_own_call(layer) or type(layer).__name__ == "Lambda"


def _predict_with_own_calls_inlined(model: Any, x: Any, formulas: Collection[str]) -> Any:
    """Called on symbolic tensors, a layer only records the call. Those with code of their own now run that code."""
    origins: List[Any] = []

    def run(layer: Any, *args: Any, **kwargs: Any) -> Any:
        results = layer.call(*args, **kwargs)
        origins.extend((y, y._keras_history) for y in keras_of(model).tree.flatten(results))
        return results

    inner = model._flatten_layers(include_self=False)
    inlined = [model, *(layer for layer in inner if _has_own_code(layer) and not has_formula(layer, formulas))]
    for layer in inlined:
        vars(layer)["symbolic_call"] = functools.partial(run, layer)
    try:
        results = _predict_batch(model, x)
    finally:
        for layer in inlined:
            del vars(layer)["symbolic_call"]
    # Keras has credited each result to the inlined layer all the same, so it goes back to the op that made it.
    for tensor, origin in reversed(origins):
        tensor._keras_history = origin
    return results


def _probe(shape: Sequence[Optional[int]], dtype: Any, random: Any) -> Any:
    sizes = [size or (_PROBE_FREE_SIZE if axis else _PROBE_SAMPLES) for axis, size in enumerate(shape)]
    return random.uniform(0, 2, sizes).astype(dtype)


def _predict_and_forget(model: Any, x: Any) -> Sequence[Any]:
    """Predicts twice, which shows random numbers, and leaves seeds, averages and recurrent states as they were."""
    keras = keras_of(model)
    states = [
        layer.states
        for layer in model._flatten_layers()
        if getattr(layer, "stateful", False) and hasattr(layer, "states")
    ]
    variables = [*model.non_trainable_variables, *keras.tree.flatten(states)]
    before = [(variable, np.array(variable.numpy())) for variable in variables]
    results: Sequence[Any] = keras.tree.flatten([model.predict(x, verbose=0) for _ in range(2)])
    for variable, value in before:
        variable.assign(value)
    return results


def _check_same(model: Any, rebuilt: Any) -> None:
    """Code can tell a symbolic tensor from a real one, and random numbers that it draws are recorded as constants."""
    random = np.random.RandomState(0)
    x = _stand_ins(model, lambda shape, dtype, name: _probe(shape, dtype, random))
    want, got = _predict_and_forget(model, x), _predict_and_forget(rebuilt, x)
    if len(want) != len(got) or not all(
        np.shape(a) == np.shape(b) and np.allclose(a, b, _PROBE_TOLERANCE, _PROBE_TOLERANCE, equal_nan=True)
        for a, b in zip(got, want)
    ):
        raise ValueError("the ops that it recorded give other results than its predict does")


@contextlib.contextmanager
def trace_keras(model: Any, formulas: Collection[str]) -> Iterator[Any]:
    """A functional model of Keras's own layers and ops that shares the model's weights, and predicts as it does.

    The layers that `formulas` names stay as they are.
    """
    keras = keras_of(model)
    layers = model._flatten_layers()
    calls = [(nodes, len(nodes)) for layer in layers for nodes in (layer._inbound_nodes, layer._outbound_nodes)]
    try:
        x = _stand_ins(model, lambda shape, dtype, name: keras.Input(batch_shape=shape, dtype=dtype, name=name))
        rebuilt = keras.Model(x, _predict_with_own_calls_inlined(model, x, formulas), name=model.name)
        _check_same(model, rebuilt)
        yield rebuilt
    finally:
        for nodes, count in calls:  # the model's layers forget the calls that were made here
            del nodes[count:]

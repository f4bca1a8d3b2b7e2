"""inspect, verify, bench and export."""

import ctypes
import functools
import os
from typing import Any, Callable, Mapping, Optional

import numpy as np

from . import _structs
from ._build import build
from ._callbacks import Watch
from ._engine import Engine, load
from ._errors import ArgumentError
from ._keras import with_file
from ._library import Handle, builder, check, encode, is_path
from ._options import Scratch, build_options, save_arrays, spell_sizes
from ._reports import Report, of_summary, of_timing, of_verification
from ._tensors import Port, host_array, in_order

_EXPORT_FORMATS = (".onnx", ".pb")


def _read(kind: Any, convert: Callable[[Any], Report], free: Any, function: Any, *arguments: Any) -> Report:
    """Calls a C function whose last argument receives a struct of that kind, and converts the struct."""
    handle = Handle(free)
    check(function(*arguments, handle.place))
    return convert(ctypes.cast(handle.pointer, ctypes.POINTER(kind)).contents)


def _is_plan(model: Any) -> bool:
    return is_path(model) and bool(builder().kiln_is_plan(encode(model)))


def _refuse_build_options(model: Any, options: Mapping[str, Any], *applicable: str) -> None:
    """An engine or a plan would be used as it is, whatever they asked for."""
    if not isinstance(model, Engine):
        if not _is_plan(model):
            return
        applicable += ("device", "threads")
    refused = [name for name, value in options.items() if value is not None and name not in applicable]
    if refused:
        kind = "an engine" if isinstance(model, Engine) else "a plan"
        raise TypeError(f"{kind} is already built, so it takes no {', '.join(refused)}")


def inspect(model: Any, **options: Any) -> Report:
    """What is in a model, a plan or an engine. Why a model cannot be built, if so, is under "problem"."""
    library = builder()
    _refuse_build_options(model, options)
    summary = functools.partial(_read, _structs.Summary, of_summary, library.kiln_summary_free)
    if isinstance(model, Engine):
        return summary(library.kiln_inspect_engine, model._handle.pointer)
    with Scratch() as scratch:
        converted = build_options(options, scratch)

        def inspect_file(path: Any) -> Report:
            with Watch() as watch:
                converted.callbacks = watch.pointer
                return summary(library.kiln_inspect, encode(path), ctypes.byref(converted))

        return with_file(model, converted, scratch, inspect_file)


def _data_file(
    data: Any, name: str, side: str, model: Any, options: Mapping[str, Any], scratch: Scratch
) -> Optional[bytes]:
    if data is None or is_path(data):
        return encode(data)
    if isinstance(data, (list, tuple)):
        ports = [Port(port["name"], None, port["shape"], ()) for port in inspect(model, **options)[f"{side}s"]]
        data = {port.name: part for port, part in zip(ports, in_order(data, ports, side))} if ports else {}
    if isinstance(data, Mapping):
        return encode(save_arrays(scratch, name, data))
    np.save(scratch.path(f"{name}.npy"), host_array(data))
    return encode(scratch.path(f"{name}.npy"))


def verify(model: Any, data: Any = None, *, expect: Any = None, **options: Any) -> Report:
    """The error of a model, a plan or an engine against FP32, per output and per layer; "passed" has the verdict.

    `data` and `expect`, your own results for it, are arrays as `predict` takes them, or paths.
    """
    library = builder()
    _refuse_build_options(model, options, "tolerance", "sizes")
    with Scratch() as scratch:
        converted = build_options(options, scratch)
        reading = {
            name: value
            for name, value in options.items()
            if name not in ("precision", "calibrate", "tolerance", "sizes")
        }
        files = _structs.VerifyOptions(
            data=_data_file(data, "data", "input", model, reading, scratch),
            expect=_data_file(expect, "expect", "output", model, reading, scratch),
        )

        def measure(function: Any, *subject: Any) -> Report:
            with Watch() as watch:
                converted.callbacks = watch.pointer
                arguments = (*subject, ctypes.byref(converted), ctypes.byref(files))
                return _read(
                    _structs.Verification, of_verification, library.kiln_verification_free, function, *arguments
                )

        if isinstance(model, Engine):
            return measure(library.kiln_verify_engine, model._handle.pointer, None)
        return with_file(model, converted, scratch, lambda path: measure(library.kiln_verify, encode(path)))


def bench(
    model: Any,
    *,
    batch: int = 0,
    sizes: Any = None,
    seconds: float = 1,
    rate: float = 0,
    samples: int = 0,
    profile: bool = False,
    **options: Any,
) -> Report:
    """Times an engine, a plan or a model at one batch size, and one value of each free size: sizes={"L": 128}.

    `rate` paces the calls; `samples` is how many to time from host to host; `profile` adds each step's time.
    """
    library = builder()
    _refuse_build_options(model, options)
    if isinstance(model, Engine):
        engine = model
    elif _is_plan(model):
        engine = load(model, **options)
    else:
        engine = build(model, batch=batch or None, sizes=sizes, **options)
    with Watch() as watch:
        timing = _structs.BenchOptions(
            batch=batch,
            seconds=seconds,
            rate=rate,
            samples=samples,
            profile=profile,
            callbacks=watch.pointer,
            sizes=encode(spell_sizes(sizes) if sizes else None),
        )
        arguments = (engine._handle.pointer, ctypes.byref(timing))
        convert = functools.partial(of_timing, rate=rate)
        return _read(_structs.BenchResult, convert, library.kiln_bench_result_free, library.kiln_bench, *arguments)


def export(model: Any, path: Any, *, opset: int = 0, calibration_cache: Any = None, **options: Any) -> None:
    """Writes a model, a plan or an engine as ONNX for TensorRT, or as a frozen graph: `path` ends in .onnx or .pb."""
    suffix = os.path.splitext(os.fsdecode(path))[1].lower()
    if suffix not in _EXPORT_FORMATS:
        raise ArgumentError(f"{os.fsdecode(path)}: the name must end in {' or '.join(_EXPORT_FORMATS)}")
    _refuse_build_options(model, options)
    wanted = _structs.ExportOptions(
        format=_EXPORT_FORMATS.index(suffix), opset=opset, calibration_cache=encode(calibration_cache)
    )
    with Scratch() as scratch:
        converted = build_options(options, scratch)

        def export_file(source: Any) -> None:
            with Watch() as watch:
                converted.callbacks = watch.pointer
                check(
                    builder().kiln_export(
                        encode(source), ctypes.byref(converted), encode(path), ctypes.byref(wanted), None
                    )
                )

        if isinstance(model, Engine):
            # The plan that stands in for the engine does not know which files that was built from.
            for target, product in ((path, suffix), (calibration_cache, "text")):
                check(
                    builder().kiln_file_check_replaceable(
                        encode(target), _structs.PRODUCTS.index(product), model._handle.pointer
                    )
                )
            model.save(scratch.path("engine.plan"))
            model = scratch.path("engine.plan")
        with_file(model, converted, scratch, export_file)

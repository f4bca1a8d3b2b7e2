"""Building an engine from a model."""

import ctypes
from typing import Any, Optional

from ._callbacks import ProgressFunction, Watch
from ._engine import Engine
from ._keras import follow, output_structure
from ._library import Handle, builder, check, encode, runtime
from ._options import Scratch, build_options


def build(model: Any, *, progress: Optional[ProgressFunction] = None, **options: Any) -> Engine:
    """Imports, optimises, tunes and checks a model: a path, or a live Keras model.

    The options are the flags of `kiln build`, such as precision="fp16", batch=[1, 64] and shape=(None, 224, 224, 3).
    `progress` is called with a stage, the work done and its total. Ctrl-C stops the build.
    With target="orin" the engine is for a GPU that is elsewhere, and can only be saved.
    """
    handle = Handle(runtime.kiln_engine_close)
    with Scratch() as scratch:
        converted = build_options(options, scratch)

        def build_file(path: Any) -> None:
            with Watch(progress) as watch:
                converted.callbacks = watch.pointer
                check(builder().kiln_build(encode(path), ctypes.byref(converted), handle.place))

        _, results = follow(model, converted, scratch, build_file)
    device, runs = options.get("device"), options.get("target") is None
    engine = Engine(handle, device, converted.threads, runs=runs)
    structure = None if options.get("outputs") else output_structure(results, [port.name for port in engine.outputs])
    return engine if structure is None else Engine(handle, device, converted.threads, structure, runs)

"""Engines and contexts."""

import contextlib
import ctypes
import threading
from typing import Any, Dict, Hashable, Iterable, Iterator, List, Mapping, Optional, Sequence, Tuple

import numpy as np

from . import _cuda, _frames
from ._callbacks import Watch
from ._errors import AccuracyError, ArgumentError, UnsupportedError
from ._library import Handle, check, encode, runtime
from ._structs import PRECISIONS, Buffer, OpenOptions, Shape, TensorInfo
from ._tensors import (
    DTYPES,
    Port,
    buffer_array,
    buffer_of,
    copy_of,
    describe,
    host_array,
    in_order,
    nest,
    port_of,
    size_names_of,
    sizes_of,
)

_run = runtime.kiln_context_run


class _Worker:
    """A C context, which serves one call at a time, with the buffers of its last call on host arrays."""

    def __init__(self, engine: "Engine") -> None:
        self._handle = Handle(runtime.kiln_context_close)
        check(runtime.kiln_context_create(engine._handle.pointer, self._handle.place))
        self.pointer = self._handle.pointer
        self._dtypes = [port.dtype for port in engine.outputs]
        self._kinds: Any = None
        # Repeating a run would advance recurrent state twice.
        self._can_repeat = not runtime.kiln_engine_is_stateful(engine._handle.pointer)
        self._has_queued = False

    def synchronize(self) -> None:
        check(runtime.kiln_context_synchronize(self.pointer))

    def prepare(self, shapes: Sequence[Sequence[int]]) -> None:
        inputs = buffer_array([describe(DTYPES[0], shape) for shape in shapes])
        check(runtime.kiln_context_prepare(self.pointer, inputs, len(inputs)))

    def set_stream(self, stream: Optional[int]) -> None:
        check(runtime.kiln_context_set_stream(self.pointer, ctypes.c_void_p(stream)))

    def _results_for(self, inputs: Any) -> List[Tuple[Any, Any]]:
        shape, results = Shape(), []
        for index, dtype in enumerate(self._dtypes):
            check(runtime.kiln_context_output_shape(self.pointer, inputs, len(inputs), index, ctypes.byref(shape)))
            results.append((sizes_of(shape), dtype))
        return results

    def run_on_host(self, arrays: Sequence[np.ndarray]) -> List[np.ndarray]:
        """The usual call. While the shapes and types stay the same, only the buffers' addresses are set."""
        kinds = [(array.shape, array.dtype) for array in arrays]
        if kinds != self._kinds:
            inputs = buffer_array([buffer_of(array) for array in arrays])
            self._results = self._results_for(inputs)
            outputs = buffer_array([describe(dtype, shape) for shape, dtype in self._results])
            self._arguments = (self.pointer, inputs, len(inputs), outputs, len(outputs))
            self._buffers, self._kinds = [*inputs, *outputs], kinds
        results = [np.empty(shape, dtype) for shape, dtype in self._results]
        for buffer, array in zip(self._buffers, (*arrays, *results)):
            buffer.data = array.ctypes.data
        check(_run(*self._arguments))
        return results

    def run(self, values: Sequence[Any], results: Optional[List[Any]], device: str) -> List[Any]:
        """Any mixture of host and device arrays."""
        inputs = buffer_array([_buffer(value) for value in values])
        wanted = self._results_for(inputs)
        if results is None:
            like = next(value for value in values if isinstance(value, _cuda.DeviceArray))
            results = [_wrap(like.new_like(shape, dtype), device) for shape, dtype in wanted]
        for result, (shape, _) in zip(results, wanted):
            if result.shape != shape:
                raise ArgumentError(f"an array in `out` has the shape {result.shape}, but the result's is {shape}")
        outputs = buffer_array([_buffer(result) for result in results])
        self._queue(self.pointer, inputs, len(inputs), outputs, len(outputs))
        return [result.value if isinstance(result, _cuda.DeviceArray) else result for result in results]

    def _queue(self, *arguments: Any) -> None:
        """A later call reports a failed run-time check. The first may be the only one, so it waits for its own."""
        check(_run(*arguments))
        if self._has_queued:
            return
        self._has_queued = True
        try:
            self.synchronize()
        except AccuracyError:
            if not self._can_repeat:
                raise
            check(_run(*arguments))
            self.synchronize()

    def run_frame(self, frame: Any, boxes: Any) -> List[np.ndarray]:
        rows = None if boxes is None else _frames.box_array(boxes)
        address, count = (None, 1) if rows is None else (rows.ctypes, len(rows))
        outputs = (Buffer * len(self._dtypes))()
        check(runtime.kiln_context_run_frame(self.pointer, ctypes.byref(frame), address, count, outputs, len(outputs)))
        return [copy_of(output) for output in outputs]


def _wrap(value: Any, device: str) -> Any:
    return _cuda.DeviceArray(value, device) if _cuda.is_on_gpu(value) else host_array(value)


def _wrap_result(value: Any, device: str) -> Any:
    result = _wrap(value, device)
    if (
        result.is_read_only
        if isinstance(result, _cuda.DeviceArray)
        else result is not value or not value.flags.writeable
    ):
        raise ArgumentError("an array in `out` must be contiguous and writable")
    return result


def _buffer(value: Any) -> Buffer:
    return value.buffer() if isinstance(value, _cuda.DeviceArray) else buffer_of(value)


def _empty_batch(preprocessor: Handle, count: int) -> np.ndarray:
    layout = runtime.kiln_preprocessor_input(preprocessor.pointer, count)
    if None in sizes_of(layout.shape):
        raise ArgumentError("this engine takes its sizes from the pictures, so it needs at least one")
    return np.empty(sizes_of(layout.shape), DTYPES[layout.type])


class _Runner:
    """What engines and contexts both offer. They differ in where the C context for a call comes from."""

    _handle: Handle  # the C engine
    inputs: Tuple[Port, ...]
    outputs: Tuple[Port, ...]
    size_names: Dict[str, Tuple[Optional[str], ...]]  # of each input's and output's axes; None for a fixed one
    device: str
    _structure: Any

    def _take(self, stream: Optional[int]) -> _Worker:
        raise NotImplementedError

    def _give_back(self, worker: _Worker, stream: Optional[int]) -> None:
        raise NotImplementedError

    @contextlib.contextmanager
    def _worker(self, arrays: Iterable[Any]) -> Iterator[_Worker]:
        stream = _cuda.common_stream([array for array in arrays if isinstance(array, _cuda.DeviceArray)])
        worker = self._take(stream)
        try:
            yield worker
        finally:
            self._give_back(worker, stream)

    def predict(self, x: Any, *, out: Any = None) -> Any:
        """Runs the network on an array, or on a list or dictionary with one for each input.

        Gives an array, or a list for several outputs; an engine built from a live Keras model gives the structure that
        the model does. Arrays on the GPU are used in place, and the results are then of the same kind, ready in the
        order of the current stream. `out` is where to put the results, in the same forms as `x`.
        """
        values = [x] if type(x) is np.ndarray and len(self.inputs) == 1 else in_order(x, self.inputs)
        if out is None and not any(map(_cuda.is_on_gpu, values)):
            arrays = list(map(host_array, values))
            worker = self._take(None)
            try:
                return nest(self._structure, worker.run_on_host(arrays))
            finally:
                self._give_back(worker, None)
        values = [_wrap(value, self.device) for value in values]
        results = None if out is None else [_wrap_result(y, self.device) for y in in_order(out, self.outputs, "output")]
        with self._worker(values + (results or [])) as worker:
            return nest(self._structure, worker.run(values, results, self.device))

    def __call__(self, x: Any) -> Any:
        return self.predict(x)

    def prepare(self, shape: Any) -> None:
        """Gets ready for an input of this shape, or for a list or dictionary with a shape for each input.

        The first call at a new size does the same work. A prepared size is also never dropped to make room for others.
        """
        is_one_shape = not isinstance(shape, Mapping) and all(np.ndim(size) == 0 for size in shape)
        shapes = in_order(shape, self.inputs) if isinstance(shape, Mapping) else [shape] if is_one_shape else shape
        if not all(np.ndim(each) == 1 and all(isinstance(size, (int, np.integer)) for size in each) for each in shapes):
            raise ArgumentError("prepare takes shapes of whole numbers, such as (1, 480, 640, 3)")
        with self._worker([]) as worker:
            worker.prepare(shapes)

    def predict_frame(self, frame: Any, boxes: Any = None, pixels: Optional[str] = None) -> Any:
        """Runs the plan's preprocessing and the network on a picture, or on each (x, y, width, height) box of it.

        `pixels` is "grey", "rgb", "bgr", "rgba" or "nv12"; by default the number of channels tells, and three are RGB.
        Levels are uint8 or uint16, and a uint8 frame may be on the GPU. The results are NumPy arrays.
        """
        if _cuda.is_on_gpu(frame):
            array = _cuda.DeviceArray(frame, self.device)
            with self._worker([array]) as worker:
                return nest(self._structure, worker.run_frame(_frames.device_frame(array, pixels), boxes))
        with _frames.opened(frame, pixels) as opened, self._worker([]) as worker:
            return nest(self._structure, worker.run_frame(opened, boxes))

    def predict_images(self, images: Any, pixels: Optional[str] = None) -> Any:
        """Runs image files, Pillow images or arrays of pixels, of any sizes, as one batch through the preprocessing.

        A lone one is a batch of one, and so is an array of two axes, or of three with 1, 3 or 4 channels last. An
        engine with a free height or width takes pictures at their own size, so those of one batch must have one size.
        """
        images = [images] if _frames.is_one_picture(images) else list(images)
        preprocessor = Handle(runtime.kiln_preprocessor_close)
        check(runtime.kiln_preprocessor_create(self._handle.pointer, preprocessor.place))
        if not images:
            return self.predict(_empty_batch(preprocessor, 0))
        for index, image in enumerate(images):
            with _frames.opened(image, pixels) as frame:
                if index == 0:
                    check(runtime.kiln_preprocessor_fit(preprocessor.pointer, ctypes.byref(frame), None))
                    batch = _empty_batch(preprocessor, len(images))
                sample = ctypes.c_void_p(batch.ctypes.data + index * (batch.nbytes // len(images)))
                check(runtime.kiln_preprocessor_run(preprocessor.pointer, ctypes.byref(frame), None, 1, sample))
        return self.predict(batch)


class Engine(_Runner):
    """A network that is ready to run. Get one from `build` or `load`. Any number of threads may call it at once."""

    def __init__(
        self, handle: Handle, device: Optional[str], threads: int, structure: Any = None, runs: bool = True
    ) -> None:
        self._handle = handle
        self._placement = (device, threads)
        self._idle: Dict[Hashable, List[_Worker]] = {}
        pointer = handle.pointer
        inputs = _infos(pointer, runtime.kiln_engine_input_count, runtime.kiln_engine_input)
        outputs = _infos(pointer, runtime.kiln_engine_output_count, runtime.kiln_engine_output)
        self.inputs, self.outputs = tuple(map(port_of, inputs)), tuple(map(port_of, outputs))
        self.size_names = {port_of(info).name: size_names_of(info) for info in outputs + inputs}
        self.device = runtime.kiln_engine_device(pointer).decode()
        self.precision: str = PRECISIONS[runtime.kiln_engine_precision(pointer)]
        plain = 0 if len(self.outputs) == 1 else list(range(len(self.outputs)))
        self._structure = plain if structure is None else structure
        # Every call of a stateful engine must see the one state.
        self._only = Context(self) if runs and runtime.kiln_engine_is_stateful(pointer) else None

    # A worker may still be busy on the GPU when it is given back, so it is only ever taken again for the same stream.
    def _take(self, stream: Optional[int]) -> _Worker:
        if self._only:
            return self._only._take(stream)
        try:
            return self._idle[_cuda.stream_key(stream)].pop()
        except (KeyError, IndexError):
            worker = _Worker(self)
            worker.set_stream(stream)
            return worker

    def _give_back(self, worker: _Worker, stream: Optional[int]) -> None:
        if self._only:
            self._only._give_back(worker, stream)
        else:
            self._idle.setdefault(_cuda.stream_key(stream), []).append(worker)

    def synchronize(self) -> None:
        """Waits for the calls that were queued on the GPU, and raises the error of one whose run-time checks failed."""
        if self._only:
            self._only.synchronize()
        # The stack calls every callback, even after one has raised.
        with contextlib.ExitStack() as stack:
            for workers in list(self._idle.values()):
                with contextlib.suppress(IndexError):
                    while True:
                        worker = workers.pop()
                        stack.callback(workers.append, worker)
                        stack.callback(worker.synchronize)

    def context(self) -> "Context":
        """A caller's own recurrent state, for following several sequences with one stateful model."""
        return Context(self)

    def reset(self) -> None:
        """Zeroes the recurrent state that calls of the engine itself have built up."""
        if self._only:
            self._only.reset()

    def save(self, path: Any) -> None:
        check(runtime.kiln_engine_save(self._handle.pointer, encode(path)))

    def to_bytes(self) -> bytes:
        """The plan, as `save` writes it and `load` takes it."""
        size = ctypes.c_size_t()
        check(runtime.kiln_engine_save_memory(self._handle.pointer, None, ctypes.c_size_t(0), ctypes.byref(size)))
        plan = ctypes.create_string_buffer(size.value)
        check(runtime.kiln_engine_save_memory(self._handle.pointer, plan, size, ctypes.byref(size)))
        return plan.raw

    def __reduce__(self) -> Any:
        if self._only and self._only._has_state:
            raise UnsupportedError(
                "a pickle or a copy would lose the recurrent state that this engine has built up; call reset() first, "
                "or use to_bytes() for the network alone"
            )
        return _open, (self.to_bytes(), *self._placement, self._structure)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{port.name}{port.shape}" for port in side) for side in (self.inputs, self.outputs)
        )
        return f"<kilnrt.Engine {self.precision} on {self.device}: {inputs} -> {outputs}>"


class Context(_Runner):
    """An engine with recurrent state of its own. Calls from several threads take turns."""

    def __init__(self, engine: Engine) -> None:
        self._handle, self._structure = engine._handle, engine._structure
        self.inputs, self.outputs, self.device = engine.inputs, engine.outputs, engine.device
        self.size_names = engine.size_names
        self._own = _Worker(engine)
        self._lock = threading.RLock()
        self._has_state = False

    def __reduce__(self) -> Any:
        raise UnsupportedError(
            "a context's recurrent state cannot be pickled or copied; pickle the engine, and call context() on it"
        )

    def _take(self, stream: Optional[int]) -> _Worker:
        self._lock.acquire()
        try:
            self._own.set_stream(stream)
        except BaseException:
            self._lock.release()
            raise
        self._has_state = True
        return self._own

    def _give_back(self, worker: _Worker, stream: Optional[int]) -> None:
        self._lock.release()

    def synchronize(self) -> None:
        """As `Engine.synchronize`, for this context's calls."""
        with self._lock:
            self._own.synchronize()

    def reset(self) -> None:
        """Zeroes the recurrent state."""
        with self._lock:
            check(runtime.kiln_context_reset(self._own.pointer))
            self._has_state = False


def _infos(engine: Any, count: Any, port: Any) -> List[TensorInfo]:
    return [port(engine, index).contents for index in range(count(engine))]


def _open(plan: Any, device: Optional[str], threads: int, structure: Any) -> Engine:
    handle = Handle(runtime.kiln_engine_close)
    with Watch() as watch:
        options = ctypes.byref(OpenOptions(device=encode(device), threads=threads, callbacks=watch.pointer))
        if isinstance(plan, (bytes, bytearray, memoryview)):
            content = bytes(plan)
            check(runtime.kiln_engine_open_memory(content, ctypes.c_size_t(len(content)), options, handle.place))
        else:
            check(runtime.kiln_engine_open(encode(plan), options, handle.place))
    return Engine(handle, device, threads, structure)


def load(plan: Any, *, device: Optional[str] = None, threads: int = 0) -> Engine:
    """Opens a plan, given its path or its bytes. A plan may hold GPU code: trust it as you would trust a program."""
    return _open(plan, device, threads, None)

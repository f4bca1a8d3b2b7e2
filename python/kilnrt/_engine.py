"""Engines and contexts."""

import contextlib
import ctypes
import threading
from typing import Any, Dict, Iterator, List, Mapping, Optional, Sequence, Tuple

import numpy as np

from . import _cuda, _frames
from ._callbacks import Watch
from ._errors import ArgumentError, UnsupportedError
from ._library import Handle, check, encode, runtime
from ._structs import PRECISIONS, OpenOptions, TensorInfo
from ._tensors import DTYPES, Port, host_array, in_order, nest, port_of, size_names_of, sizes_of
from ._workers import Pool, Worker, find_capture


def _host_result(value: Any) -> np.ndarray:
    array = host_array(value)
    if array is not value or not array.flags.writeable:
        raise ArgumentError("an array in `out` must be contiguous and writable")
    return array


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
    _splits: bool  # whether the results of several calls, joined, are those of one call on all their samples

    def _take(self, stream: Optional[int]) -> Worker:
        raise NotImplementedError

    def _give_back(self, worker: Worker) -> None:
        raise NotImplementedError

    def _run_in_stream(self, stream: int, arrays: Sequence[Any], results: Optional[Sequence[Any]]) -> List[Any]:
        """A later call reports a failed run-time check. The first may be the only one, so it waits for its own."""
        raise NotImplementedError

    @contextlib.contextmanager
    def _worker(self, stream: Optional[int] = None) -> Iterator[Worker]:
        worker = self._take(stream)
        try:
            yield worker
        finally:
            self._give_back(worker)

    def predict(self, x: Any, *, out: Any = None) -> Any:
        """Runs the network on an array, or on a list or dictionary with one for each input.

        Gives an array, or a list for several outputs; an engine built from a live Keras model gives the structure that
        the model does. Arrays on the GPU are used in place, and the results are then of the same kind, ready in the
        order of the current stream. `out` is where to put the results, in the same forms as `x`.

        If the size of any result depends on the data, the call waits for the run, and all results are NumPy arrays.
        """
        values = [x] if len(self.inputs) == 1 and hasattr(x, "shape") else in_order(x, self.inputs)
        if out is None and not any(map(_cuda.is_on_gpu, values)):
            arrays = list(map(host_array, values))
            worker = self._take(None)
            try:
                return nest(self._structure, worker.run_on_host(arrays))
            finally:
                self._give_back(worker)
        results = None
        if out is None:
            arrays, stream = _cuda.adopt(values, self.device)
        else:
            given = [y if _cuda.is_on_gpu(y) else _host_result(y) for y in in_order(out, self.outputs, "output")]
            arrays, stream = _cuda.adopt(values + given, self.device)
            arrays, results = arrays[: len(values)], arrays[len(values) :]
            if any(isinstance(result, _cuda.DeviceArray) and result.is_read_only for result in results):
                raise ArgumentError("an array in `out` must be contiguous and writable")
        if stream:
            return nest(self._structure, self._run_in_stream(stream, arrays, results))
        with self._worker() as worker:
            return nest(self._structure, worker.run(arrays, results, waits=True))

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
        with self._worker() as worker:
            worker.prepare(shapes)

    def predict_frame(self, frame: Any, boxes: Any = None, pixels: Optional[str] = None) -> Any:
        """Runs the plan's preprocessing and the network on a picture, or on each (x, y, width, height) box of it.

        `pixels` is "grey", "rgb", "bgr", "rgba" or "nv12"; by default the number of channels tells, and three are RGB.
        Levels are uint8 or uint16, and a uint8 frame may be on the GPU. The results are NumPy arrays.
        """
        rows = None if boxes is None else _frames.box_array(boxes)
        address, count = (None, 1) if rows is None else (rows.ctypes, len(rows))
        with _frames.Gathered([frame], pixels, self.device) as frames, self._worker(frames.stream) as worker:
            arguments = (frames.address, address, count)
            return nest(
                self._structure, worker.run_pictures(runtime.kiln_context_run_frame, arguments, self._shape(count))
            )

    def _shape(self, pictures: int) -> Optional[Tuple[Any, ...]]:
        """Of the input that holds so many pictures, where nothing else decides the results' shapes."""
        is_known = self._splits and len(self.inputs) == 1 and len(self.inputs[0].shape) == 4
        return (pictures, *self.inputs[0].shape[1:]) if is_known else None

    def _takes_as_array(self, images: Any) -> bool:
        """A batch of 8-bit pictures that have the input's own shape is an array of pixels, which is quicker."""
        if type(images) is not np.ndarray or images.dtype != np.uint8 or images.shape != self._shape(len(images)):
            return False
        if images.shape[3] not in (1, 3) or images.shape[1] in (1, 3) or self.inputs[0].dtype != np.float32:
            return False
        self._preprocessor()  # which refuses an engine whose scaling is not known
        return True

    def _preprocessor(self) -> Handle:
        preprocessor = Handle(runtime.kiln_preprocessor_close)
        check(runtime.kiln_preprocessor_create(self._handle.pointer, preprocessor.place))
        return preprocessor

    def _run_frames(self, frames: _frames.Gathered) -> List[np.ndarray]:
        with frames, self._worker(frames.stream) as worker:
            arguments = (frames.address, frames.count)
            return worker.run_pictures(runtime.kiln_context_run_frames, arguments, self._shape(frames.count))

    def predict_images(self, images: Any, pixels: Optional[str] = None) -> Any:
        """Runs image files, Pillow images or arrays of pixels, of any sizes, as one batch through the preprocessing.

        A lone one is a batch of one, and so is an array of two axes, or of three with 1, 3 or 4 channels last. An
        engine with a free height or width takes pictures at their own size, so those of one batch must have one size.
        """
        if _frames.is_one_picture(images):
            images = [images]
        elif type(images) is not np.ndarray:
            images = list(images)
        if pixels is None and self._takes_as_array(images):
            return self.predict(images)
        if self.device.startswith("cuda") and len(images) and (self._splits or _frames.are_arrays(images)):
            parts = [self._run_frames(frames) for frames in _frames.gather(images, pixels, self.device)]
            return nest(self._structure, parts[0] if len(parts) == 1 else list(map(np.concatenate, zip(*parts))))
        return self.predict(self._preprocess(images, pixels))

    def _preprocess(self, images: Any, pixels: Optional[str]) -> np.ndarray:
        """On the CPU, with one decoded picture in memory at a time."""
        preprocessor = self._preprocessor()
        if not len(images):
            return _empty_batch(preprocessor, 0)
        for index, image in enumerate(images):
            with _frames.opened(image, pixels) as frame:
                if index == 0:
                    check(runtime.kiln_preprocessor_fit(preprocessor.pointer, ctypes.byref(frame), None))
                    batch = _empty_batch(preprocessor, len(images))
                sample = ctypes.c_void_p(batch.ctypes.data + index * (batch.nbytes // len(images)))
                check(runtime.kiln_preprocessor_run(preprocessor.pointer, ctypes.byref(frame), None, 1, sample))
        return batch


class Engine(_Runner):
    """A network that is ready to run. Get one from `build` or `load`. Any number of threads may call it at once."""

    def __init__(
        self, handle: Handle, device: Optional[str], threads: int, structure: Any = None, runs: bool = True
    ) -> None:
        self._handle = handle
        self._placement = (device, threads)
        pointer = handle.pointer
        inputs = _infos(pointer, runtime.kiln_engine_input_count, runtime.kiln_engine_input)
        outputs = _infos(pointer, runtime.kiln_engine_output_count, runtime.kiln_engine_output)
        self.inputs, self.outputs = tuple(map(port_of, inputs)), tuple(map(port_of, outputs))
        self.size_names = {port_of(info).name: size_names_of(info) for info in outputs + inputs}
        self.device = runtime.kiln_engine_device(pointer).decode()
        self.precision: str = PRECISIONS[runtime.kiln_engine_precision(pointer)]
        plain = 0 if len(self.outputs) == 1 else list(range(len(self.outputs)))
        self._structure = plain if structure is None else structure
        self._splits = all(_has_only_a_free_batch(info) for info in inputs + outputs)
        self._pool = Pool(handle, self.outputs)
        # Every call of a stateful engine must see the one state.
        self._only = Context(self) if runs and runtime.kiln_engine_is_stateful(pointer) else None

    def _take(self, stream: Optional[int]) -> Worker:
        return self._only._take(stream) if self._only else self._pool.take(stream)

    def _give_back(self, worker: Worker) -> None:
        if self._only:
            self._only._give_back(worker)
        else:
            self._pool.give_back(worker)

    def _run_in_stream(self, stream: int, arrays: Sequence[Any], results: Optional[Sequence[Any]]) -> List[Any]:
        if self._only:
            return self._only._run_in_stream(stream, arrays, results)
        pool, capture = self._pool, find_capture(self._handle, stream)
        if capture:
            return pool.run_captured(capture, stream, arrays, results)
        worker = pool.take(stream)
        try:
            return worker.run(arrays, results, pool.is_first_call(stream))
        finally:
            pool.give_back(worker)

    def synchronize(self) -> None:
        """Waits for the calls that were queued on the GPU, and raises the error of one whose run-time checks failed."""
        (self._only or self._pool).synchronize()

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
        self.size_names, self._splits = engine.size_names, engine._splits
        self._own = Worker(engine._handle, engine.outputs)
        self._has_queued = False
        self._lock = threading.RLock()
        self._has_state = False

    def __reduce__(self) -> Any:
        raise UnsupportedError(
            "a context's recurrent state cannot be pickled or copied; pickle the engine, and call context() on it"
        )

    def _take(self, stream: Optional[int]) -> Worker:
        self._lock.acquire()
        try:
            self._own.set_stream(stream)
        except BaseException:
            self._lock.release()
            raise
        self._has_state = True
        return self._own

    def _give_back(self, worker: Worker) -> None:
        self._lock.release()

    def _run_in_stream(self, stream: int, arrays: Sequence[Any], results: Optional[Sequence[Any]]) -> List[Any]:
        with self._worker(stream) as worker:
            waits = not self._has_queued and not find_capture(self._handle, stream)
            self._has_queued |= waits
            return worker.run(arrays, results, waits)

    def synchronize(self) -> None:
        """As `Engine.synchronize`, for this context's calls."""
        with self._lock:
            self._own.synchronize()

    def reset(self) -> None:
        """Zeroes the recurrent state."""
        with self._lock:
            check(runtime.kiln_context_reset(self._own.pointer))
            self._has_state = False


def _has_only_a_free_batch(info: TensorInfo) -> bool:
    return bool(info.batched) and None not in sizes_of(info.shape)[1:]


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

"""C contexts, and the pool from which an engine's calls take them."""

import contextlib
import ctypes
import threading
from typing import Any, Dict, Hashable, List, Optional, Sequence, Set, Tuple

import numpy as np

from . import _cuda
from ._cuda import DeviceArray
from ._errors import AccuracyError, ArgumentError
from ._library import Handle, check, runtime
from ._structs import Buffer, Shape
from ._tensors import DTYPES, Port, address_of, buffer_array, buffer_of, copy_of, describe, sizes_of

_run = runtime.kiln_context_run


def _buffer(value: Any) -> Buffer:
    return value.buffer() if isinstance(value, DeviceArray) else buffer_of(value)


def _kinds(arrays: Sequence[Any]) -> List[Any]:
    return [(array.shape, array.dtype, type(array) is np.ndarray) for array in arrays]


def find_capture(engine: Handle, stream: Optional[int]) -> int:
    """A number for the capture that the stream is in, or 0. CUDA cannot capture the legacy stream."""
    if stream is None or stream == _cuda.LEGACY_STREAM:
        return 0
    capture = ctypes.c_uint64()
    check(runtime.kiln_internal_find_capture(engine.pointer, ctypes.c_void_p(stream), ctypes.byref(capture)))
    return capture.value


class Worker:
    """A C context, which serves one call at a time, with the buffers of its last call.

    While the shapes and types stay the same, a call only sets the buffers' addresses.
    """

    def __init__(self, engine: Handle, outputs: Sequence[Port]) -> None:
        self._engine, self._handle = engine, Handle(runtime.kiln_context_close)
        check(runtime.kiln_context_create(engine.pointer, self._handle.place))
        self.pointer = self._handle.pointer
        self.stream: Optional[int] = None
        self.queue: Hashable = None  # for the pool: where its last call went
        self._dtypes = [port.dtype for port in outputs]
        infos = [runtime.kiln_engine_output(engine.pointer, index).contents for index in range(len(outputs))]
        self._depends_on_data = any(info.data_dependent_axes for info in infos)
        self._input_kinds: Any = None
        self._output_kinds: Any = None
        # Repeating a run would advance recurrent state twice.
        self._can_repeat = not runtime.kiln_engine_is_stateful(engine.pointer)

    def synchronize(self) -> None:
        check(runtime.kiln_context_synchronize(self.pointer))

    def is_busy(self) -> bool:
        return bool(runtime.kiln_internal_context_is_busy(self.pointer))

    def prepare(self, shapes: Sequence[Sequence[int]]) -> None:
        inputs = buffer_array([describe(DTYPES[0], shape) for shape in shapes])
        check(runtime.kiln_context_prepare(self.pointer, inputs, len(inputs)))

    def set_stream(self, stream: Optional[int]) -> None:
        if stream != self.stream:
            check(runtime.kiln_context_set_stream(self.pointer, ctypes.c_void_p(stream)))
            self.stream = stream

    def _results_for(self, inputs: Any) -> List[Tuple[Any, Any]]:
        shape, results = Shape(), []
        for index, dtype in enumerate(self._dtypes):
            check(runtime.kiln_context_output_shape(self.pointer, inputs, len(inputs), index, ctypes.byref(shape)))
            results.append((sizes_of(shape), dtype))
        return results

    def _describe_inputs(self, arrays: Sequence[Any]) -> None:
        kinds = _kinds(arrays)
        if kinds != self._input_kinds:
            inputs = buffer_array([_buffer(array) for array in arrays])
            self._results = self._results_for(inputs)
            self._inputs, self._input_kinds, self._output_kinds = inputs, kinds, None

    def _describe_outputs(self, results: Sequence[Any], kinds: Any) -> None:
        for result, (shape, _) in zip(results, self._results):
            if result.shape != shape:
                raise ArgumentError(f"an array in `out` has the shape {result.shape}, but the result's is {shape}")
        inputs, outputs = self._inputs, buffer_array([_buffer(result) for result in results])
        self._arguments = (self.pointer, inputs, len(inputs), outputs, len(outputs))
        self._buffers, self._output_kinds = [*inputs, *outputs], kinds

    def _run_and_copy(self, call: Any, *arguments: Any) -> List[np.ndarray]:
        """Leaves the outputs' shapes and memory to the context, which knows them only once the run is over."""
        outputs = (Buffer * len(self._dtypes))()
        check(call(self.pointer, *arguments, outputs, len(outputs)))
        return [copy_of(output) for output in outputs]

    def _run_to_true_shapes(self, arrays: Sequence[Any]) -> List[np.ndarray]:
        for array in arrays:
            if isinstance(array, DeviceArray):
                array.check_dense()
        return self._run_and_copy(_run, buffer_array([_buffer(array) for array in arrays]), len(arrays))

    def run_on_host(self, arrays: Sequence[np.ndarray]) -> List[np.ndarray]:
        """The usual call."""
        if self._depends_on_data:
            return self._run_to_true_shapes(arrays)
        self._describe_inputs(arrays)
        results = [np.empty(shape, dtype) for shape, dtype in self._results]
        if self._output_kinds is not self._results:
            self._describe_outputs(results, self._results)
        for buffer, array in zip(self._buffers, (*arrays, *results)):
            buffer.data = address_of(array)
        check(_run(*self._arguments))
        return results

    def run(self, arrays: Sequence[Any], results: Optional[Sequence[Any]], waits: bool) -> List[Any]:
        """Any mixture of host and device arrays. A call that is left in a stream reports a failed check only later."""
        if self._depends_on_data:
            if results is not None:
                raise ArgumentError("`out` cannot take results whose size depends on the data; leave it out")
            return self._run_to_true_shapes(arrays)
        self._describe_inputs(arrays)
        if results is None:
            for like in arrays:
                if type(like) is not np.ndarray:
                    break
            results = [like.new_like(self._engine.pointer, shape, dtype) for shape, dtype in self._results]
        kinds = _kinds(results)
        if kinds != self._output_kinds:
            self._describe_outputs(results, kinds)
        for buffer, array in zip(self._buffers, (*arrays, *results)):
            if type(array) is np.ndarray:
                buffer.data = address_of(array)
                continue
            array.check_dense()
            buffer.data = array.address
            waits = waits or array.stream is None
        if waits and self.stream:
            self.synchronize()  # or an earlier call's failure would pass for this one's, and only this one be repeated
        check(_run(*self._arguments))
        if waits and self.stream:
            self._wait_for_checks()
        return [result if type(result) is np.ndarray else result.result() for result in results]

    def _wait_for_checks(self) -> None:
        try:
            self.synchronize()
        except AccuracyError:
            if not self._can_repeat:
                raise
            check(_run(*self._arguments))
            self.synchronize()

    def run_pictures(self, call: Any, arguments: Sequence[Any], shape: Optional[Sequence[int]]) -> List[np.ndarray]:
        """One of the C calls on frames. With the shape of the input that they make, the results need no copy."""
        if shape is None or self._depends_on_data:
            return self._run_and_copy(call, *arguments)
        results = [np.empty(*result) for result in self._results_for(buffer_array([describe(DTYPES[0], shape)]))]
        check(call(self.pointer, *arguments, buffer_array([buffer_of(result) for result in results]), len(results)))
        return results


class Pool:
    """An engine's workers: as many as have been in use at one time, and one for each capture.

    It has no lock, which a fork could leave held. Taking a worker off a list is one step for the interpreter.
    """

    # With this many still at work on the GPU, another stream takes its turn after one of them.
    MOST_BUSY = 8
    MOST_KNOWN_STREAMS = 1024

    def __init__(self, engine: Handle, outputs: Sequence[Port]) -> None:
        self._engine, self._outputs = engine, outputs
        self._idle: List[Worker] = []  # the most recently used is last
        self._captured: Dict[Tuple[int, Hashable], Worker] = {}
        self._known_streams: Set[int] = set()

    def _claim(self, worker: Worker) -> bool:
        try:
            self._idle.remove(worker)
        except ValueError:
            return False
        return True

    def _find(self, queue: Hashable) -> Worker:
        """Prefers a worker whose earlier calls would come before this one anyway, or are done."""
        idle = self._idle[::-1]
        for worker in idle:
            if worker.queue == queue and self._claim(worker):
                return worker
        for worker in reversed(idle):
            if self._claim(worker):
                if not worker.is_busy() or len(idle) >= self.MOST_BUSY:
                    return worker
                self.give_back(worker)
        return Worker(self._engine, self._outputs)

    def take(self, stream: Optional[int]) -> Worker:
        queue = (stream, threading.get_ident()) if stream == _cuda.PER_THREAD_STREAM else stream
        worker = self._find(queue)
        worker.set_stream(stream)
        worker.queue = queue
        return worker

    def give_back(self, worker: Worker) -> None:
        self._idle.append(worker)

    def is_first_call(self, stream: int) -> bool:
        if stream in self._known_streams:
            return False
        if len(self._known_streams) >= self.MOST_KNOWN_STREAMS:
            self._known_streams.clear()
        self._known_streams.add(stream)
        return True

    def run_captured(self, capture: int, stream: int, arrays: Sequence[Any], results: Any) -> List[Any]:
        """The graph goes on using the worker's memory, so nothing else does."""
        key = (capture, (stream, *(array.shape for array in arrays)))
        shapes = key[1][1:]
        worker = self._captured.get(key) or self._captured.pop((0, shapes), None) or self.take(stream)
        self._captured[key] = worker
        worker.set_stream(stream)
        return worker.run(arrays, results, waits=False)

    def _synchronize_captured(self, key: Any) -> None:
        try:
            self._captured[key].synchronize()
        except AccuracyError:
            # It now computes in FP32, with other memory, which is what the next capture of these shapes needs.
            if key[0] and (0, key[1][1:]) not in self._captured:
                self._captured[0, key[1][1:]] = self._captured.pop(key)
            raise

    def synchronize(self) -> None:
        # The stack calls every callback, even after one has raised.
        with contextlib.ExitStack() as stack:
            for key in list(self._captured):
                stack.callback(self._synchronize_captured, key)
            for worker in self._idle[::-1]:
                if self._claim(worker):
                    stack.callback(self.give_back, worker)
                    stack.callback(worker.synchronize)

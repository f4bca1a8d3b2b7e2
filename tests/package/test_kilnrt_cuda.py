"""Arrays on the GPU: from the frameworks on a real one, and from a bare CUDA Array Interface on the stand-in driver."""

import ctypes
import os
import sys
import types

import numpy as np
import pytest
from kilnrt_support import BUILD, DEMO, EXPECTED, import_kilnrt, pictures, run, samples

kilnrt = import_kilnrt()
X = samples()


@pytest.fixture(scope="module")
def engine():
    if not os.environ.get("KILN_TEST_GPU"):
        pytest.skip("needs a GPU, and KILN_TEST_GPU=1")
    return kilnrt.build(DEMO / "fashion.h5", device="cuda", tune="none", batch=10, preprocess="tf")


# In each, the input is written behind slow work on a stream of its own, so a run that is out of order reads zeros.
def test_pytorch(kiln, engine):
    torch = pytest.importorskip("torch")
    source = torch.from_numpy(X).cuda()
    for stream in (torch.cuda.Stream(), torch.cuda.default_stream()):
        with torch.cuda.stream(stream):
            x = torch.zeros_like(source)
            engine.predict(x)
            torch.cuda._sleep(200_000_000)
            y = engine.predict(x.copy_(source).requires_grad_())
            assert not stream.query()  # the call has not waited
            kiln.assert_close(y.cpu().numpy(), EXPECTED)
    kiln.assert_close(engine.predict(torch.from_numpy(X)), EXPECTED)
    kiln.assert_close(engine.predict_frame(torch.from_numpy(pictures()[3]).cuda()), EXPECTED[3:4])
    with pytest.raises(kilnrt.ArgumentError, match="contiguous"):
        engine.predict(source.transpose(1, 2))
    with pytest.raises(kilnrt.ShapeError, match="float32"):
        engine.predict(source.half())


def test_pytorch_captures_a_call(kiln, engine):
    torch = pytest.importorskip("torch")
    for runner, count in ((engine, 10), (engine, 23), (kilnrt.load(engine.to_bytes()), 3)):  # the last has never run
        picks = np.arange(count) % len(X)
        x, graph = torch.zeros(X[picks].shape, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = runner.predict(x * 1) * 1
        for order in (picks, picks[::-1]):
            x.copy_(torch.from_numpy(X[order]))
            graph.replay()
            runner.predict(np.zeros_like(X))  # which must not share the graph's memory
            kiln.assert_close(y.cpu().numpy(), EXPECTED[order])
        runner.synchronize()


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_any_dlpack_array(kiln, engine):
    torch = pytest.importorskip("torch")
    source, out = torch.from_numpy(X).cuda(), torch.zeros(EXPECTED.shape, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros_like(source)
        torch.cuda._sleep(200_000_000)
        engine.predict(OnlyDlpack(x.copy_(source)), out=OnlyDlpack(out))
    kiln.assert_close(out.cpu().numpy(), EXPECTED)
    kiln.assert_close(engine.predict_images(torch.from_numpy(pictures()[..., None]).cuda()), EXPECTED)


def test_cupy(kiln, engine):
    cupy = pytest.importorskip("cupy")
    source = cupy.asarray(X)
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin() { for (long long end = clock64() + 200000000; clock64() < end;); }', "spin"
    )
    for stream in (cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream.null):
        with stream:
            x = cupy.zeros_like(source)
            engine.predict(x)
            spin((1,), (1,), ())
            x[...] = source
            y = engine.predict(x)
            assert not stream.done
            kiln.assert_close(y.get(), EXPECTED)


def test_jax(kiln, engine):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    first, second = (engine.predict(jax.numpy.asarray(x) * 1) for x in (X, X[::-1]))
    assert isinstance(first, jax.Array)
    kiln.assert_close(np.asarray(first + 0), EXPECTED)
    kiln.assert_close(np.asarray(second), EXPECTED[::-1])


def on_the_stand_in(path, amplifier):
    """Runs in a process of its own, since a process chooses its driver once."""
    driver, context, stream = ctypes.CDLL(os.environ["KILN_CUDA_DRIVER"]), ctypes.c_void_p(), ctypes.c_void_p()
    engine = kilnrt.build(path, device="cuda", tune="none", batch=2)
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == driver.cuCtxPushCurrent_v2(context) == 0
    assert driver.cuStreamCreate(ctypes.byref(stream), 1) == 0

    class Array:
        def __init__(self, values, **more):
            self.values, self.address, self.size = (
                np.float32(values),
                ctypes.c_uint64(),
                ctypes.c_size_t(4 * np.size(values)),
            )
            assert driver.cuMemAlloc_v2(ctypes.byref(self.address), self.size) == 0
            assert driver.cuMemcpyHtoDAsync_v2(self.address, self.values.ctypes, self.size, stream) == 0
            self.__cuda_array_interface__ = {
                "shape": self.values.shape,
                "typestr": "<f4",
                "data": (self.address.value, False),
                "stream": stream.value,
                **more,
            }

        def get(self):
            values = np.empty_like(self.values)
            assert driver.cuMemcpyDtoHAsync_v2(values.ctypes, self.address, self.size, stream) == 0
            assert driver.cuStreamSynchronize(stream) == 0
            return values.tolist()

    x, out = Array([[1, -2], [3, 4]]), Array(np.zeros((2, 2)))
    assert engine.predict(x, out=out) is out
    assert out.get() == engine.predict(x).tolist() == engine.context().predict(x).tolist() == [[-1, 2], [-3, -4]]
    for runner, bad, words in (
        (engine, Array(x.values, strides=(4, 8)), "contiguous"),
        (engine, Array(x.values, stream=1), "different CUDA streams"),
        (engine, Array(x.values, stream=0), "stream 0"),
        (engine, Array(x.values, mask=x), "mask"),
        (kilnrt.build(path, device="cpu"), x, "cpu"),
    ):
        with pytest.raises(kilnrt.ArgumentError, match=words):
            runner.predict(bad, out=out)

    large, right = Array([[128, -2], [3, 4]]), [[128, 0], [3, 4]]
    half = kilnrt.build(amplifier, device="cuda", tune="none", batch=2, precision="fp16")
    half.predict(large, out=out)
    assert out.get() == right  # a first call repeats itself
    later = half.context()
    later.predict(x, out=out)
    later.predict(large, out=out)
    with pytest.raises(kilnrt.AccuracyError, match="fp16"):
        later.synchronize()
    later.predict(large, out=out)
    later.synchronize()
    assert out.get() == right
    half = kilnrt.load(half.to_bytes())
    half.predict(x, out=out)
    half.predict(large, out=out)
    with pytest.raises(kilnrt.AccuracyError, match="fp16"):
        half.synchronize()
    half.synchronize()

    # A call that waits must not take an earlier call's failure for its own.
    half, streamless = kilnrt.load(half.to_bytes()), Array(x.values, stream=None)
    half.predict(x, out=out)
    half.predict(large, out=out)
    with pytest.raises(kilnrt.AccuracyError, match="earlier run"):
        half.predict(streamless, out=out)

    # Streams share a context, unless their calls may be under way at the same time.
    engine, others = kilnrt.load(engine.to_bytes()), [ctypes.c_void_p() for _ in range(20)]
    for other in others:
        assert driver.cuStreamCreate(ctypes.byref(other), 1) == 0
        engine.predict(Array(x.values, stream=other.value), out=Array(x.values, stream=other.value))
    assert len(engine._pool._idle) == 1
    outs = [Array(x.values, stream=other.value) for other in others]
    ins = [Array(x.values * index, stream=other.value) for index, other in enumerate(others)]
    assert driver.cuStreamSynchronize(stream) == 0
    for each, own in zip(ins, outs):
        engine.predict(each, out=own)
    assert 1 < len(engine._pool._idle) <= engine._pool.MOST_BUSY
    engine.synchronize()
    assert [own.get() for own in outs] == [(-x.values * index).tolist() for index in range(len(outs))]

    # A captured call does nothing until it is replayed, and then reports an overflow, as a queued one does.
    def capture(runner, **arguments):
        own = ctypes.c_void_p()
        assert driver.cuStreamCreate(ctypes.byref(own), 1) == 0
        arrays = [Array(values, stream=own.value) for values in ([[1, -2], [3, 4]], np.zeros((2, 2)))]
        assert driver.cuStreamSynchronize(stream) == 0
        driver.standin_begin_capture(own)
        try:
            runner.predict(arrays[0], **{"out": arrays[1], **arguments})
        finally:
            driver.standin_end_capture(own)
        assert arrays[1].get() == [[0, 0], [0, 0]]
        return own, *arrays

    def replay(own, source, result, values):
        values = np.float32(values)
        assert driver.cuMemcpyHtoD_v2(source.address, values.ctypes, source.size) == driver.standin_replay(own) == 0
        return result.get()

    half = kilnrt.load(half.to_bytes())
    graph = capture(half)
    assert replay(*graph, [[5, -6], [7, 8]]) == [[5, 0], [7, 8]]
    half.synchronize()
    replay(*graph, large.values)
    assert half.predict(x.values).tolist() == [[1, 0], [3, 4]]  # in another context, which knows nothing of that
    with pytest.raises(kilnrt.AccuracyError, match="fp16"):
        half.synchronize()
    assert replay(*capture(half), large.values) == right
    half.synchronize()
    with pytest.raises(kilnrt.ArgumentError, match="captured"):
        capture(half, out=np.zeros((2, 2), np.float32))

    # The stand-in's memory is the host's, so NumPy can stand for a framework that speaks only DLPack.
    class Foreign:
        def __init__(self, capsule):
            self.capsule, self.streams = capsule, []

        def __dlpack_device__(self):
            return (2, 0)

        def __dlpack__(self, stream):
            self.streams.append(stream)
            return self.capsule()

        def __array_namespace__(self):
            return types.SimpleNamespace(from_dlpack=lambda tensor: Foreign(tensor.__dlpack__))

    x.get()
    memory = np.ctypeslib.as_array(ctypes.cast(x.address.value, ctypes.POINTER(ctypes.c_float)), (2, 2))
    foreign = Foreign(memory.__dlpack__)
    result = engine.predict(foreign)
    assert isinstance(result, Foreign)
    assert foreign.streams == [1]
    engine.predict(result, out=out)
    assert result.streams == [stream.value]
    assert out.get() == x.values.tolist()
    with pytest.raises(kilnrt.ArgumentError, match="contiguous"):
        engine.predict(Foreign(memory.T.__dlpack__))


def diagonal(name, value):
    tensor = (
        f"dtype: DT_FLOAT tensor_shape {{ dim {{ size: 2 }} dim {{ size: 2 }} }} float_val: [{value}, 0, 0, {value}]"
    )
    return f'node {{ name: "{name}" op: "Const" attr {{ key: "value" value {{ tensor {{ {tensor} }} }} }} }}'


def test_any_cuda_array_interface(kiln):
    stand_in = BUILD / "libstandin-ampere.so"
    if not stand_in.exists():
        pytest.skip("the stand-in driver is not built")
    shape = 'attr { key: "shape" value { shape { dim { size: -1 } dim { size: 2 } } } }'
    graph = kiln.folder / "negate.pbtxt"
    graph.write_text(f'node {{ name: "x" op: "Placeholder" {shape} }} node {{ name: "y" op: "Neg" input: "x" }}')
    # A ReLU whose values are 1,024 times those at both ends, so that an input of 64 overflows FP16.
    amplifier = kiln.folder / "amplifier.pbtxt"
    amplifier.write_text(
        f"""node {{ name: "x" op: "Placeholder" {shape} }} {diagonal("up", 1024)} {diagonal("down", 1 / 1024)}
        node {{ name: "large" op: "MatMul" input: "x" input: "up" }} node {{ name: "relu" op: "Relu" input: "large" }}
        node {{ name: "y" op: "MatMul" input: "relu" input: "down" }}"""
    )
    run(
        sys.executable,
        __file__,
        graph,
        amplifier,
        env={"KILN_CUDA_DRIVER": str(stand_in), "KILN_CUDA_NVRTC": str(stand_in), "KILN_CACHE": "off"},
    )


if __name__ == "__main__":
    on_the_stand_in(*sys.argv[1:])

"""Every integer type and float64, and values that are not finite, against the installed TensorFlow."""

import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "export"))
from runtimes import FORMATS, export_and_run

pytestmark = pytest.mark.frameworks
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
NAN, INF = np.nan, np.inf


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow")


def freeze(tf, kiln, function, **feeds):
    """Saves graph.pb, and gives TensorFlow's results. `function` gives a lambda for each, by name.

    Those for which TensorFlow has no kernel of the type are left out.
    """
    wanted = {}
    for name, case in function(**{name: tf.constant(x) for name, x in feeds.items()}).items():
        try:
            wanted[f"out_{name}"] = case().numpy()
        except (tf.errors.NotFoundError, tf.errors.InvalidArgumentError, TypeError) as error:
            assert any(words in str(error) for words in ("Could not find device", "allowed values", "No registered"))
    with tf.Graph().as_default() as graph:
        cases = function(**{name: tf.compat.v1.placeholder(x.dtype, x.shape, name) for name, x in feeds.items()})
        for name in wanted:
            tf.identity(cases[name[4:]](), name)
    (kiln.folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    return wanted


def assert_same(got, wanted, tolerance=0.0):
    def is_same(a, b):
        if a.shape != b.shape or b.dtype.kind != "f":
            return a.tolist() == b.tolist()
        return np.allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=True)

    wrong = {name: (got[name], want) for name, want in wanted.items() if not is_same(got[name], want)}
    assert not wrong


def check(tf, kiln, function, tolerance=0.0, **feeds):
    wanted = freeze(tf, kiln, function, **feeds)
    got = kiln.predict("graph.pb", feeds, "--device=cpu", "--outputs", ",".join(wanted))
    assert_same(got, wanted, tolerance)
    return got, wanted


def awkward(dtype, shape, seed):
    """Values from the whole range, its ends and small ones; never 0 or -1, by which TensorFlow may not divide."""
    limits, random = np.iinfo(dtype), np.random.default_rng(seed)
    values = random.integers(limits.min, limits.max, np.prod(shape), dtype, endpoint=True)
    values[:6] = [limits.max, limits.min, 1, 2, 7, -3 if limits.min else 3]
    values[(values == 0) | (values == -1)] = 5
    return random.permutation(values).reshape(shape)


def wrapping_cases(tf, x, y):
    return {
        "add": lambda: x + y,
        "subtract": lambda: x - y,
        "multiply": lambda: x * y,
        "constant": lambda: x * tf.constant(x.dtype.max - 2, x.dtype) + np.array([[3], [x.dtype.max]], x.dtype.name),
        "negate": lambda: -x,
        "invert": lambda: tf.bitwise.invert(x),
        "shift_left_by_3": lambda: tf.bitwise.left_shift(x, 3),
        "cumsum": lambda: tf.cumsum(x, 1, exclusive=True, reverse=True),
        "moves": lambda: tf.concat([tf.transpose(x)[::-1], tf.gather(tf.transpose(y), [3, 0])], 0),
        "pad": lambda: tf.pad(x, [[1, 0], [0, 2]], constant_values=tf.constant(x.dtype.max - 1, x.dtype)),
        "select": lambda: tf.where(tf.equal(x, y), x, y),
    } | {f"to_{to}": lambda to=to: tf.cast(x, to) for to in [*INTEGERS, "bool"]}


def ordering_cases(tf, x, y):
    return {
        "abs": lambda: tf.abs(x),
        "sign": lambda: tf.sign(x),
        "floor_divide": lambda: x // y,
        "truncate_divide": lambda: tf.truncatediv(x, y),
        "modulo": lambda: x % y,
        "remainder": lambda: tf.truncatemod(x, y),
        "cube": lambda: tf.pow(x, 3),
        "maximum": lambda: tf.maximum(x, y),
        "less": lambda: x < y,
        "max": lambda: tf.reduce_max(x, 1),
        "arg_min": lambda: tf.argmin(x, 1),
        "top_k": lambda: tf.math.top_k(x, 3).values,
        "to_float32": lambda: tf.cast(x, "float32"),
        "to_float64": lambda: tf.cast(x, "float64"),
    }


def other_cases(tf, x, y):
    image, small = tf.reshape(x, (1, 4, 2, 2)), tf.cast(tf.reshape(tf.range(16), (2, 8)) * 5, x.dtype)
    return {
        "sum": lambda: tf.reduce_sum(x, 1),
        "product": lambda: tf.reduce_prod(x, 0),
        "mean": lambda: tf.reduce_mean(x, 1),
        "cumprod": lambda: tf.math.cumprod(x, 1),
        "xor": lambda: tf.bitwise.bitwise_xor(x, y),
        "shift_left": lambda: tf.bitwise.left_shift(x, small),
        "shift_right": lambda: tf.bitwise.right_shift(x, small),
        "shift_by_data": lambda: tf.bitwise.left_shift(x, y) + tf.bitwise.right_shift(x, y),
        "power": lambda: tf.pow(x, tf.maximum(y, 0)),
        "scatter": lambda: tf.tensor_scatter_nd_add(x, [[1], [1]], y),
        "segment_max": lambda: tf.math.unsorted_segment_max(x, [0, 0], 2),
        "matmul": lambda: tf.matmul(x, y, transpose_b=True),
        "conv": lambda: tf.nn.conv2d(image, tf.reshape(y, (2, 2, 2, 2)), 1, "SAME"),
        "max_pool": lambda: tf.nn.max_pool2d(image, 2, 1, "SAME"),
        "nearest": lambda: tf.raw_ops.ResizeNearestNeighbor(images=image, size=[5, 3]),
        "bucketize": lambda: tf.raw_ops.Bucketize(input=x, boundaries=[0.0, 5.0]),
    }


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_round(tf, kiln, dtype):
    def cases(x, y):
        return wrapping_cases(tf, x, y) | ordering_cases(tf, x, y) | other_cases(tf, x, y)

    got, wanted = check(tf, kiln, cases, x=awkward(dtype, (2, 8), 0), y=awkward(dtype, (2, 8), 1))
    assert len(wanted) >= 35
    assert got["out_add"].dtype == dtype


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("dtype", INTEGERS)
def test_exported_integers_wrap_round(tf, kiln, dtype, form):
    def cases(x, y):
        return wrapping_cases(tf, x, y) | ({} if dtype == "uint64" else ordering_cases(tf, x, y))

    feeds = {"x": awkward(dtype, (2, 8), 0), "y": awkward(dtype, (2, 8), 1)}
    wanted = freeze(tf, kiln, cases, **feeds)
    held = {"int8": "int32", "int16": "int32", "uint16": "int32", "uint32": "int64"}.get(dtype, dtype)
    feeds = {name: x.astype(held) for name, x in feeds.items()}
    assert_same(export_and_run(kiln, "graph.pb", feeds, form, "--outputs", ",".join(wanted)), wanted)


def test_an_order_of_uint64_is_not_exported(tf, kiln):
    freeze(tf, kiln, lambda x: {"half": lambda: x // 2}, x=np.uint64([2**63]))
    assert "uint64" in kiln.fails("export", "graph.pb", "-o", "out.onnx")


def float64_cases(tf, x):
    image = tf.reshape(x, (1, 2, 3, 2))
    return {
        "elapsed": lambda: tf.abs(x + 1.7e9) - 1.7e9,
        "scaled": lambda: x * 0.1 / 3,
        "functions": lambda: tf.exp(x) + tf.sin(x) * tf.sigmoid(x),
        "clip": lambda: tf.clip_by_value(x, -0.1, 0.7),
        "floor_divide": lambda: x // 1e-9,
        "pad": lambda: tf.pad(x, [[0, 0], [1, 1]], constant_values=tf.constant(0.1, "float64")),
        "mean": lambda: tf.reduce_mean(x, 1),
        "cumsum": lambda: tf.cumsum(x, 1),
        "softmax": lambda: tf.nn.softmax(x),
        "mean_pool": lambda: tf.nn.avg_pool2d(image, 2, 1, "SAME"),
        "nearest": lambda: tf.raw_ops.ResizeNearestNeighbor(images=image, size=[5, 3]),
        "to_int64": lambda: tf.cast(x * 1e15, "int64"),
        "to_uint16": lambda: tf.cast(tf.abs(x) * 1e4, "uint16"),
        "arg_max": lambda: tf.argmax(x * 1e-12 + 1, 1),
    }


def test_float64_keeps_its_digits(tf, kiln):
    def cases(x):
        return float64_cases(tf, x) | {"selu": lambda: tf.nn.selu(x), "digamma": lambda: tf.math.digamma(x)}

    check(tf, kiln, cases, 1e-12, x=np.random.default_rng(0).uniform(-2, 2, (2, 6)))


@pytest.mark.parametrize("form", FORMATS)
def test_exported_float64_keeps_its_digits(tf, kiln, form):
    feeds = {"x": np.random.default_rng(0).uniform(-2, 2, (2, 6))}
    wanted = freeze(tf, kiln, lambda x: float64_cases(tf, x), **feeds)
    assert_same(export_and_run(kiln, "graph.pb", feeds, form, "--outputs", ",".join(wanted)), wanted, 1e-12)


def test_ports_are_only_as_wide_as_their_values_need(tf, kiln):
    def cases(ids, from_end, seconds, pixels, times):
        table = tf.reshape(tf.range(12.0), (6, 2))
        return {
            "rows": lambda: tf.gather(table, ids) * tf.cast(tf.not_equal(ids, 0), "float32")[..., None],
            "last_rows": lambda: tf.gather(table, tf.where(from_end < 0, from_end + 6, from_end)),
            "class": lambda: tf.argmax(tf.cast(pixels[:, 1:], "float32"), 1) + 1,
            "count": lambda: tf.reduce_sum(tf.cast(ids > 2, "int64"), 1) * tf.shape(ids, "int64")[1],
            "hour": lambda: seconds * 1000 // 3600000 % 24,
            "elapsed": lambda: times[:, 1] - times[:, 0],
        }

    feeds = {
        "ids": np.int64([[0, 5, 3]]),
        "from_end": np.int64([[-1, 2]]),
        "seconds": np.int64([1700000000]),
        "pixels": np.float64([[9, 0.1, 0.7]]),
        "times": np.float64([[1700000000.25, 1700000001.5]]),
    }
    check(tf, kiln, cases, **feeds)
    model = kiln.json("inspect", "graph.pb", "--json")
    types = {port["name"]: port["type"] for port in model["inputs"] + model["outputs"]}
    narrow = dict.fromkeys(["ids", "from_end", "out_class", "out_count"], "int32")
    narrow |= dict.fromkeys(["pixels", "out_rows", "out_last_rows"], "float32")
    assert types == narrow | {"seconds": "int64", "out_hour": "int64", "times": "float64", "out_elapsed": "float64"}


def test_an_input_that_its_port_cannot_hold_is_an_error(tf, kiln):
    freeze(tf, kiln, lambda x: {"next": lambda: x + 1}, x=np.int64([1]))
    np.save(kiln.folder / "x.npy", np.uint64([2**63]))
    assert "9223372036854775808" in kiln.fails("run", "graph.pb", "x.npy", "--device=cpu")
    assert kiln.predict("graph.pb", np.uint64([2**63 - 2]), "--device=cpu")["out_next"] == [2**63 - 1]


@pytest.mark.parametrize("x", [np.int64([[2**53 + 1]]), np.uint64([[2**64 - 3]]), np.float64([[1700000000.125]])])
def test_results_are_printed_with_all_their_digits(tf, kiln, x):
    [want] = freeze(tf, kiln, lambda x: {"next": lambda: x + 2}, x=x)["out_next"].ravel().tolist()
    np.save(kiln.folder / "x.npy", x)
    assert kiln.json("run", "graph.pb", "x.npy", "--device=cpu", "--json")[0]["outputs"]["out_next"] == [want]
    for flags in ([], ["--format=csv"]):
        assert kiln("run", "graph.pb", "x.npy", "--device=cpu", *flags).stdout.strip().endswith(repr(want))


def test_formulas_keep_their_meaning_at_the_infinities(tf, kiln):
    def cases(x):
        return {
            "times_zero": lambda: x * 0.0,
            "minus_itself": lambda: x - x,
            "over_itself": lambda: x / x,
            "relu_by_abs": lambda: (x + tf.abs(x)) / 2,
            "hard_swish": lambda: x * tf.nn.relu6(x + 3) / 6,
            "swish": lambda: x * tf.sigmoid(x),
            "gelu": lambda: tf.nn.gelu(x),
            "leaky_relu": lambda: tf.maximum(x, 0.0 * x),
            "tiny_scales": lambda: x * 1e-30 * 1e-30,
        }

    check(tf, kiln, cases, 1e-6, x=np.float32([[1, INF, -INF, NAN, -2]]))


@pytest.mark.parametrize("size", [(32, 23), (5, 7)])
def test_a_resize_keeps_nan_within_its_reach(tf, kiln, size):
    def cases(x):
        methods = ["bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"]
        return {
            f"{method}_{antialias}": lambda m=method, a=antialias: tf.image.resize(x, size, m, antialias=a)
            for method in methods
            for antialias in (False, True)
        } | {"old": lambda: tf.raw_ops.ResizeBicubic(images=x, size=size)}

    x = np.random.default_rng(0).uniform(0, 1, (1, 16, 16, 2)).astype(np.float32)
    x[0, 5, 5, 0], x[0, 15, 0, 1] = NAN, INF
    check(tf, kiln, cases, 1e-5, x=x)


def test_the_edges_of_searches_histograms_and_pools(tf, kiln):
    def cases(queries, tenths, masked):
        return {
            "lower": lambda: tf.raw_ops.LowerBound(sorted_inputs=[[0.0, 1, 2]], values=queries),
            "upper": lambda: tf.raw_ops.UpperBound(sorted_inputs=[[0.0, 1, 2]], values=queries),
            "histogram": lambda: tf.histogram_fixed_width(tenths, [0.0, 1.0], 10),
            "shifted": lambda: tf.histogram_fixed_width(tenths, [0.1, 0.8], 7),
            "pool": lambda: tf.nn.max_pool2d(masked, 2, 2, "VALID"),
            "whole_pool": lambda: tf.nn.max_pool2d(masked, 4, 1, "VALID"),
        }

    feeds = {"queries": np.float32([[NAN, 0, 1, -1]]), "tenths": np.float32(np.arange(11) / 10)}
    check(tf, kiln, cases, 1e-6, masked=np.full((1, 4, 4, 3), -INF, np.float32), **feeds)


def test_a_max_pool_passes_over_nan(tf, kiln):
    def cases(x):
        return {f"by_{size}": lambda size=size: tf.nn.max_pool2d(x, size, size, "VALID") for size in (2, 4)}

    x = np.random.default_rng(0).normal(size=(1, 4, 4, 19)).astype(np.float32)
    x[0, 0, 0, 0] = x[0, 3, 3, 17] = x[0, 1, 2, 5] = x[0, :, :, 7] = NAN
    check(tf, kiln, cases, x=x)


@pytest.mark.parametrize("length", [1, 16, 60, 77])
def test_fourier_transforms_of_float64_keep_their_digits(tf, kiln, length):
    def cases(x):
        z = tf.complex(x, x[::-1] / 3)
        return {
            "real": lambda: tf.math.imag(tf.signal.rfft(x)),
            "padded": lambda: tf.abs(tf.signal.rfft(x, [length + 5])),
            "cut": lambda: tf.abs(tf.signal.rfft(x, [length // 2 + 1])),
            "back": lambda: tf.signal.irfft(z, [length + 1]),
            "complex": lambda: tf.math.real(tf.signal.fft(z)),
            "inverse": lambda: tf.math.imag(tf.signal.ifft(z * z)),
            "frames": lambda: tf.abs(tf.signal.stft(tf.tile(x, [1, 8]), 8, 4)),
        }

    check(tf, kiln, cases, 1e-10, x=100 + np.random.default_rng(0).normal(size=(3, length)))


def test_digamma_at_its_poles(tf, kiln):
    """These are TensorFlow 2.22's results. Version 2.19 gives NaN at zero too."""
    x = np.float32([0, -0.0, -1])
    freeze(tf, kiln, lambda x: {"digamma": lambda: tf.math.digamma(x)}, x=x)
    np.testing.assert_array_equal(kiln.predict("graph.pb", x, "--device=cpu")["out_digamma"], [-INF, -INF, NAN])

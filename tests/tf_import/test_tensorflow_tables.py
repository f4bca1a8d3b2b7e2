"""Hash tables, hashes, flat indices, complex constants and Fourier transforms, against the installed TensorFlow."""

import numpy as np
import pytest

pytestmark = pytest.mark.frameworks


@pytest.fixture
def tf():
    return pytest.importorskip("tensorflow")


def save(tf, kiln, function, x, table=None):
    module = tf.Module()
    module.table = table

    def named(x):
        return {f"y{index:02}": y for index, y in enumerate(function(x))}

    module.call = tf.function(named, input_signature=[tf.TensorSpec((None, *x.shape[1:]), x.dtype, "x")])
    tf.saved_model.save(module, str(kiln.folder / "saved"), signatures=module.call)
    return module.call


def check(tf, kiln, function, x, table=None, tolerance=0):
    wanted = save(tf, kiln, function, x, table)(x)
    got = kiln.predict("saved", x, "--device=cpu")
    for name, y in wanted.items():
        if tolerance:
            kiln.assert_close(got[name], y, tolerance)
        else:
            np.testing.assert_array_equal(got[name], y, name)


@pytest.mark.parametrize("count", [1, 2, 1000])
def test_a_table_of_integers(tf, kiln, count):
    random = np.random.default_rng(count)
    keys, values = random.integers(-(2**62), 2**62, count), random.normal(size=count).astype(np.float32)
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), -7.0)
    check(tf, kiln, lambda x: [table.lookup(x)], np.stack([keys, keys + 1, keys - 1], 1), table)


def test_a_table_of_strings_is_named(tf, kiln):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["1"], [3]), 0)
    save(tf, kiln, lambda x: [table.lookup(tf.as_string(x)) * 2], np.int64([[1]]), table)
    assert "no strings" in kiln.fails("inspect", "saved")


def test_hashes_of_every_length(tf, kiln):
    sizes = [0, 2**63 - 1] + [n for digits in range(1, 19) for n in (10**digits - 1, 10**digits, 7**digits)]
    x = np.int64([sizes, [-n for n in sizes], [-n - 1 for n in sizes]])
    check(tf, kiln, lambda x: [tf.strings.to_hash_bucket_fast(tf.as_string(x), 1_000_003)], x)


def test_unravel_index(tf, kiln):
    check(tf, kiln, lambda x: [tf.transpose(tf.unravel_index(x[:, 0], [3, 4, 5]))], np.int32([[0], [59], [27]]))
    np.save(kiln.folder / "beyond.npy", np.int32([[60]]))
    assert "out of range" in kiln.fails("run", "saved", "beyond.npy", "--device=cpu")


def test_a_cast_to_16_bits_and_back_rounds(tf, kiln):
    x = np.float32([[0.1, 1 / 3, 70000, 1e-6, -2049]])
    check(tf, kiln, lambda x: [tf.cast(tf.cast(x, narrow), "float32") for narrow in ("float16", "bfloat16")], x)


def test_complex_constants_and_transforms(tf, kiln):
    signal, window = tf.signal, np.exp(1j * np.arange(6)).astype(np.complex64)

    def results(x):
        z = tf.exp(1j * tf.cast(x, "complex64")) * window + tf.constant(2 - 1j, "complex64", (5, 6))
        spectra = [f(z) for f in (signal.fft2d, signal.ifft2d, signal.fft3d, signal.ifft3d)]
        spectra += [signal.rfft2d(x), signal.rfft2d(x, [8, 4]), signal.rfft3d(x), z / (window + 3)]
        reals = [signal.irfft2d(signal.rfft2d(x) * (1 + 0j)), signal.irfft3d(signal.rfft3d(x)), signal.dct(x)]
        return [part(z) for z in spectra for part in (tf.math.real, tf.math.imag)] + reals

    check(tf, kiln, results, np.random.default_rng(0).normal(size=(2, 3, 5, 6)).astype(np.float32), tolerance=1e-5)

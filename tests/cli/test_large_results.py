"""Results with many values: their text, their ranking, and the memory that they take."""

import json

import numpy as np
import pytest

MEMORY = 200 << 20  # of address space, which the program and its libraries share


def graph(kiln, shape, dtype="DT_FLOAT", rest='node { name: "y" op: "Identity" input: "x" }'):
    dims = " ".join(f"dim {{ size: {size} }}" for size in (-1, *shape))
    attributes = (
        f'attr {{ key: "shape" value {{ shape {{ {dims} }} }} }} attr {{ key: "dtype" value {{ type: {dtype} }} }}'
    )
    (kiln.folder / "model.pbtxt").write_text(f'node {{ name: "x" op: "Placeholder" {attributes} }} {rest}')
    return "model.pbtxt"


def printed(kiln, x, *flags, dtype="DT_FLOAT"):
    np.save(kiln.folder / "x.npy", x)
    return kiln("run", graph(kiln, x.shape[1:], dtype), "x.npy", "--device=cpu", "--threads=3", *flags).stdout


def hard_floats(count):
    """Both sides of each power of ten, every FP16 value, among which are exact ties, and then any bits."""
    powers = np.float32(10.0 ** np.arange(-45, 39)).view(np.uint32)
    near = np.add.outer(powers, np.arange(-3, 4)).ravel().astype(np.uint32).view(np.float32)
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    rest = np.random.default_rng(0).integers(0, 1 << 32, count - near.size - halves.size, np.uint32)
    values = np.concatenate([near, halves, rest.view(np.float32)])
    return np.where(np.isnan(values), np.float32("nan"), values)


def test_floats_have_the_digits_of_printf(kiln):
    x = hard_floats(7 * 11 * 2600).reshape(1, 7, 2600, 11)
    values = x.ravel().tolist()
    rows = printed(kiln, x, "--format=csv").splitlines()[1:]
    assert rows == [f"x.npy[0],y,{index},,{value:.9g}" for index, value in enumerate(values)]
    got = np.array(json.loads(printed(kiln, x, "--json"))[0]["outputs"]["y"], np.float32)
    np.testing.assert_array_equal(got, np.where(np.isfinite(x[0]), x[0], np.nan))


@pytest.mark.parametrize(("dtype", "name"), [(np.int64, "DT_INT64"), (np.uint64, "DT_UINT64")])
def test_integers_keep_every_digit(kiln, dtype, name):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.max, *(sign * (10**n + d) for n in range(19) for d in (-1, 0) for sign in (1, -1))]
    values = [value for value in values if value >= limits.min]
    assert json.loads(printed(kiln, np.array([values], dtype), "--json", dtype=name))[0]["outputs"]["y"] == values


@pytest.mark.parametrize("top", [1, 2, 77, 50_000, 60_000])
def test_the_best_classes_are_in_order(kiln, top):
    x = np.random.default_rng(top).integers(0, 999, (1, 50_000)).astype(np.float32)
    x[0, [40_000, 7]] = np.nan
    rows = printed(kiln, x, "--format=csv", f"--top={top}").splitlines()[1:]
    order = np.argsort(np.nan_to_num(-x[0], nan=-np.inf), kind="stable")
    assert [int(row.split(",")[2]) for row in rows] == order[:top].tolist()


def test_results_need_not_fit_in_memory(kiln):
    width, x = 1 << 16, np.arange(2000, dtype=np.float32)[:, None]
    np.save(kiln.folder / "x.npy", x)
    wide = f"tensor {{ dtype: DT_FLOAT tensor_shape {{ dim {{ size: {width} }} }} float_val: [0, 0, 1, 0] }}"
    add = f'node {{ name: "c" op: "Const" attr {{ key: "value" value {{ {wide} }} }} }}'
    add += ' node { name: "y" op: "AddV2" input: "x" input: "c" }'
    results = kiln.json("run", graph(kiln, [1], rest=add), "x.npy", "--top=1", "--json", "--threads=1", memory=MEMORY)
    assert [(row["sample"], row["outputs"]["y"]) for row in results] == [
        (index, [{"index": 2, "score": index + 1}]) for index in range(len(x))
    ]


def test_a_large_npz_is_read_in_slices(kiln):
    x = np.zeros((7000, 1 << 15), np.uint8)
    x[np.arange(len(x)), np.arange(len(x)) * 4] = 1
    np.savez_compressed(kiln.folder / "x.npz", x=x)
    words = ("run", graph(kiln, x.shape[1:], "DT_UINT8"), "x.npz", "--top=1", "--json", "--threads=1")
    results = kiln.json(*words, memory=MEMORY)
    assert [row["outputs"]["y"][0]["index"] for row in results] == list(range(0, 4 * len(x), 4))


def test_damage_in_a_large_npz_is_found_before_any_result(kiln):
    np.savez(kiln.folder / "x.npz", x=np.zeros((600, 1 << 15), np.uint8))
    content = bytearray((kiln.folder / "x.npz").read_bytes())
    content[-1000] = 1
    (kiln.folder / "x.npz").write_bytes(content)
    done = kiln("run", graph(kiln, [1 << 15], "DT_UINT8"), "x.npz", status=1)
    assert "array x is damaged" in done.stderr
    assert not done.stdout

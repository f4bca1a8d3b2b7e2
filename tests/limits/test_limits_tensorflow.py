"""TensorFlow's files and UFF that are built to take endless time or memory, or to reach outside themselves."""

import os
import shutil

import numpy as np
import pytest
from tf_bundle import END, HEADER, SNAPPY, entry, tensor, write_checkpoint
from tf_checks import FIXTURES
from tf_wire import callee, constant, field, function, node, placeholder, varint
from uff_files import Uff

HUGE = 2**31 - 1
X, IMAGE = placeholder("x", 2), placeholder("image", 1, 4, 4, 1)
ONE, TRUE = constant("one", 1), constant("true", 1, dtype="DT_BOOL")
STEPS, FOLDED, ELEMENTS = "limit of 32000000 steps", "limit of 256 MiB", "limit of 2147483647 elements"
TURNS, NESTING, NODES = "limit of 10000", "deeper than the limit of 200", "limit of 1000000"


def refusal(kiln, model, *flags):
    return kiln.fails("build", model, *flags, "--device", "cpu", "-o", "model.plan", memory=1 << 30)


def write(kiln, content):
    (kiln.folder / "model").write_bytes(content if isinstance(content, bytes) else "".join(content).encode())
    return "model"


def call(name, function_name, argument):
    return node(name, "PartitionedCall", argument, f=callee(function_name))


def calls(name, *others):
    """A function that calls the others, one on the result of the last."""
    names = ["a", *(f"call{index}" for index in range(len(others)))]
    return function(name, "a", names[-1:], *map(call, names[1:], others, names))


def fan_out(op, name="n"):
    levels = [calls(f"f{level}", f"f{level + 1}", f"f{level + 1}") for level in range(60)]
    return [X, call("y", "f0", "x"), *levels, function("f60", "a", [name], node(name, op, "a"))]


def functional_loop(name, turns, *inner):
    """A While over a counter and a value, whose body ends in a node named `value`. No `turns` means no end."""
    test = [constant("end", turns), node("go", "Less", "i", "end")] if turns else [constant("go", 1, dtype="DT_BOOL")]
    step = [ONE, node("next", "Add", "i", "one"), *inner]
    return [function(f"{name}_test", "iv", ["go"], *test), function(f"{name}_body", "iv", ["next", "value"], *step)]


def run_loop(name, start, result):
    loop = node("loop", "While", "zero", start, cond=callee(f"{name}_test"), body=callee(f"{name}_body"))
    return [constant("zero", 0), loop, node(result, "Identity", "loop:1")]


def frame_loop(name, start, turns, result=None):
    """TensorFlow 1's kind. The body reads NAME/value:1 and ends in `result`, and what leaves is NAME."""
    nodes = [constant(f"{name}/zero", 0), constant(f"{name}/one", 1), constant(f"{name}/end", turns)]
    for part, first, following in (("count", f"{name}/zero", f"{name}/more"), ("value", start, result)):
        nodes += [
            node(f"{name}/{part}_in", "Enter", first),
            node(f"{name}/{part}_now", "Merge", f"{name}/{part}_in", f"{name}/{part}_next"),
            node(f"{name}/{part}", "Switch", f"{name}/{part}_now", f"{name}/go"),
            node(f"{name}/{part}_next", "NextIteration", following or f"{name}/value:1"),
        ]
    nodes += [node(f"{name}/less", "Less", f"{name}/count_now", f"{name}/end")]
    nodes += [node(f"{name}/go", "LoopCond", f"{name}/less")]
    return [*nodes, node(f"{name}/more", "Add", f"{name}/count:1", f"{name}/one"), node(name, "Exit", f"{name}/value")]


def added(*nodes):
    """The nodes end in `big`, which the result depends on."""
    return [X, constant("axis", 0), *nodes, node("sum", "Sum", "big", "axis"), node("y", "Add", "x", "sum")]


def window(op, size, source="image"):
    ones = "list { i: [1, 1, 1, 1] }"
    return node("y", op, source, ksizes=f"list {{ i: [1, {size}, 1, 1] }}", strides=ones, padding='s: "SAME"')


def long_list(length, *nodes):
    """`list` has `length` items, each written by itself."""
    start = [constant("shape", [2]), constant("length", length), node("empty", "EmptyTensorList", "shape")]
    return [X, *start, node("list", "TensorListResize", "empty", "length"), *nodes]


NEGATE = node("value", "Neg", "v")
GRAPHS = {
    "cycle": (lambda: [X, node("a", "Add", "x", "y"), node("y", "Relu", "a")], "depends on itself"),
    "cycle of identities": (lambda: [X, node("y", "Identity", "y")], "depends on itself"),
    "cycle in a function": (
        lambda: [X, call("y", "f", "x"), function("f", "a", ["b"], node("b", "Add", "a", "b"))],
        "depends on itself",
    ),
    "function that calls itself": (lambda: [X, call("y", "f", "x"), calls("f", "f")], NESTING),
    "function that calls itself twice": (lambda: [X, call("y", "f", "x"), calls("f", "f", "f")], NESTING),
    "functions that call each other": (lambda: [X, call("y", "f", "x"), calls("f", "g"), calls("g", "f")], NESTING),
    "fan of calls that do nothing": (lambda: fan_out("Identity"), STEPS),
    "fan of calls": (lambda: fan_out("Tanh"), STEPS),
    "fan of calls that fail": (lambda: fan_out("Novel"), STEPS),
    "fan of calls with long names": (lambda: fan_out("Tanh", "n" * 100_000), STEPS),
    "fan of calls to a large op": (lambda: fan_out("Digamma"), STEPS),
    "nested Whiles": (
        lambda: [
            *[X, *run_loop("a", "x", "y"), *functional_loop("a", 9999, *run_loop("b", "v", "value"))],
            *functional_loop("b", 9999, NEGATE),
        ],
        STEPS,
    ),
    "While inside itself": (
        lambda: [X, *run_loop("a", "x", "y"), *functional_loop("a", 2, *run_loop("a", "v", "value"))],
        NESTING,
    ),
    "nested frames": (
        lambda: [
            X,
            *frame_loop("y", "x", 9999, "b"),
            *frame_loop("b", "y/value:1", 9999, "c"),
            node("c", "Neg", "b/value:1"),
        ],
        STEPS,
    ),
    "frame inside itself": (lambda: [X, *frame_loop("y", "x", 2, "y")], NESTING),
    "one value for trillions": (lambda: added(constant("big", 1, HUGE, HUGE)), ELEMENTS),
    "two values for billions": (lambda: added(constant("big", [1, 2], HUGE)), FOLDED),
    "Fill": (lambda: added(ONE, constant("sizes", [HUGE, 2]), node("big", "Fill", "sizes", "one")), ELEMENTS),
    "Tile": (lambda: added(constant("times", [HUGE]), node("big", "Tile", "x", "times")), ELEMENTS),
    "Range": (lambda: added(ONE, constant("end", HUGE), node("big", "Range", "one", "end", "one")), FOLDED),
    "OneHot": (lambda: added(ONE, constant("end", HUGE), node("big", "OneHot", "one", "end", "one", "one")), FOLDED),
    "MatrixDiag": (lambda: [placeholder("x", 40_000), node("y", "MatrixDiag", "x")], FOLDED),
    "ResizeArea": (
        lambda: [IMAGE, constant("to", [1 << 28, 1]), node("y", "ResizeArea", "image", "to")],
        "constants takes more than the limit",
    ),
    "Fourier transforms": (
        lambda: [placeholder("f0", 8192), node("f1", "FFT", "f0"), node("f2", "FFT", "f1"), node("y", "Real", "f2")],
        FOLDED,
    ),
    "a long Fourier transform": (
        lambda: [placeholder("f0", 8193), node("f1", "FFT", "f0"), node("y", "Real", "f1")],
        "limit of 8192 points",
    ),
    "patches": (lambda: [IMAGE, window("ExtractImagePatches", 1 << 28)], TURNS),
    "LRN": (lambda: [placeholder("x", 1 << 28), node("y", "LRN", "x", depth_radius=f"i: {1 << 28}")], TURNS),
    "deep Conv3D": (
        lambda: [
            placeholder("x", 1, 1, 1, 1, 1),
            placeholder("k", 1 << 28, 1, 1, 1, 1),
            node("y", "Conv3D", "x", "k", padding='s: "SAME"'),
        ],
        TURNS,
    ),
    "SplitV": (lambda: [X, ONE, placeholder("sizes", HUGE), node("y", "SplitV", "x", "sizes", "one")], "must be known"),
    "list of billions": (lambda: long_list(HUGE, node("y", "TensorListStack", "list")), NODES),
    "long list": (lambda: long_list(1_000_000, node("y", "TensorListStack", "list")), STEPS),
    "shape that overflows": (lambda: [placeholder("x", 1 << 62, 1 << 62, 4), node("y", "Relu", "x")], ELEMENTS),
    "padding that overflows": (
        lambda: [X, constant("amounts", [HUGE, HUGE], 1, 2), node("y", "Pad", "x", "amounts")],
        ELEMENTS,
    ),
    "rank": (lambda: [placeholder("x", *[1] * 1000), node("y", "Relu", "x")], "limit of 8"),
    "nested text": (lambda: [X, "a {" * 1_000_000], NESTING),
    "nodes in text": (lambda: [X, 'node{name:"a" op:"b"}' * 1_000_000], NODES),
    "nodes": (lambda: field(1, field(1, "a") + field(2, "Relu")) * 1_000_001, NODES),
    "functions": (lambda: field(1, field(1, "y") + field(2, "Relu")) + field(2, field(1, b"") * 20_000_000), NODES),
    "UFF nodes": (lambda: field(1, 1) + field(2, 1) + field(4, field(2, b"") * 20_000_000), NODES),
}


# Reaching the limit on steps takes about a second each time, so only one way there is in `make test`.
SLOW = [name for name, (_, words) in GRAPHS.items() if words == STEPS and name != "fan of calls"] + ["nodes in text"]


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.release] * (name in SLOW)) for name in GRAPHS])
def test_graphs(kiln, name):
    make, words = GRAPHS[name]
    assert words in refusal(kiln, write(kiln, make()), "--outputs", "y")


def test_a_build_does_not_wait_for_an_endless_loop(kiln):
    functional = [X, *functional_loop("a", None, NEGATE), *run_loop("a", "x", "y")]
    for nodes in (functional, [X, *frame_loop("y", "x", HUGE, "b"), node("b", "Neg", "y/value:1")]):
        kiln("build", write(kiln, nodes), "--outputs", "y", "--device", "cpu", "-o", "model.plan", timeout=20)


def test_the_same_loops_run_within_the_limits(kiln):
    inner = functional_loop("a", 3, *run_loop("b", "v", "value")) + functional_loop("b", 3, NEGATE)
    frames = [*frame_loop("z", "x", 3, "b"), *frame_loop("b", "z/value:1", 3, "n"), node("n", "Neg", "b/value:1")]
    model = write(kiln, [X, *run_loop("a", "x", "y"), *inner, *frames])
    got = kiln.predict(model, np.float32([1, 2]), "--outputs", "y,z")
    assert got["y"].tolist() == got["z"].tolist() == [-1, -2]


def test_looking_for_a_name_in_a_fan_of_calls(kiln):
    assert STEPS in refusal(kiln, write(kiln, fan_out("Tanh")), "--outputs", "absent")


def test_uff_constants_that_share_their_values(kiln):
    uff = Uff()
    first = uff.constant(np.zeros(1 << 20, np.float32))
    uff.nodes += [uff.nodes[0] + field(1, f"copy{index}") for index in range(1000)]
    assert "limit of 128 MiB" in refusal(kiln, uff.save(kiln, first))


# ---- Checkpoints


def checkpoint_refusal(kiln, block, shard=b"", variables=("w",), **options):
    write_checkpoint(kiln.folder / "weights", block, shard, **options)
    graph = [X, *(node(name, "VariableV2") for name in variables), node("y", "AddN", *variables)]
    return refusal(kiln, write(kiln, graph), "--weights", "weights", "--outputs", "y")


def test_a_snappy_block_that_claims_too_much(kiln):
    assert "impossible size" in checkpoint_refusal(kiln, varint(HUGE) + bytes(100), kind=SNAPPY)


def test_a_snappy_block_of_long_keys(kiln):
    """Each entry takes 6 bytes before compression, and stands for a key of 4 KiB."""
    first, again = HEADER + entry(b"k" * 4096, b""), entry(b"", b"ab", shared=4096)
    literal, copies = first + again, 100_000
    packed = b"\xf4" + (len(literal) - 1).to_bytes(2, "little") + literal + b"\xee\x06\x00" * copies + b"\x0c" + END
    assert "limit of 256 MiB" in checkpoint_refusal(kiln, varint(len(literal) + 60 * copies + 4) + packed, kind=SNAPPY)


def test_variables_that_share_their_bytes(kiln):
    shard, names = bytes(1 << 20), [f"w{index:04}" for index in range(2000)]
    about = tensor([1 << 18], shard)
    block = HEADER + b"".join(entry(name.encode(), about) for name in names) + END
    assert "share their bytes" in checkpoint_refusal(kiln, block, shard, names)


def partitioned(size, *starts):
    """A vector named w, whose parts have one element each."""
    whole = tensor([size]) + b"".join(field(7, field(1, field(1, start) + field(2, 1))) for start in starts)
    parts = [entry(b"\0w\0\1\1\1" + bytes([0x80 | start, 0x81]), tensor([1], bytes(4), 4 * start)) for start in starts]
    return HEADER + b"".join(parts) + entry(b"w", whole) + END


def test_partitions_that_do_not_fill_their_tensor(kiln):
    assert "lacks some of its partitions" in checkpoint_refusal(kiln, partitioned(HUGE, 0), bytes(8))
    assert "partitions overlap" in checkpoint_refusal(kiln, partitioned(2, 0, 0), bytes(8))


# ---- A model runs no code, and reads no files but its own


@pytest.mark.parametrize(
    ("op", "words"),
    [
        ("PyFunc", "calls Python code"),
        ("EagerPyFunc", "calls Python code"),
        ("ReadFile", "reads or decodes data"),
        ("ImmutableConst", "does not have this op"),
        ("RestoreV2", "does not have this op"),
        ("LookupTableInsertV2", "no lookup tables"),
    ],
)
def test_ops_that_reach_outside(kiln, op, words):
    nodes = [X, constant("path", "secret", dtype="DT_STRING"), node("outside", op, "path")]
    assert words in refusal(kiln, write(kiln, [*nodes, node("y", "Add", "x", "outside")]))


def test_side_effects_and_assets_are_left_alone(kiln):
    (kiln.folder / "model/assets").mkdir(parents=True)
    os.mkfifo(kiln.folder / "model/assets/words")  # reading it would never end
    paths = [constant("asset", "model/assets/words", dtype="DT_STRING"), constant("path", "made", dtype="DT_STRING")]
    effects = [node("load", "InitializeTableFromTextFileV2", "asset"), node("write", "WriteFile", "path", "path")]
    graph = "".join([X, *paths, *effects, node("y", "Neg", "x", "^load", "^write")])
    asset = 'asset_file_def { tensor_info { name: "asset:0" } filename: "words" }'
    (kiln.folder / "model/saved_model.pbtxt").write_text(f"meta_graphs {{ graph_def {{ {graph} }} {asset} }}")
    assert kiln.predict("model", np.float32([1, 2]), timeout=60)["y"].tolist() == [-1, -2]
    assert not (kiln.folder / "made").exists()


@pytest.mark.parametrize("path", ["{}/other/model.ckpt-7", "../other/model.ckpt-7", r"..\\other\\model.ckpt-7", ".."])
def test_a_checkpoint_state_file_cannot_point_elsewhere(kiln, path):
    shutil.copytree(FIXTURES / "checkpoint", kiln.folder / "other")
    (kiln.folder / "own").mkdir()
    (kiln.folder / "own/checkpoint").write_text(f'model_checkpoint_path: "{path.format(kiln.folder)}"')
    assert "holds no checkpoint" in refusal(kiln, "own/checkpoint", "--set", "keep_prob=1")


def test_a_saver_cannot_name_another_checkpoint(kiln):
    write_checkpoint(kiln.folder / "other", HEADER + entry(b"w", tensor([2], bytes(8))) + END, bytes(8))
    strings = [constant(name, text, dtype="DT_STRING") for name, text in (("path", "other"), ("key", "w"), ("all", ""))]
    restore = [*strings, node("read", "RestoreV2", "path", "key", "all"), node("set", "Assign", "w", "read")]
    model = write(kiln, [X, node("w", "VariableV2"), *restore, node("y", "Add", "x", "w")])
    assert "no checkpoint with its value was found" in refusal(kiln, model)
    assert kiln.predict(model, np.float32([1, 2]), "--weights", "other")["y"].tolist() == [1, 2]


@pytest.mark.parametrize("shard", [-1, 1, 1 << 40])
def test_shards_are_named_only_by_a_number_within_their_count(kiln, shard):
    block = HEADER + entry(b"w", tensor([2], bytes(8)) + field(3, shard)) + END
    assert "index is damaged" in checkpoint_refusal(kiln, block, bytes(8))

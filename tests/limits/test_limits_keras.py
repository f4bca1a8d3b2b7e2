"""Keras files that describe far more than they hold, or that point outside themselves."""

import json
import shutil
import struct
import zipfile
import zlib

import numpy as np
import pytest
from keras_models import (
    FIXTURES,
    SPARE_WEIGHTS,
    around,
    chain_of_calls,
    function_options,
    layer,
    model,
    save,
    save_archive,
    source,
)

MIB = 1 << 20
PLAIN = json.dumps(around("ReLU")).encode()


def refusal(kiln, *words, **options):
    return kiln.fails("build", *words, "--device=cpu", "--tune=none", "-o", "model.plan", memory=1 << 30, **options)


# ---- JSON and YAML

TEXTS = {
    "deep JSON": (lambda: '{"a":' * 100_000, "nesting limit of 200"),
    "many JSON objects": (lambda: '{"a":[' + "{}," * 1_000_000 + "{}]}", "limit of 2000000 values"),
    "many JSON numbers": (lambda: '{"a":[' + "0," * 3_000_000 + "0]}", "limit of 2000000 values"),
    "long JSON": (lambda: "{" + " " * 65 * MIB + "}", "limit of 64 MiB"),
    "deep YAML": (lambda: "class_name: " + "[" * 100_000, "nesting limit of 200"),
    "many YAML objects": (lambda: "class_name: [" + "{}, " * 3_000_000 + "]", "limit of 500000 values"),
    "long YAML": (lambda: "class_name: a\n" + "#" * 65 * MIB, "limit of 64 MiB"),
    "aliases that double": (
        lambda: "class_name: &a0 x\n" + "".join(f"k{i}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(64)),
        "limit of 500000 values",
    ),
    "aliases that deepen": (
        lambda: "class_name: &a0 x\n" + "".join(f"k{i}: &a{i + 1} [*a{i}]\n" for i in range(300)),
        "nesting limit of 200",
    ),
    "aliases of a long string": (
        lambda: f"class_name: &a {'x' * MIB}\nconfig: [{'*a, ' * 10_000}]",
        "limit of 500000 values",
    ),
    "keys within keys": (lambda: "class_name: " + "{? " * 60 + "a" + " : b}" * 60, "not the architecture"),
}


@pytest.mark.parametrize("name", TEXTS)
def test_texts(kiln, name):
    make, words = TEXTS[name]
    assert words in refusal(kiln, *save(kiln, make()))


# ---- Architectures


def doubling(depth, innermost, wrap=lambda entry: entry):
    """Each model calls the one inside it twice."""
    entry = innermost
    for level in range(depth):
        entry = {
            **wrap(entry),
            "name": "inner",
            "inbound_nodes": layer("", "", *chain_of_calls("inner", 2))["inbound_nodes"],
        }
        entry = model(f"level{level}", [source(), entry])
    return entry


def bidirectional(depth):
    entry = layer("LSTM", "lstm", units=1)
    for _ in range(depth):
        entry = layer("Bidirectional", "both", ["x"], layer=entry)
    return model("model", [source(), entry])


def passing(name, *calls):
    return model(name, [source()], *calls)


def called_often(kind, count, name="often", **options):
    return doubling(count.bit_length(), model("model", [source(), layer(kind, name, ["x"], **options)]))


LAYERS, VALUES = "limit of 100000 layers", "limit of 4000000 values"
ARCHITECTURES = {
    "a cycle": (
        lambda: model("m", [source(), layer("Add", "a", ["x", "b"]), layer("ReLU", "b", ["a"])]),
        "depends on itself",
    ),
    "a cycle through models that compute nothing": (
        lambda: model("m", [source(), passing("a", ["b"]), passing("b", ["a"])]),
        "depends on itself",
    ),
    "a model that calls itself": (
        lambda: model("m", [source(), model("inner", [source(), layer("ReLU", "a", ["inner"])], ["x"])]),
        "which the model lacks",
    ),
    "many layers": (
        lambda: {"class_name": "Sequential", "config": [{"class_name": "ReLU", "config": {}}] * 100_001},
        LAYERS,
    ),
    "models that double": (lambda: doubling(40, around("ReLU")), LAYERS),
    "wrapped models that double": (
        lambda: doubling(30, around("ReLU"), lambda entry: layer("Activation", "wrapper", activation=entry)),
        "counting every call",
    ),
    "directions that double": (lambda: bidirectional(60), "counting every call"),
    "many calls with large options": (lambda: called_often("Rescaling", 4000, scale=[[1, 1]] * 100_000), VALUES),
    "many calls with a long name": (lambda: called_often("ReLU", 4000, name="n" * MIB), VALUES),
    "many layers in a model with a long name": (
        lambda: model("n" * MIB, [source(), *(layer("ReLU", f"r{i}", ["x"]) for i in range(5000))]),
        VALUES,
    ),
    "many calls with many inputs": (
        lambda: doubling(12, model("m", [source(), layer("Concatenate", "all", ["x"] * 50_000)])),
        VALUES,
    ),
    "an input that overflows": (lambda: around("ReLU", [1 << 32] * 2), "limit"),
    "an input of many axes": (lambda: around("ReLU", [1] * 50), "limit of 8 axes"),
    "upsampling that overflows": (lambda: around("UpSampling3D", [4, 4, 4, 1], size=(1 << 31) - 1), "limit"),
    "padding that overflows": (lambda: around("ZeroPadding2D", [4, 4, 1], padding=(1 << 31) - 1), "limit"),
    "a vast image": (
        lambda: around("Resizing", [4, 4, 1], height=1 << 30, width=1 << 30, interpolation="bicubic"),
        "limit",
    ),
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_architectures(kiln, name):
    make, words = ARCHITECTURES[name]
    assert words in refusal(kiln, *save(kiln, make()))


@pytest.mark.parametrize("wide", [False, True])
def test_ten_thousand_layers_are_within_the_limits(kiln, wide):
    names = [f"step{i}" for i in range(10_000)]
    inputs = ["x"] * len(names) if wide else ["x", *names[:-1]]
    steps = [layer("Rescaling", name, [x], scale=1, offset=1) for name, x in zip(names, inputs)]
    words = save(kiln, model("m", [source(), *steps, layer("Add", "sum", names if wide else names[-1:])]))
    [y] = kiln.predict(words[0], np.zeros((1, 2), "f4"), *words[1:], "--device=reference", memory=1 << 30).values()
    kiln.assert_close(y, [[10_000, 10_000]])


def test_a_recurrence_that_has_to_be_unrolled(kiln):
    text = (FIXTURES / "stateful.h5").read_bytes()
    (kiln.folder / "model.h5").write_bytes(text.replace(b'"tanh"', b'"mish"').replace(b"[2, 4, 2]", b"[2,-1, 2]"))
    assert "limit of 10000 steps" in refusal(kiln, "model.h5", "--shape=2x20000x2")


# ---- Lambda layers

STEPS = "limit of 4000000 steps"
FUNCTIONS = {
    "an endless loop": ("while True: pass", STEPS),
    "an endless loop that makes values": ("while True: a = [{}, (x, 1.5), lambda: 1]", STEPS),
    "an endless loop that calls the library": ("while True: np.sqrt(tensorflow.keras.backend.epsilon())", STEPS),
    "an endless loop on tensors": ("while True: x = x + 1", "limit of"),
    "an endless loop on constants": ("a = np.ones(100000)\n while True: a = a + 1", "limit of"),
    "an endless loop on large constants": ("for i in range(100000): a = np.ones(4000000) * i", "limit of"),
    "an endless loop on a long string": (f"a = '{'a' * MIB}'\n while a == a: pass", STEPS),
    "a long range": ("return x * len(range(10 ** 12))", STEPS),
    "a long list": ("return x * len([0] * 10 ** 12)", STEPS),
    "a large dict": ("return {i: x for i in range(100000)}", STEPS),
    "a string that doubles": ("a = 'a'\n while True: a += a", STEPS),
    "a result that doubles": ("for i in range(60): x = [x, x]\n return x", STEPS),
    "a list that holds itself": ("a = []\n a.append(a)\n return a", "limit of 200 levels"),
    "endless recursion": ("g = lambda: g()\n return g()", "limit of 200 levels"),
    "the rows of a vast tensor": ("return list(tf.tile(x, [1, 10 ** 9])[0])", "limit of"),
    "a vast tensor": ("return x + np.zeros((1 << 30, 1 << 30, 2))", "limit"),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(kiln, name):
    body, words = FUNCTIONS[name]
    assert words in refusal(kiln, *save(kiln, around("Lambda", **function_options(f"def f(x):\n {body}"))))


def test_functions_that_are_each_within_their_limit(kiln):
    options = function_options("def f(x):\n for i in range(100000): pass\n return x")
    assert "together over the limit" in refusal(kiln, *save(kiln, called_often("Lambda", 4000, **options)))


@pytest.mark.parametrize(
    "body",
    [
        "import os\n os.mkdir('made')",
        "__import__('os').mkdir('made')",
        "open('made', 'w')",
        "eval(\"open('made', 'w')\")",
        "tf.io.write_file('made', 'text')",
        "np.save('made', x)",
        "x.__class__.__init__.__globals__['os'].mkdir('made')",
    ],
)
def test_a_function_is_not_run(kiln, body):
    options = function_options(f"def f(x):\n {body}\n return x")
    assert "only (Lambda)" in refusal(kiln, *save(kiln, around("Lambda", **options)))
    assert not list(kiln.folder.glob("made*"))


def test_a_yaml_tag_is_not_run(kiln):
    assert "no class" in refusal(kiln, *save(kiln, "class_name: !!python/object/apply:os.mkdir [made]\nconfig: {}"))
    assert not (kiln.folder / "made").exists()


# ---- Archives


@pytest.mark.parametrize("entry", ["config.json", "metadata.json", "model.weights.h5"])
def test_an_entry_that_inflates_hugely(kiln, entry):
    message = refusal(kiln, save_archive(kiln, {"config.json": PLAIN, entry: [bytes(MIB)] * 65}))
    assert entry in message and "limit of 64 MiB" in message


def test_an_entry_that_inflates_past_what_it_declares(kiln):
    file = kiln.folder / save_archive(kiln, {"config.json": PLAIN, "model.weights.h5": [bytes(MIB)] * 65})
    file.write_bytes(file.read_bytes().replace(struct.pack("<I", 65 * MIB), struct.pack("<I", 1000)))
    assert "longer than it declares" in refusal(kiln, file)


def test_the_name_of_an_entry_is_never_a_path(kiln):
    outside = kiln.folder / "outside" / "model.weights.h5"
    outside.parent.mkdir()
    outside.write_bytes(b"kept")
    entries = {"../config.json": PLAIN, str(outside): SPARE_WEIGHTS.read_bytes(), "outside/made": b""}
    kiln("inspect", save_archive(kiln, entries))
    assert list(outside.parent.iterdir()) == [outside] and outside.read_bytes() == b"kept"


def test_an_entry_that_is_a_symbolic_link_is_not_followed(kiln):
    link = zipfile.ZipInfo("model.weights.h5")
    link.external_attr = 0o120777 << 16
    with zipfile.ZipFile(kiln.folder / save_archive(kiln, {"config.json": PLAIN}), "a") as archive:
        archive.writestr(link, str(SPARE_WEIGHTS))
    assert "model.weights.h5: the HDF5 file is damaged" in refusal(kiln, "model.keras")


def test_shards_outside_the_folder_are_not_read(kiln):
    shards = json.dumps({"weight_map": {"/layers": str(SPARE_WEIGHTS)}}).encode()
    archive = save_archive(kiln, {"config.json": PLAIN, "model.weights.json": shards})
    zipfile.ZipFile(kiln.folder / archive).extractall(kiln.folder / "folder")
    assert "sharded" in refusal(kiln, archive)
    for words in (["folder"], ["folder/config.json", "--weights=folder/model.weights.json"]):
        assert "outside the model's folder" in refusal(kiln, *words)


# ---- HDF5


def declares_much(file):
    file.create_dataset("vast", (1 << 28,), "f4")


def declares_too_much_to_count(file):
    file.create_dataset("vast", (1 << 40, 1 << 22), "f4", chunks=(1, 1))


def compresses_well(file):
    chunk = zlib.compress(bytes(16 * MIB))
    for i in range(200):
        dataset = file.create_dataset(f"zeros{i}", (16 * MIB,), "u1", chunks=(16 * MIB,), compression="gzip")
        dataset.id.write_direct_chunk((0,), chunk)


def has_a_chunk_that_inflates_past_its_size(file):
    stream = zlib.compressobj()
    start, more = (stream.compress(bytes(16 * MIB)) + stream.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    file.create_dataset("small", (4,), "f4", compression="gzip").id.write_direct_chunk((0,), start + more * 200)


def has_many_such_chunks(file):
    file.create_dataset("first", (4,), "f4", compression="gzip").id.write_direct_chunk(
        (0,), zlib.compress(bytes(32 * MIB))
    )
    for i in range(2000):
        file[f"again{i}"] = file["first"]


def has_many_chunks(file):
    file.create_dataset("crumbs", (60 * MIB,), "u1", chunks=(1,))[0] = 1


def shares_a_dataset(file):
    file["first"] = np.ones(MIB, "f4")
    for i in range(1000):
        file[f"again{i}"] = file["first"]


def shares_an_attribute(file):
    file.create_group("first").attrs["text"] = "x" * 4 * MIB
    for i in range(1000):
        file[f"again{i}"] = file["first"]


def has_many_links(file):
    file.create_group("first")
    for i in range(100_000):
        file.id.links.create_hard(b"again%d" % i, file.id, b"first")


def nests_deeply(file):
    file.create_group("a/" * 2000)


def lists_a_layer_often(file):
    group = file["model_weights"]
    group.attrs["layer_names"] = np.array([group.attrs["layer_names"][1]] * 1000, "S")


def links_to_another_file(file):
    import h5py

    file["outside"] = h5py.ExternalLink("plain.h5", "/")


def stores_in_another_file(file):
    file.create_dataset("outside", (3,), "f4", external=[("plain.h5", 0, 12)])


def maps_another_file(file):
    import h5py

    layout = h5py.VirtualLayout((3,), "f4")
    layout[:] = h5py.VirtualSource("plain.h5", "anything", (3,))
    file.create_virtual_dataset("outside", layout)


def needs_a_plugin(file):
    file.create_dataset("packed", data=np.ones(100, "f4"), compression="lzf")


CHANGES = [
    (declares_much, "limit of 64 MiB"),
    (declares_too_much_to_count, "limit of 64 MiB"),
    (compresses_well, "would unpack to over the limit"),
    (has_a_chunk_that_inflates_past_its_size, "limit"),
    (has_many_such_chunks, "time limit of 1.5 s"),
    (has_many_chunks, "limit"),
    (shares_a_dataset, "limit of the file's own size"),
    (shares_an_attribute, "limit of 128 MiB"),
    (has_many_links, "limit of 100000 groups"),
    (nests_deeply, "nesting limit of 200"),
    (lists_a_layer_often, "listed twice"),
    (links_to_another_file, "no other file"),
    (stores_in_another_file, "no other file"),
    (maps_another_file, "no other file"),
    (needs_a_plugin, "plugin 'lzf'"),
]


def changed_file(kiln, change):
    import h5py

    shutil.copy(FIXTURES / "plain.h5", kiln.folder)
    with h5py.File(shutil.copy(FIXTURES / "plain.h5", kiln.folder / "model.h5"), "r+") as file:
        change(file)
    return kiln.folder / "model.h5"


@pytest.mark.frameworks
@pytest.mark.parametrize(("change", "words"), CHANGES)
def test_an_hdf5_file_that(kiln, change, words):
    assert words in refusal(kiln, changed_file(kiln, change))


@pytest.mark.frameworks
def test_a_group_that_holds_itself_is_walked_once(kiln):
    def change(file):
        file["model_weights/again"] = file["/"]

    kiln("inspect", changed_file(kiln, change), memory=1 << 30)


@pytest.mark.frameworks
def test_an_archive_does_not_multiply_what_its_weights_may_unpack_to(kiln):
    def change(file):
        file["padding"] = np.zeros(20 * MIB, "u1")
        declares_much(file)

    weights = changed_file(kiln, change).read_bytes()
    assert "limit of 64 MiB" in refusal(kiln, save_archive(kiln, {"config.json": PLAIN, "model.weights.h5": weights}))

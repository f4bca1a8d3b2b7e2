"""Each of TensorFlow's containers, the search for inputs and outputs, and what Kiln says of bad files."""

import shutil

import numpy as np
import pytest
from tf_checks import FIXTURES
from tf_wire import node, placeholder

DATA = dict(np.load(FIXTURES / "models.npz"))
CHECKPOINT = FIXTURES / "checkpoint/model.ckpt-7"
KEEP = ("--set", "keep_prob=1")
IDS = {"id": np.int32([4, 0, 2])}


def graph(kiln, *nodes):
    (kiln.folder / "graph.pbtxt").write_text("".join(nodes))
    return "graph.pbtxt"


def refusal(kiln, model, *flags):
    return kiln.fails("build", model, *flags, "--device", "cpu", "-o", "model.plan")


@pytest.mark.parametrize(
    "words",
    [
        [FIXTURES / "frozen.pb"],
        [FIXTURES / "frozen.pbtxt"],
        [CHECKPOINT],
        [CHECKPOINT.parent],
        [CHECKPOINT.parent / "checkpoint"],
        [f"{CHECKPOINT}.meta"],
        [f"{CHECKPOINT}.index"],
        [f"{CHECKPOINT}.data-00001-of-00002"],
        [FIXTURES / "unfrozen.pb", "--weights", CHECKPOINT],
        [FIXTURES / "unfrozen.pb", "--weights", CHECKPOINT.parent],
    ],
    ids=lambda words: " ".join(str(word).split("/")[-1] for word in words),
)
def test_one_network_in_every_container(kiln, words):
    got = kiln.predict(words[0], {"image": DATA["images"]}, *words[1:], *KEEP)
    assert list(got) == ["scores"]
    kiln.assert_close(got["scores"], DATA["scores"])


def test_cuts_keep_names_as_typed_and_infer_shapes(kiln):
    got = kiln.predict(CHECKPOINT, DATA["images"], "--outputs", "features:0")
    kiln.assert_close(got["features:0"], DATA["features"])
    kiln("build", FIXTURES / "frozen.pb", "--inputs", "features", *KEEP, "--device", "cpu", "-o", "end.plan")
    kiln.assert_close(kiln.predict("end.plan", {"features": DATA["features"]})["scores"], DATA["scores"])


def test_signatures_and_tags(kiln):
    model = FIXTURES / "saved_model_1"
    assert "--signature: no signature is named serving_default; there are" in refusal(kiln, model)
    assert "totals" in refusal(kiln, model, "--signature", "total")
    assert "serve,gpu" in refusal(kiln, model, "--tags", "train").replace("gpu,serve", "serve,gpu")
    got = kiln.predict(model / "saved_model.pbtxt", IDS, "--signature", "rows")
    assert list(got) == ["rows"]
    kiln.assert_close(got["rows"], DATA["rows"])
    kiln.assert_close(kiln.predict(model, IDS, "--tags", "gpu,serve")["total"], DATA["total"])
    assert "output text is left out" in kiln("build", model, "--signature", "rows", "--device", "cpu", "-o", "p").stderr


def test_saved_model_with_a_loop_takes_any_batch(kiln):
    model = FIXTURES / "saved_model_2"
    kiln("build", model, "--shape", "steps=Nx4x3", "--device", "cpu", "-o", "model.plan")
    kiln.assert_close(kiln.predict("model.plan", DATA["sequences"])["value"], DATA["value"])
    kiln("build", model, "--device", "cpu", "-o", "free.plan")
    kiln.assert_close(kiln.predict("free.plan", DATA["sequences"])["value"], DATA["value"])


def test_cuts_inside_a_function(kiln):
    model, inner = FIXTURES / "saved_model_2", "net/conv/BiasAdd"
    kiln.assert_close(kiln.predict(model, DATA["sequences"], "--outputs", inner)[inner], DATA["convolved"])
    kiln.assert_close(kiln.predict(model, {inner: DATA["convolved"]}, "--inputs", inner)["value"], DATA["value"])
    assert f"the nearest are {inner}" in refusal(kiln, model, "--outputs", "net/conv/BiasAd")


def test_ambiguous_outputs_are_listed_likeliest_first(kiln):
    message = refusal(kiln, FIXTURES / "ambiguous.meta", "--weights", CHECKPOINT, *KEEP)
    assert message.endswith("come first:\n  scores (Softmax, Nx70)\n  attributes (Sigmoid, Nx70)\n")


@pytest.mark.parametrize("flags", [(), ("--set", "keep_prob=0.5")])
def test_live_dropout_names_the_placeholder(kiln, flags):
    assert "--set keep_prob=1" in refusal(kiln, FIXTURES / "frozen.pb", *flags)


@pytest.mark.parametrize(
    ("model", "flags", "words"),
    [
        ("frozen.pb", [*KEEP, "--weights", CHECKPOINT], "the outputs read none"),
        ("frozen.pb", [*KEEP, "--signature", "serve"], "--signature chooses within a SavedModel"),
        (CHECKPOINT, [*KEEP, "--tags", "serve"], "--tags chooses within a SavedModel"),
        ("frozen.pb", [*KEEP, "--layer", "scores=x"], "--layer replaces a layer in one of Keras's own files"),
        ("frozen.pb", [*KEEP, "--set", "keep_prob:0=0.5"], "--set keep_prob=1 and --set keep_prob:0=0.5 disagree"),
        ("frozen.pb", [*KEEP, "--set", "image=1", "--shape", "image=2x6x6x2"], "takes no --shape"),
        ("frozen.pb", [*KEEP, "--inputs", "features,features:0"], "--inputs names one tensor twice"),
        ("saved_model_2", ["--shape", "steps=Nx4x3", "--shape", "steps=Nx5x3"], "disagree"),
        ("saved_model_2", ["--shape", "Nx4x3", "--shape", "steps=Nx5x3"], "disagree"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(kiln, model, flags, words):
    assert words in kiln.fails("build", FIXTURES / model, *flags, "-o", "model.plan", status=(1, 2))


def test_training_batch_norm_warns(kiln):
    assert "training mode" in kiln("build", FIXTURES / "ops/normalization.pb", "--device", "cpu", "-o", "p").stderr


def test_inputs_keep_the_order_of_the_file(kiln):
    model = graph(kiln, placeholder("a", 2), placeholder("b", 2), node("y", "Sub", "b", "a"))
    assert [port["name"] for port in kiln.json("inspect", model, "--json")["inputs"]] == ["a", "b"]


def test_a_placeholder_that_only_an_assert_reads_is_an_input(kiln):
    model = graph(kiln, placeholder("a", 1), placeholder("b", 1), node("t", "Assert", "b"), node("y", "Neg", "a", "^t"))
    assert kiln.predict(model, {"a": np.float32([2]), "b": np.float32([1])})["y"].tolist() == [-2]
    assert kiln.predict(model, np.float32([2]), "--set=b=1")["y"].tolist() == [-2]
    assert "assertion" in refusal(kiln, model, "--set=b=0")


def test_a_deep_graph_needs_no_deep_stack(kiln):
    chain = [node(f"n{i + 1}", "Identity", f"n{i}") for i in range(100_000)]
    model = graph(kiln, *reversed(chain), placeholder("n0", 2), node("y", "Neg", "n100000"))
    assert kiln.predict(model, {"n0": np.float32([1, -2])})["y"].tolist() == [-1, 2]


def test_unsupported_ops_are_listed_together_with_a_cut(kiln):
    start = [placeholder("x", -1, 4), node("a", "Relu", "x"), node("b", "Tanh", "a")]
    model = graph(
        kiln, *start, node("c", "RaggedRange", "b"), node("d", "CTCBeamSearchDecoder", "c"), node("e", "Novel", "d")
    )
    message = refusal(kiln, model)
    for part in (
        "3 layers",
        "c (RaggedRange): Kiln has no sparse",
        "d (CTCBeamSearchDecoder): Kiln decodes",
        "e (Novel)",
        "--outputs b",
    ):
        assert part in message
    model = graph(kiln, placeholder("file", dtype="DT_STRING"), node("x", "DecodeJpeg", "file"), *start[1:])
    assert "--inputs x" in refusal(kiln, model)


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([node("y", "TRTEngineOp", "x")], "TF-TRT"),
        ([node("y", "Relu", "gone")], "node y: it reads gone, which is not in the graph"),
        ([node("y", "Relu", "x"), node("y", "Tanh", "x")], "two nodes are named y"),
        ([node("a", "Add", "x", "b"), node("b", "Relu", "a"), node("y", "Relu", "b")], "depends on itself"),
        ([node("y", "BitwiseXor", "x", "x")], "cannot take real numbers"),
        ([node("y", "Add", "x")], "node y (Add): it has 1 inputs, and needs 2"),
        ([node("a", "Relu", "x"), node("y", "Relu", "a:1")], "no result number 1"),
        ([node("y", "Relu", "x", slope="f: 2")], "does not know its attribute slope"),
        ([node("y", "BiasAdd", "x", "x", data_format='s: "NCHW_VECT_C"')], "its data_format is NCHW_VECT_C"),
        ([node("y", "PartitionedCall", "x", f='func { name: "lost" }')], "function 'lost' is not in"),
        ([node("w", "VariableV2"), node("y", "Mul", "x", "w")], "--weights CHECKPOINT"),
        ([node("y", "Relu", "x")[:-3]], "line 2: expected a field's name or a closing brace"),
    ],
)
def test_bad_graphs(kiln, nodes, words):
    assert words in refusal(kiln, graph(kiln, placeholder("x", 2), *nodes))


def test_an_old_placeholder_with_an_empty_shape(kiln):
    model = graph(kiln, placeholder("x"), node("y", "Softmax", "x"))
    assert "--shape x=" in refusal(kiln, model)
    assert kiln.predict(model, {"x": np.zeros((1, 4), np.float32)})["y"].tolist() == [[0.25] * 4]


@pytest.mark.parametrize("attributes", [{"direction": 's: "bidirectional"'}, {"rnn_mode": 's: "rnn_tanh"'}, {}])
def test_other_cudnn_layers_name_the_way_out(kiln, attributes):
    two_layers = placeholder("h", 2, 1, 1), node("y", "CudnnRNN", "x", "h", "h", "x", **attributes)
    assert "load the weights into the matching plain layers" in refusal(
        kiln, graph(kiln, placeholder("x", 1, 1, 1), *two_layers)
    )


def test_bad_checkpoints(kiln):
    assert "V1 format" in refusal(kiln, FIXTURES / "old.ckpt")
    assert "V1 format" in refusal(kiln, FIXTURES / "unfrozen.pb", "--weights", FIXTURES / "old.ckpt")
    assert "no tensor named" in refusal(kiln, FIXTURES / "unfrozen.pb", *KEEP, "--weights", FIXTURES / "saved_model_2")
    copy = shutil.copytree(CHECKPOINT.parent, kiln.folder / "copy")
    shard, index = copy / "model.ckpt-7.data-00001-of-00002", copy / "model.ckpt-7.index"
    shard.write_bytes(bytes(len(shard.read_bytes())))
    assert f"{shard.name}: it is damaged, or belongs to another checkpoint" in refusal(kiln, copy, *KEEP)
    shard.write_bytes(b"short")
    assert f"{shard.name}: it is cut short" in refusal(kiln, copy, *KEEP)
    shard.unlink()
    assert f"{shard.name}: cannot open it" in refusal(kiln, copy, *KEEP)
    index.write_bytes(b"?" + index.read_bytes()[1:])
    assert f"{index.name}: it is damaged" in refusal(kiln, copy, *KEEP)
    (copy / "model.ckpt-7.meta").unlink()
    assert "only the variables' values" in refusal(kiln, copy)


def test_a_graph_that_is_cut_short(kiln):
    (kiln.folder / "half.pb").write_bytes((FIXTURES / "frozen.pb").read_bytes()[:5000])
    assert "cut short" in refusal(kiln, "half.pb")

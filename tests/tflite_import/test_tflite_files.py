"""Signatures, metadata, cuts, and the files that are refused."""

import io
import re
import shlex
import zipfile

import flatbuffers
import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.frameworks
tf = pytest.importorskip("tensorflow")

from tflite_files import Builder, assert_like_litert, filled, normal, save  # noqa: E402

X = normal(2, 3)


def test_signatures(kiln):
    module, spec = tf.Module(), [tf.TensorSpec(X.shape, name="x")]
    module.grow = tf.function(lambda x: {"bigger": tf.exp(x), "double": 2 * x}, input_signature=spec, autograph=False)
    module.shrink = tf.function(lambda x: {"smaller": tf.tanh(x)}, input_signature=spec, autograph=False)
    tf.saved_model.save(module, kiln.folder / "saved", {"grow": module.grow, "shrink": module.shrink})
    content = tf.lite.TFLiteConverter.from_saved_model(str(kiln.folder / "saved")).convert()
    assert_like_litert(kiln, content, X)
    assert "grow (which is run), shrink" in kiln("inspect", "m.tflite").stderr
    for key in ("grow", "shrink"):
        want = tf.lite.Interpreter(model_content=content).get_signature_runner(key)(x=X)
        got = kiln.predict("m.tflite", {"x": X}, f"--signature={key}", "--device=cpu")
        assert got.keys() == want.keys()
        for name, own in got.items():
            kiln.assert_close(own, want[name], 1e-6)
    assert "there are grow, shrink" in kiln.fails("inspect", "m.tflite", "--signature=gro", status=(1, 2))


def pack_table(builder, fields):
    """A FlatBuffers table from a dict by field number, of small ints, strings, floats, tables and lists of them."""

    def pack(value):
        if isinstance(value, list):
            items = [pack(item) for item in value]
            builder.StartVector(4, len(items), 4)
            for item in reversed(items):
                builder.PrependUOffsetTRelative(item)
            return builder.EndVector()
        if isinstance(value, np.ndarray):
            return builder.CreateNumpyVector(value)
        return builder.CreateString(value) if isinstance(value, str) else pack_table(builder, value)

    offsets = {field: pack(value) for field, value in fields.items() if not isinstance(value, int)}
    builder.StartObject(max(fields) + 1)
    for field, value in fields.items():
        if field in offsets:
            builder.PrependUOffsetTRelativeSlot(field, offsets[field], 0)
        else:
            builder.PrependUint8Slot(field, value, 0)
    return builder.EndObject()


def with_metadata(mean, deviation, labels):
    """A model that gives the mean of each of a picture's channels."""
    b, builder = Builder(), flatbuffers.Builder()
    normalisation = {0: 1, 1: {0: np.float32(mean), 1: np.float32(deviation)}}
    files = [{0: "about.txt", 2: 1}, {0: "labels.txt", 2: 2}]
    builder.Finish(pack_table(builder, {3: [{2: [{4: [normalisation]}], 3: [{6: files}]}]}), b"M001")
    b.model.metadata = [filled("Metadata", name="TFLITE_METADATA", buffer=b.buffer(builder.Output()))]
    y = b.op("MEAN", [b.input(normal(1, 4, 4, 3)), b.constant(np.int32([1, 2]))], None, "Reducer")
    file = io.BytesIO(b.finish(y))
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("about.txt", "one\ntwo\nthree")
        archive.writestr("labels.txt", labels)
    return file.getvalue()


def test_labels_and_normalisation_from_the_metadata(kiln):
    Image.new("RGB", (4, 4), (10, 200, 90)).save(kiln.folder / "x.png")

    def run(model, *flags):
        done = kiln("run", model, "x.png", "--device=cpu", "--save=y.npz", *flags)
        return done, next(iter(np.load(kiln.folder / "y.npz").values()))[0]

    kiln("build", save(kiln, with_metadata([1, 2, 3], [2], "red\ngreen\nblue\n")), "-o", "m.plan", "--device=cpu")
    np.testing.assert_allclose(run("m.plan")[1], [4.5, 99, 43.5])
    assert re.search("green.*blue.*red", kiln("run", "m.plan", "x.png").stdout, re.DOTALL)
    np.testing.assert_allclose(run("m.tflite", "--preprocess=raw")[1], [10, 200, 90])
    (kiln.folder / "mine.txt").write_text("rot\ngrün\nblau")
    assert "grün" in kiln("run", "m.tflite", "x.png", "--labels=mine.txt", "--device=cpu").stdout
    assert "2 labels are left out" in run(save(kiln, with_metadata([0], [1], "red\ngreen")))[0].stderr


@pytest.mark.parametrize("keeps", ["inputs", "outputs"])
def test_every_unsupported_op_is_listed_with_a_cut_that_works(kiln, keeps):
    b = Builder()

    def chain(y, count):
        for _ in range(count):
            y = b.op("TANH", [y], [b.tensor(X.shape, name=f"a;b {len(b.graph.tensors)}")])
        return y

    y = chain(b.input(X), 3 if keeps == "outputs" else 1)
    y = chain(b.op("MyOwnOp", [y], [b.tensor(X.shape, name="own")]), 1)
    y = b.op("RANDOM_UNIFORM", [y], [b.tensor(X.shape, name="noise")])
    message = kiln.fails("build", save(kiln, b.finish(chain(y, 3 if keeps == "inputs" else 1))), "-o", "m.plan")
    assert "own (MyOwnOp): Kiln does not have this op" in message
    assert "noise (RANDOM_UNIFORM): its result is random" in message
    cut = shlex.split(re.search(f"--{keeps} .*", message).group())
    [got] = kiln.predict("m.tflite", X, *cut, "--device=cpu").values()
    kiln.assert_close(got, np.tanh(np.tanh(np.tanh(X))), 1e-5)


def test_tensors_with_no_name_or_the_same_one(kiln):
    b = Builder()
    x, y = b.input(X, name=""), b.input(X, name="")
    content = b.finish(*(b.op(op, [x, y], [b.tensor(name="y")], kind) for op, kind in (("SUB", "Sub"), ("MUL", "Mul"))))
    got = kiln.predict(save(kiln, content), {"tensor_0": X, "tensor_1": 2 * X}, "--device=cpu")
    np.testing.assert_equal(got, {"y": -X, "y_3": X * (2 * X)})


def test_weights_behind_the_flatbuffer(kiln):
    b = Builder()
    y = b.op("ADD", [b.input(X), b.constant(X)], None, "Add")
    b.model.buffers[1] = filled("Buffer", offset=4096, size=X.nbytes)
    content = b.finish(y).ljust(4096, b"\0") + X.tobytes()
    assert_like_litert(kiln, content, X)
    assert "cut short" in kiln.fails("inspect", save(kiln, content[:-1]))


def test_a_small_file_cannot_ask_for_much(kiln):
    b = Builder()
    y, shared = b.input(normal(1 << 18)), b.buffer(bytes(1 << 20))
    for _ in range(300):
        y = b.op("ADD", [y, b.tensor((1 << 18,), buffer=shared)], None, "Add")
    assert "limit of 256 MiB" in kiln.fails("inspect", save(kiln, b.finish(y)))

    b = Builder()
    x = b.input(np.array([True]))
    y = b.op("WHILE", [x], [b.tensor((1,), "bool")], "While", condSubgraphIndex=0, bodySubgraphIndex=0)
    assert "nested over the limit" in kiln.fails("inspect", save(kiln, b.finish(y)))


def test_what_a_file_leaves_unsaid_is_not_guessed(kiln):
    b = Builder()
    y = b.op("ADD", [b.input(X), b.tensor(X.shape, name="lost")], None, "Add")
    assert "lost has no weights" in kiln.fails("inspect", save(kiln, b.finish(y)))
    b.graph.tensors[1].buffer = b.buffer(bytes(4))
    assert "takes 24 bytes, and the file has 4" in kiln.fails("inspect", save(kiln, b.finish(y)))
    b = Builder()
    y = b.op("CONV_2D", [b.input(normal(1, 3, 3, 1)), b.constant(normal(1, 1, 1, 1))])
    assert "strides must be positive" in kiln.fails("build", save(kiln, b.finish(y)), "-o", "m.plan")

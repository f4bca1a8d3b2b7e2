"""Reduced precision and `kiln verify`, through the command line. The expected values are Keras's."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "tf_import"))
from tf_wire import constant, node, placeholder  # noqa: E402

DEMO = Path(__file__).parents[2] / "demo"
MODEL, IMAGES, EXPECTED = DEMO / "fashion.h5", DEMO / "images", DEMO / "expected.npz"
FLAGS = ("--device", "cpu", "--tune", "none", "--preprocess", "tf")
TOLERANCES = {"fp32": 1e-4, "fp16": 2e-3, "int8": 2e-2}


def keras_scores():
    return np.load(EXPECTED)["garment"]


def scaled_images():
    return np.stack([np.asarray(Image.open(file))[..., None] for file in sorted(IMAGES.glob("*.png"))]) / 127.5 - 1


def test_images_and_arrays_calibrate_alike(kiln):
    np.save(kiln.folder / "data.npy", scaled_images())
    np.savez(kiln.folder / "data.npz", image=scaled_images(), unused=np.zeros(3))
    results = []
    for data in (IMAGES, "data.npy", "data.npz"):
        notice = kiln("build", MODEL, *FLAGS, "--precision", "int8", "--calibrate", data, "-o", "m.plan").stderr
        assert "on 10 given samples (2 held out)" in notice and "top-1 agreement 100.0%" in notice
        results.append(kiln.predict("m.plan", scaled_images())["garment"])
        kiln.assert_close(results[-1], keras_scores(), TOLERANCES["int8"])
    assert np.array_equal(results[1], results[2])


def test_bad_calibration_data_is_named_and_the_old_plan_stays(kiln):
    (kiln.folder / "m.plan").write_text("the old plan")
    (kiln.folder / "nothing").mkdir()
    poisoned = scaled_images()
    poisoned[3, 5, 5] = np.inf
    arrays = {
        "empty": poisoned[:0],
        "flat": np.ones((8, 28, 28, 1)),
        "poisoned": poisoned,
        "wide": np.ones((8, 28, 30, 1)),
    }
    for name, array in arrays.items():
        np.save(kiln.folder / f"{name}.npy", array)
    build = ("build", MODEL, *FLAGS, "--precision", "int8", "-o", "m.plan")
    assert "Give --calibrate" in kiln.fails(*build)
    for data, words in {
        "empty.npy": "holds no sample",
        "flat.npy": "every value is 1",
        "poisoned.npy": "sample 3 of input image holds a NaN or an infinity",
        "wide.npy": "its array is 8x28x30x1, but image is Nx28x28x1",
        "nothing": "image",
        "missing.npy": "no such file",
    }.items():
        message = kiln.fails(*build, "--calibrate", data)
        assert f"{data}: " in message and words in message
    assert "--preprocess" in kiln.fails("build", MODEL, "--precision", "int8", "--calibrate", IMAGES, "-o", "m.plan")
    assert (kiln.folder / "m.plan").read_text() == "the old plan"


def test_verify_measures_what_a_run_gives(kiln):
    flags = (*FLAGS, "--precision", "int8", "--calibrate", IMAGES)
    kiln("run", MODEL, IMAGES, *flags, "--save", "got.npz")
    got = np.load(kiln.folder / "got.npz")["garment"]
    error = np.linalg.norm(got - keras_scores()) / np.linalg.norm(keras_scores())
    report = kiln.json("verify", MODEL, IMAGES, *flags, "--expect", EXPECTED, "--json")
    assert report["outputs"][0]["error"] == pytest.approx(error, rel=0.05)
    assert report["outputs"][0]["expect_error"] == pytest.approx(error, rel=0.05)
    layers = {layer["name"]: layer for layer in report["layers"]}
    assert layers["activation_1"]["type"] == "int8"
    assert all(0 < layer["error"] < 0.1 for layer in layers.values())


def test_verify_fails_on_other_results_and_marks_the_first_wrong_layer(kiln):
    np.savez(kiln.folder / "other.npz", garment=keras_scores()[::-1])
    np.savez(kiln.folder / "short.npz", garment=keras_scores()[:4])
    kiln("verify", MODEL, IMAGES, *FLAGS, "--expect", EXPECTED)
    assert "out of the tolerance" in kiln.fails("verify", MODEL, IMAGES, *FLAGS, "--expect", "other.npz")
    assert "short.npz: it has 4 samples" in kiln.fails("verify", MODEL, IMAGES, *FLAGS, "--expect", "short.npz")
    plan = kiln.root / "tests/plans/format1-int8.plan"
    assert "first at layer batch_normalization\n" in kiln.fails(
        "verify", plan, IMAGES, "--device", "cpu", "--tolerance", "1e-5"
    )


@pytest.mark.parametrize("by_label", [True, False])
def test_class_folders_give_the_accuracy(kiln, by_label):
    labels = (DEMO / "labels.txt").read_text().split()
    files = sorted(IMAGES.glob("*.png"))
    # Two images are filed under each other's class.
    classes = [labels.index(file.stem) for file in (files[1], files[0], *files[2:])]
    for file, number in zip(files, classes):
        folder = kiln.folder / "data" / (labels[number].upper().replace("_", " ") if by_label else f"class{number}")
        folder.mkdir(parents=True)
        shutil.copy(file, folder)
    words, named = ["verify", MODEL, "data/", *FLAGS, "--json"], ["--labels", DEMO / "labels.txt"]
    if not by_label:
        assert "subfolder class0 is not named after exactly one label" in kiln.fails(*words, *named)
    report = kiln.json(*words, *(named if by_label else []))
    assert report["accuracy"] == pytest.approx(np.mean(keras_scores().argmax(1) == classes))
    assert 0.5 < report["accuracy"] <= 0.8


@pytest.mark.parametrize(
    ("last", "labels", "accuracy"),
    [("Identity", "", None), ("Sigmoid", "", 1), ("Sigmoid", "light\ndark", 0), ("Sigmoid", "dark", 0)],
)
def test_a_lone_score_gives_a_class_only_after_a_sigmoid(kiln, last, labels, accuracy):
    """The logit is -0.25 for a black picture and 0.25 for a white one."""
    logit = constant("quarter", 0.25, dtype="DT_FLOAT") + node("logit", "Mul", "x", "quarter")
    (kiln.folder / "m.pbtxt").write_text(placeholder("x", -1, 1, 1, 1) + logit + node("y", last, "logit"))
    for name, level in (("dark", 0), ("light", 255)):
        (kiln.folder / "data" / name).mkdir(parents=True)
        Image.new("L", (1, 1), level).save(kiln.folder / "data" / name / "0.png")
    (kiln.folder / "names.txt").write_text(labels)
    named = ["--labels=names.txt"] if labels else []
    assert kiln.json("verify", "m.pbtxt", "data", *FLAGS, *named, "--json")["accuracy"] == accuracy


def test_verify_takes_integers_exactly(kiln):
    (kiln.folder / "m.pbtxt").write_text(placeholder("x", -1, 1, dtype="DT_INT32") + node("y", "Abs", "x"))

    def verify(x, y, status):
        np.save(kiln.folder / "x.npy", [[x]])
        np.savez(kiln.folder / "y.npz", y=[[y]])
        return kiln("verify", "m.pbtxt", "x.npy", "--expect=y.npz", "--device=cpu", status=status)

    verify(2**24 + 1, 2**24 + 1, 0)
    assert "OUT OF TOLERANCE" in verify(2**24 + 1, 2**24, 1).stdout
    assert "has integers there" in verify(1, 1.9, 1).stderr
    assert "into the range" in verify(2**40, 1, 1).stderr


def test_bench_alone_may_do_int8_without_data(kiln):
    rows = kiln.json("bench", MODEL, *FLAGS, "--precision", "fp32,fp16,int8", "--seconds", "0.01", "--json")
    assert [row["generated_calibration"] for row in rows] == [False, False, True]
    assert rows[0]["weight_bytes"] > rows[1]["weight_bytes"] > rows[2]["weight_bytes"]
    assert rows[0]["error"] < 1e-4 < rows[2]["error"]


def test_graphs_are_dumped_after_each_pass(kiln):
    kiln("build", MODEL, *FLAGS, "-o", "m.plan", env={"KILN_DUMP_GRAPHS": "graphs"})
    first, *_, last = (file.read_text() for file in sorted((kiln.folder / "graphs").iterdir()))
    assert "function=multiply" in first and "function=multiply" not in last


def test_verifying_a_plan_counts_the_rounding_of_its_weights(kiln):
    """The CPU computes this plan in FP32, so that rounding is all of its error."""
    plan, flags = kiln.root / "tests/plans/format1-fp16.plan", ("--device=cpu", "--tolerance=1e-5", "--json")
    verdict = kiln.json("verify", plan, *flags, status=1)
    assert verdict["outputs"][0]["error"] < 1e-5 < verdict["build_error"] and not verdict["passed"]
    assert kiln.json("verify", plan, "--device=cpu", "--json")["passed"]

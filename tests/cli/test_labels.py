"""Which output a file of labels goes to, and how its classes are shown. tests/unit/test_labels.c has the forms."""

import csv
import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "tf_import"))
from tf_wire import node, placeholder  # noqa: E402

SCORES = [0.5, 2.0, -1.0, 1.0]


@pytest.fixture
def heads(kiln):
    """Writes a graph that applies each op to the same scores, and gives the words that run it."""

    def write(size, /, **ops):
        text = placeholder("x", -1, size) + "".join(node(name, op, "x") for name, op in ops.items())
        (kiln.folder / "m.pbtxt").write_text(text)
        np.save(kiln.folder / "x.npy", np.float32([SCORES[:size]]))
        for name, letters in (("a.txt", "abcd"), ("w.txt", "wxyz")):
            (kiln.folder / name).write_text("\n".join(letters[:size]))
        return ["run", "m.pbtxt", "x.npy", "--device=cpu", "--outputs", ",".join(ops), "--json"]

    return write


def best(kiln, *words):
    """Each output's best label, or None for one that is shown as values."""
    outputs = kiln.json(*words)[0]["outputs"]
    return {name: shown[0]["label"] if isinstance(shown[0], dict) else None for name, shown in outputs.items()}


@pytest.mark.parametrize("last", ["Identity", "Sigmoid"])
def test_a_box_beside_the_classes_keeps_its_coordinates(kiln, heads, last):
    run = heads(4, box=last, kind="Softmax")
    assert best(kiln, *run, "--labels=a.txt") == {"box": None, "kind": "b"}
    assert len(kiln.json(*run, "--labels=a.txt")[0]["outputs"]["box"]) == 4
    assert best(kiln, *run, "--labels=box=a.txt") == {"box": "b", "kind": None}


@pytest.mark.parametrize("ops", [("Softmax", "Softmax"), ("Softmax", "Sigmoid"), ("Identity", "Relu")])
def test_outputs_that_could_both_be_meant_need_names(kiln, heads, ops):
    run = heads(3, size=ops[0], shade=ops[1])
    assert "OUTPUT is size or shade" in kiln.fails(*run, "--labels=a.txt")
    assert best(kiln, *run, "--labels=shade=w.txt", "--labels=size=a.txt") == {"size": "b", "shade": "x"}
    assert best(kiln, *run, "--labels=a.txt", "--labels=shade:0=w.txt") == {"size": "b", "shade": "x"}


def test_no_file_is_dropped(kiln, heads):
    run = heads(3, kind="Softmax")
    assert "twice" in kiln.fails(*run, "--labels=kind=a.txt", "--labels=kind=w.txt")
    assert "other --labels" in kiln.fails(*run, "--labels=a.txt", "--labels=w.txt")
    assert "OUTPUT is kind" in kiln.fails(*run, "--labels=kin=a.txt")


def test_a_path_may_hold_an_equals_sign(kiln, heads):
    run = heads(3, kind="Softmax")
    (kiln.folder / "a.txt").rename(kiln.folder / "rate=0.1.txt")
    assert best(kiln, *run, "--labels=rate=0.1.txt") == best(kiln, *run, "--labels=kind=rate=0.1.txt") == {"kind": "b"}


def test_a_plan_and_inspect_know_each_outputs_labels(kiln, heads):
    heads(3, size="Softmax", shade="Softmax")
    named = ["--outputs=size,shade", "--labels=size=a.txt", f"--labels=shade={kiln.folder}/w.txt"]
    kiln("build", "m.pbtxt", *named, "--device=cpu", "--tune=none", "-o", "m.plan")
    for source in ("m.pbtxt", "m.plan"):
        summary = kiln.json("inspect", source, *named, "--json")
        assert [output["labels"] for output in summary["outputs"]] == [list("abc"), list("wxy")]
    assert ["labels", "shade=w.txt"] in summary["plan"]["settings"]
    assert "without the --labels" in kiln.fails("inspect", "m.plan", "--labels=size=w.txt", status=2)


def test_a_lone_sigmoid_takes_two_labels(kiln, heads):
    assert "sigmoid" in kiln.fails(*heads(1, y="Identity"), f"--labels={pets(kiln)}")
    heads(1, y="Sigmoid")
    np.save(kiln.folder / "x.npy", np.log(np.float32([[1 / 3], [4]])))
    kiln("build", "m.pbtxt", f"--labels={pets(kiln)}", "--device=cpu", "--tune=none", "-o", "m.plan")
    want = [("0", "cat", 0.75), ("1", "dog", 0.25), ("1", "dog", 0.8), ("0", "cat", 0.2)]
    want = [(index, label, pytest.approx(score, abs=1e-5)) for index, label, score in want]
    shown = [entry for sample in kiln.json("run", "m.plan", "x.npy", "--json") for entry in sample["outputs"]["y"]]
    assert [(str(entry["index"]), entry["label"], entry["score"]) for entry in shown] == want
    rows = csv.DictReader(kiln("run", "m.plan", "x.npy", "--format=csv").stdout.splitlines())
    assert [(row["index"], row["label"], float(row["value"])) for row in rows] == want


def test_the_columns_of_a_planar_map_are_not_classes(kiln):
    pool = " ".join(f'attr {{ key: "{key}" value {{ list {{ i: [1, 1, 2, 2] }} }} }}' for key in ("ksize", "strides"))
    pool += ' attr { key: "padding" value { s: "VALID" } } attr { key: "data_format" value { s: "NCHW" } }'
    text = placeholder("x", -1, 2, 4, 4) + f'node {{ name: "y" op: "MaxPool" input: "x" {pool} }}'
    (kiln.folder / "m.pbtxt").write_text(text)
    assert "channels first" in kiln.fails("build", "m.pbtxt", f"--labels={pets(kiln)}", "-o", "m.plan")


def pets(kiln):
    (kiln.folder / "pets.txt").write_text("cat\ndog\n")
    return "pets.txt"

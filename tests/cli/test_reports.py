"""What inspect, bench and verify print, and their web pages."""

import json
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest

QUICKLY = ["--seconds=0.02", "--tune=none", "--device=cpu"]
TRAP = "<script>alert(1)</script>&\"'"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        assert not {"src", "href"} & dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


def test_inspect_a_model(kiln, demo):
    summary = kiln.json("inspect", demo / "fashion.h5", "--json")
    image = {"name": "image", "type": "float32", "shape": [None, 28, 28, 1], "size_names": ["N", None, None, None]}
    assert summary["inputs"] == [image | {"labels": []}]
    assert summary["parameters"] == 20090  # Keras's count_params()
    first = {
        "name": "conv2d",
        "kind": "Conv2D",
        "shape": [None, 26, 26, 8],
        "parameters": 72,
        "flops": 2 * 72 * 26 * 26,
        "problem": None,
    }
    assert summary["layers"][1] == first
    assert re.search(r"^conv2d +Conv2D +Nx26x26x8 +72 +97,344 ", kiln("inspect", demo / "fashion.h5").stdout, re.M)


def test_inspect_a_plan(kiln, demo, demo_plan):
    summary = kiln.json("inspect", demo_plan, "--json")
    assert summary["outputs"][0]["labels"] == (demo / "labels.txt").read_text().split()
    assert ["preprocess", "tf"] in summary["plan"]["settings"]


def test_inspect_fails_for_unknown_layers_but_not_for_missing_sizes(kiln, fixtures):
    assert "--shape" not in kiln("inspect", fixtures / "identity.h5").stderr
    assert "--shape image=NxHxWxC" in kiln("inspect", fixtures / "identity.h5", "--layer=same=tf.squeeze(x)").stderr
    text = (fixtures / "driver.json").read_text().replace('"Flatten"', '"Fold"').replace('"Conv2D"', '"Warp"')
    (kiln.folder / "odd.json").write_text(text)
    done = kiln("inspect", "odd.json", "--weights", fixtures / "driver.weights.h5", "--json", status=1)
    assert [layer["kind"] for layer in json.loads(done.stdout)["layers"] if layer["problem"]] == ["Warp", "Fold"]


def test_bench_has_a_row_for_each_precision_and_batch(kiln, demo):
    words = ["bench", demo / "fashion.h5", "--precision=fp32,fp16,int8", "--batch=1,3", "--threads=1", *QUICKLY]
    rows = kiln.json(*words, "--json")
    assert [(row["precision"], row["batch"]) for row in rows] == [
        (p, b) for p in ["fp32", "fp16", "int8"] for b in [1, 3]
    ]
    for row in rows:
        assert (row["device"], row["threads"]) == ("cpu", 1)
        assert row["samples_per_second"] == pytest.approx(row["batch"] * 1000 / row["compute_ms"])
        assert 0 < row["latency_ms"]["median"] <= row["latency_ms"]["p90"] <= row["latency_ms"]["p99"]
        assert row["generated_calibration"] == (row["precision"] == "int8")
    assert rows[0]["error"] < 1e-4 < rows[4]["error"]
    table = kiln(*words).stdout
    assert re.search(r"^int8\* +3 .* \d+\.\d\dx ", table, re.M)
    assert "generated data" in table


def test_bench_takes_a_plans_batches_and_names_what_was_fused(kiln, demo):
    kiln("build", demo / "fashion.h5", "--batch=2,5", *QUICKLY[1:], "-o", "f.plan")
    rows = kiln.json("bench", "f.plan", "--profile", "--json", "--rate=500", *QUICKLY)
    assert [(row["batch"], row["rate"]) for row in rows] == [(2, 500), (5, 500)]
    assert {"conv2d", "activation"} <= set(rows[0]["steps"][0]["layers"])


def test_verify_gives_accuracy_and_compares_with_keras(kiln, demo, demo_plan):
    for image in (demo / "images").glob("*.png"):
        (kiln.folder / "classes" / image.stem).mkdir(parents=True)
        shutil.copy(image, kiln.folder / "classes" / image.stem)
    expected = np.load(demo / "expected.npz")["garment"]
    labels = (demo / "labels.txt").read_text().split()
    accuracy = np.mean([labels[row.argmax()] == name for row, name in zip(expected, sorted(labels))])
    result = kiln.json("verify", demo_plan, "classes", "--expect", demo / "expected.npz", "--json")
    assert result["passed"] and result["samples"] == 10
    assert result["accuracy"] == pytest.approx(accuracy)
    assert result["outputs"][0]["expect_error"] < 1e-4

    np.savez(kiln.folder / "wrong.npz", garment=expected[::-1])
    assert "OUT OF TOLERANCE" in kiln("verify", demo_plan, "classes", "--expect=wrong.npz", status=1).stdout


def test_verify_marks_the_first_layer_out_of_tolerance(kiln, demo):
    kiln("build", demo / "fashion.h5", "--precision=fp16", "--tune=none", "-o", "half.plan")
    done = kiln("verify", "half.plan", "--tolerance=1e-7", "--report=v.html", status=1)
    (marked,) = [line.split()[0] for line in done.stdout.splitlines() if "<- first" in line]
    assert f"first at layer {marked}" in done.stderr
    assert Page(kiln.folder / "v.html").text.count("first out of tolerance") == 2


@pytest.mark.parametrize("command", [["inspect"], ["verify"], ["bench", "--seconds=0.02", "--precision=fp32,fp16"]])
def test_a_report_keeps_names_as_text(kiln, fixtures, command):
    text = (fixtures / "driver.json").read_text().replace('"steering"', json.dumps(TRAP))
    (kiln.folder / "<b>.json").write_text(text)
    kiln(*command, "<b>.json", "--weights", fixtures / "driver.weights.h5", "--tune=none", "--report=r.html")
    page = Page(kiln.folder / "r.html")
    assert TRAP in page.text and "<b>.json" in page.text
    assert "circle" in page.tags and not {"script", "b"} & set(page.tags)


# Runs in the page: how far any dot is from the middle of its row, how many dots there are, and what is too wide.
MEASURE = """<body onload="
  const middle = e => (e.getBoundingClientRect().top + e.getBoundingClientRect().bottom) / 2;
  const dots = [...document.querySelectorAll('circle')], rows = [...document.querySelectorAll('.nodes tr:has(td)')];
  document.title = JSON.stringify({dots: dots.length, rows: rows.length, width: document.documentElement.scrollWidth,
      drift: Math.max(...dots.map((dot, i) => Math.abs(middle(dot) - middle(rows[i]))))})">"""


@pytest.mark.release
def test_a_deep_networks_report_is_readable_in_chromium(kiln):
    keras = pytest.importorskip("keras")
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    keras.applications.InceptionResNetV2(weights=None).save(kiln.folder / "deep.h5")
    kiln("bench", "deep.h5", *QUICKLY, "--report=r.html")
    page = re.sub(r"<meta http-equiv=Content-Security-Policy.*", "", (kiln.folder / "r.html").read_text())
    (kiln.folder / "measured.html").write_text(page + MEASURE)
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--window-size=1366,768", "--dump-dom"]
    address = (kiln.folder / "measured.html").as_uri()
    shown = subprocess.run(
        ["chromium", *flags, address], capture_output=True, text=True, check=True, timeout=120
    ).stdout
    seen = json.loads(re.search(r"<title>(.*)</title>", shown)[1])
    assert seen["dots"] == seen["rows"] > 400
    assert seen["drift"] <= 1
    assert seen["width"] <= 1366


def test_a_plan_names_files_without_their_folders(kiln, demo):
    flags = ["--labels", demo / "labels.txt", "--calibrate", f"{demo}/images/", "--preprocess=tf", "--precision=int8"]
    kiln("build", demo / "fashion.h5", *flags, "--device=cpu", "--tune=none", "-o", "m.plan")
    content = (kiln.folder / "m.plan").read_bytes()
    assert b"demo" not in content and b"labels.txt\0" in content and b"images\0" in content


def test_bench_does_not_compare_an_untuned_engine_with_itself(kiln, demo):
    (row,) = kiln.json("bench", demo / "fashion.h5", "--device=cpu", "--tune=none", "--seconds=0.02", "--json")
    assert 0 < row["error"] < 1e-4


def test_verify_fails_a_number_where_nan_is_expected(kiln, fixtures):
    expected = dict(np.load(fixtures / "pair.npz"))
    expected["wide"][1, 0] = np.nan
    np.savez(kiln.folder / "y.npz", **expected)
    np.savez(kiln.folder / "x.npz", left=expected["left"], right=expected["right"])
    report = kiln.json("verify", fixtures / "pair.h5", "x.npz", "--expect=y.npz", "--device=cpu", "--json", status=1)
    assert [output["passed"] for output in report["outputs"]] == [False, True]


def test_verify_leaves_out_no_rows(kiln, demo):
    np.save(kiln.folder / "x.npy", np.zeros((6, 28, 28, 1), "f4"))
    words = ["verify", demo / "fashion.h5", "x.npy", "--device=cpu", "--tune=none"]
    kiln(*words, "--shape=3x28x28x1")
    assert "6 rows, but the batch is fixed at 4" in kiln.fails(*words, "--shape=4x28x28x1")

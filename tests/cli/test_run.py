"""kiln run: folders, arrays, and the forms of its results."""

import csv
import io
import json
import os
import shutil

import numpy as np
import pytest


@pytest.fixture
def expected(demo):
    return np.load(demo / "expected.npz")["garment"]


@pytest.fixture
def pair(fixtures):
    return dict(np.load(fixtures / "pair.npz"))


def test_the_demo_gives_the_answers_of_keras(kiln, demo, demo_plan, expected):
    lines = kiln("run", demo_plan, demo / "images", "--save=out.npz").stdout.splitlines()
    kiln.assert_close(np.load(kiln.folder / "out.npz")["garment"], expected)
    labels = (demo / "labels.txt").read_text().split()
    assert [line.split()[1:3] for line in lines] == [[labels[row.argmax()], f"{row.max():.2f}"] for row in expected]


@pytest.mark.parametrize("threads", [1, 3, 40])
def test_a_folder_keeps_its_order(kiln, demo, demo_plan, expected, threads):
    images = sorted((demo / "images").glob("*.png"))
    names = [f"in/{index // 50}/{index:03}.png" for index in range(131)]
    for index, name in enumerate(names):
        (kiln.folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(images[index * 7 % 10], kiln.folder / name)
    (kiln.folder / "in/0/loop").symlink_to("..")
    results = kiln.json("run", demo_plan, "in", "--format=json", "--save=out.npz", f"--threads={threads}")
    assert [result["file"] for result in results] == names
    kiln.assert_close(np.load(kiln.folder / "out.npz")["garment"], expected[np.arange(131) * 7 % 10])
    assert sorted(os.listdir(kiln.folder)) in (["f.plan", "in", "out.npz"], ["cache", "f.plan", "in", "out.npz"])


@pytest.mark.parametrize("batch", [1, 5])
def test_images_fill_a_fixed_batch(kiln, demo, expected, batch):
    kiln("run", demo / "fashion.h5", demo / "images", "--preprocess=tf", f"--shape={batch}x28x28x1", "--save=out.npz")
    kiln.assert_close(np.load(kiln.folder / "out.npz")["garment"], expected)


def test_a_lone_input_may_be_fed_an_image(kiln, demo, demo_plan):
    assert kiln("run", demo_plan, f"--feed=image={demo}/images/bag.png").stdout.split()[1] == "bag"
    assert "no input picture" in kiln.fails("run", demo_plan, f"--feed=picture={demo}/images/bag.png")


def test_top_in_json_and_csv(kiln, demo, demo_plan, expected):
    image, scores = demo / "images/ankle-boot.png", expected[0]
    best = list(np.argsort(-scores)[:4])
    classes = kiln.json("run", demo_plan, image, "--top=4", "--json")[0]["outputs"]["garment"]
    assert [entry["index"] for entry in classes] == best
    kiln.assert_close([entry["score"] for entry in classes], scores[best])
    rows = list(csv.DictReader(io.StringIO(kiln("run", demo_plan, image, "--top=99", "--format=csv").stdout)))
    assert len(rows) == 10
    assert [(row["label"], float(row["value"])) for row in rows[:4]] == [(e["label"], e["score"]) for e in classes]


def test_names_stay_text(kiln, demo):
    labels = ["=1+1", '"a",b', "\x1b[2Jc", "-d", "@e", "+f", "<g>", "h\u202e", "é名", "i\\"]
    (kiln.folder / "labels.json").write_text(json.dumps(labels))
    name = os.fsdecode(b"=a\n\x1b\xff.png")
    shutil.copy(demo / "images/bag.png", kiln.folder / name)
    words = ["run", demo / "fashion.h5", name, "--preprocess=tf", "--labels=labels.json", "--top=10"]

    (result,) = kiln.json(*words, "--json")
    assert result["file"] == name
    assert {entry["index"]: entry["label"] for entry in result["outputs"]["garment"]} == dict(enumerate(labels))
    assert kiln(*words).stdout.removesuffix("\n").isprintable()
    rows = list(csv.reader(io.StringIO(kiln(*words, "--format=csv").stdout)))[1:]
    assert {row[3] for row in rows} >= {"'=1+1", '"a",b', "'-d", "'@e", "'+f", "é名"}
    assert all(cell.isprintable() and cell[0] not in "=+-@" for row in rows for cell in row[:4])
    assert "\x1b" not in kiln.fails("run", demo / "fashion.h5", "missing\x1b[2J.png")


def test_a_wrong_label_count_gives_both_numbers(kiln, demo):
    (kiln.folder / "few.txt").write_text("a\nb\nc\n")
    message = kiln.fails("build", demo / "fashion.h5", "--labels=few.txt", "-o", "f.plan")
    assert "few.txt" in message and " 3 " in message and " 10" in message


def test_several_inputs_by_feed_and_by_npz(kiln, fixtures, pair):
    inputs = {"right": pair["right"], "left": pair["left"]}
    outputs = kiln.predict(fixtures / "pair.h5", inputs)
    assert list(outputs) == ["wide", "narrow"]
    np.savez_compressed(kiln.folder / "in.npz", **inputs)
    results = kiln.json("run", fixtures / "pair.h5", "in.npz", "--json")
    assert [result["sample"] for result in results] == [0, 1, 2, 3]
    for name in outputs:
        kiln.assert_close(outputs[name], pair[name])
        kiln.assert_close([result["outputs"][name] for result in results], pair[name])


def test_arrays_of_every_type_and_order(kiln, fixtures):
    values = np.arange(24).reshape(1, 2, 3, 4)
    arrays = [
        values.astype(order + code)
        for code in ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
        for order in "<>"
    ]
    arrays += [np.asfortranarray(values.astype(">f4")), np.asfortranarray(values[0]), values % 2 == 0]
    for index, array in enumerate(arrays):
        with open(kiln.folder / f"{index}.dat", "wb") as file:
            np.lib.format.write_array(file, array, version=(index % 3 + 1, 0))
    kiln("run", fixtures / "identity.h5", *(f"{index}.dat" for index in range(len(arrays))), "--save=out.npz")
    want = np.stack([array.reshape(2, 3, 4).astype("f4") for array in arrays])
    np.testing.assert_array_equal(np.load(kiln.folder / "out.npz")["same"], want)


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


GOOD = saved(np.zeros((1, 28, 28, 1), "f4"))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        pytest.param(GOOD[:-1], ["truncated", "save it again"], id="truncated"),
        pytest.param(GOOD[:40], ["header"], id="short header"),
        pytest.param(GOOD.replace(b"(1, 28", b"(-1,28"), ["header"], id="negative size"),
        pytest.param(saved(np.zeros(3, "c8")), ["c8", "float32"], id="complex"),
        pytest.param(saved(np.array([{}])), ["|O"], id="objects"),
        pytest.param(saved(np.zeros((2, 32, 32, 1))), ["2x32x32x1", "Nx28x28x1", "resize"], id="shape"),
        pytest.param(saved(np.zeros((2, 1, 28, 28))), ["2x1x28x28", "--input-layout nchw"], id="channels first"),
        pytest.param(b"PK\3\4 and no more", ["damaged", "copy"], id="zip"),
        pytest.param(b"1,2,3\n", ["numpy.save"], id="text"),
    ],
)
def test_a_bad_array_is_named_and_an_old_result_is_kept(kiln, demo, content, words):
    (kiln.folder / "x.npy").write_bytes(content)
    (kiln.folder / "out.npz").write_bytes(b"old")
    message = kiln.fails("run", demo / "fashion.h5", "--feed=image=x.npy", "--save=out.npz")
    assert all(word in message for word in ["x.npy", *words]), message
    assert (kiln.folder / "out.npz").read_bytes() == b"old"


def test_a_file_that_is_no_image_is_named_before_preprocessing_is_asked_for(kiln, demo):
    (kiln.folder / "x.csv").write_text("1,2,3\n")
    kiln("build", demo / "fashion.h5", "--tune=none", "-o", "bare.plan")
    message = kiln.fails("run", "bare.plan", "x.csv")
    assert "x.csv" in message and "numpy.save" in message and "--preprocess" not in message


def test_a_damaged_image_is_named_with_its_mend(kiln, demo_plan):
    (kiln.folder / "x.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    assert "x.png: the PNG cannot be decoded: it is truncated; copy or save it again" in kiln.fails(
        "run", demo_plan, "x.png"
    )


def test_feeding_mistakes_list_the_inputs(kiln, fixtures, pair):
    kiln("build", fixtures / "pair.h5", "--tune=none", "-o", "p.plan")
    np.save(kiln.folder / "l.npy", pair["left"])
    for words, status in [(["l.npy"], 1), (["--feed=left=l.npy"], 1), (["--feed=lft=l.npy"], 1), ([], 2)]:
        assert "left (Nx3), right (Nx2)" in kiln.fails("run", "p.plan", *words, status=status)


def test_scores_are_no_picture(kiln, demo, demo_plan):
    assert "height and a width" in kiln.fails("run", demo_plan, demo / "images", "--save-images=out")

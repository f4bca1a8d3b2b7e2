"""Which files a command may replace, files that change while they are read, and containers in their rarer forms."""

import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

QUICKLY = ["--device=cpu", "--tune=none"]
GRAPHS, KERAS = "tests/tf_import/fixtures/", "tests/keras_import/fixtures/"
OTHERS = [
    "demo/fashion.h5",
    "demo/expected.npz",
    "demo/images/bag.png",
    "tests/cli/fixtures/driver.json",
    KERAS + "float64.keras",
    KERAS + "keras_2.2.4.yaml",
    KERAS + "stateful_inputs.npy",
    GRAPHS + "frozen.pb",
    GRAPHS + "frozen.pbtxt",
    GRAPHS + "checkpoint/checkpoint",
    GRAPHS + "checkpoint/model.ckpt-7.index",
    GRAPHS + "checkpoint/model.ckpt-7.meta",
    GRAPHS + "checkpoint/model.ckpt-7.data-00000-of-00002",
    GRAPHS + "saved_model_1/saved_model.pbtxt",
    GRAPHS + "saved_model_2/saved_model.pb",
]


@pytest.fixture
def writers(kiln, demo):
    """Commands that lack only the name of the file to write, by the ending that it may have."""
    plan = kiln.root / "tests/plans/format1-fp32.plan"
    return {
        ".plan": ["build", demo / "fashion.h5", *QUICKLY, "-o"],
        ".npy": ["run", plan, demo / "images/bag.png", "--device=cpu", "--save"],
        ".onnx": ["export", plan, "-o"],
        ".pb": ["export", plan, "-o"],
        ".html": ["inspect", plan, "--report"],
    }


@pytest.mark.parametrize("other", OTHERS)
def test_no_model_array_or_picture_is_replaced(kiln, writers, other):
    source = kiln.root / other
    for ending, words in writers.items():
        target = kiln.folder / (source.name if ".data-" in other and words[0] != "export" else "out" + ending)
        if ".data-" in other and target.name != source.name:
            continue  # a shard is known by its name, which an export cannot have
        shutil.copyfile(source, target)
        assert "would replace" in kiln.fails(*words, target, status=2)
        assert target.read_bytes() == source.read_bytes()


def test_a_command_replaces_its_own_product_and_no_other(kiln, writers):
    for ending, words in writers.items():
        for before in (b"", b"\0damaged", None):
            if before is not None:
                (kiln.folder / f"out{ending}").write_bytes(before)
            kiln(*words, f"out{ending}")
    for ending in (".npy", ".onnx", ".pb"):
        assert "would replace" in kiln.fails(*writers[".plan"], f"out{ending}", status=2)
    assert "would replace a Kiln plan" in kiln.fails(*writers[".npy"], "out.plan", status=2)
    assert "this command reads" in kiln.fails("export", "out.pb", "-o", "out.pb", status=2)
    onnx = kiln.folder / "out.onnx"
    onnx.write_bytes(onnx.read_bytes().replace(b"Kiln", b"Else", 1))
    assert "that Kiln did not write" in kiln.fails(*writers[".onnx"], onnx, status=2)


@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
def test_save_does_not_take_the_first_file_of_a_glob(kiln, writers, shape):
    for save in (np.savez, np.savez_compressed):
        save(kiln.folder / "a.npz", np.zeros(shape))
        assert "that Kiln did not write" in kiln.fails(*writers[".npy"], "a.npz", status=2)


def meanwhile(kiln, command):
    """An environment in which the command runs in the middle of reading an HDF5 model."""
    helper = kiln.folder / "helper"
    helper.write_text(f'#!/bin/sh\n"{kiln.build}/kiln-hdf5" "$@"\n{command}\n')
    helper.chmod(0o755)
    return {"KILN_HDF5_HELPER": str(helper)}


@pytest.mark.parametrize("change", [": > m.h5", "cat new.h5 > m.h5", "dd if=new.h5 of=m.h5 conv=notrunc"])
def test_a_model_that_is_rewritten_in_place_is_refused(kiln, demo, change):
    for name in ("m.h5", "new.h5"):
        shutil.copy2(demo / "fashion.h5", kiln.folder / name)
    assert "m.h5: it changed while it was being read" in kiln.fails("inspect", "m.h5", env=meanwhile(kiln, change))


def test_a_model_may_be_replaced_by_renaming(kiln, demo):
    shutil.copy(demo / "fashion.h5", kiln.folder / "m.h5")
    (kiln.folder / "new.h5").write_text("other")
    summary = kiln.json("inspect", "m.h5", "--json", env=meanwhile(kiln, "mv new.h5 m.h5"))
    assert summary == kiln.json("inspect", demo / "fashion.h5", "--json")


def test_an_array_that_is_emptied_after_it_was_read_still_runs(kiln, fixtures):
    pair = np.load(fixtures / "pair.npz")
    feeds = {name: np.tile(pair[name], (1000, 1)) for name in ("left", "right")}
    got = kiln.predict(fixtures / "pair.h5", feeds, *QUICKLY, env=meanwhile(kiln, ": > feed0.npy"))
    assert (kiln.folder / "feed0.npy").stat().st_size == 0
    kiln.assert_close(got["wide"], np.tile(pair["wide"], (1000, 1)))


def test_a_large_array_is_read_in_slices(kiln, demo):
    (expected,) = np.load(demo / "expected.npz").values()
    pixels = np.stack([np.asarray(Image.open(path)) for path in sorted((demo / "images").glob("*.png"))])
    order = np.random.default_rng(0).integers(0, len(pixels), 3001)
    x = pixels[order, ..., None] / 127.5 - 1
    assert x.nbytes > 16 << 20
    kiln.assert_close(kiln.predict(demo / "fashion.h5", x, *QUICKLY)["garment"], expected[order])
    words = ["run", demo / "fashion.h5", "feed0.npy", *QUICKLY]
    assert [row["sample"] for row in kiln.json(*words, "--json")] == list(range(len(x)))
    kiln(*words, "--shape=3001x28x28x1", "--outputs=image", "--save=whole.npz")
    kiln.assert_close(next(iter(np.load(kiln.folder / "whole.npz").values())), x)
    np.save(kiln.folder / "y.npy", expected[order])
    assert kiln.json("verify", *words[1:], "--expect=y.npy", "--json")["samples"] == len(x)
    for change in ("dd if=/dev/zero of=feed0.npy bs=1k count=1 seek=9 conv=notrunc", ": > feed0.npy"):
        assert "feed0.npy: it changed while it was being read" in kiln.fails(*words, env=meanwhile(kiln, change))


@pytest.mark.parametrize("block", [bytes(512), b"<?xml".ljust(1024), b"{".ljust(65536)], ids=len)
def test_hdf5_with_a_user_block(kiln, fixtures, block):
    """This is what h5jam makes."""
    (kiln.folder / "m.h5").write_bytes(block + (fixtures / "pair.h5").read_bytes())
    pair = np.load(fixtures / "pair.npz")
    got = kiln.predict("m.h5", {name: pair[name] for name in ("left", "right")}, *QUICKLY)
    kiln.assert_close(got["wide"], pair["wide"])


def test_a_zip_method_that_cannot_be_read_is_named(kiln, fixtures):
    """Method 14 is LZMA, which some builds of libzip read, so the entries are given method 1, which none does."""
    for source, name in ((kiln.root / KERAS / "float64.keras", "m.keras"), (fixtures / "pair.npz", "x.npz")):
        with zipfile.ZipFile(source) as old, zipfile.ZipFile(kiln.folder / name, "w") as new:
            for entry in old.namelist():
                new.writestr(entry, old.read(entry))
                new.getinfo(entry).compress_type = 1
    assert "zip it again with deflate" in kiln.fails("inspect", "m.keras")
    assert "zip it again with deflate" in kiln.fails("run", fixtures / "pair.h5", "x.npz")

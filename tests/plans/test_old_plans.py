"""The committed plans still open and still give the same answers. tests/unit/test_old_plans.c checks what they hold."""

from pathlib import Path

import numpy as np
import pytest
from picture_flags import PICTURE_FLAGS
from PIL import Image

HERE = Path(__file__).parent
devices = pytest.mark.parametrize("device", ["cpu", "reference"])


@devices
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 2e-3), ("int8", 2e-2)])
def test_each_precision_gives_the_answers_of_keras(kiln, precision, tolerance, device):
    plan, images = HERE / f"format1-{precision}.plan", kiln.root / "demo/images"
    results = kiln.json("run", plan, images, "--device", device, "--save=got.npz", "--json")
    want = np.load(HERE / "format1-garments.npz")["garment"]
    kiln.assert_close(np.load(kiln.folder / "got.npz")["garment"], want, tolerance)
    labels = (kiln.root / "demo/labels.txt").read_text().split()
    assert [result["outputs"]["garment"][0]["label"] for result in results] == [labels[i] for i in want.argmax(1)]
    assert kiln.json("inspect", plan, "--json")["plan"]["precision"] == precision


@devices
@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("functions", 1),
        ("ops", 1),
        ("layers", 2),
        ("types", 1),
        ("checks", 1),
        ("sizes", 1),
        ("taps", 1),
        ("counts", 1),
        ("flow", 1),
        ("attention", 1),
        ("norms", 1),
    ],
)
def test_each_op_gives_the_answers_of_tensorflow(kiln, name, runs, device):
    inputs = [HERE / f"format1-{name}-inputs.npz"] * runs
    kiln("run", HERE / f"format1-{name}.plan", *inputs, "--device", device, "--save=got.npz")
    got, want = np.load(kiln.folder / "got.npz"), np.load(HERE / f"format1-{name}.npz")
    assert sorted(got) == sorted(want)
    for output in want:
        print(output)
        kiln.assert_close(got[output], want[output], 1e-5)


@pytest.mark.parametrize("name", PICTURE_FLAGS)
def test_preprocessing_means_what_its_flags_mean(kiln, name):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (13, 11, 3), np.uint8)).save(kiln.folder / "noise.png")
    model = kiln.root / "tests/cli/fixtures/identity.h5"
    kiln("run", HERE / f"format1-{name}.plan", "noise.png", "--device=cpu", "--save=got.npz")
    kiln("run", model, "noise.png", "--device=cpu", "--save=want.npz", *PICTURE_FLAGS[name].split())
    kiln.assert_close(*(np.load(kiln.folder / file)["same"] for file in ("got.npz", "want.npz")), 1e-6)


@pytest.mark.parametrize(("name", "want"), [("stored", (4095 - 100) / 50), ("stretch", 4095 / 65535 * 2 - 1)])
def test_a_deep_picture_gets_the_levels_that_the_plan_stores(kiln, name, want):
    Image.fromarray(np.full((13, 11), 4095, np.uint16)).save(kiln.folder / "deep.png")
    kiln("run", HERE / f"format1-{name}.plan", "deep.png", "--device=cpu", "--save=got.npz")
    np.testing.assert_allclose(np.load(kiln.folder / "got.npz")["same"], want, rtol=1e-5)


@devices
def test_a_plan_keeps_its_check_of_indices(kiln, device):
    np.save(kiln.folder / "ids.npy", np.int32([4, 5, 2]))
    assert "out of range" in kiln.fails("run", HERE / "format1-checks.plan", "ids.npy", "--device", device)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_plan_keeps_the_limits_of_its_input(kiln, precision):
    x, want = (np.load(HERE / f"format1-limits{part}.npz")[precision] for part in ("-inputs", ""))
    got = kiln.predict(HERE / f"format1-{precision}-limits.plan", x, "--device=reference")["y"]
    kiln.assert_close(got / abs(want).max(), want / abs(want).max(), 2e-2)


@devices
def test_a_plan_of_the_first_release_gains_the_check_of_its_embedding(kiln, device):
    """Kiln 0.1.0 built it from an Embedding(5, 2) of Keras 3 whose weights count from 0."""
    plan, on = HERE / "format1-embedding.plan", f"--device={device}"
    [got] = kiln.predict(plan, np.int32([[4, 0, -2]]), on).values()
    assert got.tolist() == [[[8, 9], [0, 1], [6, 7]]]
    np.save(kiln.folder / "ids.npy", np.int32([[4, 5, 2]]))
    assert "out of range" in kiln.fails("run", plan, "ids.npy", on)

"""What an INT8 build is held to by default, on two-layer networks whose results NumPy computes."""

import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "tf_import"))
from tf_wire import constant, node, placeholder  # noqa: E402

INPUTS, HIDDEN = 16, 32


def dense(name, source, kernel, bias):
    return (
        constant(f"{name}/kernel", kernel.ravel().tolist(), *kernel.shape, dtype="DT_FLOAT")
        + constant(f"{name}/bias", bias.tolist(), dtype="DT_FLOAT")
        + node(f"{name}/product", "MatMul", source, f"{name}/kernel")
        + node(name, "BiasAdd", f"{name}/product", f"{name}/bias")
    )


class Network:
    """Its first input is 60 times as large as the others and counts for nothing, so INT8 keeps little of the rest."""

    def __init__(self, kiln, outputs, last, offset=0.0, shared=0.0, samples=300, batch=-1):
        random = np.random.default_rng(0)
        self.kiln, self.batch = kiln, batch
        self.x, self.fresh = random.normal(size=(samples, INPUTS)), random.normal(size=(1000, INPUTS))
        self.x[:, 0] *= 60
        self.first, self.second = random.normal(size=(INPUTS, HIDDEN)) / 4, random.normal(size=(HIDDEN, outputs)) / 40
        self.first[0] = 0
        if shared:  # all outputs follow the first input, which gives them a spread but changes no top class
            self.fresh[:, 0] *= 60
            self.first[:, 0] = 0
            self.first[0, 0], self.second[0] = 0.02, shared
        self.bias = offset - np.maximum(self.fresh @ self.first, 0).mean(0) @ self.second
        self.want = np.maximum(self.fresh @ self.first, 0) @ self.second + self.bias
        text = placeholder("x", batch, INPUTS) + dense("hidden", "x", self.first, np.zeros(HIDDEN))
        text += node("relu", "Relu", "hidden") + dense("head", "relu", self.second, self.bias) + node("y", last, "head")
        (kiln.folder / "m.pbtxt").write_text(text)
        np.save(kiln.folder / "x.npy", self.x)

    def build(self, *flags):
        words = ["--precision=int8", "--calibrate=x.npy", "--device=cpu", "--tune=none", *flags]
        self.log = self.kiln("build", "m.pbtxt", *words, "-o", "m.plan").stderr
        return self.kiln.json("inspect", "m.plan", "--json")["plan"]["guard"]

    def run(self):
        parts = np.split(self.fresh, len(self.fresh) // self.batch if self.batch > 0 else 1)
        return np.concatenate([self.kiln.predict("m.plan", part, "--device=reference")["y"] for part in parts])


def test_a_large_target_does_not_hide_the_error_of_a_small_one(kiln):
    network = Network(kiln, 2, "Identity", shared=[100, 0])

    def worst_column():
        return (np.sqrt(np.mean((network.run() - network.want) ** 2, 0)) / network.want.std(0)).max()

    network.build("--tolerance=0.1")
    assert worst_column() > 0.3
    network.build()
    assert worst_column() < 0.1


@pytest.mark.parametrize("batch", [-1, 100])
def test_an_offset_does_not_hide_the_error(kiln, batch):
    network = Network(kiln, 1, "Identity", offset=290, batch=batch)

    def error_against_spread():
        return np.linalg.norm(network.run() - network.want) / np.linalg.norm(network.want - network.want.mean())

    loose = network.build("--tolerance=0.1")
    assert loose["error"] < 1e-3 and not loose["kept"]
    assert loose["spread_error"] == pytest.approx(error_against_spread(), rel=0.25) and loose["spread_error"] > 0.3
    strict = network.build()
    assert "the error against the spread of y" in network.log and strict["kept"] == ["hidden/product"]
    assert strict["spread_error"] < 0.1 and error_against_spread() < 0.1


@pytest.mark.parametrize(("outputs", "last", "shared"), [(1, "Sigmoid", 0), (3, "Softmax", 0), (8, "Identity", 1)])
def test_a_classifier_keeps_its_top_class(kiln, outputs, last, shared):
    network = Network(kiln, outputs, last, shared=shared)

    def agreement():
        if outputs == 1:
            return np.mean((network.run() > 0.5) == (network.want > 0))
        return np.mean(network.run().argmax(1) == network.want.argmax(1))

    assert network.build("--tolerance=10")["top1_agreement"] == pytest.approx(agreement(), abs=0.08)
    assert agreement() < 0.9
    assert network.build()["top1_agreement"] >= 0.97 and agreement() >= 0.95
    assert ("top-1 agreement of y would be" in network.log) == bool(shared)


def test_calibration_samples_make_up_for_too_few_held_out_ones(kiln):
    report = Network(kiln, 3, "Softmax", samples=42).build()
    assert (report["samples"], report["held_out_samples"]) == (42, 8)

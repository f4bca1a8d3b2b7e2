"""What `kiln export` prints and refuses. Kiln's own importer reads the frozen graphs back."""

import shlex
import subprocess

import numpy as np
import pytest


@pytest.fixture
def fashion(kiln):
    return kiln.root / "demo/fashion.h5"


@pytest.mark.parametrize("file", ["keras_2.h5", "keras_3.keras"])
def test_a_frozen_graph_gives_what_keras_gave(kiln, file):
    models = kiln.root / "tests/python/models"
    listing = [line.split() for line in kiln("export", models / file, "-o", "out.pb").stdout.splitlines()]
    assert listing[0] == ["input", "x", "float32", "Nx4x3"]
    names = ",".join(name for role, name, *_ in listing if role == "output")
    got = kiln.predict("out.pb", np.load(models / "x.npy"), f"--outputs={names}", "--device=cpu")
    with np.load(models / f"{file}.npz") as wanted:
        for result, array in zip(got.values(), wanted.values(), strict=True):
            kiln.assert_close(result, array)


def test_a_plan_exports_as_its_model_does(kiln, fashion):
    kiln("build", fashion, "--device=cpu", "--tune=none", "--precision=fp16", "-o", "model.plan")
    kiln("export", "model.plan", "-o", "plan.onnx")
    kiln("export", fashion, "--precision=fp16", "-o", "model.onnx")
    assert (kiln.folder / "plan.onnx").read_bytes() == (kiln.folder / "model.onnx").read_bytes()


def test_the_shell_reads_the_printed_command_as_it_is_meant(kiln, fashion):
    port = kiln.json("inspect", fashion, "--json")["inputs"][0]["name"]
    name = "it's $HOME; a model"
    command = kiln("export", fashion, "--batch=1,8", "--input-layout=nchw", "-o", f"{name}.onnx").stdout
    script = "trtexec() { printf '%s\\n' \"$@\"; }; " + command
    assert subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout.splitlines() == [
        f"--onnx={name}.onnx",
        f"--saveEngine={name}.engine",
        f"--minShapes={port}:1x1x28x28",
        f"--optShapes={port}:8x1x28x28",
        f"--maxShapes={port}:8x1x28x28",
    ]


def test_old_releases_are_told_the_precision(kiln, fashion):
    int8 = ["--precision=int8", "--preprocess=tf", f"--calibrate={kiln.root / 'demo/images'}", "-o", "out.onnx"]
    assert "--int8" not in kiln("export", fashion, *int8).stdout
    words = shlex.split(kiln("export", fashion, *int8, "--opset=11", "--calibration-cache=scales").stdout)
    assert words[-2:] == ["--int8", "--calib=scales"]
    message = kiln.fails("export", fashion, *int8, "--opset=11")
    assert "layer " in message and "opset 13" in message


def test_zero_points_are_refused_with_the_mend(kiln, fashion):
    data = f"--calibrate={kiln.root / 'demo/images'}"
    kiln(
        "build", fashion, "--precision=int8", "--preprocess=tf", data, "--device=cpu", "--tune=none", "-o", "int8.plan"
    )
    assert "--symmetric" in kiln.fails("export", "int8.plan", "-o", "out.onnx")
    assert not (kiln.folder / "out.onnx").exists()


@pytest.mark.parametrize(
    "flags, status, words",
    [
        ([], 2, ".onnx or a .pb"),
        (["-o", "out.uff"], 2, ".onnx or a .pb"),
        (["-o", "out.onnx", "--opset=9"], 2, "13"),
        (["-o", "out.onnx", "--calibration-cache=out.onnx"], 2, "the same file"),
        (["-o", "out.onnx", "--calibration-cache=scales"], 1, "--precision int8"),
        (["-o", "out.pb", "--precision=fp16"], 1, "fp32 only"),
        (["-o", "missing/out.onnx"], 1, "missing/out.onnx"),
    ],
)
def test_mistakes_are_named_and_write_nothing(kiln, fashion, flags, status, words):
    assert words in kiln.fails("export", fashion, *flags, status=status)
    assert not list(kiln.folder.glob("out.*"))

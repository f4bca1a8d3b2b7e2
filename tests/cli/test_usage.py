"""Flags, exit statuses, and what a failed command leaves behind."""

import os
import pty
import re
import shutil
import subprocess

import pytest

COMMANDS = ["inspect", "build", "run", "bench", "verify", "export"]


def test_help_and_version(kiln):
    assert all(command in kiln("--help").stdout for command in COMMANDS)
    assert re.fullmatch(r"kiln \d+\.\d+\.\d+\n", kiln("--version").stdout)
    assert "--save" in kiln("run", "-h").stdout
    assert "--save" not in kiln("help", "build").stdout


def test_the_manual_has_every_flag(kiln):
    manual = (kiln.root / "docs/command-line.md").read_text()
    flags = {flag for command in COMMANDS for flag in re.findall(r"--[a-z-]+", kiln(command, "--help").stdout)}
    assert len(flags) > 40
    assert [flag for flag in flags if not re.search(rf"{flag}(?![a-z-])", manual)] == []


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("", "command"),
        ("bake m.h5", "bake"),
        ("run", "model"),
        ("build m.h5", "-o"),
        ("build m.h5 -o", "--output"),
        ("build m.h5 other.h5 -o p", "other.h5"),
        ("run m.h5 --wieghts w.h5", "--wieghts"),
        ("run m.h5 -x", "-x"),
        ("run m.h5 -q --prec fp16", "mean --precision?"),
        ("run --weight=w.h5 m.h5", "mean --weights?"),
        ("run m.h5 --json=yes", "no value"),
        ("run m.h5 --profile", "--profile"),
        ("run m.h5 --precision fp64", "fp32|fp16|int8"),
        ("run m.h5 --precision fp32,fp16", "one precision"),
        ("run m.h5 --batch 1,,2", "empty"),
        ("run m.h5 --batch 0", "'0'"),
        ("run m.h5 --top 2.5", "whole number"),
        ("run m.h5 --workspace 5X", "256M"),
        ("run m.h5 --device gpu", "cuda"),
        ("run m.h5 --shape a=3by3", "Nx224"),
        ("run m.h5 --shape 0x28x28", "write N"),
        ("run m.h5 --preprocess imagenet", "torch"),
        ("run m.h5 --color cmyk", "bgr"),
        ("run m.h5 --mean 1,2", "three"),
        ("run m.h5 --std 0", "zero"),
        ("run m.h5 --fit letterbox:256", "255"),
        ("run m.h5 --stream 640x480", "WxH:FORMAT"),
        ("run m.h5 --stream 640x480:yuyv", "nv12"),
        ("run m.h5 --stream 641x480:nv12", "even"),
        ("run m.h5 a.png --stream 2x2:rgb", "one way"),
        ("run m.h5 --image-range 1,1", "different"),
        ("run m.h5 --preprocess tf --preprocess unit", "twice"),
        ("run m.h5 --weights a.h5 --weights b.h5", "twice"),
        ("build m.h5 -o a.plan -o b.plan", "twice"),
        ("bench m.h5 --rate nan", "above 0"),
    ],
)
def test_usage_errors(kiln, line, word):
    done = kiln(*line.split(), status=2)
    assert word in done.stderr
    assert done.stdout == ""


def test_a_flag_must_agree_with_the_plan(kiln, demo, demo_plan):
    run = ["run", demo_plan, demo / "images/bag.png"]
    kiln(*run, "--precision=fp32", "--preprocess=tf", "--resize=tf-bilinear", "--batch=1", "--threads=1")
    assert "with --precision fp32" in kiln.fails(*run, "--precision=fp16", status=2)
    assert "with --preprocess tf" in kiln.fails(*run, "--preprocess=unit", status=2)
    assert "without --mean" in kiln.fails(*run, "--mean=3", status=2)
    assert "--batch" in kiln.fails(*run, "--batch=8", status=2)


def test_labels_agree_by_content_and_calibration_data_by_name(kiln, demo):
    labels, image = (demo / "labels.txt").read_text().splitlines(), demo / "images/bag.png"
    flags = ["--preprocess=tf", "--precision=fp16", "--calibrate", demo / "images"]
    kiln("build", demo / "fashion.h5", *flags, "--labels", demo / "labels.txt", "--tune=none", "-o", "f.plan")
    (kiln.folder / "copy.txt").write_text("\n".join(labels))
    (kiln.folder / "labels.txt").write_text("\n".join(reversed(labels)))
    assert "warning" not in kiln("run", "f.plan", image, "--labels=copy.txt").stderr
    assert "without the --labels in labels.txt" in kiln.fails("run", "f.plan", image, "--labels=labels.txt", status=2)
    kiln("run", "f.plan", image, *flags)
    assert "with --calibrate images" in kiln.fails("run", "f.plan", image, "--calibrate=other/", status=2)


def test_a_plan_takes_no_weights_even_of_the_same_name(kiln, fixtures):
    weights = ["--weights", fixtures / "driver.weights.h5"]
    kiln("build", fixtures / "driver.json", *weights, "--outputs=steering,collision", "--tune=none", "-o", "d.plan")
    assert "takes no --weights" in kiln.fails("inspect", "d.plan", *weights, status=2)
    kiln("inspect", "d.plan", "--outputs=steering,collision", "--threads=1", "--threads=01")
    for outputs in ("collision,steering", "steering,steering"):
        assert "built with --outputs" in kiln.fails("inspect", "d.plan", "--outputs", outputs, status=2)


def test_a_flag_that_cannot_change_the_result_is_accepted(kiln, demo):
    model = demo / "fashion.h5"
    flags = ["--preprocess=tf", "--labels", demo / "labels.txt", "--calibrate", demo / "images"]
    kiln("export", model, "-o", "plain.pb")
    assert "no preprocessing" in kiln("export", model, *flags, "--opset=13", "-o", "m.pb").stderr
    assert (kiln.folder / "m.pb").read_bytes() == (kiln.folder / "plain.pb").read_bytes()
    assert "build a plan" in kiln("inspect", model, *flags, "--precision=fp16").stderr


def test_an_input_is_fed_once(kiln, fixtures):
    feeds = [f"--feed={name}={fixtures / 'pair.npz'}" for name in ("left", "right", "left")]
    assert "feed each once" in kiln.fails("verify", fixtures / "pair.h5", *feeds)


def test_the_files_within_a_model_or_a_folder_of_images_are_safe(kiln, demo, demo_plan):
    shutil.copytree(kiln.root / "tests/tf_import/fixtures/stateful", kiln.folder / "saved")
    shutil.copytree(demo / "images", kiln.folder / "images")
    assert "would replace" in kiln.fails("export", "saved", "-o", "saved/saved_model.pb", status=2)
    assert "would replace" in kiln.fails(
        "build", "saved/saved_model.pb", "-o", "saved/variables/variables.index", status=2
    )
    assert "would replace" in kiln.fails("run", demo_plan, "images", "--save=images/bag.png", status=2)
    assert "same file" in kiln.fails("export", "saved", "-o", "m.onnx", "--calibration-cache=./m.onnx", status=2)
    for _ in range(2):
        kiln("inspect", demo_plan, "--report=config.json")
        kiln("run", demo_plan, "images", "--save=images/scores.npz")


def test_top_says_what_it_cannot_rank(kiln, demo):
    layer = next(layer["name"] for layer in kiln.json("inspect", demo / "fashion.h5", "--json")["layers"][1:])
    run = ["run", demo / "fashion.h5", demo / "images", "--preprocess=tf", "--top=1"]
    assert kiln(*run, "--outputs", layer).stderr.count("one row of scores") == 1
    assert "--top" not in kiln(*run).stderr


def test_no_command_replaces_what_it_reads(kiln, demo):
    shutil.copy(demo / "fashion.h5", kiln.folder / "m.h5")
    assert "would replace" in kiln.fails("build", "m.h5", "-o", "./m.h5", status=2)
    assert "would replace" in kiln.fails("inspect", "m.h5", "--report=m.h5", status=2)
    assert (kiln.folder / "m.h5").read_bytes() == (demo / "fashion.h5").read_bytes()


def test_a_failed_build_keeps_the_old_plan(kiln, demo, demo_plan):
    before = (kiln.folder / demo_plan).read_bytes()
    (kiln.folder / "cut.h5").write_bytes((demo / "fashion.h5").read_bytes()[:5000])
    for model in ["cut.h5", "missing.h5", demo / "labels.txt"]:
        assert str(model) in kiln.fails("build", model, "-o", demo_plan)
    assert (kiln.folder / demo_plan).read_bytes() == before
    assert "no/such.plan" in kiln.fails("build", demo / "fashion.h5", "-o", "no/such.plan")


def test_progress_is_drawn_on_a_terminal_and_then_erased(kiln, demo_plan):
    words = ["bench", demo_plan, "--batch=1,2,3", "--seconds=0.3"]
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    subprocess.run(
        [kiln.program, *words], cwd=kiln.folder, stdout=subprocess.PIPE, stderr=theirs, env=environment, check=True
    )
    os.write(theirs, b".")
    shown = b""
    while not shown.endswith(b"\x1b[K.") and not shown.endswith(b"\n."):
        shown += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert shown.endswith(b"\x1b[K\r\x1b[K.")

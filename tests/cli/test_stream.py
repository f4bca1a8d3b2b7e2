"""Raw frames: kiln run --stream, and the two example programs."""

import json
import shutil
import signal
import subprocess

import numpy as np
import pytest
from PIL import Image


def streamed(kiln, fixtures, frames, description, shape, *flags):
    size = "--shape=Nx" + "x".join(map(str, shape))
    words = [
        "run",
        fixtures / "identity.h5",
        size,
        "--preprocess=raw",
        "--resize=pillow-bilinear",
        f"--stream={description}",
        *flags,
    ]
    results = [json.loads(line) for line in kiln(*words, stdin=frames.tobytes()).stdout.splitlines()]
    assert [result["frame"] for result in results] == list(range(len(frames)))
    return np.array([result["outputs"]["same"] for result in results])


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(("pixels", "channels"), [("rgb", [0, 1, 2]), ("bgr24", [2, 1, 0]), ("rgba", [0, 1, 2, 0])])
def test_colour_frames(kiln, fixtures, noise, pixels, channels, mode):
    frames = noise(3, 14, 23, 3)
    want = np.stack([np.atleast_3d(Image.fromarray(f).convert(mode).resize((9, 6), Image.BILINEAR)) for f in frames])
    got = streamed(kiln, fixtures, frames[..., channels], f"23x14:{pixels}", want.shape[1:])
    np.testing.assert_allclose(got, want, atol=1)


@pytest.mark.frameworks
def test_nv12_as_opencv_converts_it(kiln, fixtures, noise):
    cv2 = pytest.importorskip("cv2")
    frames = noise(2, 15, 22)
    want = np.stack([cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12) for frame in frames])
    np.testing.assert_allclose(streamed(kiln, fixtures, frames, "22x10:nv12", (10, 22, 3)), want, atol=1)
    cropped = streamed(kiln, fixtures, frames, "22x10:nv12", (10, 7, 3), "--fit=centre-crop")
    np.testing.assert_allclose(cropped, want[:, :, 7:14], atol=1)


def test_each_frame_is_answered_before_the_next_comes(kiln, demo, demo_plan):
    command = [kiln.program, "run", demo_plan, "--stream=28x28:grey"]
    with subprocess.Popen(
        command, cwd=kiln.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        for name in ["bag", "trouser"]:
            process.stdin.write(Image.open(demo / f"images/{name}.png").tobytes())
            assert json.loads(process.stdout.readline())["outputs"]["garment"][0]["label"] == name
    assert process.returncode == 0


def test_a_partial_frame_is_an_error_after_the_whole_ones(kiln, demo_plan):
    done = kiln("run", demo_plan, "--stream=28x28:grey", stdin=bytes(800), status=1)
    assert len(done.stdout.splitlines()) == 1
    assert "16 bytes into frame 1" in done.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE])
def test_the_results_so_far_are_saved_however_a_stream_ends(kiln, demo, demo_plan, ending):
    frames = [Image.open(path).tobytes() for path in sorted((demo / "images").glob("*.png"))]
    command = [kiln.program, "run", demo_plan, "--stream=28x28:grey", "--save=out.npz"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(
        command, cwd=kiln.folder, preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL), **pipes
    ) as process:
        for frame in frames[:3]:
            process.stdin.write(frame)
            process.stdout.readline()
        if ending == signal.SIGPIPE:
            process.stdout.close()
            process.stdin.write(frames[3])
        else:
            process.send_signal(ending)
        assert process.wait(60) == -ending
    (expected,) = np.load(demo / "expected.npz").values()
    kiln.assert_close(np.load(kiln.folder / "out.npz")["garment"], expected[: 4 if ending == signal.SIGPIPE else 3])


@pytest.mark.release
def test_behind_ffmpeg(kiln, demo, demo_plan):
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    command = [
        "ffmpeg",
        "-loop",
        "1",
        "-i",
        demo / "images/bag.png",
        *["-frames", "3", "-f", "rawvideo", "-pix_fmt", "nv12", "-"],
    ]
    video = subprocess.run(command, capture_output=True, check=True).stdout
    lines = kiln("run", demo_plan, "--stream=28x28:nv12", stdin=video).stdout.splitlines()
    assert [json.loads(line)["outputs"]["garment"][0]["label"] for line in lines] == ["bag"] * 3


def example(kiln, name, frames, *words):
    command = [kiln.build / "examples" / name, *words]
    done = subprocess.run(command, cwd=kiln.folder, input=frames.tobytes(), capture_output=True, check=True)
    return [line.split() for line in done.stdout.decode().splitlines()]


def test_dronet_example(kiln, fixtures):
    driver = np.load(fixtures / "driver.npz")
    # The example crops the middle 240 columns. Flat frames keep their level through any resize.
    frames = np.zeros((2, 240, 320, 3), np.uint8)
    frames[:, :, 40:280] = driver["levels"].reshape(2, 1, 1, 1)
    lines = example(kiln, "dronet", frames, fixtures / "driver.json", fixtures / "driver.weights.h5")
    got = [[float(line[1]), float(line[3])] for line in lines]
    np.testing.assert_allclose(got, np.hstack([driver["steering"], driver["collision"]]), atol=2e-4)


def test_emotion_example(kiln, demo, demo_plan):
    places = {"bag": (0, 0), "sneaker": (1252, 692), "trouser": (301, 77)}
    frame = np.full((720, 1280, 3), 200, np.uint8)
    for name, (x, y) in places.items():
        frame[y : y + 28, x : x + 28] = np.atleast_3d(Image.open(demo / f"images/{name}.png"))
    # The second box reaches over the frame's corner.
    lines = example(kiln, "emotion", frame, demo_plan, "0,0,28,28", "1252,692,50,50", "301,77,28,28")
    assert [line[2] for line in lines] == list(places)


def test_emotion_example_with_one_sigmoid_for_two_labels(kiln):
    (kiln.folder / "two.txt").write_text("dark\nbright\n")
    flags = ["--shape=Nx2x2x3", "--preprocess=tf", "--layer=same=sigmoid(mean(x, (1, 2, 3))[:, None])"]
    model = kiln.root / "tests/cli/fixtures/identity.h5"
    kiln("build", model, *flags, "--labels=two.txt", "--device=cpu", "--tune=none", "-o", "two.plan")
    frame = np.zeros((720, 1280, 3), np.uint8)
    frame[:, 640:] = 255
    lines = example(kiln, "emotion", frame, "two.plan", "0,0,9,9", "700,0,9,9")
    assert [line[2:] for line in lines] == [["dark", "0.73"], ["bright", "0.73"]]

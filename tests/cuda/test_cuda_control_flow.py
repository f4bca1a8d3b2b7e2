"""What an engine does around its network still works when loops cut it into partitions."""

import numpy as np
import pytest
from cuda_support import NO_NVRTC, posing_as
from PIL import Image

pytestmark = pytest.mark.frameworks
RANDOM = np.random.default_rng(0)
FIRST, SECOND = np.float32(RANDOM.normal(size=(3, 32))), np.float32(RANDOM.normal(size=(32, 3)))


def save_model(kiln):
    """Two layers repeat once for each unit of the first pixel's level. Gives TensorFlow's function."""
    tf = pytest.importorskip("tensorflow")

    @tf.function(input_signature=[tf.TensorSpec([1, 4, 4, 3], name="x")])
    def model(x):
        def turn(i, y):
            return i + 1, x + tf.nn.relu(y @ FIRST) @ (SECOND / 100)

        return {"y": tf.while_loop(lambda i, _: i < x[0, 0, 0, 0], turn, (0.0, x))[1]}

    tf.saved_model.save(tf.Module(), str(kiln.folder / "saved"), {"serving_default": model})
    return lambda x: model(x)["y"].numpy()


def test_a_plan_runs_a_loop_on_pictures_with_no_compiler(kiln):
    model, gpu = save_model(kiln), posing_as(kiln, "ampere")
    kiln("build", "saved", "--preprocess=raw", "--device=cuda", "--tune=none", "-o", "m.plan", env=gpu)
    pixels = RANDOM.integers(1, 9, (4, 4, 3), np.uint8)
    Image.fromarray(pixels).save(kiln.folder / "noise.png")
    kiln("run", "m.plan", "noise.png", "--device=cuda", "--save=got.npz", env=gpu | NO_NVRTC)
    kiln.assert_close(np.load(kiln.folder / "got.npz")["y"], model(np.float32(pixels[None])))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_an_overflow_in_a_loop_falls_back_to_fp32(kiln, device):
    model, gpu = save_model(kiln), posing_as(kiln, "ampere")
    data = np.float32(RANDOM.uniform(1, 4, (16, 4, 4, 3)))
    np.save(kiln.folder / "data.npy", data)
    flags = ("--precision=fp16", "--calibrate=data.npy", "--tune=none", f"--device={device}")
    kiln("build", "saved", *flags, "-o", "m.plan", env=gpu)
    large = data[:1].copy()
    large[0, 1:] *= 1e5
    for x in (data[:1], large):
        kiln.assert_close(kiln.predict("m.plan", x, f"--device={device}", env=gpu)["y"], model(x), 2e-3)

"""Many samples from a plan that named no batch size, on the CPU and on the stand-in GPU."""

import os
import shutil
import sys

import numpy as np
import pytest
from kilnrt_support import BUILD, DEMO, EXPECTED, IMAGES, import_kilnrt, pictures, run, samples

kilnrt = import_kilnrt()
STAND_IN = BUILD / "libstandin-ampere.so"
ON_THE_STAND_IN = {"KILN_CUDA_DRIVER": str(STAND_IN), "KILN_CUDA_NVRTC": str(STAND_IN), "KILN_CACHE": "off"}
needs_the_stand_in = pytest.mark.skipif(not STAND_IN.exists(), reason="the stand-in driver is not built")


def dense_graph(folder, weights):
    rows, columns = weights.shape
    shape = f'attr {{ key: "shape" value {{ shape {{ dim {{ size: -1 }} dim {{ size: {rows} }} }} }} }}'
    sizes = f"tensor_shape {{ dim {{ size: {rows} }} dim {{ size: {columns} }} }}"
    tensor = f"tensor {{ dtype: DT_FLOAT {sizes} float_val: {weights.ravel().tolist()} }}"
    (folder / "dense.pbtxt").write_text(
        f"""node {{ name: "x" op: "Placeholder" {shape} }}
        node {{ name: "w" op: "Const" attr {{ key: "value" value {{ {tensor} }} }} }}
        node {{ name: "y" op: "MatMul" input: "x" input: "w" }}"""
    )
    return folder / "dense.pbtxt"


@pytest.mark.parametrize("threads", [1, 3])
def test_a_default_plan_takes_any_number_of_rows(kiln, threads):
    random = np.random.default_rng(0)
    weights, x = random.normal(size=(12, 5)), random.normal(size=(4099, 12)).astype(np.float32)
    kilnrt.build(dense_graph(kiln.folder, weights), device="cpu").save(kiln.folder / "dense.plan")
    engine = kilnrt.load(kiln.folder / "dense.plan", device="cpu", threads=threads)
    for count in (1, 3, 4, 63, 64, 277, len(x)):
        kiln.assert_close(engine.predict(x[:count]), x[:count] @ weights)


def test_bench_times_samples_from_host_to_host(kiln):
    words = ("bench", DEMO / "fashion.h5", "--device=cpu", "--tune=none", "--seconds=0.01")
    (plain,), (many,) = kiln.json(*words, "--json"), kiln.json(*words, "--json", "--samples=50")
    assert (plain["samples"], many["samples"], many["batch"]) == (1, 50, 1)
    assert plain["host_samples_per_second"] == pytest.approx(1e3 / plain["latency_ms"]["median"])
    assert kiln.json(*words, "--json", "--samples=50", "--shape=4x28x28x1")[0]["samples"] == 52
    assert "host to host" in kiln(*words).stdout


@needs_the_stand_in
def test_pictures_on_a_gpu(kiln):
    kiln("build", DEMO / "fashion.h5", "--preprocess=tf", "--tune=none", "-o", "f.plan", env=ON_THE_STAND_IN)
    run(sys.executable, __file__, kiln.folder / "f.plan", env=ON_THE_STAND_IN)

    (kiln.folder / "many").mkdir()
    picks = np.arange(45) % len(IMAGES)
    for index, pick in enumerate(picks):
        shutil.copy(IMAGES[pick], kiln.folder / "many" / f"{index:02}.png")
    (kiln.folder / "many" / "20.png").write_bytes(b"no picture")
    done = kiln("run", "f.plan", "many", "--threads=5", "--device=cuda", "--save=y.npz", status=1, env=ON_THE_STAND_IN)
    assert "20.png" in done.stderr
    kiln.assert_close(next(iter(np.load(kiln.folder / "y.npz").values())), EXPECTED[np.delete(picks, 20)])


def on_the_stand_in(plan):
    """Runs in a process of its own, since a process chooses its driver once."""
    gpu, cpu, levels = kilnrt.load(plan, device="cuda"), kilnrt.load(plan, device="cpu"), pictures()
    for images in (levels, levels[..., None], list(levels), IMAGES, [IMAGES[0], *levels[1:]]):
        np.testing.assert_allclose(gpu.predict_images(images), EXPECTED, atol=1e-4)
    np.testing.assert_allclose(gpu.predict_images(levels[::-2]), EXPECTED[::-2], atol=1e-4)
    np.testing.assert_allclose(gpu.predict(samples().astype(np.float64)), EXPECTED, atol=1e-4)
    mixed = [levels[0].repeat(3, 0), np.stack([levels[1]] * 3, -1)[2:-1, 5:], levels[2].T, levels[3].astype("u2") * 257]
    for images in (mixed, mixed[:3], mixed[:2]):
        np.testing.assert_allclose(gpu.predict_images(images), cpu.predict_images(images), atol=1e-4)
    assert gpu.predict_images([]).shape == (0, 10)

    child = os.fork()
    if child == 0:
        try:
            gpu.predict(samples())
        except kilnrt.DeviceError:
            del gpu
            os._exit(0)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


if __name__ == "__main__":
    on_the_stand_in(sys.argv[1])

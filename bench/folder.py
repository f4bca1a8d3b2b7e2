"""Time `kiln run` on a folder of JPEGs against Keras with tf.data, as whole processes, and measure Kiln's memory.

Both decode, resize bilinearly, scale to -1..1 and predict, on the CPU with every core, and their outputs are compared.
The pictures are generated: smooth shapes with fine noise, which compress about as photographs do.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import worst_error
from PIL import Image

DISTINCT_PICTURES = 50


def predict_with_keras(model_path: str, folder: str, result: str) -> None:
    import keras
    import tensorflow as tf

    model = keras.models.load_model(model_path, compile=False)
    _, height, width, channels = model.input_shape

    def load(path: tf.Tensor) -> tf.Tensor:
        # The accurate transform is what Pillow, OpenCV and Kiln use. TensorFlow makes grey from a JPEG's luma.
        image = tf.io.decode_jpeg(tf.io.read_file(path), channels, dct_method="INTEGER_ACCURATE")
        return tf.image.resize(image, (height, width)) / 127.5 - 1

    files = tf.data.Dataset.from_tensor_slices(sorted(map(str, Path(folder).iterdir())))
    batches = files.map(load, num_parallel_calls=tf.data.AUTOTUNE).batch(32).prefetch(tf.data.AUTOTUNE)
    start = time.perf_counter()
    outputs = model.predict(batches, verbose=0)
    np.savez(result, *keras.tree.flatten(outputs), seconds=time.perf_counter() - start)


def fill_folder(folder: Path, count: int, size: tuple[int, int], quality: int = 90) -> Path:
    folder.mkdir()
    random = np.random.default_rng(0)
    for index in range(count):
        path = folder / f"{index:06}.jpg"
        if index >= DISTINCT_PICTURES:
            os.link(folder / f"{index % DISTINCT_PICTURES:06}.jpg", path)
            continue
        shapes = Image.fromarray(random.integers(60, 196, (12, 16, 3), np.uint8)).resize(size, Image.Resampling.BICUBIC)
        grain = random.normal(0, 6, (size[1], size[0], 1))
        Image.fromarray((np.asarray(shapes) + grain).clip(0, 255).astype(np.uint8)).save(path, quality=quality)
    return folder


def seconds_of(command: list[str]) -> float:
    start = time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def peak_kilobytes(command: list[str]) -> int:
    """Read from /proc while it runs, since getrusage would count this interpreter's memory from before the exec."""
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        while process.stdout.read(1 << 14):
            status = Path(f"/proc/{process.pid}/status").read_text().split()
            peak = int(status[status.index("VmHWM:") + 1]) if "VmHWM:" in status else peak
    assert process.returncode == 0 and peak
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Keras 3 model with one image input")
    parser.add_argument("--kiln", default="build/kiln")
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--size", type=int, nargs=2, default=[500, 375], metavar=("WIDTH", "HEIGHT"))
    parser.add_argument(
        "--memory", action="store_true", help="instead, compare Kiln's peak for 5,000 and 50,000 images"
    )
    parser.add_argument("--as-keras", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_keras:
        predict_with_keras(options.model, *options.as_keras)
        return

    with tempfile.TemporaryDirectory() as scratch:
        flags = ["--preprocess=tf", "--resize=tf-bilinear", "--device=cpu", "--quiet", f"--save={scratch}/kiln.npz"]
        kiln = [options.kiln, "run", options.model, *flags]
        if options.memory:
            for count in (5000, 50000):
                folder = fill_folder(Path(scratch, str(count)), count, options.size)
                names = count * len(str(folder / "000000.jpg")) // 1024
                print(f"{count} images: peak {peak_kilobytes([*kiln, str(folder)])} KiB; their paths are {names} KiB")
            return
        folder = fill_folder(Path(scratch, "images"), options.images, options.size)
        ours = seconds_of([*kiln, str(folder)])
        theirs = seconds_of(
            [sys.executable, __file__, options.model, "--as-keras", str(folder), f"{scratch}/keras.npz"]
        )
        keras, got = np.load(f"{scratch}/keras.npz"), list(np.load(f"{scratch}/kiln.npz").values())
        error = worst_error(got, [keras[name] for name in keras if name != "seconds"])
        print(f"{options.images} JPEGs of {options.size[0]}x{options.size[1]}; the outputs differ by {error:.1e}")
        print(f"kiln run               {ours:6.2f} s")
        print(f"Keras, whole process   {theirs:6.2f} s  {theirs / ours:5.2f}x")
        print(f"Keras, predict() alone {keras['seconds']:6.2f} s  {keras['seconds'] / ours:5.2f}x")


if __name__ == "__main__":
    main()

"""Seeded random models, saved by real Keras and run by Kiln.

    keras_generator.py [--kiln PATH] [--first SEED] [--count N] [--keep FOLDER] [-- MORE KILN FLAGS]

Even seeds use Keras 2 (tf_keras) and odd ones Keras 3. Successive seeds start from successive blocks of
keras_blocks.py, so SWEEP seeds in a row use every block in both.
"""

import argparse
import importlib.util
import json
import os
import random
import subprocess
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import keras_sequence_blocks  # noqa: F401  (it adds to BLOCKS)
import numpy as np
from keras_blocks import BLOCKS, is_small, rank_of

SWEEP = 2 * len(BLOCKS)
BATCH = 3
ATTEMPTS = 30
TOLERANCE = 1e-4
CONTAINERS = ("h5", "keras", "json")


class Refused(Exception):
    pass


def load_keras(version):
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")  # a few layers of tf_keras reach for tf.keras
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # it ends the process on some convolutions
    import tensorflow as tf

    tf.get_logger().setLevel("ERROR")
    if version == 2 and importlib.util.find_spec("tf_keras"):  # up to 2.15 it is called keras
        import tf_keras

        return tf_keras
    import keras

    return keras


class Maker:
    """One model under construction: its Keras, its random choices, and its inputs with their data."""

    blocks = BLOCKS

    def __init__(self, version, seed):
        self.version, self.keras = version, load_keras(version)
        self.layers = self.keras.layers
        self.rng = random.Random(seed)
        self.numbers = np.random.default_rng(self.rng.getrandbits(32))
        self.inputs, self.data, self.frozen = {}, {}, []
        self.has_masks = False

    def pick(self, *choices):
        return self.rng.choice(choices)

    def number(self, low, high):
        return self.rng.randint(low, high)

    def chance(self, probability=0.5):
        return self.rng.random() < probability

    def shuffled(self, items):
        return self.rng.sample(list(items), len(items))

    def affine(self):
        return {"center": self.chance(0.7), "scale": self.chance(0.7)}

    def freeze_later(self, layer):
        self.frozen += [layer] if layer else []

    def values(self, shape, dtype, tokens, gaps):
        """Normal values, or integers below `tokens`; `gaps` fills some steps. Step 1 of a sequence is never masked."""
        values = (
            self.numbers.integers(0, tokens, (BATCH, *shape)) if tokens else self.numbers.normal(size=(BATCH, *shape))
        )
        kept = min(1, shape[0] - 1)
        if tokens:
            values[:, kept] = tokens - 1
        if gaps is not None:
            empty = self.numbers.random(values.shape[:2]) < 0.4
            empty[:, kept] = False
            values[empty] = gaps
        return values.astype(dtype)

    def input(self, shape, dtype="float32", tokens=None, gaps=None, free=False, fixed_batch=False):
        name, shape = f"in{len(self.inputs)}", tuple(shape)
        self.has_masks |= tokens is not None or gaps is not None
        self.data[name] = self.values(shape, dtype, tokens, gaps)
        declared = (*[None] * (len(shape) - 1), shape[-1]) if free else shape
        self.inputs[name] = self.keras.Input(declared, BATCH if fixed_batch else None, dtype=dtype, name=name)
        return self.inputs[name]

    def start(self, rank):
        return self.input([self.number(3, 7 if rank < 5 else 4) for _ in range(rank - 2)] + [self.number(2, 4)])

    def apply(self, name, x=None):
        function, ranks, _ = self.blocks[name]
        y = function(self, self.start(self.pick(*ranks)) if x is None else x)
        return flatten(y)

    def finish(self, outputs):
        """The model, with only the inputs that it uses, and random weights."""
        outputs = list({id(y): y for y in outputs}.values())
        used = sources_of(outputs)
        self.inputs = {name: x for name, x in self.inputs.items() if name in used}
        self.data = {name: self.data[name] for name in self.inputs}
        if self.chance(0.2):
            model = self.keras.Model(self.inputs, {f"out{i:02}": y for i, y in enumerate(outputs)})
        else:
            model = self.keras.Model(list(self.inputs.values()), outputs)
        for layer in self.frozen:
            layer.trainable = False
        self.randomise(model)
        return model

    def randomise(self, model):
        for weight in model.weights:
            shape, dtype = tuple(weight.shape), getattr(weight.dtype, "name", weight.dtype)
            if "variance" in weight.name or "stddev" in weight.name:
                weight.assign(self.numbers.uniform(0.5, 2, shape).astype(dtype))
            elif "float" in dtype:
                spread = 1 / np.sqrt(np.prod(shape[:-1])) if len(shape) > 1 else 0.7
                weight.assign(np.asarray(self.numbers.normal(0, spread, shape)).astype(dtype))
        for layer in model._flatten_layers():
            if isinstance(layer, self.layers.Normalization):
                layer.finalize_state()

    def container(self, model):
        # What masks and sparsemax do varies within Keras 3, whose JSON has no version.
        needs_version = self.version == 3 and (self.has_masks or "sparsemax" in model.to_json())
        return self.pick(*CONTAINERS[: 2 if needs_version else 3])

    def predict(self, model):
        import tensorflow as tf

        data = self.data if isinstance(model.input, dict) else list(self.data.values())
        return [np.asarray(y) for y in flatten(model(tf.nest.map_structure(tf.constant, data), training=False))]


def flatten(value):
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    return [leaf for item in value for leaf in flatten(item)] if isinstance(value, (list, tuple)) else [value]


def sources_of(outputs):
    """The names of the layers that these tensors depend on."""
    names, seen, stack = set(), set(), list(outputs)
    while stack:
        tensor = stack.pop()
        if id(tensor) not in seen:
            seen.add(id(tensor))
            layer, call, _ = tensor._keras_history
            node = layer._inbound_nodes[call]
            names.add(layer.name)
            stack += node.keras_inputs if hasattr(node, "keras_inputs") else node.input_tensors
    return names


def save_whole(model, version, path):
    # Keras 2.12 writes HDF5 under the name .keras unless it is told otherwise.
    model.save(str(path), **{"save_format": "keras_v3"} if version == 2 and str(path).endswith(".keras") else {})


def save(model, version, container, stem):
    """Returns the words that give Kiln the model."""
    if container != "json":
        save_whole(model, version, f"{stem}.{container}")
        return [f"{stem}.{container}"]
    weights = f"{stem}.weights.h5" if version == 3 else f"{stem}.hdf5"
    Path(f"{stem}.json").write_text(model.to_json())
    model.save_weights(weights)
    return [f"{stem}.json", "--weights", weights]


@dataclass
class Case:
    description: str
    words: list
    inputs: dict
    outputs: list


def first_block(seed, version):
    names = [name for name, (_, _, versions) in BLOCKS.items() if version in versions]
    return names[seed // 2 % len(names)]


def attempt(seed, number, folder):
    version = 2 + seed % 2
    maker = Maker(version, f"{seed} {number}")
    names = [first_block(seed, version)]
    outputs = maker.apply(names[0])
    for _ in range(maker.number(0, 2)):
        x = outputs[0]
        fitting = [name for name, (_, ranks, versions) in BLOCKS.items() if rank_of(x) in ranks and version in versions]
        if fitting and is_small(x):
            names.append(maker.pick(*fitting))
            outputs += maker.apply(names[-1], x)
            outputs.reverse()
    model = maker.finish(outputs)
    expected = maker.predict(model)
    if not all(y.size and np.isfinite(y).all() for y in expected):
        raise ValueError("an output is empty or not finite")
    container = maker.container(model)
    words = save(model, version, container, folder / f"model{seed}")
    return Case(f"seed {seed}, Keras {version}, {container}, {' > '.join(names)}", words, maker.data, expected)


def make_case(seed, folder, attempt=attempt):
    """Keras itself refuses some combinations of options, or cannot run them on a CPU; those are drawn again."""
    for number in range(ATTEMPTS):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return attempt(seed, number, folder)
        except Exception as error:  # Keras and TensorFlow raise a dozen kinds
            refusal = error
    raise Refused from refusal


def fault_of(case, program, folder, flags=()):
    """Why Kiln disagrees with Keras, or None."""
    feeds = []
    for name, values in case.inputs.items():
        np.save(folder / f"{name}.npy", values)
        feeds.append(f"--feed={name}={folder / name}.npy")
    command = [program, "run", *case.words, *feeds, "--save", folder / "got.npz", *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    if done.returncode:
        return f"exit status {done.returncode}: {done.stderr.strip()}"
    with np.load(folder / "got.npz") as results:
        if len(results) != len(case.outputs):
            return f"{len(results)} outputs, not {len(case.outputs)}"
        for (name, got), want in zip(results.items(), case.outputs):
            if got.shape != want.shape:
                return f"{name} is {got.shape}, not {want.shape}"
            error = np.linalg.norm(got.astype(float) - want) / max(np.linalg.norm(want), 1e-6)
            if not error <= TOLERANCE:
                return f"{name} has a relative error of {error:.1e}"
    return None


def check(seed, program, folder, flags):
    try:
        case = make_case(seed, folder)
    except Refused as error:
        return f"seed {seed}: Keras refuses every model: {error.__cause__}"
    np.savez(folder / "want.npz", *case.outputs)
    (folder / "case.json").write_text(json.dumps([case.description, case.words, list(case.inputs)]))
    fault = fault_of(case, program, folder, flags)
    return fault and f"{case.description}: {fault}"


def main(check=check, description=__doc__, sweep=SWEEP):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kiln", default="build/kiln")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=sweep)
    parser.add_argument("--step", type=int, default=1, help="2 stays with one Keras")
    parser.add_argument("--keep", type=Path, help="keep the models there, each with a case.json")
    parser.add_argument("flags", nargs="*")
    arguments = parser.parse_args()
    failures = 0
    for seed in range(arguments.first, arguments.first + arguments.count * arguments.step, arguments.step):
        with tempfile.TemporaryDirectory() as scratch:
            folder = arguments.keep / str(seed) if arguments.keep else Path(scratch)
            folder.mkdir(parents=True, exist_ok=True)
            fault = check(seed, arguments.kiln, folder, arguments.flags)
        if fault:
            failures += 1
            print(fault, flush=True)
    print(f"{arguments.count - failures} models agree with Keras, {failures} do not")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

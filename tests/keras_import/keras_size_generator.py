"""Seeded random Keras models with free sizes. Each is built once, and its plan runs at several sizes.

    keras_size_generator.py [--kiln PATH] [--first SEED] [--count N] [--keep FOLDER] [-- MORE FLAGS FOR KILN BUILD]

Seeds choose their Keras and their first block as in keras_generator.py.
"""

import re
import subprocess
import sys

import keras_generator
import numpy as np
from keras_blocks import rank_of
from keras_generator import BATCH, Case, Maker, Refused, fault_of, make_case, save
from keras_size_blocks import BLOCKS

SWEEP = 2 * len(BLOCKS)
LETTERS = "DHW"
RUNS, DRAWS = 3, 12
# All that may ask for fixed sizes, among what the blocks make.
NEEDS_FIXED_SIZE = re.compile("has to be unrolled needs a fixed size")


class SizeMaker(Maker):
    """Each None in an input's shape is the size that the first input has on that axis."""

    blocks = BLOCKS

    def __init__(self, version, seed):
        super().__init__(version, seed)
        self.recipes, self.sizes = {}, {}

    def start(self, rank):
        self.letters = LETTERS[: rank - 2]
        self.draw_sizes()
        # Only the frames of a convolutional LSTM can be free, so the first axis is not always.
        first = self.pick(None, None, 3) if rank > 3 else None
        return self.input([first, *[None] * (rank - 3), self.number(2, 4)])

    def draw_sizes(self):
        self.sizes = {letter: self.number(1, 12 if len(self.letters) < 3 else 6) for letter in self.letters}

    def named(self, shape):
        return [size or self.letters[min(axis, len(self.letters) - 1)] for axis, size in enumerate(shape)]

    def values(self, shape, *recipe):
        self.recipes[f"in{len(self.inputs)}"] = (shape, *recipe)
        return self.values_now(shape, *recipe)

    def values_now(self, shape, *recipe):
        return super().values([self.sizes.get(size, size) for size in self.named(shape)], *recipe)

    def shape_flags(self):
        batch = BATCH if any(x.shape[0] for x in self.inputs.values()) else "N"
        shapes = {name: [batch, *self.named(x.shape[1:])] for name, x in self.inputs.items()}
        return [f"--shape={name}={'x'.join(map(str, shape))}" for name, shape in shapes.items()]

    def runs(self, model):
        """Inputs and outputs at sizes that Keras takes."""
        for _ in range(DRAWS):
            self.draw_sizes()
            self.data = {name: self.values_now(*self.recipes[name]) for name in self.inputs}
            for layer in model._flatten_layers():
                if getattr(layer, "stateful", False) and hasattr(layer, "cell"):
                    layer.reset_states()
            try:
                expected = self.predict(model)
            except Exception:  # Keras and TensorFlow raise a dozen kinds
                continue
            if all(y.size and np.isfinite(y).all() for y in expected):
                yield self.sizes, self.data, expected


def attempt(seed, number, folder):
    version = 2 + seed % 2
    maker = SizeMaker(version, f"{seed} {number}")
    usable = [name for name, (_, _, versions) in BLOCKS.items() if version in versions]
    names = [usable[seed // 2 % len(usable)]]
    outputs = maker.apply(names[0])
    for _ in range(maker.number(0, 2)):
        x = outputs[0]
        fitting = [name for name in usable if rank_of(x) in BLOCKS[name][1]]
        if fitting and x.shape[-1]:
            names.append(maker.pick(*fitting))
            outputs += maker.apply(names[-1], x)
            outputs.reverse()
    model = maker.finish(outputs)
    runs = [run for _, run in zip(range(RUNS), maker.runs(model))]
    if len(runs) < RUNS:
        raise ValueError("Keras takes too few of the sizes")
    container = maker.container(model)
    words = save(model, version, container, folder / f"model{seed}")
    return f"seed {seed}, Keras {version}, {container}, {' > '.join(names)}", [*words, *maker.shape_flags()], runs


def check(seed, program, folder, flags):
    try:
        description, words, runs = make_case(seed, folder, attempt)
    except Refused as error:
        return f"seed {seed}: Keras refuses every model: {error.__cause__}"
    plan = folder / "model.kiln"
    built = subprocess.run([program, "build", *words, "-o", plan, *flags], capture_output=True, text=True, timeout=300)
    if built.returncode:
        if NEEDS_FIXED_SIZE.search(built.stderr):
            print(f"{description}: asks for fixed sizes", flush=True)
            return None
        return f"{description}: {built.stderr.strip()}"
    for sizes, inputs, outputs in runs:
        fault = fault_of(Case(description, [plan], inputs, outputs), program, folder)
        if fault:
            return f"{description}, at {sizes}: {fault}"
    return None


if __name__ == "__main__":
    sys.exit(keras_generator.main(check, __doc__, SWEEP))

"""Lambda layers with loops and branches, through one plan at several batches and lengths, against Keras itself."""

import numpy as np
import pytest

pytestmark = pytest.mark.frameworks
FUNCTIONS = [
    "ops.while_loop(lambda y: ops.sum(y * y) < 1e3, lambda y: 1.5 * y, x)",
    "ops.cond(ops.shape(x)[1] % 2 > 0, lambda: x, lambda: ops.max(ops.reshape(x, (ops.shape(x)[0], -1, 2, 4)), 2))",
    "ops.switch(ops.argmax(x[0, 0]), [lambda y: y[:, :1], lambda y: -y, lambda y: ops.tile(y, (1, 2, 1))], x)",
    "ops.map(lambda rows: rows - ops.max(rows), x)",
    "ops.fori_loop(0, ops.shape(x)[1], lambda i, y: ops.sin(y) + x[:, i][:, None], x[:, :1])",
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_one_plan_takes_every_batch_and_length(kiln, function):
    keras = pytest.importorskip("keras")
    middle = keras.layers.Lambda(eval("lambda x: " + function, {"ops": keras.ops}), (None, 4))
    model = keras.Sequential([keras.Input((None, 3)), keras.layers.Conv1D(4, 1), middle, keras.layers.Dense(2)])
    model.save(kiln.folder / "model.keras")
    kiln("build", "model.keras", "--device=cpu", "--tune=none", "-o", "model.plan")
    random = np.random.default_rng(0)
    for shape in [(1, 3, 3), (3, 6, 3), (2, 1, 3), (2, 4, 3)]:
        x = np.float32(random.normal(size=shape))
        kiln.assert_close(*kiln.predict("model.plan", x).values(), model(x))

"""Keras's norms become one op each, from its own files and from frozen graphs, and give its results."""

import numpy as np
import pytest
from tf_checks import freeze

pytestmark = pytest.mark.frameworks
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("package", "layer", "options", "side", "op"),
    [
        ("keras", "GroupNormalization", {"groups": 2}, None, "moments"),
        ("keras", "GroupNormalization", {"groups": -1}, 5, "moments"),
        ("tf_keras", "GroupNormalization", {"groups": 3}, 5, "moments"),
        ("keras", "RMSNormalization", {}, None, "normalize"),
        ("keras", "LayerNormalization", {}, 5, "normalize"),
    ],
)
def test_keras_layers(kiln, package, layer, options, side, op):
    tf, keras = pytest.importorskip("tensorflow"), pytest.importorskip(package)
    image = keras.Input((side, side, 3))
    model = keras.Model(image, getattr(keras.layers, layer)(**options)(keras.layers.Conv2D(6, 2)(image)))
    model.set_weights([RANDOM.normal(size=weight.shape) for weight in model.get_weights()])
    model.save(kiln.folder / "model.keras")
    freeze(tf, lambda x: model(x, training=False), tf.TensorSpec(model.input_shape), kiln.folder / "frozen.pb")
    x = RANDOM.normal(size=(2, 5, 5, 3)).astype(np.float32)
    for file in ("model.keras", "frozen.pb"):
        dumps = kiln.folder / f"{file}-graphs"
        for precision, tolerance in (("fp32", 1e-5), ("fp16", 3e-3)):
            flags = ("--device=cpu", "--tune=none", "--precision", precision, "-o", "model.plan")
            kiln("build", file, *flags, env={"KILN_DUMP_GRAPHS": str(dumps / precision)})
            (got,) = kiln.predict("model.plan", x).values()
            kiln.assert_close(got, model(x), tolerance)
        graph = max((dumps / "fp32").iterdir()).read_text()
        assert graph.count(f"= {op}(") == 1 and "= reduce(" not in graph and "= transpose(" not in graph, graph

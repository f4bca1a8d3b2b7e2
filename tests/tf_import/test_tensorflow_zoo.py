"""The zoo as SavedModels and frozen graphs: the same results as Keras, from the same optimised graph.

KILN_ZOO and KILN_ZOO_TF name folders that bench/zoo.py and bench/export_zoo.py have filled. What is missing is made.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

NAMES = ["mini_xception", "dronet", "mobilenet", "mobilenet_v2", "resnet50", "inception_resnet_v2"]


def optimised_graph(kiln, model):
    """Builds model.plan, and gives the ops of its graph with their attributes and shapes, in no order."""
    dumps = kiln.folder / f"{model.name}.graphs"
    kiln("build", model, "--device", "cpu", "--tune", "none", "-o", "model.plan", env={"KILN_DUMP_GRAPHS": str(dumps)})
    lines = [line for line in max(dumps.iterdir()).read_text().splitlines() if line.startswith("%")]
    return sorted(re.sub(r"%\d+|  #.*", "", line) for line in lines if "= constant" not in line)


def zoo_model(kiln, name):
    zoo = Path(os.environ.get("KILN_ZOO", kiln.folder))
    if not (zoo / f"{name}.h5").exists():
        pytest.importorskip("keras")
        subprocess.run([sys.executable, kiln.root / "bench/zoo.py", zoo, name], check=True)
    return zoo / f"{name}.h5"


@pytest.mark.release
@pytest.mark.parametrize("name", NAMES)
def test_exports_match_the_keras_file(kiln, name):
    pytest.importorskip("tensorflow")
    zoo, exports = zoo_model(kiln, name).parent, Path(os.environ.get("KILN_ZOO_TF", kiln.folder))
    if not (exports / f"{name}.savedmodel").exists():
        subprocess.run([sys.executable, kiln.root / "bench/export_zoo.py", exports, zoo / f"{name}.h5"], check=True)
    wanted = [np.load(file) for file in sorted(zoo.glob(f"{name}.out*.npy"))]
    keras_graph = optimised_graph(kiln, zoo / f"{name}.h5")
    assert "Nx" in keras_graph[0]
    for suffix in ("savedmodel", "frozen.pb"):
        assert optimised_graph(kiln, exports / f"{name}.{suffix}") == keras_graph
        outputs = kiln.predict("model.plan", np.load(zoo / f"{name}.in.npy"))
        for got, want in zip(outputs.values(), wanted, strict=True):
            kiln.assert_close(got, want)

"""Remakes the fixtures folder, with TensorFlow's own results. It needs TensorFlow 2.19 and tf_keras."""

import os
import shutil
from pathlib import Path

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # its kernels lack some attributes

import numpy as np
import tf_models
from tf_cases import Cases, v1
from tf_op_families import FAMILIES

FOLDER = Path(__file__).parent / "fixtures"


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    (FOLDER / "ops").mkdir(parents=True)
    for name, family, has_functional_control_flow in FAMILIES:
        (v1.enable_control_flow_v2 if has_functional_control_flow else v1.disable_control_flow_v2)()
        cases = Cases(free_batch=name == "free_batch")
        with cases.graph.as_default():
            family(cases)
        cases.save(FOLDER / "ops" / name)
    arrays = {"images": tf_models.IMAGES, "sequences": tf_models.SEQUENCES}
    for model in tf_models.MODELS:
        arrays.update(model(FOLDER))
    np.savez_compressed(FOLDER / "models.npz", **arrays)


if __name__ == "__main__":
    main()

"""Classify a folder of images on a Ray cluster: score_with_ray.py PLAN FOLDER OUT_FOLDER [WORKERS]

The plan needs preprocessing and labels. The results are CSV files with each image's path, label and score.
An engine pickles as its plan, so Ray hands every worker a copy, which opens on that worker's own CPU or GPU.
"""

import sys
from pathlib import Path
from typing import Any

import kilnrt
import ray


class Classifier:
    def __init__(self, engine: kilnrt.Engine) -> None:
        self.engine = engine

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        scores = self.engine.predict_images(batch["image"])
        labels = self.engine.outputs[0].labels
        if scores.shape[1] == 1 and len(labels) == 2:  # one sigmoid gives the probability of the second class
            scores = [1, 0] + scores * [-1, 1]
        return {"path": batch["path"], "label": [labels[best] for best in scores.argmax(1)], "score": scores.max(1)}


def main() -> None:
    if len(sys.argv) not in (4, 5):
        sys.exit(__doc__)
    plan, folder, results = (Path(word).resolve() for word in sys.argv[1:4])
    workers = int(sys.argv[4]) if len(sys.argv) > 4 else 1
    engine = kilnrt.load(plan, threads=1)  # Ray gives each worker one core
    images = ray.data.read_images(str(folder), mode="RGB", include_paths=True)
    images.map_batches(
        Classifier,
        fn_constructor_args=(engine,),
        batch_size=64,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=1,
        num_gpus=int(engine.device != "cpu"),
    ).write_csv(str(results))


if __name__ == "__main__":
    main()

"""Export Keras models for TensorFlow: export_zoo.py OUT_DIR MODEL.h5...

Writes NAME.savedmodel and NAME.frozen.pb for each, with a free batch. Needs Keras 3 on TensorFlow.
"""

import sys
from pathlib import Path

import keras
import tensorflow as tf
from keras.src.applications.inception_resnet_v2 import CustomScaleLayer
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


def export(source: Path, folder: Path) -> None:
    model = keras.models.load_model(source, {"CustomScaleLayer": CustomScaleLayer}, compile=False)
    model.export(str(folder / f"{source.stem}.savedmodel"), verbose=False)
    function = tf.function(model).get_concrete_function(tf.TensorSpec(model.input_shape, name="input"))
    graph = convert_variables_to_constants_v2(function).graph.as_graph_def()
    (folder / f"{source.stem}.frozen.pb").write_bytes(graph.SerializeToString())


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for source in sys.argv[2:]:
        export(Path(source), folder)


if __name__ == "__main__":
    main()

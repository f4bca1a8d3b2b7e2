"""Keras architectures written by hand, for models that Keras itself would not save."""

import json
import marshal
import zipfile
from base64 import b64encode
from pathlib import Path

FIXTURES = Path(__file__).parent.parent / "keras_import" / "fixtures"
# Any layer without weights can go with these.
SPARE_WEIGHTS = FIXTURES / "separate_keras_3.weights.h5"


def layer(kind, name, *calls, **options):
    """Each call is a list of its inputs, which are layers' names, or pairs of a name and the number of a call."""
    nodes = [[[*([x, 0] if isinstance(x, str) else x), 0, {}] for x in call] for call in calls]
    return {"class_name": kind, "name": name, "config": {"name": name, **options}, "inbound_nodes": nodes}


def source(name="x", shape=(2,)):
    return layer("InputLayer", name, batch_input_shape=[None, *shape])


def model(name, layers, *calls, outputs=None):
    """Its output is the last call of its last layer, unless `outputs` has names."""
    inputs = [[entry["name"], 0, 0] for entry in layers if entry["class_name"] == "InputLayer"]
    last = [layers[-1]["name"], max(len(layers[-1]["inbound_nodes"]) - 1, 0), 0]
    ends = [[output, 0, 0] for output in outputs] if outputs else [last]
    return layer("Model", name, *calls, layers=layers, input_layers=inputs, output_layers=ends)


def around(kind, shape=(2,), **options):
    """A model of one layer."""
    return model("model", [source(shape=shape), layer(kind, "only", ["x"], **options)])


def chain_of_calls(name, count):
    return [["x"], *([(name, call)] for call in range(count - 1))]


def function_options(text):
    """The options of a Lambda layer for the function `f` that the text defines."""
    names = {}
    exec(text, names)
    return {"function": [b64encode(marshal.dumps(names["f"].__code__)).decode(), None, None]}


def save(kiln, architecture):
    """Returns the words that name the model."""
    text = architecture if isinstance(architecture, str) else json.dumps(architecture)
    (kiln.folder / "model.json").write_text(text)
    return ["model.json", "--weights", SPARE_WEIGHTS]


def save_archive(kiln, entries):
    """Each entry is bytes, or a list of pieces."""
    with zipfile.ZipFile(kiln.folder / "model.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in entries.items():
            with archive.open(name, "w") as entry:
                entry.writelines(content if isinstance(content, list) else [content])
    return "model.keras"

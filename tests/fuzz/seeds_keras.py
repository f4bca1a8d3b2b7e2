"""Seeds for the targets that read Keras architectures, Python's bytecode and formulas."""

import collections
import io
import json
import re
import subprocess
import zipfile
from pathlib import Path

__all__ = ["bytecode", "formula", "keras"]

TESTS = Path(__file__).parent.parent
FIXTURES = TESTS / "keras_import" / "fixtures"
TRAILER_BYTES = 16
IDLE_OPTIONS = re.compile(
    "initializer|regularizer|constraint|dropout|registered_name|(build|compile|quantization)_config"
)


def bytecode(kiln):
    for case in json.loads((TESTS / "python" / "bytecode_results.json").read_text())["cases"]:
        counts = len(case["closure"] or ()) | len(case["defaults"] or ()) << 2 | case["takes_x"] << 4
        yield bytes([counts]) + bytes.fromhex(case["code"])


def formula(kiln):
    for formulas, *_ in json.loads((TESTS / "python" / "library_results.json").read_text())["cases"]:
        yield from map(str.encode, formulas)


def listing(kiln, weights):
    """The helper's records for the bytes of an HDF5 file."""
    source, result = kiln.folder / "weights.h5", kiln.folder / "listing"
    source.write_bytes(weights)
    with source.open("rb") as stdin, result.open("wb") as stdout:
        subprocess.run([kiln.build / "kiln-hdf5", "--list", str(len(weights))], stdin=stdin, stdout=stdout, check=True)
    return result.read_bytes()[:-TRAILER_BYTES]


def trimmed(value):
    """Leaves out what the importer never reads, so that mutations land on what it does."""
    if isinstance(value, dict):
        kept = {key: trimmed(item) for key, item in value.items() if not IDLE_OPTIONS.search(key)}
        return "float32" if kept.get("class_name") == "DTypePolicy" else kept
    return [trimmed(item) for item in value] if isinstance(value, list) else value


def name_of(layer):
    return layer.get("name", layer["config"].get("name"))


def parts_of(model):
    """One small model for each output of a large one."""
    config = model["config"]
    if "output_layers" not in config or isinstance(config["output_layers"], list) and len(config["layers"]) < 8:
        yield model
        return
    layers = {name_of(layer): layer for layer in config["layers"]}
    ports = [config[side] for side in ("input_layers", "output_layers")]
    inputs, outputs = (list(side.values()) if isinstance(side, dict) else side for side in ports)
    for output in [outputs] if isinstance(outputs[0], str) else outputs:
        needed = [output[0]]
        for name in needed:
            words = re.findall(r'"([^"]*)"', json.dumps(layers[name]["inbound_nodes"]))
            needed += [word for word in dict.fromkeys(words) if word in layers and word not in needed]
        kept = {
            "layers": [layer for name, layer in layers.items() if name in needed],
            "input_layers": [
                port for port in ([inputs] if isinstance(inputs[0], str) else inputs) if port[0] in needed
            ],
            "output_layers": [output],
        }
        yield {**model, "config": kept}


def groups_of(model):
    """Each layer's group in a .keras file."""
    seen, groups = collections.Counter(), {}
    for layer in model["config"]["layers"]:
        if "keras.src.ops" not in (layer.get("module") or ""):
            kind = layer["class_name"].replace("GroupQuery", "GroupedQuery")
            kind = re.sub("(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", kind).lower()
            groups[name_of(layer)] = f"layers/{kind}_{seen[kind]}".removesuffix("_0")
            seen[kind] += 1
    return groups


def weights_of(part, model, file):
    """A file with only the weights of a part of the model."""
    import h5py

    data = io.BytesIO()
    with h5py.File(data, "w") as small:
        if "model_weights" in file:
            listed = file["model_weights"]
            names = [name_of(layer) for layer in part["config"]["layers"] if name_of(layer) in listed]
            small.attrs.update({**listed.attrs, "layer_names": names})
            for name in names:
                listed.copy(name, small)
        else:
            small.create_group("vars")
            whole = groups_of(model)
            for name, group in groups_of(part).items():
                if whole[name] in file:
                    file.copy(whole[name], small, group)
    return data.getvalue()


def opened(path):
    """The architecture, with the version that saved it, and the bytes of the weights."""
    import h5py

    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            model, about = (json.loads(archive.read(f"{name}.json")) for name in ("config", "metadata"))
            return {**model, "keras_version": about["keras_version"]}, archive.read("model.weights.h5")
    with h5py.File(path) as file:
        version = file.attrs["keras_version"]
        version = version.decode() if isinstance(version, bytes) else version
        return {**json.loads(file.attrs["model_config"]), "keras_version": version}, path.read_bytes()


def keras(kiln):
    import h5py

    for weights in FIXTURES.glob("*.weights.*"):
        for path in FIXTURES.glob(weights.name.split(".weights")[0] + ".[jy][sa]*"):
            yield path.read_bytes() + b"\0" + listing(kiln, weights.read_bytes())
    for path in sorted([*FIXTURES.iterdir(), *(TESTS / "python" / "models").iterdir()]):
        if path.suffix not in (".h5", ".keras") or re.search("weights|repacked|bfloat", path.name):
            continue
        model, weights = opened(path)
        with h5py.File(io.BytesIO(weights)) as file:
            for part in parts_of(model):
                text = json.dumps(trimmed(part), separators=(",", ":")).encode()
                yield text + b"\0" + listing(kiln, weights if part is model else weights_of(part, model, file))

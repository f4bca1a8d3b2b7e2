"""Runs a graph that tf_cases.py saved, and compares every result."""

from pathlib import Path

import numpy as np

FIXTURES = Path(__file__).parent / "fixtures"


def is_close(got, want):
    if got.shape != want.shape:
        return False
    if want.dtype.kind != "f":
        return np.array_equal(got, want)
    scale = np.median(np.abs(want[np.isfinite(want)])) if np.isfinite(want).any() else 0
    return np.allclose(got, want, rtol=1e-4, atol=1e-5 * max(scale, 1), equal_nan=True)


def check_cases(kiln, path, model=None):
    """`model` is a plan to run in place of the graph."""
    with np.load(path.with_suffix(".npz")) as arrays:
        feeds = {name[3:]: arrays[name] for name in arrays if name.startswith("in/")}
        wanted = {name[4:]: arrays[name] for name in arrays if name.startswith("out/")}
    flags = [] if model else ["--outputs", ",".join(wanted)]
    got = kiln.predict(model or path.with_suffix(".pb"), feeds, "--device", "cpu", *flags)
    assert wanted
    assert list(got) == list(wanted)
    wrong = {name: (got[name], want) for name, want in wanted.items() if not is_close(got[name], want)}
    assert not wrong, f"wrong: {', '.join(wrong)}; the first is\n{next(iter(wrong.values()))}"
    assert [name for name in got if (got[name].dtype.kind == "f") != (wanted[name].dtype.kind == "f")] == []


def freeze(tf, function, spec, path):
    """This also turns If and While into Switch and Merge, and inlines the calls."""
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    frozen = convert_variables_to_constants_v2(tf.function(function).get_concrete_function(spec))
    path.write_bytes(frozen.graph.as_graph_def().SerializeToString())

"""The Python package, with NumPy alone."""

import ctypes
import logging
import os
import pickle
import re
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import copy as shallow_copy
from copy import deepcopy

import numpy as np
import pytest
from kilnrt_support import DEMO, EXPECTED, IMAGES, ROOT, import_kilnrt, pictures, run, samples
from PIL import Image

kilnrt = import_kilnrt()
MODEL, X = DEMO / "fashion.h5", samples()
GRAPHS = ROOT / "tests/tf_import/fixtures"
QUICK = {"device": "cpu", "tune": "none", "threads": 1}


@pytest.fixture(scope="module")
def engine():
    return kilnrt.build(MODEL, preprocess="tf", labels=DEMO / "labels.txt", batch=[1, 4], **QUICK)


@pytest.fixture
def pair(tmp_path):
    """A graph with the inputs a and b, and the outputs a - b and a * b."""
    shape = 'attr { key: "shape" value { shape { dim { size: -1 } dim { size: 2 } } } }'
    nodes = [f'name: "{name}" op: "Placeholder" {shape}' for name in "ab"]
    nodes += [f'name: "{op.lower()}" op: "{op}" input: ["a", "b"]' for op in ("Sub", "Mul")]
    (tmp_path / "pair.pbtxt").write_text("".join(f"node {{ {node} }}\n" for node in nodes))
    return tmp_path / "pair.pbtxt"


def test_the_structs_are_laid_out_as_in_the_headers():
    lines = [f"#include <{path.relative_to(ROOT / 'include')}>" for path in (ROOT / "include").rglob("*.h")]
    for name, kind in vars(kilnrt._structs).items():
        if (
            name[0] != "_"
            and isinstance(kind, type)
            and issubclass(kind, ctypes.Structure)
            and hasattr(kind, "_fields_")
        ):
            struct = "kiln" + re.sub("([A-Z])", r"_\1", name).lower()
            lines.append(f'_Static_assert(sizeof({struct}) == {ctypes.sizeof(kind)}, "{name}");')
            for field, member in kind._fields_:
                place = f"offsetof({struct}, {field}) == {getattr(kind, field).offset}"
                size = f"sizeof((({struct} *)0)->{field}) == {ctypes.sizeof(member)}"
                lines.append(f'_Static_assert({place} && {size}, "{field}");')
    assert len(lines) > 150
    run("cc", "-fsyntax-only", "-I", ROOT / "include", "-x", "c", "-", input="\n".join(lines))


def test_predict_takes_any_array(kiln, engine):
    assert engine.inputs[0].shape == (None, 28, 28, 1)
    first = engine.predict(X)
    for x in (X.astype(np.float64), X.astype(">f4"), np.asfortranarray(X), X.tolist(), [X], {engine.inputs[0].name: X}):
        kiln.assert_close(engine(x), EXPECTED)
    kiln.assert_close(engine.predict(X[::-3]), EXPECTED[::-3])
    kiln.assert_close(first, EXPECTED)  # later calls have left it alone
    assert engine.predict(X[:0]).shape == (0, 10)
    out = np.empty((10, 10), np.float64)
    assert engine.predict(X, out=out) is out
    kiln.assert_close(out, EXPECTED)


def test_several_inputs_and_outputs(pair):
    engine, a, b = kilnrt.build(pair, **QUICK), np.float32([[5, 7]]), np.int64([[2, 3]])
    for x in ([a, b], (a, b), {"b": b, "a": a}):
        assert [y.tolist() for y in engine.predict(x)] == [[[3, 4]], [[10, 21]]]
    assert kilnrt.build(pair, outputs="sub", set={"b": [1, 2]}, shape={"a": (1, 2)}, **QUICK)(a).tolist() == [[4, 5]]
    assert kilnrt.verify(pair, [a, b], expect=[a - b, a * b], **QUICK)["passed"]
    assert not kilnrt.verify(engine, {"a": a, "b": b}, expect={"sub": a, "mul": a * b})["passed"]
    for x in (a, [a], {"a": a, "c": b}):
        with pytest.raises(kilnrt.ArgumentError, match="inputs"):
            engine.predict(x)


def test_an_input_may_have_any_name(pair):
    pair.write_text(pair.read_text().replace('"a"', '"file"'))
    data = {"file": np.float32([[5, 7]]), "b": np.float32([[2, 3]])}
    assert kilnrt.verify(pair, data, expect={"sub": [[3, 4]], "mul": [[10, 21]]}, **QUICK)["passed"]


def test_images_and_frames(kiln, engine):
    grey = pictures()
    kiln.assert_close(engine.predict_images(IMAGES), EXPECTED)
    mixed = [IMAGES[0], grey[1], Image.fromarray(grey[2]).convert("P"), np.dstack([grey[3]] * 3)]
    kiln.assert_close(engine.predict_images(mixed), EXPECTED[:4])
    strip, boxes = np.hstack(grey), [(28 * index, 0, 28, 28) for index in range(10)]
    kiln.assert_close(engine.predict_frame(strip, boxes), EXPECTED)
    kiln.assert_close(engine.predict_frame(strip[:, 28:56]), EXPECTED[1:2])
    kiln.assert_close(engine.predict_frame(np.dstack([strip] * 3)[..., ::-1], boxes, "bgr"), EXPECTED)
    assert engine.predict_frame(np.zeros((42, 28), np.uint8), pixels="nv12").shape == (1, 10)
    assert engine.predict_frame(strip, []).shape == (0, 10)


def test_a_lone_picture_is_a_batch_of_one(kiln, engine):
    grey = pictures()[0]
    deep = Image.fromarray(grey.astype(np.uint16) * 257)
    for picture in (IMAGES[0], grey, grey[..., None], np.dstack([grey] * 3), Image.fromarray(grey), deep):
        kiln.assert_close(engine.predict_images(picture), EXPECTED[:1])
    kiln.assert_close(engine.predict_images(np.stack(pictures())), EXPECTED)
    with pytest.raises(kilnrt.ShapeError, match="float32"):
        engine.predict_images(Image.fromarray(grey.astype(np.float32)))


def test_plans_as_files_bytes_and_pickles(kiln, engine, tmp_path):
    engine.save(tmp_path / "model.plan")
    for copy in (
        kilnrt.load(tmp_path / "model.plan"),
        kilnrt.load(engine.to_bytes()),
        pickle.loads(pickle.dumps(engine)),
    ):
        assert copy.outputs == engine.outputs
        assert len(copy.outputs[0].labels) == 10
        kiln.assert_close(copy.predict_images(IMAGES), EXPECTED)


def test_threads_share_an_engine_and_a_context(kiln, engine):
    for runner in (engine, engine.context()):
        with ThreadPoolExecutor(8) as pool:
            results = pool.map(lambda count, runner=runner: runner.predict(X[:count]), [1, 2, 5, 10] * 20)
        for result in results:
            kiln.assert_close(result, EXPECTED[: len(result)])


def test_state_belongs_to_the_engine_or_a_context(kiln):
    engine, runs = kilnrt.build(GRAPHS / "stateful", **QUICK), np.load(GRAPHS / "stateful_runs.npy")
    runners = [engine, engine.context(), engine.context()]
    for _ in range(2):
        for x, want in runs:
            for runner in runners:
                kiln.assert_close(runner.predict(x), want)
        for runner in runners:
            runner.reset()


def test_threads_share_the_state_of_an_engine(kiln):
    engine, x = kilnrt.build(GRAPHS / "stateful", **QUICK), np.load(GRAPHS / "stateful_runs.npy")[0][0]
    alone = engine.context()
    want = [alone.predict(x) for _ in range(400)]
    with ThreadPoolExecutor(8) as pool:
        got = list(pool.map(engine.predict, [x] * len(want)))
    assert sorted(y.tobytes() for y in got) == sorted(y.tobytes() for y in want)


def test_calibration_from_arrays_and_iterators(engine):
    name = engine.inputs[0].name
    sources = [X, {name: X}, (X[start : start + 4] for start in (0, 4, 8)), iter([{name: X[:5]}, {name: X[5:]}])]
    engines = [kilnrt.build(MODEL, precision="int8", calibrate=data, tolerance=0.5, **QUICK) for data in sources]
    results = [built.predict(X) for built in engines]
    assert engines[0].precision == "int8"
    assert all(np.array_equal(result, results[0]) for result in results)
    assert 0 < np.abs(results[0] - EXPECTED).mean() < 0.02


def test_reports(engine):
    for subject in (MODEL, engine):
        report = kilnrt.inspect(subject)
        assert (report["problem"], report["outputs"][0]["shape"], report["inputs"][0]["type"]) == (
            None,
            [None, 10],
            "float32",
        )
        assert any(layer["flops"] > 0 for layer in report["layers"])
    assert "--set keep_prob=1" in kilnrt.inspect(GRAPHS / "frozen.pb")["problem"]
    verdict = kilnrt.verify(MODEL, X, expect=EXPECTED, precision="fp16", **QUICK)
    assert verdict["passed"] is True
    assert 1e-6 < verdict["outputs"][0]["expect_error"] < 2e-2
    timing = kilnrt.bench(engine, batch=4, seconds=0.02, profile=True)
    assert (timing["batch"], timing["precision"], timing["device"]) == (4, "fp32", "cpu")
    assert timing["latency_ms"]["median"] > 0
    assert any(step["layers"] for step in timing["steps"])


def rounded(report, timed=()):
    """With the digits that the command prints, and with 0 for what differs from run to run."""
    if isinstance(report, dict):
        return {key: 0 if key in timed else rounded(value, timed) for key, value in report.items()}
    if isinstance(report, list):
        return [rounded(value, timed) for value in report]
    return float(f"{report:.9g}") if isinstance(report, float) else report


def test_reports_equal_the_commands_json(kiln, tmp_path):
    plan, frozen = tmp_path / "model.plan", GRAPHS / "frozen.pb"
    kilnrt.build(MODEL, precision="fp16", labels=DEMO / "labels.txt", **QUICK).save(plan)
    for subject in (MODEL, plan, frozen):
        assert rounded(kilnrt.inspect(subject)) == kiln.json("inspect", subject, "--json", status=(0, 1))
    np.save(tmp_path / "x.npy", X)
    verdict = kilnrt.verify(plan, tmp_path / "x.npy", tolerance=1e-9, threads=1)
    assert verdict["first_wrong_layer"]
    assert rounded(verdict) == kiln.json("verify", plan, "x.npy", "--tolerance=1e-9", "--threads=1", "--json", status=1)
    timed = ("compute_ms", "median", "p90", "p99", "samples_per_second", "host_samples_per_second", "ms")
    (row,) = kiln.json("bench", plan, "--seconds=0.01", "--threads=1", "--profile", "--json")
    assert rounded(kilnrt.bench(plan, seconds=0.01, threads=1, profile=True), timed) == rounded(row, timed)


def test_verify_takes_lists_as_predict_does(engine):
    assert kilnrt.verify(engine, list(X), expect=list(EXPECTED), tolerance=1e-3)["samples"] == len(X)
    assert kilnrt.verify(engine, [X], expect=[EXPECTED])["samples"] == len(X)


def test_verify_does_not_pass_what_it_could_not_compare(engine, caplog):
    holed = EXPECTED.copy()
    holed[0] = np.nan
    assert not kilnrt.verify(engine, X, expect=holed)["passed"]
    assert "10 of the 100 expected results are NaN or infinite" in caplog.text
    with pytest.raises(kilnrt.AccuracyError, match="none of the expected results is finite"):
        kilnrt.verify(engine, X, expect=EXPECTED * np.nan)
    with pytest.raises(kilnrt.AccuracyError, match="none of the FP32 results is finite"):
        kilnrt.verify(engine, X * np.nan)


def test_what_is_built_refuses_build_options(engine, tmp_path):
    engine.save(tmp_path / "model.plan")
    for built in (engine, tmp_path / "model.plan"):
        for call in (kilnrt.inspect, kilnrt.verify, kilnrt.bench):
            with pytest.raises(TypeError, match="already built, so it takes no precision"):
                call(built, precision="fp16")
        with pytest.raises(TypeError, match="already built, so it takes no precision"):
            kilnrt.export(built, tmp_path / "model.onnx", precision="fp16")


def test_labels_for_each_output(tmp_path):
    (tmp_path / "wide.txt").write_text("near\nfar\n")
    for wide in (tmp_path / "wide.txt", ["near", "far"], {"far": 1, "near": 0}):
        built = kilnrt.build(ROOT / "tests/cli/fixtures/pair.h5", labels={"narrow": ["gap"], "wide": wide}, **QUICK)
        assert [port.labels for port in built.outputs] == [("near", "far"), ("gap",)]


def test_no_pickle_or_copy_loses_recurrent_state():
    built, (x, y) = kilnrt.build(GRAPHS / "stateful", **QUICK), np.load(GRAPHS / "stateful_runs.npy")[0]
    for duplicate in (lambda it: pickle.loads(pickle.dumps(it)), shallow_copy, deepcopy):
        np.testing.assert_allclose(duplicate(built).predict(x), y, atol=1e-5)
        built.predict(x)
        for holder in (built, built.context()):
            with pytest.raises(kilnrt.UnsupportedError, match="state"):
                duplicate(holder)
        built.reset()


def test_nothing_is_written_over_a_source_or_another_model(tmp_path):
    shutil.copytree(GRAPHS / "stateful", tmp_path / "saved")
    shutil.copy(DEMO / "labels.txt", tmp_path)
    graph, labels, other = tmp_path / "own.pb", tmp_path / "labels.txt", tmp_path / "saved/saved_model.pb"
    kilnrt.export(MODEL, graph)
    built = kilnrt.build(graph, labels=labels, **QUICK)
    before = [path.read_bytes() for path in (graph, labels, other)]
    for write in (
        lambda: built.save(graph),
        lambda: built.save(labels),
        lambda: built.save(other),
        lambda: kilnrt.export(built, graph),
        lambda: kilnrt.export(graph, graph),
        lambda: kilnrt.export(tmp_path / "saved", other),
    ):
        with pytest.raises(kilnrt.FileError, match="would replace"):
            write()
    assert [path.read_bytes() for path in (graph, labels, other)] == before
    built.save(tmp_path / "m.plan")
    kilnrt.load(tmp_path / "m.plan").save(tmp_path / "m.plan")


def test_one_set_of_options_serves_every_function(tmp_path):
    kilnrt.export(MODEL, tmp_path / "plain.onnx")
    kilnrt.export(MODEL, tmp_path / "m.onnx", preprocess="tf", calibrate=X)
    assert (tmp_path / "m.onnx").read_bytes() == (tmp_path / "plain.onnx").read_bytes()
    assert kilnrt.verify(MODEL, [X], precision="fp16", **QUICK)["passed"]


def test_labels_keep_their_places():
    names = [f"{9 - place} stars" for place in range(10)]
    by_number = {place: names[place] for place in reversed(range(10))}
    for labels in (names, by_number, {name: np.int64(place) for place, name in by_number.items()}):
        assert kilnrt.build(MODEL, labels=labels, **QUICK).outputs[0].labels == tuple(names)


def test_export(kiln, engine, tmp_path):
    for source in (MODEL, engine):
        kilnrt.export(source, tmp_path / "model.pb")
        kiln.assert_close(kilnrt.build(tmp_path / "model.pb", **QUICK).predict(X), EXPECTED)
    kilnrt.export(MODEL, tmp_path / "python.onnx", opset=11)
    kiln("export", MODEL, "--opset", "11", "-o", "command.onnx")
    assert (tmp_path / "python.onnx").read_bytes() == (tmp_path / "command.onnx").read_bytes()
    with pytest.raises(kilnrt.ArgumentError, match=".onnx or .pb"):
        kilnrt.export(MODEL, tmp_path / "model.uff")


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda _: kilnrt.load("missing.plan"), kilnrt.FileError, "missing.plan"),
        (lambda _: kilnrt.load(b"not a plan"), kilnrt.FormatError, "plan"),
        (lambda _: kilnrt.build(GRAPHS / "frozen.pb", **QUICK), kilnrt.UnsupportedError, "dropout"),
        (lambda _: kilnrt.build(MODEL, device="cuda:99"), kilnrt.DeviceError, "cuda:99"),
        (lambda _: kilnrt.build(MODEL, precision="fp8"), kilnrt.ArgumentError, "fp32, fp16, int8"),
        (lambda _: kilnrt.build(MODEL, batch=0), kilnrt.ArgumentError, "batch=0"),
        (lambda _: kilnrt.build(MODEL, precison="fp16"), TypeError, "precison"),
        (lambda _: kilnrt.build(3), TypeError, "path or a Keras model"),
        (lambda engine: engine.predict(X[:, 1:]), kilnrt.ShapeError, "10x27x28x1"),
        (lambda engine: engine.predict(X.astype(complex)), kilnrt.ShapeError, "complex"),
        (lambda engine: engine.predict(X, out=np.empty((10, 9))), kilnrt.ArgumentError, "shape"),
        (lambda engine: engine.predict(X, out=np.empty((10, 10)).T), kilnrt.ArgumentError, "contiguous"),
        (lambda engine: engine.predict_frame(X[0]), kilnrt.ShapeError, "uint8"),
        (lambda engine: engine.predict_frame(pictures()[0], [0.5, 0, 1, 1]), kilnrt.ShapeError, "four integers"),
        (lambda engine: engine.predict_images([DEMO / "labels.txt"]), kilnrt.FormatError, "labels.txt"),
    ],
)
def test_failures_are_specific_and_harmless(kiln, engine, call, kind, words):
    with pytest.raises(kind, match=words):
        call(engine)
    kiln.assert_close(engine.predict(X), EXPECTED)


def test_ctrl_c_stops_a_build():
    whole, stopped = [], []
    options = {"precision": "int8", "calibrate": X, "tolerance": 0.5, **QUICK}
    kilnrt.build(MODEL, progress=lambda *step: whole.append(step), **options)

    def interrupt(*step):
        stopped.append(step)
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        with pytest.raises(KeyboardInterrupt):
            kilnrt.build(MODEL, progress=interrupt, **options)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    assert 0 < len(stopped) < len(whole)


def test_a_build_in_another_thread_logs(caplog):
    thread = threading.Thread(target=kilnrt.build, args=[GRAPHS / "ops/normalization.pb"], kwargs=QUICK)
    thread.start()
    thread.join()
    assert any(level == logging.WARNING and "training mode" in text for _, level, text in caplog.record_tuples)

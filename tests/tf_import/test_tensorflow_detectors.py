"""A small detector as its users meet it: printed, saved, verified, timed, in reduced precision and from Python."""

import sys

import numpy as np
import pytest

pytestmark = pytest.mark.frameworks
SIDE, CLASSES = 12, 2
RANDOM = np.random.default_rng(0)
STEM, HEAD = (
    np.float32(RANDOM.normal(0, 0.3, (3, 3, 3, 16))),
    np.float32(RANDOM.normal(0, 0.1, (3, 3, 16, 4 + CLASSES))),
)
# The second is so dark that nothing is found in it.
PICTURES = np.float32(RANDOM.random((3, 1, SIDE, SIDE, 3)) * np.reshape([1, 0, 1], (3, 1, 1, 1, 1)))


def detect(tf, image):
    features = tf.nn.relu(tf.nn.conv2d(image, STEM, 2, "SAME"))
    rows = tf.reshape(tf.nn.conv2d(features, HEAD, 1, "SAME"), [-1, 4 + CLASSES])
    corners = np.float32(np.indices((SIDE // 2, SIDE // 2)).reshape(2, -1).T) + rows[:, :2]
    boxes, scores = (
        tf.concat([corners, corners + 2 * tf.exp(rows[:, 2:4])], 1),
        tf.reduce_max(tf.sigmoid(rows[:, 4:]), 1),
    )
    kept = tf.image.non_max_suppression(boxes, scores, 20, 0.3, 0.55)
    return {"boxes": tf.gather(boxes, kept), "scores": tf.gather(scores, kept)}


def save(folder, function, shape=(1, SIDE, SIDE, 3)):
    import tensorflow as tf

    spec = tf.TensorSpec(shape, name="image")
    concrete = tf.function(lambda image: function(tf, image)).get_concrete_function(spec)
    tf.saved_model.save(tf.Module(), str(folder), concrete)
    return concrete


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    """The model's folder, and TensorFlow's results for each picture."""
    folder = tmp_path_factory.mktemp("detector")
    function = save(folder, detect)
    results = [{name: y.numpy() for name, y in function(picture).items()} for picture in PICTURES]
    assert [len(result["scores"]) > 0 for result in results] == [True, False, True]
    return folder, results


def joined(results):
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}


def test_each_run_is_printed_at_its_true_shape_and_saved_with_its_number_of_rows(kiln, detector):
    model, results = detector
    for index, picture in enumerate(PICTURES):
        np.save(kiln.folder / f"{index}.npy", picture)
    printed = kiln.json("run", model, "0.npy", "1.npy", "2.npy", "--device=cpu", "--json", "--save=all.npz")
    saved = np.load(kiln.folder / "all.npz")
    for name, want in joined(results).items():
        kiln.assert_close(saved[name], want)
        assert list(saved[f"{name}@rows"]) == [len(result[name]) for result in results]
        assert printed[1]["outputs"][name] == []
        kiln.assert_close(printed[2]["outputs"][name], results[2][name])


def test_verify_compares_the_rows_of_all_samples(kiln, detector):
    model, results = detector
    np.save(kiln.folder / "pictures.npy", PICTURES[:, 0])
    words = ("verify", model, "pictures.npy", "--device=cpu", "--tune=none", "--expect=want.npz")
    np.savez(kiln.folder / "want.npz", **joined(results))
    kiln(*words)
    np.savez(kiln.folder / "want.npz", **{name: rows[:-1] for name, rows in joined(results).items()})
    assert "its size is not that of the expected results" in kiln.fails(*words, status=(1, 3))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 1e-2), ("int8", 1e-1)])
def test_reduced_precision_is_measured_before_suppression(kiln, detector, precision, tolerance):
    model, results = detector
    np.save(kiln.folder / "pictures.npy", np.float32(RANDOM.random((20, SIDE, SIDE, 3))))
    words = ("--device=cpu", "--tune=none", "--precision", precision, "--calibrate=pictures.npy", "-o", "model.plan")
    notes = kiln("build", model, *words).stderr
    assert "tensors that enter suppression" in notes
    check = kiln.json("inspect", "model.plan", "--json")["plan"]["guard"]
    assert 0 < check["error"] <= tolerance
    assert check["reduced_share"] > 0
    got = kiln.predict("model.plan", PICTURES[0])
    kiln.assert_close(got["scores"][:1], results[0]["scores"][:1], tolerance)
    assert kiln.predict("model.plan", PICTURES[1])["boxes"].shape == (0, 4)


def test_a_loop_before_the_network_may_also_feed_what_follows_suppression(kiln):
    """Object detection libraries resize each image in a loop, which also gives numbers that place the boxes."""

    def shifted(tf, image):
        def prepare(one):
            return one / tf.reduce_max(one), tf.argmax(one[0, :, 0], output_type=tf.int32)

        images, shifts = tf.map_fn(prepare, image, fn_output_signature=(tf.float32, tf.int32))
        found = detect(tf, images[:1])
        return found | {"shifted": tf.range(tf.size(found["scores"])) + shifts[0]}

    function = save(kiln.folder / "model", shifted, (None, SIDE, SIDE, 3))
    kiln("build", "model", "--device=cpu", "--tune=none", "--precision=fp16", "-o", "model.plan")
    assert kiln.json("inspect", "model.plan", "--json")["plan"]["guard"]["reduced_share"] > 0
    got = kiln.predict("model.plan", PICTURES[0])
    for name, want in function(PICTURES[0]).items():
        kiln.assert_close(got[name][:1], want.numpy()[:1], 1e-2)


def test_bench_times_it(kiln, detector):
    (row,) = kiln.json("bench", detector[0], "--device=cpu", "--tune=none", "--seconds=0.05", "--profile", "--json")
    assert row["error"] < 1e-4
    assert "suppress" in [step["kernel"] for step in row["steps"]]


def test_the_height_of_a_lone_image_is_no_batch(kiln):
    def brightest(tf, image):
        features = tf.nn.conv2d(image[None], STEM, 2, "SAME")
        return {"features": tf.boolean_mask(features, features > 1)}

    save(kiln.folder / "model", brightest, (None, None, 3))
    (row,) = kiln.json("bench", "model", "--device=cpu", "--tune=none", "--seconds=0.05", "--sizes=H=8,W=6", "--json")
    assert (row["batch"], row["sizes"]) == (1, "H=8,W=6")


def test_a_plan_for_another_gpu_says_that_it_has_no_self_test(kiln, detector, monkeypatch):
    monkeypatch.setenv("KILN_CUDA_NVRTC", str(kiln.build / "libstandin-orin.so"))
    words = ("build", detector[0], "--target=orin", "-o", "model.plan")
    assert "has no self-test" in kiln(*words, "--precision=fp16").stderr
    assert "has no self-test" not in kiln(*words, "--precision=fp32").stderr


def test_a_model_that_needs_a_detection_builds_and_fails_only_the_runs_that_have_none(kiln, detector):
    save(kiln.folder / "model", lambda tf, image: {"best": detect(tf, image)["boxes"][0]})
    kiln("build", "model", "--device=cpu", "--tune=none", "-o", "model.plan")
    kiln.assert_close(kiln.predict("model.plan", PICTURES[0])["best"], detector[1][0]["boxes"][0])
    np.save(kiln.folder / "dark.npy", PICTURES[1])
    assert "sizes that the data gives" in kiln.fails("run", "model.plan", "dark.npy")


def test_a_model_that_cannot_run_on_noise_has_no_self_test(kiln):
    save(kiln.folder / "model", lambda tf, image: {"first": tf.boolean_mask(image, image > 2)[0]})
    assert "has no self-test" in kiln("build", "model", "--device=cpu", "--tune=none", "-o", "model.plan").stderr
    assert kiln.predict("model.plan", PICTURES[0] + 3)["first"] == PICTURES[0].flat[0] + np.float32(3)


def test_python_gets_arrays_of_their_true_shapes(kiln, detector, monkeypatch):
    monkeypatch.setenv("KILN_LIBRARY_PATH", str(kiln.build))
    monkeypatch.setattr(sys, "path", [str(kiln.root / "python"), *sys.path])
    import kilnrt

    model, results = detector
    engine = kilnrt.build(model, device="cpu", tune="none")
    assert [port.shape for port in engine.outputs] == [(None, 4), (None,)]
    for (boxes, scores), want in zip([engine(picture) for picture in PICTURES], results):
        kiln.assert_close(boxes, want["boxes"])
        kiln.assert_close(scores, want["scores"])
    with pytest.raises(kilnrt.ArgumentError, match="depends on the data"):
        engine.predict(PICTURES[0], out=[np.empty((20, 4), np.float32), np.empty(20, np.float32)])

"""One engine at many sizes from Python, against Keras."""

import numpy as np
import pytest
from kilnrt_support import import_kilnrt

kilnrt = import_kilnrt()
pytestmark = pytest.mark.frameworks
RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def keras():
    pytest.importorskip("tensorflow")
    return pytest.importorskip("keras")


@pytest.fixture(scope="module")
def u_net(keras):
    layers, image = keras.layers, keras.Input((None, None, 3), name="image")
    skip = layers.Conv2D(16, 3, padding="same", activation="relu")(image)
    small = layers.Conv2D(32, 3, padding="same", activation="relu")(layers.MaxPooling2D(4)(skip))
    joined = layers.Concatenate()([layers.Conv2DTranspose(16, 4, 4)(small), skip])
    return keras.Model(image, layers.Conv2D(2, 1, name="mask")(joined))


def test_arrays_of_any_size_that_the_rules_allow(kiln, u_net):
    engine = kilnrt.load(kilnrt.build(u_net, shape="NxHxWx3", device="cpu").to_bytes(), device="cpu")
    assert (engine.inputs[0].shape, engine.size_names["image"]) == ((None, None, None, 3), ("N", "H", "W", None))
    engine.prepare((2, 8, 20, 3))
    engine.context().prepare({"image": [1, 4, 4, 3]})
    for shape in [(2, 8, 20, 3), (1, 36, 4, 3), (3, 4, 4, 3)]:
        x = RANDOM.normal(size=shape).astype(np.float32)
        assert engine(x).shape == (*shape[:3], 2)
        kiln.assert_close(engine(x), u_net(x).numpy())
    for refused in (lambda: engine(np.zeros((1, 8, 10, 3))), lambda: engine.prepare((1, 8, 10, 3))):
        with pytest.raises(kilnrt.ShapeError, match="W must be a multiple of 4"):
            refused()


def test_frames_and_boxes_run_at_their_own_size(kiln, u_net):
    engine = kilnrt.build(u_net, shape="NxHxWx3", preprocess="unit", fit="pad:4", device="cpu")
    frame = RANDOM.integers(0, 256, (13, 18, 3), np.uint8)

    def want(*pictures):
        padded = [np.pad(x, [(0, -x.shape[0] % 4), (0, -x.shape[1] % 4), (0, 0)]) for x in pictures]
        return u_net(np.stack(padded).astype(np.float32) / 255).numpy()

    kiln.assert_close(engine.predict_frame(frame), want(frame))
    kiln.assert_close(engine.predict_images([frame[:7], frame[:8]]), want(frame[:7], frame[:8]))
    kiln.assert_close(
        engine.predict_frame(frame, [(2, 1, 8, 3), (9, 5, 6, 4)]), want(frame[1:4, 2:10], frame[5:9, 9:15])
    )
    with pytest.raises(kilnrt.ShapeError, match="one at a time"):
        engine.predict_frame(frame, [(0, 0, 4, 4), (0, 0, 8, 4)])


def test_recurrent_state_passes_between_runs_of_different_lengths(kiln, keras):
    steps = keras.Input(batch_shape=(1, None, 3))
    model = keras.Model(steps, keras.layers.LSTM(5, stateful=True, return_sequences=True)(steps))
    engine = kilnrt.build(model, shape="1xLx3", device="cpu")
    for length in (4, 1, 7, 4):
        x = RANDOM.normal(size=(1, length, 3)).astype(np.float32)
        kiln.assert_close(engine(x), model(x).numpy())

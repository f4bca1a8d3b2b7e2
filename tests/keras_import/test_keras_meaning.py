"""What a file only hints at: the user's own code, Keras's global state, and calls that reach beyond their layer."""

import numpy as np
import pytest

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]
RANDOM = np.random.default_rng(0)


@pytest.fixture
def keras():
    pytest.importorskip("tensorflow")
    return pytest.importorskip("keras")


@pytest.fixture(params=["keras", "tf_keras"])
def any_keras(request):
    pytest.importorskip("tensorflow")
    return pytest.importorskip(request.param)


@pytest.fixture
def planar_keras(any_keras):
    any_keras.backend.set_image_data_format("channels_first")
    yield any_keras
    any_keras.backend.set_image_data_format("channels_last")


def noise(*shape):
    return RANDOM.normal(size=shape).astype("float32")


def assert_agrees(kiln, model, x, *flags, file="m.keras"):
    model.save(kiln.folder / file)
    got = list(kiln.predict(file, x, "--device=cpu", *flags).values())
    want = model.predict_on_batch(x)
    for ours, theirs in zip(got, want if isinstance(want, (list, tuple)) else [want], strict=True):
        kiln.assert_close(ours, theirs)


def refusal(kiln, model, *flags, file="m.keras"):
    model.save(kiln.folder / file)
    return kiln.fails("build", file, *flags, "-o", "m.plan")


def test_own_functions_do_not_run_as_those_of_keras(kiln, keras):
    def leaky_relu(x):
        return keras.ops.leaky_relu(x, 0.01)

    def sigmoid(x):
        return keras.ops.sigmoid(2 * x)

    gru = keras.layers.GRU(2, recurrent_activation=sigmoid)
    model = keras.Sequential([keras.Input((3, 4)), keras.layers.Dense(4, leaky_relu), gru])
    assert '"leaky_relu" is a function from outside Keras' in refusal(kiln, model)
    assert '"sigmoid" is a function from outside Keras' in refusal(kiln, model, "--layer=leaky_relu=x")
    assert_agrees(kiln, model, noise(2, 3, 4), "--layer=leaky_relu=leaky_relu(x, 0.01)", "--layer=sigmoid=sigmoid(2*x)")


def test_own_classes_do_not_run_as_those_of_keras(kiln, keras):
    def own(base):
        return type(base.__name__, (base,), {})

    layers = keras.layers
    for inner in (
        own(layers.Dense)(2),
        layers.Dense(2, own(layers.ReLU)()),
        layers.RNN(own(layers.GRUCell)(2)),
        layers.TimeDistributed(own(layers.Dense)(2)),
        own(keras.Sequential)([layers.Dense(2)]),
    ):
        assert "Keras's own" in refusal(kiln, keras.Sequential([keras.Input((3, 4)), inner]))


def test_a_nested_subclass_runs_once_the_user_vouches_for_it(kiln, keras):
    class Mine(keras.Model):
        pass

    inner, x = keras.Input((4,)), keras.Input((4,))
    first = keras.layers.Dense(4, name="first")(x)
    model = keras.Model(x, Mine(inner, keras.layers.Dense(2)(inner))(first))
    assert "--layer 'Mine=Functional'" in refusal(kiln, model)
    kiln("build", "m.keras", "--outputs=first", "--device=cpu", "-o", "m.plan")
    assert_agrees(kiln, model, noise(2, 4), "--layer=Mine=Functional")


def test_weights_show_that_the_global_format_was_channels_first(kiln, planar_keras):
    keras = planar_keras
    prepare = keras.layers.Lambda(keras.applications.vgg16.preprocess_input)
    model = keras.Sequential([keras.Input((3, 4, 5)), prepare, keras.layers.Flatten(), keras.layers.Dense(2)])
    assert_agrees(kiln, model, noise(2, 3, 4, 5))


@pytest.mark.parametrize("any_keras", ["keras"], indirect=True)
def test_recorded_shapes_show_that_it_was(kiln, planar_keras):
    keras = planar_keras
    x = keras.Input((3, 3, 3))
    y = keras.ops.image.resize(keras.layers.Rescaling([1.0, 2.0, 3.0])(x), (4, 4))
    assert_agrees(kiln, keras.Model(x, keras.layers.ReLU()(y)), noise(2, 3, 3, 3))


def test_layers_that_are_channels_first_do_not_make_it_so(kiln, keras):
    x, pool = keras.Input((3, 3, 3)), keras.layers.GlobalMaxPooling2D(data_format="channels_first")
    assert_agrees(kiln, keras.Model(x, pool(keras.ops.image.resize(x, (4, 4)))), noise(2, 3, 3, 3))
    in_doubt = keras.Model(x, pool(keras.layers.Rescaling([1.0, 2.0, 3.0], name="scale")(x)))
    assert "global image_data_format, which the file does not record" in refusal(kiln, in_doubt)
    assert_agrees(kiln, in_doubt, noise(2, 3, 3, 3), "--layer=scale=x * [1, 2, 3]")


def test_dropout_that_is_called_for_training_is_refused_unless_it_drops_nothing(kiln, any_keras):
    x, layers = any_keras.Input((3, 4)), any_keras.layers
    for layer in (layers.Dropout(0.5), layers.GRU(2, dropout=0.5), any_keras.Sequential([layers.GaussianNoise(1.0)])):
        assert "training=True" in refusal(kiln, any_keras.Model(x, layer(x, training=True)))
    assert_agrees(kiln, any_keras.Model(x, layers.Dropout(0.0)(x, training=True)), noise(2, 3, 4))


def test_training_reaches_the_layers_that_it_reaches_in_keras(kiln, any_keras):
    x, norm = any_keras.Input((4,)), any_keras.layers.BatchNormalization
    first = norm()(x, training=True)
    second = norm()(first * 3 + 1)
    third = norm()(second * 3 + 1, training=False)
    model = any_keras.Model(x, norm()(third * 3 + 1))
    assert_agrees(kiln, model, noise(8, 4))


def test_a_mask_for_a_nested_model_reaches_the_layers_that_it_reaches_in_keras(kiln, any_keras):
    keras, layers = any_keras, any_keras.layers
    inner, x = keras.Input((3, 4)), keras.Input((3, 4))
    nested = keras.Model(inner, layers.GlobalAveragePooling1D()(inner))
    y = layers.Dense(4)(x)
    masked = layers.Dense(4)(layers.Dense(4)(nested(y, mask=x[:, :, 0] > 0)))
    x_values = noise(2, 3, 4)
    x_values[:, :, 0] = [1, -1, 1]
    assert_agrees(kiln, keras.Model(x, [masked, layers.GlobalAveragePooling1D()(y)]), x_values)


def test_an_index_outside_an_embedding_is_an_error_as_in_keras(kiln, any_keras):
    model = any_keras.Sequential([any_keras.Input((2,)), any_keras.layers.Embedding(10, 4, name="words")])
    assert_agrees(kiln, model, np.float32([[0, 9]]))
    model.export(str(kiln.folder / "exported"))
    np.save(kiln.folder / "x.npy", np.float32([[3, 10]]))
    with pytest.raises(Exception, match="is not in"):
        model.predict_on_batch(np.float32([[3, 10]]))
    for file in ("m.keras", "exported"):
        assert "has 10 entries" in kiln.fails("run", file, "x.npy", "--device=cpu", status=(1, 2))
        kiln("verify", file, "--device=cpu")


@pytest.mark.parametrize("file", ["m.h5", "m.keras"])
def test_lora(kiln, keras, file):
    layers = keras.layers
    adapted = [layers.Embedding(5, 4), layers.Conv1D(3, 2), layers.Dense(4, use_bias=False), layers.Dense(2)]
    nested = keras.Sequential([adapted[1], layers.Dense(3), adapted[2]])
    model = keras.Sequential([keras.Input((3,), dtype="int32"), adapted[0], nested, adapted[3]])
    for layer in adapted:
        layer.enable_lora(2, lora_alpha=3)
    model.set_weights([noise(*weight.shape) for weight in model.weights])
    assert_agrees(kiln, model, np.int32([[0, 4, 2]]), file=file)


@pytest.mark.parametrize(
    ("formula", "good", "want", "bad"),
    [
        ("take(x, cast(x[0, :1], 'int32'), 1)", -2, [[5]], -4),
        ("take_along_axis(x, cast(x[:, :1], 'int32'), 1)", 2, [[7]], 3),
        ("x[:, cast(x[0, 0], 'int32')]", -1, [7], 3),
        ("tf.gather_nd(x[0], cast(x[:, :1], 'int32'))", 1, [5], -1),
        ("scatter_update(x[0], cast(x[:, :1], 'int32'), x[0, 2:])[None]", 1, [[1, 7, 7]], 3),
        ("cast(x, 'int32') // cast(x[:, :1], 'int32')", 2, [[1, 2, 3]], 0),
        ("i = cast(x[0, 0], 'int32'); cond(i < 4, lambda: x[:, i], lambda: x[:, i - 8])", 9, [5], 3),
    ],
)
def test_a_formula_fails_for_an_index_out_of_range_or_a_divisor_of_zero(kiln, formula, good, want, bad):
    model = kiln.root / "tests/cli/fixtures/identity.h5"
    flags = ["--shape=1x1x1x3", f"--layer=same=x = x.reshape(1, 3); {formula}", "--device=cpu"]
    assert kiln.predict(model, np.float32([[[[good, 5, 7]]]]), *flags)["same"].tolist() == want
    np.save(kiln.folder / "bad.npy", np.float32([[[[bad, 5, 7]]]]))
    assert "same got an in" in kiln.fails("run", model, "bad.npy", *flags)


@pytest.mark.parametrize("passes", [True, False])
def test_a_formula_must_say_whether_it_passes_on_a_mask_that_is_used(kiln, any_keras, passes):
    class Twice(any_keras.layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.supports_masking = passes

        def call(self, x):
            return 2 * x

    L, ids = any_keras.layers, np.int32([[1, 2, 3, 0, 0]])
    source = any_keras.Input((5,), dtype="int32")
    doubled = Twice(name="twice")(L.Embedding(9, 4, mask_zero=True)(source))
    assert_agrees(kiln, any_keras.Model(source, L.Dense(2)(doubled)), ids, "--layer=twice=2 * x")
    formula = f"--layer=twice=output_mask = {'mask' if passes else None}; 2 * x"
    assert_agrees(kiln, any_keras.Model(source, L.LSTM(2)(doubled)), ids, formula)
    assert "output_mask" in kiln.fails("build", "m.keras", "--layer=twice=2 * x", "-o", "m.plan")

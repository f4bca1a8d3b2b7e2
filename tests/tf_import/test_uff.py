"""UFF files. The weights and the expected scores are those of a TensorFlow network."""

import numpy as np
import pytest
from tf_checks import FIXTURES
from tf_wire import field
from uff_files import Encoded, Uff, many_operations

DATA = dict(np.load(FIXTURES / "models.npz"))


def test_a_classifier_in_both_layouts(kiln):
    for is_planar in (False, True):
        uff = Uff()
        x, kernel, orders = uff.input(), DATA["conv"], ["N+C", "+CK"]
        if is_planar:
            x = uff.add("Transpose", x, permutation=[0, 3, 1, 2])
            kernel, orders = kernel.transpose(3, 2, 0, 1), ["NC+", "KC+"]
        y = uff.add("Conv", x, kernel, strides=[2, 2], implicit_padding="same", inputs_orders=orders)
        y = uff.add("Transpose", y, permutation=[0, 2, 3, 1]) if is_planar else y
        features = uff.add("Activation", uff.add("Binary", y, np.array(1, np.float32), func="sub"), func="relu")
        weights, order = (DATA["kernel"].T, "KC") if is_planar else (DATA["kernel"], "CK")
        y = uff.add("FullyConnected", uff.add("Flatten", features), weights, inputs_orders=["NC", order])
        scores = uff.add("Softmax", uff.add("Binary", DATA["bias"], y, func="add"), axis=0)
        kiln("build", uff.save(kiln, scores, features), "--shape", "Nx6x6x2", "--device", "cpu", "-o", "model.plan")
        got = kiln.predict("model.plan", DATA["images"])
        assert list(got) == [scores, features]
        kiln.assert_close(got[scores], DATA["scores"])
        kiln.assert_close(got[features], DATA["features"])


def test_the_other_operations_against_numpy(kiln):
    uff, wanted = many_operations(DATA["images"])
    got = kiln.predict(uff.save(kiln, *wanted), DATA["images"])
    for name, want in wanted.items():
        kiln.assert_close(got[name], want)


def test_what_cannot_run_is_listed(kiln):
    uff = Uff()
    y = uff.add("Activation", uff.add("_Split", uff.input(1, 4)), func="novel")
    y = uff.add("_NMS_TRT", uff.add("Flatten", y, mystery=1))
    message = kiln.fails("build", uff.save(kiln, y), "-o", "model.plan")
    for kind in ("UFF _Split", "UFF Activation novel", "UFF Flatten with the field mystery", "UFF _NMS_TRT"):
        assert f"({kind})" in message


@pytest.mark.parametrize(
    ("operation", "count", "fields", "words"),
    [
        ("Concat", 2, {"axis": [1]}, "UFF Concat with the field axis"),
        ("Reduce", 1, {"func": "sum", "axes": [0] * 16 + [1]}, "UFF Reduce with the field axes"),
        ("_Bucketize", 1, {"boundaries": Encoded(field(4, field(1, 0.5)))}, "with the field boundaries"),
        ("Softmax", 1, {"inputs_orders": Encoded(field(100, "gone"))}, "missing from the file"),
        ("Binary", 3, {"func": "add"}, "it has 3 inputs, and needs 2"),
    ],
)
def test_nothing_is_passed_over(kiln, operation, count, fields, words):
    uff = Uff()
    y = uff.add(operation, *[uff.input(1, 4)] * count, **fields)
    assert words in kiln.fails("build", uff.save(kiln, y), "-o", "model.plan")


def test_an_integer_may_stand_for_a_flag_or_a_real_number(kiln):
    uff, a = Uff(), np.float32([[1, -2], [3, 4]])
    x = uff.input(2, 2)
    leaky, product = uff.add("LeakyRelu", x, alpha=2), uff.add("_MatMul", x, x, transpose_b=1)
    got = kiln.predict(uff.save(kiln, leaky, product), a)
    kiln.assert_close(got[leaky], [[1, -4], [3, 4]])
    kiln.assert_close(got[product], a @ a.T)

"""Variables that a model updates as it runs: Kiln follows the update, or says that it cannot."""

import numpy as np
import pytest
from tf_bundle import END, HEADER, entry, tensor, write_checkpoint
from tf_wire import callee, constant, function, node, placeholder

X, SAVED = np.float32([10, 20]), np.float32([1, 2])
READ = [node("read", "ReadVariableOp", "v"), node("out", "Add", "a", "read")]
UPDATE = function("update", "av", [], node("set", "AssignVariableOp", "v", "a"))
NOTHING = function("nothing", "av", [])


def model(kiln, *nodes):
    write_checkpoint(kiln.folder / "weights", HEADER + entry(b"w", tensor([2], SAVED.tobytes())) + END, SAVED.tobytes())
    (kiln.folder / "graph.pbtxt").write_text("".join([placeholder("x", 2), *nodes]))
    return "graph.pbtxt", "--weights", "weights", "--outputs", "y", "--device", "cpu"


def calling(kiln, body, *library):
    """The function's arguments are the input, a, and the variable, v."""
    call = node("y", "StatefulPartitionedCall", "x", "w", f=callee("f"))
    return model(kiln, node("w", "VarHandleOp"), call, function("f", "av", ["out"], *body), *library)


def branches(condition):
    return node("if", "If", condition, "a", "v", then_branch=callee("update"), else_branch=callee("nothing"))


def test_a_gather_sees_the_update_before_it(kiln):
    update = node("add", "AssignAddVariableOp", "v", "a")
    file, *flags = calling(kiln, [update, constant("at", [1, 0]), node("out", "ResourceGather", "v", "at", "^add")])
    assert kiln.predict(file, X, *flags)["y"].tolist() == [22, 11]


@pytest.mark.parametrize(
    "update",
    [
        [constant("at", [1, 0]), node("set", "ResourceScatterUpdate", "v", "at", "a")],
        [node("call", "StatefulPartitionedCall", "a", "v", f=callee("update"))],
        [constant("axis", 0), node("sum", "Sum", "a", "axis"), branches("sum")],
    ],
    ids=["scatter", "call with no results", "branch with no results"],
)
def test_an_update_that_no_output_leads_to_is_not_lost(kiln, update):
    message = kiln.fails("build", *calling(kiln, READ + update, UPDATE, NOTHING), "-o", "model.plan")
    assert "w (VarHandleOp): the model updates it as it runs" in message


def test_an_update_in_a_branch_that_is_not_taken_does_not_count(kiln):
    file, *flags = calling(kiln, [*READ, constant("no", 0, dtype="DT_BOOL"), branches("no")], UPDATE, NOTHING)
    assert kiln.predict(file, X, *flags)["y"].tolist() == [11, 22]


ASSIGNMENT = [node("w", "VariableV2"), node("add", "AssignAdd", "w", "x"), node("group", "NoOp", "^add")]


@pytest.mark.parametrize("awaited", ["add", "group", "far"])
def test_a_tensorflow_1_assignment_that_matters_is_refused(kiln, awaited):
    far = [node("copy", "Identity", "x", "^group"), node("far", "Neg", "copy")]
    words = model(kiln, *ASSIGNMENT, *far, node("y", "Add", "x", "w", f"^{awaited}"))
    assert "read the variable w and also wait for add to assign to it" in kiln.fails("build", *words, "-o", "p")


def test_a_tensorflow_1_assignment_that_changes_no_result_is_left_out(kiln):
    unread = [node("u", "VariableV2"), node("count", "AssignAdd", "u", "x")]
    branch = [constant("no", 0, dtype="DT_BOOL"), node("if", "RefSwitch", "w", "no")]
    branch += [node("set", "Assign", "if:1", "x"), node("end", "Merge", "if", "set")]
    file, *flags = model(kiln, *ASSIGNMENT, *unread, *branch, node("y", "Add", "x", "w", "^count", "^end"))
    assert kiln.predict(file, X, *flags)["y"].tolist() == [11, 22]

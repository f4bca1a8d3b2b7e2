"""Seeds for ONNX: each case of the op tests."""

__all__ = ["onnx"]


def onnx(kiln):
    from onnx_op_cases import FAMILIES  # here, since it needs the onnx package and the other targets do not

    return (case.proto().SerializeToString() for family in FAMILIES for case in family())

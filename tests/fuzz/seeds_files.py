"""Seeds for the targets that read data files and plans."""

import io

import numpy as np

__all__ = ["npy"]


def npy(kiln):
    for kind in ("<f4", ">f8", "<f2", "|u1", ">i2", "<i8", "|b1"):
        for array in (np.zeros((), kind), np.ones((2, 3), kind), np.ones((2, 3, 2), kind, order="F")):
            file = io.BytesIO()
            np.save(file, array)
            yield file.getvalue()

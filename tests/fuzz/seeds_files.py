"""Seeds for the targets that read data files and plans."""

import io
import json
import struct

import numpy as np
from PIL import Image

__all__ = ["image", "labels", "npy", "plan"]


def npy(kiln):
    for kind in ("<f4", ">f8", "<f2", "|u1", ">i2", "<i8", "|b1"):
        for array in (np.zeros((), kind), np.ones((2, 3), kind), np.ones((2, 3, 2), kind, order="F")):
            file = io.BytesIO()
            np.save(file, array)
            yield file.getvalue()


def labels(kiln):
    names = (kiln.root / "demo/labels.txt").read_text().split()[:3] + ["café"]
    numbered = dict(enumerate(names))
    documents = (names, numbered, {"id2label": numbered}, {"0": ["n01", "cat"]}, {"cat": 1, "dog": 0})
    lines = ("\n".join(names), "\r\n".join(f"{number}: {name}" for number, name in numbered.items()))
    for text in (*lines, *map(json.dumps, documents)):
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"):
            yield text.encode(encoding)


def bitmap(bits, compression, table, pixels):
    """The kinds of BMP that Pillow does not write, at 4x2."""
    header = struct.pack("<IiiHHI20x", 40, 4, 2, 1, bits, compression) + table
    return b"BM" + struct.pack("<III", 14 + len(header) + len(pixels), 0, 14 + len(header)) + header + pixels


def image(kiln):
    picture = Image.open(kiln.root / "demo/images/bag.png").resize((9, 6))
    exif = Image.Exif()
    exif[0x10F], exif[0x112] = "camera", 6
    for order in "<>":
        exif.endian = order
        yield exif.tobytes()[6:]
    kinds = {"JPEG": "L RGB CMYK", "PNG": "1 L LA P RGB RGBA I;16", "BMP": "1 L P RGB RGBA", "PPM": "1 L RGB I;16"}
    for kind, modes in kinds.items():
        for index, mode in enumerate(modes.split()):
            file = io.BytesIO()
            picture.convert(mode).save(file, kind, exif=exif, progressive=index % 2)
            yield file.getvalue()
    yield bitmap(8, 1, bytes(range(16)), bytes((2, 1, 0, 2, 1, 0, 0, 0, 0, 3, 1, 2, 3, 0, 0, 1)))
    yield bitmap(4, 2, bytes(range(16)), bytes((4, 0x12, 0, 0, 0, 3, 0x12, 0x30, 0, 1)))
    yield bitmap(16, 3, struct.pack("<III", 0xF800, 0x7E0, 0x1F), bytes(range(16)))
    yield from (b"P1 2 2\n0 1 10", b"P2\n# grey\n2 1 15\n0 15", b"P3 1 1 1000 0 500 1000\n")


def plan(kiln):
    """The target's mutator makes plans of random graphs too."""
    for file in sorted((kiln.root / "tests/plans").glob("*.plan")):
        if file.stat().st_size < 1 << 15:
            yield file.read_bytes()

"""Data files past a limit are refused by its name, in little memory, and those just inside one are read."""

import io
import struct
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

MEMORY = 1 << 30
SIDE = 8192  # of the largest square image


def run_demo(kiln, file, status=1):
    plan = kiln.root / "tests/plans/format1-fp32.plan"
    return kiln("run", plan, file, "--device=cpu", "--threads=1", status=status, memory=MEMORY)


def png_chunk(tag, data):
    return struct.pack(">I", len(data)) + tag + data + struct.pack(">I", zlib.crc32(tag + data))


def png(width, height, extra=b"", surplus=0):
    """Black, at one bit a pixel, which is what packs best."""
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0))
    pixels = png_chunk(b"IDAT", zlib.compress(bytes((1 + (width + 7) // 8) * height + surplus)))
    return b"\x89PNG\r\n\x1a\n" + header + extra + pixels + png_chunk(b"IEND", b"")


def jpeg_segment(marker, *data):
    return bytes((0xFF, marker)) + struct.pack(">H", 2 + len(data)) + bytes(data)


def jpeg(width, height, scans=0):
    """Grey and progressive. After the first, each scan holds no more than runs of 16,384 empty blocks."""
    blocks = -(-width // 8) * -(-height // 8)
    content = b"\xff\xd8" + jpeg_segment(0xDB, 0, *[1] * 64)
    content += jpeg_segment(0xC2, 8, *struct.pack(">HH", height, width), 1, 1, 0x11, 0)
    content += jpeg_segment(0xC4, 0x00, 1, *[0] * 15, 0) + jpeg_segment(0xC4, 0x10, 0, 1, *[0] * 14, 0xE0)
    content += jpeg_segment(0xDA, 1, 1, 0, 0, 0, 0) + bytes(min(-(-blocks // 8), 1 << 17))
    # Each band of frequencies is sent at bit 13, and then refined bit by bit.
    steps = [(band, bit) for band in range(8) for bit in range(13, -1, -1)]
    for band, bit in steps[:scans]:
        bits = bit if bit == 13 else (bit + 1) << 4 | bit
        content += jpeg_segment(0xDA, 1, 1, 0, 1 + 7 * band, 7 + 7 * band, bits) + bytes(2 * -(-blocks // 16384))
    return content + b"\xff\xd9"


def bmp(width, height):
    """Its runs end at once, which leaves the whole picture in the first colour."""
    return b"BM" + struct.pack("<IIIIiiHHI24x", 60, 0, 58, 40, width, height, 1, 8, 1) + b"\0\1"


def pnm(width, height):
    return b"P6 %d %d 255\n" % (width, height)


@pytest.mark.parametrize("size", [(SIDE, SIDE + 1), (30000, 30000)])
@pytest.mark.parametrize("make", [png, jpeg, bmp, pnm])
def test_too_many_pixels(kiln, make, size):
    (kiln.folder / "image").write_bytes(make(*size))
    assert f"over the limit of 65535 pixels a side and {SIDE * SIDE} in all" in run_demo(kiln, "image").stderr


@pytest.mark.parametrize(
    "content", [png(65536, 1), png(1, 2_000_000), bmp(2**31 - 1, -(2**31)), pnm(10**17, 10**17)], ids=range(4)
)
def test_too_long_a_side(kiln, content):
    (kiln.folder / "image").write_bytes(content)
    assert "over the limit of 65535 pixels a side" in run_demo(kiln, "image").stderr


def test_too_many_jpeg_scans(kiln):
    (kiln.folder / "fine.jpg").write_bytes(jpeg(64, 64, scans=63))
    run_demo(kiln, "fine.jpg", status=0)
    (kiln.folder / "slow.jpg").write_bytes(jpeg(SIDE, SIDE, scans=64))
    assert "more scans than the limit of 64" in run_demo(kiln, "slow.jpg").stderr


def test_text_in_a_png_is_never_unpacked(kiln):
    (kiln.folder / "text.png").write_bytes(
        png(8, 8, 900 * png_chunk(b"zTXt", b"a\0\0" + zlib.compress(b"x" * 7_000_000)))
    )
    run_demo(kiln, "text.png", status=0)


def test_pixels_past_the_end_of_a_png_are_not_unpacked_for_long(kiln):
    (kiln.folder / "little.png").write_bytes(png(8, 8, surplus=1000))
    run_demo(kiln, "little.png", status=0)
    (kiln.folder / "much.png").write_bytes(png(8, 8, surplus=100 << 20))
    assert "far more pixels than its size declares" in run_demo(kiln, "much.png").stderr


@pytest.mark.release
@pytest.mark.parametrize(("mode", "kind"), [("RGB", "PNG"), ("RGB", "JPEG"), ("CMYK", "JPEG"), ("RGB", "BMP")])
def test_the_largest_image_fits_though_it_must_be_turned(kiln, mode, kind):
    exif = Image.Exif()
    exif[0x112] = 6
    Image.new(mode, (SIDE, SIDE)).save(kiln.folder / "image", kind, exif=exif, progressive=True, subsampling=0)
    run_demo(kiln, "image", status=0)


def test_npz_bombs(kiln):
    member = io.BytesIO()
    np.save(member, np.zeros(4 << 20, np.uint8))
    with zipfile.ZipFile(kiln.folder / "many.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for index in range(65):
            archive.writestr(f"a{index}.npy", member.getvalue())
    assert "unpack to over the limit of 256 MiB" in run_demo(kiln, "many.npz").stderr

    # The size that counts is the one in the central directory.
    np.savez_compressed(kiln.folder / "one.npz", np.zeros(4 << 20, np.uint8))
    content = (kiln.folder / "one.npz").read_bytes()
    size_at = content.rindex(b"PK\1\2") + 24
    for declared, words in ((4_000_000_000, "over the limit"), (1000, "damaged")):
        (kiln.folder / "one.npz").write_bytes(content[:size_at] + struct.pack("<I", declared) + content[size_at + 4 :])
        assert words in run_demo(kiln, "one.npz").stderr


@pytest.mark.parametrize(
    ("shape", "words"), [((1 << 40,), "truncated"), ((1 << 40, 1 << 40), "damaged"), ((1,) * 9, "limit of 8")]
)
def test_arrays_that_declare_too_much(kiln, shape, words):
    with open(kiln.folder / "x.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": True, "shape": shape})
    assert words in run_demo(kiln, "x.npy").stderr


def write_sparse(path, start, size):
    with open(path, "wb") as file:
        file.write(start)
        file.truncate(size)


@pytest.mark.parametrize("start", [b"\x89KILN\r\n\x1a", b"\x93NUMPY", b"\x89PNG"], ids=["plan", "array", "image"])
def test_too_large_a_file(kiln, start):
    write_sparse(kiln.folder / "huge", start, (8 << 30) + 1)
    assert "file size limit of 8 GiB" in run_demo(kiln, "huge").stderr


@pytest.mark.parametrize("start", [b"\x89KILN\r\n\x1a", b"\x89HDF\r\n\x1a\n", b"PK\3\4", b"{"])
def test_too_large_a_model(kiln, start):
    write_sparse(kiln.folder / "huge", start, (8 << 30) + 1)
    assert "file size limit of 8 GiB" in kiln.fails("run", "huge", kiln.root / "demo/images", memory=MEMORY)


def test_a_plan_with_much_after_its_end_is_not_read_in(kiln):
    write_sparse(kiln.folder / "m.plan", (kiln.root / "tests/plans/format1-grey.plan").read_bytes(), 4 << 30)
    assert "past its end" in kiln.fails("inspect", "m.plan", memory=MEMORY)


def test_too_large_a_batch(kiln):
    message = kiln.fails("build", kiln.root / "demo/fashion.h5", "--batch=2000000", "-o", "m.plan", memory=MEMORY)
    assert "over the limit of 1048576" in message


@pytest.mark.parametrize(
    ("content", "size", "words"),
    [
        (b"", (4 << 20) + 1, "limit of 4 MiB for labels"),
        (b"", 4 << 30, "limit of 4 MiB for labels"),
        (b"a\n" * (2 << 20), None, "it names 2097152 classes"),
        (b"[" * (4 << 20), None, "limit"),
        (b"[" + b"{}," * 1_390_000 + b"{}]", None, "limit"),
    ],
    ids=["large", "huge", "lines", "deep", "objects"],
)
def test_label_files(kiln, content, size, words):
    write_sparse(kiln.folder / "labels", content, size or len(content))
    assert words in kiln.fails("build", kiln.root / "demo/fashion.h5", "--labels=labels", "-o", "m.plan", memory=MEMORY)

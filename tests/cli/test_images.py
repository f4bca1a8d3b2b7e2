"""Image files as cameras and editors write them, and damaged ones."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

SHAPE = (13, 19, 3)


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def png(rows, depth, colour_type, interlaced=False):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = struct.pack(">IIBBBBB", SHAPE[1], SHAPE[0], depth, colour_type, 0, 0, interlaced)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    gamma = chunk(b"gAMA", struct.pack(">I", 100000))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + gamma + chunk(b"IDAT", data) + chunk(b"IEND", b"")


def bmp(data, bits, compression=0, height=SHAPE[0], extra=b""):
    header = struct.pack("<IiiHHIIiiII", 40, SHAPE[1], height, 1, bits, compression, len(data), 0, 0, 0, 0) + extra
    return b"BM" + struct.pack("<IHHI", 14 + len(header) + len(data), 0, 0, 14 + len(header)) + header + data


def decode_all(kiln, preprocess, files):
    for name, content in files.items():
        (kiln.folder / name).write_bytes(content)
    return dict(zip(files, preprocess(list(files), SHAPE)))


def assert_as_pillow_reads(kiln, preprocess, files, tolerance=0):
    for name, got in decode_all(kiln, preprocess, files).items():
        want = ImageOps.exif_transpose(Image.open(io.BytesIO(files[name]))).convert("RGB")
        np.testing.assert_allclose(got, np.asarray(want), atol=tolerance, err_msg=name)


def test_lossless_files(kiln, preprocess, noise):
    image = Image.fromarray(noise(*SHAPE))
    files = {f"{mode}.png": encoded(image.convert(mode), "PNG") for mode in ["1", "L", "LA", "P", "RGB"]}
    files |= {f"{mode}.bmp": encoded(image.convert(mode), "BMP") for mode in ["1", "L", "P", "RGB", "RGBA"]}
    files |= {f"{mode}.pnm": encoded(image.convert(mode), "PPM") for mode in ["1", "L", "RGB"]}
    files["alpha.png"] = encoded(Image.fromarray(noise(*SHAPE[:2], 4)), "PNG")
    files["4-bit.png"] = encoded(image.quantize(16), "PNG", bits=4, transparency=3)
    files["wrong.JPG"] = files["ünï 名.png"] = files["no-extension"] = files["RGB.png"]
    assert_as_pillow_reads(kiln, preprocess, files)


def test_bitmaps_that_pillow_only_reads(kiln, preprocess, noise):
    height, width, _ = SHAPE
    palette = noise(256, 4).tobytes()
    runs = b"".join(b"\x0d" + noise(1).tobytes() + b"\0\6" + noise(6).tobytes() + b"\0\0" for _ in range(height))
    half_runs = b"".join(b"\x0b" + noise(1).tobytes() + b"\0\x08" + noise(4).tobytes() + b"\0\0" for _ in range(height))
    files = {
        "top-down.bmp": bmp(noise(height, width, 4).tobytes(), 32, height=-height),
        "555.bmp": bmp(noise(height, width + 1, 2).tobytes(), 16),
        "565.bmp": bmp(noise(height, width + 1, 2).tobytes(), 16, 3, extra=struct.pack("<3I", 0xF800, 0x7E0, 0x1F)),
        "rle8.bmp": bmp(runs + b"\0\1", 8, 1, extra=palette),
        "rle4.bmp": bmp(half_runs + b"\0\1", 4, 2, extra=palette[:64]),
    }
    assert_as_pillow_reads(kiln, preprocess, files)


def test_jpeg(kiln, preprocess, noise):
    image = Image.fromarray(noise(*SHAPE))
    files = {
        "plain.jpg": encoded(image, "JPEG"),
        "progressive.jpg": encoded(image, "JPEG", progressive=True, subsampling=0),
        "grey.jpg": encoded(image.convert("L"), "JPEG"),
        "cmyk.jpg": encoded(Image.frombytes("CMYK", image.size, noise(*SHAPE[:2], 4).tobytes()), "JPEG"),
        "trailer.jpg": encoded(image, "JPEG") + b"a phone's video",
    }
    assert_as_pillow_reads(kiln, preprocess, files, tolerance=1)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_exif_orientation(kiln, preprocess, noise, kind):
    files = {}
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[0x112] = orientation
        stored = noise(*SHAPE) if orientation < 5 else noise(SHAPE[1], SHAPE[0], 3)
        files[f"{orientation}.{kind}"] = encoded(Image.fromarray(stored), kind, exif=exif)
    assert_as_pillow_reads(kiln, preprocess, files, tolerance=1)


def test_deep_interlaced_and_text_files_give_the_clean_pixels(kiln, preprocess, noise):
    pixels = noise(*SHAPE)
    deep = (pixels.astype("u2") * 257).astype(">u2")
    passes = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]
    files = {
        "deep.png": png(deep, 16, 2),
        "interlaced.png": png([row for y, dy, x, dx in passes for row in pixels[y::dy, x::dx]], 8, 2, interlaced=True),
        "deep.ppm": b"P6 19 13 65535\n" + deep.tobytes(),
        "text.ppm": b"P3\r\n# a comment\r\n19 13\r\n255\r\n" + " ".join(map(str, pixels.ravel())).encode(),
        "deep-grey.png": png(deep[..., 0], 16, 0),
        "text.pbm": b"P1 19 13\n" + "".join(map(str, pixels[..., 0].ravel() & 1)).encode(),
    }
    want = {"deep-grey.png": pixels[..., [0, 0, 0]], "text.pbm": 255 - 255 * (pixels[..., [0, 0, 0]] & 1)}
    for name, got in decode_all(kiln, preprocess, files).items():
        np.testing.assert_array_equal(got, want.get(name, pixels), err_msg=name)


def test_files_that_lack_only_their_end_marker(kiln, preprocess, noise):
    image = Image.fromarray(noise(*SHAPE))
    whole = {"png": encoded(image, "PNG"), "jpg": encoded(image, "JPEG")}
    whole["progressive.jpg"] = encoded(image, "JPEG", progressive=True)
    cuts = [(1, "png"), (4, "png"), (9, "png"), (12, "png"), (1, "jpg"), (2, "jpg"), (2, "progressive.jpg")]
    got = decode_all(kiln, preprocess, {f"{lost}.{kind}": whole[kind][:-lost] for lost, kind in cuts})
    for lost, kind in cuts:
        want = np.asarray(Image.open(io.BytesIO(whole[kind])))
        np.testing.assert_allclose(got[f"{lost}.{kind}"], want, atol=0 if kind == "png" else 1)


def test_no_shorter_file_is_read(kiln, demo_plan, noise):
    image = Image.fromarray(noise(*SHAPE))
    progressive, plain = encoded(image, "JPEG", progressive=True), encoded(image, "JPEG")
    whole = {"progressive.jpg": progressive[:-2], "plain.jpg": plain[:-2], "png": encoded(image, "PNG")[:-12]}
    bad = {f"{size}.{kind}": data[:size] for kind, data in whole.items() for size in range(len(data))}
    bad["zeros.jpg"] = plain[:-100] + bytes(1000)
    (kiln.folder / "in").mkdir()
    for name, content in bad.items():
        (kiln.folder / "in" / name).write_bytes(content)
    assert kiln("run", demo_plan, "in", status=1).stdout == ""


def test_every_damaged_file_is_named_and_skipped(kiln, demo_plan, noise):
    image = Image.fromarray(noise(40, 40, 3))
    whole = {kind: encoded(image, kind) for kind in ["JPEG", "PNG", "BMP", "PPM"]}
    bad = {f"cut-{size}.{kind}": data[:size] for kind, data in whole.items() for size in [0, 3, 20, 60, 700, -20]}
    bad["hole.jpg"] = whole["JPEG"][:800] + b"\xff\xd9" + whole["JPEG"][802:]
    bad["flipped.png"] = whole["PNG"][:500] + bytes([whole["PNG"][500] ^ 1]) + whole["PNG"][501:]
    bad["huge.ppm"] = b"P6 99999 99999 255\n"
    bad["picture.gif"] = encoded(image, "GIF")
    (kiln.folder / "in").mkdir()
    for name, content in {**bad, "good.png": whole["PNG"], "notes.txt": b"BMW\nP1 x", "._good.png": b"x"}.items():
        (kiln.folder / "in" / name).write_bytes(content)

    done = kiln("run", demo_plan, "in", "--save=out.npz", status=1)
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["in/good.png"]
    assert all(f"in/{name}: " in done.stderr for name in bad)
    assert f"{len(bad)} of {len(bad) + 1} images" in done.stderr
    assert "GIF" in done.stderr and "limit" in done.stderr
    assert np.load(kiln.folder / "out.npz")["garment"].shape == (1, 10)


def test_scrambled_files_are_read_or_refused(kiln, demo_plan, noise):
    image = Image.fromarray(noise(*SHAPE))
    exif = Image.Exif()
    exif[0x112] = 6
    seeds = [encoded(image, "JPEG", exif=exif), encoded(image, "PNG"), encoded(image.convert("P"), "BMP")]
    seeds += [encoded(image.convert(mode), "PPM") for mode in ["1", "RGB"]] + [bmp(noise(300).tobytes(), 4, 2)]
    random = np.random.default_rng(2)
    (kiln.folder / "in").mkdir()
    for index in range(600):
        content = np.frombuffer(seeds[index % len(seeds)], np.uint8).copy()
        content[random.integers(0, min(len(content), 70), 2)] = random.choice([0, 1, 4, 8, 32, 49, 255], 2)
        (kiln.folder / f"in/{index}.png").write_bytes(content.tobytes())
    done = kiln("run", demo_plan, "in", status=1)
    assert len(done.stdout.splitlines()) + done.stderr.count("error: in/") == 600

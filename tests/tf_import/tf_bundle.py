"""Writes checkpoints by hand, for those that TensorFlow would not write."""

import struct

from tf_wire import field, varint

PLAIN, SNAPPY = 0, 1


def crc_of_byte(crc):
    for _ in range(8):
        crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


CRCS = [crc_of_byte(byte) for byte in range(256)]


def checksum(content):
    crc = 0xFFFFFFFF
    for byte in content:
        crc = crc >> 8 ^ CRCS[(crc ^ byte) & 0xFF]
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def entry(key, value, shared=0):
    return varint(shared) + varint(len(key)) + varint(len(value)) + key + value


HEADER = entry(b"", field(1, 1))
END = bytes(4)  # of a block


def tensor(sizes, content=b"", offset=0):
    """An entry's value, for floats that lie at that offset of the only shard."""
    shape = b"".join(field(2, field(1, size)) for size in sizes)
    return field(1, 1) + field(2, shape) + field(4, offset) + field(5, len(content)) + field(6, checksum(content))


def write_checkpoint(prefix, block, shard=b"", kind=PLAIN):
    def sealed(content, kind):
        return content + bytes([kind]) + struct.pack("<I", checksum(content + bytes([kind])))

    table, handles = sealed(block, kind), entry(b"", varint(0) + varint(len(block))) + END
    footer = (bytes(2) + varint(len(table)) + varint(len(handles))).ljust(40, b"\0") + bytes.fromhex("57fb808b247547db")
    prefix.with_suffix(".index").write_bytes(table + sealed(handles, PLAIN) + footer)
    prefix.with_suffix(".data-00000-of-00001").write_bytes(shard)

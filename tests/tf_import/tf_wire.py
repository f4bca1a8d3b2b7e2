"""Writes protobuf messages and text graphs by hand, for files that TensorFlow would not write."""

import struct


def varint(value):
    value &= (1 << 64) - 1
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 1) + struct.pack("<d", value)
    content = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(content)) + content


def node(name, op, *inputs, **attributes):
    """A NodeDef in the text format. Each attribute is the text of its value."""
    parts = [f'input: "{source}"' for source in inputs]
    parts += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items()]
    return f'node {{ name: "{name}" op: "{op}" {" ".join(parts)} }}\n'


def placeholder(name, *sizes, dtype="DT_FLOAT"):
    dims = " ".join(f"dim {{ size: {size} }}" for size in sizes)
    return node(name, "Placeholder", dtype=f"type: {dtype}", shape=f"shape {{ {dims} }}")

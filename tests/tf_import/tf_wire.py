"""Writes protobuf messages and text graphs by hand, for files that TensorFlow would not write; and reads messages."""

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


def constant(name, values, *sizes, dtype="DT_INT32"):
    """A scalar, a vector, or with `sizes` a tensor whose last value repeats."""
    sizes = sizes or ([len(values)] if isinstance(values, list) else [])
    dims = " ".join(f"dim {{ size: {size} }}" for size in sizes)
    member = {"DT_INT32": "int_val", "DT_FLOAT": "float_val", "DT_BOOL": "bool_val", "DT_STRING": "string_val"}[dtype]
    tensor = f"tensor {{ dtype: {dtype} tensor_shape {{ {dims} }} {member}: {values!r} }}"
    return node(name, "Const", dtype=f"type: {dtype}", value=tensor)


def callee(name):
    return f'func {{ name: "{name}" }}'


def function(name, arguments, results, *nodes):
    """A library with one function. `results` are the tensors that it returns."""
    parts = [f'input_arg {{ name: "{argument}" }}' for argument in arguments]
    parts += [f'output_arg {{ name: "r{index}" }}' for index in range(len(results))]
    body = [text.replace("node", "node_def", 1) for text in nodes]
    body += [f'ret {{ key: "r{index}" value: "{result}" }}' for index, result in enumerate(results)]
    return f'library {{ function {{ signature {{ name: "{name}" {" ".join(parts)} }} {" ".join(body)} }} }}\n'


def read_varint(data, at):
    """The number at that offset, and the offset after it."""
    if data[at] < 0x80:
        return data[at], at + 1
    rest, end = read_varint(data, at + 1)
    return data[at] & 0x7F | rest << 7, end


def fields(message):
    """Yields each field's number and value: an integer, or else bytes."""
    at = 0
    while at < len(message):
        tag, at = read_varint(message, at)
        value, at = read_varint(message, at) if tag & 7 in (0, 2) else ({1: 8, 5: 4}[tag & 7], at)
        if tag & 7:
            value, at = message[at : at + value], at + value
        yield tag >> 3, value


def values(message, number):
    return [value for found, value in fields(message) if found == number]

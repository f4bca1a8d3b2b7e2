"""Seeds for TensorFlow's files and UFF. Each case of the op fixtures becomes a graph of its own."""

import re
import struct

import numpy as np
from tf_checks import FIXTURES
from tf_wire import field, fields, read_varint, values
from uff_files import many_operations

__all__ = ["bundle", "pbtxt", "protobuf", "uff"]

NODE, LIBRARY, VERSIONS = 1, 2, 4

# Enough of the schemas to print a graph. A field has a name, and a message its own fields too.
SHAPE = {2: ("dim", {1: "size"}), 3: "unknown_rank"}
TENSOR = {1: "dtype", 2: ("tensor_shape", SHAPE), 5: "float_val", 7: "int_val", 10: "int64_val", 11: "bool_val"}
MEMBERS = {2: "s", 3: "i", 4: "f", 5: "b", 6: "type", 7: ("shape", SHAPE)}
CALLEE = ("func", {1: "name"})
VALUE = {1: ("list", {**MEMBERS, 9: CALLEE}), **MEMBERS, 8: ("tensor", TENSOR), 10: CALLEE}
NODE_DEF = {1: "name", 2: "op", 3: "input", 5: ("attr", {1: "key", 2: ("value", VALUE)})}
SIGNATURE = {1: "name", 2: ("input_arg", {1: "name"}), 3: ("output_arg", {1: "name"})}
FUNCTION = {1: ("signature", SIGNATURE), 3: ("node_def", NODE_DEF), 4: ("ret", {1: "key", 2: "value"})}
GRAPH = {1: ("node", NODE_DEF), 2: ("library", {1: ("function", FUNCTION)}), 4: ("versions", {1: "producer"})}
TYPE_NAMES = {1: "DT_FLOAT", 3: "DT_INT32", 4: "DT_UINT8", 9: "DT_INT64", 10: "DT_BOOL"}
CONTENTS = {1: ("float_val", "<f4", 3), 3: ("int_val", "<i4", 24), 9: ("int64_val", "<i8", 24)}


def words(name, value):
    if isinstance(value, int):
        return [TYPE_NAMES.get(value, value) if name.endswith("type") else value - (value >> 63 << 64)]
    if name in ("f", "float_val"):
        return [f"{number:g}" for (number,) in struct.iter_unpack("<f", value)]
    if name not in ("i", "b", "type") and not name.endswith("_val"):
        return [f'"{value.decode("ascii", "backslashreplace").encode("unicode_escape").decode()}"']
    numbers, at = [], 0
    while at < len(value):
        number, at = read_varint(value, at)
        numbers += words(name, number)
    return numbers


def text_of(message, schema):
    """The text format, with a line for each thing that the mutator may drop or repeat. Long tensors are cut short."""
    lines = []
    for number, value in fields(message):
        if schema is TENSOR and number == 4 and values(message, 1)[0] in CONTENTS:
            name, kind, most = CONTENTS[values(message, 1)[0]]
            lines += [f"{name}: {element}" for element in np.frombuffer(value, kind)[:most]]
        elif isinstance(schema.get(number), tuple):
            name, members = schema[number]
            inner = text_of(value, members)
            gap = "\n" if "\n" in inner or "dim {" in inner else " "
            lines.append(f"{name} {{{gap}{inner}{gap}}}")
        elif number in schema:
            lines += [f"{schema[number]}: {word}" for word in words(schema[number], value)]
    return (" " if schema.get(1) == "key" else "\n").join(lines)


def reachable(start, neighbours):
    found = list(start)
    for name in found:
        found += [other for other in dict.fromkeys(neighbours(name)) if other not in found]
    return found


def cases(graph):
    nodes = {values(node, 1)[0]: node for node in values(graph, NODE)}
    functions = [function for library in values(graph, LIBRARY) for function in values(library, 1)]
    functions = {values(values(function, 1)[0], 1)[0]: function for function in functions}
    for output in (name for name in nodes if re.search(rb"\.\d+$", name)):
        kept = reachable([output], lambda name: (re.sub(rb"\^|:\d+$", b"", edge) for edge in values(nodes[name], 3)))
        case = b"".join(field(NODE, nodes[name]) for name in kept)
        called = [name for name in functions if name in case]
        called = reachable(called, lambda caller: (name for name in functions if name in functions[caller]))
        library = b"".join(field(1, functions[name]) for name in called)
        yield case + (library and field(LIBRARY, library)) + field(VERSIONS, field(1, 27))


def op_cases():
    return [case for path in sorted(FIXTURES.glob("ops/*.pb")) for case in cases(path.read_bytes())]


def without_notes(message, schema):
    """Drops the fields that Kiln skips, which are most of a MetaGraph."""
    kept = b""
    for number, value in fields(message):
        if number in schema and not (schema is NODE_DEF and number == 5 and values(value, 1)[0].startswith(b"_")):
            descends = isinstance(schema[number], tuple) and schema[number][0] != "attr"
            kept += field(number, without_notes(value, schema[number][1]) if descends else value)
    return kept


def checkpoints():
    """Each one's index, and its largest shard."""
    for index in sorted(FIXTURES.rglob("*.index")):
        yield index, max((shard.read_bytes() for shard in index.parent.glob("*.data-*")), key=len)


def protobuf(kiln):
    yield from op_cases()[::3]
    meta_graph = {1: ("info", {4: "tags", 5: "version"}), 2: ("graph", GRAPH), 3: "saver", 5: "signature"}
    for index, shard in checkpoints():
        checkpoint = field(100, index.read_bytes()) + field(101, shard)
        for path in index.parent.parent.glob("saved_model.pb"):
            yield without_notes(path.read_bytes(), {1: "version", 2: ("meta_graph", meta_graph)}) + checkpoint
        for path in index.parent.glob("*.meta"):
            yield without_notes(path.read_bytes(), meta_graph) + checkpoint
            yield without_notes((FIXTURES / "unfrozen.pb").read_bytes(), GRAPH) + checkpoint


def pbtxt(kiln):
    for case in op_cases():
        yield text_of(case, GRAPH).encode()
    graph = text_of(op_cases()[0], GRAPH)
    port = 'key: "k" value <\nname: "in0:0"\ndtype: DT_FLOAT\ntensor_shape { dim { size: -1 } }\n>'
    signature = f'signature_def {{ key: "s" value {{\ninputs {{ {port} }}\noutputs {{ {port} }}\n}} }}'
    info = r"""meta_info_def { tags: ['a', "\x41\u00e9\101"] }  # a comment"""
    yield f"meta_graphs {{ {info}\ngraph_def {{ {graph} }} {signature} }}".encode()


def bundle(kiln):
    """In the form that fuzz_bundle.c takes. Each index has one block, which ends with one restart and their count."""
    for index, shard in checkpoints():
        content, at, key, entries = index.read_bytes(), 0, b"", b""
        while content[at : at + 8] != struct.pack("<II", 0, 1):
            shared, at = read_varint(content, at)
            own, at = read_varint(content, at)
            size, at = read_varint(content, at)
            key, value, at = key[:shared] + content[at : at + own], content[at + own :][:size], at + own + size
            entries += field(1, field(1, key) + field(2, value) + field(3, 0))
        for compresses in (0, 1):
            yield field(1, entries + field(2, bytes(4)) + field(3, compresses)) + field(2, shard) + field(3, b"")
    packed = b"\x15\x24\x00\x00\x02\x08\x01\x00\x01\x01\x61\x00\x1d\x05"
    yield field(1, field(2, packed) + field(4, 1))


def uff(kiln):
    graph, wanted = many_operations(np.ones((3, 6, 6, 2), np.float32))
    nodes = {values(node, 1)[0]: node for node in graph.nodes}
    data = {values(entry, 1)[0]: entry for entry in values(graph.data, 5)}
    for output in wanted:
        graph.nodes = [nodes[name] for name in reachable([output.encode()], lambda name: values(nodes[name], 2))]
        graph.data = b"".join(field(5, data[key]) for key in data if field(100, key) in b"".join(graph.nodes))
        yield graph.content(output)

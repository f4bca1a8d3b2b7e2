// The protobuf wire format.
#include "formats/protobuf.h"

#include <ctype.h>
#include <string.h>

#include "base/half.h"
#include "base/limits.h"

enum { LENGTH_BYTES = 5 };  // what proto_begin sets aside: a varint may be padded, and this one holds 32 GiB

uint64_t read_varint(Reader *reader) {
  uint64_t value = 0;
  for (int shift = 0; shift < 70; shift += 7) {
    const uint8_t byte = read_u8(reader);
    value |= (uint64_t)(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  reader->failed = true;
  return 0;
}

static uint64_t read_bits(Reader *reader, WireType wire) {
  return wire == WIRE_VARINT ? read_varint(reader) : wire == WIRE_FIXED32 ? read_u32(reader) : read_u64(reader);
}

bool proto_next(Reader *reader, ProtoField *field) {
  if (reader->failed || reader->rest.size == 0) return false;
  const uint64_t tag = read_varint(reader);
  *field = (ProtoField){.number = (uint32_t)(tag >> 3), .wire = (WireType)(tag & 7)};
  if (field->wire == WIRE_BYTES)
    field->bytes = read_span(reader, read_varint(reader));
  else if (field->wire == WIRE_VARINT || field->wire == WIRE_FIXED32 || field->wire == WIRE_FIXED64)
    field->value = read_bits(reader, field->wire);
  else
    reader->failed = true;
  if (field->number == 0 || tag > UINT32_MAX) reader->failed = true;
  return !reader->failed;
}

bool proto_next_bytes(Reader *reader, uint32_t number, Span *bytes) {
  for (ProtoField field; proto_next(reader, &field);) {
    if (field.number != number || field.wire != WIRE_BYTES) continue;
    *bytes = field.bytes;
    return true;
  }
  return false;
}

size_t proto_count(Span message, uint32_t number) {
  size_t count = 0;
  Reader reader = {message};
  for (Span bytes; proto_next_bytes(&reader, number, &bytes);) count++;
  return count;
}

bool proto_find(Span message, uint32_t number, ProtoField *field) {
  *field = (ProtoField){0};
  Reader reader = {message};
  for (ProtoField next; proto_next(&reader, &next);)
    if (next.number == number) *field = next;
  return field->number != 0;
}

Span proto_bytes(Span message, uint32_t number) {
  ProtoField field;
  proto_find(message, number, &field);
  return field.bytes;
}

int64_t proto_integer(Span message, uint32_t number) {
  ProtoField field;
  proto_find(message, number, &field);
  return (int64_t)field.value;
}

bool proto_map_find(Span message, uint32_t number, const char *key, Span *value) {
  bool found = false;
  Reader reader = {message};
  for (Span entry; proto_next_bytes(&reader, number, &entry);) {
    if (!span_equals(proto_bytes(entry, PROTO_KEY), key)) continue;
    *value = proto_bytes(entry, PROTO_VALUE);
    found = true;
  }
  return found;
}

ProtoNumbers proto_numbers(Span message, uint32_t number, WireType wire) {
  return (ProtoNumbers){.message = {message}, .number = number, .wire = wire};
}

bool proto_next_number(ProtoNumbers *numbers, uint64_t *bits) {
  while (numbers->packed.rest.size == 0) {
    ProtoField field;
    if (!proto_next(&numbers->message, &field)) return false;
    if (field.number != numbers->number) continue;
    *bits = field.value;
    if (field.wire == numbers->wire) return true;
    numbers->packed.rest = field.bytes;
  }
  *bits = read_bits(&numbers->packed, numbers->wire);
  return !numbers->packed.failed;
}

double proto_number_value(WireType wire, uint64_t bits) {
  if (wire == WIRE_VARINT) return (double)(int64_t)bits;
  if (wire == WIRE_FIXED32) return float_from_bits((uint32_t)bits);
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// ---- Writing

void write_varint(Writer *writer, uint64_t value) {
  uint8_t bytes[10];
  size_t size = 0;
  for (; value >= 0x80; value >>= 7) bytes[size++] = (uint8_t)(value | 0x80);
  bytes[size++] = (uint8_t)value;
  write_bytes(writer, bytes, size);
}

static void write_tag(Writer *writer, uint32_t number, WireType wire) {
  write_varint(writer, (uint64_t)number << 3 | wire);
}

void proto_write_integer(Writer *writer, uint32_t number, int64_t value) {
  write_tag(writer, number, WIRE_VARINT);
  write_varint(writer, (uint64_t)value);
}

void proto_write_float(Writer *writer, uint32_t number, float value) {
  write_tag(writer, number, WIRE_FIXED32);
  write_bytes(writer, &value, sizeof value);
}

void proto_write_double(Writer *writer, uint32_t number, double value) {
  write_tag(writer, number, WIRE_FIXED64);
  write_bytes(writer, &value, sizeof value);
}

void proto_write_bytes(Writer *writer, uint32_t number, Span bytes) {
  write_tag(writer, number, WIRE_BYTES);
  write_varint(writer, bytes.size);
  write_bytes(writer, bytes.data, bytes.size);
}

void proto_write_string(Writer *writer, uint32_t number, const char *string) {
  proto_write_bytes(writer, number, (Span){(const uint8_t *)string, strlen(string)});
}

size_t proto_begin(Writer *writer, uint32_t number) {
  write_tag(writer, number, WIRE_BYTES);
  write_space(writer, LENGTH_BYTES);
  return writer->size;
}

void proto_end(Writer *writer, size_t begun) {
  if (writer->failed) return;
  uint8_t *length = writer->data + begun - LENGTH_BYTES;
  for (int i = 0; i < LENGTH_BYTES; i++)
    length[i] = (uint8_t)(((writer->size - begun) >> 7 * i & 0x7f) | (i < LENGTH_BYTES - 1 ? 0x80 : 0));
}

// ---- Schemas

static bool is_camel_case_of(Span name, const char *snake) {
  for (size_t i = 0; i < name.size; i++, snake++) {
    const int expected = *snake == '_' ? toupper((unsigned char)*++snake) : *snake;
    if (!expected || name.data[i] != expected) return false;
  }
  return !*snake;
}

const ProtoSchema *proto_member(const ProtoSchema *schema, Span name) {
  for (; schema && schema->name; schema++)
    if (span_equals(name, schema->name) || is_camel_case_of(name, schema->name)) return schema;
  return NULL;
}

static bool numbers_are_whole(const ProtoField *field, WireType wire) {
  if (field->wire != WIRE_BYTES) return field->wire == wire;
  if (wire != WIRE_VARINT) return field->bytes.size % (wire == WIRE_FIXED32 ? 4 : 8) == 0;
  Reader packed = {field->bytes};
  while (packed.rest.size && !packed.failed) read_varint(&packed);
  return !packed.failed;
}

static bool has_kind(const ProtoField *field, ProtoKind kind) {
  if (kind >= PROTO_BYTES) return field->wire == WIRE_BYTES;
  return numbers_are_whole(field, kind == PROTO_FLOAT    ? WIRE_FIXED32
                                  : kind == PROTO_DOUBLE ? WIRE_FIXED64
                                                         : WIRE_VARINT);
}

static kiln_status check_message(Span message, const ProtoSchema *schema, const char *name, int depth) {
  if (depth > LIMIT_NESTING)
    return fail(KILN_ERROR_LIMIT, "its messages nest deeper than the limit of %d", LIMIT_NESTING);
  Reader reader = {message};
  for (ProtoField field; proto_next(&reader, &field);) {
    const ProtoSchema *row = schema;
    while (row->name && row->number != field.number) row++;
    if (!row->name) continue;
    if (!has_kind(&field, row->kind))
      return fail(KILN_ERROR_FORMAT, "it is damaged: the field '%s' of %s has the wrong type", row->name, name);
    if (row->kind >= PROTO_MESSAGE) TRY(check_message(field.bytes, row->members, row->name, depth + 1));
  }
  return reader.failed ? fail(KILN_ERROR_FORMAT, "it is cut short or damaged, in %s", name) : KILN_OK;
}

kiln_status proto_check(Span message, const ProtoSchema *schema) {
  return check_message(message, schema, "the outermost message", 0);
}

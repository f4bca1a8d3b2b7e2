// A table starts with the signed distance back to its list of fields, and every other offset counts forward from
// itself.
#include "formats/flatbuffer.h"

#include <string.h>

#include "base/types.h"

enum { OFFSET_BYTES = 4, FIELD_BYTES = 2, LIST_HEADER_BYTES = 4 };

static const uint8_t *locate(FlatFile *file, uint64_t at, uint64_t size) {
  if (at <= file->bytes.size && size <= file->bytes.size - at) return file->bytes.data + at;
  file->damaged = true;
  return NULL;
}

static int64_t integer_at(FlatFile *file, uint64_t at, kiln_type type) {
  const uint8_t *data = locate(file, at, type_size(type));
  int64_t value = 0;
  if (data) elements_to_integers(type, data, 1, &value);
  return value;
}

static float float_at(FlatFile *file, uint64_t at) {
  const uint8_t *data = locate(file, at, sizeof(float));
  float value = 0;
  if (data) memcpy(&value, data, sizeof value);
  return value;
}

static uint64_t follow(FlatFile *file, uint64_t at) { return at + (uint64_t)integer_at(file, at, KILN_UINT32); }

static FlatTable table_from(FlatFile *file, uint64_t offset_at) {
  const uint64_t at = follow(file, offset_at), list = at - (uint64_t)integer_at(file, at, KILN_INT32);
  const size_t size = (size_t)integer_at(file, list, KILN_UINT16);
  const uint8_t *data = locate(file, list, size);
  if (data && size >= LIST_HEADER_BYTES && at < file->bytes.size)
    return (FlatTable){file, at, {data + LIST_HEADER_BYTES, size - LIST_HEADER_BYTES}, true};
  file->damaged = true;
  return (FlatTable){file};
}

FlatTable flat_root(FlatFile *file) { return table_from(file, 0); }

// Zero for a field that is absent.
static uint64_t place_of(FlatTable table, int field) {
  uint16_t offset = 0;
  if ((size_t)field < table.fields.size / FIELD_BYTES)
    memcpy(&offset, table.fields.data + (size_t)field * FIELD_BYTES, sizeof offset);
  return offset ? (uint64_t)table.at + offset : 0;
}

int64_t flat_integer(FlatTable table, int field, kiln_type type, int64_t otherwise) {
  const uint64_t at = place_of(table, field);
  return at ? integer_at(table.file, at, type) : otherwise;
}

bool flat_flag(FlatTable table, int field, bool otherwise) {
  return flat_integer(table, field, KILN_UINT8, otherwise) != 0;
}

float flat_float(FlatTable table, int field) {
  const uint64_t at = place_of(table, field);
  return at ? float_at(table.file, at) : 0;
}

FlatTable flat_table(FlatTable table, int field) {
  const uint64_t at = place_of(table, field);
  return at ? table_from(table.file, at) : (FlatTable){table.file};
}

FlatVector flat_numbers(FlatTable table, int field, kiln_type type) {
  FlatVector vector = {table.file, .type = type};
  const uint64_t offset_at = place_of(table, field);
  if (!offset_at) return vector;
  const uint64_t at = follow(table.file, offset_at), count = (uint64_t)integer_at(table.file, at, KILN_UINT32);
  vector.data = locate(table.file, at + OFFSET_BYTES, count * type_size(type));
  vector.count = vector.data ? count : 0;
  return vector;
}

Span flat_bytes(FlatTable table, int field) {
  const FlatVector bytes = flat_numbers(table, field, KILN_UINT8);
  return (Span){bytes.count ? bytes.data : (const uint8_t *)"", bytes.count};
}

FlatVector flat_tables(FlatTable table, int field) { return flat_numbers(table, field, KILN_UINT32); }

// Past the end of the file for an index past the end of the vector.
static uint64_t place_in(FlatVector vector, size_t index) {
  if (index >= vector.count) return vector.file->bytes.size;
  return (uint64_t)(vector.data - vector.file->bytes.data) + index * type_size(vector.type);
}

int64_t flat_integer_at(FlatVector numbers, size_t index) {
  return integer_at(numbers.file, place_in(numbers, index), numbers.type);
}

float flat_float_at(FlatVector floats, size_t index) { return float_at(floats.file, place_in(floats, index)); }

FlatTable flat_table_at(FlatVector tables, size_t index) { return table_from(tables.file, place_in(tables, index)); }

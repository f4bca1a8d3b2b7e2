// The root comes last, and offsets count backwards. A vector has its length before it and a type for each item after
// it, and a map is a vector with an offset to its keys before that.
#include "formats/flexbuffer.h"

#include <string.h>

#include "base/types.h"

// clang-format off
enum { FLEX_INT = 1, FLEX_UINT, FLEX_FLOAT, FLEX_KEY, FLEX_STRING, FLEX_INDIRECT_INT, FLEX_INDIRECT_UINT,
       FLEX_INDIRECT_FLOAT, FLEX_MAP, FLEX_VECTOR, FLEX_INTS, FLEX_UINTS, FLEX_FLOATS, FLEX_KEYS, FLEX_STRINGS,
       FLEX_FIXED_FIRST, FLEX_FIXED_LAST = 24, FLEX_BLOB, FLEX_BOOL };
// clang-format on
enum { MOST_KEYS = 1024 };  // so that a lookup takes a bounded time; maps here hold the options of one op

static bool holds(Span buffer, uint64_t at, uint64_t size) { return at <= buffer.size && size <= buffer.size - at; }

// UINT64_MAX, which is no place or length in any buffer, where there is no such number.
static uint64_t unsigned_at(Span buffer, uint64_t at, uint64_t width) {
  uint64_t value = 0;
  if (width == 0 || width > sizeof value || !holds(buffer, at, width)) return UINT64_MAX;
  memcpy(&value, buffer.data + at, width);
  return value;
}

static uint64_t follow(Span buffer, uint64_t at, uint64_t width) {
  const uint64_t offset = unsigned_at(buffer, at, width);
  return offset <= at && offset != UINT64_MAX ? at - offset : UINT64_MAX;
}

static FlexValue value_at(Span buffer, uint64_t at, uint64_t width, uint64_t packed_type) {
  const bool is_width = width == 1 || width == 2 || width == 4 || width == 8;
  if (!is_width || !holds(buffer, at, width) || packed_type > UINT8_MAX) return (FlexValue){0};
  return (FlexValue){buffer, at, width, (size_t)1 << (packed_type & 3), (int)(packed_type >> 2)};
}

FlexValue flex_root(Span buffer) {
  if (buffer.size < 3) return (FlexValue){0};
  const size_t width = buffer.data[buffer.size - 1];
  return value_at(buffer, (uint64_t)buffer.size - 2 - width, width, buffer.data[buffer.size - 2]);
}

// The items of a vector or a map, or the bytes of a string, as a place and a count that lie inside the buffer.
static bool find_content(FlexValue value, size_t item_size, uint64_t *at, uint64_t *count) {
  const bool is_fixed = value.type >= FLEX_FIXED_FIRST && value.type <= FLEX_FIXED_LAST;
  *at = follow(value.buffer, value.at, value.width);
  *count = is_fixed ? (uint64_t)(value.type - FLEX_FIXED_FIRST) / 3 + 2
                    : unsigned_at(value.buffer, *at - value.target_width, value.target_width);
  return *count <= value.buffer.size && holds(value.buffer, *at, *count * item_size);
}

FlexValue flex_item(FlexValue vector, size_t index) {
  const size_t width = vector.target_width;
  uint64_t at, count;
  if (vector.type < FLEX_MAP || vector.type > FLEX_FIXED_LAST || !find_content(vector, width, &at, &count) ||
      index >= count)
    return (FlexValue){0};
  const int item_type =
      FLEX_INT + (vector.type < FLEX_FIXED_FIRST ? vector.type - FLEX_INTS : (vector.type - FLEX_FIXED_FIRST) % 3);
  return value_at(
      vector.buffer, at + index * width, width,
      vector.type < FLEX_INTS ? unsigned_at(vector.buffer, at + count * width + index, 1) : (uint64_t)item_type << 2);
}

FlexValue flex_member(FlexValue map, const char *key) {
  const Span buffer = map.buffer;
  const size_t width = map.target_width, size = strlen(key) + 1;
  uint64_t at, count;
  if (map.type != FLEX_MAP || !find_content(map, width, &at, &count) || count > MOST_KEYS) return (FlexValue){0};
  const uint64_t keys = follow(buffer, at - 3 * width, width), key_width = unsigned_at(buffer, at - 2 * width, width);
  for (uint64_t i = 0; keys != UINT64_MAX && i < count; i++) {
    const uint64_t text = follow(buffer, keys + i * key_width, key_width);
    if (holds(buffer, text, size) && memcmp(buffer.data + text, key, size) == 0) return flex_item(map, i);
  }
  return (FlexValue){0};
}

bool flex_to_number(FlexValue value, double *number) {
  static const kiln_type types[][4] = {[FLEX_INT] = {KILN_INT8, KILN_INT16, KILN_INT32, KILN_INT64},
                                       [FLEX_UINT] = {KILN_UINT8, KILN_UINT16, KILN_UINT32, KILN_UINT64},
                                       [FLEX_FLOAT] = {KILN_INT8, KILN_FLOAT16, KILN_FLOAT32, KILN_FLOAT64}};
  const bool is_indirect = value.type >= FLEX_INDIRECT_INT && value.type <= FLEX_INDIRECT_FLOAT;
  const int type = is_indirect               ? value.type - FLEX_INDIRECT_INT + FLEX_INT
                   : value.type == FLEX_BOOL ? FLEX_UINT
                                             : value.type;
  const uint64_t at = is_indirect ? follow(value.buffer, value.at, value.width) : value.at;
  const size_t width = is_indirect ? value.target_width : value.width;
  if (type < FLEX_INT || type > FLEX_FLOAT || !holds(value.buffer, at, width)) return false;
  elements_to_doubles(types[type][__builtin_ctzll(width)], value.buffer.data + at, 1, number);
  return true;
}

Span flex_string(FlexValue value) {
  uint64_t at, size;
  const bool found = (value.type == FLEX_STRING || value.type == FLEX_BLOB) && find_content(value, 1, &at, &size);
  return found ? (Span){value.buffer.data + at, size} : (Span){(const uint8_t *)"", 0};
}

// Mutates protobuf's wire format and text format, with no schema.
#include "fuzz/support/mutators.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "formats/protobuf.h"
#include "import/tensorflow/op_table.h"

enum { DEEPEST = 12, GROWTH = 16 };

static size_t below(unsigned *seed, size_t bound) { return bound ? (size_t)rand_r(seed) % bound : 0; }

// Mostly small, so that shapes still fit; and otherwise at the edge of a type.
static int64_t odd_number(unsigned *seed) {
  static const int64_t edges[] = {255,        65536,     1 << 20,   1 << 30,       INT32_MAX - 1, INT32_MAX,
                                  -INT32_MAX, INT32_MIN, 1LL << 32, INT64_MAX / 2, INT64_MAX,     INT64_MIN};
  return below(seed, 4) ? (int64_t)below(seed, 13) - 2 : edges[below(seed, COUNT_OF(edges))];
}

static const char *some_op(unsigned *seed) {
  static size_t count;
  while (tf_op_at(count)) count++;
  return tf_op_at(below(seed, count))->name;
}

// Falls back on libFuzzer's own mutations, which the parsers need too.
static size_t finish(Writer *mutant, uint8_t *data, size_t size, size_t capacity) {
  const bool fits = !mutant->failed && mutant->size > 0 && mutant->size <= capacity;
  if (fits) memcpy(data, mutant->data, mutant->size);
  size = fits ? mutant->size : LLVMFuzzerMutate(data, size, capacity);
  writer_free(mutant);
  return size;
}

// ---- The wire format

typedef struct Site {
  ProtoField field;
  Span whole;       // with its tag
  int parent;       // or -1
  uint64_t path;    // a hash of the field numbers that lead here, so that fields of one meaning can be told
  bool has_fields;  // as far as the bytes tell
} Site;

typedef LIST(Site) Sites;

static bool is_message(Span bytes) {
  Reader reader = {bytes};
  for (ProtoField field; proto_next(&reader, &field);) continue;
  return bytes.size && !reader.failed && !isalpha(bytes.data[0]);
}

static void list_sites(Span message, int parent, int depth, Sites *sites) {
  Reader reader = {message};
  const uint8_t *start = message.data;
  for (ProtoField field; proto_next(&reader, &field); start = reader.rest.data) {
    const uint64_t path = (parent < 0 ? 0 : sites->items[parent].path) * 131 + field.number;
    const Site site = {
        field, {start, (size_t)(reader.rest.data - start)}, parent, path, depth < DEEPEST && is_message(field.bytes)};
    if (LIST_PUSH(sites, site) != KILN_OK) return;
    if (site.has_fields) list_sites(field.bytes, (int)sites->count - 1, depth + 1, sites);
  }
}

static const Site *site_like(const Sites *sites, const Site *site, unsigned *seed) {
  for (size_t i = 0, first = below(seed, sites->count); i < sites->count; i++) {
    const Site *other = &sites->items[(first + i) % sites->count];
    if (other != site && other->path == site->path) return other;
  }
  return site;
}

static void write_mutated_bytes(Writer *mutant, const ProtoField *field, unsigned *seed) {
  size_t size = field->bytes.size;
  uint8_t *bytes = heap_array(size + GROWTH, 1);
  if (!bytes) return;
  if (size) memcpy(bytes, field->bytes.data, size);
  if (size && size % 4 == 0 && !isalpha(bytes[0]) && below(seed, 4))
    memcpy(bytes + 4 * below(seed, size / 4), &(int32_t){(int32_t)odd_number(seed)}, 4);
  else
    size = LLVMFuzzerMutate(bytes, size, size + GROWTH);
  proto_write_bytes(mutant, field->number, (Span){bytes, size});
  free(bytes);
}

static void write_mutated_field(Writer *mutant, const Sites *sites, const Site *site, unsigned *seed) {
  const ProtoField *field = &site->field;
  const size_t choice = site->has_fields ? below(seed, 4) : below(seed, 12);
  if (choice == 0) return;
  if (choice == 1) write_bytes(mutant, site->whole.data, site->whole.size);
  if (choice <= 3) {
    const Span other = site_like(sites, site, seed)->whole;
    write_bytes(mutant, other.data, other.size);
  } else if (field->wire == WIRE_VARINT) {
    proto_write_integer(mutant, field->number, odd_number(seed));
  } else if (field->wire == WIRE_FIXED32) {
    proto_write_float(mutant, field->number, (float)odd_number(seed) / (float)below(seed, 3));
  } else if (field->wire == WIRE_FIXED64) {
    proto_write_double(mutant, field->number, (double)odd_number(seed) / (double)below(seed, 3));
  } else if (choice < 9 && field->bytes.size > 1 && isupper(field->bytes.data[field->bytes.data[0] == '_'])) {
    const size_t begun = proto_begin(mutant, field->number);
    write_format(mutant, "%s%s", field->bytes.data[0] == '_' ? "_" : "", some_op(seed));
    proto_end(mutant, begun);
  } else {
    write_mutated_bytes(mutant, field, seed);
  }
}

size_t mutate_wire(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  Sites sites = {0};
  Writer mutant = {0};
  if (below(&seed, 16)) list_sites((Span){data, size}, -1, 0, &sites);
  const Site *site = sites.count ? &sites.items[below(&seed, sites.count)] : NULL;
  if (site) write_mutated_field(&mutant, &sites, site, &seed);
  while (site) {
    const Site *parent = site->parent < 0 ? NULL : &sites.items[site->parent];
    const Span around = parent ? parent->field.bytes : (Span){data, size};
    const size_t before = (size_t)(site->whole.data - around.data), after = before + site->whole.size;
    Writer content = {0};
    write_bytes(&content, around.data, before);
    write_bytes(&content, mutant.data, mutant.size);
    write_bytes(&content, around.data + after, around.size - after);
    mutant.size = 0;
    if (parent)
      proto_write_bytes(&mutant, parent->field.number, writer_span(&content));
    else
      write_bytes(&mutant, content.data, content.size);
    writer_free(&content);
    site = parent;
  }
  free(sites.items);
  return finish(&mutant, data, size, capacity);
}

// ---- The text format

static Span line_at(Span text, size_t position) {
  size_t start = position, end = position;
  while (start > 0 && text.data[start - 1] != '\n') start--;
  while (end < text.size && text.data[end++] != '\n') continue;
  return (Span){text.data + start, end - start};
}

// A line that starts with the same few letters.
static Span line_like(Span text, Span line, unsigned *seed) {
  for (int tries = 0; tries < 32; tries++) {
    const Span other = line_at(text, below(seed, text.size));
    if (other.data != line.data && span_starts_with(other, line.data, line.size < 4 ? line.size : 4)) return other;
  }
  return line;
}

// Replaces the first value at or after a random place in the line. False if there is none.
static bool write_with_odd_value(Writer *mutant, Span line, unsigned *seed) {
  static const char *const types[] = {"FLOAT", "INT32", "INT64", "UINT8", "INT8", "BOOL", "HALF", "COMPLEX64"};
  for (size_t i = 0, first = below(seed, line.size); i < line.size; i++) {
    size_t start = (first + i) % line.size + 1, end = start;
    if (line.data[start - 1] != ' ') continue;
    while (end < line.size && (isalnum(line.data[end]) || strchr("_-.", line.data[end]))) end++;
    const Span word = {line.data + start, end - start};
    const bool is_type = span_starts_with(word, "DT_", 3);
    if (!is_type && !(word.size && (isdigit(word.data[0]) || word.data[0] == '-'))) continue;
    write_bytes(mutant, line.data, start);
    if (is_type)
      write_format(mutant, "DT_%s", types[below(seed, COUNT_OF(types))]);
    else
      write_format(mutant, "%" PRId64, odd_number(seed));
    write_bytes(mutant, line.data + end, line.size - end);
    return true;
  }
  return false;
}

static bool write_mutated_line(Writer *mutant, Span text, Span line, unsigned *seed) {
  if (span_starts_with(line, "op:", 3)) {
    write_format(mutant, "op: \"%s\"\n", some_op(seed));
    return true;
  }
  if (below(seed, 3) && write_with_odd_value(mutant, line, seed)) return true;
  int braces = 0;
  for (size_t i = 0; i < line.size; i++) braces += (line.data[i] == '{') - (line.data[i] == '}');
  if (braces || span_starts_with(line, "name:", 5)) return false;
  const size_t choice = below(seed, 3);
  const Span other = line_like(text, line, seed);
  if (choice == 1) write_bytes(mutant, line.data, line.size);
  if (choice > 0) write_bytes(mutant, other.data, other.size);
  return true;
}

size_t mutate_text(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  const Span text = {data, size};
  Writer mutant = {0};
  for (int tries = size && below(&seed, 8) ? 8 : 0; tries > 0 && !mutant.size; tries--) {
    const Span line = line_at(text, below(&seed, size));
    const size_t before = (size_t)(line.data - data);
    write_bytes(&mutant, data, before);
    if (write_mutated_line(&mutant, text, line, &seed))
      write_bytes(&mutant, line.data + line.size, size - before - line.size);
    else
      mutant.size = 0;
  }
  return finish(&mutant, data, size, capacity);
}

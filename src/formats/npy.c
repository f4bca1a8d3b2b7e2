// Parses and formats .npy files, whose header is a Python dictionary.
#include "formats/npy.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "base/types.h"

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof magic - 1 };

static const char *const type_codes[] = {
    [KILN_FLOAT32] = "f4", [KILN_FLOAT16] = "f2", [KILN_FLOAT64] = "f8", [KILN_INT8] = "i1",
    [KILN_UINT8] = "u1",   [KILN_INT16] = "i2",   [KILN_UINT16] = "u2",  [KILN_INT32] = "i4",
    [KILN_UINT32] = "u4",  [KILN_INT64] = "i8",   [KILN_UINT64] = "u8",  [KILN_BOOL] = "b1"};

typedef struct Header {
  kiln_type type;
  kiln_shape shape;
  bool big_endian, column_major;
} Header;

bool npy_detect(Span content) { return span_starts_with(content, magic, MAGIC_BYTES); }

static kiln_status fail_header(void) {
  return fail(KILN_ERROR_FORMAT, "its .npy header is damaged; save the array again");
}

static void skip_spaces(Reader *text) {
  while (text->rest.size && isspace(text->rest.data[0])) read_u8(text);
}

static bool accept(Reader *text, const char *word) {
  skip_spaces(text);
  const bool found = span_starts_with(text->rest, word, strlen(word));
  if (found) read_span(text, strlen(word));
  return found;
}

static Span read_quoted(Reader *text) {
  skip_spaces(text);
  const uint8_t quote = read_u8(text);
  const uint8_t *end = quote == '\'' || quote == '"' ? memchr(text->rest.data, quote, text->rest.size) : NULL;
  const Span word = read_span(text, end ? (size_t)(end - text->rest.data) : SIZE_MAX);
  read_u8(text);
  return word;
}

static kiln_status parse_type(Reader *text, Header *header) {
  if (accept(text, "[")) return fail(KILN_ERROR_UNSUPPORTED, "it holds records; save one field as a plain array");
  const Span description = read_quoted(text);
  if (description.size == 0) return fail_header();
  const size_t has_order = strchr("<>|=", description.data[0]) != NULL;
  header->big_endian = description.data[0] == '>';
  for (size_t type = 0; type < COUNT_OF(type_codes); type++) {
    header->type = (kiln_type)type;
    if (span_equals((Span){description.data + has_order, description.size - has_order}, type_codes[type]))
      return KILN_OK;
  }
  return fail(KILN_ERROR_UNSUPPORTED,
              "its elements ('%.*s') are not integers, bools or floats of up to 64 bits; save array.astype('float32')",
              (int)min64((int64_t)description.size, 16), (const char *)description.data);
}

static kiln_status parse_order(Reader *text, Header *header) {
  header->column_major = accept(text, "True");
  return header->column_major || accept(text, "False") ? KILN_OK : fail_header();
}

static kiln_status parse_shape(Reader *text, Header *header) {
  if (!accept(text, "(")) return fail_header();
  header->shape = (kiln_shape){0};
  while (!accept(text, ")")) {
    if (text->rest.size == 0 || !isdigit(text->rest.data[0])) return fail_header();
    if (header->shape.rank == KILN_MAX_RANK)
      return fail(KILN_ERROR_LIMIT, "it has more axes than the limit of %d", KILN_MAX_RANK);
    int64_t *size = &header->shape.dims[header->shape.rank++];
    while (text->rest.size && isdigit(text->rest.data[0])) {
      const int digit = read_u8(text) - '0';
      if (!checked_multiply(*size, 10, size) || !checked_add(*size, digit, size)) return fail_header();
    }
    accept(text, "L");  // Python 2's long integers
    accept(text, ",");
  }
  return KILN_OK;
}

static kiln_status parse_header(Span dictionary, Header *header) {
  static const struct {
    const char *key;
    kiln_status (*parse)(Reader *text, Header *header);
  } fields[] = {{"descr", parse_type}, {"fortran_order", parse_order}, {"shape", parse_shape}};
  Reader text = {dictionary};
  unsigned seen = 0;
  if (!accept(&text, "{")) return fail_header();
  while (!accept(&text, "}")) {
    const Span key = read_quoted(&text);
    size_t field = 0;
    while (field < COUNT_OF(fields) && !span_equals(key, fields[field].key)) field++;
    if (field == COUNT_OF(fields) || !accept(&text, ":")) return fail_header();
    TRY(fields[field].parse(&text, header));
    seen |= 1u << field;
    accept(&text, ",");
  }
  return seen == (1u << COUNT_OF(fields)) - 1 ? KILN_OK : fail_header();
}

// Copies the elements into row-major order and this machine's byte order.
static void rearrange(const Header *header, Span source, uint8_t *target) {
  const size_t size = type_size(header->type);
  const int rank = header->shape.rank;
  size_t strides[KILN_MAX_RANK], stride = size;
  for (int i = 0; i < rank; i++) {
    const int axis = header->column_major ? i : rank - 1 - i;
    strides[axis] = stride;
    stride *= (size_t)header->shape.dims[axis];
  }
  int64_t index[KILN_MAX_RANK] = {0};
  for (size_t written = 0, offset = 0; written < source.size; written += size) {
    for (size_t i = 0; i < size; i++)
      target[written + i] = source.data[offset + (header->big_endian ? size - 1 - i : i)];
    for (int axis = rank - 1; axis >= 0; axis--) {
      offset += strides[axis];
      if (++index[axis] < header->shape.dims[axis]) break;
      offset -= strides[axis] * (size_t)index[axis];
      index[axis] = 0;
    }
  }
}

// `content` is the start of a file of `size` bytes. The elements take up the last `*bytes` of those.
static kiln_status read_header(Span content, size_t size, Header *header, size_t *bytes) {
  if (!npy_detect(content)) return fail(KILN_ERROR_FORMAT, "it is not a NumPy array; write one with numpy.save");
  Reader reader = {content};
  const Span start = read_span(&reader, MAGIC_BYTES + 2);
  if (reader.failed || start.data[MAGIC_BYTES] < 1 || start.data[MAGIC_BYTES] > 3) return fail_header();
  const Span length = read_span(&reader, start.data[MAGIC_BYTES] == 1 ? 2 : 4);
  size_t header_bytes = 0;
  memcpy(&header_bytes, length.data, length.size);
  const Span dictionary = read_span(&reader, header_bytes);
  *header = (Header){0};
  TRY(parse_header(dictionary, header));

  *bytes = type_size(header->type);
  for (int axis = 0; axis < header->shape.rank; axis++)
    if (!checked_multiply(*bytes, header->shape.dims[axis], bytes)) return fail_header();
  const size_t stored = size - (content.size - reader.rest.size);
  if (*bytes == stored) return KILN_OK;
  return fail(KILN_ERROR_FORMAT, "it is %s: its shape needs %zu bytes of data, and it has %zu; copy or save it again",
              *bytes > stored ? "truncated" : "damaged", *bytes, stored);
}

kiln_status npy_describe(Span start, size_t size, kiln_buffer *array, bool *has_plain_rows) {
  Header header;
  size_t bytes;
  TRY(read_header(start, size, &header, &bytes));
  *array = (kiln_buffer){NULL, bytes, header.type, KILN_HOST, header.shape};
  *has_plain_rows = header.shape.rank > 0 && !header.big_endian && !header.column_major;
  return KILN_OK;
}

kiln_status npy_parse(Span content, Arena *arena, kiln_buffer *array) {
  Header header;
  size_t bytes;
  TRY(read_header(content, content.size, &header, &bytes));
  const Span elements = {content.data + content.size - bytes, bytes};
  void *data = (void *)elements.data;
  if (bytes && (header.big_endian || header.column_major || (uintptr_t)data % type_size(header.type))) {
    data = arena_array(arena, bytes, 1);
    if (!data) return error_status();
    rearrange(&header, elements, data);
  }
  *array = (kiln_buffer){data, bytes, header.type, KILN_HOST, header.shape};
  return KILN_OK;
}

// The ")}" at the end differs from NumPy's own spelling, and base/destination.c knows Kiln's results by it.
void npy_format_header(kiln_type type, const kiln_shape *shape, char header[NPY_HEADER_BYTES]) {
  enum { START = MAGIC_BYTES + 4 };
  int length = snprintf(header, NPY_HEADER_BYTES, "%s%c%c%c%c{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                        magic, 1, 0, NPY_HEADER_BYTES - START, 0, type_size(type) == 1 ? '|' : '<', type_codes[type]);
  for (int axis = 0; axis < shape->rank; axis++)
    length += snprintf(header + length, (size_t)(NPY_HEADER_BYTES - length), "%" PRId64 ",", shape->dims[axis]);
  memset(header + length, ' ', (size_t)(NPY_HEADER_BYTES - length));
  header[length] = ')';
  header[length + 1] = '}';
  header[NPY_HEADER_BYTES - 1] = '\n';
}

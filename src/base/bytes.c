// Spans, writers and readers.
#include "base/bytes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "base/numbers.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Kiln maps little-endian files into memory, so it needs a little-endian machine"
#endif

bool span_starts_with(Span span, const void *prefix, size_t size) {
  return span.size >= size && (size == 0 || memcmp(span.data, prefix, size) == 0);
}

bool span_equals(Span span, const char *string) {
  return span.size == strlen(string) && span_starts_with(span, string, span.size);
}

void *write_space(Writer *writer, size_t size) {
  size_t needed;
  if (writer->failed || !checked_add(writer->size + 1, size, &needed) ||
      !list_reserve(&writer->data, &writer->capacity, needed, 1)) {
    writer->failed = true;
    return NULL;
  }
  uint8_t *space = writer->data + writer->size;
  memset(space, 0, size + 1);
  writer->size += size;
  return space;
}

void write_bytes(Writer *writer, const void *data, size_t size) {
  void *space = write_space(writer, size);
  if (space && size) memcpy(space, data, size);
}

void write_string(Writer *writer, const char *string) { write_bytes(writer, string, strlen(string)); }

void write_format_list(Writer *writer, const char *format, va_list arguments) {
  va_list copy;
  va_copy(copy, arguments);
  const size_t length = (size_t)vsnprintf(NULL, 0, format, copy);
  va_end(copy);
  char *space = write_space(writer, length);
  if (space) vsnprintf(space, length + 1, format, arguments);
}

void write_format(Writer *writer, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  write_format_list(writer, format, arguments);
  va_end(arguments);
}

void write_u32(Writer *writer, uint32_t value) { write_bytes(writer, &value, sizeof value); }
void write_u64(Writer *writer, uint64_t value) { write_bytes(writer, &value, sizeof value); }

void write_padding(Writer *writer, size_t alignment) {
  write_space(writer, (alignment - writer->size % alignment) % alignment);
}

kiln_status writer_status(const Writer *writer) { return writer->failed ? fail_memory() : KILN_OK; }
const char *writer_text(const Writer *writer) { return writer->data ? (const char *)writer->data : ""; }
Span writer_span(const Writer *writer) { return (Span){writer->data, writer->size}; }

void writer_free(Writer *writer) {
  free(writer->data);
  *writer = (Writer){0};
}

Span read_span(Reader *reader, size_t size) {
  if (size > reader->rest.size) reader->failed = true;
  if (reader->failed || size == 0) return (Span){reader->rest.data, 0};
  const Span span = {reader->rest.data, size};
  reader->rest = (Span){span.data + size, reader->rest.size - size};
  return span;
}

static uint64_t read_number(Reader *reader, size_t size) {
  const Span span = read_span(reader, size);
  uint64_t value = 0;
  if (span.size) memcpy(&value, span.data, span.size);
  return value;
}

uint8_t read_u8(Reader *reader) { return (uint8_t)read_number(reader, 1); }
uint32_t read_u32(Reader *reader) { return (uint32_t)read_number(reader, 4); }
uint64_t read_u64(Reader *reader) { return read_number(reader, 8); }

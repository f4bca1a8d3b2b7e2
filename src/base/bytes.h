// Runs of bytes: a borrowed Span, a Writer that grows, and a Reader that cannot pass its end.
// Writers and readers remember a failure, so a series of calls needs only one check at its end.
#ifndef KILN_BASE_BYTES_H
#define KILN_BASE_BYTES_H

#include <stdarg.h>

#include "base/error.h"

typedef struct Span {
  const uint8_t *data;
  size_t size;
} Span;

bool span_starts_with(Span span, const void *prefix, size_t size);
bool span_equals(Span span, const char *string);

// A zeroed Writer is empty. Its bytes are always followed by a zero, so it builds text as well.
typedef struct Writer {
  uint8_t *data;
  size_t size, capacity;
  bool failed;
} Writer;

// Appends `size` zero bytes and returns them, or NULL after a failure.
void *write_space(Writer *writer, size_t size);
void write_bytes(Writer *writer, const void *data, size_t size);
void write_string(Writer *writer, const char *string);
void write_format(Writer *writer, const char *format, ...) PRINTF_LIKE(2);
void write_format_list(Writer *writer, const char *format, va_list arguments);
void write_u32(Writer *writer, uint32_t value);  // numbers are little-endian
void write_u64(Writer *writer, uint64_t value);
void write_padding(Writer *writer, size_t alignment);
kiln_status writer_status(const Writer *writer);
const char *writer_text(const Writer *writer);  // never NULL
Span writer_span(const Writer *writer);
void writer_free(Writer *writer);

// Reading past the end gives zeros or an empty span, and sets `failed`.
typedef struct Reader {
  Span rest;
  bool failed;
} Reader;

Span read_span(Reader *reader, size_t size);
uint8_t read_u8(Reader *reader);
uint32_t read_u32(Reader *reader);
uint64_t read_u64(Reader *reader);

#endif

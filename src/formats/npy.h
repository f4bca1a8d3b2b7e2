// NumPy's .npy arrays.
#ifndef KILN_FORMATS_NPY_H
#define KILN_FORMATS_NPY_H

#include "base/arena.h"
#include "base/bytes.h"

enum { NPY_HEADER_BYTES = 256 };  // what npy_format_header makes, whatever the shape

bool npy_detect(Span content);
// Gives an aligned, row-major, little-endian array. It points into `content` when that is already so, and else into
// `arena`.
kiln_status npy_parse(Span content, Arena *arena, kiln_buffer *array);
// Gives all but the elements, from the start of a file of `size` bytes. They are the file's last `array->bytes`, and
// plain rows can be used just as they are stored.
kiln_status npy_describe(Span start, size_t size, kiln_buffer *array, bool *has_plain_rows);
void npy_format_header(kiln_type type, const kiln_shape *shape, char header[NPY_HEADER_BYTES]);

#endif

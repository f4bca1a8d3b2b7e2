// Rows of a frame in host memory, in the colours that an input needs.
#ifndef KILN_PREPROCESS_ROWS_H
#define KILN_PREPROCESS_ROWS_H

#include "backends/frame.h"

enum { ROW_SLACK = 32 };  // bytes after a row that may be read, so that vectors need no tail loop

// Either grey levels, or colours with green between red and blue.
typedef struct RowFormat {
  int32_t pixel_bytes;
  bool blue_first;
} RowFormat;

typedef struct RowReader {
  const kiln_frame *frame;  // checked, with its defaults filled in
  int32_t x, width;
  bool grey;
  uint8_t *scratch;  // of row_scratch_bytes(width)
} RowReader;

static inline size_t row_scratch_bytes(int32_t width) { return 2 * (4 * (size_t)width + 2 * (size_t)ROW_SLACK); }
RowFormat row_format(const RowReader *reader);
// Points into the frame itself where it can. Valid until the next call.
const uint8_t *row_read(const RowReader *reader, int32_t y);

#endif

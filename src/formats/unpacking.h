// The limit on what compressed data may grow to.
#ifndef KILN_FORMATS_UNPACKING_H
#define KILN_FORMATS_UNPACKING_H

#include "base/error.h"
#include "base/limits.h"
#include "base/numbers.h"

// `file_bytes` is the size of the outermost file, so that one kind of compression cannot multiply another.
// A file of any size may unpack to `least_limit`.
static inline kiln_status check_unpacked_size(const char *what, uint64_t bytes, int64_t file_bytes,
                                              int64_t least_limit) {
  const int64_t limit = min64(max64(least_limit, LIMIT_UNPACKED_RATIO * file_bytes), LIMIT_FILE_BYTES);
  if (bytes <= (uint64_t)limit) return KILN_OK;
  return fail(KILN_ERROR_LIMIT,
              "%s would unpack to over the limit of %d MiB for a file of this size; save it without compression", what,
              (int)(limit >> 20));
}

#endif

// Moves a list of segments across the link, through pinned memory. The host's threads copy some while the copy engine
// carries others. The device must be entered.
#ifndef KILN_BACKENDS_CUDA_TRANSFER_H
#define KILN_BACKENDS_CUDA_TRANSFER_H

#include "backends/cuda/runtime/staging.h"
#include "base/pool.h"

enum { MOST_COPIERS = 16, MOST_DOWNLOAD_CHUNKS = 24 };

// The threads that copy. A zeroed one has only the caller's.
typedef struct Copiers {
  Pool *pool;
  int32_t count;  // with the caller
} Copiers;

// How many threads it pays to share so many of the caller's bytes among.
int32_t copiers_wanted(size_t bytes);

// It goes in one direction, and keeps its memory from one use to the next. A zeroed one is empty.
typedef struct Transfer {
  LIST(Segment) segments;
  size_t bytes;         // that they take in the blocks
  size_t copied_bytes;  // of the caller's, that the host must copy
  char *pinned;
  DevicePointer twin;                  // a block of the same size on the device
  size_t capacity;                     // of both
  void *events[MOST_DOWNLOAD_CHUNKS];  // each follows a chunk of a download
} Transfer;

void transfer_clear(Transfer *transfer);
// Places the segment after the others, at the offset that `bytes` had.
kiln_status transfer_add(Transfer *transfer, Segment segment);
// The first segment of that port, or NULL.
const Segment *transfer_find(const Transfer *transfer, int32_t port);
// The blocks must not be in use. They lose their contents if they grow.
kiln_status transfer_reserve(Transfer *transfer, size_t bytes, bool downloads);
void transfer_free(Transfer *transfer);

// On return all is staged, and on its way in the stream. `overflowed` is set if a value has become an infinite fp16.
kiln_status transfer_upload(const Transfer *transfer, Copiers copiers, void *stream, bool *overflowed);
// The first only adds copies to the stream. The second waits for each in turn, and fills the caller's memory.
kiln_status transfer_start_download(const Transfer *transfer, void *stream);
kiln_status transfer_finish_download(const Transfer *transfer, Copiers copiers);

#endif

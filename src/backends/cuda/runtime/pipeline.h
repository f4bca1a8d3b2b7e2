// What an executor needs to move large host buffers while kernels run: two slots that sub-batches use in turn, a stream
// for each direction of the link, and threads. The device must be entered.
#ifndef KILN_BACKENDS_CUDA_PIPELINE_H
#define KILN_BACKENDS_CUDA_PIPELINE_H

#include "backends/cuda/runtime/program.h"
#include "backends/cuda/runtime/transfer.h"

typedef struct Slot {
  Transfer upload, download;
  LIST(char) frame_job;                  // what the frame kernel is told
  bool may_be_pinned;                    // the frames that are still to be listed
  void *uploaded, *consumed, *computed;  // events
  bool is_being_read;                    // the upload's blocks are in use until `consumed`
} Slot;

enum { SLOT_COUNT = 2 };

// A zeroed one is empty, and takes what it needs when it first does.
typedef struct Pipeline {
  Slot slots[SLOT_COUNT];
  void *upload_stream, *download_stream;
  Copiers copiers;
  // On an integrated GPU: whether the paths have been timed, and the driver's own copy from or to pageable memory won.
  bool is_timed, uploads_directly, downloads_directly;
} Pipeline;

// Makes a slot ready for so many staged bytes in each direction, of which the host copies `copied_bytes` at a time.
kiln_status pipeline_reserve(Pipeline *pipeline, const CudaProgram *program, Slot *slot, size_t upload_bytes,
                             size_t download_bytes, size_t copied_bytes);
// Waits for the streams of the link.
void pipeline_drain(Pipeline *pipeline);
void pipeline_free(Pipeline *pipeline);

#endif

// Packs a program's weights from the plan's constants, and uploads them. It works through a few buffers at a time, so
// that the host never holds a second copy of them all; on a Jetson that would be a third.
#include "backends/cuda/executable/weights.h"

#include <stdlib.h>

#include "backends/cuda/runtime/program.h"
#include "base/callbacks.h"
#include "base/parallel.h"

enum { GROUP_BYTES = 32 << 20, GROUP_BUFFERS = 256 };

typedef struct WeightUpload {
  const Graph *graph;
  const WeightBuffer *buffers;
  size_t count;
  void *packed[GROUP_BUFFERS];
} WeightUpload;

static kiln_status pack_buffer(void *user, size_t index) {
  WeightUpload *group = user;
  const WeightBuffer *buffer = &group->buffers[index];
  if (!(group->packed[index] = heap_array(buffer->bytes, 1))) return error_status();
  return recipe_follow(buffer->recipe, group->graph, group->packed[index], buffer->bytes);
}

static kiln_status upload_group(WeightUpload *group, DevicePointer base) {
  kiln_status status = run_in_parallel(&(ParallelWork){pack_buffer, group, group->count});
  for (size_t i = 0; i < group->count; i++) {
    const WeightBuffer *buffer = &group->buffers[i];
    if (status == KILN_OK) status = device_upload(base + buffer->offset, group->packed[i], buffer->bytes);
    free(group->packed[i]);
  }
  return status;
}

kiln_status program_upload_weights(CudaProgram *program, const kiln_callbacks *callbacks) {
  const Executable *executable = &program->executable;
  const size_t count = (size_t)executable->weight_count;
  if (count) TRY(device_allocate(executable->weight_bytes, &program->weights));
  for (size_t done = 0; done < count;) {
    WeightUpload group = {program->graph, executable->weights + done};
    for (uint64_t bytes = 0; done < count && group.count < GROUP_BUFFERS && bytes < GROUP_BYTES; group.count++)
      bytes += executable->weights[done++].bytes;
    TRY(upload_group(&group, program->weights));
    TRY(report_progress(callbacks, "packing weights", (int64_t)done, (int64_t)count));
  }
  return KILN_OK;
}

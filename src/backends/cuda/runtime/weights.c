// Packs a program's weights from the plan's constants, and uploads them. It works through a few buffers at a time, so
// that the host never holds a second copy of them all; on a Jetson that would be a third.
#include "backends/cuda/executable/weights.h"

#include <stdlib.h>
#include <string.h>

#include "backends/cuda/runtime/program.h"
#include "base/callbacks.h"
#include "base/numbers.h"
#include "base/parallel.h"

enum { GROUP_BYTES = 32 << 20, GROUP_BUFFERS = 256 };

typedef struct WeightUpload {
  const Graph *graph;
  const WeightBuffer *buffers[GROUP_BUFFERS];
  DevicePointer addresses[GROUP_BUFFERS];
  size_t count;
  void *packed[GROUP_BUFFERS];
} WeightUpload;

static kiln_status pack_buffer(void *user, size_t index) {
  WeightUpload *group = user;
  const WeightBuffer *buffer = group->buffers[index];
  if (!(group->packed[index] = heap_array(buffer->bytes, 1))) return error_status();
  return recipe_follow(buffer->recipe, group->graph, group->packed[index], buffer->bytes);
}

static kiln_status upload_group(WeightUpload *group) {
  kiln_status status = run_in_parallel(&(ParallelWork){pack_buffer, group, group->count});
  for (size_t i = 0; i < group->count; i++) {
    const WeightBuffer *buffer = group->buffers[i];
    if (status == KILN_OK) status = device_upload(group->addresses[i], group->packed[i], buffer->bytes);
    free(group->packed[i]);
  }
  return status;
}

// ---- Sharing

// 0 if no donor has the same bytes.
static DevicePointer find_in_donors(const CudaProgram *program, const WeightBuffer *wanted) {
  for (const CudaProgram *donor = program->donor; donor; donor = donor->donor) {
    for (int32_t i = 0; i < donor->executable.weight_count; i++) {
      const WeightBuffer *buffer = &donor->executable.weights[i];
      if (buffer->bytes == wanted->bytes && buffer->recipe.size == wanted->recipe.size &&
          !memcmp(buffer->recipe.data, wanted->recipe.data, wanted->recipe.size) &&
          recipe_is_common(wanted->recipe, program->graph, donor->graph))
        return donor->weight_addresses[i];
    }
  }
  return 0;
}

static int by_offset(const void *offset, const void *buffer) {
  const uint64_t a = *(const uint64_t *)offset, b = ((const WeightBuffer *)buffer)->offset;
  return (a > b) - (a < b);
}

static bool relocate(const CudaProgram *program, Location *location) {
  const Executable *executable = &program->executable;
  if (location->region != REGION_WEIGHTS) return true;
  const WeightBuffer *buffer = bsearch(&location->offset, executable->weights, (size_t)executable->weight_count,
                                       sizeof(WeightBuffer), by_offset);
  // An empty buffer has the offset of the next one.
  while (buffer && !buffer->bytes && buffer + 1 < executable->weights + executable->weight_count) buffer++;
  if (buffer) *location = (Location){REGION_ABSOLUTE, program->weight_addresses[buffer - executable->weights]};
  return buffer;
}

static kiln_status relocate_variants(const CudaProgram *program) {
  const Executable *executable = &program->executable;
  bool found = true;
  for (Variant *variant = executable->variants; variant < executable->variants + executable->variant_count; variant++) {
    for (int32_t i = 0; i < variant->output_count; i++) found &= relocate(program, &variant->outputs[i]);
    for (Launch *launch = variant->launches; launch < variant->launches + variant->launch_count; launch++)
      for (int32_t i = 0; i < launch->parameter_count; i++) found &= relocate(program, &launch->parameters[i].location);
  }
  return found ? KILN_OK : fail(KILN_ERROR_FORMAT, "they are damaged");
}

// Without donors the buffers lie as the executable has them. With donors, those that are left close up.
static kiln_status place_weights(CudaProgram *program, bool *is_borrowed) {
  const Executable *executable = &program->executable;
  DevicePointer *addresses = program->weight_addresses;
  uint64_t bytes = program->donor ? 0 : executable->weight_bytes;
  for (int32_t i = 0; i < executable->weight_count; i++) {
    addresses[i] = find_in_donors(program, &executable->weights[i]);
    if ((is_borrowed[i] = addresses[i])) continue;
    addresses[i] = program->donor ? bytes : executable->weights[i].offset;
    if (program->donor) bytes += (uint64_t)round_up((int64_t)executable->weights[i].bytes, DEVICE_ALIGNMENT);
  }
  TRY(device_allocate(bytes, &program->weights));
  for (int32_t i = 0; i < executable->weight_count; i++) addresses[i] += is_borrowed[i] ? 0 : program->weights;
  return program->donor ? relocate_variants(program) : KILN_OK;
}

static kiln_status upload(const CudaProgram *program, const bool *is_borrowed, const kiln_callbacks *callbacks) {
  const size_t count = (size_t)program->executable.weight_count;
  for (size_t done = 0; done < count;) {
    WeightUpload group = {program->graph};
    for (uint64_t bytes = 0; done < count && group.count < GROUP_BUFFERS && bytes < GROUP_BYTES; done++) {
      if (is_borrowed[done]) continue;
      group.addresses[group.count] = program->weight_addresses[done];
      group.buffers[group.count++] = &program->executable.weights[done];
      bytes += program->executable.weights[done].bytes;
    }
    TRY(upload_group(&group));
    TRY(report_progress(callbacks, "packing weights", (int64_t)done, (int64_t)count));
  }
  return KILN_OK;
}

kiln_status program_upload_weights(CudaProgram *program, const kiln_callbacks *callbacks) {
  const size_t count = (size_t)program->executable.weight_count;
  if (!count) return KILN_OK;
  program->weight_addresses = HEAP_NEW(DevicePointer, count);
  bool *is_borrowed = program->weight_addresses ? HEAP_NEW(bool, count) : NULL;
  kiln_status status = is_borrowed ? place_weights(program, is_borrowed) : error_status();
  if (status == KILN_OK) status = upload(program, is_borrowed, callbacks);
  free(is_borrowed);
  return status;
}

// Takes a sub-batch's outputs from their ports.
#include <string.h>

#include "backends/cuda/driver/driver.h"
#include "backends/cuda/kernels/convert_kinds.cuh"
#include "backends/cuda/runtime/sub_batch.h"
#include "base/clock.h"

static size_t count_outputs(const SubBatch *sub) { return sub->executor->program->graph->outputs.count; }

// ---- Through mapped memory

// A long run gains nothing from the spin, and a failed one never signals, so the driver takes over after a while.
static kiln_status await_signal(const SubBatch *sub) {
  const double deadline = clock_seconds() + 1e-3;
  while (!__atomic_load_n(sub->executor->signal, __ATOMIC_ACQUIRE))
    if (clock_seconds() > deadline) return driver_check(cuda_driver.stream_synchronize(sub->stream), "run the network");
  return KILN_OK;
}

static kiln_status take_mapped_outputs(const SubBatch *sub) {
  TRY(await_signal(sub));
  for (size_t i = 0; i < count_outputs(sub); i++) {
    const PortShare share = port_share(sub, REGION_OUTPUTS, i);
    if (share.bytes)
      memcpy(share.binding.data, sub->executor->staging[REGION_OUTPUTS] + share.location.offset, share.bytes);
  }
  return KILN_OK;
}

// ---- Through the pipeline

static Segment segment_for(const SubBatch *sub, const PortShare *share, size_t index) {
  enum { FEWEST_NARROWED_BYTES = 256 << 10 };  // below this the kernel's launch costs more than the link saves
  Segment segment = {share->binding.data, share->type, share->type, share->bytes, .port = (int32_t)index};
  segment.is_direct = goes_directly(sub, REGION_OUTPUTS, segment.caller, segment.bytes);
  if (!segment.is_direct && share->bytes >= FEWEST_NARROWED_BYTES && share->device % 16 == 0 &&
      sub->executor->program->outputs_cross_as_fp16[index]) {
    segment.staged_type = KILN_FLOAT16;
    segment.bytes /= 2;
  } else if (!sub->overlaps) {
    segment.device = share->device;
  }
  return segment;
}

static kiln_status empty_port(const SubBatch *sub, const Segment *segment) {
  const PortShare share = port_share(sub, REGION_OUTPUTS, (size_t)segment->port);
  const DevicePointer leaving = sub->slot->download.twin + segment->offset;
  if (segment->device) return KILN_OK;
  if (segment->staged_type == share.type) return start_device_copy(sub, leaving, share.device, share.bytes);
  return start_conversion(sub, (Conversion){CONVERT_NARROW, share.device, leaving, share.elements});
}

kiln_status start_outputs(const SubBatch *sub, Mirror mirror) {
  Pipeline *pipeline = &sub->executor->pipeline;
  Transfer *download = &sub->slot->download;
  transfer_clear(download);
  for (size_t i = 0; !mirror.outputs && i < count_outputs(sub); i++) {
    const PortShare share = port_share(sub, REGION_OUTPUTS, i);
    if (!share.bytes) continue;
    TRY(share.binding.place == KILN_HOST
            ? transfer_add(download, segment_for(sub, &share, i))
            : start_device_copy(sub, (uintptr_t)share.binding.data, share.device, share.bytes));
  }
  if (!download->bytes) return KILN_OK;
  TRY(pipeline_reserve(pipeline, sub->executor->program, sub->slot, 0, download->bytes, download->copied_bytes));
  for (size_t i = 0; i < download->segments.count; i++) TRY(empty_port(sub, &download->segments.items[i]));
  if (sub->overlaps) TRY(order_streams(sub->stream, sub->slot->computed, pipeline->download_stream));
  return transfer_start_download(download, sub->overlaps ? pipeline->download_stream : sub->stream);
}

kiln_status finish_outputs(const SubBatch *sub, Mirror mirror) {
  if (mirror.outputs) return take_mapped_outputs(sub);
  CudaExecutor *executor = sub->executor;
  const Transfer *download = &sub->slot->download;
  TRY(transfer_finish_download(download, executor->pipeline.copiers));
  if (download->bytes && __atomic_exchange_n(executor->overflow, 0, __ATOMIC_ACQUIRE))
    checks_record(&executor->base.failed, CHECK_FP16_RANGE,
                  port_share(sub, REGION_OUTPUTS, (size_t)download->segments.items[0].port).node->index);
  return KILN_OK;
}

// Brings a sub-batch's inputs to their ports. Those of the host cross the link in the narrowest type that gives the
// same results, and a kernel widens them.
#include <string.h>

#include "backends/cuda/driver/driver.h"
#include "backends/cuda/kernels/convert_kinds.cuh"
#include "backends/cuda/runtime/sub_batch.h"
#include "base/numbers.h"
#include "base/types.h"

static const PortList *inputs_of(const SubBatch *sub) { return &sub->executor->program->graph->inputs; }

static void record_overflow(const SubBatch *sub) {
  checks_record(&sub->executor->base.failed, CHECK_FP16_RANGE, inputs_of(sub)->items[0].node->index);
}

// Fills the padding with copies of the real samples, doubling their number each time. They lie at `mapped`, or if that
// is NULL in the port.
static kiln_status repeat_samples(const SubBatch *sub, const PortShare *share, char *mapped, size_t bytes) {
  const size_t sample_bytes = bytes / sub->count, batch = (size_t)sub->variant->batch;
  for (size_t filled = sub->count; sub->pads && share->node->shape.batched && filled < batch; filled *= 2) {
    const size_t offset = filled * sample_bytes, more = (size_t)min64(filled, batch - filled) * sample_bytes;
    if (mapped)
      memcpy(mapped + offset, mapped, more);
    else
      TRY(start_device_copy(sub, share->device + offset, share->device, more));
  }
  return KILN_OK;
}

// ---- Through mapped memory

static kiln_status map_inputs(const SubBatch *sub, bool as_fp16) {
  CudaExecutor *executor = sub->executor;
  for (size_t i = 0; i < inputs_of(sub)->count; i++) {
    const PortShare share = port_share(sub, REGION_INPUTS, i);
    if (!share.bytes) continue;
    const Segment segment = {share.binding.data, share.type, as_fp16 ? KILN_FLOAT16 : share.node->type,
                             share.bytes >> as_fp16, .offset = share.location.offset >> as_fp16};
    if (!segment_stage(&segment, executor->staging[REGION_INPUTS], 0, segment.bytes)) record_overflow(sub);
    TRY(repeat_samples(sub, &share, executor->staging[REGION_INPUTS] + segment.offset, segment.bytes));
  }
  staging_publish();
  return KILN_OK;
}

// ---- Through the pipeline

static bool is_frames(const PortShare *share) { return share->binding.source && share->binding.source->cuts; }

static Segment segment_for(const SubBatch *sub, const PortShare *share) {
  const kiln_type own = share->node->type;
  const bool kernel_widens = own == KILN_FLOAT32 && (share->type == KILN_UINT8 || share->type == KILN_FLOAT16);
  Segment segment = {share->binding.data, share->type, kernel_widens ? share->type : own};
  segment.is_direct = segment.staged_type == share->type &&
                      goes_directly(sub, REGION_INPUTS, segment.caller, share->elements * type_size(share->type));
  // A run in a stream could not be repeated if that rounding overflowed.
  if (!segment.is_direct && !kernel_widens && !sub->is_deferred && sub->executor->program->inputs_cross_as_fp16)
    segment.staged_type = KILN_FLOAT16;
  segment.bytes = share->elements * type_size(segment.staged_type);
  segment.device = sub->overlaps || segment.staged_type != own ? 0 : share->device;
  return segment;
}

static kiln_status upload_inputs(const SubBatch *sub) {
  Pipeline *pipeline = &sub->executor->pipeline;
  Transfer *upload = &sub->slot->upload;
  transfer_clear(upload);
  for (size_t i = 0; i < inputs_of(sub)->count; i++) {
    const PortShare share = port_share(sub, REGION_INPUTS, i);
    if (is_frames(&share)) TRY(list_frames(sub));
    if (!share.bytes || share.binding.place != KILN_HOST) continue;
    Segment segment = segment_for(sub, &share);
    segment.port = (int32_t)i;
    TRY(transfer_add(upload, segment));
  }
  if (!upload->bytes) return KILN_OK;
  bool overflowed;
  TRY(pipeline_reserve(pipeline, sub->executor->program, sub->slot, upload->bytes, 0, upload->copied_bytes));
  TRY(transfer_upload(upload, pipeline->copiers, sub->overlaps ? pipeline->upload_stream : sub->stream, &overflowed));
  if (overflowed) record_overflow(sub);
  return sub->overlaps ? order_streams(pipeline->upload_stream, sub->slot->uploaded, sub->stream) : KILN_OK;
}

static kiln_status fill_port(const SubBatch *sub, const PortShare *share, int32_t index) {
  if (is_frames(share)) return start_frame_kernel(sub);
  if (share->binding.place == KILN_DEVICE)
    return start_device_copy(sub, share->device, (uintptr_t)share->binding.data, share->bytes);
  const Segment *segment = transfer_find(&sub->slot->upload, index);
  const DevicePointer landed = sub->slot->upload.twin + segment->offset;
  if (segment->device) return KILN_OK;
  if (segment->staged_type == share->node->type) return start_device_copy(sub, share->device, landed, share->bytes);
  return start_conversion(
      sub, (Conversion){segment->staged_type == KILN_UINT8 ? CONVERT_PIXELS : CONVERT_WIDEN, landed, share->device,
                        share->elements, share->binding.source ? share->binding.source->recipe : NULL});
}

kiln_status bring_inputs(const SubBatch *sub, Mirror mirror) {
  if (mirror.inputs) return map_inputs(sub, mirror.fp16);
  TRY(upload_inputs(sub));
  for (size_t i = 0; i < inputs_of(sub)->count; i++) {
    const PortShare share = port_share(sub, REGION_INPUTS, i);
    if (!share.bytes) continue;
    TRY(fill_port(sub, &share, (int32_t)i));
    TRY(repeat_samples(sub, &share, NULL, share.bytes));
  }
  if (!sub->slot->upload.bytes || !(sub->overlaps || sub->is_deferred)) return KILN_OK;
  sub->slot->is_being_read = true;
  return driver_check(cuda_driver.event_record(sub->slot->consumed, sub->stream), "use the stream");
}

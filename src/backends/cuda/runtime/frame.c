// A sub-batch's frames go to the GPU in one upload: the description of the job, the tap tables and, from host memory,
// only the pixels that the boxes hold. One launch then makes all its samples, whatever the frames' sizes and formats.
#include <string.h>

#include "backends/cuda/kernels/frame_job.cuh"
#include "backends/cuda/runtime/sub_batch.h"
#include "base/numbers.h"

// The cuts of a sub-batch.
typedef struct CutRange {
  const Cut *first, *end;
} CutRange;

static CutRange cuts_of(const SubBatch *sub) {
  const Source *source = sub->request->inputs[0].source;
  const size_t per_sample = (size_t)(source->cut_count / sub->request->samples);
  return (CutRange){source->cuts + sub->first * per_sample, source->cuts + (sub->first + sub->count) * per_sample};
}

static kiln_status add_bytes(Transfer *upload, const void *data, size_t bytes) {
  return transfer_add(upload, (Segment){(char *)data, KILN_UINT8, KILN_UINT8, bytes});
}

// ---- Taps

// Pictures of one size share their tables, which then cross once.
static kiln_status list_taps(Transfer *upload, Taps taps, FrameAxis *axis) {
  enum { RECENT_SEGMENTS = 64 };
  axis->count = taps.count;
  axis->stride = taps.stride;
  const size_t count = upload->segments.count;
  size_t index = count > RECENT_SEGMENTS ? count - RECENT_SEGMENTS : 0;
  while (index < count && upload->segments.items[index].caller != (const char *)taps.first) index++;
  if (index == count) {
    TRY(add_bytes(upload, taps.first, (size_t)axis->length * sizeof(int32_t)));
    TRY(add_bytes(upload, taps.weights, (size_t)axis->length * (size_t)taps.stride * sizeof(int32_t)));
  }
  axis->first = upload->segments.items[index].offset;
  axis->weights = upload->segments.items[index + 1].offset;
  return KILN_OK;
}

// ---- Pixels

// Whole pairs of rows and columns, so that NV12's chroma stays in step.
static kiln_box region_of(const kiln_frame *frame, kiln_box box) {
  if (frame->pixels != KILN_NV12) return box;
  return (kiln_box){box.x - box.x % 2, box.y - box.y % 2, (int32_t)round_up(box.width + box.x % 2, 2),
                    (int32_t)round_up(box.height + box.y % 2, 2)};
}

// The box around all the cuts of a frame, or an empty one when the cuts on their own hold fewer pixels.
static kiln_box shared_region(CutRange cuts) {
  int64_t left = INT32_MAX, top = INT32_MAX, right = 0, bottom = 0, pixels = 0;
  for (const Cut *cut = cuts.first; cut < cuts.end; cut++) {
    left = min64(left, cut->source.x);
    top = min64(top, cut->source.y);
    right = max64(right, cut->source.x + cut->source.width);
    bottom = max64(bottom, cut->source.y + cut->source.height);
    pixels += (int64_t)cut->source.width * cut->source.height;
  }
  if (pixels < (right - left) * (bottom - top)) return (kiln_box){0};
  return region_of(cuts.first->frame,
                   (kiln_box){(int32_t)left, (int32_t)top, (int32_t)(right - left), (int32_t)(bottom - top)});
}

// A region of a frame: at these offsets in the upload or, for a frame on the device, at these addresses.
typedef struct FramePicture {
  kiln_box region;
  DevicePointer pixels, chroma;
  size_t stride;
} FramePicture;

static kiln_status list_plane(const SubBatch *sub, const char *start, size_t row_bytes, size_t stride, int32_t rows) {
  Segment segment = {(char *)start, KILN_UINT8, KILN_UINT8, row_bytes * (size_t)rows};
  if (stride != row_bytes) {
    segment.bytes = (size_t)round_up((int64_t)row_bytes, STAGING_UNIT) * (size_t)rows;
    segment.row_bytes = row_bytes;
    segment.stride = stride;
  } else {
    // Asking the driver about every picture of a batch would take as long as copying them, so the first no holds for
    // the rest.
    segment.is_direct = sub->slot->may_be_pinned =
        sub->slot->may_be_pinned && goes_directly(sub, REGION_INPUTS, start, segment.bytes);
  }
  return transfer_add(&sub->slot->upload, segment);
}

static kiln_status list_picture(const SubBatch *sub, const kiln_frame *frame, kiln_box region, FramePicture *picture) {
  const Transfer *upload = &sub->slot->upload;
  const size_t pixel = (size_t)frame_pixel_bytes(frame->pixels), left = (size_t)region.x * pixel,
               bytes = (size_t)region.width * pixel, stride = frame->stride;
  *picture = (FramePicture){region, upload->bytes, 0,
                            stride == bytes ? bytes : (size_t)round_up((int64_t)bytes, STAGING_UNIT)};
  TRY(list_plane(sub, (const char *)frame->data + (size_t)region.y * stride + left, bytes, stride, region.height));
  if (frame->pixels != KILN_NV12) return KILN_OK;
  picture->chroma = upload->bytes;
  return list_plane(sub, (const char *)frame->chroma + (size_t)region.y / 2 * stride + left, bytes, stride,
                    region.height / 2);
}

static void point_sample(const Cut *cut, const FramePicture *picture, FrameSample *sample) {
  const kiln_pixels pixels = cut->frame->pixels;
  const size_t x = (size_t)(cut->source.x - picture->region.x), y = (size_t)(cut->source.y - picture->region.y);
  sample->pixels = picture->pixels + y * picture->stride + x * (size_t)frame_pixel_bytes(pixels);
  sample->chroma = picture->chroma + y / 2 * picture->stride + x / 2 * 2;
  sample->stride = (long long)picture->stride;
  sample->is_uploaded = cut->frame->place == KILN_HOST;
  sample->pixel_bytes = frame_pixel_bytes(pixels);
  sample->has_chroma = pixels == KILN_NV12;
  sample->blue_first = pixels == KILN_BGR;
  sample->odd_column = (int)(x % 2);
  sample->odd_row = (int)(y % 2);
}

// For the neighbouring cuts of one frame.
static kiln_status list_pixels(const SubBatch *sub, CutRange cuts, FrameSample *samples) {
  const kiln_frame *frame = cuts.first->frame;
  const kiln_box shared = shared_region(cuts);
  FramePicture picture = {{0}, (uintptr_t)frame->data, (uintptr_t)frame->chroma, frame->stride};
  for (const Cut *cut = cuts.first; cut < cuts.end; cut++) {
    if (frame->place == KILN_HOST && (cut == cuts.first || !shared.width))
      TRY(list_picture(sub, frame, shared.width ? shared : region_of(frame, cut->source), &picture));
    point_sample(cut, &picture, &samples[cut - cuts.first]);
  }
  return KILN_OK;
}

// ---- The job

static FrameJob describe_job(const PortShare *share, size_t count) {
  const PixelRecipe *recipe = share->binding.source->recipe;
  FrameJob job = {.input = share->device,
                  .input_is_bytes = share->node->type == KILN_UINT8,
                  .sample_count = (int)count,
                  .width = recipe->width,
                  .height = recipe->height,
                  .channels = recipe->channels,
                  .planar = recipe->planar,
                  .grey = recipe->grey,
                  .reversed = recipe->reversed,
                  .round_between = recipe->round_between,
                  .round_result = recipe->round_result,
                  .padding = recipe->padding};
  memcpy(job.multiplier, recipe->multiplier, sizeof job.multiplier);
  memcpy(job.offset, recipe->offset, sizeof job.offset);
  return job;
}

// Frames are for the first input, so the description lies at the start of the upload, where the kernel looks.
kiln_status list_frames(const SubBatch *sub) {
  Slot *slot = sub->slot;
  const CutRange cuts = cuts_of(sub);
  const size_t count = (size_t)(cuts.end - cuts.first), bytes = sizeof(FrameJob) + count * sizeof(FrameSample);
  if (!list_reserve(&slot->frame_job.items, &slot->frame_job.capacity, bytes, 1)) return error_status();
  FrameJob *job = (FrameJob *)slot->frame_job.items;
  FrameSample *samples = (FrameSample *)(job + 1);
  const PortShare share = port_share(sub, REGION_INPUTS, 0);
  *job = describe_job(&share, count);
  slot->may_be_pinned = true;
  TRY(add_bytes(&slot->upload, job, bytes));
  for (size_t i = 0; i < count; i++) {
    const Cut *cut = &cuts.first[i];
    const kiln_box target = cut->target;
    samples[i] = (FrameSample){.across = {.start = target.x, .length = target.width},
                               .down = {.start = target.y, .length = target.height},
                               .down_first = cut->down_first,
                               .is_resized = cut->source.width != target.width || cut->source.height != target.height};
    if (!samples[i].is_resized) continue;
    TRY(list_taps(&slot->upload, cut->across, &samples[i].across));
    TRY(list_taps(&slot->upload, cut->down, &samples[i].down));
  }
  for (CutRange own = {cuts.first, cuts.first}; own.end < cuts.end; own.first = own.end) {
    while (own.end < cuts.end && own.end->frame == own.first->frame) own.end++;
    TRY(list_pixels(sub, own, samples + (own.first - cuts.first)));
  }
  return KILN_OK;
}

kiln_status start_frame_kernel(const SubBatch *sub) {
  const CudaProgram *program = sub->executor->program;
  const FrameJob *job = (const FrameJob *)sub->slot->frame_job.items;
  Launch launch = program->executable.frame;
  launch.blocks = (int32_t)(job->sample_count * divide_up((int64_t)job->width * job->height, launch.threads));
  return cuda_kernel_launch(&(BoundLaunch){launch, &program->functions[launch.module], &sub->slot->upload.twin},
                            sub->stream);
}

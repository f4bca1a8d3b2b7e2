// Sends a frame's job to the GPU as one block: the description, the tap tables and, from host memory, only the pixels
// that the boxes hold. The block is filled in pinned memory, and the bus carries its start while the host fills the
// rest.
#include "backends/cuda/runtime/frame.h"

#include <stdlib.h>
#include <string.h>

#include "backends/cuda/driver/driver.h"
#include "backends/cuda/kernels/frame_job.cuh"
#include "backends/cuda/runtime/executor.h"
#include "backends/cuda/runtime/staging.h"
#include "base/numbers.h"

enum { CHUNK_BYTES = 256 << 10 };  // each costs a call to the driver, and only the last one's journey is not hidden

struct FrameStage {
  uint8_t *pinned;
  DevicePointer block;
  size_t capacity;        // of both
  CudaGraph *cuda_graph;  // bound to `block`
  DevicePointer samples;  // for more samples than one variant takes
  size_t samples_capacity;
  void *done;  // an event after the last job
};

static void release_block(FrameStage *stage) {
  cuda_graph_free(stage->cuda_graph);
  device_free(stage->block);
  if (stage->pinned) cuda_driver.pinned_release(stage->pinned);
  *stage = (FrameStage){.samples = stage->samples, .samples_capacity = stage->samples_capacity, .done = stage->done};
}

void frame_stage_free(FrameStage *stage) {
  if (!stage) return;
  if (stage->done) {
    cuda_driver.event_synchronize(stage->done);
    cuda_driver.event_destroy(stage->done);
  }
  release_block(stage);
  device_free(stage->samples);
  free(stage);
}

// With room to spare, since boxes change in size from frame to frame.
static kiln_status reserve_block(const CudaProgram *program, FrameStage *stage, size_t bytes) {
  if (bytes <= stage->capacity) return KILN_OK;
  release_block(stage);
  const size_t capacity = bytes + bytes / 2;
  void *pinned;
  TRY(driver_check(cuda_driver.pinned_allocate(&pinned, capacity, DRIVER_MEMHOSTALLOC_DEVICEMAP),
                   "allocate pinned memory for a frame"));
  stage->pinned = pinned;
  TRY(device_allocate(capacity, &stage->block));
  const Launch *launch = &program->executable.frame;
  TRY(cuda_graph_create(&(BoundLaunch){*launch, &program->functions[launch->module], &stage->block}, 1, true,
                        &stage->cuda_graph));
  stage->capacity = capacity;
  return KILN_OK;
}

// When one variant takes all the samples, they go straight to where it reads them.
static kiln_status find_input(CudaExecutor *executor, int32_t count, DevicePointer *input) {
  const CudaProgram *program = executor->program;
  const Node *port = program->graph->inputs.items[0].node;
  const int32_t samples = port->shape.batched ? count : 1;
  const Variant *variant =
      &program->executable.variants[program->first_variant[min64(samples, program->base.max_samples)]];
  FrameStage *stage = executor->frames;
  const size_t bytes = node_bytes(port) * (size_t)samples;
  if (samples > variant->batch && bytes > stage->samples_capacity) {
    if (executor->unfinished) TRY(driver_check(cuda_driver.event_synchronize(executor->last_event), "run the network"));
    device_free(stage->samples);
    stage->samples = stage->samples_capacity = 0;
    TRY(device_allocate(bytes, &stage->samples));
    stage->samples_capacity = bytes;
  }
  *input = samples > variant->batch ? stage->samples : regions_address(&executor->regions, variant->inputs[0]);
  return KILN_OK;
}

// ---- The block. It is laid out twice: first with no stage, to learn its size.

typedef struct FramePacker {
  const FrameRequest *request;
  const FrameStage *stage;
  void *stream;
  size_t size, sent;
  kiln_status status;
} FramePacker;

static void send(FramePacker *packer, size_t from, size_t end) {
  if (packer->status != KILN_OK || from == end) return;
  staging_publish();
  const int result =
      cuda_driver.start_upload(packer->stage->block + from, packer->stage->pinned + from, end - from, packer->stream);
  packer->status = driver_check(result, "copy a frame to the GPU");
}

static DevicePointer pack(FramePacker *packer, const void *data, size_t bytes) {
  const size_t start = packer->size;
  packer->size += (size_t)round_up((int64_t)bytes, STAGING_UNIT);
  if (!packer->stage) return 0;
  stage_bytes(packer->stage->pinned + start, data, bytes);
  return packer->stage->block + start;
}

static FrameAxis pack_axis(FramePacker *packer, Taps taps, int32_t start, int32_t length) {
  const DevicePointer first = pack(packer, taps.first, (size_t)length * sizeof(int32_t));
  const DevicePointer weights = pack(packer, taps.weights, (size_t)length * (size_t)taps.stride * sizeof(int32_t));
  return (FrameAxis){first, weights, taps.count, taps.stride, start, length};
}

// Whole pairs of rows and columns, so that NV12's chroma stays in step.
static kiln_box region_of(const kiln_frame *frame, kiln_box box) {
  if (frame->pixels != KILN_NV12) return box;
  return (kiln_box){box.x - box.x % 2, box.y - box.y % 2, (int32_t)round_up(box.width + box.x % 2, 2),
                    (int32_t)round_up(box.height + box.y % 2, 2)};
}

// The box around all cuts, or an empty one when the cuts on their own hold fewer pixels.
static kiln_box shared_region(const FrameRequest *request) {
  int64_t left = INT32_MAX, top = INT32_MAX, right = 0, bottom = 0, pixels = 0;
  for (const Cut *cut = request->cuts; cut < request->cuts + request->cut_count; cut++) {
    left = min64(left, cut->source.x);
    top = min64(top, cut->source.y);
    right = max64(right, cut->source.x + cut->source.width);
    bottom = max64(bottom, cut->source.y + cut->source.height);
    pixels += (int64_t)cut->source.width * cut->source.height;
  }
  if (pixels < (right - left) * (bottom - top)) return (kiln_box){0};
  return region_of(request->frame,
                   (kiln_box){(int32_t)left, (int32_t)top, (int32_t)(right - left), (int32_t)(bottom - top)});
}

// A region of the frame, on the device.
typedef struct FramePicture {
  kiln_box region;
  DevicePointer pixels, chroma;
  size_t stride;
} FramePicture;

static void pack_rows(FramePacker *packer, const uint8_t *row, int32_t rows, size_t bytes) {
  for (int32_t y = 0; y < rows; y++) {
    pack(packer, row + (size_t)y * packer->request->frame->stride, bytes);
    if (!packer->stage || packer->size - packer->sent < CHUNK_BYTES) continue;
    send(packer, packer->sent, packer->size);
    packer->sent = packer->size;
  }
}

static FramePicture pack_picture(FramePacker *packer, kiln_box region) {
  const kiln_frame *frame = packer->request->frame;
  const size_t pixel = (size_t)frame_pixel_bytes(frame->pixels), left = (size_t)region.x * pixel,
               bytes = (size_t)region.width * pixel, stride = (size_t)round_up((int64_t)bytes, STAGING_UNIT);
  const DevicePointer start = (packer->stage ? packer->stage->block : 0) + packer->size;
  pack_rows(packer, (const uint8_t *)frame->data + (size_t)region.y * frame->stride + left, region.height, bytes);
  if (frame->pixels == KILN_NV12)
    pack_rows(packer, (const uint8_t *)frame->chroma + (size_t)region.y / 2 * frame->stride + left, region.height / 2,
              bytes);
  return (FramePicture){region, start, start + stride * (size_t)region.height, stride};
}

static void point_sample(const kiln_frame *frame, const FramePicture *picture, kiln_box source, FrameSample *sample) {
  const size_t x = (size_t)(source.x - picture->region.x), y = (size_t)(source.y - picture->region.y);
  sample->pixels = picture->pixels + y * picture->stride + x * (size_t)frame_pixel_bytes(frame->pixels);
  sample->chroma = picture->chroma + y / 2 * picture->stride + x / 2 * 2;
  sample->stride = (long long)picture->stride;
  sample->odd_column = (int)(x % 2);
  sample->odd_row = (int)(y % 2);
}

// Pixels come first, since their journey is the longest, and the description last, once it is known. It lies at the
// block's start, where the kernel looks.
static void pack_job(FramePacker *packer, const FrameJob *job) {
  const FrameRequest *request = packer->request;
  const kiln_frame *frame = request->frame;
  FrameSample unused, *samples = packer->stage ? (FrameSample *)(packer->stage->pinned + sizeof *job) : NULL;
  if (samples) memcpy(packer->stage->pinned, job, sizeof *job);
  packer->size =
      (size_t)round_up((int64_t)(sizeof *job + (size_t)request->cut_count * sizeof(FrameSample)), STAGING_UNIT);
  for (int32_t i = 0; i < request->cut_count; i++) {
    const Cut *cut = &request->cuts[i];
    FrameSample *sample = samples ? &samples[i] : &unused;
    sample->across = pack_axis(packer, cut->across, cut->target.x, cut->target.width);
    sample->down = pack_axis(packer, cut->down, cut->target.y, cut->target.height);
    sample->down_first = cut->down_first;
  }
  const size_t description = packer->sent = packer->size;
  const kiln_box shared = shared_region(request);
  FramePicture picture = {{0}, (uintptr_t)frame->data, (uintptr_t)frame->chroma, frame->stride};
  for (int32_t i = 0; i < request->cut_count; i++) {
    if (frame->place == KILN_HOST && (i == 0 || !shared.width))
      picture = pack_picture(packer, shared.width ? shared : region_of(frame, request->cuts[i].source));
    if (samples) point_sample(frame, &picture, request->cuts[i].source, &samples[i]);
  }
  if (!packer->stage) return;
  const bool in_one_piece = packer->sent == description;
  send(packer, in_one_piece ? 0 : packer->sent, packer->size);
  if (!in_one_piece) send(packer, 0, description);
}

static FrameJob describe_job(const FrameRequest *request, const Node *port, DevicePointer input) {
  const PixelRecipe *recipe = request->recipe;
  const kiln_pixels pixels = request->frame->pixels;
  FrameJob job = {.input = input,
                  .input_is_bytes = port->type == KILN_UINT8,
                  .sample_count = request->cut_count,
                  .pixel_bytes = frame_pixel_bytes(pixels),
                  .has_chroma = pixels == KILN_NV12,
                  .blue_first = pixels == KILN_BGR,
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

static kiln_status start_job(CudaExecutor *executor, const FrameRequest *request, void *stream, DevicePointer *input) {
  const char *action = "prepare a frame";
  if (!executor->frames) executor->frames = HEAP_NEW(FrameStage, 1);
  FrameStage *stage = executor->frames;
  if (!stage) return error_status();
  TRY(driver_check(stage->done ? cuda_driver.event_synchronize(stage->done)
                               : cuda_driver.event_create(&stage->done, DRIVER_EVENT_DISABLE_TIMING),
                   action));
  TRY(find_input(executor, request->cut_count, input));
  const FrameJob job = describe_job(request, executor->program->graph->inputs.items[0].node, *input);
  FramePacker measurer = {request}, packer = {request, stage, stream};
  pack_job(&measurer, &job);
  TRY(reserve_block(executor->program, stage, measurer.size));
  pack_job(&packer, &job);
  TRY(packer.status);
  if (executor->unfinished) TRY(driver_check(cuda_driver.stream_wait(stream, executor->last_event, 0), action));
  TRY(cuda_graph_launch(stage->cuda_graph, stream));
  return driver_check(cuda_driver.event_record(stage->done, stream), action);
}

kiln_status cuda_executor_take_frame(Executor *base, const FrameRequest *request, void **input) {
  CudaExecutor *executor = (CudaExecutor *)base;
  void *stream = request->stream ? request->stream : executor->stream;
  DevicePointer address = 0;
  TRY(device_enter(&executor->program->device));
  const kiln_status status = start_job(executor, request, stream, &address);
  if (status != KILN_OK) cuda_driver.stream_synchronize(stream);
  device_leave(&executor->program->device);
  *input = (void *)(uintptr_t)address;
  return status;
}

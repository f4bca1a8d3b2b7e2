// Runs a network on frames, through the preprocessing that its plan stores.
#include "engine/frames.h"

#include <kiln/unstable/frames.h>
#include <stdlib.h>

#include "base/limits.h"
#include "engine/context.h"
#include "engine/partitions/partitions.h"
#include "plan/ports.h"
#include "preprocess/resampler.h"

struct kiln_preprocessor {
  Resampler resampler;
  Shape shape;  // of the input, at the size of the picture that it was last fitted to
  int32_t height_axis;
  bool has_batch_axis;
};

struct FrameState {
  kiln_preprocessor *preprocessor;
  LIST(kiln_frame) frames;  // of the current run, checked
  LIST(float) samples;
};

static bool takes_any_count(const Shape *shape) {
  return shape->batched || (shape->rank == 4 && size_is_free(shape->dims[0]));
}

kiln_status kiln_preprocessor_create(const kiln_engine *engine, kiln_preprocessor **result) {
  if (engine->input_count != 1)
    return fail(KILN_ERROR_SHAPE, "images need a network with one input, and this has %d; feed arrays instead",
                engine->input_count);
  const Port *port = &engine->plan.graph->inputs.items[0];
  ImageInput image;
  if (preprocess_image_input(&engine->plan.preprocess, &port->node->shape, &image) != KILN_OK)
    return error_context("input %s", port->name);
  kiln_preprocessor *preprocessor = HEAP_NEW(kiln_preprocessor, 1);
  if (!preprocessor) return error_status();
  preprocessor->shape = port->node->shape;
  preprocessor->height_axis = image.height_axis;
  preprocessor->has_batch_axis = image.count > 1 || takes_any_count(&port->node->shape);
  const kiln_status status =
      resampler_init(&preprocessor->resampler, &engine->plan.preprocess, &preprocessor->shape, port->node->type);
  if (status == KILN_OK)
    *result = preprocessor;
  else
    kiln_preprocessor_close(preprocessor);
  return status;
}

void kiln_preprocessor_close(kiln_preprocessor *preprocessor) {
  if (preprocessor) resampler_free(&preprocessor->resampler);
  free(preprocessor);
}

kiln_status kiln_preprocessor_fit(kiln_preprocessor *preprocessor, const kiln_frame *given, const kiln_box *box) {
  kiln_frame frame;
  TRY(frame_check(given, &frame));
  TRY(resampler_fit(&preprocessor->resampler, &frame, box));
  const PixelRecipe *recipe = &preprocessor->resampler.cutter.recipe;
  preprocessor->shape.dims[preprocessor->height_axis] = recipe->height;
  preprocessor->shape.dims[preprocessor->height_axis + 1] = recipe->width;
  return KILN_OK;
}

kiln_buffer kiln_preprocessor_input(const kiln_preprocessor *preprocessor, int32_t count) {
  kiln_buffer input = {NULL, (size_t)count * preprocessor->resampler.sample_floats * sizeof(float), KILN_FLOAT32,
                       KILN_HOST, public_shape(&preprocessor->shape, 1)};
  if (preprocessor->has_batch_axis) input.shape.dims[0] = count;
  return input;
}

kiln_status kiln_preprocessor_run(kiln_preprocessor *preprocessor, const kiln_frame *frame, const kiln_box *boxes,
                                  int32_t box_count, float *samples) {
  return resampler_run(&preprocessor->resampler, frame, boxes, box_count, samples);
}

void frame_state_free(FrameState *state) {
  if (!state) return;
  kiln_preprocessor_close(state->preprocessor);
  free(state->frames.items);
  free(state->samples.items);
  free(state);
}

bool frames_go_to_device(const kiln_engine *engine) {
  const Plan *plan = &engine->plan;
  const Backend *backend = (engine->partitions ? &engine->partitions->device : &engine->device)->backend;
  if (!backend->pipelines || !plan->preprocess.scaling_known || ports_fed(plan->graph) != 1) return false;
  const kiln_type type = plan->graph->inputs.items[0].node->type;
  return type == KILN_FLOAT32 || type == KILN_UINT8;
}

static kiln_status check_count(const kiln_preprocessor *preprocessor, int32_t count) {
  const int64_t fixed = preprocessor->has_batch_axis ? preprocessor->shape.dims[0] : 1;
  if (!takes_any_count(&preprocessor->shape) && count != fixed)
    return fail(KILN_ERROR_SHAPE, "the engine's batch is fixed at %d, so it cannot take %d; build it with N in --shape",
                (int)fixed, count);
  return KILN_OK;
}

// The pictures of a run: the boxes of one frame, or whole frames.
typedef struct Pictures {
  const kiln_frame *frames;
  int32_t frame_count;
  const kiln_box *boxes;
  int32_t count;
} Pictures;

static kiln_status check_frames(FrameState *state, Pictures *pictures) {
  state->frames.count = 0;
  for (int32_t i = 0; i < pictures->frame_count; i++) {
    kiln_frame frame;
    if (frame_check(pictures->frames ? &pictures->frames[i] : NULL, &frame) != KILN_OK)
      return pictures->frame_count > 1 ? error_context("frame %d", i) : error_status();
    TRY(LIST_PUSH(&state->frames, frame));
  }
  pictures->frames = state->frames.items;
  return KILN_OK;
}

// A device's kernel reads 8-bit pixels only.
static bool device_can_prepare(const kiln_context *context, const Pictures *pictures) {
  bool can = frames_go_to_device(context->engine);
  for (int32_t i = 0; i < pictures->frame_count; i++) can = can && !pictures->frames[i].max_level;
  return can;
}

static kiln_status prepare_on_host(FrameState *state, const Pictures *pictures, kiln_buffer *input) {
  if (!list_reserve(&state->samples.items, &state->samples.capacity, input->bytes / sizeof(float) + 1, sizeof(float)))
    return error_status();
  Resampler *resampler = &state->preprocessor->resampler;
  input->data = state->samples.items;
  for (int32_t i = 0; i < pictures->frame_count; i++)
    TRY(resampler_run(resampler, &pictures->frames[i], pictures->boxes, pictures->count / pictures->frame_count,
                      state->samples.items + (size_t)i * resampler->sample_floats));
  return KILN_OK;
}

static kiln_status run_pictures(kiln_context *context, Pictures pictures, kiln_buffer *outputs, int32_t output_count) {
  if (!context->frames) context->frames = HEAP_NEW(FrameState, 1);
  FrameState *state = context->frames;
  if (!state) return error_status();
  if (!state->preprocessor) TRY(kiln_preprocessor_create(context->engine, &state->preprocessor));
  const int32_t count = pictures.count;
  TRY(check_count(state->preprocessor, count));
  TRY(check_frames(state, &pictures));
  TRY(kiln_preprocessor_fit(state->preprocessor, pictures.frames, count ? pictures.boxes : NULL));
  if (count * (int64_t)state->preprocessor->resampler.sample_floats > LIMIT_TENSOR_ELEMENTS)
    return fail(KILN_ERROR_LIMIT, "%d %s are over the limit on a tensor's elements; pass fewer at a time", count,
                pictures.boxes ? "boxes" : "frames");
  kiln_buffer input = kiln_preprocessor_input(state->preprocessor, count);
  TRY(context_fit_inputs(context, &input, 1, &(int64_t){0}));
  if (!device_can_prepare(context, &pictures)) {
    TRY(prepare_on_host(state, &pictures, &input));
    return context_run(context, &input, 1, NULL, outputs, output_count);
  }
  Cutter *cutter = &state->preprocessor->resampler.cutter;
  TRY(pictures.frame_count > 1 ? cutter_plan_frames(cutter, pictures.frames, count)
                               : cutter_plan(cutter, pictures.frames, pictures.boxes, count));
  const Source source = {.recipe = &cutter->recipe, cutter->cuts.items, count};
  return context_run(context, &input, 1, &source, outputs, output_count);
}

static kiln_status claim_and_run(kiln_context *context, Pictures pictures, kiln_buffer *outputs, int32_t output_count) {
  TRY(context_claim(context));
  const kiln_status status = run_pictures(context, pictures, outputs, output_count);
  context_release(context);
  return status;
}

kiln_status kiln_context_run_frame(kiln_context *context, const kiln_frame *frame, const kiln_box *boxes,
                                   int32_t box_count, kiln_buffer *outputs, int32_t output_count) {
  TRY(boxes_check(boxes, box_count));
  return claim_and_run(context, (Pictures){frame, 1, boxes, box_count}, outputs, output_count);
}

kiln_status kiln_context_run_frames(kiln_context *context, const kiln_frame *frames, int32_t count,
                                    kiln_buffer *outputs, int32_t output_count) {
  if (count < 1 || !frames) return fail(KILN_ERROR_ARGUMENT, "kiln_context_run_frames needs at least one frame");
  return claim_and_run(context, (Pictures){frames, count, NULL, count}, outputs, output_count);
}

// Runs a network on a frame, through the preprocessing that its plan stores.
#include "engine/frames.h"

#include <kiln/unstable/frames.h>
#include <stdlib.h>

#include "base/limits.h"
#include "engine/context.h"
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
  LIST(float) samples;
};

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
  preprocessor->has_batch_axis = port->node->shape.batched || image.count > 1;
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
  free(state->samples.items);
  free(state);
}

static kiln_status prepare_on_host(FrameState *state, const kiln_frame *frame, const kiln_box *boxes, int32_t count,
                                   kiln_buffer *input) {
  if (!list_reserve(&state->samples.items, &state->samples.capacity, input->bytes / sizeof(float) + 1, sizeof(float)))
    return error_status();
  input->data = state->samples.items;
  return kiln_preprocessor_run(state->preprocessor, frame, boxes, count, input->data);
}

bool frames_go_to_device(const kiln_engine *engine) {
  const Plan *plan = &engine->plan;
  if (!engine->device.backend->take_frame || !plan->preprocess.scaling_known || ports_fed(plan->graph) != 1)
    return false;
  const kiln_type type = plan->graph->inputs.items[0].node->type;
  return type == KILN_FLOAT32 || type == KILN_UINT8;
}

static kiln_status prepare_on_device(const kiln_context *context, const kiln_frame *frame, const kiln_box *boxes,
                                     int32_t count, kiln_buffer *input) {
  Cutter *cutter = &context->frames->preprocessor->resampler.cutter;
  TRY(cutter_plan(cutter, frame, boxes, count));
  if (count == 0) return KILN_OK;
  input->type = context->engine->inputs[0].type;
  input->bytes = input->bytes / sizeof(float) * kiln_type_size(input->type);
  input->place = KILN_DEVICE;
  const FrameRequest request = {frame, &cutter->recipe, cutter->cuts.items, count, context->stream};
  return context->engine->device.backend->take_frame(context->runner.executor, &request, &input->data);
}

static kiln_status check_count(const kiln_preprocessor *preprocessor, int32_t count) {
  const int64_t fixed = preprocessor->has_batch_axis ? preprocessor->shape.dims[0] : 1;
  if (!preprocessor->shape.batched && count != fixed)
    return fail(KILN_ERROR_SHAPE, "the engine's batch is fixed at %d, so it cannot take %d; build it with N in --shape",
                (int)fixed, count);
  return KILN_OK;
}

static kiln_status run_frame(kiln_context *context, const kiln_frame *given, const kiln_box *boxes, int32_t count,
                             kiln_buffer *outputs, int32_t output_count) {
  TRY(runner_collect(&context->runner, false));  // which may change the executor that takes the frame
  if (!context->frames) context->frames = HEAP_NEW(FrameState, 1);
  FrameState *state = context->frames;
  if (!state) return error_status();
  if (!state->preprocessor) TRY(kiln_preprocessor_create(context->engine, &state->preprocessor));
  TRY(boxes_check(boxes, count));
  TRY(check_count(state->preprocessor, count));
  TRY(kiln_preprocessor_fit(state->preprocessor, given, count ? boxes : NULL));
  if (count * (int64_t)state->preprocessor->resampler.sample_floats > LIMIT_TENSOR_ELEMENTS)
    return fail(KILN_ERROR_LIMIT, "%d boxes are over the limit on a tensor's elements; pass fewer at a time", count);
  kiln_buffer input = kiln_preprocessor_input(state->preprocessor, count);
  TRY(context_fit_inputs(context, &input, 1, &(int64_t){0}));  // so that the frame goes to the executor of its size
  kiln_frame frame;
  TRY(frame_check(given, &frame));
  // A device's kernel reads 8-bit pixels only.
  TRY(frames_go_to_device(context->engine) && !frame.max_level
          ? prepare_on_device(context, &frame, boxes, count, &input)
          : prepare_on_host(state, &frame, boxes, count, &input));
  return context_run(context, &input, 1, outputs, output_count);
}

kiln_status kiln_context_run_frame(kiln_context *context, const kiln_frame *frame, const kiln_box *boxes,
                                   int32_t box_count, kiln_buffer *outputs, int32_t output_count) {
  TRY(context_claim(context));
  const kiln_status status = run_frame(context, frame, boxes, box_count, outputs, output_count);
  context_release(context);
  return status;
}

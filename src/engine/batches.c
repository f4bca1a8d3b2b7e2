// Takes the buffers that a context has accepted through its runner: splits the batch, converts what needs it, and
// carries the state on.
#include "base/numbers.h"
#include "base/types.h"
#include "engine/context.h"
#include "preprocess/arrays.h"

static bool needs_conversion(const PortMemory *port) {
  return port->buffer.type != port->node->type || (uintptr_t)port->buffer.data % type_size(port->buffer.type) ||
         !port->buffer.data;
}

// The part of the caller's buffer that holds `count` samples from `first` on.
typedef struct SubBatchSpan {
  void *data;
  size_t elements;
} SubBatchSpan;

static SubBatchSpan sub_batch_span(const PortMemory *port, int64_t first, int64_t count) {
  const size_t elements = (size_t)node_elements(port->node);
  if (!port->node->shape.batched || !elements) return (SubBatchSpan){port->buffer.data, elements};
  return (SubBatchSpan){(char *)port->buffer.data + (size_t)first * elements * type_size(port->buffer.type),
                        (size_t)count * elements};
}

static Binding bind_port(const PortMemory *port, SubBatchSpan span) {
  return needs_conversion(port) ? (Binding){port->memory, KILN_HOST} : (Binding){span.data, port->buffer.place};
}

static kiln_status reserve_for_conversion(PortMemory *memories, int32_t count, int64_t samples) {
  for (int i = 0; i < count; i++)
    if (needs_conversion(&memories[i])) TRY(port_reserve(&memories[i], samples));
  return KILN_OK;
}

static Binding bind_frames(PortMemory *port, const Source *frames, int64_t samples, int64_t first, int32_t count) {
  const int32_t per_sample = (int32_t)(frames->cut_count / samples);
  port->source = (Source){port->node->type, frames->recipe, frames->cuts + first * per_sample, count * per_sample};
  return (Binding){NULL, KILN_DEVICE, &port->source};
}

// ---- One sub-batch at a time, with conversions on the caller's thread

static kiln_status run_sub_batch(kiln_context *context, const Source *frames, int64_t samples, int64_t first,
                                 int32_t count) {
  const kiln_engine *engine = context->engine;
  if (frames) context->input_bindings[0] = bind_frames(&context->inputs[0], frames, samples, first, count);
  for (int i = 0; !frames && i < engine->input_count; i++) {
    const PortMemory *port = &context->inputs[i];
    const SubBatchSpan span = sub_batch_span(port, first, count);
    context->input_bindings[i] = bind_port(port, span);
    if (needs_conversion(port) && span.elements)
      array_to_input(&engine->plan.preprocess, port->node, port->buffer.type, span.data, port->memory, span.elements);
  }
  for (int i = 0; i < engine->output_count; i++)
    context->output_bindings[i] = bind_port(&context->outputs[i], sub_batch_span(&context->outputs[i], first, count));

  const RunRequest request = {count, context->input_bindings,          context->output_bindings, context->stream,
                              true,  .is_unsplit = context->is_unsplit};
  TRY(runner_run(&context->runner, &request));

  for (int i = 0; i < engine->output_count; i++) {
    const PortMemory *port = &context->outputs[i];
    const SubBatchSpan span = sub_batch_span(port, first, count);
    if (needs_conversion(port) && span.elements && port_deliver(port, span.data, span.elements) != KILN_OK)
      return error_context("output %s", engine->outputs[i].name);
  }
  return KILN_OK;
}

static kiln_status run_sub_batches(kiln_context *context, const Source *frames, int64_t samples) {
  const kiln_engine *engine = context->engine;
  const int32_t most = context->runner.current->program->max_samples;
  if (!frames) TRY(reserve_for_conversion(context->inputs, engine->input_count, min64(most, samples)));
  TRY(reserve_for_conversion(context->outputs, engine->output_count, min64(most, samples)));
  for (int64_t first = 0; first < samples; first += most)
    TRY(run_sub_batch(context, frames, samples, first, (int32_t)min64(most, samples - first)));
  return KILN_OK;
}

// ---- All at once, through a backend's pipeline

// False when the backend cannot make the input from this buffer.
static bool bind_source(const kiln_context *context, PortMemory *port, Binding *binding) {
  const Preprocess *preprocess = &context->engine->plan.preprocess;
  *binding = (Binding){port->buffer.data, port->buffer.place};
  if (!needs_conversion(port)) return true;
  port->source = (Source){port->buffer.type};
  binding->source = &port->source;
  if (!array_is_pixels(preprocess, port->node, port->buffer.type)) return port->node->type != KILN_FLOAT16;
  port->recipe = array_recipe(preprocess, port->node);
  port->source.recipe = &port->recipe;
  return port->buffer.type == KILN_UINT8 && port->node->type == KILN_FLOAT32;
}

// False when the pipeline cannot take the run, or would do no more than a single sub-batch does.
static bool bind_whole_run(kiln_context *context, const Source *frames, int64_t samples) {
  const kiln_engine *engine = context->engine;
  if (!samples || !runner_pipelines(&context->runner)) return false;
  bool gains = samples > context->runner.current->program->max_samples;
  if (frames) context->input_bindings[0] = bind_frames(&context->inputs[0], frames, samples, 0, (int32_t)samples);
  for (int i = 0; !frames && i < engine->input_count; i++) {
    if (!bind_source(context, &context->inputs[i], &context->input_bindings[i])) return false;
    gains |= context->input_bindings[i].source != NULL;
  }
  for (int i = 0; i < engine->output_count; i++) {
    const PortMemory *port = &context->outputs[i];
    if (needs_conversion(port) && port->buffer.bytes) return false;
    context->output_bindings[i] = (Binding){port->buffer.data, port->buffer.place};
  }
  return gains;
}

// ---- A run

// A pipelined run that fails a check cannot tell where. It is repeated one sub-batch at a time, so that only those at
// fault go to the fallback.
kiln_status context_run_samples(kiln_context *context, const Source *frames, int64_t samples) {
  const kiln_engine *engine = context->engine;
  PortMemory *states = context->inputs + engine->input_count, *next_states = context->outputs + engine->output_count;
  const int32_t state_count = engine->plan.graph->state_count;
  for (int i = 0; i < state_count; i++) {
    context->input_bindings[engine->input_count + i] = (Binding){states[i].memory, KILN_HOST};
    context->output_bindings[engine->output_count + i] = (Binding){next_states[i].memory, KILN_HOST};
  }
  bool passed = false;
  if (bind_whole_run(context, frames, samples)) {
    const RunRequest request = {(int32_t)samples,
                                context->input_bindings,
                                context->output_bindings,
                                context->stream,
                                true,
                                .is_unsplit = context->is_unsplit};
    TRY(runner_try(&context->runner, &request, &passed));
  }
  if (!passed) TRY(run_sub_batches(context, frames, samples));
  return KILN_OK;
}

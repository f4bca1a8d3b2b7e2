// Contexts, and the buffers that a run accepts.
#include "engine/context.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/types.h"
#include "engine/partitions/executor.h"
#include "engine/true_shapes.h"
#include "graph/bind.h"
#include "plan/ports.h"
#include "preprocess/arrays.h"

static const Graph *graph_of(const kiln_context *context) { return context->engine->plan.graph; }

static kiln_status make_port_memories(kiln_context *context, const PortList *ports, PortMemory **memories,
                                      Binding **bindings) {
  *memories = ARENA_NEW(&context->arena, PortMemory, ports->count);
  *bindings = ARENA_NEW(&context->arena, Binding, ports->count);
  if (!*memories || !*bindings) return error_status();
  for (size_t i = 0; i < ports->count; i++) {
    const Node *node = ports->items[i].node;
    (*memories)[i] = (PortMemory){.node = node, .bytes = shape_has_free_size(&node->shape) ? 0 : node_bytes(node)};
    TRY(port_reserve(&(*memories)[i], 1));
  }
  return KILN_OK;
}

static kiln_status reserve_ports(kiln_context *context, int64_t samples) {
  for (int i = 0; i < context->engine->input_count; i++) TRY(port_reserve(&context->inputs[i], samples));
  for (int i = 0; i < context->engine->output_count; i++) TRY(port_reserve(&context->outputs[i], samples));
  return KILN_OK;
}

static kiln_status move_to_sizes(kiln_context *context, const SymbolValues *sizes) {
  Runner *runner = &context->runner;
  if (runner_is_at(runner, sizes, NULL)) return KILN_OK;
  if (runner->executor && runner->executor->was_captured)
    return fail(KILN_ERROR_SHAPE,
                "a run of this context was captured, and its graph needs the memory for those sizes; use another "
                "context for other sizes");
  TRY(runner_collect(runner, true));
  TRY(runner_move(runner, sizes, NULL));
  bind_port_memories(&runner->current->graph->inputs, context->inputs);
  bind_port_memories(&runner->current->graph->outputs, context->outputs);
  return KILN_OK;
}

kiln_status context_fit_inputs(kiln_context *context, const kiln_buffer *inputs, int32_t input_count,
                               int64_t *samples) {
  RunSizes sizes;
  TRY(buffers_read_sizes(context->engine, inputs, input_count, &sizes));
  *samples = sizes.samples;
  TRY(move_to_sizes(context, &sizes.symbols));
  if (context->engine->partitions)
    partitions_expect_generated(context->runner.executor, context->runner.accepts_indices);
  return KILN_OK;
}

static kiln_status set_up(kiln_context *context) {
  const kiln_engine *engine = context->engine;
  TRY(make_port_memories(context, &graph_of(context)->inputs, &context->inputs, &context->input_bindings));
  TRY(make_port_memories(context, &graph_of(context)->outputs, &context->outputs, &context->output_bindings));
  TRY(kiln_context_reset(context));
  // The least and the greatest value of each expression.
  if (!(context->size_values = ARENA_NEW(&context->arena, double, 2 * engine->sizes.expressions.count)))
    return error_status();
  if (!engine->has_free_sizes) {
    TRY(move_to_sizes(context, &engine->unit_sizes));
    return reserve_ports(context, engine->plan.batches[engine->plan.batch_count - 1]);
  }
  if (engine->device.is_target)
    return fail(KILN_ERROR_DEVICE,
                "this engine was built for the target %s and is on no device; save it, and open the plan to run it",
                engine->device.name);
  return KILN_OK;
}

kiln_status kiln_context_create(kiln_engine *engine, kiln_context **result) {
  if (!engine || !result)
    return fail(KILN_ERROR_ARGUMENT, "kiln_context_create needs an engine, and a place for the context");
  kiln_context *context = HEAP_NEW(kiln_context, 1);
  if (!context) return error_status();
  atomic_fetch_add(&engine->references, 1);
  atomic_flag_clear(&context->busy);
  context->engine = context->runner.engine = engine;
  const kiln_status status = set_up(context);
  if (status == KILN_OK)
    *result = context;
  else
    kiln_context_close(context);
  return status;
}

kiln_status kiln_internal_create_test_context(kiln_engine *engine, kiln_context **context) {
  TRY(kiln_context_create(engine, context));
  (*context)->runner.accepts_indices = true;
  (*context)->is_unsplit = true;
  return KILN_OK;
}

void kiln_context_close(kiln_context *context) {
  if (!context) return;
  runner_close(&context->runner);
  for (size_t i = 0; context->inputs && i < graph_of(context)->inputs.count; i++) port_free(&context->inputs[i]);
  for (size_t i = 0; context->outputs && i < graph_of(context)->outputs.count; i++) port_free(&context->outputs[i]);
  frame_state_free(context->frames);
  kiln_engine_close(context->engine);
  arena_free(&context->arena);
  free(context);
}

kiln_status kiln_context_reset(kiln_context *context) {
  if (!context) return fail(KILN_ERROR_ARGUMENT, "kiln_context_reset needs a context");
  PortMemory *states = context->inputs + context->engine->input_count;
  for (int i = 0; i < graph_of(context)->state_count; i++) memset(states[i].memory, 0, states[i].bytes);
  return KILN_OK;
}

kiln_status kiln_context_set_stream(kiln_context *context, void *stream) {
  if (!context) return fail(KILN_ERROR_ARGUMENT, "kiln_context_set_stream needs a context");
  const FoundDevice *device = &context->engine->device;
  if (stream && !device->has_own_memory)
    return fail(KILN_ERROR_ARGUMENT, "the engine runs on the %s, which has no streams", device->name);
  context->stream = stream;
  return KILN_OK;
}

kiln_status kiln_context_output_shape(const kiln_context *context, const kiln_buffer *inputs, int32_t input_count,
                                      int32_t index, kiln_shape *shape) {
  if (!context || !shape)
    return fail(KILN_ERROR_ARGUMENT, "kiln_context_output_shape needs a context, and a place for the shape");
  if (index < 0 || index >= context->engine->output_count)
    return fail(KILN_ERROR_ARGUMENT, "there is no output %d; the engine has %d", index, context->engine->output_count);
  const kiln_engine *engine = context->engine;
  RunSizes sizes;
  TRY(buffers_read_sizes(engine, inputs, input_count, &sizes));
  Shape bound = graph_of(context)->outputs.items[index].node->shape;
  if (engine->has_free_sizes)
    TRY(size_rules_check(&engine->sizes, &engine->rules, &sizes.symbols, context->size_values));
  if (output_depends_on_data(engine, index)) {
    *shape = output_greatest_shape(context, index, &sizes);
    return KILN_OK;
  }
  if (engine->has_free_sizes) {
    bound = shape_bind(&bound, context->size_values);
    if (shape_check(&bound) != KILN_OK) return error_at_sizes(engine, &sizes.symbols);
  }
  *shape = public_shape(&bound, sizes.samples);
  return KILN_OK;
}

// From here on, a port's `buffer.bytes` is what the run uses of it.
static kiln_status accept_buffer(const kiln_context *context, PortMemory *port, const kiln_buffer *buffer,
                                 int64_t samples) {
  port->buffer = *buffer;
  port->buffer.shape = public_shape(&port->node->shape, samples);
  return buffers_check_memory(context->engine, port->node, buffer, samples, &port->buffer.bytes);
}

static bool wants_context_owned(const PortMemory *port, const kiln_buffer *output) {
  for (size_t i = 0; i < port->outgrown.count; i++)
    if (output->data == port->outgrown.items[i]) return true;
  return !output->data || output->data == port->memory;
}

static bool overlap(const kiln_buffer *a, const kiln_buffer *b) {
  const uintptr_t start_a = (uintptr_t)a->data, start_b = (uintptr_t)b->data;
  return a->place == b->place && a->bytes && b->bytes && start_a < start_b + b->bytes && start_b < start_a + a->bytes;
}

kiln_status context_accept_output(kiln_context *context, int index, const kiln_buffer *output, int64_t samples,
                                  int others) {
  PortMemory *port = &context->outputs[index];
  const bool context_owned = wants_context_owned(port, output);
  if (!samples && !port->node->shape.batched)
    return fail(KILN_ERROR_SHAPE, "it has no batch, and needs at least one sample");
  if (context_owned)
    port->buffer = (kiln_buffer){port->memory, port->capacity};
  else
    TRY(accept_buffer(context, port, output, samples));
  for (int i = 0; i < context->engine->input_count; i++)
    if (overlap(&port->buffer, &context->inputs[i].buffer))
      return fail(KILN_ERROR_ARGUMENT, "its memory is also that of input %s; copy the input first",
                  context->engine->inputs[i].name);
  for (int i = 0; i < others; i++)
    if (i != index && overlap(&port->buffer, &context->outputs[i].buffer))
      return fail(KILN_ERROR_ARGUMENT, "its memory is also that of output %s; give each output its own",
                  context->engine->outputs[i].name);
  if (!context_owned) return KILN_OK;
  TRY(port_reserve(port, samples));
  return accept_buffer(context, port, &(kiln_buffer){port->memory, port->capacity, port->node->type}, samples);
}

// The state's input and output trade their memory. It comes last, so that a run that fails can be repeated.
static void advance_state(kiln_context *context) {
  const kiln_engine *engine = context->engine;
  PortMemory *states = context->inputs + engine->input_count, *next_states = context->outputs + engine->output_count;
  for (int i = 0; i < graph_of(context)->state_count; i++) {
    void *spent = states[i].memory;
    states[i].memory = next_states[i].memory;
    next_states[i].memory = spent;
  }
}

kiln_status context_run(kiln_context *context, const kiln_buffer *inputs, int32_t input_count, const Source *frames,
                        kiln_buffer *outputs, int32_t output_count) {
  const kiln_engine *engine = context->engine;
  int64_t samples;
  TRY(context_fit_inputs(context, inputs, input_count, &samples));
  if (output_count != engine->output_count || !outputs)
    return fail(KILN_ERROR_ARGUMENT, "the engine has %d output%s, but there are buffers for %d", engine->output_count,
                engine->output_count == 1 ? "" : "s", outputs ? output_count : 0);
  if (frames) context->inputs[0].buffer = (kiln_buffer){0};
  for (int i = 0; !frames && i < input_count; i++)
    if (accept_buffer(context, &context->inputs[i], &inputs[i], samples) != KILN_OK ||
        array_check_type(&engine->plan.preprocess, context->inputs[i].node, inputs[i].type) != KILN_OK ||
        port_check_numbers(context->inputs[i].node, &context->inputs[i].buffer, false) != KILN_OK)
      return error_context("input %s", engine->inputs[i].name);
  for (int i = 0; i < output_count; i++)
    if (context_accept_output(context, i, &outputs[i], samples, i) != KILN_OK)
      return error_context("output %s", engine->outputs[i].name);
  TRY(context_run_samples(context, frames, samples));
  for (int i = 0; i < output_count; i++) {
    const PortMemory *port = &context->outputs[i];
    if (samples && output_depends_on_data(engine, i)) TRY(output_receive(context, i, &outputs[i], samples));
    if (wants_context_owned(port, &outputs[i])) outputs[i] = port->buffer;
    outputs[i].shape = port->buffer.shape;
  }
  advance_state(context);
  return KILN_OK;
}

kiln_status context_claim(kiln_context *context) {
  if (!context) return fail(KILN_ERROR_ARGUMENT, "a run needs a context");
  if (atomic_flag_test_and_set_explicit(&context->busy, memory_order_acquire))
    return fail(KILN_ERROR_ARGUMENT, "another thread is running this context; give each thread its own");
  return KILN_OK;
}

void context_release(kiln_context *context) { atomic_flag_clear_explicit(&context->busy, memory_order_release); }

kiln_status kiln_context_run(kiln_context *context, const kiln_buffer *inputs, int32_t input_count,
                             kiln_buffer *outputs, int32_t output_count) {
  TRY(context_claim(context));
  const kiln_status status = context_run(context, inputs, input_count, NULL, outputs, output_count);
  context_release(context);
  return status;
}

static kiln_status prepare(kiln_context *context, const kiln_buffer *inputs, int32_t input_count) {
  int64_t samples;
  TRY(context_fit_inputs(context, inputs, input_count, &samples));
  TRY(reserve_ports(context, samples));
  const Backend *backend = context->engine->device.backend;
  if (backend->reserve) TRY(backend->reserve(context->runner.own, (int32_t)samples));
  return runner_keep(&context->runner);
}

kiln_status kiln_context_prepare(kiln_context *context, const kiln_buffer *inputs, int32_t input_count) {
  TRY(context_claim(context));
  const kiln_status status = prepare(context, inputs, input_count);
  context_release(context);
  return status;
}

kiln_status kiln_context_synchronize(kiln_context *context) {
  TRY(context_claim(context));
  const kiln_status status = runner_collect(&context->runner, true);
  context_release(context);
  return status;
}

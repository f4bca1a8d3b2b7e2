// Gives an output's port its true shape for as long as it takes to fill the caller's buffer.
#include "engine/true_shapes.h"

#include "base/numbers.h"
#include "engine/partitions/executor.h"
#include "graph/bind.h"
#include "graph/counts.h"
#include "plan/ports.h"

static const Shape *shape_of(const kiln_engine *engine, int32_t index) {
  return &engine->plan.graph->outputs.items[index].node->shape;
}

bool output_depends_on_data(const kiln_engine *engine, int32_t index) {
  return engine->partitions && shape_depends_on_data(&engine->sizes, shape_of(engine, index));
}

kiln_shape output_greatest_shape(const kiln_context *context, int32_t index, const RunSizes *sizes) {
  const kiln_engine *engine = context->engine;
  double *least = context->size_values, *greatest = least + engine->sizes.expressions.count;
  sizes_evaluate_bounds(&engine->sizes, &sizes->symbols, least, greatest);
  Shape bound = shape_bind(shape_of(engine, index), greatest);
  for (int axis = 0; axis < bound.rank; axis++)
    bound.dims[axis] = bound.dims[axis] >= NO_BOUND ? SIZE_UNKNOWN : max64(bound.dims[axis], 0);
  return public_shape(&bound, sizes->samples);
}

static kiln_status fill(kiln_context *context, int32_t index, const kiln_buffer *output, int64_t samples) {
  PortMemory *port = &context->outputs[index];
  Executor *executor = context->runner.executor;
  TRY(context_accept_output(context, index, output, samples, context->engine->output_count));
  const kiln_buffer *buffer = &port->buffer;
  const size_t elements = buffer->bytes / type_size(buffer->type);
  if (buffer->type == port->node->type)
    return partitions_fetch(executor, index, (Binding){buffer->data, buffer->place});
  TRY(port_reserve(port, samples));
  TRY(partitions_fetch(executor, index, (Binding){port->memory, KILN_HOST}));
  return elements ? port_deliver(port, buffer->data, elements) : KILN_OK;
}

kiln_status output_receive(kiln_context *context, int32_t index, kiln_buffer *output, int64_t samples) {
  PortMemory *port = &context->outputs[index];
  const Node *empty = port->node;
  Node whole = *empty;
  whole.shape = partitions_output_shape(context->runner.executor, index);
  output->shape = public_shape(&whole.shape, samples);
  port->node = &whole;
  port->bytes = node_bytes(&whole);
  const kiln_status status = fill(context, index, output, samples);
  port->node = empty;
  port->bytes = 0;
  return status == KILN_OK ? KILN_OK : error_context("output %s", context->engine->outputs[index].name);
}

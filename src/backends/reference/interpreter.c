// Walks the nodes in order, and frees each value after its last reader.
#include "backends/reference/interpreter.h"

#include <stdlib.h>
#include <string.h>

#include "backends/reference/interpreter_run.h"
#include "base/limits.h"
#include "graph/bind.h"
#include "graph/op_table.h"

// A bound node that passes inference is safe to compute, and one that does not has broken a rule on counts.
static kiln_status bind(Run *run, const Node *source) {
  Node *node = &run->values[source->index].node;
  *node = *source;
  if (!(node->inputs = ARENA_NEW(&run->arena, Node *, source->input_count))) return error_status();
  for (int i = 0; i < source->input_count; i++) node->inputs[i] = &run->values[source->inputs[i]->index].node;
  TRY(node_bind(node, run->sizes, &run->arena));
  node->shape.batched = 0;
  SizeTable none = {0};
  Node inferred = *node;
  const kiln_status status = node_infer(&none, &inferred);
  sizes_free(&none);
  TRY(status);
  if (shape_equal(&inferred.shape, &node->shape)) return KILN_OK;
  return fail(KILN_ERROR_SHAPE, "its operands' sizes, which the data gives, do not agree");
}

static kiln_status compute_on_reference(void *user, const Node *node, const void *const *inputs, void *result) {
  (void)user;
  void *scratch = heap_aligned(reference_scratch_bytes(node));
  if (!scratch) return error_status();
  reference_node(node, inputs, result, scratch);
  free(scratch);
  return KILN_OK;
}

static kiln_status compute(Run *run, Value *value) {
  const Interpreter *interpreter = run->interpreter;
  const Node *node = &value->node;
  const size_t size = type_size(node_is_narrow_real(node) ? KILN_FLOAT32 : node->type);
  const void **inputs = ARENA_NEW(&run->arena, const void *, node->input_count);
  free(value->owned);  // that of an earlier iteration
  value->owned = NULL;
  if (!inputs || !(value->data = value->owned = heap_aligned((size_t)node_elements(node) * size)))
    return error_status();
  for (int i = 0; i < node->input_count; i++) inputs[i] = run->values[node->inputs[i]->index].data;
  if (node_elements(node))
    TRY((interpreter->compute ? interpreter->compute : compute_on_reference)(interpreter->user, node, inputs,
                                                                             value->owned));
  const Observer *observer = interpreter->observer;
  if (observer && observer->disturb) observer->disturb(observer->user, node, value->owned);
  return KILN_OK;
}

static void release_inputs(Run *run, const Node *source) {
  for (int i = 0; i < source->input_count; i++) {
    Value *input = &run->values[source->inputs[i]->index];
    if (--input->readers > 0) continue;
    free(input->owned);
    input->owned = NULL;
  }
}

static kiln_status step(Run *run, const Node *source, int depth) {
  const Interpreter *interpreter = run->interpreter;
  Value *value = &run->values[source->index];
  for (int i = 0; i < source->input_count; i++) TRY(interpreter_need(run, source->inputs[i], depth + 1));
  run->epoch += source->op == OP_BIND_COUNT;
  value->epoch = run->epoch;
  TRY(bind(run, source));
  value->readers = source->uses;
  if (value->node.op == OP_CONSTANT) value->data = value->node.data;
  if (source->input_count) TRY(compute(run, value));
  if (source->op == OP_BIND_COUNT)
    sizes_set_count(interpreter->graph->sizes, source->as.bind_count.count, *(const int32_t *)value->data, run->sizes);
  if (interpreter->observer && value->node.op != OP_CONSTANT)
    TRY(interpreter->observer->see(interpreter->observer->user, &value->node, value->data));
  if (!run->nesting[source->index].is_conditional) release_inputs(run, source);
  return KILN_OK;
}

kiln_status interpreter_need(Run *run, const Node *node, int depth) {
  enum { DEEPEST = 10 * LIMIT_NESTING };
  const Nesting *nesting = &run->nesting[node->index];
  if (!nesting->floats || !nesting->is_conditional || run->values[node->index].epoch == run->epoch) return KILN_OK;
  if (depth > DEEPEST)
    return fail(KILN_ERROR_LIMIT, "a chain of ops on constants and sizes is over the limit of %d", DEEPEST);
  return step(run, node, depth);
}

kiln_status interpreter_step(Run *run, const Node *node) {
  const kiln_status status =
      op_is_control_flow(node->op) ? interpreter_step_control_flow(run, node) : step(run, node, 0);
  if (op_is_control_flow(node->op)) run->values[node->index].readers = node->uses;
  return status == KILN_OK ? KILN_OK : error_context("layer %s", node->layer ? node->layer : "?");
}

static kiln_status give_output(const Value *value, kiln_buffer *output, Arena *arena) {
  const Node *node = &value->node;
  *output = (kiln_buffer){
      arena_array(arena, 1, node_bytes(node)), node_bytes(node), node->type, KILN_HOST, {node->shape.rank}};
  if (!output->data) return error_status();
  for (int axis = 0; axis < node->shape.rank; axis++) output->shape.dims[axis] = node->shape.dims[axis];
  if (output->bytes) memcpy(output->data, value->data, output->bytes);
  return KILN_OK;
}

static kiln_status run_nodes(Run *run, const kiln_buffer *inputs, kiln_buffer *outputs, Arena *arena) {
  const Graph *graph = run->interpreter->graph;
  sizes_evaluate(graph->sizes, run->interpreter->symbols, run->sizes);
  for (size_t i = 0; i < graph->inputs.count; i++) run->values[i].data = inputs[i].data;
  for (size_t i = 0; i < graph->nodes.count; i++)
    if (!run->nesting[i].is_conditional) TRY(interpreter_step(run, graph->nodes.items[i]));
  for (size_t i = 0; i < graph->outputs.count; i++)
    TRY(give_output(&run->values[graph->outputs.items[i].node->index], &outputs[i], arena));
  return KILN_OK;
}

kiln_status interpreter_run(const Interpreter *interpreter, const kiln_buffer *inputs, kiln_buffer *outputs,
                            Arena *arena) {
  const Graph *graph = interpreter->graph;
  Run run = {interpreter, .nesting = graph_find_nesting(graph), .epoch = 1};
  run.values = ARENA_NEW(&run.arena, Value, graph->nodes.count);
  run.sizes = ARENA_NEW(&run.arena, double, graph->sizes->expressions.count);
  const kiln_status status =
      run.values && run.sizes && run.nesting ? run_nodes(&run, inputs, outputs, arena) : error_status();
  for (size_t i = 0; run.values && i < graph->nodes.count; i++) {
    const Value *value = &run.values[i];
    for (int32_t k = 0; value->results && k < flow_result_count(graph->nodes.items[i]); k++)
      free(value->results[k].owned);
    free(value->owned);
  }
  free(run.nesting);
  arena_free(&run.arena);
  return status;
}

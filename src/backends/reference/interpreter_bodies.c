// The interpreter's loops and branches. Every value that enters or leaves a body is copied, as float32 if it is real.
#include <stdlib.h>
#include <string.h>

#include "backends/reference/interpreter_run.h"
#include "graph/bind.h"
#include "graph/counts.h"

static Value *value_of(const Run *run, const Node *node) { return &run->values[node->index]; }

// The simulator keeps every computed real as float32, whatever its node's type.
static void copy_elements(const Run *run, const Value *from, kiln_type type, void *to) {
  const Node *node = &from->node;
  const bool is_widened = run->interpreter->compute && node->op != OP_CONSTANT;
  Node stored = *node;
  stored.data = from->data;
  if (node_is_narrow_real(node) && !is_widened)
    constant_to_floats(&stored, to);
  else
    memcpy(to, from->data, (size_t)node_elements(node) * type_size(type));
}

// Copies the value, after the rows that `to` has if it `appends`.
static kiln_status assign(const Run *run, Value *to, const Value *from, bool appends) {
  const kiln_type type = node_is_narrow_real(&from->node) ? KILN_FLOAT32 : from->node.type;
  Shape shape = from->node.shape;
  const size_t kept = appends && to->owned ? node_bytes(&to->node) : 0;
  if (appends && to->owned) {
    shape.dims[0] = to->node.shape.dims[0];
    if (!shape_equal(&shape, &to->node.shape))
      return fail(KILN_ERROR_SHAPE, "its iterations give tensors that cannot be joined");
    shape.dims[0] += from->node.shape.dims[0];
    TRY(shape_check(&shape));
  }
  char *owned = realloc(to->owned, (size_t)shape_elements(&shape) * type_size(type) + 1);
  if (!owned) return fail_memory();
  to->data = to->owned = owned;
  to->node = (Node){OP_INPUT, type, shape};
  if (node_elements(&from->node)) copy_elements(run, from, type, owned + kept);
  return KILN_OK;
}

static kiln_status forward(Run *run, const Node *node, const Value *from) {
  Value *value = value_of(run, node);
  Node bound = {OP_INPUT, node->type, shape_bind(&node->shape, run->sizes), .layer = node->layer, .index = node->index};
  bound.shape.batched = 0;
  TRY(shape_check(&bound.shape));
  if (from->data ? !shape_equal(&bound.shape, &from->node.shape) : node_elements(&bound) != 0)
    return fail(KILN_ERROR_SHAPE, "it gets a tensor of %s, where it needs %s", shape_text(&from->node.shape).text,
                shape_text(&bound.shape).text);
  TRY(assign(run, value, from->data ? from : &(Value){bound}, false));
  value->node = bound;
  const Observer *observer = run->interpreter->observer;
  return observer ? observer->see(observer->user, &value->node, value->data) : KILN_OK;
}

static kiln_status read_scalar(Run *run, const Node *node, int32_t *number) {
  TRY(interpreter_need(run, node, 0));
  elements_convert(node->type, value_of(run, node)->data, KILN_INT32, number, 1);
  return KILN_OK;
}

typedef LIST(const Node *) Members;

// The nodes of one body that the loop or the branch needs, last first.
static kiln_status find_members(const Run *run, const Node *flow, int32_t body, Members *members) {
  const Graph *graph = run->interpreter->graph;
  Node **binders = graph_find_binders(graph);
  bool *is_needed = binders ? HEAP_NEW(bool, flow->index) : NULL;
  kiln_status status = is_needed ? KILN_OK : error_status();
  for (int32_t k = 0; is_needed && k < flow_result_count(flow); k++) is_needed[flow_yield(flow, body, k)->index] = true;
  if (is_needed && flow->op == OP_LOOP) is_needed[flow->inputs[LOOP_GOES_ON]->index] = true;
  for (int32_t i = flow->index; status == KILN_OK && i-- > 0;) {
    const Node *node = graph->nodes.items[i];
    if (!is_needed[i]) continue;
    for (int j = 0; j < node->input_count; j++) is_needed[node->inputs[j]->index] = true;
    FOR_EACH_COUNT (count, graph->sizes, node) is_needed[binders[count]->index] = true;
    if (run->nesting[i].body == flow_body(flow, body) && !run->nesting[i].floats) status = LIST_PUSH(members, node);
  }
  free(is_needed);
  free(binders);
  return status;
}

static kiln_status run_body(Run *run, const Node *flow, int32_t body, const Members *members) {
  for (size_t i = members->count; i-- > 0;) TRY(interpreter_step(run, members->items[i]));
  for (int32_t k = 0; k < flow_result_count(flow); k++) {
    Node *yield = flow_yield(flow, body, k);
    TRY(interpreter_need(run, yield_value(yield), 0));
    TRY(assign(run, &value_of(run, flow)->results[k], value_of(run, yield_value(yield)),
               flow->op == OP_LOOP && yield->op != OP_CARRY));
  }
  return KILN_OK;
}

static kiln_status run_loop(Run *run, const Node *loop, const Members *members) {
  for (int32_t k = 0; k < flow_result_count(loop); k++) {
    const Node *yield = flow_yield(loop, 0, k);
    Value *result = &value_of(run, loop)->results[k];
    free(result->owned);
    memset(result, 0, sizeof *result);
    if (yield->op != OP_CARRY) continue;
    const Node *first = yield->inputs[0]->inputs[1];
    value_of(run, yield->inputs[0])->source = result;
    TRY(interpreter_need(run, first, 0));
    TRY(assign(run, result, value_of(run, first), false));
  }
  int32_t goes_on;
  TRY(read_scalar(run, loop->inputs[LOOP_STARTS], &goes_on));
  const bool is_generated = !run->interpreter->has_real_data;
  for (int64_t done = 0, limit = loop_limit(loop, run->sizes, is_generated); goes_on && done < limit; done++) {
    if (is_generated) TRY(count_generated_iteration(loop, &run->iterations));
    TRY(run_body(run, loop, 0, members));
    TRY(read_scalar(run, loop->inputs[LOOP_GOES_ON], &goes_on));
  }
  return KILN_OK;
}

static kiln_status run_flow(Run *run, const Node *flow) {
  Value *value = value_of(run, flow);
  if (!value->results && !(value->results = ARENA_NEW(&run->arena, Value, flow_result_count(flow))))
    return error_status();
  int32_t body = 0;
  if (flow->op == OP_BRANCH) TRY(read_scalar(run, flow_condition(flow), &body));
  if (body < 0 || body >= flow_body_count(flow)) body = flow_body_count(flow) - 1;
  Members members = {0};
  kiln_status status = find_members(run, flow, body, &members);
  if (status == KILN_OK)
    status = flow->op == OP_LOOP ? run_loop(run, flow, &members) : run_body(run, flow, body, &members);
  free(members.items);
  return status;
}

kiln_status interpreter_step_control_flow(Run *run, const Node *node) {
  if (node->op == OP_LOOP || node->op == OP_BRANCH) return run_flow(run, node);
  if (node->op == OP_RESULT) return forward(run, node, &value_of(run, node->inputs[0])->results[node->as.result.index]);
  if (node->op != OP_ARGUMENT) return KILN_OK;
  const Value *variable = value_of(run, node)->source;
  TRY(interpreter_need(run, node->inputs[1], 0));
  return forward(run, node, variable ? variable : value_of(run, node->inputs[1]));
}

// Finds the body that each node lies in.
#include "graph/bodies.h"

#include <stdlib.h>

#include "base/limits.h"
#include "graph/counts.h"

bool graph_has_bodies(const Graph *graph) {
  for (size_t i = 0; i < graph->nodes.count; i++)
    if (graph->nodes.items[i]->op == OP_BODY) return true;
  return false;
}

bool graph_has_cuts(const Graph *graph) { return graph_has_counts(graph) || graph_has_bodies(graph); }

bool body_is_within(const Node *inner, const Node *outer) {
  while (inner && inner != outer) inner = body_enclosing(inner);
  return inner == outer;
}

static bool is_true(const Node *condition) { return node_is_constant(condition) && constant_at(condition, 0) != 0; }

bool loop_runs_to_limit(const Node *loop) {
  return loop->as.loop.has_limit && is_true(loop->inputs[LOOP_STARTS]) && is_true(loop->inputs[LOOP_GOES_ON]);
}

int64_t loop_limit(const Node *loop, const double *values, bool is_generated) {
  enum { MOST_GENERATED_ITERATIONS = 100 };
  const int64_t limit = loop->as.loop.has_limit ? size_value(values, loop->as.loop.limit) : INT64_MAX;
  return is_generated && !loop_runs_to_limit(loop) && limit > LIMIT_UNROLLED_STEPS ? MOST_GENERATED_ITERATIONS : limit;
}

kiln_status count_generated_iteration(const Node *loop, int64_t *iterations) {
  if (++*iterations <= LIMIT_GENERATED_ITERATIONS) return KILN_OK;
  return fail(KILN_ERROR_SHAPE, "on generated inputs, %s takes the loops over the limit of %d iterations",
              loop->layer ? loop->layer : "a loop", LIMIT_GENERATED_ITERATIONS);
}

static bool is_tensor(const Node *node) {
  return !op_is_control_flow(node->op) || node->op == OP_ARGUMENT || node->op == OP_RESULT;
}

static bool is_visible(const Nesting *nesting, const Node *value, const Node *body) {
  return is_tensor(value) && body_is_within(body, nesting[value->index].body);
}

// Moves `*body` in to `other`, and says whether one of the two holds the other.
static bool join(const Node **body, const Node *other) {
  if (body_is_within(*body, other)) return true;
  const bool nests = body_is_within(other, *body);
  *body = other;
  return nests;
}

static bool place_flow(const Graph *graph, Node *const *binders, const Node *flow, Nesting *nesting) {
  const Node *outside = nesting[flow->index].body = body_enclosing(flow_body(flow, 0));
  bool sound = is_visible(nesting, flow_condition(flow), outside);
  for (int32_t b = 0; b < flow_body_count(flow); b++) {
    const Node *body = flow_body(flow, b);
    sound &= body_enclosing(body) == outside;
    for (int32_t k = 0; k < flow_result_count(flow); k++) {
      const Node *yield = flow_yield(flow, b, k);
      sound &= yield->op == OP_CARRY ? flow->op == OP_LOOP && nesting[yield->index].body == body
                                     : is_visible(nesting, yield, body);
    }
  }
  if (flow->op == OP_BRANCH) return sound;
  const CountSet counts = size_counts(graph->sizes, flow->as.loop.limit);
  for (int32_t i = 0; i < counts.length; i++) sound &= is_visible(nesting, binders[counts.numbers[i]], outside);
  return sound && is_visible(nesting, flow->inputs[LOOP_GOES_ON], flow_body(flow, 0));
}

static bool place(const Graph *graph, Node *const *binders, const Node *node, Nesting *nesting) {
  Nesting *own = &nesting[node->index];
  bool sound = true;
  switch (node->op) {
    case OP_BODY: own->body = body_enclosing(node); return true;
    case OP_LOOP:
    case OP_BRANCH: return place_flow(graph, binders, node, nesting);
    case OP_CARRY: own->body = node->inputs[0]->inputs[0]; return is_visible(nesting, node->inputs[1], own->body);
    case OP_ARGUMENT:
      own->body = node->inputs[0];
      FOR_EACH_COUNT (count, graph->sizes, node) sound &= is_visible(nesting, binders[count], own->body);
      return sound && is_visible(nesting, node->inputs[1], body_enclosing(own->body));
    default: break;
  }
  own->floats = node->op != OP_INPUT && node->op != OP_BIND_COUNT;
  for (int i = 0; i < node->input_count; i++) {
    const Nesting *input = &nesting[node->inputs[i]->index];
    sound &= join(&own->body, input->body) && (is_tensor(node->inputs[i]) || node->op == OP_RESULT);
    own->floats &= input->floats;
  }
  FOR_EACH_COUNT (count, graph->sizes, node) sound &= join(&own->body, nesting[binders[count]->index].body);
  return sound;
}

// Backwards, since a node that floats is as certain as its most certain reader.
static void mark_conditional(const Graph *graph, Nesting *nesting) {
  for (size_t i = 0; i < graph->nodes.count; i++) nesting[i].is_conditional = nesting[i].body || nesting[i].floats;
  for (size_t i = 0; i < graph->outputs.count; i++) nesting[graph->outputs.items[i].node->index].is_conditional = false;
  for (size_t i = graph->nodes.count; i-- > 0;) {
    const Node *node = graph->nodes.items[i];
    if (node->op == OP_ARGUMENT && !body_enclosing(node->inputs[0]))
      nesting[node->inputs[1]->index].is_conditional = false;
    if (nesting[i].is_conditional) continue;
    if (node->op == OP_LOOP || node->op == OP_BRANCH)
      nesting[flow_condition(node)->index].is_conditional = false;
    else
      for (int j = 0; j < node->input_count; j++) nesting[node->inputs[j]->index].is_conditional = false;
  }
}

Nesting *graph_find_nesting(const Graph *graph) {
  Node **binders = graph_find_binders(graph);
  Nesting *nesting = binders ? HEAP_NEW(Nesting, graph->nodes.count) : NULL;
  bool sound = nesting;
  for (size_t i = 0; sound && i < graph->nodes.count; i++)
    sound = place(graph, binders, graph->nodes.items[i], nesting);
  for (size_t i = 0; sound && i < graph->outputs.count; i++)
    sound = is_visible(nesting, graph->outputs.items[i].node, NULL);
  free(binders);
  if (sound) mark_conditional(graph, nesting);
  if (sound || !nesting) return nesting;
  free(nesting);
  return fail_null(KILN_ERROR_FORMAT, "a value of a loop or a branch is read outside it");
}

// Captures values, and joins the sides of branches.
#include "import/tensorflow/regions.h"

#include <stdlib.h>

#include "graph/bodies.h"
#include "graph/counts.h"
#include "import/tensorflow/lists.h"
#include "ops/control_flow.h"

const TfRegion *tf_region_under(const TfScope *scope, const TfGuard *guard) {
  if (!scope) return NULL;  // for an op that is lowered outside any graph
  return guard && body_is_within(guard->region->body, tf_region_body(scope->region)) ? guard->region : scope->region;
}

const TfGuard *tf_deepest_guard(const TfCall *call) {
  const TfGuard *guard = NULL;
  for (int i = 0; call->operands && i < call->count; i++) {
    const TfGuard *own = call->operands[i]->guard;
    if (own && (!guard || own->depth > guard->depth)) guard = own;
  }
  return guard;
}

kiln_status tf_capture(Graph *graph, const TfRegion *region, TfValue *value) {
  if (value->kind != TF_TENSOR && value->kind != TF_COMPLEX) return KILN_OK;
  if (!(value->tensor = op_capture(graph, tf_region_body(region), value->tensor))) return error_status();
  if (value->kind == TF_TENSOR || !value->imaginary) return KILN_OK;
  return (value->imaginary = op_capture(graph, tf_region_body(region), value->imaginary)) ? KILN_OK : error_status();
}

kiln_status tf_forward_inward(TfCall *call, TfScope *scope, TfEdge edge) {
  TRY(tf_forward(call, scope, edge));
  return scope->region == call->scope->region ? KILN_OK : tf_capture(call->graph, call->scope->region, call->value);
}

// ---- Branches

TfBranching *tf_new_branching(TfEvaluator *evaluator, const TfRegion *outer, Node *selector, int count) {
  TRY_OR_NULL(tf_spend(evaluator, (int64_t)count * (int64_t)(sizeof(TfRegion) + sizeof(Node)) / TF_BYTES_PER_STEP));
  TfBranching *branching = ARENA_NEW(&evaluator->arena, TfBranching, 1);
  TfRegion *regions = branching ? ARENA_NEW(&evaluator->arena, TfRegion, count) : NULL;
  if (!regions) return NULL;
  for (int i = 0; i < count; i++) {
    regions[i] = (TfRegion){op_body(evaluator->importer->graph, tf_region_body(outer)), outer, branching};
    if (!regions[i].body) return NULL;
  }
  *branching = (TfBranching){selector, count, regions};
  return branching;
}

// A loop or a branch may have been given yields that are younger than itself, and each of those takes another sweep.
static kiln_status reads_branch(const Graph *graph, const TfBranching *branching, Node *const *tensors, bool *reads) {
  const size_t first = (size_t)branching->branch->index;
  Node **binders = graph_find_binders(graph);
  bool *is_needed = binders ? HEAP_NEW(bool, graph->nodes.count) : NULL;
  if (!is_needed) return free(binders), error_status();
  for (int i = 0; i < branching->count; i++) is_needed[tensors[i]->index] = true;
  for (bool found_later = true; found_later;) {
    found_later = false;
    for (size_t i = graph->nodes.count; i-- > 0 && !is_needed[first];) {
      const Node *node = graph->nodes.items[i];
      for (int j = 0; is_needed[i] && j < node->input_count; j++) {
        found_later |= (size_t)node->inputs[j]->index > i && !is_needed[node->inputs[j]->index];
        is_needed[node->inputs[j]->index] = true;
      }
      if (is_needed[i])
        FOR_EACH_COUNT (count, graph->sizes, node) is_needed[binders[count]->index] = true;
    }
  }
  *reads = is_needed[first];
  free(is_needed);
  free(binders);
  return KILN_OK;
}

static Node *new_branch(Graph *graph, const TfBranching *branching) {
  Node **bodies = ARENA_NEW(&graph->arena, Node *, branching->count);
  for (int i = 0; bodies && i < branching->count; i++) bodies[i] = branching->regions[i].body;
  return bodies ? op_branch(graph, branching->selector, bodies, branching->count) : NULL;
}

Node *tf_join_tensors(Graph *graph, TfBranching *branching, Node *const *tensors) {
  for (int i = 0; i < branching->count; i++)
    if (!tensors[i]) return NULL;
  bool is_new = !branching->branch;
  if (!is_new && branching->may_repeat) TRY_OR_NULL(reads_branch(graph, branching, tensors, &is_new));
  if (is_new) branching->branch = new_branch(graph, branching);
  return op_branch_result(graph, branching->branch, tensors);
}

kiln_status tf_join(TfCall *call, TfBranching *branching, const TfValue *values, TfValue *joined) {
  const int count = branching->count;
  int dead = 0, lists = 0;
  TfValue value = values[count - 1];
  for (int i = 0; i < count; i++) {
    if (values[i].kind == TF_FAILED) return *joined = values[i], KILN_OK;
    dead += values[i].kind == TF_DEAD;
    lists += values[i].kind == TF_LIST;
  }
  if (lists == count) {
    if (!(value.list = tf_list_join(call, branching, values))) return error_status();
  } else if (dead < count) {
    Node **tensors = ARENA_NEW(&call->evaluator->arena, Node *, count);
    if (!tensors) return error_status();
    for (int i = 0; i < count; i++) {
      TRY(tf_check_tensor(&values[i]));
      tensors[i] = values[i].tensor;
    }
    if (!(value.tensor = tf_join_tensors(call->graph, branching, tensors))) return error_status();
  }
  *joined = value;
  return KILN_OK;
}

// ---- Assertions

bool tf_is_abandoned(const TfScope *scope) {
  while (scope && !(scope->is_abandoned && *scope->is_abandoned)) scope = scope->parent;
  return scope;
}

static Node *held_throughout(Graph *graph, const TfRegion *region, Node *holds) {
  Node *truth = op_full(graph, KILN_BOOL, holds->shape, 1);
  TfBranching *branching = region->branching;
  if (!branching) {
    LoopVariable so_far;
    TRY_OR_NULL(op_loop_variable(graph, region->body, truth, 0, &so_far));
    return op_loop_carry(graph, region->loop, &so_far, op_binary(graph, MAP_MINIMUM, so_far.value, holds));
  }
  Node **sides = ARENA_NEW(&graph->arena, Node *, branching->count);
  for (int i = 0; sides && i < branching->count; i++) sides[i] = &branching->regions[i] == region ? holds : truth;
  return sides ? tf_join_tensors(graph, branching, sides) : NULL;
}

kiln_status tf_lift_condition(Graph *graph, TfCondition *condition) {
  if (!condition->region) return KILN_OK;
  Node *holds = op_cast(graph, condition->holds, KILN_BOOL);
  if (condition->only_if) holds = op_binary(graph, MAP_MAXIMUM, holds, op_not(graph, condition->only_if));
  if (holds)
    holds = op_reduce(graph, REDUCE_MIN, holds, ((1u << holds->shape.rank) - 1) & ~holds->shape.batched, false);
  for (const TfRegion *region = condition->region; holds && region; region = region->outer)
    holds = region->branching || region->loop ? held_throughout(graph, region, holds) : op_scalar(graph, KILN_BOOL, 1);
  condition->holds = holds;
  condition->only_if = NULL;
  return holds ? KILN_OK : error_status();
}

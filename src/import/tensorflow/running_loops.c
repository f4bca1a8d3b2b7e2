// Loops that run as loops. One turn is evaluated in a body of Kiln's graph, and then the condition after it.
//
// TensorFlow does not say which variables change, which change their size, or how a list is used. So a reading starts
// from the cheapest assumptions, and when the turn proves one of them wrong, the loop is read again. Each reading knows
// more than the last, and two are nearly always enough.
#include "import/tensorflow/loops.h"
#include "import/tensorflow/regions.h"

static TfSymbolicTurn *new_reading(TfCall *call, const TfLoopForm *form, TfScope *entry, const TfGuard *guard,
                                   const TfSymbolicTurn *earlier) {
  TfSymbolicTurn *turn = tf_new_symbolic_turn(call, form);
  if (!turn || !(turn->after = tf_new_turn_scope(call, form, form->test, turn->body))) return NULL;
  const TfRegion *outer = tf_region_under(call->scope, guard);
  turn->region = (TfRegion){op_body(call->graph, tf_region_body(outer)), outer};
  turn->entry = entry;
  turn->earlier = earlier;
  TfScope *const scopes[] = {turn->test, turn->body, turn->after};
  for (size_t i = 0; i < COUNT_OF(scopes); i++) {
    scopes[i]->region = &turn->region;
    scopes[i]->is_abandoned = &turn->is_abandoned;
  }
  return turn->region.body && LIST_PUSH(&call->evaluator->running_loops, turn) == KILN_OK ? turn : NULL;
}

// ---- Variables

kiln_status tf_enter_running_loop(TfCall *call, const TfSymbolicTurn *turn, TfLoopVariable *variable) {
  const TfLoopVariable *before = NULL;
  for (const TfSymbolicTurn *earlier = turn->earlier; earlier && !before; earlier = earlier->earlier)
    before = tf_loop_variable(earlier, variable->index);
  if (before) variable->facts = before->facts;
  TfVariableFacts *facts = &variable->facts;
  TfValue *value = &variable->during;
  if (facts->is_invariant) return tf_capture(call->graph, &turn->region, value);
  if (value->kind == TF_LIST && !facts->list.needs_rows) return tf_list_stand_in(call, &value->list, &facts->list);
  if (value->kind != TF_LIST) TRY(tf_check_tensor(value));
  Node *first = value->kind == TF_LIST
                    ? tf_list_rows(call, value->list, facts->list.has_shape ? &facts->list.shape : NULL)
                    : value->tensor;
  TRY(op_loop_variable(call->graph, turn->region.body, first, facts->varying, &variable->carried));
  if (value->kind == TF_TENSOR) return value->tensor = variable->carried.value, KILN_OK;
  return (value->list = tf_list_of_rows(call, value->list, variable->carried.value)) ? KILN_OK : error_status();
}

static bool is_unchanged(const TfLoopVariable *variable) {
  const TfValue *during = &variable->during, *next = &variable->next;
  return next->kind == during->kind &&
         (next->kind == TF_LIST ? next->list == during->list : next->tensor == during->tensor);
}

static Node *next_tensor(TfCall *call, const TfLoopVariable *variable) {
  const TfValue *next = &variable->next;
  if (next->kind == TF_LIST && variable->during.kind == TF_LIST) return tf_list_rows(call, next->list, NULL);
  TRY_OR_NULL(tf_check_tensor(next));
  return op_cast(call->graph, next->tensor, variable->carried.value->type);
}

// An item's shape is of use to the next reading only if it is the same in every turn.
static kiln_status settle_item_shape(const TfSymbolicTurn *turn, TfListUse *use) {
  for (int axis = 0; use->has_shape && axis < use->shape.rank; axis++) {
    bool varies;
    TRY(size_varies_in(turn->graph, use->shape.dims[axis], turn->region.body, &varies));
    use->has_shape = !varies;
  }
  return KILN_OK;
}

// Sets `*learnt` if the turn has shown that the variable is not as this reading took it to be.
static kiln_status review(TfCall *call, const TfSymbolicTurn *turn, TfLoopVariable *variable, bool *learnt) {
  TfVariableFacts *facts = &variable->facts;
  if (facts->is_invariant) return KILN_OK;
  if (is_unchanged(variable)) return *learnt = facts->is_invariant = true, KILN_OK;
  if (!variable->carried.value) {
    Node *position, *item;
    facts->list.needs_rows |= variable->next.kind == TF_LIST &&
                              !tf_list_sole_write(variable->during.list, variable->next.list, &position, &item);
    *learnt |= facts->list.needs_rows;
    return settle_item_shape(turn, &facts->list);
  }
  if (variable->next.kind == TF_FAILED) return KILN_OK;
  const Node *next = next_tensor(call, variable);
  if (!next) return error_status();
  const uint32_t changes = loop_variable_changes(&variable->carried, next);
  facts->varying |= changes;
  *learnt |= changes != 0;
  return KILN_OK;
}

// ---- Counting

// Whether the node is the next value of a variable that goes up by one, and from which known number.
static bool is_next_count(const TfSymbolicTurn *turn, const Node *node, double *start) {
  double step;
  if (!node_is_map(node, MAP_ADD) || !node_is_integer(node) || node->shape.rank) return false;
  const bool is_first = is_uniform(node->inputs[1], &step);
  if ((!is_first && !is_uniform(node->inputs[0], &step)) || step != 1) return false;
  for (int i = 0; i < turn->variable_count; i++) {
    const TfLoopVariable *variable = turn->variables[i];
    if (variable->during.kind == TF_TENSOR && variable->carried.value == node->inputs[!is_first] &&
        variable->next.tensor == node)
      return is_uniform(variable->first.tensor, start) && *start > -INT16_MAX && *start < INT16_MAX;
  }
  return false;
}

static bool is_iteration_number(const TfSymbolicTurn *turn, const Node *node) {
  double start;
  for (int i = 0; i < turn->variable_count; i++) {
    const TfLoopVariable *variable = turn->variables[i];
    if (variable->carried.value == node && variable->next.kind == TF_TENSOR)
      return is_next_count(turn, variable->next.tensor, &start) && start == 0;
  }
  return false;
}

// Lowers `*limit` for each part of the condition that holds a counter below a known size. True if it has no other.
static bool find_limit(const TfSymbolicTurn *turn, const Node *condition, int depth, Size *limit) {
  enum { DEEPEST = 4 };
  SizeTable *sizes = turn->graph->sizes;
  if (node_is_map(condition, MAP_MINIMUM) && depth < DEEPEST) {
    const bool first = find_limit(turn, condition->inputs[0], depth + 1, limit);
    return find_limit(turn, condition->inputs[1], depth + 1, limit) && first;
  }
  const bool includes_bound = node_is_map(condition, MAP_LESS_EQUAL);
  double start;
  Dim bound;
  int count;
  if (!(includes_bound || node_is_map(condition, MAP_LESS)) || !is_next_count(turn, condition->inputs[0], &start) ||
      !node_is_known(condition->inputs[1]) ||
      known_sizes(turn->graph, condition->inputs[1], &bound, 1, &count) != KILN_OK || !count || bound.batched ||
      bound.size >= INT32_MAX - INT16_MAX)
    return false;
  const Size turns = size_maximum(sizes, size_add(sizes, bound.size, includes_bound - (int64_t)start), 0);
  *limit = *limit == NO_LIMIT ? turns : size_minimum(sizes, *limit, turns);
  return true;
}

static kiln_status make_loop(TfSymbolicTurn *turn, const TfValue *starts, const TfValue *goes_on) {
  Graph *graph = turn->graph;
  TRY(tf_check_tensor(starts));
  TRY(tf_check_tensor(goes_on));
  Size limit = NO_LIMIT;
  Node *truth = find_limit(turn, goes_on->tensor, 0, &limit) ? op_scalar(graph, KILN_BOOL, 1) : NULL;
  turn->region.loop =
      op_loop(graph, turn->region.body, limit, truth ? truth : starts->tensor, truth ? truth : goes_on->tensor);
  return turn->region.loop ? KILN_OK : error_status();
}

// ---- Results

static kiln_status carry(TfCall *call, const TfSymbolicTurn *turn, TfLoopVariable *variable) {
  TfValue final = variable->first;
  Node *loop = turn->region.loop, *position, *item;
  if (variable->carried.value) {
    Node *last = op_loop_carry(call->graph, loop, &variable->carried, next_tensor(call, variable));
    if (final.kind == TF_TENSOR ? !(final.tensor = last) : !(final.list = tf_list_of_rows(call, final.list, last)))
      return error_status();
  } else if (!variable->facts.is_invariant) {
    if (variable->next.kind != TF_LIST ||
        !tf_list_sole_write(variable->during.list, variable->next.list, &position, &item))
      return fail(KILN_ERROR_FORMAT, "a list of the loop does not stay one");
    final.list = tf_list_after_loop(call, final.list, variable->next.list, loop,
                                    position && is_iteration_number(turn, position));
    if (!final.list) return error_status();
  }
  variable->final = final;
  return KILN_OK;
}

static bool has_failed(const TfSymbolicTurn *turn) {
  for (int i = 0; i < turn->variable_count; i++)
    if (turn->variables[i]->next.kind == TF_FAILED) return true;
  return false;
}

// The step has its value after this, or has asked for what it needs, or `*learnt` is set.
static kiln_status read_turn(TfCall *call, const TfLoopForm *form, TfSymbolicTurn *turn, const TfValue *starts,
                             bool *learnt) {
  const TfValue *goes_on = tf_need(call, turn->after, form->condition),
                *wanted = tf_need(call, turn->test, form->variable);
  if (!goes_on || !wanted || !tf_need_next_values(call, turn)) return KILN_OK;
  for (int i = 0; i < turn->variable_count; i++)
    if (turn->variables[i]->final.kind == TF_PENDING) TRY(review(call, turn, turn->variables[i], learnt));
  if (*learnt) return KILN_OK;
  if (starts->kind == TF_FAILED || goes_on->kind == TF_FAILED || wanted->kind == TF_FAILED || has_failed(turn))
    return call->value->kind = TF_FAILED, KILN_OK;
  if (!turn->region.loop) TRY(make_loop(turn, starts, goes_on));
  for (int i = 0; i < turn->variable_count; i++)
    if (turn->variables[i]->final.kind == TF_PENDING) TRY(carry(call, turn, turn->variables[i]));
  const TfLoopVariable *variable = tf_loop_variable(turn, form->variable.node->index);
  if (!variable || form->variable.result) return fail(KILN_ERROR_FORMAT, "it is none of the loop's variables");
  *call->value = variable->final;
  return KILN_OK;
}

kiln_status tf_step_running_loop(TfCall *call, const TfLoopForm *form, TfScope *entry, TfSymbolicTurn **reading) {
  const TfValue *starts = tf_need(call, entry, form->condition);
  if (!starts) return KILN_OK;
  const size_t needed = call->evaluator->needed.count;
  for (bool learnt = !*reading;; call->evaluator->needed.count = needed) {
    // A reading that has given results stays, and the loop then runs twice.
    if (learnt && *reading) (*reading)->is_abandoned = !(*reading)->region.loop;
    if (learnt && !(*reading = new_reading(call, form, entry, starts->guard, *reading))) return error_status();
    learnt = false;
    TRY(read_turn(call, form, *reading, starts, &learnt));
    if (!learnt) return KILN_OK;
  }
}

static kiln_status finish_variable(TfEvaluator *evaluator, TfSymbolicTurn *turn, TfLoopVariable *variable) {
  TfSlot *next = tf_slot(evaluator, turn->body, variable->next_edge);
  TRY(tf_evaluate(evaluator, next));
  variable->next = next->value;
  if (variable->facts.is_invariant) return variable->final = variable->first, KILN_OK;
  if (variable->during.kind != TF_TENSOR || next->value.kind != TF_TENSOR ||
      loop_variable_changes(&variable->carried, next->value.tensor))
    return fail(KILN_ERROR_UNSUPPORTED, "an assertion in loop %s reads a variable that Kiln cannot follow",
                turn->body->caller->name);
  return carry(&(TfCall){turn->graph, .evaluator = evaluator}, turn, variable);
}

// Inner loops come later in the list, and their variables may read those of the outer ones.
kiln_status tf_finish_running_loops(TfEvaluator *evaluator) {
  for (size_t i = evaluator->running_loops.count; i-- > 0;) {
    TfSymbolicTurn *turn = evaluator->running_loops.items[i];
    for (int j = 0; turn->region.loop && !tf_is_abandoned(turn->body) && j < turn->variable_count; j++)
      if (turn->variables[j]->final.kind == TF_PENDING && !has_failed(turn))
        TRY(finish_variable(evaluator, turn, turn->variables[j]));
  }
  return KILN_OK;
}

// Both kinds of while loop: TensorFlow 1's Enter, Merge, Switch, NextIteration and Exit, and the While op. One that is
// a recurrent layer becomes that op (recurrence.h), a short one of known length is unrolled, and any other runs as a
// loop (running_loops.c).
//
// To unroll, the condition is evaluated turn by turn until it is known to be false. Where it also depends on the data,
// as with a sequence's own length, every turn up to that bound is computed, and only those that really happen take
// effect. Unrolled turns are one partition, which on a GPU is much faster than a wait for each.
#include "import/tensorflow/loops.h"

#include <string.h>

#include "base/limits.h"
#include "import/tensorflow/regions.h"
#include "ops/checked.h"

enum { MOST_UNROLLED_NODES = 200000, MOST_UNCERTAIN_TURNS = 256 };

typedef struct Turn {
  TfScope *test;  // in which the condition and the loop's variables are evaluated
  Node *happens;  // the loop's goes_on, if this turn's own condition depends on the data
  struct Turn *next;
} Turn;

// `last` is the turn whose condition is false, or is still to be found.
typedef struct Loop {
  Turn *first, *last;
  Node *goes_on;  // whether every condition so far has held, or NULL when that is certain
  int turns;
  TfSymbolicTurn *symbolic;
  size_t nodes_per_turn;  // as far as the symbolic turn got
  size_t cuts_before;
  TfScope *entry;
  TfSymbolicTurn *running;
  bool is_no_recurrence;
  bool runs;  // since unrolling it has been given up
  bool has_ended;
  bool has_failed;  // the condition of `first` cannot be had
} Loop;

TfScope *tf_new_turn_scope(TfCall *call, const TfLoopForm *form, const TfBody *body, TfScope *previous) {
  TfScope *scope = tf_new_scope(call->evaluator, call->scope, form->owner, body);
  if (!scope) return NULL;
  scope->previous = previous;
  scope->is_turn = scope->is_conditional = true;
  const bool is_first_call = !previous && body != call->scope->body;
  return !is_first_call || tf_find_updates(call->evaluator, scope) == KILN_OK ? scope : NULL;
}

static kiln_status add_turn(TfCall *call, const TfLoopForm *form, Loop *loop) {
  const size_t turns = (size_t)loop->turns++;
  loop->runs = turns > (loop->goes_on ? MOST_UNCERTAIN_TURNS : LIMIT_UNROLLED_STEPS) ||
               turns * loop->nodes_per_turn > MOST_UNROLLED_NODES;
  TfScope *previous = loop->last ? loop->last->test : NULL;
  if (previous && form->body != form->test &&
      !(previous = tf_new_turn_scope(call, form, form->body, previous->previous)))
    return error_status();
  Turn *turn = ARENA_NEW(&call->evaluator->arena, Turn, 1);
  if (!turn || !(turn->test = tf_new_turn_scope(call, form, form->test, previous))) return error_status();
  turn->test->only_if = loop->goes_on;
  if (previous) previous->only_if = loop->goes_on;  // the body, which has not been evaluated yet
  // A turn that is known to happen has the same assertions however the loop is read.
  if (previous && loop->goes_on) previous->is_abandoned = turn->test->is_abandoned = &loop->runs;
  if (!previous) loop->entry = turn->test;
  *(loop->last ? &loop->last->next : &loop->first) = turn;
  loop->last = turn;
  return KILN_OK;
}

// As tf_known_truth.
static int truth_at(TfCall *call, TfScope *scope, TfEdge edge) {
  const TfValue *value = tf_need(call, scope, edge);
  return value && value->kind == TF_TENSOR && node_elements(value->tensor) ? tf_known_truth(value->tensor) : -1;
}

// Whether a condition on the data is "something known, and the rest", so that it may become known to be `ending`.
static bool has_known_bound(TfCall *call, TfScope *scope, TfEdge condition, bool ending, int depth) {
  enum { DEEPEST = 8 };
  const TfPlace place = tf_trace(scope, condition);
  const TfNode *node = place.edge.node;
  if (depth > DEEPEST || !node->input_count) return false;
  // AutoGraph writes `a and b` and `a or b` as branches on a, and only one value of a leaves the result open.
  if (tf_is_one_of(node->op, "If StatelessIf")) return truth_at(call, place.scope, node->inputs[0]) == !ending;
  const bool negates = strcmp(node->op, "LogicalNot") == 0;
  if (negates || strcmp(node->op, "LoopCond") == 0)
    return has_known_bound(call, place.scope, node->inputs[0], ending != negates, depth + 1);
  if (strcmp(node->op, ending ? "LogicalOr" : "LogicalAnd") != 0 || node->input_count != 2) return false;
  for (int i = 0; i < 2; i++)
    if (truth_at(call, place.scope, node->inputs[i]) >= 0 ||
        has_known_bound(call, place.scope, node->inputs[i], ending, depth + 1))
      return true;
  return false;
}

static kiln_status test_turn(TfCall *call, const TfLoopForm *form, Loop *loop, const TfValue *condition) {
  if (condition->kind == TF_FAILED) {
    // One more turn is looked at, to find what else in the loop cannot run.
    loop->first = loop->last;
    loop->has_ended = loop->has_failed = true;
    return add_turn(call, form, loop);
  }
  TRY(tf_check_tensor(condition));
  if (node_holds_batch_size(call->graph->sizes, condition->tensor) || condition->tensor->shape.batched)
    return fail_needs_fixed_batch("a loop over the batch");
  Node *happens = op_cast(call->graph, op_reshape(call->graph, condition->tensor, SCALAR_SHAPE), KILN_BOOL);
  if (!happens) return error_status();
  const int truth = tf_known_truth(happens);
  if (truth < 0 && !has_known_bound(call, loop->last->test, form->condition, false, 0))
    return loop->runs = true, KILN_OK;
  if (truth < 0) {
    TRY(only_if_also(call->graph, &loop->goes_on, happens));
    loop->last->happens = loop->goes_on;
  }
  loop->has_ended = truth == 0;
  return loop->has_ended ? KILN_OK : add_turn(call, form, loop);
}

// Folds the turns that may not happen into the variable's value. `older` and `newer` are from before and after one.
static kiln_status apply_turn(TfCall *call, Node *happens, const TfValue *older, const TfValue *newer, TfValue *value) {
  if (older->kind == TF_LIST && newer->kind == TF_LIST && value->kind == TF_LIST)
    return tf_list_update_if(call, happens, newer->list, older->list, &value->list);
  return tf_choose(call, happens, newer, value, value);
}

static kiln_status final_value(TfCall *call, const TfLoopForm *form, const Loop *loop) {
  const Turn *certain = loop->first;
  while (certain->next && !certain->happens) certain = certain->next;
  bool ready = true;
  for (const Turn *turn = certain; turn; turn = turn->next) ready &= tf_need(call, turn->test, form->variable) != NULL;
  const TfValue *older = ready ? tf_need(call, certain->test, form->variable) : NULL;
  if (!older) return KILN_OK;
  TfValue value = *older;
  Node *happens = certain->happens;
  for (const Turn *turn = certain; turn->next; turn = turn->next) {
    if (turn->happens) happens = turn->happens;
    const TfValue *newer = tf_need(call, turn->next->test, form->variable);
    TRY(happens && newer ? apply_turn(call, happens, older, newer, &value) : error_status());
    older = newer;
  }
  *call->value = value;
  return KILN_OK;
}

static kiln_status unroll(TfCall *call, const TfLoopForm *form, Loop *loop) {
  if (!loop->last) TRY(add_turn(call, form, loop));
  while (!loop->has_ended && !loop->runs) {
    const TfValue *condition = tf_need(call, loop->last->test, form->condition);
    if (condition && condition->kind == TF_DEAD) *call->value = *condition;
    if (!condition || condition->kind == TF_DEAD) return KILN_OK;
    TRY(test_turn(call, form, loop, condition));
  }
  if (loop->runs) return KILN_OK;
  if (!loop->has_failed) return final_value(call, form, loop);
  if (tf_need(call, loop->first->test, form->condition) && tf_need(call, loop->last->test, form->variable))
    call->value->kind = TF_FAILED;
  return KILN_OK;
}

TfSymbolicTurn *tf_new_symbolic_turn(TfCall *call, const TfLoopForm *form) {
  TRY_OR_NULL(tf_spend(call->evaluator, sizeof(TfSymbolicTurn) / TF_BYTES_PER_STEP));
  TfSymbolicTurn *turn = ARENA_NEW(&call->evaluator->arena, TfSymbolicTurn, 1);
  if (!turn || !(turn->test = tf_new_turn_scope(call, form, form->test, NULL))) return NULL;
  turn->body = form->body == form->test ? turn->test : tf_new_turn_scope(call, form, form->body, NULL);
  if (!turn->body) return NULL;
  turn->graph = call->graph;
  turn->first_node = call->graph->nodes.count;
  return turn->test->symbolic = turn->body->symbolic = turn;
}

// False if the loop is no recurrent layer. Otherwise the step has its value, or has asked for what it needs.
static bool try_recurrence(TfCall *call, const TfLoopForm *form, TfSymbolicTurn *turn) {
  const TfValue *condition = tf_need(call, turn->test, form->condition);
  if (!condition) return true;
  if (condition->kind != TF_TENSOR || node_is_known(condition->tensor)) return false;
  if (!tf_need(call, turn->test, form->variable) || !tf_need_next_values(call, turn)) return true;
  const TfLoopVariable *variable = tf_loop_variable(turn, form->variable.node->index);
  return variable && !form->variable.result && tf_give_recurrence(call, turn, condition->tensor, variable);
}

static size_t cuts_so_far(const TfCall *call) {
  return call->graph->sizes->counts.count + call->evaluator->running_loops.count;
}

// A turn that may not happen must be harmless, and leave every size as it is. With counts or a loop in it, it might
// break a rule or never end.
static bool cannot_speculate(const TfCall *call, const Loop *loop, kiln_status status) {
  if (!loop->goes_on || status == KILN_ERROR_MEMORY || status == KILN_ERROR_LIMIT) return false;
  return status != KILN_OK || call->value->kind == TF_FAILED ||
         (call->value->kind != TF_PENDING && cuts_so_far(call) != loop->cuts_before);
}

static kiln_status step_loop(TfCall *call, const TfLoopForm *form) {
  if (tf_is_symbolic(call->scope)) return fail(KILN_ERROR_UNSUPPORTED, "a recurrent layer has no loop inside it");
  Loop *loop = tf_memo(call->evaluator, call->scope, form->owner, MEMO_LOOP, sizeof *loop);
  if (!loop) return error_status();
  if (!loop->symbolic && !(loop->symbolic = tf_new_symbolic_turn(call, form))) return error_status();
  // What fails in a reading that is given up is no cause of this step's failure.
  const size_t needed = call->evaluator->needed.count;
  if (!loop->is_no_recurrence) {
    if (try_recurrence(call, form, loop->symbolic)) return KILN_OK;
    loop->is_no_recurrence = true;
    loop->nodes_per_turn = tf_count_changing_nodes(loop->symbolic);
    loop->cuts_before = cuts_so_far(call);
    call->evaluator->needed.count = needed;
  }
  if (!loop->runs) {
    const kiln_status status = unroll(call, form, loop);
    if (!loop->runs && !cannot_speculate(call, loop, status)) return status;
    loop->runs = true;
    *call->value = (TfValue){TF_PENDING};
    call->evaluator->needed.count = needed;
  }
  return tf_step_running_loop(call, form, loop->entry, &loop->running);
}

static kiln_status step_exit(TfCall *call) {
  const TfNode *gate = call->node->inputs[0].node;
  if (!tf_is_one_of(gate->op, "Switch RefSwitch") || gate->input_count != 2)
    return fail(KILN_ERROR_FORMAT, "it does not follow the Switch of a loop");
  const TfBody *body = call->scope->body;
  return step_loop(call, &(TfLoopForm){gate->inputs[1].node, body, body, gate->inputs[1], gate->inputs[0]});
}

static const TfBody *function_of(const TfCall *call, const char *attribute) {
  return tf_function(call->evaluator->graph_def, tf_function_name(call->node, attribute));
}

static kiln_status step_while(TfCall *call) {
  const TfBody *test = function_of(call, "cond"), *body = test ? function_of(call, "body") : NULL;
  if (!body) return error_status();
  if (test == body || test->result_count != 1 || call->result >= test->argument_count)
    return fail(KILN_ERROR_FORMAT, "its condition's function does not fit the loop");
  return step_loop(call, &(TfLoopForm){call->node, test, body, test->results[0], {&test->nodes[call->result], 0}});
}

static kiln_status step_enter(TfCall *call) {
  if (!call->scope->is_turn || call->scope->body != call->scope->parent->body)
    return fail(KILN_ERROR_ARGUMENT, "it is inside a loop, so it has no single value");
  return tf_forward_inward(call, call->scope->parent, call->node->inputs[0]);
}

static kiln_status step_within(TfCall *call) { return tf_forward(call, call->scope, call->node->inputs[0]); }

const TfOp tf_loop_ops[] = {
    {"Enter", 1, TF_LAZY(step_enter)},
    {"RefEnter", 1, TF_LAZY(step_enter)},
    {"Exit", 1, TF_LAZY(step_exit)},
    {"RefExit", 1, TF_LAZY(step_exit)},
    {"NextIteration", 1, TF_LAZY(step_within)},
    {"RefNextIteration", 1, TF_LAZY(step_within)},
    {"LoopCond", 1, TF_LAZY(step_within)},
    {"While", 0, .results = TF_LIST_OF_RESULTS, TF_LAZY(step_while)},
    {"StatelessWhile", 0, .results = TF_LIST_OF_RESULTS, TF_LAZY(step_while)},
    {0},
};

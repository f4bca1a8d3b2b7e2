// Assert, CheckNumerics and EnsureShape: Kiln fails the runs that TensorFlow fails.
//
// No data leads from an Assert to the outputs; they only wait for it, through control edges. So the evaluator notes
// each such edge that it passes. Once the outputs are there, the conditions are evaluated too, and an output carries
// their checks. A condition on sizes alone folds away or becomes a size rule, and costs a run nothing.
#include <string.h>

#include "base/limits.h"
#include "import/tensorflow/loops.h"
#include "import/tensorflow/regions.h"
#include "ops/arithmetic.h"
#include "ops/checked.h"

static bool is_assert(const TfNode *node) { return node->input_count && strcmp(node->op, "Assert") == 0; }

static bool is_assertion(const TfNode *node) {
  return is_assert(node) || (node->input_count && tf_is_one_of(node->op, "CheckNumerics CheckNumericsV2 EnsureShape"));
}

// TensorFlow 1 wraps an Assert in a branch, and waits for an identity of its Merge.
static int awaited_input_count(const TfNode *node) {
  return tf_is_identity(node) || tf_is_one_of(node->op, "Merge IdentityN") ? node->input_count : 0;
}

// ---- Finding them

static bool asserts(TfEvaluator *evaluator, const TfNode *node, int depth);

// A function that is missing or damaged counts as harmless here, and is refused if anything needs it.
static bool function_asserts(TfEvaluator *evaluator, const TfBody *body, int depth) {
  for (int i = 0; body && i < body->node_count; i++)
    if (asserts(evaluator, &body->nodes[i], depth)) return true;
  return false;
}

// Whether waiting for the node means waiting for an Assert, or for a CheckNumerics whose result is not read.
static bool asserts(TfEvaluator *evaluator, const TfNode *node, int depth) {
  enum { UNSEEN, NO, YES };
  uint8_t *answer = depth > LIMIT_NESTING ? NULL : tf_memo(evaluator, NULL, node, MEMO_ASSERTS, 1);
  if (tf_spend(evaluator, 1) != KILN_OK || !answer || *answer != UNSEEN) return answer && *answer == YES;
  *answer = NO;
  bool found = is_assertion(node) || tf_any_function(evaluator, node, function_asserts, depth + 1);
  for (int i = 0; i < node->control_count; i++) found = found || asserts(evaluator, node->controls[i], depth + 1);
  for (int i = 0; i < awaited_input_count(node); i++)
    found = found || asserts(evaluator, node->inputs[i].node, depth + 1);
  *answer = found ? YES : NO;
  return found;
}

static kiln_status await(TfEvaluator *evaluator, TfScope *scope, const TfNode *node) {
  if (!asserts(evaluator, node, 0)) return evaluator->status;
  if (tf_is_symbolic(scope)) return fail(KILN_ERROR_UNSUPPORTED, "a recurrent layer has no assertions");
  bool *is_awaited = tf_memo(evaluator, scope, node, MEMO_ASSERTED, sizeof *is_awaited);
  if (!is_awaited || *is_awaited) return is_awaited ? KILN_OK : error_status();
  *is_awaited = true;
  return LIST_PUSH(&evaluator->asserting, (TfPlace){scope, {node, 0}});
}

kiln_status tf_note_assertions(TfEvaluator *evaluator, TfScope *scope, const TfNode *node) {
  for (int i = 0; evaluator->has_assertions && i < node->control_count; i++)
    TRY(await(evaluator, scope, node->controls[i]));
  return KILN_OK;
}

// ---- Their conditions

static kiln_status keep_condition(TfCall *call, Node *holds, Checked kind) {
  TfCondition condition = {
      holds, kind, NULL, call->graph->layer, call->scope, tf_region_under(call->scope, tf_deepest_guard(call))};
  TRY(holds ? tf_only_if(call, &condition.only_if) : error_status());
  if (node_is_constant(holds) && op_checked(call->graph, holds, holds, kind, NULL)) return KILN_OK;
  if (tf_is_symbolic(call->scope) && !node_is_known(holds))
    return fail(KILN_ERROR_UNSUPPORTED, "a recurrent layer has no assertions");
  return LIST_PUSH(&call->evaluator->conditions, condition);
}

// A part of a condition: a tensor that must be true throughout, or whose every element must compare so with `bound`.
typedef struct Term {
  TfEdge edge, bound;
  const TfNode *comparison;
  int side;  // of the comparison, on which `edge` is
} Term;

enum { MOST_TERMS = 16 };
typedef struct Terms {
  Term items[MOST_TERMS];
  int count;
} Terms;

// Whether the node is such an op of two operands, and may be replaced by what it stands for.
static bool is_plain(const TfCall *call, TfEdge edge, const char *ops) {
  if (edge.node->input_count != 2 || edge.node->control_count || !tf_is_one_of(edge.node->op, ops)) return false;
  const TfSlot *slot = tf_slot(call->evaluator, call->scope, edge);
  return slot && !slot->feed;
}

// Comparing the greatest or the least element with a constant is comparing them all.
static Term term_of(const TfCall *call, TfEdge edge) {
  const TfNode *node = edge.node;
  const bool is_less = is_plain(call, edge, "Less LessEqual");
  for (int side = 0; side < 2 && (is_less || is_plain(call, edge, "Greater GreaterEqual")); side++) {
    const TfEdge extreme = node->inputs[side], bound = node->inputs[!side];
    if (is_plain(call, extreme, is_less == !side ? "Max" : "Min") && strcmp(bound.node->op, "Const") == 0)
      return (Term){extreme.node->inputs[0], bound, node, side};
  }
  return (Term){edge};
}

// A condition is one truth for the whole batch. Taking off the reductions that made it so keeps the samples apart.
static void find_terms(const TfCall *call, TfEdge edge, int room, Terms *terms) {
  const TfEdge *inputs = edge.node->inputs;
  if (room > 1 && is_plain(call, edge, "All")) {
    find_terms(call, inputs[0], room - 1, terms);
  } else if (room > 1 && is_plain(call, edge, "LogicalAnd")) {
    find_terms(call, inputs[0], room / 2, terms);
    find_terms(call, inputs[1], room / 2, terms);
  } else {
    terms->items[terms->count++] = term_of(call, edge);
  }
}

static Node *compare_elements(Graph *graph, const Term *term, Node *x, Node *bound) {
  const bool is_less = term->comparison->op[0] == 'L', x_first = is_less == !term->side;
  return op_binary(graph, strstr(term->comparison->op, "Equal") ? MAP_LESS_EQUAL : MAP_LESS, x_first ? x : bound,
                   x_first ? bound : x);
}

kiln_status tf_step_condition(TfCall *call, TfEdge edge) {
  Terms terms = {0};
  find_terms(call, edge, MOST_TERMS, &terms);
  const TfValue *values[MOST_TERMS], *bounds[MOST_TERMS];
  bool ready = true;
  for (int i = 0; i < terms.count; i++) {
    const Term *term = &terms.items[i];
    values[i] = tf_need(call, call->scope, term->edge);
    bounds[i] = term->comparison ? tf_need(call, call->scope, term->bound) : values[i];
    ready &= values[i] && bounds[i];
  }
  for (int i = 0; ready && i < terms.count; i++)
    if (values[i]->kind == TF_DEAD || values[i]->kind == TF_FAILED) call->value->kind = values[i]->kind;
  if (!ready || call->value->kind != TF_PENDING) return KILN_OK;
  call->operands = values;
  call->count = terms.count;
  kiln_status status = KILN_OK;
  for (int i = 0; i < terms.count && status == KILN_OK; i++) {
    if ((status = tf_check_tensor(values[i])) != KILN_OK || (status = tf_check_tensor(bounds[i])) != KILN_OK) break;
    Node *holds = values[i]->tensor;
    if (terms.items[i].comparison) holds = compare_elements(call->graph, &terms.items[i], holds, bounds[i]->tensor);
    status = keep_condition(call, holds, CHECKED_ASSERTION);
  }
  call->operands = NULL;
  return status == KILN_OK ? tf_give_tensor(call, op_scalar(call->graph, KILN_BOOL, 1)) : status;
}

// Whether a branch's predicate is that condition, perhaps squeezed.
static bool stands_for(TfEdge predicate, TfEdge condition) {
  for (int hops = 0; hops < LIMIT_NESTING && predicate.node != condition.node && predicate.node->input_count == 1 &&
                     tf_is_one_of(predicate.node->op, "Identity Squeeze");
       hops++)
    predicate = predicate.node->inputs[0];
  return predicate.node == condition.node && predicate.result == condition.result;
}

// tf.Assert puts the op in the branch for a false condition, which saves copying what it would print.
static kiln_status step_assert(TfCall *call) {
  TfEdge condition = call->node->inputs[0];
  const TfNode *gate = condition.node;
  if (strcmp(gate->op, "Switch") == 0 && gate->input_count == 2 && !condition.result &&
      stands_for(gate->inputs[1], gate->inputs[0]))
    condition = gate->inputs[0];
  return tf_step_condition(call, condition);
}

bool tf_is_assert_guard(TfEvaluator *evaluator, const TfNode *node) {
  if (!evaluator->has_assertions || !tf_is_one_of(node->op, "If StatelessIf") || !strstr(node->name, "AssertGuard"))
    return false;
  const TfBody *body = tf_function(evaluator->graph_def, tf_function_name(node, "else_branch"));
  for (int i = 0; body && i < body->node_count; i++) {
    const TfNode *argument = is_assert(&body->nodes[i]) ? body->nodes[i].inputs[0].node : NULL;
    if (argument && argument->row == &tf_argument_op && 1 + argument->index < node->input_count)
      return stands_for(node->inputs[0], node->inputs[1 + argument->index]);
  }
  return false;
}

static Node *has_declared_shape(const TfCall *call, Node *x) {
  Graph *graph = call->graph;
  const DeclaredShape declared = tf_declared_shape(tf_attribute(call->node, "shape", TF_ATTR_SHAPE));
  Node *holds = op_scalar(graph, KILN_BOOL, declared.rank < 0 || declared.rank == x->shape.rank);
  for (int axis = 0; declared.rank == x->shape.rank && axis < declared.rank; axis++) {
    const Dim size = shape_dim(&x->shape, axis);
    if (declared.dims[axis] < 0) continue;
    Node *same = op_compare(graph, op_sizes(graph, &size, 1), MAP_EQUAL, (double)declared.dims[axis]);
    holds = op_binary(graph, MAP_MINIMUM, holds, same);
  }
  return holds;
}

Node *tf_assertion_condition(const TfCall *call, Node *x, Checked *kind) {
  *kind = strcmp(call->node->op, "EnsureShape") == 0 ? CHECKED_ASSERTION : CHECKED_FINITE;
  return *kind == CHECKED_FINITE ? op_is_all_finite(call->graph, x) : has_declared_shape(call, x);
}

static kiln_status step_checked_identity(TfCall *call) {
  if (!tf_need_operands(call, call->node->inputs, 1)) return KILN_OK;
  if (call->operands[0]->kind == TF_TENSOR) {
    Checked kind;
    Node *holds = tf_assertion_condition(call, call->operands[0]->tensor, &kind);
    TRY(keep_condition(call, holds, kind));
  }
  *call->value = *call->operands[0];
  return KILN_OK;
}

const TfOp tf_assertion_ops[] = {
    {"Assert", 1, TF_LAZY(step_assert)},
    {"CheckNumerics", 1, TF_LAZY(step_checked_identity)},
    {"CheckNumericsV2", 1, TF_LAZY(step_checked_identity)},
    {"EnsureShape", 1, TF_LAZY(step_checked_identity)},
    {0},
};

// ---- After the outputs

static kiln_status await_function(TfEvaluator *evaluator, TfScope *scope) {
  for (int i = 0; scope && i < scope->body->node_count; i++) TRY(await(evaluator, scope, &scope->body->nodes[i]));
  return scope ? KILN_OK : error_status();
}

// The results of a branch or of a turn wait for its assertions, so evaluating one of those notes them.
static kiln_status run_awaited(TfEvaluator *evaluator, TfPlace place, TfSlots *results) {
  const TfNode *node = place.edge.node;
  TfSlot *slot = tf_slot(evaluator, place.scope, place.edge);
  if (!slot || slot->feed) return slot ? KILN_OK : error_status();
  if (is_assertion(node) || tf_is_one_of(node->op, "If StatelessIf Case StatelessCase While StatelessWhile")) {
    TRY(tf_evaluate(evaluator, slot));
    return slot->value.kind == TF_FAILED ? LIST_PUSH(results, slot) : KILN_OK;
  }
  if (tf_is_call(node)) TRY(await_function(evaluator, tf_callee_scope(evaluator, place.scope, node)));
  for (int i = 0; i < awaited_input_count(node); i++) TRY(await(evaluator, place.scope, node->inputs[i].node));
  return tf_note_assertions(evaluator, place.scope, node);
}

kiln_status tf_evaluate_assertions(TfEvaluator *evaluator, TfSlots *results) {
  for (size_t next = 0;; next++) {
    // An assertion in a loop may be the first to read one of its variables.
    if (next == evaluator->asserting.count) TRY(tf_finish_running_loops(evaluator));
    if (next == evaluator->asserting.count) break;
    const TfPlace place = evaluator->asserting.items[next];
    if (tf_is_abandoned(place.scope)) continue;
    // A function waits for all its assertions, even those on what a cut has replaced.
    if (place.scope->body == evaluator->root.body || !evaluator->cuts_a_function)
      TRY(run_awaited(evaluator, place, results));
  }
  return KILN_OK;
}

// A small output carries a check most cheaply, and only one with a batch can carry a check of each sample.
static TfValue *choose_carrier(const TfSlots *outputs, size_t count) {
  TfValue *best = &outputs->items[0]->value;
  for (size_t i = 1; i < count; i++) {
    TfValue *value = &outputs->items[i]->value;
    const Shape *own = &value->tensor->shape, *other = &best->tensor->shape;
    if (own->batched != other->batched ? own->batched : own->rank < other->rank) best = value;
  }
  return best;
}

kiln_status tf_attach_conditions(TfEvaluator *evaluator, const TfSlots *outputs, size_t count) {
  Graph *graph = evaluator->importer->graph;
  for (size_t i = 0; count && i < evaluator->conditions.count; i++) {
    TfCondition *condition = &evaluator->conditions.items[i];
    if (tf_is_abandoned(condition->scope)) continue;
    TfValue *carrier = choose_carrier(outputs, count);
    graph->layer = condition->layer;
    if (tf_lift_condition(graph, condition) != KILN_OK) return error_context("node %s", condition->layer);
    Node *checked = op_checked(graph, carrier->tensor, condition->holds, condition->kind, condition->only_if);
    if (!checked) return error_context("node %s", condition->layer);
    carrier->tensor = checked;
  }
  return KILN_OK;
}

// The evaluator's slots, and the loop that fills them.
#include "import/tensorflow/evaluator.h"

#include <stdlib.h>
#include <string.h>

#include "base/callbacks.h"
#include "base/limits.h"
#include "import/tensorflow/recurrence.h"

enum { ADVANCES_BETWEEN_CHECKS = 1 << 16 };
enum { STEPS_PER_ENTRY = 16, STEPS_PER_NODE = 32, STEPS_PER_ADVANCE = 2 };

// Slots and memos share a table: a memo's number is negative.
typedef struct Key {
  const TfScope *scope;
  const TfNode *node;
  int64_t number;
} Key;

void tf_evaluator_start(TfEvaluator *evaluator, Importer *importer, TfGraphDef *graph_def) {
  *evaluator = (TfEvaluator){.importer = importer, .graph_def = graph_def};
  evaluator->root = (TfScope){.body = &graph_def->main, .prefix = ""};
  for (const TfOp *row = tf_assertion_ops; row->name; row++)
    evaluator->has_assertions |= tf_graph_def_uses(graph_def, row->name);
}

void tf_evaluator_free(TfEvaluator *evaluator) {
  bundle_close(evaluator->bundle);
  table_free(&evaluator->saved);
  free(evaluator->updating_calls.items);
  free(evaluator->states.items);
  free(evaluator->awaited.items);
  free(evaluator->asserting.items);
  free(evaluator->conditions.items);
  free(evaluator->running_loops.items);
  table_free(&evaluator->branchings);
  free(evaluator->stack.items);
  free(evaluator->needed.items);
  table_free(&evaluator->slots);
  arena_free(&evaluator->arena);
}

kiln_status tf_spend(TfEvaluator *evaluator, int64_t steps) {
  evaluator->steps += steps;
  if (evaluator->steps <= LIMIT_IMPORT_STEPS) return KILN_OK;
  return evaluator->status =
             fail(KILN_ERROR_LIMIT, "with its calls and loops unrolled, the graph is over the limit of %d steps",
                  LIMIT_IMPORT_STEPS);
}

static void *find_or_add(TfEvaluator *evaluator, Key key, size_t size) {
  void *entry = table_find(&evaluator->slots, &key, sizeof key);
  if (entry) return entry;
  TRY_OR_NULL(tf_spend(evaluator, STEPS_PER_ENTRY));
  entry = arena_array(&evaluator->arena, 1, size);
  return entry && table_store(&evaluator->slots, &key, sizeof key, entry) == KILN_OK ? entry : NULL;
}

TfSlot *tf_slot(TfEvaluator *evaluator, TfScope *scope, TfEdge edge) {
  TfSlot *slot = find_or_add(evaluator, (Key){scope, edge.node, edge.result}, sizeof *slot);
  if (slot && !slot->node) *slot = (TfSlot){.scope = scope, .node = edge.node, .result = edge.result};
  return slot;
}

void *tf_memo(TfEvaluator *evaluator, const TfScope *scope, const TfNode *node, int purpose, size_t size) {
  return find_or_add(evaluator, (Key){scope, node, -1 - (int64_t)purpose}, size);
}

const char *tf_tensor_name(TfEvaluator *evaluator, const TfScope *scope, TfEdge edge) {
  const char *name = edge.node->name;
  if (edge.result) return arena_printf(&evaluator->arena, "%s%s:%d", scope->prefix, name, edge.result);
  char *joined = *scope->prefix ? ARENA_NEW(&evaluator->arena, char, strlen(scope->prefix) + strlen(name) + 1) : NULL;
  if (joined) stpcpy(stpcpy(joined, scope->prefix), name);
  return *scope->prefix ? joined : name;
}

// ---- What steps call

const TfValue *tf_need(TfCall *call, TfScope *scope, TfEdge edge) {
  TfEvaluator *evaluator = call->evaluator;
  if (evaluator->status != KILN_OK) return NULL;
  TfSlot *slot = tf_slot(evaluator, scope, edge);
  evaluator->status = slot ? LIST_PUSH(&evaluator->needed, slot) : error_status();
  return slot && slot->value.kind != TF_PENDING ? &slot->value : NULL;
}

kiln_status tf_forward(TfCall *call, TfScope *scope, TfEdge edge) {
  const TfValue *value = tf_need(call, scope, edge);
  if (value) *call->value = *value;
  return KILN_OK;
}

static bool has_operand(const TfCall *call, TfKind kind) {
  for (int i = 0; i < call->count; i++)
    if (call->operands[i]->kind == kind) return true;
  return false;
}

static bool gather_operands(TfCall *call, const TfEdge *edges, int count) {
  TfEvaluator *evaluator = call->evaluator;
  bool ready = true;
  for (int i = 0; i < count; i++) ready &= tf_need(call, call->scope, edges[i]) != NULL;
  if (!ready) return false;
  call->operands = ARENA_NEW(&evaluator->arena, const TfValue *, count);
  call->in = ARENA_NEW(&evaluator->arena, Node *, count);
  if (!call->operands || !call->in) evaluator->status = error_status();
  if (evaluator->status != KILN_OK) return false;
  call->count = count;
  for (int i = 0; i < count; i++)
    call->operands[i] = &evaluator->needed.items[evaluator->needed.count - (size_t)(count - i)]->value;
  return true;
}

bool tf_need_operands(TfCall *call, const TfEdge *edges, int count) {
  if (!gather_operands(call, edges, count)) return false;
  if (has_operand(call, TF_FAILED)) call->value->kind = TF_FAILED;
  if (has_operand(call, TF_DEAD)) call->value->kind = TF_DEAD;
  return call->value->kind == TF_PENDING;
}

kiln_status tf_check_tensor(const TfValue *value) {
  static const char *const kinds[] = {
      [TF_COMPLEX] = "a complex tensor", [TF_LIST] = "a list of tensors", [TF_NOISE] = "random numbers"};
  if (value->kind == TF_TENSOR) return KILN_OK;
  if (value->kind == TF_DEAD) return fail(KILN_ERROR_ARGUMENT, "it lies in a branch that is not taken");
  return fail(KILN_ERROR_UNSUPPORTED, "Kiln cannot use %s here",
              value->kind < COUNT_OF(kinds) && kinds[value->kind] ? kinds[value->kind] : "this value");
}

kiln_status tf_unwrap_operands(TfCall *call) {
  for (int i = 0; i < call->count; i++) {
    TRY(tf_check_tensor(call->operands[i]));
    call->in[i] = call->operands[i]->tensor;
  }
  return KILN_OK;
}

kiln_status tf_give_tensor(TfCall *call, Node *tensor) {
  if (!tensor) return error_status();
  const int64_t dtype = tf_result_dtype(call->node, call->result);
  kiln_type declared;
  if (!tf_is_numeric(dtype) || tf_element_type(dtype, &declared) != KILN_OK) declared = tensor->type;
  // A lowering may leave its result in another type of the same kind, as an arg-max is int32.
  const bool is_same_kind =
      type_is_real(declared) ? node_is_real(tensor) : type_is_integer(declared) && node_is_integer(tensor);
  if (!is_same_kind) declared = tensor->type;
  if (!(tensor = op_cast(call->graph, tensor, declared))) return error_status();
  *call->value = (TfValue){.kind = TF_TENSOR, .declared_type = declared, .tensor = tensor};
  return KILN_OK;
}

// ---- One step

static kiln_status lower(TfCall *call) {
  const TfOp *row = call->node->row;
  TRY(tf_unwrap_operands(call));
  if (row->results) {
    call->shared =
        tf_memo(call->evaluator, call->scope, call->node, MEMO_RESULTS, sizeof(Node *[TF_MOST_NAMED_RESULTS]));
    if (!call->shared) return error_status();
  }
  return tf_give_tensor(call, row->lower(call));
}

static kiln_status step_eagerly(TfCall *call) {
  if (!gather_operands(call, call->node->inputs, call->node->input_count)) return KILN_OK;
  if (has_operand(call, TF_DEAD)) {
    call->value->kind = TF_DEAD;
    return KILN_OK;
  }
  TRY(tf_check_call(call));
  if (has_operand(call, TF_NOISE)) return tf_step_on_noise(call);
  if (has_operand(call, TF_FAILED)) {
    call->value->kind = TF_FAILED;
    return KILN_OK;
  }
  if (call->node->row->step) return call->node->row->step(call);
  return tf_is_complex_call(call) ? tf_step_on_complex(call) : lower(call);
}

static TfScope *scope_of_controls(const TfCall *call) {
  const bool enters_loop = call->scope->is_turn && tf_is_one_of(call->node->op, "Enter RefEnter");
  return enters_loop ? call->scope->parent : call->scope;
}

// Control edges order side effects, of which inference has only assertions. But a node in a branch that has no inputs
// hangs on the branch by such an edge.
static bool is_live(TfCall *call) {
  TfScope *scope = scope_of_controls(call);
  bool ready = true, failed = false;
  for (int i = 0; i < call->node->control_count; i++) {
    if (!tf_is_pivot(call->evaluator, call->node->controls[i])) continue;
    const TfValue *pivot = tf_need(call, scope, (TfEdge){call->node->controls[i], 0});
    if (pivot && pivot->kind == TF_DEAD) call->value->kind = TF_DEAD;
    ready &= pivot != NULL;
    failed |= pivot && pivot->kind == TF_FAILED;
  }
  if (ready && failed && !call->node->input_count && call->value->kind == TF_PENDING) call->value->kind = TF_FAILED;
  return ready && call->value->kind == TF_PENDING;
}

static kiln_status step(TfCall *call, const TfSlot *slot) {
  call->evaluator->cuts_a_function |= slot->feed && call->scope->body != call->evaluator->root.body;
  if (slot->feed) return tf_step_feed(call, slot->feed);
  if (!is_live(call)) return KILN_OK;
  TRY(tf_note_skipped_updates(call));
  TRY(tf_note_assertions(call->evaluator, scope_of_controls(call), call->node));
  // The turns of a TensorFlow 1 loop share the main graph's nodes, and a tensor that is fed is the same in all of them.
  TfScope *root = &call->evaluator->root;
  if (call->scope != root && call->scope->body == root->body) {
    const Key key = {root, call->node, call->result};
    const TfSlot *outer = table_find(&call->evaluator->slots, &key, sizeof key);
    if (outer && outer->feed) return tf_forward(call, root, (TfEdge){call->node, call->result});
  }
  if (!call->node->row || !call->node->row->is_lazy) return step_eagerly(call);
  TRY(tf_check_call(call));
  return call->node->row->step(call);
}

// ---- Settling a slot

// A value is in the innermost branch that anything it came from is in. Only Merge leaves one.
static void inherit_guard(const TfEvaluator *evaluator, TfSlot *slot) {
  for (size_t i = 0; i < evaluator->needed.count; i++) {
    const TfGuard *guard = evaluator->needed.items[i]->value.guard;
    if (guard && (!slot->value.guard || guard->depth > slot->value.guard->depth) &&
        !tf_is_one_of(slot->node->op, "Merge RefMerge"))
      slot->value.guard = guard;
  }
}

static kiln_status keep_problem(TfEvaluator *evaluator, TfSlot *slot) {
  const ErrorState *error = kiln_internal_error();
  const TfProblem problem = {error_status(), arena_string(&evaluator->arena, error->message)};
  TRY(tf_spend(evaluator, (int64_t)(sizeof problem + strlen(error->message)) / TF_BYTES_PER_STEP));
  slot->value = (TfValue){.kind = TF_FAILED};
  slot->problem = problem.message ? arena_copy(&evaluator->arena, &problem, sizeof problem) : NULL;
  return slot->problem ? KILN_OK : error_status();
}

static kiln_status keep_causes(TfEvaluator *evaluator, TfSlot *slot) {
  slot->needed_count = evaluator->needed.count;
  slot->needed = arena_copy(&evaluator->arena, evaluator->needed.items, slot->needed_count * sizeof(TfSlot *));
  return slot->needed ? KILN_OK : error_status();
}

// Lists the ops that compute something from the inputs, each once, with the weights that they read.
static kiln_status list_layer(const TfCall *call, const char *name) {
  Node *tensor = call->value->tensor;
  if (call->value->kind != TF_TENSOR || node_is_known(tensor) || tensor->result_of) return KILN_OK;
  if (!tensor->shape.rank && tf_is_symbolic(call->scope)) return KILN_OK;  // it only counts the turns
  bool *is_listed =
      tf_memo(call->evaluator, call->scope->is_conditional ? NULL : call->scope, call->node, MEMO_LISTED, 1);
  if (!is_listed) return error_status();
  if (*is_listed) return KILN_OK;
  *is_listed = true;
  int64_t parameters = 0;
  for (int i = 0; call->in && i < call->count; i++)
    if (call->in[i] && node_is_constant(call->in[i]) && node_is_real(call->in[i]) && call->in[i]->shape.rank)
      parameters += node_elements(call->in[i]);
  return import_layer(call->evaluator->importer, name, call->node->op, tensor, parameters);
}

// Pushes what the slot waits for, the first on top.
static kiln_status wait_for_needs(TfEvaluator *evaluator, TfSlot *slot) {
  const size_t depth = evaluator->stack.count;
  slot->is_waiting = true;
  for (size_t i = evaluator->needed.count; i-- > 0;) {
    TfSlot *needed = evaluator->needed.items[i];
    if (needed->value.kind != TF_PENDING) continue;
    if (needed->is_waiting) return fail(KILN_ERROR_FORMAT, "node %s depends on itself", needed->node->name);
    TRY(LIST_PUSH(&evaluator->stack, needed));
  }
  return evaluator->stack.count > depth ? KILN_OK : fail(KILN_ERROR_INTERNAL, "node %s has no value", slot->node->name);
}

// The name is kept up to four times: as it is made, here, in the account of the layers, and as what a node is the
// result of.
static kiln_status name_slot(TfEvaluator *evaluator, TfSlot *slot) {
  Arena *arena = &evaluator->importer->graph->arena;
  const char *name =
      slot->feed ? slot->feed->name : tf_tensor_name(evaluator, slot->scope, (TfEdge){slot->node, slot->result});
  slot->name = name ? arena_string(arena, name) : NULL;
  return slot->name ? tf_spend(evaluator, 4 * (int64_t)strlen(name) / TF_BYTES_PER_STEP) : error_status();
}

static kiln_status advance(TfEvaluator *evaluator, TfSlot *slot) {
  const TfNode *node = slot->node;
  TfCall call = {.graph = evaluator->importer->graph,
                 .node = node,
                 .variant = node->row ? node->row->variant : 0,
                 .result = slot->result,
                 .count = node->input_count,
                 .evaluator = evaluator,
                 .scope = slot->scope,
                 .value = &slot->value};
  if (!slot->name) TRY(name_slot(evaluator, slot));
  call.graph->layer = slot->name;
  evaluator->needed.count = 0;
  const size_t nodes_before = call.graph->nodes.count;
  const kiln_status status = step(&call, slot);
  TRY(evaluator->status);
  if (status == KILN_ERROR_MEMORY || status == KILN_ERROR_LIMIT)
    return error_context("node %.300s (%s)", slot->name, node->op);
  const size_t nodes = call.graph->nodes.count - nodes_before;
  TRY(tf_spend(evaluator,
               STEPS_PER_ADVANCE + node->reading_steps + (int64_t)(evaluator->needed.count + STEPS_PER_NODE * nodes)));
  if (status != KILN_OK) TRY(keep_problem(evaluator, slot));
  if (slot->value.kind == TF_PENDING) return wait_for_needs(evaluator, slot);
  inherit_guard(evaluator, slot);
  return slot->value.kind == TF_FAILED ? keep_causes(evaluator, slot) : list_layer(&call, slot->name);
}

kiln_status tf_evaluate(TfEvaluator *evaluator, TfSlot *slot) {
  TRY(slot ? LIST_PUSH(&evaluator->stack, slot) : error_status());
  for (int64_t advances = 1; evaluator->stack.count; advances++) {
    TfSlot *top = evaluator->stack.items[evaluator->stack.count - 1];
    if (top->value.kind == TF_PENDING)
      TRY(advance(evaluator, top));
    else
      evaluator->stack.count--;
    if (advances % ADVANCES_BETWEEN_CHECKS == 0)
      TRY(report_progress(evaluator->importer->options->callbacks, "import", 0, 1));
  }
  return KILN_OK;
}

// Walks the nodes of a graph, of the functions that it calls and of the subgraphs that its ops run.
#include <stdlib.h>
#include <string.h>

#include "base/limits.h"
#include "import/onnx/attributes.h"
#include "ops/control_flow.h"

void onnx_evaluator_free(OnnxEvaluator *evaluator) {
  table_free(&evaluator->storage.files);
  table_free(&evaluator->constants);
  table_free(&evaluator->refused);
  free(evaluator->problems.items);
  arena_free(&evaluator->arena);
}

kiln_status onnx_spend(OnnxEvaluator *evaluator, size_t steps) {
  evaluator->steps += (int64_t)steps;
  if (evaluator->steps <= LIMIT_ONNX_STEPS) return KILN_OK;
  return fail(KILN_ERROR_LIMIT, "with its functions and loops written out, the model is over the limit of %d steps",
              LIMIT_ONNX_STEPS);
}

// ---- Scopes

kiln_status onnx_scope_open(OnnxEvaluator *evaluator, const OnnxScope *outer, const OnnxGraph *graph,
                            OnnxScope *scope) {
  *scope = outer ? *outer : (OnnxScope){evaluator, .opset = evaluator->model->opset};
  scope->graph = graph;
  scope->outer = outer;
  scope->values = HEAP_NEW(OnnxValue, graph->name_count);
  scope->needed = HEAP_NEW(bool, graph->name_count);
  if (!scope->values || !scope->needed) return error_status();
  if (++scope->depth > LIMIT_ONNX_NESTING)
    return fail(KILN_ERROR_LIMIT, "its functions and subgraphs nest deeper than the limit of %d", LIMIT_ONNX_NESTING);
  return onnx_spend(evaluator, 1 + graph->node_count + graph->name_count + graph->inputs.count + graph->outputs.count);
}

void onnx_scope_close(OnnxScope *scope) {
  free(scope->values);
  free(scope->needed);
}

static bool must_run(const OnnxScope *scope, const OnnxNode *node) {
  for (size_t i = 0; i < node->outputs.count; i++) {
    const OnnxName *name = node->outputs.items[i];
    if (name && scope->needed[name->index] && scope->values[name->index].kind == ONNX_UNSET) return true;
  }
  return false;
}

static void mark(OnnxScope *scope, const OnnxName *name) {
  if (name && name->graph == scope->graph) scope->needed[name->index] = true;
}

void onnx_scope_mark(OnnxScope *scope, OnnxNames wanted) {
  for (size_t i = 0; i < wanted.count; i++) mark(scope, wanted.items[i]);
  for (size_t i = scope->graph->node_count; i-- > 0;) {
    const OnnxNode *node = scope->graph->nodes[i];
    if (!must_run(scope, node)) continue;
    for (size_t j = 0; j < onnx_read_count(node); j++) mark(scope, onnx_read_at(node, j));
  }
}

kiln_status onnx_decode(OnnxEvaluator *evaluator, Span tensor, bool is_sparse, OnnxValue *value) {
  OnnxValue *kept = table_find(&evaluator->constants, &tensor.data, sizeof tensor.data);
  if (!kept) {
    OnnxType type;
    Node *constant =
        (is_sparse ? onnx_sparse_tensor : onnx_tensor)(evaluator->importer->graph, &evaluator->storage, tensor, &type);
    if (!constant || !(kept = ARENA_NEW(&evaluator->arena, OnnxValue, 1))) return error_status();
    *kept = (OnnxValue){ONNX_TENSOR, type, constant};
    TRY(table_store(&evaluator->constants, &tensor.data, sizeof tensor.data, kept));
  }
  *value = *kept;
  return KILN_OK;
}

// Brings a value from an outer scope into this one's body.
static kiln_status capture(const OnnxScope *scope, OnnxValue *value) {
  Graph *graph = scope->evaluator->importer->graph;
  value->as_real = NULL;
  if (value->kind == ONNX_LIST) return fail(KILN_ERROR_UNSUPPORTED, ONNX_ONLY_LISTS);
  if (value->tensor && !(value->tensor = op_capture(graph, scope->body, value->tensor))) return error_status();
  if (!value->count) return KILN_OK;
  TRY(onnx_spend(scope->evaluator, value->count));
  Node **items = ARENA_NEW(&scope->evaluator->arena, Node *, value->count);
  for (size_t i = 0; items && i < value->count; i++)
    if (!(items[i] = op_capture(graph, scope->body, value->items[i]))) return error_status();
  value->items = items;
  return items ? KILN_OK : error_status();
}

kiln_status onnx_scope_value(const OnnxScope *scope, const OnnxName *name, OnnxValue *value) {
  const OnnxScope *owner = scope;
  *value = (OnnxValue){ONNX_ABSENT};
  if (!name) return KILN_OK;
  while (owner->graph != name->graph && owner->outer) owner = owner->outer;
  if (owner->graph == name->graph && owner->values[name->index].kind != ONNX_UNSET) {
    *value = owner->values[name->index];
    return owner->body == scope->body ? KILN_OK : capture(scope, value);
  }
  if (!name->initializer.size) return fail(KILN_ERROR_FORMAT, "the tensor %s has no value here", name->text);
  return onnx_decode(scope->evaluator, name->initializer, name->is_sparse, value) == KILN_OK
             ? KILN_OK
             : error_context("initializer %s", name->text);
}

// ---- Subgraphs and functions

// With a caller, it evaluates only the outputs that the caller wants.
static kiln_status run_body(OnnxScope *scope, const OnnxValue *inputs, size_t count, const OnnxCall *caller,
                            OnnxValue *outputs) {
  const OnnxGraph *graph = scope->graph;
  for (size_t i = 0; i < graph->inputs.count; i++)
    if (graph->inputs.items[i])
      scope->values[graph->inputs.items[i]->index] = i < count ? inputs[i] : (OnnxValue){ONNX_ABSENT};
  for (size_t i = 0; i < graph->outputs.count; i++)
    if (!caller || onnx_wants(caller, (int)i)) mark(scope, graph->outputs.items[i]);
  onnx_scope_mark(scope, (OnnxNames){0});
  TRY(onnx_scope_run(scope));
  for (size_t i = 0; i < graph->outputs.count; i++)
    if (!caller || onnx_wants(caller, (int)i)) TRY(onnx_scope_value(scope, graph->outputs.items[i], &outputs[i]));
  return KILN_OK;
}

kiln_status onnx_run_subgraph(OnnxCall *call, const OnnxGraph *graph, Node *body, Node *only_if,
                              const OnnxValue *inputs, OnnxValue *outputs) {
  const char *layer = call->graph->layer;
  OnnxScope scope;
  kiln_status status = onnx_scope_open(call->scope->evaluator, call->scope, graph, &scope);
  scope.repeats |= strcmp(call->node->kind, "If") != 0;
  scope.body = body;
  scope.only_if = only_if;
  if (status == KILN_OK) status = run_body(&scope, inputs, graph->inputs.count, NULL, outputs);
  onnx_scope_close(&scope);
  call->graph->layer = layer;
  for (size_t i = 0; status == KILN_OK && i < graph->outputs.count; i++)
    call->has_failed |= outputs[i].kind == ONNX_FAILED;
  return call->has_failed ? KILN_ERROR_UNSUPPORTED : status;
}

static kiln_status call_function(const OnnxCall *call, const OnnxFunction *function) {
  const OnnxGraph *body = &function->body;
  if ((size_t)call->count > body->inputs.count || (size_t)call->result_count > body->outputs.count)
    return fail(KILN_ERROR_FORMAT, "it has more inputs or outputs than the function that it calls");
  OnnxScope scope;
  kiln_status status = onnx_scope_open(call->scope->evaluator, call->scope, body, &scope);
  scope.outer = NULL;
  scope.caller = call->graph->layer;
  scope.opset = function->opset;
  scope.arguments = call->attributes;
  scope.defaults = function->defaults;
  if (status == KILN_OK) status = run_body(&scope, call->operands, (size_t)call->count, call, call->results);
  onnx_scope_close(&scope);
  return status;
}

// ---- Nodes

// A reference to an attribute that the caller does not give, and that has no default, is left out.
static void resolve_attributes(const OnnxScope *scope, const OnnxNode *node, OnnxAttributes *resolved) {
  for (size_t i = 0; i < node->attributes.count; i++) {
    const OnnxAttribute *own = &node->attributes.items[i], *source = own;
    if (*own->reference && !(source = onnx_find_attribute(scope->arguments, own->reference)))
      source = onnx_find_attribute(scope->defaults, own->reference);
    if (!source) continue;
    resolved->items[resolved->count] = *source;
    resolved->items[resolved->count++].name = own->name;
  }
}

// Outside loops each node is a layer, under the name of its first result, after that of the call that it lies in.
static kiln_status begin_layer(const OnnxCall *call) {
  enum { LONGEST_PART = 100 };
  const OnnxNode *node = call->node;
  const char *name = node->name, *caller = call->scope->caller;
  for (size_t i = node->outputs.count; i-- > 0;)
    if (node->outputs.items[i]) name = node->outputs.items[i]->text;
  if (!caller) return graph_begin_layer(call->graph, name);
  const size_t length = strlen(caller);
  caller += length > LONGEST_PART ? length - LONGEST_PART : 0;
  call->graph->layer = arena_printf(&call->graph->arena, "%s/%.*s", caller, LONGEST_PART, name);
  return call->graph->layer ? KILN_OK : error_status();
}

// Arithmetic on constants and sizes is not listed.
static kiln_status record_layer(const OnnxCall *call) {
  Node *result = call->results[0].tensor;
  if (result && node_is_known(result)) return KILN_OK;
  int64_t parameters = 0;
  for (int i = 0; i < call->count; i++) {
    const Node *operand = call->in[i];
    if (operand && node_is_constant(operand) && node_is_real(operand) && operand->shape.rank)
      parameters += node_elements(operand);
  }
  return import_layer(call->scope->evaluator->importer, call->graph->layer, call->node->kind, result, parameters);
}

// A function of the model's own comes first, since it may have the name of one of Kiln's ops and another meaning.
static kiln_status evaluate(OnnxCall *call) {
  OnnxEvaluator *evaluator = call->scope->evaluator;
  const OnnxNode *node = call->node;
  const bool is_layer = !call->scope->repeats;
  if (is_layer) TRY(begin_layer(call));
  bool awaits_rounding = false;
  for (int i = 0; i < call->count || i < ONNX_MOST_NAMED_INPUTS; i++) {
    TRY(onnx_scope_value(call->scope, i < call->count ? node->inputs.items[i] : NULL, &call->operands[i]));
    if (call->operands[i].awaits_rounding && onnx_shows_rounding(node))
      TRY(onnx_round(call->graph, &call->operands[i]));
    awaits_rounding |= call->operands[i].awaits_rounding && onnx_only_moves(node);
    call->in[i] = call->operands[i].tensor;
    call->has_failed |= call->operands[i].kind == ONNX_FAILED;
  }
  const OnnxFunction *function = onnx_find_function(evaluator->model, node);
  const OnnxOp *row = function ? NULL : onnx_find_op(node->kind, call->opset);
  call->has_failed |= !function && !row;
  if (call->has_failed) return KILN_ERROR_UNSUPPORTED;
  resolve_attributes(call->scope, node, &call->attributes);
  TRY(function ? call_function(call, function) : onnx_lower(row, call));
  for (int i = 0; i < call->result_count && awaits_rounding; i++) call->results[i].awaits_rounding = true;
  return is_layer && !function ? record_layer(call) : KILN_OK;
}

static kiln_status evaluate_into_scope(OnnxScope *scope, OnnxCall *call) {
  const bool has_failed = evaluate(call) != KILN_OK;
  if (has_failed && !call->has_failed) TRY(onnx_note_problem(scope->evaluator, call->node));
  if (has_failed) TRY(onnx_note_unknown_ops(scope->evaluator, call->node, 0));
  for (int i = 0; i < call->result_count; i++) {
    if (!onnx_wants(call, i)) continue;
    OnnxValue *value = &scope->values[call->node->outputs.items[i]->index];
    if (value->kind == ONNX_UNSET) *value = has_failed ? (OnnxValue){ONNX_FAILED} : call->results[i];
  }
  return KILN_OK;
}

static kiln_status run_node(OnnxScope *scope, const OnnxNode *node) {
  TRY(onnx_spend(scope->evaluator, onnx_read_count(node) + node->outputs.count + node->attributes.count));
  const size_t room = node->inputs.count + ONNX_MOST_NAMED_INPUTS;
  OnnxCall call = {.graph = scope->evaluator->importer->graph,
                   .scope = scope,
                   .node = node,
                   .opset = scope->opset,
                   .attributes = {HEAP_NEW(OnnxAttribute, node->attributes.count)},
                   .in = HEAP_NEW(Node *, room),
                   .operands = HEAP_NEW(OnnxValue, room),
                   .count = (int)node->inputs.count,
                   .results = HEAP_NEW(OnnxValue, node->outputs.count),
                   .result_count = (int)node->outputs.count};
  while (call.count && !node->inputs.items[call.count - 1]) call.count--;
  const bool has_room = call.attributes.items && call.in && call.operands && call.results;
  const kiln_status status = has_room ? evaluate_into_scope(scope, &call) : error_status();
  free(call.attributes.items);
  free(call.in);
  free(call.operands);
  free(call.results);
  return status;
}

kiln_status onnx_scope_run(OnnxScope *scope) {
  for (size_t i = 0; i < scope->graph->node_count; i++)
    if (must_run(scope, scope->graph->nodes[i])) TRY(run_node(scope, scope->graph->nodes[i]));
  return KILN_OK;
}

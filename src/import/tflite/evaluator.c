// Evaluates one operator after another.
#include "import/tflite/evaluator.h"

#include <stdlib.h>

#include "base/limits.h"
#include "base/numbers.h"

// As the TensorFlow importer counts, so that one limit bounds the time that unrolling takes in both.
enum { STEPS_PER_OP = 80 };

static kiln_status spend_steps(LiteEvaluator *evaluator, int64_t steps) {
  if ((evaluator->steps += steps) <= LIMIT_IMPORT_STEPS) return KILN_OK;
  return fail(KILN_ERROR_LIMIT, "with its calls and loops written out, it takes more than the limit of %d steps",
              LIMIT_IMPORT_STEPS);
}

kiln_status lite_scope_open(LiteEvaluator *evaluator, const LiteScope *outer, LiteSubgraph *subgraph,
                            LiteScope *scope) {
  *scope = (LiteScope){evaluator, subgraph, .depth = outer ? outer->depth + 1 : 0, .body = outer ? outer->body : NULL};
  if (!subgraph) return error_status();
  if (scope->depth > LIMIT_NESTING)
    return fail(KILN_ERROR_LIMIT, "its subgraphs are nested over the limit of %d deep", LIMIT_NESTING);
  TRY(spend_steps(evaluator, STEPS_PER_OP + subgraph->tensor_count));
  return (scope->values = HEAP_NEW(LiteValue, subgraph->tensor_count)) ? KILN_OK : error_status();
}

void lite_scope_close(LiteScope *scope) { free(scope->values); }

// ---- Operands

static Node *read_weights(LiteEvaluator *evaluator, const LiteTensor *tensor) {
  LiteModel *model = &evaluator->model;
  Graph *graph = evaluator->importer->graph;
  if (tensor->producer || !lite_has_data(model, tensor)) {
    TRY_OR_NULL(lite_check_whole(model));
    return fail_null(KILN_ERROR_FORMAT, "tensor %.200s has no weights, and no op before this one computes it",
                     tensor->name);
  }
  Node *weights = lite_to_values(model, graph, tensor, lite_read_constant(model, graph, tensor));
  if (weights && node_is_real(weights)) evaluator->new_weights += node_elements(weights);
  return weights;
}

const LiteValue *lite_value(const LiteScope *scope, LiteTensor *tensor) {
  LiteValue *value = lite_slot(scope, tensor);
  if (lite_value_is_set(value)) return value;
  if (!tensor->value)
    tensor->value =
        (tensor->is_variable ? lite_start_variable(scope->evaluator, tensor) : read_weights(scope->evaluator, tensor));
  value->node = tensor->value;
  return value->node ? value : NULL;
}

Node *lite_node(const LiteScope *scope, LiteTensor *tensor) {
  const LiteValue *value = lite_value(scope, tensor);
  if (!value || (value->node && !value->imaginary)) return value ? value->node : NULL;
  return fail_null(KILN_ERROR_UNSUPPORTED, "tensor %.200s is %s, where real numbers are needed", tensor->name,
                   value->imaginary ? "complex" : "a resource");
}

// ---- Results

static bool is_complex(const LiteTensor *tensor) { return tensor->type == LITE_COMPLEX64; }

kiln_status lite_give(const LiteCall *call, int result, Node *node) {
  const LiteTensor *tensor = call->operation->outputs.items[result];
  LiteValue *value = lite_slot(call->scope, tensor);
  if (node && lite_value_is_set(value)) return KILN_OK;
  value->node = lite_round_to(call->model, call->graph, tensor, node);
  return value->node ? KILN_OK : error_status();
}

// Converters give both ends of a move one scale. Where a file does not, the same integers stand for other values.
static Node *reinterpret(const LiteCall *call, const LiteTensor *from, const LiteTensor *to, Node *x) {
  if (lite_same_quantization(from, to)) return x;
  return lite_to_values(call->model, call->graph, to, lite_to_elements(call->model, call->graph, from, x));
}

static kiln_status lower(LiteCall *call) {
  const LiteOperator *operation = call->operation;
  const LiteOp *row = operation->row;
  Node *first = row->lower(call);
  if (row->activation)
    first = lite_activate(call->graph, flat_integer(call->options, row->activation - 1, KILN_INT8, 0), first);
  if (!(call->out[0] = first)) return error_status();
  for (int i = 1; i < operation->outputs.count; i++)
    if (!call->out[i]) return fail(KILN_ERROR_FORMAT, "it has no result number %d", i);
  return KILN_OK;
}

// A complex tensor is moved by moving each of its parts.
static kiln_status move_complex(LiteCall *call, const LiteValue *moved) {
  const LiteTensors *outputs = &call->operation->outputs;
  for (int part = 0; part < 2; part++) {
    call->in[call->operation->row->moves - 1] = part ? moved->imaginary : moved->node;
    TRY(lower(call));
    for (int i = 0; i < outputs->count; i++) {
      LiteValue *value = lite_slot(call->scope, outputs->items[i]);
      *(part ? &value->imaginary : &value->node) = call->out[i];
    }
  }
  return KILN_OK;
}

static kiln_status compute(LiteCall *call) {
  const LiteOperator *operation = call->operation;
  LiteTensor *moved = operation->row->moves ? operation->inputs.items[operation->row->moves - 1] : NULL;
  const bool moves_complex = moved && is_complex(moved) && lite_slot(call->scope, moved)->imaginary;
  if (!operation->outputs.count) return fail(KILN_ERROR_FORMAT, "it has no result");
  for (int i = 0; i < call->count; i++) {
    LiteTensor *tensor = operation->inputs.items[i];
    if (tensor && !(moves_complex && i == operation->row->moves - 1) && !(call->in[i] = lite_node(call->scope, tensor)))
      return error_status();
  }
  if (moves_complex) return move_complex(call, lite_slot(call->scope, moved));
  TRY(lower(call));
  for (int i = 0; i < operation->outputs.count; i++)
    TRY(lite_give(call, i, moved ? reinterpret(call, moved, operation->outputs.items[i], call->out[i]) : call->out[i]));
  return KILN_OK;
}

static kiln_status call_row(LiteScope *scope, const LiteOperator *operation) {
  const LiteOp *row = operation->row;
  for (int i = 0; i < row->inputs; i++)
    if (i >= operation->inputs.count || !operation->inputs.items[i])
      return fail(KILN_ERROR_FORMAT, "it lacks its input number %d", i);
  LiteEvaluator *evaluator = scope->evaluator;
  LiteCall call = {
      evaluator->importer->graph,      &evaluator->model, scope, operation, operation->options, row->variant,
      .count = operation->inputs.count};
  if (row->step) return row->step(&call);
  call.in = HEAP_NEW(Node *, max64(call.count, LITE_MOST_NAMED_INPUTS));
  call.out = HEAP_NEW(Node *, max64(operation->outputs.count, LITE_MOST_NAMED_RESULTS));
  const kiln_status status = call.in && call.out ? compute(&call) : error_status();
  free(call.in);
  free(call.out);
  return status;
}

// ---- Operators

static const char *name_of(const LiteOperator *operation) {
  return operation->outputs.count ? operation->outputs.items[0]->name : operation->kind;
}

static bool has_failed_operand(const LiteScope *scope, const LiteOperator *operation) {
  for (int i = 0; i < operation->inputs.count; i++)
    if (operation->inputs.items[i] && lite_slot(scope, operation->inputs.items[i])->has_failed) return true;
  return false;
}

static void fail_results(const LiteScope *scope, const LiteOperator *operation, bool is_at_fault) {
  for (int i = 0; i < operation->outputs.count; i++) {
    LiteValue *value = lite_slot(scope, operation->outputs.items[i]);
    if (!lite_value_is_set(value)) *value = (LiteValue){.has_failed = true, .is_at_fault = is_at_fault};
  }
}

static kiln_status list_operator(const LiteScope *scope, LiteOperator *operation, bool cannot_run) {
  LiteEvaluator *evaluator = scope->evaluator;
  const int64_t weights = evaluator->new_weights;
  evaluator->new_weights = 0;
  if (operation->is_listed && !cannot_run) return KILN_OK;
  operation->is_listed = true;
  if (cannot_run)
    return import_unsupported(evaluator->importer, name_of(operation), operation->kind, "%s", kiln_error_message());
  Node *result = operation->outputs.count ? lite_slot(scope, operation->outputs.items[0])->node : NULL;
  return import_layer(evaluator->importer, name_of(operation), operation->kind, result, weights);
}

static kiln_status run_operator(LiteScope *scope, LiteOperator *operation) {
  LiteEvaluator *evaluator = scope->evaluator;
  TRY(spend_steps(evaluator, STEPS_PER_OP + operation->inputs.count + operation->outputs.count));
  if (operation->row && has_failed_operand(scope, operation)) {
    fail_results(scope, operation, false);
    return KILN_OK;
  }
  Graph *graph = evaluator->importer->graph;
  if (!operation->layer) TRY(graph_begin_layer(graph, name_of(operation)));
  graph->layer = operation->layer = operation->layer ? operation->layer : graph->layer;
  const int64_t problems = evaluator->problems;
  const kiln_status status = operation->row ? call_row(scope, operation) : lite_refuse_op(operation->kind);
  TRY(lite_check_whole(&evaluator->model));
  if (status != KILN_OK && status != KILN_ERROR_UNSUPPORTED)
    return error_context("op %.200s (%.80s)", name_of(operation), operation->kind);
  if (status == KILN_OK) return list_operator(scope, operation, false);
  fail_results(scope, operation, true);
  // An op that runs a subgraph is not listed for the faults of the ops in there.
  return evaluator->problems++ > problems ? KILN_OK : list_operator(scope, operation, true);
}

kiln_status lite_run(LiteScope *scope, const bool *wanted) {
  for (int i = 0; i < scope->subgraph->operator_count; i++)
    if (!wanted || wanted[i]) TRY(run_operator(scope, &scope->subgraph->operators[i]));
  return KILN_OK;
}

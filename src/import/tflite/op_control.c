// The ops that run other subgraphs.
#include <stdlib.h>

#include "base/limits.h"
#include "import/tflite/evaluator.h"
#include "ops/control_flow.h"

// What a subgraph takes or gives.
typedef struct Values {
  LiteValue *items;
  int count;
} Values;

static kiln_status run_inside(LiteScope *inner, Values arguments, Values results) {
  const LiteSubgraph *subgraph = inner->subgraph;
  Graph *graph = inner->evaluator->importer->graph;
  const int64_t problems = inner->evaluator->problems;
  if (subgraph->inputs.count != arguments.count || subgraph->outputs.count != results.count)
    return fail(KILN_ERROR_FORMAT, "its subgraph does not have the inputs and outputs that it needs");
  for (int i = 0; i < arguments.count; i++) {
    LiteValue *value = lite_slot(inner, subgraph->inputs.items[i]);
    *value = arguments.items[i];
    if (value->node && !(value->node = op_capture(graph, inner->body, value->node))) return error_status();
    if (value->imaginary && !(value->imaginary = op_capture(graph, inner->body, value->imaginary)))
      return error_status();
  }
  TRY(lite_run(inner, NULL));
  if (inner->evaluator->problems > problems) return fail(KILN_ERROR_UNSUPPORTED, "its subgraph cannot run");
  for (int i = 0; i < results.count; i++) {
    const LiteValue *value = lite_value(inner, subgraph->outputs.items[i]);
    if (!value) return error_status();
    results.items[i] = *value;
  }
  return KILN_OK;
}

// Runs the subgraph that a field of the op's options names. The results may take the place of the arguments. `body`
// is the one that its nodes go into, or NULL for that of the op.
static kiln_status run_subgraph(const LiteCall *call, int field, Node *body, Values arguments, Values results) {
  LiteSubgraph *subgraph = lite_subgraph(call->model, flat_integer(call->options, field, KILN_INT32, 0));
  const char *layer = call->graph->layer;
  LiteScope inner;
  kiln_status status = lite_scope_open(call->scope->evaluator, call->scope, subgraph, &inner);
  if (body) inner.body = body;
  if (status == KILN_OK) status = run_inside(&inner, arguments, results);
  lite_scope_close(&inner);
  call->graph->layer = layer;
  return status;
}

// Gives a function the op's operands, and takes its results from it.
static kiln_status with_values(LiteCall *call, kiln_status (*compute)(const LiteCall *, Values, Values)) {
  const LiteTensors inputs = call->operation->inputs, outputs = call->operation->outputs;
  LiteValue *values = HEAP_NEW(LiteValue, inputs.count + outputs.count);
  kiln_status status = values ? KILN_OK : error_status();
  for (int i = 0; i < inputs.count && status == KILN_OK; i++) {
    const LiteValue *value = inputs.items[i] ? lite_value(call->scope, inputs.items[i])
                                             : fail_null(KILN_ERROR_FORMAT, "it lacks its input number %d", i);
    if (value) values[i] = *value;
    status = value ? KILN_OK : error_status();
  }
  if (status == KILN_OK)
    status = compute(call, (Values){values, inputs.count}, (Values){values + inputs.count, outputs.count});
  for (int i = 0; i < outputs.count && status == KILN_OK; i++)
    if (!lite_value_is_set(lite_slot(call->scope, outputs.items[i])))
      *lite_slot(call->scope, outputs.items[i]) = values[inputs.count + i];
  free(values);
  return status;
}

static kiln_status read_condition(const LiteValue *condition, bool *is_known, bool *holds) {
  if (!condition->node || node_elements(condition->node) != 1)
    return fail(KILN_ERROR_FORMAT, "its condition is not a single truth value");
  *is_known = node_is_constant(condition->node);
  *holds = *is_known && constant_at(condition->node, 0) != 0;
  return KILN_OK;
}

static kiln_status check_plain(const LiteValue *value) {
  if (value->node && !value->imaginary) return KILN_OK;
  return fail(KILN_ERROR_UNSUPPORTED,
              "its condition depends on the data, and it passes on a resource or complex numbers");
}

// ---- Branches

enum { THEN, ELSE };

// `others` has room for the results of the second branch.
static kiln_status run_both(const LiteCall *call, Node *condition, Values arguments, Values results, Values others) {
  Graph *graph = call->graph;
  Node *bodies[] = {op_body(graph, call->scope->body), op_body(graph, call->scope->body)};
  if (!bodies[0] || !bodies[1] || !others.items) return error_status();
  TRY(run_subgraph(call, ELSE, bodies[0], arguments, others));
  TRY(run_subgraph(call, THEN, bodies[1], arguments, results));
  Node *branch = op_branch(graph, condition, bodies, COUNT_OF(bodies));
  for (int i = 0; i < results.count; i++) {
    TRY(check_plain(&others.items[i]));
    TRY(check_plain(&results.items[i]));
    results.items[i].node = op_branch_result(graph, branch, (Node *[]){others.items[i].node, results.items[i].node});
    if (!results.items[i].node) return error_status();
  }
  return KILN_OK;
}

static kiln_status branch(const LiteCall *call, Values operands, Values results) {
  const Values arguments = {operands.items + 1, operands.count - 1};
  bool is_known, holds;
  TRY(read_condition(operands.items, &is_known, &holds));
  if (is_known) return run_subgraph(call, holds ? THEN : ELSE, NULL, arguments, results);
  const Values others = {HEAP_NEW(LiteValue, results.count), results.count};
  const kiln_status status = run_both(call, operands.items->node, arguments, results, others);
  free(others.items);
  return status;
}

// ---- Loops

enum { CONDITION, BODY };

typedef struct Carried {
  LoopVariable variable;  // with no value for what the body passes on as it is, such as weights
  uint32_t varying;
} Carried;

// Sets `*is_settled` unless a size turns out to change between iterations, so that the body must be built again.
static kiln_status try_loop(const LiteCall *call, Node *starts, Values values, Values next, Carried *carried,
                            bool *is_settled) {
  Graph *graph = call->graph;
  const LiteSubgraph *subgraph = lite_subgraph(call->model, flat_integer(call->options, BODY, KILN_INT32, 0));
  Node *body = subgraph ? op_body(graph, call->scope->body) : NULL;
  if (!body) return error_status();
  for (int i = 0; i < values.count; i++) {
    next.items[i] = values.items[i];
    if (i >= subgraph->inputs.count || i >= subgraph->outputs.count ||
        subgraph->inputs.items[i] == subgraph->outputs.items[i])
      continue;
    TRY(check_plain(&values.items[i]));
    TRY(op_loop_variable(graph, body, values.items[i].node, carried[i].varying, &carried[i].variable));
    next.items[i].node = carried[i].variable.value;
  }
  TRY(run_subgraph(call, BODY, body, next, next));
  *is_settled = true;
  for (int i = 0; i < values.count; i++) {
    if (!carried[i].variable.value) continue;
    TRY(check_plain(&next.items[i]));
    const uint32_t changes = loop_variable_changes(&carried[i].variable, next.items[i].node) & ~carried[i].varying;
    carried[i].varying |= changes;
    *is_settled &= !changes;
  }
  if (!*is_settled) return KILN_OK;
  LiteValue goes_on;
  TRY(run_subgraph(call, CONDITION, body, next, (Values){&goes_on, 1}));
  TRY(read_condition(&goes_on, &(bool){0}, &(bool){0}));
  Node *loop = op_loop(graph, body, NO_LIMIT, starts, goes_on.node);
  for (int i = 0; i < values.count; i++)
    if (carried[i].variable.value &&
        !(values.items[i].node = op_loop_carry(graph, loop, &carried[i].variable, next.items[i].node)))
      return error_status();
  return KILN_OK;
}

static kiln_status loop_on_data(const LiteCall *call, Node *starts, Values values) {
  const Values next = {HEAP_NEW(LiteValue, values.count), values.count};
  Carried *carried = HEAP_NEW(Carried, values.count);
  kiln_status status = next.items && carried ? KILN_OK : error_status();
  for (bool is_settled = false; status == KILN_OK && !is_settled;)
    status = try_loop(call, starts, values, next, carried, &is_settled);
  free(next.items);
  free(carried);
  return status;
}

// It is unrolled for as long as its condition is known.
static kiln_status loop(const LiteCall *call, Values operands, Values results) {
  if (operands.count != results.count) return fail(KILN_ERROR_FORMAT, "it must have as many results as inputs");
  for (int i = 0; i < operands.count; i++) results.items[i] = operands.items[i];
  for (int turn = 0; turn <= LIMIT_UNROLLED_STEPS; turn++) {
    LiteValue condition;
    bool is_known, holds;
    TRY(run_subgraph(call, CONDITION, NULL, results, (Values){&condition, 1}));
    TRY(read_condition(&condition, &is_known, &holds));
    if (!is_known) return loop_on_data(call, condition.node, results);
    if (!holds) return KILN_OK;
    TRY(run_subgraph(call, BODY, NULL, results, results));
  }
  return fail(KILN_ERROR_LIMIT, "it has to be unrolled, and is over the limit of %d steps", LIMIT_UNROLLED_STEPS);
}

// ---- Calls

// A composite names an op that a delegate may know, and has a subgraph that defines it.
static kiln_status decompose(const LiteCall *call, Values operands, Values results) {
  enum { DECOMPOSITION = 1 };
  return run_subgraph(call, DECOMPOSITION, NULL, operands, results);
}

static kiln_status step_if(LiteCall *call) { return with_values(call, branch); }
static kiln_status step_while(LiteCall *call) { return with_values(call, loop); }
static kiln_status step_composite(LiteCall *call) { return with_values(call, decompose); }

static kiln_status step_call_once(LiteCall *call) {
  enum { INITIALISER };
  LiteEvaluator *evaluator = call->scope->evaluator;
  LiteSubgraph *subgraph = lite_subgraph(call->model, flat_integer(call->options, INITIALISER, KILN_INT32, 0));
  if (!subgraph) return error_status();
  if (subgraph->has_run_once) return KILN_OK;
  const bool initialised = evaluator->initialises;
  evaluator->initialises = subgraph->has_run_once = true;
  const kiln_status status = run_subgraph(call, INITIALISER, NULL, (Values){0}, (Values){0});
  evaluator->initialises = initialised;
  return status;
}

const LiteOp lite_control_ops[] = {
    {"IF", 1, .step = step_if},
    {"WHILE", 1, .step = step_while},
    {"STABLEHLO_COMPOSITE", 0, .step = step_composite},
    {"CALL_ONCE", 0, .step = step_call_once},
    {0},
};

// The ops that run other subgraphs.
#include <stdlib.h>

#include "base/limits.h"
#include "import/tflite/evaluator.h"

// What a subgraph takes or gives.
typedef struct Values {
  LiteValue *items;
  int count;
} Values;

static kiln_status run_inside(LiteScope *inner, Values arguments, Values results) {
  const LiteSubgraph *subgraph = inner->subgraph;
  const int64_t problems = inner->evaluator->problems;
  if (subgraph->inputs.count != arguments.count || subgraph->outputs.count != results.count)
    return fail(KILN_ERROR_FORMAT, "its subgraph does not have the inputs and outputs that it needs");
  for (int i = 0; i < arguments.count; i++) *lite_slot(inner, subgraph->inputs.items[i]) = arguments.items[i];
  TRY(lite_run(inner, NULL));
  if (inner->evaluator->problems > problems) return fail(KILN_ERROR_UNSUPPORTED, "its subgraph cannot run");
  for (int i = 0; i < results.count; i++) {
    const LiteValue *value = lite_value(inner, subgraph->outputs.items[i]);
    if (!value) return error_status();
    results.items[i] = *value;
  }
  return KILN_OK;
}

// Runs the subgraph that a field of the op's options names. The results may take the place of the arguments.
static kiln_status run_subgraph(const LiteCall *call, int field, Values arguments, Values results) {
  LiteSubgraph *subgraph = lite_subgraph(call->model, flat_integer(call->options, field, KILN_INT32, 0));
  const char *layer = call->graph->layer;
  LiteScope inner;
  kiln_status status = lite_scope_open(call->scope->evaluator, call->scope, subgraph, &inner);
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

static kiln_status branch(const LiteCall *call, Values operands, Values results) {
  enum { THEN, ELSE };
  bool is_known, holds;
  TRY(read_condition(operands.items, &is_known, &holds));
  if (!is_known) return fail(KILN_ERROR_UNSUPPORTED, "its condition depends on the data");
  return run_subgraph(call, holds ? THEN : ELSE, (Values){operands.items + 1, operands.count - 1}, results);
}

static kiln_status loop(const LiteCall *call, Values operands, Values results) {
  enum { CONDITION, BODY };
  if (operands.count != results.count) return fail(KILN_ERROR_FORMAT, "it must have as many results as inputs");
  for (int i = 0; i < operands.count; i++) results.items[i] = operands.items[i];
  for (int turn = 0; turn <= LIMIT_UNROLLED_STEPS; turn++) {
    LiteValue condition;
    bool is_known, holds;
    TRY(run_subgraph(call, CONDITION, results, (Values){&condition, 1}));
    TRY(read_condition(&condition, &is_known, &holds));
    if (!is_known) return fail(KILN_ERROR_UNSUPPORTED, "its condition depends on the data");
    if (!holds) return KILN_OK;
    TRY(run_subgraph(call, BODY, results, results));
  }
  return fail(KILN_ERROR_LIMIT, "it has to be unrolled, and is over the limit of %d steps", LIMIT_UNROLLED_STEPS);
}

// A composite names an op that a delegate may know, and has a subgraph that defines it.
static kiln_status decompose(const LiteCall *call, Values operands, Values results) {
  enum { DECOMPOSITION = 1 };
  return run_subgraph(call, DECOMPOSITION, operands, results);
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
  const kiln_status status = run_subgraph(call, INITIALISER, (Values){0}, (Values){0});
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

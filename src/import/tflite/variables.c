// What a model keeps from run to run: variable tensors, which its recurrent ops update in place, and resource
// variables, which it reads and assigns to through handles.
#include <string.h>

#include "import/tflite/evaluator.h"

enum { HANDLE_NAME = 1 };

// It holds elements and not values, since LiteRT copies them in and out whatever the scales at either end.
typedef struct LiteResource {
  const char *name;
  Node *initial;  // from the subgraph that runs once
  Node *state;    // made by the first read, if that comes before this run's assignment
  Node *elements;
} LiteResource;

// ---- Variable tensors

// They start at the zero point, which stands for 0. One that --set pins starts every run afresh.
Node *lite_start_variable(LiteEvaluator *evaluator, LiteTensor *tensor) {
  Importer *importer = evaluator->importer;
  Shape shape;
  TRY_OR_NULL(lite_stored_shape(tensor, &shape));
  if (!evaluator->first_state) evaluator->first_state = tensor;
  return tensor->state = import_state(importer, tensor->name, shape);
}

kiln_status lite_update_variable(const LiteCall *call, int input, Node *next) {
  LiteTensor *tensor = call->operation->inputs.items[input];
  if (!next) return error_status();
  if (!tensor->state) return KILN_OK;
  if (call->scope->body) return fail(KILN_ERROR_UNSUPPORTED, "it updates its state in a loop or a branch on data");
  if (next->shape.batched) return fail_needs_fixed_batch("recurrent state");
  tensor->value = lite_slot(call->scope, tensor)->node = op_reshape(call->graph, next, tensor->state->shape);
  return import_next_state(call->scope->evaluator->importer, tensor->state, tensor->value);
}

// ---- Resource variables

static kiln_status step_handle(LiteCall *call) {
  Table *resources = &call->scope->evaluator->resources;
  if (call->operation->outputs.count != 1) return fail(KILN_ERROR_FORMAT, "it must have one result");
  const char *name = lite_copy_string(call->model, flat_bytes(call->options, HANDLE_NAME));
  if (!name) return error_status();
  LiteResource *resource = table_get(resources, name);
  if (!resource) {
    if (!(resource = arena_copy(&resources->keys, &(LiteResource){name}, sizeof *resource))) return error_status();
    TRY(table_set(resources, name, resource));
  }
  lite_slot(call->scope, call->operation->outputs.items[0])->resource = resource;
  return KILN_OK;
}

static kiln_status step_assign(LiteCall *call);

bool lite_is_assignment(const LiteOperator *operation) { return operation->row && operation->row->step == step_assign; }

Span lite_resource_name(const LiteOperator *operation) {
  const LiteTensor *handle = operation->inputs.count ? operation->inputs.items[0] : NULL;
  const LiteOperator *maker = handle ? handle->producer : NULL;
  return maker && maker->row && maker->row->step == step_handle ? flat_bytes(maker->options, HANDLE_NAME) : (Span){0};
}

static LiteResource *resource_of(const LiteCall *call) {
  LiteResource *resource = lite_slot(call->scope, call->operation->inputs.items[0])->resource;
  return resource ? resource : fail_null(KILN_ERROR_FORMAT, "its first input is not a variable's handle");
}

// One that only the initialising subgraph assigns to is a constant.
static kiln_status may_be_assigned(LiteModel *model, const LiteResource *resource, bool *found) {
  *found = false;
  for (const LiteSubgraph *subgraph = model->subgraphs; subgraph < model->subgraphs + model->subgraph_count;
       subgraph++) {
    TRY(lite_spend(model, subgraph->operator_count));
    for (int i = 0; i < subgraph->operator_count && !subgraph->has_run_once; i++) {
      if (!lite_is_assignment(&subgraph->operators[i])) continue;
      const Span name = lite_resource_name(&subgraph->operators[i]);
      *found |= !name.size || span_equals(name, resource->name);
    }
  }
  return KILN_OK;
}

static Node *elements_at_start(LiteEvaluator *evaluator, LiteResource *resource) {
  if (!resource->initial)
    return fail_null(KILN_ERROR_FORMAT, "variable %.200s is read before it has been given a value", resource->name);
  bool is_state;
  TRY_OR_NULL(may_be_assigned(&evaluator->model, resource, &is_state));
  return is_state ? import_state_from(evaluator->importer, resource->name, resource->initial, &resource->state)
                  : resource->initial;
}

static kiln_status step_read(LiteCall *call) {
  LiteEvaluator *evaluator = call->scope->evaluator;
  LiteResource *resource = resource_of(call);
  if (!resource) return error_status();
  if (call->operation->outputs.count != 1) return fail(KILN_ERROR_FORMAT, "it must have one result");
  if (!evaluator->initialises && !resource->elements && !(resource->elements = elements_at_start(evaluator, resource)))
    return error_status();
  Node *elements = evaluator->initialises ? resource->initial : resource->elements;
  if (!elements) return fail(KILN_ERROR_FORMAT, "variable %.200s is read before it has a value", resource->name);
  if (call->scope->body && !node_is_known(elements))
    return fail(KILN_ERROR_UNSUPPORTED, "it reads a variable in a loop or a branch on data");
  return lite_give(call, 0, lite_to_values(call->model, call->graph, call->operation->outputs.items[0], elements));
}

static kiln_status step_assign(LiteCall *call) {
  LiteEvaluator *evaluator = call->scope->evaluator;
  LiteResource *resource = resource_of(call);
  LiteTensor *source = call->operation->inputs.items[1];
  Node *elements = resource ? lite_to_elements(call->model, call->graph, source, lite_node(call->scope, source)) : NULL;
  if (!elements) return error_status();
  if (call->scope->body) return fail(KILN_ERROR_UNSUPPORTED, "it assigns to a variable in a loop or a branch on data");
  *(evaluator->initialises ? &resource->initial : &resource->elements) = elements;
  return resource->state ? import_next_state(evaluator->importer, resource->state, elements) : KILN_OK;
}

const LiteOp lite_variable_ops[] = {
    {"VAR_HANDLE", 0, .step = step_handle},
    {"READ_VARIABLE", 1, .step = step_read},
    {"ASSIGN_VARIABLE", 2, .step = step_assign},
    {0},
};

// Builds the steps that the outputs need, each after its sources. Models can be thousands of layers deep, so the walks
// keep their own stacks.
#include <stdlib.h>

#include "base/callbacks.h"
#include "import/keras/image_format.h"
#include "import/keras/steps.h"

typedef LIST(Step *) StepStack;

static kiln_status demand_source(Source source, StepStack *stack) {
  TRY(steps_resolve(&source));
  if (source.step->state != STEP_IDLE) return KILN_OK;
  source.step->state = STEP_NEEDED;
  return source.step->is_cut ? KILN_OK : LIST_PUSH(stack, source.step);
}

kiln_status steps_demand(const Source *sources, size_t count) {
  StepStack stack = {0};
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < count && status == KILN_OK; i++) status = demand_source(sources[i], &stack);
  while (stack.count && status == KILN_OK) {
    const Step *step = stack.items[--stack.count];
    for (size_t i = 0; i < step->call->reference_count && status == KILN_OK; i++)
      status = demand_source(step->sources[i], &stack);
  }
  free(stack.items);
  return status;
}

const KerasTensor *steps_tensor(Source source) {
  if (steps_resolve(&source) != KILN_OK) return NULL;
  const Step *step = source.step;
  if (source.result < step->result_count && step->results[source.result].node) return &step->results[source.result];
  if (step->is_cut && step->layer->form != FORM_INPUT)
    return fail_null(KILN_ERROR_ARGUMENT, "the outputs need %s:%zu too; add it to --inputs", step->name, source.result);
  return fail_null(KILN_ERROR_FORMAT, "layer %s has no result %zu", step->name, source.result);
}

static kiln_status check_weights(const KerasLayer *layer) {
  if (layer->weight_problem) return fail(KILN_ERROR_FORMAT, "%s", layer->weight_problem);
  WeightCount count;
  const bool own_matter =
      keras_count_weights(layer, &count) && !layer_part(layer, "layer") && layer->form != FORM_MODEL;
  if (own_matter && layer->weight_count != count.trainable + count.fixed)
    return fail(KILN_ERROR_UNSUPPORTED,
                "it has %zu arrays of weights where Keras's layer has %zu: it is another class of the same name, or "
                "the weights are another model's",
                layer->weight_count, count.trainable + count.fixed);
  for (size_t i = 0; i < layer->part_count; i++) TRY(check_weights(layer->parts[i]));
  return KILN_OK;
}

// Leaves the step with no results if a source has failed, which has been reported already.
static kiln_status build_step(Session *session, Step *step) {
  if (step->layer->form == FORM_INPUT)
    return fail(KILN_ERROR_ARGUMENT, "the outputs need this input too; add it to --inputs");
  TRY(keras_check_layer(step->layer));
  TRY(check_weights(step->layer));
  KerasTensor *tensors = ARENA_NEW(&session->arena, KerasTensor, step->call->reference_count);
  if (!tensors) return error_status();
  for (size_t i = 0; i < step->call->reference_count; i++) {
    if (step->sources[i].step->state == STEP_FAILED) return KILN_OK;
    const KerasTensor *tensor = steps_tensor(step->sources[i]);
    if (!tensor) return error_status();
    tensors[i] = *tensor;
    if (!tensor->object) tensors[i].object = tensor;
    tensors[i].mask = current_mask(session, &tensors[i], step->sources[i].step->turn);
  }
  image_format_check_shapes(session, step->call, tensors);
  step->turn = ++session->turn;
  Graph *graph = session->importer->graph;
  TRY(graph_begin_layer(graph, step->name));
  step->results = build_call(&(LayerCall){session, graph, step->layer, step->name, step->call, tensors, step->training},
                             &step->result_count);
  if (!step->results) return error_status();
  return step->replaces_mask ? change_mask(session, tensors[0].object, step->results[0].mask) : KILN_OK;
}

static int64_t count_parameters(const KerasLayer *layer) {
  int64_t count = 0;
  for (size_t i = 0; i < layer->weight_count; i++) count += shape_elements(&layer->weights[i]->shape);
  for (size_t i = 0; i < layer->part_count; i++) count += count_parameters(layer->parts[i]);
  return count;
}

// A layer's parameters count once, however often it is called.
static kiln_status list_step(Session *session, const Step *step) {
  const bool counted = table_find(&session->listed, &step->layer, sizeof(KerasLayer *));
  TRY(table_store(&session->listed, &step->layer, sizeof(KerasLayer *), session));
  return import_layer(session->importer, step->name, step->layer->class_name,
                      step->results ? step->results->node : NULL, counted ? 0 : count_parameters(step->layer));
}

static kiln_status finish_step(Session *session, Step *step, bool listed) {
  const kiln_status status = build_step(session, step);
  step->state = step->results ? STEP_BUILT : STEP_FAILED;
  if (status == KILN_OK) return listed ? list_step(session, step) : KILN_OK;
  if (listed && status == KILN_ERROR_UNSUPPORTED)
    return import_unsupported(session->importer, step->name, step->layer->class_name, "%s", kiln_error_message());
  return error_context("layer %s", step->name);
}

// Sets `*next` to a source that has yet to be built, if there is one.
static kiln_status find_unbuilt_source(Step *step, Step **next) {
  *next = NULL;
  while (step->sources_built < step->call->reference_count && !*next) {
    Source *source = &step->sources[step->sources_built++];
    TRY(steps_resolve(source));
    if (source->step->state == STEP_WAITING)
      return fail(KILN_ERROR_FORMAT, "layer %s depends on itself", source->step->name);
    if (source->step->state == STEP_NEEDED) *next = source->step;
  }
  return KILN_OK;
}

static kiln_status build_with_sources(Session *session, Step *root, bool listed, StepStack *stack) {
  TRY(LIST_PUSH(stack, root));
  while (stack->count) {
    Step *step = stack->items[stack->count - 1], *next;
    step->state = STEP_WAITING;
    TRY(find_unbuilt_source(step, &next));
    TRY(next ? LIST_PUSH(stack, next) : finish_step(session, stack->items[--stack->count], listed));
  }
  return KILN_OK;
}

kiln_status steps_build(Session *session, const Steps *steps, bool listed) {
  StepStack stack = {0};
  Step *const *order = steps->order.count ? steps->order.items : steps->all.items;
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < steps->all.count && status == KILN_OK; i++) {
    if (listed)
      status = report_progress(session->importer->options->callbacks, "importing", (int64_t)i + 1,
                               (int64_t)steps->all.count);
    if (status == KILN_OK && order[i]->state == STEP_NEEDED)
      status = build_with_sources(session, order[i], listed, &stack);
  }
  free(stack.items);
  return status;
}

void steps_list_problems(Session *session, const Steps *steps) {
  const ErrorState error = *kiln_internal_error();
  for (size_t i = 0; i < steps->all.count; i++) {
    const Step *step = steps->all.items[i];
    if ((step->state == STEP_NEEDED || step->state == STEP_WAITING) && keras_check_layer(step->layer) != KILN_OK)
      (void)import_unsupported(session->importer, step->name, step->layer->class_name, "%s", kiln_error_message());
  }
  *kiln_internal_error() = error;
}

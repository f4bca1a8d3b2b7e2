// Runs a layer's builder for one call, and lets that call the layers and models inside it.
#include <stdlib.h>

#include "base/types.h"
#include "import/keras/arguments.h"
#include "import/keras/steps.h"

static bool is_zero(const KerasLayer *layer, const char *option) {
  return option_value(layer, option) && !option_flag(layer, option, true);
}

// The layers of a model inside it are called, and so checked, on their own.
static bool is_random_in_training(const KerasLayer *layer) {
  const bool is_off = is_zero(layer, "rate") || is_zero(layer, "stddev") || is_zero(layer, "drop_path_rate");
  const bool is_noise = layer->kind && layer->kind->flags & RANDOM_IN_TRAINING;
  bool random = is_noise ? !is_off
                         : !layer->formula &&
                               (option_flag(layer, "dropout", false) || option_flag(layer, "recurrent_dropout", false));
  for (size_t i = 0; i < layer->part_count && layer->form != FORM_MODEL && !random; i++)
    random = is_random_in_training(layer->parts[i]);
  return random;
}

static bool keeps_types(const KerasLayer *layer) {
  return layer->dialect->major >= 3 && layer->kind->flags & KERAS_3_KEEPS_TYPES;
}

// Keras 3 casts a layer's real inputs to its dtype, even one of integers. Embedding is exempt, and an op has no policy.
static bool truncates_its_input(const LayerCall *call) {
  const KerasLayer *layer = call->layer;
  kiln_type type;
  return layer->dialect->major >= 3 && layer->form == FORM_LAYER && !words_contain("Embedding", layer->class_name) &&
         !keeps_types(layer) && call->input_count && node_is_real(call->inputs[0].node) &&
         keras_type(json_get(layer->config, "dtype"), &type) && !type_is_real(type);
}

// tf.keras and Keras 3 cast a layer's real inputs to its dtype. The layers that stand for ops have none.
static kiln_status cast_real_inputs(LayerCall *call) {
  const KerasLayer *layer = call->layer;
  if (layer->dialect->standalone || layer->form != FORM_LAYER || keeps_types(layer) ||
      words_contain("Embedding TFOpLambda SlicingOpLambda TensorFlowOpLayer InstanceMethod InstanceProperty",
                    layer->class_name))
    return KILN_OK;
  const size_t first = (size_t)(call->inputs - call->tensors);
  KerasTensor *tensors = NULL;
  for (size_t i = 0; i < call->input_count; i++) {
    Node *x = call->inputs[i].node;
    if (!x || !node_is_real(x) || x->type == layer_real_type(layer)) continue;
    const size_t count = call->arguments->reference_count;
    if (!tensors && !(tensors = arena_copy(&call->session->arena, call->tensors, count * sizeof *tensors)))
      return error_status();
    if (!(tensors[first + i].node = op_cast(call->graph, x, layer_real_type(layer)))) return error_status();
    call->tensors = tensors;
    call->inputs = tensors + first;
  }
  return KILN_OK;
}

static Node *run_builder(LayerCall *call) {
  const LayerKind *kind = call->layer->kind;
  const Argument *first = call_first_argument(call);
  call->inputs = call->tensors + (first ? first->first_tensor : 0);
  call->input_count = first ? first->tensor_count : 0;
  if (!(kind->flags & TAKES_ANYTHING) && call_check_arguments(call) != KILN_OK) return NULL;
  if (!(kind->flags & TAKES_ANYTHING) && (!call->input_count || (call->input_count > 1 && !(kind->flags & TAKES_LIST))))
    return fail_null(KILN_ERROR_UNSUPPORTED, "it is called with %zu tensors, which Keras's layer is not",
                     call->input_count);
  if (truncates_its_input(call))
    return fail_null(KILN_ERROR_UNSUPPORTED, "its dtype is not real, but its input is; cast that with keras.ops.cast");
  if (call->training && is_random_in_training(call->layer))
    return fail_null(
        KILN_ERROR_UNSUPPORTED,
        "it runs with training=True, so its dropout or noise is live and Keras's results are random; save "
        "the model without that argument%s",
        call->layer->kind->flags & RANDOM_IN_TRAINING ? ", or leave the layer out with --layer NAME=x" : "");
  if (cast_real_inputs(call) != KILN_OK) return NULL;
  const unsigned passing = PASSES_MASK | (call->layer->dialect->major >= 3 ? KERAS_3_PASSES_MASK : 0);
  if (kind->flags & passing && call->input_count) call->mask = call_mask(call, 0);
  Node *result = kind->build(call);
  return call->problem ? fail_null(KILN_ERROR_UNSUPPORTED, "%s", call->problem) : result;
}

KerasTensor *build_call(LayerCall *call, size_t *count) {
  Node *first = run_builder(call);
  *count = 1 + call->more_results.count;
  KerasTensor *results = first ? ARENA_NEW(&call->session->arena, KerasTensor, *count) : NULL;
  for (size_t i = 0; results && i < *count; i++)
    results[i] = i ? call->more_results.items[i - 1] : (KerasTensor){first, call->mask, call->object};
  free(call->more_results.items);
  return results;
}

static kiln_status build_inner_model(LayerCall *call, const KerasLayer *model, KerasTensor *inputs, Steps *steps,
                                     KerasTensor *results) {
  const char *prefix = arena_printf(&call->session->arena, "%s/", call->name);
  TRY(prefix ? steps_lay_out(call->session, model, prefix, call->training, steps) : error_status());
  for (size_t i = 0; i < model->inputs.count; i++) {
    Step *step = steps->inputs[i].step;
    step->state = STEP_BUILT;
    step->turn = call->session->turn;
    step->results = &inputs[i];
    step->result_count = 1;
  }
  TRY(steps_demand(steps->outputs, model->outputs.count));
  TRY(steps_build(call->session, steps, false));
  for (size_t i = 0; i < model->outputs.count; i++) {
    const KerasTensor *result = steps_tensor(steps->outputs[i]);
    if (!result) return error_status();
    results[i] = *result;
  }
  return graph_begin_layer(call->graph, call->name);
}

static const KerasTensor *call_model(LayerCall *call, const KerasLayer *model, const KerasTensor *inputs,
                                     size_t count) {
  if (count != model->inputs.count)
    return fail_null(KILN_ERROR_FORMAT, "model %s has %zu inputs, but is called with %zu", model->name,
                     model->inputs.count, count);
  KerasTensor *copy = arena_copy(&call->session->arena, inputs, count * sizeof *inputs);
  KerasTensor *results = ARENA_NEW(&call->session->arena, KerasTensor, model->outputs.count);
  Steps steps = {0};
  const bool built = copy && results && build_inner_model(call, model, copy, &steps, results) == KILN_OK;
  steps_free(&steps);
  return built ? results : NULL;
}

const KerasTensor *call_part(LayerCall *call, const KerasLayer *part, const KerasTensor *inputs, size_t count,
                             size_t *result_count) {
  for (size_t i = 0; i < count; i++)
    if (!inputs[i].node) return NULL;
  *result_count = part->outputs.count;
  if (part->form == FORM_MODEL) return call_model(call, part, inputs, count);
  if (!part->kind) return fail_null(KILN_ERROR_FORMAT, "it wraps an input");
  if (expand_by(&call->session->expansion, 1, count + json_bulk(part->config)) != KILN_OK) return NULL;
  KerasLayer wired = {0};
  const Reference *unused = ARENA_NEW(&call->session->arena, Reference, count);
  if (!unused || keras_wire_call(&call->session->arena, &wired, unused, count) != KILN_OK) return NULL;
  return build_call(&(LayerCall){call->session, call->graph, part, call->name, wired.calls, inputs, call->training},
                    result_count);
}

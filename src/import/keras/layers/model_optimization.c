// The wrappers of tensorflow-model-optimization: pruning, and quantisation-aware training. Their own arrays are told
// apart by name. The fake quantisation is the graph's op, from which an INT8 build takes its ranges.
#include <string.h>

#include "import/keras/layer.h"
#include "ops/quantization.h"

enum { DEFAULT_BITS = 8 };

// Whether the last part of its path, short of TensorFlow's ":0", ends so.
static bool ends_with(const Hdf5Object *array, const char *ending, bool is_whole_name) {
  const char *slash = strrchr(array->path, '/'), *name = slash ? slash + 1 : array->path;
  const size_t length = strcspn(name, ":"), wanted = strlen(ending);
  return (is_whole_name ? length == wanted : length >= wanted) && memcmp(name + length - wanted, ending, wanted) == 0;
}

bool keras_is_wrapper_array(const Hdf5Object *array) {
  return ends_with(array, "mask", true) || ends_with(array, "threshold", true) || ends_with(array, "_step", false) ||
         ends_with(array, "_min", false) || ends_with(array, "_max", false);
}

// The index of the wrapper's array NAME_BOUND, or of any that ends so if the name is empty; or -1.
static int find_bound(LayerCall *call, const char *name, const char *bound) {
  const char *ending = arena_printf(&call->session->arena, "%s_%s", name, bound);
  for (size_t i = 0; ending && i < call->layer->weight_count; i++)
    if (ends_with(call->layer->weights[i], ending, *name)) return (int)i;
  return -1;
}

// A range for each channel lies along the last axis.
static Node *quantize_in_range(LayerCall *call, Node *x, const char *name, int bits, bool narrow_range) {
  const int min = find_bound(call, name, "min"), max = find_bound(call, name, "max");
  if (min < 0 || max < 0) return fail_null(KILN_ERROR_FORMAT, "its weights lack the range %.80s_min to _max", name);
  return op_quantize_between(call->graph, x, call_weight(call, (size_t)min), call_weight(call, (size_t)max), bits,
                             narrow_range);
}

// The library keeps a range exactly where it quantises an activation.
static Node *quantize_if_ranged(LayerCall *wrapper, Node *x, const char *name) {
  return find_bound(wrapper, name, "min") < 0 ? x : quantize_in_range(wrapper, x, name, DEFAULT_BITS, false);
}

static Node *build_wrapped(LayerCall *call) {
  const KerasLayer *inner = layer_part(call->layer, "layer");
  size_t count;
  if (!inner) return call_refuse(call, "it wraps nothing");
  const KerasTensor *results = call_part(call, inner, call->inputs, call->input_count, &count);
  if (!results) return NULL;
  bool is_masked = results->mask;
  for (size_t i = 0; i < call->input_count; i++) is_masked |= call_mask(call, i) != NULL;
  if (is_masked) return call_refuse(call, "it meets a mask, and Kiln does not follow one through this wrapper");
  for (size_t i = 1; i < count; i++) TRY_OR_NULL(call_add_tensor(call, results[i]));
  return results->node;
}

// ---- Pruning

// Masks are saved in the order of the weights that they are for, and have their shapes.
static kiln_status apply_masks(LayerCall *call, const KerasLayer *layer, size_t *next) {
  const KerasLayer *wrapper = call->layer;
  for (size_t i = 0; i < layer->weight_count; i++) {
    while (*next < wrapper->weight_count && !ends_with(wrapper->weights[*next], "mask", true)) ++*next;
    if (*next == wrapper->weight_count || !shape_equal(&wrapper->weights[*next]->shape, &layer->weights[i]->shape) ||
        ends_with(layer->weights[i], "depthwise_kernel", true))
      continue;
    Node *pruned = op_multiply(call->graph, call_saved_array(call, layer->weights[i]), call_weight(call, (*next)++));
    TRY(call_replace_array(call, layer->weights[i], pruned));
  }
  for (size_t i = 0; i < layer->part_count; i++) TRY(apply_masks(call, layer->parts[i], next));
  return KILN_OK;
}

// The last step of training may have moved pruned weights off zero, so the wrapper masks them at every call.
static Node *build_pruned(LayerCall *call) {
  size_t next = 0;
  for (size_t i = 0; i < call->layer->part_count; i++) TRY_OR_NULL(apply_masks(call, call->layer->parts[i], &next));
  for (; next < call->layer->weight_count; next++)
    if (ends_with(call->layer->weights[next], "mask", true))
      return call_refuse(call, "it has a mask that fits no weight");
  return build_wrapped(call);
}

// ---- Quantisation-aware training

static kiln_status check_scheme(const KerasLayer *layer) {
  const char *name = json_text(json_get(option_value(layer, "quantize_config"), "class_name"));
  if (name &&
      words_contain("Default8BitQuantizeConfig Default8BitConvQuantizeConfig Default8BitConvTransposeQuantizeConfig "
                    "Default8BitActivationQuantizeConfig Default8BitOutputQuantizeConfig NoOpQuantizeConfig",
                    name))
    return KILN_OK;
  return fail(KILN_ERROR_UNSUPPORTED, "its quantize_config is a %.80s, and Kiln knows only the default 8-bit scheme",
              name ? name : "null");
}

static kiln_status quantize_weights(LayerCall *call, const KerasLayer *inner, const Json *names) {
  for (size_t i = 0; i < json_count(names); i++) {
    const char *name = json_text(json_at(names, i));
    const Hdf5Object *array = NULL;
    for (size_t j = 0; name && j < inner->weight_count; j++)
      if (ends_with(inner->weights[j], name, true)) array = inner->weights[j];
    if (!array) return fail(KILN_ERROR_FORMAT, "its layer has no weight %.80s", json_describe(json_at(names, i)));
    TRY(call_replace_array(call, array,
                           quantize_in_range(call, call_saved_array(call, array), name, DEFAULT_BITS, true)));
  }
  return KILN_OK;
}

static Node *build_quantized(LayerCall *call) {
  const KerasLayer *inner = layer_part(call->layer, "layer");
  const Json *scheme = json_get(option_value(call->layer, "quantize_config"), "config");
  if (!inner) return call_refuse(call, "it wraps nothing");
  if (json_count(json_get(scheme, "activation_attrs")) && !layer_part(inner, "activation"))
    return call_refuse(call, "it quantises an activation that was not saved as a QuantizeAwareActivation");
  TRY_OR_NULL(quantize_weights(call, inner, json_get(scheme, "weight_attrs")));
  LayerCall *outer = call->session->quantize_wrapper;
  call->session->quantize_wrapper = call;
  Node *y = build_wrapped(call);
  call->session->quantize_wrapper = outer;
  return quantize_if_ranged(call, y, "output");
}

static Node *build_quantized_activation(LayerCall *call) {
  LayerCall *wrapper = call->session->quantize_wrapper;
  if (!wrapper) return call_refuse(call, "its activation is quantised, but no wrapper holds the range");
  Node *x = quantize_if_ranged(wrapper, call->inputs[0].node, "pre_activation");
  return quantize_if_ranged(wrapper, call_activate(call, x), "post_activation");
}

static Node *build_no_activation(LayerCall *call) { return call->inputs[0].node; }

static Node *build_quantized_input(LayerCall *call) {
  const Json *quantizer = option_value(call->layer, "quantizer"), *config = json_get(quantizer, "config");
  const char *name = json_text(json_get(quantizer, "class_name"));
  int64_t bits;
  if (!quantizer) return call->inputs[0].node;
  if (!name || !words_contain("AllValuesQuantizer LastValueQuantizer MovingAverageQuantizer", name) ||
      !json_to_integer(json_get(config, "num_bits"), &bits) || bits < 2 || bits > 16)
    return call_refuse(call, "Kiln does not know its quantizer %.200s", json_describe(quantizer));
  return quantize_in_range(call, call_real_input(call), "", (int)bits, json_is_true(json_get(config, "narrow_range")));
}

const LayerKind keras_model_optimization_layers[] = {
    {"PruneLowMagnitude", build_pruned, "layer pruning_schedule block_size block_pooling_type sparsity_m_by_n",
     TAKES_LIST | ANY_WEIGHTS | NAMES_ITS_ARRAYS},
    {"QuantizeAnnotate", build_wrapped, "layer quantize_config", TAKES_LIST},
    {"QuantizeWrapper QuantizeWrapperV2", build_quantized, "layer quantize_config name_prefix",
     TAKES_LIST | ANY_WEIGHTS | NAMES_ITS_ARRAYS, .check = check_scheme},
    {"QuantizeAwareActivation", build_quantized_activation, "activation"},
    {"NoOpActivation", build_no_activation, ""},
    {"QuantizeLayer", build_quantized_input, "quantizer", ANY_WEIGHTS, .hallmark = "quantizer"},
    {0},
};

// Layers after Keras 3's quantize("int8"). Their weights are integers with a divisor for each channel, and Dense also
// quantises each row of its input by that row's greatest magnitude. Both are dequantised before the product, whose
// integer accumulators FP16 could not hold.
#include <string.h>

#include "import/keras/layer.h"
#include "ops/arithmetic.h"

static bool is_int8(const KerasLayer *layer) {
  const Json *policy = json_get(layer->config, "dtype");
  return json_is(json_get(json_get(policy, "config"), "mode"), "int8") ||
         (json_text(policy) && strncmp(json_text(policy), "int8_from_", strlen("int8_from_")) == 0);
}

static WeightCount count_dense(const KerasLayer *layer) {
  return (WeightCount){option_flag(layer, "use_bias", true), 2};
}

static WeightCount count_embedding(const KerasLayer *layer) {
  (void)layer;
  return (WeightCount){0, 2};
}

static kiln_status dequantize(LayerCall *call, size_t axis) {
  const KerasLayer *layer = call->layer;
  if (layer->weight_count < 2 || layer->weights[0]->type != KILN_INT8)
    return fail(KILN_ERROR_FORMAT,
                "Keras has quantised it, but its first weight is not int8; save it as a .keras file");
  Node *values = call_saved_array(call, layer->weights[0]);
  Node *divisors = spread_over_axes(call->graph, call_weight(call, layer->weight_count - 1), values, 1u << axis);
  return call_replace_array(call, layer->weights[0], op_divide(call->graph, values, divisors));
}

static Node *quantized_input(LayerCall *call) {
  Graph *g = call->graph;
  Node *x = call_real_input(call);
  const Json *scheme = json_get(option_value(call->layer, "quantization_config"), "config");
  const Json *quantizer = json_get(scheme, "activation_quantizer"), *config = json_get(quantizer, "config");
  if (json_has(scheme, "activation_quantizer") && !quantizer) return x;
  if (quantizer && !json_is(json_get(quantizer, "class_name"), "AbsMaxQuantizer"))
    return call_refuse(call, "Kiln knows no activation_quantizer but AbsMaxQuantizer");
  double least = -127, greatest = 127, epsilon = 1e-7;
  json_to_real(json_at(keras_unwrap(json_get(config, "value_range")), 0), &least);
  json_to_real(json_at(keras_unwrap(json_get(config, "value_range")), 1), &greatest);
  json_to_real(json_get(config, "epsilon"), &epsilon);
  Node *peak = op_offset(g, op_reduce_axis(g, REDUCE_MAX, op_unary(g, MAP_ABS, x), -1, true), epsilon);
  Node *scale = op_divide(g, op_real(g, greatest), peak);
  return op_divide(g, op_clamp(g, op_unary(g, MAP_ROUND, op_multiply(g, x, scale)), least, greatest), scale);
}

static Node *build_dense(LayerCall *call) {
  TRY_OR_NULL(dequantize(call, 1));
  const bool biased = call->layer->weight_count > 2;
  Node *bias = biased ? call_weight(call, 1) : NULL;
  if (biased && !bias) return NULL;
  return call_activate(call, op_dense(call->graph, quantized_input(call), call_weight(call, 0), bias));
}

static Node *build_quantized_embedding(LayerCall *call) {
  return dequantize(call, 0) == KILN_OK ? build_embedding(call) : NULL;
}

const LayerKind *keras_int8_kind(const KerasLayer *layer) {
  static const LayerKind kinds[] = {
      {"Dense", build_dense, "units activation use_bias quantization_config", PASSES_MASK, count_dense},
      {"Embedding", build_quantized_embedding, "output_dim mask_zero quantization_config", 0, count_embedding},
  };
  for (size_t i = 0; i < COUNT_OF(kinds) && is_int8(layer); i++)
    if (words_contain(kinds[i].classes, layer->class_name)) return &kinds[i];
  return NULL;
}

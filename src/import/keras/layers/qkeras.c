// QKeras's layers: Keras's own, with a quantiser on each weight, and perhaps one as the activation.
#include <string.h>

#include "import/keras/quantizers.h"

static Node *build_quantized(LayerCall *call) {
  const KerasLayer *layer = call->layer;
  const char *kernel = json_has(layer->config, "depthwise_quantizer") ? "depthwise_quantizer" : "kernel_quantizer";
  if (is_channels_first(layer)) return call_refuse(call, "Kiln takes QKeras's layers only with channels last");
  for (size_t i = 0; i < layer->weight_count; i++) {
    const Json *quantizer = option_value(layer, i ? "bias_quantizer" : kernel);
    if (!quantizer) continue;
    Node *quantized = qkeras_quantize(call->graph, quantizer, call_saved_array(call, layer->weights[i]), i == 0);
    TRY_OR_NULL(call_replace_array(call, layer->weights[i], quantized));
  }
  KerasLayer plain = *layer;
  plain.class_name++;  // without the Q
  return keras_find_kind(&plain)->build(call);
}

static Node *build_activation(LayerCall *call) { return call_activate(call, call_real_input(call)); }

static Node *build_quantizer(LayerCall *call) {
  return qkeras_quantize(call->graph, call->layer->entry, call_real_input(call), false);
}

#define SHARED_OPTIONS "activation use_bias bias_quantizer bias_range "
#define WINDOW_OPTIONS SHARED_OPTIONS "filters kernel_size strides padding data_format dilation_rate groups "

const LayerKind keras_qkeras_layers[] = {
    {QKERAS_QUANTIZERS, build_quantizer, "", ANY_OPTIONS},
    {"QDense", build_quantized, SHARED_OPTIONS "units kernel_quantizer kernel_range", PASSES_MASK,
     count_kernel_and_bias, .hallmark = "kernel_quantizer"},
    {"QConv1D QConv2D", build_quantized, WINDOW_OPTIONS "kernel_quantizer kernel_range", 0, count_kernel_and_bias,
     .hallmark = "kernel_quantizer"},
    {"QDepthwiseConv2D", build_quantized, WINDOW_OPTIONS "depth_multiplier depthwise_quantizer depthwise_range", 0,
     count_kernel_and_bias, .hallmark = "depthwise_quantizer"},
    {"QActivation", build_activation, "activation"},
    {0},
};

const LayerKind *qkeras_activation_kind(const KerasLayer *owner, const char *text) {
  for (const LayerKind *kind = keras_qkeras_layers; kind->classes; kind++)
    if (owner->kind == kind && (strchr(text, '(') || words_contain(QKERAS_QUANTIZERS, text)))
      return keras_qkeras_layers;
  return NULL;
}

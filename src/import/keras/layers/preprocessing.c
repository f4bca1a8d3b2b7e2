// Layers that scale a model's input, and the augmentations, which only training applies.
#include <math.h>

#include "import/keras/image_format.h"

// Keras makes a float32 tensor of the number, even in a float64 layer.
static Node *option_constant(LayerCall *call, const char *name, double fallback) {
  const Json *value = option_value(call->layer, name);
  return op_with_literal(
      call->graph, value ? keras_constant(call->graph, value, KILN_FLOAT32) : op_real(call->graph, fallback), NULL);
}

// With channels first, Keras 3 lays a list of scales along the channels. It does not do so for the offsets.
static Node *build_rescaling(LayerCall *call) {
  Graph *g = call->graph;
  Node *scale = option_constant(call, "scale", 1);
  bool is_first = false;
  if (scale && node_elements(scale) > 1 && scale->shape.rank < 3 && call->layer->dialect->major >= 3 &&
      image_format_is_first(call->session, &is_first) != KILN_OK)
    return NULL;
  while (is_first && scale && scale->shape.rank < 3) scale = op_expand_dims(g, scale, -1);
  return op_add(g, op_multiply(g, call_real_input(call), scale), option_constant(call, "offset", 0));
}

// The mean, the variance and a count, unless the options give the first two.
static WeightCount count_statistics(const KerasLayer *layer) {
  return (WeightCount){0, option_value(layer, "mean") ? 0 : 3};
}

static Node *statistic(LayerCall *call, const char *option, size_t index, const Node *x) {
  const Json *axis = option_value(call->layer, "axis");
  const bool scalar = !axis || (json_kind(axis) == JSON_ARRAY && !json_count(axis));
  const uint32_t axes = scalar ? 0 : option_axes(call, "axis", x->shape.rank);
  Node *values = call->layer->weight_count ? call_weight(call, index) : option_constant(call, option, 1);
  if (!values || node_elements(values) == 1) return op_reshape(call->graph, values, SCALAR_SHAPE);
  Shape kept = SCALAR_SHAPE;
  for (int i = 0; i < x->shape.rank; i++)
    if (axes >> i & 1) shape_append(&kept, (Dim){x->shape.dims[i]});
  if (node_elements(values) != shape_elements(&kept)) values = op_broadcast(call->graph, values, kept);
  return spread_over_axes(call->graph, values, x, axes);
}

static Node *build_normalization(LayerCall *call) {
  Graph *g = call->graph;
  Node *x = call_real_input(call);
  if (!x) return NULL;
  Node *mean = statistic(call, "mean", 0, x);
  Node *deviation = op_clamp(g, op_unary(g, MAP_SQRT, statistic(call, "variance", 1, x)), 1e-7, INFINITY);
  if (option_flag(call->layer, "invert", false)) return op_add(g, op_multiply(g, x, deviation), mean);
  return op_divide(g, op_subtract(g, x, mean), deviation);
}

// Before Keras 3.6 these hand their input back, with its mask.
static Node *build_augmentation(LayerCall *call) {
  if (!dialect_is_at_least(call->layer->dialect, 3, 6)) call->mask = call->inputs[0].mask;
  return call_real_input(call);
}

const LayerKind keras_preprocessing_layers[] = {
    {"Rescaling", build_rescaling, "scale offset", KERAS_3_PASSES_MASK, .hallmark = "scale"},
    {"Normalization", build_normalization, "axis mean variance invert", KERAS_3_PASSES_MASK, count_statistics,
     .hallmark = "axis"},
    {"RandomFlip RandomRotation RandomTranslation RandomZoom RandomHeight RandomWidth RandomContrast RandomBrightness "
     "RandomHue RandomSaturation RandomSharpness RandomShear RandomGrayscale RandomInvert RandomPosterization "
     "RandomColorJitter RandomColorDegeneration RandomErasing RandomGaussianBlur RandomPerspective "
     "RandomElasticTransform RandAugment AugMix CutMix MixUp",
     build_augmentation, "", ANY_OPTIONS | ANY_WEIGHTS | RANDOM_IN_TRAINING},
    {0},
};

// Layers that only move elements, and those that do nothing outside training.
#include "import/keras/layer.h"

static Node *build_reshape(LayerCall *call) {
  Node *x = call->inputs[0].node;
  int64_t sizes[MAX_RANK];
  const int count = option_list(call, "target_shape", sizes);
  Shape shape = SCALAR_SHAPE;
  shape_append(&shape, shape_dim(&x->shape, 0));
  for (int i = 0; i < count; i++) shape_append(&shape, (Dim){sizes[i] < 0 ? -1 : sizes[i]});
  if (shape.rank > MAX_RANK) return call_refuse(call, "its result is over the limit of %d axes", MAX_RANK);
  return op_reshape(call->graph, x, shape);
}

static Node *build_flatten(LayerCall *call) {
  Node *x = call->inputs[0].node;
  const int rank = x->shape.rank;
  if (rank < 2) return op_expand_dims(call->graph, x, -1);
  return op_merge_axes(call->graph, is_channels_first(call->layer) ? op_move_axis(call->graph, x, 1, -1) : x, 1, rank);
}

static Node *build_permute(LayerCall *call) {
  Node *x = call->inputs[0].node;
  int64_t axes[MAX_RANK];
  int order[MAX_RANK] = {0};
  uint32_t set;
  const int count = option_list(call, "dims", axes);
  if (resolve_axes(axes, count, x->shape.rank, &set) != KILN_OK) return NULL;
  if (count != x->shape.rank - 1 || set != (1u << x->shape.rank) - 2)
    return call_refuse(call, "dims does not order the axes of %s", shape_text(&x->shape).text);
  for (int i = 0; i < count; i++) order[i + 1] = (int)(axes[i] < 0 ? axes[i] + x->shape.rank : axes[i]);
  return op_transpose(call->graph, x, order);
}

static Node *build_repeat_vector(LayerCall *call) {
  return op_repeat(call->graph, op_expand_dims(call->graph, call->inputs[0].node, 1), 1, option_integer(call, "n", 1));
}

// The amount on one side of one axis. Keras takes one number, one for each axis, one for each side of each axis
// (nested, or flat in Keras 1), or Keras 1's dict of sides.
static const Json *margin_of(const Json *margins, size_t rank, size_t axis, size_t side) {
  static const char *const sides[][2] = {{"top_pad", "bottom_pad"}, {"left_pad", "right_pad"}};
  if (json_kind(margins) == JSON_OBJECT)
    return rank > 2 ? margins : json_get(margins, sides[rank == 1 ? 1 : axis][side]);
  if (json_count(margins) == 2 * rank) return json_at(margins, 2 * axis + side);
  const Json *margin = json_count(margins) == rank ? keras_unwrap(json_at(margins, axis)) : margins;
  return json_count(margin) == 2 ? json_at(margin, side) : margin;
}

static Node *change_margins(LayerCall *call, const char *option, int sign) {
  const Json *margins = option_value(call->layer, option);
  int64_t amounts[2][MAX_RANK] = {{0}};
  for (size_t axis = 0; axis < (size_t)call->layer->rank; axis++) {
    for (size_t side = 0; side < 2; side++) {
      const Json *margin = keras_unwrap(margin_of(margins, (size_t)call->layer->rank, axis, side));
      int64_t amount = 0;
      if (margin && (!json_to_integer(margin, &amount) || amount < 0 || amount > INT32_MAX))
        return call_refuse(call, "unknown %s %.80s", option, json_describe(margins));
      amounts[side][axis + 1] = plain_size(sign * amount);
    }
  }
  return call_restore_layout(call, op_pad(call->graph, call_channels_last(call, call_exact_input(call)), amounts[0],
                                          amounts[1], PAD_CONSTANT, 0));
}

static Node *build_padding(LayerCall *call) { return change_margins(call, "padding", 1); }
static Node *build_cropping(LayerCall *call) { return change_margins(call, "cropping", -1); }

static Node *build_masking(LayerCall *call) {
  Graph *g = call->graph;
  Node *x = call_real_input(call);
  if (!x) return NULL;
  Node *differs = op_binary(g, MAP_NOT_EQUAL, x,
                            option_value(call->layer, "mask_value")
                                ? keras_constant(g, option_value(call->layer, "mask_value"), KILN_FLOAT32)
                                : op_real(g, 0));
  call->mask = op_reduce(g, REDUCE_MAX, differs, 1u << x->shape.rank >> 1, false);
  return op_select(g, expand_mask(g, call->mask, x->shape.rank), x, op_real(g, 0));
}

static Node *build_identity(LayerCall *call) {
  if (call_argument(call, "mask")) call->mask = call_mask(call, 0);
  call->object = call->inputs[0].object;
  for (size_t i = 1; i < call->input_count; i++) {
    const KerasTensor result = call->layer->dialect->major >= 3 ? call->inputs[i] : (KerasTensor){call->inputs[i].node};
    if (call_add_tensor(call, result) != KILN_OK) return NULL;
  }
  return call->inputs[0].node;
}

const LayerKind keras_reshape_layers[] = {
    {"Reshape", build_reshape, "target_shape"},
    {"Flatten", build_flatten, "data_format"},
    {"Permute", build_permute, "dims"},
    {"RepeatVector", build_repeat_vector, "n"},
    {"ZeroPadding1D ZeroPadding2D ZeroPadding3D", build_padding, "padding data_format"},
    {"Cropping1D Cropping2D Cropping3D", build_cropping, "cropping data_format"},
    {"Masking", build_masking, "mask_value"},
    {"Identity", build_identity, "", KERAS_3_PASSES_MASK | TAKES_LIST},
    {"ActivityRegularization", build_identity, "l1 l2", PASSES_MASK | TAKES_LIST},
    {"Dropout SpatialDropout1D SpatialDropout2D SpatialDropout3D AlphaDropout GaussianDropout GaussianNoise",
     build_identity, "", PASSES_MASK | ANY_OPTIONS | RANDOM_IN_TRAINING},
    {"StochasticDepth", build_identity, "drop_path_rate", RANDOM_IN_TRAINING},  // ConvNeXt's, from keras.applications
    {0},
};

// Layers that make one tensor of several.
#include <string.h>

#include "base/numbers.h"
#include "import/keras/layer.h"
#include "ops/normalization.h"

// Keras used to keep a step that every input has, and since 3.4 keeps one that any has.
static bool unites_masks(const LayerCall *call) { return dialect_is_at_least(call->layer->dialect, 3, 4); }

// The first releases of Keras 3 lose the masks of inputs that come in a list.
static bool loses_masks(const LayerCall *call) { return call->layer->dialect->major == 3 && !unites_masks(call); }

static bool merge_masks(LayerCall *call) {
  if (loses_masks(call)) return true;
  Node *merged = NULL;
  for (size_t i = 0; i < call->input_count; i++) {
    Node *mask = call->inputs[i].mask;
    if (!mask && unites_masks(call)) return true;
    if (!mask) continue;
    merged = merged ? op_binary(call->graph, unites_masks(call) ? MAP_MAXIMUM : MAP_MINIMUM, merged, mask) : mask;
    if (!merged) return false;
  }
  call->mask = merged;
  return true;
}

static int highest_rank(const LayerCall *call) {
  int64_t rank = 0;
  for (size_t i = 0; i < call->input_count; i++) rank = max64(rank, call->inputs[i].node->shape.rank);
  return (int)rank;
}

// An input of lower rank gains axes after the batch.
static Node *aligned_input(LayerCall *call, size_t index, int rank) {
  Node *x = call->inputs[index].node;
  while (x && x->shape.rank && x->shape.rank < rank) x = op_expand_dims(call->graph, x, 1);
  return x;
}

static Node *fold(LayerCall *call, MapFunction function) {
  if (!merge_masks(call)) return NULL;
  const int rank = highest_rank(call);
  Node *y = aligned_input(call, 0, rank);
  for (size_t i = 1; i < call->input_count; i++) y = op_binary(call->graph, function, y, aligned_input(call, i, rank));
  return y;
}

static Node *where_kept(Graph *g, Node *mask, Node *x, Node *otherwise) {
  return mask && x ? op_select(g, expand_mask(g, mask, x->shape.rank), x, otherwise) : x;
}

static Node *build_add(LayerCall *call) { return fold(call, MAP_ADD); }
static Node *build_subtract(LayerCall *call) { return fold(call, MAP_SUBTRACT); }

static Node *build_average(LayerCall *call) {
  return op_divide(call->graph, fold(call, MAP_ADD), op_real(call->graph, (double)call->input_count));
}

// Since Keras 3.4 a masked step takes no part in a product, or in the extremes below.
static Node *build_multiply(LayerCall *call) {
  Graph *g = call->graph;
  if (!unites_masks(call)) return fold(call, MAP_MULTIPLY);
  if (!merge_masks(call)) return NULL;
  const int rank = highest_rank(call);
  Node *y = NULL;
  for (size_t i = 0; i < call->input_count; i++) {
    Node *x = aligned_input(call, i, rank);
    if (call->inputs[i].mask) x = where_kept(g, call->inputs[i].mask, x, op_scalar(g, KILN_BOOL, 1));
    y = i ? op_multiply(g, y, x) : x;
  }
  return call->mask ? where_kept(g, call->mask, y, op_scalar(g, KILN_BOOL, 0)) : y;
}

static Node *fold_extreme(LayerCall *call, MapFunction function) {
  Graph *g = call->graph;
  if (!unites_masks(call)) return fold(call, function);
  const int rank = highest_rank(call);
  Node *y = aligned_input(call, 0, rank), *kept = call->inputs[0].mask;
  for (size_t i = 1; i < call->input_count && y; i++) {
    Node *mask = call->inputs[i].mask, *x = where_kept(g, mask, aligned_input(call, i, rank), y);
    y = op_binary(g, function, where_kept(g, kept, y, x), x);
    kept = mask ? op_binary(g, MAP_MAXIMUM, kept, mask) : NULL;
  }
  return merge_masks(call) ? y : NULL;
}

static Node *build_maximum(LayerCall *call) { return fold_extreme(call, MAP_MAXIMUM); }
static Node *build_minimum(LayerCall *call) { return fold_extreme(call, MAP_MINIMUM); }

// Along an axis that the masks have too, they are concatenated like the inputs.
static bool concatenate_masks(LayerCall *call, int axis, Node **parts) {
  const Node *some = NULL;
  for (size_t i = 0; i < call->input_count; i++)
    if (call->inputs[i].mask) some = call->inputs[i].mask;
  if (!some || axis >= some->shape.rank || loses_masks(call)) return merge_masks(call);
  for (size_t i = 0; i < call->input_count; i++) {
    Shape shape = some->shape;
    shape.dims[axis] = call->inputs[i].node->shape.dims[axis];
    parts[i] = call->inputs[i].mask ? call->inputs[i].mask : op_full(call->graph, KILN_BOOL, shape, 1);
  }
  return (call->mask = op_concat(call->graph, parts, (int)call->input_count, axis));
}

static Node *concatenate(LayerCall *call, const char *option) {
  const int axis = option_axis(call, option, call->inputs[0].node->shape.rank);
  Node **parts = ARENA_NEW(&call->session->arena, Node *, call->input_count);
  if (!parts || !concatenate_masks(call, axis, parts)) return NULL;
  for (size_t i = 0; i < call->input_count; i++) parts[i] = call->inputs[i].node;
  return op_concat(call->graph, parts, (int)call->input_count, axis);
}

static Node *build_concatenate(LayerCall *call) { return concatenate(call, "axis"); }

static Node *dot(LayerCall *call, const char *option, bool normalise) {
  int64_t axes[MAX_RANK] = {-1};
  if (option_list(call, option, axes) < 2) axes[1] = axes[0];
  if (call->input_count != 2) return call_refuse(call, "it takes two inputs");
  // Both have the batch as "n" and the common axis as "k". The result has the other axes of each in turn.
  char letters[2][MAX_RANK + 1] = {""}, result[2 * MAX_RANK] = "n", next = 'A';
  const double least_length = call->layer->dialect->major >= 3 ? 1e-7 : 1e-6;
  Node *operands[2];
  for (int i = 0; i < 2; i++) {
    int axis;
    operands[i] = normalise ? op_as_real(call->graph, call->inputs[i].node) : call->inputs[i].node;
    if (!operands[i] || resolve_axis(axes[i], operands[i]->shape.rank, &axis) != KILN_OK) return NULL;
    for (int j = 0; j < operands[i]->shape.rank; j++) {
      letters[i][j] = (char)(j == axis ? 'k' : j == 0 ? 'n' : next++);
      if (j && j != axis) result[strlen(result)] = letters[i][j];
    }
    if (normalise) operands[i] = op_l2_normalize(call->graph, operands[i], 1u << axis, least_length * least_length);
  }
  const char *equation = arena_printf(&call->session->arena, "%s,%s->%s", letters[0], letters[1], result);
  Node *y = equation ? op_einsum(call->graph, equation, operands, 2) : NULL;
  return y && y->shape.rank == 1 ? op_expand_dims(call->graph, y, 1) : y;
}

static Node *build_dot(LayerCall *call) { return dot(call, "axes", option_flag(call->layer, "normalize", false)); }

static Node *merge_by_concatenation(LayerCall *call) { return concatenate(call, "concat_axis"); }
static Node *merge_by_dot(LayerCall *call) { return dot(call, "dot_axes", false); }
static Node *merge_by_cosine(LayerCall *call) { return op_expand_dims(call->graph, dot(call, "dot_axes", true), 1); }

static Node *build_keras_1_merge(LayerCall *call) {
  static const struct {
    const char *mode;
    Node *(*build)(LayerCall *call);
  } modes[] = {{"sum", build_add},
               {"mul", build_multiply},
               {"ave", build_average},
               {"max", build_maximum},
               {"concat", merge_by_concatenation},
               {"dot", merge_by_dot},
               {"cos", merge_by_cosine}};
  for (size_t i = 0; i < COUNT_OF(modes); i++)
    if (option_is(call->layer, "mode", modes[i].mode)) return modes[i].build(call);
  return build_merge_by_function(call);
}

// Inception-ResNet-v2's, from keras.applications.
static Node *build_scaled_sum(LayerCall *call) {
  Graph *g = call->graph;
  if (call->input_count != 2) return call_refuse(call, "it takes two inputs");
  return op_add(g, call->inputs[0].node,
                op_multiply(g, call->inputs[1].node, op_real(g, option_real(call, "scale", 1))));
}

const LayerKind keras_merge_layers[] = {
    {"Add", build_add, "", TAKES_LIST},
    {"Subtract", build_subtract, "", TAKES_LIST},
    {"Multiply", build_multiply, "", TAKES_LIST},
    {"Average", build_average, "", TAKES_LIST},
    {"Maximum", build_maximum, "", TAKES_LIST},
    {"Minimum", build_minimum, "", TAKES_LIST},
    {"Concatenate", build_concatenate, "axis", TAKES_LIST},
    {"Dot", build_dot, "axes normalize", TAKES_LIST},
    {"Merge", build_keras_1_merge,
     "mode mode_type concat_axis dot_axes layers arguments output_shape output_shape_type output_mask_type",
     TAKES_LIST},
    {"CustomScaleLayer Custom>CustomScaleLayer", build_scaled_sum, "scale", TAKES_LIST, .hallmark = "scale"},
    {0},
};

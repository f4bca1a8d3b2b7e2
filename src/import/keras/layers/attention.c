// Attention: Luong's and Bahdanau's on given tensors, and the kinds with heads and projections of their own.
#include <math.h>

#include "import/keras/layer.h"

static Node *both(Graph *g, Node *mask, Node *other) { return mask ? op_binary(g, MAP_MINIMUM, mask, other) : other; }

// How far each query lies after each key: int32 [queries, keys].
static Node *distances(Graph *g, int64_t queries, int64_t keys) {
  return op_subtract(g, op_expand_dims(g, op_iota(g, queries), 1), op_iota(g, keys));
}

static Node *causal_mask(Graph *g, int64_t queries, int64_t keys) {
  return op_binary(g, MAP_LESS_EQUAL, op_scalar(g, KILN_INT32, 0), distances(g, queries, keys));
}

// ---- Without heads

static bool concatenates(const KerasLayer *layer) { return option_is(layer, "score_mode", "concat"); }

static WeightCount count_luong(const KerasLayer *layer) {
  return (WeightCount){(size_t)option_flag(layer, "use_scale", false) + concatenates(layer)};
}
static WeightCount count_bahdanau(const KerasLayer *layer) {
  return (WeightCount){option_flag(layer, "use_scale", true)};
}

static Node *pairwise_sums(Graph *g, Node *query, Node *key) {
  return op_add(g, op_expand_dims(g, query, -2), op_expand_dims(g, key, -3));
}

static Node *sum_features(Graph *g, Node *x) {
  return x ? op_reduce(g, REDUCE_SUM, x, 1u << x->shape.rank >> 1, false) : NULL;
}

static Node *luong_scores(LayerCall *call, Node *query, Node *key) {
  Graph *g = call->graph;
  const bool scaled = option_flag(call->layer, "use_scale", false);
  Node *x =
      concatenates(call->layer) ? pairwise_sums(g, query, key) : op_matmul(g, query, op_move_axis(g, key, -1, -2));
  if (scaled) x = op_multiply(g, x, call_weight(call, 0));
  return concatenates(call->layer)
             ? op_multiply(g, sum_features(g, op_unary(g, MAP_TANH, x)), call_weight(call, scaled))
             : x;
}

static Node *bahdanau_scores(LayerCall *call, Node *query, Node *key) {
  Graph *g = call->graph;
  Node *x = op_unary(g, MAP_TANH, pairwise_sums(g, query, key));
  return sum_features(g, call->layer->weight_count ? op_multiply(g, x, call_weight(call, 0)) : x);
}

static Node *attend(LayerCall *call, Node *(*score)(LayerCall *call, Node *query, Node *key)) {
  Graph *g = call->graph;
  if (call->input_count < 2 || call->input_count > 3)
    return call_refuse(call, "Keras's layer of this name takes two or three inputs, so this is another");
  Node *scores = score(call, call->inputs[0].node, call->inputs[call->input_count - 1].node);
  Node *mask = call_mask(call, 1);
  if (!scores) return NULL;
  if (scores->shape.rank < 2) return fail_null(KILN_ERROR_SHAPE, "its inputs have too few axes");
  if (mask && !(mask = op_expand_dims(g, mask, -2))) return NULL;
  const int rank = scores->shape.rank;
  if (option_flag(call->layer, "causal", false) || call_flag(call, "use_causal_mask"))
    if (!(mask = both(g, mask, causal_mask(g, scores->shape.dims[rank - 2], scores->shape.dims[rank - 1]))))
      return NULL;
  Node *weights = masked_softmax(g, scores, mask, 1u << (rank - 1), dialect_is_at_least(call->layer->dialect, 3, 16));
  if (call_flag(call, "return_attention_scores") && call_add_result(call, weights, NULL) != KILN_OK) return NULL;
  Node *y = op_matmul(g, weights, call->inputs[1].node);
  return call->mask ? op_select(g, op_expand_dims(g, call->mask, -1), y, op_real(g, 0)) : y;
}

static Node *build_luong(LayerCall *call) { return attend(call, luong_scores); }
static Node *build_bahdanau(LayerCall *call) { return attend(call, bahdanau_scores); }

// ---- With heads

typedef enum Projection { PROJECT_QUERY, PROJECT_KEY, PROJECT_GATE, PROJECT_VALUE, PROJECT_OUTPUT } Projection;

typedef struct Heads {
  KerasTensor query, key, value;
  int order[MAX_RANK];  // of a projection's axes: those that only batch, the heads, those attended over, the features
  int attended;         // how many are attended over
} Heads;

static WeightCount count_projections(const KerasLayer *layer) {
  return (WeightCount){(4u + option_flag(layer, "use_gate", false)) * count_kernel_and_bias(layer).trainable};
}

// Contracts the last `inputs` axes of x with the first of the kernel, as one matrix product.
static Node *project(LayerCall *call, Projection projection, Node *x, int inputs) {
  Graph *g = call->graph;
  const size_t arrays = count_kernel_and_bias(call->layer).trainable;
  const size_t index =
      (projection - (projection > PROJECT_GATE && !option_flag(call->layer, "use_gate", false))) * arrays;
  Node *kernel = call_weight(call, index);
  Node *bias = arrays > 1 ? op_reshape(g, call_weight(call, index + 1), SHAPE(-1)) : NULL;
  if (!x || !kernel || (arrays > 1 && !bias)) return NULL;
  const int kept = x->shape.rank - inputs, rank = kept + kernel->shape.rank - inputs;
  if (kernel->shape.rank <= inputs || rank > MAX_RANK || (inputs == 1 && kernel->shape.rank != 3))
    return fail_null(KILN_ERROR_SHAPE, "its kernel of %s does not fit %s", shape_text(&kernel->shape).text,
                     shape_text(&x->shape).text);
  Shape shape = SCALAR_SHAPE;
  for (int axis = 0; axis < rank; axis++)
    shape_append(&shape, axis < kept ? shape_dim(&x->shape, axis) : shape_dim(&kernel->shape, axis - kept + inputs));
  Node *matrix = op_merge_axes(g, op_merge_axes(g, kernel, inputs, kernel->shape.rank), 0, inputs);
  return op_reshape(g, op_dense(g, op_merge_axes(g, x, kept, x->shape.rank), matrix, bias), shape);
}

static bool read_heads(LayerCall *call, Heads *heads) {
  heads->query = call->inputs[0];
  heads->value = call_tensor(call, call_argument(call, "value"));
  heads->key = call_tensor(call, call_argument(call, "key"));
  if (!heads->key.node) heads->key = (KerasTensor){heads->value.node};
  const int rank = heads->query.node->shape.rank;
  if (!heads->value.node || rank < 2 || rank >= MAX_RANK || heads->value.node->shape.rank != rank ||
      heads->key.node->shape.rank != rank)
    return call_refuse(call, "it needs a query and a value of one rank");
  const Json *named = option_value(call->layer, "attention_axes");
  const uint32_t axes = named && (json_count(named) || json_kind(named) != JSON_ARRAY)
                            ? option_axes(call, "attention_axes", rank)
                            : (1u << (rank - 1)) - 2;
  if (axes >> (rank - 1)) return call_refuse(call, "it cannot attend over its features");
  int count = 0;
  for (uint32_t attended = 0; attended < 2; attended++)
    for (int axis = 0; axis < rank; axis++)
      if ((axes >> axis & 1) == attended) heads->order[count++] = axis;
  heads->order[rank] = rank;
  heads->attended = __builtin_popcount(axes);
  return true;
}

static Node *named_mask(LayerCall *call, const char *keyword, Node *otherwise) {
  const Argument *argument = call_argument(call, keyword);
  Node *mask = argument ? op_cast(call->graph, call_tensor(call, argument).node, KILN_BOOL) : otherwise;
  return mask || !argument ? mask : call_refuse(call, "%s: %s", keyword, kiln_error_message());
}

// Sets `*mask` to what broadcasts against the scores, or to NULL when nothing is masked.
static kiln_status gather_masks(LayerCall *call, const Heads *heads, int score_rank, Node **mask) {
  Graph *g = call->graph;
  const int64_t queries = heads->query.node->shape.dims[1], keys = heads->value.node->shape.dims[1];
  const int64_t window = option_integer(call, "sliding_window", 0);
  // A layer that erases the query's mask first takes it for the argument.
  Node *query = erases_masks(call->layer) ? heads->query.mask : named_mask(call, "query_mask", heads->query.mask);
  Node *value = named_mask(call, "value_mask", heads->value.mask);
  Node *key = named_mask(call, "key_mask", heads->key.mask);
  Node *given = named_mask(call, "attention_mask", NULL);
  Node *parts[6];
  size_t count = 0;
  if (query) parts[count++] = op_expand_dims(g, query, -1);
  if (value) parts[count++] = op_expand_dims(g, value, -2);
  if (key) parts[count++] = op_expand_dims(g, key, -2);
  if (given) parts[count++] = given;
  if (call_flag(call, "use_causal_mask")) parts[count++] = causal_mask(g, queries, keys);
  if (window)
    parts[count++] = op_binary(g, MAP_LESS, op_unary(g, MAP_ABS, distances(g, queries, keys)),
                               op_scalar(g, KILN_INT32, (double)window));
  *mask = NULL;
  for (size_t i = 0; i < count; i++)
    if (!(*mask = both(g, *mask, parts[i]))) return error_status();
  while (*mask && (*mask)->shape.rank < score_rank && (*mask)->shape.rank > 2 * heads->attended)
    if (!(*mask = op_expand_dims(g, *mask, -2 * heads->attended - 1))) return error_status();
  return KILN_OK;
}

// To [batch axes..., heads, attended axes..., features]. Keys and values may have one head for a group of queries'.
static Node *arrange(LayerCall *call, const Heads *heads, Node *x, int64_t head_count) {
  if (!x) return NULL;
  const int64_t own = x->shape.dims[x->shape.rank - 2];
  if (own && own < head_count) x = op_repeat(call->graph, x, -2, head_count / own);
  return op_transpose(call->graph, x, heads->order);
}

// Gives the heads' results, shaped as `query` is.
static Node *attend_with_heads(LayerCall *call, const Heads *heads, Node *query, Node *key, Node *value) {
  Graph *g = call->graph;
  if (!query || !key || !value) return NULL;
  const int end = query->shape.rank - 1, first = end - heads->attended;
  Shape pairs = SCALAR_SHAPE, result = query->shape;
  for (int axis = 0; axis < end; axis++) shape_append(&pairs, shape_dim(&query->shape, axis));
  for (int axis = first; axis < end; axis++) shape_append(&pairs, shape_dim(&key->shape, axis));
  if (pairs.rank > MAX_RANK) return call_refuse(call, "its scores are over the limit of %d axes", MAX_RANK);
  result.dims[end] = shape_last(&value->shape);

  Node *mask, *scores = op_matmul(g, op_merge_axes(g, query, first, end),
                                  op_move_axis(g, op_merge_axes(g, key, first, end), -1, -2));
  if (!scores || gather_masks(call, heads, pairs.rank, &mask) != KILN_OK) return NULL;
  // Keras zeroes a query that may see nothing only on its slower path, which dropout or asking for scores takes.
  const bool wants_scores = call_flag(call, "return_attention_scores");
  const bool clear = dialect_is_at_least(call->layer->dialect, 3, 10) &&
                     (wants_scores || option_real(call, "dropout", 0) > 0 || end != 3);
  Node *weights = masked_softmax(g, op_reshape(g, scores, pairs), mask, (1u << pairs.rank) - (1u << end), clear);
  if (wants_scores && call_add_result(call, weights, NULL) != KILN_OK) return NULL;
  return op_reshape(g, op_matmul(g, op_reshape(g, weights, scores->shape), op_merge_axes(g, value, first, end)),
                    result);
}

static Node *build_heads(LayerCall *call) {
  Graph *g = call->graph;
  Heads heads;
  Node *query = read_heads(call, &heads) ? project(call, PROJECT_QUERY, heads.query.node, 1) : NULL;
  if (!query) return NULL;
  const int64_t count = query->shape.dims[query->shape.rank - 2];
  int back[MAX_RANK];
  for (int axis = 0; axis < query->shape.rank; axis++) back[heads.order[axis]] = axis;
  query = arrange(call, &heads, op_multiply(g, query, op_real(g, 1 / sqrt((double)shape_last(&query->shape)))), count);
  Node *key = arrange(call, &heads, project(call, PROJECT_KEY, heads.key.node, 1), count);
  Node *value = arrange(call, &heads, project(call, PROJECT_VALUE, heads.value.node, 1), count);
  Node *y = op_transpose(g, attend_with_heads(call, &heads, query, key, value), back);
  if (option_flag(call->layer, "use_gate", false))
    y = op_multiply(g, y, op_unary(g, MAP_SIGMOID, project(call, PROJECT_GATE, heads.query.node, 1)));
  const KerasTensor read[] = {heads.query, heads.value, heads.key};
  for (size_t i = 0; i < COUNT_OF(read) && erases_masks(call->layer); i++)
    if (call_erase_mask(call, read[i].object) != KILN_OK) return NULL;
  return project(call, PROJECT_OUTPUT, y, 2);
}

#define PLAIN_PARAMETERS .parameters = "mask training return_attention_scores use_causal_mask"
#define HEAD_PARAMETERS \
  .parameters =         \
      "value key query_mask value_mask key_mask attention_mask return_attention_scores training use_causal_mask"
#define HEAD_OPTIONS "use_bias use_gate sliding_window flash_attention "
#define PROJECTIONS                                                                                             \
  "query_dense _query_dense key_dense _key_dense gate_dense _gate_dense value_dense _value_dense output_dense " \
  "_output_dense"

const LayerKind keras_attention_layers[] = {
    {"Attention", build_luong, "use_scale score_mode causal", TAKES_LIST | PASSES_MASK, count_luong,
     .hallmark = "use_scale", PLAIN_PARAMETERS},
    {"AdditiveAttention", build_bahdanau, "use_scale causal", TAKES_LIST | PASSES_MASK, count_bahdanau,
     .hallmark = "use_scale", PLAIN_PARAMETERS},
    {"MultiHeadAttention", build_heads,
     HEAD_OPTIONS "num_heads key_dim value_dim output_shape attention_axes query_shape key_shape value_shape",
     PASSES_MASK | ERASES_MASKS, count_projections, PROJECTIONS, .hallmark = "key_dim", HEAD_PARAMETERS},
    {"GroupedQueryAttention GroupQueryAttention", build_heads,
     HEAD_OPTIONS "head_dim num_query_heads num_key_value_heads", PASSES_MASK, count_projections, PROJECTIONS,
     HEAD_PARAMETERS},
    {0},
};

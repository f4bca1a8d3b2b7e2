// Layers that turn a feature into an index, and indices into one-hot or multi-hot vectors or counts.
#include "ops/categories.h"

#include "import/keras/layer.h"
#include "import/keras/vocabulary.h"
#include "ops/arithmetic.h"
#include "ops/checked.h"
#include "ops/fingerprint.h"

static Node *int64_of(Graph *g, int64_t value) { return op_constant(g, KILN_INT64, SCALAR_SHAPE, &value); }
static bool gives_indices(const KerasLayer *layer) { return option_is(layer, "output_mode", "int"); }

static kiln_type dtype_of(const KerasLayer *layer) {
  kiln_type type;
  return keras_type(json_get(layer->config, "dtype"), &type) ? type : KILN_FLOAT32;
}

// An index outside the depth sets nothing.
static Node *encode(LayerCall *call, Node *indices, int64_t depth, kiln_type type) {
  Graph *g = call->graph;
  if (!indices || gives_indices(call->layer)) return op_cast(g, indices, type);
  const int rank = indices->shape.rank;
  indices = op_as_indices(g, indices);
  if (option_is(call->layer, "output_mode", "one_hot")) {
    const bool is_column = rank > 1 && indices && shape_last(&indices->shape) == 1;
    return op_cast(g, op_one_hot(g, is_column ? op_squeeze(g, indices, -1) : indices, depth), type);
  }
  const Reduction reduction = option_is(call->layer, "output_mode", "count") ? REDUCE_SUM : REDUCE_MAX;
  return op_cast(g, op_reduce_axis(g, reduction, op_one_hot(g, indices, depth), rank > 1, false), type);
}

static kiln_status check_encoding(const KerasLayer *layer) {
  if (!option_is(layer, "output_mode", "int one_hot multi_hot binary count"))
    return fail(KILN_ERROR_UNSUPPORTED, "its output_mode is %.80s, and Kiln has int, one_hot, multi_hot and count",
                json_describe(option_value(layer, "output_mode")));
  return KILN_OK;
}

// Keras 2 raises an error for any index outside the tokens, and Keras 3 only when it counts a negative one.
static Node *build_category_encoding(LayerCall *call) {
  Graph *g = call->graph;
  const int64_t depth = option_integer(call, "num_tokens", 0);
  Node *x = call->inputs[0].node, *indices = op_as_indices(g, x);
  if (call->layer->dialect->major < 3)
    indices = op_checked_indices(g, indices, 0, op_size(g, depth), NULL);
  else if (!option_is(call->layer, "output_mode", "one_hot") && x->shape.rank <= 2)
    indices = op_checked(g, indices, op_not(g, op_compare(g, indices, MAP_LESS, 0)), CHECKED_INDICES, NULL);
  return encode(call, indices, depth, dtype_of(call->layer));
}

static Node *build_discretization(LayerCall *call) {
  const Json *listed = option_value(call->layer, "bin_boundaries");
  if (json_kind(listed) != JSON_ARRAY) return call_refuse(call, "the file does not hold its bin_boundaries");
  Node *buckets = op_bucketize(call->graph, call->inputs[0].node, keras_constant(call->graph, listed, KILN_FLOAT32));
  const bool is_int32 = gives_indices(call->layer) && call->layer->dialect->major >= 3;
  return encode(call, buckets, (int64_t)json_count(listed) + 1, is_int32 ? KILN_INT32 : dtype_of(call->layer));
}

// The first bin is kept for the mask's value, if there is one.
static Node *build_hashing(LayerCall *call) {
  Graph *g = call->graph;
  const int64_t bins = option_integer(call, "num_bins", 0);
  const Json *mask_value = bins > 1 ? option_value(call->layer, "mask_value") : NULL;
  Node *x = call->inputs[0].node;
  if (node_is_real(x) && call->layer->dialect->major < 3)
    return call_refuse(call, "it hashes the text of real numbers");
  Node *indices = op_hash_bucket(g, op_cast(g, x, KILN_INT64), bins - (mask_value != NULL));
  if (mask_value)
    indices = op_select(g, op_binary(g, MAP_EQUAL, x, keras_constant(g, mask_value, x->type)), int64_of(g, 0),
                        op_add(g, indices, int64_of(g, 1)));
  return encode(call, indices, bins, dtype_of(call->layer));
}

// The indices are, in order: the mask token's, those for tokens out of the vocabulary (OOV), and the vocabulary's.
static Node *index_of_unknown(LayerCall *call, Node *x, const Vocabulary *vocabulary) {
  Graph *g = call->graph;
  const int64_t count = vocabulary->first_token - vocabulary->first_oov;
  if (count <= 1) return int64_of(g, count ? vocabulary->first_oov : -1);
  Node *bucket = option_is(call->layer, "oov_method", "farmhash") ? op_hash_bucket(g, x, count)
                                                                  : op_binary(g, MAP_MODULO, x, int64_of(g, count));
  return op_add(g, bucket, int64_of(g, vocabulary->first_oov));
}

static Node *build_integer_lookup(LayerCall *call) {
  Graph *g = call->graph;
  const KerasLayer *layer = call->layer;
  Vocabulary vocabulary;
  TRY_OR_NULL(keras_read_vocabulary(call, &vocabulary));
  const int64_t count = node_elements(vocabulary.tokens);
  Node *x = op_cast(g, call->inputs[0].node, KILN_INT64);
  Node *indices = op_add(g, op_iota(g, count), int64_of(g, vocabulary.first_token));
  if (option_flag(layer, "invert", false)) {
    Node *tokens = op_find_in_table(g, x, indices, vocabulary.tokens, int64_of(g, vocabulary.oov_token));
    return vocabulary.has_mask ? op_select(g, x, tokens, int64_of(g, vocabulary.mask_token)) : tokens;
  }
  Node *found = op_find_in_table(g, x, vocabulary.tokens, indices, index_of_unknown(call, x, &vocabulary));
  if (vocabulary.has_mask)
    found = op_select(g, op_binary(g, MAP_EQUAL, x, int64_of(g, vocabulary.mask_token)),
                      int64_of(g, gives_indices(layer) ? 0 : INT32_MAX), found);
  if (vocabulary.first_token == vocabulary.first_oov)
    found = op_checked(g, found, op_compare(g, found, MAP_NOT_EQUAL, -1), CHECKED_ASSERTION, NULL);
  const int64_t depth = option_flag(layer, "pad_to_max_tokens", false) ? option_integer(call, "max_tokens", 0)
                                                                       : vocabulary.first_token + count;
  return encode(call, found, depth, layer->dialect->major >= 3 ? KILN_INT64 : dtype_of(layer));
}

const LayerKind keras_category_layers[] = {
    {"CategoryEncoding", build_category_encoding, "num_tokens output_mode", .check = check_encoding,
     .hallmark = "num_tokens"},
    {"Discretization", build_discretization, "bin_boundaries num_bins epsilon output_mode",
     ANY_WEIGHTS | KERAS_3_KEEPS_TYPES, .check = check_encoding, .hallmark = "bin_boundaries"},
    {"Hashing", build_hashing, "num_bins mask_value output_mode", KERAS_3_KEEPS_TYPES, .check = check_encoding,
     .hallmark = "num_bins"},
    {"IntegerLookup", build_integer_lookup,
     "invert max_tokens num_oov_indices oov_token mask_token output_mode pad_to_max_tokens vocabulary vocabulary_dtype "
     "vocabulary_size has_input_vocabulary oov_method",
     ANY_WEIGHTS | KERAS_3_KEEPS_TYPES, .check = check_encoding, .hallmark = "oov_token"},
    {0},
};

// The standard ops of transformers: attention, linear attention and rotary embeddings.
#include <math.h>
#include <stdlib.h>

#include "import/onnx/ops/lowering.h"
#include "ops/transformer.h"
#include "ops/unrolling.h"

// ---- Attention

enum { IN_QUERY, IN_KEY, IN_VALUE, IN_MASK, IN_PAST_KEY, IN_PAST_VALUE, IN_LENGTHS };

static Node *with_heads(OnnxCall *call, Node *x, const char *heads) {
  return x->shape.rank == 3 ? op_split_heads(call->graph, x, attr_required_int(call, heads)) : x;
}

// A mask that is too short hides the keys that it lacks.
static kiln_status read_mask(const OnnxCall *call, Size keys, Attending *attending) {
  Node *mask = call->in[IN_MASK];
  if (!mask) return KILN_OK;
  TRY(require_rank(mask, 1, 4));
  int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
  SizeTable *sizes = call->graph->sizes;
  const bool is_bool = mask->type == KILN_BOOL;
  after[mask->shape.rank - 1] = size_maximum(sizes, size_subtract(sizes, keys, shape_last(&mask->shape)), 0);
  mask = op_pad(call->graph, is_bool ? mask : op_as_real(call->graph, mask), before, after, PAD_CONSTANT,
                is_bool ? 0 : -INFINITY);
  *(is_bool ? &attending->mask : &attending->bias) = mask;
  return mask ? KILN_OK : error_status();
}

// The queries are the last of the keys that count, and those are all of them unless their number is given.
static kiln_status limit_reach(OnnxCall *call, Size queries, Size keys, Attending *attending) {
  Graph *graph = call->graph;
  Node *offset = op_size(graph, call->in[IN_PAST_KEY] ? call->in[IN_PAST_KEY]->shape.dims[2] : 0);
  if (call->in[IN_LENGTHS]) {
    Node *lengths = op_append_axes(graph, op_as_indices(graph, call->in[IN_LENGTHS]), 4);
    TRY(attending_also_only(graph, attending, op_binary(graph, MAP_LESS, op_iota(graph, keys), lengths)));
    offset = op_subtract(graph, lengths, op_size(graph, queries));
  }
  const int64_t left = attr_int(call, "left_window_size", -1);
  const int64_t right = attr_int(call, "is_causal", 0) ? 0 : attr_int(call, "right_window_size", -1);
  if (left < 0 && right < 0) return KILN_OK;
  Node *distances = op_key_distances(graph, queries, keys, offset);
  if (right >= 0)
    TRY(attending_also_only(graph, attending, op_compare(graph, distances, MAP_LESS_EQUAL, (double)right)));
  if (left < 0) return KILN_OK;
  return attending_also_only(graph, attending, op_binary(graph, MAP_LESS_EQUAL, op_size(graph, -left), distances));
}

static Node *lower_attention(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *query = with_heads(call, call->in[IN_QUERY], "q_num_heads"), *cached[2], *stages[STAGE_COUNT];
  for (int i = 0; i < 2; i++) {
    Node *past = call->in[IN_PAST_KEY + i], *own = with_heads(call, call->in[IN_KEY + i], "kv_num_heads");
    cached[i] = past ? op_concat(graph, (Node *[]){past, own}, 2, 2) : own;
    TRY_OR_NULL(require_rank(cached[i], 4, 4));
    TRY_OR_NULL(onnx_give(call, 1 + i, cached[i]));
  }
  TRY_OR_NULL(require_rank(query, 4, 4));
  const bool may_hide_all = call->in[IN_MASK] || call->in[IN_LENGTHS] || attr_int(call, "left_window_size", -1) >= 0;
  Attending attending = {attr_real(call, "scale", 0), fmax(attr_real(call, "softcap", 0), 0), .masked_score = -INFINITY,
                         .zeroes_empty_rows = may_hide_all};
  if (attr_real(call, "scale", 1) == 0) query = op_scale(graph, query, 0);
  const int64_t stage = attr_int(call, "qk_matmul_output_mode", STAGE_SCALED);
  if (stage < 0 || stage >= STAGE_COUNT) return fail_null(KILN_ERROR_FORMAT, "its qk_matmul_output_mode is unknown");
  TRY_OR_NULL(read_mask(call, cached[0]->shape.dims[2], &attending));
  TRY_OR_NULL(limit_reach(call, call->in[IN_QUERY]->shape.dims[call->in[IN_QUERY]->shape.rank - 2],
                          cached[0]->shape.dims[2], &attending));
  Node *y = op_attend(graph, query, cached[0], cached[1], &attending, stages);
  if (!y || onnx_give(call, 3, stages[stage]) != KILN_OK) return NULL;
  return call->in[IN_QUERY]->shape.rank == 3 ? op_merge_heads(graph, y) : y;
}

// ---- Linear attention

// Each is [n, steps, heads, size], except that the last two may be NULL and may broadcast.
typedef struct Tokens {
  Node *query, *key, *value, *decay, *rate;
} Tokens;

static Node *token_at(Graph *graph, Node *x, int64_t step, int new_axis) {
  return op_expand_dims(graph, op_index(graph, x, 1, step), new_axis);
}

// The state is [n, heads, key size, value size].
static Node *next_state(Graph *graph, const Tokens *tokens, int64_t step, Node *state) {
  Node *update = token_at(graph, tokens->value, step, 2);
  if (tokens->decay)
    state = op_multiply(graph, state, op_unary(graph, MAP_EXP, token_at(graph, tokens->decay, step, 3)));
  if (tokens->rate)
    update = op_multiply(graph, token_at(graph, tokens->rate, step, 3),
                         op_subtract(graph, update, op_matmul(graph, token_at(graph, tokens->key, step, 2), state)));
  return op_add(graph, state, op_multiply(graph, token_at(graph, tokens->key, step, 3), update));
}

static kiln_status read_tokens(OnnxCall *call, Tokens *tokens) {
  enum { GATED = 1, DELTA = 2 };
  static const int rules[] = {GATED | DELTA, 0, GATED, DELTA};
  Graph *graph = call->graph;
  int rule;
  TRY(attr_choice(call, "update_rule", (const char *const[]){"gated_delta", "linear", "gated", "delta", NULL}, &rule));
  if (!call->in[4] != !(rules[rule] & GATED) || !call->in[5] != !(rules[rule] & DELTA))
    return fail(KILN_ERROR_FORMAT, "its decay and beta do not suit its update_rule");
  for (int i = 0; i < 6; i++)
    if (i != 3 && call->in[i]) TRY(require_rank(call->in[i], 3, 3));
  const int64_t key_heads = attr_required_int(call, "kv_num_heads"), value_heads = attr_int(call, "v_num_heads", 0);
  const int64_t heads = value_heads ? value_heads : key_heads;
  if (key_heads < 1 || heads < 1 || heads % key_heads) return fail(KILN_ERROR_SHAPE, "its numbers of heads do not fit");
  Node *query = op_split_axis(graph, call->in[0], 2, attr_required_int(call, "q_num_heads"), true);
  *tokens = (Tokens){op_repeat(graph, query, 2, heads / key_heads),
                     op_repeat(graph, op_split_axis(graph, call->in[1], 2, key_heads, true), 2, heads / key_heads),
                     op_split_axis(graph, call->in[2], 2, heads, true),
                     call->in[4] ? op_split_axis(graph, call->in[4], 2, heads, true) : NULL,
                     call->in[5] ? op_expand_dims(graph, call->in[5], 3) : NULL};
  const bool is_whole =
      tokens->query && tokens->key && tokens->value && !tokens->decay == !call->in[4] && !tokens->rate == !call->in[5];
  return is_whole ? KILN_OK : error_status();
}

// The states after each step, as [n, steps, heads, key size, value size]. The last is left in `state`.
static Node *run_steps(Graph *graph, const Tokens *tokens, Node **state) {
  const int64_t steps = tokens->key->shape.dims[1];
  if (steps == 0) return op_slice(graph, op_expand_dims(graph, *state, 1), 1, 0, 0);
  Node **states = room_for_steps(steps);
  if (!states) return NULL;
  for (int64_t step = 0; step < steps; step++) *state = states[step] = next_state(graph, tokens, step, *state);
  Node *all = op_stack(graph, states, (int)steps, 1);
  free(states);
  return all;
}

static Node *lower_linear_attention(OnnxCall *call) {
  Graph *graph = call->graph;
  Tokens tokens;
  int64_t size;
  TRY_OR_NULL(read_tokens(call, &tokens));
  TRY_OR_NULL(fixed_axis_size(tokens.key, 3, &size));
  const Shape *values = &tokens.value->shape;
  const Shape shape = {4, values->batched & 1, {values->dims[0], values->dims[2], size, values->dims[3]}};
  Node *state = call->in[3] ? call->in[3] : op_full(graph, KILN_FLOAT32, shape, 0);
  Node *states = run_steps(graph, &tokens, &state);
  TRY_OR_NULL(onnx_give(call, 1, state));
  TRY_OR_NULL(onnx_give(call, 2, states));
  Node *y = op_matmul(graph, op_split_axis(graph, tokens.query, 2, values->dims[2], true), states);
  const double scale = attr_real(call, "scale", 0);
  return op_scale(graph, op_merge_axes(graph, y, 2, 5), scale != 0 ? scale : 1 / sqrt((double)size));
}

// ---- Rotary embeddings

// The caches have a row for each position, or with no positions, for each token.
static Node *rotate(OnnxCall *call, Node *const caches[2], Node *positions, int64_t heads) {
  Graph *graph = call->graph;
  Node *x = call->in[0], *angles[2];
  const bool is_packed = x->shape.rank == 3;
  const int64_t turned = attr_int(call, "rotary_embedding_dim", 0);
  x = is_packed ? op_split_axis(graph, x, 2, heads, true) : x;
  TRY_OR_NULL(require_rank(x, 4, 4));
  for (int i = 0; i < 2; i++) {
    angles[i] = positions ? op_look_up(graph, caches[i], positions, 0, 0, call->scope->only_if) : caches[i];
    angles[i] =
        op_slice(graph, angles[i], -1, 0, size_floor_divide(graph->sizes, turned ? turned : x->shape.dims[3], 2));
    angles[i] = op_expand_dims(graph, angles[i], is_packed ? -2 : -3);
  }
  x = op_rotate_pairs(graph, x, angles[0], angles[1], attr_int(call, "interleaved", 0));
  return is_packed ? op_merge_axes(graph, x, 2, 4) : x;
}

static Node *lower_rotary(OnnxCall *call) {
  return rotate(call, call->in + 1, call->in[3], attr_int(call, "num_heads", 0));
}

// In ONNX Runtime's form a single position is that of the first token, and the caches may tell the size of a head.
static Node *lower_runtime_rotary(OnnxCall *call) {
  Graph *graph = call->graph;
  Node *x = call->in[0], *positions = call->in[1];
  Size length;
  int64_t heads = attr_int(call, "num_heads", 0), pairs;
  if (attr_int(call, "is_packed_batching", 0))
    return fail_null(KILN_ERROR_UNSUPPORTED, "packed batching is not supported");
  TRY_OR_NULL(axis_size(x, -2, &length));
  TRY_OR_NULL(fixed_axis_size(call->in[2], -1, &pairs));
  if (positions->shape.rank < 2) positions = op_add(graph, op_iota(graph, length), onnx_scalar(graph, positions));
  if (!heads && pairs) heads = size_floor_divide(graph->sizes, shape_last(&x->shape), 2 * pairs);
  return positions ? rotate(call, call->in + 2, positions, heads) : NULL;
}

const OnnxOp onnx_attention_ops[] = {
    {"Attention", 23, 3, 7, lower_attention,
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision left_window_size "
     "right_window_size"},
    {"LinearAttention", 27, 3, 6, lower_linear_attention,
     "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads"},
    {"RotaryEmbedding", 23, 3, 4, lower_rotary, "interleaved num_heads rotary_embedding_dim"},
    {"com.microsoft.RotaryEmbedding", 1, 4, 4, lower_runtime_rotary,
     "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
    {0}};

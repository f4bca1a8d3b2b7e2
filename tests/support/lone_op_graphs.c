// The generators of graphs around one op.
#include "support/lone_op_graphs.h"

#include <float.h>
#include <math.h>

#include "base/random.h"
#include "graph/attention.h"
#include "ops/ops.h"

typedef struct Maker {
  Graph *graph;
  Random random;
  kiln_type type;
  int64_t longest;
  bool free_lengths;
} Maker;

static int64_t from_to(Maker *m, int64_t low, int64_t high) { return random_between(&m->random, low, high); }
static bool chance(Maker *m, int in) { return from_to(m, 1, in) == 1; }
#define ONE_OF(m, ...) ((const int64_t[]){__VA_ARGS__}[from_to((m), 0, DIMS_COUNT(__VA_ARGS__) - 1)])

static Node *new_input(Maker *m, kiln_type type, Shape shape) {
  const char *name = arena_printf(&m->graph->arena, "input_%zu", m->graph->inputs.count);
  return name ? graph_add_input(m->graph, name, type, &shape) : NULL;
}

static Size length(Maker *m, const char *name, int64_t value) {
  return m->free_lengths ? size_symbol(m->graph->sizes, name) : value;
}

static Node *in_own_type(const Maker *m, Node *x) {
  static const float scale = 1.0f / 16;
  if (x) x->type = m->type;
  if (x && m->type == KILN_INT8) x->quantization = (Quantization){&scale, 1, -5};
  return x;
}

// Ports are float32, so another type needs a node between.
static Node *tokens(Maker *m, Shape shape, Size count, int64_t width) {
  shape.dims[shape.rank - 2] = count;
  shape.dims[shape.rank - 1] = width;
  return in_own_type(m, op_unary(m->graph, MAP_NEGATE, new_input(m, KILN_FLOAT32, shape)));
}

// Its elements are multiples of `step`, up to 8 of them.
static Node *new_constant(Maker *m, kiln_type type, Shape shape, double step) {
  void *data;
  Node *constant = graph_add_constant(m->graph, type, &shape, &data);
  for (size_t i = 0; constant && i < (size_t)node_elements(constant); i++)
    node_store(constant, &(double){(double)from_to(m, -8, 8) * step}, i, 1, data);
  return constant;
}

// ---- Attention

static Node *channels(const Maker *m, Node *x, int64_t first, int64_t count) {
  return in_own_type(m, op_slice(m->graph, x, -1, first, count));
}

// Each axis may broadcast. A mask that is the same for all keys leaves half of the queries none.
static Node *modifier(Maker *m, Shape shape, float masked_score) {
  for (int axis = 0; axis < shape.rank; axis++)
    if (chance(m, axis == shape.rank - 1 ? 4 : 2)) shape_set(&shape, axis, (Dim){1, false});
  if (!shape.batched && !shape_has_free_size(&shape))
    return new_constant(m, chance(m, 2) ? KILN_FLOAT16 : KILN_FLOAT32, shape, 0.25);
  Node *mask = new_input(m, KILN_BOOL, shape);
  if (!chance(m, 3)) return mask;
  return op_select(m->graph, mask, op_real(m->graph, 0), op_real(m->graph, masked_score));
}

static Node *attention(Maker *m, bool aligned) {
  static const float masked_scores[] = {-1e9f, -1e9f, -INFINITY, -FLT_MAX, -8};
  const int64_t key_heads = from_to(m, 1, 2), heads = key_heads * ONE_OF(m, 1, 1, 3);
  const int64_t size =
      aligned || chance(m, 2) ? ONE_OF(m, 8, 32, 40, 64, 64, 64, 80, 128, 160, 256) : ONE_OF(m, 1, 5, 20, 250);
  const int64_t value_size = chance(m, 4) ? ONE_OF(m, 16, 72, aligned ? 24 : 3) : size;
  const int64_t queries = length(m, "Q", chance(m, 8) ? 1 : from_to(m, 1, m->longest));
  const int64_t keys =
      chance(m, 2) ? queries : length(m, "K", chance(m, 6) ? from_to(m, 0, 1) : from_to(m, 1, m->longest));
  const Shape shape = chance(m, 4) ? BATCHED_SHAPE(1, 2, 1, 1) : BATCHED_SHAPE(from_to(m, 1, 2), 1, 1);
  const int64_t widths[] = {heads * size, key_heads * size, key_heads * value_size};
  Node *inputs[ATTENTION_MODIFIERS + MAX_SCORE_MODIFIERS];
  Node *fused = queries == keys && chance(m, 2) ? tokens(m, shape, keys, widths[0] + widths[1] + widths[2]) : NULL;
  for (int64_t i = 0, first = 0; i < ATTENTION_MODIFIERS; first += widths[i++])
    inputs[i] = fused ? channels(m, fused, first, widths[i]) : tokens(m, shape, i ? keys : queries, widths[i]);
  const AttentionAttributes attributes = {(int32_t)heads,
                                          (int32_t)key_heads,
                                          2 / sqrtf((float)size),
                                          chance(m, 3),
                                          masked_scores[from_to(m, 0, COUNT_OF(masked_scores) - 1)],
                                          chance(m, 2)};
  Node description = {OP_ATTENTION, .as.attention = attributes, .inputs = inputs, .input_count = ATTENTION_MODIFIERS};
  if (!inputs[0] || !inputs[1] || !inputs[2]) return NULL;
  for (int64_t left = ONE_OF(m, 0, 0, 1, 1, 2, 3); left > 0; left--)
    inputs[description.input_count++] = modifier(m, attention_scores_shape(&description), attributes.masked_score);
  Node *result = graph_add(m->graph, &description);
  return m->type == KILN_INT8 || chance(m, 8) ? result : in_own_type(m, result);
}

// ---- The others

static Node *moments(Maker *m) {
  const int64_t groups = ONE_OF(m, 1, 2, 3, 8, 32, 40), width = groups * ONE_OF(m, 1, 1, 2, 4, 10);
  Node *x = tokens(m, BATCHED_SHAPE(from_to(m, 1, 3), 1, 1), length(m, "P", from_to(m, 1, m->longest)), width);
  // The result is compared as a whole, so the large mean is taken off again.
  const double offset = m->type == KILN_INT8 || chance(m, 2) ? 0 : 32;
  if (offset) x = in_own_type(m, op_add(m->graph, x, op_real(m->graph, offset)));
  Node *result =
      graph_add(m->graph, &(Node){OP_MOMENTS, .as.moments = {(int32_t)groups, 0.125f}, .inputs = &x, .input_count = 1});
  return op_subtract(m->graph, result, op_real_literal(m->graph, SHAPE(1, 2, 1), (double[]){offset, 0}));
}

static Node *direction(Maker *m, RecurrentAttributes attributes, Node *projected, Node *mask) {
  if (!projected) return NULL;
  const int64_t width = shape_last(&projected->shape), units = width / cell_gates(attributes.cell);
  Node *inputs[] = {
      projected, new_constant(m, m->type, SHAPE(units, width), 0.125 / sqrt((double)units)),
      new_constant(m, KILN_FLOAT32, SHAPE(width), 0.0625),
      new_input(m, KILN_FLOAT32, BATCHED_SHAPE(projected->shape.dims[0], cell_states(attributes.cell), units)), mask};
  return in_own_type(m, graph_add(m->graph, &(Node){OP_RECURRENT, .as.recurrent = attributes, .inputs = inputs,
                                                    .input_count = RECURRENT_MASK + (mask != NULL)}));
}

// Both directions take their projections from one tensor, as they do from sibling GEMMs.
static Node *recurrence(Maker *m) {
  RecurrentAttributes attributes = {ONE_OF(m, CELL_LSTM, CELL_LSTM, CELL_GRU_RESET_AFTER, CELL_SIMPLE),
                                    {MAP_TANH},
                                    chance(m, 4) ? (Map){MAP_HARD_SIGMOID, 0.2f, 0.5f} : (Map){MAP_SIGMOID},
                                    chance(m, 2)};
  const int64_t units = chance(m, 3) ? m->longest : from_to(m, 1, m->longest),
                width = units * cell_gates(attributes.cell);
  const int64_t samples = ONE_OF(m, 1, 3, 8, 19), directions = from_to(m, 1, 2);
  const Size steps = length(m, "T", from_to(m, 1, 9));
  Node *projected = tokens(m, BATCHED_SHAPE(samples, 1, 1), steps, directions * width);
  Node *mask = chance(m, 2) ? new_input(m, KILN_BOOL, BATCHED_SHAPE(samples, steps)) : NULL, *results[2];
  for (int i = 0; i < directions; i++, attributes.reverse ^= 1)
    results[i] = direction(m, attributes, channels(m, projected, i * width, width), mask);
  return in_own_type(m, op_concat(m->graph, results, (int)directions, -1));
}

static Node *matmul(Maker *m) {
  const int64_t unit = ONE_OF(m, 1, 2, 8), samples = from_to(m, 1, 3);
  const int64_t depth = unit * from_to(m, 1, m->longest / unit), columns = unit * from_to(m, 1, m->longest / unit);
  Node *x = tokens(m, BATCHED_SHAPE(1, samples, 1, 1), length(m, "R", from_to(m, 1, m->longest)), depth);
  const Shape shape = BATCHED_SHAPE(1, chance(m, 3) ? 1 : samples, 1, 1);
  Node *y = chance(m, 2) ? tokens(m, shape, depth, columns)
                         : in_own_type(m, op_move_axis(m->graph, tokens(m, shape, columns, depth), -1, -2));
  return in_own_type(m, graph_add(m->graph, &(Node){OP_MATMUL, .inputs = (Node *[]){x, y}, .input_count = 2}));
}

static kiln_status build(Maker *m, LoneOp op) {
  TRY(graph_begin_layer(m->graph, "lone"));
  Node *result = op == LONE_MOMENTS      ? moments(m)
                 : op == LONE_RECURRENCE ? recurrence(m)
                 : op == LONE_MATMUL     ? matmul(m)
                                         : attention(m, op == LONE_ALIGNED_ATTENTION);
  TRY(graph_add_output(m->graph, "result",
                       graph_add(m->graph, &(Node){OP_CAST, KILN_FLOAT32, .inputs = &result, .input_count = 1})));
  TRY(graph_tidy(m->graph));
  return graph_verify(m->graph);
}

Graph *lone_op_graph(LoneOp op, uint64_t seed, kiln_type type, int64_t longest, bool free_lengths) {
  Maker maker = {graph_create(), {seed}, type, longest, free_lengths};
  if (maker.graph && build(&maker, op) == KILN_OK) return maker.graph;
  graph_free(maker.graph);
  return NULL;
}

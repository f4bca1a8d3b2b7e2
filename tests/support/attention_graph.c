// The generator of attention graphs.
#include "support/attention_graph.h"

#include <float.h>
#include <math.h>

#include "base/random.h"
#include "graph/attention.h"
#include "ops/ops.h"

typedef struct Maker {
  Graph *graph;
  Random random;
  kiln_type type;
} Maker;

static int64_t from_to(Maker *m, int64_t low, int64_t high) { return random_between(&m->random, low, high); }
static bool chance(Maker *m, int in) { return from_to(m, 1, in) == 1; }
#define ONE_OF(m, ...) ((const int64_t[]){__VA_ARGS__}[from_to((m), 0, DIMS_COUNT(__VA_ARGS__) - 1)])

static Node *new_input(Maker *m, kiln_type type, Shape shape) {
  const char *name = arena_printf(&m->graph->arena, "input_%zu", m->graph->inputs.count);
  return name ? graph_add_input(m->graph, name, type, &shape) : NULL;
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

static Node *channels(const Maker *m, Node *x, int64_t first, int64_t count) {
  return in_own_type(m, op_slice(m->graph, x, -1, first, count));
}

// Each axis may broadcast. A mask that is the same for all keys leaves half of the queries none.
static Node *modifier(Maker *m, Shape shape, float masked_score) {
  for (int axis = 0; axis < shape.rank; axis++)
    if (chance(m, axis == shape.rank - 1 ? 4 : 2)) shape_set(&shape, axis, (Dim){1, false});
  if (!shape.batched) {
    void *data;
    Node *bias = graph_add_constant(m->graph, chance(m, 2) ? KILN_FLOAT16 : KILN_FLOAT32, &shape, &data);
    for (size_t i = 0; bias && i < (size_t)node_elements(bias); i++)
      node_store(bias, &(double){(double)from_to(m, -8, 8) / 4}, i, 1, data);
    return bias;
  }
  Node *mask = new_input(m, KILN_BOOL, shape);
  if (!chance(m, 3)) return mask;
  return op_select(m->graph, mask, op_real(m->graph, 0), op_real(m->graph, masked_score));
}

static kiln_status build(Maker *m, int64_t longest, bool aligned) {
  static const float masked_scores[] = {-1e9f, -1e9f, -INFINITY, -FLT_MAX, -8};
  TRY(graph_begin_layer(m->graph, "attention"));
  const int64_t key_heads = from_to(m, 1, 2), heads = key_heads * ONE_OF(m, 1, 1, 3);
  const int64_t size =
      aligned || chance(m, 2) ? ONE_OF(m, 8, 32, 40, 64, 64, 64, 80, 128, 160, 256) : ONE_OF(m, 1, 5, 20, 250);
  const int64_t value_size = chance(m, 4) ? ONE_OF(m, 16, 72, aligned ? 24 : 3) : size;
  const int64_t queries = chance(m, 8) ? 1 : from_to(m, 1, longest);
  const int64_t keys = chance(m, 2) ? queries : chance(m, 8) ? 1 : from_to(m, 1, longest);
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
  if (!inputs[0] || !inputs[1] || !inputs[2]) return error_status();
  for (int64_t left = ONE_OF(m, 0, 0, 1, 1, 2, 3); left > 0; left--)
    inputs[description.input_count++] = modifier(m, attention_scores_shape(&description), attributes.masked_score);
  Node *result = graph_add(m->graph, &description);
  if (m->type != KILN_INT8) in_own_type(m, result);
  TRY(graph_add_output(m->graph, "result",
                       graph_add(m->graph, &(Node){OP_CAST, KILN_FLOAT32, .inputs = &result, .input_count = 1})));
  TRY(graph_tidy(m->graph));
  return graph_verify(m->graph);
}

Graph *attention_graph(uint64_t seed, kiln_type type, int64_t longest, bool aligned) {
  Maker maker = {graph_create(), {seed}, type};
  if (maker.graph && build(&maker, longest, aligned) == KILN_OK) return maker.graph;
  graph_free(maker.graph);
  return NULL;
}

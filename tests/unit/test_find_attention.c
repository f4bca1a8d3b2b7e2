// Attention that is spelled in seeded ways, with axes of size 1 everywhere, keeps its values when it becomes one op.
#include <math.h>

#include "backends/reference/reference.h"
#include "base/random.h"
#include "ops/ops.h"
#include "passes/passes.h"
#include "support/backend_check.h"
#include "support/op_graph.h"
#include "support/testing.h"

typedef struct Speller {
  Graph *graph;
  Random random;
} Speller;

static int64_t from_to(Speller *s, int64_t low, int64_t high) { return random_between(&s->random, low, high); }
static bool chance(Speller *s, int in) { return from_to(s, 1, in) == 1; }

static Node *input(Speller *s, kiln_type type, Shape shape) {
  return graph_add_input(s->graph, arena_printf(&s->graph->arena, "x%zu", s->graph->inputs.count), type, &shape);
}

// [N, 2, heads, tokens, size], of which any leading axis may broadcast.
static Node *operand(Speller *s, int64_t heads, int64_t tokens, int64_t size, bool may_broadcast) {
  Graph *g = s->graph;
  const int64_t own = may_broadcast && heads % 2 == 0 && chance(s, 2) ? heads / 2 : heads;
  const int64_t windows = may_broadcast && chance(s, 6) ? 1 : 2;
  Node *x;
  if (chance(s, 3)) {
    x = input(s, KILN_FLOAT32, BATCHED_SHAPE(1, windows, own, tokens, size));
  } else if (chance(s, 2)) {
    x = op_move_axis(g, input(s, KILN_FLOAT32, BATCHED_SHAPE(1, windows, tokens, own, size)), 3, 2);
  } else {
    Node *fused = op_reshape(g, input(s, KILN_FLOAT32, BATCHED_SHAPE(1, windows, tokens, 3 * own * size)),
                             BATCHED_SHAPE(1, windows, tokens, 3, own, size));
    x = op_index(g, op_transpose(g, fused, (int[]){3, 0, 1, 4, 2, 5}), 0, from_to(s, 0, 2));
  }
  if (chance(s, 4)) x = op_multiply(g, x, op_real(g, 0.5));
  // Tiled heads are not in the order of grouped ones.
  return chance(s, 4) ? op_tile(g, x, (Dim[]){{1}, {1}, {heads / own}, {1}, {1}}) : op_repeat(g, x, 2, heads / own);
}

static Shape with_broadcasts(Speller *s, Shape shape) {
  for (int axis = 0; axis < shape.rank; axis++)
    if (chance(s, 2)) shape_set(&shape, axis, (Dim){1, false});
  return shape;
}

static Node *mask_for(Speller *s, const Shape *scores) {
  Graph *g = s->graph;
  Node *queries = op_expand_dims(g, op_iota(g, scores->dims[scores->rank - 2]), 1);
  Node *causal = op_binary(g, chance(s, 4) ? MAP_LESS : MAP_LESS_EQUAL, op_iota(g, shape_last(scores)), queries);
  Shape shape = with_broadcasts(s, *scores);
  if (shape.dims[0] > 1 || shape.batched) shape_set(&shape, 0, shape_dim(scores, 0));
  Node *mask = chance(s, 3) ? causal : input(s, KILN_BOOL, shape);
  return chance(s, 3) ? op_binary(g, MAP_MINIMUM, mask, mask_for(s, scores)) : mask;
}

static Node *swapped(Speller *s, Node *x) { return op_move_axis(s->graph, x, -1, -2); }

// Leading axes are merged for the step, or keys come before queries in it. `*mask` receives a mask that was applied
// last.
static Node *modified(Speller *s, Node *scores, float masked_score, Node **mask) {
  Graph *g = s->graph;
  const Shape shape = scores->shape;
  const bool swaps = chance(s, 4), merges = chance(s, 4);
  if (swaps) scores = swapped(s, scores);
  const Shape unmerged = scores->shape;
  if (merges) scores = op_merge_axes(g, scores, 0, (int)from_to(s, 2, 3));
  Node *own = NULL, *fill = op_real(g, masked_score);
  switch (from_to(s, 0, 4)) {
    case 0: scores = op_divide(g, scores, op_real(g, 2)); break;
    case 1: scores = op_add(g, input(s, KILN_FLOAT32, with_broadcasts(s, scores->shape)), scores); break;
    case 2: scores = op_add(g, scores, op_select(g, mask_for(s, &scores->shape), op_real(g, 0), fill)); break;
    case 3: scores = op_select(g, own = mask_for(s, &scores->shape), scores, fill); break;
    default: scores = op_select(g, mask_for(s, &scores->shape), fill, scores);
  }
  *mask = swaps || merges ? NULL : own;
  scores = op_reshape(g, scores, unmerged);
  return op_reshape(g, swaps ? swapped(s, scores) : scores, shape);
}

static Node *product(Speller *s, Node *x, Node *y) {
  return chance(s, 3) ? swapped(s, op_matmul(s->graph, swapped(s, y), swapped(s, x))) : op_matmul(s->graph, x, y);
}

static Node *attention(Speller *s) {
  static const float masked_scores[] = {-1e9f, -INFINITY, -3};
  Graph *g = s->graph;
  const int64_t heads = 1 << from_to(s, 0, 2), queries = from_to(s, 1, 3), size = from_to(s, 1, 3);
  const int64_t keys = chance(s, 2) ? queries : from_to(s, 1, 4);
  const float masked_score = masked_scores[from_to(s, 0, 2)];
  Node *q = operand(s, heads, queries, size, false), *k = operand(s, heads, keys, size, true), *mask = NULL;
  Node *scores = product(s, q, swapped(s, k));
  for (int64_t left = from_to(s, 0, 3); scores && left > 0; left--) scores = modified(s, scores, masked_score, &mask);
  Node *weights = op_softmax(g, scores, 1u << 4, false), *zero = op_real(g, 0);
  if (!weights) return NULL;
  if (!mask && chance(s, 6)) mask = mask_for(s, &weights->shape);
  if (mask && chance(s, 2))
    weights =
        chance(s, 2) ? op_select(g, mask, weights, zero) : op_multiply(g, weights, op_cast(g, mask, KILN_FLOAT32));
  else if (chance(s, 6))
    weights = op_select(g, op_binary(g, MAP_NOT_EQUAL, weights, weights), zero, weights);
  return product(s, weights, operand(s, heads, keys, from_to(s, 1, 3), true));
}

TEST(the_op_gives_what_its_spelling_gives) {
  const Seeds seeds = sweep_seeds(1500);
  uint64_t found = 0;
  for (uint64_t seed = seeds.first; seed < seeds.end; seed++) {
    Speller s = {graph_create(), {seed}};
    Samples samples;
    assert_ok(graph_add_output(s.graph, "y", attention(&s)));
    assert_ok(graph_tidy(s.graph));
    assert_ok(samples_create(s.graph, 2, seed, &samples));
    if (passes_optimise(s.graph, KILN_PRECISION_FP32) != KILN_OK ||
        passes_prepare_for_engine(s.graph, KILN_PRECISION_FP32) != KILN_OK)
      fail_msg("seed %d: %s", (int)seed, kiln_error_message());
    for (size_t i = 0; i < s.graph->nodes.count; i++) found += s.graph->nodes.items[i]->op == OP_ATTENTION;
    Graph *batched = graph_copy(s.graph, 2);
    const void *inputs[32];
    for (size_t i = 0; i < batched->inputs.count && i < COUNT_OF(inputs); i++)
      inputs[i] = samples.request.inputs[i].data;
    assert_ok(reference_run(batched, inputs, &(void *){samples.request.outputs[0].data}, NULL));
    if (samples_compare(&samples, 1e-5) != KILN_OK) fail_msg("seed %d: %s", (int)seed, kiln_error_message());
    graph_free(batched);
    samples_free(&samples);
    graph_free(s.graph);
  }
  print_message("%d of the spellings became the op\n", (int)found);
  assert_true(found >= (seeds.end - seeds.first) * 3 / 4);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(the_op_gives_what_its_spelling_gives)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

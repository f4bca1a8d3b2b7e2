// Narrowing must change no value. Random arithmetic in the wide types runs through the reference before and after it.
#include <math.h>

#include "backends/reference/reference.h"
#include "base/random.h"
#include "ops/ops.h"
#include "passes/passes.h"
#include "support/testing.h"

enum { SEEDS = 4000, STEPS = 5, LENGTH = 8 };

typedef struct Maker {
  Graph *graph;
  Random random;
  kiln_type wide;
  Node *made[STEPS + 1];
  int count;
} Maker;

#define PICK(maker, Type, ...) \
  ((const Type[]){             \
      __VA_ARGS__}[random_between(&(maker)->random, 0, (int64_t)COUNT_OF(((const Type[]){__VA_ARGS__})) - 1)])

// The numbers lie on both sides of the ends of int32, and of float32's digits.
static Node *operand(Maker *m) {
  if (PICK(m, bool, false, true)) return m->made[random_between(&m->random, 0, m->count - 1)];
  return op_scalar(
      m->graph, m->wide,
      PICK(m, double, 0, 1, -1, 0.1, 3, -7, 255, 65536, 0x1p23, 0x1p24 + 1, INT32_MAX, INT32_MIN, 0x1p31, 0x1p40));
}

static Node *add_map(Maker *m, Node *x) {
  const MapFunction function =
      PICK(m, MapFunction, MAP_NEGATE, MAP_ABS, MAP_SIGN, MAP_ADD, MAP_SUBTRACT, MAP_MULTIPLY, MAP_DIVIDE,
           MAP_FLOOR_DIVIDE, MAP_REMAINDER, MAP_MODULO, MAP_MINIMUM, MAP_MAXIMUM, MAP_BIT_AND, MAP_BIT_XOR);
  if (node_is_real(x) && (function == MAP_BIT_AND || function == MAP_BIT_XOR)) return op_unary(m->graph, MAP_FLOOR, x);
  Node *y = operand(m);
  const bool swaps = function_info(function)->operands == 2 && PICK(m, bool, false, true);
  return op_binary(m->graph, function, swaps ? y : x, swaps ? x : y);
}

static Node *add_step(Maker *m, Node *x) {
  Graph *graph = m->graph;
  switch (random_between(&m->random, 0, 9)) {
    case 0: return op_select(graph, op_binary(graph, MAP_LESS, x, operand(m)), x, m->made[0]);
    case 1:
      return op_scan(graph, PICK(m, Reduction, REDUCE_SUM, REDUCE_PRODUCT), x, 0, PICK(m, bool, false, true), false);
    case 2: {
      const Reduction reduction = PICK(m, Reduction, REDUCE_SUM, REDUCE_MEAN, REDUCE_MAX, REDUCE_ARG_MIN);
      return op_broadcast(graph, op_cast(graph, op_reduce(graph, reduction, x, 1, true), m->wide), SHAPE(LENGTH));
    }
    case 3:
      return op_pad(graph, x, (const int64_t[]){1}, (const int64_t[]){-1}, PAD_CONSTANT,
                    PICK(m, double, -1, 0x1p31, -INFINITY));
    case 4: return op_cast(graph, op_cast(graph, x, random_between(&m->random, KILN_FLOAT32, KILN_BOOL)), m->wide);
    default: return add_map(m, x);
  }
}

static Graph *wide_graph(uint64_t seed) {
  Maker m = {graph_create(), {seed}};
  m.wide = PICK(&m, kiln_type, KILN_INT64, KILN_INT64, KILN_UINT64, KILN_UINT32, KILN_FLOAT64);
  const kiln_type type = PICK(&m, kiln_type, KILN_BOOL, KILN_INT8, KILN_UINT8, KILN_INT16, KILN_INT32, KILN_FLOAT32);
  Node *x = graph_add_input(m.graph, "x", type, &SHAPE(LENGTH));
  if (type == KILN_FLOAT32 && seed % 2) x = op_clamp(m.graph, x, -300, 300);
  m.made[m.count++] = x = op_cast(m.graph, x, m.wide);
  for (int steps = 1 + (int)(seed % STEPS); steps > 0; steps--) {
    m.made[m.count++] = x = add_step(&m, x);
    assert_non_null(x);
  }
  assert_ok(graph_add_output(m.graph, "y", x));
  assert_ok(graph_tidy(m.graph));
  return m.graph;
}

// Gives the result in `type`.
static void run(const Graph *graph, kiln_type type, void *result) {
  static const double values[LENGTH] = {INFINITY, 1e9, -INFINITY, 0, -1, 2.5, 77, NAN};
  uint64_t input[LENGTH], output[LENGTH];
  elements_from_doubles(graph->inputs.items[0].node->type, values, LENGTH, input);
  assert_ok(reference_run(graph, (const void *[]){input}, (void *[]){output}, NULL));
  elements_convert(graph->outputs.items[0].node->type, output, type, result,
                   (size_t)node_elements(graph->outputs.items[0].node));
}

static bool are_same(kiln_type type, const void *a, const void *b) {
  if (type != KILN_FLOAT64) return memcmp(a, b, LENGTH * type_size(type)) == 0;
  const double *x = a, *y = b;
  for (int i = 0; i < LENGTH; i++)
    if (x[i] != y[i] && !(isnan(x[i]) && isnan(y[i]))) return false;
  return true;
}

TEST(narrowing_changes_no_value) {
  int narrowed = 0;
  for (uint64_t seed = 0; seed < SEEDS; seed++) {
    Graph *graph = wide_graph(seed);
    const kiln_type type = graph->outputs.items[0].node->type;
    double before[LENGTH] = {0}, after[LENGTH] = {0};
    run(graph, type, before);
    assert_ok(passes_narrow_types(graph));
    run(graph, type, after);
    if (!are_same(type, before, after)) fail_msg("seed %d", (int)seed);
    narrowed += graph->outputs.items[0].node->type != type;
    graph_free(graph);
  }
  assert_in_range(narrowed, SEEDS / 8, SEEDS - SEEDS / 8);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(narrowing_changes_no_value)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

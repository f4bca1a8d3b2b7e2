// Dynamic shapes: size expressions against C's own arithmetic, and graphs with free sizes against the same graphs built
// with fixed ones.
#include <math.h>
#include <stdlib.h>

#include "backends/reference/reference.h"
#include "graph/bind.h"
#include "graph/size_rules.h"
#include "ops/ops.h"
#include "support/testing.h"

static uint32_t draw(uint32_t *seed, uint32_t count) { return ((*seed = *seed * 1664525 + 1013904223) >> 8) % count; }

// An expression, and its value at each of a few pairs of sizes.
enum { POINTS = 6 };
typedef struct Sampled {
  Size size;
  int64_t values[POINTS];
} Sampled;

static const int64_t heights[POINTS] = {1, 2, 7, 16, 33, 100}, widths[POINTS] = {1, 9, 2, 16, 5, 61};

static int64_t floor_quotient(int64_t a, int64_t b) { return b ? (int64_t)floor((double)a / (double)b) : 0; }

static Sampled random_expression(SizeTable *sizes, uint32_t *seed, int depth) {
  static Size (*const functions[])(SizeTable *, Size, Size) = {size_add,     size_subtract, size_multiply,
                                                               size_minimum, size_maximum,  size_floor_divide};
  Sampled result;
  if (depth == 0 || draw(seed, 5) == 0) {
    const uint32_t leaf = draw(seed, 4);
    result.size = leaf < 2 ? size_symbol(sizes, leaf ? "W" : "H") : (int64_t)draw(seed, 11) - 2;
    for (int i = 0; i < POINTS; i++) result.values[i] = leaf == 0 ? heights[i] : leaf == 1 ? widths[i] : result.size;
    return result;
  }
  const uint32_t function = draw(seed, COUNT_OF(functions));
  const Sampled left = random_expression(sizes, seed, depth - 1);
  const Sampled right = random_expression(sizes, seed, depth > 2 ? depth - 2 : 0);
  result.size = functions[function](sizes, left.size, right.size);
  for (int i = 0; i < POINTS; i++) {
    const int64_t a = left.values[i], b = right.values[i];
    result.values[i] = (int64_t[]){a + b, a - b, a * b, a < b ? a : b, a > b ? a : b, floor_quotient(a, b)}[function];
  }
  return result;
}

static void simplifying_keeps_every_value_and_bounds_enclose_it(void **state) {
  (void)state;
  for (uint32_t trial = 0, seed = 1; trial < 5000; trial++) {
    SizeTable sizes = {0};
    size_symbol(&sizes, "H");
    size_symbol(&sizes, "W");
    const Sampled sampled = random_expression(&sizes, &seed, 4);
    assert_true(size_is_valid(&sizes, sampled.size));
    double *values = calloc(sizes.expressions.count, sizeof *values);
    for (int i = 0; i < POINTS; i++) {
      sizes_evaluate(&sizes, &(SymbolValues){{1, heights[i], widths[i]}}, values);
      const double value = size_real_value(values, sampled.size);
      if (value != (double)sampled.values[i] || value < size_least(&sizes, sampled.size) ||
          value > size_greatest(&sizes, sampled.size))
        fail_msg("trial %u: %s gives %g, for %lld", trial, size_text(&sizes, sampled.size).text, value,
                 (long long)sampled.values[i]);
    }
    free(values);
    sizes_free(&sizes);
  }
}

// ---- Graphs

typedef Node *Network(Graph *graph, Node *image);

static Node *weights(Graph *graph, Shape shape) {
  Node *ramp = op_as_real(graph, op_iota(graph, shape_elements(&shape)));
  return op_reshape(graph, op_unary(graph, MAP_SIN, ramp), shape);
}

static const Sliding halving = {.size = {2, 2}, .stride = {2, 2}},
                     same_halving = {{3, 3}, {2, 2}, .padding = PADDING_SAME};

static Node *strided(Graph *graph, Node *x) {
  x = op_conv(graph, x, weights(graph, SHAPE(3, 4, 2, 3)), &same_halving);
  return op_pool(graph, REDUCE_MEAN, x, &same_halving);
}

static Node *transposed(Graph *graph, Node *x) {
  return op_conv_transpose(graph, strided(graph, x), weights(graph, SHAPE(5, 6, 2, 3)),
                           &(Sliding){.stride = {4, 4}, .padding = PADDING_SAME}, x->shape.dims + 1);
}

static Node *cropped(Graph *graph, Node *x) {
  const Dim half = {size_floor_divide(graph->sizes, x->shape.dims[1], 2)};
  const Subscript subscripts[] = {
      {SUBSCRIPT_RANGE}, {SUBSCRIPT_RANGE, true, true, half, {-1}}, {SUBSCRIPT_RANGE, true, false, {4}, .step = -2}};
  return op_subscript(graph, x, subscripts, 3);
}

static Node *padded_to_blocks(Graph *graph, Node *x) {
  int64_t after[MAX_RANK] = {0};
  for (int axis = 1; axis <= 2; axis++)
    after[axis] = size_modulo(graph->sizes, size_subtract(graph->sizes, 0, x->shape.dims[axis]), 4);
  x = op_space_to_depth(graph, op_pad(graph, x, (int64_t[MAX_RANK]){0}, after, PAD_EDGE, 0), 4);
  return op_depth_to_space(graph, x, 2);
}

// It computes with its own shape, both to reshape and as data.
static Node *self_measuring(Graph *graph, Node *x) {
  Node *width = op_index(graph, op_shape_of(graph, x), 0, 2);
  Node *scaled = op_cast(graph, op_multiply(graph, op_as_real(graph, width), op_real(graph, 1.7)), KILN_INT32);
  Dim size;
  assert_ok(known_sizes(graph, scaled, &size, 1, &(int){0}));
  x = op_resize(graph, x, 3, size.size, (ResizeAttributes){RESIZE_LINEAR});
  Node *ramp = op_divide(graph, op_iota(graph, size.size), width);
  return op_reshape(graph, op_add(graph, x, op_expand_dims(graph, ramp, 1)), BATCHED_SHAPE(1, -1, 2));
}

static Node *u_net(Graph *graph, Node *x) {
  Node *small = op_pool(graph, REDUCE_MAX, op_pool(graph, REDUCE_MAX, x, &halving), &halving);
  return op_concat(graph, (Node *[]){op_repeat(graph, op_repeat(graph, small, 1, 4), 2, 4), x}, 2, -1);
}

static Node *wide_window(Graph *graph, Node *x) { return op_pool(graph, REDUCE_MAX, x, &(Sliding){.size = {1, 5}}); }

// A size of 0 is free.
static Graph *build(Network *network, int64_t height, int64_t width) {
  Graph *graph = graph_create();
  const Size rows = height ? height : size_symbol(graph->sizes, "H");
  const Size columns = width ? width : size_symbol(graph->sizes, "W");
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, rows, columns, 2));
  assert_ok(graph_add_output(graph, "y", network(graph, x)));
  assert_ok(graph_tidy(graph));
  assert_ok(graph_verify(graph));
  return graph;
}

static void assert_same_result(const Graph *bound, const Graph *fixed) {
  enum { ROOM = 4096 };
  static float x[ROOM], got[ROOM], expected[ROOM];
  for (int i = 0; i < ROOM; i++) x[i] = cosf((float)i);
  const Node *y = fixed->outputs.items[0].node;
  assert_string_equal(shape_text(&bound->outputs.items[0].node->shape).text, shape_text(&y->shape).text);
  assert_ok(reference_run(bound, (const void *[]){x}, (void *[]){got}, NULL));
  assert_ok(reference_run(fixed, (const void *[]){x}, (void *[]){expected}, NULL));
  for (int64_t i = 0; i < node_elements(y); i++) assert_true(fabsf(got[i] - expected[i]) < 1e-5f);
}

static void one_graph_serves_every_size(void **state) {
  (void)state;
  Network *const networks[] = {strided, transposed, cropped, padded_to_blocks, self_measuring};
  for (size_t i = 0; i < COUNT_OF(networks); i++) {
    Graph *graph = build(networks[i], 0, 0);
    assert_true(graph_has_free_sizes(graph));
    for (int64_t height = 1; height <= 13; height++) {
      const int64_t width = 1 + height * 5 % 13;
      Graph *bound = graph_at_sizes(graph, &(SymbolValues){{1, height, width}}, 0);
      if (!bound) fail_msg("network %zu: %s", i, kiln_error_message());
      Graph *fixed = build(networks[i], height, width);
      assert_same_result(bound, fixed);
      graph_free(bound);
      graph_free(fixed);
    }
    graph_free(graph);
  }
}

static void strides_leave_short_expressions(void **state) {
  (void)state;
  Graph *graph = build(strided, 0, 0);
  assert_string_equal(shape_text_in(graph->sizes, &graph->outputs.items[0].node->shape).text,
                      "Nx((H + 3) // 4)x((W + 3) // 4)x3");
  graph_free(graph);
}

static void assert_refused(Network *network, int64_t height, int64_t width, const char *rule) {
  Graph *graph = build(network, 0, 0);
  assert_null(graph_at_sizes(graph, &(SymbolValues){{1, height, width}}, 0));
  assert_fails(error_status(), KILN_ERROR_SHAPE, rule);
  graph_free(graph);
}

static void a_size_that_does_not_suit_is_told_the_rule(void **state) {
  (void)state;
  assert_refused(u_net, 13, 8, "H must be a multiple of 4, such as 12");
  assert_refused(wide_window, 3, 4, "W must be at least 5");
}

static void sizes_move_to_the_nearest_that_suit(void **state) {
  (void)state;
  Graph *graph = build(u_net, 0, 0);
  SizeRules rules;
  SymbolValues symbols = {{1, 1, 23}};
  assert_ok(graph_find_rules(graph, &rules));
  assert_ok(size_rules_satisfy(graph->sizes, &rules, &symbols));
  assert_int_equal(symbols.of[1], 4);
  assert_int_equal(symbols.of[2], 24);
  free(rules.items);
  graph_free(graph);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(simplifying_keeps_every_value_and_bounds_enclose_it),
                                     cmocka_unit_test(one_graph_serves_every_size),
                                     cmocka_unit_test(strides_leave_short_expressions),
                                     cmocka_unit_test(a_size_that_does_not_suit_is_told_the_rule),
                                     cmocka_unit_test(sizes_move_to_the_nearest_that_suit)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

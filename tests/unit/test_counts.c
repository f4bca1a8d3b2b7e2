// Sizes that depend on the data: the algebra of counts against C's own arithmetic, and graphs that bind them.
#include <math.h>

#include "backends/reference/reference.h"
#include "graph/bind.h"
#include "graph/counts.h"
#include "graph/size_rules.h"
#include "ops/counts.h"
#include "ops/suppression.h"
#include "support/plans.h"
#include "support/testing.h"

static uint32_t draw(uint32_t *seed, uint32_t count) { return ((*seed = *seed * 1664525 + 1013904223) >> 8) % count; }

// An expression, and its value at each of a few values of H, a count of up to H, and a count of up to min(first, 5).
enum { POINTS = 7, LEAVES = 3 };
typedef struct Sampled {
  Size size;
  int64_t values[POINTS];
} Sampled;
static const int32_t points[POINTS][LEAVES] = {{1, 0, 0}, {1, 1, 1}, {9, 0, 0}, {9, 9, 0},
                                               {9, 9, 5}, {9, 3, 3}, {4, 2, 1}};

static Sampled random_expression(SizeTable *sizes, const Size *leaves, uint32_t *seed, int depth) {
  static Size (*const functions[])(SizeTable *, Size, Size) = {size_add,     size_subtract, size_multiply,
                                                               size_minimum, size_maximum,  size_floor_divide};
  Sampled result;
  if (depth == 0 || draw(seed, 5) == 0) {
    const uint32_t leaf = draw(seed, LEAVES + 1), number = draw(seed, 7);
    result.size = leaf < LEAVES ? leaves[leaf] : number;
    for (int i = 0; i < POINTS; i++) result.values[i] = leaf < LEAVES ? points[i][leaf] : (int32_t)number;
    return result;
  }
  const Sampled a = random_expression(sizes, leaves, seed, depth - 1),
                b = random_expression(sizes, leaves, seed, depth - 1);
  // The algebra takes a divisor not to be zero, so that count // count is 1.
  bool can_divide = true;
  for (int i = 0; i < POINTS; i++) can_divide &= b.values[i] != 0;
  const uint32_t function = draw(seed, COUNT_OF(functions) - !can_divide);
  result.size = functions[function](sizes, a.size, b.size);
  for (int i = 0; i < POINTS; i++) {
    const double x = (double)a.values[i], y = (double)b.values[i];
    result.values[i] = (int64_t)(double[]){x + y, x - y, x * y, fmin(x, y), fmax(x, y), floor(x / y)}[function];
  }
  return result;
}

TEST(simplifying_keeps_every_value_and_bounds_enclose_it) {
  enum { MOST_EXPRESSIONS = 4096 };
  static double values[MOST_EXPRESSIONS], least[MOST_EXPRESSIONS], greatest[MOST_EXPRESSIONS];
  for (uint32_t trial = 0, seed = 1; trial < 5000; trial++) {
    SizeTable sizes = {0};
    Size leaves[LEAVES] = {size_symbol(&sizes, "H")};
    leaves[1] = size_new_count(&sizes, leaves[0]);
    leaves[2] = size_new_count(&sizes, size_minimum(&sizes, leaves[1], 5));
    const Sampled sampled = random_expression(&sizes, leaves, &seed, 3);
    assert_true(size_is_valid(&sizes, sampled.size) && sizes.expressions.count <= MOST_EXPRESSIONS);
    for (int i = 0; i < POINTS; i++) {
      const SymbolValues symbols = {{1, points[i][0]}};
      const double wanted = (double)sampled.values[i];
      sizes_evaluate_with(&sizes, &symbols, points[i] + 1, values);
      sizes_evaluate_bounds(&sizes, &symbols, least, greatest);
      if (size_real_value(values, sampled.size) != wanted || size_least(&sizes, sampled.size) > wanted ||
          size_greatest(&sizes, sampled.size) < wanted || size_real_value(least, sampled.size) > wanted ||
          size_real_value(greatest, sampled.size) < wanted)
        fail_msg("%s should be %g at point %d", size_text(&sizes, sampled.size).text, wanted, i);
    }
    sizes_free(&sizes);
  }
}

TEST(padding_a_count_up_to_its_bound_gives_the_bound) {
  SizeTable sizes = {0};
  const Size room = size_minimum(&sizes, size_symbol(&sizes, "H"), 100), count = size_new_count(&sizes, room);
  assert_int_equal(size_add(&sizes, count, size_maximum(&sizes, size_subtract(&sizes, room, count), 0)), room);
  assert_int_equal(size_minimum(&sizes, count, 100), count);
  assert_false(size_is_at_least(&sizes, count, 1));
  sizes_free(&sizes);
}

TEST(a_sum_may_have_a_count_for_each_of_many_classes) {
  enum { CLASSES = 600 };
  SizeTable sizes = {0};
  int32_t counts[CLASSES];
  Size total = 0;
  for (int i = 0; i < CLASSES; i++) {
    total = size_add(&sizes, total, size_new_count(&sizes, 10));
    counts[i] = i % 3;
  }
  double *values = HEAP_NEW(double, sizes.expressions.count);
  sizes_evaluate_with(&sizes, &(SymbolValues){{1}}, counts, values);
  assert_int_equal(size_value(values, total), CLASSES);
  assert_int_equal(size_greatest(&sizes, total), 10 * CLASSES);
  assert_int_equal(size_counts(&sizes, total).length, CLASSES);
  free(values);
  sizes_free(&sizes);
}

enum { BOXES = 5 };

// Masks the boxes and their scores by a threshold, suppresses among those that are left, and gives their scores.
static Graph *detector(void) {
  Graph *graph = graph_create();
  Node *boxes = graph_add_input(graph, "boxes", KILN_FLOAT32, &SHAPE(BOXES, 4));
  Node *scores = graph_add_input(graph, "scores", KILN_FLOAT32, &SHAPE(BOXES));
  boxes = op_boolean_mask(graph, boxes, op_binary(graph, MAP_LESS, op_real(graph, 0.25), scores), 0);
  scores = op_boolean_mask(graph, scores, op_binary(graph, MAP_LESS, op_real(graph, 0.25), scores), 0);
  const Size candidates = scores->shape.dims[0];
  assert_int_equal(boxes->shape.dims[0], candidates);

  const Suppression suppression = {.boxes = op_reshape(graph, boxes, SHAPE(1, 1, candidates, 4)),
                                   .scores = op_reshape(graph, scores, SHAPE(1, 1, candidates)),
                                   .most = op_scalar(graph, KILN_INT32, 3),
                                   .iou_threshold = op_real(graph, 0.5)};
  Selected selected;
  assert_ok(op_suppress(graph, &suppression, &selected));
  Node *kept = op_take_first(graph, op_merge_axes(graph, selected.scores, 0, 3), 0, selected.counts);
  assert_ok(graph_add_output(graph, "kept", kept));
  assert_ok(graph_tidy(graph));
  assert_ok(graph_verify(graph));
  return graph;
}

typedef struct Reading {
  const Graph *graph;
  int32_t counts[2];
} Reading;

static kiln_status read_count_of(void *user, const Node *node, const void *data) {
  Reading *reading = user;
  const Node *source = reading->graph->nodes.items[node->index];
  if (source->op == OP_BIND_COUNT) reading->counts[node_bound_count(reading->graph->sizes, source)] = *(int32_t *)data;
  return KILN_OK;
}

// Each run at the counts that the last one found puts one more of them right.
static int64_t run_detector(const Graph *graph, const float *scores, float *kept) {
  static const float boxes[BOXES][4] = {{0, 0, 2, 2}, {0, 0, 2, 3}, {5, 5, 6, 6}, {9, 9, 8, 8}, {0, 0, 1, 1}};
  Reading reading = {graph};
  double *values = HEAP_NEW(double, graph->sizes->expressions.count);
  for (size_t run = 0; run <= COUNT_OF(reading.counts); run++) {
    sizes_evaluate_with(graph->sizes, &(SymbolValues){{1}}, reading.counts, values);
    Graph *bound = graph_bind(graph, values, 0);
    assert_non_null(bound);
    assert_ok(
        reference_run(bound, (const void *[]){boxes, scores}, (void *[]){kept}, &(Observer){read_count_of, &reading}));
    graph_free(bound);
  }
  const int64_t count = size_value(values, graph->outputs.items[0].node->shape.dims[0]);
  free(values);
  return count;
}

TEST(a_detector_keeps_as_many_boxes_as_its_data_says_also_from_a_plan) {
  Plan built, plan;
  Writer bytes = {0};
  assert_ok(plan_around(detector(), &built));
  assert_ok(plan_to_bytes(&built, &bytes));
  assert_ok(plan_open_memory((Span){bytes.data, bytes.size}, &plan));
  float kept[3];
  assert_int_equal(run_detector(plan.graph, (float[]){0.5f, 0.75f, 0.125f, 0.375f, 0}, kept), 2);
  assert_true(kept[0] == 0.75f && kept[1] == 0.375f);
  assert_int_equal(run_detector(plan.graph, (float[]){1, 2, 3, 4, 5}, kept), 3);
  assert_true(kept[0] == 5 && kept[1] == 4 && kept[2] == 3);
  assert_int_equal(run_detector(plan.graph, (float[BOXES]){0}, kept), 0);
  plan_free(&plan);
  plan_free(&built);
  writer_free(&bytes);
}

TEST(a_count_that_only_a_shape_holds_keeps_its_node_and_comes_first) {
  Graph *graph = graph_create();
  Node *n = graph_add_input(graph, "n", KILN_INT32, &SCALAR_SHAPE);
  op_count(graph, op_add(graph, n, n), 10);
  assert_ok(graph_add_output(graph, "range", op_iota(graph, op_count(graph, n, NO_BOUND))));
  assert_ok(graph_tidy(graph));
  assert_ok(graph_verify(graph));
  assert_int_equal(graph->nodes.count, 3);
  assert_int_equal(graph->nodes.items[1]->op, OP_BIND_COUNT);
  graph_free(graph);
}

TEST(two_counts_that_must_be_equal_are_checked_once_both_are_known) {
  Graph *graph = graph_create();
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &SHAPE(4)),
       *y = graph_add_input(graph, "y", KILN_FLOAT32, &SHAPE(4));
  assert_ok(
      graph_add_output(graph, "sum", op_add(graph, op_boolean_mask(graph, x, x, 0), op_boolean_mask(graph, y, y, 0))));
  assert_ok(graph_tidy(graph));
  SizeRules rules;
  assert_ok(graph_find_rules(graph, &rules));
  double *values = HEAP_NEW(double, graph->sizes->expressions.count);
  sizes_evaluate_with(graph->sizes, &(SymbolValues){{1}}, (int32_t[]){2, 3}, values);
  assert_ok(size_rules_check_counts(graph->sizes, &rules, (bool[]){true, false}, values));
  assert_fails(size_rules_check_counts(graph->sizes, &rules, NULL, values), KILN_ERROR_SHAPE, "that the data gives");
  sizes_set_count(graph->sizes, graph->sizes->counts.items[1], 2, values);
  assert_ok(size_rules_check_counts(graph->sizes, &rules, NULL, values));
  free(values);
  free(rules.items);
  graph_free(graph);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(simplifying_keeps_every_value_and_bounds_enclose_it),
                                     cmocka_unit_test(padding_a_count_up_to_its_bound_gives_the_bound),
                                     cmocka_unit_test(a_sum_may_have_a_count_for_each_of_many_classes),
                                     cmocka_unit_test(a_detector_keeps_as_many_boxes_as_its_data_says_also_from_a_plan),
                                     cmocka_unit_test(a_count_that_only_a_shape_holds_keeps_its_node_and_comes_first),
                                     cmocka_unit_test(two_counts_that_must_be_equal_are_checked_once_both_are_known)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

// The CPU's and the GPU's kernels for suppression, compaction, top-k and running sums, against the reference.
// tests/tf_import/test_tensorflow_counts.py holds the reference itself to TensorFlow.
#include <math.h>

#include "ops/arithmetic.h"
#include "ops/counts.h"
#include "ops/suppression.h"
#include "support/backend_check.h"
#include "support/gpu.h"
#include "support/testing.h"

// Inputs are multiples of `grain`, so that scores tie, and an IoU may equal its threshold.
static void check(Graph *graph, float grain, const char *cpu_tactic, const char *gpu_tactic) {
  assert_ok(graph_tidy(graph));
  for (int gpu = 0; gpu < 2; gpu++) {
    Writer tactics = {0};
    assert_ok(backend_check(
        &(BackendCheck){gpu ? &cuda_backend : &cpu_backend, graph, 2, 1, 1e-5, KILN_TUNE_NONE, &tactics, grain}));
    assert_non_null(strstr(writer_text(&tactics), gpu ? gpu_tactic : cpu_tactic));
    writer_free(&tactics);
  }
  graph_free(graph);
}

static Node *input(Graph *graph, Shape shape) { return graph_add_input(graph, "x", KILN_FLOAT32, &shape); }

typedef struct Scene {
  int64_t boxes, classes, most;
  double side, score_threshold, sigma;
  bool classes_last, own_boxes, takes_overlaps;
} Scene;

// The sides may be negative or zero, which gives flipped and empty boxes.
static Node *boxes_of(Graph *graph, Scene scene) {
  if (scene.takes_overlaps)
    return op_scale(graph, input(graph, BATCHED_SHAPE(1, 1, scene.boxes, scene.boxes)), scene.side);
  const int64_t kinds = scene.own_boxes ? scene.classes : 1;
  const Shape shape =
      scene.classes_last ? BATCHED_SHAPE(1, scene.boxes, kinds, 2) : BATCHED_SHAPE(1, kinds, scene.boxes, 2);
  Node *corners = input(graph, shape), *sides = op_scale(graph, input(graph, shape), scene.side);
  return op_concat(graph, (Node *[]){corners, op_add(graph, corners, sides)}, 2, 3);
}

static void check_scene(Scene scene) {
  Graph *graph = graph_create();
  const Suppression suppression = {boxes_of(graph, scene),
                                   input(graph, scene.classes_last ? BATCHED_SHAPE(1, scene.boxes, scene.classes)
                                                                   : BATCHED_SHAPE(1, scene.classes, scene.boxes)),
                                   op_scalar(graph, KILN_INT32, (double)scene.most),
                                   op_real(graph, 0.25),
                                   op_real(graph, scene.score_threshold),
                                   op_real(graph, scene.sigma),
                                   scene.classes_last,
                                   scene.takes_overlaps};
  Selected selected;
  assert_ok(op_suppress(graph, &suppression, &selected));
  assert_ok(graph_add_output(graph, "boxes", selected.boxes));
  assert_ok(graph_add_output(graph, "scores", selected.scores));
  // Soft scores that tie but for rounding could come in either order.
  check(graph, scene.sigma > 0 ? 0x1p-20f : 0x1p-6f, scene.sigma > 0 || scene.takes_overlaps ? "reference" : "suppress",
        scene.sigma > 0 ? "soft_suppress" : "suppress");
}

TEST(no_box_is_a_candidate) { check_scene((Scene){100, 3, 10, 1, 100}); }
TEST(few_boxes_are_candidates) { check_scene((Scene){500, 19, 7, 1, 0.875, .classes_last = true}); }
TEST(each_class_has_boxes_of_its_own) {
  check_scene((Scene){70, 3, 70, 1, -0.5, .own_boxes = true});
  check_scene((Scene){70, 3, 70, 1, -0.5, .classes_last = true, .own_boxes = true});
}
TEST(all_boxes_are_candidates_and_more_than_a_block_sorts) { check_scene((Scene){2500, 1, 2500, 2, -INFINITY}); }
TEST(soft_suppression_decays_scores_of_either_sign) { check_scene((Scene){60, 2, 60, 2, -0.75, 0.5}); }
TEST(overlaps_may_come_from_a_table) { check_scene((Scene){50, 1, 50, 0.3125, -INFINITY, .takes_overlaps = true}); }

// A logarithm makes NaN of half of the values, and minus infinity of a few.
TEST(top_k_along_long_rows_orders_ties_and_nan) {
  static const int64_t cases[][2] = {{300, 1}, {5000, 100}, {2300, 2300}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    Graph *graph = graph_create();
    Node *x = input(graph, BATCHED_SHAPE(1, cases[i][0]));
    x = i == 1 ? op_cast(graph, op_scale(graph, x, 2), KILN_INT32) : op_unary(graph, MAP_LOG, x);
    assert_ok(graph_add_output(graph, "order", op_top_k(graph, x, cases[i][1])));
    check(graph, 0x1p-4f, "top-k", "long_top_k");
  }
}

TEST(compaction_and_running_sums_cross_blocks) {
  Graph *graph = graph_create();
  Node *x = input(graph, BATCHED_SHAPE(1, 9001)), *mask = op_compare(graph, x, MAP_LESS, 0.25);
  assert_ok(graph_add_output(graph, "positions", op_compact(graph, mask)));
  assert_ok(graph_add_output(graph, "few", op_compact(graph, op_slice(graph, mask, 1, 3, 5))));
  assert_ok(graph_add_output(graph, "ranks", op_scan(graph, REDUCE_SUM, mask, 1, true, false)));
  assert_ok(graph_add_output(graph, "sums", op_scan(graph, REDUCE_SUM, x, 1, false, true)));
  check(graph, 0x1p-4f, "compact", "long_scan");
}

int main(void) {
  use_test_gpu();
  const struct CMUnitTest tests[] = {cmocka_unit_test(no_box_is_a_candidate),
                                     cmocka_unit_test(few_boxes_are_candidates),
                                     cmocka_unit_test(each_class_has_boxes_of_its_own),
                                     cmocka_unit_test(all_boxes_are_candidates_and_more_than_a_block_sorts),
                                     cmocka_unit_test(soft_suppression_decays_scores_of_either_sign),
                                     cmocka_unit_test(overlaps_may_come_from_a_table),
                                     cmocka_unit_test(top_k_along_long_rows_orders_ties_and_nan),
                                     cmocka_unit_test(compaction_and_running_sums_cross_blocks)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

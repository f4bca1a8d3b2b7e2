// The layout of a graph's ports, read from its ops. Most images here are cubes, so that their sizes tell nothing.
#include "ops/ops.h"
#include "passes/layout.h"
#include "support/testing.h"

#define UNKNOWN IMAGE_LAYOUT_UNKNOWN
#define LAST IMAGE_LAYOUT_CHANNELS_LAST
#define PLANAR IMAGE_LAYOUT_PLANAR

static Graph *graph;

static Node *input(Shape shape) {
  graph = graph_create();
  return graph_add_input(graph, "x", KILN_FLOAT32, &shape);
}

static Node *conv(Node *x, int64_t filters) {
  return op_conv(graph, x, op_full(graph, KILN_FLOAT32, SHAPE(1, 1, shape_last(&x->shape), filters), 2), &(Sliding){0});
}

static Node *to_last(Node *x) { return op_move_axis(graph, x, -3, -1); }
static Node *to_planar(Node *x) { return op_move_axis(graph, x, -1, -3); }

static void assert_layouts(Node *y, ImageLayout of_input, ImageLayout of_output) {
  ImageLayout layout;
  assert_ok(graph_add_output(graph, "y", y));
  assert_ok(graph_tidy(graph));
  assert_ok(layout_of_input(graph, 0, &layout));
  assert_int_equal(layout, of_input);
  assert_ok(layout_of_output(graph, 0, &layout));
  assert_int_equal(layout, of_output);
  graph_free(graph);
}

TEST(transposes_around_a_window_tell_the_layout) {
  const Shape cube = BATCHED_SHAPE(1, 4, 4, 4);
  Node *x = input(cube);
  assert_layouts(conv(x, 4), LAST, LAST);
  x = input(cube);
  assert_layouts(conv(to_last(op_relu(graph, x)), 4), PLANAR, LAST);
  x = input(cube);
  assert_layouts(op_relu(graph, to_planar(conv(x, 4))), LAST, PLANAR);
  x = input(SHAPE(4, 4, 4));
  x = op_resize(graph, op_expand_dims(graph, to_last(x), 0), 8, 8, (ResizeAttributes){0});
  assert_layouts(op_squeeze(graph, x, 0), PLANAR, LAST);
}

TEST(one_channel_moves_by_a_reshape) {
  Node *x = input(BATCHED_SHAPE(1, 1, 3, 3));
  assert_layouts(to_planar(conv(to_last(x), 1)), PLANAR, PLANAR);
}

TEST(blocks_of_pixels_may_move_through_the_channels) {
  Node *x = input(BATCHED_SHAPE(1, 4, 4, 4));
  x = conv(op_space_to_depth(graph, to_last(x), 2), 16);
  assert_layouts(op_depth_to_space(graph, x, 2), PLANAR, LAST);
}

TEST(a_palette_keeps_the_rows_and_columns_of_its_indices) {
  Node *x = input(BATCHED_SHAPE(1, 3, 3, 3));
  Node *classes = op_reduce(graph, REDUCE_ARG_MAX, conv(x, 5), 1 << 3, false);
  assert_layouts(op_gather(graph, op_full(graph, KILN_FLOAT32, SHAPE(5, 3), 1), classes, 0, 0), LAST, LAST);
}

TEST(no_window_or_two_that_disagree_leave_it_unknown) {
  Node *x = input(BATCHED_SHAPE(1, 8, 8, 3));
  assert_layouts(op_relu(graph, x), UNKNOWN, UNKNOWN);
  x = input(BATCHED_SHAPE(1, 4, 4, 4));
  assert_layouts(op_add(graph, conv(x, 4), to_planar(conv(to_last(x), 4))), UNKNOWN, UNKNOWN);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(transposes_around_a_window_tell_the_layout),
      cmocka_unit_test(one_channel_moves_by_a_reshape),
      cmocka_unit_test(blocks_of_pixels_may_move_through_the_channels),
      cmocka_unit_test(a_palette_keeps_the_rows_and_columns_of_its_indices),
      cmocka_unit_test(no_window_or_two_that_disagree_leave_it_unknown),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

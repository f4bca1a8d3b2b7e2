// The passes: each must keep every output and every named value, and must do its job.
#include <math.h>

#include "backends/reference/reference.h"
#include "ops/normalization.h"
#include "passes/passes.h"
#include "support/layers.h"
#include "support/testing.h"
#include "support/trace.h"

enum { SAMPLES = 2 };
#define TOLERANCE 2e-5

static Maker begin(Shape shape, Node **x) {
  Maker maker = {graph_create(), {1}};
  *x = graph_add_input(maker.graph, "x", KILN_FLOAT32, &shape);
  return maker;
}

// Optimises a graph whose output is `y`, checks its values, and gives the new output.
static const Node *optimise_for(Graph *graph, Node *y, kiln_precision precision) {
  assert_ok(graph_add_output(graph, "y", y));
  assert_ok(graph_tidy(graph));
  Trace before = trace_graph(graph, SAMPLES);
  assert_ok(passes_optimise(graph, precision));
  Trace after = trace_graph(graph, SAMPLES);
  assert_at_most(trace_error(&after, &before), TOLERANCE);
  trace_free(&before);
  trace_free(&after);
  return graph->outputs.items[graph->outputs.count - 1].node;
}

static const Node *optimise(Graph *graph, Node *y) { return optimise_for(graph, y, KILN_PRECISION_FP32); }

static void check_network(uint64_t seed, kiln_status (*pass)(Optimiser *), const char *name, int *changes) {
  Graph *graph = make_network(seed);
  if (!graph) fail_msg("seed %d: %s", (int)seed, kiln_error_message());
  Trace before = trace_graph(graph, SAMPLES);
  Optimiser optimiser = {graph};
  if (pass(&optimiser) != KILN_OK || graph_verify(graph) != KILN_OK)
    fail_msg("%s, seed %d: %s", name, (int)seed, kiln_error_message());
  Trace after = trace_graph(graph, SAMPLES);
  const double error = trace_error(&after, &before);
  if (!(error <= TOLERANCE)) fail_msg("%s, seed %d: the error is %g", name, (int)seed, error);
  *changes += optimiser.changed;
  trace_free(&before);
  trace_free(&after);
  graph_free(graph);
}

// The whole list must also settle: afterwards no pass finds anything more to do.
static kiln_status all_passes(Optimiser *optimiser) {
  TRY(passes_optimise(optimiser->graph, KILN_PRECISION_FP32));
  TRY(pass_sink_views(optimiser));
  TRY(pass_fold_into_products(optimiser));
  TRY(pass_hoist_subsampling(optimiser));
  if (optimiser->changed) return fail(KILN_ERROR_INTERNAL, "the passes did not settle");
  optimiser->changed = true;
  return KILN_OK;
}

TEST(every_pass_keeps_the_values_of_random_networks) {
  static const struct {
    const char *name;
    kiln_status (*run)(Optimiser *);
    int seeds;
  } passes[] = {
      {"duplicates", pass_merge_duplicates, 150},
      {"simplify", pass_simplify, 150},
      {"activations", pass_find_activations, 150},
      {"sinking", pass_sink_views, 300},
      {"affine", pass_merge_affine_chains, 150},
      {"folding", pass_fold_into_products, 150},
      {"padding", pass_fold_padding, 300},
      {"subsampling", pass_hoist_subsampling, 300},
      {"all", all_passes, 1500},
  };
  for (size_t i = 0; i < COUNT_OF(passes); i++) {
    int changes = 0;
    for (int seed = 0; seed < passes[i].seeds; seed++)
      check_network((uint64_t)seed, passes[i].run, passes[i].name, &changes);
    if (changes < 10) fail_msg("%s changed only %d networks", passes[i].name, changes);
  }
}

TEST(batch_norm_folds_into_the_convolution_which_keeps_its_layer) {
  Node *x;
  Maker maker = begin(BATCHED_SHAPE(1, 5, 5, 3), &x);
  x = make_conv(&maker, make_end_layer(&maker, x, "conv"), 3, 1, 4);
  x = make_batch_norm(&maker, make_end_layer(&maker, x, "norm"), 3);
  const Node *y = optimise(maker.graph, make_end_layer(&maker, x, ""));
  assert_int_equal(y->op, OP_CONV);
  assert_int_equal(y->input_count, 3);
  assert_string_equal(y->layer, "conv");
  assert_string_equal(y->result_of, "norm");
  assert_int_equal(maker.graph->nodes.count, 4);
  graph_free(maker.graph);
}

TEST(large_weights_are_all_folded_in_one_pass) {
  enum { LAYERS = 6, UNITS = 1024 };
  Node *x;
  Graph *graph = begin(BATCHED_SHAPE(1, UNITS), &x).graph;
  for (int i = 0; i < LAYERS; i++) {
    float *weights;
    Node *kernel = graph_add_constant(graph, KILN_FLOAT32, &SHAPE(UNITS, UNITS), (void **)&weights);
    *weights = 3;
    x = op_unary(graph, MAP_TANH, op_multiply(graph, op_dense(graph, x, kernel, NULL), op_real(graph, 2)));
  }
  assert_ok(graph_add_output(graph, "y", x));
  assert_ok(graph_tidy(graph));
  assert_ok(pass_fold_into_products(&(Optimiser){graph}));
  assert_int_equal(count_ops(graph, OP_MAP), LAYERS);
  for (size_t i = 0; i < graph->nodes.count; i++)
    if (graph->nodes.items[i]->op == OP_CONSTANT) assert_true(constant_at(graph->nodes.items[i], 0) == 6);
  graph_free(graph);
}

TEST(a_shift_folds_forwards_only_where_that_is_exact) {
  static const struct {
    int size;
    double shift;
    kiln_precision precision;
    int maps_left;
  } cases[] = {{1, 0.5, KILN_PRECISION_FP32, 0},
               {3, 0.5, KILN_PRECISION_FP32, 1},
               {1, 1000, KILN_PRECISION_FP32, 1},
               {1, 0.5, KILN_PRECISION_FP16, 1}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    Node *x;
    Maker maker = begin(BATCHED_SHAPE(1, 5, 5, 3), &x);
    Graph *graph = maker.graph;
    x = op_multiply(graph, op_subtract(graph, x, op_real(graph, cases[i].shift)), op_real(graph, 0.25));
    optimise_for(graph, make_conv(&maker, x, cases[i].size, 1, 4), cases[i].precision);
    assert_int_equal(count_ops(graph, OP_MAP), cases[i].maps_left);
    graph_free(graph);
  }
}

TEST(chains_merge_unless_a_rounding_follows) {
  for (int rounds = 0; rounds < 2; rounds++) {
    Node *x;
    Maker maker = begin(BATCHED_SHAPE(1, 6), &x);
    x = make_batch_norm(&maker, x, 1);
    optimise(maker.graph, rounds ? op_unary(maker.graph, MAP_FLOOR, x) : x);
    assert_int_equal(count_ops(maker.graph, OP_MAP), rounds ? 5 : 2);
    graph_free(maker.graph);
  }
}

static Node *channels_first_conv(Maker *maker, Node *x, int64_t filters) {
  return op_move_axis(maker->graph, make_conv(maker, op_move_axis(maker->graph, x, 1, -1), 3, 1, filters), -1, 1);
}

TEST(a_channels_first_network_keeps_one_transpose) {
  Node *x;
  Maker maker = begin(BATCHED_SHAPE(1, 3, 6, 5), &x);
  Graph *graph = maker.graph;
  Node *y = op_pad(graph, x, (int64_t[]){0, 0, 1, 1}, (int64_t[]){0, 0, 1, 0}, PAD_CONSTANT, 0);
  y = op_relu(graph, make_batch_norm(&maker, channels_first_conv(&maker, y, 4), 1));
  y = op_add(graph, y, make_batch_norm(&maker, channels_first_conv(&maker, y, 4), 1));
  y = op_concat(graph, (Node *[]){y, channels_first_conv(&maker, y, 1)}, 2, 1);
  optimise(graph, make_dense(&maker, op_merge_axes(graph, y, 1, 4), 3));
  assert_int_equal(count_ops(graph, OP_TRANSPOSE), 1);
  assert_int_equal(count_ops(graph, OP_PAD), 0);
  assert_int_equal(count_ops(graph, OP_MAP), 2);
  graph_free(graph);
}

static int count_planar_transposes(const Graph *graph) {
  int count = 0;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    count += node->op == OP_TRANSPOSE && node->as.transpose.order[1] != 1;
  }
  return count;
}

TEST(a_channel_shuffle_moves_only_the_channels) {
  Node *x;
  Maker maker = begin(BATCHED_SHAPE(1, 3, 6, 5), &x);
  Graph *graph = maker.graph;
  Node *y = op_reshape(graph, channels_first_conv(&maker, x, 6), BATCHED_SHAPE(1, 2, 3, 6, 5));
  y = op_merge_axes(graph, op_move_axis(graph, y, 1, 2), 1, 3);
  Node *halves[] = {op_slice(graph, y, 1, 0, 3), channels_first_conv(&maker, op_slice(graph, y, 1, 3, 3), 3)};
  optimise(graph, channels_first_conv(&maker, op_concat(graph, halves, 2, 1), 4));
  assert_int_equal(count_planar_transposes(graph), 2);
  assert_int_equal(count_ops(graph, OP_TRANSPOSE), 3);
  graph_free(graph);
}

TEST(a_shuffle_that_is_split_at_once_needs_no_transpose) {
  Node *x;
  Maker maker = begin(SHAPE(1, 3, 6, 5), &x);
  Graph *graph = maker.graph;
  Node *y = op_move_axis(graph, op_reshape(graph, channels_first_conv(&maker, x, 6), SHAPE(3, 2, 30)), 0, 1);
  y = op_reshape(graph, y, SHAPE(2, 1, 3, 6, 5));
  Node *halves[] = {op_index(graph, y, 0, 0), channels_first_conv(&maker, op_index(graph, y, 0, 1), 3)};
  optimise(graph, channels_first_conv(&maker, op_concat(graph, halves, 2, 1), 4));
  assert_int_equal(count_ops(graph, OP_TRANSPOSE), 2);
  graph_free(graph);
}

TEST(a_pixel_shuffle_and_patches_keep_one_transpose_between_them) {
  Node *x;
  Maker maker = begin(BATCHED_SHAPE(1, 3, 6, 5), &x);
  Graph *graph = maker.graph;
  Node *y = op_reshape(graph, channels_first_conv(&maker, x, 12), BATCHED_SHAPE(1, 3, 2, 2, 6, 5));
  y = op_reshape(graph, op_transpose(graph, y, (int[MAX_RANK]){0, 1, 4, 2, 5, 3}), BATCHED_SHAPE(1, 3, 12, 10));
  y = channels_first_conv(&maker, op_relu(graph, y), 4);
  optimise(graph, op_move_axis(graph, op_merge_axes(graph, y, 2, 4), 1, 2));
  assert_int_equal(count_ops(graph, OP_TRANSPOSE), 2);
  graph_free(graph);
}

// Deals the factors of 360 out among some axes.
static Shape random_shape(Random *random) {
  Shape shape = {(int32_t)random_between(random, 2, 5), 0};
  for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = 1;
  for (const char *factor = "222335"; *factor; factor++)
    shape.dims[random_between(random, 0, shape.rank - 1)] *= *factor - '0';
  return shape;
}

TEST(chains_of_transposes_and_reshapes_keep_their_values) {
  for (uint64_t seed = 0; seed < 2000; seed++) {
    Random random = {seed};
    Node *x;
    Graph *graph = begin(random_shape(&random), &x).graph;
    x = op_unary(graph, MAP_SIN, x);
    for (int step = 0; step < 6; step++) {
      const int64_t last = x->shape.rank - 1, from = random_between(&random, 0, last);
      x = random_between(&random, 0, 4) < 2 ? op_reshape(graph, x, random_shape(&random))
                                            : op_move_axis(graph, x, from, random_between(&random, 0, last));
    }
    optimise(graph, op_softmax(graph, op_slice(graph, x, 0, 0, 1), 1u << (x->shape.rank - 1), false));
    graph_free(graph);
  }
}

TEST(a_one_dimensional_network_loses_its_inner_reshapes) {
  Node *x;
  Maker maker = begin(BATCHED_SHAPE(1, 9, 2), &x);
  Graph *graph = maker.graph;
  for (int i = 0; i < 3; i++) x = op_relu(graph, make_batch_norm(&maker, make_conv(&maker, x, 3, 1, 4), 2));
  optimise(graph, x);
  assert_int_equal(count_ops(graph, OP_RESHAPE), 2);
  assert_int_equal(count_ops(graph, OP_MAP), 3);
  graph_free(graph);
}

TEST(zero_padding_joins_a_max_pool_only_after_a_relu) {
  for (int rectified = 0; rectified < 2; rectified++) {
    Node *x;
    Graph *graph = begin(BATCHED_SHAPE(1, 6, 6, 2), &x).graph;
    const int64_t one[] = {0, 1, 1, 0};
    x = op_pad(graph, rectified ? op_relu(graph, x) : x, one, one, PAD_CONSTANT, 0);
    optimise(graph, op_pool(graph, REDUCE_MAX, x, &(Sliding){.size = {3, 3}, .stride = {2, 2}}));
    assert_int_equal(count_ops(graph, OP_PAD), !rectified);
    graph_free(graph);
  }
}

TEST(a_stride_moves_up_into_the_block_before_it) {
  Node *x;
  Maker maker = begin(BATCHED_SHAPE(1, 7, 8, 4), &x);
  Graph *graph = maker.graph;
  Node *y = op_relu(graph, make_conv(&maker, op_relu(graph, make_conv(&maker, x, 1, 1, 2)), 3, 1, 2));
  y = op_relu(graph, op_add(graph, x, make_conv(&maker, y, 1, 1, 4)));
  optimise(graph, op_add(graph, make_conv(&maker, y, 1, 2, 6), op_relu(graph, make_conv(&maker, y, 1, 2, 6))));
  int full_size = 0, strided = 0;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    if (node->op != OP_CONV) continue;
    full_size += node->shape.dims[1] == 7;
    strided += node->as.conv.window.stride[0] == 2 && node->as.conv.window.size[0] == 3;
  }
  assert_int_equal(full_size, 1);
  assert_int_equal(strided, 1);
  assert_int_equal(count_ops(graph, OP_SLICE), 1);
  graph_free(graph);
}

#define REAL(value) op_real(g, value)
#define TIMES(a, b) op_multiply(g, a, b)
#define PLUS(a, b) op_add(g, a, b)

static Node *decomposed_activation(Graph *g, Node *x, int form) {
  switch (form) {
    case 0: return op_binary(g, MAP_MINIMUM, op_binary(g, MAP_MAXIMUM, REAL(0), x), REAL(6));
    case 1: return TIMES(op_unary(g, MAP_SIGMOID, x), x);
    case 2: return op_divide(g, TIMES(x, op_clamp(g, PLUS(x, REAL(3)), 0, 6)), REAL(6));
    case 3: return TIMES(x, TIMES(op_clamp(g, PLUS(x, REAL(3)), 0, 6), REAL(1.0 / 6)));
    case 4: return TIMES(TIMES(REAL(0.5), x), PLUS(REAL(1), op_unary(g, MAP_ERF, op_divide(g, x, REAL(sqrt(2))))));
    case 5: {
      Node *inner = PLUS(x, TIMES(REAL(0.044715), op_binary(g, MAP_POWER, x, REAL(3))));
      return TIMES(TIMES(REAL(0.5), x), PLUS(REAL(1), op_unary(g, MAP_TANH, TIMES(REAL(0.7978845608), inner))));
    }
    case 6: return op_select(g, op_binary(g, MAP_LESS, REAL(0), x), x, TIMES(x, REAL(0.2)));
    case 7: return op_clamp(g, PLUS(TIMES(x, REAL(0.2)), REAL(0.5)), 0, 1);
    // These are only nearly activations.
    case 8: return op_clamp(g, op_unary(g, MAP_SIGMOID, x), 1e-7, 1);
    case 9: return op_clamp(g, op_unary(g, MAP_SIGMOID, x), 0, 1 - 1e-7);
    case 10: return op_clamp(g, TIMES(x, op_unary(g, MAP_SIGMOID, x)), -1, 1e4);
    case 11: return op_select(g, op_binary(g, MAP_LESS, REAL(1e-3), x), x, REAL(0));
    default: return PLUS(op_relu(g, x), REAL(1e-7));
  }
}

TEST(decomposed_activations_become_one_map_and_near_misses_do_not) {
  static const MapFunction found[] = {MAP_CLAMP, MAP_SWISH,     MAP_HARD_SWISH, MAP_HARD_SWISH,
                                      MAP_GELU,  MAP_GELU_TANH, MAP_LEAKY_RELU, MAP_HARD_SIGMOID};
  for (int form = 0; form <= 12; form++) {
    Node *x;
    Graph *graph = begin(BATCHED_SHAPE(1, 50), &x).graph;
    const Node *y = optimise(graph, decomposed_activation(graph, x, form));
    const bool is_one_map = count_ops(graph, OP_MAP) == 1;
    if (form < (int)COUNT_OF(found) ? !is_one_map || !node_is_map(y, found[form]) : is_one_map)
      fail_msg("form %d ends as %d maps", form, count_ops(graph, OP_MAP));
    graph_free(graph);
  }
}

// Each is 1 at `centre`, and 0 a little way off, as the membership of a bucket is.
static Node *decomposed_bump(Graph *g, Node *x, double centre, int form) {
  Node *offset = op_subtract(g, form == 1 ? op_unary(g, MAP_ABS, x) : x, REAL(centre));
  switch (form) {
    case 0:
    case 1: return op_relu(g, op_subtract(g, REAL(1), TIMES(op_unary(g, MAP_ABS, offset), REAL(32))));
    case 2: return op_unary(g, MAP_EXP, TIMES(TIMES(offset, offset), REAL(-1e6)));
    case 3: {
      Node *rise = op_subtract(g, op_clamp(g, x, centre - 0.03125, centre), REAL(centre));
      Node *fall = op_subtract(g, op_binary(g, MAP_MINIMUM, op_clamp(g, x, centre, INFINITY), REAL(centre + 0.03125)),
                               REAL(centre + 0.03125));
      return TIMES(op_subtract(g, rise, fall), REAL(32));
    }
    default: {
      Node *away = op_select(g, op_binary(g, MAP_LESS, x, REAL(0)), REAL(0), REAL(1));
      return op_select(g, op_binary(g, MAP_LESS, REAL(0), x), REAL(0), away);
    }
  }
}

TEST(a_narrow_bump_is_not_taken_for_a_flat_line) {
  static const float centres[] = {30, 0.5f, 1234};
  for (int form = 0; form <= 4; form++) {
    for (size_t i = 0; i < COUNT_OF(centres); i++) {
      const float centre = form == 4 ? 0 : centres[i], inputs[] = {centre - 0.25f, centre, centre + 0.25f};
      float got[3];
      Node *x;
      Graph *graph = begin(SHAPE(3), &x).graph;
      assert_ok(graph_add_output(graph, "y", decomposed_bump(graph, x, centre, form)));
      assert_ok(graph_tidy(graph));
      assert_ok(passes_optimise(graph, KILN_PRECISION_FP32));
      assert_ok(reference_run(graph, (const void *[]){inputs}, (void *[]){got}, NULL));
      if (got[0] != 0 || got[1] != 1 || got[2] != 0)
        fail_msg("form %d around %g gives %g, %g and %g", form, centre, got[0], got[1], got[2]);
      graph_free(graph);
    }
  }
}

TEST(decomposed_layer_norms_become_the_op) {
  for (int form = 0; form < 4; form++) {
    Node *x;
    Maker maker = begin(BATCHED_SHAPE(1, 3, 8), &x);
    Graph *g = maker.graph;
    Node *gamma = make_weights(&maker, SHAPE(8), 0.5f, 2), *beta = make_weights(&maker, SHAPE(8), -1, 1);
    Node *mean = op_reduce(g, REDUCE_MEAN, x, 4, true);
    Node *square = op_binary(g, MAP_POWER, op_subtract(g, x, mean), REAL(2));
    Node *variance = PLUS(op_reduce(g, REDUCE_MEAN, square, 4, true), REAL(1e-3));
    Node *factor = TIMES(op_unary(g, MAP_RSQRT, variance), gamma);
    Node *forms[] = {
        PLUS(TIMES(x, factor), op_subtract(g, beta, TIMES(mean, factor))),
        PLUS(TIMES(x, factor), PLUS(TIMES(op_unary(g, MAP_NEGATE, mean), factor), beta)),
        op_divide(g, TIMES(gamma, op_subtract(g, x, mean)), op_unary(g, MAP_SQRT, variance)),
        TIMES(op_subtract(g, x, mean), op_unary(g, MAP_RSQRT, variance)),
    };
    optimise(g, forms[form]);
    assert_int_equal(count_ops(g, OP_NORMALIZE), 1);
    assert_int_equal(count_ops(g, OP_REDUCE), 0);
    graph_free(g);
  }
}

TEST(decomposed_rms_norms_become_the_op) {
  for (int form = 0; form < 3; form++) {
    Node *x;
    Graph *g = begin(BATCHED_SHAPE(1, 3, 8), &x).graph;
    Node *squares = PLUS(op_reduce(g, REDUCE_MEAN, op_binary(g, MAP_POWER, x, REAL(2)), 4, true), REAL(1e-3));
    Node *root = op_unary(g, MAP_SQRT, squares);
    Node *forms[] = {TIMES(x, op_unary(g, MAP_RSQRT, squares)), op_divide(g, x, root),
                     TIMES(op_divide(g, REAL(1), root), x)};
    const Node *y = optimise(g, forms[form]);
    assert_true(y->op == OP_NORMALIZE && y->as.normalize.uncentred);
    graph_free(g);
  }
}

// As Keras's layer, as ONNX's op between channels-first layers, and spelled out with moments as in a SavedModel.
TEST(norms_over_pixels_need_no_transposes) {
  static const int64_t group_counts[] = {2, 6};
  for (int form = 0; form < 6; form++) {
    Node *x, *y = NULL;
    Graph *g = begin(BATCHED_SHAPE(1, 3, 5, 6), &x).graph;
    const int64_t groups = group_counts[form % 2];
    x = op_unary(g, MAP_TANH, x);
    if (form / 2 == 0) y = op_group_norm(g, x, -1, groups, 1e-3);
    if (form / 2 == 1) y = op_move_axis(g, op_group_norm(g, op_move_axis(g, x, 3, 1), 1, groups, 1e-3), 1, 3);
    if (form / 2 == 2) {
      Node *grouped = op_reshape(g, x, BATCHED_SHAPE(1, 3, 5, groups, 6 / groups));
      const Moments moments = op_moments(g, grouped, 1u << 1 | 1u << 2 | 1u << 4, true);
      y = op_reshape(g, op_batch_norm(g, grouped, moments, 1e-3, REAL(2), REAL(1)), x->shape);
    }
    optimise(g, y);
    assert_int_equal(count_ops(g, OP_MOMENTS), 1);
    assert_int_equal(count_ops(g, OP_TRANSPOSE) + count_ops(g, OP_REDUCE) + count_ops(g, OP_NORMALIZE), 0);
    graph_free(g);
  }
}

TEST(a_tensor_that_is_split_and_joined_is_not_copied) {
  for (int swapped = 0; swapped < 2; swapped++) {
    Node *x;
    Graph *g = begin(BATCHED_SHAPE(1, 3, 8), &x).graph;
    Node *pieces[] = {op_slice(g, x, 2, 0, 3), op_slice(g, x, 2, 3, 5)};
    Node *parts[] = {op_unary(g, MAP_EXP, pieces[0]), pieces[swapped], pieces[!swapped],
                     op_unary(g, MAP_TANH, pieces[1])};
    const Node *y = optimise(g, op_concat(g, parts, 4, 2));
    assert_int_equal(y->input_count, swapped ? 4 : 3);
    assert_ptr_equal(y->inputs[1], swapped ? pieces[1] : x);
    graph_free(g);
  }
}

TEST(equal_work_is_done_once_and_outputs_stay_apart) {
  Node *x;
  Graph *g = begin(BATCHED_SHAPE(1, 4), &x).graph;
  assert_ok(graph_add_output(g, "input", x));
  assert_ok(graph_add_output(g, "constant", REAL(3)));
  assert_ok(graph_add_output(g, "twin", op_unary(g, MAP_EXP, PLUS(x, REAL(2)))));
  const Node *y = optimise(g, op_unary(g, MAP_EXP, PLUS(x, REAL(2))));
  assert_true(node_is_map(y, MAP_COPY) && y->inputs[0] == g->outputs.items[2].node);
  for (int i = 0; i < 2; i++) assert_true(node_is_map(g->outputs.items[i].node, MAP_COPY));
  assert_int_equal(count_ops(g, OP_MAP), 5);
  graph_free(g);
}

TEST(the_mean_of_a_large_image_is_taken_in_two_steps_if_a_window_fits) {
  static const struct {
    int64_t height, width;
    kiln_precision precision;
    bool splits, of_input;
  } cases[] = {{28, 28, KILN_PRECISION_FP16, true},       {19, 38, KILN_PRECISION_FP32, true},
               {1, 300, KILN_PRECISION_FP32, true},       {16, 16, KILN_PRECISION_FP32, false},
               {2, 263, KILN_PRECISION_FP32, false},      {28, 28, KILN_PRECISION_INT8, false},
               {28, 28, KILN_PRECISION_FP32, true, true}, {28, 28, KILN_PRECISION_FP16, false, true}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    Node *x;
    Graph *graph = begin(BATCHED_SHAPE(1, cases[i].height, cases[i].width, 3), &x).graph;
    if (!cases[i].of_input) x = op_relu(graph, x);
    optimise(graph, op_reduce(graph, REDUCE_MEAN, x, 1 << 1 | 1 << 2, true));
    Trace before = trace_graph(graph, SAMPLES);
    assert_ok(passes_prepare_for_engine(graph, cases[i].precision));
    Trace after = trace_graph(graph, SAMPLES);
    assert_at_most(trace_error(&after, &before), TOLERANCE);
    assert_int_equal(graph->outputs.items[0].node->inputs[0]->op == OP_POOL, cases[i].splits);
    trace_free(&before);
    trace_free(&after);
    graph_free(graph);
  }
}

TEST(a_very_deep_graph_needs_no_deep_stack) {
  enum { DEPTH = 30000 };
  Node *x;
  Graph *g = begin(BATCHED_SHAPE(1, 2), &x).graph;
  for (int i = 0; i < DEPTH; i++) x = op_unary(g, MAP_NEGATE, x);
  optimise(g, x);
  assert_int_equal(g->nodes.count, 2);
  graph_free(g);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_pass_keeps_the_values_of_random_networks),
      cmocka_unit_test(batch_norm_folds_into_the_convolution_which_keeps_its_layer),
      cmocka_unit_test(large_weights_are_all_folded_in_one_pass),
      cmocka_unit_test(a_shift_folds_forwards_only_where_that_is_exact),
      cmocka_unit_test(chains_merge_unless_a_rounding_follows),
      cmocka_unit_test(a_channels_first_network_keeps_one_transpose),
      cmocka_unit_test(a_channel_shuffle_moves_only_the_channels),
      cmocka_unit_test(a_shuffle_that_is_split_at_once_needs_no_transpose),
      cmocka_unit_test(a_pixel_shuffle_and_patches_keep_one_transpose_between_them),
      cmocka_unit_test(chains_of_transposes_and_reshapes_keep_their_values),
      cmocka_unit_test(a_one_dimensional_network_loses_its_inner_reshapes),
      cmocka_unit_test(zero_padding_joins_a_max_pool_only_after_a_relu),
      cmocka_unit_test(a_stride_moves_up_into_the_block_before_it),
      cmocka_unit_test(decomposed_activations_become_one_map_and_near_misses_do_not),
      cmocka_unit_test(a_narrow_bump_is_not_taken_for_a_flat_line),
      cmocka_unit_test(decomposed_layer_norms_become_the_op),
      cmocka_unit_test(decomposed_rms_norms_become_the_op),
      cmocka_unit_test(norms_over_pixels_need_no_transposes),
      cmocka_unit_test(a_tensor_that_is_split_and_joined_is_not_copied),
      cmocka_unit_test(equal_work_is_done_once_and_outputs_stay_apart),
      cmocka_unit_test(the_mean_of_a_large_image_is_taken_in_two_steps_if_a_window_fits),
      cmocka_unit_test(a_very_deep_graph_needs_no_deep_stack),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

// The general CUDA kernels against the reference. KILN_SWEEP_FIRST and KILN_SWEEP_COUNT choose the seeds.
#include <math.h>

#include "backends/cuda/compile/general/fusion.h"
#include "backends/cuda/compile/general/general.h"
#include "ops/ops.h"
#include "support/backend_check.h"
#include "support/gpu.h"
#include "support/op_graph.h"
#include "support/testing.h"

// `round` seeds in a row cover the ops, and on a real GPU every second round has large tensors.
static void sweep(Graph *(*make)(uint64_t seed, int64_t elements), uint64_t usual, uint64_t round) {
  const Seeds seeds = sweep_seeds(usual);
  int failures = 0;
  for (uint64_t seed = seeds.first; seed < seeds.end; seed++) {
    Graph *graph = make(seed, test_gpu_is_real() && seed / round % 2 ? 1 << 18 : 1 << 12);
    assert_non_null(graph);
    if (op_graph_check(&cuda_backend, graph, seed, NULL) != KILN_OK) {
      print_error("seed %llu: %s\n", (unsigned long long)seed, kiln_error_message());
      failures++;
    }
    graph_free(graph);
  }
  assert_int_equal(failures, 0);
}

TEST(random_chains_match_the_reference) { sweep(op_graph, 2 * OP_GRAPH_OPS, OP_GRAPH_OPS); }

TEST(chains_in_every_type_match_the_reference) {
  sweep(typed_graph, test_gpu_is_real() ? 2 * TYPED_GRAPH_TYPES * TYPED_GRAPH_OPS : 3 * TYPED_GRAPH_OPS,
        TYPED_GRAPH_OPS);
}

static Node *input(Graph *graph, Shape shape) { return graph_add_input(graph, "x", KILN_FLOAT32, &shape); }

static Node *add(Graph *graph, Node description, int count, Node **inputs) {
  description.inputs = inputs;
  description.input_count = count;
  return graph_add(graph, &description);
}

static void finish(Graph *graph, Node *result) {
  assert_ok(graph_add_output(graph, "y", result));
  assert_ok(graph_tidy(graph));
}

// Checks the graph and frees it, and gives the number of its kernels.
static int check(Graph *graph, Node *result) {
  Writer tactics = {0};
  finish(graph, result);
  assert_ok(backend_check(&(BackendCheck){&cuda_backend, graph, 1, 1, 2e-5, KILN_TUNE_NONE, &tactics}));
  int kernels = 0;
  for (size_t i = 0; i < tactics.size; i++) kernels += tactics.data[i] == '\n';
  writer_free(&tactics);
  graph_free(graph);
  return kernels;
}

// Every function on every pair of the values, as one row each. Nothing is folded, so the kernels do the work.
static Node *all_functions(Graph *graph, kiln_type type, const void *values, int64_t count) {
  Node *rows[MAP_FUNCTION_COUNT], *x = op_constant(graph, type, SHAPE(count, 1), values);
  Node *y = op_constant(graph, type, SHAPE(1, count), values), *choice = op_cast(graph, x, KILN_BOOL);
  int row_count = 0;
  for (MapFunction function = 0; function < MAP_FUNCTION_COUNT; function++) {
    const bool on_bits = function == MAP_BIT_AND || function == MAP_BIT_OR || function == MAP_BIT_XOR;  // NaN has none
    if (type_is_integer(type) ? !function_takes_integers(function) : on_bits) continue;
    const int operands = function_info(function)->operands;
    Node *row = add(graph, (Node){OP_MAP, .as.map = {function, 0.25f, 0.5f}}, operands,
                    operands == 3 ? (Node *[]){choice, y, x} : (Node *[]){y, x});
    rows[row_count++] = add(graph, (Node){OP_CAST, type}, 1, &row);
  }
  return add(graph, (Node){OP_CONCAT}, row_count, rows);
}

TEST(real_functions_match_on_awkward_values) {
  static const double values[] = {0, 0.5, -0.5, 1, -1, 2.5, -3, 0.1, 7.25, -20, 1e-3, NAN};
  static const kiln_type types[] = {KILN_FLOAT32, KILN_FLOAT64};
  for (size_t i = 0; i < COUNT_OF(types); i++) {
    double elements[COUNT_OF(values)];
    elements_from_doubles(types[i], values, COUNT_OF(values), elements);
    Graph *graph = graph_create();
    Node *results = all_functions(graph, types[i], elements, COUNT_OF(values));
    // This makes the error of large results a relative one.
    check(graph, add(graph, (Node){OP_MAP, .as.map = {MAP_ASINH}}, 1, &results));
  }
}

TEST(integer_functions_wrap) {
  for (kiln_type type = KILN_INT8; type <= KILN_UINT64; type++) {
    const int64_t values[] = {0, 1, -1, 7, -3, 100000, (int64_t)type_traits(type)->greatest, type_traits(type)->least};
    int64_t elements[COUNT_OF(values)];
    elements_from_integers(type, values, COUNT_OF(values), elements);
    Graph *graph = graph_create();
    check(graph, all_functions(graph, type, elements, COUNT_OF(values)));
  }
}

TEST(a_concat_may_have_more_parts_than_a_kernel_has_arguments) {
  enum { PARTS = MAX_POINTERS + 44 };
  Graph *graph = graph_create();
  Node *parts[PARTS] = {input(graph, SHAPE(2, 3))};
  for (int i = 1; i < PARTS; i++) parts[i] = op_full(graph, KILN_FLOAT32, SHAPE(2, 1 + i % 2), i);
  assert_in_range(check(graph, op_concat(graph, parts, PARTS, 1)), 2, 8);
}

TEST(a_long_chain_is_cut_into_a_few_kernels) {
  Graph *graph = graph_create();
  Node *x = input(graph, SHAPE(5));
  for (int i = 0; i < MAX_POINTERS + 44; i++) x = op_add(graph, x, op_full(graph, KILN_FLOAT32, SHAPE(5), i % 7 + 1));
  assert_in_range(check(graph, x), 2, 8);
}

TEST(work_before_and_after_a_softmax_joins_its_kernel) {
  Graph *graph = graph_create();
  Node *x = op_unary(graph, MAP_TANH, op_move_axis(graph, input(graph, SHAPE(1000, 2)), 0, 1));
  Node *y = op_softmax(graph, op_multiply(graph, x, op_unary(graph, MAP_SIGMOID, x)), 2, false);
  assert_int_equal(check(graph, op_multiply(graph, y, op_real(graph, 1000))), 1);
}

TEST(costly_work_is_not_repeated_for_a_broadcast) {
  Graph *graph = graph_create();
  Node *x = input(graph, SHAPE(1024, 64));
  assert_int_equal(check(graph, op_multiply(graph, x, op_unary(graph, MAP_SIGMOID, op_slice(graph, x, 0, 0, 1)))), 2);
}

TEST(rows_may_be_too_long_for_registers) {
  Graph *graph = graph_create();
  Node *x = op_normalize(graph, input(graph, SHAPE(1, 40004)), 2, 1e-3);
  check(graph, op_multiply(graph, op_softmax(graph, x, 2, false), op_real(graph, 40004)));
}

// A row of the part is one vector of floats, and its reader takes two such rows at a time for its bytes.
TEST(a_part_can_be_read_and_written_inside_a_concat) {
  Graph *graph = graph_create();
  Node *x = input(graph, SHAPE(4096, 4)), *part = op_unary(graph, MAP_TANH, x);
  Node *flags = op_cast(graph, op_binary(graph, MAP_LESS, part, op_real(graph, 0)), KILN_UINT8);
  assert_ok(graph_add_output(graph, "flags", flags));
  Node *other = op_select(graph, op_binary(graph, MAP_LESS, x, op_real(graph, 0)), x, op_unary(graph, MAP_EXP, x));
  assert_int_equal(check(graph, op_concat(graph, (Node *[]){other, part}, 2, 1)), 3);
}

// No tactic takes an input with a scale for each channel.
TEST(pools_run_without_a_tactic) {
  static const float scales[] = {0.5f, 0.25f, 1, 2};
  for (Reduction reduction = REDUCE_MEAN; reduction <= REDUCE_MAX; reduction += REDUCE_MAX - REDUCE_MEAN) {
    Graph *graph = graph_create();
    void *levels;
    Node *x = graph_add_constant(graph, KILN_INT8, &SHAPE(2, 5, 6, 4), &levels);
    assert_non_null(x);
    x->quantization = (Quantization){scales, 4, 3};
    for (int i = 0; i < node_elements(x); i++) ((int8_t *)levels)[i] = (int8_t)(i * 37 % 200 - 100);
    check(graph, add(graph, (Node){OP_POOL, .as.pool = {{{3, 2}, {2, 1}, {1, 1}, {1, 0}, {1, 1}}, reduction}}, 1, &x));
  }
}

TEST(batched_matmuls_of_every_tile_size) {
  static const int64_t sizes[] = {13, 30, 60, 111};
  for (size_t i = 0; i < COUNT_OF(sizes); i++) {
    Graph *graph = graph_create();
    Node *x = input(graph, SHAPE(test_gpu_is_real() ? 200 : 4, sizes[i], 20));
    assert_int_equal(check(graph, op_relu(graph, op_matmul(graph, x, op_move_axis(graph, x, 1, 2)))), 1);
  }
}

// First part of the kernel fits, and then not even the state.
TEST(a_recurrence_may_be_too_large_for_shared_memory) {
  setenv("KILN_CUDA_LIMITS", "shared=16384", true);
  for (int64_t units = 40; units <= 700; units += 660) {
    Graph *graph = graph_create();
    Node *x = input(graph, SHAPE(units, 4 * units));
    Node *inputs[RECURRENT_MASK + 1] = {op_reshape(graph, op_slice(graph, x, 0, 0, 4), SHAPE(2, 2, -1)),
                                        op_multiply(graph, x, op_real(graph, 0.05)), op_index(graph, x, 0, 7),
                                        op_reshape(graph, op_index(graph, x, 0, 8), SHAPE(2, 2, units))};
    check(graph, op_recurrent(graph, (RecurrentAttributes){CELL_LSTM, {MAP_TANH}, {MAP_SIGMOID}}, inputs));
  }
}

static int lift_limits(void **unused_state __attribute__((unused))) { return unsetenv("KILN_CUDA_LIMITS"); }

TEST(equal_steps_have_equal_sources) {
  Graph *graph = graph_create();
  Node *x = input(graph, SHAPE(3, 7));
  for (int i = 0; i < 2; i++) x = op_softmax(graph, op_reverse(graph, x, 0), 2, false);
  finish(graph, x);
  const Target target = {.multiprocessors = 1, .block_registers = 65536, .multiprocessor_threads = 2048};
  Fusion fusion = {0};
  Network network;
  KernelList kernels = {0};
  assert_ok(network_create(&target, graph, 1, NULL, &network));
  assert_ok(fusion_find(network.uses, &(FusionPolicy){(const FusionRule *[]){&general_rule}}, &fusion));
  assert_ok(general_kernels(&network, &fusion, &kernels));
  fusion_free(&fusion);
  assert_int_equal(kernels.count, 2);
  assert_string_equal(writer_text(&kernels.items[0].source), writer_text(&kernels.items[1].source));
  kernel_list_free(&kernels);
  network_free(&network);
  graph_free(graph);
}

int main(void) {
  use_test_gpu();
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(random_chains_match_the_reference),
      cmocka_unit_test(chains_in_every_type_match_the_reference),
      cmocka_unit_test(real_functions_match_on_awkward_values),
      cmocka_unit_test(integer_functions_wrap),
      cmocka_unit_test(a_concat_may_have_more_parts_than_a_kernel_has_arguments),
      cmocka_unit_test(a_long_chain_is_cut_into_a_few_kernels),
      cmocka_unit_test(work_before_and_after_a_softmax_joins_its_kernel),
      cmocka_unit_test(costly_work_is_not_repeated_for_a_broadcast),
      cmocka_unit_test(rows_may_be_too_long_for_registers),
      cmocka_unit_test(a_part_can_be_read_and_written_inside_a_concat),
      cmocka_unit_test(pools_run_without_a_tactic),
      cmocka_unit_test(batched_matmuls_of_every_tile_size),
      cmocka_unit_test(equal_steps_have_equal_sources),
      cmocka_unit_test_teardown(a_recurrence_may_be_too_large_for_shared_memory, lift_limits),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

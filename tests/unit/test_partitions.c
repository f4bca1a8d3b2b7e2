// Graphs with counts, loops and branches, on every device, against plain C.
#include "backends/cuda/driver/device.h"
#include "backends/cuda/driver/driver.h"
#include "engine/partitions/partitions.h"
#include "ops/arithmetic.h"
#include "ops/control_flow.h"
#include "ops/counts.h"
#include "support/allocations.h"
#include "support/gpu.h"
#include "support/models.h"
#include "support/testing.h"

static const char *const devices[] = {"cpu", "reference", "cuda"};
#define FOR_EACH_DEVICE(device) \
  for (const char *const *device = devices; (device) < devices + COUNT_OF(devices); (device)++)

static Node *free_vector(Graph *graph) {
  return graph_add_input(graph, "x", KILN_FLOAT32, &SHAPE(size_symbol(graph->sizes, "L")));
}
static Node *above(Graph *graph, Node *x, double limit) { return op_binary(graph, MAP_LESS, op_real(graph, limit), x); }
static Node *sum_of(Graph *graph, Node *x) { return op_reduce_axis(graph, REDUCE_SUM, x, 0, false); }
static Node *truth(Graph *graph) { return op_scalar(graph, KILN_BOOL, 1); }

// The context keeps the engine, which keeps the graph.
static kiln_context *open_graph(Graph *graph, Node *output, const char *device, kiln_engine **engine) {
  assert_ok(graph_add_output(graph, "y", output));
  assert_ok(graph_tidy(graph));
  assert_ok(graph_verify(graph));
  Plan plan = {graph, .backend = "cpu", .batches = {1, 2}, .batch_count = 1 + graph_has_free_batch(graph)};
  kiln_context *context;
  kiln_engine *made;
  assert_ok(kiln_internal_create_engine(&plan, &(kiln_open_options){sizeof(kiln_open_options), device, 2},
                                        KILN_TUNE_NONE, &made));
  assert_ok(kiln_context_create(made, &context));
  if (engine) *engine = made;
  kiln_engine_close(made);
  return context;
}

#define VECTOR(...) \
  host_floats((const float[]){__VA_ARGS__}, (kiln_shape){1, {sizeof((float[]){__VA_ARGS__}) / sizeof(float)}})
static const kiln_buffer nothing = {.shape = {1, {0}}};

static void assert_gives(kiln_context *context, kiln_buffer input, kiln_buffer wanted) {
  kiln_buffer output = {0};
  assert_ok(kiln_context_run(context, &input, 1, &output, 1));
  assert_int_equal(output.shape.rank, wanted.shape.rank);
  assert_memory_equal(output.shape.dims, wanted.shape.dims, sizeof output.shape.dims);
  assert_int_equal(output.bytes, wanted.bytes);
  if (wanted.bytes) assert_memory_equal(output.data, wanted.data, wanted.bytes);
}

static kiln_context *open_doubled_positives(const char *device) {
  Graph *graph = graph_create();
  Node *x = free_vector(graph);
  return open_graph(graph, op_scale(graph, op_boolean_mask(graph, x, above(graph, x, 0), 0), 2), device, NULL);
}

TEST(an_output_gets_its_true_shape) {
  FOR_EACH_DEVICE(device) {
    kiln_context *context = open_doubled_positives(*device);
    assert_gives(context, VECTOR(1, -2, 3), VECTOR(2, 6));
    assert_gives(context, VECTOR(-1, -2, -3), nothing);
    assert_gives(context, VECTOR(1, 2, 3, 4), VECTOR(2, 4, 6, 8));
    kiln_context_close(context);
  }
}

TEST(a_buffer_needs_room_for_the_true_shape_only) {
  kiln_context *context = open_doubled_positives("cpu");
  const kiln_buffer input = VECTOR(1, -2, 3, -4, 5);
  kiln_shape bound;
  assert_ok(kiln_context_output_shape(context, &input, 1, 0, &bound));
  assert_int_equal(bound.dims[0], 5);
  double room[4] = {0, 0, 0, -1};
  kiln_buffer output = {room, 2 * sizeof(double), KILN_FLOAT64};
  assert_fails(kiln_context_run(context, &input, 1, &output, 1), KILN_ERROR_ARGUMENT,
               "output y: the buffer has 16 bytes, too few for 3");
  assert_int_equal(output.shape.dims[0], 3);
  output.bytes = 3 * sizeof(double);
  assert_ok(kiln_context_run(context, &input, 1, &output, 1));
  assert_memory_equal(room, ((double[]){2, 6, 10, -1}), sizeof room);
  kiln_context_close(context);
}

TEST(a_buffer_that_is_too_small_leaves_the_state_as_it_was) {
  Graph *graph = graph_create();
  Node *x = free_vector(graph), *runs = graph_add_input(graph, "runs", KILN_FLOAT32, &SHAPE(1));
  assert_ok(graph_add_output(graph, "kept", op_boolean_mask(graph, op_add(graph, x, runs), above(graph, x, 0), 0)));
  graph->state_count = 1;
  kiln_context *context = open_graph(graph, op_add(graph, runs, op_real(graph, 1)), "cpu", NULL);
  const kiln_buffer input = VECTOR(10, -20, 30);
  assert_gives(context, input, VECTOR(10, 30));
  kiln_buffer small = {&(float){0}, sizeof(float), KILN_FLOAT32};
  assert_fails(kiln_context_run(context, &input, 1, &small, 1), KILN_ERROR_ARGUMENT, "too few");
  assert_gives(context, input, VECTOR(11, 31));
  kiln_context_close(context);
}

TEST(counts_that_do_not_depend_on_each_other_make_one_cut) {
  enum { MASKS = 40 };
  Graph *graph = graph_create();
  Node *x = free_vector(graph), *parts[MASKS];
  for (int i = 0; i < MASKS; i++) parts[i] = op_boolean_mask(graph, x, above(graph, x, i), 0);
  kiln_engine *engine;
  kiln_context *context = open_graph(graph, op_concat(graph, parts, MASKS, 0), "cpu", &engine);
  assert_int_equal(engine->partitions->anchor->number, 2);
  assert_gives(context, VECTOR(1.5f, -1, 2.5f), VECTOR(1.5f, 2.5f, 1.5f, 2.5f, 2.5f));
  kiln_context_close(context);
}

// The sum of x doubles until it passes 100, and every value is kept.
static kiln_context *open_doubling(const char *device) {
  Graph *graph = graph_create();
  Node *first = sum_of(graph, free_vector(graph)), *body = op_body(graph, NULL);
  LoopVariable x;
  assert_ok(op_loop_variable(graph, body, first, 0, &x));
  Node *next = op_scale(graph, x.value, 2);
  Node *loop =
      op_loop(graph, body, NO_LIMIT, op_compare(graph, first, MAP_LESS, 100), op_compare(graph, next, MAP_LESS, 100));
  assert_non_null(op_loop_carry(graph, loop, &x, next));
  return open_graph(graph, op_loop_stack(graph, loop, next), device, NULL);
}

TEST(a_loop_runs_for_as_long_as_its_data_says) {
  FOR_EACH_DEVICE(device) {
    kiln_context *context = open_doubling(*device);
    assert_gives(context, VECTOR(10, 5), VECTOR(30, 60, 120));
    assert_gives(context, VECTOR(100), nothing);
    assert_gives(context, VECTOR(1), VECTOR(2, 4, 8, 16, 32, 64, 128));
    const kiln_buffer input = VECTOR(1);
    kiln_shape bound;
    assert_ok(kiln_context_output_shape(context, &input, 1, 0, &bound));
    assert_int_equal(bound.dims[0], KILN_FREE);
    kiln_context_close(context);
  }
}

TEST(a_run_that_repeats_an_earlier_one_allocates_nothing) {
  kiln_context *loop = open_doubling("cpu"), *mask = open_doubled_positives("cpu");
  for (int round = 0; round < 2; round++) {
    const int64_t before = allocations.count;
    assert_gives(loop, VECTOR(10, 5), VECTOR(30, 60, 120));
    assert_gives(loop, VECTOR(1), VECTOR(2, 4, 8, 16, 32, 64, 128));
    assert_gives(mask, VECTOR(1, -2, 3), VECTOR(2, 6));
    assert_gives(mask, VECTOR(1, 2, 3), VECTOR(2, 4, 6));
    assert_int_equal(allocations.count == before, round == 1);
  }
  kiln_context_close(loop);
  kiln_context_close(mask);
}

TEST(a_context_outlives_a_failure_of_any_allocation_in_its_first_run) {
  for (int loops = 0; loops < 2; loops++) {
    const kiln_buffer input = VECTOR(20, -5), wanted = loops ? VECTOR(30, 60, 120) : VECTOR(40);
    bool failed = true;
    for (int64_t nth = 1; failed; nth++) {
      kiln_context *context = loops ? open_doubling("cpu") : open_doubled_positives("cpu");
      allocations.failing = allocations.count + nth;
      const kiln_status status = kiln_context_run(context, &input, 1, &(kiln_buffer){0}, 1);
      failed = allocations.count >= allocations.failing;
      allocations.failing = 0;
      assert_true(status == KILN_OK || (failed && status == KILN_ERROR_MEMORY));
      assert_gives(context, input, wanted);
      kiln_context_close(context);
    }
  }
}

TEST(a_loop_takes_device_buffers_in_the_callers_stream) {
  kiln_context *context = open_doubling("cuda");
  Device device;
  DevicePointer memory;
  void *stream;
  float values[] = {10, 5, 0, 0, 0, -1};
  assert_ok(device_open(0, &device));
  assert_ok(device_enter(&device));
  assert_ok(device_allocate(sizeof values, &memory));
  assert_ok(device_upload(memory, values, sizeof values));
  assert_int_equal(cuda_driver.stream_create(&stream, DRIVER_STREAM_NON_BLOCKING), 0);
  assert_ok(kiln_context_set_stream(context, stream));

  float *on_device = (float *)(uintptr_t)memory;  // NOLINT(performance-no-int-to-ptr)
  const kiln_buffer input = {on_device, 2 * sizeof(float), KILN_FLOAT32, KILN_DEVICE, {1, {2}}};
  kiln_buffer output = {on_device + 2, 4 * sizeof(float), KILN_FLOAT32, KILN_DEVICE};
  assert_ok(kiln_context_run(context, &input, 1, &output, 1));
  assert_int_equal(output.shape.dims[0], 3);
  assert_ok(kiln_context_synchronize(context));
  assert_ok(device_download(values, memory, sizeof values));
  assert_memory_equal(values, ((float[]){10, 5, 30, 60, 120, -1}), sizeof values);

  kiln_context_close(context);
  cuda_driver.stream_destroy(stream);
  device_free(memory);
  device_leave(&device);
  device_close(&device);
}

// Two variables trade places in each iteration, and a third grows by one element.
TEST(variables_may_swap_and_grow) {
  FOR_EACH_DEVICE(device) {
    Graph *graph = graph_create();
    Node *x = free_vector(graph), *body = op_body(graph, NULL);
    LoopVariable a, b, all;
    assert_ok(op_loop_variable(graph, body, op_slice(graph, x, 0, 0, 1), 0, &a));
    assert_ok(op_loop_variable(graph, body, op_full(graph, KILN_FLOAT32, SHAPE(1), 1), 0, &b));
    assert_ok(op_loop_variable(graph, body, op_full(graph, KILN_FLOAT32, SHAPE(0), 0), 1, &all));
    Node *loop = op_loop(graph, body, x->shape.dims[0], truth(graph), truth(graph));
    assert_non_null(op_loop_carry(graph, loop, &a, b.value));
    assert_non_null(op_loop_carry(graph, loop, &b, op_add(graph, a.value, b.value)));
    Node *last = op_loop_carry(graph, loop, &all, op_concat(graph, (Node *[]){all.value, a.value}, 2, 0));
    kiln_context *context = open_graph(graph, last, *device, NULL);
    assert_gives(context, VECTOR(2, 0, 0, 0, 0), VECTOR(2, 1, 3, 4, 7));
    kiln_context_close(context);
  }
}

// A running sum over the second axis of [N, L], one row of its transpose at a time.
TEST(a_loop_keeps_the_batch_on_any_axis) {
  FOR_EACH_DEVICE(device) {
    Graph *graph = graph_create();
    const Size length = size_symbol(graph->sizes, "L");
    Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, length)), *body = op_body(graph, NULL), *step;
    LoopVariable counter, total;
    assert_ok(op_loop_counter(graph, body, &counter, &step));
    assert_ok(op_loop_variable(graph, body, op_full(graph, KILN_FLOAT32, BATCHED_SHAPE(1), 0), 0, &total));
    Node *rows = op_capture(graph, body, op_move_axis(graph, x, 1, 0));
    Node *next = op_add(graph, total.value, op_gather(graph, rows, counter.value, 0, 0));
    Node *loop = op_loop(graph, body, length, truth(graph), truth(graph));
    assert_non_null(op_loop_carry(graph, loop, &counter, step));
    assert_non_null(op_loop_carry(graph, loop, &total, next));
    kiln_context *context =
        open_graph(graph, op_move_axis(graph, op_loop_stack(graph, loop, next), 0, 1), *device, NULL);
    const kiln_shape shape = {2, {3, 2}};
    assert_gives(context, host_floats((float[]){1, 2, 3, 4, 5, 6}, shape),
                 host_floats((float[]){1, 3, 3, 7, 5, 11}, shape));
    kiln_context_close(context);
  }
}

// Each element of x keeps those above it.
static Node *ragged_loop(Graph *graph, Node *(*collect)(Graph *, Node *, Node *)) {
  Node *x = free_vector(graph), *body = op_body(graph, NULL), *step;
  LoopVariable counter;
  assert_ok(op_loop_counter(graph, body, &counter, &step));
  Node *all = op_capture(graph, body, x);
  Node *kept =
      op_boolean_mask(graph, all, op_binary(graph, MAP_LESS, op_gather(graph, all, counter.value, 0, 0), all), 0);
  Node *loop = op_loop(graph, body, x->shape.dims[0], truth(graph), truth(graph));
  assert_non_null(op_loop_carry(graph, loop, &counter, step));
  return collect(graph, loop, kept);
}

TEST(iterations_of_different_sizes_can_be_joined_but_not_stacked) {
  Graph *joined = graph_create(), *stacked = graph_create();
  kiln_context *context = open_graph(joined, ragged_loop(joined, op_loop_concat), "cpu", NULL);
  assert_gives(context, VECTOR(1, 3, 2), VECTOR(3, 2, 3));
  kiln_context_close(context);
  context = open_graph(stacked, ragged_loop(stacked, op_loop_stack), "cpu", NULL);
  const kiln_buffer input = VECTOR(1, 3, 2);
  assert_fails(kiln_context_run(context, &input, 1, &(kiln_buffer){0}, 1), KILN_ERROR_SHAPE,
               "cannot be joined: 1x0 after 1x2");
  kiln_context_close(context);
}

// Pairs are summed if the first element is positive, which needs an even length. Otherwise x stays as it is.
TEST(only_the_rules_of_the_branch_that_is_taken_apply) {
  FOR_EACH_DEVICE(device) {
    Graph *graph = graph_create();
    Node *x = free_vector(graph), *bodies[] = {op_body(graph, NULL), op_body(graph, NULL)};
    Node *pairs = op_reshape(graph, op_capture(graph, bodies[1], x), SHAPE(-1, 2));
    Node *branch = op_branch(graph, above(graph, op_index(graph, x, 0, 0), 0), bodies, 2);
    Node *values[] = {op_capture(graph, bodies[0], x), op_reduce_axis(graph, REDUCE_SUM, pairs, 1, false)};
    kiln_context *context = open_graph(graph, op_branch_result(graph, branch, values), *device, NULL);
    assert_gives(context, VECTOR(1, 2, 3, 4), VECTOR(3, 7));
    assert_gives(context, VECTOR(-1, 2, 3), VECTOR(-1, 2, 3));
    const kiln_buffer odd = VECTOR(1, 2, 3);
    assert_fails(kiln_context_run(context, &odd, 1, &(kiln_buffer){0}, 1), KILN_ERROR_SHAPE,
                 "L must be a multiple of 2");
    assert_gives(context, VECTOR(5, 6), VECTOR(11));
    kiln_context_close(context);
  }
}

TEST(a_value_cannot_leave_a_body_except_as_a_result) {
  Graph *graph = graph_create();
  Node *inside = op_scale(graph, op_capture(graph, op_body(graph, NULL), free_vector(graph)), 2);
  assert_ok(graph_add_output(graph, "y", inside));
  assert_ok(graph_tidy(graph));
  assert_fails(graph_verify(graph), KILN_ERROR_FORMAT, "read outside it");
  graph_free(graph);
}

int main(void) {
  use_test_gpu();
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(an_output_gets_its_true_shape),
      cmocka_unit_test(a_buffer_needs_room_for_the_true_shape_only),
      cmocka_unit_test(a_buffer_that_is_too_small_leaves_the_state_as_it_was),
      cmocka_unit_test(counts_that_do_not_depend_on_each_other_make_one_cut),
      cmocka_unit_test(a_loop_runs_for_as_long_as_its_data_says),
      cmocka_unit_test(a_run_that_repeats_an_earlier_one_allocates_nothing),
      cmocka_unit_test(a_context_outlives_a_failure_of_any_allocation_in_its_first_run),
      cmocka_unit_test(a_loop_takes_device_buffers_in_the_callers_stream),
      cmocka_unit_test(variables_may_swap_and_grow),
      cmocka_unit_test(a_loop_keeps_the_batch_on_any_axis),
      cmocka_unit_test(iterations_of_different_sizes_can_be_joined_but_not_stacked),
      cmocka_unit_test(only_the_rules_of_the_branch_that_is_taken_apply),
      cmocka_unit_test(a_value_cannot_leave_a_body_except_as_a_result),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

// The CUDA backend's programs and runs, on the stand-in or a real GPU. Only the stand-in can count calls to the driver.
#include <math.h>
#include <pthread.h>

#include "backends/cuda/driver/driver.h"
#include "backends/cuda/runtime/staging.h"
#include "passes/precision.h"
#include "support/cuda_rig.h"
#include "support/gpu.h"
#include "support/layers.h"
#include "support/testing.h"

static StandinControls *standin;
static Graph *branching;

static int64_t launches_for(const Rig *rig, int32_t samples) {
  const int64_t before = standin ? standin->graph_launches : 0;
  assert_ok(rig_check(rig, samples));
  return standin ? standin->graph_launches - before : 0;
}

// ---- Batches

TEST(a_small_network_pads_to_the_next_tuned_size) {
  Rig rig;
  assert_ok(rig_open(RIG_REQUEST(branching, 1, 4), &rig));
  assert_int_equal(rig.program->base.max_samples, 4);
  for (int32_t samples = 4; samples > 0; samples--) assert_int_equal(launches_for(&rig, samples), standin ? 1 : 0);
  assert_int_equal(rig.program->first_variant[1], 0);
  rig_close(&rig);
}

TEST(a_large_network_takes_a_few_samples_one_by_one) {
  Graph *graph = wide_graph(30000);
  Rig rig;
  assert_ok(rig_open(RIG_REQUEST(graph, 1, 40), &rig));
  assert_int_equal(launches_for(&rig, 2), standin ? 2 : 0);
  assert_int_equal(launches_for(&rig, 39), standin ? 1 : 0);
  rig_close(&rig);
  graph_free(graph);
}

TEST(batch_sizes_share_their_weights) {
  Rig one, two;
  assert_ok(rig_open(RIG_REQUEST(branching, 1), &one));
  assert_ok(rig_open(RIG_REQUEST(branching, 1, 1), &two));
  assert_int_equal(two.program->executable.weight_bytes, one.program->executable.weight_bytes);
  assert_int_equal(two.program->executable.module_count, one.program->executable.module_count);
  rig_close(&one);
  rig_close(&two);
}

// ---- Ports

// Both sides mapped, only the inputs, neither, and neither with a last chunk that is not full.
TEST(ports_of_every_size_arrive) {
  static const struct {
    int64_t width, copied_sides;
  } cases[] = {{1, 0}, {16384, 0}, {16385, 1}, {65537, 2}, {300001, 2}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    Graph *graph = wide_graph(cases[i].width);
    Rig rig;
    assert_ok(rig_open(RIG_REQUEST(graph, 1), &rig));
    assert_ok(rig_check(&rig, 1));
    const StandinControls before = standin ? *standin : (StandinControls){0};
    assert_ok(rig_check(&rig, 1));
    if (standin) assert_int_equal(standin->link_bytes - before.link_bytes, cases[i].copied_sides * cases[i].width * 4);
    if (standin) assert_int_equal(standin->allocations, before.allocations);
    rig_close(&rig);
    graph_free(graph);
  }
}

// Neither input's size is a whole number of vectors.
TEST(several_inputs_may_be_transferred_as_fp16) {
  Maker maker = {graph_create(), {1}};
  Graph *graph = maker.graph;
  Node *left = graph_add_input(graph, "left", KILN_FLOAT32, &BATCHED_SHAPE(1, 3, 5, 3));
  Node *right = graph_add_input(graph, "right", KILN_FLOAT32, &BATCHED_SHAPE(1, 3, 5, 1));
  assert_ok(graph_add_output(graph, "y",
                             op_multiply(graph, make_conv(&maker, left, 3, 1, 8), make_conv(&maker, right, 3, 1, 8))));
  assert_ok(graph_tidy(graph));
  assert_ok(precision_lower_to_fp16(graph, ARENA_NEW(&graph->arena, bool, graph->nodes.count)));
  assert_ok(graph_tidy(graph));
  const bool as_halves = inputs_transfer_as_fp16(graph);
  assert_ok(backend_check(&(BackendCheck){&cuda_backend, graph, 3, 1, 4e-3, KILN_TUNE_NONE}));
  graph_free(graph);
  if (!as_halves) skip();  // this processor does not convert quickly
}

TEST(an_output_may_be_an_input_a_constant_another_output_or_empty) {
  Graph *graph = graph_create();
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, 2, 3));
  Node *shared = graph_add_input(graph, "shared", KILN_FLOAT32, &SHAPE(3));
  assert_non_null(graph_add_input(graph, "unused", KILN_UINT8, &BATCHED_SHAPE(1, 5)));
  Node *sum = op_add(graph, x, shared);
  assert_ok(graph_add_output(graph, "sum", sum));
  assert_ok(graph_add_output(graph, "again", sum));
  assert_ok(graph_add_output(graph, "input", x));
  assert_ok(graph_add_output(graph, "view", op_reshape(graph, x, BATCHED_SHAPE(1, 6))));
  assert_ok(graph_add_output(graph, "constant", op_integers(graph, (int64_t[]){4, 5, 6}, 3)));
  assert_ok(graph_add_output(graph, "empty", graph_add_input(graph, "nothing", KILN_FLOAT32, &BATCHED_SHAPE(1, 0))));
  assert_ok(graph_tidy(graph));
  Rig rig;
  assert_ok(rig_open(RIG_REQUEST(graph, 3), &rig));
  assert_ok(rig_check(&rig, 3));
  assert_ok(rig_check(&rig, 2));
  rig_close(&rig);
  graph_free(graph);
}

// ---- Device buffers and streams

// Samples of wide_graph whose output, and perhaps input, lie on the device.
typedef struct DeviceRun {
  Samples samples;
  size_t bytes;
  DevicePointer memory;
  Binding input, output;
} DeviceRun;

static void prepare_device_run(const Rig *rig, kiln_place input, size_t offset, uint64_t seed, DeviceRun *run) {
  assert_ok(samples_create(rig->program->graph, 2, seed, &run->samples));
  run->bytes = node_bytes(run->samples.graph->inputs.items[0].node);
  assert_ok(device_allocate(2 * run->bytes + offset, &run->memory));
  char *memory = (char *)(uintptr_t)run->memory + offset;
  run->input = input == KILN_HOST ? run->samples.request.inputs[0] : (Binding){memory, KILN_DEVICE};
  run->output = (Binding){memory + run->bytes, KILN_DEVICE};
  assert_ok(device_upload(run->memory + offset, run->samples.request.inputs[0].data, run->bytes));
}

static void start_device_run(const Rig *rig, void *stream, DeviceRun *run) {
  assert_ok(cuda_backend.run(rig->executor, &(RunRequest){2, &run->input, &run->output, stream}));
}

static void finish_device_run(DeviceRun *run) {
  assert_ok(device_download(run->samples.request.outputs[0].data, (uintptr_t)run->output.data, run->bytes));
  assert_ok(samples_compare(&run->samples, RIG_TOLERANCE));
  device_free(run->memory);
  samples_free(&run->samples);
}

TEST(device_buffers_are_ready_on_return_or_in_the_callers_stream) {
  Graph *graph = wide_graph(101);
  Rig rig;
  DeviceRun runs[4];
  void *streams[2];
  assert_ok(rig_open(RIG_REQUEST(graph, 2), &rig));
  assert_ok(device_enter(&rig.program->device));
  // A caller's buffer may be aligned only for its elements.
  prepare_device_run(&rig, KILN_DEVICE, 4, 9, &runs[0]);
  start_device_run(&rig, NULL, &runs[0]);
  finish_device_run(&runs[0]);

  // Runs follow each other through two streams, and none may disturb the memory of one that is still to finish.
  for (int i = 0; i < 2; i++) assert_int_equal(cuda_driver.stream_create(&streams[i], DRIVER_STREAM_NON_BLOCKING), 0);
  for (int reverse = 0; reverse < 2; reverse++) {
    for (int i = 0; i < 4; i++) prepare_device_run(&rig, i < 2 ? KILN_HOST : KILN_DEVICE, 4, 4 * reverse + i, &runs[i]);
    if (standin) standin->reverse = reverse;
    for (int i = 0; i < 4; i++) start_device_run(&rig, streams[i == 2], &runs[i]);
    assert_ok(rig_check(&rig, 2));
    for (int i = 0; i < 2; i++) assert_int_equal(cuda_driver.stream_synchronize(streams[i]), 0);
    if (standin) standin->reverse = false;
    for (int i = 0; i < 4; i++) finish_device_run(&runs[i]);
  }
  for (int i = 0; i < 2; i++) cuda_driver.stream_destroy(streams[i]);
  device_leave(&rig.program->device);
  rig_close(&rig);
  graph_free(graph);
}

TEST(aligned_device_buffers_are_used_in_place) {
  Graph *graph = wide_graph(102);
  Rig rig;
  DeviceRun runs[3];
  void *stream;
  assert_ok(rig_open(RIG_REQUEST(graph, 2), &rig));
  assert_ok(device_enter(&rig.program->device));
  assert_int_equal(cuda_driver.stream_create(&stream, DRIVER_STREAM_NON_BLOCKING), 0);
  for (int i = 0; i < 3; i++) prepare_device_run(&rig, KILN_DEVICE, 16 * (size_t)i, i, &runs[i]);
  const StandinControls before = standin ? *standin : (StandinControls){0};
  for (int i = 0; i < 3; i++) start_device_run(&rig, stream, &runs[i]);
  assert_int_equal(cuda_driver.stream_synchronize(stream), 0);
  if (standin) assert_int_equal(standin->copies, before.copies);
  for (int i = 0; i < 3; i++) finish_device_run(&runs[i]);
  assert_ok(rig_check(&rig, 2));
  cuda_driver.stream_destroy(stream);
  device_leave(&rig.program->device);
  rig_close(&rig);
  graph_free(graph);
}

// ---- Schedules

TEST(branches_run_side_by_side_in_any_order) {
  Rig rig;
  setenv("KILN_CUDA_SCHEDULE", "branching", true);
  assert_ok(rig_open(RIG_REQUEST(branching, 1), &rig));
  unsetenv("KILN_CUDA_SCHEDULE");
  const Variant *variant = rig.program->executable.variants;
  int roots = 0, most_edges = 0;
  for (const Launch *launch = variant->launches; launch < variant->launches + variant->launch_count; launch++) {
    roots += !launch->after_count;
    if (launch->after_count > most_edges) most_edges = launch->after_count;
  }
  assert_int_equal(roots, 3);
  assert_int_equal(most_edges, 3);
  for (int reverse = 0; reverse < 2; reverse++) {
    if (standin) standin->reverse = reverse;
    assert_ok(rig_check(&rig, 1));
  }
  if (standin) standin->reverse = false;
  rig_close(&rig);
}

TEST(the_workspace_caps_the_scratch_memory) {
  Rig rig;
  CompileRequest request = RIG_REQUEST(branching, 1);
  assert_ok(rig_open(request, &rig));
  request.workspace = rig.program->executable.variants[0].bytes[REGION_SCRATCH];
  rig_close(&rig);

  setenv("KILN_CUDA_SCHEDULE", "branching", true);
  assert_ok(rig_open(request, &rig));
  unsetenv("KILN_CUDA_SCHEDULE");
  assert_at_most((double)rig.program->executable.variants[0].bytes[REGION_SCRATCH], (double)request.workspace);
  if (standin) standin->reverse = true;
  assert_ok(rig_check(&rig, 1));
  if (standin) standin->reverse = false;
  rig_close(&rig);

  request.workspace = 100;
  assert_fails(rig_try(request), KILN_ERROR_LIMIT, "--workspace");
}

// Two outputs with nothing in common, and no kernel that has anything to tune.
static Graph *forked_graph(void) {
  Graph *graph = graph_create();
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, 9));
  assert_ok(graph_add_output(graph, "shares", op_softmax(graph, x, 1 << 1, false)));
  assert_ok(graph_add_output(graph, "normal", op_normalize(graph, x, 1 << 1, 1e-3)));
  assert_ok(graph_tidy(graph));
  return graph;
}

TEST(a_saved_section_restores_the_code_and_the_tuned_order) {
  Graph *graph = forked_graph();
  Rig tuned, restored;
  Writer saved = {0}, saved_again = {0};
  CompileRequest request = RIG_REQUEST(graph, 1);
  request.tune = KILN_TUNE_QUICK;
  assert_ok(rig_open(request, &tuned));
  assert_false(tuned.program->base.restored);
  if (standin) assert_false(tuned.program->executable.variants[0].in_order);  // its branches cost nothing
  assert_ok(cuda_backend.save(&tuned.program->base, &saved));

  const int64_t compilations = standin ? standin->compilations : 0;
  request.tune = KILN_TUNE_NONE;
  request.saved = writer_span(&saved);
  assert_ok(rig_open(request, &restored));
  assert_true(restored.program->base.restored);
  if (standin) assert_int_equal(standin->compilations, compilations);
  assert_int_equal(restored.program->executable.variants[0].in_order, tuned.program->executable.variants[0].in_order);
  assert_ok(rig_check(&restored, 1));
  assert_ok(cuda_backend.save(&restored.program->base, &saved_again));
  assert_int_equal(saved_again.size, saved.size);
  assert_memory_equal(saved_again.data, saved.data, saved.size);
  rig_close(&restored);

  request.saved.size -= 9;
  assert_ok(rig_open(request, &restored));
  assert_ok(rig_check(&restored, 1));
  assert_false(restored.program->base.restored);
  rig_close(&restored);
  rig_close(&tuned);
  writer_free(&saved);
  writer_free(&saved_again);
  graph_free(graph);
}

// ---- Timing

TEST(a_profile_covers_every_kernel_and_adds_up) {
  Rig rig;
  Samples samples;
  StepProfiles steps = {0};
  double seconds = 0, step_seconds = 0, flops = 0, graph_flops = 0;
  assert_ok(rig_open(RIG_REQUEST(branching, 1), &rig));
  assert_ok(samples_create(branching, 1, 1, &samples));
  assert_ok(cuda_backend.time(rig.executor, &samples.request, 2, &seconds));
  assert_ok(cuda_backend.profile(rig.executor, &samples.request, &steps));
  assert_int_equal(steps.count, rig.program->executable.variants[0].launch_count);
  for (size_t i = 0; i < steps.count; i++) {
    assert_true(steps.items[i].bytes > 0 && steps.items[i].node_count > 0 && *steps.items[i].tactic);
    step_seconds += steps.items[i].seconds;
    flops += steps.items[i].flops;
  }
  for (size_t i = 0; i < branching->nodes.count; i++) graph_flops += node_flops(branching->nodes.items[i]);
  assert_true(flops == graph_flops && seconds > 0 && step_seconds > 0);
  if (standin) assert_at_most(fabs(2 * step_seconds / seconds - 1), 1e-5);  // on its made-up clock
  assert_ok(rig_check(&rig, 1));
  free(steps.items);
  samples_free(&samples);
  rig_close(&rig);
}

// ---- Threads and leaks

static void *run_own_executor(void *program) {
  Rig rig = {program};
  kiln_status status = cuda_backend.open(program, &rig.executor);
  for (int i = 0; i < (standin ? 4 : 400) && status == KILN_OK; i++) status = rig_check(&rig, 1 + i % 4);
  if (rig.executor) cuda_backend.close(rig.executor);
  return status == KILN_OK ? NULL : strdup(kiln_error_message());
}

TEST(eight_threads_share_a_program) {
  Rig rig;
  pthread_t threads[8];
  void *errors[8];
  assert_ok(rig_open(RIG_REQUEST(branching, 1, 4), &rig));
  for (int i = 0; i < 8; i++) assert_int_equal(pthread_create(&threads[i], NULL, run_own_executor, rig.program), 0);
  for (int i = 0; i < 8; i++) pthread_join(threads[i], &errors[i]);
  for (int i = 0; i < 8; i++)
    if (errors[i]) fail_msg("thread %d: %s", i, (char *)errors[i]);
  rig_close(&rig);
}

// Last, so that it speaks for all the tests above.
TEST(nothing_is_left_on_the_device) {
  if (!standin) skip();
  assert_true(standin->allocations > 0);
  assert_int_equal(standin->live_objects, 0);
  assert_int_equal(standin->live_bytes, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_small_network_pads_to_the_next_tuned_size),
      cmocka_unit_test(a_large_network_takes_a_few_samples_one_by_one),
      cmocka_unit_test(batch_sizes_share_their_weights),
      cmocka_unit_test(ports_of_every_size_arrive),
      cmocka_unit_test(several_inputs_may_be_transferred_as_fp16),
      cmocka_unit_test(an_output_may_be_an_input_a_constant_another_output_or_empty),
      cmocka_unit_test(device_buffers_are_ready_on_return_or_in_the_callers_stream),
      cmocka_unit_test(aligned_device_buffers_are_used_in_place),
      cmocka_unit_test(branches_run_side_by_side_in_any_order),
      cmocka_unit_test(the_workspace_caps_the_scratch_memory),
      cmocka_unit_test(a_saved_section_restores_the_code_and_the_tuned_order),
      cmocka_unit_test(a_profile_covers_every_kernel_and_adds_up),
      cmocka_unit_test(eight_threads_share_a_program),
      cmocka_unit_test(nothing_is_left_on_the_device),
  };
  standin = use_test_gpu();
  branching = branching_graph();
  const int failures = cmocka_run_group_tests(tests, NULL, NULL);
  graph_free(branching);
  return failures;
}

// Large host buffers through the pipeline, on the stand-in or a real GPU. Only the stand-in can count what crosses.
#include <kiln/build.h>
#include <kiln/unstable/frames.h>
#include <math.h>

#include "backends/cuda/driver/driver.h"
#include "backends/cuda/runtime/staging.h"
#include "base/half.h"
#include "base/types.h"
#include "engine/engine.h"
#include "passes/precision.h"
#include "support/cuda_rig.h"
#include "support/frames.h"
#include "support/gpu.h"
#include "support/layers.h"
#include "support/models.h"
#include "support/plans.h"
#include "support/testing.h"

static StandinControls *standin;

static StandinControls counts(void) { return standin ? *standin : (StandinControls){0}; }

// Each size is odd, so that no piece, chunk or vector ends where a sample does.
TEST(any_number_of_samples_arrive_on_any_number_of_threads) {
  Graph *graph = wide_graph(100003);
  for (int32_t threads = 1; threads <= 4; threads += 3) {
    Rig rig;
    CompileRequest request = RIG_REQUEST(graph, 1, 4);
    request.threads = threads;
    assert_ok(rig_open(request, &rig));
    const StandinControls before = counts();
    for (int32_t samples = 1; samples <= 4; samples++) assert_ok(rig_check(&rig, samples));
    assert_int_equal(counts().allocations, before.allocations);
    if (standin) standin->reverse = threads > 1;
    assert_ok(rig_check(&rig, 11));
    if (standin) standin->reverse = false;
    rig_close(&rig);
  }
  graph_free(graph);
}

// ---- Batch sizes that were not named

TEST(a_default_program_takes_the_memory_for_many_samples_when_they_come) {
  Graph *graph = dense_graph();
  CompileRequest request = RIG_REQUEST(graph, 1);
  request.chooses_batches = true;
  for (int has_room = standin ? 0 : 1; has_room < 2; has_room++) {
    Rig rig;
    assert_ok(rig_open(request, &rig));
    const int32_t bulk = rig.program->base.extra_batch;
    assert_true(bulk >= 32);
    const StandinControls before = counts();
    assert_ok(rig_check(&rig, 1));
    assert_int_equal(counts().allocations, before.allocations);
    if (!has_room) standin->failing_allocation = 1;
    assert_ok(rig_check(&rig, 2 * bulk));
    if (standin) assert_int_equal(standin->graph_launches - before.graph_launches, 1 + (has_room ? 2 : 2 * bulk));
    assert_ok(rig_check(&rig, bulk - 1));
    rig_close(&rig);
  }
  graph_free(graph);
}

TEST(a_large_batch_from_the_host_overlaps_its_own_halves) {
  Graph *graph = wide_graph(1 << 19);
  Rig rig;
  Samples samples;
  assert_ok(rig_open(RIG_REQUEST(graph, 4), &rig));
  assert_int_equal(rig.program->base.extra_batch, 2);
  assert_ok(samples_create(graph, 4, 1, &samples));
  for (int is_unsplit = 0; is_unsplit < 2; is_unsplit++) {
    const StandinControls before = counts();
    samples.request.is_unsplit = is_unsplit;
    assert_ok(samples_check(&samples, &cuda_backend, rig.executor, RIG_TOLERANCE));
    if (standin) assert_int_equal(standin->graph_launches - before.graph_launches, is_unsplit ? 1 : 2);
  }
  samples_free(&samples);
  rig_close(&rig);
  graph_free(graph);
}

// ---- An FP16 network whose output only joins the results of two convolutions. One doubles, and the other negates.

enum { PIXELS = 1031, CHANNELS = 8, INPUTS = PIXELS * CHANNELS, OUTPUTS = 2 * INPUTS, BATCH = 4, SAMPLES = 3 * BATCH };

static Node *scale(Graph *graph, Node *x, float factor) {
  void *data;
  Node *inputs[] = {x, graph_add_constant(graph, KILN_FLOAT32, &SHAPE(1, 1, CHANNELS, CHANNELS), &data)};
  for (int i = 0; i < CHANNELS * CHANNELS; i++) ((float *)data)[i] = i % (CHANNELS + 1) ? 0 : factor;
  const ConvAttributes conv = {{{1, 1}, {1, 1}, {1, 1}}, 1};
  return graph_add(graph, &(Node){OP_CONV, .as.conv = conv, .inputs = inputs, .input_count = 2});
}

static kiln_context *open_joined(void) {
  Graph *graph = graph_create();
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, 1, PIXELS, CHANNELS));
  assert_ok(graph_add_output(graph, "y", op_concat(graph, (Node *[]){scale(graph, x, 2), scale(graph, x, -1)}, 2, 1)));
  assert_ok(graph_tidy(graph));
  assert_ok(precision_lower_to_fp16(graph, ARENA_NEW(&graph->arena, bool, graph->nodes.count)));
  assert_ok(graph_tidy(graph));
  Plan plan;
  kiln_engine *engine;
  kiln_context *context;
  assert_ok(plan_around(graph, &plan));
  plan.precision = KILN_PRECISION_FP16;
  plan.batches[0] = BATCH;
  plan.preprocess = (Preprocess){.scale = 1, .deviation = {1, 1, 1}};
  assert_ok(kiln_internal_create_engine(&plan, &(kiln_open_options){.device = "cuda", .threads = 3}, KILN_TUNE_NONE,
                                        &engine));
  assert_ok(kiln_context_create(engine, &context));
  kiln_engine_close(engine);
  return context;
}

static float inputs[SAMPLES][INPUTS], outputs[SAMPLES][OUTPUTS];

// With whole numbers that every type holds.
static void fill_inputs(void) {
  for (int i = 0; i < SAMPLES * INPUTS; i++) inputs[i / INPUTS][i % INPUTS] = (float)(i % 113);
}

static void run_joined(kiln_context *context, void *input, kiln_type type, void *output, int32_t samples) {
  const kiln_buffer from = {input, (size_t)samples * INPUTS * type_size(type), type,
                            .shape = {4, {samples, 1, PIXELS, CHANNELS}}};
  memset(output, 0xff, (size_t)samples * sizeof outputs[0]);
  assert_ok(kiln_context_run(context, &from, 1, &(kiln_buffer){output, (size_t)samples * sizeof outputs[0]}, 1));
}

static bool sample_is_exact(int sample) {
  bool is_exact = true;
  for (int i = 0; i < INPUTS; i++)
    is_exact &= outputs[sample][i] == 2 * inputs[sample][i] && outputs[sample][INPUTS + i] == -inputs[sample][i];
  return is_exact;
}

static void assert_exact(int samples) {
  for (int sample = 0; sample < samples; sample++) assert_true(sample_is_exact(sample));
}

static bool host_converts_quickly(void) {
  return output_transfers_as_fp16(&(Node){OP_SLICE, KILN_FLOAT32, .inputs = (Node *[]){&(Node){.type = KILN_FLOAT16}}});
}

TEST(each_type_crosses_in_its_narrowest_form) {
  static const struct {
    kiln_type type;
    int64_t crossing_bytes;
  } cases[] = {{KILN_FLOAT32, 2}, {KILN_FLOAT64, 2}, {KILN_FLOAT16, 2}, {KILN_INT16, 2}, {KILN_UINT8, 1}};
  static char typed[sizeof(double) * SAMPLES * INPUTS + 1];
  kiln_context *context = open_joined();
  fill_inputs();
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    char *unaligned = typed + i % 2;
    elements_convert(KILN_FLOAT32, inputs, cases[i].type, unaligned, (size_t)SAMPLES * INPUTS);
    const StandinControls before = counts();
    run_joined(context, unaligned, cases[i].type, outputs, SAMPLES);
    assert_exact(SAMPLES);
    if (standin && host_converts_quickly())
      assert_int_equal(standin->link_bytes - before.link_bytes,
                       SAMPLES * (INPUTS * cases[i].crossing_bytes + OUTPUTS * 2));
    for (int32_t samples = 1; samples < SAMPLES; samples += BATCH + 1) {
      run_joined(context, unaligned, cases[i].type, outputs, samples);
      assert_exact(samples);
    }
  }
  kiln_context_close(context);
}

// FP16 cannot hold 2049, so a result shows which precision it was computed in.
TEST(only_the_sub_batch_that_overflows_goes_to_the_fallback) {
  kiln_context *context = open_joined();
  for (float large = 4e4f; large < 1e5f; large *= 2) {  // the first overflows in a kernel, and the second on the host
    fill_inputs();
    for (int sample = 0; sample < SAMPLES; sample++) inputs[sample][0] = 2049;
    inputs[BATCH + 1][INPUTS - 1] = large;
    run_joined(context, inputs, KILN_FLOAT32, outputs, SAMPLES - 1);
    for (int sample = 0; sample < SAMPLES - 1; sample++) {
      assert_int_equal(sample_is_exact(sample), sample / BATCH == 1);
      assert_at_most(fabsf(outputs[sample][0] - 4098), 2);
    }
  }
  fill_inputs();
  inputs[0][0] = 2049;
  run_joined(context, inputs, KILN_FLOAT32, outputs, BATCH + 1);  // whose padding has held the large value
  assert_true(outputs[0][0] == 4096 && sample_is_exact(BATCH));
  kiln_context_close(context);
}

TEST(pinned_memory_is_not_staged) {
  kiln_context *context = open_joined();
  Device device;
  void *pinned;
  assert_ok(device_open(0, &device));
  assert_ok(device_enter(&device));
  assert_int_equal(cuda_driver.pinned_allocate(&pinned, sizeof inputs + sizeof outputs, DRIVER_MEMHOSTALLOC_DEVICEMAP),
                   0);
  char *results = (char *)pinned + sizeof inputs;
  assert_true(device_finds_pinned(results, sizeof outputs));
  assert_false(device_finds_pinned(inputs, sizeof inputs) || device_finds_pinned(results, sizeof outputs + (4 << 20)));
  fill_inputs();
  memcpy(pinned, inputs, sizeof inputs);
  const StandinControls before = counts();
  run_joined(context, pinned, KILN_FLOAT32, results, SAMPLES);
  memcpy(outputs, results, sizeof outputs);
  assert_exact(SAMPLES);
  if (standin) assert_int_equal(standin->link_bytes - before.link_bytes, sizeof inputs + sizeof outputs);
  cuda_driver.pinned_release(pinned);
  device_leave(&device);
  device_close(&device);
  kiln_context_close(context);
}

// ---- Pixels

TEST(arrays_of_pixels_cross_as_bytes_and_get_the_cpus_values) {
  static const struct {
    const char *shape;
    kiln_shape dims;
    kiln_build_options options;
  } cases[] = {{"Nx5x7x3", {4, {9, 5, 7, 3}}, {.preprocess = "torch"}},
               {"Nx5x7x3", {4, {9, 5, 7, 3}}, {.preprocess = "caffe"}},
               {"Nx5x7x3", {4, {9, 5, 7, 3}}, {.preprocess = "torch", .colour = "grey"}},
               {"Nx3x5x7", {4, {9, 3, 5, 7}}, {.preprocess = "caffe", .input_layout = KILN_LAYOUT_NCHW}},
               {"Nx15x7x1", {4, {9, 15, 7, 1}}, {.preprocess = "tf"}}};
  uint8_t levels[9 * 5 * 7 * 3];
  for (size_t i = 0; i < sizeof levels; i++) levels[i] = (uint8_t)(i * i + i / 3);
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    kiln_context *cpu = open_echo("cpu", cases[i].shape, cases[i].options),
                 *gpu = open_echo("cuda", cases[i].shape, cases[i].options);
    const kiln_buffer input = {levels, sizeof levels, KILN_UINT8, .shape = cases[i].dims};
    kiln_buffer want = {NULL}, got = {NULL};
    assert_ok(kiln_context_run(cpu, &input, 1, &want, 1));
    const StandinControls before = counts();
    assert_ok(kiln_context_run(gpu, &input, 1, &got, 1));
    for (size_t j = 0; j < sizeof levels; j++)
      assert_at_most(fabsf(((float *)got.data)[j] - ((float *)want.data)[j]), 2e-6);
    if (standin) assert_int_equal(standin->link_bytes - before.link_bytes, sizeof levels * (1 + sizeof(float)));
    kiln_context_close(cpu);
    kiln_context_close(gpu);
  }
}

TEST(frames_of_any_sizes_and_formats_share_a_launch) {
  enum { FRAMES = 11, FLOATS = FRAMES * 8 * 8 * 3 };
  kiln_frame frames[FRAMES];
  for (int i = 0; i < FRAMES; i++) frames[i] = frame_case((uint64_t)i * 7).frame;
  for (int i = 0; i < FRAMES; i += 2)  // of the input's own size, which needs no taps
    if (frames[i].width >= 8 && frames[i].height >= 8) frames[i].width = frames[i].height = 8;
  const kiln_build_options options = {.preprocess = "raw"};
  kiln_context *cpu = open_echo("cpu", "Nx8x8x3", options), *gpu = open_echo("cuda", "Nx8x8x3", options);
  float want[FLOATS];
  for (int i = 0; i < FRAMES; i++)
    assert_ok(kiln_context_run_frame(cpu, &frames[i], NULL, 1,
                                     &(kiln_buffer){want + i * FLOATS / FRAMES, sizeof want / FRAMES}, 1));
  kiln_buffer got = {NULL}, on_cpu = {NULL};
  assert_ok(kiln_context_run_frames(cpu, frames, FRAMES, &on_cpu, 1));
  assert_memory_equal(on_cpu.data, want, sizeof want);
  const StandinControls before = counts();
  assert_ok(kiln_context_run_frames(gpu, frames, FRAMES, &got, 1));
  if (standin) assert_int_equal(standin->kernel_launches - before.kernel_launches, 3);
  int ties = 0;  // which may round either way
  for (int i = 0; i < FLOATS; i++) {
    assert_at_most(fabsf(((float *)got.data)[i] - want[i]), 1.001);
    ties += fabsf(((float *)got.data)[i] - want[i]) > 1e-3f;
  }
  assert_true(ties * 100 < FLOATS);
  frames[5].width = 0;
  assert_fails(kiln_context_run_frames(gpu, frames, FRAMES, &got, 1), KILN_ERROR_ARGUMENT, "frame 5");
  for (int i = 0; i < FRAMES; i++) free((void *)frames[i].data);
  kiln_context_close(cpu);
  kiln_context_close(gpu);
}

// Not every kernel would notice the infinity.
TEST(the_host_notices_a_value_that_fp16_cannot_hold) {
  enum { COUNT = 43 };
  for (int at = 0; at < COUNT; at++) {
    float values[COUNT] = {0};
    _Alignas(STAGING_UNIT) Half staged[COUNT + STAGING_UNIT];
    const Segment segment = {(char *)values, KILN_FLOAT32, KILN_FLOAT16, COUNT * sizeof(Half)};
    values[at] = -65520;
    assert_false(segment_stage(&segment, (char *)staged, 0, segment.bytes));
    values[at] = 65519;
    assert_true(segment_stage(&segment, (char *)staged, 0, segment.bytes));
    assert_int_equal(staged[at], 0x7bff);
  }
}

TEST(nothing_is_left_on_the_device) {
  if (!standin) skip();
  assert_int_equal(standin->live_objects, 0);
}

int main(void) {
  standin = use_test_gpu();
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(any_number_of_samples_arrive_on_any_number_of_threads),
      cmocka_unit_test(a_default_program_takes_the_memory_for_many_samples_when_they_come),
      cmocka_unit_test(a_large_batch_from_the_host_overlaps_its_own_halves),
      cmocka_unit_test(each_type_crosses_in_its_narrowest_form),
      cmocka_unit_test(only_the_sub_batch_that_overflows_goes_to_the_fallback),
      cmocka_unit_test(pinned_memory_is_not_staged),
      cmocka_unit_test(arrays_of_pixels_cross_as_bytes_and_get_the_cpus_values),
      cmocka_unit_test(frames_of_any_sizes_and_formats_share_a_launch),
      cmocka_unit_test(the_host_notices_a_value_that_fp16_cannot_hold),
      cmocka_unit_test(nothing_is_left_on_the_device)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

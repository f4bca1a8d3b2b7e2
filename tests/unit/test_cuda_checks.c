// FP16 overflow on the GPU: every tactic reports it, wherever it happens, and the engine then gives the FP32 result.
#include <math.h>
#include <stdio.h>

#include "backends/cuda/driver/device.h"
#include "backends/cuda/driver/driver.h"
#include "backends/reference/reference.h"
#include "engine/engine.h"
#include "passes/precision.h"
#include "support/gpu.h"
#include "support/models.h"
#include "support/plans.h"
#include "support/testing.h"

enum { SIDE = 8, INPUTS = SIDE * SIDE * 3, CLASSES = 4, MOST_SAMPLES = 4 };
typedef enum Place { AT_INPUT, AT_STEM, AT_DEPTHWISE, AT_POINTWISE, AT_SUM, AT_GENERAL, PLACE_COUNT } Place;

static StandinControls *standin;

// A convolution with positive weights that add up to `gain`.
static Node *convolve(Maker *maker, Node *x, int size, int64_t filters, float gain) {
  const int64_t channels = shape_last(&x->shape), depth = filters ? channels : 1;
  const float mean = gain / (float)(size * size * depth);
  const int32_t pad = size / 2;
  Node *inputs[] = {x,
                    make_weights(maker, SHAPE(size, size, depth, filters ? filters : channels), mean / 2, mean * 1.5f)};
  const ConvAttributes conv = {{{size, size}, {1, 1}, {1, 1}, {pad, pad}, {pad, pad}}, filters ? 1 : (int32_t)channels};
  return graph_add(maker->graph, &(Node){OP_CONV, .as.conv = conv, .inputs = inputs, .input_count = 2});
}

// Values are about as large as the inputs, except at one place. There they are far larger, and are then scaled back.
// The network ends in a tanh, which would hide an infinity.
static Graph *network(Place place) {
  const float gain = 1000;
  Maker maker = {graph_create(), {1}};
  Graph *g = maker.graph;
#define GAIN(at) (place == (at) ? gain : place == (at)-1 ? 1 / gain : 1)
  Node *x = graph_add_input(g, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, SIDE, SIDE, 3));
  x = op_relu(g, convolve(&maker, x, 3, 16, GAIN(AT_STEM)));
  x = op_relu(g, convolve(&maker, x, 3, 0, GAIN(AT_DEPTHWISE)));
  x = op_relu(g, convolve(&maker, x, 1, 32, GAIN(AT_POINTWISE)));
  x = op_add(g, convolve(&maker, x, 3, 32, GAIN(AT_SUM)), place == AT_POINTWISE ? op_real(g, 1) : x);
  x = op_multiply(g, op_reduce(g, REDUCE_MEAN, x, 1u << 3, true), op_real(g, GAIN(AT_GENERAL)));
  x = convolve(&maker, x, 3, CLASSES, place == AT_GENERAL ? 2e-6f : 2e-3f);
#undef GAIN
  assert_ok(graph_add_output(g, "y", op_unary(g, MAP_TANH, x)));
  assert_ok(graph_tidy(g));
  bool *keep_float = HEAP_NEW(bool, g->nodes.count);
  assert_non_null(keep_float);
  assert_ok(precision_lower_to_fp16(g, keep_float));
  free(keep_float);
  assert_ok(graph_tidy(g));
  return g;
}

// With inputs near this, the network's one large place overflows. A twentieth of it is safe.
static float overflowing(Place place) { return place == AT_INPUT ? 2e5f : 200; }

typedef struct Samples {
  float inputs[MOST_SAMPLES][INPUTS], outputs[MOST_SAMPLES][SIDE * SIDE * CLASSES];
} Samples;

static void fill_sample(Samples *samples, int index, float size) {
  fill_floats(samples->inputs[index], INPUTS, size / 2, size * 1.5f, (uint64_t)index);
}

// Against the reference with float32 activations.
static void assert_right(Place place, const Samples *samples, int count) {
  Graph *lowered = network(place), *graph = graph_copy(lowered, count);
  for (size_t i = 0; i < graph->nodes.count; i++)
    if (graph->nodes.items[i]->input_count) graph->nodes.items[i]->type = KILN_FLOAT32;
  Samples wanted;
  assert_ok(reference_run(graph, (const void *[]){samples->inputs}, (void *[]){wanted.outputs}, NULL));
  for (int i = 0; i < count; i++)
    for (size_t j = 0; j < COUNT_OF(wanted.outputs[i]); j++)
      assert_at_most(fabsf(samples->outputs[i][j] - wanted.outputs[i][j]), 5e-3);
  graph_free(graph);
  graph_free(lowered);
}

static kiln_engine *open_engine(Place place, const char *device) {
  Plan plan;
  kiln_engine *engine;
  assert_ok(plan_around(network(place), &plan));
  plan.precision = KILN_PRECISION_FP16;
  plan.batches[0] = MOST_SAMPLES;
  assert_ok(kiln_internal_create_engine(&plan, &(kiln_open_options){.device = device}, KILN_TUNE_NONE, &engine));
  return engine;
}

static kiln_status run_on_host(kiln_context *context, Samples *samples, int count) {
  const kiln_buffer input = host_floats(samples->inputs[0], (kiln_shape){4, {count, SIDE, SIDE, 3}});
  kiln_buffer output = host_floats(samples->outputs[0], (kiln_shape){4, {count, SIDE, SIDE, CLASSES}});
  return kiln_context_run(context, &input, 1, &output, 1);
}

// ---- Runs that are complete on return

// The inputs lie in device memory, so that the kernels round them and not the host.
static bool kernels_report_overflow(Executor *executor, Samples *samples) {
  Device device;
  DevicePointer input;
  assert_ok(device_open(0, &device));
  assert_ok(device_enter(&device));
  assert_ok(device_allocate(sizeof samples->inputs, &input));
  assert_ok(device_upload(input, samples->inputs, sizeof samples->inputs));
  executor->failed = (FailedChecks){0};
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const Binding bindings[] = {{(void *)(uintptr_t)input, KILN_DEVICE}, {samples->outputs, KILN_HOST}};
  assert_ok(cuda_backend.run(executor, &(RunRequest){MOST_SAMPLES, bindings, bindings + 1}));
  device_free(input);
  device_leave(&device);
  device_close(&device);
  return check_failed(&executor->failed, CHECK_FP16_RANGE);
}

// A tactic that keeps the large value in float32 may pass, but then it must be right.
TEST(no_tactic_overflows_silently_or_reports_a_value_that_fits) {
  static const char *const tactics[] = {"tile", "mma", "direct", "patch", "preload", "wgmma"};
  int reports = 0;
  for (Place place = 0; place < PLACE_COUNT; place++) {
    Graph *graph = network(place);
    for (size_t i = 0; i < (standin ? 2 : 4 * COUNT_OF(tactics)); i++) {
      char shuffle[32];
      snprintf(shuffle, sizeof shuffle, "%zu,%s", i + 1, tactics[i % COUNT_OF(tactics)]);
      setenv("KILN_CUDA_SHUFFLE", shuffle, true);
      Program *program;
      Executor *executor;
      assert_ok(cuda_backend.compile(&(CompileRequest){graph, &(int32_t){MOST_SAMPLES}, 1, .tune = KILN_TUNE_NONE},
                                     &program));
      assert_ok(cuda_backend.open(program, &executor));
      Samples samples;
      for (int j = 0; j < MOST_SAMPLES; j++) fill_sample(&samples, j, overflowing(place) / 20);
      samples.inputs[1][7] = NAN;
      if (kernels_report_overflow(executor, &samples)) fail_msg("place %d with %s: a false alarm", place, shuffle);
      fill_sample(&samples, 1, overflowing(place));
      if (kernels_report_overflow(executor, &samples))
        reports++;
      else
        assert_right(place, &samples, MOST_SAMPLES);
      cuda_backend.close(executor);
      cuda_backend.release(program);
    }
    graph_free(graph);
  }
  unsetenv("KILN_CUDA_SHUFFLE");
  assert_true(reports >= PLACE_COUNT);
}

TEST(an_overflow_gives_the_fp32_result_and_costs_later_runs_nothing) {
  static const char *const devices[] = {"cuda", "reference"};
  for (size_t i = 0; i < 2 * COUNT_OF(devices); i++) {
    const Place place = i % 2 ? AT_INPUT : AT_POINTWISE;
    kiln_engine *engine = open_engine(place, devices[i / 2]);
    kiln_context *context;
    Samples samples;
    assert_ok(kiln_context_create(engine, &context));
    for (int j = 0; j < MOST_SAMPLES; j++) fill_sample(&samples, j, overflowing(place) / 20);
    assert_ok(run_on_host(context, &samples, MOST_SAMPLES));
    assert_null(engine->fp32_graph);

    fill_sample(&samples, MOST_SAMPLES - 1, overflowing(place));
    assert_ok(run_on_host(context, &samples, MOST_SAMPLES));
    assert_right(place, &samples, MOST_SAMPLES);

    // The sample that overflowed is still in the padding of the first of these.
    assert_ok(run_on_host(context, &samples, MOST_SAMPLES - 1));
    const int64_t launches = standin ? standin->graph_launches : 0;
    assert_ok(run_on_host(context, &samples, MOST_SAMPLES - 1));
    assert_right(place, &samples, MOST_SAMPLES - 1);
    if (standin && i < 2) assert_int_equal(standin->graph_launches, launches + 1);
    kiln_context_close(context);
    kiln_engine_close(engine);
  }
}

// ---- Runs in the caller's stream

typedef struct Streamed {
  Device device;
  void *stream;
  DevicePointer memory;  // for Samples
  kiln_engine *engine;
  kiln_context *context;
} Streamed;

static kiln_status run_in_stream(const Streamed *s, const Samples *samples, int count) {
  char *memory = (char *)(uintptr_t)s->memory;  // NOLINT(performance-no-int-to-ptr)
  const kiln_buffer input = {memory, sizeof samples->inputs, KILN_FLOAT32, KILN_DEVICE, {4, {count, SIDE, SIDE, 3}}};
  kiln_buffer output = {memory + offsetof(Samples, outputs), sizeof samples->outputs, KILN_FLOAT32, KILN_DEVICE};
  assert_int_equal(cuda_driver.stream_synchronize(s->stream), 0);
  assert_ok(device_upload(s->memory, samples->inputs, sizeof samples->inputs));
  return kiln_context_run(s->context, &input, 1, &output, 1);
}

static void assert_stream_is_right(const Streamed *s, int count) {
  Samples samples;
  assert_ok(kiln_context_synchronize(s->context));
  assert_ok(device_download(&samples, s->memory, sizeof samples));
  assert_right(AT_POINTWISE, &samples, count);
}

TEST(an_overflow_in_a_stream_is_an_error_of_a_later_call_and_a_repeat_is_right) {
  Streamed s = {.engine = open_engine(AT_POINTWISE, "cuda")};
  assert_ok(device_open(0, &s.device));
  assert_ok(device_enter(&s.device));
  assert_ok(device_allocate(sizeof(Samples), &s.memory));
  assert_int_equal(cuda_driver.stream_create(&s.stream, DRIVER_STREAM_NON_BLOCKING), 0);
  for (int waits = 0; waits < 2; waits++) {
    Samples samples;
    assert_ok(kiln_context_create(s.engine, &s.context));
    for (int j = 0; j < MOST_SAMPLES; j++) fill_sample(&samples, j, j < MOST_SAMPLES - 1 ? 10 : 200);
    assert_ok(run_on_host(s.context, &samples, MOST_SAMPLES));  // which leaves its last sample as padding
    assert_ok(kiln_context_set_stream(s.context, s.stream));
    assert_ok(run_in_stream(&s, &samples, 1));
    assert_stream_is_right(&s, 1);

    assert_ok(run_in_stream(&s, &samples, MOST_SAMPLES));
    assert_fails(waits ? kiln_context_synchronize(s.context) : run_in_stream(&s, &samples, 1), KILN_ERROR_ACCURACY,
                 "overflowed in fp16");
    assert_ok(run_in_stream(&s, &samples, MOST_SAMPLES));
    assert_stream_is_right(&s, MOST_SAMPLES);
    kiln_context_close(s.context);
  }
  cuda_driver.stream_destroy(s.stream);
  device_free(s.memory);
  device_leave(&s.device);
  device_close(&s.device);
  kiln_engine_close(s.engine);
}

int main(void) {
  standin = use_test_gpu();
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(no_tactic_overflows_silently_or_reports_a_value_that_fits),
      cmocka_unit_test(an_overflow_gives_the_fp32_result_and_costs_later_runs_nothing),
      cmocka_unit_test(an_overflow_in_a_stream_is_an_error_of_a_later_call_and_a_repeat_is_right)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

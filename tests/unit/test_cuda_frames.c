// The GPU's frame kernel against the CPU's resampler, on the stand-in or a real GPU.
#include <math.h>

#include "backends/cuda/driver/driver.h"
#include "backends/cuda/runtime/executor.h"
#include "base/random.h"
#include "base/types.h"
#include "preprocess/resampler.h"
#include "support/frames.h"
#include "support/gpu.h"
#include "support/testing.h"

enum { MOST_FLOATS = FRAME_CASE_BOXES * 20 * 20 * 3 };

static StandinControls *standin;

// The network only passes its input on. It is large enough for every case, since the recipe comes with each frame.
static Graph *make_identity(kiln_type type) {
  Graph *graph = graph_create();
  assert_non_null(graph);
  assert_ok(graph_add_output(graph, "same", graph_add_input(graph, "image", type, &BATCHED_SHAPE(1, 20, 20, 3))));
  assert_ok(graph_tidy(graph));
  return graph;
}

typedef struct Tally {
  size_t elements, different;
} Tally;

// A tie may round either way, which moves a value by one level.
static void compare(const PixelRecipe *recipe, const float *got, const float *want, size_t count, Tally *tally) {
  for (size_t i = 0; i < count; i++) {
    const float levels = fabsf(got[i] - want[i]) / recipe->multiplier[0];
    assert_at_most(levels, 1.001);
    tally->different += levels > 1e-3f;
  }
  tally->elements += count;
}

static void check_case(Executor *executor, uint64_t seed, Tally *tally) {
  FrameCase made = frame_case(seed);
  const kiln_type type = ((CudaExecutor *)executor)->program->graph->inputs.items[0].node->type;
  if (type == KILN_UINT8)
    made.preprocess = (Preprocess){true, .sampling = SAMPLING_PILLOW_BILINEAR, .scale = 1, .deviation = {1, 1, 1}};
  // Boxes that lie apart travel one by one, and with the first box, which is the whole frame, they share one copy.
  const int32_t first = (int32_t)(seed % FRAME_CASE_BOXES), count = FRAME_CASE_BOXES - first;
  Resampler resampler;
  float want[MOST_FLOATS], got[MOST_FLOATS], stored[MOST_FLOATS];
  assert_ok(resampler_init(&resampler, &made.preprocess, &made.shape, KILN_FLOAT32));
  assert_ok(resampler_run(&resampler, &made.frame, made.boxes + first, count, want));

  DevicePointer pixels = 0;
  kiln_frame frame = made.frame;
  if (seed / 30 % 2) {
    assert_ok(device_allocate(made.bytes, &pixels));
    assert_ok(device_upload(pixels, frame.data, made.bytes));
    frame.data = (const void *)(uintptr_t)pixels;
    frame.place = KILN_DEVICE;
  }
  assert_ok(frame_check(&frame, &frame));
  const size_t elements = resampler.sample_floats * (size_t)count;
  assert_ok(cutter_plan(&resampler.cutter, &frame, made.boxes + first, count));
  const Source source = {type, &resampler.cutter.recipe, resampler.cutter.cuts.items, count};
  assert_ok(
      cuda_backend.run(executor, &(RunRequest){count, &(Binding){NULL, KILN_DEVICE, &source}, &(Binding){stored}}));
  elements_convert(type, stored, KILN_FLOAT32, got, elements);
  compare(&resampler.cutter.recipe, got, want, elements, tally);
  device_free(pixels);
  resampler_free(&resampler);
  free((void *)made.frame.data);
}

static void sweep(kiln_type type, uint64_t seeds) {
  Graph *graph = make_identity(type);
  Program *program;
  Executor *executor;
  assert_ok(cuda_backend.compile(
      &(CompileRequest){graph, (int32_t[]){FRAME_CASE_BOXES}, 1, .tune = KILN_TUNE_NONE, .takes_frames = true},
      &program));
  assert_ok(cuda_backend.open(program, &executor));
  assert_ok(device_enter(&((CudaProgram *)program)->device));
  Tally tally = {0};
  for (uint64_t seed = 0; seed < seeds; seed++) check_case(executor, seed * 7, &tally);
  assert_true(tally.different * 100 < tally.elements);
  device_leave(&((CudaProgram *)program)->device);
  cuda_backend.close(executor);
  cuda_backend.release(program);
  graph_free(graph);
  if (standin) assert_int_equal(standin->live_objects, 0);
}

TEST(the_kernel_agrees_with_the_cpu) { sweep(KILN_FLOAT32, 300); }
TEST(an_input_may_be_bytes) { sweep(KILN_UINT8, 30); }

// The boxes are sent in several chunks, and their numbers need no variant, one, and several.
TEST(a_large_frame_runs_through_the_public_call) {
  static uint8_t pixels[720 * 1280 * 3];
  Random random = {1};
  for (size_t i = 0; i < sizeof pixels; i++) pixels[i] = (uint8_t)(i / 999 + random_bits(&random) % 64);
  const kiln_frame frame = {sizeof frame, pixels, 1280, 720, .pixels = KILN_BGR};
  kiln_box boxes[9];
  for (int32_t i = 0; i < 9; i++) boxes[i] = (kiln_box){i * 140, i % 3 * 270, 120 + 10 * i, 200};
  kiln_context *cpu = frame_echo("cpu", "Nx8x8x3"), *gpu = frame_echo("cuda", "Nx8x8x3");
  kiln_buffer want = {NULL}, got = {NULL};
  Tally tally = {0};
  for (int32_t count = 0; count <= 9; count += 3) {
    assert_ok(kiln_context_run_frame(cpu, &frame, boxes, count, &want, 1));
    assert_ok(kiln_context_run_frame(gpu, &frame, boxes, count, &got, 1));
    assert_int_equal(got.shape.dims[0], count);
    compare(&(PixelRecipe){.multiplier = {1}}, got.data, want.data, (size_t)count * 8 * 8 * 3, &tally);
  }
  assert_true(tally.different * 100 < tally.elements);
  const int64_t allocations = standin ? standin->allocations : 0;
  assert_ok(kiln_context_run_frame(gpu, &frame, boxes, 9, &got, 1));
  if (standin) assert_int_equal(standin->allocations, allocations);
  kiln_context_close(cpu);
  kiln_context_close(gpu);
}

TEST(a_deep_frame_is_prepared_on_the_host) {
  kiln_context *context = frame_echo("cuda", "Nx1x3x1");
  kiln_frame frame = {sizeof frame, (uint16_t[]){0, 819, 4095}, 3, 1, .max_level = 4095};
  kiln_buffer output = {NULL};
  assert_ok(kiln_context_run_frame(context, &frame, NULL, 1, &output, 1));
  assert_memory_equal(output.data, ((float[]){0, 51, 255}), 3 * sizeof(float));
  frame.place = KILN_DEVICE;
  assert_fails(kiln_context_run_frame(context, &frame, NULL, 1, &output, 1), KILN_ERROR_UNSUPPORTED, "host memory");
  kiln_context_close(context);
}

TEST(an_array_of_pixels_on_the_device_is_sent_to_the_frame_call) {
  kiln_context *context = frame_echo("cuda", "Nx1x3x1");
  const kiln_buffer input = {(uint8_t[3]){0}, 3, KILN_UINT8, KILN_DEVICE, {4, {1, 1, 3, 1}}};
  assert_fails(kiln_context_run(context, &input, 1, &(kiln_buffer){NULL}, 1), KILN_ERROR_SHAPE, "as a frame");
  kiln_context_close(context);
}

int main(void) {
  standin = use_test_gpu();
  const struct CMUnitTest tests[] = {cmocka_unit_test(the_kernel_agrees_with_the_cpu),
                                     cmocka_unit_test(an_input_may_be_bytes),
                                     cmocka_unit_test(a_deep_frame_is_prepared_on_the_host),
                                     cmocka_unit_test(an_array_of_pixels_on_the_device_is_sent_to_the_frame_call),
                                     cmocka_unit_test(a_large_frame_runs_through_the_public_call)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

// One engine at many sizes, against the reference on the same model imported with each size fixed.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "backends/cpu/runtime/program.h"
#include "backends/cuda/driver/device.h"
#include "backends/cuda/driver/driver.h"
#include "backends/cuda/runtime/program.h"
#include "engine/engine.h"
#include "support/allocations.h"
#include "support/gpu.h"
#include "support/models.h"
#include "support/testing.h"
#include "support/trace.h"

enum { CHANNELS = 3, FILTERS = 16, LONGEST = 40, MOST_SAMPLES = 3, ROOM = MOST_SAMPLES * LONGEST * LONGEST * FILTERS };
static float pixels[ROOM];
static StandinControls *standin;  // NULL on a real GPU
static const char *const free_shape[] = {"NxHxWx3", NULL};

// It has a layer for each way of packing weights, and a constant that depends on the width.
static kiln_status any_size(Importer *importer) {
  Graph *graph = importer->graph;
  Maker maker = {graph, {5}};
  importer->format = "a test";
  Node *x = MODEL_INPUT(importer, "image", -1, -1, -1, CHANNELS);
  if (x) x = op_relu(graph, make_conv(&maker, x, 3, 2, 32));
  if (x) x = op_relu(graph, make_conv(&maker, x, 3, 1, 32));
  if (x) x = op_relu(graph, make_conv(&maker, x, 3, 1, 0));
  if (x) x = make_conv(&maker, x, 1, 1, FILTERS);
  Node *ramp = x ? op_expand_dims(graph, op_as_real(graph, op_iota(graph, x->shape.dims[2])), 1) : NULL;
  return import_output(importer, "map", op_add(graph, x, op_multiply(graph, ramp, op_real(graph, 0.01))), KILN_FLOAT32);
}

static kiln_status even_sizes(Importer *importer) {
  Graph *graph = importer->graph;
  importer->format = "a test";
  Node *x = MODEL_INPUT(importer, "image", -1, -1, -1, CHANNELS);
  Node *small = op_pool(graph, REDUCE_MAX, x, &(Sliding){.size = {2, 2}, .stride = {2, 2}});
  Node *parts[] = {op_repeat(graph, op_repeat(graph, small, 1, 2), 2, 2), x};
  return import_output(importer, "map", op_concat(graph, parts, 2, -1), KILN_FLOAT32);
}

static kiln_buffer image(int64_t samples, int64_t height, int64_t width) {
  return host_floats(pixels, (kiln_shape){4, {samples, height, width, CHANNELS}});
}

static kiln_engine *build(TestModel model, kiln_build_options options) {
  kiln_engine *engine;
  if (!options.shapes) options.shapes = free_shape;
  assert_ok(model_build(model, options, &engine));
  return engine;
}

static kiln_context *open_context(kiln_engine *engine) {
  kiln_context *context;
  assert_ok(kiln_context_create(engine, &context));
  kiln_engine_close(engine);  // the context keeps it
  return context;
}

static kiln_status run(kiln_context *context, kiln_buffer input, kiln_buffer *output) {
  return kiln_context_run(context, &input, 1, output, 1);
}

static void assert_right_at(kiln_context *context, int64_t samples, int64_t height, int64_t width, double tolerance) {
  char shape[64];
  snprintf(shape, sizeof shape, "Nx%dx%dx3", (int)height, (int)width);
  kiln_context *fixed = open_context(
      build(any_size, (kiln_build_options){.shapes = (const char *[]){shape, NULL}, .device = "reference"}));
  kiln_buffer got = {0}, want = {0};
  const kiln_buffer input = image(samples, height, width);
  kiln_shape foretold;
  assert_ok(kiln_context_output_shape(context, &input, 1, 0, &foretold));
  assert_ok(run(context, input, &got));
  assert_ok(run(fixed, input, &want));
  const int64_t dims[] = {samples, (height + 1) / 2, (width + 1) / 2, FILTERS};
  assert_memory_equal(got.shape.dims, dims, sizeof dims);
  assert_memory_equal(foretold.dims, dims, sizeof dims);
  const double error = floats_error(got.data, want.data, want.bytes / sizeof(float));
  if (!(error < tolerance)) fail_msg("the error at %s is %g", shape, error);
  kiln_context_close(fixed);
}

static kiln_engine *reopen(kiln_engine *built, const char *device, Log *log) {
  static uint8_t plan[4 << 20];
  size_t bytes;
  kiln_engine *opened;
  assert_ok(kiln_engine_save_memory(built, plan, sizeof plan, &bytes));
  kiln_engine_close(built);
  const kiln_open_options options = {sizeof options, device, 2, log_callbacks(log)};
  assert_ok(kiln_engine_open_memory(plan, bytes, &options, &opened));
  return opened;
}

TEST(one_plan_runs_at_every_size) {
  static const int sizes[][3] = {{1, 9, 12}, {3, 40, 33}, {2, 1, 17}, {1, 17, 1}, {1, 1, 1}, {3, 3, 3}, {1, 9, 12}};
  for (kiln_precision precision = KILN_PRECISION_FP32; precision <= KILN_PRECISION_FP16; precision++) {
    Log log = {0};
    kiln_context *context =
        open_context(reopen(build(any_size, (kiln_build_options){.precision = precision}), "cpu", &log));
    assert_null(strstr(log.text, "untuned"));
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
      assert_right_at(context, sizes[i][0], sizes[i][1], sizes[i][2], precision ? 2e-3 : 1e-5);
    kiln_context_close(context);
  }
}

// The two devices may round a sum to neighbouring quantised values.
TEST(an_int8_plan_runs_as_the_reference_does_at_every_size) {
  const kiln_buffer data = image(16, 20, 20);
  const kiln_build_options options = {
      .precision = KILN_PRECISION_INT8, .tolerance = 1, .calibration_data = &data, .calibration_data_count = 1};
  Log log = {0};
  kiln_engine *engine = build(any_size, options);
  assert_int_equal(engine->program->arithmetic, KILN_PRECISION_INT8);
  kiln_context *context = open_context(engine),
               *reference = open_context(reopen(build(any_size, options), "reference", &log));
  for (int height = 1; height <= LONGEST; height += 13) {
    kiln_buffer got = {0}, want = {0};
    assert_ok(run(context, image(2, height, LONGEST + 1 - height), &got));
    assert_ok(run(reference, image(2, height, LONGEST + 1 - height), &want));
    assert_at_most(floats_error(got.data, want.data, want.bytes / sizeof(float)), 2e-3);
  }
  kiln_context_close(context);
  kiln_context_close(reference);
}

TEST(tuned_sizes_are_restored_and_lend_their_kernels_to_those_nearby) {
  Log log = {0};
  const kiln_build_options options = {.sizes = (const char *[]){"H=2,W=2", "H=36,W=40", NULL}};
  kiln_engine *engine = reopen(build(any_size, options), "cpu", &log);
  Specialization *const *tuned = engine->cache.permanent.items;
  assert_int_equal(engine->cache.permanent.count, 2);
  assert_true(tuned[0]->program->restored && tuned[1]->program->restored);
  kiln_context *context = open_context(engine);
  assert_right_at(context, 1, 2, 2, 1e-5);
  assert_right_at(context, 2, 36, 40, 1e-5);
  assert_int_equal(engine->cache.recent.count, 0);
  assert_right_at(context, 1, 29, 31, 1e-5);
  assert_ptr_equal(((const CpuProgram *)engine->cache.recent.items[0]->program)->settings.donor, tuned[1]->program);
  kiln_context_close(context);
}

TEST(ports_name_their_free_sizes) {
  kiln_engine *engine = build(any_size, (kiln_build_options){0});
  const kiln_tensor_info *input = kiln_engine_input(engine, 0), *output = kiln_engine_output(engine, 0);
  assert_memory_equal(input->shape.dims, ((int64_t[]){KILN_FREE, KILN_FREE, KILN_FREE, CHANNELS}), 4 * sizeof(int64_t));
  assert_true(input->batched && output->batched);
  assert_string_equal(input->size_names[0], "N");
  assert_string_equal(input->size_names[2], "W");
  assert_null(input->size_names[3]);
  assert_string_equal(output->size_names[1], "(H + 1) // 2");
  kiln_engine_close(engine);
}

static void assert_refused(kiln_context *context, kiln_buffer input, kiln_buffer output, kiln_status status,
                           const char *words) {
  assert_fails(run(context, input, &output), status, words);
}

TEST(bad_sizes_are_errors_that_leave_the_context_usable) {
  static float room[4 * 4 * 2 * CHANNELS];
  const kiln_buffer owned = {0}, given = {room, sizeof room};
  kiln_context *context = open_context(build(even_sizes, (kiln_build_options){0}));
  assert_refused(context, image(1, 4, 7), owned, KILN_ERROR_SHAPE, "W must be a multiple of 2");
  assert_refused(context, image(1, 0, 4), owned, KILN_ERROR_SHAPE, "H is 0");
  assert_refused(context, image(1, 4, 6), given, KILN_ERROR_ARGUMENT, "too few for 144 elements");
  assert_refused(context, host_floats(pixels, (kiln_shape){4, {1, 4, 4, 2}}), owned, KILN_ERROR_SHAPE, "takes NxHxWx3");
  const kiln_buffer odd = image(1, 5, 4), huge = image(1, 1 << 20, 1 << 20);
  assert_int_equal(kiln_context_output_shape(context, &odd, 1, 0, &(kiln_shape){0}), KILN_ERROR_SHAPE);
  assert_int_equal(kiln_context_prepare(context, &huge, 1), KILN_ERROR_LIMIT);
  assert_ok(run(context, image(1, 4, 4), &(kiln_buffer){room, sizeof room}));
  assert_memory_equal(room + CHANNELS, pixels, CHANNELS * sizeof(float));
  kiln_context_close(context);

  context = open_context(build(even_sizes, (kiln_build_options){.shapes = (const char *[]){"NxSxSx3", NULL}}));
  assert_refused(context, image(1, 4, 6), owned, KILN_ERROR_SHAPE, "S is 6 on axis 2, but 4 in input image");
  kiln_context_close(context);
}

TEST(few_sizes_are_kept_and_prepared_ones_allocate_nothing) {
  kiln_engine *engine = build(any_size, (kiln_build_options){.threads = 2});
  kiln_context *context = open_context(engine);
  const kiln_buffer prepared[] = {image(MOST_SAMPLES, LONGEST, LONGEST), image(1, 5, 7)};
  for (size_t i = 0; i < COUNT_OF(prepared); i++) assert_ok(kiln_context_prepare(context, &prepared[i], 1));
  for (int i = 0; i < 3 * MOST_IDLE_SIZES; i++)
    assert_ok(run(context, image(1, 1 + i % 4, 1 + i / 4), &(kiln_buffer){0}));
  assert_int_equal(engine->cache.recent.count, MOST_IDLE_SIZES + COUNT_OF(prepared) + 1);
  const int64_t before = allocations.count;
  for (int i = 0; i < 4; i++) assert_ok(run(context, prepared[i % 2], &(kiln_buffer){0}));
  assert_int_equal(allocations.count, before);
  assert_right_at(context, 1, 5, 7, 1e-5);
  kiln_context_close(context);
}

static size_t packed_bytes(const Program *base) {
  const CpuProgram *program = (const CpuProgram *)base;
  size_t bytes = 0;
  for (size_t i = 0; i < program->pages.count; i++) bytes += program->pages.items[i].used;
  return bytes;
}

TEST(a_new_size_packs_no_weights) {
  kiln_engine *engine = build(any_size, (kiln_build_options){0});
  Specialization *fresh;
  assert_ok(size_cache_acquire(engine, &(SymbolValues){{1, 23, 31}}, NULL, &fresh));
  const size_t kernel_bytes = sizeof(float[3][3][32][32]), small_bytes = 2048;  // the biases, and the ramp
  assert_true(packed_bytes(engine->program) > kernel_bytes);
  assert_true(packed_bytes(fresh->program) < small_bytes);
  size_cache_release(engine, fresh);
  kiln_engine_close(engine);
}

TEST(each_failed_allocation_at_a_new_size_is_an_error_and_a_repeat_is_right) {
  static float want[ROOM];
  kiln_context *context = open_context(build(any_size, (kiln_build_options){0}));
  kiln_buffer expected = {want, sizeof want};
  assert_ok(run(context, image(1, 6, 9), &expected));
  kiln_context_close(context);
  kiln_status status = KILN_ERROR_MEMORY;
  for (int64_t victim = 1; status != KILN_OK; victim++) {
    context = open_context(build(any_size, (kiln_build_options){.tune = KILN_TUNE_NONE}));
    kiln_buffer got = {0};
    allocations = (Allocations){.failing = victim};
    status = run(context, image(1, 6, 9), &got);
    allocations = (Allocations){0};
    assert_true(status == KILN_OK || status == KILN_ERROR_MEMORY);
    assert_ok(run(context, image(1, 6, 9), &got));
    assert_memory_equal(got.data, want, got.bytes);
    kiln_context_close(context);
  }
}

// Winograd's tiles would spread the one huge value over its neighbours, so these runs go to the fallback.
TEST(the_fallback_follows_the_size) {
  kiln_engine *engine = build(any_size, (kiln_build_options){0});
  kiln_context *context = open_context(engine);
  const float usual = pixels[0];
  pixels[0] = 1e30f;
  assert_right_at(context, 1, 24, 24, 1e-5);
  assert_right_at(context, 2, 31, 18, 1e-5);
  pixels[0] = usual;
  assert_non_null(engine->fp32_graph);
  assert_right_at(context, 1, 24, 24, 1e-5);
  kiln_context_close(context);
}

enum { THREADS = 3, SHARED_SIZES = 2 * MOST_IDLE_SIZES };
typedef struct Caller {
  kiln_engine *engine;
  int stride;
  uint64_t hashes[SHARED_SIZES];
} Caller;

static void *run_all_sizes(void *argument) {
  Caller *caller = argument;
  kiln_context *context;
  if (kiln_context_create(caller->engine, &context) != KILN_OK) return NULL;
  for (int turn = 0; turn < 2 * SHARED_SIZES; turn++) {
    const int size = turn * caller->stride % SHARED_SIZES;
    kiln_buffer output = {0};
    const kiln_status status = run(context, image(1, 1 + size % 8, 1 + size / 8), &output);
    caller->hashes[size] = status == KILN_OK ? hash_bytes(output.data, output.bytes, 0) : 0;
  }
  kiln_context_close(context);
  return NULL;
}

TEST(threads_share_an_engine_while_sizes_come_and_go) {
  Caller alone = {build(any_size, (kiln_build_options){0}), 1}, callers[THREADS];
  pthread_t threads[THREADS];
  run_all_sizes(&alone);
  for (int size = 0; size < SHARED_SIZES; size++) assert_int_not_equal(alone.hashes[size], 0);
  for (int i = 0; i < THREADS; i++) {
    callers[i] = (Caller){alone.engine, 2 * i + 1};
    assert_int_equal(pthread_create(&threads[i], NULL, run_all_sizes, &callers[i]), 0);
  }
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  for (int i = 0; i < THREADS; i++) assert_memory_equal(callers[i].hashes, alone.hashes, sizeof alone.hashes);
  kiln_engine_close(alone.engine);
}

// ---- The GPU

TEST(a_gpu_plan_runs_every_size_with_no_compiler) {
  Log log = {0};
  const kiln_build_options options = {
      .device = "cuda", .sizes = (const char *[]){"H=6,W=10", NULL}, .tune = KILN_TUNE_NONE};
  kiln_engine *engine = reopen(build(any_size, options), "cuda", &log);
  assert_int_equal(engine->cache.permanent.count, 2);  // with the template
  for (size_t i = 0; i < 2; i++) assert_true(engine->cache.permanent.items[i]->program->restored);
  kiln_context *context = open_context(engine);
  const kiln_buffer prepared = image(2, 6, 10);
  assert_ok(kiln_context_prepare(context, &prepared, 1));
  assert_right_at(context, 2, 6, 10, 1e-5);
  assert_int_equal(engine->cache.recent.count, 0);
  assert_right_at(context, 1, 7, 3, 1e-5);
  const CudaProgram *bound = (const CudaProgram *)engine->cache.recent.items[0]->program;
  assert_ptr_equal(bound->source, engine->program);
  assert_int_equal(bound->executable.weight_count, 0);
  const int64_t before = allocations.count;
  assert_ok(run(context, prepared, &(kiln_buffer){0}));
  assert_int_equal(allocations.count, before);
  kiln_context_close(context);
}

TEST(a_gpu_context_takes_nothing_more_from_the_driver_for_smaller_sizes) {
  if (!standin) skip();
  kiln_context *context = open_context(build(any_size, (kiln_build_options){.device = "cuda", .tune = KILN_TUNE_NONE}));
  assert_right_at(context, 1, 12, 12, 1e-5);
  const StandinControls before = *standin;
  for (int i = 0; i < 2 * MOST_IDLE_SIZES; i++)
    assert_ok(run(context, image(1, 1 + i % 8, 1 + i / 8), &(kiln_buffer){0}));
  assert_true(standin->live_objects <= before.live_objects + MOST_IDLE_SIZES);  // each size holds the device
  assert_int_equal(standin->live_bytes, before.live_bytes);
  assert_int_equal(standin->compilations, before.compilations);
  assert_right_at(context, 1, 12, 12, 1e-5);
  kiln_context_close(context);
}

TEST(a_gpu_context_that_cannot_grow_still_runs_at_its_old_size) {
  if (!standin) skip();
  kiln_engine *engine = build(any_size, (kiln_build_options){.device = "cuda", .tune = KILN_TUNE_NONE});
  const int64_t objects = standin->live_objects;
  int victim = 0;
  for (kiln_status status = KILN_ERROR_MEMORY; status != KILN_OK;) {
    kiln_context *context;
    assert_ok(kiln_context_create(engine, &context));
    assert_right_at(context, 1, 2, 3, 1e-5);
    standin->failing_allocation = ++victim;
    status = run(context, image(1, 13, 14), &(kiln_buffer){0});
    standin->failing_allocation = 0;
    assert_true(status == KILN_OK || status == KILN_ERROR_MEMORY);
    assert_right_at(context, 1, 2, 3, 1e-5);
    assert_right_at(context, 1, 13, 14, 1e-5);
    kiln_context_close(context);
  }
  assert_true(victim > 3);
  assert_true(standin->live_objects <= objects + (int64_t)engine->cache.recent.count);  // each size holds the device
  kiln_engine_close(engine);
}

enum { VALUES = 4 * 4 * FILTERS };

// The context's stream, and room for an input and an output. The first holds pixels.
typedef struct OnDevice {
  Device device;
  DevicePointer memory;
  void *stream;
} OnDevice;

static OnDevice move_to_device(kiln_context *context) {
  OnDevice gpu;
  assert_ok(device_open(0, &gpu.device));
  assert_ok(device_enter(&gpu.device));
  assert_ok(device_allocate(sizeof(float[2 * VALUES]), &gpu.memory));
  assert_ok(device_upload(gpu.memory, pixels, sizeof(float[VALUES])));
  assert_int_equal(cuda_driver.stream_create(&gpu.stream, DRIVER_STREAM_NON_BLOCKING), 0);
  assert_ok(kiln_context_set_stream(context, gpu.stream));
  return gpu;
}

static void leave_device(OnDevice *gpu) {
  cuda_driver.stream_destroy(gpu->stream);
  device_free(gpu->memory);
  device_leave(&gpu->device);
  device_close(&gpu->device);
}

#define STANDIN(function) ((__typeof__(&(function)))dlsym(dlopen(getenv("KILN_CUDA_DRIVER"), RTLD_NOW), #function))

TEST(device_buffers_and_captures_follow_a_change_of_size) {
  if (!standin) skip();
  kiln_context *context = open_context(build(any_size, (kiln_build_options){.device = "cuda", .tune = KILN_TUNE_NONE}));
  OnDevice gpu = move_to_device(context);
  float *floats = (float *)(uintptr_t)gpu.memory, got[VALUES];  // NOLINT(performance-no-int-to-ptr)
  for (int side = 4; side <= 8; side += 2) {
    const bool captures = side == 8;
    kiln_buffer input = image(1, side, side - 1), want = {0};
    kiln_buffer output = {floats + VALUES, sizeof got, KILN_FLOAT32, KILN_DEVICE};
    assert_right_at(context, 1, side, side - 1, 1e-5);
    assert_ok(run(context, input, &want));
    input.data = floats;
    input.place = KILN_DEVICE;
    if (captures) STANDIN(standin_begin_capture)(gpu.stream);
    assert_ok(run(context, input, &output));
    if (captures) STANDIN(standin_end_capture)(gpu.stream);
    if (captures) assert_int_equal(STANDIN(standin_replay)(gpu.stream), 0);
    assert_ok(kiln_context_synchronize(context));
    assert_ok(device_download(got, gpu.memory + sizeof got, want.bytes));
    assert_memory_equal(got, want.data, want.bytes);
  }
  kiln_context_close(context);
  leave_device(&gpu);
}

TEST(an_overflow_in_a_stream_is_reported_across_a_change_of_size) {
  const kiln_build_options options = {.device = "cuda", .precision = KILN_PRECISION_FP16, .tune = KILN_TUNE_NONE};
  kiln_context *context = open_context(build(any_size, options));
  const float usual = pixels[0];
  pixels[0] = 1e6f;
  OnDevice gpu = move_to_device(context);
  float *floats = (float *)(uintptr_t)gpu.memory;  // NOLINT(performance-no-int-to-ptr)
  kiln_buffer first = image(1, 4, 4), second = image(1, 2, 6);
  first.data = second.data = floats;
  first.place = second.place = KILN_DEVICE;
  kiln_buffer output = {floats + VALUES, sizeof(float[VALUES]), KILN_FLOAT32, KILN_DEVICE};
  assert_ok(run(context, first, &output));
  assert_fails(run(context, second, &output), KILN_ERROR_ACCURACY, "earlier run in the stream");
  assert_ok(run(context, second, &output));
  assert_ok(kiln_context_synchronize(context));
  assert_right_at(context, 1, 2, 6, 2e-3);
  pixels[0] = usual;
  kiln_context_close(context);
  leave_device(&gpu);
}

int main(void) {
  standin = use_test_gpu();
  fill_floats(pixels, ROOM, -1, 1, 1);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(one_plan_runs_at_every_size),
      cmocka_unit_test(an_int8_plan_runs_as_the_reference_does_at_every_size),
      cmocka_unit_test(tuned_sizes_are_restored_and_lend_their_kernels_to_those_nearby),
      cmocka_unit_test(ports_name_their_free_sizes),
      cmocka_unit_test(bad_sizes_are_errors_that_leave_the_context_usable),
      cmocka_unit_test(few_sizes_are_kept_and_prepared_ones_allocate_nothing),
      cmocka_unit_test(a_new_size_packs_no_weights),
      cmocka_unit_test(each_failed_allocation_at_a_new_size_is_an_error_and_a_repeat_is_right),
      cmocka_unit_test(the_fallback_follows_the_size),
      cmocka_unit_test(threads_share_an_engine_while_sizes_come_and_go),
      cmocka_unit_test(a_gpu_plan_runs_every_size_with_no_compiler),
      cmocka_unit_test(a_gpu_context_takes_nothing_more_from_the_driver_for_smaller_sizes),
      cmocka_unit_test(a_gpu_context_that_cannot_grow_still_runs_at_its_old_size),
      cmocka_unit_test(device_buffers_and_captures_follow_a_change_of_size),
      cmocka_unit_test(an_overflow_in_a_stream_is_reported_across_a_change_of_size),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

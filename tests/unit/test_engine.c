// The C API: batches, conversions, context-owned memory, state, threads, and every misuse.
#include <kiln/unstable/bench.h>
#include <kiln/unstable/inspect.h>
#include <math.h>
#include <pthread.h>

#include "engine/context.h"
#include "support/models.h"
#include "support/testing.h"
#include "support/trace.h"

enum { SAMPLES = 11, IN = CLASSIFIER_INPUTS, OUT = CLASSIFIER_OUTPUTS };
static float images[SAMPLES * IN], scores[SAMPLES * OUT];
static kiln_engine *engine;
static kiln_context *context;

static kiln_buffer some_images(int64_t count) { return host_floats(images, (kiln_shape){4, {count, 6, 6, 3}}); }

static int set_up(void **state) {
  (void)state;
  fill_floats(images, COUNT_OF(images), -1, 1, 1);
  model_reference(model_classifier, images, SAMPLES, scores);
  assert_ok(model_build(model_classifier, (kiln_build_options){.batches = (const int32_t[]){4, 1, 4, 0}}, &engine));
  assert_ok(kiln_context_create(engine, &context));
  return 0;
}

// The engine goes first, since it must outlive its handle for as long as a context needs it.
static int tear_down(void **state) {
  (void)state;
  kiln_engine_close(engine);
  const kiln_buffer x = some_images(1);
  assert_ok(kiln_context_run(context, &x, 1, &(kiln_buffer){0}, 1));
  kiln_context_close(context);
  return 0;
}

TEST(the_ports_are_described) {
  assert_int_equal(kiln_engine_input_count(engine), 1);
  assert_string_equal(kiln_engine_input(engine, 0)->name, "image");
  assert_int_equal(kiln_engine_output(engine, 0)->shape.dims[0], KILN_FREE);
  assert_int_equal(kiln_engine_output(engine, 0)->shape.dims[1], OUT);
  assert_null(kiln_engine_input(engine, 1));
  assert_null(kiln_engine_output(engine, -1));
  assert_string_equal(kiln_engine_device(engine), "cpu");
  const kiln_buffer x = {.shape = {4, {700, 6, 6, 3}}};
  kiln_shape shape;
  assert_ok(kiln_context_output_shape(context, &x, 1, 0, &shape));
  assert_true(shape.rank == 2 && shape.dims[0] == 700);
  assert_fails(kiln_context_output_shape(context, &x, 1, 1, &shape), KILN_ERROR_ARGUMENT, "no output 1");
}

TEST(any_batch_runs_and_context_owned_memory_grows) {
  kiln_buffer y = {0};
  for (int64_t count = 0; count <= SAMPLES; count++) {
    const kiln_buffer x = some_images(count);
    assert_ok(kiln_context_run(context, &x, 1, &y, 1));
    assert_true(y.type == KILN_FLOAT32 && y.shape.dims[0] == count && y.bytes == (size_t)count * OUT * sizeof(float));
    assert_at_most(floats_error(y.data, scores, (size_t)count * OUT), 1e-5);
  }
}

TEST(a_buffer_of_outgrown_memory_is_still_context_owned) {
  kiln_context *own;
  kiln_buffer early = {0}, late = {0};
  const kiln_buffer one = some_images(1), all = some_images(SAMPLES);
  assert_ok(kiln_context_create(engine, &own));
  assert_ok(kiln_context_run(own, &one, 1, &early, 1));
  assert_ok(kiln_context_run(own, &all, 1, &late, 1));
  assert_ptr_not_equal(early.data, late.data);
  assert_ok(kiln_context_run(own, &all, 1, &early, 1));
  assert_ptr_equal(early.data, late.data);
  assert_at_most(floats_error(early.data, scores, COUNT_OF(scores)), 1e-5);
  kiln_context_close(own);
}

TEST(host_buffers_may_have_any_type_and_alignment) {
  static double wide[SAMPLES * IN], wide_scores[SAMPLES * OUT];
  static uint8_t crooked[sizeof images + 1], crooked_scores[sizeof scores + 1];
  for (size_t i = 0; i < COUNT_OF(wide); i++) wide[i] = images[i];
  memcpy(crooked + 1, images, sizeof images);
  const kiln_shape shape = some_images(SAMPLES).shape;
  float got[SAMPLES * OUT];

  assert_ok(kiln_context_run(context, &(kiln_buffer){wide, sizeof wide, KILN_FLOAT64, KILN_HOST, shape}, 1,
                             &(kiln_buffer){crooked_scores + 1, sizeof scores}, 1));
  memcpy(got, crooked_scores + 1, sizeof got);
  assert_at_most(floats_error(got, scores, COUNT_OF(got)), 1e-5);

  assert_ok(kiln_context_run(context, &(kiln_buffer){crooked + 1, sizeof images, KILN_FLOAT32, KILN_HOST, shape}, 1,
                             &(kiln_buffer){wide_scores, sizeof wide_scores, KILN_FLOAT64}, 1));
  for (size_t i = 0; i < COUNT_OF(got); i++) got[i] = (float)wide_scores[i];
  assert_at_most(floats_error(got, scores, COUNT_OF(got)), 1e-5);
}

TEST(bad_buffers_are_refused_and_the_outputs_left_alone) {
  float room[2 * OUT] = {0};
  const kiln_buffer x = some_images(2), y = {room, sizeof room};
  const struct {
    kiln_buffer x, y;
    kiln_status status;
    const char *words;
  } cases[] = {
      {host_floats(images, (kiln_shape){4, {2, 6, 5, 3}}), y, KILN_ERROR_SHAPE,
       "input image: the data is 2x6x5x3, but the engine takes Nx6x6x3"},
      {host_floats(images, (kiln_shape){2, {2, IN}}), y, KILN_ERROR_SHAPE, "the data is 2x108"},
      {{images, x.bytes, .shape = {4, {-1, 6, 6, 3}}}, y, KILN_ERROR_SHAPE, "the engine takes"},
      {{images, SIZE_MAX, .shape = {4, {INT64_MAX, 6, 6, 3}}}, y, KILN_ERROR_SHAPE, "the engine takes"},
      {{images, x.bytes, .shape = {99}}, y, KILN_ERROR_ARGUMENT, "rank is 99"},
      {{images, x.bytes - 1, .shape = x.shape}, y, KILN_ERROR_ARGUMENT, "too few"},
      {{NULL, x.bytes, .shape = x.shape}, y, KILN_ERROR_ARGUMENT, "NULL"},
      {{images, x.bytes, (kiln_type)77, .shape = x.shape}, y, KILN_ERROR_ARGUMENT, "unknown type"},
      {{images, x.bytes, KILN_FLOAT32, KILN_DEVICE, x.shape}, y, KILN_ERROR_ARGUMENT, "runs on the cpu"},
      {{images, x.bytes, KILN_FLOAT32, (kiln_place)2, x.shape}, y, KILN_ERROR_ARGUMENT, "unknown place"},
      {x, {room, sizeof room - 1}, KILN_ERROR_ARGUMENT, "output scores: the buffer has 39 bytes"},
      {x, {room, sizeof room, KILN_FLOAT64}, KILN_ERROR_ARGUMENT, "too few"},
      {x, {images + IN, sizeof room}, KILN_ERROR_ARGUMENT, "also that of input image"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    kiln_buffer output = cases[i].y;
    assert_fails(kiln_context_run(context, &cases[i].x, 1, &output, 1), cases[i].status, cases[i].words);
    assert_true(output.shape.rank == 0 && room[0] == 0);
  }
  kiln_buffer output = y;
  assert_fails(kiln_context_run(context, &x, 2, &output, 1), KILN_ERROR_ARGUMENT, "has 1 input, but 2 came");
  assert_fails(kiln_context_run(context, NULL, 1, &output, 1), KILN_ERROR_ARGUMENT, "but 0 came");
  assert_fails(kiln_context_run(context, &x, 1, &output, 0), KILN_ERROR_ARGUMENT, "buffers for 0");
  assert_fails(kiln_context_run(context, &x, 1, NULL, 1), KILN_ERROR_ARGUMENT, "buffers for 0");
  assert_fails(kiln_context_set_stream(context, room), KILN_ERROR_ARGUMENT, "no streams");
  assert_ok(context_claim(context));
  assert_fails(kiln_context_run(context, &x, 1, &output, 1), KILN_ERROR_ARGUMENT, "another thread");
  context_release(context);
  assert_ok(kiln_context_run(context, &x, 1, &output, 1));
}

TEST(null_arguments_are_refused) {
  kiln_engine *other;
  kiln_context *none;
  size_t bytes;
  const kiln_status statuses[] = {
      kiln_build(NULL, NULL, &other),
      kiln_build("x", NULL, NULL),
      kiln_engine_open(NULL, NULL, &other),
      kiln_engine_open("x", NULL, NULL),
      kiln_engine_open_memory(NULL, 9, NULL, &other),
      kiln_engine_save(NULL, "x"),
      kiln_engine_save(engine, NULL),
      kiln_engine_save_memory(NULL, NULL, 0, &bytes),
      kiln_engine_save_memory(engine, NULL, 0, NULL),
      kiln_engine_save_memory(engine, images, 1, &bytes),
      kiln_context_create(NULL, &none),
      kiln_context_create(engine, NULL),
      kiln_context_run(NULL, NULL, 0, NULL, 0),
      kiln_context_output_shape(context, NULL, 0, 0, NULL),
      kiln_context_set_stream(NULL, NULL),
      kiln_context_reset(NULL),
      kiln_inspect(NULL, NULL, NULL),
      kiln_bench(engine, NULL, NULL),
  };
  for (size_t i = 0; i < COUNT_OF(statuses); i++) assert_int_equal(statuses[i], KILN_ERROR_ARGUMENT);
  kiln_engine_close(NULL);
  kiln_context_close(NULL);
  assert_null(kiln_engine_input(NULL, 0));
}

TEST(bad_options_are_refused) {
  const struct {
    kiln_build_options options;
    const char *words;
  } cases[] = {
      {{.device = "tpu"}, "no device is named tpu"},
      {{.device = "cuda:x"}, "no device is named"},
      {{.threads = -2}, "threads"},
      {{.precision = (kiln_precision)3}, "unknown precision"},
      {{.tune = (kiln_tune)3}, "tuning"},
      {{.input_layout = (kiln_layout)2}, "layout"},
      {{.calibration = (kiln_calibration)7}, "calibration"},
      {{.tolerance = -1}, "tolerance"},
      {{.batches = (const int32_t[]){-4, 0}}, "batch size of -4"},
      {{.precision = KILN_PRECISION_INT8}, "--calibrate"},
  };
  kiln_engine *other = NULL;
  for (size_t i = 0; i < COUNT_OF(cases); i++)
    assert_fails(model_build(model_classifier, cases[i].options, &other), KILN_ERROR_ARGUMENT, cases[i].words);
  assert_fails(model_build(model_classifier, (kiln_build_options){.batches = (const int32_t[]){INT32_MAX, 0}}, &other),
               KILN_ERROR_LIMIT, "a batch size of 2147483647 is over the limit");
  assert_fails(model_build(model_classifier, (kiln_build_options){.device = "cuda:9999"}, &other), KILN_ERROR_DEVICE,
               "cuda:9999");
  assert_null(other);
}

TEST(option_structs_may_be_older_or_newer) {
  struct {
    kiln_open_options known;
    int64_t future;
  } options = {{0}};
  kiln_engine *other;
  assert_fails(kiln_engine_open("none", &options.known, &other), KILN_ERROR_ARGUMENT, "_INIT");
  options.known.struct_size = sizeof options;
  assert_fails(kiln_engine_open("none", &options.known, &other), KILN_ERROR_FILE, "none: cannot open it");
  options.future = 1;
  assert_fails(kiln_engine_open("none", &options.known, &other), KILN_ERROR_UNSUPPORTED, "newer than this library");
  const size_t oldest = sizeof oldest;
  assert_fails(kiln_engine_open("none", (const void *)&oldest, &other), KILN_ERROR_FILE, "cannot open it");
}

static int cancel_at_zero(void *user) { return (*(int *)user)-- == 0; }

TEST(callbacks_follow_the_rules_of_option_structs) {
  struct {
    kiln_callbacks known;
    int64_t future;
  } callbacks = {{.cancelled = cancel_at_zero}, 1};
  const kiln_build_options build = {.callbacks = &callbacks.known};
  const kiln_open_options open = {sizeof open, .callbacks = &callbacks.known};
  kiln_engine *other;
  static uint8_t plan[1 << 16];
  size_t bytes;
  assert_ok(kiln_engine_save_memory(engine, plan, sizeof plan, &bytes));
  assert_fails(model_build(model_classifier, build, &other), KILN_ERROR_ARGUMENT, "callbacks: struct_size is 0");
  assert_fails(kiln_engine_open_memory(plan, bytes, &open, &other), KILN_ERROR_ARGUMENT, "callbacks: struct_size is 0");
  callbacks.known = (kiln_callbacks){sizeof callbacks};
  assert_fails(kiln_engine_open_memory(plan, bytes, &open, &other), KILN_ERROR_UNSUPPORTED, "newer than this library");
}

TEST(a_build_can_be_cancelled_at_any_point) {
  kiln_status status = KILN_ERROR_CANCELLED;
  int cancellations = 0;
  for (; status == KILN_ERROR_CANCELLED; cancellations++) {
    int left = cancellations;
    const kiln_callbacks callbacks = {sizeof callbacks, &left, .cancelled = cancel_at_zero};
    kiln_engine *other = NULL;
    status = model_build(
        model_classifier,
        (kiln_build_options){.precision = KILN_PRECISION_FP16, .tune = KILN_TUNE_NONE, .callbacks = &callbacks},
        &other);
    assert_int_equal(other != NULL, left >= 0);
    kiln_engine_close(other);
  }
  assert_ok(status);
  assert_true(cancellations > 10);
}

static kiln_status running_total(Importer *importer) {
  Node *state = import_state(importer, "total", SHAPE(1, 2));
  Node *next = op_add(importer->graph, state, MODEL_INPUT(importer, "x", 1, 2));
  TRY(import_next_state(importer, state, next));
  return import_output(importer, "y", next, KILN_FLOAT32);
}

static float add_to(kiln_context *total, float value) {
  const kiln_buffer x = host_floats((float[]){0, value}, (kiln_shape){2, {1, 2}});
  kiln_buffer y = {0};
  assert_ok(kiln_context_run(total, &x, 1, &y, 1));
  return ((float *)y.data)[1];
}

TEST(each_context_has_its_own_state) {
  kiln_engine *stateful;
  kiln_context *a, *b;
  assert_ok(model_build(running_total, (kiln_build_options){0}, &stateful));
  assert_ok(kiln_context_create(stateful, &a));
  assert_ok(kiln_context_create(stateful, &b));
  assert_int_equal(kiln_engine_input_count(stateful), 1);
  assert_true(kiln_engine_is_stateful(stateful) && !kiln_engine_is_stateful(engine));
  assert_true(add_to(a, 1) == 1 && add_to(a, 2) == 3 && add_to(b, 10) == 10);
  const kiln_buffer two = host_floats(images, (kiln_shape){2, {2, 2}});
  assert_fails(kiln_context_run(a, &two, 1, &(kiln_buffer){0}, 1), KILN_ERROR_SHAPE, "its batch is fixed");
  assert_true(add_to(a, 4) == 7);
  assert_ok(kiln_context_reset(a));
  assert_true(add_to(a, 5) == 5 && add_to(b, 1) == 11);
  kiln_context_close(a);
  kiln_context_close(b);
  kiln_engine_close(stateful);
}

// Two batched inputs and one that all samples share; an output with two rows for each sample, and one with no batch.
static kiln_status mixed_ports(Importer *importer) {
  Graph *graph = importer->graph;
  Node *a = MODEL_INPUT(importer, "a", -1, 2),
       *b = import_input(importer, "b", KILN_INT64, &(DeclaredShape){2, {-1, 1}});
  Node *gain = MODEL_INPUT(importer, "gain", 1);
  TRY(import_output(importer, "rows", op_merge_axes(graph, op_multiply(graph, op_add(graph, a, b), gain), 0, 2),
                    KILN_FLOAT32));
  return import_output(importer, "same", gain, KILN_FLOAT32);
}

TEST(ports_without_a_batch_survive_splitting) {
  kiln_engine *mixed;
  kiln_context *own;
  assert_ok(model_build(mixed_ports, (kiln_build_options){.device = "reference"}, &mixed));
  assert_ok(kiln_context_create(mixed, &own));
  int64_t b[] = {10, 20, 30};
  kiln_buffer inputs[] = {host_floats((float[]){1, 2, 3, 4, 5, 6}, (kiln_shape){2, {3, 2}}),
                          {b, sizeof b, KILN_INT64, KILN_HOST, {2, {3, 1}}},
                          host_floats((float[]){2}, (kiln_shape){1, {1}})};
  kiln_buffer outputs[2] = {{0}};
  assert_ok(kiln_context_run(own, inputs, 3, outputs, 2));
  assert_int_equal(outputs[0].shape.dims[0], 6);
  assert_memory_equal(outputs[0].data, ((float[]){22, 24, 46, 48, 70, 72}), 6 * sizeof(float));
  assert_true(*(float *)outputs[1].data == 2);
  inputs[1].shape.dims[0] = 2;
  assert_fails(kiln_context_run(own, inputs, 3, outputs, 2), KILN_ERROR_SHAPE,
               "input b has 2 samples, but input a has 3");
  kiln_context_close(own);
  kiln_engine_close(mixed);
}

static kiln_status bucket_of_id(Importer *importer) {
  Graph *graph = importer->graph;
  Node *id = import_input(importer, "id", KILN_INT32, &(DeclaredShape){1, {-1}});
  Node *level = import_input(importer, "level", KILN_UINT8, &(DeclaredShape){1, {-1}});
  TRY(import_output(importer, "bucket", op_binary(graph, MAP_MODULO, id, op_scalar(graph, KILN_INT32, 1000)),
                    KILN_INT32));
  return import_output(importer, "shade", op_cast(graph, level, KILN_FLOAT32), KILN_FLOAT32);
}

TEST(numbers_that_an_integer_input_cannot_hold_are_refused) {
  kiln_engine *buckets;
  kiln_context *own;
  assert_ok(model_build(bucket_of_id, (kiln_build_options){0}, &buckets));
  assert_ok(kiln_context_create(buckets, &own));
  int64_t ids[] = {INT32_MIN, INT32_MAX};
  float levels[] = {-0.5f, 255.5f};
  const kiln_buffer inputs[] = {{ids, sizeof ids, KILN_INT64, KILN_HOST, {1, {2}}},
                                host_floats(levels, (kiln_shape){1, {2}})};
  kiln_buffer outputs[2] = {{0}};
  assert_ok(kiln_context_run(own, inputs, 2, outputs, 2));
  assert_memory_equal(outputs[0].data, ((int32_t[]){352, 647}), 2 * sizeof(int32_t));
  assert_memory_equal(outputs[1].data, ((float[]){0, 255}), 2 * sizeof(float));
  static const float bad_levels[] = {256, -1, NAN};
  for (size_t i = 0; i < COUNT_OF(bad_levels); i++) {
    levels[1] = bad_levels[i];
    assert_fails(kiln_context_run(own, inputs, 2, outputs, 2), KILN_ERROR_SHAPE, "input level: element 1 is");
  }
  ids[1] = 5000000123;
  assert_fails(kiln_context_run(own, inputs, 2, outputs, 2), KILN_ERROR_SHAPE, "input id: element 1 is 5000000123");
  kiln_context_close(own);
  kiln_engine_close(buckets);
}

static kiln_status next_id(Importer *importer) {
  Node *id = import_input(importer, "id", KILN_INT64, &(DeclaredShape){1, {-1}});
  return import_output(importer, "next", op_add(importer->graph, id, op_scalar(importer->graph, KILN_INT64, 1)),
                       KILN_INT64);
}

TEST(integers_reach_a_buffer_of_another_type_exactly_or_not_at_all) {
  kiln_engine *ids;
  kiln_context *own;
  assert_ok(model_build(next_id, (kiln_build_options){0}, &ids));
  assert_ok(kiln_context_create(ids, &own));
  uint64_t id = UINT64_C(1) << 53, next;
  const kiln_buffer input = {&id, sizeof id, KILN_UINT64, KILN_HOST, {1, {1}}};
  assert_ok(kiln_context_run(own, &input, 1, &(kiln_buffer){&next, sizeof next, KILN_UINT64}, 1));
  assert_true(next == id + 1);
  assert_fails(kiln_context_run(own, &input, 1, &(kiln_buffer){&next, sizeof next, KILN_INT32}, 1), KILN_ERROR_SHAPE,
               "output next: it holds 9007199254740993");
  kiln_context_close(own);
  kiln_engine_close(ids);
}

static kiln_status two_stages(Importer *importer) {
  Maker maker = {importer->graph, {1}};
  Node *first = make_dense(&maker, MODEL_INPUT(importer, "x", -1, 4), 4);
  TRY(import_output(importer, "first", first, KILN_FLOAT32));
  return import_output(importer, "second", make_dense(&maker, first, 4), KILN_FLOAT32);
}

TEST(outputs_may_not_share_memory) {
  kiln_engine *stages;
  kiln_context *own;
  assert_ok(model_build(two_stages, (kiln_build_options){0}, &stages));
  assert_ok(kiln_context_create(stages, &own));
  float room[8];
  const kiln_buffer x = host_floats(images, (kiln_shape){2, {1, 4}});
  assert_fails(kiln_context_run(own, &x, 1, (kiln_buffer[]){{room, 32}, {room + 3, 16}}, 2), KILN_ERROR_ARGUMENT,
               "output second: its memory is also that of output first");
  assert_ok(kiln_context_run(own, &x, 1, (kiln_buffer[]){{room, 32}, {room + 4, 16}}, 2));

  // Lent memory belongs to one output, and may be freed when that output grows.
  kiln_buffer owned[2] = {{0}};
  assert_ok(kiln_context_run(own, &x, 1, owned, 2));
  assert_fails(kiln_context_run(own, &x, 1, (kiln_buffer[]){owned[1], {0}}, 2), KILN_ERROR_ARGUMENT,
               "also that of output first");
  kiln_context_close(own);
  kiln_engine_close(stages);
}

static kiln_status diverged(Importer *importer) {
  Graph *graph = importer->graph;
  Node *y = op_multiply(graph, MODEL_INPUT(importer, "x", -1, 4), op_real(graph, NAN));
  return import_output(importer, "y", y, KILN_FLOAT32);
}

TEST(a_self_test_that_sees_only_nan_says_so) {
  for (int sound = 0; sound < 2; sound++) {
    Log log = {0};
    kiln_engine *built;
    assert_ok(
        model_build(sound ? two_stages : diverged, (kiln_build_options){.callbacks = log_callbacks(&log)}, &built));
    assert_int_equal(strstr(log.text, "every result is NaN") == NULL, sound);
    kiln_engine_close(built);
  }
}

static void *run_many_times(void *alone) {
  float got[SAMPLES * OUT];
  for (int i = 0; i < 50; i++)
    if (model_run(engine, images, SAMPLES, got) != KILN_OK || memcmp(alone, (void *)got, sizeof got) != 0) return alone;
  return NULL;
}

TEST(eight_threads_share_an_engine) {
  float alone[SAMPLES * OUT];
  assert_ok(model_run(engine, images, SAMPLES, alone));
  pthread_t threads[8];
  for (size_t i = 0; i < COUNT_OF(threads); i++)
    assert_int_equal(pthread_create(&threads[i], NULL, run_many_times, alone), 0);
  for (size_t i = 0; i < COUNT_OF(threads); i++) {
    void *failed;
    pthread_join(threads[i], &failed);
    assert_null(failed);
  }
}

TEST(a_profile_accounts_for_every_product_of_the_summary) {
  kiln_summary *summary;
  kiln_bench_result *result;
  assert_ok(kiln_inspect_engine(engine, &summary));
  assert_ok(kiln_bench(engine, &(kiln_bench_options){sizeof(kiln_bench_options), 70, 0.002, .profile = 1}, &result));
  double flops = 0;
  for (const kiln_step_info *step = result->steps; step < result->steps + result->step_count; step++)
    for (int i = 0; i < step->node_count; i++) flops += summary->nodes[step->nodes[i]].flops;
  assert_true(flops == summary->flops && flops == 2 * (36 * 8 * (27 + 9 + 8) + 72 * OUT));
  assert_string_equal(result->steps[0].layers[0], "stem");
  assert_int_equal(result->batch, 70);
  assert_at_most(result->error, 1e-5);
  assert_string_equal(summary->settings[1].value, "1,4");
  kiln_bench_result_free(result);
  kiln_summary_free(summary);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_ports_are_described),
      cmocka_unit_test(any_batch_runs_and_context_owned_memory_grows),
      cmocka_unit_test(a_buffer_of_outgrown_memory_is_still_context_owned),
      cmocka_unit_test(host_buffers_may_have_any_type_and_alignment),
      cmocka_unit_test(bad_buffers_are_refused_and_the_outputs_left_alone),
      cmocka_unit_test(null_arguments_are_refused),
      cmocka_unit_test(bad_options_are_refused),
      cmocka_unit_test(option_structs_may_be_older_or_newer),
      cmocka_unit_test(callbacks_follow_the_rules_of_option_structs),
      cmocka_unit_test(a_build_can_be_cancelled_at_any_point),
      cmocka_unit_test(each_context_has_its_own_state),
      cmocka_unit_test(ports_without_a_batch_survive_splitting),
      cmocka_unit_test(numbers_that_an_integer_input_cannot_hold_are_refused),
      cmocka_unit_test(integers_reach_a_buffer_of_another_type_exactly_or_not_at_all),
      cmocka_unit_test(outputs_may_not_share_memory),
      cmocka_unit_test(a_self_test_that_sees_only_nan_says_so),
      cmocka_unit_test(eight_threads_share_an_engine),
      cmocka_unit_test(a_profile_accounts_for_every_product_of_the_summary),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}

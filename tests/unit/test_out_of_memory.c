// Real models go from their files to results while one allocation fails, which must give the right answer or say that
// memory ran out. Each place that allocates fails once for each chain of callers that reaches it.
//
// With the argument `all` it takes more and larger models, and with the end of a model's path only that model.
#include <execinfo.h>
#include <kiln/unstable/export.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/hash.h"
#include "engine/engine.h"
#include "plan/ports.h"
#include "support/allocations.h"
#include "support/gpu.h"
#include "support/testing.h"
#include "support/trace.h"

#define DEMO SOURCE_FOLDER "/demo/"
#define KERAS SOURCE_FOLDER "/tests/keras_import/fixtures/"
#define TENSORFLOW SOURCE_FOLDER "/tests/tf_import/fixtures/"
#define STRINGS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define DEMO_OPTIONS .preprocess = "tf", .labels = DEMO "labels.txt", .calibrate = DEMO "images"

typedef struct Case {
  const char *model;
  bool is_quick;
  kiln_build_options options;
} Case;

static const Case cases[] = {
    {KERAS "float64.keras", true},
    {TENSORFLOW "stateful", true},
    {DEMO "fashion.h5", false, {DEMO_OPTIONS}},
    {DEMO "fashion.h5", false, {DEMO_OPTIONS, .precision = KILN_PRECISION_FP16}},
    {DEMO "fashion.h5", false, {DEMO_OPTIONS, .precision = KILN_PRECISION_INT8}},
    {KERAS "keras_1_branches.json", false, {.weights = KERAS "keras_1_branches.weights.hdf5"}},
    {KERAS "keras_2.2.4.yaml", false, {.weights = KERAS "keras_2.2.4.weights.hdf5"}},
    {KERAS "masks_keras_3.15.0.keras"},
    {KERAS "tensorflow_ops.h5"},
    {KERAS "plain.h5", false, {.layers = STRINGS("Dense=y = x @ w[0] + w[1]; tanh(y[:, ::-1])")}},
    {TENSORFLOW "frozen.pbtxt", false, {.constants = STRINGS("keep_prob=1")}},
    {TENSORFLOW "checkpoint", false, {.constants = STRINGS("keep_prob=1")}},
    {TENSORFLOW "saved_model_2", false, {.shapes = STRINGS("steps=Nx4x3")}},
    {TENSORFLOW "ops/tensor_lists.pb"},
    {TENSORFLOW "frozen.pb", false, {.constants = STRINGS("keep_prob=1"), .device = "cuda"}},
};

static const char *selection;
static char plan_path[PATH_MAX], onnx_path[PATH_MAX];

static Table seen;
static LIST(int64_t) victims;

static void note_callers(void) {
  enum { QUICK_DEPTH = 8 };  // the first three are the wrappers
  void *callers[20] = {0};
  backtrace(callers, selection ? COUNT_OF(callers) : QUICK_DEPTH);
  if (table_find(&seen, callers, sizeof callers)) return;
  assert_ok(table_store(&seen, callers, sizeof callers, &seen));
  assert_ok(LIST_PUSH(&victims, allocations.count));
}

enum { MOST_VALUES = 1 << 16 };

static kiln_status run(kiln_engine *engine, float *values, size_t *count) {
  const Plan *plan = &engine->plan;
  Arena arena = {0};
  kiln_context *context = NULL;
  const kiln_buffer *inputs = ports_allocate(&plan->graph->inputs, 1, &arena);
  kiln_buffer *outputs = inputs ? ARENA_NEW(&arena, kiln_buffer, engine->output_count) : NULL;
  kiln_status status = outputs ? kiln_context_create(engine, &context) : error_status();
  if (status == KILN_OK && plan->preprocess.scaling_known) {
    static const uint8_t pixels[6] = {0, 90, 255, 30, 200, 7};
    status = kiln_context_run_frame(context, &(kiln_frame){sizeof(kiln_frame), pixels, 3, 2}, NULL, 1, outputs,
                                    engine->output_count);
  } else if (status == KILN_OK) {
    self_test_fill(&plan->self_test, plan->graph, 1, inputs);
    status = kiln_context_run(context, inputs, engine->input_count, outputs, engine->output_count);
  }
  *count = self_test_value_count(plan->graph);
  assert_true(*count <= MOST_VALUES);
  if (status == KILN_OK) self_test_pick(plan->graph, outputs, 0, values);
  kiln_context_close(context);
  arena_free(&arena);
  return status;
}

static kiln_status build_save_open_and_run(const Case *test, float *values, size_t *count) {
  kiln_build_options options = test->options;
  options.struct_size = sizeof options;
  if (!options.device) options.device = "cpu";
  options.threads = 1;
  options.tune = KILN_TUNE_NONE;
  kiln_engine *built = NULL, *opened = NULL;
  kiln_summary *summary = NULL;
  kiln_status status = kiln_build(test->model, &options, &built);
  if (status == KILN_OK) status = kiln_engine_save(built, plan_path);
  if (status == KILN_OK)
    status = kiln_engine_open(plan_path, &(kiln_open_options){sizeof(kiln_open_options), options.device, 1}, &opened);
  if (status == KILN_OK) status = run(opened, values, count);
  if (status == KILN_OK) status = kiln_inspect_engine(opened, &summary);
  if (status == KILN_OK && options.precision != KILN_PRECISION_INT8)
    status = kiln_export(plan_path, NULL, onnx_path, NULL, NULL);
  kiln_summary_free(summary);
  kiln_engine_close(built);
  kiln_engine_close(opened);
  return status;
}

// Gives the number of allocations whose failure went wrong.
static int check(const Case *test) {
  static float want[MOST_VALUES], got[MOST_VALUES];
  size_t want_count, got_count;
  assert_ok(build_save_open_and_run(test, want, &want_count));  // so that what happens only once is over
  allocations = (Allocations){.in_arenas = true, .observe = note_callers};
  assert_ok(build_save_open_and_run(test, want, &want_count));
  print_message("%s: %zu of %lld allocations\n", test->model, victims.count, (long long)allocations.count);
  int wrong = 0;
  for (size_t i = 0; i < victims.count; i++) {
    allocations = (Allocations){.failing = victims.items[i], .in_arenas = true};
    const kiln_status status = build_save_open_and_run(test, got, &got_count);
    if (status == KILN_ERROR_MEMORY) continue;
    if (status == KILN_OK && got_count == want_count && floats_error(got, want, want_count) < 1e-5) continue;
    print_error("allocation %lld: %.300s\n", (long long)victims.items[i],
                status ? kiln_error_message() : "a wrong answer");
    wrong++;
  }
  allocations = (Allocations){0};
  victims.count = 0;
  return wrong;
}

static bool ends_with(const char *text, const char *end) {
  return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

TEST(each_failed_allocation_gives_its_error_or_the_right_answer) {
  int checked = 0, wrong = 0;
  for (const Case *test = cases; test < cases + COUNT_OF(cases); test++) {
    if (selection ? strcmp(selection, "all") != 0 && !ends_with(test->model, selection) : !test->is_quick) continue;
    wrong += check(test);
    checked++;
  }
  assert_true(checked > 0);
  assert_int_equal(wrong, 0);
}

int main(int count, char **words) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(each_failed_allocation_gives_its_error_or_the_right_answer)};
  use_standin("ampere");
  selection = count > 1 ? words[1] : NULL;
  snprintf(plan_path, sizeof plan_path, "%s/test-%d.plan", BUILD_FOLDER, (int)getpid());
  snprintf(onnx_path, sizeof onnx_path, "%s/test-%d.onnx", BUILD_FOLDER, (int)getpid());
  const int failures = cmocka_run_group_tests(tests, NULL, NULL);
  unlink(plan_path);
  unlink(onnx_path);
  table_free(&seen);
  free(victims.items);
  return failures;
}

// A run allocates nothing, and any other allocation may fail.
#include "support/allocations.h"
#include "support/models.h"
#include "support/testing.h"
#include "support/trace.h"

enum { SAMPLES = 9 };
static float images[SAMPLES * CLASSIFIER_INPUTS];

TEST(a_run_allocates_nothing) {
  static uint8_t pixels[SAMPLES * CLASSIFIER_INPUTS];
  double scores[SAMPLES * CLASSIFIER_OUTPUTS];
  kiln_engine *engine;
  kiln_context *context;
  assert_ok(model_build(model_classifier, (kiln_build_options){.batches = (const int32_t[]){2, 0}}, &engine));
  assert_ok(kiln_context_create(engine, &context));
  const int64_t before = allocations.count;
  assert_true(before > 0);
  const kiln_buffer two = host_floats(images, (kiln_shape){4, {2, 6, 6, 3}});
  assert_ok(kiln_context_run(context, &two, 1, &(kiln_buffer){0}, 1));
  assert_ok(kiln_context_run(context,
                             &(kiln_buffer){pixels, sizeof pixels, KILN_UINT8, KILN_HOST, {4, {SAMPLES, 6, 6, 3}}}, 1,
                             &(kiln_buffer){scores, sizeof scores, KILN_FLOAT64}, 1));
  assert_int_equal(allocations.count, before);
  kiln_context_close(context);
  kiln_engine_close(engine);
}

static kiln_status build_save_open_and_run(kiln_precision precision, float *scores) {
  static uint8_t plan[1 << 16];
  const kiln_buffer data = host_floats(images, (kiln_shape){4, {SAMPLES, 6, 6, 3}});
  const kiln_build_options options = {.precision = precision,
                                      .tune = KILN_TUNE_NONE,
                                      .tolerance = 1,
                                      .calibration_data = &data,
                                      .calibration_data_count = 1,
                                      .calibration = KILN_CALIBRATION_PERCENTILE};
  kiln_engine *built = NULL, *opened = NULL;
  size_t bytes;
  kiln_status status = model_build(model_classifier, options, &built);
  if (status == KILN_OK) status = kiln_engine_save_memory(built, plan, sizeof plan, &bytes);
  if (status == KILN_OK)
    status = kiln_engine_open_memory(plan, bytes, &(kiln_open_options){sizeof(kiln_open_options), "cpu", 1}, &opened);
  if (status == KILN_OK) status = model_run(opened, images, 1, scores);
  kiln_engine_close(built);
  kiln_engine_close(opened);
  return status;
}

TEST(each_failed_allocation_gives_an_error_or_the_right_answer) {
  fill_floats(images, COUNT_OF(images), -1, 1, 1);
  for (int precision = 0; precision < 3; precision++) {
    float want[CLASSIFIER_OUTPUTS], got[CLASSIFIER_OUTPUTS];
    allocations = (Allocations){0};
    assert_ok(build_save_open_and_run((kiln_precision)precision, want));
    const int64_t needed = allocations.count;
    for (int64_t victim = 1; victim <= needed; victim++) {
      allocations = (Allocations){.failing = victim};
      const kiln_status status = build_save_open_and_run((kiln_precision)precision, got);
      if (status == KILN_OK ? !(floats_error(got, want, COUNT_OF(got)) < 1e-5) : status != KILN_ERROR_MEMORY)
        fail_msg("allocation %d in precision %d: status %d, %s", (int)victim, precision, status, kiln_error_message());
    }
  }
  allocations = (Allocations){0};
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_run_allocates_nothing),
      cmocka_unit_test(each_failed_allocation_gives_an_error_or_the_right_answer),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

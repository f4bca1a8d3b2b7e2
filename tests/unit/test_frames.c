// Frames on the CPU: strides, boxes, pixel formats and layouts. tests/cli compares the resize with the real libraries.
#include <math.h>

#include "plan/sections.h"
#include "preprocess/resampler.h"
#include "support/frames.h"
#include "support/testing.h"

enum { MOST_FLOATS = FRAME_CASE_BOXES * 20 * 20 * 3, MOST_PIXELS = 60 * 60 };

static uint8_t level(float value) { return (uint8_t)(fminf(fmaxf(value, 0), 255) + 0.5f); }

static void pixel_as_rgb(const kiln_frame *frame, size_t x, size_t y, uint8_t *rgb) {
  const uint8_t *pixel =
      (const uint8_t *)frame->data + y * frame->stride + x * (size_t)frame_pixel_bytes(frame->pixels);
  if (frame->pixels != KILN_NV12) {
    for (int c = 0; c < 3; c++) rgb[c] = pixel[frame->pixels == KILN_GREY ? 0 : frame->pixels == KILN_BGR ? 2 - c : c];
    return;
  }
  const uint8_t *pair = (const uint8_t *)frame->data + ((size_t)frame->height + y / 2) * frame->stride + x / 2 * 2;
  const float luma = 1.164f * fmaxf((float)*pixel - 16, 0), u = (float)pair[0] - 128, v = (float)pair[1] - 128;
  rgb[0] = level(luma + 1.596f * v);
  rgb[1] = level(luma - 0.391f * u - 0.813f * v);
  rgb[2] = level(luma + 2.018f * u);
}

// A box, copied out as a plain RGB picture, and run for an input with its channels last.
static void run_copy(const FrameCase *made, kiln_box box, const PixelRecipe *recipe, float *sample) {
  uint8_t pixels[MOST_PIXELS][3];
  for (int32_t i = 0; i < box.width * box.height; i++)
    pixel_as_rgb(&made->frame, (size_t)box.x + (size_t)(i % box.width), (size_t)box.y + (size_t)(i / box.width),
                 pixels[i]);
  const kiln_frame copy = {sizeof copy, pixels, box.width, box.height, .pixels = KILN_RGB};
  Resampler plain;
  assert_ok(resampler_init(&plain, &made->preprocess,
                           &BATCHED_SHAPE(1, recipe->height, recipe->width, recipe->channels), KILN_FLOAT32));
  assert_ok(resampler_run(&plain, &copy, NULL, 1, sample));
  resampler_free(&plain);
}

static void check_case(uint64_t seed) {
  const FrameCase made = frame_case(seed);
  Resampler resampler;
  float got[MOST_FLOATS], want[MOST_FLOATS];
  for (size_t i = 0; i < MOST_FLOATS; i++) got[i] = NAN;
  assert_ok(resampler_init(&resampler, &made.preprocess, &made.shape, KILN_FLOAT32));
  assert_ok(resampler_run(&resampler, &made.frame, made.boxes, FRAME_CASE_BOXES, got));
  const PixelRecipe *recipe = &resampler.cutter.recipe;
  const size_t floats = resampler.sample_floats, channels = (size_t)recipe->channels;
  for (size_t box = 0; box < FRAME_CASE_BOXES; box++) {
    run_copy(&made, made.boxes[box], recipe, want);
    for (size_t i = 0; i < floats; i++) {
      const float value = got[box * floats + (recipe->planar ? i % channels * (floats / channels) + i / channels : i)];
      if (value != want[i]) fail_msg("seed %d, box %zu, element %zu: %g, not %g", (int)seed, box, i, value, want[i]);
    }
  }
  assert_true(isnan(got[FRAME_CASE_BOXES * floats]));
  resampler_free(&resampler);
  free((void *)made.frame.data);
}

TEST(a_box_of_any_frame_is_the_same_as_its_plain_copy) {
  for (uint64_t seed = 0; seed < 900; seed++) check_case(seed);
}

TEST(preprocessing_survives_a_plan) {
  const kiln_build_options options = {sizeof options, .preprocess = "torch", .colour = "bgr", .fit = "letterbox:7",
                                      .resize = "opencv-area"};
  Preprocess before, after = {0};
  assert_ok(preprocess_from_options(&options, &before));
  assert_true(before.mean[0] == 0.406f && before.deviation[2] == 0.229f);
  Writer bytes = {0};
  attributes_write(&before, preprocess_fields, &bytes);
  assert_ok(attributes_read(&(Reader){writer_span(&bytes)}, preprocess_fields, &after));
  assert_memory_equal(&before, &after, sizeof before);
  assert_true(preprocess_is_sound(&after));
  writer_free(&bytes);
}

static const uint8_t levels[] = {1, 2, 3, 4, 5, 6, 7, 8};
static const kiln_frame grey = {sizeof grey, levels, 4, 2};

TEST(boxes_are_clipped_and_become_one_batch) {
  kiln_context *context = frame_echo("cpu", "Nx1x2x1");
  const kiln_box boxes[] = {{2, 1, 2, 1}, {-5, -5, 7, 6}, {3, 0, INT32_MAX, 1}};
  kiln_buffer output = {NULL};
  assert_ok(kiln_context_run_frame(context, &grey, boxes, 3, &output, 1));
  assert_int_equal(output.shape.dims[0], 3);
  assert_memory_equal(output.data, ((float[]){7, 8, 1, 2, 4, 4}), 6 * sizeof(float));
  assert_ok(kiln_context_run_frame(context, &grey, boxes, 0, &output, 1));
  assert_int_equal(output.shape.dims[0], 0);
  assert_ok(kiln_context_run_frame(context, &grey, NULL, 1, &output, 1));
  assert_int_equal(output.shape.dims[0], 1);
  assert_ok(kiln_context_run_frame(context, &grey, NULL, 0, &output, 1));  // as an empty std::vector gives them
  assert_int_equal(output.shape.dims[0], 0);
  assert_fails(kiln_context_run_frame(context, &grey, NULL, 5, &output, 1), KILN_ERROR_ARGUMENT, "5 boxes are NULL");
  kiln_context_close(context);
}

TEST(a_caller_that_knows_no_max_level_passes_bytes) {
  kiln_context *context = frame_echo("cpu", "Nx2x4x1");
  const kiln_frame frame = {offsetof(kiln_frame, max_level), levels, 4, 2, .max_level = 4095};
  kiln_buffer output = {NULL};
  assert_ok(kiln_context_run_frame(context, &frame, NULL, 1, &output, 1));
  assert_memory_equal(output.data, ((float[]){1, 2, 3, 4, 5, 6, 7, 8}), 8 * sizeof(float));
  kiln_context_close(context);
}

TEST(bad_frames_and_boxes_are_refused) {
  kiln_context *context = frame_echo("cpu", "1x1x2x1");
  kiln_buffer output = {NULL};
  const struct {
    kiln_frame frame;
    const char *words;
  } frames[] = {
      {{0, levels, 4, 2}, "KILN_FRAME_INIT"},
      {{sizeof grey, NULL, 4, 2}, "data"},
      {{sizeof grey, levels, 4, -2}, "height"},
      {{sizeof grey, levels, 4, 2, 3}, "stride"},
      {{sizeof grey, levels, 3, 2, .pixels = KILN_NV12}, "even"},
      {{sizeof grey, levels, 4, 2, .pixels = (kiln_pixels)9}, "format"},
      {{sizeof grey, levels, 4, 2, .place = KILN_DEVICE}, "GPU"},
      {{sizeof grey, levels, 2, 2, .max_level = 255}, "max_level"},
      {{sizeof grey, levels, 2, 2, 2, .max_level = 4095}, "stride"},
  };
  for (size_t i = 0; i < COUNT_OF(frames); i++)
    assert_fails(kiln_context_run_frame(context, &frames[i].frame, NULL, 1, &output, 1), KILN_ERROR_ARGUMENT,
                 frames[i].words);
  const kiln_box boxes[] = {{4, 0, 1, 1}, {0, 0, 1, 1}};
  assert_fails(kiln_context_run_frame(context, &grey, boxes, 1, &output, 1), KILN_ERROR_ARGUMENT, "box 0");
  assert_fails(kiln_context_run_frame(context, &grey, boxes, -1, &output, 1), KILN_ERROR_ARGUMENT, "negative");
  assert_fails(kiln_context_run_frame(context, &grey, boxes, 2, &output, 1), KILN_ERROR_SHAPE, "fixed");
  assert_ok(kiln_context_run_frame(context, &grey, boxes + 1, 1, &output, 1));
  kiln_context_close(context);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_box_of_any_frame_is_the_same_as_its_plain_copy),
                                     cmocka_unit_test(preprocessing_survives_a_plan),
                                     cmocka_unit_test(boxes_are_clipped_and_become_one_batch),
                                     cmocka_unit_test(a_caller_that_knows_no_max_level_passes_bytes),
                                     cmocka_unit_test(bad_frames_and_boxes_are_refused)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

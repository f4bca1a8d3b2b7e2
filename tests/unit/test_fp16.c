// How FP16 rounds weights, what the simulator knows of the GPU's kernels, and what a build without data is checked on.
#include <math.h>

#include "builder/build.h"
#include "builder/fp16_accumulation.h"
#include "builder/pictures.h"
#include "passes/fp16_weights.h"
#include "support/models.h"
#include "support/testing.h"
#include "support/trace.h"

static float nearest(float value) { return half_to_float(half_from_float(value)); }

static kiln_engine *build(TestModel model, kiln_build_options options) {
  kiln_engine *engine;
  options.precision = KILN_PRECISION_FP16;
  options.tune = KILN_TUNE_NONE;
  options.device = "reference";
  assert_ok(model_build(model, options, &engine));
  return engine;
}

// A convolution without padding, in a graph of its own.
static Graph *convolve(const Shape *image, const Shape *kernel, const float *weights, Convolution *c) {
  Graph *graph = graph_create();
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, image);
  assert_true(convolution_of(op_conv(graph, x, op_constant(graph, KILN_FLOAT32, *kernel, weights), &(Sliding){0}), c));
  return graph;
}

TEST(rounding_within_floats_gives_what_the_conversion_does) {
  // Every FP16 value, the tie after it, and the floats on either side of that.
  for (uint32_t bits = 0; bits < 0x7c00; bits++) {
    const float value = half_to_float((Half)bits), tie = value + fp16_spacing(value) / 2;
    const float cases[] = {value, tie, nextafterf(tie, 0), nextafterf(tie, INFINITY), -tie, 1e6f * tie, 1e33f * tie};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
      if (round_to_fp16(cases[i]) != nearest(cases[i])) fail_msg("%a", cases[i]);
  }
  assert_true(isnan(round_to_fp16(NAN)) && round_to_fp16(-INFINITY) == -INFINITY);
}

// To the nearest, each of these weights would lose 0.4 of a spacing.
TEST(the_rounding_errors_of_a_filter_cancel) {
  enum { COUNT = 9 * 16, ZERO = 20, SMALL = 21 };
  for (int side = 1; side <= 3; side += 2) {
    float weights[COUNT];
    Half rounded[COUNT];
    for (int i = 0; i < COUNT; i++) weights[i] = 1 + ((float)i + 0.4f) * 0x1p-10f;
    weights[ZERO] = 0, weights[SMALL] = 1e-4f;
    const int channels = COUNT / side / side;
    Convolution c;
    Graph *graph = convolve(&SHAPE(1, 3, 3, channels), &SHAPE(side, side, channels, 1), weights, &c);
    assert_ok(round_weights_to_fp16(&c, rounded));
    double total = 0;
    for (int i = 0; i < COUNT; i++) {
      total += half_to_float(rounded[i]) - weights[i];
      assert_at_most(fabsf(half_to_float(rounded[i]) - weights[i]), weights[i] * (side == 1 ? 1 : 4.5) * 0x1p-10);
    }
    assert_at_most(fabs(total), 2 * 0x1p-10);
    graph_free(graph);
  }
}

// 2048 + 1 is a tie, which goes back to 2048.
TEST(depthwise_taps_are_summed_in_fp16_column_by_column) {
  enum { CHANNELS = 9 };
  static const struct {
    int side;
    float want;
  } cases[] = {{3, 2048}, {5, 2048 + 20}};
  float image[25 * CHANNELS], weights[25 * CHANNELS], result[CHANNELS];
  for (size_t i = 0; i < COUNT_OF(image); i++) image[i] = i < CHANNELS ? 2048 : 1, weights[i] = 1;
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    const int side = cases[i].side;
    Convolution c;
    Graph *graph = convolve(&SHAPE(1, side, side, CHANNELS), &SHAPE(side, side, 1, CHANNELS), weights, &c);
    depthwise_with_fp16_accumulators(&c, image, weights, result);
    for (int channel = 0; channel < CHANNELS; channel++) assert_true(result[channel] == cases[i].want);
    graph_free(graph);
  }
}

TEST(the_attention_noise_is_as_large_as_the_errors_of_rounded_weights) {
  enum { RESULTS = 2000, KEYS = 50 };
  static float scores[RESULTS * KEYS], values[RESULTS * KEYS];
  fill_floats(scores, COUNT_OF(scores), -4, 0, 1);
  fill_floats(values, COUNT_OF(values), -1, 1, 2);
  Random random = {0};
  double real = 0, drawn = 0;
  for (int i = 0; i < RESULTS; i++) {
    double exact = 0, error = 0;
    for (int k = i * KEYS; k < (i + 1) * KEYS; k++) {
      exact += expf(scores[k]) * values[k];
      error += (nearest(expf(scores[k])) - expf(scores[k])) * values[k];
    }
    float noisy = (float)exact;
    add_fp16_attention_noise(1, &random, &noisy);
    real += error * error, drawn += (noisy - exact) * (noisy - exact);
  }
  assert_at_most(fabs(sqrt(drawn / real) - 1), 0.2);
}

TEST(the_gemm_noise_is_as_large_as_the_errors_of_short_fp16_sums) {
  enum { PIXELS = 64, DEPTH = 128, FILTERS = 20, RUN = 16 };
  static float x[PIXELS * DEPTH], w[DEPTH * FILTERS], noise[PIXELS * FILTERS];
  fill_floats(x, COUNT_OF(x), 0, 6, 1);
  fill_floats(w, COUNT_OF(w), -1, 1, 2);
  Convolution c;
  Graph *graph = convolve(&SHAPE(1, 8, 8, DEPTH), &SHAPE(1, 1, DEPTH, FILTERS), w, &c);
  assert_ok(add_fp16_gemm_noise(&c, x, w, &(Random){0}, noise));
  double real = 0, drawn = 0;
  for (int i = 0; i < PIXELS * FILTERS; i++) {
    double error = 0;
    float partial = 0;
    for (int k = 0; k < DEPTH; k++) {
      const float product = x[i / FILTERS * DEPTH + k] * w[k * FILTERS + i % FILTERS];
      partial = nearest(partial + product);
      error -= product;
      if (k % RUN == RUN - 1) error += partial, partial = 0;
    }
    real += error * error, drawn += noise[i] * noise[i];
  }
  assert_at_most(fabs(sqrt(drawn / real) - 1), 0.2);
  graph_free(graph);
}

enum { SIDE = 32, PICTURE = SIDE * SIDE * 3 };

static kiln_status normalises_each_picture(Importer *importer) {
  Graph *graph = importer->graph;
  Node *x = make_conv(&(Maker){graph, {3}}, MODEL_INPUT(importer, "x", -1, SIDE, SIDE, 3), 3, 1, 3);
  x = op_subtract(graph, x, op_reduce(graph, REDUCE_MEAN, x, 6, true));
  Node *variance = op_reduce(graph, REDUCE_MEAN, op_multiply(graph, x, x), 6, true);
  Node *scale = op_unary(graph, MAP_RSQRT, op_add(graph, variance, op_real(graph, 1e-3)));
  return import_output(importer, "y", op_multiply(graph, x, scale), KILN_FLOAT32);
}

TEST(a_variance_does_not_overflow_on_larger_inputs_than_were_checked) {
  static float x[PICTURE], got[PICTURE], want[PICTURE];
  kiln_engine *engine = build(normalises_each_picture, (kiln_build_options){0});
  fill_floats(x, PICTURE, 0, 4095, 1);
  model_reference(normalises_each_picture, x, 1, want);
  assert_ok(model_run(engine, x, 1, got));
  assert_at_most(floats_error(got, want, (size_t)node_elements(engine->plan.graph->outputs.items[0].node)), 3e-3);
  kiln_engine_close(engine);
}

// In photographs, neighbouring pixels and a pixel's colours are strongly correlated. In noise neither are.
TEST(generated_pictures_are_smooth_and_fill_the_range) {
  static float x[PICTURE];
  kiln_engine *engine = build(normalises_each_picture, (kiln_build_options){.preprocess = "tf"});
  double energy = 0, with_neighbour = 0, with_colour = 0;
  ValueRange seen = {0, 0};
  for (uint64_t seed = 1; seed <= 16; seed++) {
    pictures_draw(&engine->plan, engine->plan.graph, seed, &(kiln_buffer){.data = x});
    double mean = 0;
    for (int i = 0; i < PICTURE; i++)
      mean += x[i] / PICTURE, seen = (ValueRange){fminf(seen.low, x[i]), fmaxf(seen.high, x[i])};
    for (int i = 0; i + 3 < PICTURE; i += 3) {
      energy += (x[i] - mean) * (x[i] - mean);
      with_neighbour += (x[i] - mean) * (x[i + 3] - mean);
      with_colour += (x[i] - mean) * (x[i + 1] - mean);
    }
  }
  assert_true(with_neighbour / energy > 0.8 && with_colour / energy > 0.7);
  assert_true(seen.low >= -1 && seen.low < -0.8 && seen.high > 0.8 && seen.high <= 1);
  kiln_engine_close(engine);
}

// The layer "offset" holds 100 + x, in steps of 1/16, and the logits are 0 and 2 x + 12.
static kiln_status is_confident(Importer *importer) {
  Graph *graph = importer->graph;
  Maker maker = {graph, {0}};
  Node *x = make_end_layer(&maker, MODEL_INPUT(importer, "x", -1, 1), "offset");
  x = make_end_layer(&maker, op_unary(graph, MAP_ABS, op_add(graph, x, op_real(graph, 100))), "scores");
  x = op_matmul(graph, x, op_constant(graph, KILN_FLOAT32, SHAPE(1, 2), (float[]){0, 2}));
  x = op_add(graph, x, op_constant(graph, KILN_FLOAT32, SHAPE(2), (float[]){0, -188}));
  return import_output(importer, "y", op_softmax(graph, x, 2, false), KILN_FLOAT32);
}

TEST(a_confident_softmax_does_not_hide_the_error_of_its_logits) {
  kiln_engine *engine = build(is_confident, (kiln_build_options){.tolerance = 1});
  assert_true(engine->plan.accuracy_check.error < 1e-5 && engine->plan.accuracy_check.logit_error > 1e-2);
  kiln_engine_close(engine);
  engine = build(is_confident, (kiln_build_options){0});
  float got[2];
  assert_ok(model_run(engine, (float[]){-5.97f}, 1, got));
  assert_at_most(fabs(got[1] - 1 / (1 + exp(-0.06))), 1e-4);
  kiln_engine_close(engine);
}

// FP16 rounds the weights to 1, which would leave a result of 0.001.
static kiln_status cancels_its_mean(Importer *importer) {
  Graph *graph = importer->graph;
  Node *x = op_unary(graph, MAP_CEIL, MODEL_INPUT(importer, "x", -1, 1));
  x = op_matmul(graph, x, op_constant(graph, KILN_FLOAT32, SHAPE(1, 2), (float[]){1.0003f, 1.0003f}));
  return import_output(importer, "y", op_add(graph, x, op_real(graph, -0.999)), KILN_FLOAT32);
}

TEST(the_bias_makes_up_for_the_rounding_of_fp16_weights) {
  kiln_engine *engine = build(cancels_its_mean, (kiln_build_options){.tolerance = 1});
  float got[2];
  assert_ok(model_run(engine, (float[]){0.5f}, 1, got));
  assert_true(engine->plan.accuracy_check.reduced_share == 1);
  assert_at_most(fabs(got[0] - 0.0013), 1e-6);
  kiln_engine_close(engine);
}

static kiln_status is_never_finite(Importer *importer) {
  Graph *graph = importer->graph;
  Node *x = op_subtract(graph, MODEL_INPUT(importer, "x", -1, 4), op_real(graph, 5));
  return import_output(importer, "y", op_unary(graph, MAP_LOG, x), KILN_FLOAT32);
}

TEST(an_output_that_cannot_be_checked_is_refused) {
  kiln_engine *engine;
  assert_fails(model_build(is_never_finite, (kiln_build_options){.precision = KILN_PRECISION_FP16}, &engine),
               KILN_ERROR_ACCURACY, "Give --calibrate");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(rounding_within_floats_gives_what_the_conversion_does),
      cmocka_unit_test(the_rounding_errors_of_a_filter_cancel),
      cmocka_unit_test(depthwise_taps_are_summed_in_fp16_column_by_column),
      cmocka_unit_test(the_attention_noise_is_as_large_as_the_errors_of_rounded_weights),
      cmocka_unit_test(the_gemm_noise_is_as_large_as_the_errors_of_short_fp16_sums),
      cmocka_unit_test(a_variance_does_not_overflow_on_larger_inputs_than_were_checked),
      cmocka_unit_test(generated_pictures_are_smooth_and_fill_the_range),
      cmocka_unit_test(a_confident_softmax_does_not_hide_the_error_of_its_logits),
      cmocka_unit_test(the_bias_makes_up_for_the_rounding_of_fp16_weights),
      cmocka_unit_test(an_output_that_cannot_be_checked_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

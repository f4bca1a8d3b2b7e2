// FP16 and INT8: the lowered graphs, the simulator, calibration and the accuracy check.
#include <math.h>

#include "base/half.h"
#include "builder/build.h"
#include "builder/precision/histogram.h"
#include "ops/quantization.h"
#include "passes/precision.h"
#include "support/models.h"
#include "support/testing.h"
#include "support/trace.h"

enum { SAMPLES = 60, IN = CLASSIFIER_INPUTS, MOST_OUTPUTS = 6 * 6 * 8 };
static float data[SAMPLES * IN];
static Log logged;

// Builds with `data` for calibration, unless `samples` is 0.
static kiln_status build(TestModel model, kiln_precision precision, int64_t samples, kiln_build_options options,
                         kiln_engine **engine) {
  const kiln_buffer buffer = host_floats(data, (kiln_shape){4, {samples, 6, 6, 3}});
  logged = (Log){0};
  options.precision = precision;
  options.tune = KILN_TUNE_NONE;
  options.calibration_data = samples ? &buffer : NULL;
  options.calibration_data_count = samples > 0;
  options.callbacks = log_callbacks(&logged);
  if (!options.device) options.device = "reference";
  return model_build(model, options, engine);
}

// On inputs that the build did not see, against the reference on the model as it was imported.
static double error_of(kiln_engine *engine, TestModel model, float low, float high) {
  enum { FRESH = 10 };
  static float fresh[FRESH * IN], got[FRESH * MOST_OUTPUTS], want[FRESH * MOST_OUTPUTS];
  fill_floats(fresh, COUNT_OF(fresh), low, high, 99);
  model_reference(model, fresh, FRESH, want);
  assert_ok(model_run(engine, fresh, FRESH, got));
  return floats_error(got, want, FRESH * (size_t)node_elements(engine->plan.graph->outputs.items[0].node));
}

static const Node *node_of(const kiln_engine *engine, const char *layer, Op op) {
  const Graph *graph = engine->plan.graph;
  for (size_t i = graph->nodes.count; i-- > 0;)
    if (graph->nodes.items[i]->op == op && strcmp(graph->nodes.items[i]->layer, layer) == 0)
      return graph->nodes.items[i];
  fail_msg("layer %s has no such node", layer);
}

static kiln_type kernel_type(const kiln_engine *engine, const char *layer) {
  return node_of(engine, layer, OP_CONV)->inputs[1]->type;
}

static int set_up(void **state) {
  (void)state;
  fill_floats(data, COUNT_OF(data), -1, 1, 1);
  return 0;
}

TEST(fp16_leaves_ports_and_biases_in_fp32) {
  kiln_engine *engine;
  assert_ok(build(model_classifier, KILN_PRECISION_FP16, 0, (kiln_build_options){0}, &engine));
  const Node *stem = node_of(engine, "stem", OP_CONV);
  assert_true(stem->type == KILN_FLOAT16 && stem->inputs[1]->type == KILN_FLOAT16);
  assert_true(stem->inputs[0]->type == KILN_FLOAT32 && stem->inputs[2]->type == KILN_FLOAT32);
  const Node *logits = node_of(engine, "scores", OP_SOFTMAX)->inputs[0];
  assert_true(logits->type == KILN_FLOAT32 && logits->inputs[1]->type == KILN_FLOAT16);
  const double error = error_of(engine, model_classifier, -1, 1);
  assert_true(error > 1e-5 && error < 5e-3);
  assert_non_null(strstr(logged.text, "generated samples from 0 to 1"));
  kiln_engine_close(engine);
}

TEST(int8_is_stored_at_the_ends_of_chains_by_every_method) {
  for (int variant = 0; variant < 8; variant++) {
    const kiln_build_options options = {
        .calibration = (kiln_calibration)(variant / 2), .symmetric = variant % 2, .tolerance = 1};
    kiln_engine *engine;
    assert_ok(build(model_classifier, KILN_PRECISION_INT8, SAMPLES, options, &engine));
    const Node *pointwise = node_of(engine, "pointwise", OP_CONV), *sum = node_of(engine, "pointwise", OP_MAP);
    const Node *pool = node_of(engine, "pool", OP_POOL), *kernel = pointwise->inputs[1];
    assert_true(pointwise->type == KILN_FLOAT32 && pointwise->inputs[2]->type == KILN_FLOAT32);
    assert_true(kernel->type == KILN_INT8 && kernel->quantization.scale_count == 8 &&
                kernel->quantization.zero_point == 0);
    assert_true(pointwise->inputs[0]->type == KILN_INT8 && sum->type == KILN_INT8 && pool->type == KILN_INT8);
    assert_true(*pool->quantization.scales == *sum->quantization.scales &&
                pool->quantization.zero_point == sum->quantization.zero_point);
    assert_int_equal(pointwise->inputs[0]->quantization.zero_point, options.symmetric ? 0 : INT8_MIN);
    assert_true(engine->plan.accuracy_check.held_out_samples == SAMPLES / 5 &&
                engine->plan.accuracy_check.reduced_share == 1);
    // Entropy clips hard on so few values.
    assert_at_most(error_of(engine, model_classifier, -1, 1),
                   options.calibration == KILN_CALIBRATION_ENTROPY ? 0.15 : 0.05);
    kiln_engine_close(engine);
  }
}

static uint64_t network_seed;

// make_network's graph stands in for the one that the importer made.
static kiln_status random_network(Importer *importer) {
  graph_free(importer->graph);
  importer->graph = make_network(network_seed);
  return importer->graph ? KILN_OK : error_status();
}

static double simulation_error(const Graph *graph) {
  Simulator simulator;
  Trace want = trace_graph(graph, 1);
  assert_ok(simulator_open(graph, SIMULATE_ROUNDING, &simulator));
  memcpy(simulator.inputs[0].data, want.inputs[0].data, want.inputs[0].bytes);
  for (int run = 0; run < 2; run++) assert_ok(simulator_run(&simulator, NULL));
  const TracedValue *y = trace_find(&want, "output y");
  const double error = floats_error(simulator.outputs[graph->outputs.count - 1].data, y->values, y->count);
  simulator_close(&simulator);
  trace_free(&want);
  return error;
}

// A value on the edge between two quantised values may fall either way, so the simulator is asked to be exact only
// mostly.
TEST(random_networks_lower_and_simulate_as_the_reference_runs_them) {
  enum { SEEDS = 120 };
  int exact = 0;
  double total_error = 0;
  for (network_seed = 0; network_seed < SEEDS; network_seed++) {
    for (int precision = KILN_PRECISION_FP16; precision <= KILN_PRECISION_INT8; precision++) {
      kiln_engine *engine;
      if (build(random_network, (kiln_precision)precision, 0, (kiln_build_options){.generate_calibration = 1},
                &engine) != KILN_OK)
        fail_msg("seed %d: %s", (int)network_seed, kiln_error_message());
      const double error = simulation_error(engine->plan.graph);
      assert_at_most(error, precision == KILN_PRECISION_FP16 ? 1e-2 : 5e-2);
      exact += precision == KILN_PRECISION_INT8 && error < 1e-5;
      total_error += precision == KILN_PRECISION_INT8 ? fmin(engine->plan.accuracy_check.error, 1) : 0;
      kiln_engine_close(engine);
    }
  }
  assert_true(exact > SEEDS * 0.9);
  assert_at_most(total_error / SEEDS, 0.05);
}

static float gains[3];

// Three 1x1 convolutions, each followed by a ReLU and a gain.
static kiln_status three_layers(Importer *importer) {
  static const char *const names[] = {"first", "second", "third"};
  Graph *graph = importer->graph;
  Maker maker = {graph, {5}};
  Node *x = MODEL_INPUT(importer, "x", -1, 6, 6, 3);
  for (int i = 0; i < 3; i++) {
    x = make_end_layer(&maker, x, names[i]);
    x = op_conv(graph, x, make_weights(&maker, SHAPE(1, 1, shape_last(&x->shape), 8), -gains[i] / 2, gains[i]),
                &(Sliding){0});
    x = op_relu(graph, x);
  }
  return import_output(importer, "y", make_end_layer(&maker, x, ""), KILN_FLOAT32);
}

TEST(a_layer_that_overflows_fp16_is_kept_in_fp32_and_named) {
  memcpy(gains, (float[]){300, 1000, 1e-3f}, sizeof gains);
  kiln_engine *engine;
  assert_ok(build(three_layers, KILN_PRECISION_FP16, 0, (kiln_build_options){0}, &engine));
  assert_non_null(strstr(logged.text, "overflow in fp16, or come close, and stay in fp32: second, third\n"));
  assert_true(kernel_type(engine, "first") == KILN_FLOAT16 && engine->plan.accuracy_check.kept_count == 2);
  assert_at_most(error_of(engine, three_layers, 0, 1), 2e-3);
  kiln_engine_close(engine);
}

TEST(the_one_layer_that_underflows_is_found_by_its_error) {
  memcpy(gains, (float[]){1000, 1e-7f, 100}, sizeof gains);
  kiln_engine *engine;
  assert_ok(build(three_layers, KILN_PRECISION_FP16, SAMPLES, (kiln_build_options){0}, &engine));
  assert_non_null(strstr(logged.text, "above the tolerance of 0.01, so these layers stay in fp32: second\n"));
  assert_true(kernel_type(engine, "second") == KILN_FLOAT32 && kernel_type(engine, "third") == KILN_FLOAT16);
  assert_at_most(error_of(engine, three_layers, -1, 1), 1e-2);
  kiln_engine_close(engine);
}

static float gain_after_rescaling;

static kiln_status rescales(Importer *importer) {
  Graph *graph = importer->graph;
  Maker maker = {graph, {4}};
  Node *x = op_multiply(graph, MODEL_INPUT(importer, "x", -1, 6, 6, 3), op_real(graph, 1.0 / 255));
  x = op_conv(graph, x, make_weights(&maker, SHAPE(1, 1, 3, 4), 0, gain_after_rescaling), &(Sliding){0});
  return import_output(importer, "y", make_conv(&maker, op_relu(graph, x), 1, 1, 4), KILN_FLOAT32);
}

TEST(generated_inputs_have_the_range_that_the_network_was_made_for) {
  static const struct {
    float gain;
    const char *preprocess, *words;
  } cases[] = {{1, NULL, "from 0 to 255"},
               {500, NULL, "from -1 to 1"},
               {500, "raw", "from 0 to 255"},
               {1e5f, NULL, "from 0 to 255"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    kiln_engine *engine;
    gain_after_rescaling = cases[i].gain;
    assert_ok(
        build(rescales, KILN_PRECISION_FP16, 0, (kiln_build_options){.preprocess = cases[i].preprocess}, &engine));
    if (!strstr(logged.text, cases[i].words)) fail_msg("case %zu: %s", i, logged.text);
    assert_int_equal(engine->plan.preprocess.scaling_known, strstr(cases[i].words, "255") != NULL);
    kiln_engine_close(engine);
  }
}

TEST(fp16_arrays_convert_as_single_values_do) {
  enum { COUNT = 3 * 65536 - 1 };
  static float floats[COUNT], back[COUNT];
  static Half halves[COUNT];
  // Every half, the tie after it, and the float just past that.
  for (uint32_t i = 0; i < COUNT; i++) {
    const float tie = (half_to_float((Half)(i / 3)) + half_to_float((Half)(i / 3 + 1))) / 2;
    floats[i] = i % 3 ? float_from_bits(float_bits(tie) + i % 3 - 1) : half_to_float((Half)(i / 3));
  }
  floats[1] = 65520, floats[2] = 1e30f;
  fp16_from_floats(floats, halves, COUNT);
  fp16_to_floats(halves, back, COUNT);
  for (uint32_t i = 0; i < COUNT; i++)
    if (halves[i] != half_from_float(floats[i]) || float_bits(back[i]) != float_bits(half_to_float(halves[i])))
      fail_msg("%a", floats[i]);
}

TEST(a_tighter_tolerance_keeps_more_layers) {
  int32_t last_kept = -1;
  static const double tolerances[] = {1, 8e-3, 1e-9};
  for (size_t i = 0; i < COUNT_OF(tolerances); i++) {
    kiln_engine *engine;
    assert_ok(build(model_classifier, KILN_PRECISION_INT8, SAMPLES, (kiln_build_options){.tolerance = tolerances[i]},
                    &engine));
    assert_at_most(engine->plan.accuracy_check.error, tolerances[i]);
    assert_at_most(error_of(engine, model_classifier, -1, 1), fmax(2 * tolerances[i], 1e-5));
    assert_true(engine->plan.accuracy_check.kept_count > last_kept);
    last_kept = engine->plan.accuracy_check.kept_count;
    kiln_engine_close(engine);
  }
}

TEST(layers_can_be_kept_by_name) {
  kiln_engine *engine;
  for (int precision = KILN_PRECISION_FP16; precision <= KILN_PRECISION_INT8; precision++) {
    assert_ok(build(model_classifier, (kiln_precision)precision, SAMPLES,
                    (kiln_build_options){.keep_float = (const char *[]){"depthwise", NULL}}, &engine));
    assert_true(kernel_type(engine, "depthwise") == KILN_FLOAT32 && kernel_type(engine, "pointwise") != KILN_FLOAT32);
    assert_string_equal(engine->plan.accuracy_check.kept[0], "depthwise");
    kiln_engine_close(engine);
  }
  assert_fails(build(model_classifier, KILN_PRECISION_FP16, 0,
                     (kiln_build_options){.keep_float = (const char *[]){"deptwise", NULL}}, &engine),
               KILN_ERROR_ARGUMENT, "is named deptwise; there are depthwise");
}

// Row numbers up to 5000 arrive as floats, which FP16 cannot tell apart.
static kiln_status looks_up_rows(Importer *importer) {
  Graph *graph = importer->graph;
  Node *table = make_weights(&(Maker){graph, {1}}, SHAPE(5001, 2), -1, 1);
  Node *rows = op_add(graph, op_slice(graph, MODEL_INPUT(importer, "x", -1, 6, 6, 3), 3, 0, 1), op_real(graph, 1));
  return import_output(importer, "y", op_gather(graph, table, op_cast(graph, rows, KILN_INT32), 0, 0), KILN_FLOAT32);
}

TEST(floats_that_become_indices_stay_in_fp32) {
  kiln_engine *engine;
  assert_ok(build(looks_up_rows, KILN_PRECISION_FP16, 0, (kiln_build_options){0}, &engine));
  assert_at_most(error_of(engine, looks_up_rows, 0, 4999), 1e-3);
  kiln_engine_close(engine);
}

// Half of the channels are 12 times smaller, and the depthwise convolution makes up for it.
static kiln_status uneven_channels(Importer *importer) {
  Graph *graph = importer->graph;
  Maker maker = {graph, {8}};
  Node *sizes = op_constant(graph, KILN_FLOAT32, SHAPE(8), (float[]){1, 12, 1, 12, 1, 12, 1, 12});
  Node *x = make_end_layer(&maker, MODEL_INPUT(importer, "x", -1, 6, 6, 3), "expand");
  x = make_end_layer(&maker, op_relu(graph, op_multiply(graph, make_conv(&maker, x, 3, 1, 8), sizes)), "depthwise");
  x = op_conv(graph, x, op_divide(graph, make_weights(&maker, SHAPE(3, 3, 1, 8), -1, 1), sizes), &(Sliding){0});
  return import_output(importer, "y", make_end_layer(&maker, x, ""), KILN_FLOAT32);
}

TEST(uneven_channels_are_equalised) {
  kiln_engine *engine;
  assert_ok(build(uneven_channels, KILN_PRECISION_INT8, SAMPLES, (kiln_build_options){.tolerance = 1}, &engine));
  assert_int_equal(engine->plan.equalised.count, 1);
  assert_null(node_of(engine, "expand", OP_MAP)->result_of);
  assert_at_most(error_of(engine, uneven_channels, -1, 1), 0.015);
  kiln_engine_close(engine);
}

// One weight of each filter sets the scale, and all the others round the same way, to zero.
static kiln_status rounds_one_way(Importer *importer) {
  Graph *graph = importer->graph;
  float weights[IN];
  for (int i = 0; i < IN; i++) weights[i] = i ? 0.0035f : 1;
  Node *x = op_merge_axes(graph, MODEL_INPUT(importer, "x", -1, 6, 6, 3), 1, 4);
  return import_output(importer, "y", op_matmul(graph, x, op_constant(graph, KILN_FLOAT32, SHAPE(IN, 1), weights)),
                       KILN_FLOAT32);
}

TEST(the_bias_makes_up_for_the_rounding_of_weights) {
  kiln_engine *engine;
  fill_floats(data, COUNT_OF(data), 0, 1, 1);
  assert_ok(build(rounds_one_way, KILN_PRECISION_INT8, SAMPLES, (kiln_build_options){.tolerance = 1}, &engine));
  // Left alone, the results would be short by 107 * 0.0035 * 0.5, a quarter of their size.
  assert_at_most(error_of(engine, rounds_one_way, 0, 1), 0.03);
  kiln_engine_close(engine);
}

static Node *fake_quantise(Graph *g, Node *x, double low, double step) {
  return op_quantize(g, (QuantizeAttributes){0, 255}, (Node *[]){x, op_real(g, step), op_real(g, rint(-low / step))},
                     3);
}

static kiln_status trained_for_quantisation(Importer *importer) {
  Graph *graph = importer->graph;
  Maker maker = {graph, {2}};
  Node *x = make_end_layer(&maker, MODEL_INPUT(importer, "x", -1, 6, 6, 3), "first");
  x = op_relu(graph, make_conv(&maker, fake_quantise(graph, x, -1, 1.0 / 128), 3, 1, 8));
  x = op_pool(graph, REDUCE_MAX, fake_quantise(graph, x, 0, 0.02), &(Sliding){.size = {2, 2}});
  return import_output(importer, "y", make_conv(&maker, make_end_layer(&maker, x, "second"), 1, 1, 4), KILN_FLOAT32);
}

TEST(a_models_own_ranges_need_no_data) {
  for (int samples = 0; samples <= SAMPLES; samples += SAMPLES) {
    kiln_engine *engine;
    assert_ok(build(trained_for_quantisation, KILN_PRECISION_INT8, samples, (kiln_build_options){0}, &engine));
    const Quantization *first = &node_of(engine, "first", OP_CONV)->inputs[0]->quantization;
    const Quantization *second = &node_of(engine, "second", OP_CONV)->inputs[0]->quantization;
    assert_true(engine->plan.accuracy_check.own_ranges && engine->plan.accuracy_check.reduced_share == 1);
    assert_true(fabs(*first->scales * 128 - 1) < 1e-6 && first->zero_point == 0);
    assert_true(fabs(*second->scales / 0.02 - 1) < 1e-6 && second->zero_point == INT8_MIN);
    assert_int_equal(count_ops(engine->plan.graph, OP_MAP), 2);
    assert_at_most(error_of(engine, trained_for_quantisation, -1, 1), 0.02);
    kiln_engine_close(engine);
  }
}

TEST(bad_calibration_data_is_refused) {
  kiln_engine *engine;
  const kiln_build_options none = {0};
  assert_fails(build(model_classifier, KILN_PRECISION_INT8, 1, none, &engine), KILN_ERROR_ARGUMENT,
               "at least 2 samples");
  data[4 * IN + 5] = NAN;
  assert_fails(build(model_classifier, KILN_PRECISION_INT8, SAMPLES, none, &engine), KILN_ERROR_FORMAT,
               "sample 4 of input image holds a NaN");
  fill_floats(data, COUNT_OF(data), 2, 2, 0);
  assert_fails(build(model_classifier, KILN_PRECISION_FP16, SAMPLES, none, &engine), KILN_ERROR_FORMAT,
               "every value is 2");
  kiln_buffer buffer = host_floats(data, (kiln_shape){4, {SAMPLES, 6, 6, 3}});
  const kiln_build_options options = {
      .precision = KILN_PRECISION_INT8, .calibration_data = &buffer, .calibration_data_count = 1};
  buffer.bytes--;
  assert_fails(model_build(model_classifier, options, &engine), KILN_ERROR_ARGUMENT, "holds its whole shape");
  buffer.shape.dims[2] = 5;
  assert_fails(model_build(model_classifier, options, &engine), KILN_ERROR_SHAPE,
               "its array is 60x6x5x3, but image is Nx6x6x3");
  buffer.shape.rank = 40;
  assert_fails(model_build(model_classifier, options, &engine), KILN_ERROR_ARGUMENT, "rank");
}

// A Laplace distribution of scale 1. Clipping at c costs 2 exp(-c) and rounding (2 c / 255)^2 / 12, whose sum is least
// at c = 9.9; and 0.001% lies beyond ln(50000) = 10.82 on each side.
TEST(each_method_clips_where_it_should) {
  static Histogram histogram = {{-32, 32}};
  const double width = 64.0 / HISTOGRAM_BINS;
  for (int i = 0; i < HISTOGRAM_BINS; i++)
    histogram.counts[i] = (uint64_t)llround(1e12 * width / 2 * exp(-fabs(-32 + (i + 0.5) * width)));
  const ValueRange least = histogram_choose_range(&histogram, KILN_CALIBRATION_LEAST_ERROR, false);
  assert_true(fabs(least.high - 9.9) < 0.3 && fabs(least.low + 9.9) < 0.3);
  assert_true(fabs(histogram_choose_range(&histogram, KILN_CALIBRATION_PERCENTILE, false).high - 10.82) < 0.05);
  assert_true(histogram_choose_range(&histogram, KILN_CALIBRATION_MIN_MAX, false).high == 32);
  const float entropy = histogram_choose_range(&histogram, KILN_CALIBRATION_ENTROPY, true).high;
  assert_true(entropy > 4 && entropy < 16);
}

TEST(pixels_from_minus_one_to_one_do_not_fall_halfway_between_quantised_values) {
  Maker maker = {graph_create(), {1}};
  Graph *graph = maker.graph;
  Node *x = graph_add_input(graph, "x", KILN_FLOAT32, &BATCHED_SHAPE(1, 16));
  Node *product = op_matmul(graph, x, make_weights(&maker, SHAPE(16, 16), -1, 1));
  assert_ok(graph_add_output(graph, "y", product));
  assert_ok(graph_tidy(graph));
  Calibrated *ranges = ARENA_NEW(&graph->arena, Calibrated, graph->nodes.count);
  ranges[0] = (Calibrated){true, {-1, 1}};
  assert_ok(precision_lower_to_int8(graph, ARENA_NEW(&graph->arena, bool, graph->nodes.count), &(Calibration){ranges}));
  const Node *quantised = product->inputs[0];
  assert_int_equal(quantised->type, KILN_INT8);
  double squares = 0;
  for (int pixel = 0; pixel <= UINT8_MAX; pixel++) {
    const double value = pixel / 127.5 - 1;
    double stored;
    int8_t byte;
    node_store(quantised, &value, 0, 1, &byte);
    node_load(quantised, &byte, 0, 1, &stored);
    squares += pow((stored - value) * 127.5, 2);
  }
  assert_at_most(squares / 256, 0.1);  // even noise has 1 / 12, and ties 1 / 4
  graph_free(graph);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup(fp16_leaves_ports_and_biases_in_fp32, set_up),
      cmocka_unit_test(pixels_from_minus_one_to_one_do_not_fall_halfway_between_quantised_values),
      cmocka_unit_test_setup(int8_is_stored_at_the_ends_of_chains_by_every_method, set_up),
      cmocka_unit_test_setup(random_networks_lower_and_simulate_as_the_reference_runs_them, set_up),
      cmocka_unit_test_setup(a_layer_that_overflows_fp16_is_kept_in_fp32_and_named, set_up),
      cmocka_unit_test_setup(the_one_layer_that_underflows_is_found_by_its_error, set_up),
      cmocka_unit_test_setup(a_tighter_tolerance_keeps_more_layers, set_up),
      cmocka_unit_test_setup(layers_can_be_kept_by_name, set_up),
      cmocka_unit_test_setup(floats_that_become_indices_stay_in_fp32, set_up),
      cmocka_unit_test_setup(uneven_channels_are_equalised, set_up),
      cmocka_unit_test_setup(the_bias_makes_up_for_the_rounding_of_weights, set_up),
      cmocka_unit_test_setup(a_models_own_ranges_need_no_data, set_up),
      cmocka_unit_test_setup(bad_calibration_data_is_refused, set_up),
      cmocka_unit_test(generated_inputs_have_the_range_that_the_network_was_made_for),
      cmocka_unit_test(fp16_arrays_convert_as_single_values_do),
      cmocka_unit_test(each_method_clips_where_it_should),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

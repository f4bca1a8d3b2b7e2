// A NaN, an infinity or a huge value stays inside its receptive field, whichever algorithm computes a convolution.
#include <math.h>

#include "backends/cpu/runtime/executor.h"
#include "backends/cpu/runtime/host.h"
#include "backends/cpu/select/select.h"
#include "backends/cpu/select/tactics/variants.h"
#include "backends/reference/reference.h"
#include "engine/engine.h"
#include "support/models.h"
#include "support/plans.h"
#include "support/testing.h"

enum { SIDE = 19, PIXELS = SIDE * SIDE, CHANNELS = 32, ELEMENTS = PIXELS * CHANNELS };
static const float outliers[] = {-9999, 1e30f, NAN, -INFINITY};
static float input[ELEMENTS], got[ELEMENTS], wanted[ELEMENTS];

static Graph *convolution(int rows, int columns) {
  Maker maker = {graph_create(), {1}};
  const float size = sqrtf(3.0f / (float)(rows * columns * CHANNELS));
  Node *inputs[] = {graph_add_input(maker.graph, "x", KILN_FLOAT32, &SHAPE(1, SIDE, SIDE, CHANNELS)),
                    make_weights(&maker, SHAPE(rows, columns, CHANNELS, CHANNELS), -size, size)};
  const ConvAttributes conv = {{{rows, columns}, {1, 1}, {1, 1}, {rows / 2, columns / 2}, {rows / 2, columns / 2}}, 1};
  Node *result = graph_add(maker.graph, &(Node){OP_CONV, .as.conv = conv, .inputs = inputs, .input_count = 2});
  assert_ok(graph_add_output(maker.graph, "y", result));
  assert_ok(graph_tidy(maker.graph));
  return maker.graph;
}

// Each pixel is held to its own magnitude, and values that are not finite must be the same.
static void assert_each_pixel_is_right(const Graph *graph) {
  assert_ok(reference_run(graph, (const void *[]){input}, (void *[]){wanted}, NULL));
  for (int first = 0; first < ELEMENTS; first += CHANNELS) {
    double error = 0, size = 0;
    for (int i = first; i < first + CHANNELS; i++) {
      if (!isfinite(wanted[i])) {
        assert_true(isnan(wanted[i]) ? isnan(got[i]) : got[i] == wanted[i]);
        continue;
      }
      error = hypot(error, (double)got[i] - wanted[i]);
      size = hypot(size, wanted[i]);
    }
    assert_at_most(error, 1e-4 * size);
  }
}

static bool reports_outlier(CpuExecutor *executor) {
  cpu_executor_run(executor, &(RunRequest){1, &(Binding){input}, &(Binding){got}});
  return check_failed(&executor->base.failed, CHECK_OUTLIER);
}

static void check_variant(const Graph *graph, const Kernels *kernels, uint8_t variant) {
  static const int places[] = {0, 7 * SIDE + 5, 6 * SIDE - 1, PIXELS - 2};
  const uint8_t variants[] = {variant, variant, variant};
  CpuProgram *program;
  CpuExecutor *executor;
  assert_ok(cpu_program_create(graph, &(CpuSettings){kernels, 1, 1 << 20, .cycles_per_part = 1, .variants = variants},
                               1, 0, &program));
  assert_ok(cpu_executor_open(program, &executor));
  for (size_t i = 0; i < COUNT_OF(outliers); i++) {
    fill_floats(input, ELEMENTS, -1, 1, i);
    input[places[(i + variant) % COUNT_OF(places)] * CHANNELS + 3] = outliers[i];
    if (!reports_outlier(executor)) assert_each_pixel_is_right(graph);
  }
  // Neither large values all over, nor ordinary ones beside a black background, are outliers.
  fill_floats(input, ELEMENTS, -1e4f, 1e4f, 1);
  assert_false(reports_outlier(executor));
  fill_floats(input, ELEMENTS, 0, 6, 1);
  memset(input, 0, sizeof input / 2);
  assert_false(reports_outlier(executor));
  cpu_executor_close(executor);
  cpu_program_free(program);
}

TEST(every_variant_reports_what_it_would_spread) {
  static const int windows[][2] = {{1, 1}, {3, 3}, {5, 5}, {1, 3}, {7, 1}};
  for (size_t i = 0; i < COUNT_OF(windows); i++) {
    Graph *graph = convolution(windows[i][0], windows[i][1]);
    Convolution shape;
    assert_true(layer_convolution_of(graph->outputs.items[0].node, &shape));
    for (int set = 0; host_kernel_set(set); set++)
      for (int variant = VARIANT_PAIRED; variant < VARIANT_COUNT; variant++)
        if (variant_fits(host_kernel_set(set), &shape, variant))
          check_variant(graph, host_kernel_set(set), (uint8_t)variant);
    graph_free(graph);
  }
}

TEST(the_engine_computes_such_an_input_with_direct_convolutions) {
  Plan plan;
  kiln_engine *engine;
  assert_ok(plan_around(convolution(3, 3), &plan));
  assert_ok(kiln_internal_create_engine(&plan, &(kiln_open_options){.device = "cpu"}, KILN_TUNE_NONE, &engine));
  for (size_t i = 0; i < COUNT_OF(outliers); i++) {
    fill_floats(input, ELEMENTS, -1, 1, i);
    input[(8 * SIDE + 8) * CHANNELS] = outliers[i];
    assert_ok(model_run(engine, input, 1, got));
    assert_each_pixel_is_right(engine->plan.graph);
  }
  assert_non_null(engine->fp32_graph);
  kiln_engine_close(engine);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_variant_reports_what_it_would_spread),
                                     cmocka_unit_test(the_engine_computes_such_an_input_with_direct_convolutions)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}

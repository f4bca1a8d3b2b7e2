// The CPU kernels at the edges of their arithmetic, against libm and sums in double precision.
#include <math.h>
#include <stdio.h>

#include "backends/cpu/runtime/executor.h"
#include "backends/cpu/runtime/host.h"
#include "backends/cpu/select/select.h"
#include "backends/cpu/select/tactics/variants.h"
#include "backends/reference/reference.h"
#include "base/random.h"
#include "support/testing.h"

static void check_function(const Kernels *kernels, MapFunction function, float x, float y) {
  const Map map = {function, 0.25f, 1.5f};
  float xs[16] = {x}, ys[16] = {y}, got;
  kernels->map->apply[function](&(MapBlock){{xs}, {ys}, &got, 0, 1, 1, map.a, map.b});
  const float want = (float)reference_map(map, x, y, 0);
  // Functions that flatten out are accurate relative to their input, once they are near zero.
  const bool flattens = function == MAP_GELU || function == MAP_GELU_TANH || function == MAP_HARD_SIGMOID;
  const double allowed = 1e-6 * fabsf(want) + (flattens ? 2e-7 * fmin(fabsf(x), 8) : 0) + 1e-36;
  if (got == want || (isnan(got) && isnan(want)) || (isfinite(want) && fabsf(got - want) <= allowed)) return;
  fail_msg("%s: %s(%.9g, %.9g) is %.9g, not %.9g", kernels->name, function_info(function)->name, x, y, got, want);
}

TEST(functions_match_libm_from_tiny_to_infinite) {
  static const float edges[] = {0, INFINITY, -INFINITY, NAN, 1, -1, 88.5f, -87, 3e38f, -3e38f};
  for (int set = 0; host_kernel_set(set); set++) {
    const Kernels *kernels = host_kernel_set(set);
    for (MapFunction function = 0; function < MAP_FUNCTION_COUNT; function++) {
      if (!kernels->map->apply[function]) continue;
      for (size_t i = 0; i < COUNT_OF(edges); i++)
        for (size_t j = 0; j < COUNT_OF(edges); j++) check_function(kernels, function, edges[i], edges[j]);
      for (int step = -1500; step < 300; step++) {
        check_function(kernels, function, exp2f((float)step / 23), 0.7f);
        check_function(kernels, function, -exp2f((float)step / 23), 0.7f);
      }
    }
  }
}

static float computed(const Kernels *kernels, MapFunction function, float x, float y) {
  float xs[16] = {x}, ys[16] = {y}, got;
  kernels->map->apply[function](&(MapBlock){{xs}, {ys}, &got, 0, 1, 1});
  return got;
}

TEST(sines_keep_their_digits_near_their_zeros) {
  for (int set = 0; host_kernel_set(set); set++) {
    for (int quarters = -30000; quarters <= 30000; quarters++)
      check_function(host_kernel_set(set), quarters % 2 ? MAP_COS : MAP_SIN, (float)(quarters * M_PI_2), 0);
  }
}

TEST(powers_match_libm_and_whole_ones_are_exact) {
  static const float exponents[] = {-40, -3, -2, -0.75f, 0.5f, 2, 2.2f, 3, 4, 7, 100.5f, 1e7f + 1, 1e10f};
  for (int set = 0; host_kernel_set(set); set++) {
    const Kernels *kernels = host_kernel_set(set);
    for (size_t i = 0; i < COUNT_OF(exponents); i++)
      for (int step = -400; step <= 400; step++) check_function(kernels, MAP_POWER, (float)step / 37, exponents[i]);
    for (int base = 2; base < 200; base++) {
      assert_true(computed(kernels, MAP_POWER, (float)(base * base), 0.5f) == (float)base);
      for (int64_t exponent = 0, power = 1; power < 1 << 24; exponent++, power *= base)
        assert_true(computed(kernels, MAP_POWER, (float)base, (float)exponent) == (float)power);
    }
  }
}

enum { HEIGHT = 6, WIDTH = 7, CHANNELS = 256, FILTERS = 64, PIXELS = HEIGHT * WIDTH };
enum { IMAGES = 2 };  // each of which then has an odd number of pixels

typedef struct Layered {
  Graph *graph;
  float *weights;
  float input[PIXELS][CHANNELS], got[PIXELS][CHANNELS], want[PIXELS][CHANNELS];
} Layered;

// A pointwise convolution, or a 3x3 pool, and then a rectifier if `low` is 0.
static Layered *layered(Op op, float low, int64_t images) {
  Layered *l = HEAP_NEW(Layered, 1);
  assert_non_null(l);
  Graph *graph = l->graph = graph_create();
  Node *inputs[2] = {graph_add_input(graph, "x", KILN_FLOAT32, &SHAPE(images, HEIGHT / images, WIDTH, CHANNELS))};
  Node node = {OP_POOL, .as.pool = {{{3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}}, REDUCE_MAX}, inputs, 1};
  if (op == OP_CONV) {
    inputs[1] = graph_add_constant(graph, KILN_FLOAT32, &SHAPE(1, 1, CHANNELS, FILTERS), (void **)&l->weights);
    node = (Node){OP_CONV, .as.conv = {{{1, 1}, {1, 1}, {1, 1}}, 1}, inputs, 2};
  }
  Node *result = graph_add(graph, &node);
  assert_ok(graph_add_output(graph, "y",
                             graph_add(graph, &(Node){OP_MAP, .as.map = {MAP_CLAMP, low, INFINITY}, &result, 1})));
  assert_ok(graph_tidy(graph));
  Random random = {1};
  for (int i = 0; l->weights && i < CHANNELS * FILTERS; i++) l->weights[i] = random_uniform(&random, -1, 1);
  for (int i = 0; i < PIXELS; i++)
    for (int c = 0; c < CHANNELS; c++) l->input[i][c] = random_uniform(&random, 0, 1);
  return l;
}

// Checks each pixel's relative error, and that NaN is where the reference has it. Gives the first step's tactic.
static const char *check_layered(Layered *l, const Kernels *kernels, uint8_t variant, double tolerance) {
  const uint8_t variants[] = {variant, variant, variant, variant};
  CpuProgram *program;
  CpuExecutor *executor;
  assert_ok(cpu_program_create(
      l->graph, &(CpuSettings){kernels, 1, 1 << 20, .cycles_per_part = 1, .variants = variants}, 1, 0, &program));
  assert_ok(cpu_executor_open(program, &executor));
  cpu_executor_run(executor, &(RunRequest){1, &(Binding){l->input}, &(Binding){l->got}});
  assert_ok(reference_run(l->graph, (const void *[]){l->input}, (void *[]){l->want}, NULL));
  const Node *output = l->graph->outputs.items[0].node;
  const float *got = (const float *)l->got, *want = (const float *)l->want;
  for (int64_t first = 0; first < node_elements(output); first += shape_last(&output->shape)) {
    double error = 0, size = 0;
    for (int64_t i = first; i < first + shape_last(&output->shape); i++) {
      assert_int_equal(isnan(got[i]) != 0, isnan(want[i]) != 0);
      if (isnan(want[i])) continue;
      error = hypot(error, (double)got[i] - want[i]);
      size = hypot(size, want[i]);
    }
    assert_at_most(error, tolerance * size);
  }
  static char name[64];
  snprintf(name, sizeof name, "%s", program->schedules[0].steps.items[0]->name);
  cpu_executor_close(executor);
  cpu_program_free(program);
  return name;
}

static void layered_free(Layered *l) {
  graph_free(l->graph);
  free(l);
}

TEST(nan_passes_rectifiers_and_is_left_out_of_pools) {
  static const Op ops[] = {OP_CONV, OP_POOL};
  for (size_t i = 0; i < COUNT_OF(ops); i++) {
    Layered *l = layered(ops[i], 0, 1);
    l->input[0][0] = l->input[15][77] = l->input[PIXELS - 1][CHANNELS - 1] = NAN;
    for (int set = 0; host_kernel_set(set); set++)
      for (int variant = VARIANT_DIRECT; variant <= VARIANT_PAIRED; variant++)
        check_layered(l, host_kernel_set(set), (uint8_t)variant, 2e-6);
    layered_free(l);
  }
}

static const Kernels *paired_kernels(void) {
  if (!host_kernel_set(0)->paired) skip();  // only AVX-512 has them
  return host_kernel_set(0);
}

TEST(paired_products_do_not_depend_on_scales) {
  const Kernels *kernels = paired_kernels();
  Layered *l = layered(OP_CONV, -INFINITY, 1);
  Random random = {2};
  // Channels and filters that differ a millionfold, as batch norms leave them, and pixels from 1e-25 to 1e25, or zero.
  for (int c = 0; c < CHANNELS; c++) {
    const float size = powf(10, random_uniform(&random, -3, 3));
    for (int f = 0; f < FILTERS; f++) l->weights[c * FILTERS + f] *= powf(10, (float)(f % 7 - 3)) / size;
    for (int i = 0; i < PIXELS; i++)
      l->input[i][c] *=
          i == 7 ? 0 : size * powf(10, (float)(i * 50 / (PIXELS - 1) - 25));  // NOLINT(bugprone-integer-division)
  }
  assert_string_equal(check_layered(l, kernels, VARIANT_PAIRED, 3e-6), "paired");
  layered_free(l);
}

TEST(strassen_products_do_not_depend_on_the_scales_of_channels_or_filters) {
  Layered *l = layered(OP_CONV, -INFINITY, 1);
  Random random = {3};
  for (int c = 0; c < CHANNELS; c++) {
    const float size = powf(10, random_uniform(&random, -3, 3));
    for (int f = 0; f < FILTERS; f++) l->weights[c * FILTERS + f] *= f % 9 ? powf(10, (float)(f % 7 - 3)) / size : 0;
    for (int i = 0; i < PIXELS; i++) l->input[i][c] *= size;
  }
  for (int set = 0; host_kernel_set(set); set++) {
    assert_string_equal(check_layered(l, host_kernel_set(set), VARIANT_STRASSEN, 3e-6), "strassen");
    const float(*got)[FILTERS] = (void *)l->got, (*want)[FILTERS] = (void *)l->want;
    for (int f = 0; f < FILTERS; f++) {
      double error = 0, size = 0;
      for (int i = 0; i < PIXELS; i++) error = hypot(error, got[i][f] - want[i][f]), size = hypot(size, want[i][f]);
      assert_at_most(error, 1e-5 * size);
    }
  }
  layered_free(l);
}

TEST(strassen_products_keep_images_apart) {
  Layered *l = layered(OP_CONV, -INFINITY, IMAGES);
  for (int i = 0; i < PIXELS / IMAGES; i++) l->input[i][0] = NAN;
  for (int set = 0; host_kernel_set(set); set++)
    assert_string_equal(check_layered(l, host_kernel_set(set), VARIANT_STRASSEN, 3e-6), "strassen");
  layered_free(l);
}

TEST(weights_that_select_channels_are_multiplied_directly) {
  Layered *l = layered(OP_CONV, -INFINITY, 1);
  for (int i = 0; i < CHANNELS * FILTERS; i++) l->weights[i] = i / FILTERS == i % FILTERS ? 1 : 0;
  for (int variant = VARIANT_PAIRED; variant <= VARIANT_STRASSEN; variant++)
    assert_string_equal(check_layered(l, host_kernel_set(0), (uint8_t)variant, 0), "direct");
  layered_free(l);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(functions_match_libm_from_tiny_to_infinite),
      cmocka_unit_test(sines_keep_their_digits_near_their_zeros),
      cmocka_unit_test(powers_match_libm_and_whole_ones_are_exact),
      cmocka_unit_test(nan_passes_rectifiers_and_is_left_out_of_pools),
      cmocka_unit_test(paired_products_do_not_depend_on_scales),
      cmocka_unit_test(strassen_products_do_not_depend_on_the_scales_of_channels_or_filters),
      cmocka_unit_test(strassen_products_keep_images_apart),
      cmocka_unit_test(weights_that_select_channels_are_multiplied_directly),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

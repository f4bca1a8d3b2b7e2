// The build holds a graph with free sizes to an import at fixed ones. These importers are wrong on purpose.
#include "builder/build.h"
#include "support/models.h"
#include "support/testing.h"

static kiln_status build(TestModel model, kiln_engine **engine) {
  return model_build(model, (kiln_build_options){.shapes = (const char *[]){"NxHxWx2", NULL}, .tune = KILN_TUNE_NONE},
                     engine);
}

static Node *image(Importer *importer) { return MODEL_INPUT(importer, "x", -1, -1, -1, 2); }

static kiln_status sound(Importer *importer) {
  Node *y = op_pool(importer->graph, REDUCE_MAX, image(importer), &(Sliding){.size = {40, 40}});
  return import_output(importer, "y", y, KILN_FLOAT32);
}

// With a free height it rounds the half down, and with a fixed one up.
static kiln_status rounds_wrongly(Importer *importer) {
  Graph *graph = importer->graph;
  Node *x = image(importer);
  const Size height = x->shape.dims[1];
  const Size half = size_is_free(height) ? size_floor_divide(graph->sizes, height, 2) : (height + 1) / 2;
  return import_output(importer, "y", op_slice(graph, x, 1, 0, half), KILN_FLOAT32);
}

// With free sizes it divides by the width, and with fixed ones by the height.
static kiln_status swaps_sizes(Importer *importer) {
  Graph *graph = importer->graph;
  Node *x = image(importer);
  const Size divisor = x->shape.dims[size_is_free(x->shape.dims[1]) ? 2 : 1];
  return import_output(importer, "y", op_divide(graph, x, op_cast(graph, op_size(graph, divisor), KILN_FLOAT32)),
                       KILN_FLOAT32);
}

TEST(the_self_test_runs_at_awkward_sizes) {
  kiln_engine *engine;
  assert_ok(build(sound, &engine));
  const int64_t *sizes = engine->plan.self_test.sizes.of;
  assert_true(sizes[1] % 2 && sizes[2] % 2 && sizes[1] != sizes[2] && sizes[1] > 40 && sizes[2] > 40);
  kiln_engine_close(engine);
}

TEST(a_wrong_shape_fails_the_build) {
  kiln_engine *engine;
  assert_int_equal(build(rounds_wrongly, &engine), KILN_ERROR_INTERNAL);
  assert_non_null(strstr(kiln_error_message(), "where it should be"));
}

TEST(a_wrong_value_fails_the_build) {
  kiln_engine *engine;
  assert_int_equal(build(swaps_sizes, &engine), KILN_ERROR_INTERNAL);
  assert_non_null(strstr(kiln_error_message(), "from those with fixed ones"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_self_test_runs_at_awkward_sizes),
      cmocka_unit_test(a_wrong_shape_fails_the_build),
      cmocka_unit_test(a_wrong_value_fails_the_build),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}

// Builds and runs the tests' models.
#include "support/models.h"

#include <stdio.h>

#include "builder/build.h"
#include "import/import.h"
#include "plan/ports.h"
#include "support/testing.h"

kiln_status model_classifier(Importer *importer) {
  Graph *graph = importer->graph;
  Maker maker = {graph, {3}};
  importer->format = "a test";
  Node *x = make_end_layer(&maker, MODEL_INPUT(importer, "image", -1, 6, 6, 3), "stem");
  if (x) x = make_end_layer(&maker, op_relu(graph, make_conv(&maker, x, 3, 1, 8)), "depthwise");
  Node *y = x ? make_end_layer(&maker, op_relu(graph, make_conv(&maker, x, 3, 1, 0)), "pointwise") : NULL;
  if (y) y = make_end_layer(&maker, op_add(graph, x, make_conv(&maker, y, 1, 1, 8)), "pool");
  if (y)
    y = make_end_layer(&maker, op_pool(graph, REDUCE_MAX, y, &(Sliding){.size = {2, 2}, .stride = {2, 2}}), "scores");
  if (y) y = op_merge_axes(graph, y, 1, 4);
  if (y) y = make_end_layer(&maker, op_softmax(graph, make_dense(&maker, y, CLASSIFIER_OUTPUTS), 2, false), "");
  return import_output(importer, "scores", y, KILN_FLOAT32);
}

static void append_to_log(void *user, kiln_level level, const char *message) {
  Log *log = user;
  const size_t used = strlen(log->text);
  if (level != KILN_LOG_DEBUG) snprintf(log->text + used, sizeof log->text - used, "%s\n", message);
}

const kiln_callbacks *log_callbacks(Log *log) {
  log->callbacks = (kiln_callbacks){sizeof log->callbacks, log, append_to_log};
  return &log->callbacks;
}

kiln_status model_build(TestModel model, kiln_build_options options, kiln_engine **engine) {
  options.struct_size = sizeof options;
  if (!options.device) options.device = "cpu";
  if (!options.threads) options.threads = 1;
  return build_engine(&(ModelFormat){NULL, model}, "model.h5", &options, engine);
}

kiln_buffer host_floats(const float *data, kiln_shape shape) {
  size_t bytes = sizeof(float);
  for (int axis = 0; axis < shape.rank; axis++) bytes *= (size_t)shape.dims[axis];
  return (kiln_buffer){(void *)data, bytes, KILN_FLOAT32, KILN_HOST, shape};
}

kiln_status model_run(kiln_engine *engine, const float *input, int64_t samples, float *output) {
  const Graph *graph = engine->plan.graph;
  const kiln_buffer x = host_floats(input, public_shape(&graph->inputs.items[0].node->shape, samples));
  kiln_buffer y = host_floats(output, public_shape(&graph->outputs.items[0].node->shape, samples));
  kiln_context *context;
  TRY(kiln_context_create(engine, &context));
  const kiln_status status = kiln_context_run(context, &x, 1, &y, 1);
  kiln_context_close(context);
  return status;
}

void model_reference(TestModel model, const float *input, int64_t samples, float *output) {
  const kiln_build_options options = KILN_BUILD_OPTIONS_INIT;
  Importer importer;
  assert_ok(import_model_as(&(ModelFormat){NULL, model}, "model.h5", &options, &importer));
  Graph *graph = graph_copy(importer.graph, samples);
  assert_non_null(graph);
  assert_ok(reference_run(graph, (const void *[]){input}, (void *[]){output}, NULL));
  graph_free(graph);
  import_free(&importer);
}

void fill_floats(float *values, size_t count, float low, float high, uint64_t seed) {
  Random random = {seed};
  for (size_t i = 0; i < count; i++) values[i] = random_uniform(&random, low, high);
}

// Imports a TFLite model: feeds its inputs, runs the ops that its outputs need, and reads its metadata.
#include "import/tflite/tflite.h"

#include <stdlib.h>
#include <string.h>

#include "base/callbacks.h"
#include "base/file_kind.h"
#include "import/assignments.h"
#include "import/tflite/evaluator.h"
#include "import/tflite/metadata.h"
#include "import/tflite/schema.h"

// Old files do not tell a scalar from a tensor of unknown rank, so there a shape from the user or the data decides.
static kiln_status declared_shape(const Importer *importer, const LiteTensor *tensor, const char *name,
                                  DeclaredShape *shape) {
  const kiln_build_options *options = importer->options;
  TRY(lite_declared_shape(tensor, shape));
  if (!shape->rank && !flat_flag(tensor->table, LITE_TENSOR_HAS_RANK, false) &&
      (assignments_find(options->shapes, name, true) || assignments_find(options->sample_shapes, name, true)))
    shape->rank = -1;
  return KILN_OK;
}

// A port holds the tensor's own elements, and so a quantised one takes integers, as in LiteRT. --set gives a variable
// tensor values, so that 0 is where it would start.
static kiln_status feed(LiteScope *scope, const LiteTensor *tensor, const char *name) {
  LiteEvaluator *evaluator = scope->evaluator;
  Importer *importer = evaluator->importer;
  LiteValue *value = lite_slot(scope, tensor);
  DeclaredShape shape;
  kiln_type type;
  if (lite_value_is_set(value)) return KILN_OK;
  if (lite_element_type(tensor, &type) != KILN_OK) {
    *value = (LiteValue){.has_failed = true};
    evaluator->problems++;
    return import_unsupported(importer, name, "input", "%s", kiln_error_message());
  }
  TRY(declared_shape(importer, tensor, name, &shape));
  TRY(graph_begin_layer(importer->graph, name));
  const bool takes_values = tensor->is_variable && import_is_pinned(importer, name);
  Node *port = import_input(importer, name, takes_values ? KILN_FLOAT32 : type, &shape);
  value->node = takes_values ? port : lite_to_values(&evaluator->model, importer->graph, tensor, port);
  return value->node ? KILN_OK : error_status();
}

// With `needed`, only the ports that it marks.
static kiln_status feed_all(LiteScope *scope, const LitePorts *ports, const bool *needed) {
  for (int i = 0; i < ports->tensors.count; i++) {
    const LiteTensor *tensor = ports->tensors.items[i];
    if (!needed || needed[tensor - scope->subgraph->tensors]) TRY(feed(scope, tensor, ports->names[i]));
  }
  return KILN_OK;
}

static kiln_status add_outputs(const LiteScope *scope, const LitePorts *ports) {
  LiteEvaluator *evaluator = scope->evaluator;
  Graph *graph = evaluator->importer->graph;
  for (int i = 0; i < ports->tensors.count; i++) {
    LiteTensor *tensor = ports->tensors.items[i];
    kiln_type type;
    TRY(graph_begin_layer(graph, tensor->name));
    Node *elements = lite_to_elements(&evaluator->model, graph, tensor, lite_node(scope, tensor));
    if (!elements || lite_element_type(tensor, &type) != KILN_OK)
      return error_context("output %.200s", ports->names[i]);
    TRY(import_output(evaluator->importer, ports->names[i], elements, type));
  }
  return KILN_OK;
}

static void mention_state(const LiteEvaluator *evaluator) {
  if (evaluator->first_state)
    report(evaluator->importer->options->callbacks, KILN_LOG_NOTICE,
           "as in LiteRT, recurrent layers keep their state from one run to the next. To start each run afresh, pin "
           "every state to zero, as in --set '%.300s=0'",
           evaluator->first_state->name);
}

static kiln_status run_wanted(LiteScope *scope, const LiteInterface *interface, const bool *needed,
                              const bool *wanted) {
  LiteEvaluator *evaluator = scope->evaluator;
  TRY(feed_all(scope, &interface->inputs, NULL));
  TRY(feed_all(scope, &interface->pinned, NULL));
  TRY(feed_all(scope, &interface->own_inputs, interface->is_cut ? needed : NULL));
  TRY(lite_run(scope, wanted));
  if (evaluator->problems) {
    TRY(lite_advise_cut(scope, interface->outputs.tensors, wanted));
    return fail(KILN_ERROR_UNSUPPORTED, "some of its ops cannot run");
  }
  TRY(add_outputs(scope, &interface->outputs));
  if (!graph_has_free_batch(evaluator->importer->graph)) mention_state(evaluator);
  return lite_read_metadata(evaluator->importer, &evaluator->model, interface);
}

static kiln_status run_main(LiteScope *scope, const LiteInterface *interface) {
  const LiteSubgraph *subgraph = scope->subgraph;
  Arena *arena = &scope->evaluator->model.arena;
  bool *fed = ARENA_NEW(arena, bool, subgraph->tensor_count), *needed = ARENA_NEW(arena, bool, subgraph->tensor_count);
  if (!fed || !needed) return error_status();
  const LiteTensors feeds[] = {interface->inputs.tensors, interface->pinned.tensors, interface->own_inputs.tensors};
  for (size_t list = 0; list < COUNT_OF(feeds); list++)
    for (int i = 0; i < feeds[list].count; i++) fed[feeds[list].items[i] - subgraph->tensors] = true;
  bool *wanted = lite_find_wanted(subgraph, interface->outputs.tensors, fed, needed);
  const kiln_status status = wanted ? run_wanted(scope, interface, needed, wanted) : error_status();
  free(wanted);
  return status;
}

static kiln_status import_tflite(Importer *importer) {
  importer->format = "TFLite";
  TRY(import_check_options(importer, IMPORT_TAKES_SIGNATURE));
  if (importer->options->weights)
    return fail(KILN_ERROR_ARGUMENT, "a TFLite file holds its own weights; leave out --weights");
  LiteEvaluator evaluator = {importer};
  LiteInterface interface = {0};
  LiteScope scope = {0};
  kiln_status status = lite_model_open(importer->content, &evaluator.model);
  if (status == KILN_OK) status = lite_choose_interface(importer, &evaluator.model, &interface);
  if (status == KILN_OK) status = lite_scope_open(&evaluator, NULL, interface.subgraph, &scope);
  if (status == KILN_OK) status = run_main(&scope, &interface);
  if (status == KILN_OK) status = lite_check_whole(&evaluator.model);
  lite_scope_close(&scope);
  table_free(&evaluator.resources);
  lite_model_close(&evaluator.model);
  return status;
}

static bool recognises_tflite(const char *path, Span content) {
  (void)path;
  return content.size && file_kind_of_start(content) == FILE_TFLITE;
}

const ModelFormat tflite_format = {recognises_tflite, import_tflite, SAMPLING_TF_BILINEAR};

// Imports a TensorFlow model: settles its inputs and outputs, and evaluates what lies between.
#include "import/tensorflow/tensorflow.h"

#include <stdlib.h>
#include <string.h>

#include "base/callbacks.h"
#include "import/assignments.h"
#include "import/import.h"
#include "import/tensorflow/discovery.h"
#include "import/tensorflow/signatures.h"

enum { CANDIDATES_SHOWN = 12 };

typedef struct Import {
  TfEvaluator evaluator;
  const TfModel *model;
  TfSignature signature;
  TfRole *roles;  // for each node of the main graph
  TfSlots inputs, outputs;
  size_t first_pinned;  // among the inputs
  LIST(const char *) output_names;
} Import;

static kiln_status start(Import *import, Importer *importer, const TfModel *model, TfGraphDef *graph_def) {
  *import = (Import){.model = model};
  TfEvaluator *evaluator = &import->evaluator;
  tf_evaluator_start(evaluator, importer, graph_def);
  evaluator->checkpoint = model->checkpoint;
  evaluator->restore_op = proto_bytes(proto_bytes(model->meta_graph, TF_META_SAVER), TF_SAVER_RESTORE_OP);
  import->roles = ARENA_NEW(&evaluator->arena, TfRole, graph_def->main.node_count);
  return import->roles ? tf_read_signature(evaluator, model, &import->signature) : error_status();
}

static void finish(Import *import) {
  tf_evaluator_free(&import->evaluator);
  free(import->inputs.items);
  free(import->outputs.items);
  free(import->output_names.items);
}

// ---- Inputs

static TfSlot *feed_tensor(Import *import, TfPlace place, TfFeed feed, TfRole role) {
  TfEvaluator *evaluator = &import->evaluator;
  TfSlot *slot = tf_slot(evaluator, place.scope, place.edge);
  if (!slot || !(slot->feed = arena_copy(&evaluator->arena, &feed, sizeof feed))) return NULL;
  // A tensor inside a function counts as the call that leads there.
  const TfNode *node = place.edge.node;
  for (const TfScope *scope = place.scope; scope->parent; scope = scope->parent) node = scope->caller;
  if (role != TF_ROLE_NONE) import->roles[node->index] = role;
  return slot;
}

static kiln_status feed_signature(Import *import) {
  const TfPorts *ports = &import->signature.inputs;
  for (size_t i = 0; i < ports->count; i++) {
    const TfPort *port = &ports->items[i];
    if (port->edge.node &&
        !feed_tensor(import, (TfPlace){&import->evaluator.root, port->edge}, port->feed, TF_ROLE_NONE))
      return error_status();
  }
  return KILN_OK;
}

// The file seldom has the shape of a tensor in the middle of the graph, but it follows from what comes before. So that
// part is evaluated into a graph that is then thrown away. If it cannot be, the user has to give the shape.
static void infer_feed(const Import *import, TfFeed *feed) {
  const Importer *importer = import->evaluator.importer;
  const kiln_build_options options = {sizeof options, .signature = importer->options->signature};
  Importer scratch = {.path = importer->path, .options = &options, .graph = graph_create()};
  Import before;
  TfPlace place;
  TfSlot *slot = NULL;
  if (start(&before, &scratch, import->model, import->evaluator.graph_def) == KILN_OK && scratch.graph &&
      feed_signature(&before) == KILN_OK &&
      tf_find_named(&before.evaluator, &before.signature, &before.signature.inputs, feed->name, &place) == KILN_OK)
    slot = tf_slot(&before.evaluator, place.scope, place.edge);
  if (slot && tf_evaluate(&before.evaluator, slot) == KILN_OK && slot->value.kind == TF_TENSOR &&
      !before.evaluator.guessed_scalar) {
    const Node *tensor = slot->value.tensor;
    feed->shape.rank = tensor->shape.rank;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
      feed->shape.dims[axis] = shape_is_batched(&tensor->shape, axis) || size_is_free(tensor->shape.dims[axis])
                                   ? -1
                                   : tensor->shape.dims[axis];
    if (tensor->type == KILN_BOOL) feed->dtype = TF_BOOL;
  }
  finish(&before);
  import_free(&scratch);
}

// A tensor may have several names, so only its slot shows that a flag has named it before.
static kiln_status check_named_once(Import *import, TfPlace place, const char *name, TfRole role) {
  TfEvaluator *evaluator = &import->evaluator;
  const TfSlot *slot = tf_slot(evaluator, place.scope, place.edge);
  if (!slot) return error_status();
  const size_t first = role == TF_ROLE_PINNED ? import->first_pinned : 0;
  for (size_t i = first; i < import->inputs.count; i++)
    if (import->inputs.items[i] == slot && (role == TF_ROLE_INPUT || strcmp(slot->feed->name, name) != 0))
      return fail(KILN_ERROR_ARGUMENT, "%s names one tensor twice, as %s and as %s; name it once",
                  role == TF_ROLE_INPUT ? "--inputs" : "--set", slot->feed->name, name);
  return KILN_OK;
}

static kiln_status feed_named(Import *import, const char *name, TfRole role) {
  TfEvaluator *evaluator = &import->evaluator;
  TfPlace place;
  TRY(tf_find_named(evaluator, &import->signature, &import->signature.inputs, name, &place));
  const char *const *chosen = evaluator->importer->options->inputs;
  if (role == TF_ROLE_PINNED || (chosen && *chosen)) TRY(check_named_once(import, place, name, role));
  const TfPort *port = tf_find_port(&import->signature.inputs, name);
  TfFeed feed = port ? port->feed : tf_describe_tensor(evaluator->graph_def, name, place.edge);
  if (feed.shape.rank < 0 && place.edge.node->input_count && role == TF_ROLE_INPUT) infer_feed(import, &feed);
  TfSlot *slot = feed_tensor(import, place, feed, role);
  return slot ? LIST_PUSH(&import->inputs, slot) : error_status();
}

// Other placeholders become inputs when, and if, the outputs turn out to need them.
static kiln_status settle_inputs(Import *import) {
  TfEvaluator *evaluator = &import->evaluator;
  const kiln_build_options *options = evaluator->importer->options;
  const bool is_cut = (options->inputs && *options->inputs) || (options->outputs && *options->outputs);
  TRY(feed_signature(import));
  for (size_t i = 0; !is_cut && i < import->signature.inputs.count; i++) {
    const TfPort *port = &import->signature.inputs.items[i];
    if (port->edge.node && tf_is_numeric(port->feed.dtype)) TRY(feed_named(import, port->feed.name, TF_ROLE_INPUT));
  }
  for (const char *const *name = options->inputs; name && *name; name++) TRY(feed_named(import, *name, TF_ROLE_INPUT));
  import->first_pinned = import->inputs.count;
  for (const char *const *entry = options->constants; entry && *entry; entry++) {
    const Span name = assignment_split(*entry).name;
    const char *copy = arena_copy(&evaluator->arena, name.data, name.size);
    TRY(copy ? feed_named(import, copy, TF_ROLE_PINNED) : error_status());
  }
  for (size_t i = 0; i < import->inputs.count; i++) TRY(tf_evaluate(evaluator, import->inputs.items[i]));
  return KILN_OK;
}

// Callers of TensorFlow may feed a placeholder that nothing needs, as when only an assert reads it. So may Kiln's.
static kiln_status accept_spare_inputs(Import *import, const char *const *entries) {
  TfEvaluator *evaluator = &import->evaluator;
  for (; entries && *entries; entries++) {
    const TfEdge edge = tf_find_tensor(evaluator->root.body, assignment_split(*entries).name);
    if (!edge.node || strcmp(edge.node->op, "Placeholder") != 0) continue;
    TfSlot *slot = tf_slot(evaluator, &evaluator->root, edge);
    TRY(tf_evaluate(evaluator, slot));
    TRY(LIST_PUSH(&import->inputs, slot));
  }
  return KILN_OK;
}

typedef struct PlacedPort {
  Port port;
  int place;  // of its node; a signature's inputs have negative places
} PlacedPort;

static int compare_places(const void *a, const void *b) {
  const PlacedPort *first = a, *second = b;
  return first->place != second->place ? first->place - second->place : strcmp(first->port.name, second->port.name);
}

// The inputs from `first` on were met in the order of evaluation, and are put in the signature's, or else the file's.
static kiln_status sort_inputs(Import *import, size_t first) {
  TfEvaluator *evaluator = &import->evaluator;
  const PortList *inputs = &evaluator->importer->graph->inputs;
  const size_t count = inputs->count - first;
  PlacedPort *placed = ARENA_NEW(&evaluator->arena, PlacedPort, count);
  if (!placed) return error_status();
  for (size_t i = 0; i < count; i++) {
    const Port port = inputs->items[first + i];
    const TfNode *node = table_get(&evaluator->root.body->by_name, port.name);
    const TfPorts *keys = &import->signature.inputs;
    const TfPort *key = tf_find_port(keys, port.name);
    placed[i] = (PlacedPort){port, key ? (int)(key - keys->items) - (int)keys->count : node ? node->index : 0};
  }
  qsort(placed, count, sizeof *placed, compare_places);
  for (size_t i = 0; i < count; i++) inputs->items[first + i] = placed[i].port;
  return KILN_OK;
}

// ---- Outputs

static kiln_status add_output(Import *import, const char *name, TfPlace place) {
  TfSlot *slot = tf_slot(&import->evaluator, place.scope, place.edge);
  TRY(slot ? LIST_PUSH(&import->outputs, slot) : error_status());
  return LIST_PUSH(&import->output_names, name);
}

static kiln_status add_named_output(Import *import, const char *name) {
  TfPlace place;
  TRY(tf_find_named(&import->evaluator, &import->signature, &import->signature.outputs, name, &place));
  return add_output(import, name, place);
}

static kiln_status fail_ambiguous(Import *import, const TfCandidates *candidates) {
  TfEvaluator *evaluator = &import->evaluator;
  Writer text = {0};
  for (size_t i = 0; i < candidates->nodes.count && i < CANDIDATES_SHOWN; i++) {
    const TfNode *node = candidates->nodes.items[i];
    TfSlot *slot = tf_slot(evaluator, &evaluator->root, (TfEdge){node, 0});
    const bool has_shape =
        evaluator->stack.count == 0 && tf_evaluate(evaluator, slot) == KILN_OK && slot->value.kind == TF_TENSOR;
    write_format(&text, "\n  %s (%s, %s)", node->name, node->op,
                 has_shape ? shape_text(&slot->value.tensor->shape).text : "shape unknown");
  }
  if (candidates->nodes.count > CANDIDATES_SHOWN)
    write_format(&text, "\n  and %zu more", candidates->nodes.count - CANDIDATES_SHOWN);
  error_record(KILN_ERROR_ARGUMENT,
               "several nodes could be the outputs; name yours with --outputs. The likeliest come first:%s",
               writer_text(&text));
  writer_free(&text);
  return KILN_ERROR_ARGUMENT;
}

static kiln_status discover_outputs(Import *import) {
  TfScope *root = &import->evaluator.root;
  // TensorFlow 2 writes a graph that only calls functions, which nothing but a signature explains.
  const TfNode *restore = tf_find_tensor(root->body, import->evaluator.restore_op).node;
  if (import->model->is_saved_model && restore && tf_is_call(restore))
    return fail(KILN_ERROR_FORMAT,
                "this SavedModel has no signature; export it again with model.export(), or with the "
                "`signatures` argument of tf.saved_model.save");
  TfCandidates candidates = {0};
  kiln_status status = tf_discover_outputs(root->body, import->roles, &candidates);
  if (status == KILN_OK && candidates.is_ambiguous) status = fail_ambiguous(import, &candidates);
  for (size_t i = 0; i < candidates.nodes.count && status == KILN_OK; i++)
    status = add_output(import, candidates.nodes.items[i]->name, (TfPlace){root, {candidates.nodes.items[i], 0}});
  free(candidates.nodes.items);
  return status;
}

static kiln_status settle_outputs(Import *import) {
  const kiln_build_options *options = import->evaluator.importer->options;
  const char *const *names = options->outputs && *options->outputs ? options->outputs : import->model->outputs;
  for (; names && *names; names++) TRY(add_named_output(import, *names));
  if (import->outputs.count) return KILN_OK;
  const TfPorts *ports = &import->signature.outputs;
  bool has_numbers = false;
  for (size_t i = 0; i < ports->count; i++) has_numbers |= ports->items[i].feed.dtype != TF_STRING;
  for (size_t i = 0; i < ports->count; i++)
    if (ports->items[i].feed.dtype != TF_STRING || !has_numbers)
      TRY(add_named_output(import, ports->items[i].feed.name));
  return ports->count ? KILN_OK : discover_outputs(import);
}

// ---- The whole

static void give_warnings(const Import *import) {
  const TfEvaluator *evaluator = &import->evaluator;
  const kiln_build_options *options = evaluator->importer->options;
  if (evaluator->training_norm)
    report(options->callbacks, KILN_LOG_WARNING,
           "batch norm %s was saved in training mode, so it uses the statistics of the batch, as it does in "
           "TensorFlow; export the model for inference if that is not what you meant",
           evaluator->training_norm);
  if (evaluator->guessed_scalar)
    report(options->callbacks, KILN_LOG_NOTICE,
           "the model gives input %s no shape, so it is a scalar; --shape sets another", evaluator->guessed_scalar);
  for (size_t i = 0; !(options->outputs && *options->outputs) && i < import->signature.outputs.count; i++)
    if (import->signature.outputs.items[i].feed.dtype == TF_STRING)
      report(options->callbacks, KILN_LOG_WARNING, "output %s is left out, since it holds strings",
             import->signature.outputs.items[i].feed.name);
}

static kiln_status evaluate(Import *import) {
  TfEvaluator *evaluator = &import->evaluator;
  Importer *importer = evaluator->importer;
  TRY(settle_inputs(import));
  const size_t named_inputs = importer->graph->inputs.count;
  TRY(settle_outputs(import));
  for (size_t i = 0; i < import->outputs.count; i++) TRY(tf_evaluate(evaluator, import->outputs.items[i]));
  TRY(tf_evaluate_assertions(evaluator, &import->outputs));
  TRY(tf_finish_states(evaluator, &import->outputs));
  TRY(accept_spare_inputs(import, importer->options->shapes));
  TRY(accept_spare_inputs(import, importer->options->sample_shapes));
  for (size_t i = 0; i < import->inputs.count; i++)
    if (import->inputs.items[i]->problem) TRY(LIST_PUSH(&import->outputs, import->inputs.items[i]));
  TRY(tf_report_problems(evaluator, &import->outputs));
  TRY(tf_attach_conditions(evaluator, &import->outputs, import->output_names.count));
  for (size_t i = 0; i < import->output_names.count; i++) {
    const TfValue *value = &import->outputs.items[i]->value;
    TRY(import_output(importer, import->output_names.items[i], value->tensor, value->declared_type));
  }
  if (importer->options->weights && !evaluator->bundle)
    return fail(
        KILN_ERROR_ARGUMENT,
        "--weights gives values to variables, and the outputs read none: a frozen graph or a UFF file holds its "
        "weights as constants. Give the graph as it was before freezing, or leave out --weights");
  TRY(sort_inputs(import, named_inputs));
  give_warnings(import);
  return KILN_OK;
}

kiln_status tf_import_model(Importer *importer, const TfModel *model) {
  TfGraphDef graph_def;
  kiln_status status = tf_graph_def_parse(model->graph, &graph_def);
  if (status == KILN_OK && tf_graph_def_uses(&graph_def, "TRTEngineOp"))
    status = fail(KILN_ERROR_UNSUPPORTED,
                  "this graph was converted by TF-TRT, so parts of it are TensorRT engines; "
                  "give the model from before the conversion");
  if (status == KILN_OK) {
    Import import;
    status = start(&import, importer, model, &graph_def);
    if (status == KILN_OK) status = evaluate(&import);
    finish(&import);
  }
  tf_graph_def_free(&graph_def);
  return status;
}

static kiln_status import_tensorflow(Importer *importer) {
  TfModel model;
  kiln_status status = tf_model_open(importer, &model);
  if (status == KILN_OK) status = tf_import_model(importer, &model);
  tf_model_close(&model);
  return status;
}

const ModelFormat tensorflow_format = {tf_recognises, import_tensorflow, SAMPLING_TF_BILINEAR};

// Chooses the graph's inputs and outputs, and builds what lies between them.
#include "import/keras/ports.h"

#include <stdlib.h>

#include "import/import.h"
#include "import/keras/steps.h"

enum { MOST_RESULTS_AT_A_CUT = 64 };

typedef struct Ends {
  const char *const *names;
  Source *sources;
  size_t count;
} Ends;

typedef struct Build {
  Session session;
  const KerasLayer *model;
  Steps steps;
  Ends inputs, outputs;
  bool keeps_batch;  // a batch size in the file binds
} Build;

static kiln_status build_between(Importer *importer, const KerasLayer *model, FormatTrial *trial, bool listed);

static kiln_status choose_ends(Build *build, const char *const *chosen, const KerasPorts *ports, Source *own,
                               Ends *ends) {
  *ends = (Ends){ports->names, own, ports->count};
  if (!chosen || !*chosen) return KILN_OK;
  size_t count = 0;
  while (chosen[count]) count++;
  *ends = (Ends){chosen, ARENA_NEW(&build->session.arena, Source, count), count};
  if (!ends->sources) return error_status();
  for (size_t i = 0; i < count; i++)
    TRY(steps_find(&build->steps, build->model, chosen[i], ends == &build->inputs, &ends->sources[i]));
  return KILN_OK;
}

static bool may_need_its_batch(const KerasLayer *layer) {
  bool may = option_flag(layer, "stateful", false) || (layer->kind && layer->kind->flags & TAKES_ANYTHING);
  for (size_t i = 0; i < layer->part_count && !may; i++) may = may_need_its_batch(layer->parts[i]);
  return may;
}

// A Sequential that was built by its first call records the size of that batch, which binds nothing.
static kiln_status read_declaration(const Build *build, const KerasLayer *input, kiln_type *type,
                                    DeclaredShape *declared) {
  if (!keras_type(input->type, type))
    return fail(KILN_ERROR_UNSUPPORTED,
                "it is of type %.80s, and Kiln takes only numbers; start after it with --inputs",
                json_describe(input->type));
  if (json_kind(input->shape) != JSON_ARRAY) return KILN_OK;
  if (json_count(input->shape) > MAX_RANK) return fail(KILN_ERROR_LIMIT, "it is over the limit of %d axes", MAX_RANK);
  declared->rank = (int)json_count(input->shape);
  for (int axis = 0; axis < declared->rank; axis++) {
    const Json *size = keras_unwrap(json_at(input->shape, (size_t)axis));
    declared->dims[axis] = -1;
    if (size && !json_to_integer(size, &declared->dims[axis]))
      return fail(KILN_ERROR_FORMAT, "its shape is %.80s", json_describe(input->shape));
  }
  if (!build->keeps_batch) declared->dims[0] = -1;
  return KILN_OK;
}

// The shape at a cut is learnt by building what lies before it. Where that cannot be done, the user has to give it.
static void infer_declaration(const Build *build, const char *name, kiln_type *type, DeclaredShape *declared) {
  const Importer *importer = build->session.importer;
  const kiln_build_options options = {sizeof options, .outputs = (const char *const[]){name, NULL},
                                      .layers = importer->options->layers};
  Importer trial = {.path = importer->path, .options = &options, .graph = graph_create()};
  if (trial.graph && build_between(&trial, build->model, build->session.trial, false) == KILN_OK) {
    const Node *node = trial.graph->outputs.items[0].node;
    *type = node->type;
    declared->rank = node->shape.rank;
    for (int axis = 0; axis < declared->rank; axis++)
      declared->dims[axis] =
          shape_is_batched(&node->shape, axis) || size_is_free(node->shape.dims[axis]) ? -1 : node->shape.dims[axis];
  }
  import_free(&trial);
}

static kiln_status add_input(Build *build, const char *name, Source source, bool listed) {
  Step *step = source.step;
  Importer *importer = build->session.importer;
  kiln_type type = KILN_FLOAT32;
  DeclaredShape declared = {.rank = -1};
  if (step->layer->form == FORM_INPUT && !step->forwards) {
    if (read_declaration(build, step->layer, &type, &declared) != KILN_OK) return error_context("input %s", name);
  } else if (listed) {
    infer_declaration(build, name, &type, &declared);
  }
  step->result_count = step->layer->form == FORM_INPUT ? 1 : MOST_RESULTS_AT_A_CUT;
  if (source.result >= step->result_count)
    return fail(KILN_ERROR_ARGUMENT, "layer %s has no result %zu", step->name, source.result);
  if (!step->results && !(step->results = ARENA_NEW(&build->session.arena, KerasTensor, step->result_count)))
    return error_status();
  if (step->results[source.result].node)
    return fail(KILN_ERROR_ARGUMENT, "--inputs names the tensor %s twice; name it once", name);
  step->state = STEP_BUILT;
  TRY(graph_begin_layer(importer->graph, name));
  Node *node = step->results[source.result].node = import_input(importer, name, type, &declared);
  if (!node) return error_status();
  return listed ? import_layer(importer, name, "InputLayer", node, 0) : KILN_OK;
}

// An input that the chosen outputs do not need is left out, unless the user named it.
static kiln_status add_inputs(Build *build, bool listed) {
  const bool keep_all = build->inputs.sources != build->steps.inputs || build->outputs.sources == build->steps.outputs;
  for (size_t i = 0; i < build->inputs.count; i++)
    if (keep_all || build->inputs.sources[i].step->state != STEP_IDLE)
      TRY(add_input(build, build->inputs.names[i], build->inputs.sources[i], listed));
  return KILN_OK;
}

static kiln_status add_outputs(Build *build) {
  for (size_t i = 0; i < build->outputs.count; i++) {
    Source source = build->outputs.sources[i];
    TRY(steps_resolve(&source));
    if (source.step->state == STEP_FAILED)
      return fail(KILN_ERROR_UNSUPPORTED, "output %s cannot be computed", build->outputs.names[i]);
    const KerasTensor *tensor = steps_tensor(source);
    if (!tensor) return error_status();
    TRY(import_output(build->session.importer, build->outputs.names[i], tensor->node, tensor->node->type));
  }
  return KILN_OK;
}

// Nodes follow their operands, so one pass backwards finds all that the outputs need.
static kiln_status refuse_doubtful_masks(Session *session) {
  const Graph *graph = session->importer->graph;
  if (!session->doubtful_masks.count) return KILN_OK;
  bool *is_needed = ARENA_NEW(&session->arena, bool, graph->nodes.count);
  if (!is_needed) return error_status();
  for (size_t i = 0; i < graph->outputs.count; i++) is_needed[graph->outputs.items[i].node->index] = true;
  for (size_t i = graph->nodes.count; i-- > 0;)
    for (int j = 0; is_needed[i] && j < graph->nodes.items[i]->input_count; j++)
      is_needed[graph->nodes.items[i]->inputs[j]->index] = true;
  for (size_t i = 0; i < session->doubtful_masks.count; i++)
    if (is_needed[session->doubtful_masks.items[i]->index])
      return fail(
          KILN_ERROR_ARGUMENT,
          "layer %s gets a mask that a later layer would use, and the file does not say whether it passes that on. "
          "Begin its formula with 'output_mask = mask;' if its class has supports_masking, and else with "
          "'output_mask = None;'",
          session->doubtful_masks.items[i]->layer);
  return KILN_OK;
}

static kiln_status run_build(Build *build, bool listed) {
  const kiln_build_options *options = build->session.importer->options;
  const KerasLayer *model = build->model;
  TRY(steps_lay_out(&build->session, model, "", false, &build->steps));
  TRY(choose_ends(build, options->inputs, &model->inputs, build->steps.inputs, &build->inputs));
  TRY(choose_ends(build, options->outputs, &model->outputs, build->steps.outputs, &build->outputs));
  for (size_t i = 0; i < build->inputs.count; i++) build->inputs.sources[i].step->is_cut = true;
  TRY(steps_demand(build->outputs.sources, build->outputs.count));
  TRY(add_inputs(build, listed));
  TRY(steps_build(&build->session, &build->steps, listed));
  TRY(add_outputs(build));
  return refuse_doubtful_masks(&build->session);
}

static kiln_status build_between(Importer *importer, const KerasLayer *model, FormatTrial *trial, bool listed) {
  const Session session = {importer, model, trial ? trial->format : model->dialect->image_format, trial};
  Build build = {session, model, .keeps_batch = importer->fixed_batch || may_need_its_batch(model)};
  const kiln_status status = run_build(&build, listed);
  if (status != KILN_OK && listed) steps_list_problems(&build.session, &build.steps);
  steps_free(&build.steps);
  table_free(&build.session.constants);
  table_free(&build.session.listed);
  table_free(&build.session.mask_changes);
  free(build.session.doubtful_masks.items);
  arena_free(&build.session.arena);
  return status;
}

kiln_status keras_build_model(Importer *importer, const KerasLayer *model) {
  return build_between(importer, model, NULL, true);
}

kiln_status keras_try_model(Importer *importer, const KerasLayer *model, FormatTrial *trial) {
  return build_between(importer, model, trial, true);
}

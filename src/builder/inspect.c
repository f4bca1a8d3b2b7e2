// Summaries of models, plans and engines. A summary owns copies of all that it shows.
#include <kiln/unstable/inspect.h>
#include <stdlib.h>
#include <string.h>

#include "base/callbacks.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/options.h"
#include "builder/build.h"
#include "builder/labels.h"
#include "builder/output_channels.h"
#include "builder/sizes.h"
#include "formats/labels.h"
#include "graph/bind.h"
#include "graph/op_table.h"
#include "import/import.h"
#include "passes/passes.h"
#include "plan/ports.h"

typedef struct Summary {
  kiln_summary shown;
  Arena arena;
  bool out_of_memory;
  SymbolValues sizes;  // at which work is counted
  double *flops;       // of each node of the graph that was counted last
} Summary;

static const char *keep_text(Summary *summary, const char *text) {
  const char *copy = text ? arena_string(&summary->arena, text) : NULL;
  summary->out_of_memory |= text && !copy;
  return copy;
}

static const char *const *keep_names(Summary *summary, const char *const *names, int32_t count) {
  const char **copy = count ? ARENA_NEW(&summary->arena, const char *, count) : NULL;
  summary->out_of_memory |= count && !copy;
  for (int i = 0; copy && i < count; i++) copy[i] = keep_text(summary, names[i]);
  return copy;
}

static const char *name_of_op(const Node *node) {
  return node->op == OP_MAP ? function_info(node->as.map.function)->name : op_info(node->op)->name;
}

static kiln_status describe_ports(Summary *summary, const Graph *graph, const PortList *ports, const ClassNames *labels,
                                  const kiln_tensor_info **infos_shown, const int32_t **nodes_shown) {
  kiln_tensor_info *infos = ports_describe(graph, ports, &summary->arena);
  int32_t *nodes = ARENA_NEW(&summary->arena, int32_t, ports->count);
  if (!infos || !nodes) return error_status();
  for (size_t i = 0; i < ports->count; i++) {
    infos[i].name = keep_text(summary, infos[i].name);
    infos[i].label_count = labels ? labels[i].count : 0;
    infos[i].labels = labels ? keep_names(summary, labels[i].names, labels[i].count) : NULL;
    nodes[i] = ports->items[i].node->index;
  }
  *infos_shown = infos;
  *nodes_shown = nodes;
  return KILN_OK;
}

static kiln_status choose_sizes(Summary *summary, const Plan *plan) {
  if (!graph_has_free_sizes(plan->graph)) return KILN_OK;
  TRY(sizes_typical(plan, &summary->sizes));
  summary->shown.sizes = sizes_spell(plan->graph, &summary->sizes, &summary->arena);
  return summary->shown.sizes ? KILN_OK : error_status();
}

// A graph whose import failed has no sizes to be counted at.
static kiln_status count_flops(Summary *summary, const Graph *graph) {
  if (!(summary->flops = ARENA_NEW(&summary->arena, double, graph->nodes.count))) return error_status();
  if (graph_has_free_sizes(graph) && !summary->shown.sizes) return KILN_OK;
  Graph *bound = NULL;
  if (graph_needs_binding(graph) && !(graph = bound = graph_bind_symbols(graph, &summary->sizes, 0)))
    return error_status();
  for (size_t i = 0; i < graph->nodes.count; i++) summary->flops[i] = node_flops(graph->nodes.items[i]);
  graph_free(bound);
  return KILN_OK;
}

static kiln_status describe_graph(Summary *summary, const Graph *graph, const ClassNames *labels) {
  kiln_summary *shown = &summary->shown;
  kiln_node_info *infos = ARENA_NEW(&summary->arena, kiln_node_info, graph->nodes.count);
  if (!infos) return error_status();
  TRY(count_flops(summary, graph));
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    int32_t *inputs = ARENA_NEW(&summary->arena, int32_t, node->input_count);
    if (!inputs) return error_status();
    for (int j = 0; j < node->input_count; j++) inputs[j] = node->inputs[j]->index;
    infos[i] = (kiln_node_info){
        .op = name_of_op(node),
        .layer = keep_text(summary, node->layer ? node->layer : ""),
        .result_of = keep_text(summary, node->result_of),
        .type = node->type,
        .shape = public_shape(&node->shape, KILN_FREE),
        .input_count = node->input_count,
        .inputs = inputs,
        .flops = summary->flops[i],
    };
    TRY(name_free_axes(graph->sizes, &node->shape, &summary->arena, infos[i].size_names));
  }
  shown->nodes = infos;
  shown->node_count = (int32_t)graph->nodes.count;
  shown->weight_bytes = graph_weight_bytes(graph);
  shown->input_count = ports_fed(graph);
  shown->output_count = ports_received(graph);
  shown->state_count = graph->state_count;
  TRY(describe_ports(summary, graph, &graph->inputs, NULL, &shown->inputs, &shown->input_nodes));
  return describe_ports(summary, graph, &graph->outputs, labels, &shown->outputs, &shown->output_nodes);
}

// `graph` may be NULL.
static kiln_status describe_layers(Summary *summary, const Importer *importer, const Graph *graph, Table *by_name) {
  kiln_summary *shown = &summary->shown;
  kiln_layer_info *layers = ARENA_NEW(&summary->arena, kiln_layer_info, importer->layers.count);
  if (!layers) return error_status();
  for (size_t i = 0; i < importer->layers.count; i++) {
    const LayerRecord *record = &importer->layers.items[i];
    layers[i] = (kiln_layer_info){
        .name = keep_text(summary, record->name),
        .kind = keep_text(summary, record->kind),
        .has_shape = record->has_shape,
        .shape = public_shape(&record->shape, KILN_FREE),
        .parameters = record->parameters,
        .problem = keep_text(summary, record->problem),
    };
    if (graph && record->has_shape)
      TRY(name_free_axes(graph->sizes, &record->shape, &summary->arena, layers[i].size_names));
    shown->parameters += record->parameters;
    TRY(table_set(by_name, record->name, &layers[i]));
  }
  if (graph) TRY(count_flops(summary, graph));
  for (size_t i = 0; graph && i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    kiln_layer_info *layer = node->layer ? table_get(by_name, node->layer) : NULL;
    if (layer) layer->flops += summary->flops[i];
    shown->flops += summary->flops[i];
  }
  shown->layers = layers;
  shown->layer_count = (int32_t)importer->layers.count;
  return KILN_OK;
}

// A plan has no list of layers, but each node knows its own.
static kiln_status gather_layers(Summary *summary, const Graph *graph, Table *by_name) {
  kiln_summary *shown = &summary->shown;
  kiln_layer_info *layers = ARENA_NEW(&summary->arena, kiln_layer_info, graph->nodes.count);
  if (!layers) return error_status();
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    const kiln_node_info *info = &shown->nodes[i];
    if (node->op == OP_CONSTANT || !node->layer) continue;
    kiln_layer_info *layer = table_get(by_name, node->layer);
    if (!layer) {
      layer = &layers[shown->layer_count++];
      *layer = (kiln_layer_info){info->layer, info->op, .has_shape = true};
      TRY(table_set(by_name, node->layer, layer));
    }
    if (info->flops > layer->flops) layer->kind = info->op;
    layer->flops += info->flops;
    layer->shape = info->shape;
    memcpy(layer->size_names, info->size_names, sizeof info->size_names);
    for (int j = 0; j < node->input_count; j++)
      if (node->inputs[j]->op == OP_CONSTANT) layer->parameters += node_elements(node->inputs[j]);
  }
  shown->layers = layers;
  return KILN_OK;
}

// A plan that does not store its outputs' layouts still has most of the ops that tell them.
static kiln_status describe_images(Summary *summary, const Plan *plan) {
  kiln_summary *shown = &summary->shown;
  const Graph *graph = plan->graph;
  shown->output_channels = plan->output_channels ? arena_copy(&summary->arena, plan->output_channels,
                                                              graph->outputs.count * sizeof(kiln_channels))
                                                 : find_output_channels(graph, &summary->arena);
  if (!shown->output_channels) return error_status();
  shown->is_bgr = plan->preprocess.colour == COLOUR_BGR;
  ImageInput image;
  if (!plan->preprocess.scaling_known || ports_fed(graph) != 1 ||
      preprocess_image_input(&plan->preprocess, &graph->inputs.items[0].node->shape, &image) != KILN_OK)
    return KILN_OK;
  Writer text = {0};
  preprocess_describe(&plan->preprocess, image.channels, &text);
  const kiln_status status = writer_status(&text);
  shown->preprocessing = keep_text(summary, writer_text(&text));
  writer_free(&text);
  return status;
}

static kiln_status summarise_plan(Summary *summary, const Plan *plan) {
  kiln_summary *shown = &summary->shown;
  kiln_setting *settings = ARENA_NEW(&summary->arena, kiln_setting, plan->settings.count);
  const char *source = plan->source_format && *plan->source_format ? plan->source_format : NULL;
  shown->format =
      arena_printf(&summary->arena, "Kiln plan %d%s%s", PLAN_FORMAT, source ? ", from " : "", source ? source : "");
  if (!settings || !shown->format) return error_status();
  for (size_t i = 0; i < plan->settings.count; i++)
    settings[i] = (kiln_setting){keep_text(summary, plan->settings.items[i].flag),
                                 keep_text(summary, plan->settings.items[i].value)};
  shown->settings = settings;
  shown->setting_count = (int32_t)plan->settings.count;
  shown->is_plan = true;
  shown->precision = plan->precision;
  shown->built_for = keep_text(summary, plan->backend);
  shown->parameters = plan->parameters;
  shown->guard = plan->accuracy_check;
  shown->guard.kept = keep_names(summary, plan->accuracy_check.kept, plan->accuracy_check.kept_count);
  TRY(choose_sizes(summary, plan));
  TRY(describe_graph(summary, plan->graph, plan->labels));
  for (int32_t i = 0; i < shown->node_count; i++) shown->flops += shown->nodes[i].flops;
  TRY(describe_images(summary, plan));
  Table by_name = {0};
  const kiln_status status = gather_layers(summary, plan->graph, &by_name);
  table_free(&by_name);
  return status;
}

static kiln_status choose_sizes_of_model(Summary *summary, const Importer *importer) {
  Plan plan = {.graph = importer->graph};
  kiln_status status = sizes_add_tuned(&plan, importer->options);
  if (status == KILN_OK) status = choose_sizes(summary, &plan);
  free(plan.tuned_sizes.items);
  return status == KILN_OK ? KILN_OK : error_context("%s", importer->path);
}

static kiln_status summarise_import(Summary *summary, const Importer *importer, kiln_status imported) {
  if (imported == KILN_OK) imported = choose_sizes_of_model(summary, importer);
  const bool is_a_finding = importer->format && (imported == KILN_ERROR_UNSUPPORTED || imported == KILN_ERROR_SHAPE);
  if (imported != KILN_OK && !is_a_finding) return imported;
  if (imported != KILN_OK) summary->shown.problem = keep_text(summary, kiln_error_message());
  summary->shown.format = keep_text(summary, importer->format ? importer->format : "");
  Table by_name = {0};
  const kiln_status status = describe_layers(summary, importer, importer->graph, &by_name);
  table_free(&by_name);
  if (status != KILN_OK || imported != KILN_OK) return status;
  ClassNames *labels;
  TRY(labels_assign(importer->graph, importer->options, &summary->arena, &labels));
  TRY(labels_assign_own(importer->graph, &importer->metadata, importer->options->callbacks, &summary->arena, &labels));
  if (passes_optimise(importer->graph, KILN_PRECISION_FP32) != KILN_OK) return error_context("%s", importer->path);
  return describe_graph(summary, importer->graph, labels);
}

static kiln_status summarise_file(Summary *summary, const char *path, const kiln_build_options *options) {
  kiln_status status;
  if (kiln_is_plan(path)) {
    Plan plan;
    TRY(plan_open(path, &plan));
    status = summarise_plan(summary, &plan);
    plan_free(&plan);
    return status;
  }
  kiln_build_options complete;
  Importer importer;
  TRY(options_complete(options, &complete, sizeof complete));
  if (complete.precision != KILN_PRECISION_FP32)
    report(complete.callbacks, KILN_LOG_NOTICE,
           "a model is inspected as it is, in fp32; to see another --precision, build a plan and inspect that");
  status = summarise_import(summary, &importer, import_model(path, &complete, &importer));
  import_free(&importer);
  return status;
}

static kiln_status hand_over(Summary *summary, kiln_status status, kiln_summary **result) {
  if (status == KILN_OK && summary->out_of_memory) status = fail_memory();
  if (status == KILN_OK)
    *result = &summary->shown;
  else
    kiln_summary_free(&summary->shown);
  return status;
}

kiln_status kiln_inspect(const char *path, const kiln_build_options *options, kiln_summary **result) {
  if (!path || !result) return fail(KILN_ERROR_ARGUMENT, "kiln_inspect needs a path, and a place for the summary");
  Summary *summary = HEAP_NEW(Summary, 1);
  return summary ? hand_over(summary, summarise_file(summary, path, options), result) : error_status();
}

kiln_status kiln_inspect_engine(const kiln_engine *engine, kiln_summary **result) {
  if (!engine || !result)
    return fail(KILN_ERROR_ARGUMENT, "kiln_inspect_engine needs an engine, and a place for the summary");
  Summary *summary = HEAP_NEW(Summary, 1);
  return summary ? hand_over(summary, summarise_plan(summary, &engine->plan), result) : error_status();
}

static bool has_labels(const kiln_tensor_info *output, const Labels *labels) {
  const char *const *names = labels_for(labels, output->label_count);
  bool same = names;
  for (int32_t i = 0; same && i < output->label_count; i++) same = strcmp(output->labels[i], names[i]) == 0;
  return same;
}

kiln_status kiln_summary_has_labels(const kiln_summary *summary, const char *assignment, int *same) {
  Arena arena = {0};
  Labels labels;
  Span name;
  bool found = false;
  const kiln_status status = labels_read(labels_path(assignment, &name), &arena, &labels);
  for (int32_t i = 0; status == KILN_OK && i < summary->output_count; i++)
    found |= (!name.size || names_output(name, summary->outputs[i].name)) && has_labels(&summary->outputs[i], &labels);
  arena_free(&arena);
  if (status == KILN_OK) *same = found;
  return status;
}

void kiln_summary_free(kiln_summary *summary) {
  if (!summary) return;
  arena_free(&((Summary *)summary)->arena);
  free(summary);
}

int kiln_is_plan(const char *path) { return path && plan_has_magic(file_read_start(path, &(FileStart){0})); }

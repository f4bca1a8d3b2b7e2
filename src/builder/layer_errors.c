// Pairs nodes by the layer whose value they are, and compares them as they are computed.
#include "builder/layer_errors.h"

#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "graph/bodies.h"
#include "plan/discrepancy.h"
#include "plan/ports.h"

typedef struct WatchedLayer {
  const char *name;
  const float *factors;  // by which its channels are equalised, or NULL
  float *wanted;         // on the heap
  int64_t count;
  Discrepancy discrepancy;
  bool is_left_out;
} WatchedLayer;

static kiln_status watch(LayerErrors *errors, const Node *node, const Node *counterpart, WatchedLayer layer) {
  if (!counterpart || !node->input_count || !node_is_narrow_real(node) || !node_is_narrow_real(counterpart) ||
      node_elements(counterpart) != node_elements(node) || errors->of_baseline_node[counterpart->index])
    return KILN_OK;
  WatchedLayer *kept = arena_copy(&errors->arena, &layer, sizeof layer);
  errors->of_node[node->index] = errors->of_baseline_node[counterpart->index] = kept;
  return kept ? KILN_OK : error_status();
}

// A name that several nodes have, as the steps of a loop do, pairs nothing.
static kiln_status index_by_name(const Graph *graph, Table *by_name) {
  static Node ambiguous = {.type = KILN_BOOL};
  for (size_t i = 0; i < graph->nodes.count; i++) {
    Node *node = graph->nodes.items[i];
    if (node->result_of)
      TRY(table_set(by_name, node->result_of, table_get(by_name, node->result_of) ? &ambiguous : node));
  }
  return KILN_OK;
}

static kiln_status pair_with_model(LayerErrors *errors, const Plan *plan, const Graph *model, Table *by_name) {
  TRY(index_by_name(model, by_name));
  for (size_t i = 0; i < plan->graph->nodes.count; i++) {
    const Node *node = plan->graph->nodes.items[i];
    if (node->result_of) TRY(watch(errors, node, table_get(by_name, node->result_of), (WatchedLayer){node->result_of}));
  }
  for (size_t i = 0; i < plan->equalised.count; i++) {
    const EqualisedLayer *layer = &plan->equalised.items[i];
    if (!layer->name) continue;
    TRY(watch(errors, layer->node, table_get(by_name, layer->name), (WatchedLayer){layer->name, layer->factors}));
  }
  return KILN_OK;
}

static kiln_status pair_with_itself(LayerErrors *errors, const Graph *graph) {
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    const bool is_equalised = node_is_quantized(node) && !node_is_map(node, MAP_COPY);
    const char *name = node->result_of ? node->result_of : is_equalised ? node->layer : NULL;
    if (name) TRY(watch(errors, node, node, (WatchedLayer){name}));
  }
  return KILN_OK;
}

// A layer in a loop has a value for each iteration, and one in a branch may have none.
static kiln_status leave_out_bodies(LayerErrors *errors, const Graph *graph) {
  Nesting *nesting = graph_find_nesting(graph);
  if (!nesting) return error_status();
  for (size_t i = 0; i < graph->nodes.count; i++) {
    if (!nesting[i].is_conditional || !errors->of_node[i]) continue;
    errors->of_node[i]->is_left_out = true;
    errors->of_node[i] = NULL;
  }
  free(nesting);
  return KILN_OK;
}

kiln_status layer_errors_open(const Plan *plan, const Graph *baseline, LayerErrors *errors) {
  *errors = (LayerErrors){0};
  errors->of_node = ARENA_NEW(&errors->arena, WatchedLayer *, plan->graph->nodes.count);
  errors->of_baseline_node = ARENA_NEW(&errors->arena, WatchedLayer *, baseline->nodes.count);
  if (!errors->of_node || !errors->of_baseline_node) return error_status();
  Table by_name = {0};
  const kiln_status status =
      baseline == plan->graph ? pair_with_itself(errors, baseline) : pair_with_model(errors, plan, baseline, &by_name);
  table_free(&by_name);
  TRY(status);
  TRY(leave_out_bodies(errors, plan->graph));
  return simulator_open(plan->graph, SIMULATE_ROUNDING, &errors->simulator);
}

void layer_errors_close(LayerErrors *errors) {
  for (size_t i = 0; errors->simulator.source && i < errors->simulator.source->nodes.count; i++)
    if (errors->of_node[i]) free(errors->of_node[i]->wanted);
  simulator_close(&errors->simulator);
  arena_free(&errors->arena);
}

static kiln_status remember(void *user, const Node *node, const void *data) {
  WatchedLayer *layer = ((LayerErrors *)user)->of_baseline_node[node->index];
  if (!layer || layer->is_left_out) return KILN_OK;
  free(layer->wanted);
  layer->count = node_elements(node);
  if (!(layer->wanted = HEAP_NEW(float, layer->count))) return error_status();
  memcpy(layer->wanted, data, (size_t)layer->count * sizeof(float));
  for (int64_t i = 0, channels = shape_last(&node->shape); layer->factors && i < layer->count; i++)
    layer->wanted[i] *= layer->factors[i % channels];
  return KILN_OK;
}

static kiln_status compare(void *user, const Node *node, const void *data) {
  WatchedLayer *layer = ((LayerErrors *)user)->of_node[node->index];
  if (layer && layer->count == node_elements(node))
    discrepancy_add(&layer->discrepancy, data, layer->wanted, (size_t)node_elements(node));
  return KILN_OK;
}

kiln_status layer_errors_run(LayerErrors *errors, Simulator *baseline) {
  TRY(simulator_bind(&errors->simulator, &baseline->sizes));
  for (int i = 0; i < ports_fed(baseline->graph); i++)
    memcpy(errors->simulator.inputs[i].data, baseline->inputs[i].data, baseline->inputs[i].bytes);
  errors->simulator.has_real_data = baseline->has_real_data;
  TRY(simulator_run(baseline, &(Observer){remember, errors}));
  return simulator_run(&errors->simulator, &(Observer){compare, errors});
}

kiln_status layer_errors_show(const LayerErrors *errors, Arena *arena, kiln_verification *shown) {
  const Graph *graph = errors->simulator.source;
  kiln_layer_error *layers = ARENA_NEW(arena, kiln_layer_error, graph->nodes.count);
  if (!layers) return error_status();
  shown->layers = layers;
  shown->first_wrong_layer = -1;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const WatchedLayer *layer = errors->of_node[i];
    if (!layer) continue;
    const kiln_layer_error row = {arena_string(arena, layer->name), (int32_t)i, graph->nodes.items[i]->type,
                                  discrepancy_error(&layer->discrepancy, true)};
    if (!row.name) return error_status();
    if (!shown->passed && shown->first_wrong_layer < 0 && row.error > shown->tolerance)
      shown->first_wrong_layer = shown->layer_count;
    layers[shown->layer_count++] = row;
  }
  return KILN_OK;
}

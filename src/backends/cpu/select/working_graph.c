// Makes the working graph.
#include "backends/cpu/select/working_graph.h"

#include <stdlib.h>

#include "backends/cpu/select/tactics/layer.h"

typedef struct Origin {
  const Node *node;
  int32_t index;
} Origin;

typedef struct Work {
  Graph *graph;
  Node **as_floats;  // by the original's index
  LIST(Origin) origins;
} Work;

static bool has_int8_kernel(const Node *node) {
  Convolution shape;
  if (convolution_of(node, &shape)) return convolution_is_integer(&shape);
  if (node->op == OP_POOL)
    return node_is_int8_activation(node->inputs[0]) && node->as.pool.window.size[0] <= MAX_WINDOW_ROWS;
  return node->op == OP_INPUT || node->op == OP_CONSTANT || node->op == OP_MAP || node_only_moves(node);
}

static Node *add_node(Work *work, const Node *description, const Node *origin) {
  Node *node = graph_add(work->graph, description);
  return node && LIST_PUSH(&work->origins, (Origin){node, origin->index}) == KILN_OK ? node : NULL;
}

// Makes the node a copy of `value`, so that its readers need no change.
static void turn_into_copy(Node *node, Node *value) {
  node->op = OP_MAP;
  node->as = (Attributes){.map = {MAP_COPY}};
  node->inputs[0] = value;
  node->input_count = 1;
}

static kiln_status compute_in_floats(Work *work, Node *node) {
  for (int32_t i = 0; i < node->input_count; i++) {
    if (!node_is_int8_activation(node->inputs[i])) continue;
    Node **floats = &work->as_floats[node->inputs[i]->index];
    if (!*floats) *floats = add_node(work, &(Node){OP_MAP, .as.map = {MAP_COPY}, &node->inputs[i], 1}, node);
    if (!*floats) return error_status();
    node->inputs[i] = *floats;
  }
  if (!node_is_quantized(node)) return KILN_OK;
  Node *floats =
      add_node(work, &(Node){node->op, KILN_FLOAT32, node->shape, node->as, node->inputs, node->input_count}, node);
  if (!floats) return error_status();
  turn_into_copy(node, floats);
  return KILN_OK;
}

static kiln_status rewrite(Work *work, const int32_t **origins) {
  Graph *graph = work->graph;
  const size_t count = graph->nodes.count;
  for (size_t i = 0; i < count; i++) {
    Node *node = graph->nodes.items[i];
    TRY(LIST_PUSH(&work->origins, (Origin){node, node->index}));
    if (node->type == KILN_FLOAT16 && node->op != OP_CONSTANT) node->type = KILN_FLOAT32;
    if (!has_int8_kernel(node)) TRY(compute_in_floats(work, node));
  }
  if (graph->nodes.count > count) TRY(graph_tidy(graph));
  int32_t *indices = ARENA_NEW(&graph->arena, int32_t, work->origins.count);
  if (!indices) return error_status();
  for (const Origin *origin = work->origins.items; origin < work->origins.items + work->origins.count; origin++) {
    const size_t place = (size_t)origin->node->index;
    if (place < graph->nodes.count && graph->nodes.items[place] == origin->node) indices[place] = origin->index;
  }
  *origins = indices;
  return KILN_OK;
}

Graph *cpu_working_graph(const Graph *graph, const int32_t **origins) {
  Work work = {graph_copy(graph, 0), HEAP_NEW(Node *, graph->nodes.count)};
  if (!work.graph || !work.as_floats || rewrite(&work, origins) != KILN_OK) {
    graph_free(work.graph);
    work.graph = NULL;
  }
  free(work.as_floats);
  free(work.origins.items);
  return work.graph;
}

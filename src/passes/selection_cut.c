// Finds the front, takes the back out of the graph's list, and later puts it in again.
#include "passes/selection_cut.h"

#include <stdlib.h>

#include "graph/bodies.h"
#include "graph/counts.h"
#include "graph/op_table.h"

static bool selects(const Node *node) { return node->op == OP_SUPPRESS || node->op == OP_COMPACT; }

bool graph_selects(const Graph *graph) {
  for (size_t i = 0; i < graph->nodes.count; i++)
    if (selects(graph->nodes.items[i])) return true;
  return false;
}

// A top-k that picks the candidates for suppression reorders them as readily as suppression does.
static void mark_selections(const Graph *graph, bool *selected, bool *leads_to_one) {
  for (size_t i = graph->nodes.count; i-- > 0;) {
    const Node *node = graph->nodes.items[i];
    selected[i] = selects(node) || (node->op == OP_TOP_K && leads_to_one[i]);
    for (int j = 0; j < node->input_count; j++)
      leads_to_one[node->inputs[j]->index] |= selects(node) || leads_to_one[i];
  }
}

bool *find_selected_nodes(const Graph *graph) {
  Node **binders = graph_find_binders(graph);
  bool *selected = binders ? HEAP_NEW(bool, 2 * graph->nodes.count) : NULL;
  if (selected) mark_selections(graph, selected, selected + graph->nodes.count);
  for (size_t i = 0; selected && i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    for (int j = 0; j < node->input_count; j++) selected[i] |= selected[node->inputs[j]->index];
    FOR_EACH_COUNT (count, graph->sizes, node) selected[i] |= selected[binders[count]->index];
  }
  free(binders);
  return selected;
}

enum { IN_FRONT = 1, READ_BY_BACK = 2 };

// Moves are left to the back, so that the front gives the scores whole and not as a slice for each class.
static bool may_end_front(const Graph *graph, const Nesting *nesting, const Node *node) {
  return node->input_count && !nesting[node->index].body && !nesting[node->index].floats && node_is_narrow_real(node) &&
         !op_info(node->op)->only_moves && node->shape.batched <= 1 && !node_depends_on_counts(graph->sizes, node);
}

static void mark_front(const Graph *graph, const bool *selected, Node *const *binders, const Nesting *nesting,
                       uint8_t *marks) {
  for (size_t i = 0; i < graph->outputs.count; i++)
    if (!selected[graph->outputs.items[i].node->index]) marks[graph->outputs.items[i].node->index] = IN_FRONT;
  for (size_t i = graph->nodes.count; i-- > 0;) {
    const Node *node = graph->nodes.items[i];
    if (node->op == OP_INPUT || (!selected[i] && may_end_front(graph, nesting, node))) marks[i] |= IN_FRONT;
    for (int j = 0; j < node->input_count; j++)
      marks[node->inputs[j]->index] |= marks[i] & IN_FRONT ? IN_FRONT : READ_BY_BACK;
    FOR_EACH_COUNT (count, graph->sizes, node) marks[binders[count]->index] |= marks[i] & IN_FRONT;
  }
}

// A loop or a branch cannot be parted from its results. If this moves any to the front, the marks must be made again.
static bool move_results_to_front(const Graph *graph, uint8_t *marks) {
  bool moved = false;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    if (node->op != OP_RESULT || marks[i] & IN_FRONT || !(marks[node->inputs[0]->index] & IN_FRONT)) continue;
    marks[i] = IN_FRONT;
    moved = true;
  }
  for (size_t i = 0; moved && i < graph->nodes.count; i++) marks[i] &= IN_FRONT;
  return moved;
}

// Tidying the front frees the constants that it does not read, and lowering replaces those that it does.
static Node *own_copy(Graph *graph, const Node *constant) {
  Node *copy = arena_copy(&graph->arena, constant, sizeof *constant);
  if (!copy || !constant->block) return copy;
  copy->block = NULL;
  return (copy->data = arena_copy(&graph->arena, constant->data, node_bytes(constant))) ? copy : NULL;
}

static kiln_status take_out_back(Graph *graph, const uint8_t *marks, SelectionCut *cut) {
  Node **copies = ARENA_NEW(&graph->arena, Node *, graph->nodes.count);
  if (!copies) return error_status();
  for (size_t i = 0; i < graph->nodes.count; i++) {
    Node *node = graph->nodes.items[i];
    if (!node->input_count && node->op != OP_INPUT && marks[i] & READ_BY_BACK) {
      TRY((copies[i] = own_copy(graph, node)) ? LIST_PUSH(&cut->back, copies[i]) : error_status());
    } else if (!(marks[i] & IN_FRONT)) {
      for (int j = 0; j < node->input_count; j++)
        if (copies[node->inputs[j]->index]) node->inputs[j] = copies[node->inputs[j]->index];
      TRY(LIST_PUSH(&cut->back, node));
    }
  }
  return KILN_OK;
}

// The graph's own outputs keep their order, so that the state is still last.
static kiln_status list_front_outputs(const Graph *graph, const uint8_t *marks, PortList *outputs) {
  for (size_t i = 0; i < graph->nodes.count; i++) {
    Node *node = graph->nodes.items[i];
    const char *name = node->result_of ? node->result_of : node->layer ? node->layer : "a tensor before the selection";
    if (marks[i] == (IN_FRONT | READ_BY_BACK) && node->input_count)
      TRY(LIST_PUSH(outputs, (Port){name, node, node->type}));
  }
  for (size_t i = 0; i < graph->outputs.count; i++)
    if (marks[graph->outputs.items[i].node->index] & IN_FRONT) TRY(LIST_PUSH(outputs, graph->outputs.items[i]));
  return KILN_OK;
}

// The state must stay among the front's outputs, and a body that two branches share cannot be divided.
static bool front_can_be_lowered(const Graph *graph, const Nesting *nesting, const uint8_t *marks) {
  for (size_t i = 0; i < graph->nodes.count; i++)
    if (marks[i] == (IN_FRONT | READ_BY_BACK) && (nesting[i].body || graph->nodes.items[i]->op == OP_BODY))
      return false;
  for (size_t i = graph->outputs.count - (size_t)graph->state_count; i < graph->outputs.count; i++)
    if (!(marks[graph->outputs.items[i].node->index] & IN_FRONT)) return false;
  for (size_t i = 0; i < graph->nodes.count; i++)
    if (marks[i] & IN_FRONT && node_flops(graph->nodes.items[i]) > 0) return true;
  return false;
}

static kiln_status cut_off_back(Graph *graph, const uint8_t *marks, SelectionCut *cut) {
  PortList front = {0};
  const kiln_status listed = list_front_outputs(graph, marks, &front);
  cut->outputs = graph->outputs;
  graph->outputs = front;
  TRY(listed);
  if (!(cut->frontier = HEAP_NEW(Node *, front.count))) return error_status();
  for (size_t i = 0; i < front.count; i++) cut->frontier[i] = front.items[i].node;
  TRY(take_out_back(graph, marks, cut));
  return graph_tidy(graph);
}

kiln_status graph_cut_at_selection(Graph *graph, SelectionCut *cut) {
  *cut = (SelectionCut){0};
  bool *selected = find_selected_nodes(graph);
  Node **binders = selected ? graph_find_binders(graph) : NULL;
  Nesting *nesting = binders ? graph_find_nesting(graph) : NULL;
  uint8_t *marks = nesting ? HEAP_NEW(uint8_t, graph->nodes.count) : NULL;
  kiln_status status = marks ? KILN_OK : error_status();
  for (bool again = marks; again; again = move_results_to_front(graph, marks))
    mark_front(graph, selected, binders, nesting, marks);
  if (marks && front_can_be_lowered(graph, nesting, marks)) status = cut_off_back(graph, marks, cut);
  free(selected);
  free(binders);
  free(nesting);
  free(marks);
  return status;
}

static Node *as_lowered(const Graph *graph, const SelectionCut *cut, Node *node) {
  for (size_t i = 0; i < graph->outputs.count; i++)
    if (cut->frontier[i] == node) return graph->outputs.items[i].node;
  return node;
}

kiln_status graph_rejoin(Graph *graph, SelectionCut *cut) {
  for (size_t i = 0; i < cut->back.count; i++) {
    Node *node = cut->back.items[i];
    for (int j = 0; j < node->input_count; j++) node->inputs[j] = as_lowered(graph, cut, node->inputs[j]);
    TRY(LIST_PUSH(&graph->nodes, node));
  }
  for (size_t i = 0; i < cut->outputs.count; i++)
    cut->outputs.items[i].node = as_lowered(graph, cut, cut->outputs.items[i].node);
  const PortList front = graph->outputs;
  graph->outputs = cut->outputs;
  cut->outputs = front;
  TRY(graph_tidy(graph));
  return graph_verify(graph);
}

void selection_cut_free(SelectionCut *cut) {
  free(cut->outputs.items);
  free(cut->back.items);
  free(cut->frontier);
}

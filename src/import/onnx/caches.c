// Finds the inputs that are caches. A decoder appends each step's keys and values to those that it is given, and is
// given none at its first step, so the length of a cache is the one free size that may be 0.
#include <string.h>

#include "import/onnx/attributes.h"

// The axis, counted from the end, along which the node appends to that input; or else 0.
static int64_t appended_axis(const OnnxNode *node, size_t input, int rank) {
  static const struct {
    const char *kind;
    size_t first, last;
  } pasts[] = {{"Attention", 4, 5},
               {"com.microsoft.Attention", 4, 4},
               {"com.microsoft.QAttention", 8, 8},
               {"com.microsoft.MultiHeadAttention", 6, 7},
               {"com.microsoft.GroupQueryAttention", 3, 4}};
  for (size_t i = 0; i < COUNT_OF(pasts); i++)
    if (strcmp(node->kind, pasts[i].kind) == 0 && input >= pasts[i].first && input <= pasts[i].last) return -2;
  const OnnxAttribute *axis = onnx_find_attribute(node->attributes, "axis");
  if (strcmp(node->kind, "Concat") != 0 || input != 0 || !axis) return 0;
  const int64_t given = proto_integer(axis->message, ONNX_KIND_INTEGER + 1);
  return given < 0 ? given : given - rank;
}

typedef struct Search {
  const OnnxName *input;
  int rank;
  Table parts;  // the tensors that are made from the input by picking its keys or its values
  uint32_t axes;
} Search;

static kiln_status search_graph(Search *search, const OnnxGraph *graph);

static kiln_status search_node(Search *search, const OnnxNode *node) {
  for (size_t i = 0; i < node->attributes.count; i++)
    if (node->attributes.items[i].graph) TRY(search_graph(search, node->attributes.items[i].graph));
  const bool picks = !strcmp(node->kind, "Gather") || !strcmp(node->kind, "Split") || !strcmp(node->kind, "Squeeze") ||
                     !strcmp(node->kind, "Cast");
  for (size_t i = 0; i < node->inputs.count; i++) {
    const OnnxName *name = node->inputs.items[i];
    if (name != search->input && !table_find(&search->parts, &name, sizeof(const OnnxName *))) continue;
    const bool has_pair_axis = name != search->input && search->rank == 5;
    const int64_t axis = appended_axis(node, i, search->rank - has_pair_axis);
    if (axis < 0 && axis > -search->rank) search->axes |= 1u << (search->rank + axis);
    for (size_t k = 0; picks && i == 0 && k < node->outputs.count; k++)
      if (node->outputs.items[k])
        TRY(table_store(&search->parts, &node->outputs.items[k], sizeof(const OnnxName *), search));
  }
  return KILN_OK;
}

static kiln_status search_graph(Search *search, const OnnxGraph *graph) {
  for (size_t i = 0; i < graph->node_count; i++) TRY(search_node(search, graph->nodes[i]));
  return KILN_OK;
}

kiln_status onnx_find_cache_axes(OnnxEvaluator *evaluator, const OnnxName *input, DeclaredShape *declared) {
  enum { ITEMS_PER_STEP = 64 };
  bool has_free_length = false;
  for (int axis = 1; axis < declared->rank && axis < MAX_RANK; axis++) has_free_length |= declared->dims[axis] < 0;
  if (!has_free_length || declared->rank > MAX_RANK) return KILN_OK;
  TRY(onnx_spend(evaluator, evaluator->model->items / ITEMS_PER_STEP));
  Search search = {input, declared->rank};
  const kiln_status status = search_graph(&search, &evaluator->model->graph);
  table_free(&search.parts);
  declared->may_be_empty = search.axes;
  return status;
}

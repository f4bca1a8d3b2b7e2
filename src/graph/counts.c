// Follows the edges that counts add to a graph.
#include "graph/counts.h"

#include "graph/op_table.h"

bool graph_has_counts(const Graph *graph) {
  for (size_t i = 0; graph->sizes->counts.count && i < graph->nodes.count; i++)
    if (graph->nodes.items[i]->op == OP_BIND_COUNT) return true;
  return false;
}

int32_t node_bound_count(const SizeTable *sizes, const Node *binder) {
  return size_count_number(sizes, binder->as.bind_count.count);
}

Node **graph_find_binders(const Graph *graph) {
  Node **binders = HEAP_NEW(Node *, graph->sizes->counts.count);
  for (size_t i = 0; binders && graph->sizes->counts.count && i < graph->nodes.count; i++) {
    Node *node = graph->nodes.items[i];
    if (node->op == OP_BIND_COUNT) binders[node_bound_count(graph->sizes, node)] = node;
  }
  return binders;
}

typedef struct Search {
  const SizeTable *sizes;
  int32_t after, found;
} Search;

static void search_size(Search *search, Size size) {
  const CountSet counts = size_counts(search->sizes, size);
  int32_t low = 0;
  for (int32_t high = counts.length; low < high;) {
    const int32_t middle = (low + high) / 2;
    if (counts.numbers[middle] > search->after)
      high = middle;
    else
      low = middle + 1;
  }
  if (low < counts.length && (search->found == NO_COUNT || counts.numbers[low] < search->found))
    search->found = counts.numbers[low];
}

static void search_shape(Search *search, const Shape *shape) {
  for (int axis = 0; axis < shape->rank; axis++) search_size(search, shape->dims[axis]);
}

int32_t node_next_count(const SizeTable *sizes, const Node *node, int32_t after) {
  Search search = {sizes, after, NO_COUNT};
  if (!sizes->counts.count) return NO_COUNT;
  if (node->op == OP_BIND_COUNT) {
    search_size(&search, size_count_bound(sizes, node_bound_count(sizes, node)));
    return search.found;
  }
  search_shape(&search, &node->shape);
  for (int i = 0; i < node->input_count; i++) search_shape(&search, &node->inputs[i]->shape);
  for (int64_t i = 0; node->op == OP_SIZES && i < node_elements(node); i++) search_size(&search, node->sizes[i]);
  for (const Field *field = op_info(node->op)->fields; field->name; field++)
    for (int i = 0; field->kind == FIELD_SIZE && i < field->count; i++)
      search_size(&search, ((const int32_t *)((const char *)&node->as + field->offset))[i]);
  return search.found;
}

bool shape_depends_on_data(const SizeTable *sizes, const Shape *shape) {
  Search search = {sizes, NO_COUNT, NO_COUNT};
  search_shape(&search, shape);
  return search.found != NO_COUNT;
}

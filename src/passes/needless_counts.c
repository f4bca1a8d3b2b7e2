// Removes the counts that a model only pads away again.
//
// Detectors cut suppression's result to its true length, gather by it, and pad it back to a fixed one, often once for
// each class. Each count costs a cut of the graph on the CPU and a kernel on the GPU. Computing the rows at the padded
// size, and selecting the padding by the count's value, gives the same tensor with no count.
#include <stdlib.h>

#include "graph/bodies.h"
#include "graph/counts.h"
#include "ops/arithmetic.h"
#include "passes/rewrite.h"

enum { DEEPEST = 6, MOST_SIZES = 2 * MAX_RANK };

typedef struct Counts {
  Node **binders;
  bool *is_shared;  // with a body other than its own, which could read its value only through an argument
  bool *in_shapes;  // and not only in the elements of OP_SIZES
} Counts;

// ---- Sizes as data

static MapFunction function_of(SizeOp op) {
  static const MapFunction functions[SIZE_OP_COUNT] = {
      [SIZE_ADD] = MAP_ADD,         [SIZE_MULTIPLY] = MAP_MULTIPLY, [SIZE_MINIMUM] = MAP_MINIMUM,
      [SIZE_MAXIMUM] = MAP_MAXIMUM, [SIZE_LESS] = MAP_LESS,         [SIZE_EQUAL] = MAP_EQUAL,
      [SIZE_TRUNCATE] = MAP_ADD};
  return functions[op];
}

// Each part of the expression must fit an int32.
static bool is_computable(const SizeTable *sizes, const Counts *counts, Size size, int *steps_left) {
  if (!size_is_whole(sizes, size) || size_least(sizes, size) < INT32_MIN || size_greatest(sizes, size) > INT32_MAX)
    return false;
  if (!size_depends_on_data(sizes, size)) return true;
  const SizeExpression *e = size_expression(sizes, size);
  if ((*steps_left)-- <= 0 ||
      (e->op == SIZE_COUNT ? counts->is_shared[(int)e->number] : function_of(e->op) == MAP_COPY))
    return false;
  return is_computable(sizes, counts, e->operands[0], steps_left) &&
         is_computable(sizes, counts, e->operands[1], steps_left);
}

static bool can_be_data(const SizeTable *sizes, const Counts *counts, Size size) {
  return is_computable(sizes, counts, size, &(int){4 * size_counts(sizes, size).length + 16});
}

static Node *as_data(Graph *graph, const Counts *counts, Size size) {
  if (!size_depends_on_data(graph->sizes, size)) return op_size(graph, size);
  const SizeExpression e = *size_expression(graph->sizes, size);
  Node *first = as_data(graph, counts, e.operands[0]);
  if (e.op == SIZE_COUNT)
    return op_clip(graph, counts->binders[(int)e.number]->inputs[0], op_scalar(graph, KILN_INT32, 0), first);
  return op_cast(graph, op_binary(graph, function_of(e.op), first, as_data(graph, counts, e.operands[1])), KILN_INT32);
}

static Node *compute_sizes_as_data(Graph *graph, Node *node, void *context) {
  const Counts *counts = context;
  const int64_t length = node_elements(node);
  if (node->op != OP_SIZES || length > MOST_SIZES || !node_depends_on_counts(graph->sizes, node)) return node;
  FOR_EACH_COUNT (count, graph->sizes, node)
    if (counts->in_shapes[count]) return node;
  for (int64_t i = 0; i < length; i++)
    if (!can_be_data(graph->sizes, counts, node->sizes[i])) return node;
  Node *elements[MOST_SIZES];
  for (int64_t i = 0; i < length; i++) elements[i] = as_data(graph, counts, node->sizes[i]);
  return op_cast(graph, op_reshape(graph, op_stack(graph, elements, (int)length, 0), node->shape), node->type);
}

// ---- Rows that are padded again

// The first axis of the tensors in question has `rows`, and is to have `room`.
typedef struct Rows {
  Size rows, room;
  Node *is_real;  // bool [room]: whether a row is among the first `rows`
} Rows;

static bool is_first_rows(SizeTable *sizes, const Node *node) {
  bool is_prefix = node->op == OP_SLICE && size_is_at_least(sizes, node->inputs[0]->shape.dims[0], node->shape.dims[0]);
  for (int axis = 0; is_prefix && axis < node->shape.rank; axis++)
    is_prefix = node->as.slice.start[axis] == 0 && node->as.slice.step[axis] == 1 &&
                (axis == 0 || node->shape.dims[axis] == node->inputs[0]->shape.dims[axis]);
  return is_prefix;
}

static bool can_extend(SizeTable *sizes, const Node *node, Size rows, int depth) {
  if (!node->shape.rank || node->shape.dims[0] != rows || node->shape.batched || depth == 0) return false;
  if (node->op == OP_IOTA || is_first_rows(sizes, node)) return true;
  if (node->op == OP_BROADCAST) return node->inputs[0]->shape.dims[0] == 1;
  // The added rows read row 0, which must exist, since a gather may check its indices.
  if (node->op == OP_GATHER)
    return node->as.gather.axis == 0 && node->inputs[1]->shape.rank == 1 &&
           size_is_at_least(sizes, node->inputs[0]->shape.dims[0], 1) &&
           can_extend(sizes, node->inputs[1], rows, depth - 1);
  bool can = node->op == OP_MAP || node->op == OP_CAST;
  for (int i = 0; can && i < node->input_count; i++)
    can = node->inputs[i]->shape.dims[0] == 1 || can_extend(sizes, node->inputs[i], rows, depth - 1);
  return can;
}

// The node with more rows, which may hold anything.
static Node *extended(Graph *graph, Node *node, const Rows *rows) {
  if (node->shape.dims[0] != rows->rows) return node;
  if (node->op == OP_IOTA) return op_iota(graph, rows->room);
  Shape shape = node->shape;
  shape.dims[0] = rows->room;
  if (node->op == OP_BROADCAST) return op_broadcast(graph, node->inputs[0], shape);
  if (node->op == OP_SLICE) {
    const int64_t before[MAX_RANK] = {0};
    const int64_t after[MAX_RANK] = {size_subtract(graph->sizes, rows->room, node->inputs[0]->shape.dims[0])};
    return op_reshape(graph, op_pad(graph, node->inputs[0], before, after, PAD_CONSTANT, 0), shape);
  }
  Node *inputs[3] = {node->inputs[0]};
  for (int i = node->op == OP_GATHER; i < node->input_count; i++) inputs[i] = extended(graph, node->inputs[i], rows);
  if (node->op == OP_GATHER) inputs[1] = op_select(graph, rows->is_real, inputs[1], op_scalar(graph, KILN_INT32, 0));
  return rewrite_like(graph, node, inputs, node->input_count);
}

// Of a node that is its first input and then rows of one value: that value, as a scalar. For any other it is the node.
static Node *padding_of(Graph *graph, Node *node) {
  if (node->op == OP_CONCAT && node->input_count == 2 && node->as.concat.axis == 0) {
    Node *fill = node->inputs[1];
    return fill->op == OP_BROADCAST && node_elements(fill->inputs[0]) == 1 ? fill->inputs[0] : node;
  }
  bool pads_end = node->op == OP_PAD && node->as.pad.mode == PAD_CONSTANT;
  for (int axis = 0; pads_end && axis < node->shape.rank; axis++)
    pads_end = node->as.pad.before[axis] == 0 && (axis == 0 || node->as.pad.after[axis] == 0);
  return pads_end ? op_scalar(graph, node->type, node->as.pad.value) : node;
}

static Node *select_padding(Graph *graph, Node *node, void *context) {
  SizeTable *sizes = graph->sizes;
  if ((node->op != OP_PAD && node->op != OP_CONCAT) || !node->shape.rank) return node;
  Node *x = node->inputs[0];
  Rows rows = {x->shape.dims[0], node->shape.dims[0]};
  if (!size_depends_on_data(sizes, rows.rows) || shape_depends_on_data(sizes, &node->shape) ||
      !size_is_at_least(sizes, rows.room, rows.rows) || !can_be_data(sizes, context, rows.rows) ||
      !can_extend(sizes, x, rows.rows, DEEPEST))
    return node;
  Node *padding = padding_of(graph, node);
  if (padding == node) return node;
  rows.is_real = op_binary(graph, MAP_LESS, op_iota(graph, rows.room), as_data(graph, context, rows.rows));
  return op_select(graph, op_append_axes(graph, rows.is_real, node->shape.rank), extended(graph, x, &rows), padding);
}

// ---- The pass

static void note_uses(const Graph *graph, const Nesting *nesting, const Counts *counts) {
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    FOR_EACH_COUNT (count, graph->sizes, node) counts->in_shapes[count] |= node->op != OP_SIZES;
    for (int j = -1; j < node->input_count; j++) {
      const Node *holder = j < 0 ? node : node->inputs[j];
      FOR_EACH_COUNT (count, graph->sizes, holder)
        counts->is_shared[count] |= nesting[i].body != nesting[counts->binders[count]->index].body;
    }
  }
}

kiln_status pass_remove_needless_counts(Optimiser *optimiser) {
  const Graph *graph = optimiser->graph;
  if (!graph_has_counts(graph)) return KILN_OK;
  const size_t count = graph->sizes->counts.count;
  Nesting *nesting = graph_find_nesting(graph);
  Counts counts = {graph_find_binders(graph), HEAP_NEW(bool, count), HEAP_NEW(bool, count)};
  kiln_status status = nesting && counts.binders && counts.is_shared && counts.in_shapes ? KILN_OK : error_status();
  if (status == KILN_OK) {
    note_uses(graph, nesting, &counts);
    status = rewrite_graph(optimiser, (const Rule[]){select_padding, compute_sizes_as_data, NULL}, &counts);
  }
  free(nesting);
  free(counts.binders);
  free(counts.is_shared);
  free(counts.in_shapes);
  return status;
}

// Small local rules: work that other passes left without a purpose, and ops that have a simpler equivalent.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "passes/rewrite.h"

static Node *fold_constants(Graph *graph, Node *node, void *context) {
  (void)context;
  for (int i = 0; i < node->input_count; i++)
    if (node->inputs[i]->op != OP_CONSTANT) return node;
  if (!node->input_count || node->shape.batched) return node;
  Node *folded = rewrite_like(graph, node, node->inputs, node->input_count);
  return folded && folded->op != OP_CONSTANT ? node : folded;  // it may be too large to be worth it
}

static Node *drop_whole_slice(Graph *graph, Node *node, void *context) {
  (void)graph, (void)context;
  if (node->op != OP_SLICE || !shape_equal(&node->shape, &node->inputs[0]->shape)) return node;
  for (int axis = 0; axis < node->shape.rank; axis++) {
    const Size size = node->shape.dims[axis];
    if (size_is_free(node->as.slice.start[axis]) ||
        ((size_is_free(size) || size > 1) && node->as.slice.step[axis] != 1))
      return node;
  }
  return node->inputs[0];
}

static bool is_inner_concat(const Node *outer, const Node *part) {
  enum { MOST_PARTS = 16 };  // so that a concatenation that grows by one part at a time is not copied each time
  return part->op == OP_CONCAT && part->uses == 1 && part->as.concat.axis == outer->as.concat.axis &&
         part->input_count < MOST_PARTS;
}

static Node *flatten_concats(Graph *graph, Node *node, void *context) {
  (void)context;
  if (node->op != OP_CONCAT) return node;
  int count = 0;
  for (int i = 0; i < node->input_count; i++)
    count += is_inner_concat(node, node->inputs[i]) ? node->inputs[i]->input_count : 1;
  if (count == node->input_count) return node;
  Node **parts = HEAP_NEW(Node *, count);
  if (!parts) return NULL;
  for (int i = 0, filled = 0; i < node->input_count; i++) {
    Node *part = node->inputs[i];
    const bool inner = is_inner_concat(node, part);
    for (int j = 0; j < (inner ? part->input_count : 1); j++) parts[filled++] = inner ? part->inputs[j] : part;
  }
  Node *flat = rewrite_like(graph, node, parts, count);
  free(parts);
  return flat;
}

// How many of a concat's parts, from `first` on, are the pieces of one whole tensor in their order; 0 if none are.
static int pieces_of_a_whole(const Node *concat, int first) {
  const int axis = concat->as.concat.axis;
  const Node *whole = concat->inputs[first]->op == OP_SLICE ? concat->inputs[first]->inputs[0] : NULL;
  int64_t covered = 0;
  for (int i = first; whole && i < concat->input_count && !size_is_free(whole->shape.dims[axis]); i++) {
    const Node *piece = concat->inputs[i];
    if (piece->op != OP_SLICE || piece->inputs[0] != whole || size_is_free(piece->shape.dims[axis])) return 0;
    for (int a = 0; a < whole->shape.rank; a++)
      if (piece->as.slice.step[a] != 1 || piece->as.slice.start[a] != (a == axis ? covered : 0) ||
          (a != axis && piece->shape.dims[a] != whole->shape.dims[a]))
        return 0;
    if ((covered += piece->shape.dims[axis]) == whole->shape.dims[axis]) return i + 1 - first;
  }
  return 0;
}

// A tensor that is split and joined again, as in YOLOv8's blocks, can then be computed straight into the concat.
static Node *rejoin_slices(Graph *graph, Node *node, void *context) {
  (void)context;
  for (int first = 0; node->op == OP_CONCAT && first < node->input_count; first++) {
    const int pieces = pieces_of_a_whole(node, first), count = node->input_count - pieces + 1;
    if (!pieces) continue;
    Node **parts = HEAP_NEW(Node *, count);
    if (!parts) return NULL;
    for (int i = 0; i < count; i++) parts[i] = node->inputs[i > first ? i + pieces - 1 : i];
    parts[first] = parts[first]->inputs[0];
    Node *joined = count == 1 ? parts[0] : rewrite_like(graph, node, parts, count);
    free(parts);
    return joined;
  }
  return node;
}

// A map broadcasts by itself, as long as another operand gives the result its shape.
static Node *drop_broadcast(Graph *graph, Node *node, void *context) {
  (void)context;
  if (node->op != OP_MAP) return node;
  for (int i = 0; i < node->input_count; i++) {
    if (node->inputs[i]->op != OP_BROADCAST) continue;
    for (int other = 0; other < node->input_count; other++) {
      if (other == i || !shape_equal(&node->inputs[other]->shape, &node->shape)) continue;
      Node *operands[3] = {NULL};
      memcpy(operands, node->inputs, (size_t)node->input_count * sizeof(Node *));
      operands[i] = operands[i]->inputs[0];
      return op_map(graph, node->as.map, operands);
    }
  }
  return node;
}

static Node *square_by_multiplying(Graph *graph, Node *node, void *context) {
  (void)context;
  double exponent;
  if (!node_is_map(node, MAP_POWER) || constant_operand(node) != 1 || !is_uniform(node->inputs[1], &exponent))
    return node;
  return exponent == 2 ? op_multiply(graph, node->inputs[0], node->inputs[0]) : node;
}

// A mean over the whole image is a reduction, and a window of one pixel is a slice. A maximum stays a pool, which
// passes over NaN where a reduction would give it.
static Node *simplify_pool(Graph *graph, Node *node, void *context) {
  (void)context;
  if (node->op != OP_POOL) return node;
  const Window *window = &node->as.pool.window;
  Node *x = node->inputs[0];
  bool whole = true, single = true;
  for (int i = 0; i < 2; i++) {
    whole &= node->shape.dims[1 + i] == 1 && window->dilation[i] == 1 && !size_is_free(window->before[i]) &&
             window->size[i] - window->before[i] >= x->shape.dims[1 + i];
    single &= window->size[i] == 1 && !window->before[i] && !window->after[i];
  }
  if (whole && !shape_has_free_size(&x->shape) && node_elements(x) && node->as.pool.reduction == REDUCE_MEAN)
    return op_reduce(graph, REDUCE_MEAN, x, 1u << 1 | 1u << 2, true);
  if (!single || node->as.pool.reduction == REDUCE_MAX) return node;
  const SliceAttributes every = {.step = {1, window->stride[0], window->stride[1], 1}};
  return op_node(graph, &(Node){OP_SLICE, .shape = node->shape, .as.slice = every, .inputs = &x, .input_count = 1});
}

kiln_status pass_simplify(Optimiser *optimiser) {
  static const Rule rules[] = {fold_constants, drop_whole_slice,      flatten_concats, rejoin_slices,
                               drop_broadcast, square_by_multiplying, simplify_pool,   NULL};
  return rewrite_graph(optimiser, rules, NULL);
}

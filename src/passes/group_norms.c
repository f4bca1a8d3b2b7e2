// Finds the normalisations that run over the pixels of a channels-last tensor. As an OP_NORMALIZE each needs a
// transpose on both sides, and has only a few rows to share among threads. As moments and two maps it reads the tensor
// in place.
#include "passes/rewrite.h"

enum { LONGEST_ROW = 1 << 14, FEWEST_CHANNELS = 8 };  // for one group, which needs no transpose

// x is [samples..., pixels..., channels...].
typedef struct Groups {
  Node *x;
  int first_pixel_axis, first_channel_axis;
  int64_t count;
} Groups;

// Behind the samples the transpose puts the channels, whose leading part tells the rows apart. All else is within a
// row, where the order does not matter. Nor does the place of an axis of size 1.
static bool match_transposed(SizeTable *sizes, const Node *transpose, Dim rows, Groups *groups) {
  const Shape *from = &transpose->inputs[0]->shape;
  int order[MAX_RANK], axes[MAX_RANK], rank = 0, sources = 0, samples = 0;
  for (int axis = 0; axis < from->rank; axis++) {
    if (!dim_is_one(shape_dim(&transpose->shape, axis))) order[rank++] = transpose->as.transpose.order[axis];
    if (!dim_is_one(shape_dim(from, axis))) axes[sources++] = axis;
  }
  while (samples < rank && samples < sources && order[samples] == axes[samples]) samples++;
  if (samples >= rank || samples >= sources) return false;
  *groups = (Groups){transpose->inputs[0], axes[samples], order[samples]};
  const Dim outer = shape_count(sizes, from, 0, groups->first_pixel_axis);
  if (outer.batched != rows.batched || !size_divide_exactly(sizes, rows.size, outer.size, &groups->count) ||
      groups->count < 1)
    return false;
  int end = order[samples] + 1;
  for (int i = samples + 1; i < rank && order[i] >= end && dim_is_one(shape_count(sizes, from, end, order[i])); i++)
    end = order[i] + 1;
  const Dim leading = shape_count(sizes, from, order[samples], end);
  return leading.size > 0 && leading.size % groups->count == 0;
}

static bool match_one_group(SizeTable *sizes, Node *x, Dim rows, Size length, Groups *groups) {
  const int last = x->shape.rank - 1;
  if ((!size_is_free(length) && length <= LONGEST_ROW) || shape_last(&x->shape) < FEWEST_CHANNELS) return false;
  *groups = (Groups){x, 0, last, 1};
  while (groups->first_pixel_axis < last &&
         !dim_equal(shape_count(sizes, &x->shape, 0, groups->first_pixel_axis), rows))
    groups->first_pixel_axis++;
  return groups->first_pixel_axis < last;
}

// Gives a tensor like x, or `otherwise` if the op cannot take it.
static Node *normalise_groups(Graph *graph, const Groups *groups, float epsilon, Node *otherwise) {
  const Shape *shape = &groups->x->shape;
  const int ends[] = {0, groups->first_pixel_axis, groups->first_channel_axis, shape->rank};
  Shape merged = SCALAR_SHAPE, by_channel = *shape;
  for (int i = 0; i < 3; i++) shape_append(&merged, shape_count(graph->sizes, shape, ends[i], ends[i + 1]));
  if (merged.batched > 1 || size_is_free(merged.dims[2])) return otherwise;
  for (int axis = ends[1]; axis < ends[2]; axis++) by_channel.dims[axis] = 1;
  Node *pixels = op_reshape(graph, groups->x, merged);
  Node *moments = graph_add(
      graph, &(Node){OP_MOMENTS, .as.moments = {(int32_t)groups->count, epsilon}, .inputs = &pixels, .input_count = 1});
  Node *means = op_reshape(graph, op_slice(graph, moments, 1, 0, 1), by_channel);
  Node *factors = op_reshape(graph, op_slice(graph, moments, 1, 1, 1), by_channel);
  return op_multiply(graph, op_subtract(graph, groups->x, means), factors);
}

static Node *find_group_norm(Graph *graph, Node *node, void *context) {
  (void)context;
  if (node->op != OP_NORMALIZE || node->as.normalize.uncentred || !node_elements(node)) return node;
  Node *source = node->inputs[0]->op == OP_RESHAPE ? node->inputs[0]->inputs[0] : node->inputs[0];
  const Dim rows = shape_count(graph->sizes, &node->shape, 0, node->shape.rank - 1);
  const bool transposes = source->op == OP_TRANSPOSE;
  Groups groups;
  if (transposes ? !match_transposed(graph->sizes, source, rows, &groups)
                 : !match_one_group(graph->sizes, source, rows, shape_last(&node->shape), &groups))
    return node;
  Node *result = normalise_groups(graph, &groups, node->as.normalize.epsilon, node);
  if (result == node) return node;
  return op_reshape(graph, transposes ? op_transpose(graph, result, source->as.transpose.order) : result, node->shape);
}

kiln_status pass_find_group_norms(Optimiser *optimiser) {
  return rewrite_graph(optimiser, (const Rule[]){find_group_norm, NULL}, NULL);
}

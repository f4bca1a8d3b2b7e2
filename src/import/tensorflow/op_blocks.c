// Movement of blocks between space, depth and the batch. TensorFlow writes a dilated convolution as an ordinary one
// between SpaceToBatchND and BatchToSpaceND; that becomes the dilated one again, and the batch stays free.
#include <string.h>

#include "import/tensorflow/evaluator.h"
#include "import/tensorflow/windows.h"

static Node *lower_depth_and_space(TfCall *call) {
  Graph *graph = call->graph;
  bool channels_first;
  TRY_OR_NULL(tf_is_channels_first(call->node, &channels_first));
  Node *x = tf_to_channels_last(graph, call->in[0], channels_first);
  x = (call->variant ? op_depth_to_space : op_space_to_depth)(graph, x, tf_integer(call->node, "block_size", 0));
  return tf_from_channels_last(graph, x, channels_first);
}

// For each axis of the tensor: the block's size, and the padding or cropping.
typedef struct Blocks {
  int64_t size[MAX_RANK], before[MAX_RANK], after[MAX_RANK];
} Blocks;

// `sizes` is NULL for the old ops, which have square blocks.
static kiln_status read_blocks(const TfCall *call, int rank, const Node *sizes, const Node *amounts, Blocks *blocks) {
  *blocks = (Blocks){.size = {1, 1, 1, 1, 1, 1, 1, 1}};
  int count = 2;
  if (sizes)
    TRY(known_integers(sizes, blocks->size + 1, MAX_RANK - 1, &count));
  else
    blocks->size[1] = blocks->size[2] = tf_integer(call->node, "block_size", 0);
  for (int axis = 1; axis <= count; axis++)
    if (axis >= rank || blocks->size[axis] < 1) return fail(KILN_ERROR_SHAPE, "its blocks do not fit its input");
  return tf_known_pairs(call->graph, amounts, count, blocks->before + 1, blocks->after + 1);
}

static kiln_status read_own_blocks(const TfCall *call, Blocks *blocks) {
  TRY(read_blocks(call, call->in[0]->shape.rank, call->count > 2 ? call->in[1] : NULL, call->in[call->count - 1],
                  blocks));
  return call->in[0]->shape.batched ? fail_needs_fixed_batch("moving blocks through the batch") : KILN_OK;
}

static Node *lower_space_to_batch(TfCall *call) {
  Graph *graph = call->graph;
  Blocks blocks;
  TRY_OR_NULL(read_own_blocks(call, &blocks));
  Node *x = op_pad(graph, tf_checked_pairs(call, call->in[0], call->in[call->count - 1]), blocks.before, blocks.after,
                   PAD_CONSTANT, 0);
  for (int axis = call->in[0]->shape.rank - 1; axis > 0; axis--)
    x = op_merge_axes(graph, op_move_axis(graph, op_split_axis(graph, x, axis, blocks.size[axis], false), axis + 1, 0),
                      0, 2);
  return x;
}

static Node *lower_batch_to_space(TfCall *call) {
  Graph *graph = call->graph;
  Blocks blocks;
  TRY_OR_NULL(read_own_blocks(call, &blocks));
  Node *x = tf_checked_pairs(call, call->in[0], call->in[call->count - 1]);
  for (int axis = 1; axis < call->in[0]->shape.rank; axis++) {
    x = op_merge_axes(graph, op_move_axis(graph, op_split_axis(graph, x, 0, blocks.size[axis], true), 0, axis + 1),
                      axis, axis + 2);
    blocks.before[axis] = size_subtract(graph->sizes, 0, blocks.before[axis]);
    blocks.after[axis] = size_subtract(graph->sizes, 0, blocks.after[axis]);
  }
  return op_pad(graph, x, blocks.before, blocks.after, PAD_CONSTANT, 0);
}

// ---- Dilation

// A one-dimensional convolution has an ExpandDims before it and a Squeeze after it.
typedef struct Dilation {
  const TfNode *to_batch, *expand, *convolution;
} Dilation;

// The node behind an edge, if it is one of `ops` with `inputs` inputs, and the user has not cut the graph there.
static const TfNode *producer(TfCall *call, TfEdge edge, const char *ops, int inputs) {
  for (int hops = 0; hops < 8; hops++, edge = edge.node->inputs[0]) {
    const TfSlot *slot = tf_slot(call->evaluator, call->scope, edge);
    if (!slot || slot->feed || edge.node->input_count == 0) return NULL;
    if (strcmp(edge.node->op, "Identity") != 0) break;
  }
  return tf_is_one_of(edge.node->op, ops) && edge.node->input_count == inputs ? edge.node : NULL;
}

static bool match_dilation(TfCall *call, Dilation *match) {
  const TfNode *squeeze = producer(call, call->node->inputs[0], "Squeeze", 1);
  match->convolution =
      producer(call, (squeeze ? squeeze : call->node)->inputs[0], "Conv2D Conv3D DepthwiseConv2dNative", 2);
  if (!match->convolution || tf_check_attributes(match->convolution) != KILN_OK) return false;
  match->expand = squeeze ? producer(call, match->convolution->inputs[0], "ExpandDims", 2) : NULL;
  if (squeeze && !match->expand) return false;
  match->to_batch = producer(call, (squeeze ? match->expand : match->convolution)->inputs[0], "SpaceToBatchND", 3);
  return match->to_batch != NULL;
}

enum { IN_X, IN_SIZES, IN_PADDING, IN_KERNEL, IN_SIZES_AGAIN, IN_CROPS, IN_AXIS };

// Fails when the nodes are not quite the idiom. `added` is the axis that ExpandDims put in, or beyond the last.
static kiln_status dilate_window(const TfCall *call, const Dilation *match, int added, TfWindow *window) {
  const int rank = call->in[IN_X]->shape.rank;
  Blocks in, out;
  TRY(read_blocks(call, rank, call->in[IN_SIZES], call->in[IN_PADDING], &in));
  TRY(read_blocks(call, rank, call->in[IN_SIZES_AGAIN], call->in[IN_CROPS], &out));
  TRY(tf_read_window(match->convolution, rank + (match->expand != NULL), window));
  TRY(tf_spatial_attribute(match->convolution, "strides", window, window->sliding.stride));
  Sliding *sliding = &window->sliding;
  bool fits = sliding->padding == PADDING_EXPLICIT && memcmp(in.size, out.size, sizeof in.size) == 0 &&
              added > window->channels_first;
  for (int i = 0; i < window->axes; i++)
    fits &= sliding->stride[i] == 1 && sliding->dilation[i] == 1 && !sliding->before[i] && !sliding->after[i];
  for (int axis = 1; axis < rank; axis++) {
    const int spatial = axis + (axis >= added) - 1 - window->channels_first;
    if (spatial < 0 || spatial >= window->axes) {
      fits &= in.size[axis] == 1 && !in.before[axis] && !in.after[axis] && !out.before[axis] && !out.after[axis];
      continue;
    }
    sliding->dilation[spatial] = in.size[axis];
    sliding->before[spatial] = size_subtract(call->graph->sizes, in.before[axis], out.before[axis]);
    sliding->after[spatial] = size_subtract(call->graph->sizes, in.after[axis], out.after[axis]);
  }
  return fits ? KILN_OK : fail(KILN_ERROR_UNSUPPORTED, "it is not a dilation");
}

static Node *dilated_convolution(TfCall *call, const Dilation *match) {
  Graph *graph = call->graph;
  int added = MAX_RANK;
  TfWindow window;
  TRY_OR_NULL(tf_unwrap_operands(call));
  if (match->expand) TRY_OR_NULL(tf_known_axis(call->in[IN_AXIS], call->in[IN_X]->shape.rank + 1, &added));
  TRY_OR_NULL(dilate_window(call, match, added, &window));
  Node *x = match->expand ? op_expand_dims(graph, call->in[IN_X], added) : call->in[IN_X];
  x = tf_convolve(graph, match->convolution, x, call->in[IN_KERNEL], &window);
  return match->expand ? op_squeeze(graph, x, added) : x;
}

static kiln_status step_batch_to_space(TfCall *call) {
  const TfEdge *own = call->node->inputs;
  Dilation match;
  if (match_dilation(call, &match)) {
    const TfEdge *first = match.to_batch->inputs;
    const TfEdge edges[] = {first[0],
                            first[1],
                            first[2],
                            match.convolution->inputs[1],
                            own[1],
                            own[2],
                            match.expand ? match.expand->inputs[1] : own[2]};
    if (!tf_need_operands(call, edges, (int)COUNT_OF(edges))) return KILN_OK;
    Node *dilated = dilated_convolution(call, &match);
    if (dilated) return tf_give_tensor(call, dilated);
  }
  if (!tf_need_operands(call, own, 3)) return KILN_OK;
  TRY(tf_unwrap_operands(call));
  return tf_give_tensor(call, lower_batch_to_space(call));
}

const TfOp tf_block_ops[] = {
    {"SpaceToDepth", 1, lower_depth_and_space},
    {"DepthToSpace", 1, lower_depth_and_space, true},
    {"SpaceToBatch", 2, lower_space_to_batch},
    {"SpaceToBatchND", 3, lower_space_to_batch},
    {"BatchToSpace", 2, lower_batch_to_space},
    {"BatchToSpaceND", 3, lower_batch_to_space, TF_LAZY(step_batch_to_space)},
    {0},
};

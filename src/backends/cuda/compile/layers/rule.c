// What the tuned kernels accept. src/lower has checked that each fusion is legal before it asks.
#include "backends/cuda/compile/layers/rule.h"

#include <math.h>

#include "backends/cuda/compile/layers/describe.h"
#include "base/numbers.h"
#include "graph/convolution.h"

const LayerContext *layer_context_create(const Network *network) {
  Graph *graph = network->graph;
  LayerContext *context = ARENA_NEW(&graph->arena, LayerContext, 1);
  int32_t *depths = ARENA_NEW(&graph->arena, int32_t, graph->nodes.count);
  if (!context || !depths) return NULL;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    for (int j = 0; j < node->input_count; j++) depths[i] = (int32_t)max64(depths[i], depths[node->inputs[j]->index]);
    depths[i] += node->op == OP_CONV || node->op == OP_MATMUL || node->op == OP_POOL || node->op == OP_REDUCE;
  }
  *context = (LayerContext){network, depths};
  return context;
}

static const LayerContext *context_of(const Fusion *fusion) { return fusion->policy.context; }
static const Network *network_of(const Fusion *fusion) { return context_of(fusion)->network; }

static bool accepts_root(const Fusion *fusion, const Node *node) {
  return describe_root(network_of(fusion), node, &(Layer){0});
}

static bool describe_plain_gemm(const Fusion *fusion, const Node *node, Layer *layer) {
  return describe_root(network_of(fusion), node, layer) && layer->kind == LAYER_GEMM && layer->segments[0].groups == 1;
}

// ---- A second K segment

// Int8 accumulators can be shared only if their scales are the same, but for rounding.
static bool can_share_accumulators(const Layer *a, const Node *first, const Layer *b, const Node *second) {
  bool can = a->is_fp16 == b->is_fp16 && a->is_int8 == b->is_int8;
  if (!can || !a->is_int8) return can;
  for (int32_t filter = 0; can && filter < a->result.channels; filter++)
    can = fabsf(accumulator_scale(first, filter) - accumulator_scale(second, filter)) <=
          0x1p-21f * accumulator_scale(first, filter);
  return can && segment_depth(a->segments) + segment_depth(b->segments) <= MAX_INT8_DEPTH;
}

// The other convolution, when all that happens to the root's result is that the two are added. A result in int8 is
// quantised by itself, and so cannot be left in shared accumulators.
static const Node *second_segment(const Fusion *fusion, const Group *group) {
  const Node *first = group_root(group), *sum = uses_sole_reader(fusion->uses, first);
  if (!sum || !node_is_map(sum, MAP_ADD) || !node_is_narrow_real(sum)) return NULL;
  const Node *second = sum->inputs[sum->inputs[0] == first];
  const Group *other = fusion_group_of(fusion, second);
  Layer a, b;
  const bool can = (!other || other == group) && second->uses == 1 && second->input_count &&
                   shape_equal(&first->shape, &second->shape) && is_float(first) && is_float(second) &&
                   describe_plain_gemm(fusion, first, &a) && describe_plain_gemm(fusion, second, &b) &&
                   can_share_accumulators(&a, first, &b, second);
  return can ? second : NULL;
}

// ---- Element-wise epilogues

// A float32 result that only one node reads is meant to stay in the registers of whatever computes it.
static bool is_wide_beside(const Node *node, const Node *other) {
  return node->type == KILN_FLOAT32 && node->uses == 1 && (node_is_product(node) || node->op == OP_MAP) &&
         other->type == KILN_INT8 && node_elements(node) == node_elements(other);
}

// Waiting for another tensor is wise where it spares storing a wide result, and otherwise only on the longer path.
static bool is_worth_waiting_for(const Fusion *fusion, const Group *group, const Node *operand) {
  if (is_wide_beside(group_result(group), operand)) return true;
  if (is_wide_beside(operand, group_result(group)) && !fusion_group_of(fusion, operand)) return false;
  const Node *accumulators = group->values[second_segment(fusion, group) != NULL];
  return context_of(fusion)->depths[operand->index] <= context_of(fusion)->depths[accumulators->index];
}

static bool accepts_elementwise(const Fusion *fusion, const Group *group, const Node *node) {
  if (!node_is_narrow_real(node) || (node->op != OP_MAP && node->op != OP_RESHAPE)) return false;
  // Behind a reshape to other pixels, a value is still written as the layer's own, and can meet only scalars.
  const bool same_pixels =
      image_equal(image_of(network_of(fusion), node), image_of(network_of(fusion), group_root(group)));
  if (!same_pixels && !is_dense(network_of(fusion), node)) return false;
  for (int i = 0; i < node->input_count; i++) {
    const Node *input = node->inputs[i];
    if (group_has_value(group, input)) continue;
    const OperandKind kind = describe_operand(input, node).kind;
    if (!has_one_scale(input) || !has_fixed_channels(input) || (!same_pixels && kind != OPERAND_SCALAR) ||
        (kind == OPERAND_BROADCAST && node->shape.rank > 4))
      return false;
    if (!node_is_constant(input) && !is_worth_waiting_for(fusion, group, input)) return false;
  }
  return true;
}

// Whether a slice of images keeps every sample and every channel, and steps forwards by at most so much.
static bool slices_only_pixels(const Node *slice, int32_t largest_step) {
  bool only = slice->op == OP_SLICE && slice->shape.rank == 4;
  for (int axis = 0; only && axis < 4; axis++)
    only = !size_is_free(slice->as.slice.start[axis]) && slice->as.slice.step[axis] > 0 &&
           slice->as.slice.step[axis] <= largest_step &&
           (axis == 1 || axis == 2 || slice->shape.dims[axis] == slice->inputs[0]->shape.dims[axis]);
  return only;
}

// An epilogue can read an operand's pixels with a start and a step.
static bool subsamples_an_operand(const Node *slice, const Node *reader) {
  if (!slices_only_pixels(slice, INT32_MAX)) return false;
  const Node *source = slice->inputs[0];
  return reader->op == OP_MAP && shape_equal(&slice->shape, &reader->shape) && has_one_scale(source) &&
         (is_float(slice) || stored_alike(slice, source));
}

// ---- Pixel shuffles: [n, h, w, rows, columns, c] to [n, h * rows, w * columns, c], as a transpose and a reshape

static bool starts_pixel_shuffle(const Fusion *fusion, const Group *group, const Node *transpose) {
  static const int32_t order[] = {0, 1, 3, 2, 4, 5};
  const Node *reshape = uses_sole_reader(fusion->uses, transpose);
  if (transpose->shape.rank != 6 || memcmp(transpose->as.transpose.order, order, sizeof order) != 0 || !reshape ||
      reshape->op != OP_RESHAPE || reshape->shape.rank != 4 || fusion_group_of(fusion, reshape) ||
      group->value_count + 2 > MAX_EPILOGUE)
    return false;
  const Network *network = network_of(fusion);
  const Size *dims = transpose->inputs[0]->shape.dims;
  if (size_is_free(dims[3]) || size_is_free(dims[4]) || size_is_free(dims[5])) return false;
  const ImageSizes own = image_of(network, group_root(group)).sizes;
  const ImageSizes spread = {own.batch, size_multiply(sizes_of(network), own.height, dims[3]),
                             size_multiply(sizes_of(network), own.width, dims[4]), dims[5]};
  return dims[1] == own.height && dims[2] == own.width && spread.channels % 8 == 0 && spread.channels != own.channels &&
         image_equal(image_of(network, reshape), (ImageShape){.sizes = spread});
}

// The transpose's reshape always follows, and then perhaps a crop.
static bool continues_pixel_shuffle(const Group *group, const Node *node) {
  const Op last = group_result(group)->op;
  return last == OP_TRANSPOSE || (last == OP_RESHAPE && slices_only_pixels(node, 1));
}

// ---- The rule

static bool accepts_consumer(const Fusion *fusion, const Group *group, const Node *node) {
  // The layer may run as early as its root, which comes before the nodes that bind later counts.
  if (node_last_binder(network_of(fusion), node) != node_last_binder(network_of(fusion), group_root(group)))
    return false;
  if (group->reindexed) return continues_pixel_shuffle(group, node);
  if (node->op == OP_TRANSPOSE) return starts_pixel_shuffle(fusion, group, node);
  return (group->value_count == 1 && second_segment(fusion, group)) || accepts_elementwise(fusion, group, node);
}

static bool accepts_producer(const Fusion *fusion, const Group *group, const Node *node, float evaluations) {
  (void)evaluations;
  const Node *reader = uses_sole_reader(fusion->uses, node);
  return reader && (subsamples_an_operand(node, reader) || node == second_segment(fusion, group));
}

// A dense layer with a few units, as each output of a multi-task network has. Its launch costs more than its work.
static bool is_narrow_head(const Layer *layer) {
  return layer->result.channels < 8 && layer->result.height == 1 && layer->result.width == 1 &&
         window_is_pointwise(&layer->segments[0].window);
}

// Siblings are ranges of one GEMM's filters. Each starts at a whole vector, unless all are narrow heads.
static bool accepts_sibling(const Fusion *fusion, const Group *leader, const Group *group) {
  Layer a, b;
  return describe_plain_gemm(fusion, group_root(leader), &a) && describe_plain_gemm(fusion, group_root(group), &b) &&
         ((a.result.channels % 8 == 0 && b.result.channels % 8 == 0) || (is_narrow_head(&a) && is_narrow_head(&b))) &&
         a.is_fp16 == b.is_fp16 && a.is_int8 == b.is_int8 &&
         memcmp(&a.segments[0].window, &b.segments[0].window, sizeof(Window)) == 0;
}

const FusionRule layer_rule = {
    accepts_root,
    accepts_consumer,
    accepts_producer,
    accepts_sibling,
    .multi_output = true,
    .max_consumers = MAX_EPILOGUE,
    .max_anchors = MAX_SEGMENTS,
    .max_siblings = MAX_PARTS - 1,
};

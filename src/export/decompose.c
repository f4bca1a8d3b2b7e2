// Replaces each node that a format lacks by its decomposition, and keeps its precision.
#include "export/decompose.h"

#include "base/limits.h"
#include "export/decompose_windows.h"
#include "export/nodes.h"
#include "graph/op_table.h"
#include "ops/arithmetic.h"
#include "ops/composites.h"
#include "ops/decompositions.h"
#include "ops/unrolling.h"
#include "passes/rewrite.h"

enum { LARGEST_SCATTER = 1 << 26 };  // in elements of x times updates

static Node *decompose_map(Graph *graph, const Node *node, Node **inputs) {
  const Map map = node->as.map;
  if (function_has_decomposition(map.function)) return op_map_decomposed(graph, map, inputs);
  return fail_null(KILN_ERROR_UNSUPPORTED, "the format has no %s", function_info(map.function)->name);
}

static Node *decompose_scatter(Graph *graph, const Node *node, Node **inputs) {
  if (node_elements(inputs[1]) == 0) return inputs[0];
  if (node_elements(inputs[1]) == 1 && node->as.scatter.combine == MAP_COPY) {
    Node *is_written = op_binary(graph, MAP_EQUAL, op_iota(graph, node->shape.dims[0]), inputs[1]);
    return op_select(graph, op_append_axes(graph, is_written, node->shape.rank), inputs[2], inputs[0]);
  }
  if ((double)node_elements(inputs[0]) * (double)node_elements(inputs[1]) <= LARGEST_SCATTER)
    return op_scatter_decomposed(graph, node->as.scatter.combine, inputs[0], inputs[1], inputs[2]);
  return fail_null(KILN_ERROR_UNSUPPORTED, "a scatter of %s needs ONNX's opset 18, which Kiln does not write",
                   shape_has_free_size(&inputs[2]->shape) || shape_has_free_size(&node->shape) ? "a size that may vary"
                                                                                               : "this size");
}

// The square is a power, since that is the pattern in which runtimes recognise a layer norm.
static Node *decompose_normalize(Graph *graph, const Node *node, Node **inputs) {
  Node *centred = inputs[0];
  if (!node->as.normalize.uncentred)
    centred = op_subtract(graph, centred, op_reduce_axis(graph, REDUCE_MEAN, centred, -1, true));
  Node *variance =
      op_reduce_axis(graph, REDUCE_MEAN, op_binary(graph, MAP_POWER, centred, op_real(graph, 2)), -1, true);
  return op_divide(graph, centred, op_unary(graph, MAP_SQRT, op_offset(graph, variance, node->as.normalize.epsilon)));
}

static Node *fail_unrolling(const char *what) {
  return fail_null(KILN_ERROR_UNSUPPORTED,
                   "%s is exported step by step, so its length must be fixed; give it with --shape", what);
}

static Node *decompose_scan(Graph *graph, const Node *node, Node **inputs) {
  if (size_is_free(node->shape.dims[node->as.scan.axis])) return fail_unrolling("a cumulative product");
  return op_scan_unrolled(graph, node->as.scan, inputs[0]);
}

static Node *decompose_recurrence(Graph *graph, const Node *node, Node **inputs) {
  if (size_is_free(inputs[RECURRENT_PROJECTED]->shape.dims[1]))
    return fail_unrolling("a recurrent layer with a mask or with these activations");
  return op_recurrent_unrolled(graph, node->as.recurrent, inputs);
}

// A stable sort brings the true elements to the front, in their order.
static Node *decompose_compact(Graph *graph, const Node *node, Node **inputs) {
  Node *mask = op_cast(graph, inputs[0], KILN_FLOAT32), *order = op_top_k(graph, mask, shape_last(&node->shape));
  return op_select(graph, op_gather(graph, mask, order, -1, node->shape.rank - 1), order,
                   op_scalar(graph, KILN_INT32, -1));
}

static Node *refuse_suppression(Graph *graph, const Node *node, Node **inputs) {
  (void)graph, (void)node, (void)inputs;
  return fail_null(
      KILN_ERROR_UNSUPPORTED,
      "only hard suppression of boxes can be exported, and only to ONNX; --outputs can end the model before it");
}

static Node *(*const decomposers[OP_COUNT])(Graph *graph, const Node *node, Node **inputs) = {
    [OP_MAP] = decompose_map,
    [OP_PAD] = decompose_pad,
    [OP_SCATTER] = decompose_scatter,
    [OP_SCAN] = decompose_scan,
    [OP_COMPACT] = decompose_compact,
    [OP_SUPPRESS] = refuse_suppression,
    [OP_CONV] = decompose_convolution,
    [OP_POOL] = decompose_pool,
    [OP_RESIZE] = decompose_resize,
    [OP_NORMALIZE] = decompose_normalize,
    [OP_RECURRENT] = decompose_recurrence};

// The copy keeps ops/ops.h from looking at, or through, a node of another precision.
static Node *as_floats(Graph *graph, Node *x) {
  if (!node_is_real(x) || x->type == KILN_FLOAT32) return x;
  return op_node(graph, &(Node){OP_MAP, .as.map = {MAP_COPY}, .inputs = &x, .input_count = 1});
}

static Node *decompose(Graph *graph, const Node *node) {
  Node *inputs[RECURRENT_MASK + 1] = {NULL};
  if (op_is_composite(node->op)) return node_decomposed(graph, node);
  if (!decomposers[node->op]) return fail_null(KILN_ERROR_UNSUPPORTED, "the format has no %s", op_info(node->op)->name);
  for (int i = 0; i < node->input_count; i++)
    if (!(inputs[i] = as_floats(graph, node->inputs[i]))) return NULL;
  return decomposers[node->op](graph, node, inputs);
}

// Beside its image, a resize may compute where the pixels lie, and FP16 could not count those.
static bool is_position(const Node *node, const Node *part) { return node->op == OP_RESIZE && part->shape.rank < 4; }

// Gives `result`, made of the nodes from `first_new` on, the type of the node that it stands for. Sums of squares and
// long chains of steps stay in float32 until then, as they do inside Kiln's own kernels. A composite's parts have their
// types already.
static Node *with_type_of(Graph *graph, const Node *node, Node *result, size_t first_new) {
  if (!result || !node_is_real(node)) return op_cast(graph, result, node->type);
  const bool stays_wide = node->op == OP_NORMALIZE || node->op == OP_RECURRENT || node->op == OP_SCAN ||
                          op_is_composite(node->op) || working_type(node) == KILN_FLOAT32;
  for (size_t i = first_new; node->type == KILN_FLOAT16 && !stays_wide && i < graph->nodes.count; i++) {
    Node *part = graph->nodes.items[i];
    if (part->input_count && node_is_real(part) && !is_position(node, part)) part->type = KILN_FLOAT16;
  }
  if (result->type == node->type) return result;
  return graph_add(graph, &(Node){OP_MAP, node->type, .as.map = {MAP_COPY}, .inputs = &result, .input_count = 1,
                                  .quantization = node->quantization});
}

static Node *decompose_rule(Graph *graph, Node *node, void *context) {
  const OpSet *op_set = context;
  if (node->op == OP_TAPS)
    return fail_null(KILN_ERROR_UNSUPPORTED,
                     "with free sizes, only bilinear and nearest resizes without antialiasing can be exported; fix the "
                     "sizes with --shape");
  if (!node->input_count || op_set->has(graph->sizes, node, op_set->version)) return node;
  const size_t first_new = graph->nodes.count;
  return with_type_of(graph, node, op_broadcast(graph, decompose(graph, node), node->shape), first_new);
}

static bool stays_inside(SizeTable *sizes, const Node *indices, Size size) {
  if (indices->op == OP_TOP_K) return size_is_at_least(sizes, size, shape_last(&indices->inputs[0]->shape));
  for (int64_t i = 0; indices->op == OP_CONSTANT && i < node_elements(indices); i++)
    if (constant_at(indices, i) < 0 || constant_at(indices, i) >= size_least(sizes, size)) return false;
  return indices->op == OP_CONSTANT;
}

// In ONNX a negative index counts from the end, so every index outside the axis is sent just past that. There a checked
// gather fails, as it does in Kiln, and any other finds a row of zeros. `context` holds the last gather that was made
// so.
static Node *guard_gather(Graph *graph, Node *node, void *context) {
  Node **guarded = context;
  if (node->op != OP_GATHER || node == *guarded) return node;
  const int axis = node->as.gather.axis;
  const int64_t size = node->inputs[0]->shape.dims[axis];
  if (stays_inside(graph->sizes, node->inputs[1], size)) return node;
  const size_t first_new = graph->nodes.count;
  int64_t before[MAX_RANK] = {0}, after[MAX_RANK] = {0};
  after[axis] = !node->as.gather.checked;
  Node *given = node->inputs[1], *past_the_end = op_size(graph, size);
  Node *outside = op_binary(graph, MAP_MAXIMUM, op_compare(graph, given, MAP_LESS, 0),
                            op_binary(graph, MAP_LESS, past_the_end, given));
  Node *indices = op_select(graph, outside, past_the_end, given);
  Node *padded = op_pad(graph, as_floats(graph, node->inputs[0]), before, after, PAD_CONSTANT, 0);
  *guarded = op_gather(graph, padded, indices, axis, node->as.gather.batch_axes);
  return with_type_of(graph, node, *guarded, first_new);
}

kiln_status decompose_graph(Graph *graph, OpSet op_set) {
  static const Rule rules[] = {decompose_rule, NULL};
  Optimiser optimiser = {graph};
  TRY(rewrite_graph(&optimiser, (const Rule[]){guard_gather, NULL}, &(Node *){NULL}));
  for (int round = 0; round == 0 || optimiser.changed; round++) {
    if (round == LIMIT_NESTING) return fail(KILN_ERROR_INTERNAL, "an op is decomposed in terms of itself");
    optimiser.changed = false;
    TRY(rewrite_graph(&optimiser, rules, &op_set));
  }
  return graph_verify(graph);
}

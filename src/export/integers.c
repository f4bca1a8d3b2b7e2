// Decomposes arithmetic and casts on the integer types that the formats' ops do not take.
#include "export/integers.h"

#include <math.h>

#include "export/nodes.h"
#include "graph/op_table.h"
#include "passes/rewrite.h"

// Whether the result's bits are the same for signed and for unsigned operands.
static bool ignores_signs(const Node *node) {
  static const bool functions[MAP_FUNCTION_COUNT] = {
      [MAP_COPY] = true,     [MAP_NEGATE] = true, [MAP_ADD] = true,       [MAP_SUBTRACT] = true,
      [MAP_MULTIPLY] = true, [MAP_EQUAL] = true,  [MAP_NOT_EQUAL] = true, [MAP_SELECT] = true};
  if (node->op == OP_MAP) return functions[node->as.map.function];
  if (node->op == OP_CAST)
    return node->as.cast.wraps || node->type == KILN_BOOL || node_is_real(node->inputs[0]) ||
           type_holds(node->type, node->inputs[0]->type);
  if (node->op == OP_PAD) return node->as.pad.value < 0x1p63f;
  return op_info(node->op)->only_moves || node->op == OP_SCAN;
}

static bool may_leave_range(const Node *node) {
  if (node->op == OP_REDUCE)
    return node->as.reduce.reduction == REDUCE_SUM || node->as.reduce.reduction == REDUCE_PRODUCT;
  if (node->op != OP_MAP) return node->op == OP_SCAN || node->op == OP_SCATTER;
  const MapFunction function = node->as.map.function;
  return function != MAP_COPY && function != MAP_SELECT && function != MAP_MINIMUM && function != MAP_MAXIMUM;
}

// `x` is an int32 or an int64, which is wider than the type.
static Node *wrapped(Graph *graph, Node *x, kiln_type type) {
  if (!x) return NULL;
  const TypeTraits *traits = type_traits(type);
  Node *least = op_scalar(graph, x->type, (double)traits->least),
       *span = op_scalar(graph, x->type, ldexp(1, traits->bits));
  return op_cast(graph, op_add(graph, op_binary(graph, MAP_MODULO, op_subtract(graph, x, least), span), least), type);
}

static Node *decompose_cast(Graph *graph, Node *node) {
  Node *x = node->inputs[0];
  const kiln_type type = node->type;
  if (!node_is_integer(x) || type_holds(type, x->type)) return node;
  if (!node->as.cast.wraps) {
    const TypeTraits *range = type_traits(type);
    return op_cast(graph, op_clamp(graph, x, (double)range->least, (double)range->greatest), type);
  }
  if (type == KILN_INT32 || type_traits(type)->bits == 64) return node;
  return wrapped(graph, op_cast(graph, x, type == KILN_UINT32 ? KILN_INT64 : holding_type(x->type)), type);
}

// `context` is the number of nodes that the graph had before.
static Node *decompose(Graph *graph, Node *node, void *context) {
  if ((size_t)node->index >= *(const size_t *)context || !node->input_count) return node;
  const kiln_type held = holding_type(node->type);
  if ((node->type == KILN_UINT64 || node->inputs[0]->type == KILN_UINT64) && !ignores_signs(node))
    return fail_null(KILN_ERROR_UNSUPPORTED, "this use of uint64 cannot be exported; cast it to int64 in the model");
  if (!node_is_integer(node)) return node;
  if (node->op == OP_CAST) return decompose_cast(graph, node);
  // ONNX Runtime takes this remainder by way of doubles.
  if (node_is_map(node, MAP_REMAINDER) && node->type == KILN_INT64) {
    Node *x = node->inputs[0], *y = node->inputs[1];
    return op_subtract(graph, x, op_multiply(graph, op_binary(graph, MAP_DIVIDE, x, y), y));
  }
  if (type_traits(held)->bits == type_traits(node->type)->bits || !may_leave_range(node)) return node;
  Node *inputs[3];
  for (int i = 0; i < node->input_count; i++)
    inputs[i] = node->op == OP_SCATTER && i == 1 ? node->inputs[i] : op_cast(graph, node->inputs[i], held);
  return wrapped(graph, rewrite_like(graph, node, inputs, node->input_count), node->type);
}

kiln_status export_decompose_integers(Graph *graph) {
  size_t count = graph->nodes.count;
  return rewrite_graph(&(Optimiser){graph}, (const Rule[]){decompose, NULL}, &count);
}

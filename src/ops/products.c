// Matrix products and recurrence.
#include "graph/convolution.h"
#include "ops/shared.h"

Node *op_matmul(Graph *graph, Node *x, Node *y) {
  if (!x || !y) return NULL;
  if (x->shape.rank == 0 || y->shape.rank == 0)
    return fail_null(KILN_ERROR_SHAPE, "a matrix product cannot take a scalar");
  if (y->shape.rank == 1) return op_squeeze(graph, op_matmul(graph, x, op_expand_dims(graph, y, 1)), -1);
  if (x->shape.rank == 1) return op_squeeze(graph, op_matmul(graph, op_expand_dims(graph, x, 0), y), -2);
  const kiln_type type = common_type((Node *[]){x, y}, 2);
  if (y->shape.rank > 2) {
    const int rank = x->shape.rank > y->shape.rank ? x->shape.rank : y->shape.rank;
    x = with_rank(graph, x, rank);
    y = with_rank(graph, y, rank);
  }
  Node *inputs[] = {op_cast(graph, x, KILN_FLOAT32), op_cast(graph, y, KILN_FLOAT32)};
  Node *product = op_node(graph, &(Node){OP_MATMUL, .inputs = inputs, .input_count = 2});
  if (!product || type_is_real(type)) return op_cast(graph, product, type);
  // Integers beyond 2^24 would not survive floats, so the real product has served only to check the shapes.
  Node *terms = op_multiply(graph, op_expand_dims(graph, x, -1), op_expand_dims(graph, y, -3));
  return terms ? op_reduce(graph, REDUCE_SUM, terms, 1u << (terms->shape.rank - 2), false) : NULL;
}

Node *op_dense(Graph *graph, Node *x, Node *kernel, Node *bias) {
  Node *product = op_matmul(graph, x, kernel);
  return bias ? op_add_bias(graph, product, bias) : product;
}

Node *op_add_bias(Graph *graph, Node *x, Node *bias) {
  const Node *source = x && x->op == OP_CAST && x->type == KILN_FLOAT64 ? x->inputs[0] : NULL;
  while (source && source->op == OP_RESHAPE) source = source->inputs[0];
  if (!source || !node_is_product(source)) return op_add(graph, x, bias);
  return op_cast(graph, op_add(graph, x->inputs[0], op_cast(graph, bias, KILN_FLOAT32)), KILN_FLOAT64);
}

Node *op_recurrent(Graph *graph, RecurrentAttributes attributes, Node *const *inputs) {
  Node *all[RECURRENT_MASK + 1];
  const int count = inputs[RECURRENT_MASK] ? RECURRENT_MASK + 1 : RECURRENT_MASK;
  for (int i = 0; i < count; i++) all[i] = op_cast(graph, inputs[i], i == RECURRENT_MASK ? KILN_BOOL : KILN_FLOAT32);
  Node *result = op_node(graph, &(Node){OP_RECURRENT, .as.recurrent = attributes, .inputs = all, .input_count = count});
  return result && inputs[RECURRENT_PROJECTED]->type == KILN_FLOAT64 ? op_cast(graph, result, KILN_FLOAT64) : result;
}

// Matrix products and recurrence.
#include "ops/shared.h"

Node *op_matmul(Graph *graph, Node *x, Node *y) {
  if (!x || !y) return NULL;
  if (x->shape.rank == 0 || y->shape.rank == 0)
    return fail_null(KILN_ERROR_SHAPE, "a matrix product cannot take a scalar");
  if (y->shape.rank == 1) return op_squeeze(graph, op_matmul(graph, x, op_expand_dims(graph, y, 1)), -1);
  if (x->shape.rank == 1) return op_squeeze(graph, op_matmul(graph, op_expand_dims(graph, x, 0), y), -2);
  const bool exact = !node_is_real(x) && !node_is_real(y);
  if (y->shape.rank > 2) {
    const int rank = x->shape.rank > y->shape.rank ? x->shape.rank : y->shape.rank;
    x = with_rank(graph, x, rank);
    y = with_rank(graph, y, rank);
  }
  Node *inputs[] = {op_cast(graph, x, KILN_FLOAT32), op_cast(graph, y, KILN_FLOAT32)};
  Node *product = op_node(graph, &(Node){OP_MATMUL, .inputs = inputs, .input_count = 2});
  if (!product || !exact) return product;
  // Integers beyond 2^24 would not survive floats, so the real product has served only to check the shapes.
  Node *terms = op_multiply(graph, op_expand_dims(graph, x, -1), op_expand_dims(graph, y, -3));
  return terms ? op_reduce(graph, REDUCE_SUM, terms, 1u << (terms->shape.rank - 2), false) : NULL;
}

Node *op_dense(Graph *graph, Node *x, Node *kernel, Node *bias) {
  Node *product = op_matmul(graph, x, kernel);
  return bias ? op_add(graph, product, bias) : product;
}

Node *op_recurrent(Graph *graph, RecurrentAttributes attributes, Node *const *inputs) {
  Node *all[RECURRENT_MASK + 1];
  const int count = inputs[RECURRENT_MASK] ? RECURRENT_MASK + 1 : RECURRENT_MASK;
  for (int i = 0; i < count; i++) all[i] = op_cast(graph, inputs[i], i == RECURRENT_MASK ? KILN_BOOL : KILN_FLOAT32);
  return op_node(graph, &(Node){OP_RECURRENT, .as.recurrent = attributes, .inputs = all, .input_count = count});
}

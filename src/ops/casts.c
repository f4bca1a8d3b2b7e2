// Casts, and the promotion of operands to one type.
#include "ops/shared.h"

static kiln_type promoted_type(kiln_type a, kiln_type b) {
  static const kiln_type signed_types[] = {KILN_INT16, KILN_INT32};
  if (type_is_real(a) || type_is_real(b)) return a == KILN_FLOAT64 || b == KILN_FLOAT64 ? KILN_FLOAT64 : KILN_FLOAT32;
  if (type_holds(a, b)) return a;
  if (type_holds(b, a)) return b;
  for (size_t i = 0; i < COUNT_OF(signed_types); i++)
    if (type_holds(signed_types[i], a) && type_holds(signed_types[i], b)) return signed_types[i];
  return KILN_INT64;
}

bool constant_fits(const Node *constant, kiln_type type) {
  const size_t count = (size_t)node_elements(constant);
  return node_is_integer(constant) && type_is_integer(type) &&
         elements_first_outside(constant->type, constant->data, type, count) == count;
}

kiln_type common_type(Node *const *operands, int count) {
  kiln_type type = KILN_BOOL;
  for (int i = 0; i < count; i++)
    if (!operands[i]->literal)
      type = promoted_type(type, node_is_narrow_real(operands[i]) ? KILN_FLOAT32 : operands[i]->type);
  for (int i = 0; i < count; i++)
    if (operands[i]->literal && !constant_fits(operands[i], type)) type = promoted_type(type, operands[i]->type);
  return type;
}

Node *op_cast(Graph *graph, Node *x, kiln_type type) {
  type = storage_type(type);
  if (!x || (node_is_narrow_real(x) ? type == KILN_FLOAT32 : type == x->type)) return x;
  if (x->literal && type == KILN_FLOAT64) return op_constant(graph, type, x->shape, x->literal);
  const bool wraps = node_is_integer(x) && type_is_integer(type) && !type_holds(type, x->type);
  return op_node(graph, &(Node){OP_CAST, type, .as.cast = {wraps}, .inputs = &x, .input_count = 1});
}

kiln_type real_type_for(Node *const *operands, int count) {
  for (int i = 0; i < count; i++)
    if (type_traits(operands[i]->type)->bits == 64 && !node_is_known(operands[i])) return KILN_FLOAT64;
  return KILN_FLOAT32;
}

Node *op_as_real(Graph *graph, Node *x) { return !x || node_is_real(x) ? x : op_cast(graph, x, real_type_for(&x, 1)); }

Node *op_saturating_cast(Graph *graph, Node *x, kiln_type type) {
  if (!x || !node_is_integer(x) || x->type == type) return op_cast(graph, x, type);
  return op_node(graph, &(Node){OP_CAST, storage_type(type), .inputs = &x, .input_count = 1});
}

Node *op_as_indices(Graph *graph, Node *x) { return op_saturating_cast(graph, x, KILN_INT32); }

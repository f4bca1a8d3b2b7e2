// Writes a node's key.
#include "graph/key.h"

#include "graph/op_table.h"

enum { LARGEST_COMPARED_BYTES = 256 };

void node_write_key(const Node *node, Writer *key) {
  write_u32(key, node->op);
  write_u32(key, node->type);
  write_u32(key, (uint32_t)node->shape.rank);
  write_u32(key, node->shape.batched);
  write_bytes(key, node->shape.dims, (size_t)node->shape.rank * sizeof(int64_t));
  write_u64(key, (uintptr_t)node->quantization.scales);
  write_u32(key, (uint32_t)node->quantization.zero_point);
  for (const Field *field = op_info(node->op)->fields; field->name; field++)
    write_bytes(key, (const char *)&node->as + field->offset, (size_t)field->count * sizeof(int32_t));
  // Two loops may start alike, and so may two variables of one loop.
  if (node->op == OP_BODY || node->op == OP_ARGUMENT) write_u64(key, (uintptr_t)node);
  if (node->op == OP_SIZES) write_bytes(key, node->sizes, (size_t)node_elements(node) * sizeof(Size));
  if (node->op != OP_CONSTANT) return;
  if (node_bytes(node) <= LARGEST_COMPARED_BYTES)
    write_bytes(key, node->data, node_bytes(node));
  else
    write_u64(key, (uintptr_t)node->data);
}

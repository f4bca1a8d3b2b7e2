// Attributes, and the values of nodes in the types and shapes that the ops' writers ask for.
#include <string.h>

#include "export/graphdef/graphdef.h"

int64_t frozen_type_number(kiln_type type) {
  static const int8_t numbers[] = {
      [KILN_FLOAT32] = TF_FLOAT, [KILN_FLOAT64] = TF_DOUBLE, [KILN_INT8] = TF_INT8,   [KILN_UINT8] = TF_UINT8,
      [KILN_INT16] = TF_INT16,   [KILN_UINT16] = TF_UINT16,  [KILN_INT32] = TF_INT32, [KILN_UINT32] = TF_UINT32,
      [KILN_INT64] = TF_INT64,   [KILN_UINT64] = TF_UINT64,  [KILN_BOOL] = TF_BOOL};
  return numbers[type];
}

Entry *frozen_type(Entry *entry, const char *name, kiln_type type) {
  tf_write_integer(&entry->attributes, name, TF_ATTR_TYPE, frozen_type_number(type));
  return entry;
}

Entry *frozen_integer(Entry *entry, const char *name, int64_t value) {
  tf_write_integer(&entry->attributes, name, TF_ATTR_INTEGER, value);
  return entry;
}

Entry *frozen_flag(Entry *entry, const char *name, bool value) {
  tf_write_integer(&entry->attributes, name, TF_ATTR_BOOL, value);
  return entry;
}

Entry *frozen_text(Entry *entry, const char *name, const char *value) {
  tf_write_text(&entry->attributes, name, (Span){(const uint8_t *)value, strlen(value)});
  return entry;
}

Entry *frozen_value(Frozen *frozen, const Node *node, kiln_type type) {
  Typed *value = &frozen->values[node->index];
  if (node->op == OP_CONSTANT && (!value->entry || value->type != type))
    *value = (Typed){emit_node_constant(&frozen->emitter, node, type, NULL), type};
  if (value->type == type) return value->entry;
  return frozen_type(frozen_type(EMIT(&frozen->emitter, "Cast", value->entry), "SrcT", value->type), "DstT", type);
}

Entry *frozen_integers(Frozen *frozen, const int64_t *values, int count) {
  return emit_vector(&frozen->emitter, KILN_INT32, values, count);
}

static Entry *batch_size(Frozen *frozen) {
  Emitter *emitter = &frozen->emitter;
  for (size_t i = 0; !frozen->batch && i < frozen->graph->inputs.count; i++) {
    const Node *input = frozen->graph->inputs.items[i].node;
    if (!input->shape.batched) continue;
    const Typed value = frozen->values[input->index];
    Entry *size = FROZEN(frozen, "Size", value.type, value.entry);
    frozen->batch =
        FROZEN(frozen, "FloorDiv", KILN_INT32, size, emit_scalar(emitter, KILN_INT32, (double)node_elements(input)));
  }
  return frozen->batch;
}

Entry *frozen_sizes(Frozen *frozen, Shape shape) {
  if (!shape.batched) return frozen_integers(frozen, shape.dims, shape.rank);
  Entry *sizes[MAX_RANK];
  for (int axis = 0; axis < shape.rank; axis++) {
    sizes[axis] = emit_scalar(&frozen->emitter, KILN_INT32, (double)shape.dims[axis]);
    if (shape_is_batched(&shape, axis))
      sizes[axis] = FROZEN(frozen, "Mul", KILN_INT32, batch_size(frozen), sizes[axis]);
  }
  return frozen_integer(frozen_type(emit_op(&frozen->emitter, "Pack", sizes, shape.rank), "T", KILN_INT32), "N",
                        shape.rank);
}

Entry *frozen_reshape(Frozen *frozen, Entry *x, kiln_type type, Shape shape) {
  const Shape sizes = free_sizes(shape);
  return FROZEN(frozen, "Reshape", type, x, frozen_integers(frozen, sizes.dims, sizes.rank));
}

Entry *frozen_spread(Frozen *frozen, const Node *node, kiln_type type, Shape shape) {
  Entry *x = frozen_value(frozen, node, type);
  return shape_equal(&node->shape, &shape) ? x : FROZEN(frozen, "BroadcastTo", type, x, frozen_sizes(frozen, shape));
}

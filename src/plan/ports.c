// Describes ports, and allocates for them.
#include "plan/ports.h"

kiln_shape public_shape(const Shape *shape, int64_t samples) {
  kiln_shape result = {.rank = shape->rank};
  for (int axis = 0; axis < shape->rank; axis++) {
    result.dims[axis] = shape->dims[axis];
    if (shape_is_batched(shape, axis))
      result.dims[axis] = samples == KILN_FREE ? KILN_FREE : shape->dims[axis] * samples;
  }
  return result;
}

kiln_tensor_info *ports_describe(const PortList *ports, Arena *arena) {
  kiln_tensor_info *infos = ARENA_NEW(arena, kiln_tensor_info, ports->count);
  for (size_t i = 0; infos && i < ports->count; i++) {
    const Port *port = &ports->items[i];
    infos[i] = (kiln_tensor_info){port->name, port->node->type, public_shape(&port->node->shape, KILN_FREE)};
  }
  return infos;
}

kiln_buffer *ports_allocate(const PortList *ports, int64_t samples, Arena *arena) {
  kiln_buffer *buffers = ARENA_NEW(arena, kiln_buffer, ports->count);
  for (size_t i = 0; buffers && i < ports->count; i++) {
    const Node *node = ports->items[i].node;
    const size_t copies = node->shape.batched ? (size_t)samples : 1;
    void *data = arena_array(arena, copies, node_bytes(node));
    if (!data) return NULL;
    buffers[i] =
        (kiln_buffer){data, copies * node_bytes(node), node->type, KILN_HOST, public_shape(&node->shape, samples)};
  }
  return buffers;
}

void **ports_pointers(const kiln_buffer *buffers, size_t count, Arena *arena) {
  void **pointers = buffers ? ARENA_NEW(arena, void *, count) : NULL;
  for (size_t i = 0; pointers && i < count; i++) pointers[i] = buffers[i].data;
  return pointers;
}

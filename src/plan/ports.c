// Describes ports, and allocates for them.
#include "plan/ports.h"

#include <math.h>

#include "base/numbers.h"
#include "base/types.h"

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

kiln_status port_check_numbers(const Node *port, const kiln_buffer *buffer, bool whole) {
  if (buffer->type == port->type || (port->type != KILN_INT32 && port->type != KILN_UINT8)) return KILN_OK;
  const double low = port->type == KILN_INT32 ? INT32_MIN : 0, high = port->type == KILN_INT32 ? INT32_MAX : UINT8_MAX;
  const size_t size = type_size(buffer->type), count = buffer->bytes / size;
  double values[256];
  for (size_t done = 0; done < count; done += COUNT_OF(values)) {
    const size_t run = (size_t)min64((int64_t)(count - done), COUNT_OF(values));
    elements_to_doubles(buffer->type, (const char *)buffer->data + done * size, run, values);
    for (size_t i = 0; i < run; i++) {
      if (whole && values[i] != floor(values[i]))
        return fail(KILN_ERROR_SHAPE, "element %zu is %.9g, but the engine has integers there", done + i, values[i]);
      if (!(values[i] > low - 1 && values[i] < high + 1))
        return fail(KILN_ERROR_SHAPE,
                    "element %zu is %.17g, but the engine holds it as %s; bring its numbers into the range "
                    "from %.0f to %.0f",
                    done + i, values[i], type_name(port->type), low, high);
    }
  }
  return KILN_OK;
}

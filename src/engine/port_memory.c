// Grows and frees the memory of ports.
#include "engine/port_memory.h"

#include <stdlib.h>

#include "base/numbers.h"

kiln_status port_reserve(PortMemory *port, int64_t samples) {
  size_t bytes;
  if (!checked_multiply(port->bytes, port->node->shape.batched ? samples : 1, &bytes)) return fail_memory();
  if (port->memory && bytes <= port->capacity) return KILN_OK;
  if (bytes / 2 < port->capacity) bytes = 2 * port->capacity;  // so that all the outgrown blocks are less than this one
  void *memory = heap_aligned(bytes);
  if (!memory || (port->memory && LIST_PUSH(&port->outgrown, port->memory) != KILN_OK)) {
    free(memory);
    return error_status();
  }
  port->memory = memory;
  port->capacity = bytes;
  return KILN_OK;
}

// An integer that the caller's integers cannot hold would otherwise stop at their end, and pass for a result.
kiln_status port_deliver(const PortMemory *port, void *to, size_t elements) {
  const kiln_type own = port->node->type, wanted = port->buffer.type;
  const bool may_not_fit = type_is_integer(own) && type_is_integer(wanted);
  const size_t first = may_not_fit ? elements_first_outside(own, port->memory, wanted, elements) : elements;
  if (first < elements)
    return fail(KILN_ERROR_SHAPE, "it holds %s, which does not fit a buffer of %s; give one of %s",
                element_text(own, (const char *)port->memory + first * type_size(own)).text, type_name(wanted),
                type_name(own));
  elements_convert(own, port->memory, wanted, to, elements);
  return KILN_OK;
}

void port_free(PortMemory *port) {
  for (size_t i = 0; i < port->outgrown.count; i++) free(port->outgrown.items[i]);
  free(port->outgrown.items);
  free(port->memory);
}

void bind_port_memories(const PortList *ports, PortMemory *memories) {
  for (size_t i = 0; i < ports->count; i++) {
    memories[i].node = ports->items[i].node;
    memories[i].bytes = node_bytes(memories[i].node);
  }
}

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

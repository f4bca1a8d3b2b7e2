// The host memory that a context keeps for one port.
#ifndef KILN_ENGINE_PORT_MEMORY_H
#define KILN_ENGINE_PORT_MEMORY_H

#include "backends/backend.h"

typedef struct PortMemory {
  const Node *node;  // at the context's current sizes
  size_t bytes;      // for one sample, or in all if the port has no batch
  // Room for conversion and for state, and what a caller with no buffer for an output receives. It starts with as many
  // samples as the engine was built for, and grows when a run needs more.
  void *memory;
  size_t capacity;
  LIST(void *) outgrown;  // earlier blocks, to which a caller's buffer may still point
  kiln_buffer buffer;     // the caller's, during a run
  Source source;          // what a backend that pipelines is told of that buffer,
  PixelRecipe recipe;     // and of its pixels
} PortMemory;

// Makes room for so many samples at the port's current sizes.
kiln_status port_reserve(PortMemory *port, int64_t samples);
// Converts so many elements of an output from the port's memory to the type of its buffer.
kiln_status port_deliver(const PortMemory *port, void *to, size_t elements);
void port_free(PortMemory *port);
// Gives each port the sizes that it has in a bound graph. Its memory stays as it is.
void bind_port_memories(const PortList *ports, PortMemory *memories);

#endif

// A graph's ports as the public API sees them, and host memory for them.
#ifndef KILN_PLAN_PORTS_H
#define KILN_PLAN_PORTS_H

#include "graph/graph.h"

// The ports that callers feed and receive: all but the state.
static inline int32_t ports_fed(const Graph *graph) { return (int32_t)graph->inputs.count - graph->state_count; }
static inline int32_t ports_received(const Graph *graph) { return (int32_t)graph->outputs.count - graph->state_count; }

// `samples` may be KILN_FREE, and a free size becomes that.
kiln_shape public_shape(const Shape *shape, int64_t samples);
// The ports' names are borrowed, and there are no labels.
kiln_tensor_info *ports_describe(const Graph *graph, const PortList *ports, Arena *arena);
// Names each axis that public_shape leaves free, as a kiln_tensor_info does.
kiln_status name_free_axes(const SizeTable *sizes, const Shape *shape, Arena *arena, const char *names[MAX_RANK]);
// A zeroed host buffer for each port, in the port's own type.
kiln_buffer *ports_allocate(const PortList *ports, int64_t samples, Arena *arena);
// Buffers for a run's outputs. `bound` is `graph` at the run's sizes. An output whose size depends on the data is left
// without memory, so that each run gives it the context's, and its true shape.
kiln_buffer *ports_allocate_outputs(const Graph *graph, const Graph *bound, int64_t samples, Arena *arena);
int64_t buffer_elements(const kiln_buffer *buffer);
bool buffer_shapes_equal(const kiln_buffer *a, const kiln_buffer *b);
// The buffers' data, as the reference takes it.
void **ports_pointers(const kiln_buffer *buffers, size_t count, Arena *arena);
// Checks that a buffer's numbers, of which `bytes` are used, keep their meaning in an integer port. Unless they must be
// `whole`, they may lose a fraction.
kiln_status port_check_numbers(const Node *port, const kiln_buffer *buffer, bool whole);

#endif

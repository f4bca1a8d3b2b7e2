// Describes ports, and allocates for them.
#include "plan/ports.h"

#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"
#include "base/types.h"
#include "graph/counts.h"

kiln_shape public_shape(const Shape *shape, int64_t samples) {
  kiln_shape result = {.rank = shape->rank};
  for (int axis = 0; axis < shape->rank; axis++) {
    result.dims[axis] = shape->dims[axis];
    if (size_is_free(shape->dims[axis]))
      result.dims[axis] = KILN_FREE;
    else if (shape_is_batched(shape, axis))
      result.dims[axis] = samples == KILN_FREE ? KILN_FREE : shape->dims[axis] * samples;
  }
  return result;
}

static const char *name_size(const SizeTable *sizes, Dim dim, Arena *arena) {
  const int32_t symbol = size_symbol_number(sizes, dim.size);
  const SizeText formula = size_text(sizes, dim.size);
  if (!dim.batched) return arena_string(arena, symbol >= 0 ? sizes->names[symbol] : formula.text);
  if (dim.size == 1) return "N";
  return arena_printf(arena, size_is_free(dim.size) && symbol < 0 ? "N * (%s)" : "N * %s", formula.text);
}

kiln_status name_free_axes(const SizeTable *sizes, const Shape *shape, Arena *arena, const char *names[MAX_RANK]) {
  for (int axis = 0; axis < shape->rank; axis++) {
    const Dim dim = shape_dim(shape, axis);
    if ((dim.batched || size_is_free(dim.size)) && !(names[axis] = name_size(sizes, dim, arena))) return error_status();
  }
  return KILN_OK;
}

kiln_tensor_info *ports_describe(const Graph *graph, const PortList *ports, Arena *arena) {
  kiln_tensor_info *infos = ARENA_NEW(arena, kiln_tensor_info, ports->count);
  for (size_t i = 0; infos && i < ports->count; i++) {
    const Node *node = ports->items[i].node;
    kiln_tensor_info *info = &infos[i];
    *info = (kiln_tensor_info){ports->items[i].name, node->type, public_shape(&node->shape, KILN_FREE),
                               .batched = node->shape.batched != 0};
    for (int axis = 0; axis < node->shape.rank; axis++)
      info->data_dependent_axes |= (uint64_t)size_depends_on_data(graph->sizes, node->shape.dims[axis]) << axis;
    if (name_free_axes(graph->sizes, &node->shape, arena, info->size_names) != KILN_OK) return NULL;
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

kiln_buffer *ports_allocate_outputs(const Graph *graph, const Graph *bound, int64_t samples, Arena *arena) {
  kiln_buffer *buffers = ARENA_NEW(arena, kiln_buffer, graph->outputs.count);
  for (size_t i = 0; buffers && i < graph->outputs.count; i++) {
    const Node *node = graph->outputs.items[i].node;
    const kiln_buffer *own = &(kiln_buffer){NULL, 0, node->type, KILN_HOST};
    if (!shape_depends_on_data(graph->sizes, &node->shape))
      own = ports_allocate(&(PortList){&bound->outputs.items[i], 1}, samples, arena);
    if (!own) return NULL;
    buffers[i] = *own;
  }
  return buffers;
}

int64_t buffer_elements(const kiln_buffer *buffer) {
  int64_t elements = 1;
  for (int axis = 0; axis < buffer->shape.rank; axis++) elements *= buffer->shape.dims[axis];
  return elements;
}

bool buffer_shapes_equal(const kiln_buffer *a, const kiln_buffer *b) {
  bool equal = a->shape.rank == b->shape.rank;
  for (int axis = 0; equal && axis < a->shape.rank; axis++) equal = a->shape.dims[axis] == b->shape.dims[axis];
  return equal;
}

void **ports_pointers(const kiln_buffer *buffers, size_t count, Arena *arena) {
  void **pointers = buffers ? ARENA_NEW(arena, void *, count) : NULL;
  for (size_t i = 0; pointers && i < count; i++) pointers[i] = buffers[i].data;
  return pointers;
}

static kiln_status check_whole(const kiln_buffer *buffer, size_t count) {
  double values[256];
  for (size_t done = 0; done < count; done += COUNT_OF(values)) {
    const size_t run = (size_t)min64((int64_t)(count - done), COUNT_OF(values));
    elements_to_doubles(buffer->type, (const char *)buffer->data + done * type_size(buffer->type), run, values);
    for (size_t i = 0; i < run; i++)
      if (values[i] != floor(values[i]))
        return fail(KILN_ERROR_SHAPE, "element %zu is %.9g, but the engine has integers there", done + i, values[i]);
  }
  return KILN_OK;
}

kiln_status port_check_numbers(const Node *port, const kiln_buffer *buffer, bool whole) {
  if (!node_is_integer(port)) return KILN_OK;
  const size_t size = type_size(buffer->type), count = buffer->bytes / size;
  if (whole && type_is_real(buffer->type)) TRY(check_whole(buffer, count));
  const size_t first = elements_first_outside(buffer->type, buffer->data, port->type, count);
  if (first == count) return KILN_OK;
  const TypeTraits *held = type_traits(port->type);
  return fail(KILN_ERROR_SHAPE,
              "element %zu is %s, but the engine holds it as %s; bring its numbers into the range from %" PRId64
              " to %" PRIu64,
              first, element_text(buffer->type, (const char *)buffer->data + first * size).text, held->name,
              held->least, held->greatest);
}

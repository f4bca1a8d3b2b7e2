// Checks a caller's buffers against an engine's ports.
#include "base/numbers.h"
#include "base/types.h"
#include "engine/context.h"
#include "preprocess/arrays.h"

#define MOST_SAMPLES INT64_C(0x7fffffff)

static ShapeText given_text(const kiln_shape *given) {
  Shape shape = {.rank = given->rank};
  for (int axis = 0; axis < given->rank; axis++) shape.dims[axis] = given->dims[axis];
  return shape_text(&shape);
}

static bool size_fits(Size wanted, int64_t given) { return size_is_free(wanted) || given == wanted; }

static const char *shape_hint(const Shape *port, const kiln_shape *given, bool rest_fits) {
  const int64_t *want = port->dims, *got = given->dims;
  if (rest_fits) return port->batched ? "give whole samples" : "its batch is fixed, and --shape builds it for another";
  if (port->rank == 4 && given->rank == 4 && got[1] == want[3] && size_fits(want[1], got[2]) &&
      size_fits(want[2], got[3]))
    return "move the data's channels last, or build with --input-layout nchw";
  return "reshape or resize the data, or build with --shape if the model leaves those sizes free";
}

static kiln_status check_shape(const SizeTable *sizes, const Shape *port, const kiln_shape *given) {
  if (given->rank < 0 || given->rank > MAX_RANK) return fail(KILN_ERROR_ARGUMENT, "its rank is %d", given->rank);
  bool rest_fits = given->rank == port->rank;
  for (int axis = 1; rest_fits && axis < port->rank; axis++) rest_fits = size_fits(port->dims[axis], given->dims[axis]);
  if (rest_fits && port->rank == 0) return KILN_OK;
  const int64_t first = given->dims[0];
  if (rest_fits && (port->batched ? first >= 0 && first <= MOST_SAMPLES && first % port->dims[0] == 0
                                  : size_fits(port->dims[0], first)))
    return KILN_OK;
  return fail(KILN_ERROR_SHAPE, "the data is %s, but the engine takes %s; %s", given_text(given).text,
              shape_text_in(sizes, port).text, shape_hint(port, given, rest_fits));
}

// `givers` has the name of the input that each symbol has been read from, or NULL.
static kiln_status read_symbols(const SizeTable *sizes, const Port *port, const kiln_shape *given, const char **givers,
                                SymbolValues *symbols) {
  for (int axis = 0; axis < given->rank; axis++) {
    const int32_t symbol = size_symbol_number(sizes, port->node->shape.dims[axis]);
    if (symbol < 0) continue;
    const long long value = given->dims[axis];
    const int least = (int)size_least(sizes, port->node->shape.dims[axis]);
    if (value < least || value > INT32_MAX)
      return fail(KILN_ERROR_SHAPE, "%s is %lld, but a free size must be from %d to %d", sizes->names[symbol], value,
                  least, INT32_MAX);
    if (givers[symbol] && value != symbols->of[symbol])
      return fail(KILN_ERROR_SHAPE, "%s is %lld on axis %d, but %lld in input %s, and the two must be equal",
                  sizes->names[symbol], value, axis, (long long)symbols->of[symbol], givers[symbol]);
    givers[symbol] = port->name;
    symbols->of[symbol] = value;
  }
  return KILN_OK;
}

kiln_status buffers_read_sizes(const kiln_engine *engine, const kiln_buffer *inputs, int32_t count, RunSizes *sizes) {
  if (count != engine->input_count || (count && !inputs))
    return fail(KILN_ERROR_ARGUMENT, "the engine has %d input%s, but %d came", engine->input_count,
                engine->input_count == 1 ? "" : "s", inputs ? count : 0);
  const char *givers[MAX_SYMBOLS] = {0};
  *sizes = (RunSizes){1, engine->unit_sizes};
  for (int i = 0; i < count; i++) {
    const Port *port = &engine->plan.graph->inputs.items[i];
    const Shape *shape = &port->node->shape;
    if (check_shape(&engine->sizes, shape, &inputs[i].shape) != KILN_OK ||
        (engine->has_free_sizes &&
         read_symbols(&engine->sizes, port, &inputs[i].shape, givers, &sizes->symbols) != KILN_OK))
      return error_context("input %s", port->name);
    if (!shape->batched) continue;
    const int64_t held = inputs[i].shape.dims[0] / shape->dims[0];
    if (givers[BATCH_SYMBOL] && held != sizes->samples)
      return fail(KILN_ERROR_SHAPE, "input %s has %lld samples, but input %s has %lld", port->name, (long long)held,
                  givers[BATCH_SYMBOL], (long long)sizes->samples);
    givers[BATCH_SYMBOL] = port->name;
    sizes->samples = held;
  }
  return KILN_OK;
}

static kiln_status check_place(const kiln_engine *engine, const Node *port, const kiln_buffer *buffer) {
  if (buffer->place == KILN_HOST) return KILN_OK;
  if (buffer->place != KILN_DEVICE) return fail(KILN_ERROR_ARGUMENT, "unknown place %d", (int)buffer->place);
  if (!engine->device.has_own_memory)
    return fail(KILN_ERROR_ARGUMENT, "the buffer is in device memory, but the engine runs on the %s",
                engine->device.name);
  if (port->op == OP_INPUT && array_is_pixels(&engine->plan.preprocess, port, buffer->type))
    return fail(KILN_ERROR_SHAPE,
                "an array of pixels is scaled only from host memory; pass 8-bit pixels on the device as a frame "
                "(kiln_context_run_frame, or predict_frame in Python), or scale them and pass %s",
                type_name(port->type));
  if (buffer->type != port->type)
    return fail(KILN_ERROR_SHAPE, "a device buffer must be %s, and this is %s", type_name(port->type),
                type_name(buffer->type));
  if ((uintptr_t)buffer->data % type_size(port->type))
    return fail(KILN_ERROR_ARGUMENT, "a device buffer must be aligned to its elements");
  return KILN_OK;
}

kiln_status buffers_check_memory(const kiln_engine *engine, const Node *port, const kiln_buffer *buffer,
                                 int64_t samples, size_t *bytes) {
  if (!type_is_known(buffer->type)) return fail(KILN_ERROR_ARGUMENT, "unknown type %d", (int)buffer->type);
  TRY(check_place(engine, port, buffer));
  const int64_t elements = node_elements(port) * (port->shape.batched ? samples : 1);
  if (!checked_multiply(elements, type_size(buffer->type), bytes) || *bytes > buffer->bytes)
    return fail(KILN_ERROR_ARGUMENT, "the buffer has %zu bytes, too few for %lld elements of %s", buffer->bytes,
                (long long)elements, type_name(buffer->type));
  return buffer->data || !*bytes ? KILN_OK : fail(KILN_ERROR_ARGUMENT, "the buffer's data is NULL");
}

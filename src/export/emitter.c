// Collects a file's ops and constants, and names them.
#include "export/emitter.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/types.h"

Entry *emitter_fail(Emitter *emitter) {
  if (emitter->status == KILN_OK) emitter->status = error_status();
  return &emitter->blank;
}

void *emitter_array(Emitter *emitter, size_t count, size_t size) {
  void *array = arena_array(&emitter->arena, count, size);
  if (!array) emitter_fail(emitter);
  return array;
}

Entry *emit_op(Emitter *emitter, const char *op, Entry *const *inputs, int count) {
  if (emitter->status != KILN_OK) return &emitter->blank;
  Entry *entry = ARENA_NEW(&emitter->arena, Entry, 1), **copy = ARENA_NEW(&emitter->arena, Entry *, count + 1);
  if (!entry || !copy || LIST_PUSH(&emitter->entries, entry)) return emitter_fail(emitter);
  for (int i = 0; i < count; i++) copy[i] = inputs[i];
  *entry = (Entry){op, NULL, copy, count, .layer = emitter->layer};
  return entry;
}

Entry *emitter_result(Emitter *emitter, Entry *entry, int index) {
  return entry->results[index] = EMIT(emitter, NULL, entry);
}

// The elements are left to the caller.
static Entry *add_constant(Emitter *emitter, kiln_type type, Shape shape, uint8_t **elements) {
  const size_t count = (size_t)shape_elements(&shape);
  Entry *entry = emit_op(emitter, NULL, NULL, 0);
  entry->type = type;
  entry->shape = shape;
  *elements = emitter_array(emitter, count + 1, type_size(type));
  entry->data = (Span){*elements, count * type_size(type)};
  return entry;
}

Entry *emit_constant(Emitter *emitter, kiln_type type, Shape shape, kiln_type from, const void *values) {
  uint8_t *elements;
  Entry *entry = add_constant(emitter, type, shape, &elements);
  if (elements) elements_convert(from, values, type, elements, (size_t)shape_elements(&shape));
  return entry;
}

Entry *emit_scalar(Emitter *emitter, kiln_type type, double value) {
  return emit_constant(emitter, type, SCALAR_SHAPE, KILN_FLOAT64, &value);
}

Entry *emit_vector(Emitter *emitter, kiln_type type, const int64_t *values, int count) {
  return emit_constant(emitter, type, SHAPE(count), KILN_INT64, values);
}

static void gather_in_order(const Shape *from, const int32_t *order, size_t size, const uint8_t *source,
                            uint8_t *target) {
  int64_t strides[MAX_RANK], index[MAX_RANK] = {0}, offset = 0;
  shape_strides(from, strides);
  for (int64_t left = shape_elements(from); left > 0; left--, target += size) {
    memcpy(target, source + (size_t)offset * size, size);
    for (int axis = from->rank - 1; axis >= 0; axis--) {
      offset += strides[order[axis]];
      if (++index[axis] < from->dims[order[axis]]) break;
      offset -= index[axis] * strides[order[axis]];
      index[axis] = 0;
    }
  }
}

Entry *emit_node_constant(Emitter *emitter, const Node *constant, kiln_type type, const int32_t *order) {
  enum { CHUNK = 1024 };
  const size_t count = (size_t)node_elements(constant), size = type_size(type);
  Shape shape = {constant->shape.rank};
  for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = constant->shape.dims[order ? order[axis] : axis];
  uint8_t *elements;
  Entry *entry = add_constant(emitter, type, shape, &elements);
  uint8_t *converted = order && elements ? heap_aligned(count * size + 1) : elements;
  if (!converted) return emitter_fail(emitter);
  for (size_t first = 0; first < count; first += CHUNK) {
    double reals[CHUNK];
    int64_t integers[CHUNK];
    const size_t length = count - first < CHUNK ? count - first : CHUNK;
    if (node_is_real(constant) || type_is_real(type)) {
      node_load(constant, constant->data, first, length, reals);
      elements_from_doubles(type, reals, length, converted + first * size);
    } else {
      elements_to_integers(constant->type, (const char *)constant->data + first * type_size(constant->type), length,
                           integers);
      elements_from_integers(type, integers, length, converted + first * size);
    }
  }
  if (converted == elements) return entry;
  gather_in_order(&constant->shape, order, size, converted, elements);
  free(converted);
  return entry;
}

// ---- Names

static const char *claim(Emitter *emitter, const char *name) {
  size_t *repeats = name ? table_get(&emitter->names, name) : NULL;
  const char *claimed = name;
  while (claimed && table_get(&emitter->names, claimed))
    claimed = arena_printf(&emitter->arena, "%s_%zu", name, ++*repeats);
  repeats = claimed ? ARENA_NEW(&emitter->arena, size_t, 1) : NULL;
  if (repeats && table_set(&emitter->names, claimed, repeats) == KILN_OK) return claimed;
  emitter_fail(emitter);
  return "";
}

const char *emitter_plain_name(Emitter *emitter, const char *name) {
  char *plain = name ? arena_printf(&emitter->arena, "%s%s", isalnum((unsigned char)*name) ? "" : "n", name) : NULL;
  for (char *c = plain; c && *c; c++)
    if (*c & 0x80 || (!isalnum((unsigned char)*c) && !strchr("_./-", *c))) *c = '_';
  return plain;
}

const char *emitter_claim_port(Emitter *emitter, Graph *graph, Port *port, const char *name) {
  const char *claimed = arena_string(&graph->arena, claim(emitter, name));
  if (!claimed) emitter_fail(emitter);
  return claimed ? port->name = claimed : "";
}

bool emitter_is_input_of_same_name(const Entry *value, const Port *output) {
  return value->name && value->op && !value->input_count && strcmp(value->name, output->name) == 0;
}

Entry *emit_output(Emitter *emitter, Entry *entry, const char *name) {
  if (entry->name || !entry->op) entry = EMIT(emitter, "Identity", entry);
  entry->name = name;
  entry->needed = entry->is_output = true;
  return entry;
}

kiln_status emitter_finish(Emitter *emitter) {
  for (size_t i = emitter->entries.count; i-- > 0;) {
    const Entry *entry = emitter->entries.items[i];
    for (int k = 0; entry->needed && k < entry->input_count; k++)
      if (entry->inputs[k]) entry->inputs[k]->needed = true;
  }
  for (size_t i = 0; i < emitter->entries.count && emitter->status == KILN_OK; i++) {
    Entry *entry = emitter->entries.items[i];
    if (writer_status(&entry->attributes) != KILN_OK) emitter_fail(emitter);
    if (!entry->needed || entry->name) continue;
    const char *what = entry->op ? entry->op : entry->input_count ? "result" : "constant";
    const char *name = arena_printf(&emitter->arena, "%.200s/%s", entry->layer ? entry->layer : "kiln", what);
    entry->name = claim(emitter, emitter_plain_name(emitter, name));
  }
  return emitter->status;
}

void emitter_free(Emitter *emitter) {
  for (size_t i = 0; i < emitter->entries.count; i++) writer_free(&emitter->entries.items[i]->attributes);
  writer_free(&emitter->blank.attributes);
  free(emitter->entries.items);
  table_free(&emitter->names);
  arena_free(&emitter->arena);
}

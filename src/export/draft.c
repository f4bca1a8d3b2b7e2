// Collects a file's ops and constants, and names them.
#include "export/draft.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/types.h"

Entry *draft_fail(Draft *draft) {
  if (draft->status == KILN_OK) draft->status = error_status();
  return &draft->blank;
}

void *draft_array(Draft *draft, size_t count, size_t size) {
  void *array = arena_array(&draft->arena, count, size);
  if (!array) draft_fail(draft);
  return array;
}

Entry *draft_op(Draft *draft, const char *op, Entry *const *inputs, int count) {
  if (draft->status != KILN_OK) return &draft->blank;
  Entry *entry = ARENA_NEW(&draft->arena, Entry, 1), **copy = ARENA_NEW(&draft->arena, Entry *, count + 1);
  if (!entry || !copy || LIST_PUSH(&draft->entries, entry)) return draft_fail(draft);
  for (int i = 0; i < count; i++) copy[i] = inputs[i];
  *entry = (Entry){op, NULL, copy, count, .layer = draft->layer};
  return entry;
}

Entry *draft_result(Draft *draft, Entry *entry, int index) { return entry->results[index] = DRAFT(draft, NULL, entry); }

// The elements are left to the caller.
static Entry *add_constant(Draft *draft, kiln_type type, Shape shape, uint8_t **elements) {
  const size_t count = (size_t)shape_elements(&shape);
  Entry *entry = draft_op(draft, NULL, NULL, 0);
  entry->type = type;
  entry->shape = shape;
  *elements = draft_array(draft, count + 1, type_size(type));
  entry->data = (Span){*elements, count * type_size(type)};
  return entry;
}

Entry *draft_constant(Draft *draft, kiln_type type, Shape shape, kiln_type from, const void *values) {
  uint8_t *elements;
  Entry *entry = add_constant(draft, type, shape, &elements);
  if (elements) elements_convert(from, values, type, elements, (size_t)shape_elements(&shape));
  return entry;
}

Entry *draft_scalar(Draft *draft, kiln_type type, double value) {
  return draft_constant(draft, type, SCALAR_SHAPE, KILN_FLOAT64, &value);
}

Entry *draft_vector(Draft *draft, kiln_type type, const int64_t *values, int count) {
  return draft_constant(draft, type, SHAPE(count), KILN_INT64, values);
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

Entry *draft_node_constant(Draft *draft, const Node *constant, kiln_type type, const int32_t *order) {
  enum { CHUNK = 1024 };
  const size_t count = (size_t)node_elements(constant), size = type_size(type);
  Shape shape = {constant->shape.rank};
  for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = constant->shape.dims[order ? order[axis] : axis];
  uint8_t *elements;
  Entry *entry = add_constant(draft, type, shape, &elements);
  uint8_t *converted = order && elements ? heap_aligned(count * size + 1) : elements;
  if (!converted) return draft_fail(draft);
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

static const char *claim(Draft *draft, const char *name) {
  size_t *repeats = name ? table_get(&draft->names, name) : NULL;
  const char *claimed = name;
  while (claimed && table_get(&draft->names, claimed))
    claimed = arena_printf(&draft->arena, "%s_%zu", name, ++*repeats);
  repeats = claimed ? ARENA_NEW(&draft->arena, size_t, 1) : NULL;
  if (repeats && table_set(&draft->names, claimed, repeats) == KILN_OK) return claimed;
  draft_fail(draft);
  return "";
}

const char *draft_plain_name(Draft *draft, const char *name) {
  char *plain = name ? arena_printf(&draft->arena, "%s%s", isalnum((unsigned char)*name) ? "" : "n", name) : NULL;
  for (char *c = plain; c && *c; c++)
    if (*c & 0x80 || (!isalnum((unsigned char)*c) && !strchr("_./-", *c))) *c = '_';
  return plain;
}

const char *draft_claim_port(Draft *draft, Graph *graph, Port *port, const char *name) {
  const char *claimed = arena_string(&graph->arena, claim(draft, name));
  if (!claimed) draft_fail(draft);
  return claimed ? port->name = claimed : "";
}

bool draft_is_input_of_same_name(const Entry *value, const Port *output) {
  return value->name && value->op && !value->input_count && strcmp(value->name, output->name) == 0;
}

Entry *draft_output(Draft *draft, Entry *entry, const char *name) {
  if (entry->name || !entry->op) entry = DRAFT(draft, "Identity", entry);
  entry->name = name;
  entry->needed = true;
  return entry;
}

kiln_status draft_finish(Draft *draft) {
  for (size_t i = draft->entries.count; i-- > 0;) {
    const Entry *entry = draft->entries.items[i];
    for (int k = 0; entry->needed && k < entry->input_count; k++)
      if (entry->inputs[k]) entry->inputs[k]->needed = true;
  }
  for (size_t i = 0; i < draft->entries.count && draft->status == KILN_OK; i++) {
    Entry *entry = draft->entries.items[i];
    if (writer_status(&entry->attributes) != KILN_OK) draft_fail(draft);
    if (!entry->needed || entry->name) continue;
    const char *what = entry->op ? entry->op : entry->input_count ? "result" : "constant";
    const char *name = arena_printf(&draft->arena, "%.200s/%s", entry->layer ? entry->layer : "kiln", what);
    entry->name = claim(draft, draft_plain_name(draft, name));
  }
  return draft->status;
}

void draft_free(Draft *draft) {
  for (size_t i = 0; i < draft->entries.count; i++) writer_free(&draft->entries.items[i]->attributes);
  writer_free(&draft->blank.attributes);
  free(draft->entries.items);
  table_free(&draft->names);
  arena_free(&draft->arena);
}

// A graph in a plan. Ops, attributes and choices go by the op table's names, so that the table may grow and be
// reordered.
#include <stdlib.h>
#include <string.h>

#include "base/types.h"
#include "graph/op_table.h"
#include "plan/sections.h"

enum { WORD = 4, TEXT_BYTES = 5 };

static uint32_t field_word(const Attributes *attributes, const Field *field, int i) {
  uint32_t word;
  memcpy(&word, (const char *)attributes + field->offset + (size_t)i * WORD, WORD);
  return word;
}

// Zeros at the end of a number field are left out, and so an attribute that is added later costs older readers nothing
// unless it is used.
static int stored_words(const Attributes *attributes, const Field *field) {
  int count = field->count;
  while (field->kind != FIELD_CHOICE && count > 0 && field_word(attributes, field, count - 1) == 0) count--;
  return count;
}

static void write_attributes(const Node *node, Writer *writer) {
  for (const Field *field = op_info(node->op)->fields; field && field->name; field++) {
    const int count = stored_words(&node->as, field);
    if (!count) continue;
    write_text(writer, field->name);
    write_u32(writer, (uint32_t)count);
    for (int i = 0; i < count; i++) {
      const uint32_t word = field_word(&node->as, field, i);
      if (field->kind == FIELD_CHOICE)
        write_text(writer, field->choice((int)word));
      else
        write_u32(writer, word);
    }
  }
  write_text(writer, "");
}

static kiln_status write_node(const Node *node, Writer *writer, Sections *sections) {
  write_text(writer, op_info(node->op)->name);
  write_text(writer, node->layer);
  write_text(writer, node->result_of);
  write_u32(writer, node->type);
  write_u32(writer, (uint32_t)node->shape.rank);
  write_u32(writer, node->shape.batched);
  for (int axis = 0; axis < node->shape.rank; axis++) write_u64(writer, (uint64_t)node->shape.dims[axis]);
  write_u32(writer, (uint32_t)node->input_count);
  for (int i = 0; i < node->input_count; i++) write_u32(writer, (uint32_t)node->inputs[i]->index);
  write_attributes(node, writer);
  write_u32(writer, (uint32_t)node->quantization.scale_count);
  for (int i = 0; i < node->quantization.scale_count; i++) write_float(writer, node->quantization.scales[i]);
  write_u32(writer, (uint32_t)node->quantization.zero_point);
  if (node->op != OP_CONSTANT) return KILN_OK;
  write_u32(writer, (uint32_t)sections->count);
  return sections_add(sections, "DATA", (Span){node->data, node_bytes(node)});
}

static void write_ports(const PortList *ports, Writer *writer) {
  write_u32(writer, (uint32_t)ports->count);
  for (size_t i = 0; i < ports->count; i++) {
    write_text(writer, ports->items[i].name);
    write_u32(writer, (uint32_t)ports->items[i].node->index);
    write_u32(writer, ports->items[i].declared_type);
  }
}

kiln_status graph_section_write(const Graph *graph, Writer *writer, Sections *sections) {
  write_u32(writer, (uint32_t)graph->nodes.count);
  for (size_t i = 0; i < graph->nodes.count; i++) TRY(write_node(graph->nodes.items[i], writer, sections));
  write_ports(&graph->inputs, writer);
  write_ports(&graph->outputs, writer);
  write_u32(writer, (uint32_t)graph->state_count);
  return KILN_OK;
}

static kiln_status fail_damaged(void) { return fail(KILN_ERROR_FORMAT, PLAN_DAMAGED, "its graph"); }

static kiln_status fail_unknown(const Reader *reader, const char *what, const char *name) {
  return reader->failed ? fail_damaged() : fail(KILN_ERROR_UNSUPPORTED, PLAN_TOO_NEW, what, name);
}

static kiln_status read_op(Reader *reader, Op *op) {
  const char *name = read_text(reader);
  for (int candidate = 0; candidate < OP_COUNT; candidate++) {
    *op = (Op)candidate;
    if (strcmp(op_info(*op)->name, name) == 0) return KILN_OK;
  }
  return fail_unknown(reader, "op", name);
}

static kiln_status read_word(Reader *reader, const Field *field, uint32_t *word) {
  if (field->kind != FIELD_CHOICE) {
    *word = read_u32(reader);
    return KILN_OK;
  }
  const char *name = read_text(reader);
  for (*word = 0; field->choice((int)*word); ++*word)
    if (strcmp(field->choice((int)*word), name) == 0) return KILN_OK;
  return fail_unknown(reader, field->name, name);
}

static kiln_status read_attributes(Reader *reader, Node *node) {
  for (const char *name = read_text(reader); *name; name = read_text(reader)) {
    const Field *field = op_info(node->op)->fields;
    while (field && field->name && strcmp(field->name, name) != 0) field++;
    if (!field || !field->name) return fail_unknown(reader, "attribute", name);
    const int32_t count = read_count(reader, WORD);
    if (count > field->count) return fail_damaged();
    for (int i = 0; i < count; i++) {
      uint32_t word;
      TRY(read_word(reader, field, &word));
      memcpy((char *)&node->as + field->offset + (size_t)i * WORD, &word, WORD);
    }
  }
  return KILN_OK;
}

static kiln_type read_type(Reader *reader) {
  const uint32_t type = read_u32(reader);
  if (type > INT8_MAX || !type_is_known((kiln_type)type)) reader->failed = true;
  return reader->failed ? KILN_FLOAT32 : (kiln_type)type;
}

static kiln_status read_shape(Reader *reader, Shape *shape) {
  const uint32_t rank = read_u32(reader), batched = read_u32(reader);
  if (rank > MAX_RANK || batched >> rank) return fail_damaged();
  *shape = (Shape){.rank = (int32_t)rank, .batched = batched};
  for (uint32_t axis = 0; axis < rank; axis++) shape->dims[axis] = (int64_t)read_u64(reader);
  return shape_check(shape) == KILN_OK ? KILN_OK : fail_damaged();
}

static Node *read_reference(Reader *reader, const Graph *graph) {
  const uint32_t index = read_u32(reader);
  if (index >= graph->nodes.count) reader->failed = true;
  return reader->failed ? NULL : graph->nodes.items[index];
}

static kiln_status read_quantization(Reader *reader, Arena *arena, Quantization *quantization) {
  const int32_t count = read_count(reader, WORD);
  float *scales = count ? ARENA_NEW(arena, float, count) : NULL;
  if (count && !scales) return error_status();
  for (int i = 0; i < count; i++) scales[i] = read_float(reader);
  *quantization = (Quantization){scales, count, (int32_t)read_u32(reader)};
  return KILN_OK;
}

static kiln_status read_data(Reader *reader, const Sections *sections, Node *node) {
  const uint32_t index = read_u32(reader);
  if (index >= sections->count) return fail_damaged();
  const Section *section = &sections->items[index];
  node->data = section->bytes.data;
  return strcmp(section->tag, "DATA") == 0 && section->bytes.size == node_bytes(node) ? KILN_OK : fail_damaged();
}

static kiln_status read_node(Reader *reader, const Sections *sections, Graph *graph) {
  Node stored = {0};
  TRY(read_op(reader, &stored.op));
  stored.layer = read_text(reader);
  const char *result_of = read_text(reader);
  stored.type = read_type(reader);
  TRY(read_shape(reader, &stored.shape));
  stored.input_count = read_count(reader, WORD);
  stored.inputs = ARENA_NEW(&graph->arena, Node *, stored.input_count);
  if (!stored.inputs) return error_status();
  for (int i = 0; i < stored.input_count; i++) stored.inputs[i] = read_reference(reader, graph);
  TRY(read_attributes(reader, &stored));
  TRY(read_quantization(reader, &graph->arena, &stored.quantization));
  if (stored.op == OP_CONSTANT) TRY(read_data(reader, sections, &stored));
  if (reader->failed) return fail_damaged();

  Node *node = graph_add(graph, &stored);
  if (!node) return error_status();
  node->result_of = *result_of ? result_of : NULL;
  return node->type == stored.type && shape_equal(&node->shape, &stored.shape) ? KILN_OK : fail_damaged();
}

static kiln_status read_ports(Reader *reader, const Graph *graph, PortList *ports) {
  for (int32_t left = read_count(reader, TEXT_BYTES + 2 * WORD); left > 0; left--) {
    Port port = {.name = read_text(reader)};
    port.node = read_reference(reader, graph);
    port.declared_type = read_type(reader);
    if (reader->failed) return fail_damaged();
    TRY(LIST_PUSH(ports, port));
  }
  return KILN_OK;
}

static kiln_status read_graph(Reader *reader, const Sections *sections, Graph *graph) {
  for (int32_t left = read_count(reader, TEXT_BYTES); left > 0; left--) TRY(read_node(reader, sections, graph));
  TRY(read_ports(reader, graph, &graph->inputs));
  TRY(read_ports(reader, graph, &graph->outputs));
  const uint32_t states = read_u32(reader);
  if (reader->failed || states > graph->inputs.count || states >= graph->outputs.count) return fail_damaged();
  graph->state_count = (int32_t)states;

  // Saved kernels refer to nodes by position, so the order stays as it is in the file, and only the uses are counted.
  for (size_t i = 0; i < graph->nodes.count; i++) {
    Node *node = graph->nodes.items[i];
    node->index = (int32_t)i;
    node->uses = 0;
    for (int j = 0; j < node->input_count; j++) node->inputs[j]->uses++;
  }
  for (size_t i = 0; i < graph->outputs.count; i++) graph->outputs.items[i].node->uses++;
  return graph_verify(graph);
}

kiln_status graph_section_read(Reader *reader, const Sections *sections, Graph *graph) {
  const kiln_status status = read_graph(reader, sections, graph);
  if (status == KILN_OK || status == KILN_ERROR_MEMORY || status == KILN_ERROR_FORMAT) return status;
  if (status == KILN_ERROR_UNSUPPORTED && !kiln_internal_error()->needs_fixed_batch) return status;
  return fail(KILN_ERROR_FORMAT, PLAN_DAMAGED, kiln_internal_error()->message);
}

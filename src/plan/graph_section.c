// A graph in a plan. Ops go by the op table's names, so that the table may grow and be reordered.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/types.h"
#include "graph/counts.h"
#include "plan/sections.h"

enum { WORD = 4 };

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
  attributes_write(&node->as, op_info(node->op)->fields, writer);
  write_u32(writer, (uint32_t)node->quantization.scale_count);
  for (int i = 0; i < node->quantization.scale_count; i++) write_float(writer, node->quantization.scales[i]);
  write_u32(writer, (uint32_t)node->quantization.zero_point);
  for (int64_t i = 0; node->op == OP_SIZES && i < node_elements(node); i++) write_u64(writer, (uint64_t)node->sizes[i]);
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

static kiln_status fail_invalid(void) { return fail(KILN_ERROR_FORMAT, PLAN_INVALID, "its graph"); }

// Rewords what the graph's own checks recorded, which is meant for models.
static kiln_status fail_inconsistent(void) {
  const kiln_status status = error_status();
  if (status == KILN_ERROR_MEMORY || status == KILN_ERROR_LIMIT) return status;
  return fail(KILN_ERROR_FORMAT, PLAN_INVALID, kiln_internal_error()->message);
}

static kiln_status read_op(Reader *reader, Op *op) {
  const char *name = read_text(reader);
  for (int candidate = 0; candidate < OP_COUNT; candidate++) {
    *op = (Op)candidate;
    if (!op_info(*op)->never_in_plans && strcmp(op_info(*op)->name, name) == 0) return KILN_OK;
  }
  return fail_unknown(reader, "op", name);
}

static kiln_status read_type(Reader *reader, kiln_type *type) {
  const uint32_t number = read_u32(reader);
  if (number <= INT8_MAX && type_is_known((kiln_type)number)) {
    *type = (kiln_type)number;
    return KILN_OK;
  }
  char name[16];
  snprintf(name, sizeof name, "%u", number);
  return fail_unknown(reader, "element type", name);
}

static kiln_status read_shape(Reader *reader, SizeTable *sizes, Shape *shape) {
  const uint32_t rank = read_u32(reader), batched = read_u32(reader);
  if (rank > MAX_RANK || batched >> rank) return fail_invalid();
  *shape = (Shape){.rank = (int32_t)rank, .batched = batched};
  for (uint32_t axis = 0; axis < rank; axis++) shape->dims[axis] = (int64_t)read_u64(reader);
  return shape_check_free(sizes, shape) == KILN_OK ? KILN_OK : fail_inconsistent();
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

// Constants take sections in order, so that no two share their elements.
static kiln_status read_data(Reader *reader, const Sections *sections, size_t *first_free, Node *node) {
  const uint32_t index = read_u32(reader);
  if (index < *first_free || index >= sections->count) return fail_invalid();
  *first_free = (size_t)index + 1;
  const Section *section = &sections->items[index];
  node->data = section->bytes.data;
  return strcmp(section->tag, "DATA") == 0 && section->bytes.size == node_bytes(node) ? KILN_OK : fail_invalid();
}

static kiln_status read_sizes(Reader *reader, Arena *arena, Node *node) {
  const size_t count = (size_t)node_elements(node);
  if (count > reader->rest.size / sizeof(Size)) return fail_invalid();
  Size *sizes = ARENA_NEW(arena, Size, count);
  for (size_t i = 0; sizes && i < count; i++) sizes[i] = (Size)read_u64(reader);
  node->sizes = sizes;
  return sizes ? KILN_OK : error_status();
}

static kiln_status read_node(Reader *reader, const Sections *sections, size_t *first_free, Graph *graph) {
  Node stored = {0};
  TRY(read_op(reader, &stored.op));
  stored.layer = read_text(reader);
  const char *result_of = read_text(reader);
  TRY(read_type(reader, &stored.type));
  TRY(read_shape(reader, graph->sizes, &stored.shape));
  stored.input_count = read_count(reader, WORD);
  stored.inputs = ARENA_NEW(&graph->arena, Node *, stored.input_count);
  if (!stored.inputs) return error_status();
  for (int i = 0; i < stored.input_count; i++) stored.inputs[i] = read_reference(reader, graph);
  TRY(attributes_read(reader, op_info(stored.op)->fields, &stored.as));
  TRY(read_quantization(reader, &graph->arena, &stored.quantization));
  if (stored.op == OP_SIZES) TRY(read_sizes(reader, &graph->arena, &stored));
  if (stored.op == OP_CONSTANT) TRY(read_data(reader, sections, first_free, &stored));
  if (reader->failed) return fail_invalid();

  Node *node = graph_add(graph, &stored);
  if (!node) return fail_inconsistent();
  node->result_of = *result_of ? result_of : NULL;
  return node->type == stored.type && shape_equal(&node->shape, &stored.shape) ? KILN_OK : fail_invalid();
}

static kiln_status read_ports(Reader *reader, const Graph *graph, PortList *ports) {
  for (int32_t left = read_count(reader, TEXT_BYTES + 2 * WORD); left > 0; left--) {
    Port port = {.name = read_text(reader)};
    port.node = read_reference(reader, graph);
    TRY(read_type(reader, &port.declared_type));
    if (reader->failed) return fail_invalid();
    TRY(LIST_PUSH(ports, port));
  }
  return KILN_OK;
}

// Saved kernels refer to nodes by position, so the order stays as it is in the file, and graph_tidy is not called.
static kiln_status count_uses(Graph *graph) {
  Node **binders = graph_find_binders(graph);
  if (!binders) return error_status();
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const Node *node = graph->nodes.items[i];
    for (int j = 0; j < node->input_count; j++) node->inputs[j]->uses++;
    FOR_EACH_COUNT (count, graph->sizes, node)
      if (binders[count]) binders[count]->uses++;
  }
  free(binders);
  for (size_t i = 0; i < graph->outputs.count; i++) graph->outputs.items[i].node->uses++;
  for (size_t i = graph->inputs.count; i < graph->nodes.count; i++)
    if (!graph->nodes.items[i]->uses) return fail(KILN_ERROR_FORMAT, PLAN_INVALID, "no output needs one of its nodes");
  return KILN_OK;
}

kiln_status graph_section_read(Reader *reader, const Sections *sections, Graph *graph) {
  size_t first_free = 0;
  for (int32_t left = read_count(reader, TEXT_BYTES); left > 0; left--)
    TRY(read_node(reader, sections, &first_free, graph));
  TRY(read_ports(reader, graph, &graph->inputs));
  TRY(read_ports(reader, graph, &graph->outputs));
  const uint32_t states = read_u32(reader);
  if (reader->failed || states > graph->inputs.count || states >= graph->outputs.count ||
      graph->inputs.count > graph->nodes.count)
    return fail_invalid();
  graph->state_count = (int32_t)states;
  TRY(count_uses(graph));
  return graph_verify(graph) == KILN_OK ? KILN_OK : fail_inconsistent();
}

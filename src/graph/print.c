// Prints a graph, one node to a line:  %3 = conv(%0, %1, %2) size=3,3 ... : float32 Nx62x62x8  # conv2d_1
#include <string.h>

#include "base/types.h"
#include "graph/graph.h"
#include "graph/input_limits.h"
#include "graph/op_table.h"

static void print_field(const SizeTable *sizes, const Node *node, const Field *field, Writer *text) {
  const int count = field->count == MAX_RANK ? node->shape.rank : field->count;
  write_format(text, " %s=", field->name);
  for (int i = 0; i < count; i++) {
    union {
      int32_t integer;
      float real;
    } value;
    memcpy(&value, (const char *)&node->as + field->offset + i * sizeof value, sizeof value);
    if (i) write_string(text, ",");
    if (field->kind == FIELD_INTEGER) write_format(text, "%d", value.integer);
    if (field->kind == FIELD_SIZE) write_string(text, size_text(sizes, value.integer).text);
    if (field->kind == FIELD_REAL) write_format(text, "%g", value.real);
    if (field->kind == FIELD_CHOICE) write_string(text, field->choice(value.integer));
  }
}

static void print_node(const SizeTable *sizes, const Node *node, Writer *text) {
  const OpInfo *info = op_info(node->op);
  write_format(text, "%%%d = %s(", node->index, info->name);
  for (int i = 0; i < node->input_count; i++) write_format(text, "%s%%%d", i ? ", " : "", node->inputs[i]->index);
  if (node_is_constant(node) && node_elements(node) == 1) write_format(text, "%g", constant_at(node, 0));
  for (int64_t i = 0; node->op == OP_SIZES && i < node_elements(node); i++)
    write_format(text, "%s%s", i ? ", " : "", size_text(sizes, node->sizes[i]).text);
  write_string(text, ")");
  const bool has_fields = node->op != OP_INPUT || input_has_range(node) || input_has_least_peak(node);
  for (const Field *field = info->fields; has_fields && field->name; field++) print_field(sizes, node, field, text);
  write_format(text, " : %s %s", type_name(node->type), shape_text_in(sizes, &node->shape).text);
  if (node_is_quantized(node) && node->quantization.scale_count == 1)
    write_format(text, " scale=%g zero=%d", node->quantization.scales[0], node->quantization.zero_point);
  if (node->layer) write_format(text, "  # %s", node->layer);
  write_string(text, "\n");
}

void graph_print(const Graph *graph, Writer *text) {
  for (size_t i = 0; i < graph->nodes.count; i++) print_node(graph->sizes, graph->nodes.items[i], text);
  for (size_t i = 0; i < graph->outputs.count; i++)
    write_format(text, "output %s = %%%d\n", graph->outputs.items[i].name, graph->outputs.items[i].node->index);
}

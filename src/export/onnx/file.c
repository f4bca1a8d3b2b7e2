// ONNX's protobuf messages: attributes, nodes, tensors and the model.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "export/onnx/onnx.h"

static Entry *attribute(Entry *entry, const char *name, uint32_t kind, const void *values, int count) {
  Writer *writer = &entry->attributes;
  const size_t begun = proto_begin(writer, ONNX_NODE_ATTRIBUTE);
  proto_write_string(writer, ONNX_ATTRIBUTE_NAME, name);
  proto_write_integer(writer, ONNX_ATTRIBUTE_KIND, kind);
  for (int i = 0; i < count; i++) {
    if (kind == ONNX_KIND_REAL || kind == ONNX_KIND_REALS)
      proto_write_float(writer, kind + 1, ((const float *)values)[i]);
    if (kind == ONNX_KIND_INTEGER || kind == ONNX_KIND_INTEGERS)
      proto_write_integer(writer, kind + 1, ((const int64_t *)values)[i]);
    if (kind == ONNX_KIND_TEXT || kind == ONNX_KIND_TEXTS)
      proto_write_string(writer, kind + 1, ((const char *const *)values)[i]);
  }
  proto_end(writer, begun);
  return entry;
}

Entry *onnx_integer(Entry *entry, const char *name, int64_t value) {
  return attribute(entry, name, ONNX_KIND_INTEGER, &value, 1);
}
Entry *onnx_real(Entry *entry, const char *name, double value) {
  return attribute(entry, name, ONNX_KIND_REAL, &(float){(float)value}, 1);
}
Entry *onnx_text(Entry *entry, const char *name, const char *value) {
  return attribute(entry, name, ONNX_KIND_TEXT, &value, 1);
}
Entry *onnx_integers(Entry *entry, const char *name, const int64_t *values, int count) {
  return attribute(entry, name, ONNX_KIND_INTEGERS, values, count);
}
Entry *onnx_reals(Entry *entry, const char *name, const float *values, int count) {
  return attribute(entry, name, ONNX_KIND_REALS, values, count);
}
Entry *onnx_texts(Entry *entry, const char *name, const char *const *values, int count) {
  return attribute(entry, name, ONNX_KIND_TEXTS, values, count);
}

static void write_subgraphs(const Onnx *onnx, Writer *file, const OnnxFlow *flow);

static void write_node(const Onnx *onnx, Writer *file, const Entry *entry) {
  const size_t node = proto_begin(file, ONNX_GRAPH_NODE);
  const OnnxFlow *flow = entry->flow;
  int inputs = flow ? flow->own_inputs : entry->input_count, results = MOST_RESULTS;
  while (inputs && !entry->inputs[inputs - 1]) inputs--;
  while (results > 1 && !(entry->results[results - 1] && entry->results[results - 1]->needed)) results--;
  for (int i = 0; i < inputs; i++)
    proto_write_string(file, ONNX_NODE_INPUT, entry->inputs[i] ? entry->inputs[i]->name : "");
  proto_write_string(file, ONNX_NODE_OUTPUT, entry->name);
  for (int i = 1; i < results; i++)
    proto_write_string(file, ONNX_NODE_OUTPUT,
                       entry->results[i] && entry->results[i]->needed ? entry->results[i]->name : "");
  for (int i = 1; flow && i < flow->result_count; i++)
    proto_write_string(file, ONNX_NODE_OUTPUT, flow->results[i]->name);
  proto_write_string(file, ONNX_NODE_NAME, entry->name);
  proto_write_string(file, ONNX_NODE_OP, entry->op);
  write_bytes(file, entry->attributes.data, entry->attributes.size);
  if (flow) write_subgraphs(onnx, file, flow);
  proto_end(file, node);
}

// Writes the ops that the entries which `graph` wants depend on, unless an enclosing graph has them.
static void write_ops(const Onnx *onnx, Writer *file, const void *graph) {
  const Emitter *emitter = &onnx->emitter;
  LIST(Entry *) own = {0};
  for (size_t i = emitter->entries.count; i-- > 0;) {
    Entry *entry = emitter->entries.items[i];
    if (entry->wanted_by != graph || entry->is_in_scope) continue;
    file->failed |= LIST_PUSH(&own, entry) != KILN_OK;
    for (int k = 0; k < (entry->flow ? entry->flow->outer_inputs : entry->input_count); k++)
      if (entry->inputs[k]) entry->inputs[k]->wanted_by = graph;
  }
  for (size_t i = 0; i < own.count; i++) own.items[i]->is_in_scope = true;
  for (size_t i = own.count; i-- > 0;)
    if (own.items[i]->op && own.items[i]->input_count) write_node(onnx, file, own.items[i]);
  for (size_t i = 0; i < own.count; i++) own.items[i]->is_in_scope = false;
  free(own.items);
}

// Their shapes may change from one iteration to the next, and are left out.
static void write_subgraph_ports(Writer *file, uint32_t field, const OnnxPort *ports, int count) {
  for (const OnnxPort *port = ports; count > 0; port++, count--) {
    const size_t value = proto_begin(file, field);
    proto_write_string(file, ONNX_VALUE_NAME, port->entry->name);
    const size_t type = proto_begin(file, ONNX_VALUE_TYPE), tensor = proto_begin(file, ONNX_TYPE_TENSOR);
    proto_write_integer(file, ONNX_TYPE_ELEMENT, onnx_type_number(port->type));
    if (port->is_scalar) proto_end(file, proto_begin(file, ONNX_TYPE_SHAPE));
    proto_end(file, tensor);
    proto_end(file, type);
    proto_end(file, value);
  }
}

static void write_subgraphs(const Onnx *onnx, Writer *file, const OnnxFlow *flow) {
  for (const OnnxSubgraph *subgraph = flow->subgraphs; subgraph < flow->subgraphs + 2 && subgraph->attribute;
       subgraph++) {
    const size_t attribute = proto_begin(file, ONNX_NODE_ATTRIBUTE);
    proto_write_string(file, ONNX_ATTRIBUTE_NAME, subgraph->attribute);
    proto_write_integer(file, ONNX_ATTRIBUTE_KIND, ONNX_KIND_GRAPH);
    const size_t graph = proto_begin(file, ONNX_KIND_GRAPH + 1);
    proto_write_string(file, ONNX_GRAPH_NAME, subgraph->attribute);
    for (int i = 0; i < subgraph->output_count; i++) subgraph->outputs[i].entry->wanted_by = subgraph;
    write_ops(onnx, file, subgraph);
    write_subgraph_ports(file, ONNX_GRAPH_INPUT, subgraph->inputs, subgraph->input_count);
    write_subgraph_ports(file, ONNX_GRAPH_OUTPUT, subgraph->outputs, subgraph->output_count);
    proto_end(file, graph);
    proto_end(file, attribute);
  }
}

static void write_initializer(Writer *file, const Entry *entry) {
  const size_t tensor = proto_begin(file, ONNX_GRAPH_INITIALIZER);
  for (int axis = 0; axis < entry->shape.rank; axis++)
    proto_write_integer(file, ONNX_TENSOR_DIM, entry->shape.dims[axis]);
  proto_write_integer(file, ONNX_TENSOR_TYPE, onnx_type_number(entry->type));
  proto_write_string(file, ONNX_TENSOR_NAME, entry->name);
  proto_write_bytes(file, ONNX_TENSOR_DATA, entry->data);
  proto_end(file, tensor);
}

// Readers take equal names for equal sizes, so a formula that was cut short cannot serve as one.
static void write_dim(Writer *file, const SizeTable *sizes, Dim size) {
  const size_t dim = proto_begin(file, ONNX_SHAPE_DIM);
  SizeText text = size_text(sizes, size.size);
  if (strstr(text.text, "...")) snprintf(text.text, sizeof text.text, "size_%zu", size_index(size.size));
  char name[2 * sizeof text.text] = "batch";
  if (size.size != 1) snprintf(name, sizeof name, "%s%s", size.batched ? "batch_times_" : "", text.text);
  if (size.batched || size_is_free(size.size)) {
    proto_write_string(file, ONNX_DIM_NAME, name);
  } else {
    proto_write_integer(file, ONNX_DIM_SIZE, size.size);
  }
  proto_end(file, dim);
}

static void write_ports(Writer *file, uint32_t field, const SizeTable *sizes, const PortList *ports) {
  for (size_t i = 0; i < ports->count; i++) {
    const Port *port = &ports->items[i];
    const size_t value = proto_begin(file, field);
    proto_write_string(file, ONNX_VALUE_NAME, port->name);
    const size_t type = proto_begin(file, ONNX_VALUE_TYPE), tensor = proto_begin(file, ONNX_TYPE_TENSOR);
    proto_write_integer(file, ONNX_TYPE_ELEMENT, onnx_type_number(port_type(port)));
    const size_t shape = proto_begin(file, ONNX_TYPE_SHAPE);
    for (int axis = 0; axis < port->node->shape.rank; axis++)
      write_dim(file, sizes, shape_dim(&port->node->shape, axis));
    proto_end(file, shape);
    proto_end(file, tensor);
    proto_end(file, type);
    proto_end(file, value);
  }
}

kiln_status onnx_write_file(const Onnx *onnx, const char *description, Writer *file) {
  proto_write_integer(file, ONNX_MODEL_IR_VERSION, onnx->opset >= 13 ? 7 : 6);  // the oldest that has the opset
  proto_write_string(file, ONNX_MODEL_PRODUCER, "Kiln");
  proto_write_string(file, ONNX_MODEL_PRODUCER_VERSION, kiln_version());
  if (*description) proto_write_string(file, ONNX_MODEL_DESCRIPTION, description);
  const size_t opset = proto_begin(file, ONNX_MODEL_OPSET);
  proto_write_integer(file, ONNX_OPSET_VERSION, onnx->opset);
  proto_end(file, opset);

  const size_t graph = proto_begin(file, ONNX_MODEL_GRAPH);
  proto_write_string(file, ONNX_GRAPH_NAME, "model");
  for (size_t i = 0; i < onnx->emitter.entries.count; i++) {
    Entry *entry = onnx->emitter.entries.items[i];
    if (entry->is_output) entry->wanted_by = onnx;
    if (entry->needed && !entry->op && !entry->input_count) write_initializer(file, entry);
  }
  write_ops(onnx, file, onnx);
  write_ports(file, ONNX_GRAPH_INPUT, onnx->graph->sizes, &onnx->graph->inputs);
  write_ports(file, ONNX_GRAPH_OUTPUT, onnx->graph->sizes, &onnx->graph->outputs);
  proto_end(file, graph);
  return writer_status(file);
}

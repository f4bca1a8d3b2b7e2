// ONNX's protobuf messages: attributes, nodes, tensors and the model.
#include <stdio.h>
#include <string.h>

#include "export/onnx/onnx.h"
#include "formats/protobuf.h"

enum {
  MODEL_IR_VERSION = 1,
  MODEL_PRODUCER = 2,
  MODEL_PRODUCER_VERSION = 3,
  MODEL_DESCRIPTION = 6,
  MODEL_GRAPH = 7,
  MODEL_OPSET = 8
};
enum { OPSET_VERSION = 2 };
enum { GRAPH_NODE = 1, GRAPH_NAME = 2, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12 };
enum { NODE_INPUT = 1, NODE_OUTPUT, NODE_NAME, NODE_OP, NODE_ATTRIBUTE };
enum { TENSOR_DIM = 1, TENSOR_TYPE = 2, TENSOR_NAME = 8, TENSOR_DATA = 9 };
enum { VALUE_NAME = 1, VALUE_TYPE = 2, TYPE_TENSOR = 1, TYPE_ELEMENT = 1, TYPE_SHAPE = 2 };
enum { SHAPE_DIM = 1, DIM_SIZE = 1, DIM_NAME = 2 };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_KIND = 20 };
// An attribute's value is in the field whose number is one more than its kind's.
enum { KIND_REAL = 1, KIND_INTEGER, KIND_TEXT, KIND_REALS = 6, KIND_INTEGERS, KIND_TEXTS };

int64_t onnx_type_number(kiln_type type) {
  static const int8_t numbers[] = {[KILN_FLOAT32] = 1,  [KILN_UINT8] = 2,    [KILN_INT8] = 3,    [KILN_UINT16] = 4,
                                   [KILN_INT16] = 5,    [KILN_INT32] = 6,    [KILN_INT64] = 7,   [KILN_BOOL] = 9,
                                   [KILN_FLOAT16] = 10, [KILN_FLOAT64] = 11, [KILN_UINT32] = 12, [KILN_UINT64] = 13};
  return numbers[type];
}

static Entry *attribute(Entry *entry, const char *name, uint32_t kind, const void *values, int count) {
  Writer *writer = &entry->attributes;
  const size_t begun = proto_begin(writer, NODE_ATTRIBUTE);
  proto_write_string(writer, ATTRIBUTE_NAME, name);
  proto_write_integer(writer, ATTRIBUTE_KIND, kind);
  for (int i = 0; i < count; i++) {
    if (kind == KIND_REAL || kind == KIND_REALS) proto_write_float(writer, kind + 1, ((const float *)values)[i]);
    if (kind == KIND_INTEGER || kind == KIND_INTEGERS)
      proto_write_integer(writer, kind + 1, ((const int64_t *)values)[i]);
    if (kind == KIND_TEXT || kind == KIND_TEXTS) proto_write_string(writer, kind + 1, ((const char *const *)values)[i]);
  }
  proto_end(writer, begun);
  return entry;
}

Entry *onnx_integer(Entry *entry, const char *name, int64_t value) {
  return attribute(entry, name, KIND_INTEGER, &value, 1);
}
Entry *onnx_real(Entry *entry, const char *name, double value) {
  return attribute(entry, name, KIND_REAL, &(float){(float)value}, 1);
}
Entry *onnx_text(Entry *entry, const char *name, const char *value) {
  return attribute(entry, name, KIND_TEXT, &value, 1);
}
Entry *onnx_integers(Entry *entry, const char *name, const int64_t *values, int count) {
  return attribute(entry, name, KIND_INTEGERS, values, count);
}
Entry *onnx_reals(Entry *entry, const char *name, const float *values, int count) {
  return attribute(entry, name, KIND_REALS, values, count);
}
Entry *onnx_texts(Entry *entry, const char *name, const char *const *values, int count) {
  return attribute(entry, name, KIND_TEXTS, values, count);
}

static void write_node(Writer *file, const Entry *entry) {
  const size_t node = proto_begin(file, GRAPH_NODE);
  int inputs = entry->input_count, results = MOST_RESULTS;
  while (inputs && !entry->inputs[inputs - 1]) inputs--;
  while (results > 1 && !(entry->results[results - 1] && entry->results[results - 1]->needed)) results--;
  for (int i = 0; i < inputs; i++) proto_write_string(file, NODE_INPUT, entry->inputs[i] ? entry->inputs[i]->name : "");
  proto_write_string(file, NODE_OUTPUT, entry->name);
  for (int i = 1; i < results; i++)
    proto_write_string(file, NODE_OUTPUT,
                       entry->results[i] && entry->results[i]->needed ? entry->results[i]->name : "");
  proto_write_string(file, NODE_NAME, entry->name);
  proto_write_string(file, NODE_OP, entry->op);
  write_bytes(file, entry->attributes.data, entry->attributes.size);
  proto_end(file, node);
}

static void write_initializer(Writer *file, const Entry *entry) {
  const size_t tensor = proto_begin(file, GRAPH_INITIALIZER);
  for (int axis = 0; axis < entry->shape.rank; axis++) proto_write_integer(file, TENSOR_DIM, entry->shape.dims[axis]);
  proto_write_integer(file, TENSOR_TYPE, onnx_type_number(entry->type));
  proto_write_string(file, TENSOR_NAME, entry->name);
  proto_write_bytes(file, TENSOR_DATA, entry->data);
  proto_end(file, tensor);
}

// Readers take equal names for equal sizes, so a formula that was cut short cannot serve as one.
static void write_dim(Writer *file, const SizeTable *sizes, Dim size) {
  const size_t dim = proto_begin(file, SHAPE_DIM);
  SizeText text = size_text(sizes, size.size);
  if (strstr(text.text, "...")) snprintf(text.text, sizeof text.text, "size_%zu", size_index(size.size));
  char name[2 * sizeof text.text] = "batch";
  if (size.size != 1) snprintf(name, sizeof name, "%s%s", size.batched ? "batch_times_" : "", text.text);
  if (size.batched || size_is_free(size.size)) {
    proto_write_string(file, DIM_NAME, name);
  } else {
    proto_write_integer(file, DIM_SIZE, size.size);
  }
  proto_end(file, dim);
}

static void write_ports(Writer *file, uint32_t field, const SizeTable *sizes, const PortList *ports) {
  for (size_t i = 0; i < ports->count; i++) {
    const Port *port = &ports->items[i];
    const size_t value = proto_begin(file, field);
    proto_write_string(file, VALUE_NAME, port->name);
    const size_t type = proto_begin(file, VALUE_TYPE), tensor = proto_begin(file, TYPE_TENSOR);
    proto_write_integer(file, TYPE_ELEMENT, onnx_type_number(port_type(port)));
    const size_t shape = proto_begin(file, TYPE_SHAPE);
    for (int axis = 0; axis < port->node->shape.rank; axis++)
      write_dim(file, sizes, shape_dim(&port->node->shape, axis));
    proto_end(file, shape);
    proto_end(file, tensor);
    proto_end(file, type);
    proto_end(file, value);
  }
}

kiln_status onnx_write_file(const Onnx *onnx, const char *description, Writer *file) {
  proto_write_integer(file, MODEL_IR_VERSION, onnx->opset >= 13 ? 7 : 6);  // the oldest that has the opset
  proto_write_string(file, MODEL_PRODUCER, "Kiln");
  proto_write_string(file, MODEL_PRODUCER_VERSION, kiln_version());
  if (*description) proto_write_string(file, MODEL_DESCRIPTION, description);
  const size_t opset = proto_begin(file, MODEL_OPSET);
  proto_write_integer(file, OPSET_VERSION, onnx->opset);
  proto_end(file, opset);

  const size_t graph = proto_begin(file, MODEL_GRAPH);
  proto_write_string(file, GRAPH_NAME, "model");
  for (size_t i = 0; i < onnx->emitter.entries.count; i++) {
    const Entry *entry = onnx->emitter.entries.items[i];
    if (entry->needed && entry->op && entry->input_count) write_node(file, entry);
    if (entry->needed && !entry->op && !entry->input_count) write_initializer(file, entry);
  }
  write_ports(file, GRAPH_INPUT, onnx->graph->sizes, &onnx->graph->inputs);
  write_ports(file, GRAPH_OUTPUT, onnx->graph->sizes, &onnx->graph->outputs);
  proto_end(file, graph);
  return writer_status(file);
}

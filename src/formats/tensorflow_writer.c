// Writes NodeDefs and their attributes.
#include "formats/tensorflow_writer.h"

typedef struct Entry {
  size_t entry, value;
} Entry;

static Entry begin_attribute(Writer *node, const char *name) {
  const size_t entry = proto_begin(node, TF_NODE_ATTRIBUTE);
  proto_write_string(node, PROTO_KEY, name);
  return (Entry){entry, proto_begin(node, PROTO_VALUE)};
}

static void end_attribute(Writer *node, Entry begun) {
  proto_end(node, begun.value);
  proto_end(node, begun.entry);
}

size_t tf_begin_node(Writer *graph_def, const char *name, const char *op, const char *const *inputs, int input_count) {
  const size_t begun = proto_begin(graph_def, TF_GRAPH_NODE);
  proto_write_string(graph_def, TF_NODE_NAME, name);
  proto_write_string(graph_def, TF_NODE_OP, op);
  for (int i = 0; i < input_count; i++) proto_write_string(graph_def, TF_NODE_INPUT, inputs[i]);
  return begun;
}

void tf_write_integer(Writer *node, const char *name, uint32_t member, int64_t value) {
  const Entry begun = begin_attribute(node, name);
  proto_write_integer(node, member, value);
  end_attribute(node, begun);
}

void tf_write_real(Writer *node, const char *name, double value) {
  const Entry begun = begin_attribute(node, name);
  proto_write_float(node, TF_ATTR_REAL, (float)value);
  end_attribute(node, begun);
}

void tf_write_text(Writer *node, const char *name, Span text) {
  const Entry begun = begin_attribute(node, name);
  proto_write_bytes(node, TF_ATTR_STRING, text);
  end_attribute(node, begun);
}

void tf_write_integers(Writer *node, const char *name, const int64_t *values, int count) {
  const Entry begun = begin_attribute(node, name);
  const size_t list = proto_begin(node, TF_ATTR_LIST);
  for (int i = 0; i < count; i++) proto_write_integer(node, TF_ATTR_INTEGER, values[i]);
  proto_end(node, list);
  end_attribute(node, begun);
}

static void write_sizes(Writer *writer, uint32_t field, const int64_t *sizes, int rank) {
  const size_t shape = proto_begin(writer, field);
  if (rank < 0) proto_write_integer(writer, TF_SHAPE_UNKNOWN_RANK, true);
  for (int axis = 0; axis < rank; axis++) {
    const size_t dim = proto_begin(writer, TF_SHAPE_DIM);
    proto_write_integer(writer, TF_DIM_SIZE, sizes[axis]);
    proto_end(writer, dim);
  }
  proto_end(writer, shape);
}

void tf_write_shape(Writer *node, const char *name, const int64_t *sizes, int rank) {
  const Entry begun = begin_attribute(node, name);
  write_sizes(node, TF_ATTR_SHAPE, sizes, rank);
  end_attribute(node, begun);
}

void tf_write_value(Writer *node, int64_t dtype, const int64_t *sizes, int rank, Span content) {
  tf_write_integer(node, "dtype", TF_ATTR_TYPE, dtype);
  const Entry begun = begin_attribute(node, "value");
  const size_t tensor = proto_begin(node, TF_ATTR_TENSOR);
  proto_write_integer(node, TF_TENSOR_DTYPE, dtype);
  write_sizes(node, TF_TENSOR_SHAPE, sizes, rank);
  proto_write_bytes(node, TF_TENSOR_CONTENT, content);
  proto_end(node, tensor);
  end_attribute(node, begun);
}

void tf_write_constant(Writer *graph_def, const char *name, int64_t dtype, const int64_t *sizes, int rank,
                       Span content) {
  const size_t node = tf_begin_node(graph_def, name, "Const", NULL, 0);
  tf_write_value(graph_def, dtype, sizes, rank, content);
  proto_end(graph_def, node);
}

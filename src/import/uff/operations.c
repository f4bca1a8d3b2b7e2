// Translates each UFF operation into TensorFlow nodes.
#include <ctype.h>
#include <string.h>

#include "base/limits.h"
#include "formats/tensorflow_writer.h"
#include "import/tensorflow/op_table.h"
#include "import/uff/fields.h"

// ---- Writing nodes

// A node that only helps the one in hand. On failure the name is empty, and the writer has failed.
static const char *helper_name(UffTranslation *uff, const char *role) {
  const char *name = arena_printf(&uff->arena, "%s/(%s)", uff->id, role);
  uff->graph_def.failed |= !name;
  return name ? name : "";
}

static const char *add_integers(UffTranslation *uff, const char *role, const int64_t *values, int count) {
  const char *name = helper_name(uff, role);
  tf_write_constant(&uff->graph_def, name, TF_INT64, (int64_t[]){count}, 1,
                    (Span){(const uint8_t *)values, (size_t)count * sizeof *values});
  return name;
}

static const char *add_helper(UffTranslation *uff, const char *op, const char *const *inputs, int count) {
  const char *name = helper_name(uff, op);
  proto_end(&uff->graph_def, tf_begin_node(&uff->graph_def, name, op, inputs, count));
  return name;
}

// The node in hand, with its own inputs and perhaps one more.
static size_t begin(UffTranslation *uff, const char *op, const char *last_input) {
  const size_t begun = tf_begin_node(&uff->graph_def, uff->id, op, uff->inputs, uff->input_count);
  if (last_input) proto_write_string(&uff->graph_def, TF_NODE_INPUT, last_input);
  return begun;
}

static kiln_status end(UffTranslation *uff, size_t begun) {
  proto_end(&uff->graph_def, begun);
  return writer_status(&uff->graph_def);
}

// An op by a name that no table has, which is then listed with all the others that cannot run.
static kiln_status add_unsupported(UffTranslation *uff, const char *how, Span detail) {
  const Span operation = proto_bytes(uff->node, UFF_NODE_OPERATION);
  const char *name = arena_copy(&uff->arena, operation.data, operation.size),
             *rest = arena_copy(&uff->arena, detail.data, detail.size);
  const char *op = name && rest ? arena_printf(&uff->arena, "UFF %s%s%s", name, how, rest) : NULL;
  return op ? end(uff, begin(uff, op, NULL)) : error_status();
}

// Every field becomes the attribute of the same name. Late converters add its type, as in "axis_u_int".
static void copy_fields(UffTranslation *uff) {
  Writer *node = &uff->graph_def;
  Reader reader = {uff->node};
  for (Span entry; proto_next_bytes(&reader, UFF_NODE_FIELD, &entry);) {
    const Span key = proto_bytes(entry, PROTO_KEY), value = uff_resolve(uff, proto_bytes(entry, PROTO_VALUE));
    char *name = arena_copy(&uff->arena, key.data, key.size), *suffix = name ? strstr(name, "_u_") : NULL;
    const ProtoField member = uff_member(value);
    node->failed |= !name;
    if (!name) continue;
    if (suffix) *suffix = '\0';
    const UffIntegers integers = uff_read_integers(member.number == UFF_INTEGERS ? member.bytes : (Span){0});
    if (member.number == UFF_STRING || member.number == UFF_BYTES) tf_write_text(node, name, member.bytes);
    if (member.number == UFF_REAL) tf_write_real(node, name, proto_number_value(WIRE_FIXED64, member.value));
    if (member.number == UFF_BOOL) tf_write_integer(node, name, TF_ATTR_BOOL, (int64_t)member.value);
    if (member.number == UFF_INTEGER) tf_write_integer(node, name, TF_ATTR_INTEGER, (int64_t)member.value);
    if (member.number == UFF_INTEGERS) tf_write_integers(node, name, integers.values, integers.count);
    if (member.number == UFF_TYPE) tf_write_integer(node, name, TF_ATTR_TYPE, uff_dtype(value));
  }
}

// ---- The operations. Each is given the TensorFlow op of its row.

static kiln_status same_fields(UffTranslation *uff, const char *op) {
  const size_t node = begin(uff, op, NULL);
  copy_fields(uff);
  return end(uff, node);
}

static kiln_status no_fields(UffTranslation *uff, const char *op) { return end(uff, begin(uff, op, NULL)); }

static kiln_status input(UffTranslation *uff, const char *op) {
  const UffIntegers shape = uff_integers(uff, "shape");
  const size_t node = begin(uff, op, NULL);
  tf_write_integer(&uff->graph_def, "dtype", TF_ATTR_TYPE, uff_dtype(uff_field(uff, "dtype")));
  tf_write_shape(&uff->graph_def, "shape", shape.values, shape.count ? shape.count : -1);
  return end(uff, node);
}

static kiln_status constant(UffTranslation *uff, const char *op) {
  (void)op;
  const UffIntegers shape = uff_integers(uff, "shape");
  ProtoField values;
  if (!proto_find(uff_field(uff, "values"), UFF_BYTES, &values))
    return fail(KILN_ERROR_FORMAT, "its values are missing from the file");
  tf_write_constant(&uff->graph_def, uff->id, uff_dtype(uff_field(uff, "dtype")), shape.values, shape.count,
                    values.bytes);
  return writer_status(&uff->graph_def);
}

// A function has its op's name in small letters, except for these.
static const char *op_of_function(const UffTranslation *uff, const char *ops) {
  static const char *const renamed[][2] = {
      {"div", "RealDiv"}, {"min", "Minimum"}, {"max", "Maximum"}, {"avg", "AvgPool"}, {"max", "MaxPool"}};
  const Span function = proto_bytes(uff_field(uff, "func"), UFF_STRING);
  for (size_t i = 0; i < COUNT_OF(renamed); i++)
    if (span_equals(function, renamed[i][0]) && tf_is_one_of(renamed[i][1], ops)) return renamed[i][1];
  char name[32] = "";
  if (function.size == 0 || function.size >= sizeof name) return NULL;
  memcpy(name, function.data, function.size);
  name[0] = (char)toupper(function.data[0]);
  return tf_is_one_of(name, ops) ? tf_find_op(name)->name : NULL;
}

static kiln_status unknown_function(UffTranslation *uff) {
  return add_unsupported(uff, " ", proto_bytes(uff_field(uff, "func"), UFF_STRING));
}

static kiln_status function(UffTranslation *uff, const char *ops) {
  const char *op = op_of_function(uff, ops);
  return op ? no_fields(uff, op) : unknown_function(uff);
}

static kiln_status reduce(UffTranslation *uff, const char *ops) {
  const char *op = op_of_function(uff, ops);
  if (!op) return unknown_function(uff);
  const UffIntegers axes = uff_integers(uff, "axes");
  const size_t node = begin(uff, op, add_integers(uff, "axes", axes.values, axes.count));
  tf_write_integer(&uff->graph_def, "keep_dims", TF_ATTR_BOOL, proto_integer(uff_field(uff, "keepdims"), UFF_BOOL));
  return end(uff, node);
}

static kiln_status with_axis(UffTranslation *uff, const char *op) {
  return end(uff, begin(uff, op, add_integers(uff, "axis", (int64_t[]){uff_integer(uff, "axis")}, 1)));
}

static kiln_status transpose(UffTranslation *uff, const char *op) {
  const UffIntegers order = uff_integers(uff, "permutation");
  return end(uff, begin(uff, op, add_integers(uff, "order", order.values, order.count)));
}

static kiln_status squeeze(UffTranslation *uff, const char *op) {
  const UffIntegers axes = uff_integers(uff, "axes");
  const size_t node = begin(uff, op, NULL);
  tf_write_integers(&uff->graph_def, "squeeze_dims", axes.values, axes.count);
  return end(uff, node);
}

static kiln_status flatten(UffTranslation *uff, const char *op) {
  const char *zero = add_integers(uff, "zero", (int64_t[]){0}, 1),
             *rest = add_integers(uff, "rest", (int64_t[]){-1}, 1);
  const char *batch = add_helper(uff, "Gather", (const char *[]){add_helper(uff, "Shape", uff->inputs, 1), zero}, 2);
  return end(uff, begin(uff, op, add_helper(uff, "ConcatV2", (const char *[]){batch, rest, zero}, 3)));
}

static kiln_status fully_connected(UffTranslation *uff, const char *op) {
  const size_t node = begin(uff, op, NULL);
  tf_write_integer(&uff->graph_def, "transpose_a", TF_ATTR_BOOL, uff_place_of_axis(uff, 0, 0, 0) == 1);
  tf_write_integer(&uff->graph_def, "transpose_b", TF_ATTR_BOOL, uff_place_of_axis(uff, 1, 0, 1) == 0);
  return end(uff, node);
}

static bool is_planar(const UffTranslation *uff) { return uff_place_of_axis(uff, 0, 1, 2) == 1; }

static void write_layout(UffTranslation *uff) {
  tf_write_text(&uff->graph_def, "data_format", tf_span(is_planar(uff) ? "NCHW" : "NHWC"));
}

static kiln_status batch_norm(UffTranslation *uff, const char *op) {
  const size_t node = begin(uff, op, NULL);
  write_layout(uff);
  tf_write_integer(&uff->graph_def, "is_training", TF_ATTR_BOOL, false);
  tf_write_real(&uff->graph_def, "epsilon",
                proto_number_value(WIRE_FIXED64, (uint64_t)proto_integer(uff_field(uff, "epsilon"), UFF_REAL)));
  return end(uff, node);
}

// A field with an entry for each spatial axis, with `neutral` for the batch and the channels.
static UffIntegers for_every_axis(const UffTranslation *uff, const char *name, int64_t neutral) {
  const UffIntegers spatial = uff_integers(uff, name);
  UffIntegers all = {.count = spatial.count >= 1 && spatial.count <= 3 ? spatial.count + 2 : spatial.count};
  for (int axis = 0, first = 1 + is_planar(uff); axis < all.count; axis++)
    all.values[axis] = axis >= first && axis - first < spatial.count ? spatial.values[axis - first] : neutral;
  return all;
}

// The converter absorbs a Pad that is the same on both sides. It is put back, and the passes absorb it again.
static void restore_padding(UffTranslation *uff) {
  const UffIntegers padding = for_every_axis(uff, "padding", 0);
  if (padding.count == 0 || padding.count > MAX_RANK) return;
  int64_t pairs[2 * MAX_RANK];
  for (int i = 0; i < 2 * padding.count; i++) pairs[i] = padding.values[i / 2];
  uff->inputs[0] = add_helper(
      uff, "Pad", (const char *[]){uff->inputs[0], add_integers(uff, "padding", pairs, 2 * padding.count)}, 2);
}

static kiln_status sliding(UffTranslation *uff, const char *op) {
  static const char *const lists[][2] = {{"strides", "strides"}, {"dilation", "dilations"}, {"kernel", "ksize"}};
  const Span padding = proto_bytes(uff_field(uff, "implicit_padding"), UFF_STRING);
  const size_t node = begin(uff, op, NULL);
  write_layout(uff);
  tf_write_text(&uff->graph_def, "padding", span_equals(padding, "same") ? tf_span("SAME") : padding);
  for (size_t i = 0; i < COUNT_OF(lists); i++) {
    const UffIntegers list = for_every_axis(uff, lists[i][0], 1);
    tf_write_integers(&uff->graph_def, lists[i][1], list.values, list.count);
  }
  return end(uff, node);
}

static kiln_status pool(UffTranslation *uff, const char *ops) {
  const char *op = op_of_function(uff, ops);
  if (!op) return unknown_function(uff);
  restore_padding(uff);
  return sliding(uff, op);
}

// A kernel is TensorFlow's, also when it is depthwise; or else it has the filters first, as Caffe's does.
static kiln_status convolution(UffTranslation *uff, const char *op) {
  const bool has_filters_first = uff_place_of_axis(uff, 1, 0, 2) == 0;
  if (has_filters_first)
    uff->inputs[1] = add_helper(
        uff, "Transpose", (const char *[]){uff->inputs[1], add_integers(uff, "order", (int64_t[]){2, 3, 1, 0}, 4)}, 2);
  restore_padding(uff);
  return sliding(uff, uff_integer(uff, "number_groups") > 1 && !has_filters_first ? "DepthwiseConv2dNative" : op);
}

// Converters differ in whether the result's shape comes second or third. The kernel is a constant of several axes.
static kiln_status conv_transpose(UffTranslation *uff, const char *op) {
  const UffIntegers padding = uff_integers(uff, "padding");
  for (int i = 0; i < padding.count; i++)
    if (padding.values[i]) return add_unsupported(uff, " with explicit padding", (Span){0});
  const char *x = uff->inputs[0];
  const Span *second = table_get(&uff->nodes, uff->inputs[1]);
  Span shape = {0};
  if (second) proto_map_find(*second, UFF_NODE_FIELD, "shape", &shape);
  const int kernel = uff_read_integers(proto_bytes(shape, UFF_INTEGERS)).count > 1 ? 1 : 2;
  const char *const inputs[] = {uff->inputs[3 - kernel], uff->inputs[kernel], x};
  memcpy(uff->inputs, inputs, sizeof inputs);
  return sliding(uff, op);
}

enum { ANY = -1 };

typedef struct Operation {
  const char *name;
  int inputs;
  kiln_status (*translate)(UffTranslation *uff, const char *op);
  const char *op, *fields;
} Operation;

static const Operation operations[] = {
    {"Input", 0, input, "Placeholder", "dtype shape"},
    {"Const", 0, constant, "Const", "dtype shape values"},
    {"Identity", 1, no_fields, "Identity", ""},
    {"Conv", 2, convolution, "Conv2D", "inputs_orders strides dilation implicit_padding padding number_groups"},
    {"ConvTranspose", 3, conv_transpose, "Conv2DBackpropInput",
     "inputs_orders strides dilation implicit_padding padding"},
    {"Pool", 1, pool, "MaxPool AvgPool", "func inputs_orders kernel strides implicit_padding padding"},
    {"FullyConnected", 2, fully_connected, "MatMul", "inputs_orders"},
    {"BatchNorm", 5, batch_norm, "FusedBatchNorm", "epsilon inputs_orders"},
    {"Binary", 2, function, "Add Sub Mul RealDiv Minimum Maximum Pow", "func"},
    {"Unary", 1, function,
     "Neg Abs Exp Log Sqrt Rsqrt Square Ceil Floor Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh", "func"},
    {"Activation", 1, function, "Relu Relu6 Sigmoid Tanh Elu Selu Softsign Softplus", "func"},
    {"LeakyRelu", 1, same_fields, "LeakyRelu", "alpha"},
    {"Softmax", 1, no_fields, "Softmax", "axis inputs_orders"},  // it means the last axis, whatever it says
    {"Reduce", 1, reduce, "Sum Mean Prod Min Max", "func axes keepdims"},
    {"ArgMax", 1, with_axis, "ArgMax", "axis"},
    {"ArgMin", 1, with_axis, "ArgMin", "axis"},
    {"Flatten", 1, flatten, "Reshape", ""},
    {"Reshape", 2, no_fields, "Reshape", ""},
    {"ExpandDims", 1, with_axis, "ExpandDims", "axis"},
    {"Squeeze", 1, squeeze, "Squeeze", "axes"},
    {"Transpose", 1, transpose, "Transpose", "permutation"},
    {"Concat", ANY, with_axis, "ConcatV2", "axis"},
    {"Stack", ANY, same_fields, "Pack", "axis"},
    {"Shape", 1, no_fields, "Shape", ""},
    {"Padding", 2, no_fields, "Pad", ""},
    {"Slice", 3, no_fields, "Slice", ""},
    {"StridedSlice", 4, same_fields, "StridedSlice", "begin_mask end_mask shrink_axis_mask"},
    {"Gather", 2, no_fields, "Gather", "indices_dtype params_dtype validate_indices"},
    {"GatherV2", 2, with_axis, "GatherV2", "axis indices_dtype params_dtype"},
};

static kiln_status translate_as(UffTranslation *uff, const Operation *operation, const char *op) {
  Reader reader = {uff->node};
  for (Span entry; proto_next_bytes(&reader, UFF_NODE_FIELD, &entry);) {
    const Span name = proto_bytes(entry, PROTO_KEY), given = proto_bytes(entry, PROTO_VALUE);
    const Span value = uff_resolve(uff, given);
    if (uff_member(value).number == UFF_REFERENCE)
      return fail(KILN_ERROR_FORMAT, "the value of one of its fields is missing from the file");
    if (value.data != given.data) uff->referred_bytes += value.size;
    if (uff->referred_bytes > uff->most_referred_bytes)
      return fail(KILN_ERROR_LIMIT, "the values that the nodes share come to more than the limit of %d MiB",
                  LIMIT_UFF_REPEATED_BYTES >> 20);
    if (!uff_can_read(operation ? operation->fields : NULL, name, uff_member(value)))
      return add_unsupported(uff, " with the field ", name);
  }
  return (operation ? operation->translate : same_fields)(uff, op);
}

// "_Name" is TensorFlow's own op. But UFF does not say which of a node's results is read, so only those will do whose
// first is all that a network reads.
static kiln_status custom_operation(UffTranslation *uff, Span operation) {
  const char *name = arena_copy(&uff->arena, operation.data + 1, operation.size - 1);
  if (!name) return error_status();
  const TfOp *row = tf_find_op(name);
  const bool is_clear = row && (!row->results || strncmp(name, "FusedBatchNorm", strlen("FusedBatchNorm")) == 0);
  return is_clear ? translate_as(uff, NULL, name) : add_unsupported(uff, "", (Span){0});
}

kiln_status uff_translate_node(UffTranslation *uff) {
  const Span name = proto_bytes(uff->node, UFF_NODE_OPERATION);
  if (span_starts_with(name, "_", 1)) return custom_operation(uff, name);
  for (const Operation *operation = operations; operation < operations + COUNT_OF(operations); operation++) {
    if (!span_equals(name, operation->name)) continue;
    if (operation->inputs != ANY && uff->input_count != operation->inputs)
      return fail(KILN_ERROR_FORMAT, "it has %d inputs, and needs %d", uff->input_count, operation->inputs);
    return translate_as(uff, operation, operation->op);
  }
  return add_unsupported(uff, "", (Span){0});
}

// Reads attributes from the file's bytes.
#include "import/onnx/attributes.h"

#include <string.h>

#include "base/numbers.h"

const OnnxAttribute *onnx_find_attribute(OnnxAttributes attributes, const char *name) {
  for (size_t i = 0; i < attributes.count; i++)
    if (strcmp(attributes.items[i].name, name) == 0) return &attributes.items[i];
  return NULL;
}

bool attr_exists(const OnnxCall *call, const char *name) { return onnx_find_attribute(call->attributes, name) != NULL; }

static void note_misread(OnnxCall *call, const char *name) {
  if (!call->misread) call->misread = name;
}

static const OnnxAttribute *find_kind(OnnxCall *call, const char *name, OnnxKind kind) {
  const OnnxAttribute *attribute = onnx_find_attribute(call->attributes, name);
  if (!attribute || attribute->kind == kind) return attribute;
  note_misread(call, name);
  return NULL;
}

static ProtoNumbers numbers_of(const OnnxAttribute *attribute) {
  if (!attribute) return (ProtoNumbers){0};
  const bool is_real = attribute->kind == ONNX_KIND_REAL || attribute->kind == ONNX_KIND_REALS;
  return proto_numbers(attribute->message, attribute->kind + 1, is_real ? WIRE_FIXED32 : WIRE_VARINT);
}

// A writer may leave out a value of zero.
static uint64_t only_number(const OnnxAttribute *attribute) {
  ProtoNumbers numbers = numbers_of(attribute);
  uint64_t bits;
  return proto_next_number(&numbers, &bits) ? bits : 0;
}

static int64_t bounded(uint64_t bits) { return plain_size(min64((int64_t)bits, INT32_MAX)); }

int64_t attr_int(OnnxCall *call, const char *name, int64_t otherwise) {
  const OnnxAttribute *attribute = find_kind(call, name, ONNX_KIND_INTEGER);
  return attribute ? bounded(only_number(attribute)) : otherwise;
}

int64_t attr_required_int(OnnxCall *call, const char *name) {
  if (!attr_exists(call, name)) note_misread(call, name);
  return attr_int(call, name, 0);
}

double attr_real(OnnxCall *call, const char *name, double otherwise) {
  const OnnxAttribute *attribute = find_kind(call, name, ONNX_KIND_REAL);
  return attribute ? proto_number_value(WIRE_FIXED32, only_number(attribute)) : otherwise;
}

const char *attr_text(OnnxCall *call, const char *name, const char *otherwise) {
  enum { LONGEST_TEXT = 256 };
  const OnnxAttribute *attribute = find_kind(call, name, ONNX_KIND_TEXT);
  if (!attribute) return otherwise;
  const Span text = proto_bytes(attribute->message, ONNX_KIND_TEXT + 1);
  const char *copy =
      text.size <= LONGEST_TEXT ? arena_copy(&call->scope->evaluator->arena, text.data, text.size) : NULL;
  if (!copy) note_misread(call, name);
  return copy ? copy : otherwise;
}

kiln_status attr_choice(OnnxCall *call, const char *name, const char *const *choices, int *choice) {
  const char *text = attr_text(call, name, "");
  for (*choice = 0; choices[*choice]; ++*choice)
    if (!*text || strcmp(text, choices[*choice]) == 0) return KILN_OK;
  return fail(KILN_ERROR_UNSUPPORTED, "its %s is %s, which is not supported", name, text);
}

const OnnxGraph *attr_graph(OnnxCall *call, const char *name) {
  const OnnxAttribute *attribute = find_kind(call, name, ONNX_KIND_GRAPH);
  return attribute && attribute->graph ? attribute->graph : fail_null(KILN_ERROR_FORMAT, "it has no %s", name);
}

static bool has_room(OnnxCall *call, const char *name, int count, int capacity) {
  if (count == capacity) note_misread(call, name);
  return count < capacity;
}

int attr_ints(OnnxCall *call, const char *name, int64_t *values, int capacity) {
  ProtoNumbers numbers = numbers_of(find_kind(call, name, ONNX_KIND_INTEGERS));
  int count = 0;
  for (uint64_t bits; proto_next_number(&numbers, &bits) && has_room(call, name, count, capacity);)
    values[count++] = bounded(bits);
  return count;
}

int attr_reals(OnnxCall *call, const char *name, double *values, int capacity) {
  ProtoNumbers numbers = numbers_of(find_kind(call, name, ONNX_KIND_REALS));
  int count = 0;
  for (uint64_t bits; proto_next_number(&numbers, &bits) && has_room(call, name, count, capacity);)
    values[count++] = proto_number_value(WIRE_FIXED32, bits);
  return count;
}

int attr_texts(OnnxCall *call, const char *name, Span *values, int capacity) {
  const OnnxAttribute *attribute = find_kind(call, name, ONNX_KIND_TEXTS);
  Reader reader = {attribute ? attribute->message : (Span){0}};
  int count = 0;
  for (Span text; proto_next_bytes(&reader, ONNX_KIND_TEXTS + 1, &text) && has_room(call, name, count, capacity);)
    values[count++] = text;
  return count;
}

void attr_int_list(OnnxCall *call, const char *name, int count, int64_t otherwise, int64_t *values) {
  const int given = attr_ints(call, name, values, count);
  if (given && given != count) note_misread(call, name);
  for (int i = given; i < count; i++) values[i] = otherwise;
}

static Node *constant_of_numbers(Graph *graph, const OnnxAttribute *attribute) {
  ProtoNumbers numbers = numbers_of(attribute);
  const OnnxType type = numbers.wire == WIRE_FIXED32 ? ONNX_FLOAT : ONNX_INT64;
  const size_t size = type == ONNX_FLOAT ? sizeof(float) : sizeof(int64_t);
  if (attribute->kind == ONNX_KIND_REAL || attribute->kind == ONNX_KIND_INTEGER)
    return onnx_unpack(graph, type, SCALAR_SHAPE, (Span){(const uint8_t *)&(uint64_t){only_number(attribute)}, size});
  Writer packed = {0};
  for (uint64_t bits; proto_next_number(&numbers, &bits);) write_bytes(&packed, &bits, size);
  Node *constant = writer_status(&packed) == KILN_OK
                       ? onnx_unpack(graph, type, SHAPE((int64_t)(packed.size / size)), writer_span(&packed))
                       : NULL;
  writer_free(&packed);
  return constant;
}

kiln_status attr_value(OnnxCall *call, const char *name, OnnxValue *value) {
  OnnxEvaluator *evaluator = call->scope->evaluator;
  const OnnxAttribute *attribute = onnx_find_attribute(call->attributes, name);
  *value = (OnnxValue){ONNX_ABSENT};
  if (!attribute) return KILN_OK;
  switch (attribute->kind) {
    case ONNX_KIND_TENSOR:
      return onnx_decode(evaluator, proto_bytes(attribute->message, ONNX_KIND_TENSOR + 1), false, value);
    case ONNX_KIND_SPARSE:
      return onnx_decode(evaluator, proto_bytes(attribute->message, ONNX_ATTRIBUTE_SPARSE), true, value);
    case ONNX_KIND_REAL:
    case ONNX_KIND_REALS:
    case ONNX_KIND_INTEGER:
    case ONNX_KIND_INTEGERS: break;
    default: return fail(KILN_ERROR_UNSUPPORTED, "its attribute %s holds no numbers, and Kiln has no strings", name);
  }
  Node *constant = constant_of_numbers(call->graph, attribute);
  if (!constant) return error_status();
  *value = onnx_tensor_value(constant);
  return KILN_OK;
}

kiln_status onnx_setting(OnnxCall *call, int input, const char *name, Node **setting) {
  OnnxValue value = call->operands[input];
  if (!value.tensor) TRY(attr_value(call, name, &value));
  *setting = value.tensor;
  return KILN_OK;
}

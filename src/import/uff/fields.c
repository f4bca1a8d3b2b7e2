// Reads the fields of a UFF node.
#include "import/uff/fields.h"

#include "formats/tensorflow_schema.h"
#include "import/tensorflow/graph_def.h"

Span uff_resolve(const UffTranslation *uff, Span value) {
  const Span key = proto_bytes(value, UFF_REFERENCE);
  const Span *target = key.size ? table_find(&uff->data, key.data, key.size) : NULL;
  return target ? *target : value;
}

ProtoField uff_member(Span value) {
  ProtoField member;
  return proto_next(&(Reader){value}, &member) ? member : (ProtoField){0};
}

Span uff_field(const UffTranslation *uff, const char *name) {
  Span value = {0};
  proto_map_find(uff->node, UFF_NODE_FIELD, name, &value);
  return uff_resolve(uff, value);
}

UffIntegers uff_read_integers(Span list) {
  UffIntegers integers = {.count = 0};
  ProtoNumbers numbers = proto_numbers(list, UFF_ITEM, WIRE_VARINT);
  for (uint64_t bits; integers.count < UFF_MOST_VALUES && proto_next_number(&numbers, &bits);)
    integers.values[integers.count++] = (int64_t)bits;
  return integers;
}

UffIntegers uff_integers(const UffTranslation *uff, const char *name) {
  return uff_read_integers(proto_bytes(uff_field(uff, name), UFF_INTEGERS));
}
int64_t uff_integer(const UffTranslation *uff, const char *name) {
  return proto_integer(uff_field(uff, name), UFF_INTEGER);
}

int64_t uff_dtype(Span value) {
  static const int64_t types[][2] = {{0x10008, TF_INT8},  {0x10010, TF_INT16}, {0x10020, TF_INT32},
                                     {0x10040, TF_INT64}, {0x20010, TF_HALF},  {0x20020, TF_FLOAT}};
  for (size_t i = 0; i < COUNT_OF(types); i++)
    if (types[i][0] == proto_integer(value, UFF_TYPE)) return types[i][1];
  return 0;
}

int64_t uff_place_of_axis(const UffTranslation *uff, int input, int axis, int64_t usual) {
  Reader reader = {proto_bytes(uff_field(uff, "inputs_orders"), UFF_ORDERS_LIST)};
  Span orders = {0};
  for (int i = 0; i <= input; i++)
    if (!proto_next_bytes(&reader, UFF_ITEM, &orders)) return usual;
  const UffIntegers places = uff_read_integers(proto_bytes(proto_bytes(orders, UFF_ITEM), PROTO_VALUE));
  return axis < places.count ? places.values[axis] : usual;
}

static bool has_usual_kind(Span name, uint32_t kind) {
  static const struct {
    uint32_t kind;
    const char *names;
  } usual[] = {
      {UFF_STRING, "func implicit_padding"},
      {UFF_REAL, "alpha epsilon"},
      {UFF_BOOL, "keepdims validate_indices"},
      {UFF_INTEGER, "alpha axis number_groups begin_mask end_mask shrink_axis_mask"},
      {UFF_INTEGERS, "shape strides dilation padding kernel axes permutation"},
      {UFF_BYTES, "values"},
      {UFF_TYPE, "dtype indices_dtype params_dtype"},
      {UFF_ORDERS_LIST, "inputs_orders"},
  };
  for (size_t i = 0; i < COUNT_OF(usual); i++)
    if (usual[i].kind == kind && tf_word_index(name, usual[i].names) >= 0) return true;
  return false;
}

bool uff_can_read(const char *known, Span name, ProtoField member) {
  ProtoNumbers numbers = proto_numbers(member.bytes, UFF_ITEM, WIRE_VARINT);
  for (int count = 0; member.number == UFF_INTEGERS && proto_next_number(&numbers, &(uint64_t){0});)
    if (++count > UFF_MOST_VALUES) return false;
  if (known) return tf_word_index(name, known) >= 0 && (!member.number || has_usual_kind(name, member.number));
  const bool is_other_list = member.number == UFF_STRINGS || member.number == UFF_REALS || member.number == UFF_BOOLS;
  return !is_other_list || !member.bytes.size || span_starts_with(name, "_", 1);
}

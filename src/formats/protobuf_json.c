// Turns protobuf's JSON mapping into the wire format.
#include <json.h>
#include <string.h>

#include "formats/base64.h"

#include "formats/protobuf.h"

static Span span_of_text(const char *text) { return (Span){(const uint8_t *)text, strlen(text)}; }

static kiln_status fail_kind(const ProtoSchema *field) {
  return fail(KILN_ERROR_FORMAT, "the value of '%s' is of the wrong kind", field->name);
}

static kiln_status write_value(json_object *json, const ProtoSchema *field, Writer *wire);

static kiln_status write_map(json_object *json, const ProtoSchema *field, Writer *wire) {
  if (!json_object_is_type(json, json_type_object)) return fail_kind(field);
  json_object_object_foreach(json, key, value) {
    const size_t entry = proto_begin(wire, field->number);
    proto_write_string(wire, PROTO_KEY, key);
    TRY(write_value(value, proto_member(field->members, span_of_text("value")), wire));
    proto_end(wire, entry);
  }
  return KILN_OK;
}

// The recursion is as deep as the JSON, which its parser has limited.
static kiln_status write_value(json_object *json, const ProtoSchema *field, Writer *wire) {
  if (!json || !field) return KILN_OK;
  if (json_object_is_type(json, json_type_array)) {
    for (size_t i = 0; i < (size_t)json_object_array_length(json); i++)
      TRY(write_value(json_object_array_get_idx(json, i), field, wire));
    return KILN_OK;
  }
  if (field->kind == PROTO_MAP) return write_map(json, field, wire);
  if (json_object_is_type(json, json_type_object) != (field->kind == PROTO_MESSAGE)) return fail_kind(field);
  if (field->kind < PROTO_BYTES)
    return proto_write_word(wire, field, span_of_text(json_object_get_string(json))) ? KILN_OK : fail_kind(field);
  const size_t begun = proto_begin(wire, field->number);
  if (field->kind == PROTO_MESSAGE) TRY(proto_from_json(json, field->members, wire));
  if (field->kind == PROTO_STRING) write_string(wire, json_object_get_string(json));
  if (field->kind == PROTO_BYTES && !base64_decode(json_object_get_string(json), wire)) return fail_kind(field);
  proto_end(wire, begun);
  return KILN_OK;
}

kiln_status proto_from_json(json_object *json, const ProtoSchema *schema, Writer *wire) {
  if (!json_object_is_type(json, json_type_object)) return fail(KILN_ERROR_FORMAT, "a message is not a JSON object");
  json_object_object_foreach(json, key, value) TRY(write_value(value, proto_member(schema, span_of_text(key)), wire));
  return writer_status(wire);
}

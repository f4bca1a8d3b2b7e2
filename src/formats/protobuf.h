// Protocol buffers: the wire format, read in place and written, and schemas by which the other spellings become it.
#ifndef KILN_FORMATS_PROTOBUF_H
#define KILN_FORMATS_PROTOBUF_H

#include "base/bytes.h"

// ---- Reading. Nothing here records an error: a damaged message just ends early. proto_check finds the damage.

typedef enum WireType { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 } WireType;

typedef struct ProtoField {
  uint32_t number;
  WireType wire;
  uint64_t value;  // a number's bits
  Span bytes;      // a string, a message or packed numbers
} ProtoField;

uint64_t read_varint(Reader *reader);
// False at the end of the message, and at damage, which also sets `reader->failed`.
bool proto_next(Reader *reader, ProtoField *field);
// The next string or message in a repeated field.
bool proto_next_bytes(Reader *reader, uint32_t number, Span *bytes);
size_t proto_count(Span message, uint32_t number);

// A field that does not repeat. The last occurrence counts, and an absent field is empty or zero.
bool proto_find(Span message, uint32_t number, ProtoField *field);
Span proto_bytes(Span message, uint32_t number);
int64_t proto_integer(Span message, uint32_t number);
// A map is a repeated entry message.
enum { PROTO_KEY = 1, PROTO_VALUE = 2 };
bool proto_map_find(Span message, uint32_t number, const char *key, Span *value);

// Walks a repeated field of numbers, packed or not.
typedef struct ProtoNumbers {
  Reader message, packed;
  uint32_t number;
  WireType wire;
} ProtoNumbers;
ProtoNumbers proto_numbers(Span message, uint32_t number, WireType wire);
bool proto_next_number(ProtoNumbers *numbers, uint64_t *bits);
// The value of a float (WIRE_FIXED32), a double (WIRE_FIXED64) or a signed integer.
double proto_number_value(WireType wire, uint64_t bits);

// ---- Writing

void write_varint(Writer *writer, uint64_t value);
void proto_write_integer(Writer *writer, uint32_t number, int64_t value);
void proto_write_float(Writer *writer, uint32_t number, float value);
void proto_write_double(Writer *writer, uint32_t number, double value);
void proto_write_bytes(Writer *writer, uint32_t number, Span bytes);
void proto_write_string(Writer *writer, uint32_t number, const char *string);
// What is written between these two is the field's content.
size_t proto_begin(Writer *writer, uint32_t number);
void proto_end(Writer *writer, size_t begun);

// ---- Schemas

typedef enum ProtoKind {
  PROTO_INTEGER,  // bools too
  PROTO_FLOAT,
  PROTO_DOUBLE,
  PROTO_ENUM,
  PROTO_BYTES,  // base 64 in JSON
  PROTO_STRING,
  PROTO_MESSAGE,
  PROTO_MAP
} ProtoKind;

// A message's schema is an array of the fields that matter, ending with a row that has no name. Others are skipped.
typedef struct ProtoSchema {
  const char *name;
  uint32_t number;
  ProtoKind kind;
  const struct ProtoSchema *members;  // a message's or map entry's fields, or an enumeration's values
} ProtoSchema;

// The row of that name, which may also be in camel case, or NULL.
const ProtoSchema *proto_member(const ProtoSchema *schema, Span name);
// Checks that the message and all those within it are whole, and that their fields have the schema's wire types.
kiln_status proto_check(Span message, const ProtoSchema *schema);

// These append a message's wire format, given its text format (protobuf_text.c) or JSON (protobuf_json.c).
kiln_status proto_from_text(Span text, const ProtoSchema *schema, Writer *wire);
struct json_object;
kiln_status proto_from_json(struct json_object *json, const ProtoSchema *schema, Writer *wire);
// Appends one number or enumeration value, given as a word. False when the word is not one.
bool proto_write_word(Writer *wire, const ProtoSchema *field, Span word);
// The first field name of a text message, or an empty span when `text` does not start like one.
Span proto_text_first_name(Span text);

#endif

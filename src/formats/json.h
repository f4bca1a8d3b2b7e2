// JSON documents, read by json-c, behind getters that never turn one kind of value into another.
// JSON's null is the NULL pointer, and every getter accepts it, so lookups chain and only the last needs a check.
#ifndef KILN_FORMATS_JSON_H
#define KILN_FORMATS_JSON_H

#include "base/bytes.h"

typedef struct json_object Json;

typedef enum JsonKind { JSON_NULL, JSON_BOOL, JSON_INTEGER, JSON_REAL, JSON_STRING, JSON_ARRAY, JSON_OBJECT } JsonKind;

// Accepts Python's NaN and Infinity. The root owns every value below it.
kiln_status json_parse(Span text, Json **root);
void json_free(Json *root);

JsonKind json_kind(const Json *value);

// These are false, and leave the result untouched, for a value of another kind.
bool json_to_bool(const Json *value, bool *result);
bool json_to_integer(const Json *value, int64_t *result);  // also takes a whole real, such as 3.0
bool json_to_real(const Json *value, double *result);      // also takes an integer

const char *json_text(const Json *value);  // UTF-8; NULL unless it is a string
Span json_span(const Json *value);         // the same with its length, for a string that may hold zero bytes
bool json_is(const Json *value, const char *text);
bool json_is_true(const Json *value);  // as Python judges a value of any kind: false for zero, and for what is empty

size_t json_count(const Json *array);                       // 0 unless it is an array
const Json *json_at(const Json *array, size_t index);       // NULL past the end
const Json *json_get(const Json *object, const char *key);  // NULL when absent
bool json_has(const Json *object, const char *key);         // tells a null member from an absent one

// Walks an object in the document's order: for (JsonMember m = json_first(object); m.key; m = json_next(m))
typedef struct JsonMember {
  const char *key;
  const Json *value;
  const void *position;
} JsonMember;
JsonMember json_first(const Json *object);
JsonMember json_next(JsonMember member);

// For limits: how many values it is made of, where long text counts as several.
enum { JSON_BYTES_PER_VALUE = 32 };
size_t json_bulk(const Json *value);

// The value as compact JSON, for messages. Valid until the next call for the same value.
const char *json_describe(const Json *value);

#endif

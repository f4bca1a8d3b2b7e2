// Typed access to json-c's values.
#include "formats/json.h"

#include <ctype.h>
#include <errno.h>
#include <json.h>
#include <math.h>
#include <string.h>

#include "base/limits.h"

enum { JSON_VALUES_PER_OBJECT = 4 };

// Old versions of json-c take no const pointers, even to read.
static json_object *writable(const Json *value) { return (json_object *)value; }

static kiln_status check_parse(json_tokener *tokener, Span text) {
  const enum json_tokener_error error = json_tokener_get_error(tokener);
#if JSON_C_VERSION_NUM >= 0x000e00
  size_t end = json_tokener_get_parse_end(tokener);
#else
  size_t end = (size_t)tokener->char_offset;
#endif
  if (error == json_tokener_continue) return fail(KILN_ERROR_FORMAT, "the JSON text is cut short");
  if (error == json_tokener_error_depth)
    return fail(KILN_ERROR_LIMIT, "the JSON text is over the nesting limit of %d", LIMIT_NESTING);
  if (error != json_tokener_success)
    return fail(KILN_ERROR_FORMAT, "the JSON text is damaged at byte %zu: %s", end, json_tokener_error_desc(error));
  while (end < text.size && (isspace(text.data[end]) || !text.data[end])) end++;
  if (end < text.size) return fail(KILN_ERROR_FORMAT, "the JSON text is followed by other data at byte %zu", end);
  return KILN_OK;
}

// A value follows each comma and opening bracket. Those in strings count too, since only the parser can tell them.
// An object counts as several, as it takes json-c many times the memory.
static kiln_status check_size(Span text) {
  if (text.size > LIMIT_DOCUMENT_BYTES)
    return fail(KILN_ERROR_LIMIT, "the JSON text is over the limit of %d MiB", LIMIT_DOCUMENT_BYTES >> 20);
  size_t values = 0;
  for (size_t i = 0; i < text.size; i++)
    values += text.data[i] == '{' ? JSON_VALUES_PER_OBJECT : text.data[i] == ',' || text.data[i] == '[';
  if (values > LIMIT_JSON_VALUES)
    return fail(KILN_ERROR_LIMIT, "the JSON text is over the limit of %d values", LIMIT_JSON_VALUES);
  return KILN_OK;
}

kiln_status json_parse(Span text, Json **root) {
  if (span_starts_with(text, "\xef\xbb\xbf", 3)) text = (Span){text.data + 3, text.size - 3};
  if (!text.size) return fail(KILN_ERROR_FORMAT, "the JSON text is empty");
  TRY(check_size(text));
  json_tokener *tokener = json_tokener_new_ex(LIMIT_NESTING);
  if (!tokener) return fail_memory();
  errno = 0;
  Json *parsed = json_tokener_parse_ex(tokener, (const char *)text.data, (int)text.size);
  // json-c has no error for want of memory, and just stops.
  const kiln_status status = !parsed && errno == ENOMEM ? fail_memory() : check_parse(tokener, text);
  json_tokener_free(tokener);
  if (status == KILN_OK) {
    *root = parsed;
  } else {
    json_free(parsed);
  }
  return status;
}

void json_free(Json *root) { json_object_put(root); }

JsonKind json_kind(const Json *value) {
  static const JsonKind kinds[] = {
      [json_type_null] = JSON_NULL,    [json_type_boolean] = JSON_BOOL,  [json_type_int] = JSON_INTEGER,
      [json_type_double] = JSON_REAL,  [json_type_string] = JSON_STRING, [json_type_array] = JSON_ARRAY,
      [json_type_object] = JSON_OBJECT};
  return kinds[json_object_get_type(writable(value))];
}

bool json_to_bool(const Json *value, bool *result) {
  if (json_kind(value) != JSON_BOOL) return false;
  *result = json_object_get_boolean(writable(value));
  return true;
}

bool json_to_integer(const Json *value, int64_t *result) {
  double real;
  if (json_kind(value) == JSON_INTEGER) {
    *result = json_object_get_int64(writable(value));
    return true;
  }
  if (!json_to_real(value, &real) || real != floor(real) || fabs(real) > 0x1p53) return false;
  *result = (int64_t)real;
  return true;
}

bool json_to_real(const Json *value, double *result) {
  if (json_kind(value) != JSON_REAL && json_kind(value) != JSON_INTEGER) return false;
  *result = json_object_get_double(writable(value));
  return true;
}

const char *json_text(const Json *value) {
  return json_kind(value) == JSON_STRING ? json_object_get_string(writable(value)) : NULL;
}

Span json_span(const Json *value) {
  const char *text = json_text(value);
  return (Span){(const uint8_t *)text, text ? (size_t)json_object_get_string_len(writable(value)) : 0};
}

bool json_is(const Json *value, const char *text) { return json_text(value) && span_equals(json_span(value), text); }

bool json_is_true(const Json *value) {
  bool flag;
  double number;
  if (json_to_bool(value, &flag)) return flag;
  if (json_to_real(value, &number)) return number != 0;
  return json_span(value).size || json_count(value) || json_first(value).key;
}

size_t json_count(const Json *array) {
  return json_kind(array) == JSON_ARRAY ? (size_t)json_object_array_length(writable(array)) : 0;
}

const Json *json_at(const Json *array, size_t index) {
  return index < json_count(array) ? json_object_array_get_idx(writable(array), index) : NULL;
}

const Json *json_get(const Json *object, const char *key) {
  json_object *member = NULL;
  return json_kind(object) == JSON_OBJECT && json_object_object_get_ex(writable(object), key, &member) ? member : NULL;
}

bool json_has(const Json *object, const char *key) {
  return json_kind(object) == JSON_OBJECT && json_object_object_get_ex(writable(object), key, NULL);
}

static JsonMember member_at(const struct lh_entry *entry) {
  return entry ? (JsonMember){entry->k, entry->v, entry} : (JsonMember){0};
}

JsonMember json_first(const Json *object) {
  return member_at(json_kind(object) == JSON_OBJECT ? json_object_get_object(writable(object))->head : NULL);
}

JsonMember json_next(JsonMember member) { return member_at(((const struct lh_entry *)member.position)->next); }

size_t json_bulk(const Json *value) {
  size_t bulk = 1 + json_span(value).size / JSON_BYTES_PER_VALUE;
  for (size_t i = 0; i < json_count(value); i++) bulk += json_bulk(json_at(value, i));
  for (JsonMember member = json_first(value); member.key; member = json_next(member))
    bulk += strlen(member.key) / JSON_BYTES_PER_VALUE + json_bulk(member.value);
  return bulk;
}

const char *json_describe(const Json *value) {
  const char *text = json_object_to_json_string_ext(writable(value), JSON_C_TO_STRING_PLAIN);
  return text ? text : "...";
}

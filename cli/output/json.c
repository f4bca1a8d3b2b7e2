// Writes JSON.
#include "output/json.h"

#include <inttypes.h>
#include <math.h>

#include "output/text.h"

static void start_line(const JsonWriter *json) { fprintf(json->file, "\n%*s", 2 * json->depth, ""); }

static void begin_value(JsonWriter *json, const char *key) {
  const bool own_line = json->depth > 0 && json->depth <= json->line_depth;
  if (json->follows) fputs(own_line ? "," : ", ", json->file);
  if (own_line) start_line(json);
  if (key) {
    put_json_string(json->file, key);
    fputs(": ", json->file);
  }
  json->follows = true;
}

void json_open(JsonWriter *json, const char *key, char bracket) {
  begin_value(json, key);
  fputc(bracket, json->file);
  json->depth++;
  json->follows = false;
}

bool json_open_or_null(JsonWriter *json, const char *key, bool present) {
  if (present)
    json_open(json, key, '{');
  else
    json_string(json, key, NULL);
  return present;
}

void json_close(JsonWriter *json, char bracket) {
  json->depth--;
  if (json->follows && json->depth < json->line_depth) start_line(json);
  fputc(bracket, json->file);
  json->follows = json->depth > 0;
  if (json->depth == 0) fputc('\n', json->file);
}

void json_string(JsonWriter *json, const char *key, const char *text) {
  begin_value(json, key);
  if (text)
    put_json_string(json->file, text);
  else
    fputs("null", json->file);
}

void json_strings(JsonWriter *json, const char *key, const char *const *texts, int32_t count) {
  json_open(json, key, '[');
  for (int32_t i = 0; i < count; i++) json_string(json, NULL, texts[i]);
  json_close(json, ']');
}

void json_bool(JsonWriter *json, const char *key, bool value) {
  begin_value(json, key);
  fputs(value ? "true" : "false", json->file);
}

void json_integer(JsonWriter *json, const char *key, int64_t value) {
  begin_value(json, key);
  fprintf(json->file, "%" PRId64, value);
}

void json_number(JsonWriter *json, const char *key, double value) {
  begin_value(json, key);
  if (isfinite(value))
    fprintf(json->file, value == floor(value) && fabs(value) < 1e15 ? "%.0f" : "%.9g", value);
  else
    fputs("null", json->file);
}

void json_digits(JsonWriter *json, const char *key, const char *number) {
  begin_value(json, key);
  fputs(number, json->file);
}

void json_measure(JsonWriter *json, const char *key, double value) { json_number(json, key, value < 0 ? NAN : value); }

void json_shape(JsonWriter *json, const char *key, const kiln_shape *shape) {
  if (!shape) {
    json_string(json, key, NULL);
    return;
  }
  json_open(json, key, '[');
  for (int axis = 0; axis < shape->rank; axis++) json_measure(json, NULL, (double)shape->dims[axis]);
  json_close(json, ']');
}

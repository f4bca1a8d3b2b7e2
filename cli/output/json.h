// Writes JSON as it goes. `key` is NULL inside an array and at the top.
#ifndef KILN_CLI_OUTPUT_JSON_H
#define KILN_CLI_OUTPUT_JSON_H

#include <kiln/kiln.h>
#include <stdbool.h>
#include <stdio.h>

typedef struct JsonWriter {
  FILE *file;
  int line_depth;  // values nested up to this deep start a line of their own
  int depth;
  bool follows;  // the next value has one before it
} JsonWriter;

void json_open(JsonWriter *json, const char *key, char bracket);
// Opens an object if it is `present`, which it returns; otherwise writes null.
bool json_open_or_null(JsonWriter *json, const char *key, bool present);
void json_close(JsonWriter *json, char bracket);                        // the outermost ends its line
void json_string(JsonWriter *json, const char *key, const char *text);  // NULL is null
void json_strings(JsonWriter *json, const char *key, const char *const *texts, int32_t count);
void json_bool(JsonWriter *json, const char *key, bool value);
void json_integer(JsonWriter *json, const char *key, int64_t value);
// With the digits that a float needs. JSON has no NaN or infinity, so they are null.
void json_number(JsonWriter *json, const char *key, double value);
void json_digits(JsonWriter *json, const char *key, const char *number);      // a number that is already text
void json_measure(JsonWriter *json, const char *key, double value);           // negative, for "not measured", is null
void json_shape(JsonWriter *json, const char *key, const kiln_shape *shape);  // NULL, or a free size, is null

#endif

// Builds json-c values from libyaml's events.
#include "formats/yaml_document.h"

#include <json.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <yaml.h>

#include "base/hash.h"
#include "base/limits.h"
#include "base/types.h"
#include "formats/base64.h"

// An alias counts as all that it stands for, so that a small text cannot describe a vast tree.
typedef struct Anchor {
  Json *value;
  size_t bulk;
  int height;
} Anchor;

typedef struct Loader {
  yaml_parser_t parser;
  Table anchors;
  LIST(Json *) kept;  // a reference to each anchor's value
  size_t bulk;        // of what has been read, as json_bulk counts
  int deepest;
  Arena arena;
} Loader;

static kiln_status next_event(Loader *loader, yaml_event_t *event) {
  if (yaml_parser_parse(&loader->parser, event)) return KILN_OK;
  if (!loader->parser.problem) return fail_memory();
  return fail(KILN_ERROR_FORMAT, "the YAML text is damaged at line %zu: %s", loader->parser.problem_mark.line + 1,
              loader->parser.problem);
}

// json-c reads numbers whatever the locale, and YAML's ordinary numbers are JSON's too.
static Json *number_of(const char *text) {
  if (strcmp(text, ".inf") == 0 || strcmp(text, "-.inf") == 0)
    return json_object_new_double(*text == '-' ? -INFINITY : INFINITY);
  if (strcmp(text, ".nan") == 0) return json_object_new_double(NAN);
  const char *digits = text + (*text == '-');
  char *end;
  if (*digits < '0' || *digits > '9' || text[strspn(text, "0123456789+-.eE")]) return NULL;
  const long long integer = strtoll(text, &end, 10);
  if (!*end) return json_object_new_int64(integer);
  return *end == '.' && !strchr(end + 1, '.') ? json_tokener_parse(text) : NULL;
}

// PyYAML writes only the first two, but reads them all.
static Json *bool_of(const char *text) {
  static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};
  for (size_t i = 0; i < COUNT_OF(words); i++)
    if (strcasecmp(text, words[i]) == 0) return json_object_new_boolean(i % 2 == 1);
  return NULL;
}

static bool has_tag(const yaml_char_t *tag, const char *part) { return tag && strstr((const char *)tag, part); }

static kiln_status load_scalar(const yaml_event_t *event, Json **value) {
  const char *text = (const char *)event->data.scalar.value;
  const yaml_char_t *tag = event->data.scalar.tag;
  const bool typed = tag ? has_tag(tag, "long") || has_tag(tag, "int") || has_tag(tag, "float")
                         : event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
  if (typed && (!*text || strcmp(text, "null") == 0 || strcmp(text, "~") == 0)) return KILN_OK;
  if (typed) *value = bool_of(text);
  if (typed && !*value) *value = number_of(text);
  if (!*value) *value = json_object_new_string_len(text, (int)event->data.scalar.length);
  return *value ? KILN_OK : fail_memory();
}

// Leaves what it has built in `*value` even when it fails. Sets `*ended` at the end of a collection.
static kiln_status load_value(Loader *loader, int depth, Json **value, bool *ended);

static kiln_status load_sequence(Loader *loader, int depth, Json **array) {
  if (!(*array = json_object_new_array())) return fail_memory();
  for (;;) {
    Json *item = NULL;
    bool ended = false;
    const kiln_status status = load_value(loader, depth + 1, &item, &ended);
    if (ended) return status;
    if (json_object_array_add(*array, item) != 0) {
      json_free(item);
      return fail_memory();
    }
    TRY(status);
  }
}

// Takes over the member.
static bool add_member(Json *object, Json *key, Json *member) {
  // Python may have a tuple as a key, but nothing looks for one, and its text would grow fast if they were nested.
  const char *name = !key ? "null" : json_kind(key) >= JSON_ARRAY ? "?" : json_object_get_string(key);
  if (name) json_object_object_add(object, name, member);  // which gives no status in old versions of json-c
  if (name && json_has(object, name)) return true;
  json_free(member);
  return false;
}

static kiln_status load_mapping(Loader *loader, int depth, Json **object) {
  if (!(*object = json_object_new_object())) return fail_memory();
  kiln_status status = KILN_OK;
  for (bool ended = false; !ended && status == KILN_OK;) {
    Json *key = NULL, *member = NULL;
    status = load_value(loader, depth + 1, &key, &ended);
    if (status == KILN_OK && !ended) {
      status = load_value(loader, depth + 1, &member, &ended);
      if (!add_member(*object, key, member)) status = fail_memory();
    }
    json_free(key);
  }
  return status;
}

// A NumPy scalar has the arguments (dtype, bytes), and an array the state (1, shape, dtype, order, bytes).
static kiln_status numpy_number(const Json *object, Json **number) {
  static const struct {
    const char *code;
    kiln_type type;
  } types[] = {{"f4", KILN_FLOAT32}, {"f8", KILN_FLOAT64}, {"i4", KILN_INT32}, {"i8", KILN_INT64}};
  const Json *state = json_get(object, "state"),
             *arguments = json_has(object, "args") ? json_get(object, "args") : object;
  const Json *code = json_at(json_get(state ? json_at(state, 2) : json_at(arguments, 0), "args"), 0);
  const char *encoded = json_text(state ? json_at(state, 4) : json_at(arguments, 1));
  Writer bytes = {0};
  const bool decoded = encoded && base64_decode(encoded, &bytes);
  kiln_status status = writer_status(&bytes);
  for (size_t i = 0; i < COUNT_OF(types) && decoded && status == KILN_OK; i++) {
    if (!json_is(code, types[i].code) || bytes.size != type_size(types[i].type)) continue;
    double value;
    elements_to_doubles(types[i].type, bytes.data, 1, &value);
    if (!(*number = json_object_new_double(value))) status = fail_memory();
  }
  writer_free(&bytes);
  return status;
}

// Two kinds of Python object stand for plain values: NumPy's numbers, and subclasses of list such as ListWrapper.
static kiln_status simplify_object(const yaml_char_t *tag, Json **value) {
  if (!has_tag(tag, "python/object")) return KILN_OK;
  Json *plain = json_object_get((Json *)json_get(*value, "listitems"));
  if (!plain && has_tag(tag, "multiarray")) TRY(numpy_number(*value, &plain));
  if (!plain) return KILN_OK;
  json_free(*value);
  *value = plain;
  return KILN_OK;
}

static kiln_status remember(Loader *loader, const yaml_char_t *name, Anchor anchor) {
  Anchor *copy = arena_copy(&loader->arena, &anchor, sizeof anchor);
  if (!copy) return error_status();
  TRY(LIST_PUSH(&loader->kept, anchor.value));
  json_object_get(anchor.value);
  return table_set(&loader->anchors, (const char *)name, copy);
}

static kiln_status spend(Loader *loader, size_t bulk, int depth) {
  loader->bulk += bulk;
  if (depth > loader->deepest) loader->deepest = depth;
  if (depth > LIMIT_NESTING)
    return fail(KILN_ERROR_LIMIT, "the YAML text is over the nesting limit of %d", LIMIT_NESTING);
  if (loader->bulk > LIMIT_YAML_VALUES)
    return fail(KILN_ERROR_LIMIT, "the YAML text expands to over the limit of %d values", LIMIT_YAML_VALUES);
  return KILN_OK;
}

static kiln_status load_event(Loader *loader, const yaml_event_t *event, int depth, Json **value) {
  if (event->type == YAML_ALIAS_EVENT) {
    // An object that contains itself is Python's bookkeeping, and reads as null.
    const Anchor *anchor = table_get(&loader->anchors, (const char *)event->data.alias.anchor);
    if (anchor) *value = json_object_get(anchor->value);
    return spend(loader, anchor ? anchor->bulk : 1, depth + (anchor ? anchor->height : 0));
  }
  const size_t bulk_before = loader->bulk;
  const int deepest_before = loader->deepest;
  const yaml_char_t *name = NULL;
  loader->deepest = depth;
  TRY(spend(loader, 1 + (event->type == YAML_SCALAR_EVENT ? event->data.scalar.length / JSON_BYTES_PER_VALUE : 0),
            depth));
  if (event->type == YAML_SCALAR_EVENT) {
    name = event->data.scalar.anchor;
    TRY(load_scalar(event, value));
  } else if (event->type == YAML_SEQUENCE_START_EVENT) {
    name = event->data.sequence_start.anchor;
    TRY(load_sequence(loader, depth, value));
    TRY(simplify_object(event->data.sequence_start.tag, value));
  } else {
    name = event->data.mapping_start.anchor;
    TRY(load_mapping(loader, depth, value));
    TRY(simplify_object(event->data.mapping_start.tag, value));
  }
  if (name) TRY(remember(loader, name, (Anchor){*value, loader->bulk - bulk_before, loader->deepest - depth}));
  return spend(loader, 0, deepest_before);
}

static kiln_status load_value(Loader *loader, int depth, Json **value, bool *ended) {
  yaml_event_t event;
  TRY(next_event(loader, &event));
  while (event.type == YAML_STREAM_START_EVENT || event.type == YAML_DOCUMENT_START_EVENT) {
    yaml_event_delete(&event);
    TRY(next_event(loader, &event));
  }
  *ended = event.type != YAML_ALIAS_EVENT && event.type != YAML_SCALAR_EVENT &&
           event.type != YAML_SEQUENCE_START_EVENT && event.type != YAML_MAPPING_START_EVENT;
  const kiln_status status = *ended ? KILN_OK : load_event(loader, &event, depth, value);
  yaml_event_delete(&event);
  return status;
}

kiln_status yaml_to_json(Span text, Json **root) {
  if (text.size > LIMIT_DOCUMENT_BYTES)
    return fail(KILN_ERROR_LIMIT, "the YAML text is over the limit of %d MiB", LIMIT_DOCUMENT_BYTES >> 20);
  Loader loader = {0};
  if (!yaml_parser_initialize(&loader.parser)) return fail_memory();
  yaml_parser_set_input_string(&loader.parser, text.size ? text.data : (const uint8_t *)"", text.size);
  Json *value = NULL;
  bool ended;
  const kiln_status status = load_value(&loader, 0, &value, &ended);
  if (status == KILN_OK) {
    *root = value;
  } else {
    json_free(value);
  }
  for (size_t i = 0; i < loader.kept.count; i++) json_free(loader.kept.items[i]);
  free(loader.kept.items);
  table_free(&loader.anchors);
  arena_free(&loader.arena);
  yaml_parser_delete(&loader.parser);
  return status;
}

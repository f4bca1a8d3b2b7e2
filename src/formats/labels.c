// Reads class names as editors, Teachable Machine and Keras write them.
#include "formats/labels.h"

#include <ctype.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/limits.h"
#include "formats/json.h"

// `text` has room for three times the content, and a zero. False when the content is not valid in that encoding.
static bool to_utf8(Span content, const char *encoding, char *text) {
  size_t left = content.size, room = content.size * 3;
  char *source = (char *)content.data, *target = text;
  iconv_t converter = iconv_open("UTF-8", encoding);
  if ((intptr_t)converter == -1) return false;
  const bool converted = iconv(converter, &source, &left, &target, &room) != (size_t)-1;
  iconv_close(converter);
  *target = '\0';
  return converted && strlen(text) == (size_t)(target - text);
}

static bool decode(Span content, char *text) {
  static const struct {
    const char *mark;
    size_t size;
    const char *encoding;
  } marks[] = {{"\xef\xbb\xbf", 3, "UTF-8"},
               {"\xff\xfe\0\0", 4, "UTF-32LE"},
               {"\0\0\xfe\xff", 4, "UTF-32BE"},
               {"\xff\xfe", 2, "UTF-16LE"},
               {"\xfe\xff", 2, "UTF-16BE"}};
  for (size_t i = 0; i < COUNT_OF(marks); i++)
    if (span_starts_with(content, marks[i].mark, marks[i].size))
      return to_utf8((Span){content.data + marks[i].size, content.size - marks[i].size}, marks[i].encoding, text);
  // Without a mark, UTF-16 shows in the zero half of its first Latin character.
  if (content.size >= 2 && (content.data[0] == 0 || content.data[1] == 0))
    return to_utf8(content, content.data[0] ? "UTF-16LE" : "UTF-16BE", text);
  return to_utf8(content, "UTF-8", text) || to_utf8(content, "CP1252", text);
}

// Spaces, control codes and no-break spaces.
static char *trim(char *text) {
  const unsigned char *start = (unsigned char *)text;
  unsigned char *end = (unsigned char *)text + strlen(text);
  while (start < end && (*start <= ' ' || (start[0] == 0xc2 && start[1] == 0xa0))) start += *start <= ' ' ? 1 : 2;
  while (end > start && (end[-1] <= ' ' || (end - start >= 2 && end[-2] == 0xc2 && end[-1] == 0xa0)))
    end -= end[-1] <= ' ' ? 1 : 2;
  *end = '\0';
  return (char *)start;
}

// False when the number is out of range or taken.
static bool place(Labels *labels, int64_t number, const char *name) {
  if (!name || number < 0 || number >= labels->count || labels->names[number]) return false;
  labels->names[number] = name;
  return true;
}

// Numbers count as prefixes only when they name every class from 0 on, so that "30 km/h" stays whole.
static bool place_numbered(const Labels *lines, Labels *labels) {
  for (int32_t i = 0; i < lines->count; i++) {
    if (!isdigit((unsigned char)lines->names[i][0])) return false;
    char *end;
    const int64_t number = strtoll(lines->names[i], &end, 10);
    const char *name = end + strspn(end, " \t");
    if (*name && (strchr(":,;", *name) || (strchr(".)", *name) && name[1] == ' '))) name += 1 + strspn(name + 1, " \t");
    if (name == end || !*name || !place(labels, number, name)) return false;
  }
  return true;
}

// A line such as "[unknown]" is a name.
static bool looks_like_json(const char *text) {
  if (*text != '[') return *text == '{';
  const char *first = text + 1 + strspn(text + 1, " \t\r\n");
  return strchr("\"'[]{", *first) || (isdigit((unsigned char)*first) && first[strspn(first, "0123456789")] == ',');
}

// Stricter, since a bracket alone may be a class of a model that reads characters.
static bool opens_json(const char *line, const char *rest) {
  return (*line == '[' || *line == '{') && (line[1] ? line[1] : rest[strspn(rest, " \t\r\n")]) == '"';
}

static kiln_status parse_lines(char *text, Arena *arena, Labels *labels) {
  size_t most = 1;
  for (const char *c = text; *c; c++) most += *c == '\n' || *c == '\r';
  Labels lines = {ARENA_NEW(arena, const char *, most), 0}, numbered = {ARENA_NEW(arena, const char *, most), 0};
  if (!lines.names || !numbered.names) return error_status();
  for (char *rest, *line = strtok_r(text, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest)) {
    const char *name = trim(line);
    if (opens_json(name, rest))
      return fail(KILN_ERROR_FORMAT, "it has JSON after other text; remove what comes before '%.20s'", name);
    if (*name) lines.names[lines.count++] = name;
  }
  numbered.count = lines.count;
  *labels = place_numbered(&lines, &numbered) ? numbered : lines;
  return KILN_OK;
}

// "cat", 3, or ["n02123045", "tabby"] as in Keras's ImageNet index.
static const char *name_in(const Json *value) {
  if (json_count(value)) value = json_at(value, json_count(value) - 1);
  return json_kind(value) == JSON_INTEGER ? json_describe(value) : json_text(value);
}

// Either "0": "cat", or "cat": 0 as in Keras's class_indices.
static bool place_member(Labels *labels, JsonMember member) {
  int64_t number;
  if (json_to_integer(member.value, &number)) return place(labels, number, member.key);
  char *end;
  number = strtoll(member.key, &end, 10);
  return end != member.key && !*end && place(labels, number, name_in(member.value));
}

static kiln_status parse_json(const Json *list, Arena *arena, Labels *labels) {
  static const char *const wrappers[] = {"labels", "id2label", "classes", "class_names", "names"};
  for (size_t i = 0; i < COUNT_OF(wrappers); i++) {
    const Json *inner = json_get(list, wrappers[i]);
    if (json_kind(inner) == JSON_ARRAY || json_kind(inner) == JSON_OBJECT) list = inner;
  }
  labels->count = (int32_t)json_count(list);
  for (JsonMember member = json_first(list); member.key; member = json_next(member)) labels->count++;
  labels->names = ARENA_NEW(arena, const char *, labels->count + 1);
  if (!labels->names) return error_status();
  for (size_t i = 0; i < json_count(list); i++)
    if (!place(labels, (int64_t)i, name_in(json_at(list, i))))
      return fail(KILN_ERROR_FORMAT, "entry %zu is %.80s, and a name is needed", i, json_describe(json_at(list, i)));
  for (JsonMember member = json_first(list); member.key; member = json_next(member))
    if (!place_member(labels, member))
      return fail(KILN_ERROR_FORMAT, "entry \"%.80s\" must pair a name with a class number of its own, from 0 to %d",
                  member.key, labels->count - 1);
  for (int32_t i = 0; i < labels->count; i++) {
    labels->names[i] = arena_string(arena, labels->names[i]);
    if (!labels->names[i]) return error_status();
  }
  return KILN_OK;
}

kiln_status labels_parse(Span content, Arena *arena, Labels *labels) {
  if (content.size == 0) return fail(KILN_ERROR_FORMAT, "it is empty; write one class name on each line");
  char *text = arena_array(arena, content.size * 3 + 1, 1);
  if (!text) return error_status();
  if (!decode(content, text))
    return fail(KILN_ERROR_FORMAT, "it is not text; save one class name on each line, as UTF-8");
  text = trim(text);
  Labels result;
  if (looks_like_json(text)) {
    Json *root;
    TRY(json_parse((Span){(const uint8_t *)text, strlen(text)}, &root));
    const kiln_status status = parse_json(root, arena, &result);
    json_free(root);
    TRY(status);
  } else {
    TRY(parse_lines(text, arena, &result));
  }
  if (result.count == 0) return fail(KILN_ERROR_FORMAT, "it has no names; write one class name on each line");
  *labels = result;
  return KILN_OK;
}

static kiln_status read_descriptor(int descriptor, size_t size, Arena *arena, Labels *labels) {
  if (size > LIMIT_LABEL_FILE_BYTES)
    return fail(KILN_ERROR_LIMIT, "it is over the limit of %d MiB for labels", LIMIT_LABEL_FILE_BYTES >> 20);
  uint8_t *content = heap_array(size, 1);
  kiln_status status = content ? file_read_at(descriptor, 0, content, size) : error_status();
  if (status == KILN_OK) status = labels_parse((Span){content, size}, arena, labels);
  free(content);
  return status;
}

kiln_status labels_read(const char *path, Arena *arena, Labels *labels) {
  int descriptor;
  size_t size;
  if (file_open(path, &descriptor, &size) != KILN_OK) return error_context("%s", path);
  const kiln_status status = read_descriptor(descriptor, size, arena, labels);
  close(descriptor);
  return status == KILN_OK ? KILN_OK : error_context("%s", path);
}

// Turns a file of labels into text, and finds which form that is in.
#include "formats/labels.h"

#include <ctype.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/limits.h"
#include "formats/labels/entries.h"
#include "formats/yaml_document.h"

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
  return to_utf8(content, "UTF-8", text);
}

// A line such as "[unknown]" is a name.
static bool looks_like_json(const char *text) {
  if (*text != '[') return *text == '{';
  const char *first = text + 1 + strspn(text + 1, " \t\r\n");
  return strchr("\"'[]{", *first) || (isdigit((unsigned char)*first) && first[strspn(first, "0123456789")] == ',');
}

static const char *next_line(const char *line) {
  line += strcspn(line, "\r\n");
  return line + strspn(line, "\r\n");
}

static const char *after_comments(const char *text) {
  while (*text == '#' || isspace((unsigned char)*text)) text = *text == '#' ? next_line(text) : text + 1;
  return text;
}

// A key such as YOLO's "names:" that opens a list or a mapping, where "names: 3" would be a class and its number.
static bool opens_yaml_list(const char *line) {
  for (const char *const *title = list_titles; *title; title++) {
    const size_t length = strlen(*title);
    if (strncmp(line, *title, length) == 0 && line[length] == ':')
      return strchr("[{#\r\n", line[length + 1 + strspn(line + length + 1, " \t")]);
  }
  return false;
}

// A dictionary as Python prints it, such as {0: 'cat'}, is YAML too.
static bool looks_like_yaml(const char *text) {
  const char *first = after_comments(text);
  if (strncmp(first, "---", 3) == 0) first = after_comments(next_line(first));
  if (strncmp(first, "- ", 2) == 0 || (*first == '{' && isdigit((unsigned char)*after_comments(first + 1))))
    return true;
  for (const char *line = first; *line; line = next_line(line))
    if (opens_yaml_list(line)) return true;
  return false;
}

static bool looks_like_label_map(const char *text) {
  const char *first = after_comments(text);
  return strncmp(first, "item", 4) == 0 && first[4 + strspn(first + 4, " \t\r\n:")] == '{';
}

static kiln_status parse_text(char *text, Arena *arena, Labels *labels) {
  const Span whole = {(const uint8_t *)text, strlen(text)};
  if (looks_like_label_map(text)) return labels_from_label_map(whole, arena, labels);
  const bool is_yaml = looks_like_yaml(text);
  if (!is_yaml && !looks_like_json(text)) return labels_from_lines(text, arena, labels);
  Json *root;
  TRY(is_yaml ? yaml_to_json(whole, &root) : json_parse(whole, &root));
  const kiln_status status = labels_from_document(root, arena, labels);
  json_free(root);
  return status;
}

kiln_status labels_parse(Span content, Arena *arena, Labels *labels) {
  if (content.size == 0) return fail(KILN_ERROR_FORMAT, "it is empty; write one class name on each line");
  char *text = arena_array(arena, content.size * 3 + 1, 1);
  if (!text) return error_status();
  if (!decode(content, text))
    return fail(KILN_ERROR_FORMAT, "it is not text in UTF-8; save one class name on each line, as UTF-8");
  return parse_text(trim_label(text), arena, labels);
}

static kiln_status read_descriptor(int descriptor, const struct stat *opened, Arena *arena, Labels *labels) {
  const size_t size = (size_t)opened->st_size;
  if (size > LIMIT_LABEL_FILE_BYTES)
    return fail(KILN_ERROR_LIMIT, "it is over the limit of %d MiB for labels", LIMIT_LABEL_FILE_BYTES >> 20);
  uint8_t *content = heap_array(size, 1);
  kiln_status status = content ? file_read_unchanged(descriptor, opened, 0, content, size) : error_status();
  if (status == KILN_OK) status = labels_parse((Span){content, size}, arena, labels);
  free(content);
  return status;
}

kiln_status labels_read(const char *path, Arena *arena, Labels *labels) {
  int descriptor;
  struct stat opened;
  if (file_open_status(path, &descriptor, &opened) != KILN_OK) return error_context("%s", path);
  const kiln_status status = read_descriptor(descriptor, &opened, arena, labels);
  close(descriptor);
  return status == KILN_OK ? KILN_OK : error_context("%s", path);
}

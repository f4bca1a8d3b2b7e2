// Parses shapes and lists of values.
#include "import/assignments.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/limits.h"
#include "base/real_text.h"

Assignment assignment_split(const char *text) {
  const char *sign = strrchr(text, '=');
  return (Assignment){{(const uint8_t *)text, sign ? (size_t)(sign - text) : 0}, sign ? sign + 1 : text};
}

static Span without_first_port(Span name) {
  if (name.size > 2 && memcmp(name.data + name.size - 2, ":0", 2) == 0) name.size -= 2;
  return name;
}

static bool are_same_name(Span a, Span b) {
  a = without_first_port(a);
  b = without_first_port(b);
  return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

bool assignment_is_for(Assignment assignment, const char *name) {
  return are_same_name(assignment.name, (Span){(const void *)name, strlen(name)});
}

const char *assignments_find(const char *const *list, const char *name, bool take_unnamed) {
  const char *value = NULL;
  for (; list && *list; list++) {
    const Assignment assignment = assignment_split(*list);
    if (assignment.name.size ? assignment_is_for(assignment, name) : take_unnamed) value = assignment.value;
  }
  return value;
}

static kiln_status fail_syntax(void) {
  return fail(KILN_ERROR_ARGUMENT,
              "a shape is sizes joined by x, each a number or a capital letter, as in Nx224x224x3 or NxHxWx3");
}

kiln_status assignment_parse_free_shape(const char *value, WrittenShape *written) {
  *written = (WrittenShape){0};
  if (!*value || strcmp(value, "scalar") == 0) return KILN_OK;
  for (const char *next = value;; next++) {
    const bool is_batch = next == value && (*next == 'n' || *next == '?');
    const bool is_free = is_batch || *next == '?' || (*next >= 'A' && *next <= 'Z');
    if (!is_free && !isdigit((unsigned char)*next)) return fail_syntax();
    if (is_free && written->shape.rank < MAX_RANK) written->letters[written->shape.rank] = *(is_batch ? "N" : next);
    next += is_free;
    Size size = is_free;
    for (; !is_free && isdigit((unsigned char)*next); next++)
      if (size <= LIMIT_TENSOR_ELEMENTS) size = size * 10 + (*next - '0');
    shape_append(&written->shape, (Dim){size, false});
    if (!*next) return shape_check(&written->shape);
    if (*next != 'x') return fail_syntax();
  }
}

kiln_status assignment_parse_shape(const char *value, Shape *shape) {
  WrittenShape written;
  TRY(assignment_parse_free_shape(value, &written));
  *shape = written.shape;
  shape->batched = written.letters[0] == 'N';
  for (int axis = (int)shape->batched; axis < shape->rank; axis++)
    if (written.letters[axis]) return fail(KILN_ERROR_ARGUMENT, "its sizes must be numbers, as in 8x224x224x3");
  return KILN_OK;
}

// Gives the end of the value, or `text` itself when there is none.
static const char *parse_value(const char *text, double *value) {
  static const char *const truths[] = {"false", "true"};
  for (int truth = 0; truth < 2; truth++) {
    *value = truth;
    if (strncasecmp(text, truths[truth], strlen(truths[truth])) == 0) return text + strlen(truths[truth]);
  }
  return read_real(text, value);
}

kiln_status assignment_parse_values(const char *value, double *values, int64_t *count) {
  const char *end;
  bool parsed;
  *count = 0;
  do {
    double number;
    end = parse_value(value, &number);
    parsed = end != value;
    if (values) values[*count] = number;
    ++*count;
    value = end + 1;
  } while (parsed && *end == ',');
  return parsed && !*end ? KILN_OK : fail(KILN_ERROR_ARGUMENT, "values are numbers, true or false, joined by commas");
}

// An entry with no name is for the only input, and so for the same one as any other entry.
static kiln_status check_no_conflict(const char *const *list, const char *flag) {
  for (const char *const *later = list; later && *later; later++)
    for (const char *const *earlier = list; earlier < later; earlier++) {
      const Assignment a = assignment_split(*earlier), b = assignment_split(*later);
      if ((!a.name.size || !b.name.size || are_same_name(a.name, b.name)) && strcmp(a.value, b.value) != 0)
        return fail(KILN_ERROR_ARGUMENT, "%s %s and %s %s disagree; give each tensor one, under its name", flag,
                    *earlier, flag, *later);
    }
  return KILN_OK;
}

kiln_status assignments_check(const kiln_build_options *options) {
  Shape shape;
  for (const char *const *entry = options->shapes; entry && *entry; entry++) {
    WrittenShape written;
    if (assignment_parse_free_shape(assignment_split(*entry).value, &written) != KILN_OK)
      return error_context("--shape %s", *entry);
    if (shape_elements(&written.shape) == 0)
      return fail(KILN_ERROR_ARGUMENT, "--shape %s: a size of 0 leaves no data; write N for a free batch", *entry);
  }
  for (const char *const *entry = options->sample_shapes; entry && *entry; entry++)
    if (assignment_parse_shape(assignment_split(*entry).value, &shape) != KILN_OK)
      return error_context("data of shape %s", *entry);
  for (const char *const *entry = options->constants; entry && *entry; entry++) {
    const Assignment assignment = assignment_split(*entry);
    int64_t count;
    if (!assignment.name.size) return fail(KILN_ERROR_ARGUMENT, "--set %s: write it as NAME=VALUE", *entry);
    if (assignment_parse_values(assignment.value, NULL, &count) != KILN_OK) return error_context("--set %s", *entry);
  }
  TRY(check_no_conflict(options->shapes, "--shape"));
  return check_no_conflict(options->constants, "--set");
}

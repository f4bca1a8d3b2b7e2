// Class names with one on each line, which may also give the class's number.
//
// A number that punctuation or a tab sets apart is a class number, and it is an error if such numbers make no sense.
// One that only a space sets apart may be part of the name, as in "30 km/h" or "Class 1". It counts only if every line
// has one, they make sense, and the names still differ without them.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/hash.h"
#include "formats/labels/entries.h"

#define DELIMITERS ",;\t|"
#define PUNCTUATION DELIMITERS ":="
#define DIGITS "0123456789"

enum { MOST_HEADINGS = 4 };  // lines of titles above the first class

typedef LIST(char *) Lines;

// How each line gives its number.
typedef struct Layout {
  bool (*split)(const struct Layout *layout, char *line, LabelEntry *entry);  // may change the line
  bool spaced;                                                                // only a space sets the number apart
  size_t first_line;
  char delimiter;  // of a table with a header, as are the columns
  int columns, number_column, name_column;
} Layout;

// Takes off the quotes of CSV and YAML, in which a quote is written twice.
static char *unquote(char *text) {
  text = trim_label(text);
  const size_t length = strlen(text);
  const char quote = *text;
  if (length < 2 || (quote != '"' && quote != '\'') || text[length - 1] != quote) return text;
  char *to = text;
  for (size_t i = 1; i < length - 1; i++) {
    *to++ = text[i];
    i += text[i] == quote && text[i + 1] == quote;
  }
  *to = '\0';
  return trim_label(text);
}

// A spreadsheet pads each row with empty cells. A lone comma may be the name of a class, and stays.
static char *without_empty_cells(char *text) {
  size_t length = strlen(text);
  while (length && strchr(DELIMITERS " ", text[length - 1])) length--;
  if (length) text[length] = '\0';
  return text;
}

static bool split_number_first(const Layout *layout, char *line, LabelEntry *entry) {
  const size_t quoted = *line == '"';
  char *digits = line + quoted, *end = digits + strspn(digits, layout->spaced ? DIGITS : NUMERALS);
  if (end > digits && end[-1] == '.' && isblank((unsigned char)*end)) end--;  // as in "2. shirt"
  if (quoted && *end != '"') return false;
  char *name = end + quoted + strspn(end + quoted, " ");
  if (layout->spaced) {
    if (name == end) return false;
    if (name[0] == '-' && name[1] == ' ') name++;
  } else {
    if (!*name || !(strchr(PUNCTUATION, *name) || (strchr(".)", *name) && isblank((unsigned char)name[1]))))
      return false;
    name++;
  }
  *end = '\0';
  entry->name = unquote(without_empty_cells(name));
  return parse_class_number(digits, &entry->number) && *entry->name;
}

static bool split_number_last(const Layout *layout, char *line, LabelEntry *entry) {
  char *mark = strchr(without_empty_cells(line), '\0') - 1;
  while (mark > line && !strchr(layout->spaced ? " " : PUNCTUATION, *mark)) mark--;
  if (mark == line) return false;
  *mark = '\0';
  entry->name = unquote(line);
  return parse_class_number(unquote(mark + 1), &entry->number) && *entry->name;
}

// Ends the cell that `*rest` starts with, and moves on to the next; NULL after the last.
static char *next_cell(char **rest, char delimiter) {
  char *cell = *rest, *end = cell;
  if (!cell) return NULL;
  for (bool quoted = false; *end && (quoted || *end != delimiter); end++) quoted ^= *end == '"';
  *rest = *end ? end + 1 : NULL;
  *end = '\0';
  return unquote(cell);
}

static bool split_row(const Layout *layout, char *line, LabelEntry *entry) {
  const char *number = NULL;
  entry->name = NULL;
  for (int column = 0; line && column < layout->columns; column++) {
    // A name in the last column may hold the delimiter without quotes.
    const bool is_rest = column == layout->name_column && column == layout->columns - 1;
    const char *cell = is_rest ? unquote(without_empty_cells(line)) : next_cell(&line, layout->delimiter);
    if (column == layout->number_column) number = cell;
    if (column == layout->name_column) entry->name = cell;
  }
  return parse_class_number(number, &entry->number) && entry->name && *entry->name;
}

// The column with the likeliest of the titles, or -1.
static int find_column(char *const *cells, int count, const char *const *titles) {
  for (; *titles; titles++)
    for (int i = 0; i < count; i++)
      if (strcasecmp(cells[i], *titles) == 0) return i;
  return -1;
}

static bool read_header(char *line, Layout *table) {
  enum { MOST_COLUMNS = 32 };
  const char *delimiter = strpbrk(line, DELIMITERS);
  table->delimiter = *(delimiter ? delimiter : " ");
  char *cells[MOST_COLUMNS];
  int count = 0;
  while (line && count < MOST_COLUMNS) cells[count++] = next_cell(&line, table->delimiter);
  while (count && !*cells[count - 1]) count--;
  table->columns = count;
  table->number_column = find_column(cells, count, number_titles);
  table->name_column = find_column(cells, count, name_titles);
  return table->number_column >= 0 && table->name_column >= 0;
}

// Leaves `table->split` NULL unless one of the first lines names a column of numbers and one of names.
static kiln_status find_header(const Lines *lines, Arena *scratch, Layout *table) {
  for (size_t i = 0; i < lines->count && i < MOST_HEADINGS && !table->split; i++) {
    char *copy = arena_string(scratch, lines->items[i]);
    if (!copy) return error_status();
    table->first_line = i + 1;
    if (read_header(copy, table)) table->split = split_row;
  }
  return KILN_OK;
}

// The lines as one layout reads them.
typedef struct Reading {
  LabelEntries entries;
  size_t headings, misfits;  // lines that do not fit, before the first entry and after it
  const char *misfit;        // the first of the latter
} Reading;

// Among numbered lines, any comment and any row of empty cells can be told from a class.
static bool is_filler(const char *line) { return !line[strspn(line, DELIMITERS "\" ")]; }

static kiln_status read_as(const Layout *layout, const Lines *lines, Arena *scratch, Reading *reading) {
  for (size_t i = layout->first_line; i < lines->count; i++) {
    const char *line = lines->items[i];
    char *copy = arena_string(scratch, line);
    if (!copy) return error_status();
    LabelEntry entry;
    if (layout->split(layout, copy, &entry))
      TRY(LIST_PUSH(&reading->entries, entry));
    else if (*line == '#' || is_filler(line))
      continue;
    else if (!reading->entries.count && !layout->delimiter)
      reading->headings++;
    else if (!reading->misfits++)
      reading->misfit = line;
  }
  return KILN_OK;
}

static kiln_status count_distinct(const LabelEntries *entries, size_t *count) {
  Table seen = {0};
  kiln_status status = KILN_OK;
  for (size_t i = 0; i < entries->count && status == KILN_OK; i++)
    status = table_set(&seen, entries->items[i].name, NULL);
  *count = seen.count;
  table_free(&seen);
  return status;
}

// Leaves `labels` without names when the file is not in this layout.
static kiln_status judge(const Layout *layout, const Reading *reading, Arena *arena, Labels *labels) {
  const size_t count = reading->entries.count;
  if (layout->spaced) {
    size_t distinct;
    TRY(count_distinct(&reading->entries, &distinct));
    // A few real classes share a name, such as ImageNet's two cranes.
    if (reading->headings || reading->misfits || count < 2 || 4 * distinct <= 3 * count) return KILN_OK;
    return entries_order(&reading->entries, arena, labels) == KILN_ERROR_MEMORY ? KILN_ERROR_MEMORY : KILN_OK;
  }
  if (!layout->delimiter && (count <= reading->headings + reading->misfits || reading->headings > MOST_HEADINGS))
    return KILN_OK;
  if (layout->delimiter == ' ' && !count) return KILN_OK;  // the header was a class, such as "no label"
  if (reading->misfits)
    return fail(KILN_ERROR_FORMAT, "the line \"%.80s\" does not give a class number and a name, as the others do",
                reading->misfit);
  return entries_order(&reading->entries, arena, labels);
}

static kiln_status try_layout(const Layout *layout, const Lines *lines, Arena *arena, Labels *labels) {
  Arena scratch = {0};
  Reading reading = {0};
  kiln_status status = read_as(layout, lines, &scratch, &reading);
  if (status == KILN_OK) status = judge(layout, &reading, arena, labels);
  free(reading.entries.items);
  arena_free(&scratch);
  return status;
}

static bool same_names(const Labels *a, const Labels *b) {
  bool same = a->count == b->count;
  for (int32_t i = 0; same && i < a->count; i++) same = strcmp(a->names[i], b->names[i]) == 0;
  return same;
}

// Names may be numbers too, so a line such as "3,0" can be read from either end.
static kiln_status try_punctuated(const Lines *lines, Arena *arena, Labels *labels) {
  Labels reversed = {0};
  const kiln_status last = try_layout(&(Layout){split_number_last}, lines, arena, &reversed);
  const kiln_status first = try_layout(&(Layout){split_number_first}, lines, arena, labels);
  if (first == KILN_ERROR_MEMORY || last == KILN_ERROR_MEMORY) return fail_memory();
  if (labels->names && reversed.names && !same_names(labels, &reversed))
    return fail(KILN_ERROR_FORMAT, "either column could be the class numbers; add a header, such as index,name");
  if (reversed.names) *labels = reversed;
  return labels->names ? KILN_OK : first != KILN_OK ? first : last;
}

// Takes the line's first run of digits for its number, and what is not a digit for its name.
static bool split_number_anywhere(const Layout *layout, char *line, LabelEntry *entry) {
  (void)layout;
  const char *digits = strpbrk(line, DIGITS);
  if (!digits) return false;
  *entry = (LabelEntry){strtoll(digits, NULL, 10), line};
  char *to = line;
  for (const char *from = line; *from; from++)
    if (!isdigit((unsigned char)*from)) *to++ = *from;
  *to = '\0';
  return entry->number < INT32_MAX;
}

// Folders such as "1_bag", "10_hat" and "2_boot" become classes in this order.
static bool are_sorted_folders(const Lines *lines) {
  bool are = true;
  for (size_t i = 0; are && i < lines->count; i++)
    are = isdigit((unsigned char)*lines->items[i]) && (i == 0 || strcmp(lines->items[i - 1], lines->items[i]) < 0);
  return are;
}

// Lines such as "[2] cat" or "cat (2)" seem to give class numbers in a form of their own. That matters only if the
// numbers do not follow the lines.
static kiln_status check_no_other_order(const Lines *lines, Arena *scratch, Reading *reading) {
  const Layout layout = {split_number_anywhere, true};
  Labels numbered = {0};
  TRY(read_as(&layout, lines, scratch, reading));
  TRY(judge(&layout, reading, scratch, &numbered));
  if (!numbered.names || are_sorted_folders(lines)) return KILN_OK;
  for (size_t i = 1; i < reading->entries.count; i++)
    if (reading->entries.items[i].number < reading->entries.items[i - 1].number)
      return fail(KILN_ERROR_FORMAT,
                  "lines such as \"%.80s\" seem to give class numbers that are out of order; write each as number,name "
                  "or, if the lines' order is right, write the names as a JSON list",
                  lines->items[i]);
  return KILN_OK;
}

static kiln_status read_by_line(const Lines *lines, Arena *arena, Labels *labels) {
  Arena scratch = {0};
  Reading reading = {0};
  LabelEntries entries = {0};
  kiln_status status = check_no_other_order(lines, &scratch, &reading);
  for (size_t i = 0; i < lines->count && status == KILN_OK; i++)
    status = LIST_PUSH(&entries, (LabelEntry){(int64_t)i, lines->items[i]});
  if (status == KILN_OK) status = entries_order(&entries, arena, labels);
  free(entries.items);
  free(reading.entries.items);
  arena_free(&scratch);
  return status;
}

static kiln_status read_lines(const Lines *lines, Arena *arena, Labels *labels) {
  Layout table = {0};
  TRY(find_header(lines, arena, &table));
  if (table.split) TRY(try_layout(&table, lines, arena, labels));
  if (!labels->names) TRY(try_punctuated(lines, arena, labels));
  if (!labels->names) TRY(try_layout(&(Layout){split_number_first, true}, lines, arena, labels));
  if (!labels->names) TRY(try_layout(&(Layout){split_number_last, true}, lines, arena, labels));
  return labels->names ? KILN_OK : read_by_line(lines, arena, labels);
}

// A bracket alone may be a class of a model that reads characters, and so may "#".
static bool opens_json(const char *line, const char *rest) {
  return (*line == '[' || *line == '{') && (line[1] ? line[1] : rest[strspn(rest, " \t\r\n")]) == '"';
}
static bool is_comment(const char *line) { return strncmp(line, "# ", 2) == 0 || strncmp(line, "// ", 3) == 0; }

static kiln_status split_lines(char *text, Lines *lines) {
  for (char *rest, *line = strtok_r(text, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest)) {
    line = trim_label(line);
    if (opens_json(line, rest))
      return fail(KILN_ERROR_FORMAT, "it has JSON after other text; remove what comes before '%.20s'", line);
    if (*line && !is_comment(line)) TRY(LIST_PUSH(lines, line));
  }
  return KILN_OK;
}

kiln_status labels_from_lines(char *text, Arena *arena, Labels *labels) {
  Lines lines = {0};
  *labels = (Labels){0};
  kiln_status status = split_lines(text, &lines);
  if (status == KILN_OK) status = read_lines(&lines, arena, labels);
  free(lines.items);
  return status;
}

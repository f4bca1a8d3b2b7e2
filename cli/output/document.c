// Lays out documents as plain text and as HTML.
#include "output/document.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "output/text.h"

enum { MOST_COLUMNS = 16, WIDEST_ALIGNED = 60 };

static void put_paragraph(Document *document, const char *tag, char *text) {
  if (document->html) fprintf(document->file, "<%s>", tag);
  (document->html ? put_html : put_lines)(document->file, text);
  if (document->html) fprintf(document->file, "</%s>", tag);
  fputc('\n', document->file);
  free(text);
}

static void separate(Document *document) {
  if (document->started && !document->html) fputc('\n', document->file);
  document->started = true;
}

void document_heading(Document *document, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  separate(document);
  put_paragraph(document, "h2", format_list(format, arguments));
  document->started = false;
  va_end(arguments);
}

void document_note(Document *document, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  separate(document);
  put_paragraph(document, "p", format_list(format, arguments));
  va_end(arguments);
}

Table table_of_facts(void) { return (Table){"ll"}; }

Table table_with_header(const char *columns, const char *titles) {
  Table table = {columns, true};
  words_split(&table.cells, titles, '|');
  return table;
}

void table_cell(Table *table, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  words_take(&table->cells, format_list(format, arguments));
  va_end(arguments);
}

void table_fact(Table *table, const char *name, const char *format, ...) {
  table_cell(table, "%s", name);
  va_list arguments;
  va_start(arguments, format);
  words_take(&table->cells, format_list(format, arguments));
  va_end(arguments);
}

void table_measure(Table *table, int decimals, double value, const char *unit) {
  words_take(&table->cells, value < 0 ? format_text("%s", "") : format_text("%.*f%s", decimals, value, unit));
}

void table_share(Table *table, double share) { table_measure(table, 1, 100 * share, "%"); }
void table_error(Table *table, double error) { table_cell(table, "%s", error_as_text(error).text); }

void put_html_bar(FILE *file, double share, const char *text) {
  fprintf(file, "<td class=\"r bar\" style=\"--share:%.0f%%\">", share > 0 ? 100 * fmin(share, 1) : 0);
  put_html(file, text);
}

typedef struct Column {
  size_t width;    // 0 when it is left out
  double largest;  // of its shares, which gets the full bar
} Column;

static void measure(const Table *table, Column *columns) {
  const size_t count = strlen(table->columns);
  // From the end, so that a title counts only above something.
  for (size_t i = table->cells.count; i-- > 0;) {
    Column *column = &columns[i % count];
    const size_t width = plain_width(table->cells.items[i]);
    if (table->has_header && i < count && column->width == 0) continue;
    if (width > column->width) column->width = width < WIDEST_ALIGNED ? width : WIDEST_ALIGNED;
    column->largest = fmax(column->largest, strtod(table->cells.items[i], NULL));
  }
}

static void put_plain_row(FILE *file, const Table *table, const Column *columns, const char *const *cells) {
  size_t gap = 0;  // owed, so that no line ends in spaces
  for (size_t c = 0; table->columns[c]; c++) {
    if (columns[c].width == 0) continue;
    const size_t width = plain_width(cells[c]), spare = width < columns[c].width ? columns[c].width - width : 0;
    const bool left = table->columns[c] == 'l';
    gap += left ? 0 : spare;
    if (width) {
      fprintf(file, "%*s", (int)gap, "");
      put_plain(file, cells[c]);
      gap = 0;
    }
    gap += 2 + (left ? spare : 0);
  }
}

static void put_html_row(FILE *file, const Table *table, const Column *columns, const char *const *cells) {
  const bool header = table->has_header && cells == table->cells.items;
  fputs("<tr>", file);
  for (size_t c = 0; table->columns[c]; c++) {
    if (columns[c].width == 0) continue;
    if (table->columns[c] == '%' && !header) {
      put_html_bar(file, columns[c].largest > 0 ? strtod(cells[c], NULL) / columns[c].largest : 0, cells[c]);
      continue;
    }
    fprintf(file, "<%s%s>", header || (!table->has_header && c == 0) ? "th" : "td",
            table->columns[c] == 'l' ? "" : " class=r");
    put_html(file, cells[c]);
  }
}

void document_table(Document *document, Table *table) {
  Column columns[MOST_COLUMNS] = {{0}};
  measure(table, columns);
  const size_t count = strlen(table->columns), rows = table->cells.count / count;
  if (rows > table->has_header) {
    separate(document);
    if (document->html) fprintf(document->file, "<table%s>\n", table->has_header ? "" : " class=facts");
    for (size_t row = 0; row < rows; row++) {
      (document->html ? put_html_row : put_plain_row)(document->file, table, columns, table->cells.items + row * count);
      fputc('\n', document->file);
    }
    if (document->html) fputs("</table>\n", document->file);
  }
  words_free(&table->cells);
}

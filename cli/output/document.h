// What inspect, bench and verify have to say, as headings, facts, notes and tables: on the terminal, or in a web page.
#ifndef KILN_CLI_OUTPUT_DOCUMENT_H
#define KILN_CLI_OUTPUT_DOCUMENT_H

#include <stdbool.h>
#include <stdio.h>

#include "memory.h"

typedef struct Document {
  FILE *file;
  bool html;
  bool started;
} Document;

void document_heading(Document *document, const char *format, ...) PRINTF_LIKE(2);
void document_note(Document *document, const char *format, ...) PRINTF_LIKE(2);

// Cells in reading order. A table with no header is a list of facts, each a name and a value.
typedef struct Table {
  const char *columns;  // a letter for each: l or r for its alignment, or % for a share, which a page draws as a bar
  bool has_header;
  Words cells;
} Table;

Table table_of_facts(void);
Table table_with_header(const char *columns, const char *titles);  // the titles have | between them
void table_cell(Table *table, const char *format, ...) PRINTF_LIKE(2);
void table_fact(Table *table, const char *name, const char *format, ...) PRINTF_LIKE(3);
// These leave a negative value blank, which stands for one that was not measured.
void table_measure(Table *table, int decimals, double value, const char *unit);
void table_share(Table *table, double share);  // from 0 to 1, as a percentage
void table_error(Table *table, double error);
// Writes the table and frees it. Columns with nothing in them are left out.
void document_table(Document *document, Table *table);

// A share from 0 to 1, as a bar behind `text`.
void put_html_bar(FILE *file, double share, const char *text);

#endif

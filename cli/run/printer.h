// Prints predictions as they come: as a table, JSON or CSV.
#ifndef KILN_CLI_RUN_PRINTER_H
#define KILN_CLI_RUN_PRINTER_H

#include "arguments.h"
#include "output/json.h"
#include "run/view.h"

// The first three are the choices of --format.
typedef enum Format { FORMAT_TABLE, FORMAT_JSON, FORMAT_CSV, FORMAT_JSON_LINES } Format;

typedef struct Printer {
  Format format;
  int64_t top;          // 0 unless it was given
  size_t origin_width;  // of a table's first column
  bool started, shares_terminal;
  JsonWriter json;
  int32_t threads;
  Words *csv_labels;  // for each output, escaped; NULL until the first sample
  int32_t output_count;
} Printer;

Exit printer_open(Printer *printer, const Arguments *arguments);
void printer_add(Printer *printer, Origin origin, const View *views, int32_t count);
void printer_close(Printer *printer);

#endif

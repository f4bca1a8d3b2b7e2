// The page that --report writes: one file, with no scripts and nothing to fetch.
#ifndef KILN_CLI_REPORT_REPORT_H
#define KILN_CLI_REPORT_REPORT_H

#include <kiln/unstable/bench.h>
#include <kiln/unstable/inspect.h>
#include <kiln/unstable/verify.h>

#include "arguments.h"
#include "output/document.h"

typedef struct Report {
  Document document;
  const char *path;
  char *page;
  size_t size;
} Report;

Exit report_begin(Report *report, const Arguments *arguments);
// Writes the file, and releases the report.
Exit report_finish(Report *report);

// The optimised graph, and what was measured on it.
typedef struct GraphFacts {
  const kiln_summary *summary;
  const kiln_bench_result *timing;        // may be NULL
  const kiln_verification *verification;  // likewise
} GraphFacts;

void report_graph(Report *report, const char *title, GraphFacts facts);

#endif

// The frame and the style of a report.
#include "report/report.h"

#include <kiln/unstable/files.h>
#include <stdlib.h>

#include "output/text.h"

// The drawing of the graph relies on the height of its rows, which report/graph.c sets.
static const char style[] =
    ":root{color-scheme:light dark;--ink:#1c1917;--faint:#6b645e;--paper:#fff;--line:#e7e5e4;--band:#f6f4f2;"
    "--bar:#fed7aa;--bad:#b91c1c}\n"
    "@media(prefers-color-scheme:dark){:root{--ink:#e7e5e4;--faint:#a8a29e;--paper:#1c1917;--line:#3a3532;"
    "--band:#292524;--bar:#7c3a12;--bad:#f87171}}\n"
    "body{font:14px/1.45 system-ui,sans-serif;color:var(--ink);background:var(--paper);margin:2em 2.5em}\n"
    "h1{font-size:22px;margin:0 0 .8em;overflow-wrap:anywhere}h1 span{color:var(--faint);font-weight:400}\n"
    "h2,summary{font-size:16px;font-weight:600;margin:1.8em 0 .5em}summary{cursor:pointer}\n"
    "p{white-space:pre-wrap;max-width:60em}\n"
    "table{border-collapse:collapse;font-variant-numeric:tabular-nums;margin:.8em 0}\n"
    "th,td{padding:2px 10px;text-align:left;vertical-align:top}td{max-width:44em;overflow-wrap:anywhere}\n"
    "th{color:var(--faint);font-weight:500}\n"
    "table:not(.facts,.nodes) tr{border-bottom:1px solid var(--line)}\n"
    ".r{text-align:right;white-space:nowrap}.bad{color:var(--bad);font-weight:600}\n"
    ".bar{min-width:7em;background:linear-gradient(90deg,var(--bar) var(--share),transparent var(--share))}\n"
    ".graph{display:flex;align-items:flex-start}.graph svg{flex:none}\n"
    ".graph path{fill:none;stroke-width:1.5;opacity:.7}\n"
    ".nodes{margin:0;font-size:13px;flex:none}\n"
    ".nodes td,.nodes th{padding:0 10px;line-height:var(--row);white-space:nowrap;max-width:26em;overflow:hidden;"
    "text-overflow:ellipsis}\n"
    ".nodes th{position:sticky;top:0;background:var(--paper)}.band{background:var(--band)}\n";

Exit report_begin(Report *report, const Arguments *arguments) {
  *report = (Report){.path = text_of(arguments, FLAG_REPORT)};
  FILE *file = open_memstream(&report->page, &report->size);
  if (!file) return failure("out of memory");
  report->document = (Document){file, true};
  fputs(
      "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n"
      "<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
      "<meta name=viewport content=\"width=device-width\">\n<title>",
      file);
  put_html(file, arguments->model);
  fprintf(file, "</title>\n<style>\n%s</style>\n<h1><span>kiln %s</span> ", style, arguments->command->name);
  put_html(file, arguments->model);
  fputs("</h1>\n", file);
  return EXIT_OK;
}

Exit report_finish(Report *report) {
  const Exit status = fclose(report->document.file) == 0
                          ? check(kiln_file_write(report->path, report->page, report->size))
                          : failure("out of memory");
  if (status == EXIT_OK) console_log(KILN_LOG_NOTICE, "wrote %s", report->path);
  free(report->page);
  return status;
}

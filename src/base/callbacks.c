// Calls the log, progress and cancel callbacks.
#include "base/callbacks.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/options.h"

#define HAS(callbacks, field) \
  ((callbacks) && (callbacks)->struct_size > offsetof(kiln_callbacks, field) && (callbacks)->field)

kiln_status callbacks_check(const kiln_callbacks *callbacks) {
  kiln_callbacks complete;
  return options_complete(callbacks, &complete, sizeof complete) == KILN_OK ? KILN_OK : error_context("callbacks");
}

void report(const kiln_callbacks *callbacks, kiln_level level, const char *format, ...) {
  if (!HAS(callbacks, log)) return;
  char message[2048];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  callbacks->log(callbacks->user, level, message);
}

kiln_status report_progress(const kiln_callbacks *callbacks, const char *stage, int64_t done, int64_t total) {
  if (HAS(callbacks, progress)) callbacks->progress(callbacks->user, stage, done, total);
  if (HAS(callbacks, cancelled) && callbacks->cancelled(callbacks->user))
    return fail(KILN_ERROR_CANCELLED, "cancelled");
  return KILN_OK;
}

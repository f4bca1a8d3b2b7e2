// Telling the caller what is going on. Every function accepts NULL, and callbacks that are only partly filled in.
#ifndef KILN_BASE_CALLBACKS_H
#define KILN_BASE_CALLBACKS_H

#include "base/error.h"

// Holds them to the rules of every option struct.
kiln_status callbacks_check(const kiln_callbacks *callbacks);
void report(const kiln_callbacks *callbacks, kiln_level level, const char *format, ...) PRINTF_LIKE(3);
// Fails with KILN_ERROR_CANCELLED when the caller wants to stop.
kiln_status report_progress(const kiln_callbacks *callbacks, const char *stage, int64_t done, int64_t total);

#endif

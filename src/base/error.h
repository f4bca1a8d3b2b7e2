// Errors: a status travels up by return value, while its message waits in thread-local storage and gains context.
// A function that returns a pointer reports failure as NULL with the error recorded, and error_status() has the status.
#ifndef KILN_BASE_ERROR_H
#define KILN_BASE_ERROR_H

#include <kiln/kiln.h>
#include <stdbool.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, (format_index), (format_index) + 1)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

typedef struct ErrorState {
  kiln_status status;
  char message[8192];
} ErrorState;

// This thread's last error. It lives in libkiln, so that both libraries share it. Copy it to carry an error across
// threads, or to keep one while cleaning up.
KILN_API ErrorState *kiln_internal_error(void);

void error_record(kiln_status status, const char *format, ...) PRINTF_LIKE(2);
void error_prefix(const char *format, ...) PRINTF_LIKE(1);

// Records an error and evaluates to its status. These are macros so that analysers can see that it is not KILN_OK.
#define fail(status, ...) (error_record((status), __VA_ARGS__), (status))
#define fail_null(status, ...) (error_record((status), __VA_ARGS__), (void *)0)
#define fail_memory() fail(KILN_ERROR_MEMORY, "out of memory")
// Puts "CONTEXT: " before the recorded message, and evaluates to the recorded status.
#define error_context(...) (error_prefix(__VA_ARGS__), error_status())

static inline kiln_status error_status(void) {
  const kiln_status status = kiln_internal_error()->status;
  return status == KILN_OK ? KILN_ERROR_INTERNAL : status;
}

#define TRY(call)                                 \
  do {                                            \
    const kiln_status try_status = (call);        \
    if (try_status != KILN_OK) return try_status; \
  } while (0)

#endif

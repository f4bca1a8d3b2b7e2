// Standard error: notices, failures and the progress bar. One thread at a time may use it.
#ifndef KILN_CLI_CONSOLE_H
#define KILN_CLI_CONSOLE_H

#include <kiln/kiln.h>
#include <stdbool.h>

#include "memory.h"

typedef enum Exit { EXIT_OK = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 } Exit;

#define TRY(call)                                 \
  do {                                            \
    const Exit try_status = (call);               \
    if (try_status != EXIT_OK) return try_status; \
  } while (0)

// From then on, an interrupt asks the work to stop, and a second one ends the program.
void console_start(kiln_level lowest_shown);
// Has SIGTERM, SIGHUP and a closed pipe ask the work to stop too, for work that has something to save.
void console_catch_endings(void);
// For work that cannot be asked to stop, and leaves nothing behind.
void console_end_on_interrupt(void);
// Ends the program by the signal that interrupted it, if one did.
void console_finish(void);
bool console_interrupted(void);
extern const kiln_callbacks console_callbacks;

void console_log(kiln_level level, const char *format, ...) PRINTF_LIKE(2);
void console_error(const char *format, ...) PRINTF_LIKE(1);
// These print a message and evaluate to the exit status.
#define failure(...) (console_error(__VA_ARGS__), EXIT_FAILED)
#define misuse(...) (console_error(__VA_ARGS__), EXIT_USAGE)
static inline Exit check(kiln_status status) {
  return status == KILN_OK ? EXIT_OK : failure("%s", kiln_error_message());
}

// The bar appears only on a terminal, and only when the work takes a while.
void console_progress(const char *stage, int64_t done, int64_t total);
// Call it before writing to standard output.
void console_clear(void);

#endif

// Formats error messages.
#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

// Both functions format into a copy, because an argument may be the recorded message itself.
void error_record(kiln_status status, const char *format, ...) {
  ErrorState *error = kiln_internal_error();
  char message[sizeof error->message];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  memcpy(error->message, message, strlen(message) + 1);
  error->status = status;
}

void error_prefix(const char *format, ...) {
  ErrorState *error = kiln_internal_error();
  char message[sizeof error->message];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message / 2, format, arguments);
  va_end(arguments);
  const size_t length = strlen(message);
  snprintf(message + length, sizeof message - length, ": %.*s", (int)(sizeof message - length - 3), error->message);
  memcpy(error->message, message, strlen(message) + 1);
}

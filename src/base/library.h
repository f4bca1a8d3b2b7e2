// Fills a struct of function pointers from a shared library, and reads the settings that name such libraries.
#ifndef KILN_BASE_LIBRARY_H
#define KILN_BASE_LIBRARY_H

#include "base/error.h"

typedef enum Need { REQUIRED, OPTIONAL } Need;

typedef struct Symbol {
  const char *name;
  size_t offset;  // of its pointer in the struct
  Need need;      // an optional one is NULL when the library lacks it
} Symbol;

// Gives the name of a required function that is missing, or NULL when all is well.
const char *library_bind(void *library, const Symbol *symbols, size_t count, void *functions);

// An environment variable, or NULL when it is unset or empty, or the process has raised privileges.
const char *environment_setting(const char *name);

#endif

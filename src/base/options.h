// Option structs that can grow: each starts with its own size, and zero is the default of every field.
#ifndef KILN_BASE_OPTIONS_H
#define KILN_BASE_OPTIONS_H

#include "base/error.h"

// Fills `complete`, of this version's `size`, from the caller's struct, which may be NULL, older or newer.
kiln_status options_complete(const void *given, void *complete, size_t size);

#endif

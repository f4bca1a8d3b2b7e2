// Copies a caller's option struct into this version's.
#include "base/options.h"

#include <string.h>

enum { LARGEST_STRUCT = 4096 };

kiln_status options_complete(const void *given, void *complete, size_t size) {
  memset(complete, 0, size);
  if (given) {
    size_t given_size;
    memcpy(&given_size, given, sizeof given_size);
    if (given_size < sizeof given_size || given_size > LARGEST_STRUCT)
      return fail(KILN_ERROR_ARGUMENT, "struct_size is %zu; start the struct from its KILN_*_INIT macro", given_size);
    for (size_t i = size; i < given_size; i++)
      if (((const uint8_t *)given)[i])
        return fail(KILN_ERROR_UNSUPPORTED, "an option is set that is newer than this library, version " KILN_VERSION);
    memcpy(complete, given, given_size < size ? given_size : size);
  }
  memcpy(complete, &size, sizeof size);
  return KILN_OK;
}

// The part of the base that exists once per process, in libkiln. libkiln-build links its own copy of the rest.
#include "base/error.h"
#include "base/sources.h"
#include "base/types.h"

ErrorState *kiln_internal_error(void) {
  static _Thread_local ErrorState state;
  return &state;
}

Sources **kiln_internal_sources(void) {
  static _Thread_local Sources *innermost;
  return &innermost;
}

const char *kiln_error_message(void) { return kiln_internal_error()->message; }
const char *kiln_version(void) { return KILN_VERSION; }
size_t kiln_type_size(kiln_type type) { return type_is_known(type) ? type_size(type) : 0; }
const char *kiln_type_name(kiln_type type) { return type_is_known(type) ? type_name(type) : NULL; }

// Judging how a fuzzed call ended.
#include "fuzz/support/fuzzing.h"

#include <stdio.h>
#include <stdlib.h>

void fuzz_abort(const char *broken) {
  fprintf(stderr, "does not hold: %s\nlast message: %s\n", broken, kiln_error_message());
  abort();
}

bool fuzz_accepted(kiln_status status) {
  FUZZ_REQUIRE(status != KILN_ERROR_INTERNAL);
  FUZZ_REQUIRE(status == KILN_OK || kiln_error_message()[0]);
  return status == KILN_OK;
}

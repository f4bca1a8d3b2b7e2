// What the fuzz targets share.
#ifndef KILN_TESTS_FUZZ_SUPPORT_FUZZING_H
#define KILN_TESTS_FUZZ_SUPPORT_FUZZING_H

#include "base/bytes.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);  // NOLINT(readability-identifier-naming)

// Bad input may be refused, but with a message, and never as a fault in Kiln. Aborts otherwise; true for KILN_OK.
bool fuzz_accepted(kiln_status status);
// Aborts unless a promise that the parser makes of its result holds.
#define FUZZ_REQUIRE(condition) ((condition) ? (void)0 : fuzz_abort(#condition))
_Noreturn void fuzz_abort(const char *broken);

#endif

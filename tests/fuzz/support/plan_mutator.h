// Changes plans in ways that get past their checksums, and often past the verifier.
#ifndef KILN_TESTS_FUZZ_SUPPORT_PLAN_MUTATOR_H
#define KILN_TESTS_FUZZ_SUPPORT_PLAN_MUTATOR_H

#include "base/bytes.h"

// Makes the file's size and checksums fit what it holds, as far as its list of sections makes sense.
void mend_plan(uint8_t *data, size_t size);
// Changes the plan in place, and gives its new size.
size_t mutate_plan(uint8_t *data, size_t size, size_t capacity, uint64_t seed);

#endif

// Mutations that keep a protobuf message whole, where those of plain bytes would nearly always break a length or a
// brace.
#ifndef KILN_TESTS_FUZZ_SUPPORT_MUTATORS_H
#define KILN_TESTS_FUZZ_SUPPORT_MUTATORS_H

#include "base/bytes.h"

// NOLINTBEGIN(readability-identifier-naming)
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
// Weak, since the program that only replays findings has no libFuzzer.
__attribute__((weak)) size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
// NOLINTEND(readability-identifier-naming)

// Each changes, drops or repeats one field, and returns the new size. The text must have a field or so on each line.
size_t mutate_wire(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t mutate_text(uint8_t *data, size_t size, size_t capacity, unsigned seed);

#endif

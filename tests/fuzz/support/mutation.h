// What a target that mutates its inputs by their structure needs of libFuzzer.
#ifndef KILN_TESTS_FUZZ_SUPPORT_MUTATION_H
#define KILN_TESTS_FUZZ_SUPPORT_MUTATION_H

#include <string.h>

#include "base/bytes.h"
#include "base/random.h"

// NOLINTBEGIN(readability-identifier-naming)
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
__attribute__((weak)) size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);  // absent in a replay
// NOLINTEND(readability-identifier-naming)

static inline size_t random_below(Random *random, size_t count) {
  return (size_t)random_between(random, 0, (int64_t)count - 1);
}

// Puts `part` in the place of the bytes [start, end), if it fits, and gives the new size.
static inline size_t fuzz_splice(uint8_t *data, size_t size, size_t capacity, size_t start, size_t end, Span part) {
  if (!part.size || size - (end - start) + part.size > capacity) return size;
  memmove(data + start + part.size, data + end, size - end);
  memcpy(data + start, part.data, part.size);
  return size - (end - start) + part.size;
}

#endif

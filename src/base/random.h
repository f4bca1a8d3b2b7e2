// Seeded random numbers (SplitMix64). Plans make their self-test's inputs with it, so the sequence must never change.
#ifndef KILN_BASE_RANDOM_H
#define KILN_BASE_RANDOM_H

#include <stdint.h>

typedef struct Random {
  uint64_t state;
} Random;

static inline uint64_t random_bits(Random *random) {
  uint64_t z = random->state += UINT64_C(0x9e3779b97f4a7c15);
  z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
  return z ^ z >> 31;
}

// From `low` to `high`, both included.
static inline int64_t random_between(Random *random, int64_t low, int64_t high) {
  return low + (int64_t)(random_bits(random) % (uint64_t)(high - low + 1));
}

static inline float random_uniform(Random *random, float low, float high) {
  return (float)(low + (double)(high - low) * (double)(random_bits(random) >> 40) * 0x1p-24);
}

#endif

// Run-time checks: what a kernel can find out about its data only as it runs.
//
// A kernel whose check fails records that and goes on, so that a check costs no branch and no wait. The engine reads
// the record after the run, and then computes the result in a safer way or reports an error (engine/checked_run.c).
#ifndef KILN_BACKENDS_CHECKS_H
#define KILN_BACKENDS_CHECKS_H

#include <stdbool.h>
#include <stdint.h>

typedef enum Check {
  CHECK_FP16_RANGE,   // a value overflowed as it was rounded to float16
  CHECK_OUTLIER,      // a fast convolution met a value that it would carry outside its receptive field
  CHECK_INDEX,        // an index lies outside its axis, or an integer is divided by zero
  CHECK_INPUT_RANGE,  // an input lies outside what INT8 was calibrated for, or is too small for FP16
  CHECK_SIZE_RULE,    // counts that stay on the device break a rule; the node binds the last of them
  CHECK_COUNT
} Check;

typedef struct NodeCheck {
  Check kind;
  int32_t node;  // its index
} NodeCheck;

// For each kind, one more than the index of a node that failed it, or 0.
typedef struct FailedChecks {
  int32_t nodes[CHECK_COUNT];
} FailedChecks;

// The first node to fail stays on record. Threads may call this at the same time.
static inline void checks_record(FailedChecks *failed, Check check, int32_t node) {
  int32_t none = 0;
  __atomic_compare_exchange_n(&failed->nodes[check], &none, node + 1, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

static inline bool check_failed(const FailedChecks *failed, Check check) {
  return __atomic_load_n(&failed->nodes[check], __ATOMIC_RELAXED) != 0;
}

static inline bool any_check_failed(const FailedChecks *failed) {
  bool any = false;
  for (int check = 0; check < CHECK_COUNT; check++) any |= check_failed(failed, (Check)check);
  return any;
}

#endif

// The CPU backend's sweep as a program of its own, for emulators and long runs: sweep COUNT [FIRST_SEED].
#include <stdio.h>
#include <stdlib.h>

#include "backends/cpu/runtime/host.h"
#include "support/cpu_op_sweep.h"
#include "support/cpu_sweep.h"

int main(int argc, char **argv) {
  const int32_t count = argc > 1 ? (int32_t)strtol(argv[1], NULL, 10) : 0;
  const uint64_t first_seed = argc > 2 ? strtoull(argv[2], NULL, 10) : 0;
  if (count < 1) {
    fprintf(stderr, "usage: sweep COUNT [FIRST_SEED]\n");
    return 2;
  }
  for (int set = 0; host_kernel_set(set); set++) printf("kernels: %s\n", host_kernel_set(set)->name);
  int failures = 0;
  for (int i = 0; i < 2 * FAMILY_COUNT; i++) {
    const GraphFamily family = i % FAMILY_COUNT;
    const bool int8 = i >= FAMILY_COUNT;
    Writer seen = {0};
    if (cpu_sweep(family, int8, first_seed, count, &seen) == KILN_OK) {
      printf("%s%s: %d graphs passed\n", int8 ? "int8 " : "", graph_family_name(family), count);
    } else {
      printf("FAILED %s\n", kiln_error_message());
      failures++;
    }
    writer_free(&seen);
    fflush(stdout);
  }
  for (CpuOp op = 0; op < CPU_OP_COUNT; op++) {
    if (cpu_op_sweep(op, first_seed, count) == KILN_OK) continue;
    printf("FAILED %s\n", kiln_error_message());
    failures++;
  }
  return failures > 0;
}

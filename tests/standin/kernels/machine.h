// What a kernel that was compiled for the host asks of the stand-in. Both C and C++ include this, with no other header.
#ifndef KILN_STANDIN_MACHINE_H
#define KILN_STANDIN_MACHINE_H

enum { WARP_LANES = 32, LANE_BYTES = 64 };

typedef struct Coordinates {
  unsigned x, y, z;
} Coordinates;

// What one lane offers the others.
typedef struct Offer {
  char bytes[LANE_BYTES] __attribute__((aligned(16)));
} Offer;

// One thread runs at a time, and the variables are its own.
typedef struct Machine {
  Coordinates thread, block, block_size, grid_size;
  char *shared;

  void (*wait_for_inputs)(void);
  unsigned long long (*load_constant)(const unsigned long long *from);  // which may come before that wait
  void (*barrier)(void);
  // Waits for the warp, and gives the offers of all its lanes. They hold until this lane's next exchange.
  const Offer *(*exchange)(const void *offer, unsigned bytes);

  // An asynchronous copy to shared memory. With `from` NULL it writes zeros.
  void (*cp_async)(void *to, const void *from, unsigned bytes);
  void (*cp_async_commit)(void);
  void (*cp_async_wait)(int groups_left);  // -1 for all, even those in no group

  float (*from_half)(unsigned short bits);
  unsigned short (*to_half)(float value);
  unsigned short (*fma_half)(unsigned short x, unsigned short y, unsigned short z);
  void (*ldmatrix)(unsigned *matrices, int count, const void *row);
  void (*mma_sync)(float *accum, const unsigned *x, unsigned y0, unsigned y1);

  void (*fault)(const char *format, ...) __attribute__((noreturn));
} Machine;

// A module exports these three.
typedef void (*KernelEntry)(const void *arguments);  // step
typedef struct KernelFacts {                         // facts
  unsigned argument_bytes, most_threads;
} KernelFacts;
// and `Machine *machine`, which the loader sets.

#endif

// What the parts of the tactics for kernels/gemm.cuh share.
#ifndef KILN_BACKENDS_CUDA_TACTICS_GEMM_H
#define KILN_BACKENDS_CUDA_TACTICS_GEMM_H

#include "backends/cuda/compile/tactics/tactic.h"

// A way to multiply, from kernels/gemm_cores.cuh.
typedef struct GemmCore {
  const char *name;
  kiln_type type;
  bool on_tensor_cores;
} GemmCore;

typedef struct GemmSettings {
  int32_t rows, columns;             // of sums in a lane; a warp has 8 times the rows and 4 times the columns
  int32_t warps_down, warps_across;  // in one slice
  int32_t slices;                    // of the depth
  int32_t slice_chunks;              // that each slice multiplies in a step
  int32_t async;                     // whether copies bypass the registers
  int32_t exclusive;                 // whether a block takes so much shared memory that no other fits beside it
} GemmSettings;

// What follows from the settings.
typedef struct GemmPlan {
  const GemmCore *core;
  GemmSettings settings;
  int32_t pixels, filters, chunks;  // of a tile, and of a step
  int32_t vector;                   // neighbouring filters in a lane
  int32_t segment_steps[MAX_SEGMENTS], steps;
  int32_t group_tiles;  // across the filters of one group
  int64_t blocks;
  int32_t threads, registers, stages, shared_bytes, resident;
} GemmPlan;

// Adds the weights as an argument, in the order in which the core reads them.
int gemm_weights(Kernel *kernel, const Layer *layer, const GemmPlan *plan);

#endif

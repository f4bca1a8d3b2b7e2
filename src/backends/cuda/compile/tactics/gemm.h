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
  int32_t rows, columns;     // of accumulators in a lane; a warp has 8 times the rows and 4 times the columns
  int32_t warps_m, warps_n;  // in one split
  int32_t split_k;           // groups of warps that split each k-tile
  int32_t split_chunks;      // that each split multiplies in a k-tile
  int32_t async;             // whether copies bypass the registers
  int32_t exclusive;         // whether a block takes so much shared memory that no other fits beside it
} GemmSettings;

// What follows from the settings.
typedef struct GemmPlan {
  const GemmCore *core;
  GemmSettings settings;
  int32_t pixels, filters, chunks;  // of a tile, and of a k-tile
  int32_t vector;                   // neighbouring filters in a lane
  int32_t segment_k_tiles[MAX_SEGMENTS], k_tiles;
  int32_t group_tiles;  // across the filters of one group
  int64_t blocks;
  int32_t threads, registers, stages, shared_bytes, resident;
} GemmPlan;

// Adds the weights as an argument, in the order in which the core reads them.
int gemm_weights(Kernel *kernel, const Layer *layer, const GemmPlan *plan);

#endif

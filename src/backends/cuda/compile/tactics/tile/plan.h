// The plan of a tile kernel: what each block computes and where it keeps it.
//
// A block owns a tile of the last layer's result: some images, rows and columns, and a slice of the channels. Working
// backwards gives each earlier layer, or stage, the region that its readers need, halos included. A stage is sliced
// like the last when only depthwise work follows it, and is otherwise whole, so that every slice repeats it. Results on
// the way, and inputs, which are loaded first, lie in buffers in shared memory. A stage's parameters are its weights,
// bias and constants; they are read from global memory, or made resident before the previous kernel has ended.
//
// A stage here is a fused layer, and not a pipeline stage: the kernel loads its inputs once.
//
// Buffers hold fp16. For an int8 tensor that is its quantised values less the zero point, as multiples of
// FP16_DENORM_MIN, the smallest subnormal, so that converting a float to fp16 also requantises it. Int8 weights keep
// their quantised values, so the accumulators are exact; each is multiplied by its filter's scale at the end.
#ifndef KILN_BACKENDS_CUDA_TACTICS_TILE_PLAN_H
#define KILN_BACKENDS_CUDA_TACTICS_TILE_PLAN_H

#include "backends/cuda/compile/tactics/tactic.h"

#define FP16_DENORM_MIN 0x1p-24f

enum { MAX_BUFFERS = 24, MAX_SHIFTS = 2, LOADED = -1, NO_BUFFER = -1 };
enum { MOST_FP16_TAPS = 9 };  // that kernels/tile_windows.cuh accumulates in fp16

typedef struct TileSettings {
  int32_t images, rows, columns, channels;
  int32_t threads, resident;
} TileSettings;

// Along one axis, tile t holds the `size` pixels from t * scale + low on, and computes `count` of them from `first` on.
typedef struct TileExtent {
  int32_t scale, low, size;
  int32_t first, count;
} TileExtent;

// Padding that is free, as "same" padding with a stride is, moves a region back by so many times each of these sizes.
typedef struct RegionShift {
  int32_t paddings[MAX_SHIFTS], factors[MAX_SHIFTS];
} RegionShift;

typedef struct Region {
  TileExtent axes[2];
  RegionShift shifts[2];
  bool known, whole;
  int32_t padded_channels;  // channels, padded
} Region;

// What a buffer must hold outside its tensor.
typedef enum Fill { FILL_ANY, FILL_ZERO, FILL_MINUS_INFINITY } Fill;

typedef struct SharedBuffer {
  const Node *node, *source;    // they differ when a load rounds an image to int8
  int32_t writer, last_reader;  // stages; the writer may be LOADED
  int32_t start[2], step[2];    // a load may take every step-th pixel
  Region region;
  Fill fill;
  bool staggered;  // neighbouring lanes read or write neighbouring pixels, as for tensor cores
  // A load of up to 4 channels for one GEMM stays few-channel: it is not padded to 8, and a row of the window is a run
  // of this many neighbouring elements. Otherwise this is 0.
  int32_t window_row;
  int32_t pitch, row_pitch;  // in elements
  int32_t offset;            // in bytes
} SharedBuffer;

// How a stage reads a buffer: its pixel (0, 0) is at `low` in the buffer's tensor.
typedef struct BufferAccess {
  int32_t buffer;
  int32_t low[2], stride[2];
} BufferAccess;

// How a stage's work is spread over the block; kernels/tile_stages.cuh and tile_windows.cuh explain each.
typedef struct Arrangement {
  int32_t split_k;
  int32_t mmas_m, mmas_n, tiles_n_per_item;  // of a GEMM
  int32_t width, run;                        // of a depthwise convolution or a pool
} Arrangement;

typedef struct TileStage {
  const Layer *layer;
  Region region;
  BufferAccess segments[MAX_SEGMENTS], operands[2 * MAX_EPILOGUE];  // operands of the first part
  int32_t steps[MAX_SEGMENTS];                                      // of 16 weights, in a GEMM
  Arrangement arrangement;
  int32_t padded_filters;
  int32_t bias, scales, constants, weights;  // offsets into its parameters
  int32_t partials;                          // offset into shared memory
} TileStage;

typedef struct TilePlan {
  const Problem *problem;
  TileSettings settings;
  int32_t tiles[2], channel_slices;  // at the typical sizes, as are the blocks
  bool spans[2];                     // whether one tile covers the axis at every size
  int64_t blocks;
  TileStage stages[MAX_STAGES];
  SharedBuffer buffers[MAX_BUFFERS];
  int32_t stage_count, buffer_count;
  int64_t whole_bytes, slice_bytes;  // of the parameters: for the whole stages, and for one slice of the others
  int32_t parameters, shared_bytes;
} TilePlan;

// The three steps of planning, in order. The first reads only the tile's sizes from the settings, the second also the
// threads. False means that the kernel cannot be made.
bool tile_plan_regions(const Problem *problem, const TileSettings *settings, TilePlan *plan);
void tile_arrange(TilePlan *plan);
bool tile_plan_memory(TilePlan *plan);

static inline int32_t region_pixels(const TilePlan *plan, const Region *region) {
  return plan->settings.images * region->axes[0].count * region->axes[1].count;
}
// The buffer that a stage writes a value to, or NULL.
const SharedBuffer *tile_buffer_of(const TilePlan *plan, const Node *value);
// How many of a layer's operands are constants by channel, before this one; for all of them, give NULL.
int32_t constants_before(const Layer *layer, const EpilogueOperand *operand);

// How many words a filter of a depthwise int8 layer takes: one for every four columns of a row.
static inline int32_t int8_filter_words(const Window *window) { return window->size[0] * ((window->size[1] + 3) / 4); }

// The most lanes that may share one result of a pool.
static inline int32_t most_pool_split_k(const Layer *layer) {
  const bool wide_mean =
      layer->kind == LAYER_POOL && layer->reduction == REDUCE_MEAN && layer->segments->window.size[1] > 3;
  return wide_mean ? 2 * layer->segments->window.size[1] - 1 : 1;
}

static inline bool is_loaded_in_vectors(const Node *node) {
  return node->type != KILN_FLOAT32 && shape_last(&node->shape) % 8 == 0;
}

// estimate.c
void tile_propose(const Problem *problem, Proposals *proposals);
int32_t tile_registers(const TilePlan *plan);
// parameters.c
int tile_add_parameters(const TilePlan *plan, Kernel *kernel);  // gives the argument's number

#endif

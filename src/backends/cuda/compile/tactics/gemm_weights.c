// Packs weights for kernels/gemm.cuh: by tile of filters, then by k-tile, then as a pipeline stage holds them.
#include "backends/cuda/compile/tactics/gemm.h"
#include "backends/cuda/compile/tactics/packing.h"
#include "base/types.h"

// A word is four bytes of K. Its place is the sum of a part for its filter and a part for its k.
static int32_t filter_place(const GemmPlan *plan, int32_t filter) {
  const int32_t columns = plan->settings.columns, vector = plan->vector;
  const int32_t warp = filter / (4 * columns), lane = filter / vector % 4;
  const int32_t column = filter % (4 * columns) / (4 * vector) * vector + filter % vector;
  const int32_t quad = (warp * columns + column) / 4;
  if (!plan->core->on_tensor_cores) return (quad * 4 + lane) * 4 + column % 4;
  // An instruction takes two columns from each lane. Its weights for filter n of the eight lie in lanes 4n to 4n + 3.
  return (quad * 32 + (lane * 2 + column % 2) * 4) * 4 + column % 4 / 2 * 2;
}

static int64_t depth_place(const GemmPlan *plan, int64_t word) {
  if (!plan->core->on_tensor_cores) return word * plan->filters;
  return word / 8 * 8 * plan->filters + word % 4 * 4 + word / 4 % 2;
}

typedef struct GemmPacking {
  const GemmPlan *plan;
  int64_t in_word, k_tile_elements;
  int32_t group_filters;
} GemmPacking;

static int64_t depth_offset(const void *context, int segment, int64_t k) {
  const GemmPacking *packing = context;
  return (segment ? packing->plan->segment_k_tiles[0] : 0) * packing->k_tile_elements +
         depth_place(packing->plan, k / packing->in_word) * packing->in_word + k % packing->in_word;
}

// Each group of a convolution starts a new tile.
static int64_t filter_offset(const void *context, int32_t filter) {
  const GemmPacking *packing = context;
  const GemmPlan *plan = packing->plan;
  const int32_t group = filter / packing->group_filters, own = filter % packing->group_filters;
  const int64_t tile = (int64_t)group * plan->group_tiles + own / plan->filters;
  return tile * plan->k_tiles * packing->k_tile_elements + filter_place(plan, own % plan->filters) * packing->in_word;
}

int gemm_weights(Kernel *kernel, const Layer *layer, const GemmPlan *plan) {
  const int32_t groups = layer->segments[0].groups;
  const int64_t in_word = 4 / (int64_t)type_size(plan->core->type);
  const GemmPacking packing = {plan, in_word, (int64_t)plan->chunks * plan->filters * CHUNK_BYTES / 4 * in_word,
                               layer->result.channels / groups};
  const WeightLayout layout = {&packing, depth_offset, filter_offset, plan->core->type};
  return kernel_layer_weights(kernel, layer, &layout,
                              (int64_t)groups * plan->group_tiles * plan->k_tiles * packing.k_tile_elements);
}

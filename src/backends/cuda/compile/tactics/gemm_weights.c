// Packs weights for kernels/gemm.cuh: by tile of filters, then by step, then as a slot holds them.
#include "backends/cuda/compile/tactics/gemm.h"
#include "base/numbers.h"
#include "base/types.h"

enum { MOST_TILE_FILTERS = 512 };

// A word is four bytes of depth. Its place is the sum of a part for its filter and a part for its depth.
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

static void pack_term(const Layer *layer, const GemmPlan *plan, int term, int32_t first_filter, int32_t count,
                      void *packed) {
  const int32_t in_word = 4 / (int32_t)type_size(plan->core->type);
  int32_t places[MOST_TILE_FILTERS];
  for (int32_t f = 0; f < count; f++) places[f] = filter_place(plan, f) * in_word;
  for (int64_t k = 0; k < term_depth(&layer->terms[term]); k++) {
    const int64_t start = depth_place(plan, k / in_word) * in_word + k % in_word;
    for (int32_t f = 0; f < count; f++)
      layer_pack_weight(layer, term, k, first_filter + f, plan->core->type, packed, start + places[f]);
  }
}

int gemm_weights(Kernel *kernel, const Layer *layer, const GemmPlan *plan) {
  const int32_t groups = layer->terms[0].groups, group_filters = layer->result.channels / groups;
  Writer data = {0};
  for (int32_t group = 0; group < groups; group++) {
    for (int32_t filter = 0; filter < group_filters; filter += plan->filters) {
      for (int term = 0; term < layer->term_count; term++) {
        void *packed =
            write_space(&data, (size_t)plan->term_steps[term] * (size_t)(plan->chunks * plan->filters) * CHUNK_BYTES);
        if (packed)
          pack_term(layer, plan, term, group * group_filters + filter,
                    (int32_t)min64(plan->filters, group_filters - filter), packed);
      }
    }
  }
  return kernel_data(kernel, &data);
}

// The tactic for kernels/direct.cuh.
#include <math.h>
#include <stdio.h>

#include "backends/cuda/compile/tactics/epilogue.h"
#include "backends/cuda/compile/tactics/packing.h"
#include "backends/cuda/compile/tactics/tactic.h"
#include "base/numbers.h"
#include "base/types.h"

enum { THREADS = 128 };

typedef struct DirectSettings {
  int32_t most_channels;  // for one thread; 0 means 4
} DirectSettings;

// A thread's channels must all belong to one group, unless each is a group of its own.
static int32_t channels_per_thread(const Layer *layer, DirectSettings settings) {
  if (layer_has_narrow_parts(layer)) return 1;
  const int32_t run =
      layer->kind == LAYER_GEMM ? layer->result.channels / layer->segments[0].groups : layer->result.channels;
  int32_t channels = settings.most_channels ? settings.most_channels : 4;
  while (run % channels) channels /= 2;
  return channels;
}

static double estimate(const Problem *problem, int32_t channels) {
  const double setup_instructions = 50;                         // to find a thread's place
  const double k_instructions = 6;                              // for the addresses and loads of one k
  const double fp16_instructions = 2.5, int8_instructions = 5;  // for a multiply-add with its conversions
  const double gemm_loads_in_flight = 4, window_loads_in_flight = 12;

  const Layer *layer = problem->layers;
  const Target *target = problem->network->target;
  double depth = 0;
  for (int i = 0; i < layer->segment_count; i++) depth += segment_depth(&layer->segments[i]);
  const double threads =
      (double)image_pixels(layer->result) * layer->result.channels / channels / target->multiprocessors;
  const double element_bytes = (double)type_size(layer->segments[0].input->type);
  const double multiply_add = layer->is_fp16 ? fp16_instructions : element_bytes == 1 ? int8_instructions : 1;
  const double instructions =
      setup_instructions + depth * (k_instructions + channels * multiply_add) + channels * epilogue_instructions(layer);
  const double in_flight = layer->kind == LAYER_GEMM ? gemm_loads_in_flight : window_loads_in_flight;
  const double chain = CACHE_LATENCY * (1 + depth / in_flight) + LONE_WARP_CYCLES * instructions;
  // Every tap's weights and inputs pass through the first-level cache.
  const double weight_bytes = layer->kind == LAYER_POOL ? 0 : layer->is_fp16 ? 2 : 4;
  const double cached = depth * channels * (element_bytes + weight_bytes);
  const double busy =
      overlapped(threads * fmax(instructions / THREAD_INSTRUCTIONS_PER_CYCLE, cached / L1_BYTES_PER_CYCLE),
                 chain * ceil(threads / target->multiprocessor_threads));
  return STEP_CYCLES + overlapped(busy, traffic_cycles(problem));
}

static void propose(const Problem *problem, Proposals *proposals) {
  static const DirectSettings choices[] = {{0}, {8}, {2}};
  for (size_t i = 0; i < COUNT_OF(choices); i++) {
    const int32_t channels = channels_per_thread(problem->layers, choices[i]);
    if (i == 0 ||
        (channels == choices[i].most_channels && channels != channels_per_thread(problem->layers, choices[0])))
      PROPOSE(proposals, choices[i], estimate(problem, channels));
  }
}

// The weights lie as the model has them, with a row of filters for each k, and one K segment after the other.
static int64_t depth_offset(const void *context, int segment, int64_t k) {
  const Layer *layer = context;
  for (int earlier = 0; earlier < segment; earlier++) k += segment_depth(&layer->segments[earlier]);
  return k * layer->result.channels;
}

static int add_weights(Kernel *kernel, const Layer *layer) {
  const WeightLayout layout = {layer, depth_offset, filters_in_order, layer->is_fp16 ? KILN_FLOAT16 : KILN_FLOAT32};
  return kernel_layer_weights(kernel, layer, &layout, depth_offset(layer, layer->segment_count, 0));
}

static void generate(const Problem *problem, const void *settings, Kernel *kernel) {
  const Layer *layer = problem->layers;
  const int32_t channels = channels_per_thread(layer, *(const DirectSettings *)settings);
  kernel->threads = THREADS;
  kernel->blocks = size_divide_up(sizes_of(problem->network),
                                  layer_blocks(problem->network, layer, 1, layer->result.channels / channels), THREADS);
  snprintf(kernel->tactic, sizeof kernel->tactic, "%d", channels);
  emit(kernel, "#include \"direct.cuh\"\n");
  emit_layer(kernel, problem->network, layer, "Layer", NULL);
  emit(kernel, "KERNEL(%d, 1) { ", THREADS);
  if (layer->kind == LAYER_POOL) {
    emit(kernel, "direct_pool<Layer, %d>(a); }\n", channels);
    return;
  }
  const int bias = kernel_biases(kernel, layer, layer->result.channels), weights = add_weights(kernel, layer);
  emit(kernel, "direct_conv<Layer, %d>(a, (const float *)a.p%d, (const %s *)a.p%d); }\n", channels, bias,
       layer->is_fp16 ? "half" : "float", weights);
}

const CudaTactic direct_tactic = {"direct", TIER_SIMT, false, propose, generate, .takes_narrow_parts = true};

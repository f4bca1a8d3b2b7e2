// The tactic for kernels/wgmma.cuh.
#include <math.h>
#include <stdio.h>

#include "backends/cuda/compile/tactics/borders.h"
#include "backends/cuda/compile/tactics/epilogue.h"
#include "backends/cuda/compile/tactics/packing.h"
#include "backends/cuda/compile/tactics/tactic.h"
#include "base/numbers.h"
#include "graph/convolution.h"

typedef struct WgmmaSettings {
  int32_t consumers, mmas_m;  // a tile has 64 * consumers * mmas_m pixels
  int32_t filters;            // of a tile, a multiple of 32
  int32_t tile_k;             // fp16 channels, or pairs of int8 ones, in a k-tile: 32 or 64
  int32_t occupancy;          // blocks on one multiprocessor
  int32_t resident;           // whether a block keeps its weights
  int32_t split_k;            // blocks that split one tile's K: 1, 2, 4 or 8
} WgmmaSettings;

// What follows from the settings.
typedef struct WgmmaPlan {
  int32_t pixels, threads, k_tiles, stages, shared_bytes, blocks;
  int64_t filter_tiles, tiles;
  bool fetch_early, single_pass;
} WgmmaPlan;

enum { WGMMA_M = 64, WGMMA_K = 16 };  // K is in 16-bit units
enum {
  MOST_BORDER_KINDS = 81,
  OTHER_REGISTERS = 30,
  REQUANTIZE_REGISTERS = 8,
  MOST_SINGLE_PASS_ACCUMULATORS = 64,
  MOST_STAGES = 10,  // of the pipeline
  MOST_SINGLE_PASS_STAGES = 18,
  BARRIER_BYTES = 16 * (MOST_SINGLE_PASS_STAGES + 1)
};

static int32_t channels_per_b16(const Layer *layer) { return layer->is_int8 ? 2 : 1; }
static int32_t b16_channels(const Layer *layer, const KSegment *segment) {
  return segment->image.channels / channels_per_b16(layer);
}

// The host makes a tensor map, which has no empty axis. The table of int8 borders is for one size of image.
static bool can_map_window(const Network *network, const Layer *layer, const KSegment *segment) {
  const Window *window = &segment->window;
  if (window_is_pointwise(window)) return true;
  if (layer->is_int8 && segment->input->quantization.zero_point && window_is_padded(window) &&
      (image_has_free_side(segment->image) || image_has_free_side(layer->result)))
    return false;
  for (int i = 0; i < 2; i++) {
    const Size side = image_side(segment->image, i);
    const double padding = segment_greatest_padding(network, segment, i);
    const bool may_be_all_padding =
        size_least(sizes_of(network), side) < 1 && 2 * padding >= (double)window_extent(window, i);
    if (is_counted(network, side) || may_be_all_padding) return false;
    // The limits of an im2col tensor map.
    if (window->stride[i] > 8 || padding > 127 || window_extent(window, i) > 128) return false;
  }
  return true;
}

static bool accepts(const Network *network, const Layer *layer) {
  if (layer->kind != LAYER_GEMM || !(layer->is_fp16 || layer->is_int8)) return false;
  for (const KSegment *segment = layer->segments; segment < layer->segments + layer->segment_count; segment++)
    if (segment->groups != 1 || segment->input->type == KILN_FLOAT32 ||
        segment->image.channels % (8 * channels_per_b16(layer)) || !can_map_window(network, layer, segment))
      return false;
  return border_kinds(layer) <= MOST_BORDER_KINDS;
}

static bool make_plan(const Problem *problem, const WgmmaSettings *settings, WgmmaPlan *plan) {
  const Layer *layer = problem->layers;
  const Target *target = problem->network->target;
  *plan = (WgmmaPlan){.pixels = WGMMA_M * settings->consumers * settings->mmas_m,
                      .threads = 128 * settings->consumers + 32};
  for (const KSegment *segment = layer->segments; segment < layer->segments + layer->segment_count; segment++)
    plan->k_tiles += segment_taps(segment) * (int32_t)divide_up(b16_channels(layer, segment), settings->tile_k);
  plan->filter_tiles = divide_up(layer->result.channels, settings->filters);
  plan->tiles = divide_up(image_pixels(layer->result), plan->pixels) * plan->filter_tiles;
  int64_t blocks = min64(plan->tiles, (int64_t)target->multiprocessors * settings->occupancy);
  if (settings->resident) blocks -= blocks % plan->filter_tiles;  // so that a block's tiles all have the same filters
  if (settings->split_k > 1 && (!target->async_stores || blocks * settings->split_k > target->multiprocessors ||
                                plan->k_tiles < 2 * settings->split_k))
    return false;
  plan->blocks = (int32_t)blocks * settings->split_k;
  if (blocks == 0 || plan->pixels > 256 || (settings->resident && blocks == plan->tiles)) return false;

  // Each quarter of a multiprocessor has 512 registers a lane for its warps.
  const int64_t registers = min64(512 / divide_up(plan->threads / 32 * settings->occupancy, 4) / 8 * 8, 255);
  const int32_t accumulators = settings->mmas_m * settings->filters / 2, fetched = epilogue_registers(layer);
  const int32_t others = OTHER_REGISTERS + (layer->is_int8 ? REQUANTIZE_REGISTERS : 0);
  if (accumulators + others + 2 * fetched > registers || registers * plan->threads > target->block_registers)
    return false;
  plan->fetch_early = accumulators + others + (layer->is_int8 ? 16 : 8) + accumulators / 8 * fetched <= registers;

  const int64_t weight_bytes = settings->filters * settings->tile_k * 2;
  const int64_t partial_bytes =
      (int64_t)plan->pixels * settings->filters * 4 / settings->split_k * (settings->split_k - 1);
  const int64_t fixed = BARRIER_BYTES + partial_bytes + (settings->resident ? plan->k_tiles * weight_bytes : 0);
  const int64_t stage_bytes = plan->pixels * settings->tile_k * 2 + (settings->resident ? 0 : weight_bytes);
  const int64_t room = min64(target->block_shared_bytes,
                             target->multiprocessor_shared_bytes / settings->occupancy - RESERVED_SHARED_BYTES);
  const int64_t all_k_tiles = divide_up(plan->k_tiles, settings->split_k) * divide_up(plan->tiles, blocks);
  // Besides its accumulators, a single-pass block holds their addresses and any scales.
  plan->single_pass = blocks == plan->tiles &&
                      all_k_tiles <= min64((room - fixed) / stage_bytes, MOST_SINGLE_PASS_STAGES) &&
                      plan->fetch_early && accumulators <= MOST_SINGLE_PASS_ACCUMULATORS &&
                      others + accumulators * (layer->is_int8 ? 4 : 2) <= registers;
  plan->stages =
      (int32_t)min64(min64((room - fixed) / stage_bytes, plan->single_pass ? MOST_SINGLE_PASS_STAGES : MOST_STAGES),
                     max64(all_k_tiles, 2));
  plan->shared_bytes = (int32_t)(fixed + plan->stages * stage_bytes);
  return plan->stages >= min64(3, max64(all_k_tiles, 2));
}

static double estimate(const Problem *problem, const WgmmaSettings *settings, const WgmmaPlan *plan) {
  // One wgmma takes the tensor cores a cycle for every 2 filters, and shared memory the time to read both operands.
  const double tensor_filter_rate = 2, a_read_cycles = 20, b_filter_rate = 3.6;
  const double lone_tma_rate = 52, tma_rate = 40;  // bytes a cycle, for a block with one tile and no rival, and others
  const double int8_instructions = 3, fp16_instructions = 1.5;  // to scale, convert and store a result
  const double epilogue_rate = 70;                              // threads' instructions a cycle
  const double reduction_latency = 900, reduction_rate = 5;     // of split-K: cycles, and results a cycle
  const double tile_cycles = 125;                               // to start a tile and drain its wgmmas
  const double late_fetch_cycles = 6;  // for each filter and m, when the epilogue must wait for its operands
  const double single_pass_k_tile = 90, pipelined_k_tile = 150;  // the fewest cycles for one
  const double one_wave_latency = 900, busy_latency = 1500;      // to refill a pipeline stage
  const double cluster_coverage = 0.85;  // the fraction of the device that large clusters can fill
  // Factors on the whole time. Short rows use TMA poorly, unless a long one would be half zeros.
  const double short_rows = 1.3, filled_short_rows = 0.98, crowded_clusters = 1.5;
  const double resident_weights = 1.1, streamed_weights = 0.95;
  const double single_pass_prologue = 0.8, pipelined_prologue = 1.5;  // in latencies of L2

  const Layer *layer = problem->layers;
  const int32_t multiprocessors = problem->network->target->multiprocessors;
  const double k_tiles = ceil((double)plan->k_tiles / settings->split_k),
               elements = (double)plan->pixels * settings->filters;
  double depth = 0;
  for (int i = 0; i < layer->segment_count; i++)
    depth += segment_taps(&layer->segments[i]) * (double)round_up(b16_channels(layer, &layer->segments[i]), WGMMA_K) *
             k_tiles / plan->k_tiles;
  const double mma = depth / WGMMA_K * plan->pixels / WGMMA_M *
                     fmax(settings->filters / tensor_filter_rate, a_read_cycles + settings->filters / b_filter_rate);
  const bool one_wave = plan->blocks >= plan->tiles;
  const double early_weights = settings->resident                    ? 1
                               : one_wave && settings->occupancy > 1 ? fmin(plan->stages / k_tiles, 1) / 2
                                                                     : 0;
  const double bytes = 2 * depth * (plan->pixels + (1 - early_weights) * settings->filters);
  const double mainloop =
      overlapped(mma, bytes / (plan->blocks <= multiprocessors && one_wave ? lone_tma_rate : tma_rate));
  const double instructions = (layer->is_int8 ? int8_instructions : fp16_instructions) + epilogue_instructions(layer);
  const double epilogue = elements * instructions / epilogue_rate / settings->split_k +
                          (settings->split_k > 1 ? reduction_latency + elements / reduction_rate : 0);
  const double stalls =
      (plan->single_pass ? 0 : tile_cycles) +
      (epilogue_registers(layer) && !plan->fetch_early ? late_fetch_cycles * settings->filters * settings->mmas_m : 0);

  const double waves = ceil((double)plan->tiles / plan->blocks),
               tiles = ceil((double)plan->tiles / (double)min64(plan->blocks, multiprocessors));
  const double k_tile_latency = fmax(plan->single_pass ? single_pass_k_tile : pipelined_k_tile,
                                     (one_wave ? one_wave_latency : busy_latency) / plan->stages);
  const double one_block = waves * (overlapped(mainloop, k_tiles * k_tile_latency) + epilogue + stalls);
  const bool crowded =
      settings->split_k > 2 && settings->occupancy == 1 && plan->blocks > cluster_coverage * multiprocessors;
  const bool fills_short_rows = layer->is_int8 && layer->segments[0].image.channels == 64;
  const double rows = settings->tile_k == 64 ? 1 : fills_short_rows ? filled_short_rows : short_rows;
  const double friction =
      rows * (crowded ? crowded_clusters : 1) * (settings->resident ? resident_weights : streamed_weights);
  const double busy = tiles > waves ? overlapped(one_block, tiles * overlapped(mainloop, epilogue)) : one_block;
  const double prologue = (plan->single_pass ? single_pass_prologue : pipelined_prologue) * CACHE_LATENCY;
  return STEP_CYCLES + prologue + overlapped(friction * busy, traffic_cycles(problem));
}

static void propose_for_tile(const Problem *problem, WgmmaSettings s, Proposals *proposals) {
  for (s.occupancy = 1; s.occupancy <= 4; s.occupancy++) {
    for (s.resident = 0; s.resident <= 1; s.resident++) {
      WgmmaPlan plan;
      for (s.split_k = 1; s.split_k <= 8 && make_plan(problem, &s, &plan); s.split_k *= 2) {
        // Room for two is also room for the next kernel to start, but more than that must be put to use.
        if (s.occupancy <= 2 || plan.tiles > (int64_t)(s.occupancy - 1) * problem->network->target->multiprocessors)
          PROPOSE(proposals, s, estimate(problem, &s, &plan));
      }
    }
  }
}

static void propose(const Problem *problem, Proposals *proposals) {
  const Layer *layer = problem->layers;
  if (!accepts(problem->network, layer)) return;
  const int32_t rest = b16_channels(layer, layer->segments) % 64, filters = layer->result.channels;
  WgmmaSettings s = {0};
  for (s.filters = 32; s.filters <= 256; s.filters += 32) {
    if (s.filters != round_up(divide_up(filters, divide_up(filters, s.filters)), 32))
      continue;  // a narrower tile would do
    for (s.tile_k = rest > 0 && rest <= 32 ? 32 : 64; s.tile_k <= 64; s.tile_k *= 2)
      for (s.consumers = 1; s.consumers <= 4; s.consumers++)
        for (s.mmas_m = 1; s.mmas_m <= 2; s.mmas_m++) propose_for_tile(problem, s, proposals);
  }
}

// The weights lie by tile of filters and then by k-tile, as a pipeline stage holds them for wgmma: a swizzled row for
// each filter. A k-tile is one row's worth of a tap's channels, and their count is padded to a multiple of the split-K.
typedef struct WgmmaPacking {
  const Layer *layer;
  int64_t filters, row_elements, k_tiles;  // of a tile
} WgmmaPacking;

static int64_t k_tiles_of_tap(const WgmmaPacking *packing, int segment) {
  return divide_up(packing->layer->segments[segment].image.channels, packing->row_elements);
}

static int64_t depth_offset(const void *context, int segment, int64_t k) {
  const WgmmaPacking *packing = context;
  const int64_t channels = packing->layer->segments[segment].image.channels, tap = k / channels, channel = k % channels;
  const int64_t earlier_k_tiles = segment ? segment_taps(packing->layer->segments) * k_tiles_of_tap(packing, 0) : 0;
  const int64_t k_tile = earlier_k_tiles + tap * k_tiles_of_tap(packing, segment) + channel / packing->row_elements;
  return k_tile * packing->filters * packing->row_elements + channel % packing->row_elements;
}

// Within 32 filters the rows are permuted as kernels/layer.cuh explains, so that a lane's accumulators are neighbours.
static int64_t filter_offset(const void *context, int32_t filter) {
  const WgmmaPacking *packing = context;
  const int64_t tile = filter / packing->filters, own = filter % packing->filters;
  const int64_t row = own / 32 * 32 + own % 8 / 2 * 8 + own % 32 / 8 * 2 + own % 2;
  return (tile * packing->k_tiles * packing->filters + row) * packing->row_elements;
}

static int add_weights(Kernel *kernel, const Layer *layer, const WgmmaSettings *settings, const WgmmaPlan *plan) {
  enum { SWIZZLE_128_BYTES = 7, SWIZZLE_64_BYTES = 3 };
  const WgmmaPacking packing = {layer, settings->filters, (int64_t)settings->tile_k * channels_per_b16(layer),
                                round_up(plan->k_tiles, settings->split_k)};
  const WeightLayout layout = {&packing, depth_offset, filter_offset, layer->is_int8 ? KILN_INT8 : KILN_FLOAT16,
                               .swizzle_mask = settings->tile_k == 64 ? SWIZZLE_128_BYTES : SWIZZLE_64_BYTES};
  return kernel_layer_weights(kernel, layer, &layout,
                              plan->filter_tiles * packing.k_tiles * packing.filters * packing.row_elements);
}

static void emit_instruction(Kernel *kernel, int32_t filters, bool is_int8) {
  const int32_t accumulators = filters / 2;
  emit(kernel,
       "  typedef %s Accumulator;\n  static DEVICE void mma(Accumulator (&accumulators)[%d], u64 pixels, u64 weights) "
       "{\n"
       "    asm volatile(\"wgmma.mma_async.sync.aligned.m64n%d%s {",
       is_int8 ? "int" : "float", accumulators, filters, is_int8 ? "k32.s32.s8.s8" : "k16.f32.f16.f16");
  emit_accumulator_names(kernel, accumulators);
  emit(kernel, "}, %%%d, %%%d, 1%s;\"\n      : ", accumulators, accumulators + 1, is_int8 ? "" : ", 1, 1, 0, 0");
  emit_accumulator_operands(kernel, accumulators, is_int8 ? 'r' : 'f');
  emit(kernel, "\n      : \"l\"(pixels), \"l\"(weights));\n  }\n");
}

static int add_map(Kernel *kernel, const Problem *problem, const KSegment *segment, int32_t pixels, int32_t tile_k) {
  const ImageSizes image = segment->image.sizes;
  const int64_t pitch = placement_of(problem->network, segment->input)->pitch / channels_per_b16(problem->layers);
  return kernel_tensor_map(
      kernel, segment->input,
      (TensorMapShape){(int32_t)image.batch, (int32_t)image.height, (int32_t)image.width,
                       b16_channels(problem->layers, segment), pitch, pixels, tile_k, segment->window});
}

// With split-K or a single pass, a block has one tile. The others are persistent.
static Size count_blocks(const Problem *problem, const WgmmaSettings *settings, const WgmmaPlan *plan) {
  const Network *network = problem->network;
  const Size blocks = layer_blocks(network, problem->layers, plan->pixels, plan->filter_tiles * settings->split_k);
  if (settings->split_k > 1 || plan->single_pass) return blocks;
  const int64_t room = (int64_t)network->target->multiprocessors * settings->occupancy;
  return size_minimum(sizes_of(network), blocks, room - (settings->resident ? room % plan->filter_tiles : 0));
}

static void generate(const Problem *problem, const void *chosen, Kernel *kernel) {
  const WgmmaSettings *settings = chosen;
  const Layer *layer = problem->layers;
  const KSegment *first = &layer->segments[0], *last = &layer->segments[layer->segment_count - 1];
  WgmmaPlan plan;
  if (!make_plan(problem, settings, &plan)) {
    kernel->failed = true;
    return;
  }
  kernel->blocks = count_blocks(problem, settings, &plan);
  kernel->cluster_blocks = settings->split_k;
  kernel->threads = plan.threads;
  kernel->shared_bytes = plan.shared_bytes;
  snprintf(kernel->tactic, sizeof kernel->tactic, "%dx%dx%d %d consumers, %d/SM, split-K %d%s", plan.pixels,
           settings->filters, settings->tile_k, settings->consumers, settings->occupancy, settings->split_k,
           settings->resident ? ", resident" : "");

  emit(kernel, "#include \"wgmma.cuh\"\n");
  emit_layer(kernel, problem->network, layer, "Layer", NULL);
  emit(kernel,
       "struct Settings {\n  enum { CONSUMERS = %d, MMAS_M = %d, TILE_N = %d, TILE_K = %d, STAGES = %d, RESIDENT = %d, "
       "FETCH_EARLY = %d };\n",
       settings->consumers, settings->mmas_m, settings->filters, settings->tile_k, plan.stages, settings->resident,
       plan.fetch_early);
  emit(kernel, "  enum { SPLIT_K = %d, SINGLE_PASS = %d };\n", settings->split_k, plan.single_pass);
  emit(kernel, "  static constexpr bool FIRST_POINTWISE = %d, SECOND_POINTWISE = %d;\n",
       window_is_pointwise(&first->window), window_is_pointwise(&last->window));
  const int first_map = add_map(kernel, problem, first, plan.pixels, settings->tile_k);
  const int second_map = last == first ? first_map : add_map(kernel, problem, last, plan.pixels, settings->tile_k);
  emit(kernel, "  static DEVICE const TensorMap *first_map(const Arguments &a) { return &a.p%d; }\n", first_map);
  emit(kernel, "  static DEVICE const TensorMap *second_map(const Arguments &a) { return &a.p%d; }\n", second_map);
  emit_instruction(kernel, settings->filters, layer->is_int8);
  emit_borders(kernel, layer, plan.filter_tiles * settings->filters);
  const int bias = kernel_accumulator_biases(kernel, layer, plan.filter_tiles * settings->filters),
            weights = add_weights(kernel, layer, settings, &plan);
  emit(kernel, "};\nKERNEL_WITH(__launch_bounds__(%d, %d)", plan.threads, settings->occupancy);
  if (settings->split_k > 1) emit(kernel, " __cluster_dims__(%d, 1, 1)", settings->split_k);
  emit(kernel, ") { Wgmma<Layer, Settings>::run(a, (const float *)a.p%d, a.p%d); }\n", bias, weights);
}

const CudaTactic wgmma_tactic = {"wgmma", TIER_WGMMA, false, propose, generate};

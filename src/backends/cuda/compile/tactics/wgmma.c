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
  int32_t groups, strips;  // a tile has 64 * groups * strips pixels
  int32_t filters;         // of a tile, a multiple of 32
  int32_t depth;           // halves or pairs of bytes in a row of a slot: 32 or 64
  int32_t neighbours;      // blocks on one multiprocessor
  int32_t resident;        // whether a block keeps its weights
  int32_t shares;          // blocks that split one tile's sums: 1, 2, 4 or 8
} WgmmaSettings;

// What follows from the settings.
typedef struct Plan {
  int32_t pixels, threads, steps, slots, shared_bytes, blocks;
  int64_t filter_tiles, tiles;
  bool fetch_early, brief;
} Plan;

enum {
  MOST_BORDER_KINDS = 81,
  OTHER_REGISTERS = 30,
  LEVEL_REGISTERS = 8,
  MOST_BRIEF_SUMS = 64,
  MOST_SLOTS = 10,  // in a ring
  MOST_BRIEF_SLOTS = 18,
  BARRIER_BYTES = 16 * (MOST_BRIEF_SLOTS + 1)
};

static int32_t channels_in_half(const Layer *layer) { return layer->is_int8 ? 2 : 1; }
static int32_t halves_of(const Layer *layer, const KSegment *segment) {
  return segment->image.channels / channels_in_half(layer);
}

static bool accepts(const Layer *layer) {
  if (layer->kind != LAYER_GEMM || !(layer->is_fp16 || layer->is_int8)) return false;
  if (layer->is_int8 && border_kinds(layer) > MOST_BORDER_KINDS) return false;
  for (const KSegment *segment = layer->segments; segment < layer->segments + layer->segment_count; segment++) {
    if (segment->groups != 1 || segment->input->type == KILN_FLOAT32 ||
        segment->image.channels % (8 * channels_in_half(layer)))
      return false;
    // The limits of an im2col tensor map.
    const Window *window = &segment->window;
    for (int i = 0; i < 2; i++)
      if (window->stride[i] > 8 || max64(window->before[i], window->after[i]) > 127 ||
          (window->size[i] - 1) * window->dilation[i] > 127)
        return false;
  }
  return true;
}

static bool make_plan(const Problem *problem, const WgmmaSettings *settings, Plan *plan) {
  const Layer *layer = problem->layers;
  const Target *target = problem->network->target;
  *plan = (Plan){.pixels = 64 * settings->groups * settings->strips, .threads = 128 * settings->groups + 32};
  for (const KSegment *segment = layer->segments; segment < layer->segments + layer->segment_count; segment++)
    plan->steps += segment_taps(segment) * (int32_t)divide_up(halves_of(layer, segment), settings->depth);
  plan->filter_tiles = divide_up(layer->result.channels, settings->filters);
  plan->tiles = divide_up(image_pixels(layer->result), plan->pixels) * plan->filter_tiles;
  int64_t blocks = min64(plan->tiles, (int64_t)target->multiprocessors * settings->neighbours);
  if (settings->resident) blocks -= blocks % plan->filter_tiles;  // so that a block's tiles all have the same filters
  if (settings->shares > 1 && (!target->async_stores || blocks * settings->shares > target->multiprocessors ||
                               plan->steps < 2 * settings->shares))
    return false;
  plan->blocks = (int32_t)blocks * settings->shares;
  if (blocks == 0 || plan->pixels > 256 || (settings->resident && blocks == plan->tiles)) return false;

  // Each quarter of a multiprocessor has 512 registers a lane for its warps.
  const int64_t registers = min64(512 / divide_up(plan->threads / 32 * settings->neighbours, 4) / 8 * 8, 255);
  const int32_t sums = settings->strips * settings->filters / 2, fetched = epilogue_registers(layer);
  const int32_t others = OTHER_REGISTERS + (layer->is_int8 ? LEVEL_REGISTERS : 0);
  if (sums + others + 2 * fetched > registers || registers * plan->threads > target->block_registers) return false;
  plan->fetch_early = sums + others + (layer->is_int8 ? 16 : 8) + sums / 8 * fetched <= registers;

  const int64_t weight_bytes = settings->filters * settings->depth * 2;
  const int64_t mail = (int64_t)plan->pixels * settings->filters * 4 / settings->shares * (settings->shares - 1);
  const int64_t fixed = BARRIER_BYTES + mail + (settings->resident ? plan->steps * weight_bytes : 0);
  const int64_t slot = plan->pixels * settings->depth * 2 + (settings->resident ? 0 : weight_bytes);
  const int64_t room =
      min64(target->block_shared_bytes, target->multiprocessor_shared_bytes / settings->neighbours - 1024);
  const int64_t all_steps = divide_up(plan->steps, settings->shares) * divide_up(plan->tiles, blocks);
  // Besides its sums, a brief block holds their addresses and any scales.
  plan->brief = blocks == plan->tiles && all_steps <= min64((room - fixed) / slot, MOST_BRIEF_SLOTS) &&
                plan->fetch_early && sums <= MOST_BRIEF_SUMS && others + sums * (layer->is_int8 ? 4 : 2) <= registers;
  plan->slots =
      (int32_t)min64(min64((room - fixed) / slot, plan->brief ? MOST_BRIEF_SLOTS : MOST_SLOTS), max64(all_steps, 2));
  plan->shared_bytes = (int32_t)(fixed + plan->slots * slot);
  return plan->slots >= min64(3, max64(all_steps, 2));
}

static double estimate(const Problem *problem, const WgmmaSettings *settings, const Plan *plan) {
  const Layer *layer = problem->layers;
  const int32_t multiprocessors = problem->network->target->multiprocessors;
  const double steps = ceil((double)plan->steps / settings->shares),
               elements = (double)plan->pixels * settings->filters;
  double depth = 0;
  for (int i = 0; i < layer->segment_count; i++)
    depth += segment_taps(&layer->segments[i]) * (double)round_up(halves_of(layer, &layer->segments[i]), 16) * steps /
             plan->steps;
  // One instruction takes the tensor cores filters / 2 cycles, and shared memory a little over 16 + filters / 4.
  const double multiply = depth / 16 * plan->pixels / 64 * fmax(settings->filters / 2.0, 20 + settings->filters / 3.6);
  const bool one_turn = plan->blocks >= plan->tiles;
  const double early_weights = settings->resident                     ? 1
                               : one_turn && settings->neighbours > 1 ? fmin(plan->slots / steps, 1) / 2
                                                                      : 0;
  const double bytes = 2 * depth * (plan->pixels + (1 - early_weights) * settings->filters);
  const double loop = overlapped(multiply, bytes / (plan->blocks <= multiprocessors && one_turn ? 52 : 40));
  const double finish = elements * ((layer->is_int8 ? 3 : 1.5) + epilogue_instructions(layer)) / 70 / settings->shares +
                        (settings->shares > 1 ? 900 + elements / 5 : 0);
  const double stalls =
      (plan->brief ? 0 : 125) +
      (epilogue_registers(layer) && !plan->fetch_early ? 6.0 * settings->filters * settings->strips : 0);

  const double turns = ceil((double)plan->tiles / plan->blocks),
               tiles = ceil((double)plan->tiles / (double)min64(plan->blocks, multiprocessors));
  const double one_block =
      turns * (overlapped(loop, steps * fmax(plan->brief ? 90 : 150, (one_turn ? 900.0 : 1500.0) / plan->slots)) +
               finish + stalls);
  // Short rows use the copy engine poorly, and large clusters do not tile the whole device.
  const bool crowded = settings->shares > 2 && settings->neighbours == 1 && plan->blocks > 0.85 * multiprocessors;
  const bool fills_short_rows = layer->is_int8 && layer->segments[0].image.channels == 64;  // a long one is half zeros
  const double friction = (settings->depth == 64 ? 1
                           : fills_short_rows    ? 0.98
                                                 : 1.3) *
                          (crowded ? 1.5 : 1) * (settings->resident ? 1.1 : 0.95);
  const double busy = tiles > turns ? overlapped(one_block, tiles * overlapped(loop, finish)) : one_block;
  return STEP_CYCLES + (plan->brief ? 0.8 : 1.5) * CACHE_LATENCY + overlapped(friction * busy, traffic_cycles(problem));
}

static void propose_for_tile(const Problem *problem, WgmmaSettings s, Proposals *proposals) {
  for (s.neighbours = 1; s.neighbours <= 4; s.neighbours++) {
    for (s.resident = 0; s.resident <= 1; s.resident++) {
      Plan plan;
      for (s.shares = 1; s.shares <= 8 && make_plan(problem, &s, &plan); s.shares *= 2) {
        // Room for two is also room for the next kernel to start, but more than that must be put to use.
        if (s.neighbours <= 2 || plan.tiles > (int64_t)(s.neighbours - 1) * problem->network->target->multiprocessors)
          PROPOSE(proposals, s, estimate(problem, &s, &plan));
      }
    }
  }
}

static void propose(const Problem *problem, Proposals *proposals) {
  const Layer *layer = problem->layers;
  if (!accepts(layer)) return;
  const int32_t rest = halves_of(layer, layer->segments) % 64, filters = layer->result.channels;
  WgmmaSettings s = {0};
  for (s.filters = 32; s.filters <= 256; s.filters += 32) {
    if (s.filters != round_up(divide_up(filters, divide_up(filters, s.filters)), 32))
      continue;  // a narrower tile would do
    for (s.depth = rest > 0 && rest <= 32 ? 32 : 64; s.depth <= 64; s.depth *= 2)
      for (s.groups = 1; s.groups <= 4; s.groups++)
        for (s.strips = 1; s.strips <= 2; s.strips++) propose_for_tile(problem, s, proposals);
  }
}

// The weights lie by tile of filters and then by step, as a pipeline stage holds them for wgmma: a swizzled row for
// each filter. A step takes one row's worth of a tap's channels, and the steps are padded to a multiple of the split-K.
typedef struct Packing {
  const Layer *layer;
  int64_t filters, row_elements, steps;  // of a tile
} Packing;

static int64_t steps_of_tap(const Packing *packing, int segment) {
  return divide_up(packing->layer->segments[segment].image.channels, packing->row_elements);
}

static int64_t depth_offset(const void *context, int segment, int64_t k) {
  const Packing *packing = context;
  const int64_t channels = packing->layer->segments[segment].image.channels, tap = k / channels, channel = k % channels;
  const int64_t earlier_steps = segment ? segment_taps(packing->layer->segments) * steps_of_tap(packing, 0) : 0;
  const int64_t step = earlier_steps + tap * steps_of_tap(packing, segment) + channel / packing->row_elements;
  return step * packing->filters * packing->row_elements + channel % packing->row_elements;
}

// Within 32 filters the rows are permuted as kernels/layer.cuh explains, so that a lane's accumulators are neighbours.
static int64_t filter_offset(const void *context, int32_t filter) {
  const Packing *packing = context;
  const int64_t tile = filter / packing->filters, own = filter % packing->filters;
  const int64_t row = own / 32 * 32 + own % 8 / 2 * 8 + own % 32 / 8 * 2 + own % 2;
  return (tile * packing->steps * packing->filters + row) * packing->row_elements;
}

static int add_weights(Kernel *kernel, const Layer *layer, const WgmmaSettings *settings, const Plan *plan) {
  enum { SWIZZLE_128_BYTES = 7, SWIZZLE_64_BYTES = 3 };
  const Packing packing = {layer, settings->filters, (int64_t)settings->depth * channels_in_half(layer),
                           round_up(plan->steps, settings->shares)};
  const WeightLayout layout = {&packing, depth_offset, filter_offset, layer->is_int8 ? KILN_INT8 : KILN_FLOAT16,
                               .swizzle_mask = settings->depth == 64 ? SWIZZLE_128_BYTES : SWIZZLE_64_BYTES};
  return kernel_layer_weights(kernel, layer, &layout,
                              plan->filter_tiles * packing.steps * packing.filters * packing.row_elements);
}

// The instruction names each of its sums, so it is printed for the tile's width.
static void emit_instruction(Kernel *kernel, int32_t filters, bool bytes) {
  const int32_t sums = filters / 2;
  emit(kernel,
       "  typedef %s Sum;\n  static DEVICE void multiply(Sum (&sums)[%d], u64 pixels, u64 weights) {\n"
       "    asm volatile(\"wgmma.mma_async.sync.aligned.m64n%d%s {",
       bytes ? "int" : "float", sums, filters, bytes ? "k32.s32.s8.s8" : "k16.f32.f16.f16");
  for (int i = 0; i < sums; i++) emit(kernel, "%s%%%d", i ? "," : "", i);
  emit(kernel, "}, %%%d, %%%d, 1%s;\"\n      : ", sums, sums + 1, bytes ? "" : ", 1, 1, 0, 0");
  for (int i = 0; i < sums; i++) emit(kernel, "%s\"+%c\"(sums[%d])", i ? "," : "", bytes ? 'r' : 'f', i);
  emit(kernel, "\n      : \"l\"(pixels), \"l\"(weights));\n  }\n");
}

static int add_map(Kernel *kernel, const Problem *problem, const KSegment *segment, int32_t pixels, int32_t depth) {
  const ImageShape image = segment->image;
  const int64_t pitch = placement_of(problem->network, segment->input)->pitch / channels_in_half(problem->layers);
  return kernel_tensor_map(kernel, segment->input,
                           (TensorMapShape){image.batch, image.height, image.width, halves_of(problem->layers, segment),
                                            pitch, pixels, depth, segment->window});
}

static void generate(const Problem *problem, const void *chosen, Kernel *kernel) {
  const WgmmaSettings *settings = chosen;
  const Layer *layer = problem->layers;
  const KSegment *first = &layer->segments[0], *last = &layer->segments[layer->segment_count - 1];
  Plan plan;
  if (!make_plan(problem, settings, &plan)) {
    kernel->failed = true;
    return;
  }
  kernel->blocks = plan.blocks;
  kernel->threads = plan.threads;
  kernel->shared_bytes = plan.shared_bytes;
  snprintf(kernel->tactic, sizeof kernel->tactic, "%dx%dx%d %d groups, %d at once, %d shares%s", plan.pixels,
           settings->filters, settings->depth, settings->groups, settings->neighbours, settings->shares,
           settings->resident ? ", resident" : "");

  emit(kernel, "#include \"wgmma.cuh\"\n");
  emit_layer(kernel, problem->network, layer, "Layer", NULL);
  emit(kernel,
       "struct Settings {\n  enum { GROUPS = %d, STRIPS = %d, FILTERS = %d, DEPTH = %d, SLOTS = %d, RESIDENT = %d, "
       "FETCH_EARLY = %d };\n",
       settings->groups, settings->strips, settings->filters, settings->depth, plan.slots, settings->resident,
       plan.fetch_early);
  emit(kernel, "  enum { SHARES = %d, BRIEF = %d };\n", settings->shares, plan.brief);
  emit(kernel, "  static constexpr bool FIRST_POINTWISE = %d, SECOND_POINTWISE = %d;\n",
       window_is_pointwise(&first->window), window_is_pointwise(&last->window));
  const int first_map = add_map(kernel, problem, first, plan.pixels, settings->depth);
  const int second_map = last == first ? first_map : add_map(kernel, problem, last, plan.pixels, settings->depth);
  emit(kernel, "  static DEVICE const TensorMap *first_map(const Arguments &a) { return &a.p%d; }\n", first_map);
  emit(kernel, "  static DEVICE const TensorMap *second_map(const Arguments &a) { return &a.p%d; }\n", second_map);
  emit_instruction(kernel, settings->filters, layer->is_int8);
  emit_borders(kernel, layer, plan.filter_tiles * settings->filters);
  const int bias = kernel_accumulator_biases(kernel, layer, plan.filter_tiles * settings->filters),
            weights = add_weights(kernel, layer, settings, &plan);
  emit(kernel, "};\nKERNEL_WITH(__launch_bounds__(%d, %d)", plan.threads, settings->neighbours);
  if (settings->shares > 1) emit(kernel, " __cluster_dims__(%d, 1, 1)", settings->shares);
  emit(kernel, ") { Wgmma<Layer, Settings>::run(a, (const float *)a.p%d, a.p%d); }\n", bias, weights);
}

const Tactic wgmma_tactic = {"wgmma", TIER_WGMMA, false, propose, generate};

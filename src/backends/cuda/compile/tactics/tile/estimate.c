// Spreads each stage of a tile kernel over its warps, and proposes tiles, both by counting cycles.
#include <math.h>

#include "backends/cuda/compile/tactics/epilogue.h"
#include "backends/cuda/compile/tactics/tile/plan.h"
#include "base/numbers.h"

// Cycles for one block: from start to end when it is alone, and how long it keeps the busiest unit from other blocks.
typedef struct Cost {
  double alone, busy;
} Cost;

enum { WARP = 32, MMA_M = 16, MMA_N = 8, MMA_K = 16, FP16_BYTES = 2, FP32_BYTES = 4, VECTOR_ELEMENTS = 8 };

// The model's constants are estimates, as tactic.h says. Instructions are one warp's, and a wavefront is one cycle of
// shared memory.
static const double BARRIER_CYCLES = 70;             // of a __syncthreads
static const double ISSUE_RATE = 3.4;                // instructions a cycle, from a multiprocessor's four schedulers
static const double CACHED_WEIGHT_BYTES = 24 << 10;  // up to this, weights that are not resident stay in L1

static Cost cost_of(double chain, double instructions, double shared_cycles, double tensor_cycles) {
  const double busy = overlapped(overlapped(instructions / ISSUE_RATE, shared_cycles), tensor_cycles);
  return (Cost){BARRIER_CYCLES + overlapped(chain, busy), busy};
}

static double gemm_weight_bytes(const TileStage *stage) {
  return (double)MMA_K * FP16_BYTES * (stage->steps[0] + stage->steps[1]) * stage->region.padded_channels;
}

// What one A fragment costs: ldmatrix loads it, or four 32-bit loads gather it from few channels.
typedef struct FragmentCost {
  double setup_instructions, load_instructions, wavefronts;
} FragmentCost;

// An item is what a warp takes at a time, and a pass is one group of filters within it.
static Cost gemm_cost(const TilePlan *plan, const TileStage *stage, const Arrangement *a, double epilogue) {
  static const FragmentCost many_channels = {38, 1, 4}, few_channels = {50, 6, 6};
  const double item_instructions = 25;     // to find an item's place
  const double step_instructions = 3;      // of the loop over K
  const double pass_instructions = 12;     // to load a pass's bias and scales
  const double row_instructions = 6;       // to place and test a row of results
  const double partial_instructions = 3;   // to store a row of partial accumulators
  const double scalar_cycles = 2.5;        // for each instruction outside the loop over K, which waits for the last
  const double step_latency = 22;          // of an mma.sync that needs the previous one's accumulators
  const double mma_issue_cycles = 6.5;     // between one warp's independent ones
  const double mma_cycles = 1.6;           // that each keeps the multiprocessor's tensor cores, when all are in use
  const double tensor_cores = 4;           // in a multiprocessor
  const double global_step_cycles = 80;    // of a step whose weights come from global memory
  const double pass_latency = 60;          // before a pass's first step
  const double global_pass_latency = 250;  // more, when its weights come from global memory
  const double b_wavefronts = 2;           // to load a B fragment
  const double result_wavefronts = 3, partial_wavefronts = 10;  // for an accumulator fragment, without and with split-K
  const double reduce_width = 3;  // channels that a thread reduces at once, which are 2 or 4
  const double reduce_instructions = 30, split_instructions = 4;  // for such a vector, and more for each split
  const double reduce_latency = 40;                               // of its loads

  const double pixels = region_pixels(plan, &stage->region), channels = stage->region.padded_channels,
               warps = (double)plan->settings.threads / WARP;
  const double rows = ceil(pixels / MMA_M / a->mmas_m), groups = ceil(channels / MMA_N / a->mmas_n);
  const double items = rows * ceil(groups / a->tiles_n_per_item) * a->split_k, passes = rows * groups * a->split_k;
  const double steps = ceil((double)stage->steps[0] / a->split_k) + ceil((double)stage->steps[1] / a->split_k);
  const FragmentCost fragment = plan->buffers[stage->segments[0].buffer].window_row > 0 ? few_channels : many_channels;
  const bool resident = plan->settings.resident;

  // One load brings two B fragments, and a lane has two rows and two columns of each instruction's result.
  const double step = a->mmas_m * (fragment.load_instructions + a->mmas_n) + a->mmas_n / 2.0 + step_instructions;
  const double setup = item_instructions + a->mmas_m * fragment.setup_instructions;
  const double row = a->split_k > 1 ? partial_instructions : row_instructions + 2 * a->mmas_n * (1 + epilogue);
  const double ending = pass_instructions + 2 * a->mmas_m * row;
  const double step_chain = fmax(fmax(step_latency, mma_issue_cycles * a->mmas_m * a->mmas_n),
                                 resident ? LONE_WARP_CYCLES * step : global_step_cycles);
  const double pass_chain =
      pass_latency + (resident ? 0 : global_pass_latency) + steps * step_chain + scalar_cycles * ending;
  double chain = ceil(items / warps) * (scalar_cycles * setup + a->tiles_n_per_item * pass_chain);
  double instructions = items * setup + passes * (steps * step + ending);
  double shared = passes * (steps * (a->mmas_m * fragment.wavefronts + b_wavefronts * a->mmas_n) +
                            a->mmas_m * a->mmas_n * (a->split_k > 1 ? partial_wavefronts : result_wavefronts));
  if (a->split_k > 1) {
    const double vectors = pixels * channels / reduce_width / WARP;
    const double each = reduce_instructions + split_instructions * a->split_k + reduce_width * epilogue;
    chain += BARRIER_CYCLES + ceil(vectors / warps) * (reduce_latency + LONE_WARP_CYCLES * each);
    instructions += vectors * each;
  }
  if (!resident && gemm_weight_bytes(stage) > CACHED_WEIGHT_BYTES)
    shared = overlapped(shared, gemm_weight_bytes(stage) * sqrt(rows) / CACHE_BYTES_PER_CYCLE);
  return cost_of(chain, instructions, shared,
                 passes * steps * a->mmas_m * a->mmas_n * mma_cycles * fmax(1, tensor_cores / items));
}

// An item is what a thread takes at a time: a run of rows of one vector of channels.
static Cost window_cost(const TilePlan *plan, const TileStage *stage, const Arrangement *a, double epilogue) {
  const double item_instructions = 35;     // to find an item's place
  const double row_instructions = 8;       // to place and test a row of results
  const double element_instructions = 2;   // to convert a result and add its bias
  const double merge_instructions = 2;     // a shuffle and an addition
  const double mean_tap_instructions = 2;  // a conversion and an addition
  const double half2_instructions = 0.5;   // for an element, when one instruction takes two
  const double bias_loads = 2;             // beside one load of weights for each tap
  const double item_latency = 50;          // before an item's first tap
  const double global_latency = 300;       // more, when its weights come from global memory
  const double instruction_cycles = 2.2;   // in a lone warp

  const Layer *layer = stage->layer;
  const Window *window = &layer->segments[0].window;
  const TileExtent *axes = stage->region.axes;
  const double columns = ceil((double)window->size[1] / a->split_k), merges = log2(a->split_k);
  const double taps = window->size[0] * columns, weights = layer->kind == LAYER_POOL ? 0 : taps + bias_loads;
  const double items = (double)plan->settings.images * ceil((double)axes[0].count / a->run) * axes[1].count *
                       stage->region.padded_channels / a->width * a->split_k;
  const double rows = fmin((double)a->run * window->size[0],
                           (a->run - 1.0) * window->stride[0] + (window->size[0] - 1.0) * window->dilation[0] + 1);
  const double loads = rows * columns + weights;
  // Quantised values are gathered into words for dp4a, after one more instruction if they do not start at zero.
  const int gather_steps = layer->segments[0].input->quantization.zero_point > INT8_MIN ? 2 : 1;
  const double gathering = rows * window->size[1] * (gather_steps * half2_instructions);
  const double per_element =
      layer->is_int8 && weights ? int8_filter_words(window) + gathering / a->run
                                : taps * (layer->reduction == REDUCE_MEAN ? mean_tap_instructions : half2_instructions);
  const double each =
      item_instructions + loads +
      a->run *
          (row_instructions + a->width * (per_element + merge_instructions * merges + element_instructions + epilogue));
  const double chain =
      ceil(items / plan->settings.threads) * (item_latency + SHUFFLE_LATENCY * merges + instruction_cycles * each +
                                              (plan->settings.resident || !weights ? 0 : global_latency));
  // A warp's access takes one wavefront for each half2 that a lane moves.
  return cost_of(chain, ceil(items / WARP) * each, ceil(items / WARP) * (loads + a->run) * a->width / 2, 0);
}

static Cost stage_cost(const TilePlan *plan, const TileStage *stage, const Arrangement *arrangement, double epilogue) {
  return (stage->layer->kind == LAYER_GEMM ? gemm_cost : window_cost)(plan, stage, arrangement, epilogue);
}

// With several blocks on a multiprocessor, others fill the gaps that one leaves.
static void consider(const TilePlan *plan, TileStage *stage, Arrangement arrangement, double epilogue, double *best) {
  enum {
    CROWDED_BLOCKS = 2
  };  // for each multiprocessor; with more, the time that a block keeps from others counts too
  const double busy_weight = 2;
  const Cost cost = stage_cost(plan, stage, &arrangement, epilogue);
  const double cycles =
      cost.alone + (plan->blocks > CROWDED_BLOCKS * (int64_t)plan->problem->network->target->multiprocessors
                        ? busy_weight * cost.busy
                        : 0);
  if (cycles >= *best) return;
  *best = cycles;
  stage->arrangement = arrangement;
}

static void arrange_gemm(const TilePlan *plan, TileStage *stage, double epilogue) {
  enum { MOST_MMAS = 4 };  // of a warp, along each of M and N
  const int32_t pixels = region_pixels(plan, &stage->region), warps = plan->settings.threads / WARP;
  double best = INFINITY;
  for (int32_t mmas_n = 1; mmas_n <= MOST_MMAS && MMA_N / 2 * mmas_n < stage->region.padded_channels; mmas_n *= 2) {
    for (int32_t mmas_m = 1; mmas_m <= MOST_MMAS && MMA_M * (mmas_m - 1) < pixels; mmas_m++) {
      const int64_t groups = divide_up(stage->region.padded_channels, (int64_t)MMA_N * mmas_n),
                    rows = divide_up(pixels, (int64_t)MMA_M * mmas_m);
      for (int32_t split_k = 2; rows * groups * split_k <= warps && split_k <= stage->steps[0]; split_k *= 2)
        consider(plan, stage, (Arrangement){split_k, mmas_m, mmas_n, 1}, epilogue, &best);
      for (int64_t items_n = 1; items_n < groups && items_n <= warps; items_n *= 2)
        consider(plan, stage, (Arrangement){1, mmas_m, mmas_n, (int32_t)divide_up(groups, items_n)}, epilogue, &best);
      consider(plan, stage, (Arrangement){1, mmas_m, mmas_n, 1}, epilogue, &best);
    }
  }
}

// Each result has an fp32 accumulator, and long sums keep one in fp16 as well.
static int32_t run_registers(const TileStage *stage, int32_t width, int32_t run) {
  const Layer *layer = stage->layer;
  const bool is_long =
      segment_taps(layer->segments) > MOST_FP16_TAPS || layer->reduction == REDUCE_MEAN || layer->is_int8;
  return run * width + (is_long ? run * width / 2 : 0);
}

static void arrange_window(const TilePlan *plan, TileStage *stage, double epilogue) {
  enum { LONGEST_RUN = 8, MOST_ACCUMULATORS = 64 };
  double best = INFINITY;
  for (int32_t width = 2; width <= VECTOR_ELEMENTS; width *= 2) {
    for (int32_t run = 1; run <= min64(stage->region.axes[0].count, LONGEST_RUN) &&
                          run_registers(stage, width, run) <= MOST_ACCUMULATORS;
         run++)
      consider(plan, stage, (Arrangement){1, .width = width, .run = run}, epilogue, &best);
    for (int32_t split_k = 2; split_k <= min64(most_pool_split_k(stage->layer), WARP); split_k *= 2)
      consider(plan, stage, (Arrangement){split_k, .width = width, .run = 1}, epilogue, &best);
  }
}

void tile_arrange(TilePlan *plan) {
  for (TileStage *stage = plan->stages; stage < plan->stages + plan->stage_count; stage++)
    (stage->layer->kind == LAYER_GEMM ? arrange_gemm : arrange_window)(plan, stage,
                                                                       epilogue_instructions(stage->layer));
}

int32_t tile_registers(const TilePlan *plan) {
  enum {
    C_REGISTERS = 4,           // for an accumulator fragment
    A_REGISTERS = 8,           // for an A fragment, with its addresses
    RESIDENT_B_REGISTERS = 4,  // for the B fragments in flight from shared memory
    GLOBAL_B_REGISTERS = 10,   // and from global memory, which are loaded further ahead
    TAP_REGISTERS = 2,         // for each channel of a window's inputs and weights
    OTHER_REGISTERS = 28,      // for indices and the epilogue
    MOST_REGISTERS = 128
  };
  int64_t most = 0;
  for (const TileStage *stage = plan->stages; stage < plan->stages + plan->stage_count; stage++) {
    const Arrangement *a = &stage->arrangement;
    const int32_t gemm = C_REGISTERS * a->mmas_m * a->mmas_n + A_REGISTERS * a->mmas_m +
                         a->mmas_n * (plan->settings.resident ? RESIDENT_B_REGISTERS : GLOBAL_B_REGISTERS);
    most = max64(most, stage->layer->kind == LAYER_GEMM
                           ? gemm
                           : run_registers(stage, a->width, a->run) + TAP_REGISTERS * a->width);
  }
  return (int32_t)min64(round_up(most + OTHER_REGISTERS, REGISTER_GRANULE), MOST_REGISTERS);
}

static Cost load_cost(const TilePlan *plan, double *bytes) {
  enum { SECTOR_BYTES = 32 };          // the least that memory moves
  const double load_instructions = 9;  // for one load, with its address and its store to shared memory
  const double loads_in_flight = 16;   // of a thread that loads single elements
  double instructions = 0, waits = 1;
  for (const SharedBuffer *buffer = plan->buffers; buffer < plan->buffers + plan->buffer_count; buffer++) {
    if (buffer->writer != LOADED) continue;
    const double elements = (double)region_pixels(plan, &buffer->region) * buffer->region.padded_channels;
    const bool vectors = is_loaded_in_vectors(buffer->source);
    instructions += elements / (vectors ? VECTOR_ELEMENTS : 1) / WARP * load_instructions;
    waits += vectors ? 0 : ceil(elements / plan->settings.threads / loads_in_flight) - 1;
    const bool wastes_half = !buffer->region.whole && buffer->region.padded_channels < SECTOR_BYTES / FP16_BYTES;
    *bytes += elements * (buffer->source->type == KILN_FLOAT32 ? FP32_BYTES
                          : wastes_half                        ? 2 * FP16_BYTES
                                                               : FP16_BYTES);
  }
  const double chain = instructions / ((double)plan->settings.threads / WARP) * LONE_WARP_CYCLES;
  return (Cost){waits * CACHE_LATENCY + overlapped(chain, *bytes / CACHE_BYTES_PER_CYCLE), instructions / ISSUE_RATE};
}

static double estimate(const TilePlan *plan, int32_t occupancy) {
  // The fraction of the first wave's parameters that loads under the previous kernel, with room for all blocks or some.
  const double hidden_with_room = 0.75, hidden_when_crowded = 0.4;
  const double exposed_traffic = 0.4;  // of a single wave's resident parameters, the fraction that competes with inputs
  const double block_cycles = 60;      // to start a block
  const double overrun = 1.25;         // for all that the counts leave out
  const Target *target = plan->problem->network->target;
  double bytes = 0;
  Cost block = load_cost(plan, &bytes);
  for (const TileStage *stage = plan->stages; stage < plan->stages + plan->stage_count; stage++) {
    const Cost cost = stage_cost(plan, stage, &stage->arrangement, epilogue_instructions(stage->layer));
    block.alone += cost.alone;
    block.busy += cost.busy;
  }
  const double blocks = ceil((double)plan->blocks / target->multiprocessors), waves = ceil(blocks / occupancy);
  const double parameters = (double)(plan->whole_bytes + plan->slice_bytes);
  // Resident parameters load under the previous kernel, if there is room beside it.
  const double exposed = !plan->settings.resident ? 0
                                                  : waves - (occupancy >= 2 * blocks ? hidden_with_room
                                                             : occupancy > 1         ? hidden_when_crowded
                                                                                     : 0);
  if (plan->settings.resident || parameters > CACHED_WEIGHT_BYTES)
    bytes += parameters * (waves > 1 || !plan->settings.resident ? 1 : exposed_traffic);
  const double chain = waves * block.alone + exposed * parameters / CACHE_BYTES_PER_CYCLE;
  const double work = blocks > 1 ? overlapped(chain, blocks * (block.busy + block_cycles)) : chain;
  const double cache = bytes * (double)plan->blocks / target->multiprocessors / BUSY_CACHE_BYTES_PER_CYCLE;
  return STEP_CYCLES + overlapped(overrun * work, fmax(cache, traffic_cycles(plan->problem)));
}

// Infinite when the kernel does not fit the device.
static double estimate_with(TilePlan *plan, int32_t threads, bool resident) {
  plan->settings.threads = threads;
  plan->settings.resident = resident;
  tile_arrange(plan);
  if (!tile_plan_memory(plan)) return INFINITY;
  const int32_t occupancy =
      resident_blocks(plan->problem->network->target, threads, tile_registers(plan), plan->shared_bytes);
  return occupancy > 0 ? estimate(plan, occupancy) : INFINITY;
}

// One estimate in the middle of the options tells whether the tile is near enough to the best for all of them.
static void propose_for_tile(TilePlan *plan, double *best, Proposals *proposals) {
  enum { FEWEST_THREADS = 128, MIDDLE_THREADS = 256, MOST_THREADS = 512 };
  const double near = 1.5;  // as a ratio of times
  double middling = estimate_with(plan, MIDDLE_THREADS, true);
  if (middling > near * *best) middling = fmin(middling, estimate_with(plan, MIDDLE_THREADS, false));
  if (middling > near * *best) return;
  *best = fmin(*best, middling);
  for (int32_t threads = FEWEST_THREADS; threads <= MOST_THREADS; threads *= 2) {
    for (int resident = 0; resident <= 1; resident++) {
      const double cycles = estimate_with(plan, threads, resident);
      if (isfinite(cycles)) PROPOSE(proposals, plan->settings, cycles);
    }
  }
}

// The size after `previous` that splits `whole` evenly into about as many pieces as one of the usual sizes would, or 0.
static int32_t next_size(int32_t previous, int32_t whole, int32_t unit) {
  static const int32_t usual[] = {1, 2, 4, 7, 8, 12, 16, 32, 64, 128, 256};
  for (size_t i = 0; i < COUNT_OF(usual); i++) {
    const int64_t size = round_up(divide_up(whole, divide_up(whole, (int64_t)usual[i] * unit)), unit);
    if (size > previous) return (int32_t)size;
  }
  return 0;
}

// Leaves out tiles that are plainly too small for so large a result, or too few for the device.
static bool is_worth_estimating(const TilePlan *plan) {
  enum {
    MANY_BLOCKS = 3,         // for each multiprocessor; with more, a tile must not be small
    SMALL_ELEMENTS = 3072,   // a tile is small if it and its buffers all have fewer
    FEW_BLOCKS_DIVISOR = 8,  // with fewer blocks than one for so many multiprocessors, a tile must not be large
    LARGE_ELEMENTS = 2048    // a tile is large if it has more
  };
  const int64_t multiprocessors = plan->problem->network->target->multiprocessors;
  const TileSettings *s = &plan->settings;
  const int64_t elements = (int64_t)s->images * s->rows * s->columns * s->channels;
  int64_t largest = 0;
  for (int i = 0; i < plan->buffer_count; i++)
    largest = max64(largest,
                    (int64_t)region_pixels(plan, &plan->buffers[i].region) * plan->buffers[i].region.padded_channels);
  return (plan->blocks <= MANY_BLOCKS * multiprocessors || max64(elements, largest) >= SMALL_ELEMENTS) &&
         (FEW_BLOCKS_DIVISOR * plan->blocks >= multiprocessors || elements <= LARGE_ELEMENTS);
}

void tile_propose(const Problem *problem, Proposals *proposals) {
  const ImageShape result = problem->layers[problem->layer_count - 1].result;
  TileSettings s = {0};
  TilePlan plan;
  double best = INFINITY;
  while ((s.channels = next_size(s.channels, result.channels, VECTOR_ELEMENTS))) {
    while ((s.rows = next_size(s.rows, result.height, 1))) {
      while ((s.columns = next_size(s.columns, result.width, 1))) {
        if (2 * s.columns < s.rows && s.columns < result.width) continue;  // rows are the contiguous direction
        const bool whole_image = s.rows == result.height && s.columns == result.width;
        for (s.images = 1; s.images && tile_plan_regions(problem, &s, &plan);
             s.images = whole_image ? next_size(s.images, result.batch, 1) : 0)
          if (is_worth_estimating(&plan)) propose_for_tile(&plan, &best, proposals);
      }
    }
  }
}

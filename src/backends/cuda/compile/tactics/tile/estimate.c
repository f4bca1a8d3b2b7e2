// Spreads each stage of a tile kernel over its warps, and proposes tiles, both by counting cycles.
#include <math.h>

#include "backends/cuda/compile/tactics/epilogue.h"
#include "backends/cuda/compile/tactics/tile/plan.h"
#include "base/numbers.h"

// Cycles for one block: from start to end when it is alone, and how long it keeps the busiest unit from other blocks.
typedef struct Cost {
  double alone, busy;
} Cost;

enum { BARRIER_CYCLES = 70, MOST_SUMS = 64, CACHED_WEIGHT_BYTES = 24 << 10 };

static Cost cost_of(double chain, double instructions, double shared_cycles, double tensor_cycles) {
  const double busy = overlapped(overlapped(instructions / 3.4, shared_cycles), tensor_cycles);
  return (Cost){BARRIER_CYCLES + overlapped(chain, busy), busy};
}

static double product_weight_bytes(const Stage *stage) {
  return 32.0 * (stage->steps[0] + stage->steps[1]) * stage->region.held;
}

static Cost product_cost(const TilePlan *plan, const Stage *stage, const Arrangement *a, double epilogue) {
  const double pixels = region_pixels(plan, &stage->region), held = stage->region.held,
               warps = plan->settings.threads / 32.0;
  const double rows = ceil(pixels / 16 / a->strips), groups = ceil(held / 8 / a->tiles);
  const double items = rows * ceil(groups / a->sweep) * a->shares, passes = rows * groups * a->shares;
  const double steps = ceil((double)stage->steps[0] / a->shares) + ceil((double)stage->steps[1] / a->shares);
  const bool narrow = plan->buffers[stage->segments[0].buffer].run > 0;

  const double step = a->strips * ((narrow ? 6 : 1) + a->tiles) + a->tiles / 2.0 + 3,
               setup = 25 + a->strips * (narrow ? 50 : 38);
  const double finish = 12 + 2 * a->strips * (a->shares > 1 ? 3 : 6 + 2 * a->tiles * (1 + epilogue));
  const double step_chain = fmax(fmax(22, 6.5 * a->strips * a->tiles), plan->settings.resident ? 2 * step : 80);
  double chain =
      ceil(items / warps) *
      (2.5 * setup + a->sweep * (60 + (plan->settings.resident ? 0 : 250) + steps * step_chain + 2.5 * finish));
  double instructions = items * setup + passes * (steps * step + finish);
  double shared = passes * (steps * (a->strips * (narrow ? 6 : 4) + 2 * a->tiles) +
                            a->strips * a->tiles * (a->shares > 1 ? 10 : 3));
  if (a->shares > 1) {
    const double vectors = pixels * held / 3 / 32, each = 30 + 4 * a->shares + 3 * epilogue;
    chain += BARRIER_CYCLES + ceil(vectors / warps) * (40 + 2 * each);
    instructions += vectors * each;
  }
  if (!plan->settings.resident && product_weight_bytes(stage) > CACHED_WEIGHT_BYTES)
    shared = overlapped(shared, product_weight_bytes(stage) * sqrt(rows) / CACHE_BYTES_PER_CYCLE);
  return cost_of(chain, instructions, shared, passes * steps * a->strips * a->tiles * 1.6 * fmax(1, 4 / items));
}

static Cost window_cost(const TilePlan *plan, const Stage *stage, const Arrangement *a, double epilogue) {
  const Layer *layer = stage->layer;
  const Window *window = &layer->segments[0].window;
  const Extent *axes = stage->region.axes;
  const double columns = ceil((double)window->size[1] / a->shares), merges = log2(a->shares);
  const double taps = window->size[0] * columns, weights = layer->kind == LAYER_POOL ? 0 : taps + 2;
  const double items = (double)plan->settings.images * ceil((double)axes[0].count / a->run) * axes[1].count *
                       stage->region.held / a->width * a->shares;
  const double rows = fmin((double)a->run * window->size[0],
                           (a->run - 1.0) * window->stride[0] + (window->size[0] - 1.0) * window->dilation[0] + 1);
  const double loads = rows * columns + weights;
  // Levels are gathered into words, and moved to start at zero if they do not, before each word is multiplied.
  const double gathering =
      rows * window->size[1] * (layer->segments[0].input->quantization.zero_point > INT8_MIN ? 1 : 0.5);
  const double per_element = layer->is_int8 && weights ? level_words(window) + gathering / a->run
                                                       : taps * (layer->reduction == REDUCE_MEAN ? 2 : 0.5);
  const double each = 35 + loads + a->run * (8 + a->width * (per_element + 2 * merges + 2 + epilogue));
  const double chain = ceil(items / plan->settings.threads) *
                       (50 + 25 * merges + 2.2 * each + (plan->settings.resident || !weights ? 0 : 300));
  return cost_of(chain, ceil(items / 32) * each, ceil(items / 32) * (loads + a->run) * a->width / 2, 0);
}

static Cost stage_cost(const TilePlan *plan, const Stage *stage, const Arrangement *arrangement, double epilogue) {
  return (stage->layer->kind == LAYER_GEMM ? product_cost : window_cost)(plan, stage, arrangement, epilogue);
}

// With several blocks on a multiprocessor, others fill the gaps that one leaves.
static void consider(const TilePlan *plan, Stage *stage, Arrangement arrangement, double epilogue, double *best) {
  const Cost cost = stage_cost(plan, stage, &arrangement, epilogue);
  const double cycles =
      cost.alone + (plan->blocks > 2 * (int64_t)plan->problem->network->target->multiprocessors ? 2 * cost.busy : 0);
  if (cycles >= *best) return;
  *best = cycles;
  stage->arrangement = arrangement;
}

static void arrange_product(const TilePlan *plan, Stage *stage, double epilogue) {
  const int32_t pixels = region_pixels(plan, &stage->region), warps = plan->settings.threads / 32;
  double best = INFINITY;
  for (int32_t tiles = 1; tiles <= 4 && 4 * tiles < stage->region.held; tiles *= 2) {
    for (int32_t strips = 1; strips <= 4 && 16 * (strips - 1) < pixels; strips++) {
      const int64_t groups = divide_up(stage->region.held, (int64_t)8 * tiles),
                    rows = divide_up(pixels, (int64_t)16 * strips);
      for (int32_t shares = 2; rows * groups * shares <= warps && shares <= stage->steps[0]; shares *= 2)
        consider(plan, stage, (Arrangement){shares, strips, tiles, 1}, epilogue, &best);
      for (int64_t sweeps = 1; sweeps < groups && sweeps <= warps; sweeps *= 2)
        consider(plan, stage, (Arrangement){1, strips, tiles, (int32_t)divide_up(groups, sweeps)}, epilogue, &best);
      consider(plan, stage, (Arrangement){1, strips, tiles, 1}, epilogue, &best);
    }
  }
}

// Long sums keep floats as well as halves for each row of the run.
static int32_t run_registers(const Stage *stage, int32_t width, int32_t run) {
  return run * width *
         (segment_taps(&stage->layer->segments[0]) > 9 || stage->layer->reduction == REDUCE_MEAN ||
                  stage->layer->is_int8
              ? 3
              : 2) /
         2;
}

static void arrange_window(const TilePlan *plan, Stage *stage, double epilogue) {
  double best = INFINITY;
  for (int32_t width = 2; width <= 8; width *= 2) {
    for (int32_t run = 1; run <= min64(stage->region.axes[0].count, 8) && run_registers(stage, width, run) <= MOST_SUMS;
         run++)
      consider(plan, stage, (Arrangement){1, .width = width, .run = run}, epilogue, &best);
    for (int32_t shares = 2; shares <= min64(most_pool_shares(stage->layer), 32); shares *= 2)
      consider(plan, stage, (Arrangement){shares, .width = width, .run = 1}, epilogue, &best);
  }
}

void tile_arrange(TilePlan *plan) {
  for (Stage *stage = plan->stages; stage < plan->stages + plan->stage_count; stage++)
    (stage->layer->kind == LAYER_GEMM ? arrange_product : arrange_window)(plan, stage,
                                                                          epilogue_instructions(stage->layer));
}

int32_t tile_registers(const TilePlan *plan) {
  int64_t most = 0;
  for (const Stage *stage = plan->stages; stage < plan->stages + plan->stage_count; stage++) {
    const Arrangement *a = &stage->arrangement;
    const int32_t product = 4 * a->strips * a->tiles + 8 * a->strips + a->tiles * (plan->settings.resident ? 4 : 10);
    most =
        max64(most, stage->layer->kind == LAYER_GEMM ? product : run_registers(stage, a->width, a->run) + 2 * a->width);
  }
  return (int32_t)min64(round_up(most + 28, 8), 128);
}

static Cost load_cost(const TilePlan *plan, double *bytes) {
  double instructions = 0, waits = 1;
  for (const Buffer *buffer = plan->buffers; buffer < plan->buffers + plan->buffer_count; buffer++) {
    if (buffer->writer != LOADED) continue;
    const double elements = (double)region_pixels(plan, &buffer->region) * buffer->region.held;
    const bool vectors = is_loaded_in_vectors(buffer->source);
    instructions += elements / (vectors ? 8 : 1) / 32 * 9;
    waits += vectors ? 0 : ceil(elements / plan->settings.threads / 16) - 1;
    // Memory moves in sectors of 32 bytes.
    *bytes += elements *
              (buffer->source->type == KILN_FLOAT32 || (!buffer->region.whole && buffer->region.held < 16) ? 4 : 2);
  }
  const double chain = instructions / (plan->settings.threads / 32.0) * 2;
  return (Cost){waits * CACHE_LATENCY + overlapped(chain, *bytes / CACHE_BYTES_PER_CYCLE), instructions / 3.4};
}

static double estimate(const TilePlan *plan, int32_t neighbours) {
  const Target *target = plan->problem->network->target;
  double bytes = 0;
  Cost block = load_cost(plan, &bytes);
  for (const Stage *stage = plan->stages; stage < plan->stages + plan->stage_count; stage++) {
    const Cost cost = stage_cost(plan, stage, &stage->arrangement, epilogue_instructions(stage->layer));
    block.alone += cost.alone;
    block.busy += cost.busy;
  }
  const double blocks = ceil((double)plan->blocks / target->multiprocessors), waves = ceil(blocks / neighbours);
  const double parameters = (double)(plan->common_bytes + plan->own_bytes);
  // Resident parameters load under the previous kernel, if there is room beside it.
  const double exposed = !plan->settings.resident ? 0
                                                  : waves - (neighbours >= 2 * blocks ? 0.75
                                                             : neighbours > 1         ? 0.4
                                                                                      : 0);
  if (plan->settings.resident || parameters > CACHED_WEIGHT_BYTES)
    bytes += parameters * (waves > 1 || !plan->settings.resident ? 1 : 0.4);
  const double chain = waves * block.alone + exposed * parameters / CACHE_BYTES_PER_CYCLE;
  const double work = blocks > 1 ? overlapped(chain, blocks * (block.busy + 60)) : chain;
  const double cache = bytes * (double)plan->blocks / target->multiprocessors / BUSY_CACHE_BYTES_PER_CYCLE;
  return STEP_CYCLES + overlapped(1.25 * work, fmax(cache, traffic_cycles(plan->problem)));
}

// Infinite when the kernel does not fit the device.
static double estimate_with(TilePlan *plan, int32_t threads, bool resident) {
  plan->settings.threads = threads;
  plan->settings.resident = resident;
  tile_arrange(plan);
  if (!tile_plan_memory(plan)) return INFINITY;
  const int32_t neighbours =
      resident_blocks(plan->problem->network->target, threads, tile_registers(plan), plan->shared_bytes);
  return neighbours > 0 ? estimate(plan, neighbours) : INFINITY;
}

// One estimate in the middle of the options tells whether the tile is near enough to the best for all of them.
static void propose_for_tile(TilePlan *plan, double *best, Proposals *proposals) {
  double middling = estimate_with(plan, 256, true);
  if (middling > 1.5 * *best) middling = fmin(middling, estimate_with(plan, 256, false));
  if (middling > 1.5 * *best) return;
  *best = fmin(*best, middling);
  for (int32_t threads = 128; threads <= 512; threads *= 2) {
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
  const int64_t multiprocessors = plan->problem->network->target->multiprocessors;
  const TileSettings *s = &plan->settings;
  const int64_t elements = (int64_t)s->images * s->rows * s->columns * s->channels;
  int64_t largest = 0;
  for (int i = 0; i < plan->buffer_count; i++)
    largest = max64(largest, (int64_t)region_pixels(plan, &plan->buffers[i].region) * plan->buffers[i].region.held);
  return (plan->blocks <= 3 * multiprocessors || max64(elements, largest) >= 3072) &&
         (8 * plan->blocks >= multiprocessors || elements <= 2048);
}

void tile_propose(const Problem *problem, Proposals *proposals) {
  const ImageShape result = problem->layers[problem->layer_count - 1].result;
  TileSettings s = {0};
  TilePlan plan;
  double best = INFINITY;
  while ((s.channels = next_size(s.channels, result.channels, 8))) {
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

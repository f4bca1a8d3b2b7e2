// The tactic for kernels/matvec.cuh.
#include <math.h>
#include <stdio.h>

#include "backends/cuda/compile/tactics/epilogue.h"
#include "backends/cuda/compile/tactics/packing.h"
#include "backends/cuda/compile/tactics/tactic.h"
#include "base/numbers.h"
#include "base/types.h"
#include "graph/convolution.h"

enum { FEW = 8, FEW_RESULTS = 8192, MOST_LOADS = 16, OTHER_REGISTERS = 32 };

typedef struct MatvecSettings {
  int32_t team, rows, filters;
} MatvecSettings;

typedef struct MatvecPlan {
  int32_t width, rounds, batch, threads, registers;
  int64_t blocks;
} MatvecPlan;

static kiln_type weight_type(const Layer *layer) {
  return layer->is_int8 ? KILN_INT8 : layer->is_fp16 ? KILN_FLOAT16 : KILN_FLOAT32;
}
static int32_t weight_size(const Layer *layer) { return (int32_t)type_size(weight_type(layer)); }

static bool accepts(const Layer *layer) {
  const KSegment *segment = layer->segments;
  const int64_t pixels = image_pixels(layer->result), filters = layer->result.channels;
  if (layer_has_narrow_parts(layer)) return true;
  return layer->kind == LAYER_GEMM && layer->segment_count == 1 && segment->groups == 1 &&
         window_is_pointwise(&segment->window) && (pixels <= FEW || filters <= FEW || pixels * filters <= FEW_RESULTS);
}

static MatvecPlan make_plan(const Layer *layer, const MatvecSettings *settings) {
  const int32_t depth = layer->segments[0].image.channels;
  MatvecPlan plan = {.width = (int32_t)min64(depth & -depth, 16 / weight_size(layer))};
  plan.rounds = (int32_t)divide_up(depth / plan.width, settings->team);
  const int64_t batches = divide_up(plan.rounds, MOST_LOADS / (settings->rows + settings->filters));
  plan.batch = (int32_t)divide_up(plan.rounds, batches);
  plan.registers =
      OTHER_REGISTERS + 4 * plan.batch * (settings->rows + settings->filters) + settings->rows * settings->filters;
  const int64_t threads = divide_up(image_pixels(layer->result), settings->rows) *
                          divide_up(layer->result.channels, settings->filters) * settings->team;
  plan.threads = (int32_t)max64(settings->team, min64(round_up(threads, 32), 128));
  plan.blocks = divide_up(threads, plan.threads);
  return plan;
}

static double estimate(const Problem *problem, const MatvecSettings *settings, const MatvecPlan *plan,
                       int32_t resident) {
  const double setup_instructions = 30, round_instructions = 6;  // for indices and addresses
  const double barrier_cycles = 80;                              // for a team of several warps to meet in shared memory
  const double warp_merge_cycles = 4;                            // and then for each accumulator of each warp
  const double epilogue_cycles = 4;                              // for each instruction, which waits for the last
  const double threads_to_a_fetch = 3;  // of a block, that L1 serves with one fetch of an input
  const Layer *layer = problem->layers;
  const double accumulators = settings->rows * settings->filters, shuffles = log2(fmin(settings->team, 32));
  const double conversions = (settings->rows + settings->filters) * (layer->is_int8 ? 2 : layer->is_fp16);
  const double instructions = setup_instructions +
                              plan->rounds * ((plan->width + 1) * (accumulators + conversions) + round_instructions) +
                              2 * accumulators * shuffles;
  const double merge =
      SHUFFLE_LATENCY * shuffles +
      (settings->team > 32 ? barrier_cycles + warp_merge_cycles * accumulators * settings->team / 32 : 0);
  const double chain = CACHE_LATENCY * ceil((double)plan->rounds / plan->batch) + LONE_WARP_CYCLES * instructions +
                       merge + epilogue_cycles * settings->filters * epilogue_instructions(layer);
  const double blocks = ceil((double)plan->blocks / problem->network->target->multiprocessors);
  // The first batch of weights is there before the step begins, and teams in a block share the cache.
  const double bytes =
      (double)plan->width * weight_size(layer) *
      (plan->rounds * settings->rows * (settings->team + plan->threads / threads_to_a_fetch) +
       (plan->rounds - (blocks <= resident ? plan->batch : 0)) * settings->filters * (double)plan->threads);
  const double busy =
      blocks * overlapped(plan->threads * instructions / THREAD_INSTRUCTIONS_PER_CYCLE, bytes / CACHE_BYTES_PER_CYCLE);
  return STEP_CYCLES + overlapped(overlapped(chain * ceil(blocks / resident), busy), traffic_cycles(problem));
}

static void propose(const Problem *problem, Proposals *proposals) {
  const Layer *layer = problem->layers;
  if (!accepts(layer)) return;
  MatvecSettings s;
  for (s.rows = 1; s.rows <= 4 && s.rows / 2 < image_pixels(layer->result); s.rows *= 2)
    for (s.filters = 1; s.filters <= FEW && s.filters / 2 < layer->result.channels; s.filters *= 2)
      for (s.team = s.rows; s.team <= 1024; s.team *= 2) {
        const MatvecPlan plan = make_plan(layer, &s);
        const int32_t resident = resident_blocks(problem->network->target, plan.threads, plan.registers, 0);
        // A team reads whole cache lines, if a row has any.
        const bool coalesced = s.team >= 8 || plan.rounds <= 2;
        if (resident > 0 && coalesced) PROPOSE(proposals, s, estimate(problem, &s, &plan, resident));
        if (plan.rounds == 1) break;
      }
}

// Each filter's weights are one row.
static int64_t depth_offset(const void *layer, int segment, int64_t k) {
  (void)layer, (void)segment;
  return k;
}

static int64_t filter_offset(const void *layer, int32_t filter) {
  return (int64_t)filter * ((const Layer *)layer)->segments[0].image.channels;
}

static int add_weights(Kernel *kernel, const Layer *layer, int32_t filters) {
  const WeightLayout layout = {layer, depth_offset, filter_offset, weight_type(layer)};
  return kernel_layer_weights(kernel, layer, &layout, filter_offset(layer, filters));
}

static void generate(const Problem *problem, const void *chosen, Kernel *kernel) {
  const MatvecSettings *settings = chosen;
  const Layer *layer = problem->layers;
  const MatvecPlan plan = make_plan(layer, settings);
  const int32_t filters = (int32_t)round_up(layer->result.channels, settings->filters);
  const Size teams = layer_blocks(problem->network, layer, settings->rows, filters / settings->filters);
  SizeTable *sizes = sizes_of(problem->network);
  kernel->blocks = size_divide_up(sizes, size_multiply(sizes, teams, settings->team), plan.threads);
  kernel->threads = plan.threads;
  kernel->shared_bytes =
      settings->team > 32 ? plan.threads / 32 * settings->rows * settings->filters * (int32_t)sizeof(float) : 0;
  snprintf(kernel->tactic, sizeof kernel->tactic, "%dx%d by %d threads", settings->rows, settings->filters,
           settings->team);

  emit(kernel, "#include \"matvec.cuh\"\n");
  emit_layer(kernel, problem->network, layer, "Layer", NULL);
  emit(kernel,
       "struct Settings {\n  static constexpr int THREADS = %d, TEAM = %d, ROWS = %d, FILTERS = %d, WIDTH = %d, BATCH "
       "= %d, NARROW_PARTS = %d;\n};\n",
       plan.threads, settings->team, settings->rows, settings->filters, plan.width, plan.batch,
       layer_has_narrow_parts(layer));
  const int biases = kernel_accumulator_biases(kernel, layer, filters), weights = add_weights(kernel, layer, filters);
  emit(kernel, "KERNEL(%d, %d) { matvec<Layer, Settings>(a, (const float *)a.p%d, (const %s *)a.p%d); }\n",
       plan.threads, fewest_blocks(problem->network->target), biases, element_type_name(weight_type(layer)), weights);
}

const CudaTactic matvec_tactic = {"matvec", TIER_SIMT, false, propose, generate, .takes_narrow_parts = true};

// The tactic for kernels/preload.cuh.
#include <math.h>
#include <stdio.h>

#include "backends/cuda/compile/tactics/epilogue.h"
#include "backends/cuda/compile/tactics/packing.h"
#include "backends/cuda/compile/tactics/tactic.h"
#include "base/numbers.h"

enum { STEP_BYTES = 4 * CHUNK_BYTES, MOST_WARPS = 16, MOST_REGISTERS = 232, MOST_RESULTS = 4 };
enum { OTHER_REGISTERS = 16, RESULT_REGISTERS = 6 };  // for indices, and for the place and bias of a result

typedef struct PreloadSettings {
  int32_t mmas_n, mmas_m, warps_m, split_k;
} PreloadSettings;

typedef struct PreloadPlan {
  int32_t pixels, filters, threads, registers, shared_bytes, resident;
  int32_t steps[MAX_SEGMENTS];  // of each warp
  int64_t filter_tiles, blocks;
} PreloadPlan;

static int32_t in_chunk(const Layer *layer) { return layer->is_int8 ? CHUNK_BYTES : CHUNK_BYTES / 2; }

static bool accepts(const Layer *layer) {
  bool accepted = layer->kind == LAYER_GEMM && (layer->is_fp16 || layer->is_int8);
  for (const KSegment *segment = layer->segments; segment < layer->segments + layer->segment_count; segment++)
    accepted &=
        segment->groups == 1 && segment->input->type != KILN_FLOAT32 && segment->image.channels % in_chunk(layer) == 0;
  return accepted;
}

// All blocks must be on the device at once.
static bool make_plan(const Problem *problem, const PreloadSettings *s, PreloadPlan *plan) {
  const Layer *layer = problem->layers;
  const Target *target = problem->network->target;
  *plan = (PreloadPlan){8 * s->mmas_n, 16 * s->mmas_m * s->warps_m, 32 * s->warps_m * s->split_k};
  for (int i = 0; i < layer->segment_count; i++)
    plan->steps[i] = (int32_t)divide_up(segment_depth(&layer->segments[i]), (int64_t)4 * in_chunk(layer) * s->split_k);
  const int64_t steps = (int64_t)plan->steps[0] + plan->steps[1],
                results = divide_up((int64_t)plan->pixels * plan->filters / 4, plan->threads);
  const int64_t registers = OTHER_REGISTERS + steps * (8 * s->mmas_m + 4 * s->mmas_n) + 4 * s->mmas_n * s->mmas_m +
                            results * (RESULT_REGISTERS + 4 * layer->is_int8 + epilogue_registers(layer) / 2);
  if (registers > MOST_REGISTERS || results > MOST_RESULTS) return false;
  plan->registers = (int32_t)round_up(registers, REGISTER_GRANULE);
  plan->shared_bytes = s->split_k * plan->pixels * (plan->filters + 4) * 4;
  plan->filter_tiles = divide_up(layer->result.channels, plan->filters);
  plan->blocks = divide_up(image_pixels(layer->result), plan->pixels) * plan->filter_tiles;
  plan->resident = resident_blocks(target, plan->threads, plan->registers, plan->shared_bytes);
  return plan->blocks <= (int64_t)plan->resident * target->multiprocessors;
}

// The numbers are fitted to trials on Hopper.
static double estimate(const Problem *problem, const PreloadSettings *s, const PreloadPlan *plan) {
  const double step_cycles = 48;        // for each step of a warp
  const double pixel_rate = 50;         // bytes a cycle, at which one warp's pixels load
  const double first_read_extra = 0.8;  // what the first warp to read a pixel pays more than the others
  const double hidden_weight_rate = 250, weight_rate = 100;  // bytes a cycle, beside the previous kernel and after it
  const double result_cycles = 0.4;                          // for each result of the tile
  const double partials_per_cycle = 9;                       // that the split-K reduction moves
  const double epilogue_rate = 50;                           // threads' instructions a cycle
  const Target *target = problem->network->target;
  const double blocks = ceil((double)plan->blocks / target->multiprocessors), steps = plan->steps[0] + plan->steps[1];
  const double pixel_bytes = STEP_BYTES * s->split_k * steps * plan->pixels,
               weight_bytes = STEP_BYTES * s->split_k * steps * plan->filters;
  // The weights load beside the previous kernel if there is room for both.
  const bool hidden = target->dependent_launch && plan->resident >= 2 * blocks;
  const double loads = pixel_bytes * (first_read_extra + s->warps_m) / pixel_rate +
                       weight_bytes / (hidden ? hidden_weight_rate : weight_rate);
  const double exchange =
      plan->pixels * plan->filters *
      (result_cycles + s->split_k / partials_per_cycle + epilogue_instructions(problem->layers) / epilogue_rate);
  const double cache =
      (pixel_bytes + weight_bytes) * (double)plan->blocks / target->multiprocessors / CACHE_BYTES_PER_CYCLE;
  return STEP_CYCLES + fmax(step_cycles * steps + blocks * (loads + exchange), fmax(cache, traffic_cycles(problem)));
}

// Each split-K is the smallest that gives a warp so few steps.
static void propose_for_tile(const Problem *problem, PreloadSettings s, Proposals *proposals) {
  int32_t steps = INT32_MAX;
  for (s.split_k = 1; s.split_k * s.warps_m <= MOST_WARPS; s.split_k++) {
    PreloadPlan plan;
    if (!make_plan(problem, &s, &plan) || plan.steps[0] + plan.steps[1] == steps) continue;
    steps = plan.steps[0] + plan.steps[1];
    PROPOSE(proposals, s, estimate(problem, &s, &plan));
  }
}

static void propose(const Problem *problem, Proposals *proposals) {
  const Layer *layer = problem->layers;
  if (!accepts(layer)) return;
  PreloadSettings s = {0};
  for (s.mmas_n = 1; s.mmas_n <= 8 && 8 * (s.mmas_n - 1) < image_pixels(layer->result); s.mmas_n++)
    for (s.mmas_m = 1; s.mmas_m <= 4; s.mmas_m++)
      for (s.warps_m = 1; s.warps_m <= 4 && 16 * s.mmas_m * (s.warps_m - 1) < layer->result.channels; s.warps_m *= 2)
        propose_for_tile(problem, s, proposals);
}

// The weights lie by warp, then by step, and then by tile of 16 filters. A tile holds two 16-byte loads for each lane,
// which are the A fragments of two mma instructions. The warps of one group of filters take the steps in turn.
typedef struct PreloadPacking {
  const PreloadSettings *settings;
  const PreloadPlan *plan;
  int64_t in_word, tile_elements, warp_elements;
} PreloadPacking;

static int64_t depth_offset(const void *context, int segment, int64_t k) {
  const PreloadPacking *packing = context;
  const PreloadSettings *s = packing->settings;
  const int64_t words = k / packing->in_word, step = words / 16, chunk = words / 4 % 4, word = words % 4;
  const int64_t own_step = (segment ? packing->plan->steps[0] : 0) + step / s->split_k;
  const int64_t place = (word / 2 * 32 + chunk) * 4 + word % 2 * 2;
  return step % s->split_k * packing->warp_elements + own_step * s->mmas_m * packing->tile_elements +
         place * packing->in_word + k % packing->in_word;
}

static int64_t filter_offset(const void *context, int32_t filter) {
  const PreloadPacking *packing = context;
  const PreloadSettings *s = packing->settings;
  const int64_t tile = filter / 16, place = filter % 16 / 2 * 16 + filter % 2;
  return tile / s->mmas_m * s->split_k * packing->warp_elements + tile % s->mmas_m * packing->tile_elements +
         place * packing->in_word;
}

static int add_weights(Kernel *kernel, const Layer *layer, const PreloadSettings *s, const PreloadPlan *plan) {
  const int64_t tile_elements = (int64_t)2 * 32 * in_chunk(layer);
  const PreloadPacking packing = {s, plan, in_chunk(layer) / 4, tile_elements,
                                  ((int64_t)plan->steps[0] + plan->steps[1]) * s->mmas_m * tile_elements};
  const WeightLayout layout = {&packing, depth_offset, filter_offset, layer->is_int8 ? KILN_INT8 : KILN_FLOAT16};
  return kernel_layer_weights(kernel, layer, &layout,
                              plan->filter_tiles * s->warps_m * s->split_k * packing.warp_elements);
}

static void generate(const Problem *problem, const void *chosen, Kernel *kernel) {
  const PreloadSettings *s = chosen;
  const Layer *layer = problem->layers;
  PreloadPlan plan;
  if (!make_plan(problem, s, &plan)) {
    kernel->failed = true;
    return;
  }
  kernel->blocks = layer_blocks(problem->network, layer, plan.pixels, plan.filter_tiles);
  kernel->threads = plan.threads;
  kernel->shared_bytes = plan.shared_bytes;
  snprintf(kernel->tactic, sizeof kernel->tactic, "%dx%d, %d warps across, split-K %d of %d steps", plan.pixels,
           plan.filters, s->warps_m, s->split_k, plan.steps[0] + plan.steps[1]);

  emit(kernel, "#include \"preload.cuh\"\n");
  emit_layer(kernel, problem->network, layer, "Layer", NULL);
  emit(kernel, "struct Settings {\n  typedef %s Accumulator;\n", layer->is_int8 ? "int" : "float");
  emit(kernel,
       "  enum { MMAS_N = %d, MMAS_M = %d, WARPS_M = %d, SPLIT_K = %d, FIRST_STEPS = %d, SECOND_STEPS = %d };\n};\n",
       s->mmas_n, s->mmas_m, s->warps_m, s->split_k, plan.steps[0], plan.steps[1]);
  const int biases = kernel_accumulator_biases(kernel, layer, plan.filter_tiles * plan.filters),
            weights = add_weights(kernel, layer, s, &plan);
  const int64_t occupancy = min64(plan.resident, 2 * divide_up(plan.blocks, problem->network->target->multiprocessors));
  emit(kernel, "KERNEL(%d, %d) { Preload<Layer, Settings>::run(a, (const float *)a.p%d, a.p%d); }\n", plan.threads,
       (int)occupancy, biases, weights);
}

const CudaTactic preload_tactic = {"preload", TIER_MMA, false, propose, generate};

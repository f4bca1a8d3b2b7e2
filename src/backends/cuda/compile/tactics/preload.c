// The tactic for kernels/preload.cuh.
#include <math.h>
#include <stdio.h>

#include "backends/cuda/compile/tactics/epilogue.h"
#include "backends/cuda/compile/tactics/packing.h"
#include "backends/cuda/compile/tactics/tactic.h"
#include "base/numbers.h"

enum { STEP_BYTES = 4 * CHUNK_BYTES, MOST_WARPS = 16, MOST_REGISTERS = 232, MOST_RESULTS = 4 };

typedef struct PreloadSettings {
  int32_t strips, tiles, across, slices;
} PreloadSettings;

typedef struct Plan {
  int32_t pixels, filters, threads, registers, shared_bytes, resident;
  int32_t steps[MAX_SEGMENTS];  // of each warp
  int64_t filter_tiles, blocks;
} Plan;

static int32_t in_chunk(const Layer *layer) { return layer->is_int8 ? CHUNK_BYTES : CHUNK_BYTES / 2; }

static bool accepts(const Layer *layer) {
  bool accepted = layer->kind == LAYER_GEMM && (layer->is_fp16 || layer->is_int8);
  for (const KSegment *segment = layer->segments; segment < layer->segments + layer->segment_count; segment++)
    accepted &=
        segment->groups == 1 && segment->input->type != KILN_FLOAT32 && segment->image.channels % in_chunk(layer) == 0;
  return accepted;
}

// All blocks must be on the device at once.
static bool make_plan(const Problem *problem, const PreloadSettings *s, Plan *plan) {
  const Layer *layer = problem->layers;
  const Target *target = problem->network->target;
  *plan = (Plan){8 * s->strips, 16 * s->tiles * s->across, 32 * s->across * s->slices};
  for (int i = 0; i < layer->segment_count; i++)
    plan->steps[i] = (int32_t)divide_up(segment_depth(&layer->segments[i]), (int64_t)4 * in_chunk(layer) * s->slices);
  const int64_t steps = (int64_t)plan->steps[0] + plan->steps[1],
                results = divide_up((int64_t)plan->pixels * plan->filters / 4, plan->threads);
  const int64_t registers = 16 + steps * (8 * s->tiles + 4 * s->strips) + 4 * s->strips * s->tiles +
                            results * (6 + 4 * layer->is_int8 + epilogue_registers(layer) / 2);
  if (registers > MOST_REGISTERS || results > MOST_RESULTS) return false;
  plan->registers = (int32_t)round_up(registers, 8);
  plan->shared_bytes = s->slices * plan->pixels * (plan->filters + 4) * 4;
  plan->filter_tiles = divide_up(layer->result.channels, plan->filters);
  plan->blocks = divide_up(image_pixels(layer->result), plan->pixels) * plan->filter_tiles;
  plan->resident = resident_blocks(target, plan->threads, plan->registers, plan->shared_bytes);
  return plan->blocks <= (int64_t)plan->resident * target->multiprocessors;
}

// The numbers are fitted to trials on Hopper.
static double estimate(const Problem *problem, const PreloadSettings *s, const Plan *plan) {
  const Target *target = problem->network->target;
  const double blocks = ceil((double)plan->blocks / target->multiprocessors), steps = plan->steps[0] + plan->steps[1];
  const double pixel_bytes = STEP_BYTES * s->slices * steps * plan->pixels,
               weight_bytes = STEP_BYTES * s->slices * steps * plan->filters;
  // The weights load beside the previous kernel if there is room for both.
  const bool hidden = target->dependent_launch && plan->resident >= 2 * blocks;
  const double loads = pixel_bytes * (0.8 + s->across) / 50 + weight_bytes / (hidden ? 250 : 100);
  const double exchange =
      plan->pixels * plan->filters * (0.4 + s->slices / 9.0 + epilogue_instructions(problem->layers) / 50);
  const double cache =
      (pixel_bytes + weight_bytes) * (double)plan->blocks / target->multiprocessors / CACHE_BYTES_PER_CYCLE;
  return STEP_CYCLES + fmax(48 * steps + blocks * (loads + exchange), fmax(cache, traffic_cycles(problem)));
}

// Each count of slices is the fewest that gives a warp so few steps.
static void propose_for_tile(const Problem *problem, PreloadSettings s, Proposals *proposals) {
  int32_t steps = INT32_MAX;
  for (s.slices = 1; s.slices * s.across <= MOST_WARPS; s.slices++) {
    Plan plan;
    if (!make_plan(problem, &s, &plan) || plan.steps[0] + plan.steps[1] == steps) continue;
    steps = plan.steps[0] + plan.steps[1];
    PROPOSE(proposals, s, estimate(problem, &s, &plan));
  }
}

static void propose(const Problem *problem, Proposals *proposals) {
  const Layer *layer = problem->layers;
  if (!accepts(layer)) return;
  PreloadSettings s = {0};
  for (s.strips = 1; s.strips <= 8 && 8 * (s.strips - 1) < image_pixels(layer->result); s.strips++)
    for (s.tiles = 1; s.tiles <= 4; s.tiles++)
      for (s.across = 1; s.across <= 4 && 16 * s.tiles * (s.across - 1) < layer->result.channels; s.across *= 2)
        propose_for_tile(problem, s, proposals);
}

// The weights lie by warp, then by step, and then by tile of 16 filters. A tile holds two 16-byte loads for each lane,
// which are the A fragments of two mma instructions. The warps of one group of filters take the steps in turn.
typedef struct Packing {
  const PreloadSettings *settings;
  const Plan *plan;
  int64_t in_word, tile_elements, warp_elements;
} Packing;

static int64_t depth_offset(const void *context, int segment, int64_t k) {
  const Packing *packing = context;
  const PreloadSettings *s = packing->settings;
  const int64_t words = k / packing->in_word, step = words / 16, chunk = words / 4 % 4, word = words % 4;
  const int64_t own_step = (segment ? packing->plan->steps[0] : 0) + step / s->slices;
  const int64_t place = (word / 2 * 32 + chunk) * 4 + word % 2 * 2;
  return step % s->slices * packing->warp_elements + own_step * s->tiles * packing->tile_elements +
         place * packing->in_word + k % packing->in_word;
}

static int64_t filter_offset(const void *context, int32_t filter) {
  const Packing *packing = context;
  const PreloadSettings *s = packing->settings;
  const int64_t tile = filter / 16, place = filter % 16 / 2 * 16 + filter % 2;
  return tile / s->tiles * s->slices * packing->warp_elements + tile % s->tiles * packing->tile_elements +
         place * packing->in_word;
}

static int add_weights(Kernel *kernel, const Layer *layer, const PreloadSettings *s, const Plan *plan) {
  const int64_t tile_elements = (int64_t)2 * 32 * in_chunk(layer);
  const Packing packing = {s, plan, in_chunk(layer) / 4, tile_elements,
                           ((int64_t)plan->steps[0] + plan->steps[1]) * s->tiles * tile_elements};
  const WeightLayout layout = {&packing, depth_offset, filter_offset, layer->is_int8 ? KILN_INT8 : KILN_FLOAT16};
  return kernel_layer_weights(kernel, layer, &layout,
                              plan->filter_tiles * s->across * s->slices * packing.warp_elements);
}

static void generate(const Problem *problem, const void *chosen, Kernel *kernel) {
  const PreloadSettings *s = chosen;
  const Layer *layer = problem->layers;
  Plan plan;
  if (!make_plan(problem, s, &plan)) {
    kernel->failed = true;
    return;
  }
  kernel->blocks = (int32_t)plan.blocks;
  kernel->threads = plan.threads;
  kernel->shared_bytes = plan.shared_bytes;
  snprintf(kernel->tactic, sizeof kernel->tactic, "%dx%d, %d across, %d slices of %d", plan.pixels, plan.filters,
           s->across, s->slices, plan.steps[0] + plan.steps[1]);

  emit(kernel, "#include \"preload.cuh\"\n");
  emit_layer(kernel, problem->network, layer, "Layer", NULL);
  emit(kernel, "struct Settings {\n  typedef %s Sum;\n", layer->is_int8 ? "int" : "float");
  emit(kernel,
       "  enum { STRIPS = %d, TILES = %d, ACROSS = %d, SLICES = %d, FIRST_STEPS = %d, SECOND_STEPS = %d };\n};\n",
       s->strips, s->tiles, s->across, s->slices, plan.steps[0], plan.steps[1]);
  const int biases = kernel_accumulator_biases(kernel, layer, plan.filter_tiles * plan.filters),
            weights = add_weights(kernel, layer, s, &plan);
  const int64_t neighbours =
      min64(plan.resident, 2 * divide_up(plan.blocks, problem->network->target->multiprocessors));
  emit(kernel, "KERNEL(%d, %d) { Preload<Layer, Settings>::run(a, (const float *)a.p%d, a.p%d); }\n", plan.threads,
       (int)neighbours, biases, weights);
}

const Tactic preload_tactic = {"preload", TIER_MMA, false, propose, generate};

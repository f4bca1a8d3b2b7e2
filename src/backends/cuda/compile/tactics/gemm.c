// The tactics for kernels/gemm.cuh: one on SIMT cores and one on mma.sync.
#include "backends/cuda/compile/tactics/gemm.h"

#include <math.h>
#include <stdio.h>

#include "backends/cuda/compile/tactics/epilogue.h"
#include "backends/cuda/compile/tactics/range_checks.h"
#include "base/numbers.h"
#include "base/types.h"

enum { MOST_WARPS = 16, MOST_STAGES = 6, MOST_REGISTERS = 255, MOST_STAGED_CHUNKS = 8, FIRST_ASYNC_ARCHITECTURE = 80 };
enum {
  OTHER_REGISTERS = 28,     // for indices and the pipeline
  MOST_EARLY_RESULTS = 16,  // of a thread, for FETCH_EARLY in kernels/gemm.cuh
  SCHEDULERS = 4            // in a multiprocessor
};

static const GemmCore simt_fp32 = {"SimtCore<Fp32Math>", KILN_FLOAT32, false};
static const GemmCore simt_fp16 = {"SimtCore<Fp16Math>", KILN_FLOAT16, false};
static const GemmCore simt_int8 = {"SimtCore<Int8Math>", KILN_INT8, false};
static const GemmCore mma_int8 = {"TensorCore<int>", KILN_INT8, true};
static const GemmCore mma_fp16 = {"TensorCore<float>", KILN_FLOAT16, true};

// fp16 accumulators are worth their error only where there are no tensor cores. On sm_61 they are slower than float32.
static const GemmCore *simt_core(const Problem *problem) {
  const Target *target = problem->network->target;
  const Layer *layer = problem->layers;
  if (layer->is_int8) return target->tier == TIER_SIMT ? &simt_int8 : NULL;
  if (!layer->is_fp16 || target->architecture == 61) return &simt_fp32;
  if (target->tier != TIER_SIMT) return NULL;
  return problem->network->graph->needs_fp32_accumulators ? &simt_fp32 : &simt_fp16;
}

static const GemmCore *tensor_core(const Problem *problem) {
  return problem->layers->is_int8 ? &mma_int8 : problem->layers->is_fp16 ? &mma_fp16 : NULL;
}

static int32_t in_chunk(const GemmCore *core) { return CHUNK_BYTES / (int32_t)type_size(core->type); }

// The loads that make up one chunk of a K segment, or 0 when it can be copied as it is.
static int32_t gathered_runs(const GemmCore *core, const KSegment *segment) {
  const int32_t channels = segment->image.channels / segment->groups;
  const int32_t runs = in_chunk(core) / (int32_t)min64(channels & -channels, in_chunk(core));
  return runs == 1 && segment->input->type == core->type ? 0 : runs;
}

static int32_t most_gathered_runs(const Layer *layer, const GemmCore *core) {
  return (int32_t)max64(gathered_runs(core, layer->segments),
                        gathered_runs(core, &layer->segments[layer->segment_count - 1]));
}

static int32_t pixel_loads(const GemmPlan *plan) {
  return (int32_t)divide_up((int64_t)plan->pixels * plan->chunks, plan->threads);
}
static int32_t weight_loads(const GemmPlan *plan) {
  return (int32_t)divide_up((int64_t)plan->filters * plan->chunks, plan->threads);
}
static int32_t stage_bytes(const GemmPlan *plan) { return (plan->pixels + plan->filters) * plan->chunks * CHUNK_BYTES; }

static int32_t count_registers(const Layer *layer, const GemmPlan *plan, int32_t staged_chunks) {
  const GemmSettings *s = &plan->settings;
  const int32_t accumulators = s->rows * s->columns * (plan->core == &simt_fp16 ? 2 : 1),
                results = s->rows * s->columns / s->split_k;
  const int32_t addresses = pixel_loads(plan) * (layer->segment_count + (segment_taps(layer->segments) > 1 ? 2 : 0));
  const int32_t early =
      results <= MOST_EARLY_RESULTS ? (int32_t)max64(results, plan->vector) * (8 + epilogue_registers(layer)) / 8 : 0;
  return (int32_t)round_up(
      OTHER_REGISTERS + accumulators + 4 * s->rows + 2 * s->columns + addresses + 4 * staged_chunks + early,
      REGISTER_GRANULE);
}

// A lone block waits for memory, so it loads far ahead, yet leaves room for the next kernel to start. Blocks that
// share a multiprocessor hide each other's waits.
static int32_t count_stages(const Problem *problem, const GemmPlan *plan) {
  const Target *target = problem->network->target;
  if (!plan->settings.async || most_gathered_runs(problem->layers, plan->core)) return 2;
  const int64_t room =
      plan->settings.exclusive
          ? target->block_shared_bytes
          : min64(target->block_shared_bytes, target->multiprocessor_shared_bytes / 2 - RESERVED_SHARED_BYTES);
  const int64_t wanted = plan->blocks <= target->multiprocessors ? MOST_STAGES : plan->core->on_tensor_cores ? 4 : 3;
  const int64_t least = 3 * stage_bytes(plan) <= target->block_shared_bytes ? 3 : 2;
  return (int32_t)min64(max64(min64(wanted, room / stage_bytes(plan)), least), plan->k_tiles + 1);
}

static bool make_plan(const Problem *problem, const GemmCore *core, const GemmSettings *s, GemmPlan *plan) {
  const Layer *layer = problem->layers;
  const int32_t groups = layer->segments[0].groups;
  *plan = (GemmPlan){core,
                     *s,
                     8 * s->rows * s->warps_m,
                     4 * s->columns * s->warps_n,
                     s->split_k * s->split_chunks,
                     .vector = core->type == KILN_FLOAT32 ? 4 : (int32_t)min64(s->columns, 8),
                     .threads = 32 * s->warps_m * s->warps_n * s->split_k};
  if (plan->chunks < 4 || (groups > 1 && layer->result.channels / groups % plan->vector)) return false;
  for (int i = 0; i < layer->segment_count; i++) {
    plan->segment_k_tiles[i] =
        (int32_t)divide_up(segment_depth(&layer->segments[i]), (int64_t)plan->chunks * in_chunk(core));
    plan->k_tiles += plan->segment_k_tiles[i];
  }
  plan->group_tiles = (int32_t)divide_up(layer->result.channels / groups, plan->filters);
  plan->blocks = divide_up(image_pixels(layer->result), plan->pixels) * plan->group_tiles * groups;

  const int32_t staged =
      (!s->async || most_gathered_runs(layer, core) ? pixel_loads(plan) : 0) + (s->async ? 0 : weight_loads(plan));
  plan->registers = count_registers(layer, plan, staged);
  if (staged > MOST_STAGED_CHUNKS || plan->registers > MOST_REGISTERS) return false;
  plan->stages = count_stages(problem, plan);
  const int64_t partial_bytes = s->split_k > 1 ? (int64_t)s->split_k * plan->pixels * plan->filters * 4 : 0;
  plan->shared_bytes = (int32_t)max64(min64(plan->stages, plan->k_tiles) * stage_bytes(plan), partial_bytes);
  const Target *target = problem->network->target;
  if (s->exclusive && (!target->dependent_launch || plan->blocks > target->multiprocessors)) return false;
  if (s->exclusive) plan->shared_bytes = (int32_t)max64(plan->shared_bytes, target->multiprocessor_shared_bytes / 2);
  plan->resident = resident_blocks(target, plan->threads, plan->registers, plan->shared_bytes);
  return plan->resident > 0;
}

// ---- Estimates

// For one chunk, the cycles that a warp takes of its quarter of a multiprocessor.
static double multiply_cycles(const Target *target, const GemmPlan *plan) {
  const double chunk_cycles = 4.4;  // for an accumulator's four multiply-adds
  const double widen_cycles = 4;    // to add an fp16 accumulator to its fp32 one, once in each k-tile
  const double address_cycles = 2;  // beside one load for each row and column
  const double hopper_mma = 6.5, full_rate_mma = 8, half_rate_mma = 16;  // cycles for one mma.sync
  const GemmSettings *s = &plan->settings;
  const double accumulators = s->rows * s->columns;
  if (!plan->core->on_tensor_cores)
    return accumulators * (chunk_cycles + (plan->core == &simt_fp16 ? widen_cycles / s->split_chunks : 0)) + s->rows +
           s->columns + address_cycles;
  // An instruction has four accumulators in a lane, and takes two chunks.
  const int32_t architecture = target->architecture;
  return accumulators / 8 *
         (architecture == 90                         ? hopper_mma
          : architecture == 80 || architecture == 87 ? full_rate_mma
                                                     : half_rate_mma);
}

static double estimate(const Problem *problem, const GemmPlan *plan) {
  const double loop_instructions = 12;                           // for each k-tile
  const double window_addressing = 8, pointwise_addressing = 4;  // instructions for one load of pixels
  const double tap_loads = 1.5;                                  // finding the tap costs as much as so many of those
  const double setup_instructions = 40, row_setup_instructions = 20;  // for a thread, and for each row that it loads
  const double result_instructions = 3;                               // to scale a result and add its bias
  const double load_latency = 1.5 * CACHE_LATENCY;                    // of a whole pipeline stage
  const double lone_slowdown = 1.3;                                   // of a mainloop whose gaps no other warp fills
  const double barrier_cycles = 80, reduction_latency = 150;          // for each k-tile, and once for split-K
  const double fetch_batch = 32;  // results whose operands load together, when they are not fetched early

  const Layer *layer = problem->layers;
  const Target *target = problem->network->target;
  const GemmSettings *s = &plan->settings;
  const double warps = plan->threads / 32.0, runs = most_gathered_runs(layer, plan->core);
  const double addressing = segment_taps(layer->segments) > 1 ? window_addressing : pointwise_addressing;
  const double loading = loop_instructions + fmax(runs, 1) * addressing * (tap_loads + pixel_loads(plan)) +
                         2.0 * weight_loads(plan) + (s->async ? 0 : 2 * (pixel_loads(plan) + weight_loads(plan)));
  const double warp_k_tile = s->split_chunks * multiply_cycles(target, plan) + loading;
  const double reads = plan->core->on_tensor_cores ? s->rows + s->columns / 2.0 : 2.0 * (s->rows + s->columns);
  const double shared = warps * s->split_chunks * reads + stage_bytes(plan) / (double)L1_BYTES_PER_CYCLE;
  const double k_tile = overlapped(overlapped(warp_k_tile * warps / SCHEDULERS, shared),
                                   stage_bytes(plan) / (double)CACHE_BYTES_PER_CYCLE);

  const double accumulators = s->rows * s->columns;
  const double warp_ends = setup_instructions + row_setup_instructions * pixel_loads(plan) +
                           accumulators / s->split_k * (result_instructions + epilogue_instructions(layer)) +
                           (s->split_k > 1 ? 2 * accumulators : 0);
  const double ends = warp_ends * warps / SCHEDULERS + (s->split_k > 1 ? 2 * accumulators * warps : 0);
  const double waits = load_latency * (1 + (plan->k_tiles - 1.0) / (plan->stages - 1));
  const double alone = overlapped(waits, plan->k_tiles * (fmax(lone_slowdown * warp_k_tile, k_tile) + barrier_cycles)) +
                       LONE_WARP_CYCLES * warp_ends + ends + (s->split_k > 1 ? reduction_latency : 0) +
                       (epilogue_registers(layer) && accumulators / s->split_k > MOST_EARLY_RESULTS
                            ? CACHE_LATENCY * accumulators / s->split_k / fetch_batch
                            : 0);
  const double blocks = ceil((double)plan->blocks / target->multiprocessors), waves = ceil(blocks / plan->resident);
  // Blocks that start early go wherever there is room just then, so some double up while other multiprocessors rest.
  const bool doubles_up = target->dependent_launch && plan->resident > 1 && 2 * plan->blocks > target->multiprocessors;
  const double work = plan->k_tiles * k_tile + ends;
  const double busy = blocks > 1   ? overlapped(waves * alone, blocks * work)
                      : doubles_up ? overlapped(alone, 2 * work)
                                   : alone + (plan->resident == 1 ? CACHE_LATENCY : 0);
  return STEP_CYCLES + CACHE_LATENCY + overlapped(busy, traffic_cycles(problem));
}

// ---- Proposals

// The best way to tile and split K, so that the proposals differ in their tiles.
static void propose_tile(const Problem *problem, const GemmCore *core, GemmSettings s, Proposals *proposals) {
  GemmSettings best = s;
  double least = INFINITY;
  for (s.split_k = 1; s.split_k * s.warps_m * s.warps_n <= MOST_WARPS; s.split_k *= 2) {
    for (s.split_chunks = 2; s.split_chunks <= 8; s.split_chunks *= 2) {
      // The unrolled k-tile must fit the instruction cache.
      if (!core->on_tensor_cores && s.split_chunks * s.rows * s.columns > 256) break;
      for (s.exclusive = 0; s.exclusive <= 1; s.exclusive++) {
        GemmPlan plan;
        const double cycles = make_plan(problem, core, &s, &plan) ? estimate(problem, &plan) : INFINITY;
        if (cycles >= least) continue;
        least = cycles;
        best = s;
      }
    }
  }
  if (least < INFINITY) PROPOSE(proposals, best, least);
}

static void propose_with(const Problem *problem, const GemmCore *core, Proposals *proposals) {
  static const struct {
    int32_t rows, columns;
  } lanes[] = {{2, 4}, {2, 8}, {4, 4}, {4, 8}, {8, 4}, {8, 8}, {4, 16}, {8, 16}};
  const Layer *layer = problem->layers;
  if (!core || layer->kind != LAYER_GEMM) return;
  const int64_t pixels = image_pixels(layer->result), filters = layer->result.channels / layer->segments[0].groups;
  GemmSettings s = {.async = problem->network->target->architecture >= FIRST_ASYNC_ARCHITECTURE};
  for (size_t i = 0; i < COUNT_OF(lanes); i++) {
    s.rows = lanes[i].rows;
    s.columns = lanes[i].columns;
    if (s.columns > 8 && !core->on_tensor_cores) continue;
    for (s.warps_m = 1; s.warps_m <= 4; s.warps_m *= 2) {
      for (s.warps_n = 1; s.warps_n <= 4 && s.warps_m * s.warps_n <= 8; s.warps_n++) {
        // A tile that is half empty has a smaller one that does the same.
        if (4 * s.rows * s.warps_m < max64(pixels, 9) && 2 * s.columns * s.warps_n < max64(filters, 9))
          propose_tile(problem, core, s, proposals);
      }
    }
  }
}

static void generate_with(const Problem *problem, const GemmCore *core, const GemmSettings *s, Kernel *kernel) {
  const Layer *layer = problem->layers;
  const Target *target = problem->network->target;
  GemmPlan plan;
  if (!core || !make_plan(problem, core, s, &plan)) {
    kernel->failed = true;
    return;
  }
  kernel->blocks =
      layer_blocks(problem->network, layer, plan.pixels, (int64_t)plan.group_tiles * layer->segments[0].groups);
  kernel->threads = plan.threads;
  kernel->shared_bytes = plan.shared_bytes;
  snprintf(kernel->tactic, sizeof kernel->tactic, "%dx%dx%d by %dx%d, split-K %d, %d stages%s", plan.pixels,
           plan.filters, plan.chunks * in_chunk(core), s->rows, s->columns, s->split_k, plan.stages,
           s->exclusive ? ", alone" : "");

  emit(kernel, "#include \"gemm.cuh\"\n");
  emit_layer(kernel, problem->network, layer, "Layer", NULL);
  emit(kernel, "struct Settings {\n  typedef %s Core;\n  typedef %s Element;\n", core->name,
       element_type_name(core->type));
  emit(kernel, "  static constexpr int ROWS = %d, COLUMNS = %d, VECTOR = %d, WARPS_M = %d, WARPS_N = %d;\n", s->rows,
       s->columns, plan.vector, s->warps_m, s->warps_n);
  emit(kernel, "  static constexpr int SPLIT_K = %d, SPLIT_CHUNKS = %d, STAGES = %d, ASYNC = %d;\n", s->split_k,
       s->split_chunks, plan.stages, s->async);
  // The first k-tile waits for all the early weights, which is free only when they load beside the previous kernel.
  emit(kernel, "  static constexpr int EARLY_K_TILES = %d;\n",
       target->dependent_launch && plan.resident > 1 ? plan.stages - 1 : 1);
  emit(kernel, "  static constexpr int THREADS = %d, CHUNKS = %d, TILE_PIXELS = %d, TILE_FILTERS = %d;\n", plan.threads,
       plan.chunks, plan.pixels, plan.filters);
  emit_range_check(kernel, "check_accumulators", layer->parts->values[0],
                   core == &simt_fp16 && accumulators_may_overflow(problem->network, layer));
  emit(kernel, "};\n");
  const int biases = kernel_accumulator_biases(kernel, layer, round_up(layer->result.channels, 8)),
            weights = gemm_weights(kernel, layer, &plan);
  const int64_t occupancy = min64(plan.resident, divide_up(plan.blocks, target->multiprocessors) + 1);
  emit(kernel, "KERNEL(%d, %d) { GemmKernel<Layer, Settings>::run(a, (const float *)a.p%d, a.p%d); }\n", plan.threads,
       (int)max64(occupancy, fewest_blocks(target)), biases, weights);
}

static void propose_simt(const Problem *problem, Proposals *proposals) {
  propose_with(problem, simt_core(problem), proposals);
}
static void propose_mma(const Problem *problem, Proposals *proposals) {
  propose_with(problem, tensor_core(problem), proposals);
}
static void generate_simt(const Problem *problem, const void *settings, Kernel *kernel) {
  generate_with(problem, simt_core(problem), settings, kernel);
}
static void generate_mma(const Problem *problem, const void *settings, Kernel *kernel) {
  generate_with(problem, tensor_core(problem), settings, kernel);
}

const CudaTactic gemm_tactic = {"gemm", TIER_SIMT, false, propose_simt, generate_simt};
const CudaTactic mma_tactic = {"mma", TIER_MMA, false, propose_mma, generate_mma};

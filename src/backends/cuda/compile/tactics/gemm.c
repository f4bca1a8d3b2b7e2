// The tactics for kernels/gemm.cuh: one on plain threads and one on mma.sync.
#include "backends/cuda/compile/tactics/gemm.h"

#include <math.h>
#include <stdio.h>

#include "backends/cuda/compile/tactics/epilogue.h"
#include "backends/cuda/compile/tactics/range_checks.h"
#include "base/numbers.h"
#include "base/types.h"

enum { MOST_WARPS = 16, MOST_STAGES = 6, MOST_REGISTERS = 255, MOST_HELD_CHUNKS = 8, FIRST_ASYNC_ARCHITECTURE = 80 };

static const GemmCore float_threads = {"ThreadCore<FloatWords>", KILN_FLOAT32, false};
static const GemmCore half_threads = {"ThreadCore<HalfWords>", KILN_FLOAT16, false};
static const GemmCore byte_threads = {"ThreadCore<ByteWords>", KILN_INT8, false};
static const GemmCore byte_tensors = {"TensorCore<int>", KILN_INT8, true};
static const GemmCore half_tensors = {"TensorCore<float>", KILN_FLOAT16, true};

// Sums in float16 are worth their error only where there are no tensor cores. On sm_61 they are slower than float32.
static const GemmCore *thread_core(const Problem *problem) {
  const Target *target = problem->network->target;
  const Layer *layer = problem->layers;
  if (layer->is_int8) return target->tier == TIER_SIMT ? &byte_threads : NULL;
  if (!layer->is_fp16 || target->architecture == 61) return &float_threads;
  return target->tier == TIER_SIMT ? &half_threads : NULL;
}

static const GemmCore *tensor_core(const Problem *problem) {
  return problem->layers->is_int8 ? &byte_tensors : problem->layers->is_fp16 ? &half_tensors : NULL;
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
static int32_t slot_bytes(const GemmPlan *plan) { return (plan->pixels + plan->filters) * plan->chunks * CHUNK_BYTES; }

static int32_t count_registers(const Layer *layer, const GemmPlan *plan, int32_t held_chunks) {
  const GemmSettings *s = &plan->settings;
  const int32_t sums = s->rows * s->columns * (plan->core == &half_threads ? 2 : 1),
                results = s->rows * s->columns / s->slices;
  const int32_t addresses = pixel_loads(plan) * (layer->segment_count + (segment_taps(layer->segments) > 1 ? 2 : 0));
  const int32_t early = results <= 16 ? (int32_t)max64(results, plan->vector) * (8 + epilogue_registers(layer)) / 8 : 0;
  return (int32_t)round_up(28 + sums + 4 * s->rows + 2 * s->columns + addresses + 4 * held_chunks + early, 8);
}

// A lone block waits for memory, so it loads far ahead, yet leaves room for the next kernel to start. Blocks that
// share a multiprocessor hide each other's waits.
static int32_t count_stages(const Problem *problem, const GemmPlan *plan) {
  const Target *target = problem->network->target;
  if (!plan->settings.async || most_gathered_runs(problem->layers, plan->core)) return 2;
  const int64_t room = plan->settings.exclusive
                           ? target->block_shared_bytes
                           : min64(target->block_shared_bytes, target->multiprocessor_shared_bytes / 2 - 1024);
  const int64_t wanted = plan->blocks <= target->multiprocessors ? MOST_STAGES : plan->core->on_tensor_cores ? 4 : 3;
  const int64_t least = 3 * slot_bytes(plan) <= target->block_shared_bytes ? 3 : 2;
  return (int32_t)min64(max64(min64(wanted, room / slot_bytes(plan)), least), plan->steps + 1);
}

static bool make_plan(const Problem *problem, const GemmCore *core, const GemmSettings *s, GemmPlan *plan) {
  const Layer *layer = problem->layers;
  const int32_t groups = layer->segments[0].groups;
  *plan = (GemmPlan){core,
                     *s,
                     8 * s->rows * s->warps_down,
                     4 * s->columns * s->warps_across,
                     s->slices * s->slice_chunks,
                     .vector = core->type == KILN_FLOAT32 ? 4 : (int32_t)min64(s->columns, 8),
                     .threads = 32 * s->warps_down * s->warps_across * s->slices};
  if (plan->chunks < 4 || (groups > 1 && layer->result.channels / groups % plan->vector)) return false;
  for (int i = 0; i < layer->segment_count; i++) {
    plan->segment_steps[i] =
        (int32_t)divide_up(segment_depth(&layer->segments[i]), (int64_t)plan->chunks * in_chunk(core));
    plan->steps += plan->segment_steps[i];
  }
  plan->group_tiles = (int32_t)divide_up(layer->result.channels / groups, plan->filters);
  plan->blocks = divide_up(image_pixels(layer->result), plan->pixels) * plan->group_tiles * groups;

  const int32_t held =
      (!s->async || most_gathered_runs(layer, core) ? pixel_loads(plan) : 0) + (s->async ? 0 : weight_loads(plan));
  plan->registers = count_registers(layer, plan, held);
  if (held > MOST_HELD_CHUNKS || plan->registers > MOST_REGISTERS) return false;
  plan->stages = count_stages(problem, plan);
  const int64_t partial_sums = s->slices > 1 ? (int64_t)s->slices * plan->pixels * plan->filters * 4 : 0;
  plan->shared_bytes = (int32_t)max64(min64(plan->stages, plan->steps) * slot_bytes(plan), partial_sums);
  const Target *target = problem->network->target;
  if (s->exclusive && (!target->dependent_launch || plan->blocks > target->multiprocessors)) return false;
  if (s->exclusive) plan->shared_bytes = (int32_t)max64(plan->shared_bytes, target->multiprocessor_shared_bytes / 2);
  plan->resident = resident_blocks(target, plan->threads, plan->registers, plan->shared_bytes);
  return plan->resident > 0;
}

// ---- Estimates

// For one chunk, the cycles that a warp takes of its quarter of a multiprocessor.
static double multiply_cycles(const Target *target, const GemmPlan *plan) {
  const GemmSettings *s = &plan->settings;
  const double sums = s->rows * s->columns;
  if (!plan->core->on_tensor_cores)
    return sums * (plan->core == &half_threads ? 4.4 + 4.0 / s->slice_chunks : 4.4) + s->rows + s->columns + 2;
  const int32_t architecture = target->architecture;
  return sums / 8 * (architecture == 90 ? 6.5 : architecture == 80 || architecture == 87 ? 8 : 16);
}

static double estimate(const Problem *problem, const GemmPlan *plan) {
  const Layer *layer = problem->layers;
  const Target *target = problem->network->target;
  const GemmSettings *s = &plan->settings;
  const double warps = plan->threads / 32.0, runs = most_gathered_runs(layer, plan->core);
  const double addressing = segment_taps(layer->segments) > 1 ? 8 : 4;
  const double loading = 12 + fmax(runs, 1) * addressing * (1.5 + pixel_loads(plan)) + 2.0 * weight_loads(plan) +
                         (s->async ? 0 : 2 * (pixel_loads(plan) + weight_loads(plan)));
  const double warp_step = s->slice_chunks * multiply_cycles(target, plan) + loading;
  const double reads = plan->core->on_tensor_cores ? s->rows + s->columns / 2.0 : 2.0 * (s->rows + s->columns);
  const double shared = warps * s->slice_chunks * reads + slot_bytes(plan) / 128.0;
  const double step =
      overlapped(overlapped(warp_step * warps / 4, shared), slot_bytes(plan) / (double)CACHE_BYTES_PER_CYCLE);

  const double sums = s->rows * s->columns;
  const double warp_ends = 40 + 20 * pixel_loads(plan) + sums / s->slices * (3 + epilogue_instructions(layer)) +
                           (s->slices > 1 ? 2 * sums : 0);
  const double ends = warp_ends * warps / 4 + (s->slices > 1 ? 2 * sums * warps : 0);
  const double waits = 1.5 * CACHE_LATENCY * (1 + (plan->steps - 1.0) / (plan->stages - 1));
  const double alone = overlapped(waits, plan->steps * (fmax(1.3 * warp_step, step) + 80)) + 2 * warp_ends + ends +
                       (s->slices > 1 ? 150 : 0) +
                       (epilogue_registers(layer) && sums / s->slices > 16 ? CACHE_LATENCY * sums / s->slices / 32 : 0);
  const double blocks = ceil((double)plan->blocks / target->multiprocessors), waves = ceil(blocks / plan->resident);
  // Blocks that start early go wherever there is room just then, so some double up while other multiprocessors rest.
  const bool doubles_up = target->dependent_launch && plan->resident > 1 && 2 * plan->blocks > target->multiprocessors;
  const double work = plan->steps * step + ends;
  const double busy = blocks > 1   ? overlapped(waves * alone, blocks * work)
                      : doubles_up ? overlapped(alone, 2 * work)
                                   : alone + (plan->resident == 1 ? CACHE_LATENCY : 0);
  return STEP_CYCLES + CACHE_LATENCY + overlapped(busy, traffic_cycles(problem));
}

// ---- Proposals

// The best way to step through the depth, so that the proposals differ in their tiles.
static void propose_tile(const Problem *problem, const GemmCore *core, GemmSettings s, Proposals *proposals) {
  GemmSettings best = s;
  double least = INFINITY;
  for (s.slices = 1; s.slices * s.warps_down * s.warps_across <= MOST_WARPS; s.slices *= 2) {
    for (s.slice_chunks = 2; s.slice_chunks <= 8; s.slice_chunks *= 2) {
      // The unrolled step must fit the instruction cache.
      if (!core->on_tensor_cores && s.slice_chunks * s.rows * s.columns > 256) break;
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
    for (s.warps_down = 1; s.warps_down <= 4; s.warps_down *= 2) {
      for (s.warps_across = 1; s.warps_across <= 4 && s.warps_down * s.warps_across <= 8; s.warps_across++) {
        // A tile that is half empty has a smaller one that does the same.
        if (4 * s.rows * s.warps_down < max64(pixels, 9) && 2 * s.columns * s.warps_across < max64(filters, 9))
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
  kernel->blocks = (int32_t)plan.blocks;
  kernel->threads = plan.threads;
  kernel->shared_bytes = plan.shared_bytes;
  snprintf(kernel->tactic, sizeof kernel->tactic, "%dx%dx%d by %dx%d, %d slices, %d stages%s", plan.pixels,
           plan.filters, plan.chunks * in_chunk(core), s->rows, s->columns, s->slices, plan.stages,
           s->exclusive ? ", alone" : "");

  emit(kernel, "#include \"gemm.cuh\"\n");
  emit_layer(kernel, problem->network, layer, "Layer", NULL);
  emit(kernel, "struct Settings {\n  typedef %s Core;\n  typedef %s Element;\n", core->name,
       element_type_name(core->type));
  emit(kernel, "  static constexpr int ROWS = %d, COLUMNS = %d, VECTOR = %d, WARPS_DOWN = %d, WARPS_ACROSS = %d;\n",
       s->rows, s->columns, plan.vector, s->warps_down, s->warps_across);
  emit(kernel, "  static constexpr int SLICES = %d, SLICE_CHUNKS = %d, STAGES = %d, ASYNC = %d;\n", s->slices,
       s->slice_chunks, plan.stages, s->async);
  // The first step waits for all the early weights, which is free only when they load beside the previous kernel.
  emit(kernel, "  static constexpr int EARLY_STEPS = %d;\n",
       target->dependent_launch && plan.resident > 1 ? plan.stages - 1 : 1);
  emit(kernel, "  static constexpr int THREADS = %d, CHUNKS = %d, TILE_PIXELS = %d, TILE_FILTERS = %d;\n", plan.threads,
       plan.chunks, plan.pixels, plan.filters);
  emit_range_check(kernel, "check_accumulators", layer->parts->values[0],
                   core == &half_threads && accumulators_may_overflow(problem->network, layer));
  emit(kernel, "};\n");
  const int biases = kernel_accumulator_biases(kernel, layer, round_up(layer->result.channels, 8)),
            weights = gemm_weights(kernel, layer, &plan);
  const int64_t neighbours = min64(plan.resident, divide_up(plan.blocks, target->multiprocessors) + 1);
  emit(kernel, "KERNEL(%d, %d) { Gemm<Layer, Settings>::run(a, (const float *)a.p%d, a.p%d); }\n", plan.threads,
       (int)max64(neighbours, fewest_blocks(target)), biases, weights);
}

static void propose_threads(const Problem *problem, Proposals *proposals) {
  propose_with(problem, thread_core(problem), proposals);
}
static void propose_tensors(const Problem *problem, Proposals *proposals) {
  propose_with(problem, tensor_core(problem), proposals);
}
static void generate_threads(const Problem *problem, const void *settings, Kernel *kernel) {
  generate_with(problem, thread_core(problem), settings, kernel);
}
static void generate_tensors(const Problem *problem, const void *settings, Kernel *kernel) {
  generate_with(problem, tensor_core(problem), settings, kernel);
}

const Tactic gemm_tactic = {"gemm", TIER_SIMT, false, propose_threads, generate_threads};
const Tactic mma_tactic = {"mma", TIER_MMA, false, propose_tensors, generate_tensors};

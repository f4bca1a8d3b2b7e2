// The tactic for kernels/patch.cuh.
#include <math.h>
#include <stdio.h>

#include "backends/cuda/compile/tactics/epilogue.h"
#include "backends/cuda/compile/tactics/packing.h"
#include "backends/cuda/compile/tactics/tactic.h"
#include "backends/cuda/executable/weights.h"
#include "base/numbers.h"
#include "base/types.h"

enum { THREADS = 128, MOST_INPUTS = 128, MOST_ACCUMULATORS = 64, MOST_REGISTERS = 200, LOADS_IN_FLIGHT = 12 };

typedef struct PatchSettings {
  int32_t channels, rows, columns;
} PatchSettings;

static int64_t reach(const Window *window, int axis) {
  return (int64_t)(window->size[axis] - 1) * window->dilation[axis] + 1;
}

// With tensor cores, fp16 is the tile tactic's. A pool must see a pixel in every window, as int8 has no infinity.
static bool accepts(const Problem *problem) {
  const Layer *layer = problem->layers;
  const Window *window = &layer->segments[0].window;
  if (layer->kind == LAYER_GEMM || segment_taps(layer->segments) == 1 ||
      (layer->is_fp16 && problem->network->target->tier > TIER_SIMT))
    return false;
  for (int axis = 0; axis < 2 && layer->kind == LAYER_POOL; axis++)
    if (window->dilation[axis] > 1 ||
        segment_greatest_padding(problem->network, layer->segments, axis) >= window->size[axis])
      return false;
  return true;
}

// The pixels under a patch, with those that its windows skip.
static double covered_pixels(const Window *window, const PatchSettings *s) {
  return (double)((s->rows - 1L) * window->stride[0] + reach(window, 0)) *
         (double)((s->columns - 1L) * window->stride[1] + reach(window, 1));
}

static int64_t count_blocks(const Layer *layer, const PatchSettings *s) {
  const ImageShape result = layer->result;
  return divide_up(result.batch * divide_up(result.height, s->rows) * divide_up(result.width, s->columns) *
                       (result.channels / s->channels),
                   THREADS);
}

static void propose_patch(const Problem *problem, PatchSettings s, Proposals *proposals) {
  const double other_registers = 24;                            // for indices and addresses
  const double setup_instructions = 50;                         // to find a thread's place
  const double load_instructions = 2, result_instructions = 4;  // to place and test a pixel of each
  const double int8_conversion = 2.25;  // instructions for an element: a permute, a subtraction and a quarter of an xor
  const Layer *layer = problem->layers;
  const KSegment *segment = layer->segments;
  const Target *target = problem->network->target;
  const int32_t size = (int32_t)type_size(segment->input->type), results = s.rows * s.columns,
                taps = segment_taps(segment);
  if (layer->result.channels % s.channels || s.channels * size < 4 || s.channels * size > 16 ||
      results * s.channels > MOST_ACCUMULATORS || covered_pixels(&segment->window, &s) > MOST_INPUTS)
    return;
  const double loads = fmin(covered_pixels(&segment->window, &s), results * taps),
               weights = layer->kind == LAYER_POOL ? 0 : taps + 1;
  const int32_t registers =
      (int32_t)(other_registers + (weights + results * (1 + epilogue_registers(layer) / 8.0)) * s.channels +
                fmin(loads, LOADS_IN_FLIGHT) * s.channels * size / 4);
  const int32_t resident = registers <= MOST_REGISTERS ? resident_blocks(target, THREADS, registers, 0) : 0;
  if (resident == 0) return;

  const double conversion = size == 4 ? 0 : size == 2 ? 1 : int8_conversion;
  const double instructions = setup_instructions + weights +
                              loads * (load_instructions + s.channels * (conversion + size / 4.0)) +
                              results * (result_instructions + s.channels * (taps + epilogue_instructions(layer)));
  const double cache_cycles = s.channels * (weights + loads * size / 4.0) * THREADS / 32;
  const double blocks = ceil((double)count_blocks(layer, &s) / target->multiprocessors);
  const double chain = CACHE_LATENCY * (1 + ceil(loads / LOADS_IN_FLIGHT)) + LONE_WARP_CYCLES * instructions;
  const double busy =
      overlapped(blocks * overlapped(THREADS * instructions / THREAD_INSTRUCTIONS_PER_CYCLE, cache_cycles),
                 chain * ceil(blocks / resident));
  PROPOSE(proposals, s, STEP_CYCLES + overlapped(busy, traffic_cycles(problem)));
}

static void propose(const Problem *problem, Proposals *proposals) {
  static const int32_t rows[] = {1, 2, 4, 7};
  const ImageShape result = problem->layers->result;
  if (!accepts(problem)) return;
  for (int32_t channels = 1; channels <= 8; channels *= 2)
    for (size_t i = 0; i < COUNT_OF(rows) && rows[i] <= result.height; i++)
      for (int32_t columns = 1; columns <= min64(4, result.width); columns *= 2)
        propose_patch(problem, (PatchSettings){channels, rows[i], columns}, proposals);
}

// The parameters are a row of biases, and then a row of weights for each tap, all as floats.
static int64_t tap_offset(const void *layer, int segment, int64_t tap) {
  (void)segment;
  return (1 + tap) * ((const Layer *)layer)->result.channels;
}

// The kernel multiplies an int8 input as it is, so its scale goes into the weights and its zero point into the bias.
static void fold_quantization(const Layer *layer, float *parameters) {
  const Quantization *input = &layer->segments[0].input->quantization;
  for (int32_t c = 0; c < layer->result.channels; c++) {
    double total = 0;
    for (int64_t tap = 0; tap < segment_taps(layer->segments); tap++)
      total += parameters[tap_offset(layer, 0, tap) + c] = layer_weight(layer, 0, tap, c) * input->scales[0];
    parameters[c] = (float)(parameters[c] - input->zero_point * total);
  }
}

static int add_parameters(Kernel *kernel, const Layer *layer) {
  const bool is_int8 = layer->segments[0].input->type == KILN_INT8;
  const size_t bytes = (size_t)tap_offset(layer, 0, segment_taps(layer->segments)) * sizeof(float);
  Writer literals = {0};
  float *parameters = write_space(&literals, bytes);
  for (int32_t c = 0; parameters && c < layer->result.channels; c++) parameters[c] = layer_bias(layer, c);
  if (parameters && is_int8) fold_quantization(layer, parameters);
  Writer recipe = {.failed = !parameters};
  recipe_add_bytes(&recipe, writer_span(&literals));
  writer_free(&literals);
  if (!is_int8)
    pack_weights(&recipe, layer, &(WeightLayout){layer, tap_offset, filters_in_order, KILN_FLOAT32}, 0,
                 layer->result.channels);
  return kernel_weights(kernel, &recipe, bytes);
}

static void generate(const Problem *problem, const void *settings, Kernel *kernel) {
  const PatchSettings *s = settings;
  const Layer *layer = problem->layers;
  kernel->threads = THREADS;
  SizeTable *sizes = sizes_of(problem->network);
  const ImageSizes result = layer->result.sizes;
  const Size down = size_divide_up(sizes, result.height, s->rows),
             across = size_divide_up(sizes, result.width, s->columns), patches = size_multiply(sizes, down, across);
  const Size threads = size_multiply(sizes, patches, size_multiply(sizes, result.batch, result.channels / s->channels));
  kernel->blocks = size_divide_up(sizes, threads, THREADS);
  snprintf(kernel->tactic, sizeof kernel->tactic, "%dx%dx%d", s->rows, s->columns, s->channels);
  emit(kernel, "#include \"patch.cuh\"\n");
  emit_layer(kernel, problem->network, layer, "Layer", NULL);
  emit(kernel, "struct Grid {\n");
  EMIT_SIZES(kernel, {"down", down}, {"across", across}, {"patches", patches});
  emit(kernel, "};\nKERNEL(%d, 2) { Patch<Layer, Grid, %d, %d, %d, %d>::run(a, ", THREADS, s->channels, s->rows,
       s->columns, layer->kind == LAYER_POOL);
  if (layer->kind == LAYER_POOL) {
    emit(kernel, "nullptr); }\n");
  } else {
    emit(kernel, "(const float *)a.p%d); }\n", add_parameters(kernel, layer));
  }
}

const CudaTactic patch_tactic = {"patch", TIER_SIMT, false, propose, generate};

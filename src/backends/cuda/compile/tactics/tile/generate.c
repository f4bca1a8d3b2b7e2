// The tactic for kernels/tile.cuh: prints a plan as a kernel.
#include <stdio.h>

#include "backends/cuda/compile/input_checks.h"
#include "backends/cuda/compile/tactics/epilogue.h"
#include "backends/cuda/compile/tactics/range_checks.h"
#include "backends/cuda/compile/tactics/tile/plan.h"
#include "base/numbers.h"

typedef struct TilePrinter {
  Kernel *kernel;
  const TilePlan *plan;
  const TileStage *stage;
} TilePrinter;

static Size shift_of(const Kernel *kernel, const RegionShift *shift) {
  SizeTable *sizes = sizes_of(kernel->network);
  Size total = 0;
  for (int i = 0; i < MAX_SHIFTS; i++)
    total = size_add(sizes, total, size_multiply(sizes, shift->paddings[i], shift->factors[i]));
  return total;
}

static void emit_box(Kernel *kernel, const Region *region) {
  const TileExtent *y = &region->axes[0], *x = &region->axes[1];
  emit(kernel, "  struct Shift {\n");
  EMIT_SIZES(kernel, {"up", shift_of(kernel, &region->shifts[0])}, {"left", shift_of(kernel, &region->shifts[1])});
  emit(kernel, "  };\n  typedef ::Box<Grid, Shift, %d, %d, %d, %d, %d, %d, %d, %d> Box;\n", y->count, x->count,
       region->padded_channels, !region->whole, y->low + y->first, x->low + x->first, y->scale, x->scale);
}

static void emit_view(Kernel *kernel, const TilePlan *plan, const BufferAccess *access) {
  const SharedBuffer *buffer = &plan->buffers[access->buffer];
  const TileExtent *axes = buffer->region.axes;
  const int32_t skipped =
      (access->low[0] - axes[0].low) * buffer->row_pitch + (access->low[1] - axes[1].low) * buffer->pitch;
  emit(kernel, "::BufferView<%d, %d, %d, %d, %d, %d, %d, %d>", buffer->offset + 2 * skipped,
       axes[0].size * buffer->row_pitch, buffer->row_pitch, buffer->pitch, access->stride[0], access->stride[1],
       buffer->region.whole, buffer->window_row);
}

// The view of whatever fills the buffer.
static void emit_own_view(Kernel *kernel, const TilePlan *plan, const SharedBuffer *buffer) {
  const TileExtent *axes = buffer->region.axes;
  emit_view(kernel, plan,
            &(BufferAccess){
                (int32_t)(buffer - plan->buffers), {axes[0].low + axes[0].first, axes[1].low + axes[1].first}, {1, 1}});
}

static void emit_load(Kernel *kernel, const TilePlan *plan, const SharedBuffer *buffer) {
  const Network *network = plan->problem->network;
  SizeTable *sizes = sizes_of(network);
  const ImageSizes image = image_of(network, buffer->node).sizes;
  const Size pitch = placement_of(network, buffer->source)->pitch, row = size_multiply(sizes, pitch, image.width);
  emit(kernel, "struct Load%d {\n  enum { FILTERS = %d, COLUMN_STRIDE = %d };\n", (int)(buffer - plan->buffers),
       (int)image.channels, (int)(pitch * buffer->step[1]));
  EMIT_SIZES(kernel, {"batch", image.batch},
             {"height", size_divide_up(sizes, size_subtract(sizes, image.height, buffer->start[0]), buffer->step[0])},
             {"width", size_divide_up(sizes, size_subtract(sizes, image.width, buffer->start[1]), buffer->step[1])},
             {"start", size_add(sizes, size_multiply(sizes, row, buffer->start[0]), buffer->start[1] * pitch)},
             {"image_stride", size_multiply(sizes, row, image.height)},
             {"row_stride", size_multiply(sizes, row, buffer->step[0])});
  emit(kernel, "  static constexpr u32 FILL = %s;\n",
       buffer->fill == FILL_MINUS_INFINITY ? "MINUS_INFINITY_HALF2" : "0");
  const int32_t zero = buffer->node->quantization.zero_point;
  emit(kernel, "  enum { ZERO_POINT = %d };\n  static DEVICE float to_shared(float x) { return ",
       buffer->source->type == KILN_INT8 ? zero : 0);
  if (buffer->source != buffer->node)
    emit(kernel, "fake_quantize<%d>(x, %s, FP16_DENORM_MIN); }\n", zero, inverse_scale_text(buffer->node).text);
  else
    emit(kernel, buffer->node->type == KILN_INT8 ? "(x - ZERO_POINT) * FP16_DENORM_MIN; }\n" : "x; }\n");
  emit(kernel, "  enum { CHECKED = %d };\n", input_may_overflow(plan->problem->network, buffer->node));
  emit_box(kernel, &buffer->region);
  emit(kernel, "  typedef ");
  emit_own_view(kernel, plan, buffer);
  emit(kernel, " BufferView;\n};\n");
}

static bool is_in_shared(void *user, const Node *node) {
  const TilePrinter *printer = user;
  const Layer *layer = printer->stage->layer;
  for (const LayerPart *part = layer->parts; part < layer->parts + layer->part_count; part++)
    for (int i = 0; i < part->operand_count; i++)
      if (part->operands[i].source == node)
        return part->operands[i].kind == OPERAND_CHANNELS ||
               (layer->part_count == 1 && printer->stage->operands[i].buffer != NO_BUFFER);
  return node == layer->segments[0].input || node == layer->segments[layer->segment_count - 1].input ||
         tile_buffer_of(printer->plan, node);
}

static void emit_read(void *user, const LayerPart *part, const EpilogueOperand *operand) {
  const TilePrinter *printer = user;
  const TileStage *stage = printer->stage;
  if (operand->kind == OPERAND_CHANNELS) {
    emit(printer->kernel, "load<N>((const float *)(at.parameters + %d) + at.box_channel)",
         stage->constants + 4 * stage->padded_filters * constants_before(stage->layer, operand));
    return;
  }
  emit(printer->kernel, "load<N>(");
  emit_view(printer->kernel, printer->plan, &stage->operands[operand - part->operands]);
  emit(printer->kernel, "::at(at))");
}

static void emit_write(void *user, const Node *node, const char *value) {
  const TilePrinter *printer = user;
  emit(printer->kernel, "      store_shared<N, FILTERS>(");
  emit_own_view(printer->kernel, printer->plan, tile_buffer_of(printer->plan, node));
  if (node->type == KILN_INT8) {
    emit(printer->kernel, "::at(at), at.channel, clamp_to_int8<%d>(%s));\n", node->quantization.zero_point, value);
  } else {
    emit(printer->kernel, "::at(at), at.channel, %s);\n", value);
  }
}

static bool multiplies_in_fp16(const Layer *layer) { return layer->kind == LAYER_DEPTHWISE && layer->is_fp16; }
static bool accumulates_in_fp16(const Layer *layer) {
  return multiplies_in_fp16(layer) && segment_taps(layer->segments) <= MOST_FP16_TAPS;
}

// The buffer that takes the layer's accumulators unchanged, if nothing is to be done to them and no one else reads
// them.
static const SharedBuffer *buffer_for_accumulators(const TilePlan *plan, const Layer *layer) {
  const LayerPart *part = layer->parts;
  const Node *anchor = part->values[0];
  const bool is_bare =
      layer->part_count == 1 && part->value_count == 1 && anchor->input_count == 2 && part->filters % 8 == 0;
  return is_bare && anchor->type == KILN_FLOAT16 && anchor != problem_exposed_value(plan->problem)
             ? tile_buffer_of(plan, anchor)
             : NULL;
}

static void emit_stage(Kernel *kernel, const TilePlan *plan, int index) {
  const TileStage *stage = &plan->stages[index];
  const Arrangement *a = &stage->arrangement;
  TilePrinter printer = {kernel, plan, stage};
  char name[24];
  snprintf(name, sizeof name, "Layer%d", index);
  emit_layer(kernel, plan->problem->network, stage->layer, name,
             &(SharedTensors){&printer, is_in_shared, emit_read, emit_write, FP16_DENORM_MIN,
                              problem_exposed_value(plan->problem), accumulates_in_fp16(stage->layer)});
  emit(kernel, "struct Stage%d {\n  typedef %s Layer;\n", index, name);
  emit_box(kernel, &stage->region);
  for (int i = 0; i < MAX_SEGMENTS; i++) {
    emit(kernel, "  typedef ");
    emit_view(kernel, plan, &stage->segments[i < stage->layer->segment_count ? i : 0]);
    emit(kernel, i ? " Second;\n" : " First;\n");
  }
  emit(kernel, "  enum { BIAS = %d, SCALES = %d, WEIGHTS = %d, ", stage->bias, stage->scales, stage->weights);
  if (stage->layer->kind == LAYER_GEMM) {
    emit(kernel, "MMAS_M = %d, MMAS_N = %d, TILES_N_PER_ITEM = %d, SPLIT_K = %d, PARTIALS = %d };\n", a->mmas_m,
         a->mmas_n, a->tiles_n_per_item, a->split_k, stage->partials);
  } else {
    const SharedBuffer *result = accumulates_in_fp16(stage->layer) ? buffer_for_accumulators(plan, stage->layer) : NULL;
    emit(kernel,
         "WIDTH = %d, RUN = %d, SPLIT_K = %d, CHECKS_ACCUMULATORS = %d, STORES_ACCUMULATORS = %d };\n  typedef ",
         a->width, a->run, a->split_k,
         multiplies_in_fp16(stage->layer) && accumulators_may_overflow(plan->problem->network, stage->layer),
         result != NULL);
    if (result) emit_own_view(kernel, plan, result);
    emit(kernel, "%s Result;\n", result ? "" : "First");
  }
  emit(kernel, "  template <int N> static DEVICE void pad(const BoxCoord &at) {\n");
  for (const SharedBuffer *buffer = plan->buffers; buffer < plan->buffers + plan->buffer_count; buffer++) {
    if (buffer->writer != index || buffer->fill == FILL_ANY) continue;
    emit(kernel, "    store<N>(");
    emit_own_view(kernel, plan, buffer);
    emit(kernel, "::at(at), splat<N>(%s));\n",
         buffer->fill == FILL_MINUS_INFINITY ? "__uint_as_float(0xff800000u)" : "0");
  }
  emit(kernel, "  }\n};\n");
}

// Working out addresses beside the previous kernel takes registers, and needs such a kernel.
static bool starts_early(const TilePlan *plan) {
  const Network *network = plan->problem->network;
  return plan->blocks <= 4 * (int64_t)network->target->multiprocessors &&
         placement_of(network, plan->problem->layers->segments->input)->owner->op != OP_INPUT;
}

static void emit_body(Kernel *kernel, const TilePlan *plan) {
  emit(kernel,
       "  u32 amax = 0;\n  const Tile tile = tile_prologue<Grid>(a, a.p%d, &amax);\n  after_inputs<%d>(a, [&] {\n",
       tile_add_parameters(plan, kernel), starts_early(plan));
  for (int i = plan->buffer_count - 1; i >= 0; i--) {
    const Node *node = plan->buffers[i].source;
    if (plan->buffers[i].writer != LOADED) continue;
    emit(kernel, "  load_%s<Grid, Load%d>(tile, a.p%d", is_loaded_in_vectors(node) ? "vectors" : "elements", i,
         kernel_read(kernel, node));
    const Node *input = ranged_input_of(plan->problem->network, node);
    if (input) {
      emit(kernel, ", a.p%d, [](float x) { return ", kernel_check(kernel, CHECK_INPUT_RANGE, input));
      emit_leaves_range(kernel, input, "x");
      emit(kernel, "; }");
    }
    emit(kernel, ");\n");
  }
  emit(kernel, "  cp_async_wait_all();\n");
  for (int i = 0; i < plan->stage_count; i++) {
    const TileExtent *y = &plan->stages[i].region.axes[0], *x = &plan->stages[i].region.axes[1];
    const LayerKind kind = plan->stages[i].layer->kind;
    emit(kernel, "  __syncthreads();\n");
    if (y->count < y->size || x->count < x->size)
      emit(kernel, "  pad_border<Grid, Stage%d, %d, %d, %d, %d>(tile);\n", i, y->first, y->size - y->first - y->count,
           x->first, x->size - x->first - x->count);
    if (kind == LAYER_GEMM) {
      emit(kernel, "  GemmStage<Grid, Stage%d>::run(a, tile);\n", i);
    } else {
      emit(kernel, "  WindowStage<Grid, Stage%d, %d>::run(a, tile);\n", i, kind == LAYER_POOL);
    }
  }
}

static void lay_out_grid(Kernel *kernel, const TilePlan *plan) {
  const TileSettings *settings = &plan->settings;
  SizeTable *sizes = sizes_of(plan->problem->network);
  const ImageSizes result = plan->stages[plan->stage_count - 1].layer->result.sizes;
  const Size down = size_divide_up(sizes, result.height, settings->rows),
             across = size_divide_up(sizes, result.width, settings->columns),
             in_image = size_multiply(sizes, down, across),
             in_all = size_multiply(sizes, in_image, size_divide_up(sizes, result.batch, settings->images));
  kernel->blocks = size_multiply(sizes, in_all, plan->channel_slices);
  emit(kernel, "struct Grid {\n  enum { THREADS = %d, IMAGES = %d, CHANNEL_SLICES = %d, SLICE_CHANNELS = %d };\n",
       settings->threads, settings->images, plan->channel_slices, settings->channels);
  EMIT_SIZES(kernel, {"tiles_y", down}, {"tiles_x", across}, {"image_tiles", in_image}, {"spatial_tiles", in_all});
  emit(kernel, "  enum { WHOLE_BYTES = %d, SLICE_BYTES = %d, RESIDENT = %d, PARAMETERS = %d };\n};\n",
       (int)plan->whole_bytes, (int)plan->slice_bytes, settings->resident, plan->parameters);
}

static void generate(const Problem *problem, const void *chosen, Kernel *kernel) {
  const TileSettings *settings = chosen;
  TilePlan plan;
  kernel->failed |= !tile_plan_regions(problem, settings, &plan);
  if (!kernel->failed) tile_arrange(&plan);
  kernel->failed = kernel->failed || !tile_plan_memory(&plan);
  if (kernel->failed) return;

  kernel->threads = settings->threads;
  kernel->shared_bytes = plan.shared_bytes;
  snprintf(kernel->tactic, sizeof kernel->tactic, "%dx%dx%dx%d %d threads%s", settings->images, settings->rows,
           settings->columns, settings->channels, settings->threads, settings->resident ? ", resident" : "");

  emit(kernel, "#include \"tile_windows.cuh\"\n");
  lay_out_grid(kernel, &plan);
  for (int i = 0; i < plan.buffer_count; i++)
    if (plan.buffers[i].writer == LOADED) emit_load(kernel, &plan, &plan.buffers[i]);
  for (int i = 0; i < plan.stage_count; i++) emit_stage(kernel, &plan, i);
  // Registers are capped so that there is room for this kernel's other blocks, or else for the next kernel's.
  const Target *target = problem->network->target;
  const int64_t wanted = divide_up(plan.blocks, target->multiprocessors) + 1;
  const int64_t occupancy =
      min64(resident_blocks(target, settings->threads, tile_registers(&plan), plan.shared_bytes), wanted);
  emit(kernel, "KERNEL(%d, %d) {\n", settings->threads, (int)max64(occupancy, 1));
  emit_body(kernel, &plan);
  emit(kernel, "  });\n");
  bool has_fp16 = false;
  for (int i = 0; i < plan.stage_count; i++) has_fp16 |= plan.stages[i].layer->is_fp16;
  if (has_fp16)  // where no value needed a check, the compiler knows that the amax is still zero
    emit(kernel, "  fail_check_if(amax && has_infinite_half(amax), a.p%d);\n",
         kernel_check(kernel, CHECK_FP16_RANGE, part_result(plan.stages[plan.stage_count - 1].layer->parts)));
  emit(kernel, "}\n");
}

const CudaTactic tile_tactic = {"tile", TIER_MMA, true, tile_propose, generate};

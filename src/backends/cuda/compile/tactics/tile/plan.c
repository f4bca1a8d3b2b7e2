// Works out a tile kernel's regions and lays out its memory.
#include "backends/cuda/compile/tactics/tile/plan.h"

#include "base/numbers.h"
#include "lower/memory_planner.h"

enum { LARGEST_EXTENT = 4096, MOST_WINDOW_TAPS = 256, LARGEST_PARAMETERS = 1 << 30 };

static int writer_of(const TilePlan *plan, const Node *node) {
  const int stage = problem_writer(plan->problem, node) - (plan->problem->layer_count - plan->stage_count);
  return stage < 0 ? LOADED : stage;
}

const SharedBuffer *tile_buffer_of(const TilePlan *plan, const Node *value) {
  for (const SharedBuffer *buffer = plan->buffers; buffer < plan->buffers + plan->buffer_count; buffer++)
    if (buffer->node == value && buffer->writer != LOADED) return buffer;
  return NULL;
}

int32_t constants_before(const Layer *layer, const EpilogueOperand *operand) {
  int32_t count = 0;
  for (const LayerPart *part = layer->parts; part < layer->parts + layer->part_count; part++) {
    for (int i = 0; i < part->operand_count; i++) {
      if (&part->operands[i] == operand) return count;
      count += part->operands[i].kind == OPERAND_CHANNELS;
    }
  }
  return count;
}

static SharedBuffer *buffer_like(TilePlan *plan, const SharedBuffer *wanted) {
  for (SharedBuffer *buffer = plan->buffers; buffer < plan->buffers + plan->buffer_count; buffer++)
    if (buffer->node == wanted->node && !memcmp(buffer->start, wanted->start, sizeof buffer->start) &&
        !memcmp(buffer->step, wanted->step, sizeof buffer->step))
      return buffer;
  if (plan->buffer_count == MAX_BUFFERS) return NULL;
  plan->buffers[plan->buffer_count] = *wanted;
  return &plan->buffers[plan->buffer_count++];
}

static bool widen(Region *region, int axis, int64_t scale, int64_t low, int64_t size) {
  TileExtent *extent = &region->axes[axis];
  if (region->known && extent->scale != scale) return false;
  const int64_t end = region->known ? max64(low + size, extent->low + extent->size) : low + size;
  if (region->known) low = min64(low, extent->low);
  if (end - low > LARGEST_EXTENT || scale > INT32_MAX / 2 || low < INT32_MIN / 2) return false;
  *extent = (TileExtent){(int32_t)scale, (int32_t)low, (int32_t)(end - low), 0, (int32_t)(end - low)};
  return true;
}

// All that read a region must move it alike.
static bool pass_shift_on(RegionShift shift, const Window *window, int axis, Region *region) {
  int count = 0;
  for (; count < MAX_SHIFTS && shift.factors[count]; count++)
    if (__builtin_mul_overflow(shift.factors[count], window->stride[axis], &shift.factors[count])) return false;
  if (size_is_free(window->before[axis])) {
    if (count == MAX_SHIFTS) return false;
    shift.paddings[count] = window->before[axis];
    shift.factors[count] = 1;
  }
  if (!region->known) region->shifts[axis] = shift;
  return !memcmp(&region->shifts[axis], &shift, sizeof shift);
}

static Fill fill_needed(const Layer *layer, const Window *window, bool is_gemm, int32_t channels) {
  bool padded = false;
  for (int i = 0; i < 2; i++) padded |= window->before[i] > 0 || size_is_free(window->before[i]) || window->after[i];
  if (padded && layer->kind == LAYER_POOL && layer->reduction == REDUCE_MAX) return FILL_MINUS_INFINITY;
  return padded || (is_gemm && channels % 8) ? FILL_ZERO : FILL_ANY;
}

// Elements are read in aligned pairs. A long run is rounded up to what four lanes read, which makes addresses constant.
static void keep_few_channels(SharedBuffer *buffer, const Window *window, int32_t channels) {
  buffer->pitch = channels + (channels % 2 && window->stride[1] % 2);
  const int64_t elements = min64((int64_t)window->size[1] * buffer->pitch, LARGEST_EXTENT * 4);
  buffer->window_row = (int32_t)round_up(elements, elements > 16 ? 8 : 2);
}

// Records that a stage reads a tensor through a window. Negative padding skips pixels.
static bool require(TilePlan *plan, int reader, const Node *node, Window window, bool is_gemm, BufferAccess *access) {
  const TileStage *stage = &plan->stages[reader];
  const int32_t channels = (int32_t)shape_last(&node->shape);

  const Layer *first = plan->problem->layers;
  const bool rounded = plan->stages[0].layer != first && node == part_result(first->parts);
  SharedBuffer wanted = {node, rounded ? first->segments[0].input : node, writer_of(plan, node), reader,
                         .step = {1, 1}};
  if (wanted.writer != LOADED &&
      (node->type == KILN_FLOAT32 ||
       !image_equal(image_of(plan->problem->network, node), plan->stages[wanted.writer].layer->result)))
    return false;
  for (int i = 0; i < 2 && wanted.writer == LOADED; i++) {
    if (window.size[i] > 1 || window.before[i] > 0 || size_is_free(window.before[i]) || window.after[i]) continue;
    wanted.start[i] = -window.before[i];
    wanted.step[i] = window.stride[i];
    window.before[i] = 0;
    window.stride[i] = 1;
  }
  const int32_t known_buffers = plan->buffer_count;
  SharedBuffer *buffer = buffer_like(plan, &wanted);
  const Fill fill = fill_needed(stage->layer, &window, is_gemm, channels);
  if (!buffer || (fill != FILL_ANY && buffer->fill != FILL_ANY && fill != buffer->fill)) return false;
  if (fill != FILL_ANY) buffer->fill = fill;
  const bool only_reader = plan->buffer_count > known_buffers;
  buffer->window_row = 0;
  if (only_reader && is_gemm && buffer->writer == LOADED && channels <= 4 && window.dilation[1] == 1)
    keep_few_channels(buffer, &window, channels);
  buffer->staggered |= is_gemm || most_pool_split_k(stage->layer) > 1;

  Region *region = buffer->writer == LOADED ? &buffer->region : &plan->stages[buffer->writer].region;
  access->buffer = (int32_t)(buffer - plan->buffers);
  for (int i = 0; i < 2; i++) {
    const TileExtent *own = &stage->region.axes[i];
    if (!pass_shift_on(stage->region.shifts[i], &window, i, region)) return false;
    const int64_t stride = window.stride[i],
                  low = (own->low + own->first) * stride - (size_is_free(window.before[i]) ? 0 : window.before[i]);
    if (!widen(region, i, own->scale * stride, low,
               (own->count - 1) * stride + (int64_t)(window.size[i] - 1) * window.dilation[i] + 1))
      return false;
    access->low[i] = (int32_t)low;
    access->stride[i] = window.stride[i];
  }
  region->known = true;
  region->whole |= is_gemm || stage->region.whole;
  return true;
}

static bool require_operand(TilePlan *plan, int reader, const EpilogueOperand *operand, BufferAccess *access) {
  const Layer *layer = plan->stages[reader].layer;
  access->buffer = NO_BUFFER;
  if (operand->kind == OPERAND_TENSOR && operand->source->type != KILN_FLOAT32 && layer->part_count == 1) {
    const Window window = {
        {1, 1}, {operand->step[0], operand->step[1]}, {1, 1}, {-operand->start[0], -operand->start[1]}};
    return require(plan, reader, operand->source, window, false, access);
  }
  // The epilogue reads anything else from global memory, so the block must not be holding it.
  return writer_of(plan, operand->source) == LOADED && operand->source != layer->segments[0].input &&
         operand->source != layer->segments[layer->segment_count - 1].input;
}

static int32_t buffer_channels(const TilePlan *plan, const Region *region, int32_t channels) {
  return region->whole ? (int32_t)round_up(channels, 8) : plan->settings.channels;
}

static bool plan_stage(TilePlan *plan, int index) {
  TileStage *stage = &plan->stages[index];
  const Layer *layer = stage->layer;
  const bool is_gemm = layer->kind == LAYER_GEMM;
  if (!stage->region.known || !(layer->is_fp16 || layer->is_int8) ||
      (layer->part_count > 1 && index + 1 < plan->stage_count))
    return false;
  if (is_gemm ? layer->segments[0].groups > 1 : segment_taps(&layer->segments[0]) > MOST_WINDOW_TAPS) return false;
  for (int i = 0; i < 2; i++) {
    TileExtent *extent = &stage->region.axes[i];
    if (!plan->spans[i]) continue;
    extent->first = (int32_t)max64(-extent->low, 0);
    extent->count =
        (int32_t)min64(extent->size, (i ? layer->result.width : layer->result.height) - extent->low) - extent->first;
    if (extent->count < 1) return false;
  }
  stage->region.padded_channels = buffer_channels(plan, &stage->region, layer->result.channels);
  for (int i = 0; i < layer->segment_count; i++)
    if (!require(plan, index, layer->segments[i].input, layer->segments[i].window, is_gemm, &stage->segments[i]))
      return false;
  for (const LayerPart *part = layer->parts + layer->part_count; part-- > layer->parts;)
    for (int i = 0; i < part->operand_count; i++)
      if (!require_operand(plan, index, &part->operands[i], &stage->operands[i])) return false;
  return true;
}

static int64_t buffer_bytes(const TilePlan *plan, const SharedBuffer *buffer) {
  return 2 * (int64_t)plan->settings.images * buffer->region.axes[0].size * buffer->row_pitch;
}

static bool shape_buffer(const TilePlan *plan, SharedBuffer *buffer) {
  const int32_t channels = (int32_t)shape_last(&buffer->node->shape);
  Region *region = &buffer->region;
  if (buffer->writer != LOADED) {
    *region = plan->stages[buffer->writer].region;
    buffer->staggered |= plan->stages[buffer->writer].layer->kind == LAYER_GEMM;
  }
  if (buffer->window_row) {
    // The padding of a run meets zero weights, so it must be there and finite; and rows must start at a pair.
    region->padded_channels = buffer->pitch;
    region->axes[1].size += buffer->window_row > 16 ? (int32_t)divide_up(7, buffer->pitch) : 0;
    region->axes[1].size += region->axes[1].size * buffer->pitch % 2;
    region->axes[1].count = region->axes[1].size;
  } else {
    // An odd number of 16-byte vectors from pixel to pixel puts eight neighbours in different banks.
    region->padded_channels = buffer_channels(plan, region, channels);
    buffer->pitch = region->padded_channels + (buffer->staggered && region->padded_channels % 16 == 0 ? 8 : 0);
  }
  const int64_t row_pitch = (int64_t)region->axes[1].size * buffer->pitch,
                room = plan->problem->network->target->block_shared_bytes;
  buffer->row_pitch = (int32_t)min64(row_pitch, room);
  return buffer_bytes(plan, buffer) <= room;
}

static bool has_free_side(const Problem *problem, int axis) {
  bool found = false;
  for (int i = 0; i < problem->layer_count; i++) found |= size_is_free(image_side(problem->layers[i].result, axis));
  return found;
}

bool tile_plan_regions(const Problem *problem, const TileSettings *settings, TilePlan *plan) {
  const ImageShape result = problem->layers[problem->layer_count - 1].result;
  plan->problem = problem;
  plan->settings = *settings;
  plan->stage_count = problem_stages(problem);
  plan->buffer_count = 0;
  if (plan->stage_count > MAX_STAGES || settings->images < 1 || settings->rows < 1 || settings->columns < 1 ||
      settings->channels < 8)
    return false;
  plan->tiles[0] = (int32_t)divide_up(result.height, settings->rows);
  plan->tiles[1] = (int32_t)divide_up(result.width, settings->columns);
  for (int i = 0; i < 2; i++) plan->spans[i] = plan->tiles[i] == 1 && !has_free_side(problem, i);
  plan->channel_slices = (int32_t)divide_up(result.channels, settings->channels);
  plan->blocks = divide_up(result.batch, settings->images) * plan->tiles[0] * plan->tiles[1] * plan->channel_slices;
  for (int i = 0; i < plan->stage_count; i++) {
    plan->stages[i].layer = &problem->layers[problem->layer_count - plan->stage_count + i];
    plan->stages[i].region = (Region){0};
  }
  Region *last = &plan->stages[plan->stage_count - 1].region;
  widen(last, 0, plan->spans[0] ? 0 : settings->rows, 0, settings->rows);
  widen(last, 1, plan->spans[1] ? 0 : settings->columns, 0, settings->columns);
  last->known = true;
  last->whole = plan->channel_slices == 1;
  for (int i = plan->stage_count - 1; i >= 0; i--)
    if (!plan_stage(plan, i)) return false;
  for (int i = 0; i < plan->buffer_count; i++)
    if (!shape_buffer(plan, &plan->buffers[i])) return false;

  for (TileStage *stage = plan->stages; stage < plan->stages + plan->stage_count; stage++) {
    stage->steps[1] = 0;
    for (int i = 0; i < stage->layer->segment_count; i++) {
      const KSegment *segment = &stage->layer->segments[i];
      const SharedBuffer *input = &plan->buffers[stage->segments[i].buffer];
      const int64_t row =
          input->window_row ? input->window_row : (int64_t)segment->window.size[1] * input->region.padded_channels;
      stage->steps[i] = (int32_t)divide_up(segment->window.size[0] * row, 16);
    }
  }
  return true;
}

static bool lay_out_parameters(TilePlan *plan, TileStage *stage) {
  const Layer *layer = stage->layer;
  int64_t *end = stage->region.whole ? &plan->whole_bytes : &plan->slice_bytes;
  const int64_t filters = layer->kind == LAYER_GEMM
                              ? round_up(stage->region.padded_channels, (int64_t)8 * stage->arrangement.mmas_n)
                              : stage->region.padded_channels;
  const int64_t depth = layer->kind == LAYER_GEMM ? 16 * ((int64_t)stage->steps[0] + stage->steps[1])
                        : layer->is_int8          ? 2 * int8_filter_words(&layer->segments[0].window)
                                                  : segment_taps(&layer->segments[0]);
  stage->padded_filters = (int32_t)filters;
  stage->bias = (int32_t)*end;
  if (layer->kind != LAYER_POOL) *end += 4 * filters;
  stage->scales = (int32_t)*end;
  if (layer->is_int8) *end += 4 * filters;
  stage->constants = (int32_t)*end;
  *end += 4 * filters * constants_before(layer, NULL);
  stage->weights = (int32_t)*end;
  if (layer->kind != LAYER_POOL) *end += 2 * filters * depth;
  return *end < LARGEST_PARAMETERS;
}

bool tile_plan_memory(TilePlan *plan) {
  Lifetime lifetimes[MAX_BUFFERS + MAX_STAGES], *partials = lifetimes + plan->buffer_count;
  plan->whole_bytes = plan->slice_bytes = 0;
  for (int i = 0; i < plan->buffer_count; i++) {
    const SharedBuffer *buffer = &plan->buffers[i];
    lifetimes[i] =
        (Lifetime){(size_t)buffer_bytes(plan, buffer), (int32_t)max64(buffer->writer, 0), buffer->last_reader};
  }
  for (int i = 0; i < plan->stage_count; i++) {
    TileStage *stage = &plan->stages[i];
    if (!lay_out_parameters(plan, stage)) return false;
    const bool is_split = stage->layer->kind == LAYER_GEMM && stage->arrangement.split_k > 1;
    const size_t split_k = is_split ? (size_t)stage->arrangement.split_k : 0;
    partials[i] = (Lifetime){
        4 * split_k * (size_t)region_pixels(plan, &stage->region) * (size_t)(stage->padded_filters + 8), i, i};
  }
  size_t bytes;
  if (plan_memory(lifetimes, (size_t)plan->buffer_count + (size_t)plan->stage_count, 16, &bytes) != KILN_OK)
    return false;
  const int64_t parameters = round_up((int64_t)bytes, 128);
  const int64_t total = parameters + (plan->settings.resident ? plan->whole_bytes + plan->slice_bytes : 0);
  if (total > plan->problem->network->target->block_shared_bytes) return false;
  for (int i = 0; i < plan->buffer_count; i++) plan->buffers[i].offset = (int32_t)lifetimes[i].offset;
  for (int i = 0; i < plan->stage_count; i++) plan->stages[i].partials = (int32_t)partials[i].offset;
  plan->parameters = (int32_t)parameters;
  plan->shared_bytes = (int32_t)total;
  return true;
}

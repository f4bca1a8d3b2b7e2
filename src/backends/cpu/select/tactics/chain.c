// Chains of layers. The last layer asks the one before it for the rows that it needs, which asks in its turn, and each
// keeps only its latest rows, in a ring. Threads take bands of the last layer's rows and never wait for each other: the
// few rows that two bands both need are computed twice. A layer on its own is a chain of one.
#include <stdlib.h>

#include "backends/cpu/select/tactics/layer.h"
#include "base/types.h"

// The share of a chain's work that its threads may do twice.
#define MAX_REPEATED_WORK 0.04

static int32_t strip_rows_in_chain(const CpuLayer *layer) {
  return (int32_t)round_up(layer->least_rows, layer->row_multiple);
}

// The rows that a strip of `reader` needs, and room for the producer to finish its own last strip.
static int32_t ring_rows_between(const CpuLayer *producer, const CpuLayer *reader) {
  const Window *window = &reader->shape.window;
  const int64_t strip = strip_rows_in_chain(producer);
  const int64_t needed = (int64_t)(strip_rows_in_chain(reader) - 1) * window->stride[0] + window_extent(window, 0);
  const bool in_step = window_is_pointwise(window) && needed % strip == 0;
  return (int32_t)round_up(min64(in_step ? needed : needed + strip - 1, producer->shape.out_height), strip);
}

static size_t ring_bytes(const Step *step, int64_t rows) {
  const Convolution *shape = &step->layer->shape;
  const int64_t bytes = rows * shape->out_width * shape->filters * (int64_t)type_size(step->output.node->type);
  return (size_t)round_up(bytes, CPU_ALIGNMENT);
}

typedef struct ChainCost {
  int32_t length;
  size_t bytes;                    // of weights and rings, which every strip touches
  double cycles, repeated_cycles;  // the second for each boundary between bands
} ChainCost;

static ChainCost chain_cost(const Step *last) {
  ChainCost cost = {0};
  int64_t overlap = 0;  // rows of this layer's output that both bands need
  for (const Step *step = last; step; step = step->layer->producer) {
    const CpuLayer *layer = step->layer;
    cost.length++;
    cost.bytes += layer->weight_bytes;
    if (layer->producer) cost.bytes += ring_bytes(layer->producer, ring_rows_between(layer->producer->layer, layer));
    cost.cycles += layer->cycles;
    cost.repeated_cycles += layer->cycles * (double)round_up(overlap, layer->row_multiple) / layer->shape.out_height;
    overlap = max64(0, (overlap - 1) * layer->shape.window.stride[0] + window_extent(&layer->shape.window, 0));
  }
  return cost;
}

static bool can_chain(const Step *producer, const Step *step) {
  if (!producer || !producer->layer || producer->output.node->uses != 1) return false;
  const Convolution *from = &producer->layer->shape, *to = &step->layer->shape;
  return from->batch == to->batch && from->out_height == to->height && from->out_width == to->width;
}

// A link pays when a thread's share of the tensor would not stay in its cache, and the whole chain does.
static bool is_worth_chaining(const Planner *planner, const Step *step) {
  const CpuLayer *layer = step->layer;
  const size_t cache = planner->settings->cache_bytes;
  const ChainCost cost = chain_cost(step);
  if (cost.length > MAX_CHAIN || planner->settings->chaining == CHAIN_ALWAYS) return cost.length <= MAX_CHAIN;
  const int64_t bands = divide_up(planner_parts(planner, cost.cycles), layer->shape.batch);
  const int64_t units = divide_up(layer->shape.out_height, layer->row_multiple);
  const double waiting = cost.cycles * (double)(round_up(units, bands) - units) / (double)units;
  return cost.bytes <= cache * 5 / 8 && ring_bytes(layer->producer, layer->shape.height / bands) >= cache * 5 / 8 &&
         cost.repeated_cycles * (double)(bands - 1) + waiting <= cost.cycles * MAX_REPEATED_WORK;
}

void cpu_chain_layers(const Planner *planner) {
  for (size_t i = 0; planner->settings->chaining != CHAIN_NEVER && i < planner->schedule->steps.count; i++) {
    Step *step = planner->schedule->steps.items[i];
    CpuLayer *layer = step->layer;
    if (!layer || !can_chain(planner->step_of[layer->shape.input->index], step)) continue;
    layer->producer = planner->step_of[layer->shape.input->index];
    if (!is_worth_chaining(planner, step)) {
      layer->producer = NULL;
      continue;
    }
    layer->producer->layer->ring_rows = ring_rows_between(layer->producer->layer, layer);
    layer->strip_rows = strip_rows_in_chain(layer);
    layer->producer->layer->strip_rows = strip_rows_in_chain(layer->producer->layer);
    for (Step *link = layer->producer; link; link = link->layer->producer) link->chain_end = step;
  }
}

static int ascending(const void *a, const void *b) { return *(const int32_t *)a - *(const int32_t *)b; }

// A thread's scratch holds the room that any one layer needs, and then the rings.
kiln_status cpu_chain_prepare(Planner *planner, Step *step) {
  CpuLayer *layer = step->layer;
  if (layer->staged) {
    layer->stage_offset = (size_t)round_up((int64_t)step->scratch_bytes, CPU_ALIGNMENT);
    step->scratch_bytes = layer->stage_offset + ring_bytes(step, layer->strip_rows) * sizeof(float);
  }
  if (step->chain_end) step->phases = 0;
  if (step->chain_end || !step->layer->producer) return KILN_OK;
  for (const Step *link = step->layer->producer; link; link = link->layer->producer)
    if (link->scratch_bytes > step->scratch_bytes) step->scratch_bytes = link->scratch_bytes;
  step->scratch_bytes = (size_t)round_up((int64_t)step->scratch_bytes, CPU_ALIGNMENT);
  for (const Step *link = step->layer->producer; link; link = link->layer->producer) {
    link->layer->ring_offset = step->scratch_bytes;
    step->scratch_bytes += ring_bytes(link, link->layer->ring_rows);
    step->name = arena_printf(&planner->program->arena, "%s + %s", link->name, step->name);
    if (!step->name) return error_status();
    for (size_t i = 0; i < link->nodes.count; i++) TRY(LIST_PUSH(&step->nodes, link->nodes.items[i]));
  }
  qsort(step->nodes.items, step->nodes.count, sizeof(int32_t), ascending);
  step->parts = planner_parts(planner, chain_cost(step).cycles);
  return KILN_OK;
}

// ---- Running

// One layer of a chain, as one thread sees it.
typedef struct Link {
  const Step *step;
  Strip strip;
  IndexRange left;  // the rows that are still to be computed
} Link;

static FeatureMap whole_feature_map(const Operand *operand, const Job *job, int64_t sample, int64_t height,
                                    int64_t width) {
  const int32_t size = node_is_int8_activation(operand->node) ? 1 : sizeof(float);
  const ptrdiff_t row_stride = operand->stride * width;
  return (FeatureMap){(char *)operand_data(operand, job) + sample * height * row_stride * size, operand->stride,
                      row_stride, size};
}

// The producer's link follows its reader's.
static void link_up(Link *link, const Step *step, const Job *job, int64_t sample, IndexRange rows) {
  const CpuLayer *layer = step->layer;
  const Convolution *shape = &layer->shape;
  Strip *strip = &link->strip;
  *link =
      (Link){step, {.panels = {0, panel_count(&layer->panels)}, .scratch = job->scratch, .failed = job->failed}, rows};
  strip->output =
      whole_feature_map(&step->output, job, step->chain_end ? 0 : sample, shape->out_height, shape->out_width);
  if (step->chain_end) {
    strip->output.data = (char *)job->scratch + layer->ring_offset;
    strip->output.origin = (int32_t)rows.first;
    strip->output.ring = layer->ring_rows;
  }
  if (layer->has_residual)
    strip->residual = whole_feature_map(&step->inputs.items[1], job, sample, shape->out_height, shape->out_width);
  if (layer->producer) link_up(link + 1, layer->producer, job, sample, layer_input_rows(layer, rows));
  strip->input = layer->producer ? link[1].strip.output
                                 : whole_feature_map(&step->inputs.items[0], job, sample, shape->height, shape->width);
}

static void compute_until(Link *link, const Job *job, int64_t end) {
  const CpuLayer *layer = link->step->layer;
  while (link->left.first < end) {
    link->strip.rows = (IndexRange){link->left.first, min64(link->left.first + layer->strip_rows, link->left.end)};
    if (layer->producer) compute_until(link + 1, job, layer_input_rows(layer, link->strip.rows).end);
    layer_compute(link->step, job, &link->strip);
    link->left.first = link->strip.rows.end;
  }
}

void cpu_chain_run(const Step *step, const Job *job) {
  const CpuLayer *layer = step->layer;
  const int32_t filter_parts = job->parts > 1 ? layer->filter_parts : 1;
  const IndexRange panels = range_of(panel_count(&layer->panels), job->part % filter_parts, filter_parts);
  const int64_t multiple = layer->row_multiple, per_sample = divide_up(layer->shape.out_height, multiple);
  const IndexRange units =
      range_of(per_sample * layer->shape.batch, job->part / filter_parts, job->parts / filter_parts);
  for (int64_t unit = units.first; unit < units.end && panels.first < panels.end;) {
    const int64_t sample = unit / per_sample, first = unit % per_sample;
    const int64_t count = min64(per_sample - first, units.end - unit);
    const IndexRange rows = {first * multiple, min64((first + count) * multiple, layer->shape.out_height)};
    Link links[MAX_CHAIN];
    link_up(links, step, job, sample, rows);
    links[0].strip.panels = panels;
    compute_until(links, job, rows.end);
    unit += count;
  }
}

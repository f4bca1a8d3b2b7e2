// Convolutions and matrix products as they are defined, through the product kernel. The kernel reads each window where
// it lies; only an input that needs padding, or that comes from a ring, is first copied, a block of rows at a time.
#include <string.h>

#include "backends/cpu/tactics/layer.h"
#include "backends/cpu/tactics/variants.h"

enum { LEAST_PIXELS = 48 };

typedef struct Direct {
  bool copies;
  int64_t copy_width;
  ptrdiff_t pixel_stride, row_stride;  // of what the kernel reads
  ptrdiff_t *run_offsets;
  int32_t run_count, run_length;
  // A block of rows stays in the cache while the panels pass over it, each in blocks of runs or in pieces of a run.
  int32_t block_rows, block_runs, block_length;
} Direct;

static bool accepts(const Planner *planner, const Node *node) {
  Convolution shape;
  (void)planner;
  return layer_convolution_of(node, &shape);
}

// Copies the input that a block of output rows reads, with zeros for the padding.
static void copy_padded(const Layer *layer, const Direct *direct, const Image *input, Share rows, char *copy) {
  const Convolution *shape = &layer->shape;
  const Window *window = &shape->window;
  const size_t pixel = (size_t)shape->channels * sizeof(float);
  const size_t left = (size_t)min64(window->before[1], direct->copy_width);
  const size_t width = (size_t)min64(shape->width, direct->copy_width - (int64_t)left);
  const int64_t end = (rows.end - 1) * window->stride[0] - window->before[0] + window_extent(window, 0);
  for (int64_t y = rows.first * window->stride[0] - window->before[0]; y < end; y++) {
    const size_t count = y >= 0 && y < shape->height ? width : 0;
    memset(copy, 0, left * pixel);
    if (input->pixel_stride == shape->channels && count)
      memcpy(copy + left * pixel, image_at(input, y, 0, 0), count * pixel);
    else
      for (size_t x = 0; x < count; x++) memcpy(copy + (left + x) * pixel, image_at(input, y, (int64_t)x, 0), pixel);
    memset(copy + (left + count) * pixel, 0, ((size_t)direct->copy_width - left - count) * pixel);
    copy += (size_t)direct->copy_width * pixel;
  }
}

static void multiply_panel(const Layer *layer, const Direct *direct, Product *product, const float *input,
                           Finish finish) {
  for (int32_t run = 0; run < direct->run_count; run += direct->block_runs) {
    for (int32_t at = 0; at < direct->run_length; at += direct->block_length) {
      product->input = input + at;
      product->run_offsets = direct->run_offsets + run;
      product->run_count = (int32_t)min64(direct->block_runs, direct->run_count - run);
      product->run_length = (int32_t)min64(direct->block_length, direct->run_length - at);
      const bool last = run + product->run_count == direct->run_count && at + product->run_length == direct->run_length;
      product->finish = finish_of_piece(finish, run == 0 && at == 0, last);
      const size_t weights = (size_t)product->run_count * (size_t)product->run_length * (size_t)product->columns;
      product->upcoming = product->weights + weights;
      product->upcoming_bytes = weights * sizeof(float);
      layer->kernels->product->multiply(product);
      product->weights += weights;
    }
  }
}

static void compute(const Step *step, const Strip *strip) {
  const Layer *layer = step->layer;
  const Direct *direct = step->plan;
  const Convolution *shape = &layer->shape;
  const int32_t *stride = shape->window.stride;
  const int64_t total = strip->rows.end - strip->rows.first;
  const int64_t block_rows = divide_up(total, divide_up(total, direct->block_rows));
  Product product = {
      .pixel_step = stride[1] * direct->pixel_stride, .row_pixels = shape->out_width, .far_output = !step->host};
  product.row_skip = stride[0] * direct->row_stride - shape->out_width * product.pixel_step;
  for (int64_t y = strip->rows.first, rows; y < strip->rows.end; y += rows) {
    rows = min64(block_rows, strip->rows.end - y);
    const float *input = strip->scratch;
    if (direct->copies) {
      copy_padded(layer, direct, &strip->input, (Share){y, y + rows}, strip->scratch);
    } else {
      rows = image_run(&strip->input, y, rows);
      input = image_at(&strip->input, y * stride[0], 0, 0);
    }
    product.pixels = (int32_t)rows * shape->out_width;
    for (int64_t i = strip->panels.first; i < strip->panels.end; i++) {
      const Panel panel = panel_at(&layer->panels, i);
      product.columns = panel.columns;
      product.weights =
          (const float *)layer->packed->weights + (int64_t)panel.first * direct->run_count * direct->run_length;
      multiply_panel(layer, direct, &product, input + (int64_t)panel.group * (shape->channels / shape->groups),
                     layer_finish(layer, strip, y, panel.first));
    }
  }
}

static kiln_status claim(Planner *planner, Step *step) {
  Convolution shape;
  layer_convolution_of(step->node, &shape);
  TRY(layer_claim(planner, step, &shape));
  step->layer->compute = compute;
  step->layer->cycles = variant_cycles(planner->settings, &shape, VARIANT_DIRECT);
  step->layer->least_rows = (int32_t)divide_up(LEAST_PIXELS, shape.out_width);
  return KILN_OK;
}

// One run for each tap, or for each row of taps when those follow each other in memory, or one in all.
static kiln_status list_runs(Planner *planner, const Convolution *shape, Direct *direct) {
  const Window *window = &shape->window;
  int32_t counts[2] = {window->size[0], window->size[1]};
  const ptrdiff_t steps[2] = {window->dilation[0] * direct->row_stride, window->dilation[1] * direct->pixel_stride};
  direct->run_length = shape->channels / shape->groups;
  for (int axis = 1; axis >= 0 && (counts[axis] == 1 || steps[axis] == direct->run_length); axis--) {
    direct->run_length *= counts[axis];
    counts[axis] = 1;
  }
  direct->run_count = counts[0] * counts[1];
  direct->run_offsets = ARENA_NEW(&planner->program->arena, ptrdiff_t, direct->run_count);
  if (!direct->run_offsets) return error_status();
  for (int32_t i = 0; i < direct->run_count; i++)
    direct->run_offsets[i] = i / counts[1] * steps[0] + i % counts[1] * steps[1];
  return KILN_OK;
}

static void choose_blocks(const Planner *planner, const Layer *layer, Direct *direct) {
  const Convolution *shape = &layer->shape;
  const int64_t cache = (int64_t)(planner->settings->cache_bytes / sizeof(float));
  const int64_t depth = max64(1, cache / 8 / panel_at(&layer->panels, 0).columns);
  direct->block_length = (int32_t)divide_up(direct->run_length, divide_up(direct->run_length, depth));
  direct->block_runs =
      (int32_t)divide_up(direct->run_count, divide_up(direct->run_count, max64(1, depth / direct->run_length)));

  // Small weights cost nothing to read again, so the block can be small enough for the nearest cache.
  const int64_t row = (int64_t)shape->window.stride[0] * shape->width * shape->channels;
  const int64_t room = layer->weight_bytes <= planner->settings->cache_bytes / 16 ? cache / 64 : cache / 2;
  const int64_t rows = max64(room / row, divide_up(LEAST_PIXELS, shape->out_width));
  direct->block_rows = (int32_t)min64(rows, min64(layer->strip_rows, shape->out_height));
}

static kiln_status prepare(Planner *planner, Step *step) {
  Layer *layer = step->layer;
  const Convolution *shape = &layer->shape;
  const Window *window = &shape->window;
  Direct *direct = step->plan = ARENA_NEW(&planner->program->arena, Direct, 1);
  if (!direct) return error_status();
  TRY(layer_prepare(planner, step));
  layer->panels = panels_for(layer->kernels, shape->groups, shape->filters / shape->groups,
                             shape->groups > 1 ? 1 : layer->filter_parts);
  TRY(panels_pack(planner->program, shape->kernel, &layer->panels, layer->packed));

  direct->copies = window->before[0] || window->before[1] || window->after[0] || window->after[1] ||
                   (layer->feeder && !window_is_pointwise(window));
  direct->copy_width = (int64_t)(shape->out_width - 1) * window->stride[1] + window_extent(window, 1);
  direct->pixel_stride = direct->copies ? shape->channels : step->inputs.items[0].stride;
  direct->row_stride = direct->pixel_stride * (direct->copies ? direct->copy_width : shape->width);
  TRY(list_runs(planner, shape, direct));
  choose_blocks(planner, layer, direct);
  const int64_t copy_rows = (int64_t)(direct->block_rows - 1) * window->stride[0] + window_extent(window, 0);
  if (direct->copies) step->scratch_bytes = (size_t)(copy_rows * direct->row_stride) * sizeof(float);
  return KILN_OK;
}

const Tactic cpu_tactic_direct = {"direct", accepts, claim, prepare, cpu_chain_run};

// Lists the runs of a window, and makes padded copies.
#include "backends/cpu/select/tactics/runs.h"

#include <string.h>

// One run for each tap, or for each row of taps when those follow each other in memory.
kiln_status runs_plan(Planner *planner, const Step *step, bool copies, Runs *runs) {
  const Convolution *shape = &step->layer->shape;
  const Window *window = &shape->window;
  runs->copy_width = copies ? (int64_t)(shape->out_width - 1) * window->stride[1] + window_extent(window, 1) : 0;
  runs->pixel_stride = (copies ? shape->channels : step->inputs.items[0].stride) * runs->element_size;
  runs->row_stride = runs->pixel_stride * (copies ? runs->copy_width : shape->width);
  int32_t counts[2] = {window->size[0], window->size[1]};
  const ptrdiff_t steps[2] = {window->dilation[0] * runs->row_stride, window->dilation[1] * runs->pixel_stride};
  runs->elements = shape->channels / shape->groups;
  for (int axis = 1; axis >= 0 && (counts[axis] == 1 || steps[axis] == (ptrdiff_t)runs->elements * runs->element_size);
       axis--) {
    runs->elements *= counts[axis];
    counts[axis] = 1;
  }
  runs->count = counts[0] * counts[1];
  runs->offsets = ARENA_NEW(&planner->program->arena, ptrdiff_t, runs->count);
  if (!runs->offsets) return error_status();
  for (int32_t i = 0; i < runs->count; i++) runs->offsets[i] = i / counts[1] * steps[0] + i % counts[1] * steps[1];
  return KILN_OK;
}

// Small weights cost nothing to read again, so with those the block is small enough for the nearest cache.
int32_t runs_block_rows(const Planner *planner, const Layer *layer, const Runs *runs) {
  const Convolution *shape = &layer->shape;
  const size_t cache = planner->settings->cache_bytes,
               room = layer->weight_bytes <= cache / 16 ? cache / 64 : cache / 2;
  const int64_t row = (int64_t)shape->window.stride[0] * shape->width * shape->channels * runs->element_size;
  const int64_t rows = max64((int64_t)room / row, divide_up(LEAST_PIXELS, shape->out_width));
  return (int32_t)min64(rows, min64(layer->strip_rows, shape->out_height));
}

size_t runs_copy_bytes(const Layer *layer, const Runs *runs, int64_t rows) {
  const Window *window = &layer->shape.window;
  const int64_t copied = (rows - 1) * window->stride[0] + window_extent(window, 0);
  return runs->copy_width ? (size_t)(copied * runs->row_stride) + OVERREAD_BYTES : 0;
}

// With no source, it writes padding. Gives the end of what it wrote.
static char *append(const Runs *runs, char *to, const void *from, int64_t pixels, int64_t channels) {
  const size_t bytes = (size_t)(pixels * runs->pixel_stride);
  if (bytes == 0) return to;
  if (runs->spread)
    runs->spread(from ? from : runs->padding, pixels * channels, to);
  else if (from)
    memcpy(to, from, bytes);
  else
    memset(to, 0, bytes);
  return to + bytes;
}

static char *append_pixels(const Runs *runs, char *to, const Image *input, int64_t y, int64_t pixels,
                           int64_t channels) {
  const char *from = image_at(input, y, 0, 0);
  if (input->pixel_stride == channels) return append(runs, to, from, pixels, channels);
  for (int64_t x = 0; x < pixels; x++)
    to = append(runs, to, from + x * input->pixel_stride * input->element_size, 1, channels);
  return to;
}

static void copy_padded(const Layer *layer, const Runs *runs, const Image *input, Share rows, char *copy) {
  const Convolution *shape = &layer->shape;
  const Window *window = &shape->window;
  const int64_t left = min64(window->before[1], runs->copy_width), width = min64(shape->width, runs->copy_width - left);
  const int64_t first = rows.first * window->stride[0] - window->before[0];
  const int64_t end = first + (rows.end - rows.first - 1) * window->stride[0] + window_extent(window, 0);
  for (int64_t y = first; y < end; y++) {
    if (window->size[0] == 1 && (y - first) % window->stride[0]) {
      copy += runs->row_stride;
    } else if (y < 0 || y >= shape->height) {
      copy = append(runs, copy, NULL, runs->copy_width, shape->channels);
    } else {
      copy = append(runs, copy, NULL, left, shape->channels);
      copy = append_pixels(runs, copy, input, y, width, shape->channels);
      copy = append(runs, copy, NULL, runs->copy_width - left - width, shape->channels);
    }
  }
}

void runs_aim(const Layer *layer, const Runs *runs, const Strip *strip, int64_t y, int64_t *rows, Product *product) {
  const Convolution *shape = &layer->shape;
  const int32_t *stride = shape->window.stride;
  product->input = strip->scratch;
  if (runs->copy_width && !window_is_pointwise(&shape->window)) {
    copy_padded(layer, runs, &strip->input, (Share){y, y + *rows}, strip->scratch);
  } else {
    *rows = image_run(&strip->input, y, *rows);
    if (runs->copy_width)
      append_pixels(runs, strip->scratch, &strip->input, y, *rows * shape->width, shape->channels);
    else
      product->input = image_at(&strip->input, y * stride[0], 0, 0);
  }
  product->pixels = (int32_t)*rows * shape->out_width;
  product->pixel_step = stride[1] * runs->pixel_stride;
  product->row_pixels = shape->out_width;
  product->row_skip = stride[0] * runs->row_stride - shape->out_width * product->pixel_step;
}

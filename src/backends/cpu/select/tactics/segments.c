// Lists the K segments of a window, and makes padded copies.
#include "backends/cpu/select/tactics/segments.h"

#include <string.h>

// One segment for each tap, or for each row of taps when those follow each other in memory.
kiln_status segments_plan(Planner *planner, const Step *step, bool copies, Segments *segments) {
  const Convolution *shape = &step->layer->shape;
  const Window *window = &shape->window;
  segments->copy_width = copies ? (int64_t)(shape->out_width - 1) * window->stride[1] + window_extent(window, 1) : 0;
  segments->pixel_stride = (copies ? shape->channels : step->inputs.items[0].stride) * segments->element_size;
  segments->row_stride = segments->pixel_stride * (copies ? segments->copy_width : shape->width);
  int32_t counts[2] = {window->size[0], window->size[1]};
  const ptrdiff_t steps[2] = {window->dilation[0] * segments->row_stride, window->dilation[1] * segments->pixel_stride};
  segments->elements = shape->channels / shape->groups;
  for (int axis = 1;
       axis >= 0 && (counts[axis] == 1 || steps[axis] == (ptrdiff_t)segments->elements * segments->element_size);
       axis--) {
    segments->elements *= counts[axis];
    counts[axis] = 1;
  }
  segments->count = counts[0] * counts[1];
  segments->offsets = ARENA_NEW(&planner->program->arena, ptrdiff_t, segments->count);
  if (!segments->offsets) return error_status();
  for (int32_t i = 0; i < segments->count; i++)
    segments->offsets[i] = i / counts[1] * steps[0] + i % counts[1] * steps[1];
  return KILN_OK;
}

// Small weights cost nothing to read again, so with those the block is small enough for the nearest cache.
int32_t segments_block_rows(const Planner *planner, const CpuLayer *layer, const Segments *segments) {
  const Convolution *shape = &layer->shape;
  const size_t cache = planner->settings->cache_bytes,
               room = layer->weight_bytes <= cache / 16 ? cache / 64 : cache / 2;
  const int64_t row = (int64_t)shape->window.stride[0] * shape->width * shape->channels * segments->element_size;
  const int64_t rows = max64((int64_t)room / row, divide_up(LEAST_PIXELS, shape->out_width));
  return (int32_t)min64(rows, min64(layer->strip_rows, shape->out_height));
}

size_t segments_copy_bytes(const CpuLayer *layer, const Segments *segments, int64_t rows) {
  const Window *window = &layer->shape.window;
  const int64_t copied = (rows - 1) * window->stride[0] + window_extent(window, 0);
  return segments->copy_width ? (size_t)(copied * segments->row_stride) + OVERREAD_BYTES : 0;
}

// With no source, it writes padding. Gives the end of what it wrote.
static char *append(const Segments *segments, char *to, const void *from, int64_t pixels, int64_t channels) {
  const size_t bytes = (size_t)(pixels * segments->pixel_stride);
  if (bytes == 0) return to;
  if (segments->spread)
    segments->spread(from ? from : segments->padding, pixels * channels, to);
  else if (from)
    memcpy(to, from, bytes);
  else
    memset(to, 0, bytes);
  return to + bytes;
}

static char *append_pixels(const Segments *segments, char *to, const FeatureMap *input, int64_t y, int64_t pixels,
                           int64_t channels) {
  const char *from = feature_map_at(input, y, 0, 0);
  if (input->pixel_stride == channels) return append(segments, to, from, pixels, channels);
  for (int64_t x = 0; x < pixels; x++)
    to = append(segments, to, from + x * input->pixel_stride * input->element_size, 1, channels);
  return to;
}

static void copy_padded(const CpuLayer *layer, const Segments *segments, const FeatureMap *input, IndexRange rows,
                        char *copy) {
  const Convolution *shape = &layer->shape;
  const Window *window = &shape->window;
  const int64_t left = min64(window->before[1], segments->copy_width),
                width = min64(shape->width, segments->copy_width - left);
  const int64_t first = rows.first * window->stride[0] - window->before[0];
  const int64_t end = first + (rows.end - rows.first - 1) * window->stride[0] + window_extent(window, 0);
  for (int64_t y = first; y < end; y++) {
    if (window->size[0] == 1 && (y - first) % window->stride[0]) {
      copy += segments->row_stride;
    } else if (y < 0 || y >= shape->height) {
      copy = append(segments, copy, NULL, segments->copy_width, shape->channels);
    } else {
      copy = append(segments, copy, NULL, left, shape->channels);
      copy = append_pixels(segments, copy, input, y, width, shape->channels);
      copy = append(segments, copy, NULL, segments->copy_width - left - width, shape->channels);
    }
  }
}

void segments_aim(const CpuLayer *layer, const Segments *segments, const Strip *strip, int64_t y, int64_t *rows,
                  Gemm *gemm) {
  const Convolution *shape = &layer->shape;
  const int32_t *stride = shape->window.stride;
  gemm->input = strip->scratch;
  if (segments->copy_width && !window_is_pointwise(&shape->window)) {
    copy_padded(layer, segments, &strip->input, (IndexRange){y, y + *rows}, strip->scratch);
  } else {
    *rows = feature_map_run(&strip->input, y, *rows);
    if (segments->copy_width)
      append_pixels(segments, strip->scratch, &strip->input, y, *rows * shape->width, shape->channels);
    else
      gemm->input = feature_map_at(&strip->input, y * stride[0], 0, 0);
  }
  gemm->pixels = (int32_t)*rows * shape->out_width;
  gemm->pixel_step = stride[1] * segments->pixel_stride;
  gemm->row_pixels = shape->out_width;
  gemm->row_skip = stride[0] * segments->row_stride - shape->out_width * gemm->pixel_step;
}

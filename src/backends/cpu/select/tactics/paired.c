// Convolutions through the paired product (see kernels/paired.c). The sum is cut into blocks of taps or of channels;
// for each, a block of pixels is packed, and every panel adds its share to the output.
#include <math.h>
#include <stdlib.h>

#include "backends/cpu/select/tactics/variants.h"

enum { MOST_PIXELS = 320, MAX_BLOCK_TAPS = 32 };

// A piece of the sum: some whole taps, or some of one tap's channels.
typedef struct Piece {
  int32_t first_tap, first_channel;
  PairedPixel pixel;
  const float *panels;
} Piece;

typedef struct Paired {
  Piece *pieces;
  int32_t piece_count, block_pixels;
  ptrdiff_t packed_stride;
  const float *zeros;  // a pixel of padding
} Paired;

static int32_t depth_of(const Piece *piece) { return piece->pixel.run_count * piece->pixel.run_length; }

static const float *panel_of(const Piece *piece, Panel panel) {
  return piece->panels + (int64_t)panel.first * (depth_of(piece) + PAIRED_EXTRA);
}

static bool accepts(const Planner *planner, const Node *node) { return variant_of(planner, node) == VARIANT_PAIRED; }

// `pixels` counts from the strip's first.
static void pack_pixels(const Step *step, const Strip *strip, const Piece *piece, Share pixels) {
  const Paired *plan = step->plan;
  const Convolution *shape = &step->layer->shape;
  const Window *window = &shape->window;
  const bool pointwise = window_is_pointwise(window);
  float *out = strip->scratch;
  for (int64_t at = pixels.first, count; at < pixels.end; at += count) {
    const int64_t y = strip->rows.first + at / shape->out_width, first_x = at % shape->out_width;
    const int64_t rows = pointwise ? image_run(&strip->input, y, strip->rows.end - y) : 1;
    const uint64_t width = (uint64_t)(rows * shape->width);
    count = min64(rows * shape->out_width - first_x, pixels.end - at);
    const float *starts[MAX_BLOCK_TAPS], *runs[MAX_BLOCK_TAPS];
    int64_t columns[MAX_BLOCK_TAPS];
    for (int32_t i = 0, tap = piece->first_tap; i < piece->pixel.run_count; i++, tap++) {
      const int64_t row =
          y * window->stride[0] - window->before[0] + (int64_t)(tap / window->size[1]) * window->dilation[0];
      starts[i] = row >= 0 && row < shape->height ? image_at(&strip->input, row, 0, piece->first_channel) : NULL;
      columns[i] =
          first_x * window->stride[1] - window->before[1] + (int64_t)(tap % window->size[1]) * window->dilation[1];
    }
    for (int64_t x = 0; x < count; x++, out += plan->packed_stride) {
      for (int32_t i = 0; i < piece->pixel.run_count; i++) {
        const int64_t column = columns[i] + x * window->stride[1];
        runs[i] = starts[i] && (uint64_t)column < width ? starts[i] + column * strip->input.pixel_stride : plan->zeros;
      }
      // An infinity would meet its own negative in the inner product, and leave NaN.
      if (!step->layer->kernels->paired->pack_pixel(&piece->pixel, runs, out))
        checks_record(strip->failed, CHECK_OUTLIER, step->node->index);
    }
  }
}

static void multiply_piece(const Step *step, const Strip *strip, const Piece *piece, Share pixels) {
  const Layer *layer = step->layer;
  const Paired *plan = step->plan;
  const bool first = piece == plan->pieces, last = piece == plan->pieces + plan->piece_count - 1;
  Product product = {strip->scratch,
                     plan->packed_stride * (ptrdiff_t)sizeof(float),
                     INT32_MAX,
                     .run_count = 1,
                     .run_length = depth_of(piece),
                     .pixels = (int32_t)(pixels.end - pixels.first),
                     .far_output = !step->host};
  for (int64_t i = strip->panels.first; i < strip->panels.end; i++) {
    const Panel panel = panel_at(&layer->panels, i);
    product.weights = panel_of(piece, panel);
    product.columns = panel.columns;
    const Finish finish = finish_from(layer_finish(layer, strip, strip->rows.first, panel.first), pixels.first);
    product.finish = finish_of_piece(finish, first, last);
    const size_t floats = (size_t)panel.columns * (size_t)(depth_of(piece) + PAIRED_EXTRA);
    product.upcoming = i + 1 < strip->panels.end || last
                           ? panel_of(piece, panel) + floats
                           : panel_of(piece + 1, panel_at(&layer->panels, strip->panels.first));
    product.upcoming_bytes = floats * sizeof(float);
    layer->kernels->paired->multiply(&product);
  }
}

static void compute(const Step *step, const Strip *strip) {
  const Paired *plan = step->plan;
  const int64_t count = (strip->rows.end - strip->rows.first) * step->layer->shape.out_width;
  const int64_t blocks = divide_up(count, plan->block_pixels);
  for (int64_t block = 0; block < blocks; block++) {
    const Share pixels = share_of(count, block, blocks);
    for (const Piece *piece = plan->pieces; piece < plan->pieces + plan->piece_count; piece++) {
      pack_pixels(step, strip, piece, pixels);
      multiply_piece(step, strip, piece, pixels);
    }
  }
}

static kiln_status claim(Planner *planner, Step *step) {
  Convolution shape;
  layer_convolution_of(step->node, &shape);
  TRY(variant_claim(planner, step, &shape, VARIANT_PAIRED));
  step->layer->compute = compute;
  return KILN_OK;
}

// The packed weights are all the rows' scales, and then each piece's panels.
static kiln_status list_pieces(Planner *planner, const Layer *layer, Paired *plan, const float *weights) {
  const Convolution *shape = &layer->shape;
  const int64_t lanes = layer->kernels->lanes, taps = (int64_t)shape->window.size[0] * shape->window.size[1];
  const int64_t cuts = divide_up(shape->channels, PAIRED_DEPTH);
  const int64_t tap_groups = divide_up(taps, max64(1, min64(PAIRED_DEPTH / shape->channels, MAX_BLOCK_TAPS)));
  plan->piece_count = (int32_t)(tap_groups * cuts);
  plan->pieces = ARENA_NEW(&planner->program->arena, Piece, plan->piece_count);
  if (!plan->pieces) return error_status();
  const float *panels = weights + taps * shape->channels;
  for (int32_t i = 0; i < plan->piece_count; i++) {
    const Share group = share_of(taps, i / cuts, tap_groups),
                vectors = share_of(shape->channels / lanes, i % cuts, cuts);
    Piece *piece = &plan->pieces[i];
    *piece = (Piece){(int32_t)group.first,
                     (int32_t)(vectors.first * lanes),
                     {weights, (int32_t)(group.end - group.first), (int32_t)((vectors.end - vectors.first) * lanes)},
                     panels};
    piece->pixel.inverse_depth = 1 / (float)depth_of(piece);
    weights += depth_of(piece);
    panels += (int64_t)(depth_of(piece) + PAIRED_EXTRA) * shape->filters;
    plan->packed_stride = max64(plan->packed_stride, depth_of(piece) + lanes);
  }
  return KILN_OK;
}

static kiln_status pack_weights(const Layer *layer, const Paired *plan) {
  const PairedKernels *kernels = layer->kernels->paired;
  const int32_t filters = layer->shape.filters;
  float *copy, *inverses = HEAP_NEW(float, filters);
  const float *matrix = inverses ? panels_floats_of(layer->shape.kernel, &copy) : NULL;
  if (!matrix) {
    free(inverses);
    return error_status();
  }
  for (const Piece *piece = plan->pieces; piece < plan->pieces + plan->piece_count; piece++) {
    layer->kernels->balance(matrix, depth_of(piece), filters, inverses, (float *)piece->pixel.row_scales);
    for (int32_t i = 0; i < panel_count(&layer->panels); i++) {
      const Panel panel = panel_at(&layer->panels, i);
      kernels->pack_panel(matrix + panel.first, filters, depth_of(piece), panel.columns, inverses + panel.first,
                          piece->pixel.row_scales, (float *)panel_of(piece, panel));
    }
    matrix += (int64_t)depth_of(piece) * filters;
  }
  free(copy);
  free(inverses);
  return KILN_OK;
}

static kiln_status prepare(Planner *planner, Step *step) {
  Layer *layer = step->layer;
  const Convolution *shape = &layer->shape;
  Paired *plan = step->plan = ARENA_NEW(&planner->program->arena, Paired, 1);
  if (!plan) return error_status();
  TRY(layer_prepare(planner, step));
  layer->panels = panels_of_width((Panels){1, shape->filters, 0, layer->kernels->lanes},
                                  layer->kernels->paired->panel_vectors, layer->filter_parts);
  plan->zeros = cpu_program_weights(planner->program, (size_t)shape->channels * sizeof(float));
  if (!plan->zeros) return error_status();
  bool is_new;
  const float *weights = panels_reserve(planner->program, (Packing){shape->kernel, PACKED_PAIRED}, layer->packed,
                                        &layer->panels, layer->weight_bytes, &is_new);
  if (!weights) return error_status();
  TRY(list_pieces(planner, layer, plan, weights));
  if (is_new) TRY(pack_weights(layer, plan));

  const size_t pixel_bytes = (size_t)plan->packed_stride * sizeof(float);
  const int64_t fitting = (int64_t)(planner->settings->cache_bytes * 3 / 8 / pixel_bytes);
  plan->block_pixels =
      (int32_t)min64(min64(max64(fitting, LEAST_PIXELS), MOST_PIXELS), (int64_t)layer->strip_rows * shape->out_width);
  step->scratch_bytes = (size_t)plan->block_pixels * pixel_bytes;
  return KILN_OK;
}

const Tactic cpu_tactic_paired = {"paired", accepts, claim, prepare, cpu_chain_run};

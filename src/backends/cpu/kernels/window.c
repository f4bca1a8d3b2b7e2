// Depthwise convolutions and pools: a few neighbouring pixels of one vector of channels, accumulated in registers.
#include <float.h>

#include "backends/cpu/kernels/integer/integers.h"

// A size of ANY leaves the window's size, stride and dilation to be read at run time.
enum { ANY = 0, MAX_SIZE = 7 };

// X(name, kind, size, stride, int8 input). The fixed forms load each input once for all the outputs that need it.
// The first that fits is taken.
#define FIXED_FORMS(X, prefix, int8)                    \
  X(prefix##_weighted_3_1, WINDOW_WEIGHTED, 3, 1, int8) \
  X(prefix##_weighted_3_2, WINDOW_WEIGHTED, 3, 2, int8) \
  X(prefix##_weighted_5_1, WINDOW_WEIGHTED, 5, 1, int8) \
  X(prefix##_max_3_2, WINDOW_MAX, 3, 2, int8)
#define GENERAL_FORMS(X, prefix, int8)                  \
  X(prefix##_weighted, WINDOW_WEIGHTED, ANY, ANY, int8) \
  X(prefix##_max, WINDOW_MAX, ANY, ANY, int8)           \
  X(prefix##_mean, WINDOW_MEAN, ANY, ANY, int8)
#ifdef VECTOR_PORTABLE
#define FORMS(X) \
  X(float_weighted_3_1, WINDOW_WEIGHTED, 3, 1, false) GENERAL_FORMS(X, float, false) GENERAL_FORMS(X, int8, true)
#else
#define FORMS(X)                                      \
  X(float_weighted_5_2, WINDOW_WEIGHTED, 5, 2, false) \
  X(float_weighted_7_1, WINDOW_WEIGHTED, 7, 1, false) \
  X(float_max_2_2, WINDOW_MAX, 2, 2, false)           \
  FIXED_FORMS(X, float, false) FIXED_FORMS(X, int8, true) GENERAL_FORMS(X, float, false) GENERAL_FORMS(X, int8, true)
#endif

// The numbers of pixels in a tile, greatest first.
#define WIDTHS(X, ...) X(8, __VA_ARGS__) X(7, __VA_ARGS__) X(4, __VA_ARGS__) X(2, __VA_ARGS__) X(1, __VA_ARGS__)
static const int widths[] = {8, 7, 4, 2, 1};

INLINE Vector load_input(const char *input, Vector zero_point, const bool int8) {
  return int8 ? vector_load_int8((const int8_t *)input) - zero_point : vector_load((const float *)input);
}

INLINE void combine(Vector *accumulator, Vector x, Vector weight, const WindowKind kind) {
  if (kind == WINDOW_WEIGHTED)
    vector_accumulate(accumulator, x, weight);
  else
    *accumulator = kind == WINDOW_MEAN ? *accumulator + x : vector_max_number(x, *accumulator);
}

// Bit j of `inside` is set when the tile's input column j is in the image.
INLINE void add_fixed_row(Accumulators accumulators, const char *input, ptrdiff_t step, uint32_t inside,
                          const float *weights, Vector zero_point, const int pixels, const WindowKind kind,
                          const int size, const int stride, const bool int8) {
  Vector taps[MAX_SIZE];
  UNROLL for (int k = 0; k < size; k++) {
    taps[k] = kind == WINDOW_WEIGHTED ? vector_load(weights + k * LANES) : vector_zero();
  }
  const int columns = (pixels - 1) * stride + size;
  UNROLL for (int j = 0; j < columns; j++, input += step) {
    // Padding is narrower than the window, so only the columns at a tile's ends can lie in it.
    if ((j < size - 1 || j > columns - size) && __builtin_expect(!(inside >> j & 1), 0)) continue;
    const Vector x = load_input(input, zero_point, int8);
    UNROLL for (int k = 0; k < size; k++) {
      if (j >= k && (j - k) % stride == 0 && (j - k) / stride < pixels)
        combine(accumulators[(j - k) / stride], x, taps[k], kind);
    }
  }
}

INLINE void add_any_row(const WindowRow *row, Accumulators accumulators, const char *input, ptrdiff_t step,
                        ptrdiff_t first_column, const float *weights, Vector zero_point, const int pixels,
                        const WindowKind kind, const bool int8) {
  for (ptrdiff_t k = 0; k < row->size; k++) {
    const Vector tap = kind == WINDOW_WEIGHTED ? vector_load(weights + k * LANES) : vector_zero();
    ptrdiff_t column = first_column + k * row->dilation;
    UNROLL for (int i = 0; i < pixels; i++, column += row->stride) {
      if ((size_t)column < (size_t)row->width)
        combine(accumulators[i], load_input(input + column * step, zero_point, int8), tap, kind);
    }
  }
}

static float taps_inside(const WindowRow *row, ptrdiff_t first_column) {
  int32_t count = 0;
  for (ptrdiff_t k = 0; k < row->size; k++) count += (size_t)(first_column + k * row->dilation) < (size_t)row->width;
  return count && row->row_count ? (float)count * (float)row->row_count : 1;
}

INLINE void slide_tile(const WindowRow *row, ptrdiff_t x, const int pixels, const WindowKind kind, const int size,
                       const int stride, const bool int8) {
  const Epilogue epilogue = row->epilogue;
  const Requantization requantization = int8 ? *row->requantization : (Requantization){0};
  const Vector zero_point = vector_splat((float)requantization.input_zero_point);
  const ptrdiff_t element = int8 ? 1 : WORD, step = row->pixel_step * element;
  const ptrdiff_t first_column = x * row->stride - row->before, available = row->width - first_column;
  const uint32_t inside =
      size == ANY ? 0
                  : (available < 32 ? (1u << available) - 1 : ~0u) & (first_column < 0 ? ~0u << -first_column : ~0u);
  float counts[MAX_TILE_PIXELS];
  for (ptrdiff_t i = 0; kind == WINDOW_MEAN && i < pixels; i++)
    counts[i] = taps_inside(row, first_column + i * row->stride);

  const int32_t channels = row->channels, row_count = row->row_count;
  for (ptrdiff_t c = 0; c < channels; c += LANES) {
    Accumulators accumulators;
    const Vector start = kind == WINDOW_MAX       ? vector_splat(-FLT_MAX)
                         : epilogue.bias && !int8 ? vector_load(epilogue.bias + c)
                                                  : vector_zero();
    UNROLL for (int i = 0; i < pixels; i++) accumulators[i][0] = start;
    const float *weights = kind == WINDOW_WEIGHTED ? row->weights + c / LANES * row->weight_step : NULL;
    for (int32_t r = 0; r < row_count; r++) {
      const char *input = (const char *)row->rows[r] + c * element;
      if (size == ANY)
        add_any_row(row, accumulators, input, step, first_column, weights, zero_point, pixels, kind, int8);
      else
        add_fixed_row(accumulators, input + first_column * step, step, inside, weights, zero_point, pixels, kind, size,
                      stride, int8);
      if (kind == WINDOW_WEIGHTED) weights += (ptrdiff_t)(size == ANY ? row->size : size) * LANES;
    }
    UNROLL for (int i = 0; i < pixels; i++) accumulators[i][0] =
        kind == WINDOW_MEAN ? accumulators[i][0] / counts[i] : accumulators[i][0];
    if (int8)
      requantize_tile(&epilogue, &requantization, x, c, channels - c, accumulators, pixels, 1);
    else
      apply_epilogue(&epilogue, x, c, channels - c, accumulators, pixels, 1);
  }
}

#define DEFINE_TILE(pixels, name, ...) \
  static void name##_by_##pixels(const WindowRow *row, ptrdiff_t x) { slide_tile(row, x, pixels, __VA_ARGS__); }
#define DEFINE_FORM(...) WIDTHS(DEFINE_TILE, __VA_ARGS__)
FORMS(DEFINE_FORM)

typedef struct Form {
  WindowKind kind;
  int size, stride;
  bool int8;
  void (*tiles[COUNT_OF(widths)])(const WindowRow *row, ptrdiff_t x);
} Form;

#define TILE_ENTRY(pixels, name) name##_by_##pixels,
#define FORM_ENTRY(name, ...) {__VA_ARGS__, {WIDTHS(TILE_ENTRY, name)}},
static const Form forms[] = {FORMS(FORM_ENTRY)};

static bool form_fits(const Form *form, WindowKind kind, const WindowRow *row) {
  if (form->kind != kind || form->int8 != (row->requantization != NULL)) return false;
  const int64_t last_start = (int64_t)(row->out_width - 1) * row->stride - row->before;
  return form->size == ANY || (form->size == row->size && form->stride == row->stride && row->dilation == 1 &&
                               row->before < row->size && last_start < row->width);
}

static void slide_pixels(WindowKind kind, const WindowRow *row) {
  const Form *form = forms;
  while (!form_fits(form, kind, row)) form++;
  // Tiles of 7 take up what tiles of 8 would leave over, where there are enough of them.
  const int32_t count = (row->out_width + 7) / 8, sevens = count * 8 - row->out_width;
  const int32_t end_of_eights = sevens <= count ? (count - sevens) * 8 : row->out_width;
  ptrdiff_t x = 0;
  for (size_t w = 0; w < COUNT_OF(widths); w++)
    for (; x + widths[w] <= (w == 0 ? end_of_eights : row->out_width); x += widths[w]) form->tiles[w](row, x);
}

// The same row, but only its outputs from `first` to `end`.
static WindowRow part_of(const WindowRow *row, int32_t first, int32_t end) {
  WindowRow part = *row;
  Epilogue *epilogue = &part.epilogue;
  part.out_width = end - first;
  part.before -= first;
  epilogue->out = (float *)epilogue->out + first * epilogue->out_stride;
  if (epilogue->residual) epilogue->residual = (const float *)epilogue->residual + first * epilogue->residual_stride;
  return part;
}

// With few channels, a stride of 1 and no gaps, as many neighbouring pixels as fit a vector are computed as one wide
// pixel, wherever their windows have no padding.
static void slide(WindowKind kind, const WindowRow *row) {
  const Epilogue *epilogue = &row->epilogue;
  const int32_t channels = row->channels, together = LANES / channels, first = row->before;
  const bool has_gaps = row->pixel_step != channels || epilogue->out_stride != channels ||
                        (epilogue->residual && epilogue->residual_stride != channels);
  const int32_t unpadded = row->width - (row->size - 1) * row->dilation, left = row->out_width - first;
  if (together < 2 || row->stride != 1 || row->requantization || has_gaps || unpadded < together || left < together) {
    slide_pixels(kind, row);
    return;
  }
  const int32_t count = (unpadded < left ? unpadded : left) / together, end = first + count * together;
  WindowRow start = part_of(row, 0, first), middle = part_of(row, first, end), rest = part_of(row, end, row->out_width);
  float bias[LANES];
  for (int32_t lane = 0; epilogue->bias && lane < LANES; lane++) bias[lane] = epilogue->bias[lane % channels];
  if (epilogue->bias) middle.epilogue.bias = bias;
  middle.out_width = count;
  middle.stride = together;
  middle.epilogue.out_stride = middle.epilogue.residual_stride = middle.channels = together * channels;
  if (start.out_width) slide_pixels(kind, &start);
  slide_pixels(kind, &middle);
  if (rest.out_width) slide_pixels(kind, &rest);
}

const WindowKernels IN_SET(cpu_window_kernels) = {slide};

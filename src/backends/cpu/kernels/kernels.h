// What the kernels of one instruction set offer. They know nothing of graphs, threads or caches.
//
// Strides count elements. A kernel may read up to OVERREAD_BYTES past the last element that it needs, so every buffer
// has that much after it. It writes only what it is asked to.
#ifndef KILN_BACKENDS_CPU_KERNELS_KERNELS_H
#define KILN_BACKENDS_CPU_KERNELS_KERNELS_H

#include <stddef.h>
#include <stdint.h>

#include "graph/node.h"

enum { OVERREAD_BYTES = 64, MAX_TILE_PIXELS = 8, MAX_TILE_VECTORS = 4 };

// What happens to an accumulator on its way to memory: out = clamp(accumulator + bias + residual).
typedef struct Epilogue {
  const float *bias;     // may be NULL
  const void *residual;  // may be NULL, or `out` itself
  void *out;
  ptrdiff_t residual_stride, out_stride;  // from one pixel to the next
  float low, high;
} Epilogue;

// What an int8 kernel adds to an Epilogue: out = clamp(accumulator * scale + bias + residual * residual_scale), which
// for an int8 output is then rounded, shifted by the zero point and saturated.
typedef struct Requantization {
  const float *scales;
  const int32_t *offsets;  // where a GEMM's accumulators start, which cancels the input's zero point
  float residual_scale;
  int32_t input_zero_point, zero_point;
  bool int8_residual, int8_out;
} Requantization;

// ---- GEMMs (gemm.c): pixels by one panel of weights.

// A pixel's operand is `segment_count` K segments of `segment_length` 32-bit words, so a convolution needs no copy of
// its windows. The input's steps and offsets count bytes.
typedef struct Gemm {
  const void *input;  // the first pixel's
  ptrdiff_t pixel_step;
  int32_t row_pixels;  // after this many pixels the input moves by `row_skip` more
  ptrdiff_t row_skip;
  const ptrdiff_t *segment_offsets;
  int32_t segment_count, segment_length;

  const void *weights;  // [segment_count * segment_length][columns]
  int32_t pixels, columns;
  Epilogue epilogue;
  Requantization requantization;
  const int32_t *pixel_sums;  // for a paired int8 GEMM

  // Memory that the caller needs next. The kernel draws it into the cache, spread over its own work.
  const void *upcoming;
  size_t upcoming_bytes;
  bool far_output;  // the residual, or else the output, is unlikely to be in the cache
} Gemm;

// A GEMM with few columns and a long K, vectorised along K. The weights are [columns][depth].
typedef struct Dots {
  const float *input, *weights;
  ptrdiff_t pixel_step;
  int32_t pixels, columns, depth;
  Epilogue epilogue;
} Dots;

typedef struct GemmKernels {
  int32_t panel_vectors;  // the width that is fastest
  void (*multiply)(const Gemm *gemm);
  void (*dots)(const Dots *dots);
} GemmKernels;

// ---- Scales for the next two (equilibrate.c), of a dense matrix of weights whose columns are whole vectors.

typedef void Equilibrate(const float *matrix, int32_t depth, int32_t columns, float *inverse_column_scales,
                         float *row_scales);

// ---- Paired GEMMs (paired.c). Depths and columns are whole vectors.

// A packed pixel ends with two more floats, and a packed panel has two more rows.
enum { PAIRED_EXTRA = 2 };

typedef struct PixelPackingParams {
  const float *row_scales;
  int32_t segment_count, segment_length;
  float inverse_depth;
} PixelPackingParams;

typedef struct PairedKernels {
  int32_t panel_vectors;
  void (*pack_panel)(const float *matrix, ptrdiff_t row_stride, int32_t depth, int32_t columns,
                     const float *inverse_column_scales, const float *row_scales, float *out);
  bool (*pack_pixel)(const PixelPackingParams *params, const float *const *segments,
                     float *out);      // false for an infinity
  void (*multiply)(const Gemm *gemm);  // of packed pixels, as one K segment, by a packed panel
} PairedKernels;

// ---- The sums around Strassen's products (strassen.c). Half the channels, and half a panel, are whole vectors.

enum { STRASSEN_PRODUCTS = 7 };

typedef struct StrassenOutput {
  const float *products, *column_scales;  // the first is [product][pair][half]
  ptrdiff_t matrix_stride;
  int32_t pixels, half;
  Epilogue epilogue;
} StrassenOutput;

typedef struct StrassenKernels {
  // Gives the sum of the squares of both pixels.
  float (*inputs)(const float *const pair[2], const float *row_scales, int32_t half, float *out,
                  ptrdiff_t matrix_stride);
  // Packs a panel as [product][depth / 2][columns / 2].
  void (*weights)(const float *matrix, ptrdiff_t row_stride, int32_t depth, int32_t columns,
                  const float *inverse_column_scales, const float *row_scales, float *out);
  void (*outputs)(const StrassenOutput *block);
} StrassenKernels;

// ---- Int8 GEMMs (integer/gemm.c)

typedef struct IntegerKernels {
  int32_t panel_vectors;
  int32_t word_elements;  // 4 bytes or 2 shorts; a word of weights is as many rows of one column
  int32_t input_offset;   // what `spread` adds to each element
  // Makes words of an input. It writes whole vectors.
  void (*spread)(const int8_t *from, int64_t count, char *to);
  void (*multiply)(const Gemm *gemm);
} IntegerKernels;

// ---- The same in pairs of words (integer/paired.c), each of two shorts

enum { PAIRED_SEGMENT_WORDS = 4 };  // a K segment is a multiple of this many full words

typedef struct PairedIntegerKernels {
  void (*sum_pixels)(const Gemm *gemm, int32_t *sums);
  void (*multiply)(const Gemm *gemm);
} PairedIntegerKernels;

// ---- Between floats and int8 (convert.c)

typedef struct Conversion {
  int8_t *quantized;
  float *floats;
  ptrdiff_t quantized_stride, float_stride;
  int32_t rows, columns;
  float scale;
  int32_t zero_point;
} Conversion;

typedef struct ConversionKernels {
  void (*dequantize)(const Conversion *conversion);
  void (*quantize)(const Conversion *conversion);
} ConversionKernels;

// ---- Windows on each channel (window.c): one row of a depthwise convolution or a pool.

typedef enum WindowKind { WINDOW_WEIGHTED, WINDOW_MAX, WINDOW_MEAN } WindowKind;

typedef struct WindowRow {
  const void *const *rows;  // only those inside the image
  int32_t row_count;
  ptrdiff_t pixel_step;
  int32_t width, out_width, channels;
  int32_t size, stride, dilation, before;  // along the row
  const float *weights;                    // for the first of `rows`, in [vector][window's rows][size][lanes]
  ptrdiff_t weight_step;                   // from one vector of channels to the next
  Epilogue epilogue;
  const Requantization *requantization;  // for an int8 input, else NULL
} WindowRow;

typedef struct WindowKernels {
  void (*slide)(WindowKind kind, const WindowRow *row);
} WindowKernels;

// ---- Element-wise functions (map.c)

typedef struct Plane {
  const float *data;
  ptrdiff_t row_stride;
  bool repeats;  // a row is one value
} Plane;

typedef struct MapBlock {
  Plane x, y;
  float *out;
  ptrdiff_t out_stride;
  int32_t rows, columns;
  float a, b;
} MapBlock;

typedef struct MapKernels {
  void (*apply[MAP_FUNCTION_COUNT])(const MapBlock *block);  // NULL for comparisons, selections and bit operations
} MapKernels;

// ---- Along an axis (axis.c)

typedef struct AxisKernels {
  // These take a sum, mean, minimum or maximum: of one row, and of each column of a matrix.
  float (*reduce_row)(Reduction reduction, const float *x, int64_t count);
  void (*reduce_columns)(Reduction reduction, const float *x, int64_t rows, ptrdiff_t row_stride, int64_t columns,
                         float *out);
  void (*softmax)(const float *x, int64_t count, bool logarithm, float *out);
  void (*normalize)(const float *x, int64_t count, NormalizeAttributes attributes, float *out);
  // Interpolates between two rows, and then between the two results; `corners` has the upper pair first.
  void (*blend)(const float *const corners[4], float across, float down, int64_t count, float *out);
  // Gives three rows of `columns`: each column's rounded mean, and the sums of its deviations and of their squares.
  void (*deviations)(const float *x, int64_t rows, ptrdiff_t row_stride, int64_t columns, float *out);
} AxisKernels;

// ---- The same for many short rows with no gaps, one in each lane (short_rows.c)

enum { MAX_SHORT_ROW = 48 };

typedef struct ShortRowKernels {
  // For an arg-min or an arg-max, `out` is int32.
  void (*reduce)(Reduction reduction, const float *x, int64_t rows, int32_t length, void *out);
  void (*softmax)(const float *x, int64_t rows, int32_t length, bool logarithm, float *out);
  void (*normalize)(const float *x, int64_t rows, int32_t length, NormalizeAttributes attributes, float *out);
} ShortRowKernels;

// ---- Arg-min and arg-max (positions.c): the first extreme that is not NaN, or else 0.

typedef struct PositionKernels {
  int32_t (*in_row)(Reduction reduction, const float *x, int64_t count);
  void (*in_columns)(Reduction reduction, const float *x, int64_t rows, ptrdiff_t row_stride, int64_t columns,
                     int32_t *out);
} PositionKernels;

// ---- One query's scores, where they lie (attention.c). There is room for whole vectors of them.

typedef struct AttentionKernels {
  // A step of 0 repeats one element of the modifier; otherwise it is 1.
  void (*add_bias)(float *scores, int64_t count, const float *bias, int64_t step);
  void (*mask)(float *scores, int64_t count, const uint8_t *mask, int64_t step, float masked_score);
  // Turns them into exp(score - peak), and gives their sum. That is 0 if they are all -infinity.
  float (*weigh)(float *scores, int64_t count);
} AttentionKernels;

// ---- Transposition of 32-bit elements (transpose.c). The rows and columns are those of `from`.

typedef void Transpose(const float *from, ptrdiff_t from_stride, int64_t rows, int64_t columns, float *to,
                       ptrdiff_t to_stride);

// ---- Winograd's transforms (winograd.c)

enum { MAX_WINOGRAD_POINTS = 64 };

// A tile of `outputs` pixels along each of its axes, computed from `points` inputs along each.
typedef struct WinogradTile {
  int32_t axes, points, outputs;
} WinogradTile;

// X(axes, points, outputs). The window's size is points - outputs + 1.
#define WINOGRAD_TILES(X) \
  X(2, 4, 2) X(2, 6, 4) X(2, 8, 6) X(2, 6, 2) X(2, 8, 4) X(1, 6, 4) X(1, 8, 6) X(1, 8, 4) X(1, 8, 2) X(1, 10, 4)
#define WINOGRAD_ONE(...) +1  // NOLINT(bugprone-macro-parentheses)
enum { WINOGRAD_TILE_COUNT = 0 WINOGRAD_TILES(WINOGRAD_ONE) };

typedef struct WinogradOutput {
  const float *products;
  ptrdiff_t point_stride;
  int32_t channels;
  // The pixels that exist, of a tile that may hang over the image's edge. A tile with one axis is one row.
  int32_t rows, columns;
  Epilogue epilogue;
  ptrdiff_t residual_row_stride, out_row_stride;
} WinogradOutput;

typedef struct WinogradKernels {
  struct {
    // Gives the sum of the squares of all the pixels.
    float (*input)(const float *const *pixels, int32_t channels, float *out, ptrdiff_t point_stride);
    void (*output)(const WinogradOutput *tile);
  } tiles[WINOGRAD_TILE_COUNT];
  // From [taps][channels][columns], with those strides, to [points][channels][columns] with no gaps.
  void (*weights)(WinogradTile tile, const float *kernel, ptrdiff_t tap_stride, ptrdiff_t channel_stride,
                  int32_t channels, int32_t columns, float *out);
  float (*squares)(const float *pixel, int32_t channels);  // their sum
} WinogradKernels;

// ----

typedef struct Kernels {
  const char *name;
  int32_t lanes;  // floats in a vector
  const GemmKernels *gemm;
  const StrassenKernels *strassen;
  Equilibrate *equilibrate;
  const IntegerKernels *integer;
  const PairedKernels *paired;                 // NULL where they could not be faster
  const PairedIntegerKernels *paired_integer;  // likewise
  const ConversionKernels *conversion;
  const WindowKernels *window;
  const MapKernels *map;
  const AxisKernels *axis;
  const ShortRowKernels *short_rows;
  const PositionKernels *positions;
  const AttentionKernels *attention;
  Transpose *transpose;
  const WinogradKernels *winograd;
} Kernels;

extern const Kernels cpu_kernels_portable, cpu_kernels_avx2, cpu_kernels_avx2_dot, cpu_kernels_avx512,
    cpu_kernels_avx512_dot, cpu_kernels_neon, cpu_kernels_neon_dot;

#endif

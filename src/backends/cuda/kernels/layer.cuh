// What the kernels for layers share. compile/tactics/epilogue.h describes the struct L that stands for a layer.
#pragma once
#include "quantize.cuh"

// GELU is x less |x| times the normal distribution's tail, where x is positive, and that product's negative elsewhere.
// The tail's logarithm is a minimax polynomial, which leaves a relative error of 1.3e-5 wherever the result is a normal
// FP16 number. The formula with erfc would take a transformer's widest GEMM half as long again.
DEVICE float quick_gelu(float x) {
  const float coefficients[] = {2.8941394e-05f, -0.00070349404f, 0.0077267996f, -0.052576834f,
                                -0.45964256f,   -1.1508654f,     -1.0000174f};
  const float t = fminf(fabsf(x), 6);
  float logarithm = coefficients[0];
  UNROLL for (int i = 1; i < 7; i++) logarithm = fmaf(logarithm, t, coefficients[i]);
  return fmaf(-t, quick_exp2(logarithm), at_least(x, 0));
}
DEVICE float quick_gelu_tanh(float x) {
  return x * quick_reciprocal(1 + quick_exp2(x * fmaf(x * x, -0.10294324f, -2.3022082f)));
}

// A place in a layer's result. The compiler drops the coordinates that an epilogue does not use.
struct Coord {
  int pixel, n, y, x, channel;
};

template <class L>
DEVICE Coord locate(const Arguments &a, u32 pixel, int channel) {
  return {(int)pixel, (int)(pixel / L::area(a)), (int)(pixel / L::width(a) % L::height(a)), (int)(pixel % L::width(a)),
          channel};
}

// Where a result goes when its channels are those of PHASES_Y by PHASES_X pixels of a larger image, which starts at
// (TOP, LEFT) among them. The pixel is negative outside that image.
template <int PHASES_Y, int PHASES_X, int TOP, int LEFT, int CHANNELS, class At>
DEVICE Coord interleaved(const At &at, u32 channel, int height, int width) {
  const int y = at.y * PHASES_Y + channel / (PHASES_X * CHANNELS) - TOP,
            x = at.x * PHASES_X + channel / CHANNELS % PHASES_X - LEFT;
  const bool inside = (u32)y < height && (u32)x < width;
  return {inside ? (at.n * height + y) * width + x : -1, at.n, y, x, (int)(channel % CHANNELS)};
}

template <class L, int N, class At>
DEVICE void run_epilogue(const Arguments &a, const At &at, const Floats<N> &accum) {
  L::template epilogue<N>(a, at, L::template fetch<N>(a, at), accum);
}

// The real values of elements that were loaded from a K segment's input.
template <class T, int N>
DEVICE Floats<N> real_values(const Floats<N> &x) {
  return sizeof(typename T::Element) == 1 ? dequantize<T::ZERO_POINT>(x, T::scale()) : x;
}

// One over the number of a window's taps that lie inside the input.
template <class T, class At>
DEVICE float inverse_tap_count(const Arguments &a, const At &at) {
  int rows = 0, columns = 0;
  UNROLL for (int i = 0; i < T::ROWS; i++) rows +=
      (u32)(at.y * T::STRIDE_Y - T::top(a) + i * T::DILATION_Y) < T::height(a);
  UNROLL for (int i = 0; i < T::COLUMNS; i++) columns +=
      (u32)(at.x * T::STRIDE_X - T::left(a) + i * T::DILATION_X) < T::width(a);
  return 1.0f / (float)(rows * columns);
}

// The accumulator fragment of mma.sync leaves each lane with two neighbouring columns out of every eight. The filters
// are packed in such an order that a lane's columns from MMAS_N instructions are 2 * MMAS_N neighbouring channels,
// which it can store at once. `accum` has four values for each instruction: two for the upper row and two for the
// lower.
template <int MMAS_N>
DEVICE Floats<2 * MMAS_N> channels_of_row(const float *accum, int lower) {
  Floats<2 * MMAS_N> x;
  UNROLL for (int i = 0; i < 2 * MMAS_N; i++) x.at[i] = accum[i / 2 * 4 + lower * 2 + i % 2];
  return x;
}

template <int MMAS_N>
DEVICE void init_accumulators(float *accum, const Floats<2 * MMAS_N> &bias) {
  UNROLL for (int i = 0; i < 4 * MMAS_N; i++) accum[i] = bias.at[i / 4 * 2 + i % 2];
}

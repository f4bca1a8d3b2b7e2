// Layer norm over rows of FP16 whose length is a multiple of 8.
#pragma once
#include "instructions.cuh"

struct LayerNormArguments {
  const half *input;
  half *output;
  const float *gamma, *beta;
  u32 rows;
  float epsilon;
};

// LANES neighbouring lanes hold a row in registers, so it is read once and its variance is taken about its mean.
// Each has ROWS rows in flight.
template <int CHANNELS, int LANES, int ROWS, int THREADS_>
struct LayerNorm {
  typedef LayerNormArguments Arguments;
  static constexpr int THREADS = THREADS_, BLOCKS = 1, VECTORS = divide_up(CHANNELS, 8 * LANES);
  static constexpr int BLOCK_ROWS = THREADS / LANES * ROWS;

  static DEVICE int channel(int v) { return 8 * (v * LANES + threadIdx.x % LANES); }
  static DEVICE bool exists(int v) { return (v + 1) * 8 * LANES <= CHANNELS || channel(v) < CHANNELS; }

  template <class Term>
  static DEVICE float row_mean(const Floats<8> (&x)[VECTORS], Term term) {
    float sum = 0;
    UNROLL for (int v = 0; v < VECTORS; v++) {
      float part = 0;
      UNROLL for (int i = 0; i < 8; i++) part += term(x[v].at[i]);
      if (exists(v)) sum += part;
    }
    UNROLL for (int lanes = LANES / 2; lanes > 0; lanes /= 2) sum += shuffle_xor(sum, lanes);
    return sum * (1.0f / CHANNELS);
  }

  static DEVICE void run(const Arguments &a) {
    const u32 first_row = blockIdx.x * BLOCK_ROWS + threadIdx.x / LANES;
    Stored<half, 8> stored[ROWS][VECTORS] = {};
    Floats<8> gamma[VECTORS], beta[VECTORS];
    UNROLL for (int v = 0; v < VECTORS; v++) {
      if (exists(v)) gamma[v] = load<8>(a.gamma + channel(v)), beta[v] = load<8>(a.beta + channel(v));
    }
    wait_for_inputs();
    UNROLL for (int i = 0; i < ROWS * VECTORS; i++) {
      const u32 r = i / VECTORS, v = i % VECTORS, row = first_row + r * (THREADS / LANES);
      if (row < a.rows && exists(v))
        stored[r][v] = *(const Stored<half, 8> *)(a.input + (u64)row * CHANNELS + channel(v));
    }
    UNROLL for (int r = 0; r < ROWS; r++) {
      const u32 row = first_row + r * (THREADS / LANES);
      Floats<8> x[VECTORS];
      UNROLL for (int v = 0; v < VECTORS; v++) x[v] = stored[r][v].get();
      const float mean = row_mean(x, [](float value) { return value; });
      const float scale = rsqrtf(row_mean(x, [&](float value) { return (value - mean) * (value - mean); }) + a.epsilon);
      UNROLL for (int v = 0; v < VECTORS; v++) {
        if (row >= a.rows || !exists(v)) continue;
        UNROLL for (int i = 0; i < 8; i++) x[v].at[i] = (x[v].at[i] - mean) * scale * gamma[v].at[i] + beta[v].at[i];
        store_fp16(a.output + (u64)row * CHANNELS + channel(v), x[v]);
      }
    }
  }
};

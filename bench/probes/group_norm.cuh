// Group norm, with instance norm as its special case, on FP16 tensors whose channels are innermost.
//
// It takes two kernels with the same grid. A sample's pixels are cut into parts, and a block has SLICE channels, which
// hold whole groups, of one part. The first kernel writes each part's statistics. In the second, every block merges
// those of its slice for itself. That needs no third kernel and no atomics, and so every run gives the same bits. Sums
// are taken about a pivot from among the values, so that a large mean does not cancel the variance.
#pragma once
#include "instructions.cuh"

struct GroupNormArguments {
  const half *input;
  half *output;
  const float *gamma, *beta;
  float2 *partials;  // [batch, parts, channels] means and variances
  int pixels, channels, group_size;
  int parts, part_pixels;  // the last part may be shorter, but not empty
  float epsilon;
};

// What a block does in either kernel. A thread has 8 channels of DEPTH pixels at a time.
template <int SLICE_, int THREADS_, int DEPTH, int BLOCKS_>
struct GroupNormBlock {
  typedef GroupNormArguments Arguments;
  static constexpr int SLICE = SLICE_, THREADS = THREADS_, BLOCKS = BLOCKS_, VECTORS = SLICE / 8;
  static constexpr int ROWS = THREADS / VECTORS, ROUND = ROWS * DEPTH;  // pixels in one load of each thread, and in all
  static_assert(SLICE % 8 == 0 && THREADS % SLICE == 0, "threads are dealt evenly to the channels");

  struct Fragment {
    Stored<half, 8> at[DEPTH];
  };
  struct Moments {
    Floats<8> pivot, sum, squares;
  };
  struct Affine {
    Floats<8> scale, offset;
  };

  const Arguments &a;
  int sample, part, pixels;
  int channel;  // the one whose statistics this thread helps to sum
  u64 origin;   // of the part's first pixel
  float gamma, beta;

  // Blocks that read the same pixels are neighbours.
  DEVICE GroupNormBlock(const Arguments &a, u32 number) : a(a) {
    const u32 slices = a.channels / SLICE, slice = number % slices;
    sample = number / slices / a.parts, part = number / slices % a.parts;
    pixels = pixels_of(part), channel = slice * SLICE + threadIdx.x % SLICE;
    origin = ((u64)sample * a.pixels + part * a.part_pixels) * a.channels + slice * SLICE;
    gamma = a.gamma[channel], beta = a.beta[channel];
  }

  DEVICE int pixels_of(int some_part) const { return const_min(a.part_pixels, a.pixels - some_part * a.part_pixels); }
  static DEVICE int pixel(int round, int i) { return round * ROUND + i * ROWS + threadIdx.x / VECTORS; }
  DEVICE u64 place(u32 pixel) const { return origin + (pixel * a.channels + threadIdx.x % VECTORS * 8); }
  DEVICE float2 &partial(int some_part) const {
    return a.partials[(sample * a.parts + some_part) * a.channels + channel];
  }
  DEVICE bool exists(int pixel) const { return (u32)pixel < (u32)pixels; }

  DEVICE void fetch(Fragment &x, int round) const {
    UNROLL for (int i = 0; i < DEPTH; i++) {
      if (exists(pixel(round, i))) x.at[i] = *(const Stored<half, 8> *)(a.input + place(pixel(round, i)));
    }
  }

  DEVICE Moments no_moments() const { return {load<8>(a.input + place(0)), splat<8>(0), splat<8>(0)}; }

  DEVICE void accumulate(Moments &m, const Fragment &x, int round) const {
    UNROLL for (int i = 0; i < DEPTH; i++) {
      if (!exists(pixel(round, i))) continue;
      const Floats<8> values = x.at[i].get();
      UNROLL for (int c = 0; c < 8; c++) {
        const float shifted = values.at[c] - m.pivot.at[c];
        m.sum.at[c] += shifted, m.squares.at[c] += shifted * shifted;
      }
    }
  }

  // Sums term(i) over i below `count`, for each channel. The first SLICE threads get the results.
  template <class Term>
  static DEVICE float2 channel_sums(int count, Term term) {
    constexpr int LANES = THREADS / SLICE, IN_FLIGHT = 8;
    __shared__ float2 lanes[THREADS];
    float2 sum = {0, 0};
#pragma unroll 1
    for (int first = 0; first < count; first += IN_FLIGHT * LANES) {
      UNROLL for (int k = 0; k < IN_FLIGHT; k++) {
        const int i = first + k * LANES + threadIdx.x / SLICE;
        const float2 more = term(const_min(i, count - 1));  // with no branch, so that the loads overlap
        if (i < count) sum.x += more.x, sum.y += more.y;
      }
    }
    lanes[threadIdx.x] = sum;
    __syncthreads();
    UNROLL for (int i = 1; i < LANES && threadIdx.x < SLICE; i++) {
      sum.x += lanes[i * SLICE + threadIdx.x].x, sum.y += lanes[i * SLICE + threadIdx.x].y;
    }
    return sum;
  }

  static DEVICE float2 mean_and_variance(float pivot, float2 sums, int count) {
    const float inverse = quick_reciprocal(count), shift = sums.x * inverse;
    return {pivot + shift, at_least(sums.y * inverse - shift * shift, 0)};
  }

  // The first SLICE threads get the results.
  DEVICE float2 part_statistics(const Moments &m) const {
    __shared__ __align__(16) float sums[ROWS * SLICE], squares[ROWS * SLICE], pivots[SLICE];
    store<8>(sums + 8 * threadIdx.x, m.sum), store<8>(squares + 8 * threadIdx.x, m.squares);
    if (threadIdx.x < VECTORS) store<8>(pivots + 8 * threadIdx.x, m.pivot);
    __syncthreads();
    const int c = threadIdx.x % SLICE;
    const auto row = [&](int i) { return float2{sums[i * SLICE + c], squares[i * SLICE + c]}; };
    return mean_and_variance(pivots[c], channel_sums(ROWS, row), pixels);
  }

  // The first SLICE threads get the results.
  DEVICE float2 merge_parts() const {
    const float pivot = partial(0).x;
    const auto term = [&](int i) {
      const float2 statistics = partial(i);
      const float count = pixels_of(i), shift = statistics.x - pivot;
      return float2{count * shift, count * (statistics.y + shift * shift)};
    };
    return mean_and_variance(pivot, channel_sums(a.parts, term), a.pixels);
  }

  // From the statistics of each channel, in the first SLICE threads, to what each thread does to its 8 channels.
  DEVICE Affine affine(float2 statistics) const {
    __shared__ float2 channels[SLICE];
    __shared__ __align__(16) float scales[SLICE], offsets[SLICE];
    if (a.group_size > 1) {
      if (threadIdx.x < SLICE) channels[threadIdx.x] = statistics;
      __syncthreads();
      const float2 *group = channels + threadIdx.x % SLICE / a.group_size * a.group_size;
      float2 sums = {0, 0};
      for (int c = 0; c < a.group_size && threadIdx.x < SLICE; c++) {
        const float shift = group[c].x - group[0].x;
        sums.x += shift, sums.y += group[c].y + shift * shift;
      }
      statistics = mean_and_variance(group[0].x, sums, a.group_size);
    }
    if (threadIdx.x < SLICE) {
      const float scale = gamma * rsqrtf(statistics.y + a.epsilon);
      scales[threadIdx.x] = scale, offsets[threadIdx.x] = beta - statistics.x * scale;
    }
    __syncthreads();
    return {load<8>(scales + threadIdx.x % VECTORS * 8), load<8>(offsets + threadIdx.x % VECTORS * 8)};
  }

  DEVICE void epilogue(const Affine &f, const Fragment &x, int round) const {
    UNROLL for (int i = 0; i < DEPTH; i++) {
      Floats<8> values = x.at[i].get();
      UNROLL for (int c = 0; c < 8; c++) values.at[c] = values.at[c] * f.scale.at[c] + f.offset.at[c];
      if (exists(pixel(round, i))) store_fp16(a.output + place(pixel(round, i)), values);
    }
  }
};

template <class Block>
struct GroupStatistics : Block {
  static DEVICE void run(const GroupNormArguments &a) {
    const Block block(a, blockIdx.x);
    wait_for_inputs();
    typename Block::Moments moments = block.no_moments();
#pragma unroll 1
    for (int round = 0; round * Block::ROUND < block.pixels; round++) {
      typename Block::Fragment x;
      block.fetch(x, round);
      block.accumulate(moments, x, round);
    }
    const float2 statistics = block.part_statistics(moments);
    if (threadIdx.x < Block::SLICE) block.partial(block.part) = statistics;
  }
};

// It goes backwards, since what the first kernel read last is most likely still in the L2.
template <class Block>
struct GroupNormalise : Block {
  static DEVICE void run(const GroupNormArguments &a) {
    const Block block(a, gridDim.x - 1 - blockIdx.x);
    int round = (block.pixels - 1) / Block::ROUND;
    wait_for_inputs();
    typename Block::Fragment next;
    block.fetch(next, round);
    const typename Block::Affine affine = block.affine(block.merge_parts());
#pragma unroll 1
    for (; round >= 0; round--) {
      const typename Block::Fragment x = next;
      block.fetch(next, round - 1);
      block.epilogue(affine, x, round);
    }
  }
};

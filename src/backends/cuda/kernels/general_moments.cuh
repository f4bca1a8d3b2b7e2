// The statistics of group and instance norm, in two kernels. In the first, a sample's pixels are cut into parts, and a
// block reads a slice of the channels of one part. The second merges the parts and the channels of each group. That
// needs no atomics, and so every run gives the same bits.
#pragma once
#include "general_reduce.cuh"

// Deviations are kept about the mean, as in Chan's parallel algorithm, so that a large mean cannot cancel the variance.
struct alignas(16) Moments {
  float count, mean, squares;

  DEVICE Moments shuffled(int lanes) const {
    return {shuffle_xor(count, lanes), shuffle_xor(mean, lanes), shuffle_xor(squares, lanes)};
  }
  DEVICE void merge(Moments other) {
    const float step = other.mean - mean, share = __fdividef(other.count, fmaxf(count + other.count, 1));
    mean += step * share;
    squares += other.squares + step * share * count * step;
    count += other.count;
  }
};

// A thread sums its own pixels about the first of them, and has DEPTH loads in flight.
template <class S, class A>
DEVICE void run_partial_moments(const A &a) {
  constexpr int ROWS = S::THREADS / S::VECTORS, SLICE = S::VECTORS * S::WIDTH, SLICES = divide_up(S::CHANNELS, SLICE);
  const u32 block = block_number(a), slice = block % SLICES, part = block / SLICES % S::PARTS;
  const u32 sample = block / SLICES / S::PARTS;
  const int own_channel = const_min(slice * SLICE + threadIdx.x % S::VECTORS * S::WIDTH, S::CHANNELS - S::WIDTH);
  const int first = part * S::part_pixels(a) + threadIdx.x / S::VECTORS;
  const int end = const_min((part + 1) * S::part_pixels(a), S::pixels(a));
  const auto read_pixel = [&](int pixel) {
    return S::x(a, (sample * S::pixels(a) + const_min(pixel, S::pixels(a) - 1)) * S::CHANNELS + own_channel);
  };
  wait_for_inputs();
  if (sample >= S::samples(a) || S::pixels(a) == 0) return;

  const auto pivot = read_pixel(first);
  Floats<S::WIDTH> sum = {}, squares = {};
#pragma unroll 1
  for (int pixel = first; pixel < end; pixel += S::DEPTH * ROWS) {
    Pack<float, S::WIDTH> x[S::DEPTH];
    UNROLL for (int i = 0; i < S::DEPTH; i++) x[i] = read_pixel(pixel + i * ROWS < end ? pixel + i * ROWS : first);
    UNROLL for (int i = 0; i < S::DEPTH; i++) EACH_LANE(S::WIDTH) {
      const float shifted = x[i].at[lane] - pivot.at[lane];
      sum.at[lane] += shifted;
      squares.at[lane] += shifted * shifted;
    }
  }

  // Shared memory has a row of means and one of squares for each row of threads.
  const auto count_of = [&](int start) { return start < end ? (float)divide_up(end - start, ROWS) : 0.0f; };
  const float inverse = 1 / fmaxf(count_of(first), 1);
  Floats<S::WIDTH> means;
  EACH_LANE(S::WIDTH) {
    means.at[lane] = pivot.at[lane] + sum.at[lane] * inverse;
    squares.at[lane] = at_least(squares.at[lane] - sum.at[lane] * inverse * sum.at[lane], 0);
  }
  float *const all_means = (float *)shared_memory(), *const all_squares = all_means + ROWS * SLICE;
  store<S::WIDTH>(all_means + threadIdx.x * S::WIDTH, means);
  store<S::WIDTH>(all_squares + threadIdx.x * S::WIDTH, squares);
  __syncthreads();

  // Now LANES neighbouring threads share a channel.
  constexpr int LANES = const_min(S::THREADS / SLICE, 32);
  const int column = threadIdx.x / LANES % SLICE, channel = slice * SLICE + column;
  Moments total[1] = {};
  UNROLL for (int i = 0; i < ROWS / LANES; i++) {
    const int row = i * LANES + threadIdx.x % LANES, at = row * SLICE + column;
    total[0].merge({count_of(part * S::part_pixels(a) + row), all_means[at], all_squares[at]});
  }
  merge_team<1, LANES>(total, total, true);
  if (threadIdx.x % LANES == 0 && threadIdx.x / LANES < SLICE && channel < S::CHANNELS)
    ((Moments *)S::partials(a))[(sample * S::CHANNELS + channel) * S::PARTS + part] = total[0];
}

// A TEAM of threads shares each group, whose partial moments lie side by side.
template <class S, class A>
DEVICE void run_moments(const A &a) {
  constexpr int GROUP_SIZE = S::CHANNELS / S::GROUPS, ITEMS = GROUP_SIZE * S::PARTS;
  const u32 group = (blockIdx.x * S::THREADS + threadIdx.x) / S::TEAM, member = threadIdx.x % S::TEAM;
  const bool exists = group < S::samples(a) * S::GROUPS;
  const Moments *partials = (const Moments *)S::partials(a) + group * ITEMS;
  Moments total[1] = {};
  wait_for_inputs();
#pragma unroll 8
  for (int first = 0; first < ITEMS; first += S::TEAM)
    total[0].merge(exists && first + member < ITEMS ? partials[first + member] : Moments{});
  merge_team<1, S::TEAM>(total, (Moments *)shared_memory(), true);
  const float factor = 1 / sqrtf(total[0].squares / total[0].count + S::epsilon());
  const u32 start = group / S::GROUPS * 2 * S::CHANNELS + group % S::GROUPS * GROUP_SIZE;
  for (int channel = member; exists && channel < GROUP_SIZE; channel += S::TEAM) {
    S::epilogue(a, start + channel, Pack<float, 1>{{total[0].mean}});
    S::epilogue(a, start + S::CHANNELS + channel, Pack<float, 1>{{factor}});
  }
}

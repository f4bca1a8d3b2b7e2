// A dense GEMM with few rows or few filters, whose time is that of reading one operand once. A TEAM of threads
// splits the K of ROWS pixels by FILTERS filters, WIDTH elements at a time, and keeps BATCH such loads in flight.
// The weights are [filters, depth]. With NARROW_PARTS, neighbouring filters may have different epilogues.
#pragma once
#include "general_reduce.cuh"
#include "layer.cuh"

template <class L, class S, class Weight>
DEVICE void matvec(const Arguments &a, const float *biases, const Weight *weights) {
  typedef typename L::First T;
  constexpr int ITEMS = T::CHANNELS / S::WIDTH, ACROSS = divide_up(L::FILTERS, S::FILTERS);
  const int member = threadIdx.x % S::TEAM;
  const u32 team = blockIdx.x * (S::THREADS / S::TEAM) + threadIdx.x / S::TEAM;
  const u32 first_pixel = team / ACROSS * S::ROWS, filter = team % ACROSS * S::FILTERS;
  // Past the end a thread loads the last item again, so that no branch comes between the loads of a batch.
  const auto depth_of = [&](int round) { return const_min(round * S::TEAM + member, ITEMS - 1) * S::WIDTH; };

  Stored<Weight, S::WIDTH> fragments[S::BATCH][S::FILTERS];
  const auto load_weights = [&](int round) {
    UNROLL for (int i = 0; i < S::BATCH; i++) {
      UNROLL for (int f = 0; f < S::FILTERS; f++) {
        fragments[i][f] =
            *(const Stored<Weight, S::WIDTH> *)(weights + (filter + f) * T::CHANNELS + depth_of(round + i));
      }
    }
  };
  load_weights(0);
  constexpr bool IS_INT8 = sizeof(Weight) == 1;
  Floats<S::FILTERS> results = load<S::FILTERS>(biases + filter);
  const Floats<S::FILTERS> scales =
      IS_INT8 ? load<S::FILTERS>(biases + ACROSS * S::FILTERS + filter) : splat<S::FILTERS>(1);
  wait_for_inputs();

  // The first members run the epilogue of one row each.
  const Coord at = locate<L>(a, first_pixel + member, filter);
  const bool runs_epilogue = member < S::ROWS && first_pixel + member < L::pixels(a);
  typename L::template Operands<S::FILTERS> operands;
  if (runs_epilogue) operands = L::template fetch<S::FILTERS>(a, at);

  Sum<float> accum[S::ROWS * S::FILTERS];
  EACH_LANE(S::ROWS * S::FILTERS) accum[lane] = Sum<float>::nothing();
  for (int round = 0; round * S::TEAM < ITEMS; round += S::BATCH) {
    if (round > 0) load_weights(round);
    UNROLL for (int i = 0; i < S::BATCH; i++) {
      const bool inside = ITEMS % (S::BATCH * S::TEAM) == 0 || (round + i) * S::TEAM + member < ITEMS;
      UNROLL for (int row = 0; row < S::ROWS; row++) {
        const u32 pixel = first_pixel + row < L::pixels(a) ? first_pixel + row : 0;
        Floats<S::WIDTH> x = load<S::WIDTH>(T::input(a) + pixel * T::PITCH + depth_of(round + i));
        if (!IS_INT8) x = real_values<T>(x);
        UNROLL for (int f = 0; f < S::FILTERS; f++) {
          const Floats<S::WIDTH> w = fragments[i][f].get();
          float product = x.at[0] * w.at[0];
          UNROLL for (int k = 1; k < S::WIDTH; k++) product += x.at[k] * w.at[k];
          accum[row * S::FILTERS + f].value += inside ? product : 0;
        }
      }
    }
  }
  merge_team<1, S::TEAM>(accum, (Sum<float> *)shared_memory(), runs_epilogue);
  if (!runs_epilogue) return;
  EACH_LANE(S::ROWS * S::FILTERS) {
    if (lane / S::FILTERS == member) results.at[lane % S::FILTERS] += accum[lane].value * scales.at[lane % S::FILTERS];
  }
  if (!S::NARROW_PARTS) return L::template epilogue<S::FILTERS>(a, at, operands, results);
  EACH_LANE(S::FILTERS) {
    if (filter + lane < L::FILTERS)
      run_epilogue<L>(a, locate<L>(a, at.pixel, filter + lane), splat<1>(results.at[lane]));
  }
}

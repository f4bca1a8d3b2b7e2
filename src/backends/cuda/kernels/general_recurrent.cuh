// Recurrence, in the terms of RecurrentAttributes. A block takes one sequence through all its steps, with the state and
// the first KEPT_ROWS rows of the recurrent kernel in shared memory.
#pragma once
#include "general.cuh"

template <class S, class A>
struct RecurrentKernel {
  static constexpr int UNITS = S::UNITS, COLUMNS = S::GATES * UNITS, MINE = divide_up(UNITS, S::THREADS);

  const A &a;
  float *const partials;  // of h R, one row for each part of the reduction
  float *const h;
  float *const other;  // an LSTM's c, or a GRU's t h
  typename S::Weight *const kept;

  DEVICE explicit RecurrentKernel(const A &arguments)
      : a(arguments),
        partials((float *)S::work(a)),
        h(partials + S::PARTS * COLUMNS),
        other(h + UNITS),
        kept((typename S::Weight *)(shared_memory() + S::KEPT_OFFSET)) {}

  DEVICE void keep_weights() const {
    for (int i = threadIdx.x * S::WIDTH; i < S::KEPT_ROWS * COLUMNS; i += S::THREADS * S::WIDTH)
      write_together(kept + i, S::weights(a, i));
  }

  // Calls visit(i, unit) for this thread's units.
  template <class Visit>
  DEVICE void each_unit(Visit visit) const {
    UNROLL for (int i = 0; i < MINE; i++) {
      if (i * S::THREADS + threadIdx.x < UNITS) visit(i, i * S::THREADS + threadIdx.x);
    }
  }

  // Multiplies x by the columns of the gates from FIRST up to END, once all threads have written x.
  template <int FIRST, int END>
  DEVICE void multiply(const float *x) const {
    constexpr int PACKS = (END - FIRST) * UNITS / S::WIDTH;
    __syncthreads();
    for (int item = threadIdx.x; item < S::PARTS * PACKS; item += S::THREADS) {
      const int part = item / PACKS, column = FIRST * UNITS + item % PACKS * S::WIDTH;
      Pack<float, S::WIDTH> total = {};
      const auto add = [&](int row, const Pack<float, S::WIDTH> &weights) {
        EACH_LANE(S::WIDTH) total.at[lane] += x[row] * weights.at[lane];
      };
#pragma unroll 8
      for (int row = S::KEPT_ROWS + part; row < UNITS; row += S::PARTS) add(row, S::weights(a, row * COLUMNS + column));
#pragma unroll 8
      for (int row = part; row < S::KEPT_ROWS; row += S::PARTS)
        add(row, read<float, S::WIDTH>(kept + row * COLUMNS + column));
      write_together(partials + part * COLUMNS + column, total);
    }
    __syncthreads();
  }

  DEVICE float product(int gate, int unit) const {
    float total = 0;
    UNROLL for (int part = 0; part < S::PARTS; part++) total += partials[part * COLUMNS + gate * UNITS + unit];
    return total;
  }

  // Each array has room for four gates, so that the other cells' branches compile.
  DEVICE void step(const float (&p)[MINE][4], const float (&bias)[MINE][4]) const {
    multiply<0, S::RESETS_FIRST ? 2 : S::GATES>(h);
    if (S::RESETS_FIRST) {
      each_unit([&](int i, int unit) { other[unit] = S::gate(p[i][1] + bias[i][1] + product(1, unit)) * h[unit]; });
      multiply<S::GATES - 1, S::GATES>(other);
    }
    each_unit([&](int i, int unit) {
      float q[4] = {};
      UNROLL for (int gate = 0; gate < S::GATES; gate++) q[gate] = product(gate, unit) + bias[i][gate];
      if (S::GATES == 1) {
        h[unit] = S::activate(p[i][0] + q[0]);
      } else if (S::GATES == 4) {
        const float c = S::gate(p[i][1] + q[1]) * other[unit] + S::gate(p[i][0] + q[0]) * S::activate(p[i][2] + q[2]);
        other[unit] = c;
        h[unit] = S::gate(p[i][3] + q[3]) * S::activate(c);
      } else {
        const float z = S::gate(p[i][0] + q[0]), t = S::RESETS_FIRST ? 1 : S::gate(p[i][1] + q[1]);
        h[unit] = z * h[unit] + (1 - z) * S::activate(p[i][2] + t * q[2]);
      }
    });
  }

  DEVICE void run() const {
    const u32 sequence = blockIdx.x, results = sequence * (S::steps(a) + S::STATES - 1) * UNITS;
    if (S::CONSTANT_WEIGHTS) keep_weights();
    wait_for_inputs();
    if (!S::CONSTANT_WEIGHTS) keep_weights();
    float p[MINE][4] = {}, bias[MINE][4] = {};
    each_unit([&](int i, int unit) {
      UNROLL for (int gate = 0; gate < S::GATES; gate++) bias[i][gate] = S::bias(a, gate * UNITS + unit).at[0];
      UNROLL for (int s = 0; s < S::STATES; s++) h[s * UNITS + unit] =
          S::state(a, (sequence * S::STATES + s) * UNITS + unit).at[0];
    });
    for (int count = 0; count < S::steps(a); count++) {
      const u32 time = S::REVERSE ? S::steps(a) - 1 - count : count, row = sequence * S::steps(a) + time;
      each_unit([&](int i, int unit) {
        UNROLL for (int gate = 0; gate < S::GATES; gate++) p[i][gate] =
            S::projected(a, row * COLUMNS + gate * UNITS + unit).at[0];
      });
      if (S::mask(a, row).at[0]) step(p, bias);
      each_unit([&](int, int unit) { S::epilogue(a, results + time * UNITS + unit, Pack<float, 1>{{h[unit]}}); });
    }
    if (S::STATES == 2)
      each_unit(
          [&](int, int unit) { S::epilogue(a, results + S::steps(a) * UNITS + unit, Pack<float, 1>{{other[unit]}}); });
  }
};

template <class S, class A>
DEVICE void run_recurrent(const A &a) {
  RecurrentKernel<S, A>(a).run();
}

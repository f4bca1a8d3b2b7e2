// A recurrent layer whose weights stay in registers for the whole sequence. A TEAM of blocks takes 8 samples, and each
// of its warps 8 units. At each step a warp multiplies its rows of the weights (the A operand of mma.sync) by the
// hidden state (B, with a column for each sample), updates its units, and sends them to the whole team. The rows are
// ordered so that a lane's accumulators are all the gates of one unit, for two samples. A step's time is latency and
// not arithmetic, so the same kernel serves a batch of 1.
//
// The state is rounded to FP16 only for the GEMM. It has two buffers, and no barrier guards their reuse: a warp can
// send step t + 1 only after every warp has sent step t, and so has finished reading step t - 1.
#pragma once
#include "general.cuh"

// tanh.approx would be a tenth faster, but its error of 5e-4 is too much for a forget gate that is near 1.
DEVICE float gate_sigmoid(float x) { return quick_reciprocal(1 + quick_exp2(-LOG2_E * x)); }
DEVICE float gate_tanh(float x) { return 2 * gate_sigmoid(2 * x) - 1; }

// In shared memory a state is [units, SAMPLES], and so each lane's pair of samples is one word of it.
constexpr int SAMPLES = 8, STATE_ROW_BYTES = 2 * SAMPLES;

// How the state travels in a team of one block. kernels/cluster_exchange.cuh has the larger teams' way.
template <int UNITS, int TEAM>
struct BlockExchange {
  static DEVICE char *state(u32 step) { return shared_memory() + step % 2 * UNITS * STATE_ROW_BYTES; }
  DEVICE void connect() const {}
  DEVICE void send(u32 step, u32 unit, u32 pair) const {
    ((u32 *)(state(step) + unit * STATE_ROW_BYTES))[threadIdx.x % 4] = pair;
  }
  DEVICE const char *receive(u32 step) const {
    __syncthreads();
    return state(step);
  }
};

template <class S, class A, class Exchange>
struct ResidentRecurrence {
  static constexpr int UNITS = S::UNITS, GATES = S::GATES, PADDED = S::PADDED_UNITS, FRAGMENTS = divide_up(GATES, 2);

  // A fragments, for each 16 of the depth: one with gates 0 and 1, and one with gates 2 and 3. Padding is zeros.
  typedef u32 Weights[PADDED / 16][FRAGMENTS][4];

  static DEVICE void load_weights(const A &a, int unit, Weights &weights) {
    UNROLL for (int i = 0; i < PADDED / 16 * FRAGMENTS * 4; i++) {
      const int k = i / (4 * FRAGMENTS), gate = i / 4 % FRAGMENTS * 2 + i % 2;
      u32 pair = 0;
      UNROLL for (int j = 0; j < 2; j++) {
        const int row = 16 * k + i / 2 % 2 * 8 + threadIdx.x % 4 * 2 + j;
        if (gate < GATES && (UNITS == PADDED || (row < UNITS && unit < UNITS)))
          pair |= (u32)S::weights(a)[(row * GATES + gate) * UNITS + unit].bits << 16 * j;
      }
      weights[k][gate / 2][i % 4] = pair;
    }
  }

  // q[2 * gate + sample] += weights times state. Even and odd fragments accumulate apart, to halve the chain of
  // mma.sync.
  static DEVICE void multiply(float (&q)[8], const Weights &weights, const char *state) {
    float odd[8] = {};
    UNROLL for (int k = 0; k < PADDED / 16; k += 2) {
      u32 b[4];
      ldmatrix_transposed(b, state + (16 * k + threadIdx.x % 32) * STATE_ROW_BYTES);
      UNROLL for (int i = 0; i < FRAGMENTS; i++) mma_sync(fragment(q, i), weights[k][i], b[0], b[1]);
      UNROLL for (int i = 0; i < FRAGMENTS; i++) mma_sync(fragment(odd, i), weights[k + 1][i], b[2], b[3]);
    }
    UNROLL for (int i = 0; i < 8; i++) q[i] += odd[i];
  }

  // One unit of one sample, on its way through the steps. Its inputs are loaded a step ahead, and converted only when
  // they are used, so that nothing waits for them. A sample past the batch, or a unit of the padding, repeats the last
  // one and is not stored.
  struct Sequence {
    u32 sample, unit;
    bool exists;
    float h, c;
    typename S::Projected next[GATES];
    int next_present;

    DEVICE void fetch(const A &a, int time) {
      const u32 token = sample * S::steps(a) + time;
      UNROLL for (int gate = 0; gate < GATES; gate++) next[gate] = S::projected_at(a, token, gate * UNITS + unit);
      next_present = S::mask(a, token).at[0];
    }

    // As RecurrentAttributes has it.
    DEVICE void update(const float (&p)[4], const float *q, bool present) {
      float new_h, new_c = c;
      if (GATES == 1) {
        new_h = S::activate(p[0] + q[0]);
      } else if (GATES == 4) {
        new_c = S::gate(p[1] + q[2]) * c + S::gate(p[0] + q[0]) * S::activate(p[2] + q[4]);
        new_h = S::gate(p[3] + q[6]) * S::activate(new_c);
      } else {
        const float z = S::gate(p[0] + q[0]);
        new_h = z * h + (1 - z) * S::activate(p[2] + S::gate(p[1] + q[2]) * q[4]);
      }
      h = present ? new_h : h;
      c = present ? new_c : c;
    }

    DEVICE void store(const A &a, int row, float x) const {
      if (exists) S::epilogue(a, (sample * (S::steps(a) + S::STATES - 1) + row) * UNITS + unit, Pack<float, 1>{{x}});
    }
  };

  static DEVICE int time_of(const A &a, int step) { return S::REVERSE ? S::steps(a) - 1 - step : step; }

  static DEVICE void run(const A &a, u32 block) {
    const u32 lane = threadIdx.x % 32, unit = (block % S::TEAM * S::THREADS + threadIdx.x) / 4;
    const int first_sample = block / S::TEAM * SAMPLES;
    const Exchange exchange = {};
    Weights weights;
    load_weights(a, unit, weights);
    wait_for_inputs();
    exchange.connect();
    if (first_sample >= S::samples(a)) return;

    Sequence sequences[2];
    float bias[4] = {}, greatest = 0;
    UNROLL for (int gate = 0; gate < GATES; gate++) bias[gate] =
        S::bias(a, gate * UNITS + const_min(unit, UNITS - 1)).at[0];
    UNROLL for (int s = 0; s < 2; s++) {
      const int sample = first_sample + lane % 4 * 2 + s;
      Sequence &own = sequences[s];
      own = {(u32)const_min(sample, S::samples(a) - 1), (u32)const_min(unit, UNITS - 1),
             sample < S::samples(a) && unit < UNITS};
      own.h = S::state(a, own.sample * S::STATES * UNITS + own.unit).at[0];
      if (S::STATES == 2) own.c = S::state(a, (own.sample * 2 + 1) * UNITS + own.unit).at[0];
      own.fetch(a, time_of(a, 0));
    }
    const auto send = [&](int step) {
      exchange.send(step, unit, unit < UNITS ? pack_half2(sequences[0].h, sequences[1].h) : 0);
      UNROLL for (int s = 0; s < 2; s++) if (sequences[s].exists) greatest = fmaxf(greatest, fabsf(sequences[s].h));
    };
    send(0);

#pragma unroll 2
    for (int step = 0; step < S::steps(a); step++) {
      const bool is_last = step == S::steps(a) - 1;
      float p[2][4] = {}, q[8];
      bool present[2];
      UNROLL for (int s = 0; s < 2; s++) {
        UNROLL for (int gate = 0; gate < GATES; gate++) p[s][gate] = to_float(sequences[s].next[gate]);
        present[s] = sequences[s].next_present;
      }
      UNROLL for (int s = 0; s < 2 && !is_last; s++) sequences[s].fetch(a, time_of(a, step + 1));
      UNROLL for (int i = 0; i < 8; i++) q[i] = bias[i / 2];
      multiply(q, weights, exchange.receive(step));
      UNROLL for (int s = 0; s < 2; s++) sequences[s].update(p[s], q + s, present[s]);
      if (!is_last) send(step + 1);
      UNROLL for (int s = 0; s < 2; s++) sequences[s].store(a, time_of(a, step), sequences[s].h);
    }
    UNROLL for (int s = 0; s < 2 && S::STATES == 2; s++) sequences[s].store(a, S::steps(a), sequences[s].c);
    S::check_state(a, exceeds_fp16(greatest));
  }
};

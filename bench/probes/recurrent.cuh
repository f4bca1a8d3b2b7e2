// A recurrent layer whose weights stay in registers for the whole sequence. A team of blocks takes one direction and 8
// samples, and each of its warps 8 units. At each step a warp multiplies its rows of the weights (the A operand of
// mma.sync) by the hidden state (B, with a column for each sample), updates its units, and sends them to the whole
// team. The rows are ordered so that a lane's accumulators are all four gates of one unit, for two samples.
//
// The state has two buffers, and no barrier guards their reuse: a warp can send step t + 1 only after every warp has
// sent step t, and so has finished reading step t - 1.
#pragma once
#include "instructions.cuh"

// The projection is the input's part of the gates, with their biases: a GEMM for all steps, before this kernel.
struct RecurrentArguments {
  const half *projection;       // [batch, steps, directions, units, 4]
  const Pack<u32, 4> *weights;  // [directions, units / 8, units / 16, 2, 32 lanes] A fragments: see recurrent.cu
  const unsigned char *mask;    // [batch, steps] or null. Where it is 0, the state is kept and the output is 0
  half *output;                 // [batch, steps, directions, units]
  u64 *exchange;                // [teams, 2, units, 4] for GlobalExchange alone, zeroed once and then left to it
  int batch, steps, directions;
};

// tanh.approx would be a tenth faster, but its error of 5e-4 is too much for a forget gate that is near 1.
DEVICE float sigmoid(float x) { return quick_reciprocal(1 + quick_exp2(-LOG2_E * x)); }
DEVICE float quick_tanh(float x) { return 2 * quick_reciprocal(1 + quick_exp2(-2 * LOG2_E * x)) - 1; }

struct Lstm {
  float hidden = 0, cell = 0;
  // The gates are input, forget, candidate and output.
  DEVICE Lstm next(const float (&gates)[4]) const {
    const float c = sigmoid(gates[1]) * cell + sigmoid(gates[0]) * quick_tanh(gates[2]);
    return {sigmoid(gates[3]) * quick_tanh(c), c};
  }
};

// With the reset gate applied after the GEMM, as in cuDNN and by default in Keras.
struct Gru {
  float hidden = 0;
  // The gates are update, reset, the candidate's part from the input (its weights here are 0), and its part from the
  // state (its projection is only a bias).
  DEVICE Gru next(const float (&gates)[4]) const {
    const float candidate = quick_tanh(gates[2] + sigmoid(gates[1]) * gates[3]);
    return {candidate + sigmoid(gates[0]) * (hidden - candidate)};
  }
};

// In shared memory a state is [units, SAMPLES], and so each lane's pair of samples is one word of it.
constexpr int SAMPLES = 8, STATE_ROW_BYTES = 2 * SAMPLES;

// The team is a cluster. The state travels by st.async, which counts its bytes at the receiver's mbarrier.
template <int UNITS, int TEAM>
struct ClusterExchange {
  static constexpr int CLUSTER = TEAM, STATE_BYTES = UNITS * STATE_ROW_BYTES, SHARED_BYTES = 2 * STATE_BYTES + 16;
  static DEVICE u32 barrier(u32 base, u32 step) { return base + 2 * STATE_BYTES + step % 2 * 8; }
  const u32 base = shared_address(shared_memory());

  DEVICE ClusterExchange() {
    if (threadIdx.x == 0) {
      UNROLL for (int i = 0; i < 2; i++) mbarrier_init(barrier(base, i), 1),
          mbarrier_arrive_expect_tx(barrier(base, i), STATE_BYTES);
      mbarrier_init_fence();
    }
    __syncthreads();
    cluster_arrive();
  }
  DEVICE void connect(const RecurrentArguments &, u32) { cluster_wait(); }

  // Four lanes hold a unit's row. Each gathers it, and sends it to a quarter of the blocks.
  DEVICE void broadcast(u32 step, u32 unit, u32 pair) const {
    float row[4];
    UNROLL for (int i = 0; i < 4; i++) row[i] = __uint_as_float(__shfl_sync(0xffffffffu, pair, i, 4));
    UNROLL for (int first = 0; first < TEAM; first += 4) {
      const int rank = first + threadIdx.x % 4;
      if (first + 4 > TEAM && rank >= TEAM) continue;
      const u32 there = map_shared_rank(rank, base);
      st_async(there + step % 2 * STATE_BYTES + unit * STATE_ROW_BYTES, barrier(there, step), row);
    }
  }

  DEVICE const char *receive(u32 step) const {
    mbarrier_wait_cluster(barrier(base, step), step / 2 % 2);
    if (threadIdx.x == 0) mbarrier_arrive_expect_tx(barrier(base, step), STATE_BYTES);
    return shared_memory() + step % 2 * STATE_BYTES;
  }
};

// For GPUs without clusters; all of the grid's blocks must be resident at once. The state travels through the L2, each
// word with a tag in one atomic store of 64 bits, so it needs no fence: a receiver polls until every tag is the step's.
// The tags count on from where the previous launch left them.
template <int UNITS, int TEAM>
struct GlobalExchange {
  static constexpr int CLUSTER = 1, WORDS = UNITS * STATE_ROW_BYTES / 4, SHARED_BYTES = 2 * 4 * WORDS;
  u64 *buffers;
  u32 first_tag;

  DEVICE void connect(const RecurrentArguments &a, u32 unit) {
    buffers = a.exchange + blockIdx.x / TEAM * 2 * WORDS;
    const u32 even = load_relaxed(word(0, unit)) >> 32, odd = load_relaxed(word(1, unit)) >> 32;
    first_tag = ((int)(even - odd) > 0 ? even : odd) + 1;
  }
  DEVICE u64 *word(u32 step, u32 unit) const { return buffers + step % 2 * WORDS + 4 * unit + threadIdx.x % 4; }

  DEVICE void broadcast(u32 step, u32 unit, u32 pair) const {
    store_relaxed(word(step, unit), (u64)(first_tag + step) << 32 | pair);
  }

  DEVICE const char *receive(u32 step) const {
    constexpr int THREADS = WORDS / TEAM;
    u32 *state = (u32 *)shared_memory() + step % 2 * WORDS;
    u64 words[TEAM];
    for (u32 stale = 1; stale;) {
      UNROLL for (int i = 0; i < TEAM; i++) words[i] =
          load_relaxed(buffers + step % 2 * WORDS + i * THREADS + threadIdx.x);
      stale = 0;
      UNROLL for (int i = 0; i < TEAM; i++) stale |= (u32)(words[i] >> 32) ^ (first_tag + step);
    }
    UNROLL for (int i = 0; i < TEAM; i++) state[i * THREADS + threadIdx.x] = (u32)words[i];
    __syncthreads();
    return (const char *)state;
  }
};

template <class Cell_, int UNITS_, int TEAM_, template <int, int> class Exchange_>
struct Recurrent {
  typedef RecurrentArguments Arguments;
  typedef Cell_ Cell;
  typedef Exchange_<UNITS_, TEAM_> Exchange;
  static constexpr int UNITS = UNITS_, TEAM = TEAM_, WARPS = UNITS / 8 / TEAM, THREADS = 32 * WARPS, BLOCKS = 1;
  static_assert(UNITS % 32 == 0 && UNITS % (8 * TEAM) == 0, "pad the units with zero weights");

  // A fragments, for each 16 of the depth: one with gates 0 and 1, and one with gates 2 and 3.
  typedef Pack<u32, 4> Weights[UNITS / 16][2];

  // gates[sample][gate] += weights times state. Even and odd fragments accumulate apart, to halve the chain of
  // mma.sync.
  static DEVICE void multiply(float (&gates)[2][4], const Weights &weights, const char *state) {
    float even[8], odd[8] = {};
    UNROLL for (int i = 0; i < 8; i++) even[i] = gates[i % 2][i / 2];
    UNROLL for (int k = 0; k < UNITS / 16; k += 2) {
      u32 b[4];
      load_transposed_matrices(b, state + (16 * k + threadIdx.x % 32) * STATE_ROW_BYTES);
      UNROLL for (int i = 0; i < 2; i++) mma_sync(fragment(even, i), weights[k][i].at, b[0], b[1]);
      UNROLL for (int i = 0; i < 2; i++) mma_sync(fragment(odd, i), weights[k + 1][i].at, b[2], b[3]);
    }
    UNROLL for (int i = 0; i < 8; i++) gates[i % 2][i / 2] = even[i] + odd[i];
  }

  // One unit of one sample, on its way through the steps. Its inputs are loaded a step ahead.
  struct Sequence {
    const Stored<half, 4> *projection;
    const unsigned char *mask;
    half *output;
    Stored<half, 4> next_gates;
    int next_present;
    Cell cell;

    DEVICE void fetch(const Arguments &a, int forward) {
      next_gates = *projection;
      next_present = a.mask ? *mask : 1;
      projection += forward * a.directions * UNITS, mask += forward;
    }
  };

  static DEVICE void run(const Arguments &a) {
    const u32 lane = threadIdx.x % 32, warp = blockIdx.x % TEAM * WARPS + threadIdx.x / 32, unit = 8 * warp + lane / 4;
    const u32 team = blockIdx.x / TEAM, direction = team % a.directions;
    const int first_sample = team / a.directions * SAMPLES + lane % 4 * 2, forward = direction ? -1 : 1;
    Exchange exchange;
    Weights weights;
    UNROLL for (int i = 0; i < UNITS / 8; i++) weights[i / 2][i % 2] =
        a.weights[((direction * (UNITS / 8) + warp) * (UNITS / 8) + i) * 32 + lane];
    wait_for_inputs();
    exchange.connect(a, unit);
    exchange.broadcast(0, unit, 0);

    Sequence sequences[2];
    UNROLL for (int s = 0; s < 2; s++) {
      // A sample past the batch repeats the last one, and is not stored.
      const u64 token = (u64)const_min(first_sample + s, a.batch - 1) * a.steps + (direction ? a.steps - 1 : 0);
      const u64 place = (token * a.directions + direction) * UNITS + unit;
      sequences[s] = {(const Stored<half, 4> *)a.projection + place, a.mask + token, a.output + place};
      sequences[s].fetch(a, forward);
    }

#pragma unroll 2
    for (int step = 0; step < a.steps; step++) {
      const bool last = step == a.steps - 1;
      float gates[2][4];
      bool present[2];
      UNROLL for (int s = 0; s < 2; s++) {
        const Floats<4> x = sequences[s].next_gates.get();
        UNROLL for (int g = 0; g < 4; g++) gates[s][g] = x.at[g];
        present[s] = sequences[s].next_present;
      }
      UNROLL for (int s = 0; s < 2 && !last; s++) sequences[s].fetch(a, forward);
      multiply(gates, weights, exchange.receive(step));
      UNROLL for (int s = 0; s < 2; s++) {
        const Cell next = sequences[s].cell.next(gates[s]);
        sequences[s].cell = present[s] ? next : sequences[s].cell;
      }
      if (!last) exchange.broadcast(step + 1, unit, pack_half2(sequences[0].cell.hidden, sequences[1].cell.hidden));
      UNROLL for (int s = 0; s < 2; s++) {
        if (first_sample + s < a.batch) put(sequences[s].output, present[s] ? sequences[s].cell.hidden : 0);
        sequences[s].output += forward * a.directions * UNITS;
      }
    }
  }
};

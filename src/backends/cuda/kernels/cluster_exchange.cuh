// How a recurrent layer's state travels in a team that is a cluster: by st.async, which counts its bytes at the
// receiver's mbarrier. That saves a third of a step's time, against a way through the second-level cache.
#pragma once
#include "general_recurrent_mma.cuh"
#include "hopper.cuh"

template <int UNITS, int TEAM>
struct ClusterExchange {
  static constexpr int STATE_BYTES = UNITS * STATE_ROW_BYTES;
  static DEVICE u32 barrier(u32 base, u32 step) { return base + 2 * STATE_BYTES + step % 2 * 8; }
  const u32 base = shared_address(shared_memory());

  DEVICE ClusterExchange() {
    if (threadIdx.x == 0) {
      UNROLL for (int i = 0; i < 2; i++) {
        mbarrier_init(barrier(base, i), 1);
        mbarrier_arrive_expect_tx(barrier(base, i), STATE_BYTES);
      }
      mbarrier_init_fence();
    }
    __syncthreads();
    cluster_arrive();
  }
  DEVICE void connect() const { cluster_wait(); }

  // Four lanes hold a unit's row. Each gathers it, and sends it to a quarter of the blocks.
  DEVICE void send(u32 step, u32 unit, u32 pair) const {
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

// Attention on wgmma. Blocks are persistent and take tiles of queries in turn. A producer thread loads Q, K and V by
// TMA, each through a pipeline of its own, so the next tile's loads hide behind this one's work. Each of GROUPS
// consumer warpgroups has 64 queries. The scores never leave its registers: rounded, they are the A operand of the
// second GEMM.
//
// When there are too few tiles to fill the device, a cluster of SPLITS blocks takes one, and each block a part of the
// keys. They merge their results through distributed shared memory.
#pragma once
#include "attention_softmax.cuh"
#include "hopper.cuh"

// As in compile/attention/wgmma.c.
enum Overlap {
  SERIAL,     // a warpgroup does one thing at a time, and needs fewest registers
  PING_PONG,  // its softmax runs beside its previous GEMM with V, and the warpgroups take turns at the tensor cores
};

template <class P, class S>
struct AttentionWgmma {
  static constexpr int GROUPS = S::GROUPS, KEYS = S::KEYS, SPLITS = S::SPLITS, STAGES = S::STAGES, ROWS = 64 * GROUPS;
  static constexpr bool TAKES_TURNS = S::OVERLAP == (int)PING_PONG && GROUPS > 1;
  typedef OnlineSoftmax<P, S> Softmax;
  typedef QueryTile<P, S, ROWS> Tile;
  static_assert(S::OVERLAP == (int)SERIAL || STAGES > 1,
                "a consumer holds one tile of V while it waits for the next K");

  // Beside several consumers the producer is a whole warpgroup, so that it can give them its registers.
  static constexpr bool MOVES_REGISTERS = GROUPS > 1;

  // A ring of DEPTH stages for matrices of COUNT rows by SIZE, at START, with a full and an empty barrier for each at
  // BARRIERS. A matrix is cut into panels as wide as the swizzle, one after another. TMA pads a head with zeros.
  template <int COUNT, int SIZE, int DEPTH, int START, int BARRIERS>
  struct Pipeline {
    static constexpr int PANEL = const_min(SIZE, 64), ROW_BYTES = 2 * PANEL;
    static constexpr int STAGE_BYTES = 2 * SIZE * COUNT, PANEL_BYTES = COUNT * ROW_BYTES;
    static constexpr int END = START + DEPTH * STAGE_BYTES, BARRIERS_END = BARRIERS + 16 * DEPTH;
    u32 stage = 0, phase = 0;

    DEVICE u32 data() const { return base() + START + stage * STAGE_BYTES; }
    DEVICE u32 full() const { return base() + BARRIERS + 16 * stage; }
    DEVICE u32 empty() const { return full() + 8; }
    DEVICE void advance() {
      if (++stage == DEPTH) stage = 0, phase ^= 1;
    }
    static DEVICE void create() {
      UNROLL for (int i = 0; i < 2 * DEPTH; i++) mbarrier_init(base() + BARRIERS + 8 * i, i % 2 ? 4 * GROUPS : 1);
    }

    DEVICE void produce(const TensorMap *map, int head, int token, int sample) const {
      mbarrier_wait(empty(), phase ^ 1);
      mbarrier_arrive_expect_tx(full(), STAGE_BYTES);
      UNROLL for (int i = 0; i < SIZE / PANEL; i++)
          tma_load_4d(data() + i * PANEL_BYTES, map, i * PANEL, head, token, sample, full());
    }

    DEVICE void consumer_wait() const { mbarrier_wait(full(), phase); }
    DEVICE void consumer_release() {
      if (threadIdx.x % 32 == 0) mbarrier_arrive(empty());
      advance();
    }
    DEVICE u64 descriptor(int row = 0) const { return matrix_descriptor<ROW_BYTES>(data() + row * ROW_BYTES); }
    // What to add to a K-major descriptor to reach channel k.
    static DEVICE int to_channel(int k) { return (k / PANEL * PANEL_BYTES + k % PANEL * 2) / 16; }
  };

  // Shared memory holds the barriers, the stages of Q, K and V, and the other splits' partial results.
  typedef Pipeline<ROWS, S::PADDED_HEAD_SIZE, S::QUERY_STAGES, 1024, 0> Queries;
  typedef Pipeline<KEYS, S::PADDED_HEAD_SIZE, STAGES, Queries::END, Queries::BARRIERS_END> Keys;
  typedef Pipeline<KEYS, S::PADDED_VALUE_SIZE, STAGES, Keys::END, Keys::BARRIERS_END> Values;
  static constexpr int PARTIALS_BARRIER = Values::BARRIERS_END, PARTIALS = Values::END;
  static constexpr int WARP_PARTIALS = (SPLITS - 1) * Softmax::PARTIAL_BYTES;
  static_assert(S::SHARED_BYTES == PARTIALS + divide_up(4 * GROUPS, SPLITS) * WARP_PARTIALS, "as the tactic counts");

  static DEVICE u32 base() { return shared_address(shared_memory()); }
  static DEVICE u32 split() { return blockIdx.x % SPLITS; }
  static DEVICE int first_key(const Tile &tile, u32 split) {
    return divide_up(tile.keys, KEYS) * split / SPLITS * KEYS;
  }

  template <class Work>
  static DEVICE void for_each_tile(const Arguments &a, Work work) {
    u32 tile = blockIdx.x / SPLITS;
#pragma unroll 1
    do {
      work(Tile(a, tile));
    } while (SPLITS == 1 && (tile += gridDim.x) < S::tiles(a));
  }

  static DEVICE void producer(const Arguments &a) {
    Queries queries;
    Keys keys;
    Values values;
    prefetch_tensor_map(S::q_map(a)), prefetch_tensor_map(S::k_map(a)), prefetch_tensor_map(S::v_map(a));
    for_each_tile(a, [&](const Tile &tile) {
      const int key_head = tile.key_head(), end = first_key(tile, split() + 1);
      wait_for_inputs();
      queries.produce(S::q_map(a), tile.head, tile.first_query, tile.sample);
      queries.advance();
#pragma unroll 1
      for (int key = first_key(tile, split()); key < end; key += KEYS) {
        keys.produce(S::k_map(a), key_head, key, tile.sample);
        keys.advance();
        values.produce(S::v_map(a), key_head, key, tile.sample);
        values.advance();
      }
    });
  }

  struct Consumer {
    const Arguments &a;
    const int group;
    Queries queries;
    Keys keys;
    Values values;
    Softmax rows;
    float scores[KEYS / 2];
    u32 weights[KEYS / 4];

    DEVICE void start_scores() {
      const u64 q = queries.descriptor(64 * group), k = keys.descriptor();
      wgmma_fence();
      UNROLL for (int i = 0; i < P::HEAD_SIZE; i += 16)
          S::multiply_keys(scores, q + Queries::to_channel(i), k + Keys::to_channel(i), i > 0);
      wgmma_commit();
    }

    // V is N-major, and then the descriptor's leading offset is the distance between panels.
    DEVICE void start_output() {
      const u64 v = values.descriptor() + ((u64)(Values::PANEL_BYTES / 16 - 1) << 16);
      values.consumer_wait();
      fence_operands(rows.output), fence_operands(weights);
      wgmma_fence();
      UNROLL for (int k = 0; k < KEYS / 16; k++)
          S::multiply_values(rows.output, fragment(weights, k), v + k * Values::ROW_BYTES);
      wgmma_commit();
    }

    static DEVICE int first_query(const Tile &tile) { return tile.first_query + threadIdx.x / 32 * 16; }

    template <int PENDING>
    DEVICE void softmax(const Tile &tile, int first_key) {
      wgmma_wait<PENDING>();
      fence_operands(scores);
      keys.consumer_release();
      Softmax::mask(a, tile, scores, first_query(tile), first_key);
      rows.exponentiate(a, scores);
    }

    DEVICE void finish_output() {
      wgmma_wait<0>();
      fence_operands(rows.output), fence_operands(weights);
      values.consumer_release();
    }

    DEVICE void take_turn() {
      if (TAKES_TURNS) named_barrier_sync(1 + group, 256);
    }
    DEVICE void pass_turn() {
      if (TAKES_TURNS) named_barrier_arrive(1 + (group + 1) % GROUPS, 256);
    }

    DEVICE void weigh_keys(const Tile &tile, int first_key) {
      keys.consumer_wait();
      start_scores();
      softmax<0>(tile, first_key);
      rows.prepare(scores, weights);
    }

    DEVICE void serial_mainloop(const Tile &tile, int key, int end) {
#pragma unroll 1
      for (; key < end; key += KEYS) {
        weigh_keys(tile, key);
        start_output();
        finish_output();
      }
    }

    // The wait for the next keys comes between the softmax and finish_output on purpose. It ends the basic block, and
    // without that ptxas moves the wait for the GEMM above the exponentials, so that nothing overlaps.
    DEVICE void pipelined_mainloop(const Tile &tile, int key, int end) {
      if (key == end) return;
      weigh_keys(tile, key);
      if ((key += KEYS) < end) keys.consumer_wait();
#pragma unroll 1
      while (key < end) {
        take_turn();
        start_scores();
        start_output();
        pass_turn();
        softmax<1>(tile, key);
        fence_operands(scores);
        if ((key += KEYS) < end) keys.consumer_wait();
        finish_output();
        rows.prepare(scores, weights);
      }
      start_output();
      finish_output();
    }

    // The warps' rows are dealt out to the cluster's blocks. Returns whether this block stores this warp's.
    DEVICE bool merge_splits() {
      const u32 warp = threadIdx.x / 32, owner = warp % SPLITS, partials = PARTIALS + warp / SPLITS * WARP_PARTIALS;
      cluster_wait();
      if (owner != split()) {
        const u32 there = map_shared_rank(owner, base()), place = (split() + SPLITS - owner) % SPLITS - 1;
        rows.write_partial([&](int offset, const float *x) {
          st_async(there + partials + place * Softmax::PARTIAL_BYTES + offset, there + PARTIALS_BARRIER, x);
        });
        return false;
      }
      mbarrier_wait_cluster(base() + PARTIALS_BARRIER);
      UNROLL for (int i = 0; i < SPLITS - 1; i++)
          rows.merge_partial(shared_memory() + partials + i * Softmax::PARTIAL_BYTES);
      return true;
    }

    DEVICE void run() {
      if (group == GROUPS - 1) pass_turn();
      for_each_tile(a, [&](const Tile &tile) {
        const int key = first_key(tile, split()), end = first_key(tile, split() + 1);
        rows.start();
        wait_for_inputs();
        queries.consumer_wait();
        S::OVERLAP == (int)SERIAL ? serial_mainloop(tile, key, end) : pipelined_mainloop(tile, key, end);
        queries.consumer_release();
        if (SPLITS == 1 || merge_splits()) rows.epilogue(a, tile, first_query(tile));
      });
    }
  };

  static DEVICE void run(const Arguments &a) {
    if (threadIdx.x == 0) {
      Queries::create(), Keys::create(), Values::create();
      if (SPLITS > 1) {
        mbarrier_init(base() + PARTIALS_BARRIER, 1);
        mbarrier_arrive_expect_tx(base() + PARTIALS_BARRIER, divide_up(4 * GROUPS - split(), SPLITS) * WARP_PARTIALS);
      }
      mbarrier_init_fence();
    }
    __syncthreads();
    if (SPLITS > 1) cluster_arrive();                                  // no block sends before all have their barriers
    const int group = __shfl_sync(0xffffffffu, threadIdx.x / 128, 0);  // the shuffle shows that it is uniform
    if (group == GROUPS) {
      if (MOVES_REGISTERS) shrink_registers<S::PRODUCER_REGISTERS>();
      if (threadIdx.x / 32 == 4 * GROUPS && elect_one()) producer(a);
    } else {
      if (MOVES_REGISTERS) grow_registers<MOVES_REGISTERS ? S::CONSUMER_REGISTERS : 24>();
      Consumer{a, group}.run();
    }
  }
};

// A convolution as a matrix product on Hopper. Blocks stay resident and take tiles in turn. One thread feeds a ring of
// slots through the tensor memory accelerator, which also unrolls the window and pads it, while GROUPS warpgroups
// multiply and then finish their sums straight from registers.
//
// S gives the settings: GROUPS, STRIPS (of 64 pixels, for each group), FILTERS, DEPTH (channels in a slot), SLOTS,
// RESIDENT (the block's weights are loaded once), FETCH_EARLY, the instruction as `multiply`, and the two tensor maps.
#pragma once
#include "hopper.cuh"
#include "layer.cuh"

template <class L, class S>
struct Wgmma {
  typedef typename L::First First;
  typedef typename L::Second Second;
  template <class T>
  static constexpr __device__ int steps_of() {
    return T::ROWS * T::COLUMNS * divide_up(T::CHANNELS, S::DEPTH);
  }

  static constexpr int PIXELS = 64 * S::STRIPS * S::GROUPS, ROW_BYTES = 2 * S::DEPTH, VECTORS = S::FILTERS / 32;
  static constexpr int STEPS = steps_of<First>() + (L::TERMS > 1 ? steps_of<Second>() : 0);
  static constexpr int FILTER_TILES = divide_up(L::FILTERS, S::FILTERS),
                       TILES = divide_up(L::PIXELS, PIXELS) * FILTER_TILES;
  static constexpr int PIXEL_BYTES = PIXELS * ROW_BYTES, WEIGHT_BYTES = S::FILTERS * ROW_BYTES;
  static constexpr int SLOT_BYTES = PIXEL_BYTES + (S::RESIDENT ? 0 : WEIGHT_BYTES);
  static constexpr int WEIGHTS = S::SLOTS * PIXEL_BYTES,
                       BARRIERS = WEIGHTS + (S::RESIDENT ? STEPS : S::SLOTS) * WEIGHT_BYTES;

  // A place in the ring.
  struct Cursor {
    u32 base, slot, parity;
    DEVICE u32 pixels() const { return base + slot * PIXEL_BYTES; }
    DEVICE u32 weights(int step) const { return base + WEIGHTS + (S::RESIDENT ? step : slot) * WEIGHT_BYTES; }
    DEVICE u32 full() const { return base + BARRIERS + slot * 16; }
    DEVICE u32 empty() const { return full() + 8; }
    DEVICE u32 resident() const { return base + BARRIERS + S::SLOTS * 16; }
    DEVICE void advance() {
      if (++slot < S::SLOTS) return;
      slot = 0;
      parity ^= 1;
    }
  };

  static DEVICE const char *weights_of(const char *weights, u32 tile) {
    return weights + (u64)(tile % FILTER_TILES) * STEPS * WEIGHT_BYTES;
  }

  static DEVICE void claim_slot(const Cursor &cursor, const char *weights, int step) {
    barrier_wait(cursor.empty(), cursor.parity ^ 1);
    barrier_expect(cursor.full(), SLOT_BYTES);
    if (!S::RESIDENT) copy_bytes(cursor.weights(step), weights + step * WEIGHT_BYTES, WEIGHT_BYTES, cursor.full());
  }

  template <class T, bool POINTWISE>
  static DEVICE void feed_term(Cursor &cursor, const TensorMap *map, const Where &at, const char *weights, int step,
                               int claimed) {
#pragma unroll 1
    for (int tap = 0; tap < T::ROWS * T::COLUMNS; tap++) {
#pragma unroll 1
      for (int channel = 0; channel < T::CHANNELS; channel += S::DEPTH, step++, cursor.advance()) {
        if (step >= claimed) claim_slot(cursor, weights, step);
        if (POINTWISE) {
          copy_pixels(cursor.pixels(), map, channel, at.pixel, cursor.full());
        } else {
          copy_tap(cursor.pixels(), map, channel, at.n, at.y * T::STRIDE_Y - T::TOP, at.x * T::STRIDE_X - T::LEFT,
                   tap / T::COLUMNS * T::DILATION_Y, tap % T::COLUMNS * T::DILATION_X, cursor.full());
        }
      }
    }
  }

  static DEVICE void feed(const Arguments &a, Cursor cursor, const char *weights) {
    // Weights do not depend on the previous kernel, so the first of them load while it is still running.
    prefetch_map(S::first_map(a));
    if (L::TERMS > 1) prefetch_map(S::second_map(a));
    if (S::RESIDENT) {
      barrier_expect(cursor.resident(), STEPS * WEIGHT_BYTES);
      copy_bytes(cursor.weights(0), weights_of(weights, blockIdx.x), STEPS * WEIGHT_BYTES, cursor.resident());
    }
    int claimed = 0;
    for (Cursor ahead = cursor; claimed < least(STEPS, S::SLOTS); ahead.advance())
      claim_slot(ahead, weights_of(weights, blockIdx.x), claimed++);
    wait_for_inputs();
    for (u32 tile = blockIdx.x; tile < TILES; tile += gridDim.x, claimed = 0) {
      const Where at = locate<L>(tile / FILTER_TILES * PIXELS, 0);
      feed_term<First, S::FIRST_POINTWISE>(cursor, S::first_map(a), at, weights_of(weights, tile), 0, claimed);
      if (L::TERMS > 1)
        feed_term<Second, S::SECOND_POINTWISE>(cursor, S::second_map(a), at, weights_of(weights, tile),
                                               steps_of<First>(), claimed);
    }
  }

  struct Consumer {
    float sums[S::STRIPS][S::FILTERS / 2];
    Cursor cursor;
    u32 busy_slot;  // the barrier of the slot that the products in flight are reading
    int step;

    DEVICE void free_busy_slot() {
      if (threadIdx.x % 32 == 0) barrier_arrive(busy_slot);
    }

    template <int CHANNELS>
    DEVICE void multiply_slot() {
      barrier_wait(cursor.full(), cursor.parity);
      const u64 pixels = matrix_descriptor<ROW_BYTES>(cursor.pixels() + threadIdx.x / 128 * S::STRIPS * 64 * ROW_BYTES);
      const u64 weights = matrix_descriptor<ROW_BYTES>(cursor.weights(step));
      begin_products();
      UNROLL for (int k = 0; k < CHANNELS; k += 16) {
        UNROLL for (int strip = 0; strip < S::STRIPS; strip++)
            S::multiply(sums[strip], pixels + (strip * 64 * ROW_BYTES + 2 * k) / 16, weights + 2 * k / 16);
      }
      commit_products();
      wait_for_products<1>();
      if (step++ > 0) free_busy_slot();
      busy_slot = cursor.empty();
      cursor.advance();
    }

    template <class T>
    DEVICE void multiply_term() {
      constexpr int WHOLE = T::CHANNELS / S::DEPTH, REST = T::CHANNELS % S::DEPTH, TAPS = T::ROWS * T::COLUMNS;
#pragma unroll 1
      for (int tap = 0; tap < (REST ? TAPS : 1); tap++) {
#pragma unroll 1
        for (int i = 0; i < (REST ? WHOLE : WHOLE * TAPS); i++) multiply_slot<S::DEPTH>();
        if (REST) multiply_slot<REST>();
      }
    }
  };

  // A thread finishes RESULTS vectors of 8 channels for each tile: VECTORS in each of its rows.
  static constexpr int RESULTS = 2 * S::STRIPS * VECTORS, BATCH = S::FETCH_EARLY ? RESULTS : RESULTS % 4 ? 2 : 4;
  typedef typename L::template Operands<8> Operands;

  static DEVICE Where place_of(u32 tile, int result) {
    const u32 row = threadIdx.x / 128 * S::STRIPS * 64 + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
    return locate<L>(tile / FILTER_TILES * PIXELS + row + result / VECTORS / 2 * 64 + result / VECTORS % 2 * 8,
                     tile % FILTER_TILES * S::FILTERS + result % VECTORS * 32 + threadIdx.x % 4 * 8);
  }

  static DEVICE bool is_inside(const Where &at) {
    return (L::PIXELS % PIXELS == 0 || at.pixel < L::PIXELS) &&
           (L::FILTERS % S::FILTERS == 0 || at.channel < L::FILTERS);
  }

  static DEVICE void fetch(const Arguments &a, u32 tile, int first, Operands (&operands)[BATCH]) {
    UNROLL for (int i = 0; i < BATCH; i++) {
      const Where at = place_of(tile, first + i);
      if (is_inside(at)) operands[i] = L::template fetch<8>(a, at);
    }
  }

  static DEVICE void consume(const Arguments &a, Cursor cursor, const float *bias) {
    Consumer consumer;
    consumer.cursor = cursor;
    bool waited = false;
    for (u32 tile = blockIdx.x; tile < TILES; tile += gridDim.x) {
      UNROLL for (int v = 0; v < VECTORS; v++) {
        const Floats<8> start = load<8>(bias + place_of(tile, v).channel);
        UNROLL for (int strip = 0; strip < S::STRIPS; strip++) start_sums<4>(consumer.sums[strip] + 16 * v, start);
      }
      if (!waited) {
        wait_for_inputs();
        if (S::RESIDENT) barrier_wait(cursor.resident(), 0);
        waited = true;
      }
      Operands operands[BATCH];
      if (S::FETCH_EARLY) fetch(a, tile, 0, operands);

      consumer.step = 0;
      UNROLL for (int strip = 0; strip < S::STRIPS; strip++) pin(consumer.sums[strip]);
      consumer.template multiply_term<First>();
      if (L::TERMS > 1) consumer.template multiply_term<Second>();
      wait_for_products<0>();
      UNROLL for (int strip = 0; strip < S::STRIPS; strip++) pin(consumer.sums[strip]);
      consumer.free_busy_slot();

      UNROLL for (int i = 0; i < RESULTS; i++) {
        if (!S::FETCH_EARLY && i % BATCH == 0) fetch(a, tile, i, operands);
        const Where at = place_of(tile, i);
        const float *sums = consumer.sums[i / VECTORS / 2] + 16 * (i % VECTORS);
        if (is_inside(at)) L::template finish<8>(a, at, operands[i % BATCH], channels_of_row<4>(sums, i / VECTORS % 2));
      }
    }
  }

  static DEVICE void run(const Arguments &a, const float *bias, const char *weights) {
    const Cursor cursor = {shared_address(shared_memory()), 0, 0};
    if (threadIdx.x == 0) {
      UNROLL for (u32 slot = 0; slot < S::SLOTS; slot++) {
        barrier_create(Cursor{cursor.base, slot}.full(), 1);
        barrier_create(Cursor{cursor.base, slot}.empty(), 4 * S::GROUPS);
      }
      barrier_create(cursor.resident(), 1);
      publish_barriers();
    }
    __syncthreads();
    // The shuffle tells the compiler that whole warps take each branch.
    if (__shfl_sync(0xffffffffu, threadIdx.x / 128, 0) < S::GROUPS) {
      consume(a, cursor, bias);
    } else if (is_elected()) {
      feed(a, cursor, weights);
    }
  }
};

// A convolution as a matrix product on Hopper. Blocks stay resident and take tiles in turn. One thread feeds a ring of
// slots through the tensor memory accelerator, which also unrolls the window and pads it, while GROUPS warpgroups
// multiply and then finish their sums straight from registers. When there are too few tiles to fill the device, a
// cluster of SHARES blocks takes one tile, and each block a share of its steps.
//
// S gives the settings: GROUPS, STRIPS (of 64 pixels, for each group), FILTERS, DEPTH (channels in a slot), SLOTS,
// SHARES, RESIDENT (the block's weights are loaded once), FETCH_EARLY, BRIEF, the instruction as `multiply`, and the
// maps.
//
// A BRIEF block has one small tile, and a slot for every step. Its time is that of issuing its instructions one after
// another, so its loops are unrolled, and its addresses are ready before the previous kernel ends.
//
// Int8 channels travel in pairs, as if they were halves, and DEPTH counts pairs. The accelerator pads with level 0 and
// not with the zero point, so S::borders has the sums that pixels start from, for each way of meeting the padding.
#pragma once
#include "hopper.cuh"
#include "layer.cuh"

template <class L, class S>
struct Wgmma {
  typedef typename L::First First;
  typedef typename L::Second Second;
  typedef typename S::Sum Sum;
  template <class T>
  static constexpr __device__ int halves_of() {
    return T::CHANNELS * (int)sizeof(typename T::Element) / 2;
  }
  template <class T>
  static constexpr __device__ int steps_of() {
    return T::ROWS * T::COLUMNS * divide_up(halves_of<T>(), S::DEPTH);
  }

  static constexpr bool LEVELS = sizeof(typename First::Element) == 1;
  static constexpr int PIXELS = 64 * S::STRIPS * S::GROUPS, ROW_BYTES = 2 * S::DEPTH, VECTORS = S::FILTERS / 32;
  // To make the shares equal, the last step is repeated with zero weights.
  static constexpr int REAL_STEPS = steps_of<First>() + (L::TERMS > 1 ? steps_of<Second>() : 0);
  static constexpr int OWN_STEPS = divide_up(REAL_STEPS, S::SHARES), STEPS = OWN_STEPS * S::SHARES;
  static constexpr int FILTER_TILES = divide_up(L::FILTERS, S::FILTERS),
                       TILES = divide_up(L::PIXELS, PIXELS) * FILTER_TILES;
  static constexpr int PIXEL_BYTES = PIXELS * ROW_BYTES, WEIGHT_BYTES = S::FILTERS * ROW_BYTES;
  static constexpr int SLOT_BYTES = PIXEL_BYTES + (S::RESIDENT ? 0 : WEIGHT_BYTES);
  // A thread finishes RESULTS vectors of 8 channels for each tile: VECTORS in each of its rows.
  static constexpr int RESULTS = 2 * S::STRIPS * VECTORS,
                       MAIL_BYTES = PIXELS * S::FILTERS * 4 / S::SHARES * (S::SHARES - 1);
  static constexpr int WEIGHTS = S::SLOTS * PIXEL_BYTES,
                       MAIL = WEIGHTS + (S::RESIDENT ? STEPS : S::SLOTS) * WEIGHT_BYTES;
  static constexpr int BARRIERS = MAIL + MAIL_BYTES;

  static DEVICE u32 share() { return blockIdx.x % S::SHARES; }
  static DEVICE u32 first_tile() { return blockIdx.x / S::SHARES; }
  static DEVICE u32 next_tile(u32 tile) { return S::SHARES > 1 ? TILES : tile + gridDim.x; }
  static DEVICE u32 first_pixel(const Arguments &a, u32 tile) {
    return in_turn(a, tile / FILTER_TILES, TILES / FILTER_TILES) * PIXELS;
  }
  static DEVICE int first_step() { return share() * OWN_STEPS; }
  static DEVICE int end_step() { return first_step() + OWN_STEPS; }

  // A place in the ring.
  struct Cursor {
    u32 base, slot, parity;
    DEVICE u32 pixels() const { return base + slot * PIXEL_BYTES; }
    DEVICE u32 weights(int step) const { return base + WEIGHTS + (S::RESIDENT ? step : slot) * WEIGHT_BYTES; }
    DEVICE u32 full() const { return base + BARRIERS + slot * 16; }
    DEVICE u32 empty() const { return full() + 8; }
    DEVICE u32 delivered() const { return base + BARRIERS + S::SLOTS * 16; }  // resident weights, or the others' sums
    DEVICE void advance() {
      if (++slot < S::SLOTS) return;
      slot = 0;
      parity ^= 1;
    }
  };

  // ---- Feeding

  static DEVICE const char *weights_of(const char *weights, u32 tile) {
    return weights + (u64)(tile % FILTER_TILES) * STEPS * WEIGHT_BYTES;
  }

  static DEVICE void claim_slot(const Cursor &cursor, const char *weights, int step) {
    barrier_expect(cursor.full(), SLOT_BYTES);
    if (!S::RESIDENT) copy_bytes(cursor.weights(step), weights + step * WEIGHT_BYTES, WEIGHT_BYTES, cursor.full());
  }

  template <class T, bool POINTWISE>
  static DEVICE void copy_term_step(const Cursor &cursor, const TensorMap *map, const Where &at, u32 step) {
    constexpr int CHUNKS = divide_up(halves_of<T>(), S::DEPTH);
    const u32 tap = step / CHUNKS;
    if (POINTWISE) return copy_pixels(cursor.pixels(), map, step * S::DEPTH, at.pixel, cursor.full());
    copy_tap(cursor.pixels(), map, step % CHUNKS * S::DEPTH, at.n, at.y * T::STRIDE_Y - T::TOP,
             at.x * T::STRIDE_X - T::LEFT, tap / T::COLUMNS * T::DILATION_Y, tap % T::COLUMNS * T::DILATION_X,
             cursor.full());
  }

  static DEVICE void copy_step(const Arguments &a, const Cursor &cursor, const Where &at, int step) {
    if (STEPS > REAL_STEPS) step = least(step, REAL_STEPS - 1);
    if (L::TERMS == 1 || step < steps_of<First>()) {
      copy_term_step<First, S::FIRST_POINTWISE>(cursor, S::first_map(a), at, step);
    } else {
      copy_term_step<Second, S::SECOND_POINTWISE>(cursor, S::second_map(a), at, step - steps_of<First>());
    }
  }

  // Weights do not depend on the previous kernel, so the first of them load while it is still running.
  // Returns the first step that has no slot yet.
  static DEVICE int feed_early(const Arguments &a, Cursor cursor, const char *weights) {
    prefetch_map(S::first_map(a));
    if (L::TERMS > 1) prefetch_map(S::second_map(a));
    if (S::RESIDENT) {
      barrier_expect(cursor.delivered(), STEPS * WEIGHT_BYTES);
      copy_bytes(cursor.weights(0), weights, STEPS * WEIGHT_BYTES, cursor.delivered());
    }
    int step = first_step();
#pragma unroll 1
    for (; step < least(end_step(), first_step() + S::SLOTS); step++, cursor.advance())
      claim_slot(cursor, weights, step);
    if (!S::RESIDENT && first_tile() < FILTER_TILES && step < end_step())
      prefetch_bytes(weights + step * WEIGHT_BYTES, (end_step() - step) * WEIGHT_BYTES);
    return step;
  }

  static DEVICE void feed(const Arguments &a, Cursor cursor, const char *weights) {
    int claimed = feed_early(a, cursor, weights_of(weights, first_tile()));
    if (S::BRIEF) {
      const Where at = locate<L>(first_pixel(a, first_tile()), 0);
      return after_inputs<true>(a, [&] {
        UNROLL for (u32 slot = 0; slot < OWN_STEPS; slot++) copy_step(a, {cursor.base, slot}, at, first_step() + slot);
      });
    }
    wait_for_inputs();
    for (u32 tile = first_tile(); tile < TILES; tile = next_tile(tile), claimed = 0) {
      const Where at = locate<L>(first_pixel(a, tile), 0);
#pragma unroll 1
      for (int step = first_step(); step < end_step(); step++, cursor.advance()) {
        if (step >= claimed) {
          barrier_wait(cursor.empty(), cursor.parity ^ 1);
          claim_slot(cursor, weights_of(weights, tile), step);
        }
        copy_step(a, cursor, at, step);
      }
    }
  }

  // ---- Multiplying

  template <class T>
  static constexpr __device__ int channels_in(int step) {
    return halves_of<T>() - step % divide_up(halves_of<T>(), S::DEPTH) * S::DEPTH;
  }
  static constexpr __device__ int channels_in(int step) {
    return step < steps_of<First>() ? channels_in<First>(step) : channels_in<Second>(step - steps_of<First>());
  }

  struct Multiplier {
    Sum sums[S::STRIPS][S::FILTERS / 2];
    Cursor cursor;
    u32 busy_slot;  // the barrier of the slot that the products in flight are reading
    int step;

    DEVICE void free_busy_slot() {
      if (threadIdx.x % 32 == 0) barrier_arrive(busy_slot);
    }

    DEVICE void start_slot(const Cursor &at, int channels) {
      barrier_wait(at.full(), at.parity);
      const u32 group = S::GROUPS > 1 ? threadIdx.x / 128 : 0;
      const u64 pixels = matrix_descriptor<ROW_BYTES>(at.pixels() + group * S::STRIPS * 64 * ROW_BYTES);
      const u64 weights = matrix_descriptor<ROW_BYTES>(at.weights(step));
      begin_products();
      UNROLL for (int k = 0; k < S::DEPTH; k += 16) {
        UNROLL for (int strip = 0; strip < S::STRIPS && k < channels; strip++)
            S::multiply(sums[strip], pixels + (strip * 64 * ROW_BYTES + 2 * k) / 16, weights + 2 * k / 16);
      }
      commit_products();
    }

    template <int CHANNELS>
    DEVICE void multiply_slot() {
      start_slot(cursor, CHANNELS);
      wait_for_products<1>();
      if (step++ > 0) free_busy_slot();
      busy_slot = cursor.empty();
      cursor.advance();
    }

    DEVICE void multiply_slots(int count) {
#pragma unroll 1
      for (int i = 0; i < count; i++) multiply_slot<S::DEPTH>();
    }

    // A slot that is only partly filled, with zeros after the last channel, takes fewer instructions.
    template <class T>
    DEVICE void multiply_term() {
      constexpr int REST = halves_of<T>() % S::DEPTH;
      if (!REST) return multiply_slots(steps_of<T>());
#pragma unroll 1
      for (int tap = 0; tap < T::ROWS * T::COLUMNS; tap++) {
        multiply_slots(halves_of<T>() / S::DEPTH);
        multiply_slot<REST>();
      }
    }

    DEVICE void multiply_tile() {
      step = 0;
      UNROLL for (int strip = 0; strip < S::STRIPS; strip++) pin(sums[strip]);
      if (S::BRIEF) {
        UNROLL for (u32 slot = 0; slot < OWN_STEPS; slot++)
            start_slot({cursor.base, slot}, S::SHARES > 1 ? S::DEPTH : channels_in(slot));
      } else if (S::SHARES > 1) {
        multiply_slots(OWN_STEPS);
      } else {
        multiply_term<First>();
        if (L::TERMS > 1) multiply_term<Second>();
      }
      wait_for_products<0>();
      UNROLL for (int strip = 0; strip < S::STRIPS; strip++) pin(sums[strip]);
      if (!S::BRIEF) free_busy_slot();
    }

    DEVICE Sum &sum_of(int result, int channel) {
      return sums[result / VECTORS / 2]
                 [16 * (result % VECTORS) + channel / 2 * 4 + result / VECTORS % 2 * 2 + channel % 2];
    }
  };

  // ---- Finishing

  static constexpr int BATCH = S::FETCH_EARLY ? RESULTS : RESULTS % 4 ? 2 : 4;
  typedef typename L::template Operands<8> Operands;

  static DEVICE Where place_of(const Arguments &a, u32 tile, int result) {
    const u32 row = threadIdx.x / 128 * S::STRIPS * 64 + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
    return locate<L>(first_pixel(a, tile) + row + result / VECTORS / 2 * 64 + result / VECTORS % 2 * 8,
                     tile % FILTER_TILES * S::FILTERS + result % VECTORS * 32 + threadIdx.x % 4 * 8);
  }

  // The warps' results are dealt out to the cluster's blocks, and each block mails the others their parts of its sums.
  static DEVICE u32 ticket(int result) { return result * 4 * S::GROUPS + threadIdx.x / 32; }
  static DEVICE u32 owner(int result) {
    return (ticket(result) + (4 * S::GROUPS % S::SHARES ? 0 : result)) % S::SHARES;
  }
  static DEVICE u32 mailbox(int result, u32 sender) {
    return MAIL + (ticket(result) / S::SHARES * (S::SHARES - 1) + sender) * 1024 + threadIdx.x % 32 * 16;
  }

  static DEVICE bool is_mine(const Where &at, int result) {
    return (L::PIXELS % PIXELS == 0 || at.pixel < L::PIXELS) &&
           (L::FILTERS % S::FILTERS == 0 || at.channel < L::FILTERS) && owner(result) == share();
  }

  static DEVICE void exchange_sums(const Cursor &cursor, const Floats<8> (&results)[RESULTS]) {
    UNROLL for (int i = 0; i < RESULTS; i++) {
      const u32 base = address_in(owner(i), cursor.base), barrier = Cursor{base}.delivered();
      const u32 to = base + mailbox(i, (share() + S::SHARES - owner(i)) % S::SHARES - 1);
      if (owner(i) == share()) continue;
      send(to, barrier, results[i].at);
      send(to + 512, barrier, results[i].at + 4);
    }
    barrier_wait_for_cluster(cursor.delivered());
  }

  static DEVICE Floats<8> with_mail(Floats<8> sums, int result) {
    UNROLL for (int i = 0; i < 2 * (S::SHARES - 1); i++) {
      const Floats<4> more = load<4>((const float *)(shared_memory() + mailbox(result, i / 2) + i % 2 * 512));
      UNROLL for (int j = 0; j < 4; j++) sums.at[i % 2 * 4 + j] += more.at[j];
    }
    return sums;
  }

  static DEVICE void fetch(const Arguments &a, u32 tile, int first, Operands (&operands)[BATCH]) {
    UNROLL for (int i = 0; i < BATCH; i++) {
      const Where at = place_of(a, tile, first + i);
      if (is_mine(at, first + i)) operands[i] = L::template fetch<8>(a, at);
    }
  }

  static DEVICE void foresee(const Arguments &a, u32 tile) {
    UNROLL for (int i = 0; i < RESULTS; i++) {
      const Where at = place_of(a, tile, i);
      if (is_mine(at, i)) L::foresee(a, at);
    }
  }

  // Pixels away from the edges are all of one kind.
  static DEVICE int border_kind(int position, int before, int inner) {
    return position - min(max(position - before, 0), inner - 1);
  }

  static DEVICE void start_tile(const Arguments &a, u32 tile, const float *bias, Multiplier &multiplier) {
    constexpr int PADDED_FILTERS = FILTER_TILES * S::FILTERS, KINDS_X = L::WIDTH - S::INNER_X + 1;
    UNROLL for (int i = 0; i < RESULTS; i++) {
      const Where at = place_of(a, tile, i);
      const int kind =
          border_kind(at.y, S::BEFORE_Y, S::INNER_Y) * KINDS_X + border_kind(at.x, S::BEFORE_X, S::INNER_X);
      const Sum *from = LEVELS ? (const Sum *)S::borders(a) + kind * PADDED_FILTERS : (const Sum *)bias;
      Pack<Sum, 8> start = {};
      if (share() == 0 && (!LEVELS || S::HAS_BORDERS)) start = *(const Pack<Sum, 8> *)(from + at.channel);
      UNROLL for (int c = 0; c < 8; c++) multiplier.sum_of(i, c) = start.at[c];
    }
  }

  // What sums of levels are multiplied by, and what is then added.
  struct Scaling {
    Floats<8> scale, offset;
  };

  static DEVICE void load_scalings(const Arguments &a, u32 tile, const float *bias, Scaling (&scalings)[VECTORS]) {
    UNROLL for (int v = 0; v < VECTORS && LEVELS; v++) {
      const float *own = bias + place_of(a, tile, v).channel;
      scalings[v] = {load<8>(own + FILTER_TILES * S::FILTERS), share() == 0 ? load<8>(own) : repeat<8>(0)};
    }
  }

  // All sums are scaled first, before any store can come between the loads.
  static DEVICE void complete_tile(const Arguments &a, u32 tile, const float *bias, Multiplier &multiplier,
                                   Scaling (&scalings)[VECTORS]) {
    Operands operands[BATCH];
    S::FETCH_EARLY ? fetch(a, tile, 0, operands) : foresee(a, tile);
    multiplier.multiply_tile();
    if (!S::BRIEF) load_scalings(a, tile, bias, scalings);
    Floats<8> results[RESULTS];
    UNROLL for (int v = 0; v < VECTORS; v++) {
      UNROLL for (int i = v; i < RESULTS; i += VECTORS) {
        UNROLL for (int c = 0; c < 8; c++) {
          const float sum = (float)multiplier.sum_of(i, c);
          results[i].at[c] = LEVELS ? sum * scalings[v].scale.at[c] + scalings[v].offset.at[c] : sum;
        }
      }
    }
    if (S::SHARES > 1) exchange_sums(multiplier.cursor, results);
    UNROLL for (int i = 0; i < RESULTS; i++) {
      if (!S::FETCH_EARLY && i % BATCH == 0) fetch(a, tile, i, operands);
      const Where at = place_of(a, tile, i);
      if (is_mine(at, i)) L::template finish<8>(a, at, operands[i % BATCH], with_mail(results[i], i));
    }
  }

  static DEVICE void consume(const Arguments &a, Cursor cursor, const float *bias) {
    Multiplier multiplier;
    Scaling scalings[VECTORS];
    multiplier.cursor = cursor;
    if (S::BRIEF) {
      start_tile(a, first_tile(), bias, multiplier);
      load_scalings(a, first_tile(), bias, scalings);
      if (S::SHARES > 1) cluster_wait();
      return after_inputs<true>(a, [&] { complete_tile(a, first_tile(), bias, multiplier, scalings); });
    }
    for (u32 tile = first_tile(); tile < TILES; tile = next_tile(tile)) {
      start_tile(a, tile, bias, multiplier);
      if (tile == first_tile()) {
        if (S::SHARES > 1) cluster_wait();
        if (S::RESIDENT) barrier_wait(cursor.delivered(), 0);
        wait_for_inputs();
      }
      complete_tile(a, tile, bias, multiplier, scalings);
    }
  }

  static DEVICE void run(const Arguments &a, const float *bias, const char *weights) {
    const Cursor cursor = {shared_address(shared_memory()), 0, 0};
    if (threadIdx.x == 0) {
      UNROLL for (u32 slot = 0; slot < S::SLOTS; slot++) {
        barrier_create(Cursor{cursor.base, slot}.full(), 1);
        barrier_create(Cursor{cursor.base, slot}.empty(), 4 * S::GROUPS);
      }
      barrier_create(cursor.delivered(), 1);
      if (S::SHARES > 1) barrier_expect(cursor.delivered(), MAIL_BYTES);
      publish_barriers();
    }
    __syncthreads();
    if (S::SHARES > 1) cluster_arrive();  // no block sends before all have their barriers
    // The shuffle tells the compiler that whole warps take each branch.
    if (__shfl_sync(0xffffffffu, threadIdx.x / 128, 0) < S::GROUPS) {
      consume(a, cursor, bias);
    } else if (is_elected()) {
      feed(a, cursor, weights);
    }
  }
};

// A convolution as an implicit GEMM on Hopper: M counts output pixels, N filters, and K the taps and channels of each K
// segment. So the pixels are operand A and the weights operand B. A K segment is one input tensor with its window. Two
// convolutions whose results are added, such as a residual block's last and its shortcut, are the segments First and
// Second of one GEMM. A pointwise segment is 1x1 with no stride or padding, so it needs no im2col.
//
// The kernel is persistent and warp-specialised, because wgmma runs asynchronously from shared memory and is quick only
// while its warps do nothing else. One producer thread fills a pipeline of stages by TMA, whose im2col mode unrolls and
// pads the window, so no thread computes an address in the input. Consumer warpgroups run the mainloop and then the
// epilogue, straight from their accumulators, while the producer already loads the block's next tile. When there are
// too few tiles to fill the device, a cluster takes each tile with split-K, and reduces the partial accumulators
// through distributed shared memory, which needs no workspace and no second kernel.
//
// The host generates the structs L, S and Arguments, which holds the kernel's parameters. L is the layer: its shapes,
// its K segments (T below) and its epilogue, whose operands are the other tensors that it reads, such as a residual.
// compile/tactics/epilogue.h lists its members. S gives the settings:
//   CONSUMERS, MMAS_M  the consumer warpgroups, and the wgmmas of 64 pixels that each issues along M
//   TILE_N, TILE_K     the tile's N, and the K of one k-tile, which is what a pipeline stage holds
//   STAGES, SPLIT_K    the pipeline's depth, and the blocks in a cluster
//   RESIDENT           the block's weights are loaded once, and stay in shared memory for all its tiles
//   FETCH_EARLY        the epilogue's operands are loaded into registers before the mainloop
//   SINGLE_PASS        the block has one small tile and a stage for every k-tile, so no stage is used twice
// It also has the instruction as `mma`, and the tensor maps. A single-pass block's time is that of issuing its
// instructions one after another, so its loops are unrolled, and its addresses are ready before the previous kernel
// ends.
//
// Kernels overlap by programmatic dependent launch. `wait_for_inputs` is griddepcontrol.wait, and `after_inputs` does
// the same and then runs a function, whose address arithmetic it hoists above the wait.
//
// K is counted in 16-bit units: one fp16 channel, or two int8 ones, so that both types have the same layouts. TMA pads
// with 0 and not with the zero point, so in int8 the accumulators start from S::borders, a table of corrections for the
// pixels whose windows meet the padding.
#pragma once
#include "hopper.cuh"
#include "layer.cuh"

template <class L, class S>
struct Wgmma {
  typedef typename L::First First;
  typedef typename L::Second Second;
  typedef typename S::Accumulator Accumulator;
  template <class T>
  static constexpr __device__ int b16_channels() {
    return T::CHANNELS * (int)sizeof(typename T::Element) / 2;
  }
  template <class T>
  static constexpr __device__ int k_tiles_of() {
    return T::ROWS * T::COLUMNS * divide_up(b16_channels<T>(), S::TILE_K);
  }

  static constexpr bool IS_INT8 = sizeof(typename First::Element) == 1;
  static constexpr int TILE_M = 64 * S::MMAS_M * S::CONSUMERS, ROW_BYTES = 2 * S::TILE_K,
                       VECTORS_PER_ROW = S::TILE_N / 32;
  // To give every split as many k-tiles, the last one is repeated with zero weights.
  static constexpr int UNPADDED_K_TILES = k_tiles_of<First>() + (L::SEGMENTS > 1 ? k_tiles_of<Second>() : 0);
  static constexpr int K_TILES_PER_SPLIT = divide_up(UNPADDED_K_TILES, S::SPLIT_K),
                       K_TILES = K_TILES_PER_SPLIT * S::SPLIT_K;
  static constexpr int FILTER_TILES = divide_up(L::FILTERS, S::TILE_N);
  static constexpr int PIXEL_BYTES = TILE_M * ROW_BYTES, WEIGHT_BYTES = S::TILE_N * ROW_BYTES;
  static constexpr int STAGE_BYTES = PIXEL_BYTES + (S::RESIDENT ? 0 : WEIGHT_BYTES);
  // The epilogue works on output vectors: 8 neighbouring channels of one pixel. A thread has VECTORS_PER_ROW of them in
  // each of its 2 * MMAS_M rows, and numbers them as [m][upper or lower row][place in the row].
  static constexpr int VECTORS = 2 * S::MMAS_M * VECTORS_PER_ROW,
                       PARTIAL_BYTES = TILE_M * S::TILE_N * 4 / S::SPLIT_K * (S::SPLIT_K - 1);
  // Shared memory holds the pixels of each stage, the weights of each stage (or of each k-tile, if resident), the
  // partial accumulators that other blocks send, and the mbarriers. Operands are K-major: a swizzled row of ROW_BYTES
  // for each pixel or filter.
  static constexpr int WEIGHTS = S::STAGES * PIXEL_BYTES,
                       PARTIALS = WEIGHTS + (S::RESIDENT ? K_TILES : S::STAGES) * WEIGHT_BYTES;
  static constexpr int BARRIERS = PARTIALS + PARTIAL_BYTES;

  // The tile scheduler. A block's rank in its cluster is its split, and a cluster takes only one tile. Tiles are
  // numbered with the filters innermost, so blocks that run together read the same pixels. A launch may ask for the
  // tiles along M in reverse, which `in_launch_order` applies.
  static DEVICE u32 split() { return blockIdx.x % S::SPLIT_K; }
  static DEVICE u32 first_tile() { return blockIdx.x / S::SPLIT_K; }
  static DEVICE int tiles_m(const Arguments &a) { return divide_up(L::pixels(a), TILE_M); }
  static DEVICE int tiles(const Arguments &a) { return tiles_m(a) * FILTER_TILES; }
  static DEVICE u32 next_tile(const Arguments &a, u32 tile) { return S::SPLIT_K > 1 ? tiles(a) : tile + gridDim.x; }
  static DEVICE u32 first_pixel(const Arguments &a, u32 tile) {
    return in_launch_order(a, tile / FILTER_TILES, tiles_m(a)) * TILE_M;
  }
  static DEVICE int first_k_tile() { return split() * K_TILES_PER_SPLIT; }
  static DEVICE int end_k_tile() { return first_k_tile() + K_TILES_PER_SPLIT; }

  // A place in the pipeline. Each stage has two mbarriers of 8 bytes: TMA completes `full`, and every consumer warp
  // arrives at `empty`. One more mbarrier is used only once. It completes when the resident weights or the other
  // splits' partial accumulators have come; a kernel never has both.
  struct PipelineState {
    u32 base, stage, phase;
    DEVICE u32 pixels() const { return base + stage * PIXEL_BYTES; }
    DEVICE u32 weights(int k_tile) const { return base + WEIGHTS + (S::RESIDENT ? k_tile : stage) * WEIGHT_BYTES; }
    DEVICE u32 full() const { return base + BARRIERS + stage * 16; }
    DEVICE u32 empty() const { return full() + 8; }
    DEVICE u32 single_use_barrier() const { return base + BARRIERS + S::STAGES * 16; }
    DEVICE void advance() {
      if (++stage < S::STAGES) return;
      stage = 0;
      phase ^= 1;
    }
  };

  // ---- The producer

  // Packed weights are [tile of filters][k-tile], each already swizzled, so a plain bulk copy loads them.
  static DEVICE const char *weights_of(const char *weights, u32 tile) {
    return weights + (u64)(tile % FILTER_TILES) * K_TILES * WEIGHT_BYTES;
  }

  // Tells the stage's mbarrier how many bytes to expect, and starts its weights.
  static DEVICE void begin_stage(const PipelineState &pipe, const char *weights, int k_tile) {
    mbarrier_arrive_expect_tx(pipe.full(), STAGE_BYTES);
    if (!S::RESIDENT) tma_load_bulk(pipe.weights(k_tile), weights + k_tile * WEIGHT_BYTES, WEIGHT_BYTES, pipe.full());
  }

  // A K segment's k-tiles are [tap][run of TILE_K channels]. `at` is the tile's first output pixel, and TMA is given
  // the corner of its window in the input, and the tap's offset from that corner.
  template <class T, bool POINTWISE>
  static DEVICE void load_segment_pixels(const Arguments &a, const PipelineState &pipe, const TensorMap *map,
                                         const Coord &at, u32 k_tile) {
    constexpr int TAP_K_TILES = divide_up(b16_channels<T>(), S::TILE_K);
    const u32 tap = k_tile / TAP_K_TILES;
    if (POINTWISE) return tma_load_2d(pipe.pixels(), map, k_tile * S::TILE_K, at.pixel, pipe.full());
    tma_load_im2col(pipe.pixels(), map, k_tile % TAP_K_TILES * S::TILE_K, at.n, at.y * T::STRIDE_Y - T::top(a),
                    at.x * T::STRIDE_X - T::left(a), tap / T::COLUMNS * T::DILATION_Y, tap % T::COLUMNS * T::DILATION_X,
                    pipe.full());
  }

  static DEVICE void load_pixels(const Arguments &a, const PipelineState &pipe, const Coord &at, int k_tile) {
    if (K_TILES > UNPADDED_K_TILES) k_tile = const_min(k_tile, UNPADDED_K_TILES - 1);
    if (L::SEGMENTS == 1 || k_tile < k_tiles_of<First>()) {
      load_segment_pixels<First, S::FIRST_POINTWISE>(a, pipe, S::first_map(a), at, k_tile);
    } else {
      load_segment_pixels<Second, S::SECOND_POINTWISE>(a, pipe, S::second_map(a), at, k_tile - k_tiles_of<First>());
    }
  }

  // Weights do not depend on the previous kernel, so the first of them load while it is still running, and the rest
  // are prefetched into L2 by one block for each tile of filters. Returns the first k-tile that has no stage yet.
  static DEVICE int producer_prologue(const Arguments &a, PipelineState pipe, const char *weights) {
    prefetch_tensor_map(S::first_map(a));
    if (L::SEGMENTS > 1) prefetch_tensor_map(S::second_map(a));
    if (S::RESIDENT) {
      mbarrier_arrive_expect_tx(pipe.single_use_barrier(), K_TILES * WEIGHT_BYTES);
      tma_load_bulk(pipe.weights(0), weights, K_TILES * WEIGHT_BYTES, pipe.single_use_barrier());
    }
    int k_tile = first_k_tile();
#pragma unroll 1
    for (; k_tile < const_min(end_k_tile(), first_k_tile() + S::STAGES); k_tile++, pipe.advance())
      begin_stage(pipe, weights, k_tile);
    if (!S::RESIDENT && first_tile() < FILTER_TILES && k_tile < end_k_tile())
      tma_prefetch(weights + k_tile * WEIGHT_BYTES, (end_k_tile() - k_tile) * WEIGHT_BYTES);
    return k_tile;
  }

  static DEVICE void produce(const Arguments &a, PipelineState pipe, const char *weights) {
    int begun = producer_prologue(a, pipe, weights_of(weights, first_tile()));
    if (S::SINGLE_PASS) {
      const Coord at = locate<L>(a, first_pixel(a, first_tile()), 0);
      return after_inputs<true>(a, [&] {
        UNROLL for (u32 stage = 0; stage < K_TILES_PER_SPLIT; stage++)
            load_pixels(a, {pipe.base, stage}, at, first_k_tile() + stage);
      });
    }
    wait_for_inputs();
    for (u32 tile = first_tile(); tile < tiles(a); tile = next_tile(a, tile), begun = 0) {
      const Coord at = locate<L>(a, first_pixel(a, tile), 0);
#pragma unroll 1
      for (int k_tile = first_k_tile(); k_tile < end_k_tile(); k_tile++, pipe.advance()) {
        if (k_tile >= begun) {
          mbarrier_wait(pipe.empty(), pipe.phase ^ 1);
          begin_stage(pipe, weights_of(weights, tile), k_tile);
        }
        load_pixels(a, pipe, at, k_tile);
      }
    }
  }

  // ---- The consumers' mainloop

  // The channels that are left in the k-tile's tap, from the k-tile on. wgmmas past them would multiply only zeros.
  template <class T>
  static constexpr __device__ int channels_in(int k_tile) {
    return b16_channels<T>() - k_tile % divide_up(b16_channels<T>(), S::TILE_K) * S::TILE_K;
  }
  static constexpr __device__ int channels_in(int k_tile) {
    return k_tile < k_tiles_of<First>() ? channels_in<First>(k_tile)
                                        : channels_in<Second>(k_tile - k_tiles_of<First>());
  }

  struct Consumer {
    Accumulator accum[S::MMAS_M][S::TILE_N / 2];
    PipelineState pipe;
    u32 pending_release;  // `empty` of the stage that the wgmmas in flight are reading
    int k_tile;

    DEVICE void release_stage() {
      if (threadIdx.x % 32 == 0) mbarrier_arrive(pending_release);
    }

    // Issues the wgmmas of one stage. A warpgroup's rows of A start at 64 * MMAS_M * warpgroup, and all read the same
    // B. A descriptor counts 16-byte units, so adding to it moves down by 64 rows for each m, and along a row by the 32
    // bytes of one instruction's K. The hardware applies the swizzle to the address that results.
    DEVICE void issue_stage(const PipelineState &at, int channels) {
      mbarrier_wait(at.full(), at.phase);
      const u32 warpgroup = S::CONSUMERS > 1 ? threadIdx.x / 128 : 0;
      const u64 pixels = matrix_descriptor<ROW_BYTES>(at.pixels() + warpgroup * S::MMAS_M * 64 * ROW_BYTES);
      const u64 weights = matrix_descriptor<ROW_BYTES>(at.weights(k_tile));
      wgmma_fence();
      UNROLL for (int k = 0; k < S::TILE_K; k += 16) {
        UNROLL for (int m = 0; m < S::MMAS_M && k < channels; m++)
            S::mma(accum[m], pixels + (m * 64 * ROW_BYTES + 2 * k) / 16, weights + 2 * k / 16);
      }
      wgmma_commit();
    }

    // One stage's wgmmas stay in flight, so the stage that is released here is the one before.
    template <int CHANNELS>
    DEVICE void consume_stage() {
      issue_stage(pipe, CHANNELS);
      wgmma_wait<1>();
      if (k_tile++ > 0) release_stage();
      pending_release = pipe.empty();
      pipe.advance();
    }

    DEVICE void consume_stages(int count) {
#pragma unroll 1
      for (int i = 0; i < count; i++) consume_stage<S::TILE_K>();
    }

    // A tap's last k-tile may be only partly filled, with zeros after the last channel, and takes fewer instructions.
    template <class T>
    DEVICE void consume_segment() {
      constexpr int REST = b16_channels<T>() % S::TILE_K;
      if (!REST) return consume_stages(k_tiles_of<T>());
#pragma unroll 1
      for (int tap = 0; tap < T::ROWS * T::COLUMNS; tap++) {
        consume_stages(b16_channels<T>() / S::TILE_K);
        consume_stage<REST>();
      }
    }

    DEVICE void mainloop() {
      k_tile = 0;
      UNROLL for (int m = 0; m < S::MMAS_M; m++) fence_operands(accum[m]);
      if (S::SINGLE_PASS) {
        UNROLL for (u32 stage = 0; stage < K_TILES_PER_SPLIT; stage++)
            issue_stage({pipe.base, stage}, S::SPLIT_K > 1 ? S::TILE_K : channels_in(stage));
      } else if (S::SPLIT_K > 1) {
        consume_stages(K_TILES_PER_SPLIT);
      } else {
        consume_segment<First>();
        if (L::SEGMENTS > 1) consume_segment<Second>();
      }
      wgmma_wait<0>();
      UNROLL for (int m = 0; m < S::MMAS_M; m++) fence_operands(accum[m]);
      if (!S::SINGLE_PASS) release_stage();
    }

    // The accumulator fragment of wgmma has four registers for every 8 columns of N: two neighbouring columns of the
    // lane's upper row, and then the same two of its lower row. So 32 columns take 16 registers, in which a row has
    // four pairs. The filters are permuted when they are packed (filter_offset in compile/tactics/wgmma.c), so that
    // those pairs are 8 neighbouring channels.
    DEVICE Accumulator &accumulator_of(int vector, int channel) {
      return accum[vector / VECTORS_PER_ROW / 2]
                  [16 * (vector % VECTORS_PER_ROW) + channel / 2 * 4 + vector / VECTORS_PER_ROW % 2 * 2 + channel % 2];
    }
  };

  // ---- The consumers' epilogue

  // How many vectors have their operands in registers at once.
  static constexpr int VECTORS_PER_FETCH = S::FETCH_EARLY ? VECTORS : VECTORS % 4 ? 2 : 4;
  typedef typename L::template Operands<8> Operands;

  // Where a vector lies in the output, by the same fragment layout. Along M, a warpgroup has 64 rows for each m, its
  // warp w has the 16 of them from 16 * w on, and a lane has the rows lane / 4 and lane / 4 + 8 of those. Along N, the
  // four lanes of a quad have 8 channels each out of every 32, so that together they store one contiguous run.
  static DEVICE Coord coord_of(const Arguments &a, u32 tile, int vector) {
    const u32 row = threadIdx.x / 128 * S::MMAS_M * 64 + threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
    return locate<L>(a,
                     first_pixel(a, tile) + row + vector / VECTORS_PER_ROW / 2 * 64 + vector / VECTORS_PER_ROW % 2 * 8,
                     tile % FILTER_TILES * S::TILE_N + vector % VECTORS_PER_ROW * 32 + threadIdx.x % 4 * 8);
  }

  // The split-K reduction is a reduce-scatter. Its unit is a subtile of 8 pixels by 32 filters, which is one vector of
  // all 32 lanes of a warp, and subtiles are numbered as [vector][consumer warp]. Each has an owner among the cluster's
  // blocks, to which the others send their partial accumulators, and which runs its epilogue.
  static DEVICE u32 subtile_index(int vector) { return vector * 4 * S::CONSUMERS + threadIdx.x / 32; }
  // Every run of SPLIT_K subtiles has one for each block. When SPLIT_K divides the number of warps, a warp's subtiles
  // would all go to one block, so the owners rotate with the vector, and every warp keeps a part of the epilogue.
  static DEVICE u32 owner(int vector) {
    return (subtile_index(vector) + (4 * S::CONSUMERS % S::SPLIT_K ? 0 : vector)) % S::SPLIT_K;
  }
  // The owner's buffer is [own subtile][sender][first or last four floats][lane], so a subtile takes 1024 bytes, and
  // a warp's 16-byte accesses have no bank conflicts. Senders are numbered from the rank after the owner's.
  static DEVICE u32 partial_offset(int vector, u32 sender) {
    return PARTIALS + (subtile_index(vector) / S::SPLIT_K * (S::SPLIT_K - 1) + sender) * 1024 + threadIdx.x % 32 * 16;
  }

  static DEVICE bool should_store(const Arguments &a, const Coord &at, int vector) {
    return (always_divides(TILE_M, L::pixels(a)) || at.pixel < L::pixels(a)) &&
           (L::FILTERS % S::TILE_N == 0 || at.channel < L::FILTERS) && owner(vector) == split();
  }

  static DEVICE void exchange_partials(const PipelineState &pipe, const Floats<8> (&vectors)[VECTORS]) {
    UNROLL for (int i = 0; i < VECTORS; i++) {
      const u32 base = map_shared_rank(owner(i), pipe.base), barrier = PipelineState{base}.single_use_barrier();
      const u32 to = base + partial_offset(i, (split() + S::SPLIT_K - owner(i)) % S::SPLIT_K - 1);
      if (owner(i) == split()) continue;
      st_async(to, barrier, vectors[i].at);
      st_async(to + 512, barrier, vectors[i].at + 4);
    }
    mbarrier_wait_cluster(pipe.single_use_barrier());
  }

  static DEVICE Floats<8> add_partials(Floats<8> accum, int vector) {
    UNROLL for (int i = 0; i < 2 * (S::SPLIT_K - 1); i++) {
      const Floats<4> more = load<4>((const float *)(shared_memory() + partial_offset(vector, i / 2) + i % 2 * 512));
      UNROLL for (int j = 0; j < 4; j++) accum.at[i % 2 * 4 + j] += more.at[j];
    }
    return accum;
  }

  static DEVICE void fetch(const Arguments &a, u32 tile, int first, Operands (&operands)[VECTORS_PER_FETCH]) {
    UNROLL for (int i = 0; i < VECTORS_PER_FETCH; i++) {
      const Coord at = coord_of(a, tile, first + i);
      if (should_store(a, at, first + i)) operands[i] = L::template fetch<8>(a, at);
    }
  }

  static DEVICE void prefetch_operands(const Arguments &a, u32 tile) {
    UNROLL for (int i = 0; i < VECTORS; i++) {
      const Coord at = coord_of(a, tile, i);
      if (should_store(a, at, i)) L::prefetch_operands(a, at);
    }
  }

  // A position's row or column in S::borders (see compile/tactics/borders.h). Positions are of one kind when the same
  // taps of their windows fall in the padding. The `inner` positions from `before` on meet no padding and are all of
  // one kind, and each of the others is a kind of its own.
  static DEVICE int border_kind(int position, int before, int inner) {
    return position - min(max(position - before, 0), inner - 1);
  }

  // In split 0 the accumulators start from the bias, or in int8 from the correction for the pixel's padding, which is
  // in a table of [kind of row][kind of column][filter]. Other splits start from zero.
  static DEVICE void init_tile(const Arguments &a, u32 tile, const float *bias, Consumer &consumer) {
    constexpr int PADDED_FILTERS = FILTER_TILES * S::TILE_N;
    const int kinds_x = L::width(a) - S::INNER_X + 1;
    UNROLL for (int i = 0; i < VECTORS; i++) {
      const Coord at = coord_of(a, tile, i);
      const int kind =
          border_kind(at.y, S::BEFORE_Y, S::INNER_Y) * kinds_x + border_kind(at.x, S::BEFORE_X, S::INNER_X);
      const Accumulator *from =
          IS_INT8 ? (const Accumulator *)S::borders(a) + kind * PADDED_FILTERS : (const Accumulator *)bias;
      Pack<Accumulator, 8> start = {};
      if (split() == 0 && (!IS_INT8 || S::HAS_BORDERS)) start = *(const Pack<Accumulator, 8> *)(from + at.channel);
      UNROLL for (int c = 0; c < 8; c++) consumer.accumulator_of(i, c) = start.at[c];
    }
  }

  // What int32 accumulators are multiplied by, and what is then added. The scales follow the biases in memory.
  struct Dequantization {
    Floats<8> scale, offset;
  };

  static DEVICE void load_dequantizations(const Arguments &a, u32 tile, const float *bias,
                                          Dequantization (&dequantizations)[VECTORS_PER_ROW]) {
    UNROLL for (int v = 0; v < VECTORS_PER_ROW && IS_INT8; v++) {
      const float *own = bias + coord_of(a, tile, v).channel;
      dequantizations[v] = {load<8>(own + FILTER_TILES * S::TILE_N), split() == 0 ? load<8>(own) : splat<8>(0)};
    }
  }

  // The mainloop and the epilogue. All accumulators are scaled first, before any store can come between the loads.
  static DEVICE void compute_tile(const Arguments &a, u32 tile, const float *bias, Consumer &consumer,
                                  Dequantization (&dequantizations)[VECTORS_PER_ROW]) {
    Operands operands[VECTORS_PER_FETCH];
    S::FETCH_EARLY ? fetch(a, tile, 0, operands) : prefetch_operands(a, tile);
    consumer.mainloop();
    if (!S::SINGLE_PASS) load_dequantizations(a, tile, bias, dequantizations);
    Floats<8> vectors[VECTORS];
    UNROLL for (int v = 0; v < VECTORS_PER_ROW; v++) {
      UNROLL for (int i = v; i < VECTORS; i += VECTORS_PER_ROW) {
        UNROLL for (int c = 0; c < 8; c++) {
          const float sum = (float)consumer.accumulator_of(i, c);
          vectors[i].at[c] = IS_INT8 ? sum * dequantizations[v].scale.at[c] + dequantizations[v].offset.at[c] : sum;
        }
      }
    }
    if (S::SPLIT_K > 1) exchange_partials(consumer.pipe, vectors);
    UNROLL for (int i = 0; i < VECTORS; i++) {
      if (!S::FETCH_EARLY && i % VECTORS_PER_FETCH == 0) fetch(a, tile, i, operands);
      const Coord at = coord_of(a, tile, i);
      if (should_store(a, at, i))
        L::template epilogue<8>(a, at, operands[i % VECTORS_PER_FETCH], add_partials(vectors[i], i));
    }
  }

  static DEVICE void consume(const Arguments &a, PipelineState pipe, const float *bias) {
    Consumer consumer;
    Dequantization dequantizations[VECTORS_PER_ROW];
    consumer.pipe = pipe;
    if (S::SINGLE_PASS) {
      init_tile(a, first_tile(), bias, consumer);
      load_dequantizations(a, first_tile(), bias, dequantizations);
      if (S::SPLIT_K > 1) cluster_wait();
      return after_inputs<true>(a, [&] { compute_tile(a, first_tile(), bias, consumer, dequantizations); });
    }
    for (u32 tile = first_tile(); tile < tiles(a); tile = next_tile(a, tile)) {
      init_tile(a, tile, bias, consumer);
      if (tile == first_tile()) {
        if (S::SPLIT_K > 1) cluster_wait();
        if (S::RESIDENT) mbarrier_wait(pipe.single_use_barrier(), 0);
        wait_for_inputs();
      }
      compute_tile(a, tile, bias, consumer, dequantizations);
    }
  }

  static DEVICE void run(const Arguments &a, const float *bias, const char *weights) {
    const PipelineState pipe = {shared_address(shared_memory()), 0, 0};
    if (threadIdx.x == 0) {
      UNROLL for (u32 stage = 0; stage < S::STAGES; stage++) {
        mbarrier_init(PipelineState{pipe.base, stage}.full(), 1);
        mbarrier_init(PipelineState{pipe.base, stage}.empty(), 4 * S::CONSUMERS);
      }
      mbarrier_init(pipe.single_use_barrier(), 1);
      if (S::SPLIT_K > 1) mbarrier_arrive_expect_tx(pipe.single_use_barrier(), PARTIAL_BYTES);
      mbarrier_init_fence();
    }
    __syncthreads();
    if (S::SPLIT_K > 1) cluster_arrive();  // no block sends before all have their mbarriers
    // The shuffle tells the compiler that whole warps take each branch.
    if (__shfl_sync(0xffffffffu, threadIdx.x / 128, 0) < S::CONSUMERS) {
      consume(a, pipe, bias);
    } else if (elect_one()) {
      produce(a, pipe, weights);
    }
  }
};

// Brings the operands of an implicit GEMM to shared memory. K is counted in chunks of 16 bytes, and a k-tile is
// S::CHUNKS of them. With S::ASYNC the copies use cp.async; otherwise they are staged in registers between `begin` and
// `end`, while the block multiplies.
#pragma once
#include "layer.cuh"

typedef Pack<u32, 4> Chunk;

// Where a chunk of a row lies, such that eight neighbouring rows have it in different banks.
template <int CHUNKS>
DEVICE int swizzled(int row, int chunk) {
  return row * CHUNKS + (chunk ^ (CHUNKS == 4 ? row / 2 % 4 : row % 8));
}

// N elements of a K segment's input as the type that is multiplied. A conversion raises `greatest` to their magnitudes.
template <class T, int N, class Same>
DEVICE Stored<Same, N> load_as(const Same *from, Same, float &) {
  return *(const Stored<Same, N> *)from;
}
template <class T, int N, class From, class To>
DEVICE Stored<To, N> load_as(const From *from, To, float &greatest) {
  const Floats<N> x = real_values<T>(load<N>(from));
  UNROLL for (int i = 0; i < N; i++) greatest = fmaxf(greatest, fabsf(x.at[i]));
  Stored<To, N> converted;
  converted.set(x);
  return converted;
}

template <class A, class B>
struct IsSame {
  static constexpr bool VALUE = false;
};
template <class A>
struct IsSame<A, A> {
  static constexpr bool VALUE = true;
};

// The windows of one K segment over a tile's pixels. A thread always takes the same chunk, of the same LOADS rows.
template <class L, class T, class S>
struct WindowLoader {
  typedef typename S::Element Element;
  static constexpr int CHANNELS = T::CHANNELS / T::GROUPS, DEPTH = T::ROWS * T::COLUMNS * CHANNELS;
  static constexpr int IN_CHUNK = 16 / sizeof(Element), K_TILES = divide_up(DEPTH, IN_CHUNK *S::CHUNKS);
  // The longest run of elements that never straddles two taps.
  static constexpr int RUN = const_min(CHANNELS & -CHANNELS, IN_CHUNK);
  static constexpr bool COPIES = S::ASYNC && RUN == IN_CHUNK && IsSame<Element, typename T::Element>::VALUE;
  static constexpr int ROWS_AT_ONCE = S::THREADS / S::CHUNKS, LOADS = divide_up(S::TILE_PIXELS, ROWS_AT_ONCE);
  static constexpr bool PADS_Y = T::OVERHANGS_Y, PADS_X = T::OVERHANGS_X;

  static constexpr u32 PADDING = sizeof(Element) == 1 ? (T::ZERO_POINT & 0xff) * 0x01010101u : 0;

  int top[LOADS], left[LOADS];
  u32 corner[LOADS];  // of the window; it wraps when that is in the padding

  static DEVICE int row_of(int i) { return i * ROWS_AT_ONCE + threadIdx.x / S::CHUNKS; }
  static DEVICE bool has_row(int i) { return (i + 1) * ROWS_AT_ONCE <= S::TILE_PIXELS || row_of(i) < S::TILE_PIXELS; }
  static DEVICE Chunk *target(Chunk *stage, int i) {
    return stage + swizzled<S::CHUNKS>(row_of(i), threadIdx.x % S::CHUNKS);
  }

  // Rows past the last pixel repeat it.
  DEVICE WindowLoader(const Arguments &a, u32 first_pixel, int group) {
    UNROLL for (int i = 0; i < LOADS; i++) {
      const u32 pixel = first_pixel + row_of(i);
      const Coord at = locate<L>(a, pixel < L::pixels(a) ? pixel : L::pixels(a) - 1, 0);
      top[i] = at.y * T::STRIDE_Y - T::top(a);
      left[i] = at.x * T::STRIDE_X - T::left(a);
      const u32 place = T::SAME_PIXELS ? at.pixel - T::top(a) * T::width(a) - T::left(a)
                                       : ((u32)at.n * T::height(a) + top[i]) * T::width(a) + left[i];
      corner[i] = place * T::PITCH + group * CHANNELS;
    }
  }

  DEVICE void begin(const Arguments &a, int k_tile, Chunk *stage, Chunk (&staged)[LOADS]) const {
    union {
      Chunk chunk;
      Stored<Element, RUN> runs[IN_CHUNK / RUN];
    } gathered[LOADS];
    const Chunk padding = {{PADDING, PADDING, PADDING, PADDING}};
    float greatest = 0;
    UNROLL for (int i = 0; i < LOADS; i++) gathered[i].chunk = padding;
    UNROLL for (int run = 0; run < IN_CHUNK / RUN; run++) {
      const u32 k = (k_tile * S::CHUNKS + threadIdx.x % S::CHUNKS) * IN_CHUNK + run * RUN;
      const u32 tap = T::ROWS * T::COLUMNS > 1 ? k / CHANNELS : 0;
      const u32 down = tap / T::COLUMNS * T::DILATION_Y, across = tap % T::COLUMNS * T::DILATION_X;
      const u32 offset = (down * T::width(a) + across) * T::PITCH + k - tap * CHANNELS;
      UNROLL for (int i = 0; i < LOADS; i++) {
        if (!has_row(i)) continue;
        const bool inside = (DEPTH % (IN_CHUNK * S::CHUNKS) == 0 || k < DEPTH) &&
                            (!PADS_Y || top[i] + down < T::height(a)) && (!PADS_X || left[i] + across < T::width(a));
        const typename T::Element *from = T::input(a) + (inside ? corner[i] + offset : 0);
        if (!COPIES) {
          if (inside) gathered[i].runs[run] = load_as<T, RUN>(from, Element(), greatest);
        } else if (inside || PADDING == 0 || !(PADS_Y || PADS_X)) {
          cp_async(target(stage, i), from, inside);
        } else {
          *target(stage, i) = padding;
        }
      }
    }
    UNROLL for (int i = 0; i < LOADS && !COPIES; i++) staged[i] = gathered[i].chunk;
    if (sizeof(Element) == 2) T::check_input(a, exceeds_fp16(greatest));
  }

  DEVICE void end(Chunk *stage, const Chunk (&staged)[LOADS]) const {
    UNROLL for (int i = 0; i < LOADS && !COPIES; i++) {
      if (has_row(i)) *target(stage, i) = staged[i];
    }
  }
};

// The second K segment's k-tiles follow the first's.
template <class L, class S>
struct PixelLoader {
  typedef WindowLoader<L, typename L::First, S> First;
  typedef WindowLoader<L, typename L::Second, S> Second;
  static constexpr int K_TILES = First::K_TILES + (L::SEGMENTS > 1 ? Second::K_TILES : 0);

  const First first;
  const Second second;
  Chunk staged[First::LOADS];

  DEVICE PixelLoader(const Arguments &a, u32 first_pixel, int group)
      : first(a, first_pixel, group), second(a, first_pixel, group) {}
  DEVICE void begin(const Arguments &a, int k_tile, Chunk *stage) {
    if (L::SEGMENTS == 1 || k_tile < First::K_TILES) {
      first.begin(a, k_tile, stage, staged);
    } else {
      second.begin(a, k_tile - First::K_TILES, stage, staged);
    }
  }
  DEVICE void end(int k_tile, Chunk *stage) const {
    if (L::SEGMENTS == 1 || k_tile < First::K_TILES) {
      first.end(stage, staged);
    } else {
      second.end(stage, staged);
    }
  }
};

// Weights are packed as they are read, so a k-tile's are one run.
template <class S>
struct WeightLoader {
  static constexpr int COUNT = S::TILE_FILTERS * S::CHUNKS, LOADS = divide_up(COUNT, S::THREADS);

  const Chunk *weights;
  Chunk staged[LOADS];

  static DEVICE bool has_chunk(int i) { return (i + 1) * S::THREADS <= COUNT || i * S::THREADS + threadIdx.x < COUNT; }
  DEVICE void begin(int k_tile, Chunk *stage) {
    const Chunk *from = weights + (u32)k_tile * COUNT + threadIdx.x;
    UNROLL for (int i = 0; i < LOADS; i++) {
      if (S::ASYNC && has_chunk(i)) cp_async(stage + i * S::THREADS + threadIdx.x, from + i * S::THREADS);
      if (!S::ASYNC && has_chunk(i)) staged[i] = from[i * S::THREADS];
    }
  }
  DEVICE void end(Chunk *stage) const {
    UNROLL for (int i = 0; i < LOADS && !S::ASYNC; i++) {
      if (has_chunk(i)) stage[i * S::THREADS + threadIdx.x] = staged[i];
    }
  }
};

// A block takes one tile of a result through one or more layers, with everything between them in shared memory.
// This file has the geometry and the loads; tile_stages.cuh and tile_windows.cuh have the layers. tactics/tile/plan.h
// explains the terms.
//
// G is the grid: THREADS, IMAGES (in a tile), TILES_Y, TILES_X, PLACES (tiles in all images), SLICES, SLICE_CHANNELS,
// and for the parameters COMMON_BYTES, OWN_BYTES and RESIDENT, with PARAMETERS as their place in shared memory.
#pragma once
#include "layer.cuh"

struct Tile {
  int first_image, y, x, first_channel;  // y and x count tiles
  const char *common, *own;              // the parameters of the stages that are whole, and of those that are sliced
  u32 *peak;                             // the thread's greatest magnitudes in float16 (see checks.cuh)
};

// A place both in a layer's result and in the box that this block computes of it.
struct Spot : Where {
  int image, row, column, held;
  const char *parameters;
  u32 *peak;
};

// The part of a tensor that a block computes or loads: ROWS by COLUMNS pixels from (TOP, LEFT) + tile * SCALE on.
template <class G, int ROWS_, int COLUMNS_, int HELD_, bool SLICED, int TOP, int LEFT, int SCALE_Y, int SCALE_X>
struct Box {
  static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, HELD = HELD_, PIXELS = G::IMAGES * ROWS * COLUMNS;

  static DEVICE const char *parameters(const Tile &tile) { return SLICED ? tile.own : tile.common; }

  template <class L>
  static DEVICE Spot spot(const Tile &tile, int image, int row, int column, int held) {
    Spot at;
    at.image = image, at.row = row, at.column = column, at.held = held;
    at.n = tile.first_image + image;
    at.y = tile.y * SCALE_Y + TOP + row;
    at.x = tile.x * SCALE_X + LEFT + column;
    at.channel = SLICED ? tile.first_channel + held : held;
    at.pixel = (at.n * L::HEIGHT + at.y) * L::WIDTH + at.x;
    at.parameters = parameters(tile);
    at.peak = tile.peak;
    return at;
  }

  template <class L>
  static DEVICE Spot spot(const Tile &tile, u32 pixel, int held) {
    return spot<L>(tile, G::IMAGES > 1 ? pixel / (ROWS * COLUMNS) : 0,
                   G::IMAGES > 1 ? pixel / COLUMNS % ROWS : pixel / COLUMNS, pixel % COLUMNS, held);
  }

  // Only the edges that some tile can cross are tested.
  template <class L>
  static DEVICE bool is_inside(const Spot &at) {
    constexpr bool ALL_ROWS = TOP >= 0 && (G::TILES_Y - 1) * SCALE_Y + TOP + ROWS <= L::HEIGHT;
    constexpr bool ALL_COLUMNS = LEFT >= 0 && (G::TILES_X - 1) * SCALE_X + LEFT + COLUMNS <= L::WIDTH;
    constexpr bool ALL_CHANNELS = (SLICED ? G::SLICES : 1) * HELD <= L::FILTERS;
    return (L::BATCH % G::IMAGES == 0 || at.n < L::BATCH) && (ALL_ROWS || (u32)at.y < L::HEIGHT) &&
           (ALL_COLUMNS || (u32)at.x < L::WIDTH) && (ALL_CHANNELS || at.channel < L::FILTERS);
  }
};

// A buffer of halves in shared memory, as one stage sees it. WHOLE is set when a sliced stage reads a whole buffer,
// and RUN is for a narrow one the halves that are read for each row of the window.
template <int OFFSET, int IMAGE_PITCH, int ROW_PITCH_, int PITCH_, int STRIDE_Y_, int STRIDE_X, bool WHOLE, int RUN_>
struct View {
  static constexpr int ROW_PITCH = ROW_PITCH_, PITCH = PITCH_, STRIDE_Y = STRIDE_Y_, RUN = RUN_;
  static DEVICE half *at(const Spot &spot) {
    return (half *)(shared_memory() + OFFSET) + (spot.image * IMAGE_PITCH + spot.row * (STRIDE_Y * ROW_PITCH) +
                                                 spot.column * (STRIDE_X * PITCH) + (WHOLE ? spot.channel : spot.held));
  }
};

// Calls work(i) for i below COUNT, spread over the block and unrolled BATCH times.
template <class G, int COUNT, int BATCH, class Work>
DEVICE void for_each_item(Work work) {
  constexpr int BATCHES = COUNT / (G::THREADS * BATCH), DONE = BATCHES * BATCH * G::THREADS;
#pragma unroll 1
  for (int batch = 0; batch < BATCHES; batch++) {
    UNROLL for (int i = 0; i < BATCH; i++) work((batch * BATCH + i) * G::THREADS + threadIdx.x);
  }
  UNROLL for (int first = DONE; first < COUNT; first += G::THREADS) {
    if (first + G::THREADS <= COUNT || first + (int)threadIdx.x < COUNT) work(first + threadIdx.x);
  }
}

// The same with one copy of the code, for long work.
template <class G, int COUNT, class Work>
DEVICE void for_each_long_item(Work work) {
#pragma unroll 1
  for (u32 item = threadIdx.x; (int)item < COUNT; item += G::THREADS) {
    work(item);
    if (COUNT <= G::THREADS) break;
  }
}

// Finds the block's tile, and starts to load its parameters, which do not depend on the previous kernel.
template <class G>
DEVICE Tile open_tile(const Arguments &a, const char *parameters, u32 *peak) {
  const u32 slice = blockIdx.x % G::SLICES, place = in_turn(a, blockIdx.x / G::SLICES, G::PLACES);
  Tile tile = {(int)(place / (G::TILES_X * G::TILES_Y) * G::IMAGES),
               (int)(place / G::TILES_X % G::TILES_Y),
               (int)(place % G::TILES_X),
               (int)(slice * G::SLICE_CHANNELS),
               parameters,
               parameters + G::COMMON_BYTES + (u64)slice * G::OWN_BYTES,
               peak};
  if (!G::RESIDENT) {
    const u32 line = blockIdx.x * G::THREADS + threadIdx.x;
    if (line < (G::COMMON_BYTES + (u64)G::SLICES * G::OWN_BYTES) / 128) prefetch(parameters + 128 * line);
    return tile;
  }
  char *common = shared_memory() + G::PARAMETERS, *own = common + G::COMMON_BYTES;
  for_each_item<G, G::COMMON_BYTES / 16, 4>([&](u32 i) { start_copy(common + 16 * i, tile.common + 16 * i); });
  for_each_item<G, G::OWN_BYTES / 16, 4>([&](u32 i) { start_copy(own + 16 * i, tile.own + 16 * i); });
  tile.common = common;
  tile.own = own;
  return tile;
}

constexpr u32 LOWEST_HALVES = 0xfc00fc00u;
constexpr float HELD_LEVEL = 1.0f / (1 << 24);  // as in tactics/tile/plan.h

// Storing such values as halves rounds them to levels.
template <int ZERO, int N>
DEVICE Clamped<N> held_levels(const Floats<N> &x) {
  return {x, (-128 - ZERO) * HELD_LEVEL, (127 - ZERO) * HELD_LEVEL};
}

// T is a tensor to load, seen as a layer's result is (BATCH, HEIGHT, WIDTH, FILTERS), with a Box and a View. Its pixel
// (y, x) is at START + n * IMAGE_STEP + y * ROW_STEP + x * COLUMN_STEP in global memory, and outside it is FILL.
// ZERO is the zero point of an int8 one, and `held` turns one element into what the buffer holds. With CHECKED, an
// element may lie outside float16's range.
template <class T, class Element>
DEVICE const Element *source_of(const Element *tensor, const Spot &at) {
  return tensor + (T::START + at.n * T::IMAGE_STEP + at.x * T::COLUMN_STEP + at.channel) +
         (long long)at.y * T::ROW_STEP;
}

// A thread keeps its place along a row of the box and goes down the rows, so that little arithmetic is left between
// two loads. A place is WIDTH channels, and BATCH rows are in flight at once.
template <class G, class T, int WIDTH, int BATCH>
struct Loader {
  typedef typename T::Box Box;
  static constexpr int VECTORS = Box::HELD / WIDTH, PLACES = Box::COLUMNS * VECTORS, LINES = G::IMAGES * Box::ROWS;
  static constexpr int SIDE_BY_SIDE = PLACES < G::THREADS ? least(G::THREADS / PLACES, LINES) : 1;
  static constexpr int PASSES = divide_up(LINES, SIDE_BY_SIDE), BATCHES = divide_up(PASSES, BATCH),
                       ROWS = divide_up(PASSES, BATCHES);

  // Calls start(i, spot) for each row of a batch, and then end(i, spot).
  template <class Start, class End>
  static DEVICE void run(const Tile &tile, Start start, End end) {
    for_each_item < G, PLACES *SIDE_BY_SIDE, ROWS<4 ? 4 : 1>([&](u32 item) {
      const u32 place = SIDE_BY_SIDE > 1 ? item % PLACES : item, first_line = SIDE_BY_SIDE > 1 ? item / PLACES : 0;
#pragma unroll 1
      for (int batch = 0; batch < BATCHES; batch++) {
        UNROLL for (int i = 0; i < 2 * ROWS; i++) {
          const u32 line = first_line + (batch * ROWS + i % ROWS) * SIDE_BY_SIDE;
          if ((BATCHES - 1) * ROWS + i % ROWS >= LINES / SIDE_BY_SIDE && line >= LINES) continue;
          const Spot at =
              Box::template spot<T>(tile, G::IMAGES > 1 ? line / Box::ROWS : 0, G::IMAGES > 1 ? line % Box::ROWS : line,
                                    place / VECTORS, place % VECTORS * WIDTH);
          i < ROWS ? start(i, at) : end(i - ROWS, at);
        }
      }
    });
  }
};

template <class G, class T>
DEVICE void load_vectors(const Tile &tile, const half *tensor) {
  const auto start = [&](int, const Spot &at) {
    const bool inside = T::Box::template is_inside<T>(at);
    if (T::FILL == 0 || inside) {
      start_copy(T::View::at(at), source_of<T>(tensor, at), inside);
    } else {
      *(Pack<u32, 4> *)T::View::at(at) = {{T::FILL, T::FILL, T::FILL, T::FILL}};
    }
  };
  Loader<G, T, 8, 8>::run(tile, start, [](int, const Spot &) {});
}

// An unsigned byte is the half that holds as many levels.
template <class G, class T>
DEVICE void load_vectors(const Tile &tile, const signed char *tensor) {
  constexpr u32 ZEROS = (T::ZERO & 0xff) * 0x01010101u, ONES = 0x3c003c00u, LESS_ZERO = (0x8080 + T::ZERO) * 0x10001u;
  Pack<u32, 2> levels[12];
  const auto start = [&](int i, const Spot &at) {
    levels[i] = {{ZEROS, ZEROS}};
    if (T::Box::template is_inside<T>(at)) levels[i] = *(const Pack<u32, 2> *)source_of<T>(tensor, at);
  };
  const auto end = [&](int i, const Spot &at) {
    Pack<u32, 4> halves;
    UNROLL for (int j = 0; j < 4; j++) {
      u32 pair = pick_bytes(levels[i].at[j / 2] ^ 0x80808080u, 0, j % 2 ? 0x4342 : 0x4140);
      if (T::ZERO != -128) pair = fma_halves(pair, ONES, LESS_ZERO);
      halves.at[j] = T::FILL && !T::Box::template is_inside<T>(at) ? T::FILL : pair;
    }
    *(Pack<u32, 4> *)T::View::at(at) = halves;
  };
  Loader<G, T, 8, 12>::run(tile, start, end);
}

// For float32 and for odd channel counts.
template <class G, class T, class Element>
DEVICE void load_elements(const Tile &tile, const Element *tensor) {
  float values[20], greatest = 0;
  const auto start = [&](int i, const Spot &at) {
    values[i] = T::Box::template is_inside<T>(at) ? to_float(*source_of<T>(tensor, at))
                : T::FILL                         ? __uint_as_float(0xff800000u)
                                                  : T::ZERO;
  };
  const auto end = [&](int i, const Spot &at) {
    *T::View::at(at) = to_half(T::held(values[i]));
    if (!T::FILL || T::Box::template is_inside<T>(at)) greatest = fmaxf(greatest, fabsf(values[i]));
  };
  Loader<G, T, 1, 20>::run(tile, start, end);
  if (T::CHECKED) *tile.peak = max_magnitudes(*tile.peak, pack_halves(greatest, greatest));
}

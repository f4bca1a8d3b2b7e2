// A block takes one tile of a result through one or more layers, with everything between them in shared memory.
// This file has the geometry and the loads; tile_stages.cuh has the layers. tactics/tile/plan.h explains the terms.
//
// G is the grid: THREADS, IMAGES (in a tile), TILES_Y, TILES_X, SLICES, SLICE_CHANNELS, and for the parameters
// COMMON_BYTES, OWN_BYTES and RESIDENT, with PARAMETERS as their place in shared memory.
#pragma once
#include "layer.cuh"

struct Tile {
  int first_image, y, x, first_channel;  // y and x count tiles
  const char *common, *own;              // the parameters of the stages that are whole, and of those that are sliced
};

// A place both in a layer's result and in the box that this block computes of it.
struct Spot : Where {
  int image, row, column, held;
  const char *parameters;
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

// A buffer of halves in shared memory, as one stage sees it. WHOLE is set when a sliced stage reads a whole buffer.
template <int OFFSET, int IMAGE_PITCH, int ROW_PITCH_, int PITCH_, int STRIDE_Y_, int STRIDE_X, bool WHOLE>
struct View {
  static constexpr int ROW_PITCH = ROW_PITCH_, PITCH = PITCH_, STRIDE_Y = STRIDE_Y_;
  static DEVICE half *at(const Spot &spot) {
    return (half *)(shared_memory() + OFFSET) + (spot.image * IMAGE_PITCH + spot.row * (STRIDE_Y * ROW_PITCH) +
                                                 spot.column * (STRIDE_X * PITCH) + (WHOLE ? spot.channel : spot.held));
  }
};

// Calls work(i) for i below COUNT, spread over the block.
template <class G, int COUNT, int MOST_UNROLLED, class Work>
DEVICE void for_each_item(Work work) {
  constexpr int ROUNDS = divide_up(COUNT, G::THREADS), UNROLLED = least(ROUNDS, MOST_UNROLLED);
#pragma unroll UNROLLED
  for (int round = 0; round < ROUNDS; round++) {
    const u32 item = round * G::THREADS + threadIdx.x;
    if (COUNT % G::THREADS == 0 || item < COUNT) work(item);
  }
}

// Finds the block's tile, and starts to load its parameters, which do not depend on the previous kernel.
template <class G>
DEVICE Tile open_tile(const char *parameters) {
  __builtin_assume(threadIdx.x < G::THREADS);
  const u32 slice = blockIdx.x % G::SLICES, place = blockIdx.x / G::SLICES;
  Tile tile = {(int)(place / (G::TILES_X * G::TILES_Y) * G::IMAGES),
               (int)(place / G::TILES_X % G::TILES_Y),
               (int)(place % G::TILES_X),
               (int)(slice * G::SLICE_CHANNELS),
               parameters,
               parameters + G::COMMON_BYTES + (u64)slice * G::OWN_BYTES};
  if (!G::RESIDENT) return tile;
  char *common = shared_memory() + G::PARAMETERS, *own = common + G::COMMON_BYTES;
  for_each_item<G, G::COMMON_BYTES / 16, 4>([&](u32 i) { start_copy(common + 16 * i, tile.common + 16 * i); });
  for_each_item<G, G::OWN_BYTES / 16, 4>([&](u32 i) { start_copy(own + 16 * i, tile.own + 16 * i); });
  tile.common = common;
  tile.own = own;
  return tile;
}

constexpr u32 LOWEST_HALVES = 0xfc00fc00u;

// T is a tensor to load, seen as a layer's result is (BATCH, HEIGHT, WIDTH, FILTERS), with a Box and a View. Its pixel
// (y, x) is at START + n * IMAGE_STEP + y * ROW_STEP + x * COLUMN_STEP in global memory, and outside it is FILL.
template <class T, class Element>
DEVICE const Element *source_of(const Element *tensor, const Spot &at) {
  return tensor + (T::START + at.n * T::IMAGE_STEP + at.y * T::ROW_STEP + at.x * T::COLUMN_STEP + at.channel);
}

template <class G, class T>
DEVICE void load_vectors(const Tile &tile, const half *tensor) {
  constexpr int VECTORS = T::Box::HELD / 8;
  for_each_item<G, T::Box::PIXELS * VECTORS, 4>([&](u32 item) {
    const Spot at = T::Box::template spot<T>(tile, item / VECTORS, item % VECTORS * 8);
    const bool inside = T::Box::template is_inside<T>(at);
    if (T::FILL == 0 || inside) {
      start_copy(T::View::at(at), inside ? source_of<T>(tensor, at) : tensor, inside);
    } else {
      *(Pack<u32, 4> *)T::View::at(at) = {{T::FILL, T::FILL, T::FILL, T::FILL}};
    }
  });
}

// For float32 and for odd channel counts. A batch of loads is in flight before the first is stored.
template <class G, class T, class Element>
DEVICE void load_elements(const Tile &tile, const Element *tensor) {
  constexpr int HELD = T::Box::HELD, COUNT = T::Box::PIXELS * HELD, BATCH = least(divide_up(COUNT, G::THREADS), 8);
#pragma unroll 1
  for (u32 first = threadIdx.x; first < COUNT; first += BATCH * G::THREADS) {
    float values[BATCH];
    half *targets[BATCH];
    UNROLL for (int i = 0; i < BATCH; i++) {
      const u32 item = first + i * G::THREADS;
      const Spot at = T::Box::template spot<T>(tile, item / HELD, item % HELD);
      targets[i] = T::View::at(at);
      values[i] = item < COUNT && T::Box::template is_inside<T>(at) ? to_float(*source_of<T>(tensor, at))
                                                                    : to_float(half{(unsigned short)T::FILL});
    }
    UNROLL for (int i = 0; i < BATCH; i++) {
      if (first + i * G::THREADS < COUNT) *targets[i] = to_half(values[i]);
    }
  }
}

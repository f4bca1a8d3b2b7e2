// A block takes one tile of a result through one or more fused layers, with everything between them in shared memory.
// Layers with few channels are bound by memory traffic and by launches, so it pays to recompute the halos of a tile
// rather than to write each layer out. This file has the geometry and the loads; tile_stages.cuh and tile_windows.cuh
// have the layers. tactics/tile/plan.h explains stages, regions and channel slices.
//
// G is the grid: THREADS, IMAGES (in a tile), TILES_Y, TILES_X, PLACES (tiles in all images), CHANNEL_SLICES and
// SLICE_CHANNELS, and for the parameters COMMON_BYTES, OWN_BYTES and RESIDENT, with PARAMETERS as their place in shared
// memory.
#pragma once
#include "layer.cuh"

struct Tile {
  int first_image, y, x, first_channel;  // y and x count tiles
  const char *common, *own;              // the parameters of the stages that are whole, and of those that are sliced
  u32 *peak;                             // the thread's greatest magnitudes in float16 (see checks.cuh)
};

// A place both in a layer's result and in the box that this block computes of it.
struct BoxCoord : Coord {
  int image, row, column, box_channel;
  const char *parameters;
  u32 *peak;
};

// The part of a tensor that a block computes or loads: ROWS by COLUMNS pixels from (TOP, LEFT) + tile * SCALE on.
template <class G, int ROWS_, int COLUMNS_, int CHANNELS_, bool SLICED, int TOP, int LEFT, int SCALE_Y, int SCALE_X>
struct Box {
  static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, CHANNELS = CHANNELS_, PIXELS = G::IMAGES * ROWS * COLUMNS;

  static DEVICE const char *parameters(const Tile &tile) { return SLICED ? tile.own : tile.common; }

  template <class L>
  static DEVICE BoxCoord coord(const Tile &tile, int image, int row, int column, int box_channel) {
    BoxCoord at;
    at.image = image, at.row = row, at.column = column, at.box_channel = box_channel;
    at.n = tile.first_image + image;
    at.y = tile.y * SCALE_Y + TOP + row;
    at.x = tile.x * SCALE_X + LEFT + column;
    at.channel = SLICED ? tile.first_channel + box_channel : box_channel;
    at.pixel = (at.n * L::HEIGHT + at.y) * L::WIDTH + at.x;
    at.parameters = parameters(tile);
    at.peak = tile.peak;
    return at;
  }

  template <class L>
  static DEVICE BoxCoord coord(const Tile &tile, u32 pixel, int box_channel) {
    return coord<L>(tile, G::IMAGES > 1 ? pixel / (ROWS * COLUMNS) : 0,
                    G::IMAGES > 1 ? pixel / COLUMNS % ROWS : pixel / COLUMNS, pixel % COLUMNS, box_channel);
  }

  // Only the edges that some tile can cross are tested.
  template <class L>
  static DEVICE bool is_inside(const BoxCoord &at) {
    constexpr bool ALL_ROWS = TOP >= 0 && (G::TILES_Y - 1) * SCALE_Y + TOP + ROWS <= L::HEIGHT;
    constexpr bool ALL_COLUMNS = LEFT >= 0 && (G::TILES_X - 1) * SCALE_X + LEFT + COLUMNS <= L::WIDTH;
    constexpr bool ALL_CHANNELS = (SLICED ? G::CHANNEL_SLICES : 1) * CHANNELS <= L::FILTERS;
    return (L::BATCH % G::IMAGES == 0 || at.n < L::BATCH) && (ALL_ROWS || (u32)at.y < L::HEIGHT) &&
           (ALL_COLUMNS || (u32)at.x < L::WIDTH) && (ALL_CHANNELS || at.channel < L::FILTERS);
  }
};

// A buffer of fp16 values in shared memory, as one stage sees it. WHOLE is set when a sliced stage reads a whole
// buffer, and RUN is for a narrow one the elements that are read for each row of the window.
template <int OFFSET, int IMAGE_PITCH, int ROW_PITCH_, int PITCH_, int STRIDE_Y_, int STRIDE_X, bool WHOLE, int RUN_>
struct BufferView {
  static constexpr int ROW_PITCH = ROW_PITCH_, PITCH = PITCH_, STRIDE_Y = STRIDE_Y_, RUN = RUN_;
  static DEVICE half *at(const BoxCoord &coord) {
    return (half *)(shared_memory() + OFFSET) +
           (coord.image * IMAGE_PITCH + coord.row * (STRIDE_Y * ROW_PITCH) + coord.column * (STRIDE_X * PITCH) +
            (WHOLE ? coord.channel : coord.box_channel));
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
  const u32 channel_slice = blockIdx.x % G::CHANNEL_SLICES,
            place = in_launch_order(a, blockIdx.x / G::CHANNEL_SLICES, G::PLACES);
  Tile tile = {(int)(place / (G::TILES_X * G::TILES_Y) * G::IMAGES),
               (int)(place / G::TILES_X % G::TILES_Y),
               (int)(place % G::TILES_X),
               (int)(channel_slice * G::SLICE_CHANNELS),
               parameters,
               parameters + G::COMMON_BYTES + (u64)channel_slice * G::OWN_BYTES,
               peak};
  if (!G::RESIDENT) {
    const u32 line = blockIdx.x * G::THREADS + threadIdx.x;
    if (line < (G::COMMON_BYTES + (u64)G::CHANNEL_SLICES * G::OWN_BYTES) / 128) prefetch(parameters + 128 * line);
    return tile;
  }
  char *common = shared_memory() + G::PARAMETERS, *own = common + G::COMMON_BYTES;
  for_each_item<G, G::COMMON_BYTES / 16, 4>([&](u32 i) { cp_async(common + 16 * i, tile.common + 16 * i); });
  for_each_item<G, G::OWN_BYTES / 16, 4>([&](u32 i) { cp_async(own + 16 * i, tile.own + 16 * i); });
  tile.common = common;
  tile.own = own;
  return tile;
}

constexpr u32 LOWEST_HALF2 = 0xfc00fc00u;
constexpr float FP16_QUANTUM = 1.0f / (1 << 24);  // as in tactics/tile/plan.h

// Storing such values as fp16 quantises them.
template <int ZERO_POINT, int N>
DEVICE Clamped<N> clamp_to_int8(const Floats<N> &x) {
  return {x, (-128 - ZERO_POINT) * FP16_QUANTUM, (127 - ZERO_POINT) * FP16_QUANTUM};
}

// T is a tensor to load, seen as a layer's result is (BATCH, HEIGHT, WIDTH, FILTERS), with a Box and a View. Its pixel
// (y, x) is at START + n * IMAGE_STEP + y * ROW_STEP + x * COLUMN_STEP in global memory, and outside it is FILL.
// ZERO_POINT is the zero point of an int8 one, and `to_shared` turns one element into what the buffer holds. With
// CHECKED, an element may lie outside float16's range.
template <class T, class Element>
DEVICE const Element *source_of(const Element *tensor, const BoxCoord &at) {
  return tensor + (T::START + at.n * T::IMAGE_STEP + at.x * T::COLUMN_STEP + at.channel) +
         (long long)at.y * T::ROW_STEP;
}

// A thread keeps its place along a row of the box and goes down the rows, so that little arithmetic is left between
// two loads. A place is WIDTH channels, and BATCH rows are in flight at once.
template <class G, class T, int WIDTH, int BATCH>
struct BoxLoader {
  typedef typename T::Box Box;
  static constexpr int VECTORS = Box::CHANNELS / WIDTH, PLACES = Box::COLUMNS * VECTORS, LINES = G::IMAGES * Box::ROWS;
  static constexpr int SIDE_BY_SIDE = PLACES < G::THREADS ? least(G::THREADS / PLACES, LINES) : 1;
  static constexpr int PASSES = divide_up(LINES, SIDE_BY_SIDE), BATCHES = divide_up(PASSES, BATCH),
                       ROWS = divide_up(PASSES, BATCHES);

  // Calls start(i, coord) for each row of a batch, and then end(i, coord).
  template <class Start, class End>
  static DEVICE void run(const Tile &tile, Start start, End end) {
    for_each_item < G, PLACES *SIDE_BY_SIDE, ROWS<4 ? 4 : 1>([&](u32 item) {
      const u32 place = SIDE_BY_SIDE > 1 ? item % PLACES : item, first_line = SIDE_BY_SIDE > 1 ? item / PLACES : 0;
#pragma unroll 1
      for (int batch = 0; batch < BATCHES; batch++) {
        UNROLL for (int i = 0; i < 2 * ROWS; i++) {
          const u32 line = first_line + (batch * ROWS + i % ROWS) * SIDE_BY_SIDE;
          if ((BATCHES - 1) * ROWS + i % ROWS >= LINES / SIDE_BY_SIDE && line >= LINES) continue;
          const BoxCoord at =
              Box::template coord<T>(tile, G::IMAGES > 1 ? line / Box::ROWS : 0,
                                     G::IMAGES > 1 ? line % Box::ROWS : line, place / VECTORS, place % VECTORS * WIDTH);
          i < ROWS ? start(i, at) : end(i - ROWS, at);
        }
      }
    });
  }
};

template <class G, class T>
DEVICE void load_vectors(const Tile &tile, const half *tensor) {
  const auto start = [&](int, const BoxCoord &at) {
    const bool inside = T::Box::template is_inside<T>(at);
    if (T::FILL == 0 || inside) {
      cp_async(T::BufferView::at(at), source_of<T>(tensor, at), inside);
    } else {
      *(Pack<u32, 4> *)T::BufferView::at(at) = {{T::FILL, T::FILL, T::FILL, T::FILL}};
    }
  };
  BoxLoader<G, T, 8, 8>::run(tile, start, [](int, const BoxCoord &) {});
}

// An unsigned byte, widened with zeros, is the subnormal fp16 of as many times FP16_QUANTUM.
template <class G, class T>
DEVICE void load_vectors(const Tile &tile, const signed char *tensor) {
  constexpr u32 ZEROS = (T::ZERO_POINT & 0xff) * 0x01010101u, ONES = 0x3c003c00u,
                LESS_ZERO = (0x8080 + T::ZERO_POINT) * 0x10001u;
  Pack<u32, 2> quantized[12];
  const auto start = [&](int i, const BoxCoord &at) {
    quantized[i] = {{ZEROS, ZEROS}};
    if (T::Box::template is_inside<T>(at)) quantized[i] = *(const Pack<u32, 2> *)source_of<T>(tensor, at);
  };
  const auto end = [&](int i, const BoxCoord &at) {
    Pack<u32, 4> fp16;
    UNROLL for (int j = 0; j < 4; j++) {
      u32 pair = byte_perm(quantized[i].at[j / 2] ^ 0x80808080u, 0, j % 2 ? 0x4342 : 0x4140);
      if (T::ZERO_POINT != -128) pair = fma_half2(pair, ONES, LESS_ZERO);
      fp16.at[j] = T::FILL && !T::Box::template is_inside<T>(at) ? T::FILL : pair;
    }
    *(Pack<u32, 4> *)T::BufferView::at(at) = fp16;
  };
  BoxLoader<G, T, 8, 12>::run(tile, start, end);
}

// For float32 and for odd channel counts.
template <class G, class T, class Element>
DEVICE void load_elements(const Tile &tile, const Element *tensor) {
  float values[20], greatest = 0;
  const auto start = [&](int i, const BoxCoord &at) {
    values[i] = T::Box::template is_inside<T>(at) ? to_float(*source_of<T>(tensor, at))
                : T::FILL                         ? __uint_as_float(0xff800000u)
                                                  : T::ZERO_POINT;
  };
  const auto end = [&](int i, const BoxCoord &at) {
    *T::BufferView::at(at) = to_half(T::to_shared(values[i]));
    if (!T::FILL || T::Box::template is_inside<T>(at)) greatest = fmaxf(greatest, fabsf(values[i]));
  };
  BoxLoader<G, T, 1, 20>::run(tile, start, end);
  if (T::CHECKED) *tile.peak = max_magnitudes(*tile.peak, pack_half2(greatest, greatest));
}

// A block takes one tile of a result through one or more fused layers, with everything between them in shared memory.
// Layers with few channels are bound by memory traffic and by launches, so it pays to recompute the halos of a tile
// rather than to write each layer out. This file has the geometry and the loads; tile_stages.cuh and tile_windows.cuh
// have the layers, and compile/tactics/tile/plan.h has the host's plan.
//
// A stage is one of the fused layers, as in Halide, and not a pipeline stage. The last stage's channels are divided
// among blocks in slices. A sliced stage computes only its block's slice, and a whole stage computes all its channels
// in every block. A stage's parameters are its weights, bias and other constants. L is a layer, as
// compile/tactics/epilogue.h describes it: FILTERS counts the channels of its result.
//
// G is the grid, which the host generates:
//   THREADS, IMAGES                 the threads in a block, and the images in a tile
//   tiles_y(a), tiles_x(a)          the tiles along each axis of an image, and image_tiles(a) in all of it
//   spatial_tiles(a)                the tiles in all the images, each of which takes a block for every slice
//   CHANNEL_SLICES, SLICE_CHANNELS  the slices, and the channels in each
//   WHOLE_BYTES, SLICE_BYTES        the parameters of the whole stages, and of one slice of the others
//   RESIDENT, PARAMETERS            whether the parameters are copied to shared memory, and to which offset
#pragma once
#include "layer.cuh"

struct Tile {
  int first_image, y, x, first_channel;  // y and x count tiles
  const char *whole_parameters, *slice_parameters;
  u32 *amax;                   // the thread's absolute maximum as a half2, to detect overflow (see checks.cuh)
  const Arguments *arguments;  // for the sizes
};

// An element's coordinates, both in a layer's result and in the box that this block computes of it.
struct BoxCoord : Coord {
  int image, row, column, box_channel;
  const char *parameters;
  u32 *amax;
  const Arguments *arguments;
};

// A box is the part of a tensor that a block computes or loads: ROWS by COLUMNS pixels, which start at (TOP, LEFT) for
// the first tile and move by TILE_STRIDE_Y and TILE_STRIDE_X from one tile to the next. Free padding moves them all
// back by Shift::up(a) and Shift::left(a).
template <class G, class Shift, int ROWS_, int COLUMNS_, int CHANNELS_, bool SLICED, int TOP, int LEFT,
          int TILE_STRIDE_Y, int TILE_STRIDE_X>
struct Box {
  static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, CHANNELS = CHANNELS_, PIXELS = G::IMAGES * ROWS * COLUMNS;

  static DEVICE const char *parameters(const Tile &tile) {
    return SLICED ? tile.slice_parameters : tile.whole_parameters;
  }

  template <class L>
  static DEVICE BoxCoord coord(const Tile &tile, int image, int row, int column, int box_channel) {
    const Arguments &a = *tile.arguments;
    BoxCoord at;
    at.image = image, at.row = row, at.column = column, at.box_channel = box_channel;
    at.n = tile.first_image + image;
    at.y = tile.y * TILE_STRIDE_Y + TOP - Shift::up(a) + row;
    at.x = tile.x * TILE_STRIDE_X + LEFT - Shift::left(a) + column;
    at.channel = SLICED ? tile.first_channel + box_channel : box_channel;
    at.pixel = (at.n * L::height(a) + at.y) * L::width(a) + at.x;
    at.parameters = parameters(tile);
    at.amax = tile.amax;
    at.arguments = &a;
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
    const Arguments &a = *at.arguments;
    const bool all_rows =
        is_fixed(L::height(a)) && TOP >= 0 && (G::tiles_y(a) - 1) * TILE_STRIDE_Y + TOP + ROWS <= L::height(a);
    const bool all_columns =
        is_fixed(L::width(a)) && LEFT >= 0 && (G::tiles_x(a) - 1) * TILE_STRIDE_X + LEFT + COLUMNS <= L::width(a);
    constexpr bool ALL_CHANNELS = (SLICED ? G::CHANNEL_SLICES : 1) * CHANNELS <= L::FILTERS;
    return (G::IMAGES == 1 || always_divides(G::IMAGES, L::batch(a)) || at.n < L::batch(a)) &&
           (all_rows || (u32)at.y < L::height(a)) && (all_columns || (u32)at.x < L::width(a)) &&
           (ALL_CHANNELS || at.channel < L::FILTERS);
  }
};

// A buffer of fp16 values in shared memory, as one stage sees it. Pitches count elements, and PITCH is that of a pixel.
// WHOLE is set when the buffer holds all channels and not one slice. STRIDE_Y and STRIDE_X are the reading stage's
// convolution or pooling strides. A few-channel buffer has up to four channels, which are not padded to 8. WINDOW_ROW
// is then the number of elements that are read for each row of the window, and is otherwise 0.
template <int OFFSET, int IMAGE_PITCH, int ROW_PITCH_, int PITCH_, int STRIDE_Y_, int STRIDE_X, bool WHOLE,
          int WINDOW_ROW_>
struct BufferView {
  static constexpr int ROW_PITCH = ROW_PITCH_, PITCH = PITCH_, STRIDE_Y = STRIDE_Y_, WINDOW_ROW = WINDOW_ROW_;
  static DEVICE half *at(const BoxCoord &coord) {
    return (half *)(shared_memory() + OFFSET) +
           (coord.image * IMAGE_PITCH + coord.row * (STRIDE_Y * ROW_PITCH) + coord.column * (STRIDE_X * PITCH) +
            (WHOLE ? coord.channel : coord.box_channel));
  }
};

// Calls work(i) for i below COUNT, spread over the block and unrolled UNROLL_FACTOR times.
template <class G, int COUNT, int UNROLL_FACTOR, class Work>
DEVICE void block_stride_loop_unrolled(Work work) {
  constexpr int ITERATIONS = COUNT / (G::THREADS * UNROLL_FACTOR), DONE = ITERATIONS * UNROLL_FACTOR * G::THREADS;
#pragma unroll 1
  for (int iteration = 0; iteration < ITERATIONS; iteration++) {
    UNROLL for (int i = 0; i < UNROLL_FACTOR; i++) work((iteration * UNROLL_FACTOR + i) * G::THREADS + threadIdx.x);
  }
  UNROLL for (int first = DONE; first < COUNT; first += G::THREADS) {
    if (first + G::THREADS <= COUNT || first + (int)threadIdx.x < COUNT) work(first + threadIdx.x);
  }
}

// The same with no unrolling, for a large body.
template <class G, int COUNT, class Work>
DEVICE void block_stride_loop(Work work) {
#pragma unroll 1
  for (u32 item = threadIdx.x; (int)item < COUNT; item += G::THREADS) {
    work(item);
    if (COUNT <= G::THREADS) break;
  }
}

// Finds the block's tile, and starts to load its parameters, which do not depend on the previous kernel.
template <class G>
DEVICE Tile tile_prologue(const Arguments &a, const char *parameters, u32 *amax) {
  const u32 channel_slice = blockIdx.x % G::CHANNEL_SLICES,
            spatial_tile = in_launch_order(a, blockIdx.x / G::CHANNEL_SLICES, G::spatial_tiles(a));
  Tile tile = {(int)(spatial_tile / G::image_tiles(a) * G::IMAGES),
               (int)(spatial_tile / G::tiles_x(a) % G::tiles_y(a)),
               (int)(spatial_tile % G::tiles_x(a)),
               (int)(channel_slice * G::SLICE_CHANNELS),
               parameters,
               parameters + G::WHOLE_BYTES + (u64)channel_slice * G::SLICE_BYTES,
               amax,
               &a};
  if (!G::RESIDENT) {
    const u32 line = blockIdx.x * G::THREADS + threadIdx.x;
    if (line < (G::WHOLE_BYTES + (u64)G::CHANNEL_SLICES * G::SLICE_BYTES) / 128) prefetch(parameters + 128 * line);
    return tile;
  }
  char *whole = shared_memory() + G::PARAMETERS, *slice = whole + G::WHOLE_BYTES;
  block_stride_loop_unrolled<G, G::WHOLE_BYTES / 16, 4>(
      [&](u32 i) { cp_async(whole + 16 * i, tile.whole_parameters + 16 * i); });
  block_stride_loop_unrolled<G, G::SLICE_BYTES / 16, 4>(
      [&](u32 i) { cp_async(slice + 16 * i, tile.slice_parameters + 16 * i); });
  tile.whole_parameters = whole;
  tile.slice_parameters = slice;
  return tile;
}

constexpr u32 MINUS_INFINITY_HALF2 = 0xfc00fc00u;
constexpr float FP16_DENORM_MIN = 1.0f / (1 << 24);  // as in compile/tactics/tile/plan.h

// An int8 tensor lies in shared memory as fp16 subnormals: its quantised values less the zero point, times
// FP16_DENORM_MIN. Subnormals are evenly spaced, so storing the clamped values as fp16 rounds them to quantised values.
template <int ZERO_POINT, int N>
DEVICE Clamped<N> clamp_to_int8(const Floats<N> &x) {
  return {x, (-128 - ZERO_POINT) * FP16_DENORM_MIN, (127 - ZERO_POINT) * FP16_DENORM_MIN};
}

// T is a tensor to load, seen as a layer's result is (batch, height, width, FILTERS), with a Box and a BufferView. Its
// pixel (y, x) of image n is at start + n * image_stride + y * row_stride + x * COLUMN_STRIDE in global memory, and
// FILL is its padding, as a half2: zero, or minus infinity for max pooling. ZERO_POINT is the zero point of an int8
// one, and `to_shared` turns one element into what the buffer holds. With CHECKED, an element may lie outside float16's
// range, so the loads update the amax.
template <class T, class Element>
DEVICE const Element *source_of(const Element *tensor, const BoxCoord &at) {
  const Arguments &a = *at.arguments;
  return tensor + (T::start(a) + at.n * T::image_stride(a) + at.x * T::COLUMN_STRIDE + at.channel) +
         (long long)at.y * T::row_stride(a);
}

// A thread keeps one vector of WIDTH channels in one column of the box and goes down the rows, so that little
// arithmetic is left between two loads. The threads cover THREAD_ROWS rows at a time, and each has up to MAX_IN_FLIGHT
// loads in flight.
template <class G, class T, int WIDTH, int MAX_IN_FLIGHT>
struct BoxLoader {
  typedef typename T::Box Box;
  static constexpr int VECTORS = Box::CHANNELS / WIDTH, ROW_VECTORS = Box::COLUMNS * VECTORS,
                       ALL_ROWS = G::IMAGES * Box::ROWS;
  static constexpr int THREAD_ROWS = ROW_VECTORS < G::THREADS ? const_min(G::THREADS / ROW_VECTORS, ALL_ROWS) : 1;
  static constexpr int ROWS_PER_THREAD = divide_up(ALL_ROWS, THREAD_ROWS),
                       ITERATIONS = divide_up(ROWS_PER_THREAD, MAX_IN_FLIGHT),
                       IN_FLIGHT = divide_up(ROWS_PER_THREAD, ITERATIONS);

  // Each iteration calls load_row(i, coord) for IN_FLIGHT rows, and then store_row(i, coord) for the same rows.
  template <class Load, class Store>
  static DEVICE void run(const Tile &tile, Load load_row, Store store_row) {
    block_stride_loop_unrolled<G, ROW_VECTORS * THREAD_ROWS, (IN_FLIGHT < 4 ? 4 : 1)>([&](u32 item) {
      const u32 vector = THREAD_ROWS > 1 ? item % ROW_VECTORS : item,
                first_row = THREAD_ROWS > 1 ? item / ROW_VECTORS : 0;
#pragma unroll 1
      for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        UNROLL for (int i = 0; i < 2 * IN_FLIGHT; i++) {
          const u32 row = first_row + (iteration * IN_FLIGHT + i % IN_FLIGHT) * THREAD_ROWS;
          if ((ITERATIONS - 1) * IN_FLIGHT + i % IN_FLIGHT >= ALL_ROWS / THREAD_ROWS && row >= ALL_ROWS) continue;
          const BoxCoord at =
              Box::template coord<T>(tile, G::IMAGES > 1 ? row / Box::ROWS : 0, G::IMAGES > 1 ? row % Box::ROWS : row,
                                     vector / VECTORS, vector % VECTORS * WIDTH);
          i < IN_FLIGHT ? load_row(i, at) : store_row(i - IN_FLIGHT, at);
        }
      }
    });
  }
};

template <class G, class T>
DEVICE void load_vectors(const Tile &tile, const half *tensor) {
  const auto load_row = [&](int, const BoxCoord &at) {
    const bool inside = T::Box::template is_inside<T>(at);
    if (T::FILL == 0 || inside) {
      cp_async(T::BufferView::at(at), source_of<T>(tensor, at), inside);
    } else {
      *(Pack<u32, 4> *)T::BufferView::at(at) = {{T::FILL, T::FILL, T::FILL, T::FILL}};
    }
  };
  BoxLoader<G, T, 8, 8>::run(tile, load_row, [](int, const BoxCoord &) {});
}

// An unsigned byte, widened with zeros, is the subnormal fp16 of as many times FP16_DENORM_MIN.
template <class G, class T>
DEVICE void load_vectors(const Tile &tile, const signed char *tensor) {
  constexpr u32 ZERO_POINTS = (T::ZERO_POINT & 0xff) * 0x01010101u, ONES = 0x3c003c00u,
                MINUS_ZERO_POINT = (0x8080 + T::ZERO_POINT) * 0x10001u;
  Pack<u32, 2> quantized[12];
  const auto load_row = [&](int i, const BoxCoord &at) {
    quantized[i] = {{ZERO_POINTS, ZERO_POINTS}};
    if (T::Box::template is_inside<T>(at)) quantized[i] = *(const Pack<u32, 2> *)source_of<T>(tensor, at);
  };
  const auto store_row = [&](int i, const BoxCoord &at) {
    Pack<u32, 4> fp16;
    UNROLL for (int j = 0; j < 4; j++) {
      u32 pair = byte_perm(quantized[i].at[j / 2] ^ 0x80808080u, 0, j % 2 ? 0x4342 : 0x4140);
      if (T::ZERO_POINT != -128) pair = fma_half2(pair, ONES, MINUS_ZERO_POINT);
      fp16.at[j] = T::FILL && !T::Box::template is_inside<T>(at) ? T::FILL : pair;
    }
    *(Pack<u32, 4> *)T::BufferView::at(at) = fp16;
  };
  BoxLoader<G, T, 8, 12>::run(tile, load_row, store_row);
}

// For float32 and for odd channel counts. `flag` is raised for an element that `is_bad`.
template <class G, class T, class Element, class Test>
DEVICE void load_elements(const Tile &tile, const Element *tensor, char *flag, Test is_bad) {
  float values[20], greatest = 0;
  bool failed = false;
  const auto load_row = [&](int i, const BoxCoord &at) {
    values[i] = T::Box::template is_inside<T>(at) ? to_float(*source_of<T>(tensor, at))
                : T::FILL                         ? __uint_as_float(0xff800000u)
                                                  : T::ZERO_POINT;
  };
  const auto store_row = [&](int i, const BoxCoord &at) {
    *T::BufferView::at(at) = to_half(T::to_shared(values[i]));
    if (T::FILL && !T::Box::template is_inside<T>(at)) return;
    greatest = fmaxf(greatest, fabsf(values[i]));
    failed |= is_bad(values[i]);
  };
  BoxLoader<G, T, 1, 20>::run(tile, load_row, store_row);
  if (T::CHECKED) *tile.amax = max_magnitudes(*tile.amax, pack_half2(greatest, greatest));
  fail_check_if(failed, flag);
}

template <class G, class T, class Element>
DEVICE void load_elements(const Tile &tile, const Element *tensor) {
  load_elements<G, T>(tile, tensor, nullptr, [](float) { return false; });
}

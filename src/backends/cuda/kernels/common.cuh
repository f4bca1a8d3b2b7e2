// What every kernel starts with: short vectors of floats, and their loads and stores in any element type.
#pragma once
#include "sizes.cuh"

#define UNROLL _Pragma("unroll")

struct alignas(64) TensorMap {
  u64 opaque[16];
};

constexpr __device__ int divide_up(int a, int b) { return (a + b - 1) / b; }
constexpr __device__ int const_min(int a, int b) { return a < b ? a : b; }

// A number among `count`, in the order that the launch asks for.
template <class A>
DEVICE u32 in_launch_order(const A &a, u32 number, u32 count) {
  return a.backwards ? count - 1 - number : number;
}
template <class A>
DEVICE u32 block_number(const A &a) {
  return in_launch_order(a, blockIdx.x, gridDim.x);
}

// Waits for the inputs, and then does the work. With EARLY, all of its arithmetic that needs no data, such as that of
// addresses, is done before the wait. The compiler would put it off, however the source is ordered. But it cannot know
// that this is no loop, and moves out of one what does not change. That can halve the instructions after the wait.
template <bool EARLY, class A, class Work>
DEVICE void after_inputs(const A &a, Work work) {
#pragma unroll 1
  do {
    wait_for_inputs();
    work();
  } while (EARLY && DEPENDENT_LAUNCH && a.never);
}

// N neighbouring elements, which move in accesses of up to 16 bytes.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  T at[N];
};

template <int N>
struct Floats {
  float at[N];
};

// Values that are still to be clamped, which a store can do as it rounds them.
template <int N>
struct Clamped {
  Floats<N> x;
  float low, high;
};

template <int N>
DEVICE float element(const Floats<N> &x, int i) {
  return x.at[i];
}
template <int N>
DEVICE float element(const Pack<float, N> &x, int i) {
  return x.at[i];
}
template <int N>
DEVICE float element(const Clamped<N> &c, int i) {
  return at_most(at_least(c.x.at[i], c.low), c.high);
}

DEVICE float to_float(float x) { return x; }
DEVICE float to_float(signed char x) { return x; }
DEVICE void put(float *to, float x) { *to = x; }
DEVICE void put(half *to, float x) { *to = to_half(x); }

// fp16 values move as half2 pairs, which convert in one instruction.
template <class T, int N>
struct Stored {
  Pack<T, N> elements;
  DEVICE Floats<N> get() const {
    Floats<N> x;
    UNROLL for (int i = 0; i < N; i++) x.at[i] = to_float(elements.at[i]);
    return x;
  }
  template <class Values>
  DEVICE void set(const Values &x) {
    UNROLL for (int i = 0; i < N; i++) put(&elements.at[i], element(x, i));
  }
};

template <int N>
struct StoredHalf2 {
  Pack<u32, divide_up(N, 2)> pairs;
  DEVICE Floats<N> get() const {
    Floats<N> x;
    UNROLL for (int i = 0; i < N / 2; i++) unpack_half2(pairs.at[i], x.at[2 * i], x.at[2 * i + 1]);
    return x;
  }
  template <class Values>
  DEVICE void set(const Values &x) {
    UNROLL for (int i = 0; i < N / 2; i++) pairs.at[i] = pack_half2(x.at[2 * i], x.at[2 * i + 1]);
  }
  DEVICE void set(const Clamped<N> &c) {
    UNROLL for (int i = 0; i < N / 2; i++) pairs.at[i] =
        pack_clamped_half2(c.x.at[2 * i], c.x.at[2 * i + 1], c.low, c.high);
  }
};
template <>
struct Stored<half, 2> : StoredHalf2<2> {};
template <>
struct Stored<half, 4> : StoredHalf2<4> {};
template <>
struct Stored<half, 8> : StoredHalf2<8> {};

// The pointer must be aligned for all N.
template <int N, class T>
DEVICE Floats<N> load(const T *from) {
  const Stored<T, N> stored = *(const Stored<T, N> *)from;
  return stored.get();
}

template <int N, class T, class Values>
DEVICE void store(T *to, const Values &x) {
  Stored<T, N> stored;
  stored.set(x);
  *(Stored<T, N> *)to = stored;
}

// Channels `channel` onwards of a pixel that has CHANNELS, where `channel` is a multiple of N and below CHANNELS.
template <int N, int CHANNELS, class T>
DEVICE Floats<N> load_channels(const T *pixel, int channel) {
  if (CHANNELS % N == 0) return load<N>(pixel + channel);
  Floats<N> x;
  UNROLL for (int i = 0; i < N; i++) x.at[i] = channel + i < CHANNELS ? to_float(pixel[channel + i]) : 0;
  return x;
}

template <int N, int CHANNELS, class T, class Values>
DEVICE void store_channels(T *pixel, int channel, const Values &x) {
  if (CHANNELS % N == 0) return store<N>(pixel + channel, x);
  UNROLL for (int i = 0; i < N; i++) {
    if (channel + i < CHANNELS) put(pixel + channel + i, element(x, i));
  }
}

template <int N>
DEVICE Floats<N> splat(float value) {
  Floats<N> x;
  UNROLL for (int i = 0; i < N; i++) x.at[i] = value;
  return x;
}

// What generated expressions are made of, and the kernel that only evaluates one.
//
// The general kernels are templates over a generated struct S. It has their constants, a function for each operand
// that gives a Pack of elements from a row-major position, and `epilogue`, which takes results on to memory.
#pragma once
#include "quantize.cuh"

#define EACH_LANE(width) UNROLL for (int lane = 0; lane < (width); lane++)

DEVICE float infinity() { return __uint_as_float(0x7f800000u); }

constexpr float LOG2_E = 1.4426950408889634f;

// Fragment `i` of a row of them, as the tensor cores' instructions take it.
template <class T, int N>
DEVICE auto fragment(T (&all)[N], int i) -> T (&)[4] {
  return *(T(*)[4])(all + 4 * i);
}

template <class S, class A>
DEVICE u32 thread_number(const A &a) {
  return block_number(a) * S::THREADS + threadIdx.x;
}

// ---- Conversions

// The range of an element type, as the device has no <limits>. That of a real ends at the infinities.
template <class T>
struct NumericLimits {
  static constexpr bool IS_REAL = false, IS_SIGNED = (T)-1 < (T)1;
  static DEVICE T greatest() { return (T)(~0ull >> (64 - 8 * sizeof(T) + IS_SIGNED)); }
  static DEVICE T const_min() { return IS_SIGNED ? (T)(~(u64)greatest()) : (T)0; }
};
template <>
struct NumericLimits<bool> {
  static DEVICE bool greatest() { return true; }
  static DEVICE bool const_min() { return false; }
};
template <class T>
struct RealLimits {
  static constexpr bool IS_REAL = true;
  static DEVICE T greatest() { return infinity(); }
  static DEVICE T const_min() { return -infinity(); }
};
template <>
struct NumericLimits<float> : RealLimits<float> {};
template <>
struct NumericLimits<double> : RealLimits<double> {};

// A real rounds towards zero, and NaN becomes 0.
template <class To, class From>
DEVICE To saturated(From x) {
  const To low = NumericLimits<To>::const_min(), high = NumericLimits<To>::greatest();
  if (NumericLimits<From>::IS_REAL) return x != x ? (To)0 : x <= (From)low ? low : x >= (From)high ? high : (To)x;
  if (x > 0) return (u64)x > (u64)high ? high : (To)x;
  return (long long)x < (long long)low ? low : (To)x;
}
// The empty asm keeps the arithmetic before it in 32 bits. In 16, ptxas takes the negative of -32768 to be 32768.
template <class To, class From>
DEVICE To wrapped(From x) {
  if (sizeof(To) != 2) return (To)x;
  int word = (int)x;
  asm("" : "+r"(word));
  return (To)word;
}
template <class T>
DEVICE int to_bool(T x) {
  return x != 0;
}

// Sums and products that are defined when they overflow.
template <class T>
DEVICE T sum_of(T x, T y) {
  return NumericLimits<T>::IS_REAL ? x + y : (T)((u64)x + (u64)y);
}
template <class T>
DEVICE T product_of(T x, T y) {
  return NumericLimits<T>::IS_REAL ? x * y : (T)((u64)x * (u64)y);
}

// ---- Memory

// Where element i lies when rows of CHANNELS are PITCH apart.
template <int CHANNELS, int PITCH>
DEVICE u32 place(u32 i) {
  return CHANNELS == PITCH ? i : i / CHANNELS * PITCH + i % CHANNELS;
}

template <class Value, int N, class T>
DEVICE Pack<Value, N> read(const T *from) {
  const Pack<T, N> stored = *(const Pack<T, N> *)from;
  Pack<Value, N> x;
  EACH_LANE(N) x.at[lane] = (Value)stored.at[lane];
  return x;
}

template <class Value, int N>
DEVICE Pack<Value, N> read(const half *from) {
  constexpr int RUN = const_min(N, 8);
  Pack<Value, N> x;
  UNROLL for (int i = 0; i < N; i += RUN) {
    const Floats<RUN> run = load<RUN>(from + i);
    EACH_LANE(RUN) x.at[i + lane] = run.at[lane];
  }
  return x;
}

template <class T, class Value, int N>
DEVICE void write_together(T *to, const Pack<Value, N> &x) {
  Pack<T, N> stored;
  EACH_LANE(N) stored.at[lane] = (T)x.at[lane];
  *(Pack<T, N> *)to = stored;
}

template <int N>
DEVICE void write_together(half *to, const Pack<float, N> &x) {
  constexpr int RUN = const_min(N, 8);
  UNROLL for (int i = 0; i < N; i += RUN) {
    Floats<RUN> run;
    EACH_LANE(RUN) run.at[lane] = x.at[i + lane];
    store<RUN>(to + i, run);
  }
}

template <int CHANNELS, int PITCH, class T, class Value, int N>
DEVICE void write(T *tensor, u32 i, const Pack<Value, N> &x) {
  if (CHANNELS == PITCH || CHANNELS % N == 0) {
    write_together(tensor + place<CHANNELS, PITCH>(i), x);
  } else {
    EACH_LANE(N) write_together(tensor + place<CHANNELS, PITCH>(i + lane), Pack<Value, 1>{{x.at[lane]}});
  }
}

// ---- Moves

// Each gives the position that `i` reads on a padded axis of `size`; only the first can leave it outside.
DEVICE u32 pad_constant(int i, int) { return i; }
DEVICE u32 pad_edge(int i, int size) { return i < 0 ? 0 : i < size ? i : size - 1; }
DEVICE u32 pad_reflect(int i, int size) { return i < 0 ? -i : i < size ? i : size - 2 - (i - size); }
DEVICE u32 pad_symmetric(int i, int size) { return i < 0 ? -1 - i : i < size ? i : size - 1 - (i - size); }

// As in graph/resize.h.
struct ResizeTaps {
  int low, high;
  float weight;
};

// It must round at each step as that file's function does, so nothing may be fused.
template <bool NEAREST, bool ALIGNED, bool CENTRED>
DEVICE ResizeTaps resize_taps(int from, int to, u32 index) {
  const auto clip = [=](float position) { return min(max((int)position, 0), from - 1); };
  const int fewer = ALIGNED && to > 1;
  float position =
      __fmul_rn((float)index + (CENTRED ? 0.5f : 0), __fdiv_rn((float)(from - fewer), (float)(to - fewer)));
  if (NEAREST) return {clip(ALIGNED ? roundf(position) : floorf(position))};
  if (CENTRED) position = __fadd_rn(position, -0.5f);
  return {clip(floorf(position)), clip(ceilf(position)), position - floorf(position)};
}

template <int N>
DEVICE Pack<float, N> blend(Pack<float, N> low, const Pack<float, N> &high, float weight) {
  EACH_LANE(N) low.at[lane] += weight == 0 ? 0 : (high.at[lane] - low.at[lane]) * weight;
  return low;
}

template <class S, class A>
DEVICE void run_elements(const A &a) {
  const u32 thread = thread_number<S>(a), i = thread * S::WIDTH;
  wait_for_inputs();
  if (thread < S::count(a))
    S::epilogue(a, S::WHOLE_ROWS ? i : i / S::span(a) * S::row(a) + S::start(a) + i % S::span(a));
}

// Binds a count. Every thread evaluates all the sizes that depend on it, and then makes one slot of their table, since
// finding a multiplier takes longer than all the rest.
#pragma once
#include "general.cuh"

// One op of a size expression, which rounds its operands and its result to Real.
template <class Real, class Formula>
DEVICE double apply(double x, double y, double z, Formula formula) {
  return (Real)formula((Real)x, (Real)y, (Real)z);
}

// As size_argument in executable/binding.c.
struct SizeSlot {
  double value;
  bool is_real;

  DEVICE u64 bits() const {
    if (is_real) return (u64)__double_as_longlong(value);
    const u32 size = (u32)saturated<long long>(value);
    return size | (size ? (((1ull << Size{(int)size}.shift()) - size) << 32) / size + 1 : 0) << 32;
  }
};

template <class S, class A>
DEVICE void run_bind_count(const A &a) {
  const u32 slot = blockIdx.x * S::THREADS + threadIdx.x;
  wait_for_inputs();
  const auto given = S::x(a, 0);
  S::bind(a, given.at[0], slot);
  if (slot == 0) S::epilogue(a, 0, given);
}

// Sizes that a kernel learns only as it runs. Generated code gives a size as an int where it is fixed, and as a Size
// where it is free, so a kernel that is written for both folds to the same instructions as if it had constants.
#pragma once
#include "ptx.cuh"

// It divides by a multiplication and a shift, as in Granlund and Montgomery's method. executable/binding.c finds the
// multiplier for the host's sizes.
struct alignas(8) Size {
  int value;
  u32 multiplier;
  DEVICE operator int() const { return value; }
  DEVICE int shift() const { return (32 - __clz((int)((u32)value - 1))) % 32; }
};

// The dividend must be from 0 to 2^31. Dividing by zero gives any number.
template <class T>
DEVICE T operator/(T dividend, Size by) {
  return (T)((__umulhi((u32)dividend, by.multiplier) + (u32)dividend) >> by.shift());
}
template <class T>
DEVICE T operator%(T dividend, Size by) {
  return (T)((u32)dividend - (u32)(dividend / by) * (u32)by.value);
}

// The host passes a size by value. One that depends on a count lies in device memory, where an earlier kernel wrote it.
// That kernel has ended before any later one starts, so its sizes may be read before wait_for_inputs, like weights.
template <class T>
DEVICE T value_of(T size) {
  return size;
}
DEVICE double value_of(const double *real) { return __longlong_as_double((long long)load_constant((const u64 *)real)); }
DEVICE Size value_of(const Size *size) {
  const u64 bits = load_constant((const u64 *)size);
  return {(int)bits, (u32)(bits >> 32)};
}

// These are for tests that only a fixed size lets the compiler drop.
DEVICE bool is_fixed(int) { return true; }
DEVICE bool is_fixed(Size) { return false; }
template <class T>
DEVICE bool always_divides(int divisor, T size) {
  return is_fixed(size) && (int)size % divisor == 0;
}

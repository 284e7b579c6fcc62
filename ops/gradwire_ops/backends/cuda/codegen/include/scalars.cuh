// Scalar types, conversions, and the ways of combining two values. Half types travel as u16.
#pragma once
#include <float16.cuh>

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

template <class To, class From> __device__ inline To bit_cast(From value) {
  static_assert(sizeof(To) == sizeof(From), "sizes differ");
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

template <class T> __device__ inline T smaller(T a, T b) { return b < a ? b : a; }

__device__ inline i64 divide_up(i64 a, i64 b) { return (a + b - 1) / b; }

__device__ inline float from_bfloat16(u16 bits) { return bit_cast<float>(u32(bits) << 16); }

__device__ inline u16 to_bfloat16(float value) {
  const u32 bits = bit_cast<u32>(value);
  return value != value ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

struct Sum {
  // Integers wrap, which C promises only of unsigned ones.
  template <class T> __device__ static T of(T a, T b) { return T(u64(a) + u64(b)); }
  __device__ static double of(double a, double b) { return a + b; }
};

// NaN wins both of these, from either side.
struct Max {
  template <class T> __device__ static T of(T a, T b) { return a < b || b != b ? b : a; }
};

struct Min {
  template <class T> __device__ static T of(T a, T b) { return b < a || b != b ? b : a; }
};

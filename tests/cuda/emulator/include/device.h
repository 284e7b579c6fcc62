// As much of CUDA C as the kernels use, for g++. It includes nothing, to compile quickly.
#pragma once

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)
#define __builtin_assume(condition)
#define memcpy __builtin_memcpy

struct Index {
  unsigned x;
};

extern "C" {
extern Index threadIdx, blockIdx;
void __syncthreads();
unsigned long long exchange_in_warp(unsigned mask, unsigned long long bits, int apart);

#define UNARY(name) double name(double); float name##f(float);
#define BINARY(name) double name(double, double); float name##f(float, float);
UNARY(fabs) UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(erf) UNARY(erfc)
UNARY(exp) UNARY(exp2) UNARY(cbrt) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(log2) UNARY(log10)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(pow) BINARY(atan2) BINARY(hypot) BINARY(fmod) BINARY(copysign)
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int apart) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = exchange_in_warp(mask, bits, apart);
  memcpy(&value, &bits, sizeof value);
  return value;
}

template <class Parameter> void call_with(void (*kernel)(Parameter), const void* words) {
  kernel(*static_cast<const Parameter*>(words));
}

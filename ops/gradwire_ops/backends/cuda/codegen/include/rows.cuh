// Totals of a row that a team of SIZE neighbouring threads holds. Every member gets the same bits.
#pragma once
#include <loops.cuh>
#include <prefetch.cuh>

// The total within each warp. A larger team leaves those in `cells`, one for each warp.
template <class Combine, int SIZE, class T> __device__ inline T post(T value, T* cells) {
#pragma unroll
  for (int apart = (SIZE < WARP ? SIZE : WARP) / 2; apart; apart /= 2) {
    const T other = __shfl_xor_sync(0xFFFFFFFF, +value, apart);
    // Both threads combine in one order, which decides between 0 and -0.
    const bool is_later = threadIdx.x & apart;
    value = Combine::of(is_later ? other : value, is_later ? value : other);
  }
  if (SIZE > WARP && threadIdx.x % WARP == 0) cells[threadIdx.x / WARP] = value;
  return value;
}

// The team's total, given what `post` returned. A barrier must lie between the two.
template <class Combine, int SIZE, class T> __device__ inline T collect(T value, const T* cells) {
  if (SIZE <= WARP) return value;
  const T* own = cells + threadIdx.x / SIZE * (SIZE / WARP);
  value = own[0];
#pragma unroll
  for (int warp = 1; warp < SIZE / WARP; ++warp) value = Combine::of(value, own[warp]);
  return value;
}

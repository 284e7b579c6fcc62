// What generated kernels are made of: arguments, packed accesses, and sums across threads.
#pragma once
#include <scalars.cuh>

constexpr int WARP = 32;

// A kernel's one parameter. THREADS, the size of every block, is given to the compiler.
template <int N> struct Words {
  i64 at[N];
  __device__ i64 operator[](int n) const { return at[n]; }
};

template <class T> __device__ inline T* pointer(i64 address) {
  T* place = reinterpret_cast<T*>(address);
  __builtin_assume(__isGlobal(place));
  return place;
}

__device__ inline i64 thread_number() { return i64(blockIdx.x) * THREADS + threadIdx.x; }

// Takes the last coordinate off a row-major index.
__device__ inline i64 peel(i64& index, i64 extent) {
  const i64 rest = u64(index) / u64(extent), last = index - rest * extent;
  index = rest;
  return last;
}

// Consecutive elements, aligned so that they move in one access.
template <class T, int N> struct alignas(sizeof(T) * N) Pack {
  T at[N];

  __device__ void load(const T* from) { *this = *reinterpret_cast<const Pack*>(from); }
  __device__ void store(T* to) const { *reinterpret_cast<Pack*>(to) = *this; }

  // Lanes past `count` repeat the last real one, so whatever they go on to read exists.
  __device__ void load_first(const T* from, int count) {
#pragma unroll
    for (int lane = 0; lane < N; ++lane) at[lane] = from[smaller(lane, count - 1)];
  }

  __device__ void store_first(T* to, int count, i64 stride) const {
#pragma unroll
    for (int lane = 0; lane < N; ++lane)
      if (lane < count) to[lane * stride] = at[lane];
  }
};

// A block is cut into teams of `size` threads that are `gap` apart; both are powers of two.
// Each team works on one item, and the teams of all blocks are numbered in turn.
struct Team {
  int size, gap, member;
  i64 item;

  __device__ Team(i64 block, int size, int gap) : size(size), gap(gap) {
    const int thread = threadIdx.x;
    member = thread / gap % size;
    item = block * (THREADS / size) + thread / (gap * size) * gap + thread % gap;
  }

  // Member 0 gets the result, combined in a fixed order. The whole block must call this.
  template <class Combine, class T> __device__ T fold(T value) const {
    __shared__ T cells[THREADS];
    for (int apart = gap * size / 2; apart >= gap; apart /= 2) {
      T other;
      if (apart < WARP) {
        other = __shfl_xor_sync(0xFFFFFFFF, +value, apart);
      } else {
        cells[threadIdx.x] = value;
        __syncthreads();
        other = cells[threadIdx.x ^ apart];
        __syncthreads();
      }
      value = Combine::of(value, other);
    }
    return value;
  }
};

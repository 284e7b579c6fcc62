// One pass of a stable radix sort of row ids, which start at -1. A thread takes one chunk.
#pragma once
#include <loops.cuh>

constexpr int DIGITS = 16;
constexpr i64 SORT_CHUNK = 64;

// `counts` is [DIGITS, chunks]. With no `order`, the entries are still where they began.
struct SortArguments {
  i64 ids, entries, chunks, shift, counts, order, sorted_ids, sorted_order;
};

template <class Id> __device__ inline int digit_of(Id id, i64 shift) {
  return (i64(id) + 1) >> shift & (DIGITS - 1);
}

template <class Id> __device__ inline void count_digits(const SortArguments& a) {
  // Shared only because registers cannot be indexed: each thread keeps to its own column.
  __shared__ int counts[DIGITS][THREADS];
  const i64 chunk = thread_number(), first = chunk * SORT_CHUNK;
  if (chunk >= a.chunks) return;
  for (int digit = 0; digit < DIGITS; ++digit) counts[digit][threadIdx.x] = 0;
  for (i64 at = first; at < smaller(first + SORT_CHUNK, a.entries); ++at)
    ++counts[digit_of(pointer<const Id>(a.ids)[at], a.shift)][threadIdx.x];
  for (int digit = 0; digit < DIGITS; ++digit)
    pointer<i64>(a.counts)[digit * a.chunks + chunk] = counts[digit][threadIdx.x];
}

// Here `counts` holds running sums, so each is where a chunk's share of a digit ends.
template <class Id> __device__ inline void place_by_digit(const SortArguments& a) {
  __shared__ i64 ends[DIGITS][THREADS];
  const i64 chunk = thread_number(), first = chunk * SORT_CHUNK;
  if (chunk >= a.chunks) return;
  for (int digit = 0; digit < DIGITS; ++digit)
    ends[digit][threadIdx.x] = pointer<const i64>(a.counts)[digit * a.chunks + chunk];
  for (i64 at = smaller(first + SORT_CHUNK, a.entries) - 1; at >= first; --at) {
    const Id id = pointer<const Id>(a.ids)[at];
    const i64 place = --ends[digit_of(id, a.shift)][threadIdx.x];
    pointer<Id>(a.sorted_ids)[place] = id;
    pointer<i64>(a.sorted_order)[place] = a.order ? pointer<const i64>(a.order)[at] : at;
  }
}

// Running sums along the middle axis of [outer, length, inner]. A thread takes one chunk of it.
#pragma once
#include <loops.cuh>

// `carries`, if given, holds the running sums of whole chunks, as [outer, chunks, inner].
struct ScanArguments {
  i64 output, items, values, length, inner, chunk_length, chunks, carries;
};

struct Chunk {
  i64 number, start, count;

  __device__ Chunk(const ScanArguments& a, i64 item) {
    const i64 column = peel(item, a.inner);
    number = peel(item, a.chunks);
    const i64 first = number * a.chunk_length;
    start = (item * a.length + first) * a.inner + column;
    count = smaller(a.chunk_length, a.length - first);
  }
};

template <class Combine, class T, class Total>
__device__ inline void sum_chunks(const ScanArguments& a) {
  const i64 item = thread_number();
  if (item >= a.items) return;
  const Chunk chunk(a, item);
  const T* values = pointer<const T>(a.values) + chunk.start;
  Total total = values[0];
  for (i64 at = 1; at < chunk.count; ++at) total = Combine::of(total, Total(values[at * a.inner]));
  pointer<Total>(a.output)[item] = total;
}

template <class Combine, class T, class Total>
__device__ inline void scan_chunks(const ScanArguments& a) {
  const i64 item = thread_number();
  if (item >= a.items) return;
  const Chunk chunk(a, item);
  const T* __restrict__ values = pointer<const T>(a.values) + chunk.start;
  T* __restrict__ output = pointer<T>(a.output) + chunk.start;
  // Starting from the first value, not from 0, keeps the sign of a leading -0.
  Total total = values[0];
  if (chunk.number) total = Combine::of(pointer<const Total>(a.carries)[item - a.inner], total);
  output[0] = T(total);
  for (i64 at = 1; at < chunk.count; ++at) {
    total = Combine::of(total, Total(values[at * a.inner]));
    output[at * a.inner] = T(total);
  }
}

// Starts to bring memory into the cache that all blocks share. It holds no register meanwhile.
#pragma once

__device__ inline void prefetch(const void* place) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(place));
}

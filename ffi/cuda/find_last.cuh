// A search in which many threads probe at once.
#pragma once

#include "cuda/launch.cuh"

namespace jax_tiles::gpu {

// The last of `count` rising keys that is at most `target`, as the first is. A whole block
// searches, or each warp if Threads is 32. That takes one trip to memory for each factor of
// Threads.
template <int Threads, class Int, class Key>
__device__ __forceinline__ int find_last(int count, Int target, Key key) {
  int first = 0;
  JAX_TILES_ROLLED
  while (count > 1) {
    const int step = (count + Threads - 1) / Threads, probe = threadIdx.x % Threads * step;
    const bool passes = probe < count && key(first + probe) <= target;
    const int passed =
        Threads == 32 ? __popc(__ballot_sync(kAllLanes, passes)) : __syncthreads_count(passes);
    first += (passed - 1) * step;
    count = min_of(step, count - (passed - 1) * step);
  }
  return first;
}

}  // namespace jax_tiles::gpu

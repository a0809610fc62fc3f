// A block's copy of equal runs: each thread describes one, and then all move them together.
#pragma once

#include "jax_tiles/copy.cuh"
#include "paths/runs.h"
#include "paths/tuning.h"

namespace jax_tiles::gpu {

// Four blocks a multiprocessor keep 64 KiB in flight, and allow 64 registers a thread.
inline constexpr int kCopyBlocksPerProcessor = 4;

__device__ __forceinline__ Threads copy_threads() {
  return {static_cast<int>(threadIdx.x), kCopyThreads};
}

// `run` is this thread's, if it is one of the first `count`. Synchronize before calling again.
template <int Grain, bool Streaming = false>
__device__ __forceinline__ void copy_runs(std::byte* dst, Source src, Fill fill,
                                          const Divider32& slots, int count, const Run& run) {
  __shared__ Run runs[kCopyThreads];
  if (threadIdx.x < count) runs[threadIdx.x] = run;
  __syncthreads();  // Threads move runs that others described.
  copy_slots<Grain, Streaming>(copy_threads(), dst, src, fill, count * slots.value(),
                               [&](int index) {
                                 const auto [number, slot] = slots.split(index);
                                 return slot_of<Grain>(dst, runs[number], slot);
                               });
}

}  // namespace jax_tiles::gpu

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

// A block's runs.
template <class Int>
struct BlockRuns {
  Int first;
  int count;

  __device__ __forceinline__ bool has_own() const { return threadIdx.x < count; }
  __device__ __forceinline__ Int own() const { return first + static_cast<int>(threadIdx.x); }
  __device__ __forceinline__ Range<Int> numbers() const { return {first, first + count}; }
};

template <class Int>
__device__ __forceinline__ BlockRuns<Int> block_runs(const RunTiling& tiling, Int block) {
  const Int first = block * tiling.runs_per_block;
  return {first, static_cast<int>(
                     min_of<Int>(tiling.runs_per_block, static_cast<Int>(tiling.runs) - first))};
}

// `run` is this thread's, or empty if it is not one of the first `count`. If all turn out to be
// aligned, they move as whole vectors on both sides. Synchronize before calling again.
template <int Grain, int Loads>
__device__ __forceinline__ void copy_runs(std::byte* dst, Source src, Fill fill,
                                          const RunTiling& tiling, int count, const Run& run) {
  __shared__ Run runs[kCopyThreads];
  if (threadIdx.x < count) runs[threadIdx.x] = run;
  const auto move = [&](auto grain, const Divider32& slots) {
    constexpr int kGrain = decltype(grain)::value;
    copy_slots<kGrain, Loads>(copy_threads(), dst, src, fill, count * slots.value(),
                              [&](int index) {
                                const auto [number, slot] = slots.split(index);
                                return slot_of<kGrain>(dst, runs[number], slot);
                              });
  };
  const bool unaligned =
      Grain < 16 && common_alignment(address_of(dst) + run.dst, address_of(src.data) + run.src,
                                     run.size, run.begin, run.end) < 16;
  // The barrier lets threads move runs that others described.
  if (__syncthreads_or(unaligned) && Grain < 16) {
    move(std::integral_constant<int, Grain>{}, tiling.slots);
  } else {
    move(std::integral_constant<int, 16>{}, tiling.aligned_slots);
  }
}

}  // namespace jax_tiles::gpu

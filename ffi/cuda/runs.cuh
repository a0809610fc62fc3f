// A block's copy of equal runs: each thread describes one, and then all move them together.
#pragma once

#include "cuda/launch.cuh"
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

// Where the next lane's run carries on from this one in `dst`, this one takes over the vector that
// they share. Writing it in two parts would cost up to a fifth of the copy's time.
__device__ __forceinline__ Run join_neighbours(const std::byte* dst, const Run& run) {
  const int lane = threadIdx.x % 32;
  const bool whole = run.size >= kVectorBytes && run.end - run.begin == run.size;
  const int64_t next_dst = __shfl_down_sync(kAllLanes, whole ? run.dst : -1, 1);
  const int64_t jump = __shfl_down_sync(kAllLanes, run.src, 1) - (run.src + run.size);
  const bool joins =
      whole && lane < 31 && next_dst == run.dst + run.size && jump == static_cast<int>(jump);
  const bool is_joined = __ballot_sync(kAllLanes, joins) << 1 >> lane & 1;
  const auto to_next_vector = [&](int64_t at) {
    return static_cast<int>(-(address_of(dst) + at) % kVectorBytes);
  };
  const int lent = is_joined ? to_next_vector(run.dst) : 0,
            taken = joins ? to_next_vector(next_dst) : 0;
  return {run.dst + lent, run.src + lent,         run.size + taken - lent,
          run.begin,      run.end + taken - lent, {static_cast<int>(jump) | taken / 4}};
}

// A block's table has a place for the run of each of the first `count` threads.
struct AllRuns {
  int count;

  __device__ __forceinline__ int place(const Run&) const {
    const int thread = threadIdx.x;
    return thread < count ? thread : -1;
  }
};

// It has only the runs that are not empty, so that no thread idles over the others. `count` is in
// shared memory, and starts at zero.
struct LiveRuns {
  int& count;

  __device__ __forceinline__ int place(const Run& run) const {
    const unsigned lane = threadIdx.x % 32, live = __ballot_sync(kAllLanes, run.size > 0);
    const int first = lane == 0 && live ? atomicAdd(&count, __popc(live)) : 0;
    const int own = __shfl_sync(kAllLanes, first, 0) + __popc(live & ((1u << lane) - 1));
    return run.size > 0 ? own : -1;
  }
};

// `run` is this thread's, and may be empty. If all turn out to be aligned, they move as whole
// vectors on both sides. Synchronize before calling again.
template <int Grain, int Loads, bool Joins = false, class Listed>
__device__ __forceinline__ void copy_runs(std::byte* dst, Source src, Fill fill,
                                          const RunTiling& tiling, Listed listed, const Run& run) {
  __shared__ Run runs[kCopyThreads];
  const int place = listed.place(run);
  if (!Joins && place >= 0) runs[place] = run;
  if (Joins && __any_sync(kAllLanes, place >= 0)) {
    const Run joined = join_neighbours(dst, run);
    if (place >= 0) runs[place] = joined;
  }
  const auto move = [&](auto grain, const Divider32& slots) {
    constexpr int kGrain = decltype(grain)::value;
    copy_slots<kGrain, Loads>(copy_threads(), dst, src, fill, listed.count * slots.value(),
                              [&](int index) {
                                const auto [number, slot] = slots.split(index);
                                Slot own = slot_of<kGrain>(dst, runs[number], slot);
                                if (Joins) own.loan = own.run.loan;
                                return own;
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

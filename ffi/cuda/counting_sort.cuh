// A block's counting sort, in shared memory.
#pragma once

#include <cub/block/block_scan.cuh>

#include "cuda/launch.cuh"

namespace jax_tiles::gpu {

template <int Threads, class Visit>
__device__ __forceinline__ void for_share_of(int count, Visit visit) {
  JAX_TILES_ROLLED
  for (int i = threadIdx.x; i < count; i += Threads) visit(i);
}

// Turns `values[0, count)` into the sums before each, and returns the total.
template <int Threads>
__device__ __forceinline__ int scan_in_place(int* values, int count) {
  using Scan = cub::BlockScan<int, Threads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage storage;
  // An odd share keeps the threads in different banks.
  const int each = (count + Threads - 1) / unsigned{Threads} | (count > 2 * Threads);
  const int begin = threadIdx.x * each, end = min_of(begin + each, count);
  int sum = 0, total;
  __syncthreads();  // Others wrote the values.
  JAX_TILES_ROLLED
  for (int i = begin; i < end; ++i) sum += values[i];
  Scan(storage).ExclusiveSum(sum, sum, total);
  JAX_TILES_ROLLED
  for (int i = begin; i < end; ++i) {
    const int value = values[i];
    values[i] = sum;
    sum += value;
  }
  __syncthreads();  // Others read the sums.
  return total;
}

// Takes the next slot of `key`, or none if that is -1. The first `active` threads have keys. If
// `stable`, those with equal keys get slots in their own order.
template <int Threads>
__device__ __forceinline__ int take_slot(int* next, int key, int active, bool stable) {
  if (!stable) {
    __syncthreads();  // Rounds stay in order, which bounds the disorder.
    return key < 0 ? 0 : atomicAdd(&next[key], 1);
  }
  const int lane = threadIdx.x % 32;
  const unsigned peers = __match_any_sync(kAllLanes, key), earlier = peers & ((1u << lane) - 1);
  const int own_turn = key >= 0 && earlier == 0 ? static_cast<int>(threadIdx.x) - lane : -1;
  int slot = 0;
  JAX_TILES_ROLLED
  for (int turn = 0; turn < min_of(active, Threads); turn += 32) {
    __syncthreads();  // Warps take their slots in turn.
    if (turn == own_turn) slot = atomicAdd(&next[key], __popc(peers));
  }
  return __shfl_sync(kAllLanes, slot, __ffs(peers) - 1) + __popc(earlier);
}

// Sorts `entry_at(0)` to `entry_at(count - 1)` by their `key`, in rounds of one entry a thread.
// Reports each key's slots, and then where each entry goes. `next` has a word for each key and one
// more. A thread keeps Held entries in registers, and finds any others twice.
template <int Threads, int Held, class EntryAt, class OnKey, class OnEntry>
__device__ __forceinline__ void sort_entries(bool stable, int count, int keys, int* next,
                                             EntryAt entry_at, OnKey on_key, OnEntry on_entry) {
  const int thread = threadIdx.x;
  decltype(entry_at(0)) held[Held];
#pragma unroll
  for (int i = 0; i < Held; ++i) {
    if (i * Threads + thread < count) held[i] = entry_at(i * Threads + thread);
  }
  const auto for_each_round = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < Held; ++i) {
      if (i * Threads < count) visit(held[i], count - i * Threads);
    }
    JAX_TILES_ROLLED
    for (int first = Held * Threads; first < count; first += Threads) {
      visit(entry_at(min_of(first + thread, count - 1)), count - first);
    }
  };

  for_share_of<Threads>(keys + 1, [&](int key) { next[key] = 0; });
  __syncthreads();  // The counts are zero before anyone adds to them.
  for_each_round([&](const auto& entry, int active) {
    if (thread < active) atomicAdd(&next[entry.key], 1);
  });
  scan_in_place<Threads>(next, keys + 1);
  for_share_of<Threads>(keys, [&](int key) { on_key(key, Range<int>{next[key], next[key + 1]}); });
  for_each_round([&](const auto& entry, int active) {
    const int slot = take_slot<Threads>(next, thread < active ? entry.key : -1, active, stable);
    if (thread < active) on_entry(entry, slot);
  });
}

// Words that are written in any order, and reach global memory in order if they fit in shared
// memory. Scattered stores of single words would take most of a sort's time.
template <int Threads>
struct Staged {
  int32_t *global, *words;
  int count;  // to flush

  __device__ __forceinline__ Staged(int32_t* global, int64_t count, int32_t* stage, int room)
      : global(global), words(count <= room ? stage : global), count(count <= room ? count : 0) {}

  __device__ __forceinline__ void flush(const int32_t* stage) const {
    __syncthreads();  // Others wrote the words.
    for_share_of<Threads>(count, [&](int i) { global[i] = stage[i]; });
  }
};

}  // namespace jax_tiles::gpu

// Sorts tiles by bucket, in at most two short kernels.
//
// Buckets are divided into as many groups as there are blocks. First each block sorts a slice of
// the tiles by group. Then each collects one group from all slices, and sorts it by bucket. No step
// needs zeroed memory or global atomics, which would each take a launch of their own.
#include <cub/block/block_scan.cuh>

#include "cuda/launch.cuh"
#include "paths/boxes.h"
#include "paths/tuning.h"

namespace jax_tiles::gpu {
namespace {

constexpr int kThreads = 512;
// A thread keeps this many entries in registers, and finds any others twice.
constexpr int kHeld = 4;
static_assert(2 * kThreads <= kPlanDisorder, "Each of two sorts may shuffle a round.");
using BlockScan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

struct alignas(8) Entry {
  int bucket, number;
};

template <int Rank>
struct Planning {
  Divider32 groups;  // and slices
  Divider32 group_buckets;
  int slice_tiles;
  int stage_words;
  bool stable, certifies;
  int32_t* words;
  Plan<Rank> plan;
  Boxes<Rank> boxes;
};

// One batch item's plan. After the table come the entries by slice and group, and then the place
// where each group starts in each slice.
struct Workspace {
  int32_t *records, *bucket_starts, *disjoint;
  Entry* entries;
  int32_t* group_starts;

  template <int Rank>
  __device__ __forceinline__ Workspace(const Planning<Rank>& planning, int item)
      : records(planning.words + item * planning.plan.item_words),
        bucket_starts(records + planning.plan.record_words),
        disjoint(records + planning.plan.table_words() - 1) {
    int32_t* spare = records + planning.plan.table_words();
    entries = reinterpret_cast<Entry*>(spare + address_of(spare) / 4 % 2);
    group_starts = spare + 1 + 2 * planning.boxes.count.value();
  }
};

// Turns `values[0, count)` into the sums before each, and returns the total.
__device__ __forceinline__ int scan_in_place(int* values, int count) {
  __shared__ BlockScan::TempStorage storage;
  const int each = (count + kThreads - 1) / kThreads;
  const int begin = min_of<int>(threadIdx.x * each, count), end = min_of(begin + each, count);
  int sum = 0, total;
  __syncthreads();  // Others wrote the values.
  JAX_TILES_ROLLED
  for (int i = begin; i < end; ++i) sum += values[i];
  BlockScan(storage).ExclusiveSum(sum, sum, total);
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
  for (int turn = 0; turn < min_of(active, kThreads); turn += 32) {
    __syncthreads();  // Warps take their slots in turn.
    if (turn == own_turn) slot = atomicAdd(&next[key], __popc(peers));
  }
  return __shfl_sync(kAllLanes, slot, __ffs(peers) - 1) + __popc(earlier);
}

// A block's counting sort of `entry_at(0)` to `entry_at(count - 1)`. Reports each key's slots,
// and then where each entry goes.
template <class EntryAt, class KeyOf, class OnKey, class OnEntry>
__device__ __forceinline__ void sort_entries(bool stable, int count, int keys, int* next,
                                             EntryAt entry_at, KeyOf key_of, OnKey on_key,
                                             OnEntry on_entry) {
  const int thread = threadIdx.x;
  decltype(entry_at(0)) held[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (i * kThreads + thread < count) held[i] = entry_at(i * kThreads + thread);
  }
  const auto for_each_round = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (i * kThreads < count) visit(held[i], count - i * kThreads);
    }
    JAX_TILES_ROLLED
    for (int first = kHeld * kThreads; first < count; first += kThreads) {
      visit(entry_at(min_of(first + thread, count - 1)), count - first);
    }
  };

  JAX_TILES_ROLLED
  for (int key = thread; key < keys; key += kThreads) next[key] = 0;
  __syncthreads();  // The counts are zero before anyone adds to them.
  for_each_round([&](const auto& entry, int active) {
    if (thread < active) atomicAdd(&next[key_of(entry)], 1);
  });
  scan_in_place(next, keys);
  JAX_TILES_ROLLED
  for (int key = thread; key < keys; key += kThreads)
    on_key(key, Range<int>{next[key], key + 1 < keys ? next[key + 1] : count});
  for_each_round([&](const auto& entry, int active) {
    const int slot = take_slot(next, thread < active ? key_of(entry) : -1, active, stable);
    if (thread < active) on_entry(entry, slot);
  });
}

template <int Rank>
__device__ __forceinline__ Entry entry_of(const Planning<Rank>& planning, int item, int number) {
  const TileList<Rank> list{planning.boxes, planning.plan, item};
  return {list.bucket(planning.boxes.numbered(item, number)), number};
}

// Tiles on one grid of their own size are either in the same bin or apart.
template <int Rank>
__device__ __forceinline__ bool on_one_grid(const Boxes<Rank>& boxes, const int32_t* a,
                                            const int32_t* b) {
  bool same = true;
  boxes.for_axes(0, [&](int d) {
    const int column = boxes.axis[d].column;
    if (column < 0) return;
    const int64_t apart = abs(int64_t{a[column]} - b[column]);
    same &= apart <= INT32_MAX && boxes.axis[d].tile.split(apart).remainder == 0;
  });
  return same;
}

// Words that are written in any order, and reach global memory in order if they fit in shared
// memory. Scattered stores of single words would take most of the kernel's time.
struct Staged {
  int32_t *global, *words;
  int64_t count;

  __device__ __forceinline__ Staged(int32_t* global, int64_t count, int32_t* stage, int room)
      : global(global), words(count <= room ? stage : global), count(count) {}

  __device__ __forceinline__ void flush() const {
    if (words == global) return;
    __syncthreads();  // Others wrote the words.
    JAX_TILES_ROLLED
    for (int i = threadIdx.x; i < count; i += kThreads) global[i] = words[i];
  }
};

// Sorts the entries of one group into the plan, from `first_position`.
template <int Rank, class EntryAt>
__device__ __forceinline__ void write_group(const Planning<Rank>& planning, int item, int group,
                                            int first_position, int count, EntryAt entry_at) {
  extern __shared__ int32_t stage[];
  int* next = stage + planning.stage_words;
  constexpr int kColumns = min_of(Rank, kMaxTiledAxes);
  struct Record {
    Entry entry;
    int offsets[kColumns];
  };
  const Workspace workspace(planning, item);
  const int columns = planning.boxes.columns, all_buckets = planning.plan.buckets.value();
  const int first_bucket = group * planning.group_buckets.value();
  if (group == 0 && threadIdx.x == 0)
    workspace.bucket_starts[all_buckets] = planning.boxes.count.value();
  bool disjoint = planning.certifies;
  const Staged records(workspace.records + IntFor<Rank>{first_position} * (columns + 1),
                       int64_t{count} * (columns + 1), stage, planning.stage_words);
  sort_entries(
      planning.stable, count, clamp(all_buckets - first_bucket, 0, planning.group_buckets.value()),
      next,
      [&](int i) {
        Record record{entry_at(i)};
        const int32_t* offsets = planning.boxes.numbered(item, record.entry.number).offsets;
#pragma unroll
        for (int c = 0; c < kColumns; ++c) {
          if (c < columns) record.offsets[c] = offsets[c];
        }
        if (planning.certifies)
          disjoint &=
              on_one_grid(planning.boxes, offsets, planning.boxes.numbered(item, 0).offsets);
        return record;
      },
      [&](const Record& record) { return record.entry.bucket - first_bucket; },
      [&](int key, Range<int> slots) {
        workspace.bucket_starts[first_bucket + key] = first_position + slots.begin;
        disjoint &= slots.size() <= 1;
      },
      [&](const Record& record, int slot) {
        int32_t* words = records.words + IntFor<Rank>{slot} * (columns + 1);
        words[0] = record.entry.number;
#pragma unroll
        for (int c = 0; c < kColumns; ++c) {
          if (c < columns) words[c + 1] = record.offsets[c];
        }
      });
  records.flush();
  if (__syncthreads_or(!disjoint) && threadIdx.x == 0) *workspace.disjoint = 0;
}

}  // namespace

// Few tiles are one group.
template <int Rank>
__global__ void __launch_bounds__(kThreads)
    box_plan(const __grid_constant__ Planning<Rank> planning) {
  if (threadIdx.x == 0) *Workspace(planning, blockIdx.x).disjoint = 1;
  write_group(planning, blockIdx.x, 0, 0, planning.boxes.count.value(),
              [&](int i) { return entry_of(planning, blockIdx.x, i); });
}

template <int Rank>
__global__ void __launch_bounds__(kThreads)
    box_plan_slices(const __grid_constant__ Planning<Rank> planning) {
  __shared__ int next[kMaxPlanGroups];
  __shared__ Entry stage[kHeld * kThreads];
  const auto [item, slice] = planning.groups.split(blockIdx.x);
  const Workspace workspace(planning, item);
  const int groups = planning.groups.value(), first = slice * planning.slice_tiles;
  const int count = clamp<int>(planning.boxes.count.value() - first, 0, planning.slice_tiles);
  int32_t* starts = workspace.group_starts + slice * (groups + 1);
  if (threadIdx.x == 0) starts[groups] = count;
  if (threadIdx.x == 0 && slice == 0) *workspace.disjoint = 1;  // until a group finds otherwise
  const Staged entries(&workspace.entries[first].bucket, 2 * count, &stage[0].bucket,
                       2 * kHeld * kThreads);
  sort_entries(
      planning.stable, count, groups, next,
      [&](int i) { return entry_of(planning, item, first + i); },
      [&](Entry entry) { return planning.group_buckets.divide(entry.bucket); },
      [&](int group, Range<int> slots) { starts[group] = slots.begin; },
      [&](Entry entry, int slot) { reinterpret_cast<Entry*>(entries.words)[slot] = entry; });
  entries.flush();
}

template <int Rank>
__global__ void __launch_bounds__(kThreads)
    box_plan_groups(const __grid_constant__ Planning<Rank> planning) {
  // Per slice: where the group lies in it, and how many of the group's entries come before.
  __shared__ int slice_at[kMaxPlanGroups], before[kMaxPlanGroups];
  __shared__ int earlier_groups;
  const auto [item, group] = planning.groups.split(blockIdx.x);
  const Workspace workspace(planning, item);
  const int groups = planning.groups.value();

  if (threadIdx.x == 0) earlier_groups = 0;
  __syncthreads();  // The sum is zero before anyone adds to it.
  JAX_TILES_ROLLED
  for (int slice = threadIdx.x; slice < groups; slice += kThreads) {
    const int32_t* starts = workspace.group_starts + slice * (groups + 1) + group;
    const int begin = starts[0], end = starts[1];
    atomicAdd(&earlier_groups, begin);
    slice_at[slice] = slice * planning.slice_tiles + begin;
    before[slice] = end - begin;
  }
  const int count = scan_in_place(before, groups);
  write_group(planning, item, group, earlier_groups, count, [&](int i) {
    const int slice = count_passing(groups, [&](int s) { return before[s] <= i; }) - 1;
    return workspace.entries[slice_at[slice] + i - before[slice]];
  });
}

void plan_boxes(Stream stream, const BoxJob& job, int32_t* words, PlanUse use) {
  const bool stable = use == PlanUse::kSums;
  const int64_t count = job.boxes.count.value(), items = job.batch.items;
  // The table of starts grows with the square of the groups, so they grow before they multiply.
  const int64_t few = min_of<int64_t>(ceil_div(count, kThreads / 2), stable ? 256 : 128);
  const int groups =
      count <= (stable ? 1 : kHeld) * kThreads
          ? 1
          : clamp<int64_t>(ceil_div(count, kHeld * kThreads * 5 / 8), few, kMaxPlanGroups);
  const int group_buckets = ceil_div(job.plan.buckets.value(), groups);
  // Room for twice the mean group, out of the 48 KiB that a block may have without asking.
  constexpr int kDynamicWords = 38 * 256;
  const int stage_words =
      min_of<int64_t>(2 * ceil_div(job.plan.record_words, groups), kDynamicWords - group_buckets);
  const Grid grid{items * groups, kThreads, (stage_words + group_buckets) * int64_t{sizeof(int)}};
  with_compact(job, 0, [&]<int Rank>(const BoxJobOf<Rank>& compact) {
    const Planning<Rank> planning{Divider32(groups),
                                  Divider32(group_buckets),
                                  static_cast<int>(ceil_div(count, groups)),
                                  stage_words,
                                  stable,
                                  use == PlanUse::kRivals,
                                  words,
                                  compact.plan,
                                  compact.boxes};
    if (groups == 1) return launch(stream, box_plan<Rank>, grid, planning);
    launch(stream, box_plan_slices<Rank>, {grid.blocks, kThreads}, planning);
    launch(stream, box_plan_groups<Rank>, grid, planning);
  });
}

}  // namespace jax_tiles::gpu

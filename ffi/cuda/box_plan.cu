// Sorts tiles by bucket, keeping their order within each, in at most two short kernels.
//
// Buckets are divided into as many groups as there are blocks. First each block sorts a slice of
// the tiles by group. Then each collects one group from all slices, and sorts it by bucket. No step
// needs zeroed memory or global atomics. A general radix sort takes several times as long at these
// sizes.
#include <cub/block/block_scan.cuh>

#include "cuda/launch.cuh"
#include "paths/boxes.h"
#include "paths/tuning.h"

namespace jax_tiles::gpu {
namespace {

constexpr int kThreads = 512;
using BlockScan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

struct Grouping {
  Divider32 groups;  // and slices
  Divider32 group_buckets;
  int slice_tiles;
  bool stable;
};

struct Entry {
  int bucket, number;
};

// One batch item's plan. After the table come the entries by slice and group, and then the place
// where each group starts in each slice.
struct Workspace {
  int32_t *records, *bucket_starts, *buckets, *numbers, *group_starts;

  __device__ Workspace(const Boxes& boxes, int32_t* plan, int item)
      : records(plan + item * boxes.plan_words),
        bucket_starts(records + boxes.record_words()),
        buckets(records + boxes.table_words()),
        numbers(buckets + boxes.count.value()),
        group_starts(numbers + boxes.count.value()) {}
};

// Turns `values[0, count)` into the sums before each, and returns the total.
__device__ __forceinline__ int scan_in_place(int* values, int count) {
  __shared__ BlockScan::TempStorage storage;
  const int each = (count + kThreads - 1) / kThreads;
  const int begin = min_of<int>(threadIdx.x * each, count), end = min_of(begin + each, count);
  int sum = 0, total;
  __syncthreads();  // Others wrote the values.
  for (int i = begin; i < end; ++i) sum += values[i];
  BlockScan(storage).ExclusiveSum(sum, sum, total);
  for (int i = begin; i < end; ++i) {
    const int value = values[i];
    values[i] = sum;
    sum += value;
  }
  __syncthreads();  // Others read the sums.
  return total;
}

// A block's stable counting sort of `entry_at(0)` to `entry_at(count - 1)`. Reports where each key
// starts, and then where each entry goes.
template <class EntryAt, class KeyOf, class OnKey, class OnEntry>
__device__ __forceinline__ void sort_entries(bool stable, int count, int keys, int* next,
                                             EntryAt entry_at, KeyOf key_of, OnKey on_key,
                                             OnEntry on_entry) {
  const int thread = threadIdx.x;
  const Entry first = thread < count ? entry_at(thread) : Entry{};
  const auto entry = [&](int i) { return i == thread ? first : entry_at(i); };
  for (int key = thread; key < keys; key += kThreads) next[key] = 0;
  __syncthreads();  // The counts are zero before anyone adds to them.
  for (int i = thread; i < count; i += kThreads) atomicAdd(&next[key_of(entry(i))], 1);
  scan_in_place(next, keys);
  for (int key = thread; key < keys; key += kThreads) on_key(key, next[key]);

  const unsigned lanes_before = (1u << thread % 32) - 1;
  for (int round = 0; round < count; round += kThreads) {
    const bool active = round + thread < count;
    const Entry own = active ? entry(round + thread) : Entry{};
    const int key = active ? key_of(own) : -1;
    int slot = 0;
    if (!stable) {
      __syncthreads();
      if (active) on_entry(own, atomicAdd(&next[key], 1));
      continue;
    }
    const unsigned peers = __match_any_sync(kAllLanes, key);
    const bool leads = active && (peers & lanes_before) == 0;
    for (int warp = 0; warp < min_of(kThreads, count - round); warp += 32) {
      __syncthreads();  // Warps take their slots in turn, which keeps the order.
      if (leads && warp == thread - thread % 32) {
        slot = next[key];
        next[key] = slot + __popc(peers);
      }
    }
    slot = __shfl_sync(kAllLanes, slot, __ffs(peers) - 1) + __popc(peers & lanes_before);
    if (active) on_entry(own, slot);
  }
}

}  // namespace

__global__ void __launch_bounds__(kThreads)
    box_plan_slices(Grouping grouping, int32_t* plan, const __grid_constant__ Boxes boxes) {
  __shared__ int next[kMaxPlanGroups];
  const auto [item, slice] = grouping.groups.split(blockIdx.x);
  const Workspace workspace(boxes, plan, item);
  const TileList list = boxes.list(item);
  const int groups = grouping.groups.value(), first = slice * grouping.slice_tiles;
  const int count = clamp<int>(boxes.count.value() - first, 0, grouping.slice_tiles);
  int32_t* starts = workspace.group_starts + slice * (groups + 1);
  if (threadIdx.x == 0) starts[groups] = count;
  sort_entries(
      grouping.stable, count, groups, next,
      [&](int i) { return Entry{boxes.bucket(list.numbered(first + i)), first + i}; },
      [&](Entry entry) { return grouping.group_buckets.divide(entry.bucket); },
      [&](int group, int start) { starts[group] = start; },
      [&](Entry entry, int slot) {
        workspace.buckets[first + slot] = entry.bucket;
        workspace.numbers[first + slot] = entry.number;
      });
}

__global__ void __launch_bounds__(kThreads)
    box_plan_groups(Grouping grouping, int32_t* plan, const __grid_constant__ Boxes boxes) {
  extern __shared__ int next[];
  // Per slice: where the group lies in it, and how many of the group's entries come before.
  __shared__ int slice_at[kMaxPlanGroups], before[kMaxPlanGroups];
  __shared__ int earlier_groups;
  const auto [item, group] = grouping.groups.split(blockIdx.x);
  const Workspace workspace(boxes, plan, item);
  const TileList list = boxes.list(item);
  const int groups = grouping.groups.value();

  int count = boxes.count.value(), first_position = 0;
  if (groups > 1) {
    if (threadIdx.x == 0) earlier_groups = 0;
    int earlier = 0;
    for (int slice = threadIdx.x; slice < groups; slice += kThreads) {
      const int32_t* starts = workspace.group_starts + slice * (groups + 1) + group;
      earlier += starts[0];
      slice_at[slice] = slice * grouping.slice_tiles + starts[0];
      before[slice] = starts[1] - starts[0];
    }
    __syncthreads();  // The sum is zero before anyone adds to it.
    if (earlier > 0) atomicAdd(&earlier_groups, earlier);
    count = scan_in_place(before, groups);
    first_position = earlier_groups;
  }

  const int first_bucket = group * grouping.group_buckets.value();
  const int buckets =
      clamp<int>(boxes.buckets.value() - first_bucket, 0, grouping.group_buckets.value());
  if (group == 0 && threadIdx.x == 0) {
    workspace.bucket_starts[boxes.buckets.value()] = boxes.count.value();
  }
  sort_entries(
      grouping.stable, count, buckets, next,
      [&](int i) {
        if (groups == 1) return Entry{boxes.bucket(list.numbered(i)), i};
        const int slice = count_passing(groups, [&](int s) { return before[s] <= i; }) - 1;
        const int at = slice_at[slice] + i - before[slice];
        return Entry{workspace.buckets[at], workspace.numbers[at]};
      },
      [&](Entry entry) { return entry.bucket - first_bucket; },
      [&](int key, int start) {
        workspace.bucket_starts[first_bucket + key] = first_position + start;
      },
      [&](Entry entry, int slot) {
        int32_t* record = workspace.records + int64_t{first_position + slot} * (boxes.rank + 1);
        const int32_t* offsets = list.numbered(entry.number).offsets;
        record[0] = entry.number;
        JAX_TILES_ROLLED
        for (int column = 0; column < boxes.rank; ++column) record[column + 1] = offsets[column];
      });
}

void plan_boxes(Stream stream, const Boxes& boxes, int64_t items, int32_t* plan) {
  const int64_t count = boxes.count.value();
  const int groups = count <= tune("JT_ONE_BLOCK", 1024)
                         ? 1
                         : min_of<int64_t>(ceil_div(count, kThreads), kMaxPlanGroups);
  const int group_buckets = ceil_div(boxes.buckets.value(), groups);
  const Grouping grouping{Divider32(groups), Divider32(group_buckets),
                          static_cast<int>(ceil_div(count, groups)), tune("JT_STABLE", 1) != 0};
  if (groups > 1)
    launch(stream, box_plan_slices, {items * groups, kThreads}, grouping, plan, boxes);
  launch(stream, box_plan_groups, {items * groups, kThreads, group_buckets * int64_t{sizeof(int)}},
         grouping, plan, boxes);
}

}  // namespace jax_tiles::gpu

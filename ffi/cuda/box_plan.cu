// Sorts many tiles by bucket, in two short kernels.
//
// Buckets are divided into groups. First each block sorts a slice of the tiles by group. Then each
// collects one group from all slices, and sorts it by bucket. No step needs zeroed memory or global
// atomics, which would each take a launch of their own.
#include "cuda/box_plan.cuh"
#include "paths/boxes.h"
#include "paths/tuning.h"

namespace jax_tiles::gpu {
namespace {

// A block's size, and how many tiles each thread holds.
template <int Threads, int Held>
struct Sorter {
  static_assert(2 * Threads <= kPlanDisorder, "Each of two sorts may shuffle a round.");
  static constexpr int kThreads = Threads, kHeld = Held, kTiles = Threads * Held;
  static constexpr int kMostSlices = min_of(kTiles, 1024);
  // Their table of starts then takes under a word a tile.
  static constexpr int kMostGroups = kMostSlices * kMaxPlanGroups / 1024;
};

struct alignas(8) Entry {
  int bucket;
  unsigned number : 31, may_overlap : 1;
};

// Where things lie in one batch item's plan, in words. After the table come the entries by slice
// and group, and then the place where each group starts in each slice.
struct Planning {
  int32_t* words;
  int64_t item_words, bucket_starts, entries, group_starts;
  Divider32 slices, groups, group_buckets;
  int tiles, slice_tiles, buckets, stage_words;
  bool stable;

  __device__ __forceinline__ int32_t* disjoint(int32_t* plan) const {
    return plan + bucket_starts + buckets + 1;
  }

  __device__ __forceinline__ Entry* entries_of(int32_t* plan) const {
    return reinterpret_cast<Entry*>((address_of(plan + entries) + sizeof(int32_t)) &
                                    -sizeof(Entry));
  }
};

}  // namespace

template <class S, int Rank>
__global__ void __launch_bounds__(S::kThreads)
    box_plan_slices(const __grid_constant__ Planning planning, bool certifies,
                    const __grid_constant__ Plan<Rank> layout,
                    const __grid_constant__ Boxes<Rank> boxes) {
  __shared__ int next[S::kMostSlices];
  __shared__ Entry stage[S::kTiles];
  const auto [item, slice] = planning.slices.split(blockIdx.x);
  const int groups = planning.groups.value(), first = slice * planning.slice_tiles;
  const int count = min_of(planning.tiles - first, planning.slice_tiles);
  int32_t* plan = planning.words + item * planning.item_words;
  int32_t* starts = plan + planning.group_starts + slice * (groups + 1);
  const Staged<S::kThreads> entries(&planning.entries_of(plan)[first].bucket, 2 * count,
                                    &stage[0].bucket, sizeof stage / sizeof(int32_t));

  struct Keyed {
    int key;
    Entry entry;
  };
  sort_entries<S::kThreads, S::kHeld>(
      planning.stable, count, groups, next,
      [&](int i) {
        const Tile tile = boxes.numbered(item, first + i);
        const bool on_grid =
            certifies && on_one_grid(boxes, tile.offsets, boxes.numbered(item, 0).offsets);
        const int bucket = TileList<Rank>{boxes, layout, item}.bucket(tile);
        return Keyed{planning.group_buckets.divide(bucket),
                     {bucket, static_cast<unsigned>(tile.number), !on_grid}};
      },
      [&](int group, Range<int> slots) { starts[group] = slots.begin; },
      [&](Keyed keyed, int slot) { reinterpret_cast<Entry*>(entries.words)[slot] = keyed.entry; });
  entries.flush(&stage[0].bucket);
  if (threadIdx.x == 0) starts[groups] = count;
  if (threadIdx.x == 0 && slice == 0) {
    plan[planning.bucket_starts + planning.buckets] = planning.tiles;
    *planning.disjoint(plan) = certifies;  // until a group finds otherwise
  }
}

// Writes the records of `count` tiles, in order.
template <int Threads>
__device__ __forceinline__ void write_records(int32_t* records, Divider32 record_words,
                                              const int32_t* numbers, int count,
                                              const int32_t* offsets) {
  constexpr int kInFlight = 4;
  const int words = count * record_words.value(), columns = record_words.value() - 1;
  JAX_TILES_ROLLED
  for (int first = threadIdx.x; first < words; first += kInFlight * Threads) {
    int32_t word[kInFlight];
    for (int i = 0; i < kInFlight; ++i) {
      const auto [slot, field] = record_words.split(min_of(first + i * Threads, words - 1));
      word[i] = field == 0 ? numbers[slot] : offsets[int64_t{numbers[slot]} * columns + field - 1];
    }
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * Threads < words) records[first + i * Threads] = word[i];
    }
  }
}

// If records are too Wide for shared memory, only their numbers wait there.
template <class S, bool Wide>
__global__ void __launch_bounds__(S::kThreads)
    box_plan_groups(const __grid_constant__ Planning planning, bool certifies,
                    Divider32 record_words, const int32_t* all_offsets) {
  extern __shared__ int32_t stage[];
  // Per slice: where the group lies in it, and how many of the group's entries come before.
  __shared__ int slice_at[S::kMostSlices], before[S::kMostSlices];
  __shared__ int first_position;
  const auto [item, group] = planning.groups.split(blockIdx.x);
  int32_t* plan = planning.words + item * planning.item_words;

  if (threadIdx.x == 0) first_position = 0;
  __syncthreads();  // The sum is zero before anyone adds to it.
  for_share_of<S::kThreads>(S::kMostSlices, [&](int slice) {
    const int32_t* starts =
        plan + planning.group_starts + slice * (planning.groups.value() + 1) + group;
    const Range<int> own =
        slice < planning.slices.value() ? Range<int>{starts[0], starts[1]} : Range<int>{};
    atomicAdd(&first_position, own.begin);
    slice_at[slice] = slice * planning.slice_tiles + own.begin;
    before[slice] = own.size();
  });
  const int count = scan_in_place<S::kThreads>(before, S::kMostSlices);

  struct Keyed {
    int key;
    Entry entry;
    int first_offset;  // Loading it early brings the others into the cache.
  };
  const int columns = record_words.value() - 1;
  const auto offsets_of = [&](int number) {
    return all_offsets + (int64_t{item} * planning.tiles + number) * columns;
  };
  const int first_bucket = group * planning.group_buckets.value();
  const Staged<S::kThreads> records(plan + int64_t{first_position} * (columns + 1),
                                    int64_t{count} * (columns + 1), stage, planning.stage_words);
  const bool numbers_only = Wide && count <= planning.stage_words;
  bool may_overlap = false;
  sort_entries<S::kThreads, S::kHeld>(
      planning.stable, count,
      min_of(planning.buckets - first_bucket, planning.group_buckets.value()),
      stage + planning.stage_words,
      [&](int i) {
        int from = 0;
#pragma unroll
        for (int step = S::kMostSlices / 2; step > 0; step /= 2) {
          if (before[from + step] <= i) from += step;
        }
        const Entry entry = planning.entries_of(plan)[slice_at[from] + i - before[from]];
        return Keyed{entry.bucket - first_bucket, entry, *offsets_of(entry.number)};
      },
      [&](int key, Range<int> slots) {
        plan[planning.bucket_starts + first_bucket + key] = first_position + slots.begin;
        may_overlap |= slots.size() > 1;
      },
      [&](const Keyed& keyed, int slot) {
        may_overlap |= keyed.entry.may_overlap;
        if (numbers_only) {
          stage[slot] = keyed.entry.number;
          return;
        }
        int32_t* record = records.words + int64_t{slot} * (columns + 1);
        record[0] = keyed.entry.number;
        record[1] = keyed.first_offset;
        JAX_TILES_ROLLED
        for (int c = 1; c < columns; ++c) record[1 + c] = offsets_of(keyed.entry.number)[c];
      });
  if (numbers_only) {
    __syncthreads();  // Others wrote the numbers.
    write_records<S::kThreads>(records.global, record_words, stage, count, offsets_of(0));
  } else {
    records.flush(stage);
  }
  if (certifies && __syncthreads_or(may_overlap) && threadIdx.x == 0) *planning.disjoint(plan) = 0;
}

namespace {

template <class S>
void plan_with(Stream stream, const BoxJob& job, int32_t* words, PlanUse use) {
  const int64_t tiles = job.boxes.count.value(), buckets = job.plan.buckets.value();
  // Enough blocks to fill the device, and for threads nearly always to hold all of a group.
  const int64_t blocks = clamp<int64_t>(
      ceil_div(tiles, S::kTiles * 5 / 8),
      min_of<int64_t>(ceil_div(tiles, S::kThreads / 2), kBlocksToFillDevice), S::kMostGroups);
  const int64_t group_buckets = ceil_div(buckets, blocks),
                groups = ceil_div(buckets, group_buckets);
  const int64_t slice_tiles = round_up(ceil_div(tiles, blocks), S::kThreads),
                slices = ceil_div(tiles, slice_tiles);
  // Room for twice the mean group, out of the 48 KiB that a block may have without asking.
  constexpr int kDynamicWords = 39 * 256;
  static_assert(kDynamicWords > kMaxGroupBuckets);
  const int stage_words = min_of<int64_t>(2 * ceil_div(job.plan.record_words, groups),
                                          kDynamicWords - group_buckets - 1);
  const Planning planning{words,
                          job.plan.item_words,
                          job.plan.record_words,
                          job.plan.table_words(),
                          job.plan.table_words() + 1 + 2 * tiles,
                          Divider32(slices),
                          Divider32(groups),
                          Divider32(group_buckets),
                          static_cast<int>(tiles),
                          static_cast<int>(slice_tiles),
                          static_cast<int>(buckets),
                          stage_words,
                          use == PlanUse::kSums};
  const bool certifies = use == PlanUse::kRivals;
  with_compact(job, 0, [&]<int Rank>(const BoxJobOf<Rank>& compact) {
    launch(stream, box_plan_slices<S, Rank>, {job.batch.items * slices, S::kThreads}, planning,
           certifies, compact.plan, compact.boxes);
  });
  const bool wide = 9 * job.plan.record_words / groups > 8 * stage_words;
  launch(stream, wide ? box_plan_groups<S, true> : box_plan_groups<S, false>,
         {job.batch.items * groups, S::kThreads,
          (stage_words + group_buckets + 1) * int64_t{sizeof(int)}},
         planning, certifies, Divider32(job.boxes.columns + 1), job.boxes.offsets);
}

}  // namespace

// A short sort is as slow as one thread's instructions: the small blocks save 1.5 us. But the table
// of starts grows with the square of the blocks.
void plan_boxes(Stream stream, const BoxJob& job, int32_t* words, PlanUse use) {
  constexpr int kMostTilesInSmallBlocks = 60000;
  if (has_short_plan(job)) return plan_in_one_launch(stream, job, words, use);
  if (job.boxes.count.value() <= kMostTilesInSmallBlocks)
    return plan_with<Sorter<256, 1>>(stream, job, words, use);
  plan_with<Sorter<512, 4>>(stream, job, words, use);
}

}  // namespace jax_tiles::gpu

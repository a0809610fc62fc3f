// Sorts a few tiles by bucket in one launch. Every block counts them all, and places its own slice.
#include "cuda/box_plan.cuh"
#include "paths/tuning.h"

namespace jax_tiles::gpu {
namespace {

constexpr int kThreads = 512;
static_assert(kThreads <= kPlanDisorder);

// A bucket's word counts its tiles and, in the high half, those in earlier slices.
constexpr int kEarlier = 1 << 16;
static_assert(kMostTilesInShortPlan < kEarlier / 2);

struct Slicing {
  Divider32 slices;
  int tiles, bucket_starts;  // of each
};

}  // namespace

template <int Rank>
__global__ void __launch_bounds__(kThreads)
    box_plan_short(int32_t* words, Slicing slicing, PlanUse use,
                   const __grid_constant__ Plan<Rank> layout,
                   const __grid_constant__ Boxes<Rank> boxes) {
  extern __shared__ int counts[];
  const auto [item, slice] = slicing.slices.split(blockIdx.x);
  const int tiles = boxes.count.value(), starts = layout.buckets.value() + 1;
  const int first = slice * slicing.tiles, own_tiles = min_of(tiles - first, slicing.tiles);
  const int32_t* anchor = boxes.numbered(item, 0).offsets;
  const Tile own = boxes.numbered(item, min_of<int>(first + threadIdx.x, tiles - 1));
  prefetch(own.offsets);
  for_share_of<kThreads>(starts, [&](int bucket) { counts[bucket] = 0; });
  __syncthreads();  // The counts are zero before anyone adds to them.

  int own_bucket = -1;
  bool may_overlap = use != PlanUse::kRivals;
  for_share_of<kThreads>(tiles, [&](int step) {
    const bool earlier = first + step >= tiles;
    const Tile tile = boxes.numbered(item, first + step - (earlier ? tiles : 0));
    const int bucket = TileList<Rank>{boxes, layout, item}.bucket(tile);
    if (step < own_tiles) own_bucket = bucket;
    may_overlap |= atomicAdd(&counts[bucket], earlier ? kEarlier + 1 : 1) != 0;
    may_overlap = may_overlap || !on_one_grid(boxes, tile.offsets, anchor);
  });
  scan_in_place<kThreads>(counts, starts);

  int32_t* plan = words + item * layout.item_words;
  const int first_start = slice * slicing.bucket_starts;
  for_share_of<kThreads>(min_of(slicing.bucket_starts, starts - first_start), [&](int i) {
    plan[layout.record_words + first_start + i] = counts[first_start + i] % kEarlier;
  });
  const int earlier = own_bucket < 0 ? 0 : (counts[own_bucket + 1] - counts[own_bucket]) / kEarlier;
  const int slot = take_slot<kThreads>(counts, own_bucket, own_tiles, use == PlanUse::kSums);
  if (own_bucket >= 0) {
    int32_t* record = plan + (slot % kEarlier + earlier) * (boxes.columns + 1);
    record[0] = own.number;
    JAX_TILES_ROLLED
    for (int c = 0; c < boxes.columns; ++c) record[1 + c] = own.offsets[c];
  }
  if (slice > 0) return;
  may_overlap = __syncthreads_or(may_overlap);
  if (threadIdx.x == 0) plan[layout.table_words() - 1] = !may_overlap;
}

void plan_in_one_launch(Stream stream, const BoxJob& any_job, int32_t* words, PlanUse use) {
  const int64_t tiles = any_job.boxes.count.value(), starts = any_job.plan.buckets.value() + 1;
  // At most one block a multiprocessor, where that can be, since each does the whole count.
  const int each =
      min_of<int64_t>(round_up(ceil_div(any_job.tiles(), kBlocksToFillDevice / 2), 32), kThreads);
  const int64_t slices = ceil_div(tiles, each);
  const Slicing slicing{Divider32(slices), each, static_cast<int>(ceil_div(starts, slices))};
  with_unrolled(any_job, [&]<int Rank>(const BoxJobOf<Rank>& job) {
    launch(stream, box_plan_short<Rank>,
           {job.batch.items * slices, kThreads, starts * int64_t{sizeof(int)}}, words, slicing, use,
           job.plan, job.boxes);
  });
}

}  // namespace jax_tiles::gpu

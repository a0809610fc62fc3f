// What the row kernels share: a block's batch item, its plan, and the zeroing of gaps.
#pragma once

#include "cuda/launch.cuh"
#include "cuda/row_plan.cuh"
#include "jax_tiles/vector.cuh"
#include "paths/rows.h"
#include "paths/tuning.h"

namespace jax_tiles::gpu {

// In dividing the search for gaps, a sequence weighs as much as this many bytes.
inline constexpr int kGapSearchWeight = 512;

// Each batch item has its own blocks. In a kernel that goes by tiles, the first of them zero the
// rows of a new array that no tile has.
struct RowBlocks {
  Divider32 per_item;
  int zeroing = 0;
  int64_t zeroing_span = 0;  // for one warp, in weighted bytes
  Grid grid;

  RowBlocks(const RowJob& job, int64_t copying, int threads, bool by_tiles,
            int own_shared_bytes = 0) {
    if (by_tiles && job.fresh) {
      const int64_t total = job.packed_bytes() + int64_t{kGapSearchWeight} * job.shares();
      const int64_t warps = max_of<int64_t>(
          clamp<int64_t>(total / 8192, 1, tune("JT_ZERO_WARPS", 1024)), job.shares() / 1024);
      zeroing = ceil_div(warps, threads / 32);
      zeroing_span = round_up(ceil_div(total, zeroing * (threads / 32)), 128);
    }
    const int64_t plan_bytes = job.start ? 0 : 2 * (job.input.count + 1) * sizeof(int32_t);
    per_item = Divider32(min_of<int64_t>(zeroing + copying, INT32_MAX));
    grid = {job.batch.items * (zeroing + copying), threads, own_shared_bytes + plan_bytes};
  }
};

struct RowBlock {
  Item item;
  Sequences sequences;
  int number;  // among the item's copying blocks; negative if it only zeroed
};

__device__ __forceinline__ void zero_gaps(const RowJob& job, const RowBlock& block, Interval span) {
  const int lane = threadIdx.x % 32;
  const auto key = [&](int share) {
    return job.divided_byte(block.sequences, share) + int64_t{kGapSearchWeight} * share;
  };
  int first = count_passing(job.shares(), [&](int share) { return key(share) <= span.begin; }) - 1;
  for (; first < job.shares() && key(first) < span.end; first += 32) {
    Interval gap{};
    if (first + lane < job.shares()) {
      const RowJob::Transfer share = job.transfer(block.item, block.sequences, first + lane);
      gap = (Interval{share.read.end, share.write.end} & (span - key(first + lane))) + share.dst;
    }
    for (unsigned todo = __ballot_sync(kAllLanes, !gap.empty()); todo; todo &= todo - 1) {
      std::byte* begin = job.dst + __shfl_sync(kAllLanes, gap.begin, __ffs(todo) - 1);
      const int size = __shfl_sync(kAllLanes, static_cast<int>(gap.size()), __ffs(todo) - 1);
      const int lead = address_of(begin) % kVectorBytes;
      for (int at = lane * kVectorBytes - lead; at < size; at += 32 * kVectorBytes) {
        store_vector<1>(begin + at, {}, bytes_between(-at, size - at));
      }
    }
  }
}

// `plan` is shared memory for the block's own plan, if the job has none.
template <int Threads>
__device__ __forceinline__ RowBlock begin_row_block(const RowJob& job, const RowBlocks& blocks,
                                                    int32_t* plan) {
  const auto [item, number] = blocks.per_item.split(blockIdx.x);
  RowBlock block;
  block.item = job.batch.item(item);
  block.sequences = job.planned(block.item);
  block.number = number - blocks.zeroing;
  if (!job.start) {
    const int offsets = job.input.count + 1;
    plan_offsets<Threads>(block.sequences.input, 0, offsets, 0, plan, plan + offsets);
    __syncthreads();  // All threads read the plan.
    block.sequences.start = plan;
    block.sequences.first_tile = plan + offsets;
  }
  if (block.number < 0) {
    const int64_t warp = number * (Threads / 32) + threadIdx.x / 32;
    zero_gaps(job, block, Interval{warp, warp + 1} * blocks.zeroing_span);
  }
  return block;
}

void transpose_rows(Stream stream, const RowJob& job);
void store_rows_by_warp(Stream stream, const RowJob& job);

}  // namespace jax_tiles::gpu

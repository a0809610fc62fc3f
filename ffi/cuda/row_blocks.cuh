// What the row kernels share: a block's batch item, its plan, and the zeroing of gaps.
#pragma once

#include "cuda/find_last.cuh"
#include "cuda/row_gaps.cuh"
#include "cuda/row_plan.cuh"

#include "paths/rows.h"
#include "paths/tuning.h"

namespace jax_tiles::gpu {

// Enough to zero at the speed of memory, and too few to delay the copy.
inline constexpr int kZeroingWarps = 1024;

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
      const int64_t warps =
          max_of<int64_t>(clamp<int64_t>(total / 8192, 1, kZeroingWarps), job.shares() / 1024);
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

// `plan` is shared memory for the block's own plan, if the job has none.
template <int Threads>
__device__ __forceinline__ RowBlock begin_row_block(const RowJob& job, const RowBlocks& blocks,
                                                    int32_t* plan) {
  const auto [item, number] = blocks.per_item.split(blockIdx.x);
  RowBlock block;
  block.item = job.batch.item<int64_t>(item);
  block.sequences = job.planned(block.item);
  block.number = number - blocks.zeroing;
  if (!job.start) {
    const int offsets = job.input.count + 1;
    Carry carry{};
    JAX_TILES_ROLLED
    for (int first = 0; first < offsets; first += kCopyThreads) {
      carry = plan_offsets<Threads, kCopyThreads / Threads>(block.sequences.input, first, carry,
                                                            plan, plan + offsets);
      __syncthreads();  // All threads read the plan, and the scans' memory is used again.
    }
    block.sequences.start = plan;
    block.sequences.first_tile = plan + offsets;
  }
  if (block.number < 0) {
    const int64_t warp = number * (Threads / 32) + threadIdx.x / 32;
    zero_gaps(job, block.item, block.sequences, Interval{warp, warp + 1} * blocks.zeroing_span);
  }
  return block;
}

// The sequence that has a tile, or their count if it is spare. All threads call this together.
template <int Threads>
__device__ __forceinline__ int find_sequence(const Sequences& sequences, int tile) {
  return find_last<Threads>(sequences.input.count + 1, tile,
                            [&](int i) { return sequences.first_tile[i]; });
}

void transpose_rows(Stream stream, const RowJob& job);
void store_rows_by_warp(Stream stream, const RowJob& job);

}  // namespace jax_tiles::gpu

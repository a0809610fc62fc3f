// Loads, stores and copies, tile by tile.
#include "cuda/launch.cuh"
#include "cuda/runs.cuh"
#include "geometry/box_order.h"
#include "paths/boxes.h"

namespace jax_tiles::gpu {
namespace {

struct BlockRuns {
  int64_t first;
  int count;
};

__device__ __forceinline__ BlockRuns block_runs(const RunTiling& tiling) {
  const int64_t first = int64_t{blockIdx.x} * tiling.runs_per_block;
  return {first, static_cast<int>(min_of<int64_t>(tiling.runs_per_block, tiling.runs - first))};
}

__device__ __forceinline__ void list_rivals(const BoxJob& job, const RunTiling& tiling,
                                            BlockRuns runs, Rivals& rivals) {
  const auto tile_of = [&](int64_t run) {
    return job.rows.divide(tiling.segments.per_row.divide(run));
  };
  const int64_t first_tile = tile_of(runs.first);
  const unsigned tiles = tile_of(runs.first + runs.count - 1) - first_tile + 1;
  // A plan has few stretches near a tile, so most warps can sit this out.
  const int most_parts = job.boxes.plan ? 32 : kCopyThreads;
  const int part_bits =
      31 - __clz(min_of<int>(kCopyThreads >> (32 - __clz(tiles - 1)), most_parts));

  if (threadIdx.x == 0) rivals.count = 0;
  __syncthreads();  // The count is zero before anyone adds to it.
  if (threadIdx.x >> part_bits < tiles) {
    const int parts = 1 << part_bits;
    const bool complete = find_rivals(job, first_tile + (threadIdx.x >> part_bits),
                                      threadIdx.x & (parts - 1), parts, [&](int64_t rival) {
                                        const int slot = atomicAdd(&rivals.count, 1);
                                        if (slot < kMaxRivals) rivals.tile[slot] = rival;
                                      });
    if (!complete) atomicAdd(&rivals.count, kMaxRivals + 1);
  }
  __syncthreads();  // The list is whole before anyone reads it.
}

}  // namespace

template <int Grain, bool Streaming>
__global__ void __launch_bounds__(kCopyThreads, kCopyBlocksPerProcessor)
    box_copy(const __grid_constant__ RunTiling tiling, const __grid_constant__ BoxJob job) {
  const BlockRuns runs = block_runs(tiling);
  Run run;
  if (threadIdx.x < runs.count) {
    run = find_transfer(job, find_segment(job, tiling.segments, runs.first + threadIdx.x)).run();
  }
  const bool partial = threadIdx.x < runs.count && run.end - run.begin < run.size;
  copy_runs<Grain, Streaming>(job.dst, job.src, job.fill, tiling.slots, runs.count, run);

  // The barrier also makes the overhang land after the fill that the runs left there.
  if (job.boxes.mode != Mode::kFill && __syncthreads_or(partial)) {
    const int lanes = kCopyThreads / runs.count, number = threadIdx.x / lanes;
    if (number < runs.count) {
      load_overhang<Grain>(job, find_segment(job, tiling.segments, runs.first + number),
                           threadIdx.x % lanes, lanes);
    }
  }
}

template <int Grain>
__global__ void __launch_bounds__(kCopyThreads, kCopyBlocksPerProcessor)
    box_copy_ordered(const __grid_constant__ RunTiling tiling, const __grid_constant__ BoxJob job) {
  __shared__ Rivals rivals;
  const BlockRuns runs = block_runs(tiling);
  list_rivals(job, tiling, runs, rivals);

  int cursor = threadIdx.x < runs.count ? 0 : kSegmentDone;
  do {
    Run run{};
    if (cursor != kSegmentDone) {
      run = next_run(job, find_segment(job, tiling.segments, runs.first + threadIdx.x), rivals,
                     cursor);
    }
    copy_runs<Grain>(job.dst, job.src, job.fill, tiling.slots, runs.count, run);
    // The barrier keeps this round's runs until all are moved.
  } while (rivals.count > 0 && __syncthreads_or(cursor != kSegmentDone));
}

void copy_boxes(Stream stream, const BoxJob& job) {
  const CopyPath path = choose_copy(job);
  with_grain(path.grain, [&](auto grain) {
    constexpr int kGrain = decltype(grain)::value;
    const auto kernel = job.ordered      ? box_copy_ordered<kGrain>
                        : path.streaming ? box_copy<kGrain, true>
                                         : box_copy<kGrain, false>;
    launch(stream, kernel, {path.tiling.blocks(), kCopyThreads}, path.tiling, job);
  });
}

}  // namespace jax_tiles::gpu

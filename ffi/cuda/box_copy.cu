// Loads, stores and copies, tile by tile.
#include "cuda/box_copy.cuh"
#include "geometry/box_phases.h"

namespace jax_tiles::gpu {

template <int Rank, int Grain, bool Joins>
__global__ void __launch_bounds__(kCopyThreads, kCopyBlocksPerProcessor)
    box_copy(const __grid_constant__ CopyLaunch<Rank> launch,
             const __grid_constant__ Phases<Rank> phases,
             const __grid_constant__ BoxJobOf<Rank> job) {
  copy_whole<Grain, Joins>(job, launch, block_runs<IntFor<Rank>>(launch.tiling, blockIdx.x),
                           [&](IntFor<Rank> turn) { return phases.part(job, turn); });
}

template <int Rank, int Grain, bool Joins>
__global__ void __launch_bounds__(kCopyThreads, kCopyBlocksPerProcessor)
    box_copy_ordered(const __grid_constant__ CopyLaunch<Rank> launch,
                     const __grid_constant__ RivalSearch<Rank> search,
                     const __grid_constant__ BoxJobOf<Rank> job) {
  __shared__ BlockRivals<Rank> rivals;
  // Early tiles search the longest, and are hidden the most. Taking blocks from both ends mixes
  // them with those that mostly copy, which is up to 20% faster. A plan's order mixes them already.
  const unsigned half = blockIdx.x / 2;
  const unsigned block = job.plan.words ? blockIdx.x : blockIdx.x % 2 ? gridDim.x - 1 - half : half;
  const auto runs = block_runs<IntFor<Rank>>(launch.tiling, block);
  rivals.find(job, search, tiles_of(job, launch.segments, runs.numbers()));
  const int cursor = copy_next_visible<Grain, Joins>(job, launch, search.probe, rivals, runs,
                                                     runs.has_own() ? 0 : kSegmentDone);
  // The barrier also keeps that round's runs until all are moved.
  if (job.boxes.extents && __syncthreads_or(cursor != kSegmentDone)) {
    copy_all_visible<Grain, Joins>(job, launch, search.probe, rivals, runs, cursor);
  }
}

void copy_by_runs(Stream stream, const BoxJob& any_job) {
  const CopyPath path = choose_copy(any_job);
  if (path.panel.rows > 1) return copy_flat(stream, any_job, path);
  const int64_t most_turns = path.tiling.runs * (path.phasing.phases > 1 ? 4 : 1);
  with_compact(any_job, most_turns, [&]<int Rank>(const BoxJobOf<Rank>& job) {
    CopyLaunch<Rank> copy(job, path);
    const int64_t per_tile = int64_t{job.rows.value()} * copy.segments.per_row.value();
    const Phases<Rank> phases(job, per_tile, path.phasing);
    copy.tiling.runs = max_of<int64_t>(copy.tiling.runs, phases.turns());
    const Grid grid{copy.tiling.blocks(), kCopyThreads};
    const auto run = [&]<int Grain, bool Joins> {
      if (!job.ordered)
        return launch(stream, box_copy<Rank, Grain, Joins>, grid, copy, phases, job);
      const RivalSearch<Rank> search(job, per_tile, path.tiling.runs_per_block >> path.group_bits,
                                     1 << path.group_bits);
      launch(stream, box_copy_ordered<Rank, Grain, Joins>, grid, copy, search, job);
    };
    if constexpr (Rank <= kLargestJoinedRank) {
      if (path.joins) return run.template operator()<4, true>();
    }
    with_grain(path.grain,
               [&](auto grain) { run.template operator()<decltype(grain)::value, false>(); });
  });
}

}  // namespace jax_tiles::gpu

// Tiles that span the array's short inner axes, as [32, 6, 6] does [N, 6, 6]. At offset 0 on those
// axes their rows adjoin, and move as long runs. A block that meets any other goes row by row.
#include "cuda/box_copy.cuh"

namespace jax_tiles::gpu {
namespace {

constexpr int kRank = kLargestUnrolledRank;
using Job = BoxJobOf<kRank>;

struct FlatLaunch {
  RunTiling tiling;
  Divider32 per_panel;
  int panel_rows, run_rows;

  // The rows of a run, numbered over all tiles.
  __device__ __forceinline__ Range<int> rows_of(int run) const {
    const auto [panel, part] = per_panel.split(run);
    return Range<int>{part * run_rows, min_of((part + 1) * run_rows, panel_rows)} +
           panel * panel_rows;
  }
};

template <int Grain>
__device__ __noinline__ void copy_row_by_row(const Job& job, const CopyLaunch<kRank>& launch,
                                             const Probe<kRank>& probe,
                                             const BlockRivals<kRank>& rivals, Range<int> rows) {
  for (int first = rows.begin; first < rows.end; first += launch.tiling.runs_per_block) {
    const BlockRuns<int> runs{first, min_of(launch.tiling.runs_per_block, rows.end - first)};
    if (job.ordered) {
      copy_all_visible<Grain>(job, launch, probe, rivals, runs, runs.has_own() ? 0 : kSegmentDone);
    } else {
      copy_whole<Grain>(job, launch, runs);
      __syncthreads();  // These runs are moved before the next replace them.
    }
  }
}

}  // namespace

template <int Grain>
__global__ void __launch_bounds__(kCopyThreads, kCopyBlocksPerProcessor)
    box_copy_flat(const __grid_constant__ FlatLaunch flat,
                  const __grid_constant__ CopyLaunch<kRank> launch,
                  const __grid_constant__ RivalSearch<kRank> search,
                  const __grid_constant__ Job job) {
  __shared__ BlockRivals<kRank> rivals;
  const auto runs = block_runs<int>(flat.tiling, blockIdx.x);
  const Range<int> rows{flat.rows_of(runs.first).begin, flat.rows_of(runs.numbers().end - 1).end};
  if (job.ordered) rivals.find(job, search, tiles_of(job, launch.segments, rows));

  Run run{};
  bool adjoin = true;
  Segment<kRank> segment;
  if (runs.has_own()) {
    const Range<int> own = flat.rows_of(runs.own());
    segment = find_segment(job, launch.segments, own.begin);
    const Run first = find_transfer(job, segment).run();
    const Run last = find_transfer(job, find_segment(job, launch.segments, own.end - 1)).run();
    // If the first and the last row are whole and the right distance apart, so are those between.
    const int apart = (own.size() - 1) * job.row_bytes;
    const bool clears = job.source == BoxSource::kNone;
    const auto is_whole = [&](const Run& row) {
      return (clears ? row.size : row.end - row.begin) == job.row_bytes;
    };
    adjoin = is_whole(first) && is_whole(last) && last.dst - first.dst == apart &&
             last.src - first.src == apart;
    run = {first.dst, first.src, apart + job.row_bytes, 0, clears ? 0 : apart + job.row_bytes};
  }
  if (job.ordered) {
    __syncthreads();  // The lists of rivals are whole before anyone reads them.
    if (runs.has_own()) adjoin &= rivals.of(job, segment).head == kNoRival;
  }
  if (__syncthreads_or(!adjoin))
    return copy_row_by_row<Grain>(job, launch, search.probe, rivals, rows);
  copy_runs<Grain, searching_loads(Grain)>(job.dst, job.src, job.fill, flat.tiling,
                                           AllRuns{runs.count}, run);
}

void copy_flat(Stream stream, const BoxJob& any_job, const CopyPath& path) {
  const Job job = compact<kRank>(any_job);
  const Panel panel = path.panel;
  const int64_t per_panel = ceil_div(panel.rows, panel.run_rows),
                per_tile = job.rows.value() / panel.rows * per_panel;
  const int alignment =
      job.gather ? common_alignment(panel.run_rows * job.row_bytes, panel.rows * job.row_bytes)
                 : job.row_bytes;
  const FlatLaunch flat{tile_runs(job.tiles() * per_tile, 1, panel.run_rows * job.row_bytes,
                                  common_alignment(address_of(job.dst), alignment),
                                  searching_block_bytes(path.grain)),
                        Divider32(per_panel), static_cast<int>(panel.rows), panel.run_rows};
  with_grain(path.grain, [&](auto grain) {
    launch(stream, box_copy_flat<decltype(grain)::value>, {flat.tiling.blocks(), kCopyThreads},
           flat, CopyLaunch<kRank>(job, path),
           RivalSearch<kRank>(job, per_tile, flat.tiling.runs_per_block, 1), job);
  });
}

}  // namespace jax_tiles::gpu

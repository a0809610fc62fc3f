// Loads, stores and copies, tile by tile.
#include <bit>

#include "cuda/launch.cuh"
#include "cuda/runs.cuh"
#include "geometry/box_order.h"
#include "paths/boxes.h"

namespace jax_tiles::gpu {
namespace {

template <int Rank>
struct CopyLaunch {
  RunTiling tiling;
  Segments<IntFor<Rank>> segments;
  bool fetches_edges;
};

// A block's threads are dealt to its tiles, and a tile's to its stretches, in powers of two.
template <int Rank>
struct RivalSearch {
  Probe<Rank> probe;
  int tile_bits, stretch_bits;

  RivalSearch(const BoxJobOf<Rank>& job, const CopyLaunch<Rank>& launch) : probe(tile_probe(job)) {
    const auto bits_for = [](uint64_t count) {
      return static_cast<int>(std::bit_width(count - 1));
    };
    const int64_t per_tile = job.rows.value() * int64_t{launch.segments.per_row.value()};
    const int64_t runs = launch.tiling.runs_per_block >> launch.segments.group_bits;
    const int64_t tiles = ceil_div(per_tile - std::gcd(per_tile, runs) + runs, per_tile)
                          << launch.segments.group_bits;
    const int most_bits = bits_for(kCopyThreads) - bits_for(tiles);
    // A stretch of a plan has few tiles, so most warps can sit the search out.
    tile_bits = job.plan.words
                    ? min_of<int>(most_bits, bits_for(probe.stretches) + tune("JT_SLOT_BITS", 1))
                    : most_bits;
    stretch_bits = min_of(tile_bits, bits_for(probe.stretches));
  }
};

// The last threads search, while the first describe the runs.
template <int Rank, class Int>
__device__ __forceinline__ void list_rivals(const BoxJobOf<Rank>& job,
                                            const CopyLaunch<Rank>& launch,
                                            const RivalSearch<Rank>& search, BlockRuns<Int> runs,
                                            Rivals<Rank>& rivals) {
  const int bits = launch.segments.group_bits;
  const auto group_of = [&](Int run) {
    return job.rows.divide(launch.segments.per_row.divide(run >> bits));
  };
  const int thread = kCopyThreads - 1 - threadIdx.x;
  const Int tile = (group_of(runs.first) << bits) + (thread >> search.tile_bits);
  if (tile >> bits > group_of(runs.first + runs.count - 1) || tile > launch.segments.last_tile)
    return;
  const int own = thread & ((1 << search.tile_bits) - 1), stretches = 1 << search.stretch_bits;
  const SearchShare share{own & (stretches - 1), stretches, own >> search.stretch_bits,
                          1 << (search.tile_bits - search.stretch_bits)};
  const bool complete = find_rivals(job, search.probe, tile, share, [&](const Rival<Rank>& rival) {
    const int slot = atomicAdd(&rivals.count, 1);
    if (slot < rivals.kMost) rivals.rival[slot] = rival;
  });
  if (!complete) atomicAdd(&rivals.count, rivals.kMost + 1);
}

// Memory takes about ten times as long to write part of a sector as all of it. Once the rest of the
// sector is in the cache, it is written whole. Only a row's ends matter: its segments meet in the
// cache.
template <int Rank>
__device__ __forceinline__ void fetch_edges(const BoxJobOf<Rank>& job, const Segment<Rank>& segment,
                                            const Run& run) {
  constexpr int kSector = 32;
  if (run.size == 0) return;
  const std::byte *begin = job.dst + run.dst, *end = begin + run.size;
  if (segment.first == 0 && address_of(begin) % kSector) prefetch(begin);
  if (segment.first + segment.size == job.row_bytes && address_of(end) % kSector) prefetch(end - 1);
}

// Moves the next visible run of each of the block's segments. Returns this thread's new cursor.
template <int Grain, int Rank>
__device__ __forceinline__ int copy_visible(const BoxJobOf<Rank>& job,
                                            const CopyLaunch<Rank>& launch,
                                            const Probe<Rank>& probe, const Rivals<Rank>& rivals,
                                            int cursor) {
  const BlockRuns<IntFor<Rank>> runs(launch.tiling, blockIdx.x);
  Segment<Rank> segment;
  Transfer<IntFor<Rank>> transfer{};
  if (cursor != kSegmentDone) {
    segment = find_segment(job, launch.segments, runs.own());
    transfer = find_transfer(job, segment);
  }
  __syncthreads();  // The list of rivals is whole before anyone reads it.
  const Run run = rivals.count > 0 && cursor != kSegmentDone
                      ? next_run(job, probe, segment, transfer, rivals, cursor)
                      : transfer.run();
  if (launch.fetches_edges) fetch_edges(job, segment, run);
  copy_runs<Grain, searching_loads(Grain)>(job.dst, job.src, job.fill, launch.tiling, runs.count,
                                           run);
  return cursor;
}

// Out of line, so that this rare loop takes no registers from the first round.
template <int Grain, int Rank>
__device__ __noinline__ void copy_other_visible(const BoxJobOf<Rank>& job,
                                                const CopyLaunch<Rank>& launch,
                                                const Probe<Rank>& probe,
                                                const Rivals<Rank>& rivals, int cursor) {
  // The barrier also keeps the last round's runs until all are moved.
  while (__syncthreads_or(cursor != kSegmentDone))
    cursor = copy_visible<Grain>(job, launch, probe, rivals, cursor);
}

}  // namespace

template <int Rank, int Grain, bool Streaming>
__global__ void __launch_bounds__(kCopyThreads, kCopyBlocksPerProcessor)
    box_copy(const __grid_constant__ CopyLaunch<Rank> launch,
             const __grid_constant__ BoxJobOf<Rank> job) {
  const BlockRuns<IntFor<Rank>> runs(launch.tiling, blockIdx.x);
  Run run{};
  if (runs.has_own()) {
    const Segment<Rank> segment = find_segment(job, launch.segments, runs.own());
    run = find_transfer(job, segment).run();
    if (launch.fetches_edges) fetch_edges(job, segment, run);
  }
  const bool partial = run.end - run.begin < run.size;
  copy_runs<Grain, kLoadsInFlight, Streaming>(job.dst, job.src, job.fill, launch.tiling, runs.count,
                                              run);

  // The barrier also makes the overhang land after the fill that the runs left there.
  if (job.boxes.mode != Mode::kFill && __syncthreads_or(partial)) {
    const int lanes = kCopyThreads / runs.count, number = threadIdx.x / lanes;
    if (number < runs.count) {
      load_overhang<Grain>(job, find_segment(job, launch.segments, runs.first + number),
                           threadIdx.x % lanes, lanes);
    }
  }
}

template <int Rank, int Grain>
__global__ void __launch_bounds__(kCopyThreads, kCopyBlocksPerProcessor)
    box_copy_ordered(const __grid_constant__ CopyLaunch<Rank> launch,
                     const __grid_constant__ RivalSearch<Rank> search,
                     const __grid_constant__ BoxJobOf<Rank> job) {
  __shared__ Rivals<Rank> rivals;
  const BlockRuns<IntFor<Rank>> runs(launch.tiling, blockIdx.x);
  if (threadIdx.x == 0) rivals.count = 0;
  __syncthreads();  // The count is zero before anyone adds to it.
  list_rivals(job, launch, search, runs, rivals);

  const int cursor =
      copy_visible<Grain>(job, launch, search.probe, rivals, runs.has_own() ? 0 : kSegmentDone);
  if (rivals.count > 0 && job.boxes.extents)
    copy_other_visible<Grain>(job, launch, search.probe, rivals, cursor);
}

void copy_boxes(Stream stream, const BoxJob& any_job) {
  const CopyPath path = choose_copy(any_job);
  const Grid grid{path.tiling.blocks(), kCopyThreads};
  with_compact(any_job, path.tiling.runs, [&]<int Rank>(const BoxJobOf<Rank>& job) {
    const CopyLaunch<Rank> copy{
        path.tiling, {job, path.tiling.run_bytes, path.group_bits}, path.fetches_edges};
    with_grain(path.grain, [&](auto grain) {
      constexpr int kGrain = decltype(grain)::value;
      if (job.ordered) {
        launch(stream, box_copy_ordered<Rank, kGrain>, grid, copy, RivalSearch<Rank>(job, copy),
               job);
      } else {
        launch(stream,
               path.streaming ? box_copy<Rank, kGrain, true> : box_copy<Rank, kGrain, false>, grid,
               copy, job);
      }
    });
  });
}

}  // namespace jax_tiles::gpu

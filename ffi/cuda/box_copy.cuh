// A block's part of a load, store or copy that goes tile by tile.
#pragma once

#include <bit>
#include <cuda/std/functional>

#include "cuda/box_kernels.h"
#include "cuda/launch.cuh"
#include "cuda/runs.cuh"
#include "geometry/box_order.h"

namespace jax_tiles::gpu {

template <int Rank>
struct CopyLaunch {
  RunTiling tiling;
  Segments<IntFor<Rank>> segments;
  bool fetches_edges;

  CopyLaunch(const BoxJobOf<Rank>& job, const CopyPath& path)
      : tiling(path.tiling),
        segments(job, tiling.run_bytes, path.group_bits),
        fetches_edges(path.fetches_edges) {}
};

// A block's threads are dealt to its tiles, and a tile's to its stretches, in powers of two.
template <int Rank>
struct RivalSearch {
  Probe<Rank> probe;
  int tile_bits, stretch_bits;

  // A block has `runs` runs in each of `ways` tiles side by side, and a tile `per_tile`.
  RivalSearch(const BoxJobOf<Rank>& job, int64_t per_tile, int64_t runs, int ways)
      : probe(tile_probe(job)) {
    const auto bits_for = [](uint64_t count) {
      return static_cast<int>(std::bit_width(count - 1));
    };
    const int64_t tiles = ways * ceil_div(per_tile - std::gcd(per_tile, runs) + runs, per_tile);
    const int most_bits = bits_for(kCopyThreads) - bits_for(tiles);
    // A stretch of a plan has few tiles, so one warp is enough for most searches.
    tile_bits =
        job.plan.words ? min_of(most_bits, max_of(bits_for(probe.stretches) + 1, 5)) : most_bits;
    stretch_bits = min_of(tile_bits, bits_for(probe.stretches));
  }
};

// The rivals of each of a block's tiles, as lists in one pool.
template <int Rank>
struct BlockRivals {
  using Int = IntFor<Rank>;
  static constexpr int kRoom = 12288 / sizeof(Rival<Rank>);

  Int first_tile;
  int count;
  int head[kCopyThreads];
  unsigned overflowed[kCopyThreads / 32];  // a bit for each tile
  Rival<Rank> pool[kRoom];

  // The last threads search, while the first describe the runs. Synchronize before calling of().
  __device__ __forceinline__ void find(const BoxJobOf<Rank>& job, const RivalSearch<Rank>& search,
                                       Range<Int> tiles) {
    head[threadIdx.x] = kNoRival;
    if (threadIdx.x < kCopyThreads / 32) overflowed[threadIdx.x] = 0;
    if (threadIdx.x == 0) count = 0, first_tile = tiles.begin;
    __syncthreads();  // The lists are empty before anyone adds to them.
    const int thread = kCopyThreads - 1 - threadIdx.x, tile = thread >> search.tile_bits;
    if (tile >= tiles.size()) return;
    const int own = thread & ((1 << search.tile_bits) - 1), stretches = 1 << search.stretch_bits;
    const SearchShare share{own & (stretches - 1), stretches, own >> search.stretch_bits,
                            1 << (search.tile_bits - search.stretch_bits)};
    const bool complete =
        find_rivals(job, search.probe, tiles.begin + tile, share, [&](const Box<Rank>& box) {
          const int slot = atomicAdd(&count, 1);
          if (slot < kRoom) pool[slot] = {box, atomicExch(&head[tile], slot)};
          return slot < kRoom;
        });
    if (!complete) atomicOr(&overflowed[tile / 32], 1u << tile % 32);
  }

  __device__ __forceinline__ Rivals<Rank> of(const BoxJobOf<Rank>& job,
                                             const Segment<Rank>& segment) const {
    return of(segment.item.result * job.boxes.count.value() + segment.position);
  }

  __device__ __forceinline__ Rivals<Rank> of(Int tile_number) const {
    const int tile = tile_number - first_tile;
    return {pool, overflowed[tile / 32] >> tile % 32 & 1 ? kTooManyRivals : head[tile]};
  }
};

// The tiles of the runs `numbers`.
template <int Rank, class Int>
__device__ __forceinline__ Range<Int> tiles_of(const BoxJobOf<Rank>& job,
                                               const Segments<Int>& segments, Range<Int> numbers) {
  const auto group_of = [&](Int run) {
    return job.rows.divide(segments.per_row.divide(run >> segments.group_bits));
  };
  return {
      group_of(numbers.begin) << segments.group_bits,
      min_of<Int>((group_of(numbers.end - 1) + 1) << segments.group_bits, segments.last_tile + 1)};
}

// Memory takes about ten times as long to write part of a sector as all of it. Once the rest of the
// sector is in the cache, it is written whole. Only a row's ends matter: its segments meet in the
// cache.
template <int Rank>
__device__ __forceinline__ void fetch_edges(const BoxJobOf<Rank>& job, const Segment<Rank>& segment,
                                            const Run& run) {
  if (run.size == 0) return;
  const std::byte *begin = job.dst + run.dst, *end = begin + run.size;
  if (segment.first == 0 && address_of(begin) % kSectorBytes) prefetch(begin);
  if (segment.first + segment.size == job.row_bytes && address_of(end) % kSectorBytes)
    prefetch(end - 1);
}

// Moves runs that need no order. `in_turn` gives the segment that each stands for.
template <int Grain, bool Joins = false, int Rank, class Int, class InTurn = cuda::std::identity>
__device__ __forceinline__ void copy_whole(const BoxJobOf<Rank>& job,
                                           const CopyLaunch<Rank>& launch, BlockRuns<Int> runs,
                                           InTurn in_turn = {}) {
  Run run{};
  if (runs.has_own()) {
    const Segment<Rank> segment = find_segment(job, launch.segments, in_turn(runs.own()));
    run = find_transfer(job, segment).run();
    if (launch.fetches_edges) fetch_edges(job, segment, run);
  }
  const bool partial = run.end - run.begin < run.size;
  copy_runs<Grain, kLoadsInFlight, Joins>(job.dst, job.src, job.fill, launch.tiling,
                                          AllRuns{runs.count}, run);

  // The barrier also makes the overhang land after the fill that the runs left there.
  if (job.boxes.mode != Mode::kFill && __syncthreads_or(partial)) {
    const int lanes = kCopyThreads / runs.count, number = threadIdx.x / lanes;
    if (number < runs.count) {
      load_overhang<Grain>(job, find_segment(job, launch.segments, in_turn(runs.first + number)),
                           threadIdx.x % lanes, lanes);
    }
  }
}

// Moves the next visible run of each segment. Returns this thread's new cursor.
template <int Grain, bool Joins = false, int Rank, class Int>
__device__ __forceinline__ int copy_next_visible(const BoxJobOf<Rank>& job,
                                                 const CopyLaunch<Rank>& launch,
                                                 const Probe<Rank>& probe,
                                                 const BlockRivals<Rank>& all_rivals,
                                                 BlockRuns<Int> runs, int cursor) {
  Segment<Rank> segment;
  Transfer<Int> transfer{};
  if (cursor != kSegmentDone) {
    segment = find_segment(job, launch.segments, runs.own());
    transfer = find_transfer(job, segment);
  }
  __shared__ int visible;
  if (threadIdx.x == 0) visible = 0;
  __syncthreads();  // The lists of rivals are whole, and the count is zero.
  Run run{};
  if (cursor != kSegmentDone) {
    const Rivals<Rank> rivals = all_rivals.of(job, segment);
    run = next_run(job, probe, segment, transfer, rivals, cursor);
    // Tiles that overlap rarely abut. In a narrow row, fetching would cost more than it saves.
    const bool ragged = rivals.head != kNoRival && !job.gather && job.row_bytes >= kWideRowBytes;
    if (launch.fetches_edges || ragged) fetch_edges(job, segment, run);
  }
  copy_runs<Grain, searching_loads(Grain), Joins>(job.dst, job.src, job.fill, launch.tiling,
                                                  LiveRuns{visible}, run);
  return cursor;
}

// Moves all that are left. Out of line, so that this rare loop takes no registers from a first
// round.
template <int Grain, bool Joins = false, int Rank, class Int>
__device__ __noinline__ void copy_all_visible(const BoxJobOf<Rank>& job,
                                              const CopyLaunch<Rank>& launch,
                                              const Probe<Rank>& probe,
                                              const BlockRivals<Rank>& rivals, BlockRuns<Int> runs,
                                              int cursor) {
  // The barrier also keeps a round's runs until all are moved.
  do {
    cursor = copy_next_visible<Grain, Joins>(job, launch, probe, rivals, runs, cursor);
  } while (__syncthreads_or(cursor != kSegmentDone));
}

}  // namespace jax_tiles::gpu

// A block's scans over sequence offsets.
#pragma once

#include <cub/block/block_scan.cuh>

#include "geometry/sequences.h"

namespace jax_tiles::gpu {

template <int Threads>
using OffsetScan = cub::BlockScan<int, Threads, cub::BLOCK_SCAN_WARP_SCANS>;

// Plans the offsets [begin, end), given the start before them. Tiles are counted from `begin`.
// Returns how many there are. Synchronize before reading the results.
template <int Threads>
__device__ __forceinline__ int plan_offsets(const SequenceInput& input, int begin, int end,
                                            int start_before, int32_t* start, int32_t* first_tile) {
  __shared__ typename OffsetScan<Threads>::TempStorage starts_storage, tiles_storage;
  const int each = (end - begin + Threads - 1) / Threads;
  begin = min_of<int>(begin + threadIdx.x * each, end);
  end = min_of(begin + each, end);
  OffsetScan<Threads>(starts_storage)
      .ExclusiveScan(largest_offset(input, begin, end), start_before, start_before,
                     cuda::maximum<>{});

  int tiles = 0, total = 0;
  for_each_start(input, begin, end, start_before, [&](int i, int row, int own_tiles) {
    start[i] = row;
    tiles += own_tiles;
  });
  if (input.tile_rows.value() == 0) return 0;
  OffsetScan<Threads>(tiles_storage).ExclusiveSum(tiles, tiles, total);
  for_each_start(input, begin, end, start_before,
                 [&](int i, int, int own_tiles) { first_tile[i] = tiles += own_tiles; });
  return total;
}

}  // namespace jax_tiles::gpu

// A block's scans over sequence offsets.
#pragma once

#include <cub/block/block_scan.cuh>

#include "geometry/sequences.h"

namespace jax_tiles::gpu {

// The scans' values after some offsets.
struct Carry {
  int start, tiles;
};

// Plans up to Threads * Items offsets from `first`. Synchronize before reading the results, or
// calling again.
template <int Threads, int Items>
__device__ __forceinline__ Carry plan_offsets(const SequenceInput& input, int first, Carry carry,
                                              int32_t* start, int32_t* first_tile) {
  using Scan = cub::BlockScan<int, Threads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage starts_storage, tiles_storage;
  first += threadIdx.x * Items;
  int row[Items], before[Items], tiles[Items], largest, total = 0;
#pragma unroll
  for (int i = 0; i < Items; ++i) row[i] = first + i <= input.count ? input.offset(first + i) : 0;
  Scan(starts_storage).ExclusiveScan(row, before, carry.start, cuda::maximum<>{}, largest);
#pragma unroll
  for (int i = 0; i < Items; ++i) {
    row[i] = max_of(row[i], before[i]);
    if (first + i <= input.count) start[first + i] = row[i];
  }

  if (input.tile_rows.value() > 0) {
#pragma unroll
    for (int i = 0; i < Items; ++i) tiles[i] = input.tiles_before(first + i, row[i] - before[i]);
    Scan(tiles_storage).InclusiveSum(tiles, tiles, total);
#pragma unroll
    for (int i = 0; i < Items; ++i) {
      if (first + i <= input.count) first_tile[first + i] = carry.tiles + tiles[i];
    }
  }
  return {max_of(carry.start, largest), carry.tiles + total};
}

}  // namespace jax_tiles::gpu

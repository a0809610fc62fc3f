// The way that an add, or the zeroing of a new array, goes through the array's cells.
#pragma once

#include "geometry/box_cells.h"
#include "paths/box_crowding.h"

namespace jax_tiles {

inline constexpr int kCellWarps = 4;  // in a block

struct CellPath {
  CellShape shape;
  int slices = 1;  // A deep sum is cut into this many partial ones, which a second kernel adds up.
  bool prefetches = false;  // `dst`, while the tiles are read
  bool shared = false;      // The warps of a block then take turns at one cell's pieces.
  int depth = 1;            // how many pieces to keep in flight, if the kernel can
};

// The partial sums of one slice.
int64_t slice_bytes(const BoxJob& job);

// How many slices occupy the GPU, up to `worthwhile`, within the bound on scratch memory.
int choose_slices(const BoxJob& job, int64_t owners, double worthwhile, int64_t spare_bytes = 0);

// A warp sums a chunk of a cell at a time. This many elements of it fit in a lane's registers,
// beside the loads from `depth` pieces.
JAX_TILES_HOST_DEVICE constexpr int sums_per_lane(int element_bytes, int depth) {
  return element_bytes >= 4 ? 64 / element_bytes : 32 / depth;
}

// If tiles begin and end on packs of this size, a lane takes a whole one at a time.
JAX_TILES_HOST_DEVICE constexpr int pack_bytes(int element_bytes) {
  return element_bytes == 1 ? 8 : kVectorBytes;
}
inline constexpr int kLargestPackedRank = 4;
bool goes_by_packs(const BoxJob& job);

CellPath choose_cells(const BoxJob& job);

double cells_cost(const BoxJob& job, const CellPath& path, const Crowding& crowding);

// Whether a new array is zeroed only where no tile lands. If tiles are sparse or tiny, finding
// those places costs more than zeroing it all.
inline constexpr int kLeastTileToZeroAround = 512;
bool zeroes_by_cell(const BoxJob& job, const CellPath& path);

}  // namespace jax_tiles

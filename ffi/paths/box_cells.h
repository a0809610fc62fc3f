// The way that an add, or the zeroing of a new array, goes through the array's cells.
#pragma once

#include "geometry/box_cells.h"
#include "paths/box_geometry.h"

namespace jax_tiles {

// An add of up to this many small tiles goes element by element instead, in half the time.
inline constexpr int kFewTiles = 256;
bool is_few(const BoxJob& job);

// Sums of this many tiles take under 5% of their memory, even when widened from one byte.
inline constexpr int kPileTiles = 128;

struct CellPath {
  CellShape shape;
  int column_bits;  // 1 << this many of a cell's vectors lie side by side
  bool shifting;    // Rows start at different places in a vector.
  int slices = 1;   // A deep sum is cut into this many partial ones, which a second kernel adds up.
  int64_t slice_elements = 0;
  bool prefetches = false;  // `dst`, while the tiles are read

  // For the slices' partial sums, or else for those of piles.
  int64_t scratch_bytes(const BoxJob& job) const;
};

// Narrow elements widen when summed, so fewer of them fit in a lane's registers.
JAX_TILES_HOST_DEVICE constexpr int vectors_per_lane(int element_bytes) {
  return element_bytes == 1 ? 2 : 4;
}

// A cell holds up to `vectors` vectors, a power of two.
CellPath choose_cells(const BoxJob& job, int vectors);
CellPath choose_warp_cells(const BoxJob& job);

// Whether a new array is zeroed only where no tile lands. If tiles are sparse or tiny, finding
// those places costs more than zeroing it all.
inline constexpr int kLeastTileToZeroAround = 512;
bool zeroes_by_cell(const BoxJob& job, const CellPath& path);

}  // namespace jax_tiles

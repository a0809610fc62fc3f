// The way that an N-D operation runs. Handlers and `explain` both ask here.
#pragma once

#include "geometry/box_cells.h"
#include "paths/box_geometry.h"
#include "paths/runs.h"

namespace jax_tiles {

struct CopyPath {
  RunTiling tiling;
  int group_bits;
  int grain;
  bool streaming;
  bool fetches_edges;
};

CopyPath choose_copy(const BoxJob& job);

// 1 << `column_bits` of a cell's vectors lie side by side.
struct CellPath {
  CellShape shape;
  int column_bits;
  bool shifting;  // Rows start at different places in a vector.
  int slices;     // A deep sum is cut into this many partial ones, which a second kernel adds up.
  int64_t slice_elements;
  bool prefetches;  // `dst`, while the tiles are read

  int64_t partial_bytes(const BoxJob& job) const {
    return slices == 1 ? 0 : slices * job.batch.items * slice_elements * job.number.sum_bytes();
  }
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

// Whether the GPU should bin the tiles first.
bool wants_plan(const BoxJob& job);

}  // namespace jax_tiles

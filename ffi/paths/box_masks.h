// The way that a store goes through cells of the array, with a bit for each tile that reaches one.
#pragma once

#include <cmath>
#include <numeric>
#include <optional>

#include "paths/box_crowding.h"

namespace jax_tiles {

// A cell is 32 words wide, one for each lane of its warp. It moves this many rows at a time.
JAX_TILES_HOST_DEVICE constexpr int chunk_rows(int word_bytes) { return word_bytes < 16 ? 16 : 8; }
inline constexpr int kMostCellRows = 128;

// A cell with more pieces than this is crowded, and takes several times as long.
inline constexpr int kMaskedPieces = 64;

struct MaskPath {
  int word_bytes;
  int side[kLargestUnrolledRank];  // a cell's size: powers of two, and in words on axis 0
  int row_axis = 1;                // that of a chunk
  int64_t cells = 0;
  bool plans = false, fetches_edges = false;
  double cost = INFINITY;  // with the plan's

  int rows() const { return std::reduce(side + 1, std::end(side), 1, std::multiplies{}); }
};

// In bytes, of the tiles or of the array that a copy reads.
template <int Rank>
int64_t other_stride(const BoxJobOf<Rank>& job, int d) {
  const auto& axis = job.boxes.axis[d];
  return job.source == BoxSource::kArray ? axis.stride[kCopySource] : axis.tile_stride;
}

std::optional<MaskPath> choose_masks(const BoxJob& job, const Crowding& crowding, bool may_plan);

}  // namespace jax_tiles

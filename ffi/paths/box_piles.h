// Piles are tiles with one box, which an add sums beforehand.
#pragma once

#include "paths/box_geometry.h"

namespace jax_tiles {

// Sums of this many tiles take under 5% of their memory, even when widened from one byte.
inline constexpr int kPileTiles = 128;

// For the sums of piles, or 0 if none are looked for.
inline int64_t pile_bytes(const BoxJob& job) {
  // A shorter chain is not worth the launch that looks for piles.
  constexpr int kLeastGroups = 32;
  const int64_t groups = job.boxes.count.value() / kPileTiles;
  if (groups < kLeastGroups) return 0;
  return job.batch.items * groups *
         (job.tile_bytes / job.number.bytes * job.number.sum_bytes() + 1);
}

}  // namespace jax_tiles

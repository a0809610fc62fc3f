// The way that an add runs.
#pragma once

#include "paths/box_cells.h"

namespace jax_tiles {

enum class AddKernel { kFew, kElements, kCells };

inline constexpr int kFewTiles = 256;

AddKernel choose_add(const BoxJob& job);

// Sums of this many tiles take under 5% of their memory, even when widened from one byte.
inline constexpr int kPileTiles = 128;

// For the sums of piles, or 0 if none are looked for.
int64_t pile_bytes(const BoxJob& job);

// For the partial sums of slices, if there are any, or else for piles.
int64_t scratch_bytes(const BoxJob& job);

}  // namespace jax_tiles

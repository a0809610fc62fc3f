// Sizes and thresholds, as measured on an H100.
#pragma once

#include <cstdint>

#include "jax_tiles/arithmetic.cuh"

namespace jax_tiles {

inline constexpr int64_t kMiB = 1 << 20;
inline constexpr int kSectorBytes = 32, kCacheLineBytes = 128;

// About as many as an H100 runs at once. A fixed number, since it decides the order of sums.
inline constexpr int kResidentWarps = 3072;

// Without a plan, a search by words or for a canvas reads at most this many tiles.
inline constexpr int kLongestScan = 4096;

inline constexpr int kCopyThreads = 256;
// A block moves this much with every load in flight at once. Any less, and its start-up shows.
inline constexpr int kCopyBlockBytes = 16384;
// A block that must search before it moves anything takes more, with as many loads in flight as its
// registers hold: 3 to 10% faster. Beyond that, the last blocks hold up the end.
JAX_TILES_HOST_DEVICE constexpr int searching_loads(int grain) { return grain == 1 ? 4 : 6; }
constexpr int searching_block_bytes(int grain) { return grain == 1 ? 32768 : 24576; }
// A small job takes smaller blocks, down to one vector a thread, until it has this many.
inline constexpr int kBlocksToFillDevice = 264;
// Longer rows are cut, so that whole segments fill a block to within an eighth.
inline constexpr int kMaxSegmentBytes = 2048;

}  // namespace jax_tiles

// Sizes and thresholds, as measured on an H100.
#pragma once

#include <cstdint>
#include <cstdlib>

namespace jax_tiles {

inline int64_t tune(const char* name, int64_t value) {
  const char* text = std::getenv(name);
  return text ? std::atoll(text) : value;
}

// A copying block, and the bytes that it moves with every load in flight at once.
inline constexpr int kCopyThreads = 256;
inline constexpr int kCopyBlockBytes = 16384;
// A small job takes smaller blocks, down to one vector a thread, until it has this many.
inline constexpr int kBlocksToFillDevice = 264;
// Longer rows are cut, so that whole segments fill a block to within an eighth.
inline constexpr int kMaxSegmentBytes = 2048;

}  // namespace jax_tiles

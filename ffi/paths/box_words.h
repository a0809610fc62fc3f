// The way that a load, store or copy goes through its tiles word by word.
#pragma once

#include "paths/box_geometry.h"

namespace jax_tiles {

// A large load has this many bytes in flight a thread, in words of at least 4.
inline constexpr int kWordBytesInFlight = 48;

// A tile is cut into parts. The lanes of a part take its words in turn.
struct WordPath {
  int word_bytes;
  int parts;          // of a tile
  int lane_bits = 0;  // 1 << this many lanes share a part
  int words_per_lane = 1;
  bool skewed = false;  // Parts start on the cache lines of the buffer of tiles.

  int64_t threads(const BoxJob& job) const { return job.tiles() * parts << lane_bits; }
};

WordPath choose_words(const BoxJob& job);

// Whether the geometry is unrolled, and the words of an array and of all tiles count in 32 bits.
bool fits_words(const BoxJob& job, int word_bytes);

// Whether going by words is faster than going by rows.
bool goes_by_words(const BoxJob& job);

}  // namespace jax_tiles

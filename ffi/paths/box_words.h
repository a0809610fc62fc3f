// The way that an operation goes through its tiles word by word.
#pragma once

#include "paths/box_crowding.h"

namespace jax_tiles {

// A large load has this many bytes in flight a thread, in words of at least 4.
inline constexpr int kWordBytesInFlight = 48;

// A lane that looks for other tiles holds this many words meanwhile.
JAX_TILES_HOST_DEVICE constexpr int held_words(int word_bytes) {
  return word_bytes <= 4 ? 8 : 32 / word_bytes;
}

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
// The same, with as many lanes, for words that are smaller than the shapes allow.
WordPath with_word_bytes(WordPath path, int word_bytes);

// Whether the geometry is unrolled, and the words of an array and of all tiles count in 32 bits.
bool fits_words(const BoxJob& job, int word_bytes);

// The same for a store or an add, which also packs a word's coordinates into 32 bits.
bool fits_owned_words(const BoxJob& job, int word_bytes);

// Whether all threads run at once.
bool is_small_call(const BoxJob& job);

// Whether a load is faster by words than by rows.
bool loads_by_words(const BoxJob& job);

// Of a store, its gradient or an add.
double words_cost(const BoxJob& job, const Crowding& crowding, bool plans);

}  // namespace jax_tiles

#include "paths/box_words.h"

#include <algorithm>
#include <bit>

#include "paths/box_copy.h"
#include "paths/tuning.h"

namespace jax_tiles {
namespace {

// Four blocks on each multiprocessor of an H100.
constexpr int kResidentThreads = 135000;

}  // namespace

WordPath choose_words(const BoxJob& job) {
  const int word_bytes = alignment(job);
  const int64_t words = job.tile_bytes / word_bytes;
  // A small job is as slow as one thread. In a large one, two turns of loads pay for a tile's
  // start-up.
  const int64_t wanted = ceil_div(job.tiles() * words, kResidentThreads);
  const int64_t at_once = std::min<int64_t>(wanted, kWordBytesInFlight / std::max(word_bytes, 4));
  const int64_t per_lane = std::min(wanted, job.gather ? 2 * at_once : at_once);
  // One lane alone would write no two words at once. Idle lanes still help to look for rivals.
  const int64_t searching = job.ordered ? kResidentThreads / job.tiles() : 0;
  const uint64_t lanes =
      std::max({ceil_div(words, at_once), std::min<int64_t>(words, 2), searching});
  const int lane_bits = std::min<int>(std::bit_width(lanes - 1), 5);
  const bool skewed = job.gather && per_lane > 1 && words >= 8 * 32 && words % 32 != 0;
  const int64_t turns = ceil_div(words + (skewed ? 31 : 0), 1 << lane_bits),
                parts = ceil_div(turns, per_lane);
  return {word_bytes, static_cast<int>(parts), lane_bits, static_cast<int>(ceil_div(turns, parts)),
          skewed};
}

bool fits_words(const BoxJob& job, int word_bytes) {
  // Idle lanes at most double the threads.
  const int64_t most_bytes = kSmallInt * word_bytes;
  return fits_unrolled(job, 0) && job.tiles() * job.tile_bytes < most_bytes &&
         std::max(job.array_bytes[kArray], job.array_bytes[kCopySource]) < most_bytes;
}

bool goes_by_words(const BoxJob& job) {
  const int word_bytes = alignment(job);
  if (!fits_words(job, word_bytes)) return false;
  // A small job saves 0.4 to 2 us.
  if (2 * job.tiles() * (job.tile_bytes / word_bytes) <= 3 * kResidentThreads) return true;
  if (choose_copy(job).panel.rows > 1) return false;
  // Describing a row takes as long as finding this many words.
  constexpr int kWordsPerRow = 6;
  const int64_t few_bytes = kWordsPerRow * std::min(word_bytes, 8);
  // These move one word at a time.
  if (!job.gather || job.ordered) return 2 * job.tile_bytes <= few_bytes;
  if (job.row_bytes <= few_bytes) return true;
  // Rows that end within a vector would write it in two parts: 3 to 25% slower.
  return word_bytes >= 4 && job.boxes.rank <= 4 && job.row_bytes < kWideRowBytes &&
         job.row_bytes % kVectorBytes != 0;
}

}  // namespace jax_tiles

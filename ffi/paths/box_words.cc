#include "paths/box_words.h"

#include <algorithm>
#include <bit>

#include "paths/box_cells.h"
#include "paths/box_panels.h"
#include "paths/tuning.h"

namespace jax_tiles {
namespace {

// Four blocks on each multiprocessor of an H100.
constexpr int kResidentThreads = 135000;

}  // namespace

WordPath choose_words(const BoxJob& job) {
  const int packed = pack_bytes(job.number.bytes);
  const int word_bytes = !job.add ? alignment(job) : goes_by_packs(job) ? packed : job.number.bytes;
  const int64_t words = job.tile_bytes / word_bytes;
  const bool streams = job.gather && !job.ordered;
  // A small job is as slow as one thread. In a large one, two turns of loads pay for a tile's
  // start-up.
  const int64_t wanted = ceil_div(job.tiles() * words, kResidentThreads);
  const int64_t at_once = std::min<int64_t>(
      wanted, streams ? kWordBytesInFlight / std::max(word_bytes, 4) : held_words(word_bytes));
  const int64_t per_lane = std::min(wanted, streams ? 2 * at_once : at_once);
  // One lane alone would write no two words at once. Idle lanes still help to look for rivals.
  const int64_t searching = job.ordered || job.add ? kResidentThreads / job.tiles() : 0;
  const uint64_t lanes =
      std::max({ceil_div(words, at_once), std::min<int64_t>(words, 2), searching});
  const int lane_bits = std::min<int>(std::bit_width(lanes - 1), 5);
  const bool skewed = streams && per_lane > 1 && words >= 8 * 32 && words % 32 != 0;
  const int64_t turns = ceil_div(words + (skewed ? 31 : 0), 1 << lane_bits),
                parts = ceil_div(turns, per_lane);
  return {word_bytes, static_cast<int>(parts), lane_bits, static_cast<int>(ceil_div(turns, parts)),
          skewed};
}

WordPath with_word_bytes(WordPath path, int word_bytes) {
  path.parts *= path.word_bytes / word_bytes;
  path.word_bytes = word_bytes;
  return path;
}

bool fits_words(const BoxJob& job, int word_bytes) {
  // Idle lanes at most double the threads.
  const int64_t most_bytes = kSmallInt * word_bytes;
  return fits_unrolled(job, 0) && job.tiles() * job.tile_bytes < most_bytes &&
         std::max(job.array_bytes[kArray], job.array_bytes[kCopySource]) < most_bytes;
}

bool fits_owned_words(const BoxJob& job, int word_bytes) {
  // Each axis may waste a bit in rounding, and has a guard bit.
  constexpr int64_t kMostWords = 1 << (32 - 2 * kLargestUnrolledRank);
  return fits_words(job, word_bytes) && job.tile_bytes <= kMostWords * word_bytes;
}

bool is_small_call(const BoxJob& job) {
  return 2 * job.tiles() * (job.tile_bytes / alignment(job)) <= 3 * kResidentThreads;
}

double words_cost(const BoxJob& job, const Crowding& crowding, bool plans) {
  // A warp starts, a word is found, a byte is stored, a write reaches a sector, and a row has no
  // other beside it.
  constexpr double kLaunch = 2.4e6, kWarpAxis = 45, kWordAxis = 0.51, kStoredByte = 0.28,
                   kSector = 7.7, kLoneRow = 37;
  // Work and delay: lanes read a stretch each, meet a rival, or scan a tile each.
  constexpr double kStretchAxis = 270, kRival = 118, kRivalDelay = 2e5, kPairAxis = 0.41,
                   kScanAxisDelay = 4.6e4;
  const WordPath path = choose_words(job);
  const int lanes = 1 << path.lane_bits;
  const double rank = compiled_rank(job), warps = path.threads(job) / 32.0,
               moved = job.tiles() * job.tile_bytes;
  const double writes = (job.add ? moved : crowding.touched) /
                        std::min<int64_t>({path.word_bytes * lanes, job.row_bytes, kSectorBytes});
  double cost = kLaunch + rank * (warps * kWarpAxis + moved / path.word_bytes * kWordAxis) +
                crowding.touched * kStoredByte + writes * kSector +
                moved / job.row_bytes * (1 - crowding.covered) * kLoneRow;
  if (!job.add && !job.ordered) return cost;
  // An add loads its own words only after the search, and then those of `dst` too.
  constexpr double kAddedByte = 0.4;
  if (job.add) cost += moved * kAddedByte;
  cost += crowding.rivals * (warps * kRival + kRivalDelay);
  if (!plans)
    return cost + rank * job.boxes.count.value() *
                      (job.tiles() * path.parts * kPairAxis + kScanAxisDelay / lanes);
  if (!job.add && crowding.may_be_grid) return cost;
  return cost + rank * warps * ceil_div(crowding.stretches, lanes) * kStretchAxis;
}

bool loads_by_words(const BoxJob& job) {
  const int word_bytes = alignment(job);
  if (!fits_words(job, word_bytes)) return false;
  // That saves 0.4 to 2 us.
  if (is_small_call(job)) return true;
  if (find_panel(job).rows > 1) return false;
  // Describing a row takes as long as finding this many words, or twice as many if it is the only
  // one.
  const int words_per_row = job.rows.value() > 1 ? 6 : 12;
  if (job.row_bytes <= words_per_row * std::min(word_bytes, 8)) return true;
  // Rows that end within a vector would write it in two parts: 3 to 25% slower.
  return word_bytes >= 4 && job.boxes.rank <= 4 && job.row_bytes < kWideRowBytes &&
         job.row_bytes % kVectorBytes != 0;
}

}  // namespace jax_tiles

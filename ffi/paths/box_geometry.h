// From the shapes of an N-D operation to its merged geometry.
#pragma once

#include <span>

#include "geometry/box_job.h"

namespace jax_tiles {

using Sizes = std::span<const int64_t>;

inline constexpr int64_t kMaxPlannedTiles = int64_t{1} << 28;
inline constexpr int kMaxPlanGroups = 1000, kMaxGroupBuckets = 8192;

// Beside an order, a store's rivals need to know if there are any, and sums need tiles to keep
// their order within a bucket.
enum class PlanUse { kOrder, kRivals, kSums };

// A plan's size has a closed form, so that it can be stated for symbolic shapes too.
inline constexpr int kPlanWordsPerTile = 7, kPlanSpareWords = 16;
constexpr int64_t plan_words(int64_t tiles, int columns) {
  return tiles * (columns + kPlanWordsPerTile) + kPlanSpareWords;
}

// `source` is the array that a copy reads, and otherwise `array` again. `axes` and `shape` are in
// the order of the offsets. The tiles must not be empty.
void set_geometry(BoxJob& job, Sizes array, Sizes source, int64_t element_bytes, Sizes axes,
                  Sizes shape, int64_t count, Mode mode);

// What every address and edge of the job is a multiple of, up to 16.
int alignment(const BoxJob& job);

// What the tiles' edges on axis 0 are multiples of, in bytes, up to 16.
int edge_alignment(const BoxJob& job);

// Takes up the caller's promise of aligned offsets, where it is safe to.
void accept_alignment_promise(BoxJob& job);

// Of one batch item.
inline int64_t tiles_bytes(const BoxJob& job) { return job.boxes.count.value() * job.tile_bytes; }

// The rank of the kernel that serves a job.
inline int compiled_rank(const BoxJob& job) { return round_up(job.boxes.rank, 2); }

// Up to here, a plan in one launch is 0.5 to 3 us quicker than one in two.
inline constexpr int kMostTilesInShortPlan = 2560;
inline bool has_short_plan(const BoxJob& job) {
  return job.boxes.count.value() <= kMostTilesInShortPlan && fits_unrolled(job, 0);
}

// Costs are times in picoseconds, fitted to drawn workloads on an H100. They only rank kernels.
inline double plan_cost(const BoxJob& job) {
  return (has_short_plan(job) ? 3e6 + 600.0 * job.boxes.count.value() : 6e6) + 50.0 * job.tiles();
}

inline int64_t row_pitch(const BoxJob& job, Side side) {
  return job.boxes.axis[0].size[side] * job.unit;
}

}  // namespace jax_tiles

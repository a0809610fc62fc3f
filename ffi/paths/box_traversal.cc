#include "paths/box_traversal.h"

#include <algorithm>
#include <cmath>

#include "paths/box_panels.h"
#include "paths/box_words.h"
#include "paths/tuning.h"

namespace jax_tiles {
namespace {

// Each phase takes stretches of at least `bytes` from a tile.
Phasing most_phases(const BoxJob& job, double bytes) {
  Phasing best;
  for (int d = job.boxes.rank - 1; d >= 0; --d) {
    const auto& axis = job.boxes.axis[d];
    const int64_t layers = axis.tile.value();
    const int64_t phases = layers / std::ceil(bytes / axis.tile_stride);
    if (phases > best.phases) best = {d, phases};
  }
  return best;
}

// Otherwise the cache hides what neighbours share: sectors, cache lines, or the same data.
bool outgrows_cache(const BoxJob& job) {
  const int64_t moved = tiles_bytes(job), array = job.array_bytes[kArray];
  return moved * job.batch.items >= 32 * kMiB && array >= 16 * kMiB && 2 * moved >= array;
}

// What a load reads in vain if its tiles come in no order. A row on its own wastes about one
// 64-byte access.
double wasted_bytes(const BoxJob& job, const Crowding& crowding, const Panel& panel) {
  const int64_t moved = tiles_bytes(job), array = job.array_bytes[kArray];
  const int64_t stretch = panel.rows * job.row_bytes;
  // Single rows are often distinct even when they are too few for a grid.
  const double needed = job.rows.value() > 1 && !crowding.may_be_grid ? crowding.covered * array
                                                                      : std::min(moved, array);
  const double read = moved * (stretch % kCacheLineBytes == 0 ? 1 : 1 + 60.0 / stretch);
  return (read - needed) * job.batch.items;
}

// In bytes' worth of time. Tiles that end within a sector are slow to write out of order.
double sorting_bytes(const BoxJob& job) {
  const double per_tile = job.tile_bytes % kSectorBytes == 0 ? 270
                          : loads_by_words(job)              ? 504
                                                             : 2160;
  return job.boxes.count.value() * per_tile;
}

}  // namespace

bool sorting_pays_for_store(const BoxJob& job) {
  if (!outgrows_cache(job)) return false;
  const Panel panel = find_panel(job);
  // A tile's place in a plan costs about as much as writing one or two short rows out of order.
  if (job.tile_bytes < kWideRowBytes && job.rows.value() < 4 * panel.rows) return false;
  const int64_t stretch = panel.rows * job.row_bytes;
  return has_neighbours(job, panel) && stretch < 2 * kWideRowBytes &&
         stretch % kCacheLineBytes != 0;
}

LoadOrder choose_load_order(const BoxJob& job) {
  // What is read and written between two uses of the same data should be under the first, and must
  // be under the second.
  constexpr double kPhaseBytes = 16e6, kCachedBytes = 24e6;
  // What a phase takes of a tile in one stretch. Less is slow to write, and more gains nothing.
  constexpr double kLeastStretchBytes = 2048, kMostStretchBytes = 8192;
  // Offsets that come sorted gain nothing from either, hence the margin.
  constexpr double kMarginBytes = 27e6;
  if (!outgrows_cache(job) || job.tile_bytes < kWideRowBytes) return {};
  const Crowding crowding(job);
  const Panel panel = find_panel(job);
  const double saved = wasted_bytes(job, crowding, panel) - kMarginBytes;
  if (saved <= 0) return {};
  const bool sorts = saved > sorting_bytes(job);
  if (panel.rows > 1) return {{}, sorts};
  const double traffic = tiles_bytes(job) + crowding.touched / job.batch.items;
  const Phasing phasing = most_phases(
      job, clamp(job.tile_bytes * kPhaseBytes / traffic, kLeastStretchBytes, kMostStretchBytes));
  if (traffic / phasing.phases <= kCachedBytes) return {phasing, false};
  if (!sorts) return {};
  // Once sorted, a tile meets its neighbours on an outer axis only a whole slab of tiles later.
  const auto& axis = job.boxes.axis[phasing.axis];
  const bool thick = traffic * axis.tile.value() / axis.size[kArray] > kCachedBytes;
  return {thick && !crowding.may_be_grid ? phasing : Phasing{}, true};
}

}  // namespace jax_tiles

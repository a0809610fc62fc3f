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

}  // namespace

// It does where neighbours share sectors or cache lines, or read the same data, and the cache is
// too small to hide that.
bool order_pays(const BoxJob& job, const Crowding& crowding) {
  const int64_t moved = tiles_bytes(job), array = job.array_bytes[kArray];
  if (moved * job.batch.items < 32 * kMiB || array < 16 * kMiB || 2 * moved < array) return false;
  const Panel panel = find_panel(job);
  // A tile's place in a plan costs about as much as writing one or two short rows out of order.
  if (job.tile_bytes < kWideRowBytes && (job.gather || job.rows.value() < 4 * panel.rows))
    return false;
  const int64_t stretch = panel.rows * job.row_bytes;
  const bool whole_lines = stretch % kCacheLineBytes == 0;
  if (!job.gather) return has_neighbours(job, panel) && stretch < 2 * kWideRowBytes && !whole_lines;

  // In bytes' worth of time. A row on its own wastes about one 64-byte access. A plan takes 5 us
  // and 50 ps a tile, and tiles that end within a sector are slow to write out of order. Offsets
  // that come sorted gain nothing, hence the margin.
  // Single rows are often distinct even when they are too few for a grid.
  const double needed = job.rows.value() > 1 && !crowding.may_be_grid ? crowding.covered * array
                                                                      : std::min(moved, array);
  const double wasted = moved * (whole_lines ? 1 : 1 + 60.0 / stretch) - needed;
  const double per_tile = job.tile_bytes % kSectorBytes == 0 ? 150
                          : loads_by_words(job)              ? 280
                                                             : 1200;
  const double planning = 15e6 + job.boxes.count.value() * per_tile;
  return wasted * job.batch.items > 1.8 * planning;
}

LoadOrder choose_load_order(const BoxJob& job) {
  // What is read and written between two uses of the same data should be under the first, and must
  // be under the second.
  constexpr double kPhaseBytes = 16e6, kCachedBytes = 24e6;
  // What a phase takes of a tile in one stretch. Less is slow to write, and more gains nothing.
  constexpr double kLeastStretchBytes = 2048, kMostStretchBytes = 8192;
  const Crowding crowding(job);
  if (!order_pays(job, crowding)) return {};
  if (find_panel(job).rows > 1) return {{}, true};
  const double traffic = tiles_bytes(job) + crowding.touched / job.batch.items;
  const Phasing phasing = most_phases(
      job, clamp(job.tile_bytes * kPhaseBytes / traffic, kLeastStretchBytes, kMostStretchBytes));
  if (traffic / phasing.phases <= kCachedBytes) return {phasing, false};
  // Once sorted, a tile meets its neighbours on an outer axis only a whole slab of tiles later.
  const auto& axis = job.boxes.axis[phasing.axis];
  const bool thick = traffic * axis.tile.value() / axis.size[kArray] > kCachedBytes;
  return {thick && !crowding.may_be_grid ? phasing : Phasing{}, true};
}

}  // namespace jax_tiles

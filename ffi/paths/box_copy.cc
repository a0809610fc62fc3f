#include "paths/box_copy.h"

#include <algorithm>

#include "paths/box_words.h"
#include "paths/tuning.h"

namespace jax_tiles {
namespace {

// Four neighbours that take turns row by row meet in the cache: up to 15% faster than one at a
// time.
constexpr int kGroupBits = 2;
constexpr int kMostGroupedRivals = 12;
// Such rows run near the limit one by one, and then lose nothing at other offsets than 0.
constexpr int kLeastUnjoinedRowBytes = 64;

Panel find_panel(const BoxJob& job) {
  const Boxes<kAnyRank>& boxes = job.boxes;
  Panel panel{1, 1, row_pitch(job, kArray)};
  if (job.row_bytes >= kLeastUnjoinedRowBytes ||
      !fits_unrolled(job, job.tiles() * job.rows.value()))
    return panel;
  for (int d = 0; d + 1 < boxes.rank; ++d) {
    const auto& axis = boxes.axis[d];
    const int64_t spanned = panel.rows * job.row_bytes, tile = axis.tile.value();
    if (axis.size[kArray] != tile || axis.size[kCopySource] != tile || spanned > kMaxSegmentBytes)
      break;
    // A run takes whole steps of the next axis, so that its first and last rows vouch for the rest.
    const auto& next = boxes.axis[d + 1];
    const int64_t steps =
        ceil_div(next.tile.value(), ceil_div(next.tile.value(), kMaxSegmentBytes / spanned));
    panel = {panel.rows * next.tile.value(), static_cast<int>(panel.rows * steps),
             spanned * next.size[kArray]};
  }
  return panel;
}

// Whether a tile is likely to have another right beside it.
bool has_neighbours(const BoxJob& job, const Panel& panel) {
  return 2 * tiles_bytes(job) >= job.array_bytes[kArray] &&
         2 * panel.rows * job.row_bytes <= panel.pitch;
}

// Overlap hides a part of a block's bytes, so it takes more: up to 20% faster where the tiles must
// overlap, and 4% where many wide ones happen to.
int ordered_block_bytes(const BoxJob& job, int grain) {
  if (2 * tiles_bytes(job) > 3 * job.array_bytes[kArray]) return 65536;
  const bool wide = job.rows.value() > 1 && job.row_bytes >= kWideRowBytes && job.plan.words;
  return wide ? 40960 : searching_block_bytes(grain);
}

}  // namespace

CopyPath choose_copy(const BoxJob& job) {
  const Panel panel = find_panel(job);
  const int grain = grain_for(alignment(job));
  // In a load, groups must not cut the tiles within sectors. A block has room for only so many
  // tiles' rivals.
  const bool groups = job.plan.words &&
                      (!job.ordered || Crowding(job).rivals <= kMostGroupedRivals) &&
                      panel.rows == 1 && job.rows.value() > 1 && job.row_bytes < kWideRowBytes &&
                      (!job.gather || job.row_bytes % kSectorBytes == 0);
  // Joined runs gain from twice as many neighbours. Clearing is slower with them.
  const bool joins = job.plan.words && grain == 4 && job.boxes.rank <= kLargestJoinedRank &&
                     job.rows.value() > 1 && job.row_bytes < kWideRowBytes &&
                     job.row_bytes % kVectorBytes != 0 && job.source != BoxSource::kNone;
  const int group_bits = groups ? kGroupBits + joins : 0;
  const int block_bytes = job.ordered ? ordered_block_bytes(job, grain) : kCopyBlockBytes;
  const int edges = job.gather ? common_alignment(job.row_bytes) : edge_alignment(job);
  RunTiling tiling =
      tile_runs(round_up(job.tiles(), 1 << group_bits) * job.rows.value(), 1, job.row_bytes,
                common_alignment(address_of(job.dst), edges), block_bytes);
  tiling.runs_per_block = std::max(tiling.runs_per_block >> group_bits, 1) << group_bits;

  // Neighbours in the array's order complete each other's sectors, unless extents part them, and a
  // small job stays in the cache.
  const bool fetches_edges = !job.gather && job.batch.items * tiles_bytes(job) > 4 * kMiB &&
                             !(job.plan.words && !job.boxes.extents && has_neighbours(job, panel));
  return {tiling, panel, group_bits, grain, fetches_edges, joins};
}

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

double runs_cost(const BoxJob& job, const Crowding& crowding, bool plans) {
  // A run is described, may end within a vector, and may end within a word.
  constexpr double kLaunch = 2.7e6, kRunAxis = 1.65, kRaggedRunAxis = 3.75, kUnalignedRun = 9.5;
  // A byte is stored, is a tile's, or is a gradient's zero; and a row has no other beside it.
  constexpr double kStoredByte = 0.57, kTileByte = 0.1, kZeroByte = 0.25, kLoneRow = 66;
  // A block waits for its first rivals, a stretch is read, a run meets a rival, and a block scans.
  constexpr double kFirstRivalAxis = 1.4e5, kStretchAxis = 18, kRunRival = 3, kPairAxis = 480;
  const double rank = compiled_rank(job), tiles = job.tiles(), moved = tiles * job.tile_bytes;
  const double rows = tiles * job.rows.value(), joined = rows / find_panel(job).run_rows;
  const double rivals = job.ordered ? crowding.rivals : 0;
  // Rows that adjoin are one run, unless another tile overlaps theirs.
  const double runs = rivals > 0.1 ? rows : joined;
  const double per_run = rank * (kRunAxis + (job.row_bytes % kVectorBytes ? kRaggedRunAxis : 0)) +
                         (edge_alignment(job) < 4 ? kUnalignedRun : 0) +
                         std::min(rivals, 100.0) * kRunRival;
  const double moving = crowding.touched * kStoredByte + moved * kTileByte +
                        (job.gather ? (moved - crowding.touched) * kZeroByte : 0) +
                        joined * (1 - crowding.covered) * kLoneRow;
  double searching = std::min(rivals, 4.0) * kFirstRivalAxis;
  if (plans && rivals > 0) searching += tiles * crowding.stretches * kStretchAxis;
  if (!plans && job.ordered) {
    const double per_block = std::max(tiles / choose_copy(job).tiling.blocks(), 1.0);
    searching += job.boxes.count.value() * per_block * kPairAxis;
  }
  return kLaunch + runs * per_run + moving + rank * searching;
}

}  // namespace jax_tiles

#include "paths/box_copy.h"

#include <algorithm>

#include "paths/box_traversal.h"
#include "paths/tuning.h"

namespace jax_tiles {
namespace {

// Four neighbours that take turns row by row meet in the cache: up to 15% faster than one at a
// time.
constexpr int kGroupBits = 2;
// A group multiplies a block's search, which goes by a tile's rivals times its stretches.
constexpr int kLongestGroupedSearch = 36;

// Overlap hides a part of a block's bytes, so it takes more: up to 20% faster where the tiles must
// overlap, and 4% where many wide ones happen to.
int ordered_block_bytes(const BoxJob& job, int grain) {
  if (4 * tiles_bytes(job) > 5 * job.array_bytes[kArray]) return 65536;
  const bool wide = job.rows.value() > 1 && job.row_bytes >= kWideRowBytes && job.plan.words;
  return wide ? 40960 : searching_block_bytes(grain);
}

// Stored in the array's order, such tiles complete each other's sectors.
bool likely_abut(const BoxJob& job, const Panel& panel, const Crowding& crowding) {
  const bool disjoint = !job.ordered && job.source != BoxSource::kNone;
  return !job.boxes.extents && has_neighbours(job, panel) &&
         (disjoint || crowding.may_be_grid || tiles_bytes(job) > 0.9 * job.array_bytes[kArray]);
}

}  // namespace

CopyPath choose_copy(const BoxJob& job) {
  const Panel panel = find_panel(job);
  const Crowding crowding(job);
  const int grain = grain_for(alignment(job));
  const Phasing phasing = job.gather && !job.ordered ? choose_load_order(job).phasing : Phasing{};
  const bool sorted = job.plan.words && phasing.phases == 1;
  // In a load, groups must not cut the tiles within sectors.
  const bool groups =
      sorted && (!job.ordered || crowding.rivals * crowding.stretches <= kLongestGroupedSearch) &&
      panel.rows == 1 && job.rows.value() > 1 && job.row_bytes < kWideRowBytes &&
      (!job.gather || job.row_bytes % kSectorBytes == 0);
  // Joined runs gain from twice as many neighbours. Clearing is slower with them.
  const bool joins = sorted && grain == 4 && job.boxes.rank <= kLargestJoinedRank &&
                     job.rows.value() > 1 && job.row_bytes < kWideRowBytes &&
                     job.row_bytes % kVectorBytes != 0 && job.source != BoxSource::kNone;
  const int group_bits = groups ? kGroupBits + joins : 0;
  const int block_bytes = job.ordered ? ordered_block_bytes(job, grain) : kCopyBlockBytes;
  const int edges = job.gather ? common_alignment(job.row_bytes) : edge_alignment(job);
  RunTiling tiling =
      tile_runs(round_up(job.tiles(), 1 << group_bits) * job.rows.value(), 1, job.row_bytes,
                common_alignment(address_of(job.dst), edges), block_bytes);
  tiling.runs_per_block = std::max(tiling.runs_per_block >> group_bits, 1) << group_bits;

  // A small job stays in the cache.
  const bool fetches_edges = !job.gather && job.batch.items * tiles_bytes(job) > 4 * kMiB &&
                             !(job.plan.words && likely_abut(job, panel, crowding));
  return {tiling, panel, group_bits, grain, fetches_edges, joins, phasing};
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

#include "paths/box_masks.h"

#include <algorithm>
#include <cmath>

#include "paths/box_words.h"
#include "paths/tuning.h"

namespace jax_tiles {
namespace {

// Instructions. On each axis, a cell is claimed, 32 candidates are looked at, and 32 pieces are
// cut.
constexpr double kLaunch = 3e6, kCellAxis = 100, kRoundAxis = 110, kCutAxis = 90;
// A row is moved, looked up among 32 pieces, or searched for edges.
constexpr double kRow = 22, kMaskedRow = 9, kFetchingRow = 4;
// A crowded cell cuts 32 pieces again and looks up a row. The last cells leave the device idle.
constexpr double kCrowdedAxis = 90, kCrowdedRow = 45, kIdleCells = 2000;
// Traffic. A byte is read, written or zeroed beforehand, and takes longer in a cell of 16 KiB.
constexpr double kReadByte = 0.34, kWrittenByte = 0.34, kZeroByte = 0.33, kTallCellByte = 0.03;
// A tile's row has no other beside it, without and with its edges fetched. A cell's row starts
// within a sector, and so does a gradient's.
constexpr double kLoneRow = 100, kFetchedRow = 60, kOddRow = 25, kGradientRow = 10;

// About the share of cells that have over `limit` pieces.
double share_over(int limit, double mean) {
  return 1 / (1 + std::exp(1.7 * (limit - mean) / std::sqrt(limit)));
}

class ShapeSearch {
 public:
  ShapeSearch(const BoxJob& job, const Crowding& crowding, int word_bytes, bool may_plan)
      : job_(job), crowding_(crowding), word_bytes_(word_bytes), may_plan_(may_plan) {}

  // The cell starts as one chunk, and doubles on the axis where that is cheapest.
  MaskPath best() const {
    MaskPath cell{word_bytes_, {32, 1, 1, 1, 1, 1}}, best = cell;
    while (cell.rows() < kMostCellRows) {
      const MaskPath from = cell;
      cell.cost = INFINITY;
      for (int d = 1; d < std::max(job_.boxes.rank, 2); ++d) {
        MaskPath larger = from;
        if (from.rows() == 1) larger.row_axis = d;
        larger.side[d] *= from.rows() == 1 ? chunk_rows(word_bytes_) : 2;
        if ((larger = priced(larger)).cost < cell.cost) cell = larger;
      }
      if (cell.cost >= best.cost) break;
      best = cell;
    }
    return best;
  }

 private:
  // Takes the cheapest options for a shape. The cost is infinite if the kernel's integers overflow.
  MaskPath priced(MaskPath cell) const {
    double cells = job_.batch.items, pieces = job_.tiles(), candidates = job_.tiles();
    double stretches = 1, reach = 0;
    for (int d = 0; d < job_.boxes.rank; ++d) {
      const CellEdge edge(job_, d, cell.side[d], d == 0 ? job_.unit / word_bytes_ : 1);
      cells *= edge.cells, pieces *= edge.pieces, candidates *= edge.candidates;
      stretches *= edge.stretches;
      if (d > 0) reach += (cell.side[d] - 1.0) * other_stride(job_, d) / word_bytes_;
    }
    cell.cost = INFINITY;
    if (std::max(cells, reach) > kSmallInt) return cell;
    cell.cells = cells;

    const int64_t count = job_.boxes.count.value();
    const int rows = cell.rows(), rank = compiled_rank(job_);
    const double used = job_.fresh ? 1 : -std::expm1(-pieces / cells);
    const double owning = owning_cost(rows, used, pieces / cells);
    const double moving = moving_cost(rows, cells * used);
    const double lone_rows = job_.gather || job_.fresh || job_.unit % kSectorBytes == 0
                                 ? 0
                                 : job_.tiles() * job_.rows.value() * (1 - crowding_.covered);
    const double before = kLaunch + job_.gather * kZeroByte * job_.tiles() * job_.tile_bytes;
    for (const bool plans : {false, true}) {
      if (plans ? !may_plan_ : count > kLongestScan) continue;
      const double rounds =
          plans ? std::ceil(stretches / 32) + candidates / cells / 32 : std::ceil(count / 32.0);
      for (int fetches = 0; fetches <= (lone_rows > 0); ++fetches) {
        const double work =
            owning + rank * rounds * kRoundAxis + fetches * used * rows * kFetchingRow;
        const double traffic = moving + lone_rows * (fetches ? kFetchedRow : kLoneRow);
        // Each hides a part of the other.
        const double cost = before + std::hypot(work * (cells + kIdleCells), traffic) +
                            (plans ? plan_cost(job_) : 0);
        if (cost < cell.cost) cell.cost = cost, cell.plans = plans, cell.fetches_edges = fetches;
      }
    }
    return cell;
  }

  // Of one cell, after its search. `used` is the share of cells that have any work.
  double owning_cost(int rows, double used, double pieces) const {
    const int rank = compiled_rank(job_);
    const double halves = used + share_over(32, pieces);
    const double crowded_halves = share_over(kMaskedPieces, pieces) * pieces / 32;
    return rank * (kCellAxis + halves * kCutAxis + crowded_halves * kCrowdedAxis) +
           rows * (used * kRow + halves * kMaskedRow + crowded_halves * kCrowdedRow);
  }

  double moving_cost(int rows, double used_cells) const {
    const double read = job_.source == BoxSource::kNone ? 0 : crowding_.touched;
    const double written =
        job_.fresh ? job_.batch.items * job_.array_bytes[kArray] : crowding_.touched;
    const bool odd = row_pitch(job_, kArray) % kSectorBytes != 0;
    return read * kReadByte + written * (kWrittenByte + kTallCellByte * rows * word_bytes_ / 512) +
           odd * used_cells * rows * kOddRow + job_.gather * read / job_.row_bytes * kGradientRow;
  }

  const BoxJob& job_;
  const Crowding& crowding_;
  int word_bytes_;
  bool may_plan_;
};

}  // namespace

std::optional<MaskPath> choose_masks(const BoxJob& job, const Crowding& crowding, bool may_plan) {
  if (job.add || !fits_cell_words(job)) return std::nullopt;
  const MaskPath path = ShapeSearch(job, crowding, cell_word_bytes(job), may_plan).best();
  return path.cost < INFINITY ? std::optional(path) : std::nullopt;
}

}  // namespace jax_tiles

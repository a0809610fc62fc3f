#include "paths/box_canvas.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "paths/box_cells.h"
#include "paths/box_words.h"
#include "paths/tuning.h"

namespace jax_tiles {
namespace {

constexpr int kMostUnitBytes = 256, kMostCellBytes = 16384;

// Costs. A stretch is searched, a candidate looked at on each axis, and a word written.
constexpr double kLaunch = 2.2e6, kSlices = 3.4e6, kCell = 420, kStretch = 21;
constexpr double kCandidateAxis = 3.4, kWord = 1.05;
// 32 slots of a window are summed for a piece, or noted for a store, and set up for a list.
constexpr double kSumTurn = 21, kNoteTurn = 4.2, kListTurn = 50;
// A byte of the array or of all tiles moves, a row of a cell starts, a row of a tile has no other
// beside it, and a copy finds a word's source on each axis.
constexpr double kArrayByte = 0.535, kTileByte = 0.345, kRow = 10, kLoneRow = 34, kSourceAxis = 1;

// What one edge of a cell contributes, as factors.
struct Edge {
  int step = 1, window = 1, cells = 1, stretches = 1;
  double pieces = 1, candidates = 1;  // per tile
};

struct Layout {
  Edge edge[kLargestUnrolledRank];
  int slices = 1;
  bool plans = false;
  double cells = 0, cost = INFINITY;
};

class CellSearch {
 public:
  CellSearch(const BoxJob& job, const Crowding& crowding)
      : job_(job), covered_(crowding.covered), unit_slots_(unit_slots(job, job.unit)) {
    const int slots = kCanvasBytes / std::max(job.add ? job.number.sum_bytes() : 0, 4);
    most_units_ = std::min<int>(slots / unit_slots_, kMostCellBytes / job.unit);
    const double finding = job.source == BoxSource::kArray ? kSourceAxis * compiled_rank(job) : 0;
    sweeping_ =
        (kWord + finding * covered_) / (job.add ? job.number.bytes : common_alignment(job.unit));
    fixed_ = kLaunch + crowding.touched * (kArrayByte + kLoneRow * (1 - covered_) / job.row_bytes) +
             (job.add || job.gather ? kTileByte * job.tiles() * job.tile_bytes : 0);
  }

  double least_cost() const {
    return fixed_ + 1.5 * sweeping_ * job_.batch.items * job_.array_bytes[kArray];
  }

  // The cell grows where that pays most, and then trades one edge for another while that pays.
  Layout best() const {
    Layout cell;
    for (int d = 0; d < job_.boxes.rank; ++d) cell.edge[d] = edge(d, 1);
    Layout best = cell = priced(cell);
    const auto consider = [&](const Layout& other) {
      if (other.cost < best.cost) best = other;
    };
    while ((cell = grown(cell)).cost < INFINITY) consider(cell);
    // In a short call, that would cost the host more than it saves the GPU.
    constexpr double kShortCall = 20e6;
    if (best.cost < kShortCall) return best;
    do {
      cell = best;
      consider(grown(cell));
      for (int d = 0; d < job_.boxes.rank; ++d) {
        if (cell.edge[d].step == 1) continue;
        Layout halved = cell;
        halved.edge[d] = edge(d, cell.edge[d].step / 2);
        consider(grown(halved, d));
      }
    } while (best.cost < cell.cost);
    return best;
  }

 private:
  // Edges are powers of two up to a tile's, and from there multiples of that.
  Edge edge(int d, int most) const {
    const auto& axis = job_.boxes.axis[d];
    const int tile = axis.tile.value(), size = axis.size[kArray];
    const int step = most >= size   ? size
                     : most >= tile ? most / tile * tile
                                    : std::bit_floor(static_cast<unsigned>(most));
    const int across = (size + step - 1) / step;
    const double margin = step >= tile ? std::min(tile, 2 * tile - 2) : 2 * tile - 2;
    const double bins = std::min<double>((step + margin) / tile, axis.bins);
    return {step,
            std::min(step, tile),
            across,
            d == 0 ? 1 : static_cast<int>(std::ceil(bins)),
            std::min<double>((step + tile - 1.0) / step, across),
            std::min<double>(bins * tile / step, across)};
  }

  // The cheapest cell that is up to twice as long on one axis, other than `kept`.
  Layout grown(const Layout& from, int kept = -1) const {
    int units = 1;
    for (const Edge& edge : from.edge) units *= edge.step;
    Layout best;
    for (int d = 0; d < job_.boxes.rank; ++d) {
      const int step = from.edge[d].step, most = std::min(2 * step, most_units_ * step / units);
      if (d == kept || most <= step || from.edge[d].cells == 1) continue;
      Layout larger = from;
      larger.edge[d] = edge(d, most);
      if (larger.edge[d].step > step && (larger = priced(larger)).cost < best.cost) best = larger;
    }
    return best;
  }

  // The cost is infinite if a window is too large.
  Layout priced(Layout cell) const {
    int bytes = job_.unit, window = unit_slots_, stretches = 1;
    double cells = job_.batch.items, pieces = job_.tiles(), candidates = job_.tiles();
    for (int d = 0; d < job_.boxes.rank; ++d) {
      const Edge& edge = cell.edge[d];
      bytes *= edge.step, window *= edge.window, stretches *= edge.stretches;
      cells *= edge.cells, pieces *= edge.pieces, candidates *= edge.candidates;
    }
    cell.cells = cells;
    cell.cost = INFINITY;
    if (window > kMostWindowSlots) return cell;

    const double lists = std::max(pieces / 40, std::min(cells, pieces));
    const double turn = job_.add ? kSumTurn : kNoteTurn / std::max(32 / window, 1);
    const double painting = (window + 31) / 32 * (lists * kListTurn + pieces * turn);
    const int row_bytes =
        cell.edge[0].step * job_.unit * (cell.edge[0].cells == 1 ? cell.edge[1].step : 1);
    const double per_cell =
        kCell + kStretch * stretches + bytes * (sweeping_ + kRow * covered_ / row_bytes);
    const int64_t count = job_.boxes.count.value();
    for (const bool plans : {false, true}) {
      // A store has no slices to share a longer scan.
      if (!plans && !job_.add && count > kLongestScan) continue;
      const double shared =
          (plans ? candidates : cells * count) * kCandidateAxis * compiled_rank(job_) + painting;
      // Without a plan, its memory is free for partial sums.
      const int slices = job_.add ? choose_slices(job_, cells, shared / (cells * per_cell),
                                                  plans ? 0 : 32 * job_.tiles())
                                  : 1;
      const double owners = cells * slices;
      const double cost = fixed_ + (slices > 1 ? kSlices : 0) + (plans ? plan_cost(job_) : 0) +
                          (shared + owners * per_cell) * std::max(kResidentWarps / owners, 1.0);
      if (cost < cell.cost) cell.cost = cost, cell.plans = plans, cell.slices = slices;
    }
    return cell;
  }

  const BoxJob& job_;
  double covered_, sweeping_, fixed_;  // The second is the cost of a byte of a cell.
  int unit_slots_, most_units_;
};

}  // namespace

bool fits_canvas(const BoxJob& job) {
  // A gradient's tiles are zeroed first.
  if (job.gather && std::ranges::any_of(job.fill.word, std::identity{})) return false;
  return job.boxes.mode == Mode::kFill && job.unit <= kMostUnitBytes &&
         fits_words(job, job.add ? job.number.bytes : common_alignment(alignment(job), job.unit));
}

std::optional<CanvasPath> choose_canvas(const BoxJob& job, const Crowding& crowding,
                                        double cost_to_beat) {
  const CellSearch search(job, crowding);
  if (search.least_cost() >= cost_to_beat) return std::nullopt;
  const Layout cell = search.best();
  if (cell.cost >= cost_to_beat) return std::nullopt;
  CanvasPath path{{}, static_cast<int64_t>(cell.cells), cell.slices, cell.plans, cell.cost};
  std::ranges::transform(cell.edge, path.step, &Edge::step);
  return path;
}

}  // namespace jax_tiles

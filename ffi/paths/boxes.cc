#include "paths/boxes.h"

#include <algorithm>
#include <cmath>

#include "paths/box_traversal.h"
#include "paths/tuning.h"

namespace jax_tiles {
namespace {

// A warp's search takes 32 tiles a round. Two rounds cost less than any plan, and eight as much. A
// block, or a slice with much to add, can hide a longer search.
constexpr int kAlwaysScanned = 64, kMostScannedByWarp = 256, kMostScanned = 1024;

// Estimates are off by about 20%, so runs and cells keep the benefit of the doubt.
constexpr double kDoubt = 1.05, kSmallCallDoubt = 1.25;

bool may_plan(const BoxJob& job) {
  const int64_t count = job.boxes.count.value();
  return count > kAlwaysScanned && count <= kMaxPlannedTiles;
}

// Without a plan, each of `scans` warps reads `tiles` offsets. A plan takes as long as two million
// such reads, and more of them hide behind a long copy.
bool scanning_is_cheaper(const BoxJob& job, double scans, int64_t tiles) {
  const double affordable = 2e6 + job.batch.items * (tiles_bytes(job) / 128.0);
  return tiles <= kAlwaysScanned || (tiles <= kMostScanned && scans * tiles <= affordable);
}

bool cells_want_plan(const BoxJob& job, const CellPath& cells) {
  const int64_t count = job.boxes.count.value();
  const double owners = static_cast<double>(cells.shape.owners(job)) * cells.slices;
  return (cells.slices == 1 && count > kMostScannedByWarp) ||
         !scanning_is_cheaper(job, owners, ceil_div(count, cells.slices));
}

// Tiny tiles have few threads each to scan for their rivals.
bool runs_want_plan(const BoxJob& job) {
  constexpr int kStepsPerPlan = 24;
  const int64_t blocks = choose_copy(job).tiling.blocks(), count = job.boxes.count.value();
  // A tile scans only the later ones, once for each of its blocks.
  return !scanning_is_cheaper(job, (job.tiles() + blocks) / 2.0, count) ||
         count * job.tiles() > kStepsPerPlan * kCopyThreads * blocks;
}

// A few small tiles take half the time of any other way.
bool adds_few(const BoxJob& job) {
  constexpr int64_t kMostElements = 1 << 18;
  return job.boxes.mode == Mode::kFill && fits_words(job, job.number.bytes) && !job.fresh &&
         job.boxes.count.value() <= kFewTiles && job.tiles() <= 4 * kFewTiles &&
         job.tiles() * job.tile_bytes <= kMostElements * job.number.bytes;
}

// The ways to run a store, its gradient or an add, with their costs.
class Ways {
 public:
  explicit Ways(const BoxJob& job)
      : job_(job), crowding_(job), cells_(job.add || job.fresh ? choose_cells(job) : CellPath{}) {
    // A store zeroes around its tiles cell by cell.
    const bool has_cells = job.add || (job.fresh && zeroes_by_cell(job, cells_));
    cells_want_plan_ = has_cells && cells_want_plan(job, cells_);
  }

  std::optional<BoxPath> only(Way way) const {
    if (way == Way::kWords) return by_words();
    if (way == Way::kCanvas) return by_canvas(INFINITY);
    if (way == (job_.add ? Way::kCells : Way::kRuns)) return general();
    return std::nullopt;
  }

  BoxPath cheapest() const {
    BoxPath best = general();
    // A small store is as slow as its longest thread, which is shorter in any other way.
    double cost_to_beat =
        !job_.add && is_small_call(job_) ? best.cost * kSmallCallDoubt : best.cost / kDoubt;
    if (const auto words = by_words(); words && words->cost < cost_to_beat)
      best = *words, cost_to_beat = words->cost;
    return may_plan(job_) ? by_canvas(cost_to_beat).value_or(best) : best;
  }

 private:
  BoxPath general() const { return job_.add ? by_cells() : by_runs(); }

  BoxPath by_cells() const {
    return completed(Way::kCells, may_plan(job_) && cells_want_plan_,
                     cells_cost(job_, cells_, crowding_));
  }

  BoxPath by_runs() const {
    const bool plans =
        may_plan(job_) && (store_needs_plan() || (job_.ordered && runs_want_plan(job_)));
    return completed(Way::kRuns, plans, runs_cost(job_, crowding_, plans));
  }

  std::optional<BoxPath> by_words() const {
    if (job_.boxes.mode != Mode::kFill ||
        !fits_owned_words(job_, job_.add ? job_.number.bytes : alignment(job_)))
      return std::nullopt;
    const auto path = [&](bool plans) {
      return completed(Way::kWords, plans, words_cost(job_, crowding_, plans));
    };
    if (!may_plan(job_)) return path(false);
    const bool searches = job_.add || job_.ordered;
    if ((searches && job_.boxes.count.value() > kLongestScan) || (!job_.add && store_needs_plan()))
      return path(true);
    return std::ranges::min(path(false), path(true), {}, &BoxPath::cost);
  }

  std::optional<BoxPath> by_canvas(double cost_to_beat) const {
    if (!(job_.add || job_.ordered) || !fits_canvas(job_)) return std::nullopt;
    const auto canvas = choose_canvas(job_, crowding_, cost_to_beat);
    if (!canvas) return std::nullopt;
    return BoxPath{Way::kCanvas, canvas->plans, canvas->cost, false, *canvas};
  }

  bool store_needs_plan() const { return cells_want_plan_ || order_pays(job_, crowding_); }

  // Adds what comes before the kernel.
  BoxPath completed(Way way, bool plans, double cost) const {
    constexpr double kZeroing = 1e6, kZeroedByte = 0.33;
    const bool zeroes_first =
        job_.fresh && ((job_.add && way != Way::kCells) || !zeroes_by_cell(job_, cells_));
    if (zeroes_first) cost += kZeroing + crowding_.touched * kZeroedByte;
    return {way, plans, cost + (plans ? plan_cost(job_) : 0), zeroes_first, {}, cells_};
  }

  const BoxJob& job_;
  Crowding crowding_;
  CellPath cells_;
  bool cells_want_plan_;
};

}  // namespace

BoxPath choose_path(const BoxJob& job, Way wanted) {
  // A pointer that is less aligned than the shapes changes what is quickest.
  if (!job.add && alignment(job) < edge_alignment(job)) wanted = Way::kAny;
  if (job.gather && !job.ordered) {
    const bool words = wanted == Way::kWords ? fits_words(job, alignment(job))
                                             : wanted != Way::kRuns && loads_by_words(job);
    return {words ? Way::kWords : Way::kRuns, may_plan(job) && choose_load_order(job).sorts};
  }
  if (job.add && (wanted == Way::kAny || wanted == Way::kFew) && adds_few(job)) return {Way::kFew};
  const Ways ways(job);
  const std::optional<BoxPath> path = ways.only(wanted);
  return path ? *path : ways.cheapest();
}

int64_t scratch_bytes(const BoxJob& job, const BoxPath& path) {
  if (!job.add) return 0;
  return path.slices() > 1 ? path.slices() * slice_bytes(job) : pile_bytes(job);
}

const char* kernel_name(const BoxJob& job, const BoxPath& path) {
  switch (path.way) {
    case Way::kFew:
      return "box_add_few";
    case Way::kCells:
      return "box_add";
    case Way::kCanvas:
      return job.add ? "box_add_canvas" : "box_store_canvas";
    case Way::kWords:
      if (job.add) return "box_add_words";
      return job.gather && !job.ordered ? "box_load_words" : "box_store_words";
    default:
      if (find_panel(job).rows > 1) return "box_copy_flat";
      return job.ordered ? "box_copy_ordered" : "box_copy";
  }
}

}  // namespace jax_tiles

// N-D operations on the CPU: how each is divided into tasks.
#include <memory>

#include "cpu/box_bins.h"
#include "cpu/box_margins.h"
#include "cpu/box_points.h"
#include "cpu/box_regions.h"
#include "cpu/box_walk.h"
#include "cpu/work.h"

namespace jax_tiles::cpu {
namespace {

// Starting a run, and going to a tile for a pass of its own, take as long as moving this many
// bytes.
constexpr int kRunCost = 32, kTileCost = 128;

double tiles_cost(const BoxJob& job) {
  return static_cast<double>(job.tiles()) * (job.tile_bytes + job.rows.value() * kRunCost);
}

double array_cost(const BoxJob& job) { return job.batch.items * job.array_bytes[kArray]; }

// Each task moves some tiles, or parts of one.
Work by_tile(const BoxJob& job) {
  const int rank = job.boxes.rank;
  const int64_t count = job.boxes.count.value();
  Part reach = Grid::of_array(job).whole();
  std::shared_ptr<const Scratch> padded;
  if (job.gather) {
    reach.span[rank].end = job.batch.source_items;
    if (add_margins(job, {{0, job.batch.items}, {0, count}, nullptr}, 2, reach)) {
      padded = std::make_shared<Scratch>(padded_source(job, reach));
    }
  }

  Grid grid = Grid::of_tiles(job);
  grid.cut(count_tasks(tiles_cost(job)));
  return share_out(grid.parts(), [=](int64_t task) {
    const View array = padded ? padded->view : array_view(job), other = partner_view(job);
    const Part whole = Grid::of_array(job).whole(), window = grid.part(task);
    const Pass pass = main_pass(job, array, other, whole, reach);
    for_each_block(window.span[rank], count, [&](Interval items, Interval numbers) {
      walk_tiles(pass, window, {items, numbers, nullptr});
    });
  });
}

// How many regions it takes for each to stay in the cache until its tiles have come. Only those
// that are zeroed or copied need to.
int64_t count_cached_regions(const BoxJob& job, bool binned) {
  // Sizes from a quarter to four times this measure alike.
  constexpr int kRegionBytes = 1 << 20;
  // Without bins, each region reads all offsets, so it grows by this much for each tile. The first
  // is memory, and the most that a tile may take; the second makes the reading a small share of the
  // time.
  constexpr int kScratchBytesPerTile = 64, kZeroedBytesPerTile = 512;
  const int scale = scratch_scale(job);
  if (scale == 0 && !job.fresh) return 1;
  const int64_t per_tile = binned ? 0 : scale > 0 ? kScratchBytesPerTile : kZeroedBytesPerTile;
  const int64_t bytes = max_of<int64_t>(kRegionBytes, per_tile * job.boxes.count.value());
  return array_cost(job) * max_of(scale, 1) / bytes + 1;
}

// Each task owns regions of the array, and applies their tiles in order. So the result does not
// depend on the regions.
Work by_region(const BoxJob& job, int64_t threads) {
  const int scale = scratch_scale(job);
  const double under_tiles = tiles_cost(job) + static_cast<double>(job.tiles()) * kTileCost;
  const bool sparse = under_tiles < array_cost(job), binned = sparse && scale > 0;
  const double cost =
      tiles_cost(job) + job.fresh * array_cost(job) + scale * min_of(under_tiles, array_cost(job));
  const int64_t workers = min_of(count_tasks(cost), threads);
  Grid grid = Grid::of_array(job);
  grid.cut(grid.cut_between_tiles(job, round_up(count_cached_regions(job, binned), workers)));

  // Binning takes about as long as this many regions take to read all offsets, but on one thread.
  constexpr int kBinningPasses = 4;
  std::shared_ptr<const Bins> bins;
  if (binned && grid.parts() > job.batch.items * threads * kBinningPasses) {
    bins = std::make_shared<Bins>(job, grid);
  }
  return divide(grid.parts(), cost, [=](Interval parts) {
    for (int64_t part = parts.begin; part < parts.end; ++part) {
      Turns turns =
          bins ? bins->turns(job, part) : Turns{{}, {0, job.boxes.count.value()}, nullptr};
      if (turns.positions.empty() && !job.fresh) continue;
      const Part region = grid.part(part);
      turns.items = region.span[job.boxes.rank];
      run_region(job, region, turns, sparse);
    }
  });
}

}  // namespace

Works box_work(const BoxJob& job, int64_t threads) {
  if (moves_points(job)) return {point_work(job)};
  return {job.ordered || job.add || job.fresh ? by_region(job, threads) : by_tile(job)};
}

}  // namespace jax_tiles::cpu

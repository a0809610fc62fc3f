// N-D operations on the CPU: how each is divided into tasks.
#include <memory>

#include "cpu/box_cells.h"
#include "cpu/box_segments.h"
#include "cpu/copies.h"
#include "cpu/sums.h"

namespace jax_tiles::cpu {
namespace {

// Starting a run takes as long as moving this many bytes.
constexpr int kRunCost = 32;

// A region that is zeroed or widened should stay in the cache until its tiles have come. Sizes from
// half to four times this measure alike.
constexpr int kRegionBytes = 1 << 20;
// Each region reads all offsets, so with many tiles it grows by this much for each. The first is
// memory, and the most that a tile may take; the second makes the reading a small share of the
// time.
constexpr int kSumBytesPerTile = 64, kZeroedBytesPerTile = 512;

// A tile that crosses a border is clipped, so regions are several tiles across if they can be. Four
// took half the time of two on bfloat16 tiles of 16 KiB. Small tiles lose most by clipping.
constexpr int kTilesAcrossRegion = 4, kSmallTilesAcrossRegion = 8, kSmallTileBytes = 4096;

double cost(const BoxJob& job) {
  return static_cast<double>(job.tiles()) * (job.tile_bytes + job.rows.value() * kRunCost);
}

double result_bytes(const BoxJob& job) { return job.batch.items * job.array_bytes[kArray]; }

int widening_scale(const BoxJob& job) {
  return job.add ? job.number.sum_bytes() / job.number.bytes : 1;
}

Action action_of(const BoxJob& job) {
  if (job.add) return adding(job.number);
  return !job.gather && job.source == BoxSource::kNone ? filling(job.fill) : copying();
}

Work by_tile(const BoxJob& job) {
  Grid grid = Grid::of_tiles(job);
  grid.cut(count_tasks(cost(job)));
  LoadFolded load_folded = job.boxes.mode == Mode::kFill ? nullptr : folded_loader(job);
  return share_out(grid.parts(), [job, grid, load_folded = std::move(load_folded)](int64_t task) {
    const Layout layout = job.gather ? Layout::of_tiles(job) : Layout::of_array(job);
    walk_tiles(job, grid.part(task), Grid::of_array(job).whole(), {job.dst, layout}, action_of(job),
               load_folded);
  });
}

// Whether converting under each tile takes less time than converting the whole array.
bool converts_by_tile(const BoxJob& job) {
  constexpr double kTileCost = 128;
  return cost(job) + kTileCost * job.tiles() < result_bytes(job);
}

// The same tiles, read from their own places in the result.
BoxJob reading_result(BoxJob job) {
  job.source = BoxSource::kArray;
  job.src.data = job.dst;
  job.source_offsets = job.boxes.offsets;
  for (int64_t a = 0, stride = 1; a < job.batch.rank; stride *= job.batch.axis[a++].size.value()) {
    job.batch.axis[a].source_stride = stride;
  }
  return job;
}

void write_region(const BoxJob& job, const Part& region) {
  const int rank = job.boxes.rank, scale = widening_scale(job);
  Part tiles = Grid::of_tiles(job).whole();
  tiles.span[rank] = region.span[rank] * job.boxes.count.value();
  const End<std::byte> array{job.dst, Layout::of_array(job)};
  const End<const std::byte> stored{job.dst, array.layout};
  if (job.fresh) apply(rank + 1, region, {}, array, stored, filling(Fill{}));
  if (scale == 1) return walk_tiles(job, tiles, region, array, action_of(job));

  const auto memory = std::make_unique_for_overwrite<std::byte[]>(volume(rank + 1, region) * scale);
  const End<std::byte> sums{memory.get(), Layout::of_part(job, region, scale)};
  const auto convert = [&](Action action) {
    if (!converts_by_tile(job)) return apply(rank + 1, region, {}, sums, stored, action);
    walk_tiles(reading_result(job), tiles, region, sums, action);
  };
  convert(widening(job.number));
  walk_tiles(job, tiles, region, sums, action_of(job));
  convert(narrowing(job.number));
}

// How many regions it takes for each to stay in the cache, or 0 if they need not.
double count_cached_regions(const BoxJob& job) {
  const int scale = widening_scale(job);
  if (!job.fresh && scale == 1) return 0;
  const int64_t per_tile = scale > 1 ? kSumBytesPerTile : kZeroedBytesPerTile;
  return result_bytes(job) * scale /
         max_of<int64_t>(kRegionBytes, per_tile * job.boxes.count.value());
}

// Each task owns a region of the array, and applies all tiles to it in order. That needs no plan,
// and the result does not depend on the regions.
Work by_region(const BoxJob& job, int64_t threads) {
  const double cached = count_cached_regions(job);
  const double bytes = cost(job) + (cached > 0 ? result_bytes(job) : 0);
  const int64_t wanted = round_up(cached + 1, min_of(count_tasks(bytes), threads));
  // Large tiles in one region for each thread are cut so seldom that contiguous regions win.
  const int across = job.tile_bytes < kSmallTileBytes ? kSmallTilesAcrossRegion
                     : cached > 0                     ? kTilesAcrossRegion
                                                      : 0;
  Grid grid = Grid::of_array(job);
  grid.cut(grid.cut(wanted, [&](int d) -> int64_t {
    if (d == job.boxes.rank || job.boxes.axis[d].column < 0) return 1;
    return across * (d == 0 ? job.row_bytes : job.boxes.axis[d].tile.value());
  }));
  return share_out(grid.parts(), [=](int64_t task) { write_region(job, grid.part(task)); });
}

// Regions cannot fold, and those of a huge array would take longer than its few tiles.
bool adds_by_cell(const BoxJob& job) {
  if (job.boxes.mode != Mode::kFill) return true;
  if (job.fresh || widening_scale(job) == 1) return false;
  // In the time that a region takes to pass over one tile.
  constexpr double kRegionCost = 400, kCellTileCost = 40, kCellByteCost = 1.0 / 32;
  return count_cached_regions(job) * (kRegionCost + job.boxes.count.value()) >
         kRegionCost + job.tiles() * (kCellTileCost + kCellByteCost * job.tile_bytes);
}

}  // namespace

Works box_work(const BoxJob& job, int64_t threads) {
  if (job.gather) return {job.ordered ? load_winners(job) : by_tile(job)};
  if (job.add && adds_by_cell(job)) return {add_by_cell(job)};
  return {job.ordered || job.add || job.fresh ? by_region(job, threads) : by_tile(job)};
}

}  // namespace jax_tiles::cpu

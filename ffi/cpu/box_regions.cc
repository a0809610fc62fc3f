#include "cpu/box_regions.h"

#include <algorithm>
#include <vector>

#include "cpu/box_margins.h"
#include "cpu/box_walk.h"
#include "cpu/copies.h"
#include "cpu/sums.h"

namespace jax_tiles::cpu {
namespace {

// Applies an action between a region and its copy: everywhere, or only under the tiles.
void transfer(const BoxJob& job, const Part& region, const Turns& turns, bool sparse,
              const View& dst, const View& src, Action action) {
  const int rank = job.boxes.rank;
  if (sparse) {
    const Pass pass{job, dst, src, Partner::kSamePlace, action, region, region};
    return walk_tiles(pass, Grid::of_tiles(job).whole(), turns);
  }
  if (dst.numbering == src.numbering) return apply(rank + 1, region, {}, dst, src, action);
  for (int64_t number = turns.items.begin; number < turns.items.end; ++number) {
    const Item item = job.batch.item(number);
    const Origin at{item.*dst.numbering * dst.step[rank], item.*src.numbering * src.step[rank]};
    apply(rank, region, at, dst, src, action);
  }
}

// From the last tile to the first, each takes what is left of a copy of the region.
void load_winners(const BoxJob& job, const Part& region, const Turns& turns, bool sparse) {
  const Scratch left(job, &Item::result, region);
  if (volume(job.boxes.rank, region) > 0) {
    transfer(job, region, turns, sparse, left.view, array_view(job), copying());
  }
  std::vector<int32_t> backwards(turns.positions.size());
  for (int i = 0; i < std::ssize(backwards); ++i) {
    backwards[i] = turns.number(turns.positions.end - 1 - i);
  }
  const View tiles = partner_view(job);
  walk_tiles({job, left.view, tiles, Partner::kTiles, taking(job.fill), region, region},
             Grid::of_tiles(job).whole(),
             {turns.items, {0, std::ssize(backwards)}, backwards.data()});
}

void write_region(const BoxJob& job, const Part& region, const Turns& turns, bool sparse) {
  const int rank = job.boxes.rank, scale = scratch_scale(job);
  const View array = array_view(job), other = partner_view(job);
  const auto write = [&](const View& to, const Part& reach) {
    walk_tiles(main_pass(job, to, other, region, reach), Grid::of_tiles(job).whole(), turns);
  };
  if (job.fresh) apply(rank + 1, region, {}, array, array, filling(Fill{}));
  if (turns.count() == 0) return;

  // What falls in the margins is dropped. Where a copy is made anyway, they add little to its cost.
  Part reach = region;
  const bool padded =
      job.boxes.mode == Mode::kFill && !sparse && add_margins(job, turns, scale ? 0.5 : 2, reach);
  if (!padded && !scale) return write(array, region);

  const Scratch copy(job, &Item::result, reach, max_of(scale, 1));
  // Stray bits in the margins could be denormals, which are slow to add to.
  if (padded && job.add)
    std::fill_n(copy.memory.get(), volume(rank + 1, reach) * max_of(scale, 1), std::byte{});
  transfer(job, region, turns, sparse, copy.view, array, scale ? widening(job.number) : copying());
  write(copy.view, reach);
  if (scale) return transfer(job, region, turns, sparse, copy.view, array, narrowing(job.number));
  transfer(job, region, turns, sparse, array, copy.view, copying());
}

}  // namespace

int scratch_scale(const BoxJob& job) {
  if (job.gather) return job.ordered;
  const bool widens = job.add && job.number.sum_bytes() > job.number.bytes;
  return widens ? job.number.sum_bytes() / job.number.bytes : 0;
}

Pass main_pass(const BoxJob& job, const View& array, const View& other, const Part& region,
               const Part& reach) {
  if (!job.gather && job.source == BoxSource::kNone) {
    return {job, array, array, Partner::kNone, filling(job.fill), region, reach};
  }
  const Partner partner = job.source == BoxSource::kArray ? Partner::kSource : Partner::kTiles;
  return {job, array, other, partner, job.add ? adding(job.number) : copying(), region, reach};
}

void run_region(const BoxJob& job, const Part& region, const Turns& turns, bool sparse) {
  (job.gather ? load_winners : write_region)(job, region, turns, sparse);
}

}  // namespace jax_tiles::cpu

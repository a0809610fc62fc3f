#include "paths/box_crowding.h"

#include <cmath>
#include <numeric>

namespace jax_tiles {

Crowding::Crowding(const BoxJob& job) : stretches(1) {
  const double count = job.boxes.count.value(),
               depth = static_cast<double>(tiles_bytes(job)) / job.array_bytes[kArray];
  double inside = 1, covering = 1;
  rivals = count;
  for (int d = 0; d < job.boxes.rank; ++d) {
    const auto& axis = job.boxes.axis[d];
    const double size = axis.size[kArray], tile = axis.tile.value();
    inside *= std::floor(size / tile);
    covering *= std::ceil(size / tile);
    rivals *= min_of((2 * tile - 1) / size, 1.0);
    if (d > 0) stretches *= min_of<int64_t>(min_of(tile, 3.0), axis.bins);
  }
  may_be_grid = count == inside || count == covering;
  covered = may_be_grid ? min_of(depth, 1.0) : -std::expm1(-depth);
  touched = covered * job.batch.items * job.array_bytes[kArray];
  if (may_be_grid) rivals = 0;
}

CellEdge::CellEdge(const BoxJob& job, int d, int step, int64_t scale) {
  const auto& axis = job.boxes.axis[d];
  const int64_t tile = axis.tile.value() * scale, size = axis.size[kArray] * scale;
  cells = ceil_div(size, step);
  const bool starts_on_bins = step >= tile && (step % tile == 0 || cells == 1);
  const double margin = starts_on_bins ? min_of(tile, 2 * (tile - scale)) : 2 * (tile - scale);
  const double bins = min_of<double>((step + margin) / tile, axis.bins);
  stretches = d == 0 ? 1 : std::ceil(bins);
  pieces = min_of<double>(static_cast<double>(step + tile - std::gcd(scale, step)) / step, cells);
  candidates = clamp<double>(bins * tile / step, pieces, cells);
}

}  // namespace jax_tiles

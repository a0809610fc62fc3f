#include "paths/box_crowding.h"

#include <cmath>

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

}  // namespace jax_tiles

#include "paths/box_panels.h"

#include "paths/tuning.h"

namespace jax_tiles {

Panel find_panel(const BoxJob& job) {
  // Such rows run near the limit one by one, and then lose nothing at other offsets than 0.
  constexpr int kLeastUnjoinedRowBytes = 64;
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

bool has_neighbours(const BoxJob& job, const Panel& panel) {
  return 2 * tiles_bytes(job) >= job.array_bytes[kArray] &&
         2 * panel.rows * job.row_bytes <= panel.pitch;
}

}  // namespace jax_tiles

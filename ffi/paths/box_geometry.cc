#include "paths/box_geometry.h"

#include <algorithm>

namespace jax_tiles {
namespace {

// Depends on the tiled axes alone, so that arrays which differ on the others can share a plan.
Plan<kAnyRank> lay_out_plan(const Boxes<kAnyRank>& boxes) {
  constexpr double kMostBuckets = kMaxPlanGroups * kMaxGroupBuckets;
  const int64_t count = boxes.count.value();
  double bins = 1;
  for (int d = 0; d < boxes.rank; ++d) bins *= boxes.axis[d].bins;
  // An odd count, in an irrational ratio to the tiles', is unlikely to divide a regular stride.
  const int64_t spread = static_cast<int64_t>(std::min(1.618 * count, kMostBuckets - 1001)) | 1;

  Plan<kAnyRank> plan;
  plan.hashed = bins > std::min(3.0 * count, kMostBuckets);
  const int64_t shared = plan.hashed ? spread : static_cast<int64_t>(bins);
  // Padding is spread over all buckets, which balances the planner. Where that could crowd them, it
  // gets a few of its own, where no search meets it.
  const int64_t apart =
      !plan.hashed && count > 16 * bins && 2 * bins <= kMostBuckets ? ceil_div(shared, 8) : 0;
  plan.buckets = Divider64(shared + apart);
  plan.binless_buckets = Divider64(apart ? apart : shared);
  plan.record_words = count * (boxes.columns + 1);
  plan.item_words = plan_words(count, boxes.columns);
  return plan;
}

}  // namespace

void set_geometry(BoxJob& job, Sizes array, Sizes source, int64_t element_bytes, Sizes axes,
                  Sizes shape, int64_t count, Mode mode) {
  Boxes<kAnyRank>& boxes = job.boxes;
  boxes.columns = axes.size();
  boxes.mode = mode;
  boxes.count = Divider64(count);

  int64_t stride[2] = {element_bytes, element_bytes}, tile_stride = element_bytes;
  for (int axis = array.size() - 1; axis >= 0; --axis) {
    const int column = std::ranges::find(axes, axis) - axes.begin();
    const bool tiled = column < boxes.columns;
    const int64_t size = array[axis], tile = tiled ? shape[column] : size;
    if (!tiled && boxes.rank > 0 && boxes.axis[boxes.rank - 1].column < 0) {
      auto& carried = boxes.axis[boxes.rank - 1];
      carried.size[0] = carried.size[1] = carried.size[0] * size;
      carried.tile = Divider64(carried.size[0]);
    } else if (tiled || (boxes.rank > 0 && size != 1)) {
      // Origins run from 1 - tile to size - 1.
      const int64_t bins = tiled ? std::max<int64_t>(ceil_div(size + tile - 1, tile), 1) : 1;
      boxes.axis[boxes.rank++] = {Divider64(tile),     {size, source[axis]},   bins,
                                  tiled ? column : -1, {stride[0], stride[1]}, tile_stride};
    }
    stride[0] *= size;
    stride[1] *= source[axis];
    tile_stride *= tile;
  }
  job.unit = boxes.axis[0].tile_stride;
  job.row_bytes = job.unit * boxes.axis[0].tile.value();
  job.tile_bytes = tile_stride;
  job.rows = Divider64(job.tile_bytes / job.row_bytes);
  std::ranges::copy(stride, job.array_bytes);
  job.plan = lay_out_plan(boxes);
}

int edge_alignment(const BoxJob& job) { return common_alignment(job.unit * (job.boxes.snap + 1)); }

int alignment(const BoxJob& job) {
  return common_alignment(address_of(job.dst), address_of(job.src.data), edge_alignment(job));
}

void accept_alignment_promise(BoxJob& job) {
  // Edge moves far tiles off the grid of vectors. In a new array, the ends of a tile that broke the
  // promise would be left unwritten.
  if (job.add || job.fresh || job.boxes.mode == Mode::kEdge) return;
  if (common_alignment(job.row_bytes, row_pitch(job, kArray), row_pitch(job, kCopySource)) == 16) {
    job.boxes.snap = kVectorBytes / common_alignment(job.unit) - 1;
  }
}

}  // namespace jax_tiles

#include "paths/boxes.h"

namespace jax_tiles {
namespace {

// A warp's search takes 32 tiles a round. Two rounds cost less than any plan, and eight as much. A
// block, or a slice with much to add, can hide a longer search.
constexpr int kAlwaysScanned = 64, kMostScannedByWarp = 256, kMostScanned = 1024;

// Without a plan, each of `scans` warps reads `tiles` offsets. A plan takes as long as two million
// such reads, and more of them hide behind a long copy.
bool scanning_is_cheaper(const BoxJob& job, double scans, int64_t tiles) {
  const double affordable = 2e6 + job.batch.items * (tiles_bytes(job) / 128.0);
  return tiles <= kAlwaysScanned || (tiles <= kMostScanned && scans * tiles <= affordable);
}

}  // namespace

bool wants_plan(const BoxJob& job) {
  const int64_t count = job.boxes.count.value();
  if (count <= kAlwaysScanned || count > kMaxPlannedTiles || is_few(job)) return false;
  if (job.add || job.fresh) {
    const CellPath path = choose_warp_cells(job);
    const double owners = static_cast<double>(path.shape.owners(job)) * path.slices;
    const bool cheap = (path.slices > 1 || count <= kMostScannedByWarp) &&
                       scanning_is_cheaper(job, owners, ceil_div(count, path.slices));
    if (job.add) return !cheap;
    if (!cheap && zeroes_by_cell(job, path)) return true;
  }
  // A tile scans only the later ones, once for each of its blocks.
  const double scans = (job.tiles() + choose_copy(job).tiling.blocks()) / 2.0;
  return (job.ordered && !scanning_is_cheaper(job, scans, count)) || order_pays(job);
}

const char* kernel_name(const BoxJob& job) {
  if (job.add) return is_few(job) ? "box_add_few" : "box_add";
  if (choose_copy(job).panel.rows > 1) return "box_copy_flat";
  return job.ordered ? "box_copy_ordered" : "box_copy";
}

}  // namespace jax_tiles

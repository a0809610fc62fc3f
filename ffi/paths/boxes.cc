#include "paths/boxes.h"

#include "paths/tuning.h"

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

// Tiny tiles have few threads each to scan for their rivals.
bool scans_for_long(const BoxJob& job) {
  constexpr int kStepsPerPlan = 24;
  const int64_t blocks = goes_by_words(job) ? ceil_div(choose_words(job).threads(job), kCopyThreads)
                                            : choose_copy(job).tiling.blocks();
  const int64_t count = job.boxes.count.value();
  // A tile scans only the later ones, once for each of its blocks.
  return !scanning_is_cheaper(job, (job.tiles() + blocks) / 2.0, count) ||
         count * job.tiles() > kStepsPerPlan * kCopyThreads * blocks;
}

}  // namespace

bool wants_plan(const BoxJob& job) {
  const int64_t count = job.boxes.count.value();
  if (count <= kAlwaysScanned || count > kMaxPlannedTiles) return false;
  if (job.add && choose_add(job) != AddKernel::kCells)
    return choose_add(job) == AddKernel::kElements;
  if (job.add || job.fresh) {
    const CellPath path = choose_cells(job);
    const double owners = static_cast<double>(path.shape.owners(job)) * path.slices;
    const bool cheap = (path.slices > 1 || count <= kMostScannedByWarp) &&
                       scanning_is_cheaper(job, owners, ceil_div(count, path.slices));
    if (job.add) return !cheap;
    if (!cheap && zeroes_by_cell(job, path)) return true;
  }
  return (job.ordered && scans_for_long(job)) || order_pays(job);
}

const char* kernel_name(const BoxJob& job) {
  const char* adds[] = {"box_add_few", "box_add_elements", "box_add"};
  if (job.add) return adds[static_cast<int>(choose_add(job))];
  if (goes_by_words(job)) return job.ordered ? "box_copy_words_ordered" : "box_copy_words";
  if (choose_copy(job).panel.rows > 1) return "box_copy_flat";
  return job.ordered ? "box_copy_ordered" : "box_copy";
}

}  // namespace jax_tiles

#include "paths/box_sums.h"

#include "paths/box_words.h"

namespace jax_tiles {

AddKernel choose_add(const BoxJob& job) {
  // A few small tiles take half the time without cells, and so do tiles of a few elements.
  constexpr int64_t kMostFewElements = 1 << 18, kMostTileElements = 4;
  const int64_t elements = job.tile_bytes / job.number.bytes;
  if (job.boxes.mode != Mode::kFill || !fits_words(job, job.number.bytes)) return AddKernel::kCells;
  if (job.boxes.count.value() > kFewTiles) {
    if (elements > kMostTileElements) return AddKernel::kCells;
    // An element's sum is one chain. Only tiles of one place are sure to shorten a deep one, by
    // piles.
    return job.tile_bytes == job.unit || choose_cells(job).slices == 1 ? AddKernel::kElements
                                                                       : AddKernel::kCells;
  }
  const bool few =
      !job.fresh && job.tiles() <= 4 * kFewTiles && job.tiles() * elements <= kMostFewElements;
  return few ? AddKernel::kFew : AddKernel::kCells;
}

int64_t pile_bytes(const BoxJob& job) {
  // A shorter chain is not worth the launch that looks for piles.
  constexpr int kLeastGroups = 32;
  const int64_t groups = job.boxes.count.value() / kPileTiles;
  if (groups < kLeastGroups) return 0;
  return job.batch.items * groups *
         (job.tile_bytes / job.number.bytes * job.number.sum_bytes() + 1);
}

int64_t scratch_bytes(const BoxJob& job) {
  const int slices = choose_add(job) == AddKernel::kCells ? choose_cells(job).slices : 1;
  return slices > 1 ? slices * slice_bytes(job) : pile_bytes(job);
}

}  // namespace jax_tiles

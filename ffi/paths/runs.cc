#include "paths/runs.h"

#include "paths/tuning.h"

namespace jax_tiles {

int block_bytes_for(int64_t total_bytes) {
  constexpr int64_t kLeast = kCopyThreads * kVectorBytes;
  return clamp<int64_t>(round_up(total_bytes / kBlocksToFillDevice, kLeast), kLeast,
                        tune("JT_BLOCK", kCopyBlockBytes));
}

RunTiling tile_runs(int64_t rows, int64_t repeats, int64_t row_bytes, int dst_alignment) {
  constexpr int kCacheLine = 128;
  const int64_t cuts = ceil_div(row_bytes, kMaxSegmentBytes);
  const int bytes = min_of(row_bytes, round_up(ceil_div(row_bytes, cuts), kCacheLine));
  const int64_t per_row = ceil_div(row_bytes, bytes);
  const int slots = vectors_spanned(bytes, dst_alignment);
  const int64_t runs = rows * per_row;
  const int block_slots = block_bytes_for(runs * repeats * slots * kVectorBytes) / kVectorBytes;
  return {{Divider64(per_row), bytes},
          Divider32(slots),
          clamp(block_slots / slots, 1, kCopyThreads),
          runs};
}

}  // namespace jax_tiles

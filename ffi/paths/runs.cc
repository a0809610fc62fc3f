#include "paths/runs.h"

#include "paths/tuning.h"

namespace jax_tiles {

int block_bytes_for(int64_t total_bytes, int most) {
  constexpr int64_t kLeast = kCopyThreads * kVectorBytes;
  return clamp<int64_t>(round_up(total_bytes / kBlocksToFillDevice, kLeast), kLeast, most);
}

RunTiling tile_runs(int64_t rows, int64_t repeats, int64_t row_bytes, int dst_alignment,
                    int block_bytes) {
  const int64_t cuts = ceil_div(row_bytes, kMaxSegmentBytes);
  const int bytes = min_of(row_bytes, round_up(ceil_div(row_bytes, cuts), kCacheLineBytes));
  const int slots = vectors_spanned(bytes, dst_alignment);
  const int64_t runs = rows * ceil_div(row_bytes, bytes);
  const int block_slots =
      block_bytes_for(runs * repeats * slots * kVectorBytes, block_bytes) / kVectorBytes;
  return {runs, clamp(block_slots / slots, 1, kCopyThreads), bytes, Divider32(slots),
          Divider32(vectors_spanned(bytes, kVectorBytes))};
}

}  // namespace jax_tiles

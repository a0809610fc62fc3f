#include "paths/rows.h"

#include <algorithm>

#include "paths/tuning.h"

namespace jax_tiles {
namespace {

constexpr int kTmaSide = 256, kTmaRowBytes = 2048;

// The largest part of at most `limit` that divides `size` evenly, or nearly so.
int even_part(int64_t size, int64_t limit) {
  return ceil_div(size, ceil_div(size, std::max<int64_t>(limit, 1)));
}

// Equal padded sequences need no search. A store gains from that unless it is mostly padding; at
// other grains than 4, dividing by bytes measures as fast.
bool goes_by_sequence(const RowJob& job) {
  if (job.tile_bytes() > 1 << 30) return false;
  return job.gather || job.tile_bytes() <= 256 ||
         (grain_for(alignment(job)) == 4 && job.padded_bytes() <= 3 * job.packed_bytes());
}

bool suits_store_warp(const RowJob& job) {
  if (job.gather || job.padding != Padding::kTiles || alignment(job) < 16) return false;
  if (job.heads > 1 && job.head_bytes > kTmaRowBytes) return false;
  const StageShape stage = choose_stage(job);
  const double rows = static_cast<double>(job.batch.items) * job.input.total_rows * stage.split;
  return rows <= INT32_MAX && job.heads <= INT32_MAX &&
         int64_t{job.rows} * stage.split <= INT32_MAX &&
         stage.head_bytes >= tune("JT_TMA_ROW", 64) &&
         job.tile_bytes() >= tune("JT_TMA_MIN", 4096) && stage.bytes() >= 2048;
}

}  // namespace

void set_row_shape(RowJob& job, int64_t heads, int64_t head_bytes) {
  job.row_bytes = heads * head_bytes;
  // With one row a tile, or nothing to read, the order of heads and rows makes no difference.
  job.heads = job.rows > 1 && job.has_source ? heads : 1;
  job.head_bytes = job.heads > 1 ? head_bytes : job.row_bytes;
}

int alignment(const RowJob& job) {
  return common_alignment(address_of(job.dst), address_of(job.src.data), job.head_bytes);
}

RowKernel choose_kernel(const RowJob& job, bool has_tma) {
  if (!job.has_source || job.padded_bytes() == 0) return RowKernel::kShares;
  if (has_tma && job.packed_bytes() > 0 && suits_store_warp(job)) return RowKernel::kStoreWarp;
  if (job.padding != Padding::kTiles && goes_by_sequence(job)) return RowKernel::kPadded;
  if (job.heads == 1) return RowKernel::kShares;
  return job.head_bytes < tune("JT_TRANSPOSE", 64) ? RowKernel::kTranspose : RowKernel::kHeads;
}

bool wants_plan(const RowJob& job) {
  const bool small = job.batch.items * job.divided_bytes() <= 8 << 20;
  return job.input.count > (small ? kMaxSequencesInBlock : tune("JT_INLINE_SEQ", 128));
}

StageShape choose_stage(const RowJob& job) {
  const int stage_bytes = tune("JT_STAGE", 8192);
  int head_bytes = std::min<int64_t>(job.head_bytes, kTmaRowBytes);
  while (job.head_bytes % head_bytes != 0) head_bytes -= kVectorBytes;
  const int64_t split = job.head_bytes / head_bytes, tile_rows = job.rows * split;
  const int rows = even_part(tile_rows, std::min(stage_bytes / head_bytes, kTmaSide));
  const int heads =
      rows < tile_rows
          ? 1
          : even_part(job.heads, std::min(stage_bytes / (rows * head_bytes), kTmaSide));
  return {static_cast<int>(std::min<int64_t>(split, INT32_MAX)), head_bytes, rows, heads};
}

}  // namespace jax_tiles

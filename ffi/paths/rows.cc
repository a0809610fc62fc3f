#include "paths/rows.h"

#include <algorithm>

#include "paths/tuning.h"

namespace jax_tiles {
namespace {

constexpr int kTmaSide = 256, kTmaRowBytes = 2048;
// Stages of 4 to 16 KiB measure within 1% of each other. A small job takes smaller ones, since it
// is as slow as one warp's tail.
constexpr int kStageBytes = 8192;
// The store warp is 6% behind the plain copy at tiles of 1 KiB, and 16% at 512 bytes. From 4 KiB it
// is within 3% on full tiles, and up to 9% ahead on tails.
constexpr int kLeastTmaTileBytes = 4096, kLeastTmaRowBytes = 64;
// In a large job, planning more than this in every block costs more than a launch of 2.5 us.
constexpr int kSequencesInLargeJobBlock = 128;
constexpr int64_t kSmallJobBytes = 8 * kMiB;

// The largest part of at most `limit` that divides `size` evenly, or nearly so.
int even_part(int64_t size, int64_t limit) {
  return ceil_div(size, ceil_div(size, std::max<int64_t>(limit, 1)));
}

bool is_mostly_padding(const RowJob& job) { return job.padded_bytes() > 3 * job.packed_bytes(); }

// Equal padded sequences need no search. A store gains from that unless it is mostly padding; at
// other grains than 4, dividing by bytes measures as fast.
bool goes_by_sequence(const RowJob& job) {
  if (job.tile_bytes() > 1 << 30) return false;
  return job.gather || job.tile_bytes() <= 256 ||
         (grain_for(alignment(job)) == 4 && !is_mostly_padding(job));
}

// TMA takes 15 to 55% longer than threads do to write full tiles of such heads.
bool heads_share_sectors(const RowJob& job) {
  return !job.gather && job.heads > 1 && job.head_bytes % kSectorBytes != 0;
}

// Such a head would be a run of too few vectors to be worth describing, or of few whole sectors.
bool heads_are_short(const RowJob& job) {
  return job.head_bytes < (heads_share_sectors(job) && alignment(job) > 1 ? 128 : 64);
}

bool suits_store_warp(const RowJob& job) {
  if (job.gather || job.padding != Padding::kTiles || alignment(job) < 16) return false;
  if (heads_share_sectors(job) && !is_mostly_padding(job)) return false;
  if (job.heads > 1 && job.head_bytes > kTmaRowBytes) return false;
  const StageShape stage = choose_stage(job);
  const double rows = static_cast<double>(job.batch.items) * job.input.total_rows * stage.split;
  return rows <= INT32_MAX && job.heads <= INT32_MAX &&
         int64_t{job.rows} * stage.split <= INT32_MAX && stage.head_bytes >= kLeastTmaRowBytes &&
         job.tile_bytes() >= kLeastTmaTileBytes && 2 * stage.bytes() >= kLeastTmaTileBytes;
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
  return heads_are_short(job) ? RowKernel::kTranspose : RowKernel::kHeads;
}

bool wants_plan(const RowJob& job) {
  const bool small = job.batch.items * job.divided_bytes() <= kSmallJobBytes;
  return job.input.count > (small ? kMaxSequencesInBlock : kSequencesInLargeJobBlock);
}

StageShape choose_stage(const RowJob& job) {
  const int stage_bytes = block_bytes_for(job.batch.items * job.padded_bytes(), kStageBytes);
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

// From the shapes of a packed-sequence operation to the way it runs on a GPU.
#pragma once

#include "geometry/row_job.h"
#include "paths/runs.h"

namespace jax_tiles {

inline constexpr int64_t kMaxSequences = int64_t{1} << 30;
// The most sequences that a block can plan for itself, in shared memory.
inline constexpr int kMaxSequencesInBlock = 1024;

enum class RowKernel { kShares, kPadded, kHeads, kTranspose, kStoreWarp };

// Sets `heads`, `head_bytes` and `row_bytes`. `heads` is 1 for a layout that is not head-major.
void set_row_shape(RowJob& job, int64_t heads, int64_t head_bytes);

// What every address and edge of the job is a multiple of, up to 16.
int alignment(const RowJob& job);

RowKernel choose_kernel(const RowJob& job, bool has_tma);

// Whether a kernel before the copy should plan, and not each block for itself.
bool wants_plan(const RowJob& job);

// What the store warp takes at a time: a box of a tile that is contiguous in it. Rows too long for
// TMA count as `split` shorter ones.
struct StageShape {
  int split, head_bytes;
  int rows, heads;

  int bytes() const { return rows * heads * head_bytes; }
};

StageShape choose_stage(const RowJob& job);

}  // namespace jax_tiles

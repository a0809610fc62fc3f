// From the shapes of an N-D operation to the way it runs. Handlers and `explain` both ask here.
#pragma once

#include <span>

#include "geometry/box_cells.h"
#include "paths/runs.h"

namespace jax_tiles {

using Sizes = std::span<const int64_t>;

inline constexpr int64_t kMaxPlannedTiles = int64_t{1} << 28;
inline constexpr int kMaxPlanGroups = 1024, kMaxGroupBuckets = 8192;

// A plan's size has a closed form, so that it can be stated for symbolic shapes too.
inline constexpr int kPlanWordsPerTile = 7, kPlanSpareWords = 16;
constexpr int64_t plan_words(int64_t tiles, int rank) {
  return tiles * (rank + kPlanWordsPerTile) + kPlanSpareWords;
}

// `sizes`, `shape` and `axes` are in the order of the offsets. Only the order of `axes` matters.
Boxes make_boxes(Sizes sizes, Sizes shape, Sizes axes, int64_t count, Mode mode);

// Sets the job's geometry. `source` is the array that a copy reads, and otherwise `array` again.
void set_geometry(BoxJob& job, Sizes array, Sizes source, int64_t element_bytes, Sizes axes,
                  Sizes shape, int64_t count, Mode mode);

// What every address and edge of the job is a multiple of, up to 16.
int alignment(const BoxJob& job);

// Takes up the caller's promise of aligned offsets, where it helps and the buffers allow.
void accept_alignment_promise(BoxJob& job);

struct CopyPath {
  RunTiling tiling;
  int grain;
  bool streaming;
};

CopyPath choose_copy(const BoxJob& job);

// A cell holds `vectors` vectors, a power of two; 1 << `column_bits` of them lie side by side.
struct CellPath {
  Cells cells;
  int column_bits;
  int slices;  // A deep sum is cut into this many partial ones, which a second kernel adds up.
  int64_t slice_elements;

  int64_t partial_bytes(const BoxJob& job) const {
    return slices == 1 ? 0 : slices * job.batch.items * slice_elements * job.number.sum_bytes();
  }
};

// Narrow elements widen when summed, so fewer of them fit in a lane's registers.
JAX_TILES_HOST_DEVICE constexpr int vectors_per_lane(int element_bytes) {
  return element_bytes == 1 ? 2 : 4;
}
inline constexpr int kZeroingVectorsPerLane = 16;

CellPath choose_cells(const BoxJob& job, int vectors);
CellPath choose_warp_cells(const BoxJob& job);

// Whether a new array is zeroed only where no tile lands. If tiles are sparse or tiny, finding
// those places costs more than zeroing it all.
inline constexpr int kLeastTileToZeroAround = 512;
bool zeroes_by_cell(const BoxJob& job, const CellPath& path);

// Whether the GPU should bin the tiles first.
bool wants_plan(const BoxJob& job);

}  // namespace jax_tiles

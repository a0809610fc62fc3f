// The way that an N-D operation runs. Handlers and `explain` both ask here.
#pragma once

#include "paths/box_canvas.h"
#include "paths/box_cells.h"
#include "paths/box_copy.h"
#include "paths/box_piles.h"
#include "paths/box_words.h"

namespace jax_tiles {

inline constexpr int kFewTiles = 256;

enum class Way { kAny, kRuns, kWords, kCanvas, kCells, kFew };

// Any kernel gives the right result with or without a plan.
struct BoxPath {
  Way way;
  bool plans = false;         // whether the GPU should bin the tiles first
  double cost = 0;            // in picoseconds, where there is a choice
  bool zeroes_first = false;  // all of a new array
  CanvasPath canvas = {};
  CellPath cells = {};  // of an add by cells, or of the zeroing around a store

  int slices() const {
    return way == Way::kCanvas ? canvas.slices : way == Way::kCells ? cells.slices : 1;
  }
};

// Takes the `wanted` way if it can serve the job, and otherwise the quickest. An add's path never
// depends on addresses, since it decides the order of sums.
BoxPath choose_path(const BoxJob& job, Way wanted);

// For an add's partial sums of slices, if there are any, or else for piles.
int64_t scratch_bytes(const BoxJob& job, const BoxPath& path);

// The kernel that does most of the work.
const char* kernel_name(const BoxJob& job, const BoxPath& path);

}  // namespace jax_tiles

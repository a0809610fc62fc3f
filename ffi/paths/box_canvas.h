// The way that crowded tiles with short rows go through cells of the array in shared memory.
#pragma once

#include <optional>

#include "paths/box_crowding.h"

namespace jax_tiles {

// A canvas has a slot for each number of an add's cell, or each step on axis 0 of a store's.
inline constexpr int kCanvasBytes = 4096, kMostCanvasSlots = kCanvasBytes / 4;
// The part of a tile that lies in a cell fits in a window, of at most this many slots.
inline constexpr int kMostWindowSlots = 512;

struct CanvasPath {
  int step[kLargestUnrolledRank];  // a cell's size
  int64_t cells;
  int slices = 1;  // A deep sum is cut into this many partial ones.
  bool plans;
  double cost;  // with the plan's
};

// The slots of one step on axis 0.
inline int unit_slots(const BoxOperation& job, int unit) {
  return job.add ? unit / job.number.bytes : 1;
}

bool fits_canvas(const BoxJob& job);

std::optional<CanvasPath> choose_canvas(const BoxJob& job, const Crowding& crowding,
                                        double cost_to_beat);

}  // namespace jax_tiles

// The way that a load, store or copy goes through its tiles.
#pragma once

#include "geometry/box_phases.h"
#include "paths/box_crowding.h"
#include "paths/box_panels.h"
#include "paths/runs.h"

namespace jax_tiles {

inline constexpr int kLargestJoinedRank = 4;

struct CopyPath {
  RunTiling tiling;
  Panel panel;
  int group_bits;  // 1 << this many tiles take turns row by row
  int grain;
  bool fetches_edges;
  bool joins;  // runs that meet within a vector
  Phasing phasing;
};

CopyPath choose_copy(const BoxJob& job);

// Of a store or its gradient.
double runs_cost(const BoxJob& job, const Crowding& crowding, bool plans);

}  // namespace jax_tiles

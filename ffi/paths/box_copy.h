// The way that a load, store or copy goes through its tiles.
#pragma once

#include "paths/box_crowding.h"
#include "paths/runs.h"

namespace jax_tiles {

// From this width on, a row's two ends are a small part of it.
inline constexpr int kWideRowBytes = 512;

// Rows of a tile that adjoin in the array if the tile is at offset 0 on the axes that it spans.
struct Panel {
  int64_t rows;
  int run_rows;   // as many as one run takes
  int64_t pitch;  // the bytes of the array along which the panel slides
};

inline constexpr int kLargestJoinedRank = 4;

struct CopyPath {
  RunTiling tiling;
  Panel panel;
  int group_bits;  // 1 << this many tiles take turns row by row
  int grain;
  bool fetches_edges;
  bool joins;  // runs that meet within a vector
};

CopyPath choose_copy(const BoxJob& job);

// Whether visiting tiles in the array's order saves more than planning costs.
bool order_pays(const BoxJob& job, const Crowding& crowding);

// Of a store or its gradient.
double runs_cost(const BoxJob& job, const Crowding& crowding, bool plans);

}  // namespace jax_tiles

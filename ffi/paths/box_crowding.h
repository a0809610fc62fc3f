// What shapes alone suggest about how tiles lie: on a grid, or else at random.
#pragma once

#include "paths/box_geometry.h"

namespace jax_tiles {

struct Crowding {
  bool may_be_grid;  // There are as many tiles as a grid of their own size has.
  double covered;    // the share of the array that lies under a tile
  double touched;    // the same in bytes, of all batch items
  double rivals;     // how many others overlap a tile
  int stretches;     // of a plan, to be read in looking for those

  explicit Crowding(const BoxJob& job);
};

// How an axis meets tiles when it is cut into cells. Each number is a factor of the whole array's.
struct CellEdge {
  int64_t cells = 1;
  int stretches = 1;                  // of a plan, to be read for one cell
  double pieces = 1, candidates = 1;  // the cells that a tile touches, and those that look at it

  CellEdge() = default;
  // A cell is `step` long, in units of which `scale` make one step on the axis.
  CellEdge(const BoxJob& job, int d, int step, int64_t scale = 1);
};

}  // namespace jax_tiles

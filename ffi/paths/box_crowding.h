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

}  // namespace jax_tiles

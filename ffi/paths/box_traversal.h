// The order in which tiles are visited, so that the cache serves what they share.
#pragma once

#include "geometry/box_phases.h"
#include "paths/box_crowding.h"

namespace jax_tiles {

// Whether visiting tiles in the array's order saves more than planning costs.
bool order_pays(const BoxJob& job, const Crowding& crowding);

struct LoadOrder {
  Phasing phasing;
  bool sorts = false;
};

// Of a plain load.
LoadOrder choose_load_order(const BoxJob& job);

}  // namespace jax_tiles

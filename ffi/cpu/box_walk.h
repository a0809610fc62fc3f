// Moving tiles in order, a whole tile at a time.
#pragma once

#include "cpu/box_pass.h"

namespace jax_tiles::cpu {

// Moves the part of each tile that is in `window`, which must be contiguous.
void walk_tiles(const Pass& pass, const Part& window, const Turns& turns);

}  // namespace jax_tiles::cpu

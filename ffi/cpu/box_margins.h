// Margins around a region, in which small tiles that cross its border need no clipping.
#pragma once

#include "cpu/box_pass.h"

namespace jax_tiles::cpu {

// Widens a region to hold most of the tiles that cross its border, if that saves more time than
// `passes` over it take. Returns whether it did.
bool add_margins(const BoxJob& job, const Turns& turns, double passes, Part& region);

// A load's array with margins that hold what its mode reads there.
Scratch padded_source(const BoxJob& job, const Part& reach);

}  // namespace jax_tiles::cpu

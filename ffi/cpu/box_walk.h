// Moving tiles in order, a whole tile at a time.
#pragma once

#include <functional>

#include "cpu/box_layout.h"

namespace jax_tiles::cpu {

// Loads some bytes of a tile that may overhang under edge or wrap.
using LoadFolded = std::function<void(int64_t tile, Interval bytes)>;

// Moves a part of the tiles, as far as they lie in a region of the array. A load's region must be
// the whole array.
void walk_tiles(const BoxJob& job, const Part& tiles, const Part& region, const End<std::byte>& dst,
                Action action, const LoadFolded& load_folded = {});

}  // namespace jax_tiles::cpu

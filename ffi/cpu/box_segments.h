// The loads that go row by row: those of winners, and of tiles that overhang under edge or wrap.
#pragma once

#include "cpu/box_walk.h"
#include "cpu/work.h"

namespace jax_tiles::cpu {

Work load_winners(const BoxJob& job);
LoadFolded folded_loader(const BoxJob& job);

}  // namespace jax_tiles::cpu

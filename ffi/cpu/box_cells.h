// Overlap-add cell by cell, whose cost follows the tiles, under every mode.
#pragma once

#include "cpu/work.h"

namespace jax_tiles::cpu {

Work add_by_cell(const BoxJob& job);

}  // namespace jax_tiles::cpu

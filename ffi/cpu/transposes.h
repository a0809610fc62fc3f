// Transposing small elements by blocks, in registers.
#pragma once

#include "cpu/nest.h"

namespace jax_tiles::cpu {

// A kernel that copies the nest, or null if it is no transpose of small runs.
Kernel transposer(const Nest& nest);

}  // namespace jax_tiles::cpu

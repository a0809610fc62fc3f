// Copying and filling nests.
#pragma once

#include "cpu/nest.h"
#include "jax_tiles/run.cuh"

namespace jax_tiles::cpu {

Action copying();

// Ignores the source. Each run must start on an element.
Action filling(const Fill& fill);

// Copies, and then fills the source.
Action taking(const Fill& fill);

}  // namespace jax_tiles::cpu

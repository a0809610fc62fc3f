// Points are tiles of one small element. They need no clipping, and listing them would take longer
// than moving them.
#pragma once

#include "cpu/work.h"

namespace jax_tiles::cpu {

// Whether a job loads, stores or copies points, and is quicker for being done as such.
bool moves_points(const BoxJob& job);

Work point_work(const BoxJob& job);

}  // namespace jax_tiles::cpu

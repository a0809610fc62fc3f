// The way that an N-D operation runs. Handlers and `explain` both ask here.
#pragma once

#include "paths/box_copy.h"
#include "paths/box_sums.h"
#include "paths/box_words.h"

namespace jax_tiles {

// Whether the GPU should bin the tiles first.
bool wants_plan(const BoxJob& job);

// The kernel that does most of the work.
const char* kernel_name(const BoxJob& job);

}  // namespace jax_tiles

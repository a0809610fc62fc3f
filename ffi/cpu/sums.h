// Adding nests, and converting narrow floats to and from the float32 that they are summed in.
#pragma once

#include "cpu/nest.h"
#include "geometry/numbers.h"

namespace jax_tiles::cpu {

// In all three, `dst` holds the sums, so narrowing writes to `src`. They point to `number`.
Action widening(const Number& number);
Action adding(const Number& number);
Action narrowing(const Number& number);

}  // namespace jax_tiles::cpu

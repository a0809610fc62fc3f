// What is done to one region of the array, by a task that has it to itself.
#pragma once

#include "cpu/box_pass.h"

namespace jax_tiles::cpu {

// The bytes of scratch memory that each byte of a region needs, or 0.
int scratch_scale(const BoxJob& job);

// The job's own pass over `array`, which stands for the array at its offsets.
Pass main_pass(const BoxJob& job, const View& array, const View& other, const Part& region,
               const Part& reach);

// `sparse` says that going tile by tile takes less time than going over the region.
void run_region(const BoxJob& job, const Part& region, const Turns& turns, bool sparse);

}  // namespace jax_tiles::cpu

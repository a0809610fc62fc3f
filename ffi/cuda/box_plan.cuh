// What the two ways to sort tiles share.
#pragma once

#include "cuda/counting_sort.cuh"

namespace jax_tiles::gpu {

// Tiles on one grid of their own size are either in the same bin or apart.
template <int Rank>
__device__ __forceinline__ bool on_one_grid(const Boxes<Rank>& boxes, const int32_t* a,
                                            const int32_t* b) {
  bool same = true;
  boxes.for_axes(0, [&](int d) {
    const int column = boxes.axis[d].column;
    const unsigned apart = column < 0 ? 0 : __sad(a[column], b[column], 0);
    same &= (apart <= INT32_MAX) & (boxes.axis[d].tile.split(apart & INT32_MAX).remainder == 0);
  });
  return same;
}

// For a job that has_short_plan().
void plan_in_one_launch(Stream stream, const BoxJob& job, int32_t* words, PlanUse use);

}  // namespace jax_tiles::gpu

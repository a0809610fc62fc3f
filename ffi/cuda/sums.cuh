// What the adding kernels share.
#pragma once

#include "cuda/launch.cuh"
#include "paths/boxes.h"

namespace jax_tiles::gpu {

template <class Sum>
__device__ __forceinline__ bool is_neutral(Sum sum) {
  if constexpr (std::is_integral_v<Sum>) {
    return sum == 0;
  } else {
    using Bits = std::conditional_t<sizeof(Sum) == 4, uint32_t, uint64_t>;
    return bit_cast<Bits>(sum) == bit_cast<Bits>(neutral_sum<Sum>());
  }
}

// An element to which nothing was added keeps its bits, which even adding -0 does not promise of a
// NaN.
template <class Format>
__device__ __forceinline__ typename Format::Stored plus(Format format, typename Format::Stored old,
                                                        typename Format::Sum sum) {
  return is_neutral(sum) ? old : format.narrow(format.widen(old) + sum);
}

// The plan's records, in groups of kPileTiles. A group whose tiles all have one box is a pile, and
// is summed beforehand, in parallel with the others.
struct Piles {
  const std::byte* sums;  // a tile of sums for each group
  const bool* is_pile;
  int groups;  // per batch item

  // The group that has a position of the plan.
  __device__ __forceinline__ int64_t number(int64_t item, int position) const {
    return item * groups + position / kPileTiles;
  }

  __device__ __forceinline__ bool holds(int64_t item, int position) const {
    return position / kPileTiles < groups && is_pile[number(item, position)];
  }
};

Piles sum_piles(Stream stream, const BoxJob& job, std::byte* scratch);
void add_cells(Stream stream, const BoxJob& job, const CellPath& path, Piles piles,
               std::byte* scratch);
void add_elements(Stream stream, const BoxJob& job, Piles piles);
void add_few(Stream stream, const BoxJob& job);

}  // namespace jax_tiles::gpu

// What the adding kernels share.
#pragma once

#include "cuda/box_kernels.h"
#include "cuda/launch.cuh"

namespace jax_tiles::gpu {

// Rare formats do without kernels for the lowest rank, which saves time in compiling.
template <class Format>
inline constexpr int kLeastRank =
    std::is_same_v<typename Format::Sum, float> && sizeof(typename Format::Stored) > 1 ? 2 : 4;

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

}  // namespace jax_tiles::gpu

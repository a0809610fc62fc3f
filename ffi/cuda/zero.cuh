// A warp's zeroing of the gaps that its lanes have found.
#pragma once

#include "cuda/launch.cuh"
#include "jax_tiles/vector.cuh"

namespace jax_tiles::gpu {

// `gap` is this lane's, in bytes of `dst`, and under 2 GiB. All lanes call this together.
__device__ __forceinline__ void zero_together(std::byte* dst, Interval gap) {
  const auto zero = [](std::byte* begin, int size, int rank, int count) {
    const int lead = address_of(begin) % kVectorBytes;
    JAX_TILES_ROLLED
    for (int at = rank * kVectorBytes - lead; at < size; at += count * kVectorBytes) {
      store_vector<1>(begin + at, {}, Bytes{0, size} - at);
    }
  };
  // A short gap is not worth a turn of the whole warp.
  constexpr int kShort = 4 * kVectorBytes;
  if (!gap.empty() && gap.size() <= kShort) zero(dst + gap.begin, gap.size(), 0, 1);
  JAX_TILES_ROLLED
  for (unsigned left = __ballot_sync(kAllLanes, gap.size() > kShort); left; left &= left - 1) {
    const int lane = __ffs(left) - 1;
    zero(dst + __shfl_sync(kAllLanes, gap.begin, lane),
         __shfl_sync(kAllLanes, static_cast<int>(gap.size()), lane), threadIdx.x % 32, 32);
  }
}

}  // namespace jax_tiles::gpu

// A deep sum over a small array is cut into slices, whose partial sums this adds up.
#pragma once

#include "cuda/sums.cuh"
#include "jax_tiles/run.cuh"

namespace jax_tiles::gpu {

// Partial sums, as [slice, element of the result].
template <class Format>
struct Partials {
  typename Format::Sum* data;
  int64_t elements;

  __device__ __forceinline__ typename Format::Sum* slice(int number) const {
    return data + number * elements;
  }
};

inline constexpr int kReduceWarps = 8;

// A block takes 32 elements. Each warp sums every kReduceWarps-th slice of them.
template <class Format>
__global__ void __launch_bounds__(32 * kReduceWarps)
    box_add_slices(typename Format::Stored* dst, bool fresh, Format format,
                   Partials<Format> partials, int slices) {
  using Sum = typename Format::Sum;
  __shared__ Sum sums[kReduceWarps][32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const int64_t index = int64_t{blockIdx.x} * 32 + lane;
  const bool active = index < partials.elements, writes = active && warp == 0;
  const typename Format::Stored old = writes && !fresh ? dst[index] : 0;
  Sum sum = neutral_sum<Sum>();
#pragma unroll 8
  for (int slice = active ? warp : slices; slice < slices; slice += kReduceWarps) {
    sum += partials.slice(slice)[index];
  }
  sums[warp][lane] = sum;
  __syncthreads();  // The first warp reads the others' sums.
  if (!writes) return;
  for (int other = 1; other < kReduceWarps; ++other) sum += sums[other][lane];
  dst[index] = plus(format, old, sum);
}

template <class Format>
Partials<Format> partials_in(std::byte* scratch, const BoxJob& job, int slices) {
  return {slices > 1 ? reinterpret_cast<typename Format::Sum*>(scratch) : nullptr,
          job.batch.items * job.array_bytes[kArray] / job.number.bytes};
}

template <class Format>
void add_slices(Stream stream, const BoxJob& job, Format format, Partials<Format> partials,
                int slices) {
  if (slices == 1) return;
  launch(stream, box_add_slices<Format>, {ceil_div(partials.elements, 32), 32 * kReduceWarps},
         reinterpret_cast<typename Format::Stored*>(job.dst), job.fresh, format, partials, slices);
}

}  // namespace jax_tiles::gpu

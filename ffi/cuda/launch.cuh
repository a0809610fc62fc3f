// Launching a kernel, with every status checked.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "cuda/kernels.h"

namespace jax_tiles::gpu {

inline constexpr unsigned kAllLanes = ~0u;

__device__ __forceinline__ void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// The same pointer into global memory. Left to itself, the compiler adds up every term of it again
// for each access.
template <class T>
__device__ __forceinline__ T* settled(T* pointer) {
  asm volatile("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA failed: ") + cudaGetErrorString(status));
  }
}

struct Grid {
  int64_t blocks;
  int threads;
  int64_t shared_bytes = 0;
};

template <class... Params, class... Args>
void launch(Stream stream, void (*kernel)(Params...), Grid grid, const Args&... args) {
  if (grid.blocks == 0) return;
  if (grid.blocks > INT32_MAX) {
    throw std::invalid_argument("the call needs " + std::to_string(grid.blocks) +
                                " thread blocks, more than a grid holds; split it");
  }
  cudaLaunchConfig_t config{};
  config.gridDim = static_cast<unsigned>(grid.blocks);
  config.blockDim = grid.threads;
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, kernel, args...));
}

}  // namespace jax_tiles::gpu

// Questions about the device, and whole-buffer operations.
#include "cuda/launch.cuh"

namespace jax_tiles::gpu {

// Never launched: its attributes tell which build of the kernels the device would run.
__global__ void probe() {}

constexpr int kShiftThreads = 1024;

// A memmove. XLA needs one only if it fuses a slice of an array with an update of a shifted slice.
__global__ void __launch_bounds__(kShiftThreads)
    shift_bytes(std::byte* dst, const std::byte* src, int64_t bytes) {
  constexpr int kEach = 16;
  // Starts from the end at which a write cannot reach what is still to be read.
  const auto at = [&](int64_t step) { return dst < src ? step : bytes - 1 - step; };
  for (int64_t first = 0; first < bytes; first += kEach * kShiftThreads) {
    std::byte held[kEach];
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int64_t step = first + i * kShiftThreads + threadIdx.x;
      if (step < bytes) held[i] = src[at(step)];
    }
    __syncthreads();  // This round's bytes are all read before any is overwritten.
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int64_t step = first + i * kShiftThreads + threadIdx.x;
      if (step < bytes) dst[at(step)] = held[i];
    }
  }
}

std::optional<std::string> problem() {
  // This asks only the driver. Loading a kernel would open a context on a device that JAX may not
  // use.
  int devices = 0, major = 0, minor = 0;
  cudaError_t status = cudaGetDeviceCount(&devices);
  if (!status) status = cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
  if (!status) status = cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, 0);
  if (status) {
    return std::string(cudaGetErrorString(status)) + "; the kernels need driver 580 or later";
  }
  if (10 * major + minor < 75) return "the kernels need compute capability 7.5 or later";
  return std::nullopt;
}

bool has_tma() {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, probe));
  return attributes.ptxVersion >= 90;
}

void zero(Stream stream, void* dst, int64_t bytes) {
  check(cudaMemsetAsync(dst, 0, bytes, stream));
}

void duplicate(Stream stream, std::byte* dst, const std::byte* src, int64_t bytes) {
  const uintptr_t to = address_of(dst), from = address_of(src);
  if (max_of(to, from) - min_of(to, from) < static_cast<uintptr_t>(bytes)) {
    return launch(stream, shift_bytes, {1, kShiftThreads}, dst, src, bytes);
  }
  check(cudaMemcpyAsync(dst, src, bytes, cudaMemcpyDeviceToDevice, stream));
}

}  // namespace jax_tiles::gpu

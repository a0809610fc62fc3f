// Questions about the device, and whole-buffer operations.
#include "cuda/launch.cuh"

namespace jax_tiles::gpu {

// Never launched: its attributes tell which build of the kernels the device would run.
__global__ void probe() {}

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

void duplicate(Stream stream, void* dst, const void* src, int64_t bytes) {
  check(cudaMemcpyAsync(dst, src, bytes, cudaMemcpyDeviceToDevice, stream));
}

}  // namespace jax_tiles::gpu

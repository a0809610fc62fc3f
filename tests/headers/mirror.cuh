// Lets a test hand NumPy arrays to a kernel, through ctypes.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

struct HostBuffer {
  std::byte* data;
  int64_t size;
};

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw status;
}

// A copy on the device. Its own allocation lets compute-sanitizer see any access past its end.
class Mirror {
 public:
  explicit Mirror(HostBuffer host) : host_(host) {
    check(cudaMalloc(&device_, host.size));
    check(cudaMemcpy(device_, host.data, host.size, cudaMemcpyHostToDevice));
  }
  Mirror(const Mirror&) = delete;
  ~Mirror() { cudaFree(device_); }

  template <class T = std::byte>
  T* at(int64_t offset = 0) const {
    return reinterpret_cast<T*>(device_ + offset);
  }

  void copy_back() const {
    check(cudaMemcpy(host_.data, device_, host_.size, cudaMemcpyDeviceToHost));
  }

 private:
  HostBuffer host_;
  std::byte* device_ = nullptr;
};

// The message of the CUDA error that `run` met, or null.
template <class Run>
const char* error_of(Run run) {
  try {
    run();
    return nullptr;
  } catch (cudaError_t status) {
    return cudaGetErrorString(status);
  }
}

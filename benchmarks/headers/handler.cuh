// What the experiments' FFI handlers share.
#pragma once

#include <cuda_runtime.h>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

inline ffi::Error to_error(cudaError_t status) {
  return status == cudaSuccess ? ffi::Error::Success()
                               : ffi::Error::Internal(cudaGetErrorString(status));
}

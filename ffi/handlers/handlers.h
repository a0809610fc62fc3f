// The handlers of each platform, by name.
#pragma once

#include <map>
#include <stdexcept>
#include <string>

#include "xla/ffi/api/ffi.h"

namespace jax_tiles {

using Handlers = std::map<std::string, XLA_FFI_Handler*>;

Handlers cpu_handlers();
Handlers cuda_handlers();

// An exception that reached XLA would end the process.
template <class Body>
xla::ffi::Error catching(Body body) noexcept {
  try {
    body();
    return xla::ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return xla::ffi::Error::InvalidArgument(std::string("jax_tiles: ") + error.what());
  } catch (const std::exception& error) {
    return xla::ffi::Error::Internal(std::string("jax_tiles: ") + error.what());
  }
}

}  // namespace jax_tiles

#include "cpu/copies.h"

#include "cpu/runs.h"

namespace jax_tiles::cpu {
namespace {

template <auto Copy, int Bytes = 0>
void copy_nest(std::byte* dst, const std::byte* src, std::span<const Origin> origins,
               const Nest& nest, const void*) {
  for_each_run<Bytes>(dst, src, origins, nest,
                      [](std::byte* to, const std::byte* from, int64_t size) {
                        Bytes ? void(std::memcpy(to, from, Bytes)) : Copy(to, from, size);
                      });
}

template <int Bytes = 1>
Kernel copy_kernel(int64_t bytes) {
  if constexpr (Bytes > kCacheLine / 2) {
    return bytes == kCacheLine ? copy_nest<copy_bytes, kCacheLine> : copy_nest<copy_bytes>;
  } else {
    if (bytes == Bytes) return copy_nest<copy_bytes, Bytes>;
    return bytes < 2 * Bytes ? copy_nest<copy_both_ends<Bytes>> : copy_kernel<2 * Bytes>(bytes);
  }
}

void fill_nest(std::byte* dst, const std::byte* src, std::span<const Origin> origins,
               const Nest& nest, const void* context) {
  const Fill fill = *static_cast<const Fill*>(context);
  for_each_run(dst, src, origins, nest,
               [&](std::byte* to, const std::byte*, int64_t size) { fill_bytes(to, size, fill); });
}

}  // namespace

Action copying() { return {copy_kernel<>, nullptr}; }

Action filling(const Fill& fill) {
  return {[](int64_t) -> Kernel { return fill_nest; }, &fill};
}

}  // namespace jax_tiles::cpu

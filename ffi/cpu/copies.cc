#include "cpu/copies.h"

#include "cpu/avx2.h"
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

// An inlined loop is a tenth faster than memcpy on runs of 256 bytes, and slower on those of 672.
constexpr int kMaxInlinedRun = 512;

// `size` is at least a line.
void copy_lines(std::byte* dst, const std::byte* src, int64_t size) {
  // Through a vector, a copy uses the widest registers; memcpy alone would not.
  typedef char HalfLine __attribute__((vector_size(kCacheLine / 2)));
  const auto copy_line = [&](int64_t at) {
    HalfLine low, high;
    std::memcpy(&low, src + at, sizeof low);
    std::memcpy(&high, src + at + sizeof low, sizeof high);
    std::memcpy(dst + at, &low, sizeof low);
    std::memcpy(dst + at + sizeof low, &high, sizeof high);
  };
  for (int64_t at = 0; at < size - kCacheLine; at += kCacheLine) copy_line(at);
  copy_line(size - kCacheLine);
}

template <int Bytes = 1>
Kernel copy_kernel(int64_t bytes) {
  if constexpr (Bytes > kCacheLine / 2) {
    if (bytes == kCacheLine) return copy_nest<copy_bytes, kCacheLine>;
    return bytes <= kMaxInlinedRun ? fastest<copy_nest<copy_lines>>() : copy_nest<copy_bytes>;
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

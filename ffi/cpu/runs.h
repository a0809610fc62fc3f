// Moving one run on the CPU.
#pragma once

#include <cstring>

#include "jax_tiles/run.cuh"

namespace jax_tiles::cpu {

inline constexpr int kCacheLine = 64;

template <int Bytes>
void copy_both_ends(std::byte* dst, const std::byte* src, int64_t size) {
  std::memcpy(dst, src, Bytes);
  std::memcpy(dst + size - Bytes, src + size - Bytes, Bytes);
}

// A call to memcpy costs more than a short copy does.
inline void copy_bytes(std::byte* dst, const std::byte* src, int64_t size) {
  if (size > kCacheLine) return void(std::memcpy(dst, src, size));
  if (size >= 32) return copy_both_ends<32>(dst, src, size);
  if (size >= 16) return copy_both_ends<16>(dst, src, size);
  if (size >= 8) return copy_both_ends<8>(dst, src, size);
  if (size >= 4) return copy_both_ends<4>(dst, src, size);
  if (size >= 2) return copy_both_ends<2>(dst, src, size);
  if (size == 1) *dst = *src;
}

inline void fill_bytes(std::byte* dst, int64_t size, const Fill& fill) {
  constexpr int kLeastMemset = 256;  // Below this, the call costs more than its wider stores save.
  if (size >= kLeastMemset && (fill.word[0] | fill.word[1] | fill.word[2] | fill.word[3]) == 0) {
    return void(std::memset(dst, 0, size));
  }
  for (; size >= kVectorBytes; size -= kVectorBytes, dst += kVectorBytes) {
    std::memcpy(dst, &fill, kVectorBytes);
  }
  copy_bytes(dst, reinterpret_cast<const std::byte*>(&fill), size);
}

inline void move_run(std::byte* dst, Source src, Fill fill, const Run& run) {
  if (run.begin > 0) fill_bytes(dst + run.dst, run.begin, fill);
  if (run.end > run.begin) {
    copy_bytes(dst + run.dst + run.begin, src.data + (run.src + run.begin), run.end - run.begin);
  }
  if (run.size > run.end) fill_bytes(dst + run.dst + run.end, run.size - run.end, fill);
}

}  // namespace jax_tiles::cpu

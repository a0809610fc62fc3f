// The unit that every copy is reduced to. A plain C++ compiler can include this file.
#pragma once

#include <cstddef>

#include "jax_tiles/arithmetic.cuh"

namespace jax_tiles {

inline constexpr int kVectorBytes = 16;

// Up to three words at the end of a run, which are read from `jump` bytes further on. Only a copy
// with a Grain of 4 takes them.
struct Loan {
  int32_t jump_and_words;  // A second register would spill.

  JAX_TILES_HOST_DEVICE int jump() const { return jump_and_words & ~3; }
  JAX_TILES_HOST_DEVICE int bytes() const { return 4 * (jump_and_words & 3); }
};

// `size` contiguous bytes of the destination. Those in [begin, end) are copied, and the others get
// the fill. `dst` and `src` are the byte offsets, in their buffers, that match the first byte.
struct alignas(16) Run {
  int64_t dst, src;
  int32_t size, begin, end;
  Loan loan;
};

// The run that writes `write` and copies `read`, both counted in bytes from `dst` and `src`.
template <class Int>
JAX_TILES_HOST_DEVICE Run make_run(int64_t dst, int64_t src, Range<Int> write, Range<Int> read) {
  if (write.empty()) return {};
  read = (read & write) - write.begin;
  if (read.empty()) read = {};
  return {dst + write.begin,
          src + write.begin,
          static_cast<int32_t>(write.size()),
          static_cast<int32_t>(read.begin),
          static_cast<int32_t>(read.end),
          {}};
}

// The most aligned vectors that `bytes` bytes touch, if they start at a multiple of `alignment`.
JAX_TILES_HOST_DEVICE constexpr int64_t vectors_spanned(int64_t bytes, int alignment) {
  return ceil_div(bytes + kVectorBytes - alignment, kVectorBytes);
}

// The copy has three variants. Its `Grain` divides every address, size and edge.
JAX_TILES_HOST_DEVICE constexpr int grain_for(int alignment) {
  return alignment >= 16 ? 16 : alignment >= 4 ? 4 : 1;
}

// Calls `f` with the grain as a compile-time constant.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class F>
JAX_TILES_HOST_DEVICE void with_grain(int grain, F f) {
  if (grain == 16) {
    f(std::integral_constant<int, 16>{});
  } else if (grain == 4) {
    f(std::integral_constant<int, 4>{});
  } else {
    f(std::integral_constant<int, 1>{});
  }
}

// A buffer that is only read. No access leaves [data, data + size).
struct Source {
  const std::byte* data;
  int64_t size;
};

// One element, repeated over a vector.
struct alignas(16) Fill {
  uint32_t word[4];
};

}  // namespace jax_tiles

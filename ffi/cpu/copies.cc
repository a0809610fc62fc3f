#include "cpu/copies.h"

#include "cpu/avx2.h"
#include "cpu/runs.h"

namespace jax_tiles::cpu {
namespace {

// Through a vector, a copy uses registers of `Width` bytes; memcpy alone would not.
template <int Bytes, int Width>
void copy_fixed(std::byte* dst, const std::byte* src) {
  constexpr int kWidth = min_of(Bytes, Width);
  typedef char Vector __attribute__((vector_size(kWidth)));
  for (int at = 0; at < Bytes; at += kWidth) {
    Vector vector;
    std::memcpy(&vector, src + at, kWidth);
    std::memcpy(dst + at, &vector, kWidth);
  }
}

// For runs that their first `Head` bytes and their last `Tail` cover.
template <int Head, int Tail, int Width>
void copy_ends(std::byte* dst, const std::byte* src, Origins origins, const Nest& nest,
               const void*) {
  for_each_run<Head + (Tail > 0), Head + Tail>(
      dst, src, origins, nest, [](std::byte* to, const std::byte* from, int64_t size) {
        copy_fixed<Head, Width>(to, from);
        if constexpr (Tail > 0) copy_fixed<Tail, Width>(to + size - Tail, from + size - Tail);
      });
}

template <int Width>
void copy_lines(std::byte* dst, const std::byte* src, Origins origins, const Nest& nest,
                const void*) {
  for_each_run(dst, src, origins, nest, [](std::byte* to, const std::byte* from, int64_t size) {
    const int64_t last = size - kCacheLine;
    for (int64_t at = 0; at < last; at += kCacheLine)
      copy_fixed<kCacheLine, Width>(to + at, from + at);
    copy_fixed<kCacheLine, Width>(to + last, from + last);
  });
}

void copy_long_runs(std::byte* dst, const std::byte* src, Origins origins, const Nest& nest,
                    const void*) {
  for_each_run(dst, src, origins, nest, [](std::byte* to, const std::byte* from, int64_t size) {
    std::memcpy(to, from, size);
  });
}

// Far from the core, time goes by the number of stores, so they are as wide as they can be.
template <int Head, int Tail>
Kernel ends_kernel() {
  if constexpr (Head <= kVectorBytes) {
    return copy_ends<Head, Tail, 16>;
  } else {
    return fastest<copy_ends<Head, Tail, 16>, copy_ends<Head, Tail, 32>>();
  }
}

Kernel lines_kernel(int64_t bytes) {
  // An inlined loop is a sixth faster than memcpy on runs of 2 KiB, and slower on far longer ones.
  constexpr int kMaxInlinedRun = 4096;
  return bytes <= kMaxInlinedRun ? fastest<copy_lines<16>, copy_lines<32>>() : copy_long_runs;
}

template <int Head = 1>
Kernel copy_kernel(int64_t bytes) {
  if constexpr (Head > kCacheLine) {
    return lines_kernel(bytes);
  } else {
    if (bytes >= 2 * Head) return copy_kernel<2 * Head>(bytes);
    if (bytes == Head) return ends_kernel<Head, 0>();
    return Head > kVectorBytes && bytes <= Head + Head / 2
               ? ends_kernel<Head, (Head > kVectorBytes ? Head / 2 : Head)>()
               : ends_kernel<Head, Head>();
  }
}

void fill_nest(std::byte* dst, const std::byte* src, Origins origins, const Nest& nest,
               const void* context) {
  const Fill fill = *static_cast<const Fill*>(context);
  for_each_run(dst, src, origins, nest,
               [&](std::byte* to, const std::byte*, int64_t size) { fill_bytes(to, size, fill); });
}

void take_nest(std::byte* dst, const std::byte* src, Origins origins, const Nest& nest,
               const void* context) {
  const Fill fill = *static_cast<const Fill*>(context);
  for_each_run(dst, src, origins, nest, [&](std::byte* to, const std::byte* from, int64_t size) {
    copy_bytes(to, from, size);
    fill_bytes(const_cast<std::byte*>(from), size, fill);
  });
}

}  // namespace

Action copying() { return {copy_kernel<>, nullptr}; }

Action filling(const Fill& fill) {
  return {[](int64_t) -> Kernel { return fill_nest; }, &fill};
}

Action taking(const Fill& fill) {
  return {[](int64_t) -> Kernel { return take_nest; }, &fill};
}

}  // namespace jax_tiles::cpu

// Asking for huge pages.
#pragma once

#include <cstddef>

#include "jax_tiles/arithmetic.cuh"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace jax_tiles::cpu {

// For a result that is about to be written whole. One this large is newly mapped on every call, and
// faulting it in by small pages takes two thirds of a load's time. A refusal does no harm.
inline void prefer_huge_pages([[maybe_unused]] std::byte* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr int64_t kLeastMappedBytes = 32 << 20, kHugePage = 2 << 20;
  if (bytes < kLeastMappedBytes) return;
  const int64_t head = -address_of(data) % kHugePage;
  madvise(data + head, (bytes - head) / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

}  // namespace jax_tiles::cpu

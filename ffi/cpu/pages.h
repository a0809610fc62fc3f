// Asking for huge pages.
#pragma once

#include <cstddef>

#include "jax_tiles/arithmetic.cuh"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace jax_tiles::cpu {

// For a result that is about to be written whole. A large one often gets new pages, and faulting in
// small ones takes two thirds of a load's time. A refusal does no harm.
inline void prefer_huge_pages([[maybe_unused]] std::byte* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr int64_t kHugePage = 2 << 20;
  if (bytes < 2 * kHugePage) return;
  const int64_t head = -address_of(data) % kHugePage;
  madvise(data + head, (bytes - head) / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
}

}  // namespace jax_tiles::cpu

// Overlap-add, and the zeroing of a new array, cell by cell.
#pragma once

#include "cpu/work.h"
#include "paths/boxes.h"

namespace jax_tiles::cpu {

// A cell and its sums fit in the first-level cache.
inline constexpr int kCellVectors = 1024;

// Adds the tiles, or for a store zeroes the new array where they do not land.
Work cell_work(const BoxJob& job, const CellShape& shape);

template <class Format>
void add_elements(typename Format::Sum* __restrict sums, const std::byte* __restrict src,
                  int64_t count, Format format) {
  const auto* values = reinterpret_cast<const typename Format::Stored*>(src);
  for (int64_t i = 0; i < count; ++i) sums[i] += format.widen(values[i]);
}

}  // namespace jax_tiles::cpu

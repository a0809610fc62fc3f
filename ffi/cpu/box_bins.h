// Sorting tiles by the parts of the array that they lie in.
#pragma once

#include <vector>

#include "cpu/box_pass.h"

namespace jax_tiles::cpu {

// A tile is in the bin of each part that it touches. Within a bin, tiles keep their order.
class Bins {
 public:
  // No part of the grid may hold more than one batch item.
  Bins(const BoxJob& job, const Grid& grid);

  Turns turns(const BoxJob& job, int64_t part) const;

 private:
  int64_t per_item_;
  std::vector<int64_t> starts_;
  std::unique_ptr<int32_t[]> numbers_;
};

}  // namespace jax_tiles::cpu

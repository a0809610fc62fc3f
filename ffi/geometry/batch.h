// The leading batch axes, over which the indices and the source may be broadcast.
#pragma once

#include "jax_tiles/arithmetic.cuh"

namespace jax_tiles {

inline constexpr int kMaxBatchAxes = 8;

// One batch item, as its number in the result, in the index arguments and in the source.
template <class Int>
struct ItemOf {
  Int result, index, source;
};

using Item = ItemOf<int64_t>;

struct Batch {
  struct Axis {
    Divider64 size;
    int64_t index_stride, source_stride;  // 0 where broadcast
  };

  int rank = 0;
  int64_t items = 1, index_items = 1, source_items = 1;
  Axis axis[kMaxBatchAxes];  // innermost first

  void add_outer_axis(int64_t size, int64_t index_size, int64_t source_size) {
    if (size == 1) return;
    axis[rank++] = {Divider64(size), index_size == 1 ? 0 : index_items,
                    source_size == 1 ? 0 : source_items};
    items *= size;
    index_items *= index_size;
    source_items *= source_size;
  }

  template <class Int>
  JAX_TILES_HOST_DEVICE ItemOf<Int> item(Int number) const {
    ItemOf<Int> item{number, 0, 0};
    JAX_TILES_ROLLED
    for (int a = 0; a < rank; ++a) {
      const auto [rest, coordinate] = axis[a].size.split(number);
      number = rest;
      item.index += coordinate * axis[a].index_stride;
      item.source += coordinate * axis[a].source_stride;
    }
    return item;
  }
};

}  // namespace jax_tiles

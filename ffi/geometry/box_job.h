// One N-D operation, as bytes. A tile is rows along axis 0.
#pragma once

#include "geometry/batch.h"
#include "geometry/box_plan.h"
#include "geometry/numbers.h"
#include "jax_tiles/run.cuh"

namespace jax_tiles {

enum class BoxSource { kTiles, kArray, kNone };

// The part of a job that is the same at every Rank.
struct BoxOperation {
  std::byte* dst;
  Source src;
  Fill fill;
  const int32_t* source_offsets;
  int64_t tile_bytes, array_bytes[2];  // by Side

  bool gather;
  bool ordered;  // An element belongs to the last tile that covers it.
  bool add;
  bool fresh;        // `dst` holds nothing yet, and is to be zero where no tile is.
  BoxSource source;  // of a scatter
  Number number;
};

template <int Rank>
struct BoxJobOf : BoxOperation {
  using Int = IntFor<Rank>;

  Int unit;  // bytes in one step on axis 0
  Int row_bytes;
  Divider<Int> rows;
  Plan<Rank> plan;
  Boxes<Rank> boxes;
  Batch batch;

  int64_t tiles() const { return batch.items * boxes.count.value(); }

  JAX_TILES_HOST_DEVICE TileList<Rank> list(const ItemOf<Int>& item) const {
    return {boxes, plan, item.index};
  }
};

using BoxJob = BoxJobOf<kAnyRank>;

// Whether positions, bins and entries all fit in 32 bits, with room for a few sums.
inline constexpr int64_t kSmallInt = int64_t{1} << 30;

inline bool is_small(const Boxes<kAnyRank>& boxes, const Plan<kAnyRank>& plan, int64_t items) {
  double bins = 1;
  for (int d = 0; d < boxes.rank; ++d) {
    const auto& axis = boxes.axis[d];
    if (max_of(axis.size[0], axis.size[1]) + 2 * axis.tile.value() > kSmallInt) return false;
    bins *= axis.bins;
  }
  return bins <= kSmallInt && static_cast<double>(items) * plan.item_words <= kSmallInt;
}

// Calls `f` with the least Rank that holds `rank` axes, as a compile-time constant.
template <class F>
void with_rank(int rank, bool small, F f) {
  if (small && rank <= 2) return f(std::integral_constant<int, 2>{});
  if (small && rank <= 4) return f(std::integral_constant<int, 4>{});
  f(std::integral_constant<int, kAnyRank>{});
}

// Calls `f` with the job at its best Rank. `largest` is the largest number that `f` will count to.
template <class F>
void with_compact(const BoxJob& job, int64_t largest, F f) {
  const bool small = max_of(largest, 2 * job.tile_bytes) <= kSmallInt && job.tiles() <= kSmallInt &&
                     is_small(job.boxes, job.plan, job.batch.index_items);
  with_rank(job.boxes.rank, small, [&](auto rank) {
    constexpr int kRank = decltype(rank)::value;
    using Int = IntFor<kRank>;
    f(BoxJobOf<kRank>{job, static_cast<Int>(job.unit), static_cast<Int>(job.row_bytes),
                      Divider<Int>(job.rows), Plan<kRank>(job.plan), Boxes<kRank>(job.boxes),
                      job.batch});
  });
}

}  // namespace jax_tiles

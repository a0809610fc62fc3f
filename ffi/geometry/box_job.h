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

// `largest` is the largest number that the caller will count to.
inline bool fits_unrolled(const BoxJob& job, int64_t largest) {
  return job.boxes.rank <= kLargestUnrolledRank &&
         max_of(largest, 2 * job.tile_bytes) <= kSmallInt && job.tiles() <= kSmallInt &&
         is_small(job.boxes, job.plan, job.batch.index_items);
}

template <int Rank>
BoxJobOf<Rank> compact(const BoxJob& job) {
  using Int = IntFor<Rank>;
  return {job,
          static_cast<Int>(job.unit),
          static_cast<Int>(job.row_bytes),
          Divider<Int>(job.rows),
          Plan<Rank>(job.plan),
          Boxes<Rank>(job.boxes),
          job.batch};
}

// Calls `f` with a job that fits_unrolled(), at the least Rank that holds it, from `Least` on. A
// kernel whose speed matters less starts higher, and so takes less time to compile.
template <int Least = 2, class F>
void with_unrolled(const BoxJob& job, F f) {
  if constexpr (Least < kLargestUnrolledRank) {
    if (job.boxes.rank > Least) return with_unrolled<Least + 2>(job, f);
  }
  f(compact<Least>(job));
}

// The same for any job.
template <int Least = 2, class F>
void with_compact(const BoxJob& job, int64_t largest, F f) {
  if (!fits_unrolled(job, largest)) return f(job);
  with_unrolled<Least>(job, f);
}

}  // namespace jax_tiles

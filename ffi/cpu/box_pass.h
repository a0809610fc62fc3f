// One pass over some tiles: what is done to them, and where.
#pragma once

#include "cpu/box_view.h"

namespace jax_tiles::cpu {

// Where a tile lies in the buffer across from the array.
enum class Partner {
  kTiles,
  kSource,     // at its source offsets
  kSamePlace,  // at its offsets too
  kNone,
};

struct Pass {
  const BoxJob& job;
  const View& array;
  const View& other;
  Partner partner;
  Action action;
  const Part& region;  // of the array. Nothing else in it is touched.
  const Part& reach;   // the region, and any margins that `array` has around it

  bool loads() const { return job.gather && partner == Partner::kTiles; }
  bool takes_winners() const { return loads() && job.ordered; }
  const View& dst() const { return loads() ? other : array; }
  const View& src() const { return loads() ? array : other; }

  Origin oriented(int64_t in_array, int64_t in_other) const {
    return loads() ? Origin{in_other, in_array} : Origin{in_array, in_other};
  }

  // Where a tile starts in each buffer, but for its offsets.
  int64_t in_array(const Item& item) const {
    return item.*array.numbering * array.step[job.boxes.rank];
  }

  int64_t in_other(const Item& item, int tile) const {
    const int64_t number = item.*other.numbering;
    return (partner == Partner::kTiles ? number * job.boxes.count.value() + tile : number) *
           other.step[job.boxes.rank];
  }

  // The places whose winners a region writes. One on a border also owns all that is beyond it.
  Interval owned(int d) const {
    constexpr int64_t kEndless = INT64_MAX / 2;
    const auto [begin, end] = region.span[d];
    const int64_t size = job.boxes.axis[d].size[kArray] * unit_of(job, d);
    return {begin == 0 ? -kEndless : begin, end == size ? kEndless : end};
  }
};

// The tiles of a pass, in order.
struct Turns {
  Interval items, positions;
  const int32_t* numbers;  // by position, or null if they are the same

  int number(int64_t position) const {
    return numbers ? numbers[position] : static_cast<int>(position);
  }
  int64_t count() const { return items.size() * positions.size(); }
};

// Where a tile starts on an axis of a Part. A far tile is moved to a nearer place that has the same
// effect, so that nothing overflows. Under wrap, that is inside the array.
inline int64_t origin_of(const BoxJob& job, int d, const int32_t* offsets, Side side = kArray) {
  const auto& axis = job.boxes.axis[d];
  if (axis.column < 0) return 0;
  const int64_t offset = offsets[axis.column], size = axis.size[side];
  if (job.boxes.mode != Mode::kWrap) {
    return clamp<int64_t>(offset, -axis.tile.value(), size) * unit_of(job, d);
  }
  return (offset >= 0 && offset < size ? offset : (offset % size + size) % size) * unit_of(job, d);
}

inline Interval span_of(const BoxJob& job, int d, const int32_t* offsets) {
  return Interval{0, job.boxes.axis[d].tile.value() * unit_of(job, d)} + origin_of(job, d, offsets);
}

}  // namespace jax_tiles::cpu

// Cutting the tiles, or the array, into parts for separate tasks.
#pragma once

#include "geometry/box_job.h"

namespace jax_tiles::cpu {

// A box whose axis 0 counts bytes, and has one more axis outside it, of tiles or batch items.
struct Part {
  Interval span[kAnyRank + 1];
};

// One element's length on an axis of a Part.
inline int64_t unit_of(const BoxJob& job, int d) { return d == 0 ? job.unit : 1; }

class Grid {
 public:
  static Grid of_tiles(const BoxJob& job) {
    return Grid(job, job.tiles(), [](const auto& axis) { return axis.tile.value(); });
  }

  static Grid of_array(const BoxJob& job) {
    return Grid(job, job.batch.items, [](const auto& axis) { return axis.size[kArray]; });
  }

  // Cuts each part into about `wanted`, outermost axes first. From an uncut grid, this makes
  // contiguous parts.
  void cut(int64_t wanted) {
    for (int d = rank_; d >= 0; --d) wanted = cut_axis(d, wanted, d == 0 ? kVectorBytes : 1, 1);
  }

  // The same, into several whole tiles on each axis, so that few tiles cross a border, and none of
  // a regular grid. Returns the factor that is still missing.
  int64_t cut_between_tiles(const BoxJob& job, int64_t wanted) {
    for (int d = rank_; d >= 0; --d) {
      const bool tiled = d < rank_ && job.boxes.axis[d].column >= 0;
      wanted =
          tiled ? cut_axis(d, wanted, job.boxes.axis[d].tile.value() * unit_of(job, d), kLeastTiles)
                : cut_axis(d, wanted, 1, 1);
    }
    return wanted;
  }

  int64_t step(int d) const { return step_[d]; }
  int64_t across(int d) const { return step_[d] < size_[d] ? ceil_div(size_[d], step_[d]) : 1; }

  int64_t parts() const {
    int64_t parts = 1;
    for (int d = 0; d <= rank_; ++d) parts *= across(d);
    return parts;
  }

  Part part(int64_t number) const {
    Part part;
    for (int d = 0; d <= rank_; ++d) {
      const int64_t count = across(d), index = count > 1 ? number % count : 0;
      part.span[d] = Interval{index, index + 1} * step_[d] & Interval{0, size_[d]};
      if (count > 1) number /= count;
    }
    return part;
  }

  Part whole() const {
    Part part;
    for (int d = 0; d <= rank_; ++d) part.span[d] = {0, size_[d]};
    return part;
  }

 private:
  // Rows are not cut shorter, so that tasks seldom share a cache line.
  static constexpr int kLeastRunBytes = 1024;
  // Four took half the time of two on bfloat16 tiles of 16 KiB. Eight gain nothing more.
  static constexpr int kLeastTiles = 4;

  template <class Size>
  Grid(const BoxJob& job, int64_t outer, Size size) : rank_(job.boxes.rank) {
    for (int d = 0; d <= rank_; ++d) {
      step_[d] = size_[d] = d == rank_ ? outer : size(job.boxes.axis[d]) * unit_of(job, d);
    }
  }

  int64_t cut_axis(int d, int64_t wanted, int64_t grain, int least_grains) {
    if (wanted == 1) return 1;
    const int64_t finest = max_of<int64_t>(grain * least_grains, d == 0 ? kLeastRunBytes : 1);
    const int64_t cuts = clamp<int64_t>(step_[d] / finest, 1, wanted);
    if (cuts > 1) step_[d] = round_up(ceil_div(step_[d], cuts), grain);
    return ceil_div(wanted, cuts);
  }

  int rank_;
  int64_t size_[kAnyRank + 1], step_[kAnyRank + 1];
};

}  // namespace jax_tiles::cpu

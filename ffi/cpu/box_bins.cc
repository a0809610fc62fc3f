#include "cpu/box_bins.h"

#include <numeric>

namespace jax_tiles::cpu {
namespace {

// Finds the parts that a tile lies in.
class Finder {
 public:
  Finder(const BoxJob& job, const Grid& grid) : wraps_(job.boxes.mode == Mode::kWrap), job_(job) {
    for (int64_t d = 0, stride = 1; d < job.boxes.rank; stride *= grid.across(d++)) {
      if (grid.across(d) == 1) continue;
      const int64_t size = job.boxes.axis[d].size[kArray] * unit_of(job, d);
      cut_[cuts_++] = {static_cast<int>(d), Divider64(grid.step(d)), size, grid.across(d), stride};
    }
  }

  // Calls `visit(part)`. What is outside the array counts as on its border, or wraps.
  template <class Visit>
  void for_each_part(const int32_t* offsets, Visit visit) const {
    Interval indices[kAnyRank];
    int64_t first = 0, count = 1;
    for (int c = 0; c < cuts_; ++c) {
      const Cut& cut = cut_[c];
      const auto index = [&](int64_t at) {
        return cut.step.divide(clamp<int64_t>(at, 0, cut.size - 1));
      };
      // A border's element may lie in several parts.
      const auto [begin, end] = span_of(job_, cut.axis, offsets);
      const int64_t unit = unit_of(job_, cut.axis);
      indices[c].begin = index(min_of(begin, cut.size - unit));
      first += indices[c].begin * cut.stride;
      const int64_t last = wraps_ && end > cut.size ? cut.across + index(end - 1 - cut.size)
                                                    : index(max_of(end, unit) - 1);
      indices[c].end = min_of(last + 1, indices[c].begin + cut.across);
      count *= indices[c].size();
    }
    count == 1 ? visit(first) : visit_all(indices, cuts_ - 1, 0, visit);
  }

 private:
  struct Cut {
    int axis;
    Divider64 step;
    int64_t size, across, stride;
  };

  template <class Visit>
  void visit_all(const Interval* indices, int c, int64_t part, Visit visit) const {
    const Cut& cut = cut_[c];
    for (int64_t i = indices[c].begin; i < indices[c].end; ++i) {
      const int64_t own = part + (i < cut.across ? i : i - cut.across) * cut.stride;
      c == 0 ? visit(own) : visit_all(indices, c - 1, own, visit);
    }
  }

  const bool wraps_;
  const BoxJob& job_;
  int cuts_ = 0;
  Cut cut_[kAnyRank];
};

}  // namespace

Bins::Bins(const BoxJob& job, const Grid& grid)
    : per_item_(grid.parts() / job.batch.items), starts_(job.batch.index_items * per_item_ + 1) {
  const Finder finder(job, grid);
  const auto for_each_entry = [&](auto visit) {
    for (int64_t item = 0; item < job.batch.index_items; ++item) {
      int64_t* starts = starts_.data() + item * per_item_;
      for (int tile = job.boxes.count.value() - 1; tile >= 0; --tile) {
        finder.for_each_part(job.boxes.offsets + job.boxes.entry(item, tile),
                             [&](int64_t part) { visit(starts[part], tile); });
      }
    }
  };
  for_each_entry([](int64_t& size, int) { ++size; });
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  numbers_ = std::make_unique_for_overwrite<int32_t[]>(starts_.back());
  // Filling each bin from its end leaves its start behind.
  for_each_entry([&](int64_t& end, int tile) { numbers_[--end] = tile; });
}

Turns Bins::turns(const BoxJob& job, int64_t part) const {
  const int64_t item = part / per_item_;
  const int64_t bin = job.batch.item(item).index * per_item_ + part % per_item_;
  return {{item, item + 1}, {starts_[bin], starts_[bin + 1]}, numbers_.get()};
}

}  // namespace jax_tiles::cpu

// Sorting many tiles at once by whether they lie inside a box, in loops that vectorize.
#pragma once

#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/avx2.h"
#include "geometry/boxes.h"

namespace jax_tiles::cpu {

// A range of int32 values.
struct Band {
  int32_t low, high;

  static Band between(int64_t first, int64_t end) {
    return {static_cast<int32_t>(max_of<int64_t>(first, INT32_MIN)),
            static_cast<int32_t>(min_of<int64_t>(end - 1, INT32_MAX))};
  }

  bool excludes(int32_t value) const { return (value < low) | (value > high); }
  bool holds(Band other) const { return (other.low >= low) & (other.high <= high); }
};

inline constexpr Band kEverywhere{INT32_MIN, INT32_MAX};

// The bits of a tile's mark.
inline constexpr uint32_t kNotInside = 1, kFar = 2;
// A set of marks has a bit for each.
constexpr uint32_t set_of(uint32_t mark) { return 1u << mark; }
inline constexpr uint32_t kNearMarks = set_of(0) | set_of(kNotInside);

// Enough to spread the cost of calling a kernel, and few enough to stay in the first-level cache.
inline constexpr int kMaxScannedTiles = 256;

struct Marks {
  bool any = false;  // Until then, all are 0 and none is set.
  uint32_t of[kMaxScannedTiles];

  // Which of the 64 tiles from `first`, and before `end`, have a mark.
  uint64_t equal_to(uint32_t mark, int first, int end) const {
    const auto half = [&](int begin) {
      uint32_t bits = 0;
      for (int i = 0; i < min_of(end - begin, 32); ++i)
        bits |= uint32_t{of[begin + i] == mark} << i;
      return uint64_t{bits};
    };
    return half(first) | half(first + 32) << 32;
  }
};

// How the entries of one axis are tested. `At` holds every byte offset in a batch item.
template <class At>
struct Column {
  Band inside, near;
  At step;
  int32_t tile, size;
  double per_size;

  // An offset that has the same effect, and is near if any is.
  template <Mode How>
  int32_t folded(int32_t offset) const {
    if constexpr (How == Mode::kEdge) return clamp(offset, 1 - tile, size - 1);
    if constexpr (How == Mode::kWrap) {
      // The quotient falls short by one only on a multiple of the size.
      offset -= static_cast<int32_t>(offset * per_size) * size;
      offset += offset < 0 ? size : 0;
      offset -= offset > near.high ? size : 0;
    }
    return offset;
  }
};

// Tests the entries of one index argument.
template <class At>
class Scan {
 public:
  Column<At> column[kMaxTiledAxes];

  Scan(int columns, Mode mode)
      : columns_(columns),
        run_(mode == Mode::kFill   ? choose<Mode::kFill>(columns)
             : mode == Mode::kEdge ? choose<Mode::kEdge>(columns)
                                   : choose<Mode::kWrap>(columns)) {}

  // Adds to each tile's mark, and returns the set of the marks. Unless all are far, sets `at` to
  // each tile's distance from the first place inside.
  uint32_t operator()(const int32_t* entries, int count, Marks& marks, At* at) const {
    return run_(this, entries, count, &marks, at);
  }

 private:
  using Run = uint32_t (*)(const Scan*, const int32_t*, int, Marks*, At*);

  // Compilers cannot split vectors into more columns than this.
  static constexpr int kMaxUnrolledColumns = 4;
  static constexpr int kLanes = 8;

  template <Mode How, int Columns = kMaxUnrolledColumns>
  static Run choose(int columns) {
    if constexpr (Columns > 0) {
      if (columns != Columns) return choose<How, Columns - 1>(columns);
    }
    return fastest<run<How, Columns>>();
  }

  // `Columns` is 0 unless it is known.
  template <Mode How, int Columns>
  static uint32_t run(const Scan* scan, const int32_t* entries, int count, Marks* marks, At* at) {
    const uint32_t common =
        count < kLanes ? kNotInside : scan->common_mark<Columns>(entries, count);
    if (How == Mode::kFill && (common & kFar)) {
      marks->any = true;
      std::fill_n(marks->of, count, kFar);
      return set_of(kFar);
    }
    if (common == 0 && !marks->any)
      return scan->test_all<Mode::kFill, Columns, false>(entries, count, marks->of, at);
    if (!std::exchange(marks->any, true)) std::fill_n(marks->of, count, 0);
    return scan->test_all<How, Columns, true>(entries, count, marks->of, at);
  }

  // The mark of the tiles' bounding box, which takes far less time than theirs.
  template <int Columns>
  uint32_t common_mark(const int32_t* entries, int count) const {
    typedef int32_t Vector __attribute__((vector_size(kLanes * sizeof(int32_t))));
    const int columns = Columns ? Columns : columns_;
    int32_t least[kLanes * kMaxTiledAxes], most[kLanes * kMaxTiledAxes];
    for (int v = 0; v < columns; ++v) {
      Vector low, high, next;
      std::memcpy(&low, entries + (count - kLanes) * columns + v * kLanes, sizeof low);
      high = low;
#pragma GCC unroll 2
      for (int64_t tile = 0; tile < count - kLanes; tile += kLanes) {
        std::memcpy(&next, entries + tile * columns + v * kLanes, sizeof next);
        low = next < low ? next : low;
        high = next > high ? next : high;
      }
      std::memcpy(least + v * kLanes, &low, sizeof low);
      std::memcpy(most + v * kLanes, &high, sizeof high);
    }
    uint32_t mark = 0;
    for (int c = 0; c < columns; ++c) {
      Band box{INT32_MAX, INT32_MIN};
      for (int i = 0; i < kLanes; ++i)
        box = {min_of(box.low, least[i * columns + c]), max_of(box.high, most[i * columns + c])};
      if (!column[c].inside.holds(box) || !column[c].near.holds(box)) mark |= kNotInside;
      if (box.high < column[c].near.low || box.low > column[c].near.high) mark |= kFar;
    }
    return mark;
  }

  // Without `Tests`, this only finds the distances.
  template <Mode How, int Columns, bool Tests>
  uint32_t test_all(const int32_t* entries, int count, uint32_t* marks, At* at) const {
    constexpr int kTogether = max_of(Columns, 1);
    const int columns = Columns ? Columns : columns_;
    uint32_t all = test<How, kTogether, true, Tests>(column, entries, columns, count, marks, at);
    for (int c = kTogether; c < columns; ++c) {
      all = test<How, 1, false, Tests>(column + c, entries + c, columns, count, marks, at);
    }
    return all;
  }

  template <Mode How, int Columns, bool First, bool Tests>
  static uint32_t test(const Column<At>* tests, const int32_t* __restrict entries, int64_t stride,
                       int count, uint32_t* __restrict marks, At* __restrict at) {
    Column<At> column[Columns];
    std::copy_n(tests, Columns, column);
    uint32_t all = Tests ? 0 : set_of(0);
    for (int64_t tile = 0; tile < count; ++tile) {
      uint32_t mark = Tests ? marks[tile] : 0;
      At distance = First ? 0 : at[tile];
      for (int c = 0; c < Columns; ++c) {
        const int32_t entry = column[c].template folded<How>(entries[tile * stride + c]);
        mark |= (column[c].inside.excludes(entry) ? kNotInside : 0) |
                (column[c].near.excludes(entry) ? kFar : 0);
        distance += (static_cast<uint32_t>(entry) - column[c].inside.low) * column[c].step;
      }
      if (Tests) {
        marks[tile] = mark;
        all |= set_of(mark);
      }
      at[tile] = distance;
    }
    return all;
  }

  int columns_;
  Run run_;
};

}  // namespace jax_tiles::cpu

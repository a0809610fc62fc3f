// Sorting many tiles at once by whether they lie inside a box, in loops that vectorize.
#pragma once

#include <algorithm>

#include "cpu/avx2.h"
#include "geometry/boxes.h"

namespace jax_tiles::cpu {

// A range of int32 values, tested with one comparison.
struct Band {
  uint32_t first, count;

  static Band between(int64_t first, int64_t end) {
    return {static_cast<uint32_t>(first), static_cast<uint32_t>(max_of<int64_t>(end - first, 0))};
  }

  bool excludes(uint32_t value) const { return value - first >= count; }
};

// The bits of a tile's mark.
inline constexpr uint32_t kNotInside = 1, kFar = 2;
// A set of marks has a bit for each.
constexpr uint32_t set_of(uint32_t mark) { return 1u << mark; }

// Tests the entries of one index argument. `At` holds every byte offset in a batch item.
template <class At>
struct Scan {
  struct Column {
    Band inside, near;
    At step;
  };

  int columns;
  Column column[kMaxTiledAxes];

  // Marks each tile, and returns the set of the marks. kNotInside stays from an earlier scan.
  // Sets `at` to its distance from the first place inside.
  uint32_t operator()(const int32_t* entries, int count, uint32_t* marks, At* at) const {
    const auto scan = columns == 1   ? fastest<run<1>>()
                      : columns == 2 ? fastest<run<2>>()
                      : columns == 3 ? fastest<run<3>>()
                      : columns == 4 ? fastest<run<4>>()
                                     : run<0>;
    return scan(this, entries, count, marks, at);
  }

 private:
  // `Columns` is 0 unless it is known.
  template <int Columns>
  static uint32_t run(const Scan* scan, const int32_t* __restrict entries, int count,
                      uint32_t* __restrict marks, At* __restrict at) {
    const int columns = Columns ? Columns : scan->columns;
    Column column[kMaxTiledAxes];
    std::copy_n(scan->column, columns, column);
    uint32_t all = 0;
    for (int64_t tile = 0; tile < count; ++tile) {
      uint32_t mark = marks[tile] & kNotInside;
      At distance = 0;
      for (int c = 0; c < columns; ++c) {
        const uint32_t entry = entries[tile * columns + c];
        mark |= (column[c].inside.excludes(entry) ? kNotInside : 0) |
                (column[c].near.excludes(entry) ? kFar : 0);
        distance += (entry - column[c].inside.first) * column[c].step;
      }
      marks[tile] = mark;
      all |= set_of(mark);
      at[tile] = distance;
    }
    return all;
  }
};

}  // namespace jax_tiles::cpu

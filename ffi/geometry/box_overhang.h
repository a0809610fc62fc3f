// Under edge, the parts of a tile that overhang the array are added to its border.
#pragma once

#include "geometry/box_cells.h"

namespace jax_tiles {

// The elements of a cell that are on no border of a tiled axis, as its rows and bytes.
template <int Rank>
JAX_TILES_HOST_DEVICE Piece find_interior(const BoxJobOf<Rank>& job, const Cells<Rank>& cells,
                                          const Cell<Rank>& cell) {
  Box<Rank> interior;
  job.boxes.for_axes(0, [&](int d) {
    const auto& axis = job.boxes.axis[d];
    const int border = axis.column >= 0;
    interior.span[d] =
        cell.region.span[d] & Range<IntFor<Rank>>{border, axis.size[kArray] - border};
  });
  return job.boxes.empty(interior) ? Piece{} : cut_piece(job, cells, cell, 0, interior);
}

// Whether a tile that overlaps the cell overhangs a border on which the cell lies.
template <int Rank>
JAX_TILES_HOST_DEVICE bool overhangs(const Boxes<Rank>& boxes, const Cell<Rank>& cell,
                                     const Box<Rank>& box) {
  if (boxes.mode != Mode::kEdge) return false;
  bool found = false;
  boxes.for_axes(0, [&](int d) {
    const auto span = box.span[d], region = cell.region.span[d];
    const auto size = boxes.axis[d].size[kArray];
    found |= (region.begin == 0 && span.begin < 0) || (region.end == size && span.end > size);
  });
  return found;
}

// The elements of a tile that fall on the one at `row` and `byte` of its piece. They form a box in
// the tile, around the element that lands there anyway.
template <int Rank>
struct Overhang {
  using Int = IntFor<Rank>;

  Box<Rank> steps;
  Int count = 1;
  int64_t landed;

  JAX_TILES_HOST_DEVICE Overhang(const BoxJobOf<Rank>& job, const Cells<Rank>& cells,
                                 const Cell<Rank>& cell, const Box<Rank>& box, int64_t piece_src,
                                 int row, int byte)
      : landed(piece_src + int64_t{row} * cells.tile_row_stride + byte) {
    job.boxes.for_axes(0, [&](int d) {
      const Int size = job.boxes.axis[d].size[kArray];
      const Int at = cell.region.span[d].begin + (d == 0 ? cells.unit.divide(cell.into + byte)
                                                  : d == cells.row_axis ? row
                                                                        : 0);
      steps.span[d] = {at == 0 ? box.span[d].begin : 0, at == size - 1 ? box.span[d].end - at : 1};
      count *= steps.span[d].size();
    });
  }

  // Sums the share of one of `lanes` callers, but for the one that landed.
  template <class Format>
  JAX_TILES_HOST_DEVICE typename Format::Sum sum(const BoxJobOf<Rank>& job, Format format, int lane,
                                                 int lanes) const {
    auto sum = neutral_sum<typename Format::Sum>();
    if (count == 1) return sum;
    // Lines along the longest side need no division, so their loads overlap.
    int longest = 0;
    Int length = 0;
    int64_t stride = 0;
    job.boxes.for_axes(0, [&](int d) {
      if (steps.span[d].size() <= length) return;
      longest = d, length = steps.span[d].size(), stride = job.boxes.axis[d].tile_stride;
    });
    JAX_TILES_ROLLED
    for (Int line = 0; line * length < count; ++line) {
      int64_t first = 0;
      Int rest = line;
      job.boxes.for_axes(0, [&](int d) {
        Int step = steps.span[d].begin;
        if (d != longest && rest > 0)
          step += rest % steps.span[d].size(), rest /= steps.span[d].size();
        first += step * job.boxes.axis[d].tile_stride;
      });
      constexpr int kAtOnce = 8;
      JAX_TILES_ROLLED
      for (Int step = lane; step < length; step += kAtOnce * lanes) {
        typename Format::Sum value[kAtOnce];
        for (int i = 0; i < kAtOnce; ++i) {
          const int64_t at = first + (step + i * lanes) * stride;
          value[i] = step + i * lanes < length && at != 0
                         ? load_widened(format, job.src, landed + at)
                         : neutral_sum<typename Format::Sum>();
        }
        for (const auto each : value) sum += each;
      }
    }
    return sum;
  }
};

}  // namespace jax_tiles

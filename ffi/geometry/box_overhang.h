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

  // Sums every `lanes`th of them, but for the one that landed. Kept plain: even out of line, the
  // registers that this takes are lost to the kernel that calls it.
  template <class Format>
  JAX_TILES_HOST_DEVICE typename Format::Sum sum(const BoxJobOf<Rank>& job, Format format, int lane,
                                                 int lanes) const {
    auto sum = neutral_sum<typename Format::Sum>();
    JAX_TILES_ROLLED
    for (Int index = count > 1 ? lane : 1; index < count; index += lanes) {
      int64_t at = 0;
      Int rest = index;
      job.boxes.for_axes(0, [&](int d) {
        const Range<Int> span = steps.span[d];
        if (span.size() == 1) return;
        at += (span.begin + rest % span.size()) * job.boxes.axis[d].tile_stride;
        rest /= span.size();
      });
      if (at != 0) sum += load_widened(format, job.src, landed + at);
    }
    return sum;
  }
};

}  // namespace jax_tiles

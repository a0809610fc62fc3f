// An array cut into cells, each with one owner, who meets the tiles that touch it in a fixed order.
// So sums need no atomics and are the same on every run.
//
// A cell is some bytes of axis 0, by some rows along one other axis. Its size depends on shapes
// alone, never on addresses or on the device.
#pragma once

#include <numeric>

#include "geometry/box_job.h"

namespace jax_tiles {

struct CellShape {
  int width, rows;
  int row_axis;  // 0 if there is none
  // Owners are numbered over all the cells or, if sparse, over those that each tile may touch.
  bool sparse;

  int step(int d) const { return d == 0 ? width : d == row_axis ? rows : 1; }

  // How many owners there are along an axis, for each tile if sparse.
  template <int Rank>
  int64_t across(const BoxJobOf<Rank>& job, int d) const {
    const auto& axis = job.boxes.axis[d];
    const int64_t grid = d == 0 ? job.unit : 1, all = ceil_div(axis.size[kArray] * grid, step(d));
    if (!sparse || axis.column < 0) return all;
    const int64_t seam = job.boxes.mode == Mode::kWrap && step(d) > 1;
    const int64_t latest_start = step(d) - std::gcd<int64_t>(grid, step(d));
    return min_of(ceil_div(latest_start + axis.tile.value() * grid, step(d)) + seam, all);
  }

  template <int Rank>
  int64_t owners(const BoxJobOf<Rank>& job) const {
    int64_t owners = sparse ? job.tiles() : job.batch.items;
    for (int d = 0; d < job.boxes.rank; ++d) owners *= across(job, d);
    return owners;
  }
};

template <int Rank>
struct Cells {
  using Int = IntFor<Rank>;

  int row_axis;
  bool sparse;
  Int tile_row_stride;
  int64_t row_stride;
  Divider64 unit, width;
  Divider<Int> step[Rank], across[Rank];
  Probe<Rank> probe;

  Cells(const BoxJobOf<Rank>& job, const CellShape& shape)
      : row_axis(shape.row_axis),
        sparse(shape.sparse),
        tile_row_stride(row_axis ? job.boxes.axis[row_axis].tile_stride : 0),
        row_stride(row_axis ? job.boxes.axis[row_axis].stride[kArray] : 0),
        unit(job.unit),
        width(shape.width),
        probe(job.boxes, job.plan.words != nullptr, [&](int d) { return shape.step(d); }) {
    for (int d = 0; d < Rank; ++d) {
      step[d] = Divider<Int>(shape.step(d));
      across[d] = Divider<Int>(shape.across(job, d));
    }
  }
};

template <int Rank>
struct Cell {
  ItemOf<IntFor<Rank>> item;
  Box<Rank> region;   // the elements of which it has any byte
  IntFor<Rank> into;  // how far into the first of them it starts
  int64_t dst_at;     // its first byte in the result
  int width, rows;
  int sponsor;  // if sparse, the position of the tile that this owner came from
};

// A byte of a cell.
struct Place {
  int row, byte;
};

// A part of a cell.
struct alignas(16) Outline {
  Range<int> rows, bytes;

  JAX_TILES_HOST_DEVICE bool contains(Place place) const {
    return rows.contains(place.row) & bytes.contains(place.byte);
  }
  JAX_TILES_HOST_DEVICE bool overlaps(Outline other) const {
    return !(rows & other.rows).empty() & !(bytes & other.bytes).empty();
  }
};

// What a tile has for a cell. `src` matches the cell's first byte.
struct Piece : Outline {
  int64_t src;
};

// Whether a tile touches the cell or, under wrap, any of its images.
template <int Rank>
JAX_TILES_HOST_DEVICE bool touches(const Boxes<Rank>& boxes, const Cell<Rank>& cell,
                                   const Box<Rank>& box) {
  Box<Rank> image = cell.region;
  boxes.for_axes(0, [&](int d) {
    if (boxes.mode == Mode::kWrap && box.span[d].begin >= image.span[d].end) {
      image.span[d] = image.span[d] + boxes.axis[d].size[kArray];
    }
  });
  return boxes.overlap(image, box);
}

// Fills in the cell of owner `number`. Returns false if there is none.
template <int Rank, class Int = IntFor<Rank>>
JAX_TILES_HOST_DEVICE bool find_cell(const BoxJobOf<Rank>& job, const Cells<Rank>& cells,
                                     IntFor<Rank> number, Cell<Rank>& cell) {
  const Boxes<Rank>& boxes = job.boxes;
  Int index[Rank];  // among all the cells of each axis
  boxes.for_axes(0, [&](int d) {
    const auto split = cells.across[d].split(number);
    index[d] = split.remainder;
    number = split.quotient;
  });
  cell.sponsor = 0;
  if (cells.sparse) {
    const auto split = boxes.count.split(number);
    cell.sponsor = split.remainder;
    number = split.quotient;
  }
  cell.item = job.batch.item(number);

  const int64_t pitch = int64_t{boxes.axis[0].size[kArray]} * job.unit;
  Box<Rank> sponsor;
  if (cells.sparse) {
    const TileList<Rank> list = job.list(cell.item);
    sponsor = list.box(list.at(cell.sponsor));
    bool exists = true;
    boxes.for_axes(0, [&](int d) {
      const Int start = max_of<Int>(sponsor.span[d].begin, 0), size = boxes.axis[d].size[kArray];
      const Int last = d == 0 ? cells.width.divide(pitch - 1) : cells.step[d].divide(size - 1);
      index[d] +=
          d == 0 ? cells.width.divide(int64_t{start} * job.unit) : cells.step[d].divide(start);
      if (index[d] > last && boxes.mode == Mode::kWrap) index[d] -= last + 1;
      exists &= index[d] <= last;
    });
    if (!exists) return false;
  }

  const int64_t column = index[0] * cells.width.value();
  const auto [first, into] = cells.unit.split(column);
  cell.width = min_of(cells.width.value(), pitch - column);
  cell.into = into;
  cell.region.span[0] = {static_cast<Int>(first),
                         static_cast<Int>(cells.unit.divide(column + cell.width - 1) + 1)};
  cell.dst_at = cell.item.result * job.array_bytes[kArray] + column;
  cell.rows = 1;
  boxes.for_axes(1, [&](int d) {
    const Int step = cells.step[d].value(), begin = index[d] * step;
    cell.region.span[d] = {begin, min_of<Int>(begin + step, boxes.axis[d].size[kArray])};
    cell.rows = max_of<int>(cell.rows, cell.region.span[d].size());
    cell.dst_at += begin * boxes.axis[d].stride[kArray];
  });
  return !cells.sparse || touches(boxes, cell, sponsor);
}

// Under wrap, tiles reach past the array's end, where the cell has images a period apart. Moves the
// region to the next image. After the last, moves it back and returns false.
template <int Rank>
JAX_TILES_HOST_DEVICE bool next_image(const Boxes<Rank>& boxes, Box<Rank>& region) {
  if (boxes.mode != Mode::kWrap) return false;
  bool moved = false;
  boxes.for_axes(0, [&](int d) {
    const auto period = boxes.axis[d].size[kArray], first = region.span[d].begin;
    if (moved || boxes.axis[d].column < 0) return;
    moved = first + 1 < boxes.axis[d].tile.value();
    if (moved || first >= period) {
      region.span[d] = region.span[d] + (moved ? period : first % period - first);
    }
  });
  return moved;
}

// The tile must overlap the cell.
template <int Rank, class Int = IntFor<Rank>>
JAX_TILES_HOST_DEVICE Piece cut_piece(const BoxJobOf<Rank>& job, const Cells<Rank>& cells,
                                      const Cell<Rank>& cell, int number, const Box<Rank>& box) {
  const Range<Int> span = (box.span[0] - cell.region.span[0].begin) * job.unit - cell.into;
  const Range<Int> bytes = span & Range<Int>{0, cell.width};
  Range<Int> rows{0, cell.rows};
  int64_t src = (cell.item.source * job.boxes.count.value() + number) * job.tile_bytes - span.begin;
  job.boxes.for_axes(1, [&](int d) {
    const Range<Int> live = box.span[d] - cell.region.span[d].begin;
    if (d == cells.row_axis) rows = rows & live;
    src -= live.begin * job.boxes.axis[d].tile_stride;
  });
  return {{{static_cast<int>(rows.begin), static_cast<int>(rows.end)},
           {static_cast<int>(bytes.begin), static_cast<int>(bytes.end)}},
          src};
}

}  // namespace jax_tiles

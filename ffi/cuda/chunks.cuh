// A chunk is the part of a cell whose sums a warp holds in its registers.
#pragma once

#include "paths/box_cells.h"

namespace jax_tiles::gpu {

// The lanes take one pack of elements each, side by side, in two columns and some steps. The steps
// go down the cell's rows or, if it has only one, along it.
template <class Int>
struct Chunks {
  bool along_row;
  int lane_bits;     // 1 << this many lanes share a row
  int step_bits;     // A step is 1 << this many rows or bytes.
  int column_bytes;  // from one column to the other
  int reach;         // from a column's first pack to its last, along a row
  Place size;
  Int tile_step;  // in bytes
  int64_t array_step;

  template <int Rank>
  Chunks(const CellShape& shape, const Cells<Rank>& cells, int pack_bytes, int steps)
      : along_row(shape.rows == 1) {
    const unsigned lanes = along_row ? 32 : clamp(shape.width / pack_bytes / 2, 1, 32);
    lane_bits = std::countr_zero(lanes);
    const int step = along_row ? lanes * pack_bytes : 32 / lanes;
    column_bytes = along_row ? steps * step : lanes * pack_bytes;
    reach = along_row ? column_bytes - step : 0;
    step_bits = std::countr_zero(unsigned(step));
    size = {along_row ? 1 : steps * step, 2 * column_bytes};
    tile_step = along_row ? step : min_of(step, shape.rows) * cells.tile_row_stride;
    array_step = along_row ? step : step * cells.row_stride;
  }

  __device__ __forceinline__ Outline outline(Place chunk) const {
    return {Range<int>{0, size.row} + chunk.row, Range<int>{0, size.byte} + chunk.byte};
  }

  // Moves on to a cell's next chunk, if it has one.
  __device__ __forceinline__ bool advance(Place& chunk, Outline cell) const {
    chunk.byte += size.byte;
    if (chunk.byte >= cell.bytes.end) chunk = {chunk.row + size.row, 0};
    return chunk.row < cell.rows.end;
  }

  // Where a lane's first pack lies in the cell.
  __device__ __forceinline__ Place corner(Place chunk, int lane, int pack_bytes) const {
    const int row = lane >> lane_bits;
    return {chunk.row + row, chunk.byte + (lane - (row << lane_bits)) * pack_bytes};
  }

  __device__ __forceinline__ Place place(Place corner, int step, int column) const {
    corner.byte += column * column_bytes;
    (along_row ? corner.byte : corner.row) += step << step_bits;
    return corner;
  }

  // Whether a lane's column may cross `part`.
  __device__ __forceinline__ bool crosses(Outline part, Place corner, int column) const {
    return Range<int>{part.bytes.begin - reach, part.bytes.end}.contains(corner.byte +
                                                                         column * column_bytes);
  }

  // A bit for each step at which such a column is within it.
  __device__ __forceinline__ unsigned steps_within(Outline part, Place corner, int column) const {
    const Range<int> along = along_row ? part.bytes : part.rows;
    const int from =
        (along_row ? corner.byte + column * column_bytes : corner.row) + 1 - (1 << step_bits);
    const auto from_on = [&](int place) {
      return __funnelshift_lc(0, ~0u, max_of(place - from, 0) >> step_bits);
    };
    return from_on(along.begin) & ~from_on(along.end);
  }
};

}  // namespace jax_tiles::gpu

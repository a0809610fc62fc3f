// An array cut into cells, each with one owner, who meets the tiles that touch it in a fixed order.
// So sums need no atomics and are the same on every run.
//
// A cell is some rows along one outer axis, by some bytes of the inner axis. Its size depends on
// shapes alone, never on addresses or on the device.
#pragma once

#include "geometry/box_job.h"

namespace jax_tiles {

struct Cells {
  int width, rows;
  int row_axis;  // in `outer`, or -1 if there is none
  int64_t row_stride, tile_row_stride;

  // Owners are numbered over all the cells or, where tiles are sparse, over those that each tile
  // may touch. `across` has the counts on the inner axis and then on the outer ones.
  bool sparse;
  Divider64 unit, inner_width, row_height;
  Divider64 across[1 + kMaxOuterAxes];
  int64_t per_item;
};

struct Cell {
  Item item;
  int64_t dst_at;   // its first byte, in the batch item
  int64_t tile_at;  // what the batch and the carried axes add to an address in the tiles
  int64_t column;
  int width, rows;
  int sponsor;  // if sparse, the position of the tile that this owner came from
  Interval region[kMaxTiledAxes];
};

// What a tile has for a cell. `src` matches the cell's first byte.
struct alignas(16) Piece {
  int64_t src;
  int16_t row_begin, row_end, begin, end;
};

// Whether `span` meets `range`, on a ring of `period` if that is not 0.
JAX_TILES_HOST_DEVICE bool meets(Interval span, Interval range, int64_t period) {
  if (span.begin >= range.end) range = range + period;
  return !(span & range).empty();
}

JAX_TILES_HOST_DEVICE bool touches(const BoxJob& job, const Cell& cell, Tile tile) {
  const Boxes& boxes = job.boxes;
  JAX_TILES_ROLLED
  for (int d = 0; d < boxes.rank; ++d) {
    const int64_t scale = d == 0 ? job.unit : 1;
    const Interval range = d == 0 ? Interval{0, cell.width} + cell.column : cell.region[d];
    const int64_t period = boxes.mode == Mode::kWrap ? boxes.axis[d].size * scale : 0;
    if (!meets(boxes.span(tile, d) * scale, range, period)) return false;
  }
  return true;
}

// Fills in the cell of owner `number`. Returns false if there is none.
JAX_TILES_HOST_DEVICE bool find_cell(const BoxJob& job, const Cells& cells, int64_t number,
                                     Cell& cell) {
  const Boxes& boxes = job.boxes;
  // The digits of `number` come innermost first, and leave the batch item and the sponsor.
  Tile sponsor{};
  int64_t item = number;
  JAX_TILES_ROLLED
  for (int a = 0; a <= job.outer_rank; ++a) item = cells.across[a].divide(item);
  if (cells.sparse) {
    const auto [rest, position] = boxes.count.split(item);
    item = rest;
    cell.sponsor = position;
  }
  cell.item = job.batch.item(item);
  if (cells.sparse) sponsor = boxes.list(cell.item.index).at(cell.sponsor);

  cell.dst_at = 0;
  cell.tile_at = cell.item.source * boxes.count.value() * job.tile_bytes;
  cell.rows = 1;
  JAX_TILES_ROLLED
  for (int a = -1; a < job.outer_rank; ++a) {
    const bool inner = a < 0;
    const int d = inner ? 0 : job.outer[a].tiled;
    const int64_t scale = inner ? job.unit : 1;
    const int64_t size = (inner ? job.inner_size : job.outer[a].size)[BoxJob::kArray] * scale;
    const int64_t step = inner ? cells.width : a == cells.row_axis ? cells.rows : 1;
    const auto [rest, digit] = cells.across[a + 1].split(number);
    number = rest;

    int64_t first = digit * step;
    if (cells.sparse && d >= 0) {
      const int64_t start = max_of<int64_t>(boxes.span(sponsor, d).begin, 0) * scale;
      const Divider64& by = inner ? cells.inner_width : cells.row_height;
      first += step == 1 ? start : by.divide(start) * step;
      if (first >= size) {
        if (boxes.mode != Mode::kWrap) return false;
        first -= step == 1 ? size : by.divide(size + step - 1) * step;
      }
    }
    const int length = min_of(step, size - first);
    if (inner) {
      cell.dst_at = cell.column = first;
      cell.width = length;
      cell.region[0] = {cells.unit.divide(first), cells.unit.divide(first + length - 1) + 1};
      continue;
    }
    cell.dst_at += first * job.outer[a].stride[BoxJob::kArray];
    if (a == cells.row_axis) cell.rows = length;
    if (d >= 0) {
      cell.region[d] = {first, first + length};
    } else {
      cell.tile_at += first * job.outer[a].tile_stride;
    }
  }
  return !cells.sparse || touches(job, cell, sponsor);
}

// Under wrap, tiles reach past the array's end, where the cell has images a period apart. Moves the
// cell to its next image, or returns false after the last.
JAX_TILES_HOST_DEVICE bool next_image(const BoxJob& job, Cell& cell) {
  const Boxes& boxes = job.boxes;
  JAX_TILES_ROLLED
  for (int d = 0; d < boxes.rank; ++d) {
    const int64_t period = boxes.axis[d].size, first = cell.region[d].begin;
    const bool reached = first + 1 < boxes.axis[d].tile.value();
    const int64_t shift = reached ? period : first < period ? 0 : first % period - first;
    cell.region[d] = cell.region[d] + shift;
    if (d == 0) cell.column += shift * job.unit;
    if (reached) return true;
  }
  return false;
}

// Returns false if the tile misses the cell.
JAX_TILES_HOST_DEVICE bool cut_piece(const BoxJob& job, const Cells& cells, const Cell& cell,
                                     Tile tile, Piece& piece) {
  const Interval span = job.boxes.span(tile, 0) * job.unit - cell.column;
  const Interval bytes = span & Interval{0, cell.width};
  if (bytes.empty()) return false;
  Interval rows{0, cell.rows};
  int64_t src = cell.tile_at + tile.number * job.tile_bytes - span.begin;
  JAX_TILES_ROLLED
  for (int a = 0; a < job.outer_rank; ++a) {
    const int d = job.outer[a].tiled;
    if (d < 0) continue;
    const Interval live = job.boxes.span(tile, d) - cell.region[d].begin;
    const Interval shared = live & Interval{0, cell.region[d].size()};
    if (shared.empty()) return false;
    if (a == cells.row_axis) rows = shared;
    src -= live.begin * job.outer[a].tile_stride;
  }
  piece = {src, static_cast<int16_t>(rows.begin), static_cast<int16_t>(rows.end),
           static_cast<int16_t>(bytes.begin), static_cast<int16_t>(bytes.end)};
  return true;
}

// Under edge, whether a tile that touches the cell overhangs a border on which the cell lies.
JAX_TILES_HOST_DEVICE bool overhangs(const BoxJob& job, const Cell& cell, Tile tile) {
  bool found = false;
  JAX_TILES_ROLLED
  for (int d = 0; d < job.boxes.rank; ++d) {
    const Interval span = job.boxes.span(tile, d), region = cell.region[d];
    const int64_t size = job.boxes.axis[d].size;
    found |= (region.begin == 0 && span.begin < 0) || (region.end == size && span.end > size);
  }
  return found;
}

// The sum of the overhanging elements that fall on one element of a piece, at `row` and `byte`.
template <class Format>
JAX_TILES_HOST_DEVICE typename Format::Sum sum_overhang(const BoxJob& job, const Cells& cells,
                                                        const Cell& cell, Tile tile,
                                                        const Piece& piece, int row, int byte,
                                                        Format format) {
  // They form a box in the tile, around the element that lands there anyway.
  struct Side {
    Interval steps;
    int64_t stride;
  } side[kMaxTiledAxes];
  int sides = 0;
  JAX_TILES_ROLLED
  for (int a = -1; a < job.outer_rank; ++a) {
    const int d = a < 0 ? 0 : job.outer[a].tiled;
    if (d < 0) continue;
    const int64_t size = job.boxes.axis[d].size;
    const int64_t at =
        a < 0 ? cell.column + byte : cell.region[d].begin + (a == cells.row_axis ? row : 0);
    const int64_t scale = a < 0 ? job.unit : 1;
    const Interval span = job.boxes.span(tile, d);
    const Interval steps{at < scale ? span.begin : 0,
                         at >= (size - 1) * scale ? span.end - size + 1 : 1};
    if (steps.size() > 1) side[sides++] = {steps, a < 0 ? job.unit : job.outer[a].tile_stride};
  }

  auto sum = neutral_sum<typename Format::Sum>();
  if (sides == 0) return sum;
  int64_t lines = 1;
  for (int s = 1; s < sides; ++s) lines *= side[s].steps.size();
  const std::byte* landed = job.src.data + piece.src + row * cells.tile_row_stride + byte;
  JAX_TILES_ROLLED
  for (int64_t line = 0; line < lines; ++line) {
    int64_t offset = 0, rest = line;
    JAX_TILES_ROLLED
    for (int s = 1; s < sides; ++s) {
      offset += (side[s].steps.begin + rest % side[s].steps.size()) * side[s].stride;
      rest /= side[s].steps.size();
    }
    for (int64_t step = side[0].steps.begin; step < side[0].steps.end; ++step) {
      const int64_t at = offset + step * side[0].stride;
      const auto value = *reinterpret_cast<const typename Format::Stored*>(landed + at);
      if (at != 0) sum += format.widen(value);
    }
  }
  return sum;
}

}  // namespace jax_tiles

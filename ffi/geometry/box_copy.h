// A load, store or copy in the order of its tiles: the run that each stretch of a row comes to.
#pragma once

#include "geometry/box_job.h"

namespace jax_tiles {

// Long rows are cut into segments, which are numbered by tile and row. Groups of tiles may take
// turns row by row, so that neighbours in the array are moved together.
template <class Int>
struct Segments {
  Divider<Int> per_row;
  int bytes, group_bits;
  Int last_tile;

  template <class Job>
  Segments(const Job& job, int bytes, int group_bits = 0)
      : per_row(ceil_div(job.row_bytes, bytes)),
        bytes(bytes),
        group_bits(group_bits),
        last_tile(job.tiles() - 1) {}
};

template <int Rank>
struct Segment {
  using Int = IntFor<Rank>;

  ItemOf<Int> item;
  int position;
  Int first, size;  // in bytes of the tile's row
  Int row;
  Int coordinate[Rank];  // of the row in the tile, from axis 1
};

template <int Rank, class Int>
JAX_TILES_HOST_DEVICE Segment<Rank> find_segment(const BoxJobOf<Rank>& job,
                                                 const Segments<Int>& segments, Int number) {
  Segment<Rank> segment;
  const auto row = segments.per_row.split(number >> segments.group_bits);
  segment.first = row.remainder * segments.bytes;
  segment.size = min_of<Int>(segments.bytes, job.row_bytes - segment.first);
  Int rest = row.quotient;
  job.boxes.for_axes(1, [&](int d) {
    const auto split = job.boxes.axis[d].tile.split(rest);
    segment.coordinate[d] = split.remainder;
    rest = split.quotient;
  });
  segment.row = row.quotient - rest * job.rows.value();
  const Int tile = rest << segments.group_bits | (number & ((1 << segments.group_bits) - 1));
  if (tile > segments.last_tile) segment.size = 0;
  const auto [item, position] = job.boxes.count.split(min_of(tile, segments.last_tile));
  segment.item = job.batch.item(item);
  segment.position = position;
  return segment;
}

// Elements of a tile's row, as bytes of a segment.
template <int Rank, class Int>
JAX_TILES_HOST_DEVICE Range<Int> segment_bytes(const BoxJobOf<Rank>& job,
                                               const Segment<Rank>& segment, Range<Int> elements) {
  const Int most = job.boxes.axis[0].tile.value();
  const Range<Int> in_row{clamp<Int>(elements.begin, 0, most), clamp<Int>(elements.end, 0, most)};
  return (in_row * job.unit - segment.first) & Range<Int>{0, segment.size};
}

// A segment in an array.
template <class Int>
struct Placement {
  int64_t row_at;     // the array's row
  int64_t column;     // the segment's first byte in that row
  Range<Int> live;    // within the extents, on a row that exists
  Range<Int> inside;  // and within the row

  JAX_TILES_HOST_DEVICE int64_t at() const { return row_at + column; }
};

template <int Rank, class Int = IntFor<Rank>>
JAX_TILES_HOST_DEVICE Placement<Int> place(const BoxJobOf<Rank>& job, Side side, Int item,
                                           const Box<Rank>& box, const Segment<Rank>& segment) {
  const Boxes<Rank>& boxes = job.boxes;
  int64_t row_at = item * job.array_bytes[side];
  bool exists = true;
  boxes.for_axes(1, [&](int d) {
    const Int size = boxes.axis[d].size[side];
    Int at = box.span[d].begin + segment.coordinate[d];
    exists &= at < box.span[d].end;
    if (at < 0 || at >= size) {
      exists &= boxes.mode != Mode::kFill;
      at = boxes.mode == Mode::kWrap ? at % size : clamp<Int>(at, 0, size - 1);
    }
    row_at += at * boxes.axis[d].stride[side];
  });

  const Int size = boxes.axis[0].size[side], live = exists ? box.span[0].size() : 0;
  Int origin = box.span[0].begin;
  if (boxes.mode == Mode::kWrap && origin + live > size) {
    // Of the periods that a segment crosses, the plain copy takes the middle one.
    const Int middle = origin + min_of<Int>((segment.first + segment.size / 2) / job.unit, live);
    origin -= middle - middle % size;
  }
  return {row_at, int64_t{origin} * job.unit + segment.first,
          segment_bytes(job, segment, Range<Int>{0, live}),
          segment_bytes(job, segment, Range<Int>{-origin, min_of<Int>(live, size - origin)})};
}

// A segment's two ends, before later tiles hide any of it.
template <class Int>
struct Transfer {
  int64_t dst, src;
  Range<Int> write, read;

  JAX_TILES_HOST_DEVICE Run run() const { return make_run(dst, src, write, read); }
};

template <int Rank, class Int>
JAX_TILES_HOST_DEVICE int64_t tile_offset(const BoxJobOf<Rank>& job, Int item, Tile tile,
                                          const Segment<Rank>& segment) {
  return (item * job.boxes.count.value() + tile.number) * job.tile_bytes +
         (segment.row * job.row_bytes + segment.first);
}

template <int Rank, class Int = IntFor<Rank>>
JAX_TILES_HOST_DEVICE Transfer<Int> find_transfer(const BoxJobOf<Rank>& job,
                                                  const Segment<Rank>& segment) {
  const ItemOf<Int>& item = segment.item;
  const Tile tile = job.list(item).at(segment.position);
  const Placement<Int> array = place(job, kArray, job.gather ? item.source : item.result,
                                     job.boxes.box(item.index, tile), segment);
  const int64_t tile_at = tile_offset(job, job.gather ? item.result : item.source, tile, segment);
  if (job.gather) return {tile_at, array.at(), {0, segment.size}, array.inside};

  Transfer<Int> transfer{array.at(), tile_at, array.inside, array.inside};
  if (job.source == BoxSource::kNone) {
    transfer.read = {};
  } else if (job.source == BoxSource::kArray) {
    const Tile from{tile.number, job.source_offsets + job.boxes.entry(item.index, tile.number)};
    const Placement<Int> source =
        place(job, kCopySource, item.source, job.boxes.box(item.index, from, kCopySource), segment);
    transfer.src = source.at();
    transfer.read = source.inside;
  }
  return transfer;
}

// Under the modes edge and wrap, a load's run leaves the fill where the segment overhangs its row.
// This writes those bytes. `lanes` callers share the work, in steps of Grain bytes.
template <int Grain, int Rank>
JAX_TILES_HOST_DEVICE void load_overhang(const BoxJobOf<Rank>& job, const Segment<Rank>& segment,
                                         int lane, int lanes) {
  struct alignas(Grain) Word {
    std::byte bytes[Grain];
  };
  const TileList<Rank> list = job.list(segment.item);
  const Tile tile = list.at(segment.position);
  const auto array = place(job, kArray, segment.item.source, list.box(tile), segment);
  const int copied = array.inside.empty() ? 0 : array.inside.size();
  const int64_t width = int64_t{job.boxes.axis[0].size[kArray]} * job.unit;
  const int64_t period = job.boxes.mode == Mode::kWrap ? width : job.unit;
  std::byte* dst = job.dst + tile_offset(job, segment.item.result, tile, segment);
  JAX_TILES_ROLLED
  for (int step = lane * Grain; step < array.live.end - copied; step += lanes * Grain) {
    const int byte = step < array.inside.begin ? step : step + copied;
    const int64_t from = fold(array.column + byte, width, period);
    *reinterpret_cast<Word*>(dst + byte) =
        *reinterpret_cast<const Word*>(job.src.data + array.row_at + from);
  }
}

}  // namespace jax_tiles

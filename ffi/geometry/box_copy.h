// A load, store or copy in the order of its tiles: the run that each stretch of a row comes to.
#pragma once

#include "geometry/box_job.h"

namespace jax_tiles {

// Long rows are cut into segments. Segments are numbered by batch item, tile position and row.
struct Segments {
  Divider64 per_row;
  int bytes;
};

struct Segment {
  Item item;
  int position;
  int64_t row, first;
  int size;
};

JAX_TILES_HOST_DEVICE Segment find_segment(const BoxJob& job, const Segments& segments,
                                           int64_t number) {
  const auto [row_number, in_row] = segments.per_row.split(number);
  const auto [tile_number, row] = job.rows.split(row_number);
  const auto [item, position] = job.boxes.count.split(tile_number);
  const int64_t first = in_row * segments.bytes;
  return {job.batch.item(item), static_cast<int>(position), row, first,
          static_cast<int>(min_of<int64_t>(segments.bytes, job.row_bytes - first))};
}

// A segment in an array. The intervals count bytes from the segment's first.
struct Placement {
  int64_t row_at;  // the array's row
  int64_t column;  // the segment's first byte in that row
  Interval live;   // within the extents, on a row that exists
  Interval inside;

  JAX_TILES_HOST_DEVICE int64_t at() const { return row_at + column; }
};

JAX_TILES_HOST_DEVICE Placement place(const BoxJob& job, BoxJob::Side side, int64_t item, Tile tile,
                                      const Segment& segment) {
  const Boxes& boxes = job.boxes;
  int64_t row_at = item * job.array_bytes[side];
  bool exists = true;
  job.for_each_coordinate(segment.row, [&](const BoxJob::OuterAxis& axis, int64_t coordinate) {
    if (axis.tiled >= 0) {
      const int64_t size = axis.size[side];
      const Interval span = boxes.span(tile, axis.tiled, size);
      coordinate += span.begin;
      exists &= coordinate < span.end;
      if (coordinate < 0 || coordinate >= size) {
        exists &= boxes.mode != Mode::kFill;
        coordinate = boxes.mode == Mode::kWrap
                         ? static_cast<uint32_t>(coordinate) % static_cast<uint32_t>(size)
                         : clamp<int64_t>(coordinate, 0, size - 1);
      }
    }
    row_at += coordinate * axis.stride[side];
  });

  const Interval span = job.in_bytes(boxes.span(tile, 0, job.inner_size[side]));
  const int64_t width = job.inner_size[side] * job.unit;
  int64_t column = span.begin + segment.first;
  const Interval live{0, exists ? min_of<int64_t>(span.end - column, segment.size) : 0};
  // Of the periods that a wrapped segment crosses, the plain copy takes the middle one.
  const int64_t middle = column + live.end / 2;
  if (boxes.mode == Mode::kWrap && middle >= width) column -= middle - middle % width;
  return {row_at, column, live, live & (Interval{0, width} - column)};
}

// A segment's two ends, before later tiles hide any of it.
struct Transfer {
  int64_t dst, src;
  Interval write, read;
  int64_t column;

  JAX_TILES_HOST_DEVICE Run run() const { return make_run(dst, src, write, read); }
};

JAX_TILES_HOST_DEVICE int64_t tile_offset(const BoxJob& job, int64_t item, Tile tile,
                                          const Segment& segment) {
  return (item * job.boxes.count.value() + tile.number) * job.tile_bytes +
         segment.row * job.row_bytes + segment.first;
}

JAX_TILES_HOST_DEVICE Transfer find_transfer(const BoxJob& job, const Segment& segment) {
  const Item& item = segment.item;
  Tile tile = job.boxes.list(item.index).at(segment.position);
  const Placement array =
      place(job, BoxJob::kArray, job.gather ? item.source : item.result, tile, segment);
  const int64_t tile_at = tile_offset(job, job.gather ? item.result : item.source, tile, segment);
  if (job.gather) return {tile_at, array.at(), {0, segment.size}, array.inside, array.column};

  Transfer transfer{array.at(), tile_at, array.inside, array.inside, array.column};
  if (job.source == BoxSource::kNone) {
    transfer.read = {};
  } else if (job.source == BoxSource::kArray) {
    tile.offsets =
        job.source_offsets + (item.index * job.boxes.count.value() + tile.number) * job.boxes.rank;
    const Placement source = place(job, BoxJob::kCopySource, item.source, tile, segment);
    transfer.src = source.at();
    transfer.read = source.inside;
  }
  return transfer;
}

// Under the modes edge and wrap, a load's run leaves the fill where the segment overhangs its row.
// This writes those bytes. `lanes` callers share the work, in steps of Grain bytes.
template <int Grain>
JAX_TILES_HOST_DEVICE void load_overhang(const BoxJob& job, const Segment& segment, int lane,
                                         int lanes) {
  struct alignas(Grain) Word {
    std::byte bytes[Grain];
  };
  const Tile tile = job.boxes.list(segment.item.index).at(segment.position);
  const Placement array = place(job, BoxJob::kArray, segment.item.source, tile, segment);
  const int copied = array.inside.empty() ? 0 : array.inside.size();
  const int64_t width = job.inner_size[BoxJob::kArray] * job.unit;
  const int64_t period = job.boxes.mode == Mode::kWrap ? width : job.unit;
  std::byte* dst = job.dst + tile_offset(job, segment.item.result, tile, segment);
  JAX_TILES_ROLLED
  for (int step = lane * Grain; step < array.live.end - copied; step += lanes * Grain) {
    const int byte = step < array.inside.begin ? step : step + copied;
    const int64_t column = array.column + byte;
    const int64_t from = column < 0 ? period - 1 - (-1 - column) % period
                                    : width - period + (column - width) % period;
    *reinterpret_cast<Word*>(dst + byte) =
        *reinterpret_cast<const Word*>(job.src.data + array.row_at + from);
  }
}

}  // namespace jax_tiles

// Finding where many tiles start, and which of them lie wholly inside a region.
#pragma once

#include "cpu/box_pass.h"
#include "cpu/box_scan.h"

namespace jax_tiles::cpu {

// Up to kMaxScannedTiles consecutive turns. Positions past an item's tiles are in the next items.
struct Chunk {
  const Turns& turns;
  Item item;
  Interval positions;
};

// `At` holds every byte offset in a chunk's batch items.
template <class At>
struct Located {
  Marks marks;
  uint32_t found;  // the set of the marks
  Origin base;
  At dst[kMaxScannedTiles], src[kMaxScannedTiles];

  // The sums are unsigned, as those of tiles that are not inside may overflow.
  Origin origin(int64_t i) const {
    return {static_cast<int64_t>(base.dst + uint64_t{dst[i]}),
            static_cast<int64_t>(base.src + uint64_t{src[i]})};
  }
};

// How many batch items one chunk may hold. Their indices must follow each other, and their buffers
// be evenly spaced. Such a chunk is half the most, so that it always fits beside the listed tiles.
inline int64_t items_per_chunk(const BoxJob& job, const Turns& turns) {
  const bool even = job.batch.rank == 1 && job.batch.index_items == job.batch.items;
  if (!even || turns.numbers || turns.positions.size() < job.boxes.count.value()) return 1;
  return clamp<int64_t>(kMaxScannedTiles / 2 / turns.positions.size(), 1, turns.items.size());
}

template <class At>
class Locator {
 public:
  // Origins are those of the tiles' `window`. A chunk holds up to `items` batch items.
  Locator(const Pass& pass, const Part& window, int64_t items)
      : pass_(pass),
        job_(pass.job),
        spans_items_(items > 1),
        array_corner_(pass.array.corner(job_.boxes.rank, window)),
        other_corner_(pass.other.corner(job_.boxes.rank, window)),
        array_(job_.boxes.columns, job_.boxes.mode),
        other_(job_.boxes.columns, job_.boxes.mode),
        extents_(job_.boxes.columns, Mode::kFill) {
    for (int d = 0; d < job_.boxes.rank; ++d) {
      if (job_.boxes.axis[d].column >= 0) set_column(d);
    }
    for (int64_t number = 0, i = 0; spans_items_ && number < items; ++number) {
      const Item item = job_.batch.item(number);
      for (int tile = 0; tile < job_.boxes.count.value(); ++tile, ++i) {
        array_shift_[i] = pass.in_array(item);
        other_shift_[i] = pass.in_other(item, tile);
      }
    }
  }

  void locate(const Chunk& chunk, Located<At>& tiles) const {
    const int count = chunk.positions.size();
    At *in_array = tiles.dst, *in_other = tiles.src;
    if (pass_.loads()) std::swap(in_array, in_other);
    Marks& marks = tiles.marks;
    if (job_.boxes.extents) scan(extents_, job_.boxes.extents, chunk, marks, in_other);
    if (pass_.partner == Partner::kSource)
      scan(other_, job_.source_offsets, chunk, marks, in_other);
    tiles.found = scan(array_, job_.boxes.offsets, chunk, marks, in_array);
    if (!(tiles.found & kNearMarks)) return;

    if (pass_.partner == Partner::kSamePlace) {
      scan(other_, job_.boxes.offsets, chunk, marks, in_other);
    } else if (pass_.partner != Partner::kSource) {
      const At step = pass_.partner == Partner::kTiles && !spans_items_ ? job_.tile_bytes : 0;
      const int64_t first = chunk.positions.begin;
      if (const int32_t* numbers = chunk.turns.numbers) {
        for (int i = 0; i < count; ++i) in_other[i] = numbers[first + i] * step;
      } else {
        for (int i = 0; i < count; ++i) in_other[i] = static_cast<At>(first + i) * step;
      }
    }
    if (spans_items_) {
      for (int i = 0; i < count; ++i) in_array[i] += array_shift_[i];
      for (int i = 0; i < count; ++i) in_other[i] += other_shift_[i];
    }
    tiles.base = pass_.oriented(pass_.in_array(chunk.item) + array_corner_,
                                pass_.in_other(chunk.item, 0) + other_corner_);
  }

 private:
  void set_column(int d) {
    const auto& axis = job_.boxes.axis[d];
    const int64_t unit = unit_of(job_, d);
    const int32_t tile = axis.tile.value(), size = axis.size[kArray];
    const auto floor = [&](int64_t at) { return unit == 1 ? at : at / unit - (at % unit < 0); };
    const auto ceil = [&](int64_t at) { return -floor(-at); };
    const Interval reach = pass_.reach.span[d];
    const Interval near = pass_.takes_winners() ? pass_.owned(d) : pass_.region.span[d];

    Column<At> column{Band::between(ceil(reach.begin), floor(reach.end) - tile + 1),
                      Band::between(floor(near.begin) - tile + 1, ceil(near.end)),
                      static_cast<At>(unit * pass_.array.step[d]),
                      tile,
                      size,
                      1.0 / max_of(size, 1)};
    array_.column[axis.column] = column;
    array_corner_ += column.inside.low * unit * pass_.array.step[d];

    column.step = unit * pass_.other.step[d];
    if (pass_.partner == Partner::kSamePlace) {
      other_corner_ += column.inside.low * unit * pass_.other.step[d];
    } else {
      column.inside = Band::between(0, axis.size[kCopySource] - tile + 1);
      column.near = kEverywhere;
    }
    other_.column[axis.column] = column;

    column.inside = {tile, INT32_MAX};
    column.near = pass_.takes_winners() ? kEverywhere : Band{1, INT32_MAX};
    extents_.column[axis.column] = column;
  }

  uint32_t scan(const Scan<At>& with, const int32_t* indices, const Chunk& chunk, Marks& marks,
                At* at) const {
    const int64_t columns = job_.boxes.columns, count = chunk.positions.size();
    indices += job_.boxes.entry(chunk.item.index, 0);
    if (const int32_t* numbers = chunk.turns.numbers) {
      int32_t entries[kMaxScannedTiles * kMaxTiledAxes];
      numbers += chunk.positions.begin;
      for (int c = 0; c < columns; ++c) {
        for (int i = 0; i < count; ++i)
          entries[i * columns + c] = indices[numbers[i] * columns + c];
      }
      return with(entries, count, marks, at);
    }
    // The next chunk's entries come while this one moves, which saves up to a quarter on tiny
    // tiles.
    const int64_t next = min_of(count, chunk.turns.positions.end - chunk.positions.end);
    prefetch(reinterpret_cast<const std::byte*>(indices + chunk.positions.end * columns),
             next * columns * int64_t{sizeof(int32_t)});
    return with(indices + chunk.positions.begin * columns, count, marks, at);
  }

  const Pass& pass_;
  const BoxJob& job_;
  const bool spans_items_;
  int64_t array_corner_, other_corner_;  // of the window, in a tile at the first place inside
  Scan<At> array_, other_, extents_;
  At array_shift_[kMaxScannedTiles], other_shift_[kMaxScannedTiles];  // if a chunk spans items
};

}  // namespace jax_tiles::cpu

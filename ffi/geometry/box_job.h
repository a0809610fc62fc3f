// One N-D operation, as bytes. A tile is rows: the inner tiled axis with all that it carries.
#pragma once

#include "geometry/batch.h"
#include "geometry/boxes.h"
#include "geometry/numbers.h"
#include "jax_tiles/run.cuh"

namespace jax_tiles {

// Every other tiled axis, and the carried axes before each tiled one, merged.
inline constexpr int kMaxOuterAxes = 2 * kMaxTiledAxes - 1;

enum class BoxSource { kTiles, kArray, kNone };

struct BoxJob {
  // The array at the offsets, and the array that a copy reads.
  enum Side { kArray, kCopySource };

  struct OuterAxis {
    Divider64 tile;
    int64_t size[2], stride[2];  // by Side
    int64_t tile_stride;
    int tiled;  // its number in `boxes`, or -1 if carried
  };

  std::byte* dst;
  Source src;
  Fill fill;
  const int32_t* source_offsets;

  bool gather;
  BoxSource source;  // of a scatter
  bool ordered;      // An element belongs to the last tile that covers it.
  bool add;
  bool fresh;  // `dst` holds nothing yet, and is to be zero where no tile is.
  int snap;    // 15 under the promise of alignment, else 0
  Number number;

  int64_t unit;  // bytes in one step on the inner axis
  int64_t row_bytes, tile_bytes;
  int64_t inner_size[2], array_bytes[2];  // by Side
  Divider64 rows;
  int outer_rank;

  Boxes boxes;
  OuterAxis outer[kMaxOuterAxes];  // innermost first
  Batch batch;

  JAX_TILES_HOST_DEVICE int64_t tiles() const { return batch.items * boxes.count.value(); }

  // A span of the inner axis, in bytes. One that breaks the promise of alignment shrinks to whole
  // vectors, so it neither faults nor harms its neighbours.
  JAX_TILES_HOST_DEVICE Interval in_bytes(Interval span) const {
    const int64_t keep = ~int64_t{snap};
    return {(span.begin * unit + snap) & keep, span.end * unit & keep};
  }

  // Calls `visit(axis, coordinate)` with a row's place in its tile on each outer axis.
  template <class Visit>
  JAX_TILES_HOST_DEVICE void for_each_coordinate(int64_t row, Visit visit) const {
    JAX_TILES_ROLLED
    for (int a = 0; a < outer_rank; ++a) {
      int64_t coordinate = row;
      if (a + 1 < outer_rank) {
        row = outer[a].tile.divide(row);
        coordinate -= row * outer[a].tile.value();
      }
      visit(outer[a], coordinate);
    }
  }
};

}  // namespace jax_tiles

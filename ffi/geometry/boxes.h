// Where tiles lie on the tiled axes, in elements, and how to find those near a region.
//
// A plan lists the tiles by the bin of their origin, and by number within a bin. Bins have the
// tile's size, so the tiles that reach a region come from few of them. Where there are far more
// bins than tiles, a bucket holds every bin with the same remainder; otherwise it holds one bin.
#pragma once

#include "jax_tiles/arithmetic.cuh"

namespace jax_tiles {

inline constexpr int kMaxTiledAxes = 8;

enum class Mode { kFill, kEdge, kWrap };

struct Tile {
  int number;
  const int32_t *offsets, *extents;
};

// The tiles of one batch item: in the plan's order if there is one, else by number.
struct TileList {
  const int32_t *offsets, *extents;
  const int32_t *records, *bucket_starts;  // A record is a tile's number and then its offsets.
  int rank;

  JAX_TILES_HOST_DEVICE Tile numbered(int number) const {
    const int64_t at = int64_t{number} * rank;
    return {number, offsets + at, extents ? extents + at : nullptr};
  }

  JAX_TILES_HOST_DEVICE Tile at(int position) const {
    if (!records) return numbered(position);
    const int32_t* record = records + int64_t{position} * (rank + 1);
    Tile tile = numbered(record[0]);
    tile.offsets = record + 1;
    return tile;
  }
};

// Consecutive positions of a TileList, which continue at its start. They hold the tiles of `bins`.
struct Stretch {
  int first, count;
  Interval bins;

  JAX_TILES_HOST_DEVICE Stretch part(int index, Divider64 parts) const {
    const int begin = parts.divide(int64_t{count} * index);
    const int end = parts.divide(int64_t{count} * (index + 1));
    return {first + begin, end - begin, bins};
  }
};

struct Boxes {
  struct Axis {
    Divider64 tile;
    int64_t size, bins;
    int column;  // in the offsets
  };

  int rank;
  Mode mode;
  bool hashed;
  Divider64 count, buckets;  // per batch item
  const int32_t *offsets, *extents, *plan;
  int64_t plan_words;        // per batch item
  Axis axis[kMaxTiledAxes];  // innermost first

  // A plan is the records, the start of each bucket and the end of the last, and then workspace.
  JAX_TILES_HOST_DEVICE int64_t record_words() const { return count.value() * (rank + 1); }
  JAX_TILES_HOST_DEVICE int64_t table_words() const { return record_words() + buckets.value() + 1; }

  JAX_TILES_HOST_DEVICE TileList list(int64_t index_item) const {
    const int64_t at = index_item * count.value() * rank;
    const int32_t* records = plan ? plan + index_item * plan_words : nullptr;
    return {offsets + at, extents ? extents + at : nullptr, records,
            plan ? records + record_words() : nullptr, rank};
  }

  JAX_TILES_HOST_DEVICE int extent(Tile tile, int d) const {
    const int size = axis[d].tile.value();
    return tile.extents ? clamp(tile.extents[axis[d].column], 0, size) : size;
  }

  // The live part of a tile on an axis of `size` elements. A far tile is moved to a nearer place
  // that has the same effect, so that no later product overflows.
  JAX_TILES_HOST_DEVICE Interval span(Tile tile, int d, int size) const {
    const int live = extent(tile, d);
    int origin = tile.offsets[axis[d].column];
    if (mode == Mode::kFill) {
      origin = clamp(origin, -live, size);
    } else if (mode == Mode::kEdge) {
      origin = clamp(origin, 1 - live, size - 1);
    } else if (origin < 0 || origin >= size) {
      origin %= size;
      if (origin < 0) origin += size;
    }
    return {origin, int64_t{origin} + live};
  }

  JAX_TILES_HOST_DEVICE Interval span(Tile tile, int d) const {
    return span(tile, d, axis[d].size);
  }

  JAX_TILES_HOST_DEVICE Interval span_inside(Tile tile, int d) const {
    return span(tile, d) & Interval{0, axis[d].size};
  }

  // The bin of a tile's origin, or -1 if none of the tile is in the array.
  JAX_TILES_HOST_DEVICE int64_t bin(Tile tile) const {
    int64_t bin = 0;
    JAX_TILES_ROLLED
    for (int d = rank - 1; d >= 0; --d) {
      const Interval live = span(tile, d);
      if ((live & Interval{0, axis[d].size}).empty()) return -1;
      bin = bin * axis[d].bins + axis[d].tile.divide(live.begin + axis[d].tile.value() - 1);
    }
    return bin;
  }

  // Tiles without a bin are spread over all buckets, so that padding crowds none.
  JAX_TILES_HOST_DEVICE int bucket(Tile tile) const {
    const int64_t own = bin(tile);
    return buckets.split(own < 0 ? tile.number : own).remainder;
  }

  // The positions that share a bucket with `tile`.
  JAX_TILES_HOST_DEVICE Interval bucket_positions(const TileList& list, Tile tile) const {
    if (!plan) return {0, count.value()};
    const int own = bucket(tile);
    return {list.bucket_starts[own], list.bucket_starts[own + 1]};
  }

  // The bins on axis `d` whose tiles can reach `region`.
  JAX_TILES_HOST_DEVICE Interval bins_near(Interval region, int d) const {
    const Divider64& tile = axis[d].tile;
    return {tile.divide(region.begin),
            min_of(tile.divide(region.end + tile.value() - 2) + 1, axis[d].bins)};
  }

  // How many stretches hold the tiles near a region. `region(d)` is its range on axis `d`, which
  // is not empty and does not start before the array.
  template <class Region>
  JAX_TILES_HOST_DEVICE int stretches_near(Region region) const {
    int stretches = 1;
    if (!plan) return stretches;
    JAX_TILES_ROLLED
    for (int d = 1; d < rank; ++d) stretches *= max_of<int>(bins_near(region(d), d).size(), 0);
    return stretches;
  }

  template <class Region>
  JAX_TILES_HOST_DEVICE Stretch stretch_near(const TileList& list, Region region,
                                             unsigned index) const {
    const int tiles = count.value();
    if (!plan) return {0, tiles, {}};
    Interval bins = bins_near(region(0), 0);
    if (bins.empty()) return {};
    int64_t stride = axis[0].bins;
    JAX_TILES_ROLLED
    for (int d = 1; d < rank; ++d) {
      const Interval near = bins_near(region(d), d);
      unsigned step = index;
      if (d + 1 < rank) {
        index /= static_cast<unsigned>(near.size());
        step -= index * static_cast<unsigned>(near.size());
      }
      bins = bins + (near.begin + step) * stride;
      stride *= axis[d].bins;
    }
    if (bins.size() >= buckets.value()) return {0, tiles, bins};
    const int first = hashed ? buckets.split(bins.begin).remainder : bins.begin;
    const int last = first + bins.size();
    const int begin = list.bucket_starts[first];
    const bool wraps = last > buckets.value();
    const int end = list.bucket_starts[wraps ? last - buckets.value() : last];
    return {begin, end - begin + (wraps ? tiles : 0), bins};
  }

  JAX_TILES_HOST_DEVICE int position(int first, int step) const {
    const int position = first + step;
    return position < count.value() ? position : position - count.value();
  }

  // Two stretches can share a bucket. A tile counts only in the one that holds its bin.
  JAX_TILES_HOST_DEVICE bool belongs(Tile tile, Interval bins) const {
    return !(plan && hashed) || bins.contains(bin(tile));
  }
};

}  // namespace jax_tiles

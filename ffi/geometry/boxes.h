// Where tiles lie in an array, in elements.
//
// Axes are merged first. The inner tiled axis takes in all that it carries, and is axis 0.
// Neighbouring carried axes become one, which every tile spans whole.
#pragma once

#include "jax_tiles/arithmetic.cuh"

namespace jax_tiles {

inline constexpr int kMaxTiledAxes = 8;

// Geometry is compiled for a `Rank`. At 2, 4 and 6 its loops are unrolled and its integers 32-bit,
// which takes a third of the instructions; lower ranks are padded. kAnyRank serves all that do not
// fit.
inline constexpr int kLargestUnrolledRank = 6;
inline constexpr int kAnyRank = 2 * kMaxTiledAxes;

template <int Rank>
using IntFor = std::conditional_t<Rank == kAnyRank, int64_t, int32_t>;

enum class Mode { kFill, kEdge, kWrap };

// The place in [0, size) that stands for `at`, if the `period` places at each end repeat beyond it.
template <class Int>
JAX_TILES_HOST_DEVICE Int fold(Int at, Int size, Int period) {
  if (at >= 0 && at < size) return at;
  const Int beyond = (at < 0 ? -1 - at : at - size) % period;
  return at < 0 ? period - 1 - beyond : size - period + beyond;
}

// The array at the offsets, and the array that a copy reads.
enum Side { kArray, kCopySource };

struct Tile {
  int number;
  const int32_t* offsets;
};

// A range on each axis.
template <int Rank>
struct Box {
  Range<IntFor<Rank>> span[Rank];
};

template <int Rank>
struct Boxes {
  using Int = IntFor<Rank>;
  using Span = Range<Int>;

  struct Axis {
    Divider<Int> tile{1};
    Int size[2] = {1, 1};  // by Side
    Int bins = 1;
    int column = -1;  // in the offsets, or -1 if carried
    int64_t stride[2] = {}, tile_stride = 0;
  };

  int rank = 0, columns = 0;
  Mode mode = Mode::kFill;
  Int snap = 0;        // the bits that the promise of alignment clears in edges on axis 0
  Divider<Int> count;  // per batch item
  const int32_t *offsets = nullptr, *extents = nullptr;
  Axis axis[Rank];

  Boxes() = default;

  template <int Other>
  explicit Boxes(const Boxes<Other>& other)
      : rank(other.rank),
        columns(other.columns),
        mode(other.mode),
        snap(other.snap),
        count(other.count),
        offsets(other.offsets),
        extents(other.extents) {
    for (int d = 0; d < rank; ++d) {
      const auto& from = other.axis[d];
      axis[d] = {Divider<Int>(from.tile),
                 {static_cast<Int>(from.size[0]), static_cast<Int>(from.size[1])},
                 static_cast<Int>(from.bins),
                 from.column,
                 {from.stride[0], from.stride[1]},
                 from.tile_stride};
    }
  }

  template <class Visit>
  JAX_TILES_HOST_DEVICE void for_axes(int first, Visit visit) const {
    if constexpr (Rank == kAnyRank) {
      JAX_TILES_ROLLED
      for (int d = first; d < rank; ++d) visit(d);
    } else {
      JAX_TILES_UNROLLED
      for (int d = first; d < Rank; ++d) visit(d);
    }
  }

  // Where a tile's entry starts in an index argument.
  JAX_TILES_HOST_DEVICE Int entry(Int index_item, int number) const {
    return (index_item * count.value() + number) * columns;
  }

  JAX_TILES_HOST_DEVICE Tile numbered(Int index_item, int number) const {
    return {number, offsets + entry(index_item, number)};
  }

  // The live part of a tile. A far tile is moved to a nearer place that has the same effect, so
  // that nothing overflows. One that breaks the promise of alignment shrinks to whole vectors, so
  // that it neither faults nor harms its neighbours.
  JAX_TILES_HOST_DEVICE Box<Rank> box(Int index_item, Tile tile, Side side = kArray) const {
    Box<Rank> box;
    for_axes(0, [&](int d) {
      const int column = axis[d].column;
      box.span[d] = {d == 0 || column >= 0 ? tile.offsets[column] : 0, axis[d].tile.value()};
    });
    if (extents) {
      const int32_t* own = extents + entry(index_item, tile.number);
      for_axes(0, [&](int d) {
        if (axis[d].column >= 0)
          box.span[d].end = clamp<Int>(own[axis[d].column], 0, box.span[d].end);
      });
    }
    if (mode != Mode::kFill) {
      for_axes(0, [&](int d) {
        Int& origin = box.span[d].begin;
        const Int size = axis[d].size[side];
        if (origin >= 0 && origin < size) return;
        origin = mode == Mode::kEdge ? clamp<Int>(origin, 1 - box.span[d].end, size - 1)
                                     : (origin % size + size) % size;
      });
    }
    for_axes(0, [&](int d) {
      const auto [origin, live] = box.span[d];
      box.span[d] = Span{0, live} + clamp(origin, -live, axis[d].size[side]);
    });
    box.span[0] = {(box.span[0].begin + snap) & ~snap, box.span[0].end & ~snap};
    return box;
  }

  JAX_TILES_HOST_DEVICE Box<Rank> clipped(Box<Rank> box) const {
    for_axes(0, [&](int d) { box.span[d] = box.span[d] & Span{0, axis[d].size[kArray]}; });
    return box;
  }

  // False only if a tile misses `region` in the mode fill. Quicker than finding its box.
  JAX_TILES_HOST_DEVICE bool may_reach(Tile tile, const Box<Rank>& region) const {
    bool all = true;
    for_axes(0, [&](int d) {
      if (d > 0 && axis[d].column < 0) return;
      const Int origin = tile.offsets[axis[d].column];
      all &= (origin < region.span[d].end) & (origin > region.span[d].begin - axis[d].tile.value());
    });
    return all;
  }

  JAX_TILES_HOST_DEVICE bool is_inside(const Box<Rank>& box) const {
    bool all = true;
    for_axes(0, [&](int d) {
      all &= (box.span[d].begin >= 0) & (box.span[d].end <= axis[d].size[kArray]);
    });
    return all;
  }

  JAX_TILES_HOST_DEVICE bool overlap(const Box<Rank>& a, const Box<Rank>& b) const {
    bool all = true;
    for_axes(0, [&](int d) { all &= !(a.span[d] & b.span[d]).empty(); });
    return all;
  }

  JAX_TILES_HOST_DEVICE bool empty(const Box<Rank>& box) const { return !overlap(box, box); }
};

}  // namespace jax_tiles

// How to find the tiles near a region.
//
// A plan lists the tiles by the bin of their origin. Bins have the tile's size, so the tiles that
// reach a region come from few of them. Where there are far more bins than tiles, a bucket holds
// every bin with the same remainder; otherwise it holds one bin. Without a plan, tiles are listed
// by number, in one bucket.
#pragma once

#include "geometry/boxes.h"

namespace jax_tiles {

// Within a bucket, tiles are nearly in order: one with a larger number is fewer than this many
// positions ahead.
inline constexpr int kPlanDisorder = 1024;

// Consecutive positions in the list of tiles, which continue at its start. They hold those of
// `bins`.
template <class Int>
struct Stretch {
  int first, count;
  Range<Int> bins;
};

// The stretches near a region of a given size, numbered by their bins on the outer axes.
template <int Rank>
struct Probe {
  Divider<IntFor<Rank>> across[Rank];
  int stretches = 1;

  Probe() = default;

  template <class Length>
  Probe(const Boxes<Rank>& boxes, bool planned, Length length) {
    for (int d = 1; d < Rank; ++d) {
      const auto& axis = boxes.axis[d];
      const int64_t tile = axis.tile.value(), most = (length(d) + tile - 3) / tile + 2;
      across[d] = Divider<IntFor<Rank>>(planned ? min_of<int64_t>(most, axis.bins) : 1);
      stretches *= across[d].value();
    }
  }
};

template <int Rank>
struct Plan {
  using Int = IntFor<Rank>;

  // For each batch item: a record for each tile, which is its number and then its offsets; the
  // start of each bucket and the end of the last; a word that is 1 if no tiles can overlap; and
  // then the planner's workspace.
  const int32_t* words = nullptr;
  Int item_words = 0, record_words = 0;
  Divider<Int> buckets;
  Divider<Int> binless_buckets;  // the last ones, which tiles without a bin are spread over
  bool hashed = false;

  Plan() = default;

  template <int Other>
  explicit Plan(const Plan<Other>& other)
      : words(other.words),
        item_words(other.item_words),
        record_words(other.record_words),
        buckets(other.buckets),
        binless_buckets(other.binless_buckets),
        hashed(other.hashed) {}

  JAX_TILES_HOST_DEVICE Int table_words() const { return record_words + buckets.value() + 2; }
};

// The tiles of one batch item.
template <int Rank>
struct TileList {
  using Int = IntFor<Rank>;

  const Boxes<Rank>& boxes;
  const Plan<Rank>& plan;
  Int item;

  JAX_TILES_HOST_DEVICE Tile at(int position) const {
    if (!plan.words) return boxes.numbered(item, position);
    const int32_t* record =
        plan.words + (item * plan.item_words + Int{position} * (boxes.columns + 1));
    return {record[0], record + 1};
  }

  JAX_TILES_HOST_DEVICE Box<Rank> box(Tile tile) const { return boxes.box(item, tile); }

  // The bin of a box's origin, or -1 if none of it is in the array.
  JAX_TILES_HOST_DEVICE Int bin(const Box<Rank>& box) const {
    Int bin = 0, stride = 1;
    boxes.for_axes(0, [&](int d) {
      const auto& axis = boxes.axis[d];
      bin += stride * axis.tile.divide(max_of<Int>(box.span[d].begin + axis.tile.value() - 1, 0));
      stride *= axis.bins;
    });
    return boxes.empty(boxes.clipped(box)) ? -1 : bin;
  }

  JAX_TILES_HOST_DEVICE int bucket(Tile tile) const {
    const Int own = bin(box(tile));
    if (own >= 0) return plan.buckets.split(own).remainder;
    return plan.buckets.value() - 1 - plan.binless_buckets.split(tile.number).remainder;
  }

  JAX_TILES_HOST_DEVICE int bucket_start(int bucket) const {
    return plan.words[item * plan.item_words + plan.record_words + bucket];
  }

  JAX_TILES_HOST_DEVICE bool known_disjoint() const {
    return plan.words && bucket_start(plan.buckets.value() + 1) == 1;
  }

  // The positions that share a bucket with the one given.
  JAX_TILES_HOST_DEVICE Range<int> bucket_around(int position) const {
    if (!plan.words) return {0, static_cast<int>(boxes.count.value())};
    const int own = bucket(at(position));
    return {bucket_start(own), bucket_start(own + 1)};
  }

  // How many positions from this one on are of its bucket, and how many of those can be skipped in
  // looking for tiles later than `number`.
  struct Lookahead {
    int in_bucket, earlier;
  };

  JAX_TILES_HOST_DEVICE Lookahead look_ahead(int position, int number) const {
    const Range<int> bucket = bucket_around(position);
    const int rest = bucket.contains(position) ? bucket.end - position : 1;
    const int earlier =
        count_passing(rest, [&](int i) { return at(position + i).number <= number; });
    return {rest, max_of(earlier - kPlanDisorder, 0)};
  }

  // `region` is not empty, and does not start before the array.
  JAX_TILES_HOST_DEVICE Stretch<Int> stretch_near(const Box<Rank>& region, const Probe<Rank>& probe,
                                                  Int index) const {
    const int tiles = boxes.count.value();
    if (!plan.words) return {0, tiles, {}};
    const auto bins_near = [&](int d) {
      const auto& tile = boxes.axis[d].tile;
      return Range<Int>{
          tile.divide(region.span[d].begin),
          min_of<Int>(tile.divide(region.span[d].end + tile.value() - 2) + 1, boxes.axis[d].bins)};
    };
    Range<Int> bins = bins_near(0);
    bool exists = !bins.empty();
    Int stride = boxes.axis[0].bins;
    boxes.for_axes(1, [&](int d) {
      const auto [rest, step] = probe.across[d].split(index);
      const Range<Int> near = bins_near(d);
      exists &= step < near.size();
      if (exists) bins = bins + (near.begin + step) * stride;
      stride *= boxes.axis[d].bins;
      index = rest;
    });
    if (!exists) return {};

    const int buckets = plan.buckets.value();
    if (bins.size() >= buckets) return {0, tiles, bins};
    const int first = plan.buckets.split(bins.begin).remainder, last = first + bins.size();
    const int begin = bucket_start(first),
              end = bucket_start(last > buckets ? last - buckets : last);
    return {begin, end - begin + (last > buckets ? tiles : 0), bins};
  }

  JAX_TILES_HOST_DEVICE int position(int unwrapped) const {
    return unwrapped < boxes.count.value() ? unwrapped : unwrapped - boxes.count.value();
  }

  // Two stretches can share a bucket. A tile counts only in the one that holds its bin.
  JAX_TILES_HOST_DEVICE bool belongs(const Box<Rank>& box, Range<Int> bins) const {
    return !(plan.words && plan.hashed) || bins.contains(bin(box));
  }
};

}  // namespace jax_tiles
